// The class Program, which calls, explains, profiles and tunes a fusion.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "Program.h"

#include "Bindings.h"
#include "Errors.h"
#include "Foreign.h"
#include "Inputs.h"
#include "Invocation.h"
#include "Process.h"
#include "PythonError.h"
#include "Simulation.h"
#include "fuser/Compiler/PassContext.h"
#include "fuser/Runtime/Autotune.h"
#include "fuser/Runtime/Error.h"
#include "fuser/Runtime/Report.h"
#include "llvm/ADT/StringSwitch.h"
#include "llvm/Support/ScopedPrinter.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

namespace nb = nanobind;
using namespace nb::literals;
using namespace mlir;
using namespace mlir::fuser;
using namespace mlir::fuser::python;
using namespace mlir::fuser::runtime;

llvm::Error python::checkSignals() {
  return callPython([]() -> llvm::Error {
    if (PyErr_CheckSignals() != 0)
      throw nb::python_error();
    return llvm::Error::success();
  });
}

namespace {
class PyProgram {
public:
  PyProgram(nb::handle text, std::optional<std::string> function,
            std::optional<std::string> name);
  PyProgram(std::shared_ptr<Program> program, nb::object functions)
      : program(std::move(program)), functions(std::move(functions)) {}

  nb::list call(nb::handle list, nb::handle like);
  nb::list execute(nb::handle list, nb::handle like, bool withUpdated);
  void prepare(const nb::sequence &examples, std::optional<int> gpu);
  nb::str emit(const std::string &stage, nb::handle list,
               const std::optional<std::string> &chip);
  nb::object explain(nb::handle list, const std::optional<std::string> &chip);
  nb::object profile(nb::handle list, unsigned repeats, nb::handle like);
  nb::dict autotune(nb::handle list, unsigned maxCandidates,
                    nb::handle progress);
  nb::object explainExamples(const nb::sequence &examples,
                             std::optional<int> gpu);

  std::shared_ptr<Program> program;
  /// If it is set, the next call is first tuned, unless such a one has been.
  unsigned candidatesForNextCall = 0;

private:
  void tuneOnce(nb::handle list, const Inputs &inputs);

  /// What computes the foreign ops, besides the built-in functions.
  nb::object functions = nb::none();
};
} // namespace

PyProgram::PyProgram(nb::handle text, std::optional<std::string> function,
                     std::optional<std::string> name) {
  nb::bytes bytes(nb::isinstance<nb::str>(text)
                      ? text.attr("encode")("utf-8", "backslashreplace")
                      : nb::borrow(text));
  Source source;
  source.text.assign(bytes.c_str(), bytes.size());
  source.function = std::move(function).value_or("");
  source.name = std::move(name).value_or(source.name);
  program = unwrap(
      withoutGIL([&] { return getProgramCache().get(std::move(source)); }));
}

nb::object python::wrapProgram(std::shared_ptr<Program> program,
                               nb::object functions) {
  return nb::cast(PyProgram(std::move(program), std::move(functions)));
}

void PyProgram::tuneOnce(nb::handle list, const Inputs &inputs) {
  Executor &executor = inputs.getExecutor();
  if (PassContext::current() || skipsSimulation() ||
      unwrap(executor.getDevice().getCaptureId(inputs.getStream())))
    return;
  unsigned candidates = std::exchange(candidatesForNextCall, 0);
  if (!program->isTuned(inputs.getArguments(), executor.getInfo()) &&
      llvm::any_of(program->getSignature().arguments,
                   [](const Parameter &each) { return each.isTensor; }))
    autotune(list, candidates,
             nb::module_::import_("logging").attr("getLogger")("fuser").attr(
                 "info"));
}

nb::list PyProgram::call(nb::handle list, nb::handle like) {
  Inputs inputs(program->getSignature(), list, like, Caller::CompiledGraph);
  if (candidatesForNextCall)
    tuneOnce(list, inputs);
  inputs.protectFromUpdates();
  Invocation invocation(*program, inputs, functions);
  invocation.run();
  return invocation.takeResults(list, /*withUpdated=*/true);
}

nb::list PyProgram::execute(nb::handle list, nb::handle like,
                            bool withUpdated) {
  Inputs inputs(program->getSignature(), list, like);
  inputs.checkAutograd();
  inputs.protectFromUpdates();
  Invocation invocation(*program, inputs, functions);
  inputs.recordUpdates();
  invocation.run();
  nb::list results = invocation.takeResults(list, withUpdated);
  inputs.recordResults(results);
  return results;
}

