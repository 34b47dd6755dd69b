//===- Simulator.cpp - The simulator as a device --------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "fuser/Simulator/Simulator.h"

#include "Machine.h"

#include "llvm/ADT/ScopeExit.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/Bitcode/BitcodeReader.h"
#include "llvm/IR/LLVMContext.h"
#include "llvm/IR/Module.h"
#include "llvm/Support/FormatVariadic.h"

#include <cfenv>
#include <chrono>
#include <cstring>
#include <mutex>
#include <unistd.h>

using namespace mlir::fuser;
using namespace mlir::fuser::sim;
using llvm::Error;
using llvm::Expected;
using llvm::formatv;
using llvm::StringRef;

/// Limits that all chips share.
static constexpr uint64_t kMaxBlockThreads = 1024, kMaxBlockZ = 64;
static constexpr uint64_t kMaxGridX = INT32_MAX, kMaxGridYZ = 65535;
static constexpr uint64_t kMaxLocalMemory = 512 << 10;
static constexpr int64_t kReservedSharedMemory = 1024;
static constexpr size_t kAllocationAlignment = 256;

namespace {

struct Chip {
  StringRef name, product;
  int numSMs, threadsPerSM, blocksPerSM, sharedKiB, l2MiB, clusterSize;
};

constexpr Chip kChips[] = {
    {"sm_70", "V100", 80, 2048, 32, 96, 6, 1},
    {"sm_75", "T4", 40, 1024, 16, 64, 4, 1},
    {"sm_80", "A100", 108, 2048, 32, 164, 40, 1},
    {"sm_86", "A10", 72, 1536, 16, 100, 6, 1},
    {"sm_89", "L40S", 142, 1536, 24, 100, 96, 1},
    {"sm_90", "H100", 132, 2048, 32, 228, 50, 16},
    {"sm_100", "B200", 148, 2048, 32, 228, 126, 16},
    {"sm_120", "RTX 5090", 170, 1536, 24, 100, 96, 8},
};

struct Free {
  void operator()(void *pointer) const { std::free(pointer); }
};

class Simulator final : public Device {
public:
  explicit Simulator(const Chip &chip);

  const DeviceInfo &getInfo() const override { return info; }
  Expected<std::string> assemble(StringRef code) override { return code.str(); }
  Expected<std::unique_ptr<DeviceModule>> load(StringRef image) override;

  Expected<void *> allocate(size_t size, Stream) override;
  void deallocate(void *pointer, Stream) override;
  Expected<void *> allocatePersistent(size_t size) override;
  Expected<MappedMemory> allocateMapped(size_t size) override;
  Error copyToDevice(void *to, const void *from, size_t size, Stream) override;
  Error copyToHost(void *to, const void *from, size_t size, Stream) override;

  Error synchronize(Stream) override { return Error::success(); }
  Error synchronize() override { return Error::success(); }
  Expected<double> measure(llvm::function_ref<Error()> work, Stream) override;
  Expected<double> rate(llvm::function_ref<Error(Simulation *)> work,
                        Stream) override;
  Expected<uint64_t> getCaptureId(Stream) override { return 0; }

  /// The states of a range of allocated memory; null for any other range.
  ByteState *findStates(const void *begin, size_t size);
  /// Stops tracking the allocation that holds `pointer`, if there is one.
  void markWritten(const void *pointer);

private:
  struct Allocation {
    std::unique_ptr<void, Free> bytes;
    std::unique_ptr<ByteState, Free> states;
    size_t size;
  };

  /// The allocation that holds `pointer`, and the offset in it.
  std::pair<Allocation *, size_t> find(const void *pointer);

  DeviceInfo info;
  std::mutex mutex;
  std::map<uintptr_t, Allocation, std::greater<>> allocations;
};

class SimulatedKernel final : public DeviceKernel {
public:
  SimulatedKernel(Simulator &device, Program program)
      : device(device), program(std::move(program)) {}

