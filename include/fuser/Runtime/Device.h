// Where kernels run.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

// The one interface between the runtime and whatever executes its kernels: a
// GPU behind the CUDA driver, or the simulator. Guards, caches and launch plans
// sit above it and are the same for both.
//
// Every method may be called from any thread. A device outlives its modules and
// its memory.

#ifndef FUSER_RUNTIME_DEVICE_H
#define FUSER_RUNTIME_DEVICE_H

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/STLFunctionalExtras.h"
#include "llvm/ADT/StringRef.h"
#include "llvm/Support/Error.h"

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

namespace mlir::fuser {

struct Simulation;

/// This is what a scheduler may assume about a device.
struct DeviceInfo {
  /// This name is for people, such as "NVIDIA H100 80GB HBM3".
  std::string name;
  /// This name is for the backend, such as "sm_90".
  std::string chip;
  bool isSimulator = false;
  /// This is the newest CUDA version that the driver runs, as 13000 for 13.0.
  int driverVersion = 0;
  int64_t numSMs = 0;
  int64_t maxThreadsPerSM = 0;
  int64_t maxBlocksPerSM = 0;
  int64_t registersPerSM = 0;
  /// These sizes are in bytes. A block's limit is the one that a kernel can opt
  /// in to.
  int64_t sharedMemoryPerBlock = 0;
  int64_t sharedMemoryPerSM = 0;
  int64_t l2CacheSize = 0;
  /// This is the most blocks in a cluster; 1 on a chip without clusters.
  int64_t maxClusterSize = 1;
  /// This is in bytes a second, computed from the memory's clock and width. It
  /// is 0 on the simulator.
  double peakBandwidth = 0;
};

/// Describes the part of a GPU that a green context has.
struct Partition {
  int64_t numSMs = 0;
  int64_t maxClusterSize = 1;
};

/// A stream is a `CUstream`, and null is the default one. The simulator ignores
/// streams, and finishes all work before it returns.
using Stream = void *;

struct Dim3 {
  uint32_t x = 1, y = 1, z = 1;

  uint64_t volume() const { return uint64_t{x} * y * z; }
};

/// Describes the memory behind one pointer parameter, for the simulator's
/// checks.
struct BufferInfo {
  enum class Access : uint8_t {
    /// The caller's data, which the kernel must not change.
    ReadOnly,
    /// The caller's data, updated in place; also tickets and flags.
    ReadWrite,
    /// An output or a workspace of this call. If it is from `Device::allocate`,
    /// the simulator knows which of its bytes have been written.
    Allocated,
  };

  llvm::StringRef name;
  /// This is the position of the pointer among the kernel's parameters.
  unsigned parameter = 0;
  /// This is the lowest address of any element, and the bytes from there to the
  /// end of the highest. An empty tensor has size 0.
  const void *begin = nullptr;
  size_t size = 0;
  unsigned elementSize = 1;
  Access access = Access::ReadWrite;
  /// Strides are in elements. With both, a fault names a logical index rather
  /// than an offset.
  llvm::ArrayRef<int64_t> sizes, strides;
  /// If this is set, no later launch writes the buffer and the caller will read
  /// it. An element that is still unwritten after this launch is then a fault.
  bool isFinal = false;
};

/// A launch describes one run of a kernel. It owns nothing, so building it
/// allocates nothing.
struct Launch {
  /// The grid counts blocks, also where there are clusters. No extent is zero.
  Dim3 grid, block, cluster;
  uint32_t dynamicSharedMemory = 0;
  /// All blocks are resident together, or the launch fails.
  bool cooperative = false;
  Stream stream = nullptr;
  /// This holds the address of each parameter's value.
  llvm::ArrayRef<void *> arguments;

  /// Simulator only: an entry for each pointer parameter.
  llvm::ArrayRef<BufferInfo> buffers;
  /// Simulator only: options and reports. Null selects the defaults.
  Simulation *simulation = nullptr;
};

/// These are the resources that the driver's compiler gave a kernel. They are
/// zero on the simulator.
struct KernelResources {
  int registers = 0;
  /// Bytes for each thread: spills, and arrays that are indexed dynamically.
  int localMemory = 0;
  int staticSharedMemory = 0;
};

/// An entry point of a loaded module, which owns it.
class DeviceKernel {
public:
  virtual ~DeviceKernel() = default;

  /// Enqueues the kernel. On a GPU this allocates nothing, does not wait, and
  /// is legal during graph capture.
  virtual llvm::Error launch(const Launch &launch) = 0;

  virtual llvm::Expected<KernelResources> getResources() = 0;

  /// Returns how many blocks of this shape the whole device holds at once,
  /// which bounds the grid of a cooperative launch.
  virtual llvm::Expected<int64_t>
  getMaxResidentBlocks(Dim3 block, uint32_t dynamicSharedMemory) = 0;
};

/// A module is code that is loaded on a device. Destroying it unloads the code
/// once its launches have ended, unless a captured graph refers to it.
class DeviceModule {
public:
  virtual ~DeviceModule() = default;

