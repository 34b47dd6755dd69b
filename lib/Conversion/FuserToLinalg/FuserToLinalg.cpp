//===- FuserToLinalg.cpp - The fuser dialect into linalg ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// An op's interface gives its domain, its accesses and its scalar code, which
// is all that a `linalg.generic` needs. So only the ordered ops are named here.
//
//===----------------------------------------------------------------------===//

#include "LinalgBuilder.h"

#include "fuser/Conversion/FuserToLinalg/Passes.h"
#include "fuser/Dialect/FuserForeignOps.h"
#include "fuser/Dialect/FuserOps.h"
#include "fuser/Dialect/FuserOrderOps.h"
#include "fuser/Dialect/FuserScheduleOps.h"
#include "fuser/Dialect/FuserSearchOps.h"

#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/Iterators.h"
#include "mlir/Interfaces/FunctionInterfaces.h"

namespace mlir::fuser {
#define GEN_PASS_DEF_CONVERTFUSERTOLINALG
#include "fuser/Conversion/FuserToLinalg/Passes.h.inc"
} // namespace mlir::fuser

using namespace mlir;
using namespace mlir::fuser;

static bool isTensor(Value value) { return isa<TensorType>(value.getType()); }

//===----------------------------------------------------------------------===//
// Tensor ops
//===----------------------------------------------------------------------===//

namespace {

struct Asserter final : SizeChecker {
  explicit Asserter(LinalgBuilder &b) : SizeChecker(b), b(b) {}

  void check(Expr lhs, Relation relation, Expr rhs,
             const Twine &message) override {
    if (relation != Relation::Equal || lhs != rhs)
      b.emitCheck(b.emit(lhs), relation, b.emit(rhs), message.str());
  }

  LinalgBuilder &b;
};

/// Reads an operand through an indexing map where one can say the access, and
/// with `tensor.extract` where none can.
class Elements final : public ElementBuilder {
public:
  Elements(LinalgBuilder &b, TensorOpInterface op, ArrayRef<Expr> point);

  void enterBody(ValueRange indices, ValueRange elements);

  Value read(unsigned operand) override;
  Value exists(unsigned operand) override;
  Value readAt(unsigned operand, int64_t axis, Value position) override;
  Value reduceAt(unsigned operand, int64_t axis, Value begin, Value end,
                 Combiner kind) override;
  Value getIndex(Expr index, Type type) override {
    return b.resize(b.emit(index), type);
  }
  void require(Value condition, StringRef message) override {
    cf::AssertOp::create(b, condition, message);
  }
  void print(StringRef label, Value value) override;

  SmallVector<Value> inputs;
  SmallVector<AffineMap> maps;

private:
  Value extractAt(unsigned operand, int64_t axis, Value position);

  LinalgBuilder &b;
  Operation *op;
  SmallVector<Access> accesses;
  /// For each operand, its place among the inputs, if it is one.
  SmallVector<std::optional<size_t>> places;
  ValueRange elements;
};

} // namespace

static AffineMap toAffineMap(const Access &access, ArrayRef<Expr> point,
                             MLIRContext *context) {
  SmallVector<AffineExpr> results;
  for (Expr index : access.indices) {
    const Expr *loop = llvm::find(point, index);
    if (!access.conditions.empty() || (loop == point.end() && !index.is(0)))
      return {};
    results.push_back(index.is(0)
                          ? getAffineConstantExpr(0, context)
                          : getAffineDimExpr(loop - point.begin(), context));
  }
  return AffineMap::get(point.size(), 0, results, context);
}

/// Linalg takes a loop's extent from any operand that the loop indexes, so the
/// two must agree. A leading slice reads at the loop's index too, and does not.
static bool isCovered(AffineMap map, ArrayRef<int64_t> axisMap,
                      ArrayRef<Expr> shape) {
  for (auto [index, axis, extent] :
       llvm::zip_equal(map.getResults(), axisMap, shape))
    if (isa<AffineDimExpr>(index) ? axis == kNoAxis : !extent.is(1))
      return false;
  return true;
}

