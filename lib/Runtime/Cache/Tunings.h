// The autotuner's winners for one program, in memory and on disk.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_RUNTIME_TUNINGS_H
#define FUSER_RUNTIME_TUNINGS_H

#include "fuser/Runtime/Program.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/ADT/StringSet.h"

namespace mlir::fuser::runtime {

/// A tuning is the text of a `fuser.heuristics` attribute, and empty for the
/// defaults. It serves only the very sizes for which it was found: at others it
/// is unmeasured, and a cooperative grid might not even fit. Any thread may use
/// this class.
class Tunings {
public:
  explicit Tunings(const Source &source) : source(source) {}

  /// Reads those of `device` from the disk cache, unless that has been done.
  void load(const DeviceInfo &device);
  /// The text lives as long as this object.
  StringRef find(ArrayRef<Argument> arguments, const DeviceInfo &device);
  void store(ArrayRef<Argument> arguments, const DeviceInfo &device,
             StringRef tuning);
  /// Forgets those in memory.
  void clear();

private:
  void insert(StringRef situation, StringRef tuning);

  const Source &source;
  /// Spares the calls of most programs the lock.
  std::atomic<bool> isEmpty = true;
  std::mutex mutex;
  llvm::StringSet<> loadedKeys, texts;
  llvm::StringMap<StringRef> bySituation;
};

} // namespace mlir::fuser::runtime

#endif // FUSER_RUNTIME_TUNINGS_H
