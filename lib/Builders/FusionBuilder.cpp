// Keeps the operands of a fusion, and infers the shapes of new ones.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "fuser/Builders/Ops.h"
#include "fuser/Dialect/FuserOps.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/Support/InterleavedRange.h"

namespace mlir::fuser::build {

Value Operand::getValue() const {
  FusionBuilder &b = node->builder;
  b.require(!isComplex(node->dtype),
            "this op is not defined for complex numbers");
  if (b.hasFailed())
    return {};
  if (node->constant)
    return Element(b, Number(*node->constant, node->dtype)).value;
  if (!node->value.getType().isIndex())
    return node->value;
  return b.once("integer", node, 0, [&]() -> Value {
    return arith::IndexCastOp::create(b.ir, b.ir.getI64Type(), node->value);
  });
}

raw_ostream &operator<<(raw_ostream &os, Operand operand) {
  if (!operand->isTensor)
    return os << "a scalar of " << operand->dtype;
  SmallVector<int64_t> shape = operand->shape.getStatic();
  llvm::replace(shape, ShapedType::kDynamic, int64_t(-1));
  return os << (operand->name.empty() ? "a tensor" : operand->name)
            << " of shape " << llvm::interleaved_array(shape);
}

FusionBuilder::FusionBuilder(Location loc, const OpBuilder &at) : ir(loc, at) {
  placeholder = addNode(F32);
  placeholder->isTensor = true;
}

llvm::Error FusionBuilder::takeError() {
  SmallVector<Operation *> checks = std::exchange(newChecks, {});
  if (!hasFailed())
    return llvm::Error::success();
  for (Operation *check : checks)
    check->erase();
  // The memo may hold placeholders.
  memo.clear();
  return llvm::createStringError(std::exchange(error, {}));
}

Operand FusionBuilder::addNode(DataType dtype, Value value,
                               const Shape &shape) {
  bool isTensor = value && isa<TensorType>(value.getType());
  Operand operand(
      &nodes.emplace_back(Node{*this, dtype, isTensor, shape, value}));
  operand->unexpanded = operand;
  if (value)
    nodeOf[value] = operand.getNode();
  return operand;
}

Operand FusionBuilder::wrap(Value value, std::optional<DataType> dtype) {
  Type type = value.getType(), element = getElementTypeOrSelf(type);
  dtype = dtype ? dtype : getDataType(element);
  auto tensor = dyn_cast<RankedTensorType>(type);
  if (!type.isIndex() && (!dtype || (!tensor && type != element)))
    return fail("Fuser has no values of type {0}", type);
  Shape shape;
  for (int64_t size : tensor ? tensor.getShape() : ArrayRef<int64_t>())
    shape.push_back(
        ShapedType::isStatic(size) ? size : createDim(value, shape.getRank()));
  return addNode(dtype.value_or(I64), value, shape);
}

Scalar FusionBuilder::constant(Number number, std::optional<DataType> dtype) {
  if (dtype && isComplex(*dtype))
    return makeComplex(constant(number, getRealType(*dtype)),
                       constant(0, getRealType(*dtype)));
  Operand result = addNode(dtype.value_or(number.dtype));
  result->constant = number.to(result->dtype).value;
  result->isLiteral = !dtype;
  return result;
}

void FusionBuilder::setName(Operand operand, StringRef name) {
  operand->name = name;
  operand->isLiteral = false;
  Value value = operand->value;
  if (!value || (!operand->isTensor && !isa<BlockArgument>(value)) ||
      isa<NameLoc>(value.getLoc()))
    return;
  auto named = NameLoc::get(ir.getStringAttr(name), value.getLoc());
  if (Operation *op = value.getDefiningOp())
    op->setLoc(named);
  else if (isa<FunctionOpInterface>(value.getParentBlock()->getParentOp()))
    llvm::cast<BlockArgument>(value).setLoc(named);
}

int64_t FusionBuilder::getAxis(int64_t dim, int64_t rank) {
  if (!require(dim >= -rank && dim < rank,
               "axis {0} is out of range for a tensor of rank {1}", dim, rank))
    return 0;
  return dim < 0 ? dim + rank : dim;
}

Axes FusionBuilder::getAxes(ArrayRef<int64_t> dims, int64_t rank) {
  Axes axes;
  for (int64_t dim : dims) {
    int64_t axis = getAxis(dim, rank);
    require(!llvm::is_contained(axes, axis), "an axis appears twice in {0}",
            llvm::interleaved_array(dims));
    axes.push_back(axis);
  }
  return axes;
}

void FusionBuilder::buildIsolated(Block &block, function_ref<void()> build) {
  OpBuilder::InsertionGuard guard(ir);
  decltype(memo) outer;
  memo.swap(outer);
  Location loc = ir.getLoc();
  ir.setInsertionPointToEnd(&block);
  build();
  ir.setLoc(loc);
  memo.swap(outer);
}

Operand FusionBuilder::keepChecks(Operand result, Operand source) {
  if (Operation *op = result->value ? result->value.getDefiningOp() : nullptr)
    if (Value value = (source->real ? source->real : source)->value)
      kept[op].push_back(value);
  return result;
}

SmallVector<Type> FusionBuilder::getTypes(ArrayRef<DataType> dtypes,
                                          ArrayRef<int64_t> shape) {
  return llvm::map_to_vector(dtypes, [&](DataType dtype) -> Type {
    return RankedTensorType::get(shape, getType(ir.getContext(), dtype));
  });
}

Tensors FusionBuilder::addResults(Operation *op, ArrayRef<DataType> dtypes,
                                  const Shape &shape) {
  Tensors results;
  for (auto [result, dtype] : llvm::zip_equal(op->getResults(), dtypes))
    results.push_back(addNode(dtype, result, shape));
  return results;
}

/// Shows an op its operands' sizes, each dynamic one as a symbol, and refuses
/// the op if one of its checks fails on constants.
class FusionBuilder::Inference final : public Sizes, public SizeChecker {
public:
  explicit Inference(FusionBuilder &b)
      : SizeChecker(static_cast<Sizes &>(*this)), b(b) {}

