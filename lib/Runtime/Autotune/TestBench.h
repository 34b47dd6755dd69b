// Runs variants of one call beside each other, to check and to rate them.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_RUNTIME_TESTBENCH_H
#define FUSER_RUNTIME_TESTBENCH_H

#include "fuser/Runtime/Executor.h"
#include "fuser/Runtime/Program.h"

namespace mlir::fuser::runtime {

/// Owns the memory that the calls write: their outputs, and a copy of each
/// argument that is updated in place.
class TestBench {
public:
  TestBench(Executor &executor, const RunOptions &options)
      : executor(executor), device(executor.getDevice()), options(options) {}
  TestBench(const TestBench &) = delete;
  TestBench &operator=(const TestBench &) = delete;
  ~TestBench();

  llvm::Error setArguments(const Signature &signature,
                           ArrayRef<Argument> originals);
  /// Returns the arguments to which the calls must be bound.
  ArrayRef<Argument> getArguments() const { return arguments; }

  /// Runs the call whose results the others must match.
  llvm::Error setReference(Call &call);
  /// Runs `call`, and describes its first wrong element. The text is empty if
  /// it has none.
  llvm::Expected<std::string> check(Call &call);
  llvm::Expected<double> rate(Call &call);

private:
  /// A region is device memory that a call writes.
  struct Region {
    std::string name;
    ElementType type;
    char *memory;
    size_t size;
    /// These are an argument's bytes before the call. An output has none.
    std::string initial;
    std::string expected;
  };

  llvm::Expected<char *> allocate(size_t size);
  /// Gives the regions their first contents, runs the call and waits for it.
  llvm::Error run(Call &call);
  llvm::Error download(const char *memory, size_t size, std::string &bytes);

  Executor &executor;
  Device &device;
  RunOptions options;
  SmallVector<Argument> arguments;
  SmallVector<void *> blocks, outputs;
  std::vector<Region> regions;
  std::string scratch;
};

} // namespace mlir::fuser::runtime

#endif // FUSER_RUNTIME_TESTBENCH_H
