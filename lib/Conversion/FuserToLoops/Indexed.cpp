// Builds the accesses whose places come from the data.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "KernelEmitter.h"

#include "fuser/Analysis/Reads.h"
#include "fuser/Analysis/Storage.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::fuser;
using Is = arith::CmpIPredicate;

/// Returns how many elements of a range a thread loads before it needs the
/// first. Each turn of the loop waits for memory, so one turn should cover a
/// typical range. But a turn costs as much for the elements that it lacks.
static int64_t getRangeUnroll(Expr terms, Expr numRanges, int64_t lanes) {
  constexpr int64_t kUnknown = 4, kLeast = 2, kMost = 4, kRegisters = 32;
  std::optional<int64_t> count = terms.getConstant(),
                         ranges = numRanges.getConstant();
  int64_t typical = count && ranges > 0 ? *count / *ranges : kUnknown;
  return std::clamp(int64_t(llvm::PowerOf2Ceil(typical)), kLeast,
                    std::clamp(kRegisters / lanes, kLeast, kMost));
}

Expr KernelEmitter::bindPosition(Value position, Expr extent, Value isWanted) {
  Type wide = b.getI64Type(), narrow = indexer.indexType;
  Value isInside = b.compare(Is::ult, b.resize(position, wide),
                             b.resize(indexer.getValue(extent), wide));
  FaultOp::create(b, b.both(b.negate(isInside), isWanted), /*message=*/nullptr);
  position = b.select(b.both(isInside, isWanted), b.resize(position, narrow),
                      b.integer(narrow, -1));
  return bounded(indexer.bindData(context, position), extent);
}

Value KernelEmitter::reduceRange(Value source, SmallVector<Expr> index,
                                 int64_t axis, Value begin, Value end,
                                 Combiner kind, Expr numRanges) {
  Type type = indexer.indexType;
  Expr extent = sizes.getShape(source)[axis];
  Value zero = b.integer(type, 0);
  begin = b.combine(Combiner::Max, b.resize(begin, type), zero);
  end = b.combine(Combiner::Min, b.resize(end, type), indexer.getValue(extent));
  Value count =
      b.apply<arith::SubIOp>(b.combine(Combiner::Max, end, begin), begin);

  Type element = getElementTypeOrSelf(source);
  Value identity = b.constant(getIdentity(kind, element));
  int64_t unroll = getRangeUnroll(extent, numRanges, indexer.getLaneCount());
  index[axis] = context.getConstant(0);
  bool hasLanes = isa<VectorType>(count.getType()) ||
                  (indexer.lane && llvm::any_of(index, [&](Expr part) {
                     return part.contains(indexer.lane);
                   }));
  Value initial =
      hasLanes ? b.spread(identity, indexer.getVectorType(element)) : identity;
  Value longest = b.combineLanes(Combiner::Max, count);
  auto loop =
      scf::ForOp::create(b, zero, longest, b.integer(type, unroll), initial);
  indexer.inScope(loop.getBody(), [&] {
    SmallVector<Value> terms;
    for (int64_t turn : llvm::seq(unroll)) {
      Value step =
          b.apply<arith::AddIOp>(loop.getInductionVar(), b.integer(type, turn));
      Value counts = b.compare(Is::slt, step, count);
      Value position = b.select(counts, b.apply<arith::AddIOp>(begin, step),
                                b.integer(type, -1));
      index[axis] = bounded(indexer.bindData(context, position), extent);
      terms.push_back(b.select(counts, getElement(source, index), identity));
    }
    Value state = loop.getRegionIterArg(0);
    for (Value term : terms)
      state = b.combine(kind, state, term);
    scf::YieldOp::create(b, state);
  });
  return loop.getResult(0);
}

static LLVM::AtomicBinOp getAtomicOp(Combiner kind) {
  if (kind == Combiner::Add)
    return LLVM::AtomicBinOp::add;
  return kind == Combiner::Max ? LLVM::AtomicBinOp::max
                               : LLVM::AtomicBinOp::min;
}

void KernelEmitter::storePlaced(PutOp put, Value placed,
                                const LoopDomain::Point &point, Value value,
                                Value condition) {
  // A schedule may have inserted copies between the `fuser.place` and the
  // kernel's result.
  while (!isa<PlaceOp>(getProducer(placed)))
    placed = getProducer(placed)->getOperand(0);
  auto place = cast<PlaceOp>(*getProducer(placed));
  Value isWanted = b.both(indexer.getCondition(point.bounds), condition);
  if (Value mask = place.getMask())
    isWanted = b.both(isWanted, getElement(mask, point.result));

  Storage storage = getStorage(put.getDestination(), sizes);
  SmallVector<Expr> index = point.result;
  for (auto [axis, positions] :
       llvm::zip_equal(place.getAxes(), place.getIndices()))
    index[axis] = bindPosition(getElement(positions, point.result),
                               storage.shape[axis], isWanted);
  SmallVector<Bound> bounds;
  for (auto [part, extent] : llvm::zip_equal(index, storage.shape))
    bounds.push_back({part, extent});
  Expr offset = storage.getOffset(index, context.getConstant(0));
  KernelBuffer buffer = getBuffer(put.getDestination());
  std::optional<Combiner> kind = put.getKind();
  if (!kind)
    return indexer.store(buffer, offset, bounds, value);

  Value offsets = indexer.getValue(offset);
  for (int64_t lane : llvm::seq(indexer.getLaneCount()))
    indexer.buildIf(indexer.getCondition(bounds, lane), [&] {
      Value address = getPointer(b, buffer.memref, b.getLane(offsets, lane),
                                 NVVM::NVVMMemorySpace::Global);
      LLVM::AtomicRMWOp::create(b, getAtomicOp(*kind), address,
                                b.getLane(value, lane),
                                LLVM::AtomicOrdering::monotonic, "device");
    });
}
