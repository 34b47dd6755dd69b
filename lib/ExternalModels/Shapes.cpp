// Tells upstream the shapes of the ops' results.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

// `TensorOpInterface` already gives each result's extents in terms of the op's
// operands. Those are translated to affine expressions, which serve both to
// build a size and to bound one. So no op is named here that has the interface.

#include "fuser/Dialect/FuserForeignOps.h"
#include "fuser/Dialect/FuserIndexOps.h"
#include "fuser/Dialect/FuserOps.h"
#include "fuser/Dialect/FuserPieceOps.h"
#include "fuser/ExternalModels/Registration.h"
#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Interfaces/ValueBoundsOpInterface.h"

using namespace mlir;
using namespace mlir::fuser;

namespace {
/// The sizes around one op, with a symbol for each that its operands bring.
class OperandSizes final : public Sizes {
public:
  /// Gives the expression for an index, or for one extent of a tensor.
  using Read = function_ref<AffineExpr(Value, std::optional<int64_t> axis)>;

  explicit OperandSizes(Operation *op) : op(op) {}

  ExprContext &getContext() const override { return context; }
  ArrayRef<Expr> getShape(Value tensor) const override;
  Expr get(OpFoldResult size) const override;

  SmallVector<Expr> getResultShape(Value result) const;
  AffineExpr translate(Expr size, Read read) const;

private:
  Expr createSymbol(Value value, std::optional<int64_t> axis) const;
  AffineExpr translate(const Atom &atom, Read read) const;

  Operation *op;
  mutable ExprContext context;
  mutable DenseMap<Value, ArrayRef<Expr>> known;
  mutable DenseMap<Expr, std::pair<Value, std::optional<int64_t>>> sources;
};
} // namespace

Expr OperandSizes::createSymbol(Value value,
                                std::optional<int64_t> axis) const {
  Expr symbol = context.createSymbol("s" + Twine(sources.size()),
                                     axis ? Interval::atLeast(0) : Interval());
  sources[symbol] = {value, axis};
  return symbol;
}

ArrayRef<Expr> OperandSizes::getShape(Value tensor) const {
  if (auto found = known.find(tensor); found != known.end())
    return found->second;
  SmallVector<Expr> shape;
  for (auto [axis, size] :
       llvm::enumerate(cast<ShapedType>(tensor.getType()).getShape()))
    shape.push_back(ShapedType::isStatic(size) ? context.getConstant(size)
                                               : createSymbol(tensor, axis));
  return known[tensor] = context.getList(shape);
}

Expr OperandSizes::get(OpFoldResult size) const {
  if (std::optional<int64_t> constant = getConstantIntValue(size))
    return context.getConstant(*constant);
  auto value = cast<Value>(size);
  ArrayRef<Expr> &symbol = known[value];
  if (symbol.empty())
    symbol = context.getList(createSymbol(value, std::nullopt));
  return symbol.front();
}

SmallVector<Expr> OperandSizes::getResultShape(Value result) const {
  if (auto foreign = dyn_cast<ForeignOp>(op))
    return llvm::map_to_vector(foreign.getMixedSizes(result),
                               [&](OpFoldResult size) { return get(size); });
  if (auto put = dyn_cast<PutOp>(op))
    return SmallVector<Expr>(getShape(put.getDestination()));
  if (auto whole = dyn_cast<AssembleOp>(op))
    return whole.getShape(*this);
  auto tensorOp = cast<TensorOpInterface>(op);
  SmallVector<Expr> shape;
  for (auto [extent, kind] :
       llvm::zip_equal(tensorOp.getDomain(*this), tensorOp.getIterKinds()))
    if (kind != IterKind::Reduction)
      shape.push_back(extent);
  return shape;
}

AffineExpr OperandSizes::translate(const Atom &atom, Read read) const {
  if (atom.kind == Atom::Symbol)
    return std::apply(read, sources.at(atom.self));
  AffineExpr lhs = translate(atom.lhs, read);
  if (atom.kind == Atom::Quotient)
    return lhs.floorDiv(translate(atom.rhs, read));
  if (atom.kind == Atom::Remainder)
    return lhs % translate(atom.rhs, read);
  assert(atom.kind == Atom::Sum && "the other atoms occur only in indices");
  return lhs;
}

