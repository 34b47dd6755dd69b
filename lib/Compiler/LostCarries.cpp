//===- LostCarries.cpp - Avoids a fault in NVIDIA's assembler -------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "LostCarries.h"

#include "llvm/ADT/BitVector.h"
#include "llvm/ADT/SmallVector.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/Support/FormatVariadic.h"

using namespace llvm;

/// The opcode, and then the operands.
static SmallVector<StringRef, 4> splitInstruction(StringRef line) {
  SmallVector<StringRef, 4> words;
  SplitString(line, words, " \t,;");
  return words;
}

/// The lines with a `mul.hi.u32` that is a term of what is subtracted from.
static BitVector findRiskyProducts(ArrayRef<StringRef> lines) {
  BitVector risky(lines.size());
  // For each register, the products that are terms of it.
  StringMap<SmallVector<size_t, 1>> terms;
  for (auto [number, line] : enumerate(lines)) {
    if (line == "{")
      terms.clear();
    SmallVector<StringRef, 4> words = splitInstruction(line);
    if (words.size() < 3)
      continue;
    if (words[0] == "mul.hi.u32") {
      terms[words[1]] = {number};
    } else if (words[0] == "sub.s64") {
      for (size_t product : terms.lookup(words[2]))
        risky.set(product);
    } else if (words[0] == "cvt.u64.u32" || words[0] == "add.s64") {
      SmallVector<size_t, 1> products;
      for (StringRef operand : drop_begin(words, 2))
        for (size_t product : terms.lookup(operand))
          if (!is_contained(products, product))
            products.push_back(product);
      if (!products.empty())
        terms[words[1]] = std::move(products);
    }
  }
  return risky;
}

std::string mlir::fuser::avoidLostCarries(StringRef ptx) {
  if (!ptx.contains("mul.hi.u32") || !ptx.contains("sub.s64"))
    return ptx.str();
  SmallVector<StringRef, 0> lines;
  ptx.split(lines, '\n');
  BitVector risky = findRiskyProducts(lines);
  SmallVector<std::string, 0> changed(lines.begin(), lines.end());
  for (size_t number : risky.set_bits()) {
    SmallVector<StringRef, 4> words = splitInstruction(lines[number]);
    changed[number] =
        formatv("\t{{ .reg .b64 wide; mul.wide.u32 wide, {1}, {2}; "
                "shr.u64 wide, wide, 32; cvt.u32.u64 {0}, wide; }",
                words[1], words[2], words[3]);
  }
  return join(changed, "\n");
}