  ExprContext &getContext() const override { return context; }
  ArrayRef<Expr> getShape(Value tensor) const override {
    return context.getList(llvm::map_to_vector(
        b.nodeOf.at(tensor)->shape, [&](Size size) { return getExpr(size); }));
  }
  Expr get(OpFoldResult size) const override {
    if (std::optional<int64_t> constant = getConstantIntValue(size))
      return context.getConstant(*constant);
    return getExpr(b.getSize(Operand(b.nodeOf.at(llvm::cast<Value>(size)))));
  }
  void check(Expr lhs, Relation relation, Expr rhs,
             const Twine &message) override {
    std::optional<int64_t> left = lhs.getConstant(), right = rhs.getConstant();
    if (left && right && !holds(*left, relation, *right))
      b.fail("{0}", formatCheckMessage(message.str(), lhs.str(), rhs.str()));
  }

  /// The size that an extent stands for, if the builder has one.
  std::optional<Size> getSize(Expr extent) const {
    if (std::optional<int64_t> constant = extent.getConstant())
      return *constant;
    auto found = sizeOf.find(extent);
    return found == sizeOf.end() ? std::nullopt : std::optional(found->second);
  }

private:
  Expr getExpr(Size size) const {
    if (size.isStatic())
      return context.getConstant(size.value);
    Expr &symbol = symbols[size.node];
    if (!symbol) {
      symbol = context.createSymbol("s", Interval::atLeast(0));
      sizeOf[symbol] = size;
    }
    return symbol;
  }

  FusionBuilder &b;
  mutable ExprContext context;
  mutable DenseMap<Node *, Expr> symbols;
  mutable DenseMap<Expr, Size> sizeOf;
};

Tensors FusionBuilder::inferResults(Operation *op, ArrayRef<DataType> dtypes) {
  auto tensorOp = llvm::cast<TensorOpInterface>(op);
  Inference sizes(*this);
  tensorOp.addSizeChecks(sizes);
  SmallVector<Expr> domain = tensorOp.getDomain(sizes);

  // Where operands share an axis, any of them may know its size.
  auto tensors = llvm::make_filter_range(op->getOpOperands(), [](auto &use) {
    return isa<TensorType>(use.get().getType());
  });
  for (OpOperand &use : llvm::drop_begin(tensors, !tensors.empty())) {
    Operand operand(nodeOf.at(use.get()));
    for (auto [axis, shared, size] :
         llvm::enumerate(tensorOp.getAxisMap(use.getOperandNumber(), sizes),
                         operand->shape)) {
      if (shared == kNoAxis || !size.isStatic())
        continue;
      int64_t known = domain[shared].getConstant().value_or(size.value);
      require(known == size.value, "axis {0} of {1} must have size {2}", axis,
              operand, known);
      domain[shared] = sizes.getContext().getConstant(known);
    }
  }

  SmallVector<Expr> extents;
  SmallVector<int64_t> staticShape;
  for (auto [extent, kind] : llvm::zip_equal(domain, tensorOp.getIterKinds())) {
    if (kind == IterKind::Reduction)
      continue;
    require(extent.getConstant().value_or(0) >= 0,
            "the size of axis {0} does not fit in 64 bits", extents.size());
    extents.push_back(extent);
    staticShape.push_back(extent.getConstant().value_or(ShapedType::kDynamic));
  }
  if (hasFailed()) {
    op->erase();
    return Tensors(dtypes.size(), placeholder);
  }

  for (auto [result, type] :
       llvm::zip_equal(op->getResults(), getTypes(dtypes, staticShape)))
    result.setType(type);
  Shape shape;
  for (Expr extent : extents) {
    std::optional<Size> known = sizes.getSize(extent);
    shape.push_back(known ? *known
                          : createDim(op->getResult(0), shape.getRank()));
  }
  return addResults(op, dtypes, shape);
}

} // namespace mlir::fuser::build
