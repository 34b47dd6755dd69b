// Compiled variants on disk, shared between processes.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_RUNTIME_DISKCACHE_H
#define FUSER_RUNTIME_DISKCACHE_H

#include "fuser/Runtime/Device.h"
#include "mlir/Support/LLVM.h"
#include "llvm/ADT/STLFunctionalExtras.h"
#include "llvm/ADT/StringRef.h"

#include <string>

namespace mlir::fuser::runtime {

/// Identifies the binary that holds this code. It changes with every build.
std::string getBuildId();

/// A folder for each key, and in it a file for each variant. A file appears by
/// being renamed and carries a checksum, so there are no locks, and a process
/// may die at any point. No failure is reported: each only costs a compilation.
class DiskCache {
public:
  /// A cache that keeps nothing.
  DiskCache() = default;
  DiskCache(std::string folder, uint64_t maxBytes)
      : folder(std::move(folder)), maxBytes(maxBytes) {}

  /// Reads `FUSER_CACHE_DIR` and `FUSER_CACHE_SIZE`, and refuses nonsense.
  static llvm::Expected<DiskCache> fromEnvironment();
  /// `digest` is that of a program. `topic` sets apart what is not a variant
  /// with the default heuristics.
  static std::string getKey(StringRef digest, const DeviceInfo &device,
                            StringRef topic = "");

  /// Offers each intact entry of `key` to `accept`, until that takes one.
  bool find(StringRef key,
            function_ref<bool(StringRef plan, StringRef image)> accept) const;
  /// Hands each intact entry of `key` to `use`.
  void forEach(StringRef key,
               function_ref<void(StringRef plan, StringRef image)> use) const;
  void store(StringRef key, StringRef plan, StringRef image) const;

  bool isEnabled() const { return !folder.empty() && maxBytes > 0; }
  StringRef getFolder() const { return folder; }
  uint64_t getMaxBytes() const { return maxBytes; }
  /// Adds up the entries.
  uint64_t getBytes() const;

private:
  /// Adds to the shared tally of new bytes; true if it is time to prune.
  bool tally(uint64_t bytes) const;
  void prune() const;

  std::string folder;
  uint64_t maxBytes = 0;
};

} // namespace mlir::fuser::runtime

#endif // FUSER_RUNTIME_DISKCACHE_H
