// The zeroed words with which grid reductions count their blocks.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_RUNTIME_TICKETPOOL_H
#define FUSER_RUNTIME_TICKETPOOL_H

#include "fuser/Runtime/Device.h"

#include <map>
#include <mutex>
#include <thread>
#include <tuple>
#include <vector>

namespace mlir::fuser::runtime {

/// Kernels find their tickets zero and leave them zero, so calls that run one
/// after another can share a set, and calls that may overlap cannot. Each
/// stream and each graph capture therefore has its own. Any thread may use the
/// pool.
///
/// Nothing tells when a stream is destroyed. So the first calls that use a set
/// each have the stream signal their end, and when memory runs out, the sets
/// whose last call has signalled are taken back. Later calls are spared that
/// cost: a stream that makes so many keeps its set.
class TicketPool {
public:
  /// Work that the device runs in order. That is a stream, given by its
  /// identifier; or within a capture, a stream's handle on one thread.
  struct Queue {
    uint64_t capture = 0, stream = 0;
    std::thread::id thread;

    bool operator<(const Queue &other) const {
      return std::tie(capture, stream, thread) <
             std::tie(other.capture, other.stream, other.thread);
    }
  };

  /// Lent to one call while it enqueues its kernels.
  struct Tickets {
    char *memory = nullptr;
    size_t size = 0;
    Queue queue;
    /// The calls that `queue` has made with them.
    uint64_t numCalls = 0;
    /// The word that receives the number of the last call to have ended.
    MappedMemory progress;
  };

  explicit TicketPool(Device &device) : device(device) {}

  llvm::Expected<Tickets> borrow(Stream stream, size_t size);
  /// Tickets that a failed call may have left dirty are not given back.
  void giveBack(Tickets tickets, Stream stream);

private:
  llvm::Expected<Queue> getQueue(Stream stream);
  /// Moves the sets that no kernel can still be using to `spare`.
  void reclaim();
  /// Returns tickets that belong to no queue.
  llvm::Expected<Tickets> takeUnused(size_t size);

  Device &device;
  std::mutex mutex;
  std::map<Queue, std::vector<Tickets>> idle;
  /// By their size.
  std::multimap<size_t, Tickets> spare;
  /// The unused ends of the latest slabs of tickets and of progress words.
  Tickets slab;
};

} // namespace mlir::fuser::runtime

#endif // FUSER_RUNTIME_TICKETPOOL_H