  virtual llvm::Expected<DeviceKernel *> getKernel(llvm::StringRef name) = 0;
};

/// Memory that kernels write and the host reads without waiting for them.
struct MappedMemory {
  void *host = nullptr;
  void *device = nullptr;
};

class Device {
public:
  virtual ~Device() = default;

  virtual const DeviceInfo &getInfo() const = 0;

  /// Turns compiler output into the image that `load` takes, which is what a
  /// disk cache should keep. A GPU turns PTX into a cubin. The simulator takes
  /// the bitcode of the module that the NVPTX backend gets, and returns it.
  virtual llvm::Expected<std::string> assemble(llvm::StringRef code) = 0;

  /// Loads an image, which is not needed afterwards. This is legal during graph
  /// capture.
  virtual llvm::Expected<std::unique_ptr<DeviceModule>>
  load(llvm::StringRef image) = 0;

  /// Returns unwritten memory, aligned to 256 bytes; not null even for 0 bytes.
  /// It is ordered on `stream`: other streams must wait for that one, and
  /// during graph capture the memory belongs to the graph.
  virtual llvm::Expected<void *> allocate(size_t size, Stream stream) = 0;
  /// Frees the result of `allocate` once `stream` reaches this point.
  virtual void deallocate(void *pointer, Stream stream) = 0;

  /// Returns zeroed memory that any stream may use at once, and that lives as
  /// long as the device. Both are slow, and legal during graph capture without
  /// becoming part of the graph.
  virtual llvm::Expected<void *> allocatePersistent(size_t size) = 0;
  virtual llvm::Expected<MappedMemory> allocateMapped(size_t size) = 0;

  /// Copies are ordered on `stream`, and done with the host memory on return.
  /// The first may also copy from one place on the device to another.
  virtual llvm::Error copyToDevice(void *to, const void *from, size_t size,
                                   Stream stream) = 0;
  virtual llvm::Error copyToHost(void *to, const void *from, size_t size,
                                 Stream stream) = 0;

  /// Waits for the work on one stream, or on the whole device.
  virtual llvm::Error synchronize(Stream stream) = 0;
  virtual llvm::Error synchronize() = 0;

  /// Calls `work`, waits for what it put on `stream`, and returns the seconds
  /// that this took on the device.
  virtual llvm::Expected<double> measure(llvm::function_ref<llvm::Error()> work,
                                         Stream stream) = 0;

  /// Returns what `work` costs, for choosing between schedules; less is better.
  /// On a GPU that is the median of its seconds, from cold caches. The
  /// simulator counts its memory requests and their transactions, so `work`
  /// must launch with the `Simulation` that it is given. `work` may be called
  /// many times.
  virtual llvm::Expected<double>
  rate(llvm::function_ref<llvm::Error(Simulation *)> work, Stream stream) {
    return measure([&] { return work(nullptr); }, stream);
  }

  /// Identifies the graph capture that `stream` is recording, uniquely in this
  /// process; 0 if there is none.
  virtual llvm::Expected<uint64_t> getCaptureId(Stream stream) = 0;

  // The remaining methods have defaults that suit a device without streams.

  /// Identifies a stream that is not being captured, uniquely in this process.
  /// Its handle does not: a new stream gets the handle of a destroyed one, even
  /// while the work on that is still running.
  virtual llvm::Expected<uint64_t> getStreamId(Stream) { return 0; }

  /// Returns the part of the GPU that a stream's kernels may use, or nothing if
  /// they may use all of it. For the default stream, that depends on the
  /// thread's current context.
  virtual llvm::Expected<std::optional<Partition>> getPartition(Stream) {
    return std::nullopt;
  }

  /// Writes `value` to a word of mapped memory, given by its device address,
  /// once the work that is now on the stream has ended. Some devices never do.
  virtual void signal(Stream, void *word, uint32_t value) {}

  /// Calls `notify(data)` once the graph that the stream is capturing, and all
  /// that were made from it, are gone. That happens on a thread of the driver,
  /// which must not block or use the GPU.
  virtual llvm::Error watchCapture(Stream, void (*notify)(void *), void *data) {
    notify(data);
    return llvm::Error::success();
  }
};

/// Opens a GPU through the CUDA driver, which is loaded on first use. The
/// device uses the GPU's primary context, as the array frameworks do, or the
/// green context that a stream belongs to.
llvm::Expected<std::unique_ptr<Device>> createCudaDevice(int ordinal);

/// Returns the number of GPUs, at least 1, or an error that says why there is
/// none.
llvm::Expected<int> getNumCudaDevices();

} // namespace mlir::fuser

#endif // FUSER_RUNTIME_DEVICE_H
