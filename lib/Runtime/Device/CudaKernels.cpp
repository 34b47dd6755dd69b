// Assembles, loads and launches kernels through the CUDA driver.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "Gpu.h"

#include "fuser/Runtime/Error.h"
#include "fuser/Support/DependentLaunch.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/Support/FormatVariadic.h"

#include <atomic>
#include <mutex>

using namespace mlir::fuser;
using namespace mlir::fuser::cuda;
using llvm::Error;
using llvm::Expected;
using llvm::Twine;

/// Graphs have edges for dependent launches from CUDA 12.3 on.
static constexpr int kFirstWithEarlyStartsInGraphs = 12030;

namespace {

class CudaKernel final : public DeviceKernel {
public:
  CudaKernel(const Gpu &gpu, llvm::StringRef name, bool waits)
      : gpu(gpu), name(name), waits(waits) {}

  Error initialize(Module module);
  Error launch(const Launch &launch) override;
  Expected<KernelResources> getResources() override { return resources; }
  Expected<int64_t> getMaxResidentBlocks(Dim3 block,
                                         uint32_t dynamicSharedMemory) override;

  bool isInGraph() const { return inGraph; }

private:
  Error explainFailure(Result result, const Launch &launch);

  const Gpu &gpu;
  std::string name;
  /// This says whether its code waits for the kernel before it.
  bool waits;
  Function function = nullptr;
  KernelResources resources;
  std::atomic<bool> inGraph = false;
};

class CudaModule final : public DeviceModule {
public:
  CudaModule(const Gpu &gpu, Module module, bool waits)
      : gpu(gpu), module(module), waits(waits) {}
  ~CudaModule() override;

  Expected<DeviceKernel *> getKernel(llvm::StringRef name) override;

private:
  const Gpu &gpu;
  Module module;
  bool waits;
  std::mutex mutex;
  llvm::StringMap<std::unique_ptr<CudaKernel>> kernels;
};

} // namespace

Error CudaKernel::initialize(Module module) {
  const Driver &driver = gpu.driver;
  auto get = [&](FunctionAttribute attribute, int &value) {
    return [&, attribute] {
      return driver.cuFuncGetAttribute(&value, attribute, function);
    };
  };
  // Opting in to the most shared memory and the largest clusters only lifts
  // limits. Doing it here keeps launches free of state.
  auto optIn = [&] {
    if (gpu.info.maxClusterSize > 8)
      driver.cuFuncSetAttribute(
          function, FunctionAttribute::AllowNonPortableClusterSize, 1);
    return driver.cuFuncSetAttribute(
        function, FunctionAttribute::MaxDynamicSharedMemory,
        static_cast<int>(gpu.info.sharedMemoryPerBlock) -
            resources.staticSharedMemory);
  };
  Result result = gpu.runBesideCapture([&] {
    return sequence(
        [&] {
          return driver.cuModuleGetFunction(&function, module, name.c_str());
        },
        get(FunctionAttribute::Registers, resources.registers),
        get(FunctionAttribute::LocalMemory, resources.localMemory),
        get(FunctionAttribute::StaticSharedMemory,
            resources.staticSharedMemory),
        optIn);
  });
  return driver.check(result, "load kernel " + Twine(name));
}

Error CudaKernel::launch(const Launch &launch) {
  LaunchAttribute attributes[2];
  LaunchConfig config{{launch.grid.x, launch.grid.y, launch.grid.z},
                      {launch.block.x, launch.block.y, launch.block.z},
                      launch.dynamicSharedMemory,
                      launch.stream,
                      attributes,
                      0};
  if (const Dim3 &cluster = launch.cluster; cluster.volume() > 1)
    attributes[config.numAttributes++] = {LaunchAttribute::ClusterSize,
                                          {cluster.x, cluster.y, cluster.z}};
  // The driver checks the occupancy, and refuses a grid that does not fit.
  if (launch.cooperative)
    attributes[config.numAttributes++] = {LaunchAttribute::Cooperative, {1}};

  Result result = gpu.run(launch.stream, [&] {
    // The default stream cannot be captured.
    CaptureStatus status = CaptureStatus::None;
    if (launch.stream)
      gpu.driver.cuStreamIsCapturing(launch.stream, &status);
    if (status != CaptureStatus::None) {
      inGraph = true;
      // Outside a graph, kernels that are short enough to gain wait for the
      // host anyway. A cooperative grid needs all of the chip at once.
      if (waits && !launch.cooperative &&
          gpu.driver.version >= kFirstWithEarlyStartsInGraphs)
        attributes[config.numAttributes++] = {LaunchAttribute::MayStartEarly,
                                              {1}};
    }
    return gpu.driver.cuLaunchKernelEx(
        &config, function, const_cast<void **>(launch.arguments.data()),
        nullptr);
  });
  if (result == Result::Success)
    return Error::success();
  return explainFailure(result, launch);
}

