// Gives a shared buffer the memory of an equal one that is no longer in use.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "Support.h"

namespace mlir::fuser {
#define GEN_PASS_DEF_FUSERREUSEBUFFERS
#include "fuser/Conversion/FuserToLoops/Passes.h.inc"
} // namespace mlir::fuser

using namespace mlir;
using namespace mlir::fuser;

namespace {
/// Describes the ops of the kernel's body between which a buffer is in use.
struct Life {
  AllocOp alloc;
  Operation *first, *last;
};
} // namespace

/// Returns whether --fuser-place-barriers will see all of the buffer's uses.
static bool isOnlyExchanged(AllocOp alloc) {
  return !alloc->use_empty() && llvm::all_of(alloc->getUsers(), isExchange);
}

static bool reuseBuffers(gpu::LaunchOp launch) {
  Block &body = launch.getBody().front();
  SmallVector<Life> lives;
  bool changed = false;
  for (AllocOp alloc : llvm::make_early_inc_range(body.getOps<AllocOp>())) {
    if (alloc.getMemory() != MemoryType::Shared || !isOnlyExchanged(alloc))
      continue;
    auto users = llvm::map_to_vector(alloc->getUsers(), [&](Operation *user) {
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
    alloc.replaceAllUsesWith(dead->alloc.getResult());
    alloc.erase();
    changed = true;
  }
  return changed;
}

namespace {
struct ReuseBuffers : fuser::impl::FuserReuseBuffersBase<ReuseBuffers> {
  void runOnOperation() override {
    if (!rewriteLaunches(getOperation(), reuseBuffers))
      markAllAnalysesPreserved();
  }
};
} // namespace
