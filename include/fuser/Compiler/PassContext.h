// Instruments around passes.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

// A `PassContext` holds a list of instruments, and the settings that decide
// which optional passes run:
//
//   PassContext context({{std::make_shared<PassTimer>()}});
//   if (llvm::Error error = context.enter()) ...
//   llvm::Error result = runPasses(module, buildFrontPipeline);
//   if (llvm::Error error = context.exit()) ...
//
// Contexts nest and belong to the thread that entered them. Only the innermost
// one counts, and without one nothing is added to a pass manager.
//
// One `PassInstrumentation` calls the hooks, so they see a pass alike whether
// it runs alone, in a pipeline or inside another pass. An instrumentation
// cannot skip a pass; an action handler does that on its behalf.

#ifndef FUSER_COMPILER_PASSCONTEXT_H
#define FUSER_COMPILER_PASSCONTEXT_H

#include "mlir/IR/MLIRContext.h"
#include "llvm/Support/Error.h"

#include <functional>
#include <memory>
#include <string>
#include <vector>

namespace mlir {
class ModuleOp;
class Operation;
class Pass;
class PassManager;

namespace fuser {

struct PassDescription {
  /// This is the name in Python, such as "LegalizeTopk".
  std::string name;
  /// This is the name on the command line, such as "fuser-legalize-topk".
  std::string argument;
  /// This is the lowest optimization level at which the pass runs.
  int level = 0;
  /// Lowering needs it, so nothing can skip it.
  bool isNeeded = false;

  bool isCalled(StringRef spelling) const {
    return spelling == name || spelling == argument;
  }
};

/// Returns the passes that Fuser's pipeline runs.
ArrayRef<PassDescription> getKnownPasses();

/// Finds a pass by either spelling, among the known passes, `others` and MLIR's
/// registry. The error suggests the nearest name.
llvm::Expected<PassDescription> findPass(StringRef spelling,
                                         ArrayRef<PassDescription> others = {});

/// Wraps a function as a pass. `runPasses` returns the function's error.
std::unique_ptr<Pass>
createCallbackPass(PassDescription description,
                   std::function<llvm::Error(ModuleOp)> callback);

/// An instrument has hooks around a context and around each pass. An error from
/// one stops the pipeline. Hooks must not change the IR.
class Instrument {
public:
  virtual ~Instrument() = default;

  virtual llvm::Error enterContext() { return llvm::Error::success(); }
  virtual llvm::Error exitContext() { return llvm::Error::success(); }

  /// Returning false skips the pass. This hook is not called for a pass that
  /// cannot be skipped.
  virtual llvm::Expected<bool> shouldRun(Operation *op,
                                         const PassDescription &pass) {
    return true;
  }
  /// Returning false skips the pass, if it can be skipped.
  virtual llvm::Expected<bool> runBeforePass(Operation *op,
                                             const PassDescription &pass) {
    return true;
  }
  virtual llvm::Error runAfterPass(Operation *op, const PassDescription &pass) {
    return llvm::Error::success();
  }
  /// This is called instead of `runAfterPass` if the pass was skipped after
  /// `runBeforePass`, or if the pass or another hook failed.
  virtual void abandonPass() {}
};

using InstrumentList = std::vector<std::shared_ptr<Instrument>>;

/// This is a value for one option of a pass, which overrides the pipeline's.
struct PassSetting {
  std::string pass;
  std::string option;
  std::string value;

  /// Checks a `key` such as "EmitPtx.line_info", and its value.
  static llvm::Expected<PassSetting> parse(StringRef key, StringRef value);
};

class PassContext {
public:
  struct Options {
    InstrumentList instruments;
    /// These are the names of passes that nothing can skip.
    std::vector<std::string> requiredPasses;
    /// Optional passes of a higher level are skipped.
    int optLevel = 2;
    std::vector<PassSetting> settings;
  };

  explicit PassContext(Options options) : options(std::move(options)) {}
  PassContext(const PassContext &) = delete;
  PassContext &operator=(const PassContext &) = delete;

  /// Returns the innermost context that this thread has entered, or null.
  static PassContext *current();

  /// Returns a token that expires when the context is left or its instruments
  /// change. Code that was compiled under this context may be reused only while
  /// the token is alive.
  std::weak_ptr<const void> getSession() const { return session; }

  /// Enters each instrument. If one fails, exits those before it, and the
  /// context is not entered.
  llvm::Error enter();
  /// Exits every instrument, even after one has failed.
  llvm::Error exit();

  /// Exits the instruments and enters others in their place.
  llvm::Error overrideInstruments(InstrumentList instruments);

  const Options &getOptions() const { return options; }

  /// Makes a host's pass manager obey this context, which must outlive it. A
  /// hook's error becomes a diagnostic. `runPasses` needs no such call.
  void instrument(PassManager &pm);

private:
  llvm::Error enterInstruments();
  llvm::Error exitInstruments();

  Options options;
  std::shared_ptr<const void> session;
};

/// Installs the action handler that skips vetoed passes; `createContext` does
/// so too. A context has one handler, so a host passes its own as `next`, and
/// it gets every action that is not skipped.
void enablePassVetoes(MLIRContext &context, MLIRContext::HandlerTy next = {});

} // namespace fuser
} // namespace mlir

#endif // FUSER_COMPILER_PASSCONTEXT_H
