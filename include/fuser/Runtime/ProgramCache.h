// Shares programs, and so their variants, between equal sources.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_RUNTIME_PROGRAMCACHE_H
#define FUSER_RUNTIME_PROGRAMCACHE_H

#include "fuser/Runtime/KernelFile.h"

#include <list>
#include <map>

namespace mlir::fuser::runtime {

/// Keeps the programs that are in use, and the latest of those that are not.
/// Any thread may use it.
class ProgramCache {
public:
  static constexpr size_t kMaxIdlePrograms = 512;

  llvm::Expected<std::shared_ptr<Program>> get(Source source);

  KernelLibrary &getLibrary() { return *library; }
  size_t getNumVariants();
  /// The programs that have a variant.
  size_t getNumCompiled();
  /// Programs that are in use stay valid, and start without variants again.
  /// Kernel files are forgotten too.
  void clear();

private:
  /// The views are of the program's own source.
  using Key = std::tuple<StringRef, StringRef, StringRef>;
  using Programs = std::list<std::shared_ptr<Program>>;

  std::shared_ptr<Program> find(const Source &source);
  /// Moves idle programs to `evicted`, the oldest first.
  void trim(size_t maxIdle, Programs &evicted);

  std::shared_ptr<KernelLibrary> library = std::make_shared<KernelLibrary>();
  std::mutex mutex;
  /// The most recently requested first.
  Programs programs;
  std::map<Key, Programs::iterator> index;
};

} // namespace mlir::fuser::runtime

#endif // FUSER_RUNTIME_PROGRAMCACHE_H
