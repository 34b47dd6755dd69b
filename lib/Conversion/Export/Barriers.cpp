// Finds a kernel's grid-wide barriers, and what lives across them.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "Barriers.h"

#include "../Collectives/Lowering.h"
#include "Conditions.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;
using namespace mlir::fuser;

static InFlightDiagnostic refuse(Operation *op) {
  return emitError(op->getLoc(), "this kernel cannot be exported, since ");
}

FailureOr<Barriers> Barriers::extract(gpu::LaunchOp launch) {
  Barriers barriers(launch);
  // `GridBarrier` marks both of its halves. The second only tidies up.
  launch.getBody().walk([&](scf::IfOp half) {
    if (!half->hasAttr(FuserDialect::kCooperative))
      return;
    if (!holdsAnyOf<scf::WhileOp>(half))
      return half.erase();
    barriers.all.push_back(half);
  });
  if (barriers.all.empty())
    return refuse(launch) << "it is cooperative, and its barrier is not marked";
  if (holdsAnyOf<NVVM::ClusterArriveRelaxedOp>(launch))
    return refuse(launch) << "it has both a barrier for the whole grid and an "
                             "exchange within a cluster";

  for (auto [index, barrier] : llvm::enumerate(barriers.all)) {
    ImplicitLocOpBuilder b(barrier->getLoc(), barrier);
    std::exchange(barrier, gpu::BarrierOp::create(b))->erase();
    for (Operation *op = barrier; op != launch; op = op->getParentOp()) {
      if (op != barrier && !isa<scf::ForOp, scf::IfOp>(op))
        return refuse(op) << "it has a barrier for the whole grid inside "
                          << op->getName();
      Range &range = barriers.ranges[op];
      range.last = static_cast<int64_t>(index) + 1;
      range.first = range ? range.first : range.last;
    }
  }
  eraseUnusedOps(*launch->getBlock());
  barriers.findKeptBuffers();
  return barriers;
}

/// The ops that use a buffer, or a pointer into it.
static void findAccesses(Value buffer, SmallVectorImpl<Operation *> &accesses) {
  for (Operation *user : buffer.getUsers()) {
    accesses.push_back(user);
    for (Value result : user->getResults())
      if (isa<LLVM::LLVMPointerType>(result.getType()))
        findAccesses(result, accesses);
  }
}

/// A buffer is in use from its first access to its last, and throughout a loop
/// that it enters. One that only a loop's body uses is filled anew each time.
void Barriers::findKeptBuffers() {
  DenseMap<Operation *, size_t> positions;
  launch.getBody().walk(
      [&](Operation *op) { positions.try_emplace(op, positions.size()); });
  for (Operation *barrier : all)
    kept[barrier] = {};

  launch.getBody().walk([&](AllocOp buffer) {
    SmallVector<Operation *> accesses;
    findAccesses(buffer, accesses);
    if (accesses.empty())
      return;
    Operation *first =
        *llvm::min_element(accesses, [&](Operation *a, Operation *b) {
          return positions[a] < positions[b];
        });
    size_t end = 0;
    for (Operation *access : accesses) {
      end = std::max(end, positions[access]);
      // A loop is numbered after its body.
      for (Operation *op = access; !op->isAncestor(first);
           op = op->getParentOp())
        if (isa<scf::ForOp>(op))
          end = std::max(end, positions[op]);
    }
    for (Operation *barrier : all)
      if (positions[first] < positions[barrier] && positions[barrier] < end)
        kept[barrier].push_back(buffer);
  });
}

namespace {
/// Evaluates a kernel's integers, none of them negative, on the host.
class HostBounds {
public:
  HostBounds(ImplicitLocOpBuilder &b, gpu::LaunchOp launch)
      : b(b), body(launch.getBody()) {}

  /// The value as an index; null if it depends on the thread or on memory.
  Value getExact(Value value) {
    Value copy = copyComputation(b, value, body, copies);
    return !copy || copy.getType().isIndex()
               ? copy
               : b.createOrFold<arith::IndexCastOp>(b.getIndexType(), copy);
  }

  /// An index that the value never exceeds, or null.
  Value getBound(Value value) {
    if (Value exact = getExact(value))
      return exact;
    Operation *op = value.getDefiningOp();
    if (!isa_and_present<arith::AddIOp, arith::SelectOp>(op))
      return {};
    Value lhs = getBound(op->getOperands().drop_back().back());
    Value rhs = getBound(op->getOperands().back());
    if (!lhs || !rhs)
      return {};
    return isa<arith::AddIOp>(op) ? b.createOrFold<arith::AddIOp>(lhs, rhs)
                                  : b.createOrFold<arith::MaxSIOp>(lhs, rhs);
  }

private:
  ImplicitLocOpBuilder &b;
  Region &body;
  IRMapping copies;
};
} // namespace

FailureOr<Value> Barriers::buildCount(ImplicitLocOpBuilder &host) const {
  HostBounds bounds(host, launch);
  Value total = arith::ConstantIndexOp::create(host, 0);
  for (Operation *barrier : all) {
    Value count = arith::ConstantIndexOp::create(host, 1);
    for (Operation *op = barrier; op != launch; op = op->getParentOp()) {
      auto loop = dyn_cast<scf::ForOp>(op);
      if (!loop)
        continue;
      Value end = bounds.getBound(loop.getUpperBound());
      Value step = bounds.getExact(loop.getStep());
      if (!end || !step)
        return refuse(loop) << "the host cannot tell how often it meets a "
                               "barrier for the whole grid";
      count = host.createOrFold<arith::MulIOp>(
          host.createOrFold<arith::CeilDivSIOp>(end, step), count);
    }
    total = host.createOrFold<arith::AddIOp>(count, total);
  }
  return total;
}
