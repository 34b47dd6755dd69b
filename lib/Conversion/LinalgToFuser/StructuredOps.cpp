//===- StructuredOps.cpp - Converts linalg's structured ops ---------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Linalg broadcasts and transposes through indexing maps, and fuser through
// ops. So each operand is first brought to the shape of the loop domain. The
// body then becomes a `fuser.map`, followed by a `fuser.reduce` where it
// accumulates, and each result is brought to the shape of its destination.
//
//===----------------------------------------------------------------------===//

#include "StructuredOps.h"

#include "TensorBuilder.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/Matchers.h"
#include "llvm/ADT/SetVector.h"

using namespace mlir;
using namespace mlir::fuser;
using linalg::LinalgOp;

//===----------------------------------------------------------------------===//
// Analysis
//===----------------------------------------------------------------------===//

namespace {
/// What some scalars of a body are computed from.
struct Slice {
  /// Ops that a map can hold, each after those that it uses.
  SmallVector<Operation *> ops;
  /// The rest: arguments, indices, extracted elements and outside values.
  SetVector<Value> leaves;
};

/// A result that is `combiner(accumulator, term)` at each step.
struct Accumulation {
  StringRef combiner;
  Value term;
};
} // namespace

static bool isScalarMaths(Operation *op) {
  return isa_and_present<arith::ArithDialect, math::MathDialect>(
             op->getDialect()) &&
         (op->hasTrait<OpTrait::Elementwise>() || isa<arith::ConstantOp>(op));
}

/// With `throughExtracts`, the indices of a `tensor.extract` are followed too.
static Slice getSlice(LinalgOp op, ValueRange roots,
                      bool throughExtracts = false) {
  Slice slice;
  SetVector<Value> values(llvm::from_range, roots);
  SetVector<Operation *> constants, inside;
  for (size_t i = 0; i < values.size(); ++i) {
    Operation *definition = values[i].getDefiningOp();
    bool isInside = definition && definition->getParentOp() == op;
    if (isa_and_present<arith::ConstantOp>(definition)) {
      constants.insert(definition);
    } else if (isInside && isScalarMaths(definition)) {
      inside.insert(definition);
      values.insert_range(definition->getOperands());
    } else {
      slice.leaves.insert(values[i]);
    }
    if (throughExtracts && isInside && isa<tensor::ExtractOp>(definition))
      values.insert_range(cast<tensor::ExtractOp>(definition).getIndices());
  }
  slice.ops = llvm::to_vector(constants);
  for (Operation &candidate : *op.getBlock())
    if (inside.contains(&candidate))
      slice.ops.push_back(&candidate);
  return slice;
}

static Value getYielded(LinalgOp op, OpResult result) {
  return op.getBlock()->getTerminator()->getOperand(result.getResultNumber());
}

static std::optional<Accumulation> matchAccumulation(LinalgOp op,
                                                     OpResult result) {
  Operation *step = getYielded(op, result).getDefiningOp();
  if (!step || !getIdentityOf(step->getName().getStringRef(),
                              step->getResult(0).getType()))
    return std::nullopt;
  ArrayRef<BlockArgument> accumulators = op.getRegionOutputArgs();
  Value accumulator = accumulators[result.getResultNumber()];
  if (!llvm::is_contained(step->getOperands(), accumulator))
    return std::nullopt;
  Value term = step->getOperand(step->getOperand(0) == accumulator ? 1 : 0);
  Slice slice = getSlice(op, term, /*throughExtracts=*/true);
  if (llvm::any_of(accumulators,
                   [&](Value other) { return slice.leaves.contains(other); }))
    return std::nullopt;
  return Accumulation{step->getName().getStringRef(), term};
}

