// Brings tensor IR into the form that the other passes read.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "fuser/Transforms/Passes.h"

#include "fuser/Analysis/Reads.h"
#include "fuser/Analysis/SizeAnalysis.h"
#include "fuser/Dialect/FuserOps.h"
#include "fuser/Dialect/FuserScheduleOps.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/Dominance.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/Matchers.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Transforms/CSE.h"

namespace mlir::fuser {
#define GEN_PASS_DEF_FUSERNORMALIZE
#include "fuser/Transforms/Passes.h.inc"
} // namespace mlir::fuser

using namespace mlir;
using namespace mlir::fuser;

bool fuser::isTensorFunction(func::FuncOp function) {
  return function.getBody().hasOneBlock() &&
         function.getOps<KernelOp>().empty() &&
         !function->hasAttr(FuserDialect::kReport);
}

void fuser::eraseDeadOps(Block &block) {
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(block)))
    if (isOpTriviallyDead(&op))
      op.erase();
}

void fuser::mergeEqualOps(func::FuncOp function) {
  IRRewriter rewriter(function.getContext());
  DominanceInfo dominance;
  eliminateCommonSubExpressions(rewriter, dominance, function);
  eraseDeadOps(function.front());
}

//===----------------------------------------------------------------------===//
// Ops
//===----------------------------------------------------------------------===//

static bool isElement(Type type) {
  return isa<Float8E4M3FNType, Float8E5M2Type, Float16Type, BFloat16Type,
             Float32Type, Float64Type>(type) ||
         (type.isSignlessInteger() &&
          llvm::is_contained({1U, 8U, 16U, 32U, 64U},
                             type.getIntOrFloatBitWidth()));
}

/// Whether an op can be part of a kernel, by its types.
static bool hasFusibleTypes(Operation *op) {
  auto isFusible = [](Type type) {
    auto tensor = dyn_cast<RankedTensorType>(type);
    return tensor ? isElement(tensor.getElementType()) && !tensor.getEncoding()
                  : isElement(type) || type.isIndex();
  };
  return llvm::all_of(op->getOperandTypes(), isFusible) &&
         llvm::all_of(op->getResultTypes(), isFusible);
}

static void replace(Operation *op, ValueRange values) {
  for (auto [from, to] : llvm::zip_equal(op->getResults(), values)) {
    Value value = to;
    value.setType(from.getType());
    from.replaceAllUsesWith(value);
  }
  op->erase();
}

/// The op's location without its name, for the helpers made around it.
static Location getUnnamedLoc(Operation *op) {
  auto named = dyn_cast<NameLoc>(op->getLoc());
  return named ? named.getChildLoc() : op->getLoc();
}

static void convertToMap(OpBuilder &builder, Operation *op) {
  MapOp map = createMap(builder, op->getLoc(), op->getOperands(),
                        [&](LaneBuilder &b, ValueRange elements) {
                          Operation *scalar = b.clone(*op);
                          scalar->setOperands(elements);
                          for (Value result : scalar->getResults())
                            result.setType(getElementTypeOrSelf(result));
                          return SmallVector<Value>(scalar->getResults());
                        });
  replace(op, map.getResults());
}

static void expandContiguityCheck(OpBuilder &builder, CheckContiguousOp op) {
  LaneBuilder b(op.getLoc(), builder);
  Value source = op.getSource();
  Type index = b.getIndexType();
  auto dim = [&](int64_t axis) -> Value {
    return DimOp::create(b, index, source, axis);
  };
  Value one = b.integer(index, 1);
  Value count = one;
  for (int64_t axis : op.getOrder())
    count = b.apply<arith::MulIOp>(count, dim(axis));

  // The stride of an axis that is never stepped along does not matter.
  Value dense = one;
  for (int64_t axis : llvm::reverse(op.getOrder())) {
    Value steps = b.compare(arith::CmpIPredicate::sgt,
                            b.apply<arith::MinSIOp>(dim(axis), count), one);
    Value stride =
        b.select(steps, StrideOp::create(b, index, source, axis), dense);
    if (llvm::is_contained(op.getAxes(), axis))
      CheckOp::create(
          b, stride, Relation::Equal, dense,
          "axis " + std::to_string(axis) + " of " + getTensorName(source) +
              " is declared contiguous, but its stride is {0}, not {1}");
    dense = b.apply<arith::MulIOp>(stride, dim(axis));
  }
  op.erase();
}

