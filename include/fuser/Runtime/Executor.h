// A device, with the state that all programs on it share.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_RUNTIME_EXECUTOR_H
#define FUSER_RUNTIME_EXECUTOR_H

#include "fuser/Runtime/Argument.h"
#include "fuser/Runtime/Device.h"
#include "fuser/Runtime/TicketPool.h"

namespace mlir::fuser::runtime {

/// A device, or the partition of one that a green context has. Kernels are
/// planned for one executor. That of a whole device owns the device, its
/// tickets, its fault flag and its partitions, and must outlive the programs
/// that ran on any of them. Any thread may use it.
class Executor {
public:
  explicit Executor(std::unique_ptr<Device> device);
  ~Executor();

  Device &getDevice() const;
  const DeviceInfo &getInfo() const { return info; }

  /// The executor, of the same device, for the SMs that `stream` may use.
  llvm::Expected<Executor &> getPartition(Stream stream);

  /// Waits for the device, and reports a fault that a kernel has flagged.
  llvm::Error synchronize();
  /// Whether a kernel that can flag a fault has been launched.
  bool mayFault() const;

  /// Device memory that holds `bytes`. It is shared by all who ask for the same
  /// key, and freed when the last of them lets go.
  llvm::Expected<std::shared_ptr<void>> getConstant(ConstantKey key,
                                                    StringRef bytes);

private:
  friend class Call;
  struct Shared;

  Executor(Shared &shared, Partition partition);

  TicketPool &getTicketPool();
  /// Keeps constants for as long as the device, for a graph that reads them.
  void keepConstants(ArrayRef<std::shared_ptr<void>> constants);
  /// Returns the flag's device address, and remembers who may set it.
  llvm::Expected<void *> getFaultFlag(llvm::StringRef location);
  /// Clears the flag, and turns it into an error. Does not wait.
  llvm::Error takeFault();

  /// Null in a partition.
  std::unique_ptr<Shared> owned;
  Shared &shared;
  DeviceInfo info;
};

} // namespace mlir::fuser::runtime

#endif // FUSER_RUNTIME_EXECUTOR_H