/// The loops that a map names, in its order. Nothing if one comes twice, or if
/// an index is neither a loop nor a constant.
static std::optional<SmallVector<int64_t>> getLoops(AffineMap map) {
  SmallVector<int64_t> loops;
  for (AffineExpr index : map.getResults()) {
    if (isa<AffineConstantExpr>(index))
      continue;
    auto loop = dyn_cast<AffineDimExpr>(index);
    if (!loop || llvm::is_contained(loops, loop.getPosition()))
      return std::nullopt;
    loops.push_back(loop.getPosition());
  }
  return loops;
}

StringRef fuser::findObstacle(LinalgOp op, bool contractions) {
  if (!op.hasPureTensorSemantics())
    return "it works on buffers";
  if (!llvm::all_of(op->getOperandTypes(), isSupportedType))
    return "an operand's type is not supported";

  for (Operation &inner : op.getBlock()->without_terminator()) {
    if (!isScalarMaths(&inner) &&
        !isa<linalg::IndexOp, tensor::ExtractOp>(inner))
      return "its body has an op that is not scalar maths";
    if (!llvm::all_of(inner.getOperandTypes(), isSupportedType) ||
        !llvm::all_of(inner.getResultTypes(), [](Type type) {
          return isSupportedType(type) && !isa<TensorType>(type);
        }))
      return "its body uses a type that is not supported";
  }

  bool spansDomain = false;
  for (OpOperand &operand : op->getOpOperands()) {
    AffineMap map = op.getMatchingIndexingMap(&operand);
    std::optional<SmallVector<int64_t>> loops = getLoops(map);
    if (!loops)
      return "an indexing map does more than permute and broadcast";
    spansDomain |= loops->size() == op.getNumLoops();
    if (!op.isDpsInit(&operand))
      continue;
    SmallVector<unsigned> parallel;
    op.getParallelDims(parallel);
    if (!std::is_permutation(loops->begin(), loops->end(), parallel.begin(),
                             parallel.end()))
      return "a result is not indexed by exactly the parallel loops";
    for (auto [index, size] :
         llvm::zip_equal(map.getResults(), op.getShape(&operand)))
      if (isa<AffineConstantExpr>(index) && size != 1)
        return "it writes only a part of a result";
  }

  if (op.getNumReductionLoops() == 0)
    return "";
  if (!spansDomain && !contractions)
    return "it reuses its inputs as a matmul does, so it is not memory-bound";
  for (OpResult result : op->getResults())
    if (!result.use_empty() && !matchAccumulation(op, result))
      return "a result is not accumulated by one associative op";
  return "";
}

//===----------------------------------------------------------------------===//
// Conversion
//===----------------------------------------------------------------------===//

namespace {
class Converter {
public:
  explicit Converter(LinalgOp op);
  void run();

private:
  /// The tensor, over the domain, of each of some scalars of the body.
  SmallVector<Value> lift(ValueRange scalars);
  /// A tensor over the domain, or a scalar that is the same everywhere.
  Value liftLeaf(Value leaf);
  Value liftOperand(OpOperand &operand);
  Value liftExtract(tensor::ExtractOp extract);
  /// From the order of the parallel loops to the shape of the destination.
  Value toDestination(Value tensor, OpOperand &init);
  Value accumulate(OpResult result);

  LinalgOp op;
  TensorBuilder b;
  SmallVector<OpFoldResult> domain;
  DenseMap<Value, Value> leaves;
};
} // namespace

Converter::Converter(LinalgOp op) : op(op), b(op) {
  for (auto [loop, size] : llvm::enumerate(op.getStaticLoopRanges())) {
    Value operand;
    unsigned axis = 0;
    (void)op.mapIterationSpaceDimToOperandDim(loop, operand, axis);
    domain.push_back(ShapedType::isStatic(size) ? b.getIndexAttr(size)
                                                : b.getSize(operand, axis));
  }
}

/// The one value in a tensor, if the IR shows that there is only one.
static OpFoldResult getSplat(Value tensor) {
  if (auto fill = tensor.getDefiningOp<linalg::FillOp>();
      fill && fill.value().getType() == getElementTypeOrSelf(tensor))
    return getAsOpFoldResult(fill.value());
  if (SplatElementsAttr splat; matchPattern(tensor, m_Constant(&splat)))
    return splat.getSplatValue<Attribute>();
  return {};
}

