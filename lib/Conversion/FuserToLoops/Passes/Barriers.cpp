// Orders the accesses through which the threads of a block pass values.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "Support.h"

#include "mlir/Dialect/SCF/IR/SCF.h"

namespace mlir::fuser {
#define GEN_PASS_DEF_FUSERPLACEBARRIERS
#include "fuser/Conversion/FuserToLoops/Passes.h.inc"
} // namespace mlir::fuser

using namespace mlir;
using namespace mlir::fuser;

namespace {
/// Describes the buffers that some stretch of code reads and writes.
struct Accesses {
  llvm::SmallDenseSet<Value> reads, writes;

  void add(const Accesses &other) {
    reads.insert_range(other.reads);
    writes.insert_range(other.writes);
  }
  /// Two writes do not conflict. With no read between them they belong to one
  /// stage, which writes each element from only one thread.
  bool conflictsWith(const Accesses &next) const {
    auto overlaps = [](auto &lhs, auto &rhs) {
      return llvm::any_of(lhs,
                          [&](Value buffer) { return rhs.contains(buffer); });
    };
    return overlaps(writes, next.reads) || overlaps(reads, next.writes);
  }
};
} // namespace

static Accesses collectExchanges(Operation *root) {
  Accesses accesses;
  root->walk([&](Operation *op) {
    if (!isExchange(op))
      return;
    if (auto read = dyn_cast<ReadOp>(op))
      accesses.reads.insert(read.getBuffer());
    else
      accesses.writes.insert(cast<WriteOp>(op).getBuffer());
  });
  return accesses;
}

/// `open` holds the accesses that no barrier has followed yet.
static void placeBarriers(Block &block, Accesses &open) {
  for (Operation &op : block) {
    Accesses inside = collectExchanges(&op);
    // A branch inside which threads exchange values is taken by all or none.
    Block *body =
        isa<scf::ForOp, scf::IfOp>(op) ? &op.getRegion(0).front() : nullptr;
    if (isa<gpu::BarrierOp>(op)) {
      open = {};
    } else if (body && inside.conflictsWith(inside)) {
      // The second walk sees what one iteration leaves open for the next.
      Accesses after = open;
      placeBarriers(*body, after);
      open.add(after);
      placeBarriers(*body, after);
      open.add(after);
    } else {
      if (open.conflictsWith(inside)) {
        OpBuilder builder(&op);
        gpu::BarrierOp::create(builder, op.getLoc());
        open = {};
      }
      open.add(inside);
    }
  }
}

namespace {
struct PlaceBarriers : fuser::impl::FuserPlaceBarriersBase<PlaceBarriers> {
  void runOnOperation() override {
    bool changed = rewriteLaunches(getOperation(), [](gpu::LaunchOp launch) {
      if (Accesses all = collectExchanges(launch); !all.conflictsWith(all))
        return false;
      Accesses open;
      placeBarriers(launch.getBody().front(), open);
      return true;
    });
    if (!changed)
      markAllAnalysesPreserved();
  }
};
} // namespace
