//===- Domain.cpp - Turns scalar code over loops into tensor ops ----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Domain.h"

#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/IR/Matchers.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::fuser;
using namespace mlir::fuser::importer;

Labels importer::listLoops(LoopSet loops) {
  Labels labels;
  for (; loops; loops &= loops - 1)
    labels.push_back(llvm::countr_zero(loops));
  return labels;
}

Domain::Domain(Importer &importer, ArrayRef<Expr> extents)
    : importer(importer), b(importer.b), scalars(b.getLoc(), b.getContext()),
      extents(extents), body(importer.createScratch()),
      starts(extents.size(), b.number(0)) {
  scalars.setInsertionPointToEnd(body);
  for (Expr extent : extents) {
    body->addArgument(b.getIndexType(), b.getLoc());
    variables.push_back(createVariable(extent));
  }
}

Domain::Domain(Domain &whole, int64_t loop, Expr start, Expr extent,
               Value condition, bool holds)
    : importer(whole.importer), b(whole.b), scalars(whole.scalars),
      extents(whole.extents), variables(whole.variables), body(whole.body),
      starts(whole.starts), assumed(whole.assumed) {
  starts[loop] = starts[loop] + start;
  extents[loop] = extent;
  variables[loop] = createVariable(extent);
  assumed[condition] = b.number(holds ? -1 : 0);
  values = assumed;
}

Expr Domain::createVariable(Expr extent) {
  return extent.is(1) || extent.is(0)
             ? b.number(0)
             : extent.getContext().createVariable("i", extent);
}

bool Domain::isInside(Value scalar) {
  Block *block = scalar.getParentBlock();
  while (block != body && block && block->getParentOp())
    block = block->getParentOp()->getBlock();
  return block == body;
}

Value Domain::getGuard(Operation *op) {
  Value guard;
  if (op->getNumResults() && !isInside(op->getResult(0)))
    return guard;
  for (Block *block = op->getBlock(); block != body;
       block = block->getParentOp()->getBlock()) {
    auto branch = cast<scf::IfOp>(block->getParentOp());
    Value condition = branch.getCondition();
    bool isThen = block == branch.thenBlock();
    if (evaluate(condition) != b.number(isThen ? -1 : 0))
      guard =
          scalars.both(guard, isThen ? condition : scalars.negate(condition));
  }
  return guard;
}

//===----------------------------------------------------------------------===//
// Scalars
//===----------------------------------------------------------------------===//

/// A body may be long, so chains of arithmetic are followed without recursion.
Lifted Domain::lift(Value scalar) {
  Values pending{scalar};
  while (!pending.empty()) {
    Value value = pending.back();
    if (lifted.contains(value)) {
      pending.pop_back();
      continue;
    }
    if (!isInside(value) && !importer.isOnDevice(value)) {
      lifted[value] = {value.getType().isIndex()
                           ? castScalar(b, value, b.getI64Type())
                           : value};
      continue;
    }
    if (Operation *op = value.getDefiningOp(); op && isScalarMaths(op))
      for (Value operand : llvm::reverse(op->getOperands()))
        if (!lifted.contains(operand))
          pending.push_back(operand);
    if (pending.back() == value)
      liftDefinition(value);
  }
  return lifted[scalar];
}

void Domain::liftDefinition(Value scalar) {
  Operation *op = scalar.getDefiningOp();
  Lifted result;
  if (!op) {
    result = liftIndex(cast<BlockArgument>(scalar).getArgNumber());
  } else if (auto extract = dyn_cast<tensor::ExtractOp>(op)) {
    Value tensor = importer.resolve(extract.getTensor());
    bool isOneElement = llvm::all_of(extract.getIndices(), [&](Value index) {
      Expr place = evaluate(index);
      return place && place.isInvariant();
    });
    if (Expr value = isOneElement ? evaluate(scalar) : Expr();
        value && value.isInvariant() && !tensor.getDefiningOp<FullOp>())
      result = {
          castScalar(b, b.materialize(value), getElementTypeOrSelf(tensor))};
    else
      result = read(tensor, extract.getIndices(), getGuard(op));
  } else if (auto dim = dyn_cast<tensor::DimOp>(op)) {
    result = lift(b.materialize(b.getShape(
        importer.resolve(dim.getSource()))[*dim.getConstantIndex()]));
  } else if (isa<scf::IfOp>(op)) {
    result = liftChoice(cast<OpResult>(scalar));
  } else if (auto loop = dyn_cast<scf::ForOp>(op)) {
    result = liftRangeLoop(loop);
  } else {
    return liftMaths(op);
  }
  lifted[scalar] = result;
}

