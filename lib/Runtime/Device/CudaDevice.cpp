// A GPU behind the CUDA driver: its memory, its streams and its timers.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "Gpu.h"

#include "fuser/Runtime/Error.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/ScopeExit.h"

#include <array>
#include <cstring>
#include <mutex>
#include <vector>

using namespace mlir::fuser;
using namespace mlir::fuser::cuda;
using llvm::Error;
using llvm::Expected;
using llvm::Twine;

/// Freed memory up to this size stays in the pool, so that a steady stream of
/// calls never goes to the operating system.
static constexpr uint64_t kPoolReserve = uint64_t{256} << 20;
/// The median of so many runs repeats to about one percent.
static constexpr size_t kRatedRuns = 21;

namespace {

class CudaDevice final : public Device {
public:
  explicit CudaDevice(const Driver &driver)
      : driver(driver), gpu{driver, nullptr, 0, {}} {}
  ~CudaDevice() override;

  Error initialize(int ordinal);

  const DeviceInfo &getInfo() const override { return gpu.info; }
  Expected<std::string> assemble(llvm::StringRef code) override {
    return gpu.assemble(code);
  }
  Expected<std::unique_ptr<DeviceModule>> load(llvm::StringRef image) override {
    return gpu.load(image);
  }
  Expected<void *> allocate(size_t size, Stream stream) override;
  void deallocate(void *pointer, Stream stream) override;
  Expected<void *> allocatePersistent(size_t size) override;
  Expected<MappedMemory> allocateMapped(size_t size) override;
  Error copyToDevice(void *to, const void *from, size_t size,
                     Stream stream) override;
  Error copyToHost(void *to, const void *from, size_t size,
                   Stream stream) override;
  Error synchronize(Stream stream) override;
  Error synchronize() override;
  Expected<double> measure(llvm::function_ref<Error()> work,
                           Stream stream) override;
  Expected<double> rate(llvm::function_ref<Error(Simulation *)> work,
                        Stream stream) override;
  Expected<uint64_t> getCaptureId(Stream stream) override;
  Expected<uint64_t> getStreamId(Stream stream) override;
  Expected<std::optional<Partition>> getPartition(Stream stream) override;
  void signal(Stream stream, void *word, uint32_t value) override;
  Error watchCapture(Stream stream, void (*notify)(void *),
                     void *data) override;

private:
  /// Finds the context that the work on `stream` runs in.
  Result getContext(Stream stream, Context &context) const;

  const Driver &driver;
  Gpu gpu;
  /// This is null if the GPU has no stream-ordered allocator, which some
  /// virtual ones lack.
  MemoryPool pool = nullptr;
  std::mutex mutex;
  std::vector<void *> persistentMemory, mappedMemory;
};

} // namespace

