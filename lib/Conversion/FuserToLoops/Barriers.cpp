// Reuses shared buffers, and orders the accesses to them.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "KernelEmitter.h"

#include "fuser/Dialect/FuserKernelOps.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;
using namespace mlir::fuser;

namespace {

/// The buffers that were accessed since the last barrier.
struct Accesses {
  llvm::SmallDenseSet<Value> reads, writes;

  void add(const Accesses &other) {
    reads.insert_range(other.reads);
    writes.insert_range(other.writes);
  }
  /// Writes do not conflict: without a read between them they are one stage's,
  /// which writes each element from one thread.
  bool conflictsWith(const Accesses &next) const {
    auto overlaps = [](auto &lhs, auto &rhs) {
      return llvm::any_of(lhs,
                          [&](Value buffer) { return rhs.contains(buffer); });
    };
    return overlaps(writes, next.reads) || overlaps(reads, next.writes);
  }
};

class BarrierPlacer {
public:
  explicit BarrierPlacer(ArrayRef<Value> buffers)
      : buffers(buffers.begin(), buffers.end()) {}

  void place(Block &block, Accesses &open) {
    for (Operation &op : block) {
      Accesses inside = collect(&op);
      auto loop = dyn_cast<scf::ForOp>(op);
      if (isa<gpu::BarrierOp>(op)) {
        open = {};
      } else if (loop && inside.conflictsWith(inside)) {
        // The second walk sees what one iteration leaves open for the next.
        Accesses after = open;
        place(*loop.getBody(), after);
        open.add(after);
        place(*loop.getBody(), after);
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

private:
  Accesses collect(Operation *root) const {
    Accesses accesses;
    root->walk([&](Operation *op) {
      for (Value operand : op->getOperands()) {
        if (!buffers.contains(operand))
          continue;
        (isa<LoadOp>(op) ? accesses.reads : accesses.writes).insert(operand);
      }
    });
    return accesses;
  }

  DenseSet<Value> buffers;
};

} // namespace

/// Gives a shared buffer the memory of an equal one that is no longer in use.
static void reuseSharedMemory(Block &body, ArrayRef<Value> buffers) {
  struct Life {
    AllocOp alloc;
    Operation *first, *last;
  };
  SmallVector<Life> lives;
  for (Value buffer : buffers) {
    auto alloc = buffer.getDefiningOp<AllocOp>();
    if (!alloc || llvm::none_of(buffer.getUsers(), llvm::IsaPred<LoadOp>))
      continue;
    auto users = llvm::map_to_vector(buffer.getUsers(), [&](Operation *user) {
      return body.findAncestorOpInBlock(*user);
    });
    auto [first, last] = std::minmax_element(
        users.begin(), users.end(), std::mem_fn(&Operation::isBeforeInBlock));
    auto *dead = llvm::find_if(lives, [&, first = first](Life &life) {
      return life.alloc.getType() == alloc.getType() &&
             life.alloc.getSize() == alloc.getSize() &&
             life.last->isBeforeInBlock(*first);
    });
    if (dead == lives.end()) {
      lives.push_back({alloc, *first, *last});
      continue;
    }
    dead->last = *last;
    dead->alloc.setName((dead->alloc.getName() + "/" + alloc.getName()).str());
    buffer.replaceAllUsesWith(dead->alloc);
  }
}

void fuser::synchronize(gpu::LaunchOp launch, ArrayRef<Value> buffers) {
  if (buffers.empty())
    return;
  reuseSharedMemory(launch.getBody().front(), buffers);
  Accesses open;
  BarrierPlacer(buffers).place(launch.getBody().front(), open);
}