Lifted Domain::liftIndex(int64_t loop) {
  Lifted start = lift(b.materialize(starts[loop]));
  if (variables[loop].is(0))
    return start;
  Value index = b.iota(b.getI64Type(), 0, extents[loop]);
  if (!starts[loop].is(0))
    index = b.map({index, start.value}, [](LaneBuilder &lanes, ValueRange x) {
      return lanes.apply<arith::AddIOp>(x[0], x[1]);
    });
  return {index, only(loop)};
}

/// Copies an op, with `i64` in place of `index`, which no tensor can hold.
static Values copyMaths(LaneBuilder &b, Operation *op, ValueRange operands) {
  auto convert = [&](Type type) -> Type {
    return type.isIndex() ? b.getI64Type() : type;
  };
  Type type = op->getResult(0).getType();
  if (APInt value; type.isIndex() && matchPattern(op, m_ConstantInt(&value)))
    return {b.integer(convert(type), value.getSExtValue())};
  if (isa<arith::IndexCastOp, arith::IndexCastUIOp>(op))
    return {castScalar(b, operands[0], convert(type),
                       isa<arith::IndexCastUIOp>(op))};
  Operation *copy = b.clone(*op);
  copy->setOperands(operands);
  for (Value result : copy->getResults())
    result.setType(convert(result.getType()));
  return foldNewOp(b, copy);
}

void Domain::liftMaths(Operation *op) {
  SmallVector<Lifted> operands = llvm::map_to_vector(
      op->getOperands(), [&](Value operand) { return lifted[operand]; });
  LoopSet loops = 0;
  for (Lifted operand : operands)
    loops |= operand.loops;
  Values inputs = llvm::map_to_vector(operands, [&](Lifted operand) {
    return isTensor(operand.value) ? arrange(operand, listLoops(loops))
                                   : operand.value;
  });
  if (llvm::none_of(inputs, isTensor)) {
    for (auto [result, copy] :
         llvm::zip_equal(op->getResults(), copyMaths(b, op, inputs)))
      lifted[result] = {copy};
    return;
  }

  Values elements, yielded;
  MapOp map = b.mapAll(inputs, [&](LaneBuilder &lanes, ValueRange x) {
    elements = x;
    return yielded = copyMaths(lanes, op, x);
  });
  // The op may have folded to an operand or to a constant.
  for (auto [result, copy, output] :
       llvm::zip_equal(op->getResults(), yielded, map.getResults())) {
    const Value *same = llvm::find(elements, copy);
    if (TypedAttr constant; matchPattern(copy, m_Constant(&constant)))
      lifted[result] = {b.constant(constant)};
    else if (same != elements.end())
      lifted[result] = operands[same - elements.begin()];
    else
      lifted[result] = {output, loops};
  }
}

//===----------------------------------------------------------------------===//
// Control flow
//===----------------------------------------------------------------------===//

static Value getYielded(OpResult result, bool isThen) {
  auto branch = cast<scf::IfOp>(result.getOwner());
  return (isThen ? branch.thenYield() : branch.elseYield())
      .getOperand(result.getResultNumber());
}

/// Both branches are computed. The reads in each are guarded.
Lifted Domain::liftChoice(OpResult result) {
  Value condition = result.getOwner()->getOperand(0);
  if (Expr known = evaluate(condition); known && known.getConstant())
    return lift(getYielded(result, !known.is(0)));
  if (std::optional<Lifted> joined = liftAsCat(result))
    return *joined;
  return lift(scalars.select(condition, getYielded(result, true),
                             getYielded(result, false)));
}

/// A branch on `i < n` is the first `n` places of one tensor, and then another.
std::optional<Lifted> Domain::liftAsCat(OpResult result) {
  Value condition = result.getOwner()->getOperand(0);
  std::optional<Comparison> test = matchComparison(condition);
  if (!test || test->isGreater || !test->isStrict)
    return std::nullopt;
  std::optional<AffineIndex> index = getAffine(test->lhs);
  Expr bound = evaluate(test->rhs);
  if (!index || index->loopsAndSteps.size() != 1 || !bound ||
      !bound.isInvariant() || !isNonNegative(index->offset))
    return std::nullopt;
  auto [loop, step] = index->loopsAndSteps[0];
  Expr cut = flatten(bound - index->offset);
  if (step != 1 || !isNonNegative(cut) || !isAtMost(cut, extents[loop]))
    return std::nullopt;

  Domain low(*this, loop, b.number(0), cut, condition, true);
  Domain high(*this, loop, cut, flatten(extents[loop] - cut), condition, false);
  Lifted first = low.lift(getYielded(result, true));
  Lifted rest = high.lift(getYielded(result, false));
  LoopSet loops = first.loops | rest.loops | only(loop);
  Labels labels = listLoops(loops);
  uint64_t axis = llvm::find(labels, loop) - labels.begin();
  Values pieces{low.arrange(first, labels), high.arrange(rest, labels)};
  // Many pieces come as a chain of branches.
  if (auto chain = pieces.back().getDefiningOp<CatOp>();
      chain && chain.getAxis() == axis && chain->use_empty()) {
    pieces.pop_back();
    llvm::append_range(pieces, chain.getInputs());
  }
  return Lifted{b.cat(pieces, axis), loops};
}