  Error launch(const Launch &launch) override;
  Expected<KernelResources> getResources() override {
    return KernelResources{};
  }
  Expected<int64_t>
  getMaxResidentBlocks(Dim3 block, uint32_t dynamicSharedMemory) override {
    return getCapacity(block, dynamicSharedMemory);
  }

private:
  int64_t getCapacity(Dim3 block, uint32_t dynamicSharedMemory) const;
  /// Why a GPU would refuse the launch; empty if it would not.
  std::string findObjection(const Launch &launch) const;

  Simulator &device;
  Program program;
};

class SimulatedModule final : public DeviceModule {
public:
  Expected<DeviceKernel *> getKernel(StringRef name) override {
    auto found = kernels.find(name);
    if (found == kernels.end())
      return makeDeviceError("the module has no kernel named " + name);
    return &found->second;
  }

  llvm::StringMap<SimulatedKernel> kernels;
};

} // namespace

//===----------------------------------------------------------------------===//
// Launches
//===----------------------------------------------------------------------===//

int64_t SimulatedKernel::getCapacity(Dim3 block,
                                     uint32_t dynamicSharedMemory) const {
  // Registers are left out: only ptxas knows how many a kernel needs.
  const DeviceInfo &info = device.getInfo();
  int64_t threads =
      llvm::alignTo(std::max<uint64_t>(block.volume(), 1), kWarpSize);
  int64_t shared = program.staticSharedSize + dynamicSharedMemory +
                   (info.sharedMemoryPerSM - info.sharedMemoryPerBlock);
  return info.numSMs *
         std::min({info.maxBlocksPerSM, info.maxThreadsPerSM / threads,
                   info.sharedMemoryPerSM / std::max<int64_t>(shared, 1)});
}

std::string SimulatedKernel::findObjection(const Launch &launch) const {
  const DeviceInfo &info = device.getInfo();
  const Dim3 &grid = launch.grid, &block = launch.block,
             &cluster = launch.cluster;
  auto differs = [](std::optional<Dim3> required, Dim3 given) {
    return required && (required->x != given.x || required->y != given.y ||
                        required->z != given.z);
  };

  if (!grid.volume() || !block.volume() || !cluster.volume())
    return "an extent is 0";
  if (block.volume() > kMaxBlockThreads || block.z > kMaxBlockZ)
    return formatv("a block has at most {0} threads, and {1} along z",
                   kMaxBlockThreads, kMaxBlockZ);
  if (grid.x > kMaxGridX || grid.y > kMaxGridYZ || grid.z > kMaxGridYZ)
    return formatv("a grid is at most ({0}, {1}, {1})", kMaxGridX, kMaxGridYZ);
  if (grid.volume() > UINT32_MAX)
    return "the simulator runs fewer than 2^32 blocks";
  if (cluster.volume() > static_cast<uint64_t>(info.maxClusterSize))
    return info.maxClusterSize == 1
               ? "the chip has no clusters"
               : formatv("a cluster has at most {0} blocks",
                         info.maxClusterSize)
                     .str();
  if (grid.x % cluster.x || grid.y % cluster.y || grid.z % cluster.z)
    return "the cluster does not divide the grid";
  if (differs(program.requiredBlock, block) ||
      differs(program.requiredCluster, cluster) ||
      (program.maxBlock && block.volume() > program.maxBlock->volume()))
    return "the kernel was compiled for another block or cluster size";
  if (int64_t shared = program.staticSharedSize + launch.dynamicSharedMemory;
      shared > info.sharedMemoryPerBlock)
    return formatv("it needs {0} bytes of shared memory, and a block has {1}",
                   shared, info.sharedMemoryPerBlock);
  if (program.localSize > kMaxLocalMemory)
    return formatv("it needs {0} bytes of local memory, and a thread has {1}",
                   program.localSize, kMaxLocalMemory);
  if (uint64_t capacity = getCapacity(block, launch.dynamicSharedMemory);
      launch.cooperative && grid.volume() > capacity)
    return formatv("it is cooperative, and only {0} blocks fit at once",
                   capacity);

  if (launch.arguments.size() != program.parameters.size())
    return formatv("it takes {0} arguments, and got {1}",
                   program.parameters.size(), launch.arguments.size());
  for (size_t i = 0; i < program.parameters.size(); ++i)
    if (program.parameters[i].isPointer &&
        llvm::none_of(launch.buffers, [&](const BufferInfo &buffer) {
          return buffer.parameter == i;
        }))
      return formatv("no buffer is described for parameter {0}", i);
  return "";
}

