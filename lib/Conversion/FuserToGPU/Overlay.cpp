//===- Overlay.cpp - Lets shared buffers take turns in one place ----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Buffers.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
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

/// Collects the ops that access a buffer, or a pointer into one. Fails if there
/// may be others: an address that escapes may be used later, or by another
/// block.
static LogicalResult findAccesses(Operation *buffer,
                                  SmallVectorImpl<Operation *> &accesses) {
  for (Operation *user : buffer->getUsers()) {
    if (isa<LoadOp, StoreOp, LLVM::AtomicRMWOp>(user))
      accesses.push_back(user);
    else if (!isa<AddressOp, LLVM::GEPOp>(user) ||
             failed(findAccesses(user, accesses)))
      return failure();
  }
  return success();
}

static Tenant getTenant(Block &body, AllocOp buffer) {
  SmallVector<Operation *> users;
  if (failed(findAccesses(buffer, users)) || users.empty())
    return {&body.front(), &body.back()};
  for (Operation *&user : users)
    user = body.findAncestorOpInBlock(*user);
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
  llvm::sort(order, [&](size_t a, size_t b) {
    return std::pair(bytes[b], a) < std::pair(bytes[a], b);
  });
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
