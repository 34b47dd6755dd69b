// Compiles one function of a .mlir file, and runs it or prints its code.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "Execution.h"
#include "Inputs.h"
#include "Outputs.h"
#include "fuser/Runtime/Error.h"
#include "fuser/Runtime/Executor.h"
#include "fuser/Runtime/Report.h"
#include "fuser/Simulator/Simulator.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/InitLLVM.h"

using namespace mlir;
using namespace mlir::fuser;
using namespace mlir::fuser::run;
using namespace mlir::fuser::runtime;
using llvm::Error;
using llvm::Expected;
namespace cl = llvm::cl;

namespace {
enum class DeviceChoice { Auto, CUDA, Simulator };
enum class Emit { Nothing, Schedule, GPU, LLVM, PTX, JSON };

struct Options {
  cl::OptionCategory category{"fuser-run options"};
  cl::opt<std::string> file{cl::Positional, cl::Required,
                            cl::desc("<file.mlir, or - for standard input>"),
                            cl::cat(category)};
  cl::opt<std::string> function{
      "function", cl::desc("The function to run, if there are several"),
      cl::value_desc("name"), cl::cat(category)};
  cl::list<std::string> inputs{
      "input",
      cl::desc("The next argument: x.npy, an .npz or .safetensors archive, "
               "archive:name, a number, or a shape such as 1024x768xf32"),
      cl::value_desc("value"), cl::cat(category)};
  cl::opt<uint64_t> seed{
      "seed", cl::desc("The seed for inputs that are given as shapes"),
      cl::cat(category)};
  cl::opt<std::string> output{
      "output",
      cl::desc("Save the results as .npz, .npy or .safetensors, or the text of "
               "--emit, in place of printing them"),
      cl::value_desc("file"), cl::cat(category)};
  cl::alias outputAlias{"o", cl::aliasopt(output), cl::cat(category)};
  cl::opt<DeviceChoice> device{
      "device", cl::desc("Where to run"),
      cl::values(clEnumValN(DeviceChoice::Auto, "auto",
                            "The GPU if there is one, else the simulator"),
                 clEnumValN(DeviceChoice::CUDA, "cuda", "The first GPU"),
                 clEnumValN(DeviceChoice::Simulator, "sim", "The simulator")),
      cl::cat(category)};
  cl::opt<std::string> chip{
      "chip", cl::desc("The chip to simulate or to emit code for, as sm_80"),
      cl::value_desc("sm_XX"), cl::cat(category)};
  cl::opt<Emit> emit{
      "emit", cl::desc("Print the program in this form, and do not run it"),
      cl::values(
          clEnumValN(Emit::Schedule, "schedule", "The scheduled kernels"),
          clEnumValN(Emit::GPU, "gpu", "The host function and the gpu.module"),
          clEnumValN(Emit::LLVM, "llvm", "The kernels in LLVM IR"),
          clEnumValN(Emit::PTX, "ptx", "The kernels in PTX"),
          clEnumValN(Emit::JSON, "json", "The PTX, and how to launch it")),
      cl::cat(category)};
  cl::opt<bool> tune{"tune",
                     cl::desc("Search the schedulers' parameters for these "
                              "inputs first, and keep the best in the cache"),
                     cl::cat(category)};
  cl::opt<unsigned> tuneCandidates{
      "tune-candidates", cl::desc("The most that --tune tries for each kernel"),
      cl::init(TuningOptions().maxCandidates), cl::cat(category)};

  cl::opt<uint64_t> simSeed{
      "sim-seed", cl::desc("The seed for the simulator's order of threads"),
      cl::cat(category)};
  cl::opt<bool> simNoChecks{"sim-no-checks",
                            cl::desc("Do not look for bad accesses and races"),
                            cl::cat(category)};
  cl::opt<bool> simTrapNaN{"sim-trap-nan",
                           cl::desc("Stop at the first NaN that is stored"),
                           cl::cat(category)};
  cl::opt<bool> simTraffic{"sim-traffic",
                           cl::desc("Print each kernel's memory traffic"),
                           cl::cat(category)};

  bool needsSimulator() const {
    return simSeed.getNumOccurrences() || simNoChecks || simTrapNaN ||
           simTraffic;
  }
};
} // namespace

static Expected<std::unique_ptr<Device>> openDevice(const Options &options) {
  auto simulate = [&] {
    return options.chip.empty() ? createSimulator()
                                : createSimulator(options.chip);
  };
  bool wantsGPU = options.device == DeviceChoice::CUDA;
  if (wantsGPU && options.needsSimulator())
    return makeInputError("the --sim options do not apply to --device cuda");
  if (options.device == DeviceChoice::Simulator || options.needsSimulator())
    return simulate();

  Expected<std::unique_ptr<Device>> gpu = createCudaDevice(0);
  if (gpu && !options.chip.empty() && (*gpu)->getInfo().chip != options.chip)
    gpu = makeDeviceError("the GPU is an " + (*gpu)->getInfo().chip +
                          ", not an " + options.chip);
  if (gpu || wantsGPU)
    return gpu;
  std::string reason = llvm::toString(gpu.takeError());
  if (options.emit == Emit::Nothing)
    llvm::errs() << "fuser-run: note: running on the simulator, which is slow: "
                 << reason << '\n';
  return simulate();
}

