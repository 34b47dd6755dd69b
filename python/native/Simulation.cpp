// Runs calls on the simulator under a thread's options.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "Simulation.h"

#include "Bindings.h"
#include "Errors.h"
#include "Process.h"
#include "fuser/Simulator/Simulator.h"

#include <nanobind/stl/string.h>

namespace nb = nanobind;
using namespace mlir;
using namespace mlir::fuser;
using namespace mlir::fuser::python;

static constexpr StringRef kDefaultChip = "sm_90";

namespace {
struct SimulationSettings : Simulation {
  std::string chip = kDefaultChip.str();
};
} // namespace

/// Owns a reference, which `set_simulation` hands back.
static thread_local PyObject *current = nullptr;

static SimulationSettings *getSettings() {
  return current ? nb::cast<SimulationSettings *>(nb::handle(current))
                 : nullptr;
}

runtime::Executor &python::getCurrentSimulator() {
  SimulationSettings *settings = getSettings();
  return getSimulator(settings ? StringRef(settings->chip) : kDefaultChip);
}

bool python::isSimulationChecked() {
  SimulationSettings *settings = getSettings();
  return !settings || settings->checks;
}

static void announceOnce() {
  static bool wasAnnounced = false;
  if (std::exchange(wasAnnounced, true))
    return;
  nb::module_::import_("logging").attr("getLogger")("fuser").attr("warning")(
      "fuser: the inputs are in host memory, so the kernels run on a GPU "
      "simulator, which is slow; pass CUDA arrays to use a GPU");
}

void python::simulate(
    runtime::RunOptions options,
    function_ref<llvm::Error(const runtime::RunOptions &)> work) {
  nb::object keepAlive = nb::borrow(current);
  SimulationSettings *settings = getSettings();
  Simulation simulation;
  if (settings) {
    simulation.checks = settings->checks;
    simulation.trapNaN = settings->trapNaN;
    simulation.recordTraffic = settings->recordTraffic;
    simulation.seed = settings->seed;
  } else {
    announceOnce();
  }

  // The simulator's frames cannot be unwound, so an exception waits here.
  std::optional<nb::python_error> raised;
  simulation.isInterrupted = [&] {
    WithGIL gil;
    if (!raised && PyErr_CheckSignals() != 0)
      raised.emplace();
    return raised.has_value();
  };
  std::string printed;
  simulation.print = [&](StringRef text) { printed += text; };

  options.simulation = &simulation;
  options.trackWrites = simulation.checks;
  llvm::Error error = withoutGIL([&] { return work(options); });

  if (settings)
    llvm::append_range(settings->traffic, simulation.traffic);
  if (!printed.empty())
    PySys_FormatStdout("%U", toPython(printed).ptr());
  if (raised) {
    llvm::consumeError(std::move(error));
    throw std::move(*raised);
  }
  check(std::move(error));
}

static nb::list getTraffic(const SimulationSettings &settings) {
  nb::list launches;
  for (const KernelTraffic &launch : settings.traffic) {
    nb::list buffers;
    for (const BufferTraffic &buffer : launch.buffers)
      buffers.append(nb::make_tuple(toPython(buffer.name), buffer.isShared,
                                    buffer.bytesRead, buffer.bytesWritten,
                                    buffer.requests, buffer.transactions,
                                    buffer.idealTransactions));
    launches.append(
        nb::make_tuple(toPython(launch.kernel), buffers, launch.instructions));
  }
  return launches;
}

static nb::object setSimulation(nb::object settings) {
  if (!settings.is_none())
    getSimulator(nb::cast<SimulationSettings &>(settings).chip);
  PyObject *previous = std::exchange(
      current, settings.is_none() ? nullptr : settings.release().ptr());
  return previous ? nb::steal(previous) : nb::none();
}

void python::bindSimulation(nb::module_ &module) {
  nb::class_<SimulationSettings>(module, "Simulation")
      .def(nb::init<>())
      .def_rw("checks", &SimulationSettings::checks)
      .def_rw("trap_nan", &SimulationSettings::trapNaN)
      .def_rw("record_traffic", &SimulationSettings::recordTraffic)
      .def_rw("seed", &SimulationSettings::seed)
      .def_rw("chip", &SimulationSettings::chip)
      .def_prop_ro("traffic", getTraffic)
      .def("format_traffic", [](const SimulationSettings &settings) {
        return toPython(formatTraffic(settings.traffic));
      });
  module.def("set_simulation", setSimulation, nb::arg("simulation").none());
}
