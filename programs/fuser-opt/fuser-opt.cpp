//===- fuser-opt.cpp - MLIR's opt driver, with Fuser in it ----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "fuser/Compiler/Files.h"
#include "fuser/Compiler/Instruments.h"
#include "fuser/Compiler/Registration.h"
#include "fuser/Conversion/LinalgToFuser/Passes.h"
#include "fuser/ExternalModels/Registration.h"
#include "fuser/TransformOps/Registration.h"
#include "mlir/IR/DialectRegistry.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Support/FileUtilities.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "mlir/Transforms/Passes.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/InitLLVM.h"
#include "llvm/Support/MemoryBuffer.h"

using namespace mlir;
using namespace mlir::fuser;
using llvm::Error;
namespace cl = llvm::cl;

static llvm::ExitOnError orExit("fuser-opt: error: ");

namespace {
struct PassListFlag : cl::list<std::string> {
  PassListFlag(StringRef name, StringRef help, cl::OptionCategory &category)
      : list(name, cl::desc(help), cl::value_desc("pass,..."),
             cl::CommaSeparated, cl::cat(category)) {}

  /// "all" gives the empty list, which the printers take for every pass.
  std::vector<PassDescription> findAll(bool allowsAll = false) {
    std::vector<PassDescription> passes;
    if (!allowsAll || !llvm::is_contained(*this, "all"))
      for (const std::string &name : *this)
        passes.push_back(orExit(findPass(name)));
    return passes;
  }
};

/// The flags that make up a `PassContext`. Reports go to standard error.
class InstrumentFlags {
public:
  /// Nothing, if no flag asks for a context.
  std::optional<PassContext::Options> getOptions() {
    PassContext::Options options;
    InstrumentList &instruments = options.instruments;
    if (!disable.empty())
      instruments.push_back(orExit(createPassDisabler(disable.findAll())));
    if (bisectLimit.getNumOccurrences())
      instruments.push_back(limit = std::make_shared<PassLimit>(bisectLimit));
    if (time || !trace.empty())
      instruments.push_back(timer = std::make_shared<PassTimer>());
    if (opCounts)
      instruments.push_back(counter = std::make_shared<OpCounter>());
    if (!dumpDir.empty())
      instruments.push_back(createIRDumper(dumpDir));
    addPrinter(instruments, PrintMode::Before, printBefore);
    addPrinter(instruments, PrintMode::After, printAfter);
    addPrinter(instruments, PrintMode::Diff, diff);

    if (instruments.empty() && !optLevel.getNumOccurrences())
      return std::nullopt;
    options.optLevel = optLevel;
    for (const PassDescription &pass : require.findAll())
      options.requiredPasses.push_back(pass.name);
    return options;
  }

  void report() {
    if (limit)
      for (auto [i, name] : llvm::enumerate(limit->getCandidates()))
        llvm::errs() << (i < bisectLimit ? "ran" : "skipped")
                     << " optional pass " << i + 1 << ": " << name << "\n";
    if (counter)
      counter->printTable(llvm::errs());
    if (time)
      timer->printTable(llvm::errs());
    if (!trace.empty())
      orExit(llvm::writeToOutput(trace, [&](raw_ostream &os) {
        timer->printTrace(os);
        return Error::success();
      }));
  }

private:
  static void addPrinter(InstrumentList &instruments, PrintMode mode,
                         PassListFlag &passes) {
    if (!passes.empty())
      instruments.push_back(createIRPrinter(
          mode, passes.findAll(/*allowsAll=*/true), [](StringRef text) {
            llvm::errs() << text;
            return Error::success();
          }));
  }

