// The CUDA driver, opened at run time.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

// The part of the driver API that Fuser calls, declared here so that neither
// the build nor the binaries depend on CUDA. The driver's ABI is stable: a
// changed function gets a new symbol, hence the `_v2` suffixes.

#ifndef FUSER_LIB_RUNTIME_DEVICE_CUDADRIVER_H
#define FUSER_LIB_RUNTIME_DEVICE_CUDADRIVER_H

#include "llvm/ADT/Twine.h"
#include "llvm/Support/Error.h"

#include <cstdint>

namespace mlir::fuser::cuda {

using Context = struct OpaqueContext *;
using Event = struct OpaqueEvent *;
using Function = struct OpaqueFunction *;
using Graph = struct OpaqueGraph *;
using GreenContext = struct OpaqueGreenContext *;
using LinkState = struct OpaqueLinkState *;
using MemoryPool = struct OpaqueMemoryPool *;
using Module = struct OpaqueModule *;
using UserObject = struct OpaqueUserObject *;

enum class Result : int {
  Success = 0,
  NotInitialized = 3,
  NoDevice = 100,
  UnsupportedPtxVersion = 222,
  IllegalAddress = 700,
  Assert = 710,
  HardwareStackError = 714,
  IllegalInstruction = 715,
  MisalignedAddress = 716,
  InvalidAddressSpace = 717,
  InvalidProgramCounter = 718,
  LaunchFailed = 719,
  CooperativeLaunchTooLarge = 720,
  NotSupported = 801,
};

enum class DeviceAttribute : int {
  NumSMs = 16,
  MemoryClockKHz = 36,
  MemoryBusBits = 37,
  L2CacheSize = 38,
  MaxThreadsPerSM = 39,
  ComputeCapabilityMajor = 75,
  ComputeCapabilityMinor = 76,
  SharedMemoryPerSM = 81,
  RegistersPerSM = 82,
  SharedMemoryPerBlockOptIn = 97,
  MaxBlocksPerSM = 106,
  HasMemoryPools = 115,
  HasClusters = 120,
};

enum class FunctionAttribute : int {
  StaticSharedMemory = 1,
  LocalMemory = 3,
  Registers = 4,
  MaxDynamicSharedMemory = 8,
  AllowNonPortableClusterSize = 14,
};

enum class JitOption : int {
  ErrorLog = 5,
  ErrorLogSize = 6,
  GenerateLineInfo = 13,
};

enum class JitInput : int { Ptx = 1 };
enum class CaptureMode : int { Relaxed = 2 };
enum class CaptureStatus : int { None = 0 };
enum class PoolAttribute : int { ReleaseThreshold = 4 };
enum class ResourceType : int { SMs = 1 };

constexpr unsigned kStreamNonBlocking = 0x1;
constexpr unsigned kHostMemoryPortable = 0x1;
constexpr unsigned kHostMemoryMapped = 0x2;
constexpr unsigned kUserObjectNoDestructorSync = 0x1;
constexpr unsigned kUserObjectMove = 0x1;

/// The handles 0 to 2 name default streams, which belong to whichever context
/// is current.
inline bool isDefaultStream(void *stream) {
  return reinterpret_cast<uintptr_t>(stream) <= 2;
}

struct LaunchAttribute {
  enum Id : int { Cooperative = 2, ClusterSize = 4, MayStartEarly = 6 } id;
  alignas(8) unsigned value[16];
};

struct LaunchConfig {
  unsigned grid[3], block[3];
  unsigned sharedMemory;
  void *stream;
  LaunchAttribute *attributes;
  unsigned numAttributes;
};

/// Asks for plain memory on one device, not shared with other processes.
struct PoolProperties {
  int allocationType = 1;
  int handleTypes = 0;
  int locationType = 1;
  int device = 0;
  uint64_t reserved[9] = {};
};

/// Describes the multiprocessors of a context.
struct Resource {
  ResourceType type;
  unsigned char reserved[92];
  unsigned numSMs;
  unsigned minPartitionSize;
  /// So many SMs are sure to lie together. Drivers before CUDA 13 leave it 0.
  unsigned numCoscheduledSMs;
  unsigned char spare[36];
};

// Each entry is the name, the suffix of its symbol, and the parameters. Device
// addresses are 64-bit integers to the driver, which pass as pointers do.
#define FUSER_CUDA_FUNCTIONS(X)                                                \
  X(Init, "", unsigned)                                                        \
  X(GetErrorName, "", Result, const char **)                                   \
  X(GetErrorString, "", Result, const char **)                                 \
  X(DeviceGetCount, "", int *)                                                 \
  X(DeviceGet, "", int *, int)                                                 \
  X(DeviceGetName, "", char *, int, int)                                       \
  X(DeviceGetAttribute, "", int *, DeviceAttribute, int)                       \
  X(DevicePrimaryCtxRetain, "", Context *, int)                                \
  X(CtxGetCurrent, "", Context *)                                              \
  X(CtxGetDevice, "", int *)                                                   \
  X(CtxPushCurrent, "_v2", Context)                                            \
  X(CtxPopCurrent, "_v2", Context *)                                           \
  X(CtxSynchronize, "", void)                                                  \
  X(LinkCreate, "_v2", unsigned, JitOption *, void **, LinkState *)            \
  X(LinkAddData, "_v2", LinkState, JitInput, void *, size_t, const char *,     \
    unsigned, JitOption *, void **)                                            \
  X(LinkComplete, "", LinkState, void **, size_t *)                            \
  X(LinkDestroy, "", LinkState)                                                \
  X(ModuleLoadData, "", Module *, const void *)                                \
  X(ModuleUnload, "", Module)                                                  \
  X(ModuleGetFunction, "", Function *, Module, const char *)                   \
  X(FuncGetAttribute, "", int *, FunctionAttribute, Function)                  \
  X(FuncSetAttribute, "", Function, FunctionAttribute, int)                    \
  X(OccupancyMaxActiveBlocksPerMultiprocessor, "", int *, Function, int,       \
    size_t)                                                                    \
  X(LaunchKernelEx, "", const LaunchConfig *, Function, void **, void **)      \
  X(MemAlloc, "_v2", void **, size_t)                                          \
  X(MemFree, "_v2", void *)                                                    \
  X(MemPoolCreate, "", MemoryPool *, const PoolProperties *)                   \
  X(MemPoolDestroy, "", MemoryPool)                                            \
  X(MemPoolSetAttribute, "", MemoryPool, PoolAttribute, void *)                \
  X(MemAllocFromPoolAsync, "", void **, size_t, MemoryPool, void *)            \
  X(MemFreeAsync, "", void *, void *)                                          \
  X(MemHostAlloc, "", void **, size_t, unsigned)                               \
  X(MemHostGetDevicePointer, "_v2", void **, void *, unsigned)                 \
  X(MemFreeHost, "", void *)                                                   \
  X(MemsetD8Async, "", void *, unsigned char, size_t, void *)                  \
  X(MemcpyAsync, "", void *, const void *, size_t, void *)                     \
  X(MemcpyDtoHAsync, "_v2", void *, const void *, size_t, void *)              \
  X(EventCreate, "", Event *, unsigned)                                        \
  X(EventDestroy, "_v2", Event)                                                \
  X(EventRecord, "", Event, void *)                                            \
  X(EventSynchronize, "", Event)                                               \
  X(EventElapsedTime, "", float *, Event, Event)                               \
  X(StreamCreate, "", void **, unsigned)                                       \
  X(StreamDestroy, "_v2", void *)                                              \
  X(StreamSynchronize, "", void *)                                             \
  X(StreamGetId, "", void *, uint64_t *)                                       \
  X(StreamGetCtx, "", void *, Context *)                                       \
  X(StreamWriteValue32, "_v2", void *, void *, uint32_t, unsigned)             \
  X(StreamIsCapturing, "", void *, CaptureStatus *)                            \
  X(StreamGetCaptureInfo, "_v2", void *, CaptureStatus *, uint64_t *, Graph *, \
    void **, size_t *)                                                         \
  X(ThreadExchangeStreamCaptureMode, "", CaptureMode *)                        \
  X(UserObjectCreate, "", UserObject *, void *, void (*)(void *), unsigned,    \
    unsigned)                                                                  \
  X(GraphRetainUserObject, "", Graph, UserObject, unsigned, unsigned)

// Green contexts came with CUDA 12.4. With an older driver these are null.
#define FUSER_CUDA_GREEN_FUNCTIONS(X)                                          \
  X(StreamGetGreenCtx, "", void *, GreenContext *)                             \
  X(CtxFromGreenCtx, "", Context *, GreenContext)                              \
  X(CtxGetDevResource, "", Context, Resource *, ResourceType)

/// Holds the initialized driver of this process.
struct Driver {
  /// Loads the driver once; every call repeats the verdict.
  static llvm::Expected<const Driver *> get();

  /// The driver's state does not survive a fork, so a child must not call it.
  static bool isInForkedChild();

  /// Turns a result into an error that says what could not be done: "cannot
  /// <action>: ...". Success costs one comparison.
  llvm::Error check(Result result, const llvm::Twine &action) const {
    if (result == Result::Success)
      return llvm::Error::success();
    return explain(result, action);
  }

  bool hasGreenContexts() const { return cuStreamGetGreenCtx != nullptr; }

  int version = 0;

#define FUSER_DECLARE(name, suffix, ...) Result (*cu##name)(__VA_ARGS__){};
  FUSER_CUDA_FUNCTIONS(FUSER_DECLARE)
  FUSER_CUDA_GREEN_FUNCTIONS(FUSER_DECLARE)
#undef FUSER_DECLARE

private:
  llvm::Error load();
  llvm::Error explain(Result result, const llvm::Twine &action) const;
};

} // namespace mlir::fuser::cuda

#endif // FUSER_LIB_RUNTIME_DEVICE_CUDADRIVER_H