Error SimulatedKernel::launch(const Launch &launch) {
  if (std::string objection = findObjection(launch); !objection.empty()) {
    auto format = [](Dim3 size) {
      return formatv("({0}, {1}, {2})", size.x, size.y, size.z).str();
    };
    return makeDeviceError(
        formatv("cannot launch {0} with grid {1}, block {2} and cluster {3} on "
                "a {4}: {5}",
                program.name, format(launch.grid), format(launch.block),
                format(launch.cluster), device.getInfo().name, objection));
  }

  Simulation defaults;
  Simulation &simulation = launch.simulation ? *launch.simulation : defaults;
  llvm::SmallVector<ByteState *> states;
  for (const BufferInfo &buffer : launch.buffers) {
    bool isAllocated = buffer.access == BufferInfo::Access::Allocated;
    if (isAllocated && !simulation.checks)
      device.markWritten(buffer.begin);
    states.push_back(isAllocated ? device.findStates(buffer.begin, buffer.size)
                                 : nullptr);
  }

  // The host may flush subnormals or round its own way; a kernel must not.
  std::fenv_t environment;
  std::fegetenv(&environment);
  std::fesetenv(FE_DFL_ENV);
  llvm::scope_exit restore([&] { std::fesetenv(&environment); });
  return Machine(program, launch, simulation, states,
                 getCapacity(launch.block, launch.dynamicSharedMemory))
      .run();
}

Expected<double> Simulator::measure(llvm::function_ref<Error()> work, Stream) {
  auto start = std::chrono::steady_clock::now();
  if (Error error = work())
    return error;
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start)
      .count();
}

Expected<double> Simulator::rate(llvm::function_ref<Error(Simulation *)> work,
                                 Stream) {
  Simulation simulation;
  simulation.checks = false;
  simulation.recordTraffic = true;
  simulation.print = [](StringRef) {};
  if (Error error = work(&simulation))
    return error;
  uint64_t accesses = 0;
  for (const KernelTraffic &kernel : simulation.traffic)
    for (const BufferTraffic &buffer : kernel.buffers)
      accesses += buffer.requests + buffer.transactions;
  return static_cast<double>(accesses);
}

Expected<std::unique_ptr<DeviceModule>> Simulator::load(StringRef image) {
  llvm::LLVMContext context;
  Expected<std::unique_ptr<llvm::Module>> module =
      llvm::parseBitcodeFile({image, "kernels"}, context);
  if (!module)
    return makeDeviceError("cannot load a module on the simulator: " +
                           llvm::toString(module.takeError()));

  auto loaded = std::make_unique<SimulatedModule>();
  for (llvm::Function &function : **module) {
    if (function.getCallingConv() != llvm::CallingConv::PTX_Kernel ||
        function.isDeclaration())
      continue;
    Expected<Program> program = decodeKernel(function);
    if (!program)
      return program.takeError();
    loaded->kernels.try_emplace(function.getName(), *this, std::move(*program));
  }
  return loaded;
}

//===----------------------------------------------------------------------===//
// Memory
//===----------------------------------------------------------------------===//

Expected<void *> Simulator::allocate(size_t size, Stream) {
  // The host may promise more than it has, and kill us when we fill it.
  auto hostMemory = static_cast<size_t>(sysconf(_SC_PHYS_PAGES)) *
                    static_cast<size_t>(sysconf(_SC_PAGESIZE));
  Allocation allocation{nullptr, nullptr, size};
  if (size < hostMemory / 2) {
    allocation.bytes.reset(std::aligned_alloc(
        kAllocationAlignment, llvm::alignTo(size + 1, kAllocationAlignment)));
    static_assert(kUnwritten == 0);
    allocation.states.reset(static_cast<ByteState *>(std::calloc(size + 1, 1)));
  }
  if (!allocation.bytes || !allocation.states)
    return makeDeviceError(formatv(
        "cannot allocate {0} bytes on the simulator: out of memory", size));

  void *pointer = allocation.bytes.get();
  std::memset(pointer, kGarbageByte, size);
  std::scoped_lock lock(mutex);
  allocations.emplace(reinterpret_cast<uintptr_t>(pointer),
                      std::move(allocation));
  return pointer;
}

