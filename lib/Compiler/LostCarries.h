//===- LostCarries.h - Avoids a fault in NVIDIA's assembler -----*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A division by a constant ends in `mul.hi.u32`. Where its result is widened
// and a 64-bit value is subtracted from it, the assembler of CUDA 13.0 adds the
// negated low word inside the multiplication, and so loses the carry that the
// negation of 0 has. The difference is then too small by 2^32.
//
//===----------------------------------------------------------------------===//

#ifndef FUSER_LIB_COMPILER_LOSTCARRIES_H
#define FUSER_LIB_COMPILER_LOSTCARRIES_H

#include "llvm/ADT/StringRef.h"

#include <string>

namespace mlir::fuser {

/// Takes each such high word from a wide product instead. This works on the
/// text, since only LLVM's instruction selection makes the multiplications.
std::string avoidLostCarries(llvm::StringRef ptx);

} // namespace mlir::fuser

#endif // FUSER_LIB_COMPILER_LOSTCARRIES_H
