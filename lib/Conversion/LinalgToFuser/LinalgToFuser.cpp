//===- LinalgToFuser.cpp - Linalg into the fuser dialect ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Domain.h"

#include "fuser/Conversion/LinalgToFuser/Passes.h"

#include "mlir/Analysis/TopologicalSortUtils.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Dominance.h"
#include "mlir/IR/Iterators.h"
#include "mlir/IR/Matchers.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Transforms/CSE.h"
#include "llvm/Support/ScopedPrinter.h"

namespace mlir::fuser {
#define GEN_PASS_DEF_CONVERTLINALGTOFUSER
#include "fuser/Conversion/LinalgToFuser/Passes.h.inc"
} // namespace mlir::fuser

using namespace mlir;
using namespace mlir::fuser;
using namespace mlir::fuser::importer;

bool importer::isProducerOp(Operation *op) {
  return llvm::is_contained<StringRef>(
      {"linalg", "tensor", "shape", "stablehlo", "chlo", "tm_tensor"},
      op->getName().getDialectNamespace());
}

static bool holdsIndices(Type type) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  return tensor && tensor.getElementType().isIndex() &&
         tensor.getRank() <= kMaxRank;
}

Value Importer::resolve(Value tensor) {
  if (Value standIn = standIns.lookup(tensor))
    return standIn;
  auto type = dyn_cast<RankedTensorType>(tensor.getType());
  DenseElementsAttr table;
  if (!type || !matchPattern(tensor, m_Constant(&table)))
    return tensor;
  if (holdsIndices(type))
    table = table.mapValues(b.getI64Type(), [](const APInt &x) { return x; });
  if (!isSupportedType(table.getType()))
    return tensor;
  if (table.isSplat())
    return b.full(b.constant(table.getSplatValue<TypedAttr>()),
                  b.getShape(tensor));
  return holdsIndices(type) ? b.constant(table) : tensor;
}

Value Importer::readElement(Value tensor, ValueRange indices) {
  Type type = getElementTypeOrSelf(tensor);
  Domain domain(*this, {});
  Value element = domain.lift(domain.extract(tensor, indices)).value;
  if (!isTensor(element))
    return castScalar(b, element, type);
  element = tensor::ExtractOp::create(b, resolve(tensor), indices);
  onDevice.insert(element);
  return *onDevice.insert(castScalar(b, element, type)).first;
}

Shape Importer::readSizes(Value tensor) {
  Expr count = b.multiply(b.getShape(resolve(tensor)));
  Value list = b.reshape(resolve(tensor), count);
  return llvm::map_to_vector(
      llvm::seq(count.getConstant().value_or(0)), [&](int64_t i) {
        return b.getSize(readElement(list, b.materialize(b.number(i))));
      });
}

LogicalResult Importer::refuse(const Twine &why) {
  reason = why.str();
  return failure();
}

Results Importer::convertOp(Operation *op) {
  auto refuseType = [&](Type type) {
    return refuse("kernels take no " + llvm::to_string(type));
  };
  for (Value operand : op->getOperands())
    if (!isSupportedType(resolve(operand).getType()))
      return refuseType(operand.getType());
  for (Type type : op->getResultTypes())
    if (!isSupportedType(type) && !holdsIndices(type))
      return refuseType(type);

  StringRef dialect = op->getName().getDialectNamespace();
  if (dialect == "linalg")
    return convertLinalgOp(*this, op);
  if (dialect == "tensor")
    return convertTensorOp(*this, op);
  if (dialect == "tm_tensor")
    return convertTMTensorOp(*this, op);
  return isProducerOp(op) ? convertStableHLOOp(*this, op)
                          : convertElementwiseOp(*this, op);
}

void Importer::replace(Operation *op, ArrayRef<Value> values) {
  // What only gives other ops their destination stays, or dies, with them.
  bool isDestination = isa<tensor::EmptyOp, linalg::FillOp>(op);
  bool stays = isDestination;
  for (auto [result, value] : llvm::zip_equal(op->getResults(), values)) {
    if (!value || !isTensor(value)) {
      result.replaceUsesWithIf(value, [](OpOperand &) { return true; });
      continue;
    }
    for (auto [axis, found, wanted] : llvm::enumerate(
             b.getShape(value), cast<ShapedType>(result.getType()).getShape()))
      if (ShapedType::isStatic(wanted))
        b.check(found, Relation::Equal, b.number(wanted),
                "sizes do not match: axis " + Twine(axis) + " of " +
                    op->getName().getStringRef() +
                    " has extent {0}, but {1} is expected");
    standIns[result] = value;
    stays |= holdsIndices(result.getType());
    if (holdsIndices(result.getType()) ||
        (isa<tensor::EmptyOp>(op) && !takesAll))
      continue;
    Value typed = b.retype(value, result.getType());
    if (typed != value)
      standIns[typed] = value;
    result.replaceUsesWithIf(typed, [&](OpOperand &use) {
      auto user = dyn_cast<DestinationStyleOpInterface>(use.getOwner());
      return !isDestination || !user || !user.isDpsInit(&use);
    });
  }
  if (!stays)
    replaced.push_back(op);
}