Elements::Elements(LinalgBuilder &b, TensorOpInterface op, ArrayRef<Expr> point)
    : ElementBuilder(b, b, point), b(b), op(op), accesses(op->getNumOperands()),
      places(op->getNumOperands()) {
  for (auto [number, operand] : llvm::enumerate(op->getOperands())) {
    if (!isTensor(operand))
      continue;
    accesses[number] = op.getAccess(number, point, b);
    AffineMap map = toAffineMap(accesses[number], point, op.getContext());
    if (!map || !isCovered(map, op.getAxisMap(number, b), b.getShape(operand)))
      continue;
    places[number] = inputs.size();
    inputs.push_back(operand);
    maps.push_back(map);
  }
}

void Elements::enterBody(ValueRange indices, ValueRange elements) {
  for (auto [variable, index] : llvm::zip_equal(point, indices))
    b.bind(variable, index);
  this->elements = elements;
}

Value Elements::exists(unsigned operand) {
  Value all;
  for (auto [index, extent] : accesses[operand].conditions)
    all = b.both(all, b.isWithin(b.emit(index), b.emit(extent)));
  return all;
}

Value Elements::read(unsigned operand) {
  Value source = op->getOperand(operand);
  if (!isTensor(source))
    return source;
  if (places[operand])
    return elements[*places[operand]];
  return b.ifOrZero(exists(operand), getElementTypeOrSelf(source), [&] {
    return tensor::ExtractOp::create(
        b, source,
        llvm::map_to_vector(accesses[operand].indices,
                            [&](Expr index) { return b.emit(index); }));
  });
}

Value Elements::readAt(unsigned operand, int64_t axis, Value position) {
  Value source = op->getOperand(operand);
  position = b.resize(position, b.getIndexType());
  cf::AssertOp::create(b,
                       b.isWithin(position, b.emit(b.getShape(source)[axis])),
                       "a gather's index is out of range");
  return extractAt(operand, axis, position);
}

Value Elements::reduceAt(unsigned operand, int64_t axis, Value begin, Value end,
                         Combiner kind) {
  Value source = op->getOperand(operand);
  Type index = b.getIndexType();
  begin = b.combine(Combiner::Max, b.resize(begin, index), b.index(0));
  end = b.combine(Combiner::Min, b.resize(end, index),
                  b.emit(b.getShape(source)[axis]));
  Value identity = b.constant(getIdentity(kind, getElementTypeOrSelf(source)));
  auto loop = scf::ForOp::create(b, begin, end, b.index(1), identity);
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointToStart(loop.getBody());
  Value element = extractAt(operand, axis, loop.getInductionVar());
  scf::YieldOp::create(b, b.combine(kind, loop.getRegionIterArg(0), element));
  return loop.getResult(0);
}

Value Elements::extractAt(unsigned operand, int64_t axis, Value position) {
  Value source = op->getOperand(operand);
  SmallVector<Value> indices;
  for (auto [other, index] : llvm::enumerate(accesses[operand].indices))
    indices.push_back(static_cast<int64_t>(other) == axis ? position
                                                          : b.emit(index));
  return tensor::ExtractOp::create(b, source, indices);
}

void Elements::print(StringRef label, Value value) {
  auto printText = [&](StringRef text) { vector::PrintOp::create(b, text); };
  printText((label + "[").str());
  for (auto [axis, index] : llvm::enumerate(point)) {
    if (axis)
      printText(", ");
    vector::PrintOp::create(b, b.emit(index),
                            vector::PrintPunctuation::NoPunctuation);
  }
  printText("] = ");
  vector::PrintOp::create(b, value);
}

static void emitChecks(LinalgBuilder &b, TensorOpInterface op) {
  Asserter asserter(b);
  op.addSizeChecks(asserter);
  SmallVector<Expr> domain = op.getDomain(b);
  for (auto [number, operand] : llvm::enumerate(op->getOperands()))
    if (isTensor(operand))
      for (auto [axis, extent] :
           llvm::zip_equal(op.getAxisMap(number, b), b.getShape(operand)))
        if (axis != kNoAxis)
          asserter.check(extent, Relation::Equal, domain[axis],
                         "the operands of " + op->getName().getStringRef() +
                             " differ on axis " + Twine(axis));
}