Lifted Domain::liftRangeLoop(scf::ForOp loop) {
  auto extract = cast<tensor::ExtractOp>(loop.getBody()->front());
  StringRef combiner = extract->getNextNode()->getName().getStringRef();
  Values indices = extract.getIndices();
  Value *counted = llvm::find(indices, loop.getInductionVar());
  *counted = loop.getLowerBound();
  Lifted total =
      read(importer.resolve(extract.getTensor()), indices, getGuard(loop),
           Range{*getBuiltIn(combiner), counted - indices.begin(),
                 loop.getUpperBound()});
  Value start = loop.getInitArgs()[0];
  lifted[extract] = total;
  if (getAsOpFoldResult(lift(start).value) ==
      OpFoldResult(getIdentityOf(combiner, start.getType())))
    return total;
  return lift(applyByName(scalars, combiner, {start, extract}));
}

//===----------------------------------------------------------------------===//
// Results
//===----------------------------------------------------------------------===//

/// Whether the op asserts that an extract's index is in range. The read tests
/// that itself, and its fault is one that a program can recover from.
bool Domain::isBoundsTest(Operation *assertion) {
  auto skipCast = [](Value value) {
    auto cast = value.getDefiningOp<arith::IndexCastOp>();
    return cast && value.getType().isIndex() ? cast.getIn() : value;
  };
  std::optional<Comparison> test = matchComparison(assertion->getOperand(0));
  Expr bound = test ? evaluate(test->rhs) : Expr();
  if (!bound || test->isGreater == test->isStrict)
    return false;
  for (auto extract : assertion->getBlock()->getOps<tensor::ExtractOp>())
    for (auto [index, extent] :
         llvm::zip_equal(extract.getIndices(),
                         b.getShape(importer.resolve(extract.getTensor()))))
      if (skipCast(index) == skipCast(test->lhs) &&
          b.isEqual(bound, test->isGreater ? b.number(0) : extent))
        return true;
  return false;
}

Lifted Domain::liftResult(Value scalar) {
  SmallVector<cf::AssertOp> assertions;
  body->walk([&](cf::AssertOp op) { assertions.push_back(op); });
  Lifted result = lift(scalar);
  for (cf::AssertOp assertion : assertions) {
    Value holds = assertion.getArg();
    if (evaluate(holds) == b.number(-1) || isBoundsTest(assertion))
      continue;
    if (Value guard = getGuard(assertion))
      holds = scalars.apply<arith::OrIOp>(holds, scalars.negate(guard));
    Lifted condition = lift(holds);
    Labels labels = listLoops(result.loops | condition.loops);
    Value source = arrange(result, labels);
    result = {AssertOp::create(b, source.getType(), source,
                               arrange(condition, labels), assertion.getMsg()),
              result.loops | condition.loops};
  }
  return result;
}

Value Domain::arrange(Lifted lifted, ArrayRef<int64_t> labels) {
  return relabel(lifted.value, listLoops(lifted.loops), labels);
}

Value Domain::relabel(Value tensor, Labels from, ArrayRef<int64_t> to) {
  Shape shape, known = isTensor(tensor) ? b.getShape(tensor) : Shape();
  SmallVector<int64_t> order, added;
  for (auto [axis, loop] : llvm::enumerate(to)) {
    const int64_t *found = llvm::find(from, loop);
    if (found != from.end()) {
      order.push_back(found - from.begin());
      shape.push_back(known[order.back()]);
    } else {
      added.push_back(axis);
      shape.push_back(loop == kNoLoop ? b.number(1) : extents[loop]);
    }
  }
  if (!isTensor(tensor))
    return b.full(tensor, shape);
  return b.stretch(b.permute(tensor, order), added, shape);
}

Value Domain::generate(Value scalar) {
  return arrange(liftResult(scalar),
                 llvm::to_vector(llvm::seq<int64_t>(extents.size())));
}
