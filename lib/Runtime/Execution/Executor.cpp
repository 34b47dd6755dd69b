// The partitions and the fault flag of a device.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "fuser/Runtime/Executor.h"

#include "fuser/Runtime/Error.h"

#include <atomic>
#include <set>

using namespace mlir::fuser;
using namespace mlir::fuser::runtime;
using llvm::Error;
using llvm::Expected;

struct Executor::Shared {
  Shared(std::unique_ptr<Device> opened, Executor &whole)
      : device(std::move(opened)), whole(whole), tickets(*device) {}

  std::unique_ptr<Device> device;
  Executor &whole;
  TicketPool tickets;

  std::mutex mutex;
  /// By their SMs and their largest cluster. Contexts come and go, and those of
  /// one shape share their kernels.
  std::map<std::pair<int64_t, int64_t>, std::unique_ptr<Executor>> partitions;
  std::atomic<volatile int32_t *> faultOnHost = nullptr;
  void *faultOnDevice = nullptr;
  std::string lastSuspect;
  std::map<ConstantKey, std::weak_ptr<void>> constants;
  std::set<std::shared_ptr<void>> keptConstants;
};

Executor::Executor(std::unique_ptr<Device> device)
    : owned(std::make_unique<Shared>(std::move(device), *this)), shared(*owned),
      info(shared.device->getInfo()) {}

Executor::Executor(Shared &shared, Partition partition)
    : shared(shared), info(shared.device->getInfo()) {
  info.numSMs = partition.numSMs;
  info.maxClusterSize = partition.maxClusterSize;
}

Executor::~Executor() = default;

Device &Executor::getDevice() const { return *shared.device; }
TicketPool &Executor::getTicketPool() { return shared.tickets; }
bool Executor::mayFault() const { return shared.faultOnHost != nullptr; }

Expected<Executor &> Executor::getPartition(Stream stream) {
  std::optional<Partition> partition;
  if (Error error = getDevice().getPartition(stream).moveInto(partition))
    return error;
  if (!partition)
    return shared.whole;
  std::lock_guard lock(shared.mutex);
  std::unique_ptr<Executor> &executor =
      shared.partitions[{partition->numSMs, partition->maxClusterSize}];
  if (!executor)
    executor.reset(new Executor(shared, *partition));
  return *executor;
}

Expected<std::shared_ptr<void>> Executor::getConstant(ConstantKey key,
                                                      llvm::StringRef bytes) {
  std::lock_guard lock(shared.mutex);
  std::weak_ptr<void> &known = shared.constants[key];
  if (std::shared_ptr<void> memory = known.lock())
    return memory;

  Device &device = getDevice();
  Expected<void *> block = device.allocate(bytes.size(), nullptr);
  if (!block)
    return block.takeError();
  std::shared_ptr<void> memory(
      *block, [&device](void *block) { device.deallocate(block, nullptr); });
  if (Error error =
          device.copyToDevice(*block, bytes.data(), bytes.size(), nullptr))
    return error;
  known = memory;
  return memory;
}

void Executor::keepConstants(llvm::ArrayRef<std::shared_ptr<void>> constants) {
  std::lock_guard lock(shared.mutex);
  shared.keptConstants.insert(constants.begin(), constants.end());
}

Expected<void *> Executor::getFaultFlag(llvm::StringRef location) {
  std::lock_guard lock(shared.mutex);
  if (!shared.faultOnDevice) {
    Expected<MappedMemory> flag = getDevice().allocateMapped(sizeof(int32_t));
    if (!flag)
      return flag.takeError();
    shared.faultOnDevice = flag->device;
    shared.faultOnHost = static_cast<int32_t *>(flag->host);
  }
  shared.lastSuspect.assign(location.data(), location.size());
  return shared.faultOnDevice;
}

Error Executor::takeFault() {
  volatile int32_t *flag = shared.faultOnHost;
  if (!flag || *flag == 0)
    return Error::success();

  std::lock_guard lock(shared.mutex);
  if (*flag == 0)
    return Error::success();
  *flag = 0;
  const std::string &lastSuspect = shared.lastSuspect;
  std::string text = "an index was out of range in a gather or scatter of an "
                     "earlier call, so that call's results are not valid";
  if (!lastSuspect.empty())
    text += "\n  note: the last one to be launched is at " + lastSuspect;
  KernelFault::Details details;
  details.kind = "index-out-of-range";
  details.location = lastSuspect;
  return llvm::make_error<KernelFault>(std::move(text), std::move(details));
}

Error Executor::synchronize() {
  if (Error error = getDevice().synchronize())
    return error;
  return takeFault();
}