Error CudaDevice::initialize(int ordinal) {
  int &device = gpu.device;
  char name[256] = {};
  // The context is never released, because memory and graphs that were made in
  // it may outlive this object.
  Result result = sequence(
      [&] { return driver.cuDeviceGet(&device, ordinal); },
      [&] { return driver.cuDeviceGetName(name, sizeof(name) - 1, device); },
      [&] { return driver.cuDevicePrimaryCtxRetain(&gpu.context, device); });

  auto get = [&](DeviceAttribute attribute) {
    int value = 0;
    if (result == Result::Success)
      result = driver.cuDeviceGetAttribute(&value, attribute, device);
    return value;
  };
  int major = get(DeviceAttribute::ComputeCapabilityMajor);
  int minor = get(DeviceAttribute::ComputeCapabilityMinor);
  DeviceInfo &info = gpu.info;
  info.name = name;
  info.chip = "sm_" + std::to_string(major * 10 + minor);
  info.driverVersion = driver.version;
  info.numSMs = get(DeviceAttribute::NumSMs);
  info.maxThreadsPerSM = get(DeviceAttribute::MaxThreadsPerSM);
  info.maxBlocksPerSM = get(DeviceAttribute::MaxBlocksPerSM);
  info.registersPerSM = get(DeviceAttribute::RegistersPerSM);
  info.sharedMemoryPerBlock = get(DeviceAttribute::SharedMemoryPerBlockOptIn);
  info.sharedMemoryPerSM = get(DeviceAttribute::SharedMemoryPerSM);
  info.l2CacheSize = get(DeviceAttribute::L2CacheSize);
  // Memory moves data on both edges of its clock.
  info.peakBandwidth = 2e3 * get(DeviceAttribute::MemoryClockKHz) *
                       get(DeviceAttribute::MemoryBusBits) / 8;
  // Every chip with clusters takes 8 blocks. The data-centre chips take 16, as
  // long as they are not partitioned into slices with too few SMs.
  if (get(DeviceAttribute::HasClusters))
    info.maxClusterSize =
        (major == 9 || major == 10) && info.numSMs >= 100 ? 16 : 8;

  // Fuser creates its own pool, because the settings of the default one belong
  // to the host program.
  if (get(DeviceAttribute::HasMemoryPools)) {
    PoolProperties properties;
    properties.device = device;
    uint64_t reserve = kPoolReserve;
    result = gpu.runBesideCapture([&] {
      return sequence(
          [&] { return driver.cuMemPoolCreate(&pool, &properties); },
          [&] {
            return driver.cuMemPoolSetAttribute(
                pool, PoolAttribute::ReleaseThreshold, &reserve);
          });
    });
  }
  return driver.check(result, "open GPU " + Twine(ordinal));
}

CudaDevice::~CudaDevice() {
  if (!gpu.context)
    return;
  gpu.runBesideCapture([&] {
    for (void *pointer : persistentMemory)
      driver.cuMemFree(pointer);
    for (void *pointer : mappedMemory)
      driver.cuMemFreeHost(pointer);
    return pool ? driver.cuMemPoolDestroy(pool) : Result::Success;
  });
}

Expected<void *> CudaDevice::allocate(size_t size, Stream stream) {
  void *pointer = nullptr;
  size_t bytes = std::max<size_t>(size, 1);
  Result result = gpu.runBesideCapture(stream, [&] {
    return pool ? driver.cuMemAllocFromPoolAsync(&pointer, bytes, pool, stream)
                : driver.cuMemAlloc(&pointer, bytes);
  });
  if (Error error = driver.check(result, "allocate " + Twine(size) +
                                             " bytes on " + gpu.info.name))
    return error;
  return pointer;
}

void CudaDevice::deallocate(void *pointer, Stream stream) {
  // A failure here is that of the whole context, which the next call reports.
  gpu.runBesideCapture(stream, [&] {
    return pool ? driver.cuMemFreeAsync(pointer, stream)
                : driver.cuMemFree(pointer);
  });
}

Expected<void *> CudaDevice::allocatePersistent(size_t size) {
  void *pointer = nullptr;
  size = std::max<size_t>(size, 1);
  // A non-blocking stream is no part of any capture, and waits for no one.
  Result result = gpu.runBesideCapture([&] {
    Stream stream = nullptr;
    Result result = sequence(
        [&] { return driver.cuMemAlloc(&pointer, size); },
        [&] { return driver.cuStreamCreate(&stream, kStreamNonBlocking); },
        [&] { return driver.cuMemsetD8Async(pointer, 0, size, stream); },
        [&] { return driver.cuStreamSynchronize(stream); });
    if (stream)
      driver.cuStreamDestroy(stream);
    return result;
  });
  if (pointer) {
    std::scoped_lock lock(mutex);
    persistentMemory.push_back(pointer);
  }
  if (Error error = driver.check(result, "allocate " + Twine(size) +
                                             " bytes on " + gpu.info.name))
    return error;
  return pointer;
}