Error CudaKernel::explainFailure(Result result, const Launch &launch) {
  auto format = [](Dim3 size) {
    return llvm::formatv("({0}, {1}, {2})", size.x, size.y, size.z).str();
  };
  std::string action = llvm::formatv(
      "launch {0} with grid {1}, block {2}, cluster {3}, {4} registers a "
      "thread and {5} bytes of shared memory",
      name, format(launch.grid), format(launch.block), format(launch.cluster),
      resources.registers, launch.dynamicSharedMemory);
  if (result == Result::CooperativeLaunchTooLarge) {
    Expected<int64_t> limit =
        getMaxResidentBlocks(launch.block, launch.dynamicSharedMemory);
    if (!limit)
      return limit.takeError();
    action += llvm::formatv(", as only {0} blocks fit at once", *limit).str();
  }
  return gpu.driver.check(result, action);
}

Expected<int64_t>
CudaKernel::getMaxResidentBlocks(Dim3 block, uint32_t dynamicSharedMemory) {
  int blocksPerSM = 0;
  Result result = gpu.run([&] {
    return gpu.driver.cuOccupancyMaxActiveBlocksPerMultiprocessor(
        &blocksPerSM, function, static_cast<int>(block.volume()),
        dynamicSharedMemory);
  });
  if (Error error =
          gpu.driver.check(result, "find the occupancy of " + Twine(name)))
    return error;
  return blocksPerSM * gpu.info.numSMs;
}

CudaModule::~CudaModule() {
  // A graph may be replayed at any time, and does not keep its code alive.
  for (const auto &entry : kernels)
    if (entry.second->isInGraph())
      return;
  gpu.runBesideCapture([&] { return gpu.driver.cuModuleUnload(module); });
}

Expected<DeviceKernel *> CudaModule::getKernel(llvm::StringRef name) {
  std::scoped_lock lock(mutex);
  if (auto found = kernels.find(name); found != kernels.end())
    return found->second.get();
  auto kernel = std::make_unique<CudaKernel>(gpu, name, waits);
  if (Error error = kernel->initialize(module))
    return error;
  return (kernels[name] = std::move(kernel)).get();
}

Expected<std::string> Gpu::assemble(llvm::StringRef code) const {
  std::string ptx = code.str(), cubin;
  char log[4096] = {};
  // The driver takes integer options in place of pointers.
  auto asOption = [](uintptr_t value) { return llvm::bit_cast<void *>(value); };
  JitOption options[] = {JitOption::ErrorLog, JitOption::ErrorLogSize,
                         JitOption::GenerateLineInfo};
  void *values[] = {log, asOption(sizeof(log) - 1), asOption(1)};

  Result result = runBesideCapture([&] {
    LinkState state = nullptr;
    void *data = nullptr;
    size_t size = 0;
    Result result = sequence(
        [&] {
          return driver.cuLinkCreate(std::size(options), options, values,
                                     &state);
        },
        [&] {
          return driver.cuLinkAddData(state, JitInput::Ptx, ptx.data(),
                                      ptx.size() + 1, "fusion.ptx", 0, nullptr,
                                      nullptr);
        },
        [&] { return driver.cuLinkComplete(state, &data, &size); });
    if (result == Result::Success)
      cubin.assign(static_cast<const char *>(data), size);
    if (state)
      driver.cuLinkDestroy(state);
    return result;
  });
  if (Error error =
          driver.check(result, "assemble PTX for " + Twine(info.chip))) {
    if (!log[0])
      return error;
    return makeDeviceError(llvm::toString(std::move(error)) + "\n" + log);
  }
  return cubin;
}

Expected<std::unique_ptr<DeviceModule>> Gpu::load(llvm::StringRef image) const {
  // The copy aligns a cubin, and terminates PTX text.
  std::string copy = image.str();
  Module module = nullptr;
  Result result = runBesideCapture(
      [&] { return driver.cuModuleLoadData(&module, copy.c_str()); });
  if (Error error = driver.check(result, "load a module"))
    return error;
  return std::make_unique<CudaModule>(*this, module,
                                      image.contains(kWaitsSymbol));
}