  cl::OptionCategory group{"Fuser's instruments"};
  PassListFlag printBefore{"fuser-print-before",
                           "Print the IR before these passes, or 'all'", group};
  PassListFlag printAfter{"fuser-print-after",
                          "Print the IR after these passes, or 'all'", group};
  PassListFlag diff{"fuser-diff", "Print what these passes, or 'all', change",
                    group};
  PassListFlag disable{"fuser-disable", "Skip these optional passes", group};
  PassListFlag require{"fuser-require", "Never skip these passes", group};
  cl::opt<int> optLevel{"fuser-opt-level", cl::cat(group),
                        cl::desc("Skip the optional passes above this level"),
                        cl::init(PassContext::Options().optLevel)};
  cl::opt<unsigned> bisectLimit{"fuser-bisect-limit", cl::cat(group),
                                cl::desc("Run only so many optional passes")};
  cl::opt<bool> time{"fuser-time", cl::cat(group),
                     cl::desc("Print the time of each pass")};
  cl::opt<std::string> trace{"fuser-trace", cl::cat(group),
                             cl::desc("Write the times as a Chrome trace"),
                             cl::value_desc("file")};
  cl::opt<bool> opCounts{"fuser-op-counts", cl::cat(group),
                         cl::desc("Print the op counts after each pass")};
  cl::opt<std::string> dumpDir{"fuser-dump-dir", cl::cat(group),
                               cl::desc("Write the IR after each pass"),
                               cl::value_desc("folder")};

  std::shared_ptr<PassLimit> limit;
  std::shared_ptr<PassTimer> timer;
  std::shared_ptr<OpCounter> counter;
};
} // namespace

/// What `MlirOptMain` does with files, but the input may come from Windows, and
/// a failure leaves an existing output as it was.
static LogicalResult process(StringRef inputName, StringRef outputName,
                             DialectRegistry &registry,
                             const MlirOptMainConfig &config) {
  std::string problem;
  std::unique_ptr<llvm::MemoryBuffer> file = openInputFile(inputName, &problem);
  if (!file)
    orExit(llvm::createStringError(problem));
  auto input = llvm::MemoryBuffer::getMemBufferCopy(
      decodeSource(file->getBuffer()), file->getBufferIdentifier());
  if (Error error =
          screenSource(input->getBuffer(), input->getBufferIdentifier())) {
    llvm::errs() << toString(std::move(error)) << "\n";
    return failure();
  }

  bool isDiagnosed = false;
  Error error = replaceFile(outputName, [&](raw_ostream &os) {
    isDiagnosed = failed(MlirOptMain(os, std::move(input), registry, config));
    return isDiagnosed ? llvm::createStringError("") : Error::success();
  });
  if (error && !isDiagnosed)
    orExit(llvm::createFileError(outputName, std::move(error)));
  return failure(llvm::errorToBool(std::move(error)));
}

static LogicalResult processUnder(PassContext &context, StringRef inputName,
                                  StringRef outputName,
                                  DialectRegistry &registry) {
  const MlirOptMainConfig standard = MlirOptMainConfig::createFromCLOptions();
  MlirOptMainConfig config = standard;
  config.setPassPipelineSetupFn([&](PassManager &pm) {
    // MLIR's debugging flags install a handler that cannot be read back.
    if (!pm.getContext()->hasActionHandler())
      enablePassVetoes(*pm.getContext());
    context.instrument(pm);
    return standard.setupPassPipeline(pm);
  });

  orExit(context.enter());
  LogicalResult result = process(inputName, outputName, registry, config);
  orExit(context.exit());
  return result;
}

int main(int argc, char **argv) {
  DialectRegistry registry;
  registerDialects(registry);
  registerLinalgDialect(registry);
  registerProducerDialects(registry);
  registerExternalModels(registry);
  registerTransformOps(registry);
  registerUpstreamTransforms(registry);
  registerPasses();
  registerTransformInterpreter();
  registerUpstreamPasses();
  registerLinalgConversions();
  registerTransformsPasses();

  InstrumentFlags flags;
  auto [input, output] = registerAndParseCLIOptions(
      argc, argv, "Runs passes on Fuser's IR", registry);
  MlirOptMainConfig config = MlirOptMainConfig::createFromCLOptions();
  if (config.shouldShowDialects() || config.shouldListPasses())
    return asMainReturnCode(MlirOptMain(argc, argv, input, output, registry));

  llvm::InitLLVM init(argc, argv);
  std::optional<PassContext::Options> options = flags.getOptions();
  if (!options)
    return asMainReturnCode(process(input, output, registry, config));
  PassContext context(std::move(*options));
  LogicalResult result = processUnder(context, input, output, registry);
  flags.report();
  return asMainReturnCode(result);
}
