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
class KernelLibrary;
class KernelRecorder;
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

/// What a program is, apart from where its source lies.
struct Identity {
  /// Equal for programs that differ only in their places.
  std::string digest;
  /// The "file:line" of each op and argument that has one. An empty entry
  /// repeats the one before it.
  std::vector<std::string> places;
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

/// A call tries the guards of the variants that are in memory, then of those in
/// kernel files, then of those in the disk cache. Else it compiles one, with
/// its own arguments as the examples. Under a `PassContext` it uses only what
/// was compiled under that context. Any thread may call.
class Program {
public:
  /// Past this many, the variant that was used longest ago is dropped.
  static constexpr size_t kMaxVariants = 256;

  /// Parses and verifies `source`. Without a `library`, it gets one of its own.
  static llvm::Expected<std::unique_ptr<Program>>
  create(Source source, std::shared_ptr<KernelLibrary> library = nullptr);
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
  /// The types, shapes and axis orders of the results that overwrite nothing,
  /// for a tracer. "steps" lists scalar ops, each as its name and the numbers
  /// of earlier steps, and a shape lists such numbers.
  llvm::Expected<llvm::json::Value> describeResults() const;

  /// Whether the autotuner has seen such a call, here or in another process.
  bool isTuned(ArrayRef<Argument> arguments, const DeviceInfo &device) const;

  size_t getNumVariants();
  void dropVariants();

private:
  friend class Autotuner;
  friend class KernelRecorder;

  /// What a compilation leaves besides its variant.
  struct Compiled {
    std::string image;
    llvm::json::Value report;
  };

  Program(Source source, Signature signature, Identity identity,
          std::shared_ptr<KernelLibrary> library);

  llvm::Error bind(ArrayRef<Argument> arguments, Call &call) const {
    return call.bind(signature, arguments);
  }
  /// The autotuner's winner for this call; empty if there is none.
  StringRef findTuning(std::optional<ArrayRef<Argument>> arguments,
                       const DeviceInfo *device) const;
  llvm::Error start(Compilation &compilation,
                    std::optional<ArrayRef<Argument>> arguments,
                    const DeviceInfo *device, StringRef tuning) const;
  llvm::Error runFront(Compilation &compilation, Call *bound) const;
  /// Compiles as far as the plan of a variant, which `call`, already bound,
  /// then selects.
  llvm::Expected<std::shared_ptr<Variant>> plan(Compilation &compilation,
                                                ArrayRef<Argument> arguments,
                                                const DeviceInfo *device,
                                                StringRef tuning, Call &call,
                                                bool withPTX = false) const;
  /// Makes and loads a variant, which `call`, already bound, then selects.
  llvm::Expected<Compiled> compile(ArrayRef<Argument> arguments,
                                   Executor &executor, StringRef tuning,
                                   Call &call) const;
  /// The variant of a stored plan, not yet loaded, if `call` can select it.
  std::shared_ptr<Variant> restore(StringRef plan, ArrayRef<std::string> places,
                                   Call &call) const;
  /// A stored variant does not hold its constants, since the source does.
  llvm::Error uploadConstants(Variant &variant, Executor &executor) const;

  /// The steps of `prepare`. Each binds `call` to a variant if it returns true.
  llvm::Expected<bool> findInMemory(ArrayRef<Argument> arguments,
                                    Executor &executor, Call &call);
  llvm::Expected<bool> loadFromFiles(ArrayRef<Argument> arguments,
                                     Executor &executor, Call &call);
  llvm::Error loadOrCompile(ArrayRef<Argument> arguments, Executor &executor,
                            Call &call);
  void remember(std::shared_ptr<Variant> variant);

  const Source source;
  const Signature signature;
  const Identity identity;
  const std::shared_ptr<KernelLibrary> library;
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
