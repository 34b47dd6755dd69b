// Follows the lines of a user's source to where they have moved.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_RUNTIME_RELOCATION_H
#define FUSER_RUNTIME_RELOCATION_H

// A fusion is the same wherever its source lies, so a cached variant may have
// been compiled from other lines. Each program lists the place of each of its
// ops, as `Identity` describes, so the lists of equal fusions match entry by
// entry.

#include "fuser/Runtime/Device.h"
#include "mlir/Support/LLVM.h"
#include "llvm/ADT/StringMap.h"

namespace mlir::fuser::runtime {

class Relocation {
public:
  Relocation() = default;
  Relocation(ArrayRef<std::string> before, ArrayRef<std::string> now);

  /// False if the ops of one old line now lie on several. That line then leads
  /// to the first of them.
  bool isExact() const { return !wasSplit; }

  /// Replaces each old place in a message.
  std::string apply(StringRef message) const;
  /// Replaces those that the assertions of a GPU's code would print.
  void applyToCubin(std::string &cubin) const;
  /// The same module, but its faults name the new places.
  std::unique_ptr<DeviceModule>
  applyToFaults(std::unique_ptr<DeviceModule> module) const;

private:
  llvm::StringMap<std::string> places;
  size_t longest = 0;
  bool hasMoved = false, wasSplit = false;
};

} // namespace mlir::fuser::runtime

#endif // FUSER_RUNTIME_RELOCATION_H