Expected<MappedMemory> CudaDevice::allocateMapped(size_t size) {
  MappedMemory memory;
  size = std::max<size_t>(size, 1);
  Result result = gpu.runBesideCapture([&] {
    return sequence(
        [&] {
          return driver.cuMemHostAlloc(&memory.host, size,
                                       kHostMemoryPortable | kHostMemoryMapped);
        },
        [&] {
          return driver.cuMemHostGetDevicePointer(&memory.device, memory.host,
                                                  0);
        });
  });
  if (memory.host) {
    std::memset(memory.host, 0, size);
    std::scoped_lock lock(mutex);
    mappedMemory.push_back(memory.host);
  }
  if (Error error = driver.check(result, "allocate " + Twine(size) +
                                             " bytes of pinned host memory"))
    return error;
  return memory;
}

Error CudaDevice::copyToDevice(void *to, const void *from, size_t size,
                               Stream stream) {
  if (size == 0)
    return Error::success();
  Result result = gpu.run(stream, [&] {
    return sequence(
        [&] { return driver.cuMemcpyAsync(to, from, size, stream); },
        [&] { return driver.cuStreamSynchronize(stream); });
  });
  return driver.check(result, "copy " + Twine(size) + " bytes to the GPU");
}

Error CudaDevice::copyToHost(void *to, const void *from, size_t size,
                             Stream stream) {
  if (size == 0)
    return Error::success();
  Result result = gpu.run(stream, [&] {
    return sequence(
        [&] { return driver.cuMemcpyDtoHAsync(to, from, size, stream); },
        [&] { return driver.cuStreamSynchronize(stream); });
  });
  return driver.check(result, "copy " + Twine(size) + " bytes from the GPU");
}

Error CudaDevice::synchronize(Stream stream) {
  return driver.check(
      gpu.run(stream, [&] { return driver.cuStreamSynchronize(stream); }),
      "wait for a stream");
}

Error CudaDevice::synchronize() {
  return driver.check(gpu.run(driver.cuCtxSynchronize), "wait for the GPU");
}

Expected<double> CudaDevice::measure(llvm::function_ref<Error()> work,
                                     Stream stream) {
  Event start = nullptr, stop = nullptr;
  llvm::scope_exit destroyEvents([&] {
    for (Event event : {start, stop})
      if (event)
        gpu.run(stream, [&] { return driver.cuEventDestroy(event); });
  });
  Result result = gpu.run(stream, [&] {
    return sequence([&] { return driver.cuEventCreate(&start, 0); },
                    [&] { return driver.cuEventCreate(&stop, 0); },
                    [&] { return driver.cuEventRecord(start, stream); });
  });
  if (Error error = driver.check(result, "start a timer"))
    return error;
  if (Error error = work())
    return error;
  float milliseconds = 0;
  result = gpu.run(stream, [&] {
    return sequence(
        [&] { return driver.cuEventRecord(stop, stream); },
        [&] { return driver.cuEventSynchronize(stop); },
        [&] { return driver.cuEventElapsedTime(&milliseconds, start, stop); });
  });
  if (Error error = driver.check(result, "read a timer"))
    return error;
  return milliseconds / 1e3;
}

Expected<double> CudaDevice::rate(llvm::function_ref<Error(Simulation *)> work,
                                  Stream stream) {
  // Filling this much evicts the inputs from L2. It also keeps the GPU busy
  // while the host enqueues the work, so that its latency is not counted.
  size_t size = 4 * gpu.info.l2CacheSize;
  Expected<void *> filler = allocate(size, stream);
  if (!filler)
    return filler.takeError();
  llvm::scope_exit release([&] { deallocate(*filler, stream); });

  std::array<double, kRatedRuns> seconds{};
  for (double &run : seconds) {
    Result result = gpu.run(stream, [&] {
      return driver.cuMemsetD8Async(*filler, 0, size, stream);
    });
    if (Error error = driver.check(result, "evict the L2 cache"))
      return error;
    if (Error error =
            measure([&] { return work(nullptr); }, stream).moveInto(run))
      return error;
  }
  llvm::sort(seconds);
  return seconds[kRatedRuns / 2];
}

