//===- Cluster.h - Messages between the blocks of a cluster -----*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FUSER_LIB_CONVERSION_COLLECTIVES_CLUSTER_H
#define FUSER_LIB_CONVERSION_COLLECTIVES_CLUSTER_H

#include "Buffer.h"

namespace mlir::fuser {

/// A block may write to a peer only once that has started. All blocks announce
/// themselves on entry, and wait for that as late as they can: here.
void awaitPeers(DeviceBuilder &b);

/// Tells a block when the stores that its peers send it have arrived. Unlike
/// the cluster's barrier, it does not wait for a fence over all of a thread's
/// memory accesses. It serves once in a launch.
class Mailbox {
public:
  /// All threads of the cluster must come here. Each block expects `bytes`.
  Mailbox(DeviceBuilder &b, Val bytes);

  /// The buffer in another block, with stores that count as mail there.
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