static bool isNarrowFloat(Value value) {
  auto type = dyn_cast<FloatType>(getElementTypeOrSelf(value));
  return type && type.getWidth() < 32;
}

/// Accumulates narrow floats in f32, and rounds once at the end.
static void widenReduction(OpBuilder &builder, Operation *op) {
  Type wide = builder.getF32Type();
  Location loc = getUnnamedLoc(op);
  for (OpOperand &operand : op->getOpOperands())
    if (isNarrowFloat(operand.get()))
      operand.set(createMap(builder, loc, operand.get(),
                            [&](LaneBuilder &b, ValueRange x) {
                              return SmallVector{
                                  b.convert<arith::ExtFOp>(x[0], wide)};
                            })
                      .getResult(0));
  OpBuilder::InsertionGuard guard(builder);
  builder.setInsertionPointAfter(op);
  for (Value result :
       llvm::make_filter_range(op->getResults(), isNarrowFloat)) {
    auto type = cast<ShapedType>(result.getType());
    result.setType(type.clone(wide));
    MapOp rounded =
        createMap(builder, loc, result, [&](LaneBuilder &b, ValueRange x) {
          return SmallVector{
              b.convert<arith::TruncFOp>(x[0], type.getElementType())};
        });
    result.replaceAllUsesExcept(rounded.getResult(0), rounded);
  }
}

static void mergeInitialState(OpBuilder &builder, WelfordOp op) {
  SmallVector<Value> states(op.getInit());
  llvm::append_range(states, op.getResults());
  op.getInitMutable().clear();
  OpBuilder::InsertionGuard guard(builder);
  builder.setInsertionPointAfter(op);
  MapOp merged = createMap(
      builder, getUnnamedLoc(op), states, [&](LaneBuilder &b, ValueRange x) {
        return op.buildCombine(b, x.take_front(3), x.drop_front(3));
      });
  for (auto [from, to] :
       llvm::zip_equal(op.getResults(), merged.getResults())) {
    to.setType(from.getType());
    from.replaceAllUsesExcept(to, merged);
  }
}

/// What the kernels can compute: the body is copied once for each vector.
static LogicalResult checkBody(Operation *op) {
  for (Region &body : op->getRegions())
    for (Operation &inner : body.getOps())
      if (!isa<YieldOp>(inner) &&
          (!isa<arith::ArithDialect, math::MathDialect>(inner.getDialect()) ||
           llvm::any_of(inner.getResultTypes(), llvm::IsaPred<ShapedType>)))
        return inner.emitOpError("cannot run in a kernel; the body of '")
               << op->getName()
               << "' may hold only arith and math ops on scalars";
  return success();
}

static void normalizeOp(Operation *op) {
  OpBuilder builder(op);
  if (auto check = dyn_cast<CheckContiguousOp>(op)) {
    expandContiguityCheck(builder, check);
    return;
  }
  if (op->getNumResults() == 0 || !isTensor(op->getResult(0)) ||
      !hasFusibleTypes(op))
    return;

  SplatElementsAttr splat;
  if (matchPattern(op, m_Constant(&splat))) {
    Value value = arith::ConstantOp::create(builder, op->getLoc(),
                                            splat.getSplatValue<TypedAttr>());
    replace(op, FullOp::create(builder, op->getLoc(), splat.getType(), value,
                               ValueRange(), splat.getType().getShape())
                    .getResult());
  } else if (OpTrait::hasElementwiseMappableTraits(op) &&
             isa<arith::ArithDialect, math::MathDialect>(op->getDialect())) {
    convertToMap(builder, op);
  } else if (auto welford = dyn_cast<WelfordOp>(op)) {
    widenReduction(builder, op);
    if (!welford.getInit().empty())
      mergeInitialState(builder, welford);
  } else if (auto reduce = dyn_cast<ReduceOp>(op);
             reduce && reduce.getKind() && !reduce.getIdentities()) {
    widenReduction(builder, op);
  }
}