Value Converter::liftOperand(OpOperand &operand) {
  Value value = operand.get();
  if (!isa<TensorType>(value.getType()))
    return value;
  if (OpFoldResult splat = getSplat(value))
    return isa<Value>(splat)
               ? cast<Value>(splat)
               : b.constant(cast<TypedAttr>(cast<Attribute>(splat)));

  AffineMap map = op.getMatchingIndexingMap(&operand);
  SmallVector<int64_t> fixed;
  for (auto [axis, index] : llvm::enumerate(map.getResults())) {
    auto constant = dyn_cast<AffineConstantExpr>(index);
    if (!constant)
      continue;
    fixed.push_back(axis);
    if (op.getShape(&operand)[axis] != 1)
      value =
          b.slice(value, fixed.back(), {b.getIndexAttr(constant.getValue())},
                  {b.getIndexAttr(1)}, 1);
  }

  SmallVector<int64_t> loops = *getLoops(map), order, missing;
  for (int64_t loop : llvm::seq<int64_t>(op.getNumLoops())) {
    const int64_t *found = llvm::find(loops, loop);
    if (found == loops.end())
      missing.push_back(loop);
    else
      order.push_back(found - loops.begin());
  }
  return b.stretch(b.permute(b.squeeze(value, fixed), order), missing, domain);
}

/// Gathers from the flattened source, as any of the indices may vary.
Value Converter::liftExtract(tensor::ExtractOp extract) {
  SmallVector<OpFoldResult> sizes = b.getSizes(extract.getTensor());
  Value position = b.full(b.integer(b.getI64Type(), 0), domain);
  for (auto [size, index] :
       llvm::zip_equal(sizes, lift(extract.getIndices()))) {
    Value extent = b.resize(
        getValueOrCreateConstantIndexOp(b, b.getLoc(), size), b.getI64Type());
    position = createMap(b, b.getLoc(), {position, extent, index},
                         [](LaneBuilder &lanes, ValueRange x) {
                           Value row = lanes.apply<arith::MulIOp>(x[0], x[1]);
                           return SmallVector<Value>{
                               lanes.apply<arith::AddIOp>(row, x[2])};
                         })
                   .getResult(0);
  }
  Value source = b.reshape(extract.getTensor(), b.multiply(sizes));
  position = b.reshape(position, b.multiply(domain));
  Type type = cast<ShapedType>(position.getType()).clone(extract.getType());
  return b.reshape(GatherOp::create(b, type, source, position, 0), domain);
}

Value Converter::liftLeaf(Value leaf) {
  if (Value known = leaves.lookup(leaf))
    return known;
  Value lifted = leaf;
  if (leaf.getParentBlock() == op.getBlock()) {
    if (auto argument = dyn_cast<BlockArgument>(leaf))
      lifted = liftOperand(*op.getMatchingOpOperand(argument));
    else if (auto index = leaf.getDefiningOp<linalg::IndexOp>())
      lifted = b.iota(index.getDim(), domain);
    else
      lifted = liftExtract(leaf.getDefiningOp<tensor::ExtractOp>());
  }
  if (lifted.getType().isIndex())
    lifted = b.resize(lifted, b.getI64Type());
  return leaves[leaf] = lifted;
}

