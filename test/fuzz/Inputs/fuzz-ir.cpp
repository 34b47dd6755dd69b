// A libFuzzer target for the dialect's syntax, its bytecode and its passes.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

// An input is a module. Whatever parses must also survive being written and
// read again, as text and as bytecode. A first line such as
// "//! cse fuser-segment" names passes to run. They may refuse the module, but
// must not crash or leave invalid IR.

#include "fuser/Compiler/OwnedModule.h"
#include "fuser/Compiler/PassContext.h"
#include "fuser/Compiler/Registration.h"
#include "mlir/Bytecode/BytecodeWriter.h"
#include "mlir/Bytecode/Encoding.h"
#include "mlir/IR/Verifier.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Pass/PassRegistry.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/bit.h"

#include <cstring>
#include <random>

using namespace mlir;
using namespace mlir::fuser;

static constexpr StringLiteral kPassMarker = "//!";
static constexpr StringLiteral kBytecodeMarker = "ML\xefR";

[[noreturn]] static void report(const Twine &problem, OwnedModule &module) {
  llvm::errs() << "finding: " << problem << ": " << module.takeDiagnostics()
               << '\n';
  std::abort();
}

static std::string writeBytecode(OwnedModule &module) {
  std::string bytes;
  llvm::raw_string_ostream os(bytes);
  if (failed(writeBytecodeToFile(module.get(), os)))
    report("the module has no bytecode", module);
  return bytes;
}

static void runPass(StringRef name, OwnedModule &module, bool &isRefused) {
  auto pm = PassManager::on<ModuleOp>(module.getContext());
  pm.enableVerifier(false);
  isRefused = failed(parsePassPipeline(name, pm, llvm::nulls()));
  if (isRefused)
    return;
  isRefused = failed(pm.run(module.get()));
  if (isRefused && module.takeDiagnostics().empty())
    report(name + " failed without a word", module);
  if (!isRefused && failed(verify(module.get())))
    report(name + " left invalid IR", module);
}

extern "C" int LLVMFuzzerTestOneInput(const char *data, size_t size) {
  registerPasses();
  StringRef bytes(data, size);
  OwnedModule module;
  if (failed(module.parse(bytes, "input")))
    return 0;
  if (!bytes.consume_front(kPassMarker)) {
    if (failed(module.parse(printModule(module.get(), true), "printed")))
      report("the printed module does not parse", module);
    std::string text = printModule(module.get(), true);
    if (failed(module.parse(writeBytecode(module), "written")) ||
        printModule(module.get(), true) != text)
      report("the bytecode is another module", module);
    return 0;
  }
  SmallVector<StringRef> names;
  llvm::SplitString(bytes.split('\n').first, names);
  bool isRefused = false;
  for (StringRef name : names)
    if (!isRefused)
      runPass(name, module, isRefused);
  return 0;
}

//===----------------------------------------------------------------------===//
// Mutations. Those of single bytes seldom leave text that parses.
//===----------------------------------------------------------------------===//

namespace {
class Mutator {
public:
  Mutator(StringRef text, unsigned seed) : text(text), random(seed) {}

  std::string mutate();

private:
  size_t pick(size_t count) { return random() % count; }
  std::string choosePasses();
  std::string changeLine();
  std::string changeWord();

  StringRef text;
  std::minstd_rand random;
};
} // namespace

/// A stretch of the pipeline with gaps, and with passes from elsewhere in it.
std::string Mutator::choosePasses() {
  ArrayRef<PassDescription> passes = getKnownPasses();
  std::string line = kPassMarker.str();
  size_t first = pick(2) ? 0 : pick(passes.size());
  for (const PassDescription &pass : passes.drop_front(first)) {
    if (pick(8) == 0)
      line += " " + passes[pick(passes.size())].argument;
    if (pick(8) != 0)
      line += " " + pass.argument;
  }
  return line + "\n" + text.split('\n').second.str();
}

/// Drops a line, or copies one to another place.
std::string Mutator::changeLine() {
  auto lines = llvm::to_vector(llvm::split(text, '\n'));
  auto *line = &lines[pick(lines.size())];
  if (pick(2))
    lines.erase(line);
  else
    lines.insert(line, StringRef(lines[pick(lines.size())]));
  return llvm::join(lines, "\n");
}

