//===- Files.cpp - Users' files, read and written with care ---------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "fuser/Compiler/Files.h"

#include "llvm/Support/ConvertUTF.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/FileUtilities.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Process.h"
#include "llvm/Support/Signals.h"

using namespace mlir;
using llvm::Error;
namespace fs = llvm::sys::fs;

std::string fuser::decodeSource(StringRef bytes) {
  ArrayRef<char> raw(bytes.data(), bytes.size());
  std::string text;
  if (llvm::hasUTF16ByteOrderMark(raw) && bytes.size() % 2 == 0 &&
      llvm::convertUTF16ToUTF8String(raw, text))
    return text;
  while (bytes.consume_front("\xEF\xBB\xBF"))
    ;
  return bytes.str();
}

static Error writeAll(llvm::raw_fd_ostream &os,
                      function_ref<Error(raw_ostream &)> write) {
  Error error = write(os);
  os.flush();
  std::error_code failure = os.error();
  os.clear_error();
  return llvm::joinErrors(std::move(error), llvm::errorCodeToError(failure));
}

Error fuser::replaceFile(StringRef path,
                         function_ref<Error(raw_ostream &)> write) {
  // A pipe or a device must not be replaced, and needs no protection.
  if (path == "-" || (fs::exists(path) && !fs::is_regular_file(path))) {
    std::error_code failure;
    llvm::raw_fd_ostream os(path, failure);
    return failure ? llvm::errorCodeToError(failure) : writeAll(os, write);
  }

  // A link stays a link, and a file keeps its permissions.
  SmallString<128> target;
  if (fs::real_path(path, target))
    target = path;
  SmallString<128> partial = llvm::sys::path::parent_path(target);
  llvm::sys::path::append(
      partial,
      llvm::formatv(".fuser-{0}.partial", llvm::sys::Process::getProcessId()));
  std::error_code failure;
  llvm::raw_fd_ostream os(partial, failure);
  if (failure)
    return llvm::errorCodeToError(failure);
  llvm::FileRemover remover(partial);
  llvm::sys::RemoveFileOnSignal(partial);
  if (llvm::ErrorOr<fs::perms> permissions = fs::getPermissions(target))
    (void)fs::setPermissions(partial, *permissions);
  if (Error error = writeAll(os, write))
    return error;
  return llvm::errorCodeToError(fs::rename(partial, target));
}
