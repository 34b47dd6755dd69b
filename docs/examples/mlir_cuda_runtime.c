// What exported code calls, for an MLIR that was built without CUDA.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include <cuda.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

static void check(CUresult result) {
  if (result == CUDA_SUCCESS)
    return;
  const char *name = "an unknown error";
  cuGetErrorName(result, &name);
  fprintf(stderr, "the CUDA driver reports %s\n", name);
  abort();
}

/// Uses the thread's context, or else the first GPU's.
static void useContext(void) {
  CUcontext context = NULL;
  check(cuInit(0));
  check(cuCtxGetCurrent(&context));
  if (context)
    return;
  check(cuDevicePrimaryCtxRetain(&context, 0));
  check(cuCtxSetCurrent(context));
}

CUmodule mgpuModuleLoadJIT(const void *ptx, int optLevel) {
  CUmodule module = NULL;
  useContext();
  check(cuModuleLoadData(&module, ptx));
  return module;
}

/// This runs at exit, when the driver may have gone already.
void mgpuModuleUnload(CUmodule module) { (void)cuModuleUnload(module); }

CUfunction mgpuModuleGetFunction(CUmodule module, const char *name) {
  CUfunction function = NULL;
  check(cuModuleGetFunction(&function, module, name));
  return function;
}

void mgpuLaunchClusterKernel(CUfunction function, intptr_t clusterX,
                             intptr_t clusterY, intptr_t clusterZ,
                             intptr_t gridX, intptr_t gridY, intptr_t gridZ,
                             intptr_t blockX, intptr_t blockY, intptr_t blockZ,
                             int32_t shared, CUstream stream, void **parameters,
                             void **extra) {
  bool hasClusters = clusterX * clusterY * clusterZ > 1;
  CUlaunchAttribute cluster = {
      .id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION,
      .value.clusterDim = {clusterX, clusterY, clusterZ}};
  CUlaunchConfig config = {gridX,  gridY,  gridZ,  blockX,   blockY,
                           blockZ, shared, stream, &cluster, hasClusters};
  check(cuFuncSetAttribute(
      function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, shared));
  check(cuLaunchKernelEx(&config, function, parameters, extra));
}

void mgpuLaunchKernel(CUfunction function, intptr_t gridX, intptr_t gridY,
                      intptr_t gridZ, intptr_t blockX, intptr_t blockY,
                      intptr_t blockZ, int32_t shared, CUstream stream,
                      void **parameters, void **extra) {
  mgpuLaunchClusterKernel(function, 1, 1, 1, gridX, gridY, gridZ, blockX,
                          blockY, blockZ, shared, stream, parameters, extra);
}

/// Work without a stream of the caller's goes to the default one.
CUstream mgpuStreamCreate(void) {
  useContext();
  return NULL;
}
void mgpuStreamSynchronize(CUstream stream) {
  check(cuStreamSynchronize(stream));
}
void mgpuStreamDestroy(CUstream stream) {}

CUdeviceptr mgpuMemAlloc(uint64_t size, CUstream stream, bool isHostShared) {
  CUdeviceptr memory = 0;
  if (size != 0)
    check(cuMemAlloc(&memory, size));
  return memory;
}
void mgpuMemFree(CUdeviceptr memory, CUstream stream) {
  check(cuMemFree(memory));
}
void mgpuMemcpy(CUdeviceptr to, CUdeviceptr from, size_t size,
                CUstream stream) {
  if (size != 0)
    check(cuMemcpyAsync(to, from, size, stream));
}
void mgpuMemset32(CUdeviceptr to, unsigned value, size_t count,
                  CUstream stream) {
  if (count != 0)
    check(cuMemsetD32Async(to, value, count, stream));
}