static Argument readExample(const Parameter &parameter, nb::handle example) {
  if (!parameter.isTensor)
    return isFloat(parameter.type) ? Argument(nb::cast<double>(example))
                                   : Argument(nb::cast<int64_t>(example));
  // Only the alignment of an address matters.
  constexpr uintptr_t kAligned = 4096;
  TensorRef tensor{
      parameter.type,
      llvm::bit_cast<void *>(kAligned + nb::cast<uintptr_t>(example[2]) *
                                            getByteWidth(parameter.type))};
  for (nb::handle size : example[0])
    tensor.sizes.push_back(nb::cast<int64_t>(size));
  for (nb::handle stride : example[1])
    tensor.strides.push_back(nb::cast<int64_t>(stride));
  return tensor;
}

static SmallVector<Argument> readExamples(const Signature &signature,
                                          const nb::sequence &examples) {
  check(signature.checkCount(nb::len(examples)));
  SmallVector<Argument> arguments;
  for (auto [index, parameter] : llvm::enumerate(signature.arguments))
    arguments.push_back(readExample(parameter, examples[index]));
  return arguments;
}

static Executor &getExecutor(std::optional<int> gpu) {
  return gpu ? unwrap(getGPU(*gpu).getPartition(nullptr))
             : getCurrentSimulator();
}

void PyProgram::prepare(const nb::sequence &examples, std::optional<int> gpu) {
  SmallVector<Argument> arguments =
      readExamples(program->getSignature(), examples);
  Executor &executor = getExecutor(gpu);
  Call call;
  check(
      withoutGIL([&] { return program->prepare(arguments, executor, call); }));
}

/// The inputs' own device, unless another chip is asked for.
static const DeviceInfo *chooseDevice(const Inputs *inputs,
                                      const std::optional<std::string> &chip) {
  const DeviceInfo *own = inputs ? &inputs->getExecutor().getInfo() : nullptr;
  if (!chip || (own && own->chip == *chip))
    return own;
  return &getSimulator(*chip).getInfo();
}

nb::str PyProgram::emit(const std::string &stage, nb::handle list,
                        const std::optional<std::string> &chip) {
  std::optional<Form> form = llvm::StringSwitch<std::optional<Form>>(stage)
                                 .Case("input", Form::Input)
                                 .Case("front", Form::Front)
                                 .Case("schedule", Form::Schedule)
                                 .Case("gpu", Form::GPU)
                                 .Case("llvm", Form::LLVM)
                                 .Case("ptx", Form::PTX)
                                 .Default(std::nullopt);
  if (!form)
    throwError(makeInputError("there is no stage '" + stage +
                              "'; expected input, front, schedule, gpu, llvm "
                              "or ptx"));
  std::optional<Inputs> inputs;
  std::optional<ArrayRef<Argument>> arguments;
  if (!list.is_none())
    arguments = inputs.emplace(program->getSignature(), list).getArguments();
  const DeviceInfo *device = chooseDevice(inputs ? &*inputs : nullptr, chip);
  return toPython(unwrap(
      interruptibly([&] { return program->emit(*form, arguments, device); })));
}

static nb::object fromJSON(const llvm::json::Value &value) {
  return nb::module_::import_("json").attr("loads")(
      toPython(llvm::to_string(value)));
}

/// Makes tuples, which JSON lacks, and drops what only a launcher needs.
static void tidy(nb::handle launches) {
  for (nb::handle launch : launches) {
    nb::del(launch["parameters"]);
    for (const char *field : {"grid", "block", "cluster"})
      launch[field] = nb::tuple(launch[field]);
  }
}

static nb::object explainCall(const Program &program,
                              ArrayRef<Argument> arguments,
                              const DeviceInfo &device) {
  Explanation explanation = unwrap(
      interruptibly([&] { return program.explain(arguments, &device); }));
  nb::object result = fromJSON(describe(explanation, device));
  tidy(result["launches"]);
  return result;
}

nb::object PyProgram::explain(nb::handle list,
                              const std::optional<std::string> &chip) {
  Inputs inputs(program->getSignature(), list);
  return explainCall(*program, inputs.getArguments(),
                     *chooseDevice(&inputs, chip));
}

nb::object PyProgram::explainExamples(const nb::sequence &examples,
                                      std::optional<int> gpu) {
  return explainCall(*program, readExamples(program->getSignature(), examples),
                     getExecutor(gpu).getInfo());
}