/// Nothing has verified the result types of an op that is known by name alone.
static bool fitsResults(Operation *op, ArrayRef<Value> values) {
  return llvm::equal(op->getResults(), values, [](Value result, Value value) {
    if (!value || !isTensor(value))
      return true;
    return getRank(result) == getRank(value) &&
           (holdsIndices(result.getType()) ||
            getElementTypeOrSelf(result) == getElementTypeOrSelf(value));
  });
}

static bool isTensorMaths(Operation *op) {
  return isa_and_present<arith::ArithDialect, math::MathDialect>(
             op->getDialect()) &&
         OpTrait::hasElementwiseMappableTraits(op) &&
         llvm::any_of(op->getOperands(), isTensor);
}

void Importer::convertRegion(Region &region) {
  Operation *parent = region.getParentOp();
  bool runsOnHost = isa<func::FuncOp>(parent) ||
                    isa_and_present<scf::SCFDialect>(parent->getDialect());
  for (Block *block : getBlocksSortedByDominance(region)) {
    for (Operation &op : *block) {
      b.moveBefore(&op);
      reason = "there is no conversion for it";
      if (auto assertion = dyn_cast<cf::AssertOp>(op);
          assertion && runsOnHost) {
        convertAssertion(b, assertion.getArg(), assertion.getMsg());
        replaced.push_back(&op);
      } else if (isProducerOp(&op) || isTensorMaths(&op)) {
        Results values = convertOp(&op);
        if (succeeded(values) && !fitsResults(&op, *values))
          values = refuse(kIsMalformed);
        if (succeeded(values))
          replace(&op, *values);
        else if (!isa<tensor::EmptyOp>(op))
          reasons[&op] = reason;
      } else if (isScalarMaths(&op)) {
        if (llvm::any_of(op.getOperands(),
                         [&](Value operand) { return isOnDevice(operand); }))
          onDevice.insert_range(op.getResults());
      } else if (Results written = takesAll && isa<scf::ForOp>(op)
                                       ? convertWritingLoops(*this, &op)
                                       : Results(failure());
                 succeeded(written)) {
        replace(&op, *written);
      } else if (!op.hasTrait<OpTrait::IsIsolatedFromAbove>() &&
                 !isa<gpu::LaunchOp>(op)) {
        for (Region &inner : op.getRegions())
          convertRegion(inner);
      }
    }
  }
}

static void eraseDeadOps(func::FuncOp function) {
  function.walk<WalkOrder::PostOrder, ReverseIterator>([](Operation *op) {
    if (isOpTriviallyDead(op))
      op->erase();
  });
}

SmallVector<std::pair<Operation *, std::string>> Importer::run() {
  func::FuncOp function = sizes.getFunction();
  convertRegion(function.getBody());
  for (Block &block : scratch)
    block.dropAllReferences();
  scratch.clear();
  for (Operation *op : replaced)
    op->dropAllReferences();
  for (Operation *op : replaced)
    op->erase();
  eraseDeadOps(function);

  SmallVector<std::pair<Operation *, std::string>> staying;
  function.walk([&](Operation *op) {
    if (auto found = reasons.find(op); found != reasons.end())
      staying.push_back({op, found->second});
  });
  return staying;
}

namespace {
struct ConvertLinalgToFuserPass
    : fuser::impl::ConvertLinalgToFuserBase<ConvertLinalgToFuserPass> {
  using Base::Base;

  void runOnOperation() override {
    SmallVector<func::FuncOp> functions = prepare(getOperation());
    dropOrphans(getOperation(), [&] {
      for (func::FuncOp function : functions)
        convert(function);
    });
  }

  void convert(func::FuncOp function) {
    for (auto &[op, reason] : Importer(function, contractions).run()) {
      if (strict) {
        emitError(op->getLoc())
            << "'" << op->getName() << "' op cannot be converted: " << reason;
        return signalPassFailure();
      }
      if (explain)
        emitRemark(op->getLoc()) << op->getName() << " stays: " << reason;
    }
    mergeEqualOps(function);
    recognizeComposites(function);
    mergeEqualOps(function);
  }

  static void mergeEqualOps(func::FuncOp function) {
    eraseDeadOps(function);
    IRRewriter rewriter(function.getContext());
    DominanceInfo dominance;
    eliminateCommonSubExpressions(rewriter, dominance, function);
  }
};
} // namespace
