// Where the elements of tensors in global memory lie.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "fuser/Analysis/Storage.h"

#include "fuser/Analysis/Reads.h"
#include "fuser/Dialect/FuserForeignOps.h"
#include "fuser/Dialect/FuserIndexOps.h"
#include "fuser/Dialect/FuserOps.h"
#include "fuser/Dialect/FuserScheduleOps.h"

using namespace mlir;
using namespace mlir::fuser;

Expr Storage::getOffset(ArrayRef<Expr> index, Expr zero) const {
  Expr offset = zero;
  for (int64_t axis : order)
    offset = recombine(offset + index[axis].withoutBounds() * strides[axis]);
  return offset;
}

std::optional<int64_t> Storage::getContiguousAxis() const {
  for (int64_t axis : llvm::reverse(order))
    if (strides[axis].is(1) && !shape[axis].is(1))
      return axis;
  return std::nullopt;
}

/// Returns the attribute `name` of the first function result that is this
/// value.
static Attribute getResultAttr(Value tensor, StringRef name) {
  for (OpOperand &use : tensor.getUses())
    if (auto ret = dyn_cast<func::ReturnOp>(use.getOwner()))
      if (Attribute value =
              ret.getParentOp().getResultAttr(use.getOperandNumber(), name))
        return value;
  return {};
}

/// Returns the stride order of the function result that has this value's
/// memory.
static DenseI64ArrayAttr getResultOrder(Value tensor) {
  for (Operation *user : tensor.getUsers())
    if (auto put = dyn_cast<PutOp>(user); put && put.getDestination() == tensor)
      return getResultOrder(put);
  return dyn_cast_if_present<DenseI64ArrayAttr>(
      getResultAttr(tensor, FuserDialect::kStrideOrder));
}

static constexpr StringLiteral kStrideOrders = "fuser.stride_orders";

ArrayRef<int64_t> fuser::getStrideOrder(OpResult tensor) {
  auto orders = tensor.getOwner()->getAttrOfType<ArrayAttr>(kStrideOrders);
  if (!orders)
    return {};
  return cast<DenseI64ArrayAttr>(orders[tensor.getResultNumber()]);
}

void fuser::setStrideOrder(OpResult tensor, ArrayRef<int64_t> order) {
  if (llvm::is_sorted(order))
    order = {};
  if (order == getStrideOrder(tensor))
    return;
  Operation *op = tensor.getOwner();
  Builder builder(op);
  SmallVector<Attribute> orders;
  for (OpResult result : op->getResults())
    orders.push_back(builder.getDenseI64ArrayAttr(
        result == tensor ? order : getStrideOrder(result)));
  if (order.empty() && llvm::all_equal(orders))
    op->removeAttr(kStrideOrders);
  else
    op->setAttr(kStrideOrders, builder.getArrayAttr(orders));
}

Value fuser::getOverwrittenArgument(Value tensor) {
  auto number = dyn_cast_if_present<IntegerAttr>(
      getResultAttr(tensor, FuserDialect::kAlias));
  if (!number || isa<BlockArgument>(tensor))
    return nullptr;
  return tensor.getParentBlock()->getArgument(number.getInt());
}

Storage fuser::getStorage(Value tensor, const SizeAnalysis &sizes) {
  tensor = getOuterValue(tensor);
  if (auto put = tensor.getDefiningOp<PutOp>())
    return getStorage(put.getDestination(), sizes);
  ArrayRef<Expr> shape = sizes.getShape(tensor);
  auto rank = static_cast<int64_t>(shape.size());
  if (Value argument = getOverwrittenArgument(tensor))
    tensor = argument;

  Layout layout = Layout::rowMajor(rank);
  if (const Layout *guarded = sizes.getGuardedLayout(tensor))
    layout = *guarded;
  else if (isa<BlockArgument>(tensor))
    layout = Layout::unknown(rank, getElementBytes(tensor.getType()));
  else if (auto order = getResultOrder(tensor))
    layout.order.assign(order.asArrayRef());
  else if (auto own = getStrideOrder(cast<OpResult>(tensor)); !own.empty())
    layout.order.assign(own);

  Storage storage{shape, SmallVector<Expr>(rank), llvm::to_vector(layout.order),
                  layout.alignment};
  storage.isWide = layout.wide;
  Expr dense = sizes.getContext().getConstant(1);
  for (int64_t axis : llvm::reverse(layout.order)) {
    int64_t kind = layout.strides[axis];
    storage.isDense &= kind == Layout::kDense;
    if (kind == Layout::kRepeated) {
      storage.strides[axis] = sizes.getContext().getConstant(0);
      continue;
    }
    storage.strides[axis] =
        kind == Layout::kDense ? dense : sizes.getStride(tensor, axis, kind);
    dense = storage.strides[axis] * shape[axis];
  }
  return storage;
}

/// Returns whether every use of `tensor` in its kernel reads it at the point
/// itself.
static bool isReadInPlace(Value tensor, DenseSet<Value> &seen) {
  if (!seen.insert(tensor).second)
    return true;
  return llvm::all_of(tensor.getUsers(), [&](Operation *user) {
    // A reduction has read all of its elements by the time that anything
    // depends on its result.
    if (isa<YieldOp, DimOp, ReductionOpInterface>(user))
      return true;
    return isa<MapOp, CopyOp, RetypeOp>(user) &&
           llvm::all_of(user->getParentOp()->getResults(), [&](Value result) {
             return isReadInPlace(result, seen);
           });
  });
}

/// Returns whether an op is done with its operands' elements when `kernel`
/// starts.
static bool isDoneBefore(Operation *op, KernelOp kernel) {
  if (op->hasTrait<View>())
    return llvm::all_of(op->getUsers(), [&](Operation *user) {
      return isDoneBefore(user, kernel);
    });
  return isa<DimOp, StrideOp, GuardLayoutOp>(op) ||
         (isa<KernelOp, ForeignOp>(op) &&
          op->getBlock() == kernel->getBlock() && op->isBeforeInBlock(kernel));
}

bool fuser::canWriteInPlace(OpResult result) {
  auto kernel = dyn_cast<KernelOp>(result.getOwner());
  Value argument = getOverwrittenArgument(result);
  if (!kernel || !argument)
    return false;
  return llvm::all_of(argument.getUses(), [&](OpOperand &use) {
    Operation *user = use.getOwner();
    if (user != kernel)
      return isDoneBefore(user, kernel);
    DenseSet<Value> seen;
    return isReadInPlace(kernel.getBody().getArgument(use.getOperandNumber()),
                         seen);
  });
}

std::optional<StridedView> fuser::getStridedView(Value tensor,
                                                 const SizeAnalysis &sizes) {
  SmallVector<Expr> variables = createVariables(sizes.getShape(tensor));
  SmallVector<Expr> index = variables;
  for (auto op = tensor.getDefiningOp<TensorOpInterface>();
       op && op->hasTrait<View>();
       op = tensor.getDefiningOp<TensorOpInterface>()) {
    index = op.getAccess(0, index, sizes).indices;
    tensor = op->getOperand(0);
  }

  Expr zero = sizes.getContext().getConstant(0);
  StridedView view{
      tensor, getStorage(tensor, sizes).getOffset(index, zero), {}};
  for (Expr variable : variables) {
    Expr start = view.offset.replace(variable, zero);
    Expr stride =
        variable == zero ? zero : divideExactly(view.offset - start, variable);
    if (!stride || !stride.isInvariant())
      return std::nullopt;
    view.strides.push_back(stride);
    view.offset = start;
  }
  return view;
}