nb::object PyProgram::profile(nb::handle list, unsigned repeats,
                              nb::handle like) {
  Inputs inputs(program->getSignature(), list, like);
  inputs.copyUpdated();
  Invocation invocation(*program, inputs, functions);
  Profiler profiler(invocation.call, invocation.executor.getDevice());
  auto measure = [&](DeviceKernel &kernel, const Launch &launch) {
    return profiler.measure(kernel, launch);
  };
  // On a GPU the first run pays for loading, and the simulator has no noise
  // that is worth its time.
  if (invocation.executor.getInfo().isSimulator)
    repeats = 1;
  else
    invocation.run();
  for (unsigned round = 0; round < std::max(repeats, 1U); ++round)
    invocation.run(measure);

  nb::object result = fromJSON(profiler.getReport());
  tidy(result["kernels"]);
  return result;
}

static nb::dict toDict(const TuningReport &report, const DeviceInfo &device) {
  nb::list trials;
  for (const Trial &trial : report.trials)
    trials.append(nb::make_tuple(
        trial.kernel, trial.parameters, toPython(getName(trial.outcome)),
        trial.outcome == Trial::Outcome::Measured ? std::optional(trial.cost)
                                                  : std::nullopt,
        toPython(trial.problem)));
  nb::dict result;
  result["unit"] = device.isSimulator ? "accesses" : "seconds";
  result["default"] = report.defaults;
  result["best"] = report.best;
  result["default_cost"] = report.defaultCost;
  result["best_cost"] = report.bestCost;
  result["trials"] = trials;
  return result;
}

nb::dict PyProgram::autotune(nb::handle list, unsigned maxCandidates,
                             nb::handle progress) {
  Inputs inputs(program->getSignature(), list);
  inputs.protectFromUpdates();
  Executor &executor = inputs.getExecutor();
  auto tell = [&](StringRef line) {
    return callPython([&]() -> llvm::Error {
      progress(toPython(line));
      return checkSignals();
    });
  };
  TuningReport report;
  auto search = [&](const RunOptions &run) {
    return runtime::autotune(*program, inputs.getArguments(), executor,
                             {maxCandidates, run, tell})
        .moveInto(report);
  };
  ForeignFunctions foreign{functions, inputs};
  RunOptions run{inputs.getStream()};
  run.foreign = foreign;
  if (inputs.getModel().place == kHost)
    simulate(run, search);
  else
    check(withoutGIL([&] { return search(run); }));
  return toDict(report, executor.getInfo());
}

static std::optional<std::vector<int64_t>> getStrides(nb::object object) {
  Framework *framework = Framework::of(object);
  Array array{framework, std::move(object)};
  TensorRef tensor;
  if (!framework || !framework->borrow(array, tensor).empty())
    return std::nullopt;
  return std::vector<int64_t>(tensor.strides.begin(), tensor.strides.end());
}

void python::bindProgram(nb::module_ &module) {
  module.def("strides", getStrides);
  nb::class_<PyProgram>(module, "Program")
      .def(nb::init<nb::handle, std::optional<std::string>,
                    std::optional<std::string>>(),
           "source"_a, "function"_a = nb::none(), "name"_a = nb::none())
      // Overloads without named arguments are quicker to call.
      .def("__call__",
           [](PyProgram &self, nb::handle list) {
             return self.call(list, nb::none());
           })
      .def("__call__", &PyProgram::call, "inputs"_a.none(),
           "like"_a = nb::none())
      .def("execute",
           [](PyProgram &self, nb::handle list) {
             return self.execute(list, nb::none(), /*withUpdated=*/false);
           })
      .def("execute", &PyProgram::execute, "inputs"_a.none(),
           "like"_a = nb::none(), "with_updated"_a = false)
      .def("prepare", &PyProgram::prepare, "examples"_a, "gpu"_a.none())
      .def("explain_examples", &PyProgram::explainExamples, "examples"_a,
           "gpu"_a.none())
      .def("describe_results",
           [](PyProgram &self) {
             return fromJSON(unwrap(interruptibly(
                 [&] { return self.program->describeResults(); })));
           })
      .def_rw("candidates_for_next_call", &PyProgram::candidatesForNextCall)
      .def_prop_ro("source",
                   [](PyProgram &self) {
                     const Source &source = self.program->getSource();
                     return nb::make_tuple(
                         nb::bytes(source.text.data(), source.text.size()),
                         toPython(source.function), toPython(source.name));
                   })
      .def("emit", &PyProgram::emit, "stage"_a, "inputs"_a = nb::none(),
           "chip"_a = nb::none())
      .def("explain", &PyProgram::explain, "inputs"_a.none(),
           "chip"_a = nb::none())
      .def("autotune", &PyProgram::autotune, "inputs"_a.none(),
           "max_candidates"_a, "progress"_a)
      .def("profile", &PyProgram::profile, "inputs"_a.none(), "repeats"_a = 20,
           "like"_a = nb::none());
}
