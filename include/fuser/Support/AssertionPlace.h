// What the compiler and the runtime agree on for the place of an assertion.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_SUPPORT_ASSERTIONPLACE_H
#define FUSER_SUPPORT_ASSERTIONPLACE_H

// A failed assertion on a GPU prints a file's name from the kernel's constant
// data. Fuser puts the line there too, in a record of one size that ends in a
// mark. So the runtime can find it in a cached cubin, and write the place to
// which the user's code has moved since.

#include "llvm/ADT/StringRef.h"

#include <string>

namespace mlir::fuser {

inline constexpr size_t kAssertionPlaceBytes = 240;
inline constexpr llvm::StringLiteral kAssertionPlaceMark = "<fuser place>";

/// Takes "file:line". A path that is too long keeps its end.
inline std::string encodeAssertionPlace(llvm::StringRef place) {
  std::string record = place.take_back(kAssertionPlaceBytes - 1).str();
  record.resize(kAssertionPlaceBytes);
  return record + kAssertionPlaceMark.str();
}

} // namespace mlir::fuser

#endif // FUSER_SUPPORT_ASSERTIONPLACE_H
