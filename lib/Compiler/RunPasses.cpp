// Run passes under a PassContext.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "fuser/Compiler/Files.h"
#include "fuser/Compiler/PassContext.h"
#include "fuser/Compiler/Pipeline.h"

#include "mlir/IR/AsmState.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"
#include "mlir/Pass/PassInstrumentation.h"
#include "mlir/Pass/PassManager.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Process.h"
#include "llvm/Support/SaveAndRestore.h"
#include "llvm/Support/xxhash.h"

using namespace mlir;
using namespace mlir::fuser;
using llvm::Error;
using llvm::Expected;

/// The innermost `runPasses` collects the errors of hooks and callbacks here.
static thread_local Error *runErrors = nullptr;

/// This pass is to be skipped. Its action is the next one to run on this
/// thread.
static thread_local const Pass *vetoed = nullptr;

static void report(Error error, Operation *op) {
  if (runErrors)
    *runErrors = llvm::joinErrors(std::move(*runErrors), std::move(error));
  else
    emitError(op->getLoc(), llvm::toString(std::move(error)));
}

void fuser::enablePassVetoes(MLIRContext &context,
                             MLIRContext::HandlerTy next) {
  context.registerActionHandler(
      [next = std::move(next)](function_ref<void()> run,
                               const tracing::Action &action) {
        auto *execution = dyn_cast<PassExecutionAction>(&action);
        if (execution && &execution->getPass() == vetoed)
          vetoed = nullptr;
        else if (next)
          next(run, action);
        else
          run();
      });
}

namespace {
struct CallbackPass : PassWrapper<CallbackPass, OperationPass<ModuleOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(CallbackPass)

  CallbackPass(PassDescription description,
               std::function<Error(ModuleOp)> callback)
      : description(std::move(description)), callback(std::move(callback)) {}

  StringRef getArgument() const override { return description.argument; }

  void runOnOperation() override {
    if (Error error = callback(getOperation())) {
      report(std::move(error), getOperation());
      signalPassFailure();
    }
  }

  PassDescription description;
  std::function<Error(ModuleOp)> callback;
};
} // namespace

std::unique_ptr<Pass>
fuser::createCallbackPass(PassDescription description,
                          std::function<Error(ModuleOp)> callback) {
  return std::make_unique<CallbackPass>(std::move(description),
                                        std::move(callback));
}

/// MLIR's adaptors, which only hold the passes of nested ops, have no name.
static bool isAdaptor(Pass *pass) { return pass->getArgument().empty(); }

static PassDescription describe(Pass *pass) {
  if (pass->getTypeID() == TypeID::get<CallbackPass>())
    return static_cast<CallbackPass *>(pass)->description;
  for (const PassDescription &known : getKnownPasses())
    if (known.argument == pass->getArgument())
      return known;
  return {pass->getArgument().str(), pass->getArgument().str()};
}

namespace {
/// This is the only place that calls the instruments' hooks around passes.
class HookCaller : public PassInstrumentation {
public:
  explicit HookCaller(const PassContext &context)
      : options(context.getOptions()) {}

  void runBeforePass(Pass *pass, Operation *op) override {
    if (isAdaptor(pass))
      return;
    if (!hasFailed) {
      Expected<bool> runs = announce(pass, op);
      if (!runs)
        fail(runs.takeError(), op);
      else if (!*runs)
        vetoed = pass;
    }
    if (hasFailed)
      signalPassFailure(pass);
  }

  void runAfterPass(Pass *pass, Operation *op) override {
    if (std::exchange(vetoed, nullptr) == pass)
      fail(llvm::createStringError(
               "cannot skip a pass in this MLIRContext; call "
               "enablePassVetoes() on it"),
           op);
    for (const std::shared_ptr<Instrument> &instrument : takeListeners(pass)) {
      if (hasFailed)
        instrument->abandonPass();
      else if (Error error = instrument->runAfterPass(op, describe(pass)))
        fail(std::move(error), op);
    }
  }

  void runAfterPassFailed(Pass *pass, Operation *) override { abandon(pass); }

private:
  /// Calls the hooks that precede a pass, and returns whether it is to run.
  Expected<bool> announce(Pass *pass, Operation *op) {
    PassDescription description = describe(pass);
    bool isOptional =
        !description.isNeeded &&
        llvm::none_of(options.requiredPasses, [&](StringRef name) {
          return description.isCalled(name);
        });
    if (isOptional && description.level > options.optLevel)
      return false;

    // The list is copied, since a hook may override the instruments.
    InstrumentList instruments = options.instruments;
    bool runs = true;
    for (const std::shared_ptr<Instrument> &instrument : instruments) {
      Expected<bool> vote =
          isOptional ? instrument->shouldRun(op, description) : true;
      if (!vote)
        return vote.takeError();
      runs &= *vote;
    }
    if (!runs)
      return false;

    for (const std::shared_ptr<Instrument> &instrument : instruments) {
      Expected<bool> vote = instrument->runBeforePass(op, description);
      if (!vote)
        return vote.takeError();
      listeners[pass].push_back(instrument);
      runs &= *vote || !isOptional;
    }
    if (!runs) {
      abandon(pass);
      return false;
    }
    if (Error error = applySettings(pass))
      return error;
    return true;
  }

