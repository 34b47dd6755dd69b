// Philox4x32-10, the generator of Salmon, Moraes, Dror and Shaw.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_DIALECT_PHILOX_H
#define FUSER_DIALECT_PHILOX_H

#include "fuser/Dialect/LaneBuilder.h"

namespace mlir::fuser {

inline constexpr int kPhiloxWords = 4;

/// The 32-bit words for a key and the two halves of a counter, of 64 bits each.
std::array<Value, kPhiloxWords> buildPhilox(LaneBuilder &b, Value seed,
                                            Value offset, Value position);
/// The word whose number is `which`.
Value selectWord(LaneBuilder &b, ArrayRef<Value> words, Value which);

} // namespace mlir::fuser

#endif // FUSER_DIALECT_PHILOX_H
