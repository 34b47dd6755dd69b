// The format of a kernel file, and the files that programs share.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

// The header is the same in every version: a signature, the version's number
// in 32 bits, and in 64 bits each the length and a checksum of the rest. In
// version 1 the rest is a list of parts: the writer, then each program.

#include "fuser/Runtime/KernelFile.h"

#include "Execution/Parts.h"
#include "fuser/Runtime/Error.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/EndianStream.h"
#include "llvm/Support/xxhash.h"

using namespace mlir;
using namespace mlir::fuser;
using namespace mlir::fuser::runtime;
using llvm::Expected;
namespace endian = llvm::support::endian;

/// As in PNG, a copy that takes the file for text spoils the signature.
static constexpr llvm::StringLiteral kSignature = "\x89"
                                                  "FUSER\r\n\x1a\n";
static constexpr uint32_t kVersion = 1;
static constexpr size_t kHeaderBytes =
    kSignature.size() + sizeof(uint32_t) + 2 * sizeof(uint64_t);
/// A plan's bytes, and what kernels expect of the runtime, change between
/// releases. The hash of the plan's sources tells other builds apart.
static constexpr llvm::StringLiteral kWriter =
    "Fuser " FUSER_VERSION " (plans " FUSER_PLAN_HASH ")";

static std::string encode(const SavedVariant &variant) {
  return joinParts({variant.chip, std::to_string(variant.numSMs),
                    variant.tuning, variant.situation, variant.plan,
                    joinParts(variant.places), joinParts(variant.bitcode),
                    joinParts(variant.ptx), joinParts(variant.cubins)});
}

static SavedVariant decodeVariant(StringRef bytes) {
  std::vector<std::string> parts = splitParts(bytes, 9);
  int64_t numSMs = 0;
  llvm::to_integer(parts[1], numSMs);
  return {parts[0],
          numSMs,
          parts[2],
          parts[3],
          std::move(parts[4]),
          splitParts(parts[5]),
          splitParts(parts[6]),
          splitParts(parts[7]),
          splitParts(parts[8])};
}

static std::string encode(const SavedProgram &program) {
  std::vector<std::string> variants;
  for (const SavedVariant &variant : program.variants)
    variants.push_back(encode(variant));
  const Source &source = program.source;
  return joinParts({source.text, source.name, source.function, program.digest,
                    joinParts(variants)});
}

static SavedProgram decodeProgram(StringRef bytes) {
  std::vector<std::string> parts = splitParts(bytes, 5);
  SavedProgram program{{parts[0], parts[1], parts[2]}, parts[3]};
  for (const std::string &variant : splitParts(parts[4]))
    program.variants.push_back(decodeVariant(variant));
  return program;
}

std::string KernelFile::serialize() const {
  std::vector<std::string> parts = {kWriter.str()};
  for (const SavedProgram &program : programs)
    parts.push_back(encode(program));
  std::string body = joinParts(parts);

  std::string bytes = kSignature.str();
  llvm::raw_string_ostream os(bytes);
  endian::Writer writer(os, llvm::endianness::little);
  writer.write(kVersion);
  writer.write<uint64_t>(body.size());
  writer.write(llvm::xxh3_64bits(body));
  return bytes + body;
}

/// Says what a file without the signature seems to be.
static StringRef describeForeign(StringRef bytes) {
  if (bytes.empty())
    return "is empty";
  if (bytes.starts_with("version https://git-lfs"))
    return "is a pointer of Git LFS; fetch the file with `git lfs pull`";
  if (bytes.starts_with("\x1f\x8b") || bytes.starts_with("PK\3\4"))
    return "is an archive, not a kernel file; unpack it first";
  if (bytes.take_front(kHeaderBytes).contains("FUSER"))
    return "was changed as if it were text; copy it again, as a binary file";
  return "is not a kernel file of Fuser";
}

Expected<KernelFile> KernelFile::parse(StringRef bytes, StringRef name) {
  auto refuse = [&](const Twine &problem) {
    return makeInputError(name + " " + problem);
  };
  if (bytes.empty() ||
      !kSignature.starts_with(bytes.take_front(kSignature.size())))
    return refuse(describeForeign(bytes));
  if (bytes.size() < kHeaderBytes)
    return refuse("is damaged: it ends within its header");

  const char *next = bytes.data() + kSignature.size();
  auto version = endian::readNext<uint32_t, llvm::endianness::little>(next);
  auto length = endian::readNext<uint64_t, llvm::endianness::little>(next);
  auto checksum = endian::readNext<uint64_t, llvm::endianness::little>(next);
  StringRef body = bytes.drop_front(kHeaderBytes);
  if (version != kVersion)
    return refuse("has version " + Twine(version) + " of the format, but " +
                  kWriter + " reads version " + Twine(kVersion) +
                  "; save the kernels again with this one");
  if (length != body.size())
    return refuse("is damaged: its header announces " + Twine(length) +
                  " bytes, but " + Twine(body.size()) + " follow");
  if (checksum != llvm::xxh3_64bits(body))
    return refuse("is damaged: its checksum is wrong");

  std::vector<std::string> parts = splitParts(body, 1);
  if (parts.front() != kWriter)
    return refuse("was saved by " + parts.front() + ", but this is " + kWriter +
                  "; save the kernels again with this one");
  KernelFile file{name.str()};
  for (const std::string &program : llvm::drop_begin(parts))
    file.programs.push_back(decodeProgram(program));
  return file;
}

//===----------------------------------------------------------------------===//
// KernelLibrary
//===----------------------------------------------------------------------===//

void KernelLibrary::addFile(std::shared_ptr<const KernelFile> file,
                            bool strict) {
  std::lock_guard lock(mutex);
  files.insert(files.begin(), std::move(file));
  strictness = strictness || strict;
}

KernelLibrary::Files KernelLibrary::getFiles() {
  std::lock_guard lock(mutex);
  return files;
}

void KernelLibrary::forgetFiles() {
  std::lock_guard lock(mutex);
  files.clear();
  strictness = false;
}

std::shared_ptr<KernelRecorder>
KernelLibrary::setRecorder(std::shared_ptr<KernelRecorder> next) {
  std::lock_guard lock(mutex);
  recording = next != nullptr;
  return std::exchange(recorder, std::move(next));
}

std::shared_ptr<KernelRecorder> KernelLibrary::getRecorder() {
  std::lock_guard lock(mutex);
  return recorder;
}
