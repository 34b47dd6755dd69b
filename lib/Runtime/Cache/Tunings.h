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
  /// Takes the program's digest, which must outlive this object.
  explicit Tunings(StringRef digest) : digest(digest) {}

  /// All that a scheduler can learn of a call's arguments, as bytes.
  static std::string describe(ArrayRef<Argument> arguments);

  /// Reads the tunings for `device` from the disk cache, unless that has been
  /// done.
  void load(const DeviceInfo &device);
  /// Nothing if such a call was never tuned. The text lives as long as this
  /// object.
  std::optional<StringRef> find(ArrayRef<Argument> arguments,
                                const DeviceInfo &device);
  void store(ArrayRef<Argument> arguments, const DeviceInfo &device,
             StringRef tuning);
  /// Takes another machine's winner for the call that `describe` described,
  /// unless one is known. It stays in memory only.
  void adopt(StringRef call, const DeviceInfo &device, StringRef tuning);
  /// Forgets the tunings that are in memory.
  void clear();

private:
  void insert(StringRef situation, StringRef tuning);

  StringRef digest;
  /// Most programs have no tunings, and this lets their calls skip the lock.
  std::atomic<bool> isEmpty = true;
  std::mutex mutex;
  llvm::StringSet<> loadedKeys, texts;
  llvm::StringMap<StringRef> bySituation;
};

} // namespace mlir::fuser::runtime

#endif // FUSER_RUNTIME_TUNINGS_H
