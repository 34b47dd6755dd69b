// The devices and programs that a Python process shares.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "Process.h"

#include "Bindings.h"
#include "Errors.h"
#include "fuser/Runtime/DiskCache.h"
#include "fuser/Simulator/Simulator.h"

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
  const CacheCounters &counters = getProgramCache().getCounters();
  nb::dict info;
  info["compiles"] = counters.compiles.load();
  info["hits"] = counters.hits.load();
  info["disk_hits"] = counters.diskHits.load();
  info["variants"] = getProgramCache().getNumVariants();
  info["programs"] = getProgramCache().getNumCompiled();
  return info;
}

static void synchronize() {
  std::vector<Executor *> executors;
  for (auto &[ordinal, gpu] : getProcess().gpus)
    executors.push_back(&gpu);
  for (auto &[chip, simulator] : getProcess().simulators)
    executors.push_back(&simulator);
  for (Executor *executor : executors)
    check(withoutGIL([&] { return executor->synchronize(); }));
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

  DiskCache cache = DiskCache::fromEnvironment();
  environment["cache_folder"] = toPython(cache.getFolder());
  environment["cache_bytes"] = cache.getBytes();
  environment["cache_limit"] = cache.isEnabled() ? cache.getMaxBytes() : 0;
  return environment;
}

void python::bindProcess(nb::module_ &module) {
  module.def("cache_info", getCacheInfo);
  module.def("clear_cache", [] { getProgramCache().clear(); });
  module.def("synchronize", synchronize);
  module.def("environment", getEnvironment);
}
