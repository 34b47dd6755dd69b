// The class Model: the control flow between a function's programs.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "fuser/Runtime/Model.h"

#include "Bindings.h"
#include "Foreign.h"
#include "Process.h"
#include "Program.h"
#include "Simulation.h"
#include "fuser/Runtime/Error.h"
#include "llvm/ADT/MapVector.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

namespace nb = nanobind;
using namespace mlir;
using namespace mlir::fuser;
using namespace mlir::fuser::python;
using namespace mlir::fuser::runtime;

namespace {
struct PyModel {
  nb::list start(nb::handle list, bool withEarlier) const;
  nb::object toPython(const Model::Step &step, const Inputs &inputs,
                      nb::list arguments) const;

  std::shared_ptr<Model> model;
  /// What computes the foreign ops.
  nb::object functions;
};
} // namespace

/// Returns the program, and `arguments` followed by the rest of the step's.
nb::object PyModel::toPython(const Model::Step &step, const Inputs &inputs,
                             nb::list arguments) const {
  for (size_t index = arguments.size(); index < step.arguments.size(); ++index)
    arguments.append(lend(step.arguments[index], inputs, step.memory[index]));
  return nb::make_tuple(wrapProgram(step.program, functions), arguments);
}

nb::list PyModel::start(nb::handle list, bool withEarlier) const {
  Inputs inputs(model->getSignature(), list);
  Executor &executor = inputs.getExecutor();
  llvm::MapVector<Program *, Model::Step> earlier;
  auto keep = [&](const Model::Step &step) {
    if (withEarlier)
      earlier.try_emplace(step.program.get(), step);
    return llvm::Error::success();
  };
  Model::Step last;
  auto work = [&](const RunOptions &options) {
    return model->start(inputs.getArguments(), executor, options, keep)
        .moveInto(last);
  };

  ForeignFunctions foreign{functions, inputs};
  RunOptions options{inputs.getStream()};
  options.foreign = foreign;
  InterruptScope scope(checkSignals);
  if (inputs.getModel().place == kHost) {
    simulate(options, work);
  } else {
    if (unwrap(executor.getDevice().getCaptureId(options.stream)))
      throwError(makeInputError("a function that has control flow, or reads "
                                "elements on the host, cannot be captured in a "
                                "CUDA graph"));
    // Arrays of several frameworks share no stream.
    if (inputs.mixesFrameworks())
      check(withoutGIL([&] { return executor.getDevice().synchronize(); }));
    check(withoutGIL([&] { return work(options); }));
  }

  nb::list steps, own;
  for (const Model::Step &step : earlier.values())
    steps.append(toPython(step, inputs, nb::list()));
  own.extend(list);
  steps.append(toPython(last, inputs, own));
  return steps;
}

/// Returns a Program, unless the function needs more than one.
static nb::object load(const nb::bytes &text,
                       std::optional<std::string> function,
                       const nb::dict &functions) {
  Source source;
  source.text.assign(text.c_str(), text.size());
  source.function = std::move(function).value_or("");
  std::vector<std::string> claimed;
  for (nb::handle name : functions.keys())
    claimed.push_back(nb::cast<std::string>(name));

  std::shared_ptr<Model> model = unwrap(interruptibly([&] {
    return Model::create(std::move(source), claimed, [](Source part) {
      return getProgramCache().get(std::move(part));
    });
  }));
  return model->isOneProgram()
             ? wrapProgram(model->getPrograms().front(), functions)
             : nb::cast(PyModel{model, functions});
}

void python::bindModel(nb::module_ &module) {
  module.def("load", load, nb::arg("source"), nb::arg("function").none(),
             nb::arg("foreign"));
  nb::class_<PyModel>(module, "Model")
      .def("start", &PyModel::start, nb::arg("inputs").none(),
           nb::arg("with_earlier"))
      .def_prop_ro("programs", [](const PyModel &self) {
        nb::list programs;
        for (const std::shared_ptr<Program> &program :
             self.model->getPrograms())
          programs.append(wrapProgram(program, self.functions));
        return programs;
      });
}
