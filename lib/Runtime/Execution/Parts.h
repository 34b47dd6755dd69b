// Makes one string of several, and takes it apart again.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_RUNTIME_PARTS_H
#define FUSER_RUNTIME_PARTS_H

#include "mlir/Support/LLVM.h"
#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/StringRef.h"
#include "llvm/Support/Endian.h"

#include <string>
#include <vector>

namespace mlir::fuser::runtime {

/// Each part follows its length, which has 64 bits.
inline std::string joinParts(ArrayRef<std::string> parts) {
  std::string joined;
  for (const std::string &part : parts) {
    char length[sizeof(uint64_t)];
    llvm::support::endian::write64le(length, part.size());
    joined.append(length, sizeof(length)).append(part);
  }
  return joined;
}

/// Gives `atLeast` parts, whatever the bytes. Whoever stores them must detect
/// damage.
inline std::vector<std::string> splitParts(StringRef joined,
                                           size_t atLeast = 0) {
  std::vector<std::string> parts;
  while (joined.size() >= sizeof(uint64_t)) {
    uint64_t length = llvm::support::endian::read64le(joined.data());
    StringRef part = joined.substr(sizeof(length), length);
    joined = joined.drop_front(sizeof(length) + part.size());
    parts.push_back(part.str());
  }
  parts.resize(std::max(parts.size(), atLeast));
  return parts;
}

} // namespace mlir::fuser::runtime

#endif // FUSER_RUNTIME_PARTS_H
