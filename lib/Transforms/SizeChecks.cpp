// Writes down what a function's ops assume of their sizes.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "SizeChecks.h"

#include "fuser/Analysis/Reads.h"
#include "fuser/Analysis/SizeAnalysis.h"
#include "fuser/Dialect/FuserForeignOps.h"
#include "fuser/Dialect/FuserOps.h"
#include "fuser/Dialect/FuserScheduleOps.h"
#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;
using namespace mlir::fuser;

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
      if (dim && isDerived(dim)) {
        dim.replaceAllUsesWith(
            materializer.get(b, dim.getLoc(), sizes.get(dim.getResult())));
        continue;
      }
      if (auto kernel = dyn_cast<KernelOp>(op))
        for (StageOp stage : kernel.getOps<StageOp>())
          checkOp(stage.getOp());
      else if (auto tensorOp = dyn_cast<TensorOpInterface>(op))
        checkOp(tensorOp);
      else if (auto foreign = dyn_cast<ForeignOp>(op))
        checkExtents(foreign);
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
  /// Whether an extent is known without the tensor that it is asked of.
  bool isDerived(DimOp dim) {
    Operation *op = dim.getSource().getDefiningOp();
    return op &&
           (isa<TensorOpInterface, ForeignOp>(op) || analysis.isEarly(dim));
  }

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

  void checkExtents(ForeignOp op) {
    b.setLoc(op.getLoc());
    for (Value size : op.getSizes())
      check(sizes.getContext().getConstant(0), Relation::AtMost,
            sizes.get(size),
            "a result of '" + op.getCallee() + "' has the negative extent {1}");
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

} // namespace

LogicalResult fuser::writeSizeChecks(func::FuncOp function) {
  SizeAnalysis sizes(function, SizeAnalysis::Unvisited());
  return CheckWriter(sizes, function.getContext()).run(function.front());
}