//===----------------------------------------------------------------------===//
// Sizes
//===----------------------------------------------------------------------===//

namespace {

/// Walks a function in order, knowing only what is checked so far.
class CheckWriter : public SizeChecker {
public:
  CheckWriter(SizeAnalysis &analysis, MLIRContext *context)
      : SizeChecker(analysis), analysis(analysis), materializer(analysis),
        b(UnknownLoc::get(context), context) {}

  LogicalResult run(Block &body) {
    for (Operation &op : llvm::make_early_inc_range(body)) {
      b.setInsertionPoint(&op);
      auto dim = dyn_cast<DimOp>(op);
      if (dim && getProducer(dim.getSource())) {
        dim.replaceAllUsesWith(
            materializer.get(b, dim.getLoc(), sizes.get(dim.getResult())));
        continue;
      }
      if (auto kernel = dyn_cast<KernelOp>(op))
        for (StageOp stage : kernel.getOps<StageOp>())
          checkOp(stage.getOp());
      else if (auto tensorOp = dyn_cast<TensorOpInterface>(op))
        checkOp(tensorOp);
      else if (auto ret = dyn_cast<func::ReturnOp>(op))
        checkUpdates(ret);
      else if (auto existing = dyn_cast<CheckOp>(op))
        adopt(existing);
      if (hasFailed)
        return failure();
      analysis.visit(&op);
      if (dim)
        materializer.offer(sizes.get(dim.getResult()), dim);
    }
    return success();
  }

  void check(Expr lhs, Relation relation, Expr rhs,
             const Twine &message) override {
    lhs = analysis.resolve(asSize(lhs));
    rhs = analysis.resolve(asSize(rhs));
    bool isImplied = relation == Relation::Equal ? lhs == rhs
                     : relation == Relation::AtMost
                         ? isAtMost(lhs, rhs)
                         : rhs.getRange().min > 0 && divideExactly(lhs, rhs);
    if (isImplied || hasFailed)
      return;
    // Checks that were hoisted read differently under the ones after them.
    for (CheckOp op : std::exchange(adopted, {}))
      record(op);
    if (!written.insert({lhs, llvm::to_underlying(relation), rhs}).second)
      return;
    rejectIfImpossible(b.getLoc(), lhs, relation, rhs, message.str());
    Value left = materializer.get(b, b.getLoc(), lhs);
    Value right = materializer.get(b, b.getLoc(), rhs);
    analysis.visit(CheckOp::create(b, left, relation, right, message.str()));
  }

private:
  void record(CheckOp op) {
    written.insert({sizes.get(op.getLhs()),
                    llvm::to_underlying(op.getRelation()),
                    sizes.get(op.getRhs())});
  }

  void adopt(CheckOp op) {
    rejectIfImpossible(op.getLoc(), sizes.get(op.getLhs()), op.getRelation(),
                       sizes.get(op.getRhs()), op.getMessage());
    adopted.push_back(op);
  }

  void rejectIfImpossible(Location loc, Expr lhs, Relation relation, Expr rhs,
                          StringRef message) {
    std::optional<int64_t> left = lhs.getConstant();
    std::optional<int64_t> right = rhs.getConstant();
    if (!left || !right || holds(*left, relation, *right))
      return;
    hasFailed = true;
    emitError(loc, formatCheckMessage(message, lhs.str(), rhs.str()));
  }

  static std::string describe(Value tensor, size_t axis,
                              const Twine &fallback) {
    std::string name = getTensorName(tensor);
    return "axis " + std::to_string(axis) + " of " +
           (name.empty() ? fallback.str() : name);
  }

