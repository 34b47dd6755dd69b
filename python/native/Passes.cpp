// Passes and instruments for Python.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

// A module crosses to Python as text with its locations. So whatever a hook
// keeps is a value of its own, and no MLIR object outlives a call.

#include "Bindings.h"
#include "Errors.h"
#include "PythonError.h"

#include "fuser/Compiler/Instruments.h"
#include "fuser/Compiler/OwnedModule.h"
#include "fuser/Compiler/Pipeline.h"
#include "fuser/Compiler/Registration.h"
#include "fuser/Runtime/Error.h"
#include "mlir/Pass/Pass.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Pass/PassRegistry.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

using namespace mlir;
using namespace mlir::fuser;
using namespace mlir::fuser::python;
using llvm::Error;
using llvm::Expected;
namespace nb = nanobind;

/// These are the fields of `PassDescription`, as Python's `PassInfo` has them.
using PassTuple = std::tuple<std::string, std::string, int, bool>;

static PassTuple toTuple(const PassDescription &pass) {
  return {pass.name, pass.argument, pass.level, pass.isNeeded};
}

static PassDescription fromTuple(const PassTuple &tuple) {
  auto [name, argument, level, isNeeded] = tuple;
  return {name, argument, level, isNeeded};
}

static std::vector<PassDescription>
fromTuples(const std::vector<PassTuple> &tuples) {
  std::vector<PassDescription> passes;
  llvm::transform(tuples, std::back_inserter(passes), fromTuple);
  return passes;
}

static StringRef toStringRef(const nb::bytes &bytes) {
  return {bytes.c_str(), bytes.size()};
}

namespace {
/// Holds a callable or None, which may be dropped without the GIL.
class Callable {
public:
  explicit Callable(nb::object object)
      : object(new nb::object(std::move(object)), [](nb::object *dropped) {
          WithGIL gil;
          delete dropped;
        }) {}

  explicit operator bool() const { return !object->is_none(); }

  template <typename... Args>
  Error operator()(const Args &...args) const {
    if (!*this)
      return Error::success();
    return callPython([&]() -> Error {
      (*object)(args...);
      return Error::success();
    });
  }

  Expected<bool> ask(Operation *op, const PassDescription &pass) const {
    if (!*this)
      return true;
    std::string text = printModule(op, /*withLocations=*/true);
    return callPython([&]() -> Expected<bool> {
      return nb::cast<bool>((*object)(text, toTuple(pass)));
    });
  }

private:
  std::shared_ptr<nb::object> object;
};

class PythonInstrument : public Instrument {
public:
  PythonInstrument(nb::object enter, nb::object exit, nb::object should,
                   nb::object before, nb::object after)
      : enter(std::move(enter)), exit(std::move(exit)),
        should(std::move(should)), before(std::move(before)),
        after(std::move(after)) {}

  Error enterContext() override { return enter(); }
  Error exitContext() override { return exit(); }
  Expected<bool> shouldRun(Operation *op,
                           const PassDescription &pass) override {
    return should.ask(op, pass);
  }
  Expected<bool> runBeforePass(Operation *op,
                               const PassDescription &pass) override {
    return before.ask(op, pass);
  }
  Error runAfterPass(Operation *op, const PassDescription &pass) override {
    return after.ask(op, pass).takeError();
  }

private:
  Callable enter, exit, should, before, after;
};
} // namespace

static Error parse(OwnedModule &module, StringRef source) {
  if (succeeded(module.parse(source, "<module>")))
    return Error::success();
  return makeError(ErrorKind::Definition, module.takeDiagnostics());
}

/// Runs the passes that `build` adds on `source`, and returns the new text.
static Expected<std::string>
transform(StringRef source,
          function_ref<void(OwnedModule &, OpPassManager &)> build) {
  nb::gil_scoped_release released;
  runtime::ForkScope scope(runtime::ForkScope::Delay);
  OwnedModule module;
  if (Error error = parse(module, source))
    return error;
  Error error =
      runPasses(module.get(), [&](OpPassManager &pm) { build(module, pm); });
  error = llvm::handleErrors(std::move(error), [&](const PassFailure &failure) {
    return makeCompileError(module.takeDiagnostics() + "\n" +
                            failure.message());
  });
  if (error)
    return error;
  return printModule(module.get(), /*withLocations=*/true);
}

