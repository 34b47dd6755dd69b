//===- FakeDriver.cpp - A libcuda.so.1 that fails on request --------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// It describes an H100 and runs nothing. An environment variable such as
// `cuInit=100` makes that function return that result, and `version` is the
// driver's version. With `sms`, streams belong to a green context of that size.
// With `busy`, they never finish their work.
//
//===----------------------------------------------------------------------===//

#include "CudaDriver.h"

#include <cstdio>
#include <cstdlib>
#include <cstring>

using namespace mlir::fuser::cuda;

static int getSetting(const char *name, int fallback) {
  const char *value = std::getenv(name);
  return value ? std::atoi(value) : fallback;
}

static void *getHandle() {
  static uint64_t memory[8];
  return memory;
}

// What a call does is chosen by its parameter types; by default, nothing.
template <typename... Arguments>
static void act(Arguments...) {}
static void act(int *count) { *count = 1; }
static void act(Context *context, int) {
  *context = static_cast<Context>(getHandle());
}
static void act(MemoryPool *pool, const PoolProperties *) {
  *pool = static_cast<MemoryPool>(getHandle());
}
static void act(Module) { std::puts("unloaded"); }
static void act(char *name, int, int) { std::strcpy(name, "a fake GPU"); }
static void act(int *blocks, Function, int, size_t) { *blocks = 2; }
static void act(void *, CaptureStatus *status) {
  *status = static_cast<CaptureStatus>(getSetting("capturing", 0));
}

static void act(int *value, DeviceAttribute attribute, int) {
  *value = attribute == DeviceAttribute::ComputeCapabilityMajor   ? 9
           : attribute == DeviceAttribute::ComputeCapabilityMinor ? 0
                                                                  : 132;
}

// A stream's handle points to its identifier.
static void act(void *stream, uint64_t *id) {
  *id = *static_cast<uint64_t *>(stream);
}
static void act(void *, void *word, uint32_t value, unsigned) {
  if (!getSetting("busy", 0))
    *static_cast<uint32_t *>(word) = value;
}
static void act(void **memory, size_t size) { *memory = std::calloc(size, 1); }
static void act(void **memory, size_t size, unsigned) { act(memory, size); }
static void act(void **onDevice, void *onHost, unsigned) { *onDevice = onHost; }

static void act(void *, Context *context) {
  *context = static_cast<Context>(getSetting("sms", 0) ? nullptr : getHandle());
}
static void act(Context, Resource *resource, ResourceType) {
  resource->numSMs = getSetting("sms", 0);
  resource->numCoscheduledSMs = 8;
}

static void act(const LaunchConfig *config, Function, void **, void **) {
  std::printf("grid %u, block %u", config->grid[0], config->block[0]);
  for (unsigned i = 0; i < config->numAttributes; ++i)
    std::printf(", attribute %d is %u", config->attributes[i].id,
                config->attributes[i].value[0]);
  std::puts("");
}

template <const char *Name, typename... Parameters>
static Result call(Parameters... parameters) {
  act(parameters...);
  return static_cast<Result>(getSetting(Name, 0));
}

// The table has no parameter names to forward, so each symbol is an indirect
// function, which the loader resolves to an instance of `call`.
#define FUSER_DEFINE(name, suffix, ...)                                        \
  static constexpr char k##name[] = "cu" #name;                                \
  extern "C" decltype(Driver::cu##name) resolve##name() {                      \
    return call<k##name>;                                                      \
  }                                                                            \
  Result fake##name(__VA_ARGS__) asm("cu" #name suffix)                        \
      __attribute__((ifunc("resolve" #name)));
FUSER_CUDA_FUNCTIONS(FUSER_DEFINE)
FUSER_CUDA_GREEN_FUNCTIONS(FUSER_DEFINE)

extern "C" Result cuDriverGetVersion(int *version) {
  *version = getSetting("version", 13000);
  return static_cast<Result>(getSetting("cuDriverGetVersion", 0));
}