static SmallVector<Value> convertToGeneric(LinalgBuilder &b,
                                           TensorOpInterface op) {
  SmallVector<Expr> point, shape;
  SmallVector<AffineExpr> kept;
  SmallVector<utils::IteratorType> iterators;
  for (auto [axis, kind, extent] :
       llvm::enumerate(op.getIterKinds(), op.getDomain(b))) {
    point.push_back(b.getContext().createVariable("i" + Twine(axis), Expr()));
    b.getContext().assumeRange(point.back(), Interval::atLeast(0));
    bool isKept = kind != IterKind::Reduction;
    iterators.push_back(isKept ? utils::IteratorType::parallel
                               : utils::IteratorType::reduction);
    if (isKept) {
      shape.push_back(extent);
      kept.push_back(b.getAffineDimExpr(axis));
    }
  }

  Elements elements(b, op, point);
  auto inits = llvm::map_to_vector(op->getResultTypes(), [&](Type type) {
    return b.createEmpty(type, shape);
  });
  SmallVector<AffineMap> maps = elements.maps;
  maps.append(inits.size(),
              AffineMap::get(point.size(), 0, kept, op.getContext()));

  auto reduction = dyn_cast<ReductionOpInterface>(op.getOperation());
  if (!reduction)
    return b.createGeneric(elements.inputs, inits, maps, iterators,
                           [&](ValueRange indices, ValueRange arguments) {
                             elements.enterBody(indices, arguments);
                             return op.buildElements(elements);
                           });

  for (auto [init, identity] :
       llvm::zip_equal(inits, reduction.getIdentity(b.getI64Type())))
    init = linalg::FillOp::create(b, b.constant(identity), init).getResult(0);
  unsigned numInputs = op->getNumOperands();
  if (auto welford = dyn_cast<WelfordOp>(op.getOperation())) {
    numInputs = welford.getInputs().size();
    llvm::copy(welford.getInit(), inits.begin());
  }
  return b.createGeneric(elements.inputs, inits, maps, iterators,
                         [&](ValueRange indices, ValueRange arguments) {
                           elements.enterBody(indices, arguments);
                           Item item;
                           for (unsigned operand : llvm::seq(numInputs))
                             item.inputs.push_back(elements.read(operand));
                           return reduction.buildCombine(
                               b, arguments.take_back(inits.size()),
                               reduction.buildStates(b, item, b.getI64Type()));
                         });
}

static void convertTensorOp(TensorOpInterface op) {
  LinalgBuilder b(op);
  emitChecks(b, op);
  std::optional<int64_t> axis = getOrderedAxis(op);
  SmallVector<Value> values =
      axis ? convertOrderedOp(b, op, *axis) : convertToGeneric(b, op);
  for (auto [result, value] : llvm::zip_equal(op->getResults(), values))
    result.replaceAllUsesWith(b.castTo(value, result.getType()));
  op->erase();
}

//===----------------------------------------------------------------------===//
// The rest of the dialect
//===----------------------------------------------------------------------===//

/// Replaces a kernel or a stage with its body.
static void dissolve(Operation *op, ValueRange arguments) {
  Block &body = op->getRegion(0).front();
  LinalgBuilder b(op);
  for (auto [inner, outer] : llvm::zip_equal(body.getArguments(), arguments))
    inner.replaceAllUsesWith(b.castTo(outer, inner.getType()));
  Operation *yield = body.getTerminator();
  op->getBlock()->getOperations().splice(op->getIterator(),
                                         body.getOperations(), body.begin(),
                                         yield->getIterator());
  for (auto [result, value] :
       llvm::zip_equal(op->getResults(), yield->getOperands()))
    result.replaceAllUsesWith(b.castTo(value, result.getType()));
  op->erase();
}

/// Erases the checks and guards that read a stride: a tensor value has none.
static LogicalResult eraseStride(StrideOp stride) {
  SetVector<Operation *> users;
  users.insert(stride);
  for (size_t i = 0; i < users.size(); ++i) {
    Operation *user = users[i];
    if (!isa<StrideOp, CheckOp, GuardOp>(user) &&
        !isa<arith::ArithDialect>(user->getDialect()))
      return stride.emitError("linalg has no strides, but ")
             << user->getName() << " depends on this one";
    users.insert_range(user->getUsers());
  }
  for (Operation *user : users)
    user->dropAllReferences();
  for (Operation *user : users)
    user->erase();
  return success();
}