static std::string runPipeline(const nb::bytes &source,
                               const std::string &pipeline) {
  registerPasses();
  OpPassManager parsed;
  std::string problem;
  llvm::raw_string_ostream os(problem);
  if (failed(parsePassPipeline(pipeline, parsed, os)))
    check(makeCompileError(problem));
  return unwrap(
      transform(toStringRef(source), [&](OwnedModule &, OpPassManager &pm) {
        (void)parsePassPipeline(pipeline, pm);
      }));
}

static std::string runCallback(const nb::bytes &source, const PassTuple &info,
                               const nb::callable &callback) {
  auto build = [&](OwnedModule &module, OpPassManager &pm) {
    pm.addPass(createCallbackPass(fromTuple(info), [&](ModuleOp op) {
      return callPython([&] {
        nb::object result = callback(printModule(op, /*withLocations=*/true));
        return parse(module, toStringRef(nb::cast<nb::bytes>(result)));
      });
    }));
  };
  return unwrap(transform(toStringRef(source), build));
}

static void bindRunning(nb::module_ &m) {
  m.def("reprint", [](const nb::bytes &source, bool withLocations) {
    OwnedModule module;
    check(parse(module, toStringRef(source)));
    return printModule(module.get(), withLocations);
  });
  m.def("find",
        [](const std::string &name, const std::vector<PassTuple> &others) {
          return toTuple(unwrap(findPass(name, fromTuples(others))));
        });
  m.def("check_setting", [](const std::string &key, const std::string &value) {
    check(PassSetting::parse(key, value).takeError());
  });
  m.def("run_pipeline", runPipeline);
  m.def("run_callback", runCallback);

  using Settings = std::vector<std::pair<std::string, std::string>>;
  m.def("enter",
        [](InstrumentList instruments, std::vector<std::string> required,
           int optLevel, const Settings &settings) {
          PassContext::Options options{std::move(instruments),
                                       std::move(required), optLevel};
          for (const auto &[key, value] : settings)
            options.settings.push_back(unwrap(PassSetting::parse(key, value)));
          auto context = std::make_shared<PassContext>(std::move(options));
          check(context->enter());
          return context;
        });
  nb::class_<PassContext>(m, "Context")
      .def("exit", [](PassContext &self) { check(self.exit()); })
      .def("override_instruments", [](PassContext &self, InstrumentList list) {
        check(self.overrideInstruments(std::move(list)));
      });
}

template <typename Class, void (Class::*Print)(raw_ostream &) const>
static std::string printed(const Class &self) {
  std::string text;
  llvm::raw_string_ostream os(text);
  (self.*Print)(os);
  return text;
}

static void bindInstruments(nb::module_ &m) {
  nb::class_<Instrument> base(m, "Instrument");
  nb::class_<PassTimer>(m, "Timer", base)
      .def(nb::init<>())
      .def("table", printed<PassTimer, &PassTimer::printTable>)
      .def("trace", printed<PassTimer, &PassTimer::printTrace>);
  nb::class_<OpCounter>(m, "OpCounter", base)
      .def(nb::init<>())
      .def("counts", &OpCounter::getCounts)
      .def("table", printed<OpCounter, &OpCounter::printTable>);
  nb::class_<PassLimit>(m, "Limit", base)
      .def(nb::init<size_t>())
      .def("candidates",
           [](const PassLimit &self) { return self.getCandidates().vec(); });
  nb::enum_<PrintMode>(m, "PrintMode")
      .value("Before", PrintMode::Before)
      .value("After", PrintMode::After)
      .value("Diff", PrintMode::Diff);

  m.def("hooks", [](const nb::args &hooks) -> std::shared_ptr<Instrument> {
    return std::make_shared<PythonInstrument>(hooks[0], hooks[1], hooks[2],
                                              hooks[3], hooks[4]);
  });
  m.def("disabler", [](const std::vector<PassTuple> &passes) {
    return unwrap(createPassDisabler(fromTuples(passes)));
  });
  m.def("printer", [](PrintMode mode, const std::vector<PassTuple> &passes,
                      nb::callable write) {
    return createIRPrinter(mode, fromTuples(passes),
                           [write = Callable(std::move(write))](
                               StringRef text) { return write(text.str()); });
  });
  m.def("dumper", [](const nb::bytes &folder) {
    return createIRDumper(toStringRef(folder).str());
  });
}

void fuser::python::bindPasses(nb::module_ &parent) {
  nb::module_ m = parent.def_submodule("passes");
  bindInstruments(m);
  bindRunning(m);
}
