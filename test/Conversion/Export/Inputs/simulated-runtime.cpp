// MLIR's GPU runtime interface on the simulator, for exported code.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "fuser/Simulator/Simulator.h"

#include <cstdio>
#include <cstring>
#include <map>

using namespace mlir::fuser;

static const llvm::ExitOnError check("simulated runtime: ");
static std::map<const char *, size_t> allocations;

static Device &getDevice() {
  static Device *device = check(createSimulator()).release();
  return *device;
}

static Dim3 toDim3(intptr_t x, intptr_t y, intptr_t z) {
  return {uint32_t(x), uint32_t(y), uint32_t(z)};
}

// The names and the parameters are MLIR's.
extern "C" {

void *mgpuModuleLoad(const char *data, size_t size) {
  return check(getDevice().load({data, size})).release();
}
void mgpuModuleUnload(DeviceModule *module) { delete module; }
void *mgpuModuleGetFunction(DeviceModule *module, const char *name) {
  std::printf("  launch %s\n", name);
  std::fflush(stdout);
  return check(module->getKernel(name));
}

void mgpuLaunchClusterKernel(DeviceKernel *kernel, intptr_t clusterX,
                             intptr_t clusterY, intptr_t clusterZ,
                             intptr_t gridX, intptr_t gridY, intptr_t gridZ,
                             intptr_t blockX, intptr_t blockY, intptr_t blockZ,
                             int32_t shared, void *, void **parameters, void **,
                             size_t numParameters) {
  // The interface has no types, so a parameter counts as a pointer if it looks
  // like one into an allocation.
  std::vector<BufferInfo> buffers;
  for (unsigned index = 0; index < numParameters; ++index) {
    const char *value = nullptr;
    std::memcpy(&value, parameters[index], sizeof(value));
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
                      void **parameters, void **extra, size_t numParameters) {
  mgpuLaunchClusterKernel(kernel, 1, 1, 1, gridX, gridY, gridZ, blockX, blockY,
                          blockZ, shared, stream, parameters, extra,
                          numParameters);
}

void *mgpuStreamCreate() { return nullptr; }
void mgpuStreamSynchronize(void *) {}
void mgpuStreamDestroy(void *) {}

void *mgpuMemAlloc(uint64_t size, void *, bool) {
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