static LogicalResult convertOp(Operation *op) {
  if (isa<SearchOp>(op))
    return op->emitOpError("has no linalg form; sort the keys instead");
  LinalgBuilder b(op);
  // It is converted with the op that reads it.
  if (isa<PlaceOp>(op))
    return success();
  if (auto tensorOp = dyn_cast<TensorOpInterface>(op)) {
    convertTensorOp(tensorOp);
    return success();
  }
  if (auto dim = dyn_cast<DimOp>(op))
    dim.replaceAllUsesWith(
        b.createOrFold<tensor::DimOp>(dim.getSource(), dim.getAxis()));
  else if (auto put = dyn_cast<PutOp>(op))
    put.replaceAllUsesWith(convertPut(b, put));
  else if (auto check = dyn_cast<CheckOp>(op))
    b.emitCheck(check.getLhs(), check.getRelation(), check.getRhs(),
                check.getMessage());
  else if (auto foreign = dyn_cast<ForeignOp>(op))
    return op->emitOpError("has no linalg form: only the caller knows what '")
           << foreign.getCallee() << "' computes";
  else if (!isa<GuardOp, GuardLayoutOp, CheckContiguousOp>(op))
    return op->emitOpError(
        "has no linalg form; convert before lowering to loops");
  op->erase();
  return success();
}

static bool isOurs(NamedAttribute attribute) {
  return isa_and_present<FuserDialect>(attribute.getNameDialect());
}

static void dropAttributes(Operation *op) {
  for (NamedAttribute attribute : llvm::to_vector(op->getDiscardableAttrs()))
    if (isOurs(attribute))
      op->removeDiscardableAttr(attribute.getName());
  auto function = dyn_cast<FunctionOpInterface>(op);
  if (!function)
    return;
  auto without = [](ArrayRef<NamedAttribute> attributes) {
    return llvm::filter_to_vector(attributes, std::not_fn(isOurs));
  };
  for (unsigned i : llvm::seq(function.getNumArguments()))
    function.setArgAttrs(i, without(function.getArgAttrs(i)));
  for (unsigned i : llvm::seq(function.getNumResults()))
    function.setResultAttrs(i, without(function.getResultAttrs(i)));
}

template <typename Op>
static SmallVector<Op> collect(Operation *root) {
  SmallVector<Op> ops;
  root->walk([&](Op op) { ops.push_back(op); });
  return ops;
}

LogicalResult fuser::convertToLinalg(Operation *root) {
  for (StageOp stage : collect<StageOp>(root)) {
    if (!stage.getPartials().empty())
      return stage.emitOpError("holds partial results, which depend on its "
                               "schedule; convert to linalg before scheduling");
    dissolve(stage, {});
  }
  for (KernelOp kernel : collect<KernelOp>(root))
    dissolve(kernel, kernel.getInputs());
  for (StrideOp stride : collect<StrideOp>(root))
    if (failed(eraseStride(stride)))
      return failure();

  SmallVector<Operation *> ops;
  root->walk<WalkOrder::PreOrder>([&](Operation *op) {
    dropAttributes(op);
    if (!isa_and_present<FuserDialect>(op->getDialect()))
      return WalkResult::advance();
    ops.push_back(op);
    return WalkResult::skip();
  });
  for (Operation *op : ops)
    if (failed(convertOp(op)))
      return failure();

  // The builders leave indices and constants that turn out not to be needed.
  root->walk<WalkOrder::PostOrder, ReverseIterator>([&](Operation *op) {
    if (op != root && op->getNumResults() && isOpTriviallyDead(op))
      op->erase();
  });
  return success();
}

namespace {
struct ConvertFuserToLinalgPass
    : fuser::impl::ConvertFuserToLinalgBase<ConvertFuserToLinalgPass> {
  void runOnOperation() override {
    if (failed(convertToLinalg(getOperation())))
      signalPassFailure();
  }
};
} // namespace
