// Users' files, read and written with care.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "fuser/Compiler/Files.h"

#include "mlir/Bytecode/BytecodeReader.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/ConvertUTF.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/FileUtilities.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/MemoryBufferRef.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Process.h"
#include "llvm/Support/Signals.h"
#include "llvm/Support/Threading.h"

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

/// Takes a comment, a string or an operator off `text`, or else one character.
static StringRef takeToken(StringRef &text) {
  size_t size = 1;
  if (text.starts_with("//")) {
    size = text.find_first_of("\r\n");
  } else if (text.starts_with("\"")) {
    while (size < text.size() && text[size] != '"')
      size += text[size] == '\\' ? 2 : 1;
    ++size;
  } else if (text.starts_with("->") || text.starts_with("<=")) {
    size = 2;
  }
  StringRef token = text.take_front(size);
  text = text.drop_front(token.size());
  return token;
}

static bool endsWithKeyword(StringRef text, StringRef keyword) {
  text = text.rtrim();
  return text.consume_back(keyword) &&
         (text.empty() || StringRef(" \t\r\n=,([{<>:").contains(text.back()));
}

/// Returns the product of the extents that a shape such as `2x3xf32` starts
/// with.
static uint64_t countElements(StringRef shape) {
  uint64_t count = 1;
  for (uint64_t extent = 0;
       !(shape = shape.ltrim(" x")).consumeInteger(10, extent);)
    count = llvm::SaturatingMultiply(count, extent);
  return count;
}

Error fuser::screenSource(StringRef source, StringRef name) {
  constexpr unsigned kMaxDepth = 1000, kMaxLanes = 1 << 20;
  if (isBytecode(llvm::MemoryBufferRef(source, name)))
    return Error::success();
  auto refuse = [&](StringRef token, const Twine &problem) {
    StringRef before(source.data(), token.data() - source.data());
    size_t column = before.size() - (before.rfind('\n') + 1) + 1;
    return llvm::createStringError(name + ":" + Twine(before.count('\n') + 1) +
                                   ":" + Twine(column) + ": error: " + problem);
  };

  unsigned depth = 0;
  for (StringRef rest = source; !rest.empty();) {
    StringRef token = takeToken(rest);
    if (StringRef("([{<").contains(token) && ++depth > kMaxDepth)
      return refuse(token, "brackets are nested more than " + Twine(kMaxDepth) +
                               " deep");
    if (StringRef(")]}>").contains(token) && depth > 0)
      --depth;
    auto opens = [&](StringRef keyword) {
      return token == "<" &&
             endsWithKeyword(source.drop_back(rest.size() + 1), keyword);
    };
    if (opens("array") && rest.ltrim().starts_with("index"))
      return refuse(token, "a dense array cannot hold indices; use i64");
    if (opens("vector") && countElements(rest) > kMaxLanes)
      return refuse(token, "a vector may have at most " + Twine(kMaxLanes) +
                               " elements");
    // Each result takes at least a byte to declare, so a number beyond the
    // source's size cannot be valid.
    StringRef digits = token == "#" ? rest.take_while(llvm::isDigit) : "";
    if (size_t number = 0;
        !digits.getAsInteger(10, number) && number > source.size())
      return refuse(token, "no op has a result number " + digits);
  }
  return Error::success();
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
                         function_ref<Error(raw_ostream &)> write,
                         bool handlesSignals) {
  // A pipe or a device must not be replaced, and needs no protection.
  if (path == "-" || (fs::exists(path) && !fs::is_regular_file(path))) {
    std::error_code failure;
    llvm::raw_fd_ostream os(path, failure);
    return failure ? llvm::errorCodeToError(failure) : writeAll(os, write);
  }

  // The path is resolved, so that a symbolic link is not replaced by a file.
  // The new file gets the permissions of the old one.
  SmallString<128> target;
  if (fs::real_path(path, target))
    target = path;
  SmallString<128> partial = llvm::sys::path::parent_path(target);
  llvm::sys::path::append(partial,
                          llvm::formatv(".fuser-{0}-{1}.partial",
                                        llvm::sys::Process::getProcessId(),
                                        llvm::get_threadid()));
  std::error_code failure;
  llvm::raw_fd_ostream os(partial, failure);
  if (failure)
    return llvm::errorCodeToError(failure);
  llvm::FileRemover remover(partial);
  if (handlesSignals)
    llvm::sys::RemoveFileOnSignal(partial);
  if (llvm::ErrorOr<fs::perms> permissions = fs::getPermissions(target))
    (void)fs::setPermissions(partial, *permissions);
  if (Error error = writeAll(os, write))
    return error;
  return llvm::errorCodeToError(fs::rename(partial, target));
}
