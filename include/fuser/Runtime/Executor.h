// A device, with the state that all programs on it share.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_RUNTIME_EXECUTOR_H
#define FUSER_RUNTIME_EXECUTOR_H

#include "fuser/Runtime/Device.h"

#include <atomic>
#include <map>
#include <mutex>
#include <thread>
#include <tuple>
#include <vector>

namespace mlir::fuser::runtime {

/// Owns a device, its pool of tickets and its fault flag. It must outlive the
/// programs that ran on it. Any thread may use it.
class Executor {
public:
  explicit Executor(std::unique_ptr<Device> device)
      : device(std::move(device)) {}

  Device &getDevice() const { return *device; }
  const DeviceInfo &getInfo() const { return device->getInfo(); }

  /// Waits for the device, and reports a fault that a kernel has flagged.
  llvm::Error synchronize();

private:
  friend class Call;

  /// Work that the device runs in order, and that can so share tickets: a
  /// stream, a graph capture on it, and a thread if the stream is per-thread.
  using Queue = std::tuple<Stream, uint64_t, std::thread::id>;

  /// Zeroed device memory, lent to one call while it enqueues its kernels.
  struct Tickets {
    char *memory = nullptr;
    size_t size = 0;
  };

  static Queue getQueue(Stream stream, uint64_t captureId);
  llvm::Expected<Tickets> borrowTickets(const Queue &queue, size_t size);
  /// Tickets that a failed call may have left dirty are not given back.
  void returnTickets(const Queue &queue, Tickets tickets);

  /// Returns the flag's device address, and remembers who may set it.
  llvm::Expected<void *> getFaultFlag(llvm::StringRef location);
  /// Clears the flag, and turns it into an error. Does not wait.
  llvm::Error takeFault();

  std::unique_ptr<Device> device;
  std::mutex mutex;

  std::map<Queue, std::vector<Tickets>> idleTickets;
  /// The unused end of the latest slab of zeroed memory.
  Tickets slab;

  std::atomic<volatile int32_t *> faultOnHost = nullptr;
  void *faultOnDevice = nullptr;
  std::string lastSuspect;
};

} // namespace mlir::fuser::runtime

#endif // FUSER_RUNTIME_EXECUTOR_H
