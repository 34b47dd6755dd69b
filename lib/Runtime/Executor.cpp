// The pool of tickets and the fault flag of a device.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "fuser/Runtime/Executor.h"

#include "fuser/Runtime/Error.h"
#include "llvm/Support/MathExtras.h"

using namespace mlir::fuser;
using namespace mlir::fuser::runtime;
using llvm::Error;
using llvm::Expected;

/// Zeroed memory is slow to get, so it comes in slabs.
static constexpr size_t kSlabBytes = 256 << 10;
/// Keeps the tickets of different queues in different cache lines.
static constexpr size_t kMinTicketBytes = 256;
/// `CU_STREAM_PER_THREAD`, which names another stream on each thread.
static constexpr uintptr_t kPerThreadStream = 2;

Executor::Queue Executor::getQueue(Stream stream, uint64_t captureId) {
  bool perThread = reinterpret_cast<uintptr_t>(stream) == kPerThreadStream;
  return {stream, captureId,
          perThread ? std::this_thread::get_id() : std::thread::id()};
}

Expected<Executor::Tickets> Executor::borrowTickets(const Queue &queue,
                                                    size_t size) {
  std::lock_guard lock(mutex);
  std::vector<Tickets> &idle = idleTickets[queue];
  if (!idle.empty()) {
    Tickets tickets = idle.back();
    idle.pop_back();
    // Kernels in flight may still use a block that is too small, so it is
    // abandoned. Sizes double, which bounds the waste.
    if (tickets.size >= size)
      return tickets;
  }

  size = llvm::PowerOf2Ceil(std::max(size, kMinTicketBytes));
  if (slab.size < size) {
    size_t slabSize = std::max(size, kSlabBytes);
    Expected<void *> memory = device->allocatePersistent(slabSize);
    if (!memory)
      return memory.takeError();
    slab = {static_cast<char *>(*memory), slabSize};
  }
  Tickets tickets{slab.memory, size};
  slab = {slab.memory + size, slab.size - size};
  return tickets;
}

void Executor::returnTickets(const Queue &queue, Tickets tickets) {
  std::lock_guard lock(mutex);
  idleTickets[queue].push_back(tickets);
}

Expected<void *> Executor::getFaultFlag(llvm::StringRef location) {
  std::lock_guard lock(mutex);
  if (!faultOnDevice) {
    Expected<MappedMemory> flag = device->allocateMapped(sizeof(int32_t));
    if (!flag)
      return flag.takeError();
    faultOnDevice = flag->device;
    faultOnHost = static_cast<int32_t *>(flag->host);
  }
  lastSuspect.assign(location.data(), location.size());
  return faultOnDevice;
}

Error Executor::takeFault() {
  volatile int32_t *flag = faultOnHost;
  if (!flag || *flag == 0)
    return Error::success();

  std::lock_guard lock(mutex);
  if (*flag == 0)
    return Error::success();
  *flag = 0;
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
  if (Error error = device->synchronize())
    return error;
  return takeFault();
}
