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
/// The driver does not say when a stream is destroyed. So each of the first few
/// calls that use a set has the stream signal its end. When memory runs out,
/// the sets whose last call has signalled are taken back. Later calls do not
/// signal, which is cheaper, so a stream that makes many calls keeps its set.
class TicketPool {
public:
  /// A queue is work that the device runs in order. Outside a capture that is a
  /// stream, named by its identifier. Inside one it is a stream's handle on one
  /// thread.
  struct Queue {
    uint64_t capture = 0, stream = 0;
    std::thread::id thread;

    bool operator<(const Queue &other) const {
      return std::tie(capture, stream, thread) <
             std::tie(other.capture, other.stream, other.thread);
    }
  };

  /// A set of tickets is lent to one call while that enqueues its kernels.
  struct Tickets {
    char *memory = nullptr;
    size_t size = 0;
    Queue queue;
    /// This counts the calls that `queue` has made with them.
    uint64_t numCalls = 0;
    /// This is the word that receives the number of the last call to have
    /// ended.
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
  /// The spare sets are keyed by their size.
  std::multimap<size_t, Tickets> spare;
  /// These are the unused ends of the latest slabs of tickets and of progress
  /// words.
  Tickets slab;
};

} // namespace mlir::fuser::runtime

#endif // FUSER_RUNTIME_TICKETPOOL_H