  Error applySettings(Pass *pass) {
    for (const PassSetting &setting : options.settings)
      if (setting.pass == pass->getArgument() &&
          failed(
              pass->initializeOptions(setting.option + "=" + setting.value,
                                      [](const Twine &) { return failure(); })))
        return llvm::createStringError("cannot set '" + setting.option +
                                       "' of " + setting.pass);
    return Error::success();
  }

  InstrumentList takeListeners(Pass *pass) {
    return std::exchange(listeners[pass], {});
  }

  void abandon(Pass *pass) {
    for (const std::shared_ptr<Instrument> &instrument : takeListeners(pass))
      instrument->abandonPass();
  }

  void fail(Error error, Operation *op) {
    hasFailed = true;
    report(std::move(error), op);
  }

  const PassContext::Options &options;
  /// This lists, for each running pass, the instruments that were told of its
  /// start.
  DenseMap<Pass *, InstrumentList> listeners;
  bool hasFailed = false;
};

/// Notes the innermost pass that failed.
struct FailureRecorder : PassInstrumentation {
  explicit FailureRecorder(std::string &name) : name(name) {}

  void runAfterPassFailed(Pass *pass, Operation *) override {
    if (name.empty())
      name = pass->getArgument();
  }

  std::string &name;
};
} // namespace

void PassContext::instrument(PassManager &pm) {
  // Instruments expect one pass at a time.
  pm.getContext()->disableMultithreading();
  pm.addInstrumentation(std::make_unique<HookCaller>(*this));
}

/// Returns the file's path, or nothing if it cannot be written.
static std::string writeReproducer(PassManager &pm, ModuleOp input) {
  std::string text, pipeline;
  llvm::raw_string_ostream os(text), pipelineStream(pipeline);
  pm.printAsTextualPipeline(pipelineStream);
  AsmState state(input, OpPrintingFlags().enableDebugInfo());
  state.attachResourcePrinter("mlir_reproducer",
                              [&](Operation *, AsmResourceBuilder &resource) {
                                resource.buildString("pipeline", pipeline);
                                resource.buildBool("disable_threading", true);
                                resource.buildBool("verify_each", true);
                              });
  input->print(os, state);

  SmallString<128> path(
      llvm::sys::Process::GetEnv("FUSER_CACHE_DIR").value_or(""));
  if (path.empty()) {
    if (!llvm::sys::path::cache_directory(path))
      return "";
    llvm::sys::path::append(path, "fuser");
  }
  llvm::sys::path::append(path, "reproducers");
  if (llvm::sys::fs::create_directories(path))
    return "";
  // Reusing 256 names bounds the folder's size.
  auto slot = static_cast<uint8_t>(llvm::xxh3_64bits(text));
  llvm::sys::path::append(path,
                          llvm::toHex(slot, /*LowerCase=*/true) + ".mlir");
  auto write = [&](raw_ostream &file) {
    file << text;
    return Error::success();
  };
  Error error = replaceFile(path, write, /*handlesSignals=*/false);
  return llvm::errorToBool(std::move(error)) ? "" : std::string(path);
}

Error fuser::runPasses(ModuleOp module,
                       function_ref<void(OpPassManager &)> build) {
  std::string failedPass;
  auto pm = PassManager::on<ModuleOp>(module.getContext());
  build(pm);
  pm.addInstrumentation(std::make_unique<FailureRecorder>(failedPass));
  if (PassContext *context = PassContext::current())
    context->instrument(pm);

  OwningOpRef<ModuleOp> input = module.clone();
  Error errors = Error::success();
  llvm::SaveAndRestore collecting(runErrors, &errors);
  LogicalResult result = pm.run(module);
  if (errors || succeeded(result))
    return errors;
  return llvm::make_error<PassFailure>(failedPass, writeReproducer(pm, *input));
}

char PassFailure::ID;

void PassFailure::log(raw_ostream &os) const {
  os << "the pass " << pass << " failed";
  if (!reproducer.empty())
    os << "; to repeat that, run: fuser-opt --run-reproducer " << reproducer;
}

std::error_code PassFailure::convertToErrorCode() const {
  return llvm::inconvertibleErrorCode();
}