static Expected<std::string> emit(const Options &options, const Model &model,
                                  ArrayRef<Argument> arguments,
                                  const DeviceInfo &device) {
  if (options.emit == Emit::JSON)
    return emitLaunchDescription(model, arguments, device);
  Form form = options.emit == Emit::Schedule ? Form::Schedule
              : options.emit == Emit::GPU    ? Form::GPU
              : options.emit == Emit::LLVM   ? Form::LLVM
                                             : Form::PTX;
  // Unless a device was named or found, the module's own applies.
  bool isDefault = device.isSimulator && options.chip.empty();
  return model.emit(
      form, options.inputs.empty() ? std::nullopt : std::optional(arguments),
      isDefault ? nullptr : &device);
}

static Error runProgram(const Options &options, const Model &model,
                        ArrayRef<Argument> arguments, Executor &executor) {
  const Signature &signature = model.getSignature();
  if (!options.output.empty())
    if (Error error =
            checkDestination(options.output, signature.results.size()))
      return error;

  Simulation simulation;
  simulation.checks = !options.simNoChecks;
  simulation.trapNaN = options.simTrapNaN;
  simulation.recordTraffic = options.simTraffic;
  simulation.seed = options.simSeed;
  // Standard output may be carrying the results.
  raw_ostream &log = options.output == "-" ? llvm::errs() : llvm::outs();
  simulation.print = [&](StringRef text) { log << text; };
  RunOptions run;
  run.simulation = &simulation;
  run.trackWrites = simulation.checks;

  // The report of the traffic is to be of the last run alone.
  Simulation trials = simulation;
  trials.recordTraffic = false;
  trials.print = [](StringRef) {};
  auto show = [](StringRef line) {
    llvm::errs() << line << '\n';
    return Error::success();
  };
  TuningOptions tuning{options.tuneCandidates, run, show};
  tuning.run.simulation = &trials;

  auto results = execute(model, arguments, executor, run,
                         options.tune ? &tuning : nullptr);
  if (!results)
    return results.takeError();
  if (options.simTraffic)
    log << formatTraffic(simulation.traffic);
  if (!options.output.empty())
    return saveResults(options.output, std::move(*results));
  printResults(llvm::outs(), *results);
  return Error::success();
}

static Error runTool(const Options &options) {
  if (llvm::count(options.inputs, "-") + (options.file == "-") > 1)
    return makeInputError("standard input can be read only once");
  if (options.tune && options.emit != Emit::Nothing)
    return makeInputError(
        "--tune runs the program, so it cannot go with --emit");
  auto file = readFile(options.file);
  if (!file)
    return withContext(options.file, file.takeError());

  // The executor must outlive the model.
  std::optional<Executor> executor;
  auto model = Model::create({(*file)->getBuffer().str(),
                              (*file)->getBufferIdentifier().str(),
                              StringRef(options.function).ltrim('@').str()});
  if (!model)
    return model.takeError();

  bool isEmitting = options.emit != Emit::Nothing;
  InputReader inputs((*model)->getSignature(), options.seed, !isEmitting);
  for (const std::string &spec : options.inputs)
    if (Error error = inputs.add(spec))
      return error;

  Expected<std::unique_ptr<Device>> device = openDevice(options);
  if (!device)
    return device.takeError();
  executor.emplace(std::move(*device));
  if (!isEmitting)
    return runProgram(options, **model, inputs.getArguments(), *executor);

  Expected<std::string> text =
      emit(options, **model, inputs.getArguments(), executor->getInfo());
  if (!text)
    return text.takeError();
  return writeFile(options.output.empty() ? "-" : StringRef(options.output),
                   [&](raw_ostream &os) { os << *text; });
}

int main(int argc, char **argv) {
  llvm::InitLLVM init(argc, argv);
  Options options;
  cl::HideUnrelatedOptions(options.category);
  cl::ParseCommandLineOptions(
      argc, argv, "Compiles a fusion, and runs it on a GPU or the simulator\n");

  Error error = runTool(options);
  if (!error)
    return EXIT_SUCCESS;
  // The compiler's diagnostics come with their own place and severity.
  std::string message = llvm::toString(std::move(error));
  if (!StringRef(message).split('\n').first.contains("error: "))
    llvm::errs() << "fuser-run: error: ";
  llvm::errs() << message << '\n';
  return EXIT_FAILURE;
}
