// Messages between the blocks of a cluster.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_LIB_CONVERSION_COLLECTIVES_CLUSTER_H
#define FUSER_LIB_CONVERSION_COLLECTIVES_CLUSTER_H

#include "Buffer.h"

namespace mlir::fuser {

/// Waits until the other blocks of the cluster have started, since a block may
/// not write to their shared memory before that. Each block signals on entry,
/// so the wait is usually over by now.
void awaitPeers(DeviceBuilder &b);

/// A mailbox tells a block when the stores that its peers send it have arrived.
/// Unlike the cluster's barrier, it does not wait for all of a thread's other
/// memory accesses. It can be used only once in a launch.
class Mailbox {
public:
  /// All threads of the cluster must come here. Each block expects `bytes`.
  Mailbox(DeviceBuilder &b, Val bytes);

  /// Returns the buffer in another block, with stores that the mailbox of that
  /// block counts.
  TupleBuffer address(const TupleBuffer &buffer, Val clusterRank) const {
    return buffer.inBlock(clusterRank)
        .reportingTo(mbarrier.inBlock(clusterRank));
  }
  void wait() const;

private:
  DeviceBuilder &b;
  Buffer mbarrier;
};

} // namespace mlir::fuser

#endif // FUSER_LIB_CONVERSION_COLLECTIVES_CLUSTER_H