Expected<uint64_t> CudaDevice::getCaptureId(Stream stream) {
  if (!stream)
    return 0;
  CaptureStatus status = CaptureStatus::None;
  uint64_t id = 0;
  Result result = gpu.run(stream, [&] {
    return driver.cuStreamGetCaptureInfo(stream, &status, &id, nullptr, nullptr,
                                         nullptr);
  });
  if (Error error = driver.check(result, "query a stream"))
    return error;
  // The driver does not promise that its identifiers avoid 0.
  return status == CaptureStatus::None ? 0 : id + 1;
}

Expected<uint64_t> CudaDevice::getStreamId(Stream stream) {
  uint64_t id = 0;
  Result result = gpu.runBesideCapture(
      stream, [&] { return driver.cuStreamGetId(stream, &id); });
  if (Error error = driver.check(result, "identify a stream"))
    return error;
  return id;
}

Result CudaDevice::getContext(Stream stream, Context &context) const {
  if (isDefaultStream(stream))
    return driver.cuCtxGetCurrent(&context);
  Result result = driver.cuStreamGetCtx(stream, &context);
  if (result != Result::NotSupported)
    return result;
  // Drivers for CUDA 12 give that answer for the streams of a green context.
  GreenContext green = nullptr;
  return sequence([&] { return driver.cuStreamGetGreenCtx(stream, &green); },
                  [&] { return driver.cuCtxFromGreenCtx(&context, green); });
}

Expected<std::optional<Partition>> CudaDevice::getPartition(Stream stream) {
  if (!driver.hasGreenContexts())
    return std::nullopt;
  Resource resource{};
  Result result = gpu.run(stream, [&] {
    Context context = nullptr;
    Result result = getContext(stream, context);
    if (result != Result::Success || context == gpu.context)
      return result;
    return driver.cuCtxGetDevResource(context, &resource, ResourceType::SMs);
  });
  if (Error error = driver.check(result, "find the context of a stream"))
    return error;
  if (resource.numSMs == 0 || resource.numSMs >= gpu.info.numSMs)
    return std::nullopt;
  // A cluster's blocks may each need an SM, and those must lie together.
  return Partition{
      resource.numSMs,
      std::clamp<int64_t>(llvm::bit_floor(resource.numCoscheduledSMs), 1,
                          gpu.info.maxClusterSize)};
}

void CudaDevice::signal(Stream stream, void *word, uint32_t value) {
  gpu.run(stream,
          [&] { return driver.cuStreamWriteValue32(stream, word, value, 0); });
}

Error CudaDevice::watchCapture(Stream stream, void (*notify)(void *),
                               void *data) {
  CaptureStatus status = CaptureStatus::None;
  Graph graph = nullptr;
  UserObject object = nullptr;
  Result result = gpu.runBesideCapture(stream, [&] {
    return sequence(
        [&] {
          return driver.cuStreamGetCaptureInfo(stream, &status, nullptr, &graph,
                                               nullptr, nullptr);
        },
        [&] {
          return driver.cuUserObjectCreate(&object, data, notify, 1,
                                           kUserObjectNoDestructorSync);
        },
        [&] {
          return driver.cuGraphRetainUserObject(graph, object, 1,
                                                kUserObjectMove);
        });
  });
  return driver.check(result, "tie memory to a captured graph");
}

Expected<int> mlir::fuser::getNumCudaDevices() {
  Expected<const Driver *> driver = Driver::get();
  if (!driver)
    return driver.takeError();
  int count = 0;
  Result result = (*driver)->cuDeviceGetCount(&count);
  if (result == Result::Success && count == 0)
    result = Result::NoDevice;
  if (Error error = (*driver)->check(result, "find a GPU"))
    return error;
  return count;
}

Expected<std::unique_ptr<Device>> mlir::fuser::createCudaDevice(int ordinal) {
  Expected<int> count = getNumCudaDevices();
  if (!count)
    return count.takeError();
  if (ordinal < 0 || ordinal >= *count)
    return makeDeviceError("there is no GPU " + Twine(ordinal) +
                           "; this process sees " + Twine(*count));
  auto device = std::make_unique<CudaDevice>(*llvm::cantFail(Driver::get()));
  if (Error error = device->initialize(ordinal))
    return error;
  return device;
}