AffineExpr OperandSizes::translate(Expr size, Read read) const {
  AffineExpr sum = getAffineConstantExpr(0, op->getContext());
  for (const Term &term : size.getTerms()) {
    AffineExpr product =
        getAffineConstantExpr(term.coefficient, op->getContext());
    for (const Atom *factor : term.factors)
      product = product * translate(*factor, read);
    sum = sum + product;
  }
  return sum;
}

static Value buildSize(OpBuilder &b, Location loc, const OperandSizes &sizes,
                       Expr size) {
  SmallVector<OpFoldResult> operands;
  AffineExpr formula =
      sizes.translate(size, [&](Value value, std::optional<int64_t> axis) {
        operands.push_back(axis ? tensor::getMixedSize(b, loc, value, *axis)
                                : value);
        return b.getAffineSymbolExpr(operands.size() - 1);
      });
  return getValueOrCreateConstantIndexOp(
      b, loc, affine::makeComposedFoldedAffineApply(b, loc, formula, operands));
}

namespace {
// The second parameter of a model is only what its default methods cast to.
struct ReifiedShapes : ReifyRankedShapedTypeOpInterface::ExternalModel<
                           ReifiedShapes, ReifyRankedShapedTypeOpInterface> {
  LogicalResult reifyResultShapes(Operation *op, OpBuilder &b,
                                  ReifiedRankedShapedTypeDims &shapes) const {
    OperandSizes sizes(op);
    for (Value result : op->getResults()) {
      auto type = cast<ShapedType>(result.getType());
      SmallVector<Expr> extents = sizes.getResultShape(result);
      SmallVector<OpFoldResult> &shape = shapes.emplace_back();
      for (auto [size, extent] : llvm::zip_equal(type.getShape(), extents))
        shape.push_back(ShapedType::isStatic(size)
                            ? OpFoldResult(b.getIndexAttr(size))
                            : buildSize(b, op->getLoc(), sizes, extent));
    }
    return success();
  }
};

struct BoundedShapes
    : ValueBoundsOpInterface::ExternalModel<BoundedShapes,
                                            ValueBoundsOpInterface> {
  void populateBoundsForShapedValueDim(Operation *op, Value result,
                                       int64_t axis,
                                       ValueBoundsConstraintSet &set) const {
    OperandSizes sizes(op);
    AffineExpr extent =
        sizes.translate(sizes.getResultShape(result)[axis],
                        [&](Value value, std::optional<int64_t> axis) {
                          return set.getExpr(value, axis);
                        });
    // The solver takes no product or quotient of two unknowns.
    if (extent.isPureAffine())
      set.bound(result)[axis] == extent;
  }
};

struct BoundedDim : ValueBoundsOpInterface::ExternalModel<BoundedDim, DimOp> {
  void populateBoundsForIndexValue(Operation *op, Value result,
                                   ValueBoundsConstraintSet &set) const {
    auto dim = cast<DimOp>(op);
    set.bound(result) >= 0;
    set.bound(result) ==
        set.getExpr(dim.getSource(), dim.getAxisAttr().getInt());
  }
};
} // namespace

void fuser::registerShapeModels(DialectRegistry &registry) {
  registry.addExtension(+[](MLIRContext *context, FuserDialect *) {
    context->loadDialect<affine::AffineDialect, tensor::TensorDialect>();
    DimOp::attachInterface<BoundedDim>(*context);
    constexpr StringLiteral kOthers[] = {AssembleOp::getOperationName(),
                                         ForeignOp::getOperationName(),
                                         PutOp::getOperationName()};
    for (RegisteredOperationName name : context->getRegisteredOperations())
      if (name.hasInterface<TensorOpInterface>() ||
          llvm::is_contained(kOthers, name.getStringRef()))
        name.attachInterface<ReifiedShapes, BoundedShapes>();
  });
}
