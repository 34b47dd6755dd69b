// MLIR's GPU runtime interface on the simulator, for exported code.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "fuser/Simulator/Simulator.h"
#include "llvm/Bitcode/BitcodeReader.h"
#include "llvm/IR/Module.h"

#include <cstdio>
#include <cstring>
#include <map>

using namespace mlir::fuser;

static const llvm::ExitOnError check("simulated runtime: ");
static std::map<const char *, size_t> allocations;

/// The calls that allocate, or make or wait for a stream.
static int64_t slowCalls = 0;
static void *lastStream = nullptr;

/// A launch does not say which parameters its kernel has, so the code must.
static std::map<DeviceKernel *, std::vector<bool>> arePointers;

static Device &getDevice() {
  static Device *device = check(createSimulator()).release();
  return *device;
}

static Dim3 toDim3(intptr_t x, intptr_t y, intptr_t z) {
  return {uint32_t(x), uint32_t(y), uint32_t(z)};
}

extern "C" {

int64_t countSlowCalls() { return slowCalls; }
void *getLastStream() { return lastStream; }

// The other names, and their parameters, are MLIR's.

void *mgpuModuleLoad(const char *data, size_t size) {
  DeviceModule *module = check(getDevice().load({data, size})).release();
  llvm::LLVMContext context;
  std::unique_ptr<llvm::Module> code =
      check(llvm::getLazyBitcodeModule({{data, size}, "kernels"}, context));
  for (llvm::Function &function : *code)
    if (function.getCallingConv() == llvm::CallingConv::PTX_Kernel)
      for (llvm::Argument &parameter : function.args())
        arePointers[check(module->getKernel(function.getName()))].push_back(
            parameter.getType()->isPointerTy());
  return module;
}
void mgpuModuleUnload(DeviceModule *module) { delete module; }
void *mgpuModuleGetFunction(DeviceModule *module, const char *name) {
  std::printf("  launch %s", name);
  return check(module->getKernel(name));
}

void mgpuLaunchClusterKernel(DeviceKernel *kernel, intptr_t clusterX,
                             intptr_t clusterY, intptr_t clusterZ,
                             intptr_t gridX, intptr_t gridY, intptr_t gridZ,
                             intptr_t blockX, intptr_t blockY, intptr_t blockZ,
                             int32_t shared, void *stream, void **parameters,
                             void **) {
  std::printf(", %ld blocks\n", gridX * gridY * gridZ);
  std::fflush(stdout);
  lastStream = stream;
  if (clusterX * clusterY * clusterZ > 8)
    check(llvm::createStringError("such a cluster needs an opt-in"));
  size_t numParameters = arePointers[kernel].size();
  std::vector<BufferInfo> buffers;
  for (unsigned index = 0; index < numParameters; ++index) {
    if (!arePointers[kernel][index])
      continue;
    const char *value = *static_cast<char **>(parameters[index]);
    for (auto [begin, size] : allocations)
      if (begin <= value && value <= begin + size)
        buffers.push_back({"a buffer", index, begin, size});
  }
  Launch launch;
  launch.buffers = buffers;
  launch.grid = toDim3(gridX, gridY, gridZ);
  launch.block = toDim3(blockX, blockY, blockZ);
  launch.cluster = toDim3(clusterX, clusterY, clusterZ);
  launch.dynamicSharedMemory = shared;
  launch.arguments = {parameters, numParameters};
  check(kernel->launch(launch));
}
void mgpuLaunchKernel(DeviceKernel *kernel, intptr_t gridX, intptr_t gridY,
                      intptr_t gridZ, intptr_t blockX, intptr_t blockY,
                      intptr_t blockZ, int32_t shared, void *stream,
                      void **parameters, void **extra) {
  mgpuLaunchClusterKernel(kernel, 1, 1, 1, gridX, gridY, gridZ, blockX, blockY,
                          blockZ, shared, stream, parameters, extra);
}

void *mgpuStreamCreate() { return &++slowCalls; }
void mgpuStreamSynchronize(void *) { ++slowCalls; }
void mgpuStreamDestroy(void *) {}

void *mgpuMemAlloc(uint64_t size, void *, bool) {
  ++slowCalls;
  void *memory = check(getDevice().allocate(size, nullptr));
  allocations[static_cast<char *>(memory)] = size;
  return std::memset(memory, 0xFF, size);
}
void mgpuMemFree(char *memory, void *) {
  allocations.erase(memory);
  getDevice().deallocate(memory, nullptr);
}
void mgpuMemcpy(void *to, void *from, size_t size, void *) {
  std::memcpy(to, from, size);
}
void mgpuMemset32(uint32_t *to, uint32_t value, size_t count, void *) {
  std::fill_n(to, count, value);
}
}