  /// A result must fill the argument that it overwrites, and be the only one.
  void checkUpdates(func::ReturnOp ret) {
    func::FuncOp function = ret.getParentOp();
    DenseSet<Value> overwritten;
    for (auto [number, value] : llvm::enumerate(ret.getOperands())) {
      auto alias = function.getResultAttrOfType<IntegerAttr>(
          number, FuserDialect::kAlias);
      if (!alias || !isTensor(value))
        continue;
      Value argument = function.getArgument(alias.getInt());
      b.setLoc(value.getLoc());
      if (!overwritten.insert(argument).second) {
        hasFailed = true;
        emitError(b.getLoc(), "two results overwrite ")
            << getTensorName(argument);
      }
      for (size_t axis : llvm::seq(sizes.getShape(value).size()))
        check(sizes.getShape(argument)[axis], Relation::Equal,
              sizes.getShape(value)[axis],
              "sizes do not match: " + describe(argument, axis, "an argument") +
                  " has extent {0}, but its new value has {1}");
    }
  }

  void checkOp(TensorOpInterface op) {
    b.setLoc(op.getLoc());
    for (Type type : op->getResultTypes()) {
      if (cast<ShapedType>(type).getRank() > kMaxRank) {
        hasFailed = true;
        op.emitOpError("has a result of rank above the limit of ") << kMaxRank;
      }
    }
    hasFailed |= failed(checkBody(op));
    op.addSizeChecks(*this);

    // Each axis must match the first operand that has it.
    DenseMap<int64_t, std::pair<OpOperand *, size_t>> first;
    for (OpOperand &operand : op->getOpOperands()) {
      if (!isTensor(operand.get()))
        continue;
      auto name = [](OpOperand &of, size_t axis) {
        return describe(of.get(), axis,
                        "operand " + Twine(of.getOperandNumber()));
      };
      for (auto [axis, shared] :
           llvm::enumerate(op.getAxisMap(operand.getOperandNumber(), sizes))) {
        auto [other, otherAxis] =
            first.try_emplace(shared, &operand, axis).first->second;
        Expr expected = sizes.getShape(other->get())[otherAxis];
        Expr found = sizes.getShape(operand.get())[axis];
        if (shared != kNoAxis && expected != found)
          check(expected, Relation::Equal, found,
                "sizes do not match: " + name(*other, otherAxis) +
                    " has extent {0}, but " + name(operand, axis) + " has {1}");
      }
    }

    for (Value result : op->getResults())
      for (auto [axis, size] :
           llvm::enumerate(cast<ShapedType>(result.getType()).getShape()))
        if (Expr extent = sizes.getShape(result)[axis];
            ShapedType::isStatic(size) && !extent.is(size))
          check(extent, Relation::Equal, sizes.getContext().getConstant(size),
                "sizes do not match: " +
                    describe(isa<RetypeOp>(op) ? op->getOperand(0) : result,
                             axis, "the tensor") +
                    " has extent {0}, but {1} is expected");
  }

  SizeAnalysis &analysis;
  SizeMaterializer materializer;
  LaneBuilder b;
  DenseSet<std::tuple<Expr, uint32_t, Expr>> written;
  /// The function's own checks that are not yet in `written`.
  SmallVector<CheckOp> adopted;
  bool hasFailed = false;
};

struct Normalize : fuser::impl::FuserNormalizeBase<Normalize> {
  void runOnOperation() override {
    for (auto function : getOperation().getOps<func::FuncOp>())
      if (failed(normalize(function)))
        return signalPassFailure();
  }
};

} // namespace

LogicalResult fuser::normalize(func::FuncOp function) {
  if (!function.getBody().hasOneBlock() ||
      function->hasAttr(FuserDialect::kReport))
    return success();
  for (Operation &op : llvm::make_early_inc_range(function.front()))
    normalizeOp(&op);
  {
    SizeAnalysis sizes(function, SizeAnalysis::Unvisited());
    if (failed(CheckWriter(sizes, function.getContext()).run(function.front())))
      return failure();
  }
  eraseDeadOps(function.front());
  return success();
}