void Simulator::deallocate(void *pointer, Stream) {
  std::scoped_lock lock(mutex);
  allocations.erase(reinterpret_cast<uintptr_t>(pointer));
}

Expected<void *> Simulator::allocatePersistent(size_t size) {
  Expected<void *> pointer = allocate(size, nullptr);
  if (pointer) {
    std::memset(*pointer, 0, size);
    markWritten(*pointer);
  }
  return pointer;
}

Expected<MappedMemory> Simulator::allocateMapped(size_t size) {
  Expected<void *> pointer = allocatePersistent(size);
  if (!pointer)
    return pointer.takeError();
  return MappedMemory{*pointer, *pointer};
}

std::pair<Simulator::Allocation *, size_t>
Simulator::find(const void *pointer) {
  auto address = reinterpret_cast<uintptr_t>(pointer);
  auto found = allocations.lower_bound(address);
  if (found == allocations.end() || address - found->first > found->second.size)
    return {nullptr, 0};
  return {&found->second, address - found->first};
}

ByteState *Simulator::findStates(const void *begin, size_t size) {
  std::scoped_lock lock(mutex);
  auto [allocation, offset] = find(begin);
  if (!allocation || !allocation->states || size > allocation->size - offset)
    return nullptr;
  return allocation->states.get() + offset;
}

void Simulator::markWritten(const void *pointer) {
  std::scoped_lock lock(mutex);
  if (Allocation *allocation = find(pointer).first)
    allocation->states.reset();
}

Error Simulator::copyToDevice(void *to, const void *from, size_t size, Stream) {
  if (ByteState *states = findStates(to, size))
    std::fill_n(states, size, kWritten);
  return copyToHost(to, from, size, nullptr);
}

Error Simulator::copyToHost(void *to, const void *from, size_t size, Stream) {
  if (size != 0)
    std::memmove(to, from, size);
  return Error::success();
}

//===----------------------------------------------------------------------===//
// Creation
//===----------------------------------------------------------------------===//

Simulator::Simulator(const Chip &chip) {
  info.name = ("simulated " + chip.product).str();
  info.chip = chip.name;
  info.isSimulator = true;
  info.driverVersion = 13000;
  info.numSMs = chip.numSMs;
  info.maxThreadsPerSM = chip.threadsPerSM;
  info.maxBlocksPerSM = chip.blocksPerSM;
  info.registersPerSM = 65536;
  info.sharedMemoryPerSM = int64_t{chip.sharedKiB} << 10;
  // From Ampere on, the driver keeps some shared memory in each block.
  info.sharedMemoryPerBlock =
      info.sharedMemoryPerSM -
      (chip.name == "sm_75" ? 0 : kReservedSharedMemory);
  info.l2CacheSize = int64_t{chip.l2MiB} << 20;
  info.maxClusterSize = chip.clusterSize;
}

Expected<std::unique_ptr<Device>> mlir::fuser::createSimulator(StringRef chip) {
  auto getCapability = [](StringRef name) {
    uint16_t number = 0;
    return name.consume_front("sm_") && llvm::to_integer(name, number, 10)
               ? number
               : 0;
  };
  // A chip that is not listed has the limits of the one before it.
  for (Chip known : llvm::reverse(kChips)) {
    if (getCapability(known.name) > getCapability(chip))
      continue;
    known.name = chip;
    return std::make_unique<Simulator>(known);
  }
  auto names = llvm::map_range(kChips, [](const Chip &c) { return c.name; });
  return makeDeviceError("the simulator does not know the chip '" + chip +
                         "'; it knows " + llvm::join(names, ", "));
}
