// The devices and programs that a Python process shares.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "Process.h"

#include "Bindings.h"
#include "Errors.h"
#include "fuser/Runtime/DiskCache.h"
#include "fuser/Simulator/Simulator.h"
#include "llvm/Support/raw_ostream.h"

#include <cstdio>
#include <cstdlib>

namespace nb = nanobind;
using namespace mlir::fuser;
using namespace mlir::fuser::python;
using namespace mlir::fuser::runtime;

namespace {
struct Process {
  std::map<int, Executor> gpus;
  std::map<std::string, Executor, std::less<>> simulators;
  ProgramCache programs;
};
} // namespace

/// Never destroyed: at exit the driver may be gone, and other threads running.
static Process &getProcess() {
  static auto *process = new Process;
  return *process;
}

Executor &python::getGPU(int ordinal) {
  auto &gpus = getProcess().gpus;
  auto found = gpus.find(ordinal);
  if (found == gpus.end())
    found = gpus.emplace(ordinal, unwrap(createCudaDevice(ordinal))).first;
  return found->second;
}

Executor &python::getSimulator(llvm::StringRef chip) {
  auto &simulators = getProcess().simulators;
  auto found = simulators.find(std::string_view(chip));
  if (found == simulators.end())
    found = simulators.emplace(chip, unwrap(createSimulator(chip))).first;
  return found->second;
}

ProgramCache &python::getProgramCache() { return getProcess().programs; }

static nb::dict getCacheInfo() {
  const KernelLibrary &counters = getProgramCache().getLibrary();
  nb::dict info;
  info["compiles"] = counters.compiles.load();
  info["hits"] = counters.hits.load();
  info["disk_hits"] = counters.diskHits.load();
  info["variants"] = getProgramCache().getNumVariants();
  info["programs"] = getProgramCache().getNumCompiled();
  return info;
}

static std::vector<Executor *> getExecutors() {
  std::vector<Executor *> executors;
  for (auto &[ordinal, gpu] : getProcess().gpus)
    executors.push_back(&gpu);
  for (auto &[chip, simulator] : getProcess().simulators)
    executors.push_back(&simulator);
  return executors;
}

static void synchronize() {
  for (Executor *executor : getExecutors())
    check(withoutGIL([&] { return executor->synchronize(); }));
}

/// A fault of the program's last call has no later call to raise it, and wrong
/// results must not pass for success. This runs after Python has finished, so
/// that ending the process here skips none of its clean-up.
static void failOnPendingFault() {
  bool hasFault = false;
  for (Executor *executor : getExecutors()) {
    // A device that cannot be waited for has told its user so already.
    if (!executor->mayFault() ||
        llvm::errorToBool(executor->getDevice().synchronize()))
      continue;
    if (llvm::Error error = executor->synchronize()) {
      llvm::errs() << "fuser.KernelFault: " << error << "\n";
      llvm::consumeError(std::move(error));
      hasFault = true;
    }
  }
  if (hasFault) {
    std::fflush(nullptr);
    std::_Exit(EXIT_FAILURE);
  }
}

static nb::dict getEnvironment() {
  nb::dict environment;
  environment["build"] = toPython(getBuildId());

  nb::list gpus;
  environment["gpus"] = gpus;
  environment["gpu_problem"] = nb::none();
  int count = 0;
  llvm::Error problem = getNumCudaDevices().moveInto(count);
  for (int ordinal = 0; !problem && ordinal < count; ++ordinal) {
    std::unique_ptr<Device> device;
    if ((problem = createCudaDevice(ordinal).moveInto(device)))
      break;
    const DeviceInfo &info = device->getInfo();
    nb::dict gpu;
    gpu["name"] = toPython(info.name);
    gpu["chip"] = toPython(info.chip);
    gpu["multiprocessors"] = info.numSMs;
    gpu["driver_version"] = info.driverVersion;
    gpus.append(gpu);
  }
  if (problem)
    environment["gpu_problem"] = toPython(llvm::toString(std::move(problem)));

  DiskCache cache;
  environment["cache_problem"] = nb::none();
  if (llvm::Error error = DiskCache::fromEnvironment().moveInto(cache))
    environment["cache_problem"] = toPython(llvm::toString(std::move(error)));
  environment["cache_folder"] = toPython(cache.getFolder());
  environment["cache_bytes"] = cache.getBytes();
  environment["cache_limit"] = cache.isEnabled() ? cache.getMaxBytes() : 0;
  return environment;
}

void python::bindProcess(nb::module_ &module) {
  Py_AtExit(failOnPendingFault);
  module.def("cache_info", getCacheInfo);
  module.def("clear_cache", [] { getProgramCache().clear(); });
  module.def("synchronize", synchronize);
  module.def("cache_folder", [] {
    DiskCache cache = llvm::expectedToOptional(DiskCache::fromEnvironment())
                          .value_or(DiskCache());
    return toPython(cache.isEnabled() ? cache.getFolder() : "");
  });
  module.def("environment", getEnvironment);
}
