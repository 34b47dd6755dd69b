// Computes elements on demand, and moves them to and from memory.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "KernelEmitter.h"

#include "fuser/Analysis/Reads.h"
#include "fuser/Analysis/Rows.h"
#include "fuser/Analysis/Storage.h"
#include "fuser/Dialect/FuserKernelOps.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::fuser;

//===----------------------------------------------------------------------===//
// Elements
//===----------------------------------------------------------------------===//

namespace mlir::fuser {

/// This is the interface through which an op builds its elements at one point.
class PointBuilder final : public ElementBuilder {
public:
  PointBuilder(KernelEmitter &emitter, TensorOpInterface op,
               ArrayRef<Expr> point)
      : ElementBuilder(emitter.b, emitter.sizes, point), emitter(emitter),
        indexer(emitter.indexer), op(op) {}

  Value read(unsigned operand) override {
    Value value = op->getOperand(operand);
    if (!isTensor(value))
      return emitter.getElement(value, {});
    return emitter.getElement(value,
                              op.getAccess(operand, point, sizes).indices);
  }

  Value exists(unsigned operand) override {
    return indexer.getCondition(op.getAccess(operand, point, sizes).conditions);
  }

  Value readAt(unsigned operand, int64_t axis, Value position) override {
    Value source = op->getOperand(operand);
    Expr extent = sizes.getShape(source)[axis];
    SmallVector<Expr> index = op.getAccess(operand, point, sizes).indices;
    // One position for a whole vector stays one, even at the end of a row.
    Value isWanted = isReal();
    if (isWanted && isa<VectorType>(isWanted.getType()) &&
        !isa<VectorType>(position.getType()))
      isWanted = lanes.combineLanes(Combiner::Or, isWanted);
    index[axis] = emitter.bindPosition(position, extent, isWanted);
    Value element = emitter.getElement(source, index);
    return lanes.select(indexer.getCondition(Bound{index[axis], extent}),
                        element, lanes.constant(element.getType(), 0));
  }

  Value reduceAt(unsigned operand, int64_t axis, Value begin, Value end,
                 Combiner kind) override {
    return emitter.reduceRange(op->getOperand(operand),
                               op.getAccess(operand, point, sizes).indices,
                               axis, begin, lanes.select(isReal(), end, begin),
                               kind, sizes.getShape(op->getResult(0))[axis]);
  }

  void require(Value condition, StringRef message) override {
    FaultOp::create(lanes, lanes.both(lanes.negate(condition), isReal()),
                    lanes.getStringAttr(message));
  }

  Value getIndex(Expr index, Type type) override {
    return lanes.resize(indexer.getValue(index), type);
  }

  void print(StringRef label, Value value) override {
    std::string format;
    for (char c : label)
      format.append(c == '%' ? 2 : 1, c);
    format +=
        "[" + llvm::join(SmallVector<StringRef>(point.size(), "%lld"), ", ");
    Type element = getElementTypeOrSelf(value);
    bool isFloat = isa<FloatType>(element);
    format += isFloat ? "] = %g\n" : "] = %lld\n";

    auto arguments = llvm::map_to_vector(
        point, [&](Expr index) { return getIndex(index, lanes.getI64Type()); });
    if (element.isInteger(1))
      value = lanes.convert<arith::ExtUIOp>(value, lanes.getI64Type());
    else if (!isFloat)
      value = lanes.resize(value, lanes.getI64Type());
    else if (!element.isF64())
      value = lanes.convert<arith::ExtFOp>(value, lanes.getF64Type());
    arguments.push_back(value);
    Value real = isReal();
    bool varies =
        llvm::any_of(point, [&](Expr i) { return indexer.varies(i); });
    for (int64_t i : llvm::seq(varies ? indexer.getLaneCount() : 1)) {
      indexer.buildIf(lanes.getLane(real, i), [&] {
        gpu::PrintfOp::create(
            lanes, format, llvm::map_to_vector(arguments, [&](Value argument) {
              return lanes.getLane(argument, i);
            }));
      });
    }
  }

private:
  /// Returns whether the point is inside the domain, and its values are the
  /// true ones.
  Value isReal() {
    return lanes.both(indexer.getCondition(collectBounds(point)),
                      emitter.isLive);
  }

  KernelEmitter &emitter;
  Indexer &indexer;
  TensorOpInterface op;
};

} // namespace mlir::fuser

static Indexer::Key getKey(Value tensor, ArrayRef<Expr> index,
                           ExprContext &context) {
  return {tensor.getAsOpaquePointer(), index.empty()
                                           ? static_cast<const void *>(&context)
                                           : context.getList(index).data()};
}

