// How the C interface reports a failure.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "Error.h"

#include "fuser/Runtime/Error.h"
#include "mlir/CAPI/Support.h"

using namespace mlir;
using namespace mlir::fuser;

namespace {
struct Failure {
  MlirFuserErrorKind kind;
  std::string message;
};
} // namespace

static MlirFuserErrorKind wrapKind(ErrorKind kind) {
  switch (kind) {
  case ErrorKind::Definition:
    return MlirFuserErrorDefinition;
  case ErrorKind::Schedule:
    return MlirFuserErrorSchedule;
  case ErrorKind::Input:
    return MlirFuserErrorInput;
  case ErrorKind::Compile:
    return MlirFuserErrorCompile;
  case ErrorKind::Device:
  case ErrorKind::Interrupted:
    return MlirFuserErrorDevice;
  case ErrorKind::KernelFault:
    return MlirFuserErrorKernelFault;
  }
  llvm_unreachable("unknown kind of error");
}

MlirFuserError fuser::wrapError(llvm::Error error) {
  if (!error)
    return {nullptr};
  MlirFuserErrorKind kind = MlirFuserErrorCompile;
  llvm::visitErrors(error, [&](const llvm::ErrorInfoBase &info) {
    if (info.isA<FuserError>())
      kind = wrapKind(static_cast<const FuserError &>(info).getKind());
  });
  return {new Failure{kind, llvm::toString(std::move(error))}};
}

MlirFuserErrorKind mlirFuserErrorGetKind(MlirFuserError error) {
  return static_cast<Failure *>(error.ptr)->kind;
}

MlirStringRef mlirFuserErrorGetMessage(MlirFuserError error) {
  return wrap(llvm::StringRef(static_cast<Failure *>(error.ptr)->message));
}

void mlirFuserErrorDestroy(MlirFuserError error) {
  delete static_cast<Failure *>(error.ptr);
}
