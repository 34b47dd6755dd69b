// A function that is compiled on demand for each kind of input.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_RUNTIME_PROGRAM_H
#define FUSER_RUNTIME_PROGRAM_H

#include "fuser/Runtime/Call.h"
#include "fuser/Runtime/Fork.h"
#include "llvm/Support/JSON.h"

#include <atomic>
#include <mutex>

namespace mlir::fuser::runtime {

class Autotuner;
class Compilation;
class Tunings;

struct Source {
  /// A module, as MLIR text or bytecode.
  std::string text;
  /// The file name in diagnostics.
  std::string name = "<source>";
  /// May be empty if the module has one public function.
  std::string function;
};

/// The forms that a program takes on its way to PTX.
enum class Form { Input, Front, Schedule, GPU, LLVM, PTX };

struct CacheCounters {
  /// Each prepared call adds to one of these.
  std::atomic<uint64_t> compiles = 0, hits = 0, diskHits = 0;
};

/// What a program does with some arguments, and why.
struct Explanation {
  /// It can be queried, but not run.
  Call call;
  /// The `fuser.report` attribute: an object for each kernel.
  llvm::json::Value report = nullptr;
  /// A sentence for each assumption.
  std::vector<std::string> guards;
  /// The kernels and the bytes of each constant, if they were asked for.
  std::string ptx;
  std::vector<std::string> constants;
};

/// A call tries the guards of the variants that are in memory, then of those on
/// disk, and else compiles one with its own arguments as the examples. Under a
/// `PassContext` it always compiles, and keeps nothing. Any thread may call.
class Program {
public:
  /// Past this many, the variant that was used longest ago is dropped.
  static constexpr size_t kMaxVariants = 256;

  /// Parses and verifies `source`. `counters` must outlive the program.
  static llvm::Expected<std::unique_ptr<Program>>
  create(Source source, CacheCounters *counters = nullptr);
  ~Program();

  const Source &getSource() const { return source; }
  const Signature &getSignature() const { return signature; }

  /// Binds `call` to a variant for `arguments`, which lie on the executor's
  /// device. Only the memory that they point to must outlive this step.
  llvm::Error prepare(ArrayRef<Argument> arguments, Executor &executor,
                      Call &call);
  /// The quick part of `prepare`. Returns false where the rest is needed.
  llvm::Expected<bool> prepareFromMemory(ArrayRef<Argument> arguments,
                                         Executor &executor, Call &call);

  /// Compiles as far as `form`, and returns the text. Without arguments or a
  /// device, those of the source apply. No tensor's data is read.
  llvm::Expected<std::string> emit(Form form,
                                   std::optional<ArrayRef<Argument>> arguments,
                                   const DeviceInfo *device) const;
  llvm::Expected<Explanation> explain(ArrayRef<Argument> arguments,
                                      const DeviceInfo *device,
                                      bool withPTX = false) const;

  size_t getNumVariants();
  void dropVariants();

private:
  friend class Autotuner;

  /// What a compilation leaves besides its variant.
  struct Compiled {
    std::string image;
    llvm::json::Value report;
  };

  Program(Source source, Signature signature, CacheCounters *counters);

  /// The autotuner's winner for this call; empty if there is none.
  StringRef findTuning(std::optional<ArrayRef<Argument>> arguments,
                       const DeviceInfo *device) const;
  llvm::Error start(Compilation &compilation,
                    std::optional<ArrayRef<Argument>> arguments,
                    const DeviceInfo *device, StringRef tuning) const;
  llvm::Error runFront(Compilation &compilation, Call *bound) const;
  llvm::Error selectFresh(const std::shared_ptr<Variant> &variant,
                          Call &call) const;
  /// Makes and loads a variant, which `call`, already bound, then selects.
  llvm::Expected<Compiled> compile(ArrayRef<Argument> arguments,
                                   Executor &executor, StringRef tuning,
                                   Call &call) const;
  void remember(std::shared_ptr<Variant> variant);

  const Source source;
  const Signature signature;
  CacheCounters *counters;
  std::unique_ptr<Tunings> tunings;

  /// Held while compiling, so that threads that miss together compile once.
  /// A signal handler may call this program from an `InterruptScope`.
  PerProcessMutex compileMutex;
  std::mutex variantsMutex;
  /// For all devices, the most recently used first.
  std::vector<std::shared_ptr<Variant>> variants;
};

} // namespace mlir::fuser::runtime

#endif // FUSER_RUNTIME_PROGRAM_H