auto KernelEmitter::buildElements(TensorOpInterface op, ArrayRef<Expr> point)
    -> Values {
  auto getResultKey = [&](Value result) {
    return getKey(result, point, context);
  };
  auto recall = [&] {
    return llvm::map_to_vector(op->getResults(), [&](Value result) {
      return indexer.recall(getResultKey(result));
    });
  };
  if (indexer.recall(getResultKey(op->getResult(0))))
    return recall();

  auto build = [&] {
    Location outer = b.getLoc();
    b.setLoc(op.getLoc());
    PointBuilder builder(*this, op, point);
    auto reduction = dyn_cast<ReductionOpInterface>(*op);
    Values values = reduction ? reduceSerially(reduction, point)
                              : op.buildElements(builder);
    for (auto [result, value] : llvm::zip_equal(op->getResults(), values))
      indexer.remember(getResultKey(result), value);
    b.setLoc(outer);
  };
  // A reduction is expensive, so it is moved out of the loops that it does not
  // depend on.
  if (isCollective(op) &&
      nest.getPlan(op->getParentOp()->getResult(0))->producers.empty())
    indexer.hoisted(point, build);
  else
    build();
  return recall();
}

Value KernelEmitter::getElement(Value tensor, ArrayRef<Expr> index) {
  if (!isTensor(tensor))
    return host.values.lookup(getOuterValue(tensor));
  if (Value fresh = freshResults.lookup(tensor))
    return fresh;
  const StagePlan *plan = nest.getPlan(tensor);
  unsigned number = plan ? cast<OpResult>(tensor).getResultNumber() : 0;
  if (plan && (!plan->isBuffered || (isAtEnds && plan->isPure())))
    return buildElements(plan->stage.getOp(), index)[number];
  Indexer::Key key = getKey(tensor, index, context);
  if (Value known = indexer.recall(key))
    return known;
  return indexer.remember(key, plan ? loadBuffered(*plan, number, index)
                                    : loadGlobal(tensor, index));
}

//===----------------------------------------------------------------------===//
// Global memory
//===----------------------------------------------------------------------===//

KernelBuffer KernelEmitter::getBuffer(Value tensor) {
  tensor = getOuterValue(tensor);
  Storage storage = getStorage(tensor, sizes);
  KernelBuffer buffer{host.values.lookup(tensor), storage.alignment};
  buffer.isReadOnly = llvm::none_of(kernel.getResults(), [&](Value result) {
    return host.values.lookup(result) == buffer.memref;
  });
  buffer.isInput = true;
  Expr count = sizes.getElementCount(tensor);
  if (storage.isDense)
    buffer.span = count;
  if (count.getRange().min <= 0)
    return buffer;
  if (buffer.isReadOnly)
    buffer.reach = buffer.span;
  // A gap may hold the elements of an argument that the kernel overwrites.
  if (!storage.isDense &&
      llvm::none_of(kernel.getResults(),
                    [](Value result) {
                      return getOverwrittenArgument(result) || getPut(result);
                    }) &&
      llvm::all_of(storage.strides, isNonNegative))
    buffer.reach = asSize(
        storage.getOffset(
            llvm::map_to_vector(storage.shape, [](Expr n) { return n - 1; }),
            context.getConstant(0)) +
        1);
  Expr run = context.getConstant(1);
  for (int64_t axis : llvm::reverse(storage.order))
    if (storage.strides[axis] == run)
      run = run * storage.shape[axis];
  buffer.leadingRun = std::max(run.getRange().min, run.getKnownFactor());
  return buffer;
}

Value KernelEmitter::loadGlobal(Value tensor, ArrayRef<Expr> index) {
  Expr offset =
      getStorage(tensor, sizes).getOffset(index, context.getConstant(0));
  KernelBuffer buffer = getBuffer(tensor);
  SmallVector<Bound> bounds = collectBounds(index);
  // The tensor may be empty. An index along the empty axis may have been
  // simplified away together with its bound, so that is tested here.
  if (buffer.leadingRun == 0)
    bounds.push_back({context.getConstant(0), sizes.getElementCount(tensor)});
  return indexer.load(buffer, offset, bounds);
}

void KernelEmitter::storeGlobal(Value tensor, ArrayRef<Expr> index,
                                ArrayRef<Bound> bounds, Value value,
                                Value condition) {
  // An element that is updated in place is loaded before it is overwritten, so
  // that later readers get the old value from a register.
  if (getOverwrittenArgument(tensor)) {
    for (Value input : kernel.getBody().getArguments())
      if (getOuterValue(input) == getOverwrittenArgument(tensor))
        (void)getElement(input, index);
  }
  Expr offset =
      getStorage(tensor, sizes).getOffset(index, context.getConstant(0));
  indexer.store(getBuffer(tensor), offset, bounds, value, condition);
}

//===----------------------------------------------------------------------===//
// Stages' buffers
//===----------------------------------------------------------------------===//