/// Copies a slice, with `i64` in place of `index`, which no tensor can hold.
static SmallVector<Value> cloneSlice(LaneBuilder &b, const Slice &slice,
                                     ValueRange leaves, ValueRange roots) {
  auto convert = [&](Type type) -> Type {
    return type.isIndex() ? b.getI64Type() : type;
  };
  IRMapping mapping;
  mapping.map(slice.leaves, leaves);
  for (Operation *op : slice.ops) {
    Value result = op->getResult(0);
    Type type = convert(result.getType());
    if (APInt value;
        result.getType().isIndex() && matchPattern(op, m_ConstantInt(&value))) {
      mapping.map(result, b.integer(type, value.getSExtValue()));
    } else if (isa<arith::IndexCastOp, arith::IndexCastUIOp>(op)) {
      mapping.map(result,
                  convertScalarToDtype(b, op->getLoc(),
                                       mapping.lookup(op->getOperand(0)), type,
                                       isa<arith::IndexCastUIOp>(op)));
    } else {
      for (Value copy : b.clone(*op, mapping)->getResults())
        copy.setType(convert(copy.getType()));
    }
  }
  return llvm::map_to_vector(roots,
                             [&](Value root) { return mapping.lookup(root); });
}

SmallVector<Value> Converter::lift(ValueRange scalars) {
  Slice slice = getSlice(op, scalars);
  SmallVector<Value> inputs = llvm::map_to_vector(
      slice.leaves, [&](Value leaf) { return liftLeaf(leaf); });
  auto isTensor = [](Value value) { return isa<TensorType>(value.getType()); };
  if (!slice.ops.empty() && llvm::any_of(inputs, isTensor))
    return createMap(b, b.getLoc(), inputs,
                     [&](LaneBuilder &lanes, ValueRange elements) {
                       return cloneSlice(lanes, slice, elements, scalars);
                     })
        .getResults();

  // There is nothing to compute, or it is the same for all elements.
  return llvm::map_to_vector(
      cloneSlice(b, slice, inputs, scalars), [&](Value value) {
        return isTensor(value) ? value : b.full(value, domain);
      });
}

Value Converter::toDestination(Value tensor, OpOperand &init) {
  AffineMap map = op.getMatchingIndexingMap(&init);
  SmallVector<int64_t> loops = *getLoops(map), units;
  auto order = llvm::map_to_vector(loops, [&](int64_t loop) -> int64_t {
    return llvm::count_if(loops, [&](int64_t other) { return other < loop; });
  });
  for (auto [axis, index] : llvm::enumerate(map.getResults()))
    if (isa<AffineConstantExpr>(index))
      units.push_back(axis);
  return b.broadcast(b.permute(tensor, order), units);
}

Value Converter::accumulate(OpResult result) {
  auto [combiner, term] = *matchAccumulation(op, result);
  SmallVector<unsigned> loops;
  op.getReductionDims(loops);
  OpOperand &init = *op.getDpsInitOperand(result.getResultNumber());
  Value reduced = toDestination(
      b.reduce(lift(term)[0], SmallVector<int64_t>(loops.begin(), loops.end()),
               combiner),
      init);
  OpFoldResult start = getSplat(init.get());
  if (start == OpFoldResult(getIdentityOf(combiner, term.getType())))
    return reduced;
  if (isa_and_present<Attribute>(start))
    return b.combine(combiner, reduced,
                     b.constant(cast<TypedAttr>(cast<Attribute>(start))));
  return b.combine(combiner, reduced, start ? cast<Value>(start) : init.get());
}

void Converter::run() {
  // Unused results are skipped, such as the indices beside a softmax's maxima.
  auto used = llvm::filter_to_vector(
      op->getOpResults(), [](OpResult result) { return !result.use_empty(); });
  SmallVector<Value> tensors;
  if (op.getNumReductionLoops() == 0)
    tensors = lift(llvm::map_to_vector(
        used, [&](OpResult result) { return getYielded(op, result); }));

  for (auto [i, result] : llvm::enumerate(used)) {
    Value value =
        tensors.empty()
            ? accumulate(result)
            : toDestination(tensors[i],
                            *op.getDpsInitOperand(result.getResultNumber()));
    result.replaceAllUsesWith(b.retype(value, result.getType()));
  }
  op->erase();
}

void fuser::convertStructuredOp(LinalgOp op) { Converter(op).run(); }
