//===- Overlay.cpp - Lets shared buffers take turns in one place ----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Buffers.h"

#include "llvm/ADT/SetVector.h"

using namespace mlir;
using namespace mlir::fuser;

namespace {
struct Tenant {
  /// The ops of the kernel's body between which the buffer is in use.
  Operation *first, *last;
  int64_t begin = 0, end = 0;

  bool precedes(const Tenant &other) const {
    return last->isBeforeInBlock(other.first);
  }
  bool overlaps(const Tenant &other) const {
    return begin < other.end && other.begin < end;
  }
};
} // namespace

static Tenant getTenant(Block &body, AllocOp buffer) {
  // Through its address, a buffer may be used later, or by another block.
  if (buffer->use_empty() ||
      !llvm::all_of(buffer->getUsers(), llvm::IsaPred<LoadOp, StoreOp>))
    return {&body.front(), &body.back()};
  auto users = llvm::map_to_vector(buffer->getUsers(), [&](Operation *user) {
    return body.findAncestorOpInBlock(*user);
  });
  auto [first, last] = std::minmax_element(
      users.begin(), users.end(), std::mem_fn(&Operation::isBeforeInBlock));
  return {*first, *last};
}

SmallVector<int64_t> fuser::overlay(gpu::LaunchOp launch,
                                    ArrayRef<AllocOp> buffers,
                                    ArrayRef<int64_t> bytes) {
  SmallVector<Tenant> placed;
  SmallVector<int64_t> offsets(buffers.size());
  // Placing the large ones first leaves fewer holes.
  auto order = llvm::to_vector(llvm::seq(buffers.size()));
  llvm::stable_sort(order,
                    [&](size_t a, size_t b) { return bytes[a] > bytes[b]; });
  for (size_t number : order) {
    Tenant next = getTenant(launch.getBody().front(), buffers[number]);
    next.end = bytes[number];
    for (const Tenant &other : placed) {
      if (!next.overlaps(other) || next.precedes(other) || other.precedes(next))
        continue;
      next.begin = other.end;
      next.end = next.begin + bytes[number];
    }
    offsets[number] = next.begin;
    placed.insert(llvm::upper_bound(placed, next,
                                    [](const Tenant &a, const Tenant &b) {
                                      return a.begin < b.begin;
                                    }),
                  next);
  }

  llvm::SetVector<Operation *> handovers;
  for (const Tenant &next : placed)
    if (llvm::any_of(placed, [&](const Tenant &other) {
          return other.precedes(next) && other.overlaps(next);
        }))
      handovers.insert(next.first);
  for (Operation *op : handovers) {
    OpBuilder builder(op);
    gpu::BarrierOp::create(builder, op->getLoc());
  }
  return offsets;
}