auto KernelEmitter::allocate(StringRef name, MemoryType memory, Type element,
                             Expr size) -> Allocation {
  std::optional<int64_t> count = size.getConstant();
  Allocation allocation{{},
                        context.getConstant(0),
                        memory == MemoryType::Local && count &&
                            *count <= kMaxRegisterElements};
  Value &memref = allocation.buffer.memref;
  if (allocation.isLocal || memory == MemoryType::Shared) {
    Value dynamic = count ? nullptr : indexer.getHostValue(size);
    auto type =
        MemRefType::get({count.value_or(ShapedType::kDynamic)}, element);
    indexer.atEntry(
        [&] { memref = AllocOp::create(b, type, memory, name, dynamic); });
  } else {
    // The buffer lies in global memory. Each block gets a part of it, or each
    // thread does if the buffer was too large for registers.
    for (ParallelType type : kCoordinates) {
      if (isBlockCoordinate(type) && memory != MemoryType::Local)
        continue;
      allocation.base = allocation.base + nest.getCoordinate(type) * size;
      size = size * nest.getExtent(type);
    }
    Value total = indexer.getHostValue(size);
    OpBuilder outside = indexer.getHostBuilder();
    Location loc = NameLoc::get(b.getStringAttr(name), b.getLoc());
    memref = gpu::AllocOp::create(
                 outside, loc, MemRefType::get({ShapedType::kDynamic}, element),
                 Type(), ValueRange(), total, ValueRange())
                 .getMemref();
    outside.setInsertionPointAfter(launch);
    gpu::DeallocOp::create(outside, loc, Type(), ValueRange(), memref);
  }
  allocation.buffer.isExchange = memory != MemoryType::Local;
  return allocation;
}

auto KernelEmitter::getAllocation(const StagePlan &plan, unsigned result)
    -> const Allocation & {
  auto [entry, isNew] = allocations.try_emplace({&plan, result});
  if (!isNew)
    return entry->second;
  Type element = getElementTypeOrSelf(plan.stage.getResult(result));
  Expr size = plan.bufferSize;
  auto swizzle = static_cast<int64_t>(plan.memory == MemoryType::Shared
                                          ? plan.stage.getSwizzle().value_or(0)
                                          : 0);
  if (int64_t line = 128 / getElementBytes(element); swizzle > 0)
    size = ceilDiv(size, line) * line;
  entry->second = allocate(plan.stage.getName(), plan.memory, element, size);
  entry->second.buffer.swizzle = swizzle;
  return entry->second;
}

Expr KernelEmitter::getSlot(const StagePlan &plan, ArrayRef<unsigned> loops,
                            ArrayRef<Expr> indices,
                            SmallVectorImpl<Bound> &bounds) const {
  Expr slot = context.getConstant(0);
  for (unsigned loop : loops) {
    Expr index = indices[loop].withoutBounds();
    slot = recombine(slot * plan.getCapacity(loop) + index);
    bounds.push_back({index, plan.domain.getLoops()[loop].extent});
  }
  return slot;
}

Value KernelEmitter::loadBuffered(const StagePlan &plan, unsigned result,
                                  ArrayRef<Expr> index) {
  if (isOrdered(plan))
    return loadOrdered(plan, result, index);
  Allocation allocation = getAllocation(plan, result);
  SmallVector<Bound> bounds;
  Expr slot =
      getSlot(plan, plan.allocated, plan.domain.getLoopIndices(index), bounds);
  if (allocation.isLocal) {
    if (Value stored = indexer.recall(
            {allocation.buffer.memref.getAsOpaquePointer(), slot.getStorage()}))
      return stored;
  }
  // A remainder is in range only if its dividend is not negative, as it is in
  // the padding before a row.
  bool mayWrap = false;
  slot.walk([&](const Atom &atom) {
    mayWrap |= (atom.kind == Atom::Quotient || atom.kind == Atom::Remainder) &&
               !isNonNegative(atom.lhs);
  });
  if (mayWrap)
    llvm::append_range(bounds, collectBounds(index));
  return indexer.load(allocation.buffer, allocation.base + slot, bounds);
}

void KernelEmitter::storeBuffered(const StagePlan &plan, unsigned result,
                                  ArrayRef<Expr> indices, Value value) {
  Allocation allocation = getAllocation(plan, result);
  SmallVector<Bound> bounds;
  Expr slot = getSlot(plan, plan.allocated, indices, bounds);
  if (plan.memory != MemoryType::Local)
    llvm::append_range(bounds, getElection(plan, /*withinBlock=*/true));
  if (allocation.isLocal)
    indexer.remember(
        {allocation.buffer.memref.getAsOpaquePointer(), slot.getStorage()},
        value);
  indexer.store(allocation.buffer, allocation.base + slot, bounds, value);
}
