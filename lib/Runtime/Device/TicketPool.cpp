// The zeroed words with which grid reductions count their blocks.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "fuser/Runtime/TicketPool.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/MathExtras.h"

using namespace mlir::fuser;
using namespace mlir::fuser::runtime;
using llvm::Error;
using llvm::Expected;

/// Zeroed memory is slow to get, so it comes in slabs.
static constexpr size_t kSlabBytes = 256 << 10;
/// Keeps the tickets of different queues in different cache lines.
static constexpr size_t kMinTicketBytes = 256;
/// A signal costs the host nearly as much as a launch.
static constexpr uint64_t kMaxSignalledCalls = 16;
/// `CU_STREAM_PER_THREAD`, which names another stream on each thread.
static constexpr uintptr_t kPerThreadStream = 2;

static volatile uint32_t &getProgress(const TicketPool::Tickets &tickets) {
  return *static_cast<volatile uint32_t *>(tickets.progress.host);
}

Expected<TicketPool::Queue> TicketPool::getQueue(Stream stream) {
  Queue queue;
  if (Error error = device.getCaptureId(stream).moveInto(queue.capture))
    return error;
  // Asking for the identifier of a stream would break its capture.
  if (queue.capture) {
    queue.stream = reinterpret_cast<uintptr_t>(stream);
    if (queue.stream == kPerThreadStream)
      queue.thread = std::this_thread::get_id();
  } else if (Error error = device.getStreamId(stream).moveInto(queue.stream)) {
    return error;
  }
  return queue;
}

void TicketPool::reclaim() {
  for (auto &[queue, sets] : llvm::make_early_inc_range(idle)) {
    llvm::erase_if(sets, [&](const Tickets &tickets) {
      if (getProgress(tickets) != tickets.numCalls)
        return false;
      spare.emplace(tickets.size, tickets);
      return true;
    });
    if (sets.empty())
      idle.erase(Queue(queue));
  }
}

Expected<TicketPool::Tickets> TicketPool::takeUnused(size_t size) {
  if (slab.size < size && spare.lower_bound(size) == spare.end())
    reclaim();
  if (auto found = spare.lower_bound(size); found != spare.end())
    return spare.extract(found).mapped();

  if (slab.size < size) {
    size_t slabSize = std::max(size, kSlabBytes);
    Expected<void *> memory = device.allocatePersistent(slabSize);
    if (!memory)
      return memory.takeError();
    Expected<MappedMemory> words =
        device.allocateMapped(slabSize / kMinTicketBytes * sizeof(uint32_t));
    if (!words)
      return words.takeError();
    slab = {static_cast<char *>(*memory), slabSize, {}, 0, *words};
  }
  Tickets tickets = slab;
  tickets.size = size;
  slab.memory += size;
  slab.size -= size;
  slab.progress = {static_cast<uint32_t *>(slab.progress.host) + 1,
                   static_cast<uint32_t *>(slab.progress.device) + 1};
  return tickets;
}

Expected<TicketPool::Tickets> TicketPool::borrow(Stream stream, size_t size) {
  Expected<Queue> queue = getQueue(stream);
  if (!queue)
    return queue.takeError();
  std::lock_guard lock(mutex);
  std::vector<Tickets> &sets = idle[*queue];
  // Sizes are powers of two, which bounds the number of sets in a queue.
  for (auto next = sets.begin(); next != sets.end(); ++next) {
    if (next->size < size)
      continue;
    Tickets tickets = *next;
    sets.erase(next);
    return tickets;
  }

  Expected<Tickets> tickets =
      takeUnused(llvm::PowerOf2Ceil(std::max(size, kMinTicketBytes)));
  if (tickets) {
    tickets->queue = *queue;
    tickets->numCalls = 0;
    getProgress(*tickets) = 0;
  }
  return tickets;
}

void TicketPool::giveBack(Tickets tickets, Stream stream) {
  // A graph may be replayed at any time, so its tickets never signal.
  if (++tickets.numCalls <= kMaxSignalledCalls && !tickets.queue.capture)
    device.signal(stream, tickets.progress.device, tickets.numCalls);
  std::lock_guard lock(mutex);
  idle[tickets.queue].push_back(tickets);
}