/// Replaces a name or a number with another of its kind, once or everywhere.
std::string Mutator::changeWord() {
  auto isNamePart = [](char c) {
    return llvm::isAlnum(c) || c == '_' || c == '.' || c == '%';
  };
  SmallVector<StringRef> words;
  for (StringRef rest = text; !rest.empty();) {
    // The parts of a shape are words of their own.
    StringRef word = llvm::isDigit(rest[0]) ? rest.take_while(llvm::isDigit)
                     : rest[0] == 'x'       ? rest.take_front()
                                            : rest.take_while(isNamePart);
    words.push_back(word.empty() ? rest.take_front() : word);
    rest = rest.drop_front(words.back().size());
  }

  static const SmallVector<StringRef> kinds[] = {
      {"?", "0", "1", "2", "3", "5", "32", "64", "1025", "-1", "2147483648",
       "4611686018427387904", "9223372036854775807"},
      {"i1", "i8", "i32", "i64", "i128", "ui8", "index", "f8E5M2", "f16",
       "bf16", "f32", "f64", "f80"},
      {"serial", "unroll", "vectorize", "block_x", "block_y", "grid_x",
       "grid_y", "cluster"},
      {"local", "shared", "global"}};
  for (int attempt = 0; attempt < 100; ++attempt) {
    size_t at = pick(words.size());
    StringRef old = words[at], other = words[pick(words.size())];
    bool isAlike = isNamePart(old[0]) && old[0] == other[0];
    for (ArrayRef<StringRef> kind : kinds)
      if (llvm::is_contained(kind, llvm::isDigit(old[0]) ? "0" : old)) {
        other = kind[pick(kind.size())];
        isAlike = true;
      }
    if (!isAlike || old == other)
      continue;
    if (pick(2))
      llvm::replace(words, old, other);
    words[at] = other;
    break;
  }
  return llvm::join(words, "");
}

std::string Mutator::mutate() {
  size_t choice = pick(8);
  if (choice < 2 && text.starts_with(kPassMarker))
    return choosePasses();
  return choice == 7 ? changeLine() : changeWord();
}

extern "C" size_t LLVMFuzzerMutate(char *data, size_t size, size_t maxSize);

/// The low bits of a number's first byte tell how many bytes follow.
static size_t takeNumber(StringRef &bytes) {
  uint64_t number = 0;
  std::memcpy(&number, bytes.data(), std::min(sizeof number, bytes.size()));
  unsigned width = llvm::countr_zero(number | 0x80) + 1;
  bytes = bytes.substr(width);
  return (number & llvm::maskTrailingOnes<uint64_t>(8 * width)) >> width;
}

static StringRef takeSized(StringRef &bytes) {
  size_t size = takeNumber(bytes);
  StringRef data = bytes.take_front(size);
  bytes = bytes.substr(size);
  return data;
}

/// The stretches of a sound file that are left to the dialect to read: the ops'
/// properties, and the text of its attributes and types.
static SmallVector<StringRef> findDialectParts(StringRef bytes) {
  SmallVector<StringRef> parts;
  for (StringRef piece : llvm::split(bytes, '\0'))
    if (size_t at = piece.find("fuser.");
        at != StringRef::npos && at > 0 &&
        StringRef("#!").contains(piece[at - 1]))
      parts.push_back(piece.substr(at));
  // The header ends with a string. Each section has a kind before it.
  for (StringRef rest = bytes.split('\0').second; !rest.empty();) {
    bool holdsProperties = rest[0] == bytecode::Section::kProperties;
    rest = rest.drop_front();
    StringRef section = takeSized(rest);
    for (size_t count = holdsProperties ? takeNumber(section) : 0; count > 0;
         --count)
      parts.push_back(takeSized(section));
  }
  llvm::erase(parts, "");
  return parts;
}

/// MLIR's reader trusts the rest of a file, so that is changed through the
/// text.
static std::string mutateBytecode(StringRef bytes, unsigned seed) {
  std::minstd_rand random(seed);
  SmallVector<StringRef> parts = findDialectParts(bytes);
  if (random() % 2 && !parts.empty()) {
    StringRef part = parts[random() % parts.size()];
    std::string damaged = bytes.str();
    LLVMFuzzerMutate(&damaged[part.data() - bytes.data()], part.size(),
                     part.size());
    return damaged;
  }
  OwnedModule module;
  if (failed(module.parse(bytes, "input")))
    return bytes.str();
  std::string text = Mutator(printModule(module.get(), false), seed).mutate();
  return failed(module.parse(text, "mutated")) ? bytes.str()
                                               : writeBytecode(module);
}

extern "C" size_t LLVMFuzzerCustomMutator(char *data, size_t size,
                                          size_t maxSize, unsigned seed) {
  StringRef input(data, size);
  bool isBytecode = input.starts_with(kBytecodeMarker);
  if (!isBytecode && (seed % 8 == 0 || input.empty()))
    return LLVMFuzzerMutate(data, size, maxSize);
  std::string mutated =
      isBytecode ? mutateBytecode(input, seed) : Mutator(input, seed).mutate();
  if (mutated.size() > maxSize)
    return size;
  llvm::copy(mutated, data);
  return mutated.size();
}
