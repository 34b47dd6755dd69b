// The kinds of failure that users see.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "fuser/Runtime/Error.h"

#include "llvm/Support/raw_ostream.h"

using namespace mlir::fuser;

char FuserError::ID;
char KernelFault::ID;

void FuserError::log(llvm::raw_ostream &os) const { os << text; }

std::error_code FuserError::convertToErrorCode() const {
  return llvm::inconvertibleErrorCode();
}

llvm::Error mlir::fuser::makeError(ErrorKind kind, const llvm::Twine &message) {
  if (kind == ErrorKind::KernelFault)
    return llvm::make_error<KernelFault>(message.str(), KernelFault::Details{});
  return llvm::make_error<FuserError>(kind, message.str());
}
