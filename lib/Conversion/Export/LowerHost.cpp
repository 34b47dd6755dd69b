// Rewrites launch plans in upstream dialects alone.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "Conditions.h"
#include "Host.h"
#include "fuser/Conversion/Export/Passes.h"
#include "fuser/Dialect/FuserForeignOps.h"
#include "fuser/Dialect/FuserKernelOps.h"
#include "fuser/Dialect/FuserOps.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/IR/Dominance.h"
#include "mlir/IR/Matchers.h"
#include "mlir/Transforms/CSE.h"
#include "llvm/ADT/TypeSwitch.h"

namespace mlir::fuser {
#define GEN_PASS_DEF_FUSERLOWERHOST
#include "fuser/Conversion/Export/Passes.h.inc"
} // namespace mlir::fuser

using namespace mlir;
using namespace mlir::fuser;

//===----------------------------------------------------------------------===//
// Memory, checks and launches
//===----------------------------------------------------------------------===//

static void addToken(gpu::AsyncOpInterface op) {
  if (op.getAsyncToken())
    return;
  ImplicitLocOpBuilder b(op.getLoc(), op);
  Type token = b.getType<gpu::AsyncTokenType>();
  op.addAsyncDependency(
      gpu::WaitOp::create(b, token, ValueRange()).getAsyncToken());
  SmallVector<Type> types(op->getResultTypes());
  types.push_back(token);
  Operation *async = b.insert(Operation::create(
      op.getLoc(), op->getName(), types, op->getOperands(),
      op->getDiscardableAttrDictionary(), op->getPropertiesStorage()));
  gpu::WaitOp::create(b, Type(), async->getResults().back());
  op->replaceAllUsesWith(async->getResults().drop_back());
  op.erase();
}

void fuser::addTokens(Operation *root) {
  root->walk([](Operation *op) {
    if (isa<gpu::AllocOp, gpu::DeallocOp, gpu::MemsetOp, gpu::MemcpyOp>(op))
      addToken(cast<gpu::AsyncOpInterface>(op));
  });
}

/// Replaces `op` with zeroed words, which are freed as its block ends.
static gpu::DeallocOp replaceWithZeros(ImplicitLocOpBuilder &b, Operation *op,
                                       Value count) {
  auto type = cast<MemRefType>(op->getResult(0).getType());
  Value words = gpu::AllocOp::create(
                    b, type, Type(), ValueRange(),
                    type.hasStaticShape() ? ValueRange() : count, ValueRange())
                    .getMemref();
  gpu::MemsetOp::create(b, Type(), ValueRange(), words,
                        arith::ConstantIntOp::create(b, 0, 32));
  b.setInsertionPoint(op->getBlock()->getTerminator());
  op->replaceAllUsesWith(ValueRange(words));
  op->erase();
  return gpu::DeallocOp::create(b, Type(), ValueRange(), words);
}

/// An assertion's message is constant, so it cannot hold a check's values.
static void buildAssertion(ImplicitLocOpBuilder &b, Value condition,
                           StringRef message) {
  std::string text;
  if (auto file = b.getLoc()->findInstanceOf<FileLineColRange>())
    text = (file.getFilename().getValue() + ":" + Twine(file.getStartLine()) +
            ": ")
               .str();
  while (!message.empty()) {
    if (message.consume_front("{0}")) {
      text += "A";
    } else if (message.consume_front("{1}")) {
      text += "B";
    } else {
      text += message.front();
      message = message.drop_front();
    }
  }
  cf::AssertOp::create(b, condition, text);
}

static void lowerFaultFlag(ImplicitLocOpBuilder &b, FaultFlagOp flag) {
  gpu::DeallocOp end =
      replaceWithZeros(b, flag, arith::ConstantIndexOp::create(b, 1));
  b.setInsertionPoint(end);
  Value copy = memref::AllocaOp::create(b, MemRefType::get(1, b.getI32Type()));
  gpu::MemcpyOp::create(b, Type(), ValueRange(), copy, end.getMemref());
  Value word = memref::LoadOp::create(
      b, copy, arith::ConstantIndexOp::create(b, 0).getResult());
  buildAssertion(b,
                 arith::CmpIOp::create(b, arith::CmpIPredicate::eq, word,
                                       arith::ConstantIntOp::create(b, 0, 32)),
                 "an index was out of range in a gather or scatter");
}

static void skipIfEmpty(ImplicitLocOpBuilder &b, gpu::LaunchFuncOp launch) {
  Value hasWork = arith::ConstantIntOp::create(b, 1, 1);
  for (gpu::KernelDim3 axes :
       {launch.getGridSizeOperandValues(), launch.getBlockSizeOperandValues()})
    for (Value extent : {axes.x, axes.y, axes.z})
      hasWork = b.createOrFold<arith::AndIOp>(
          b.createOrFold<arith::CmpIOp>(
              arith::CmpIPredicate::ne, extent,
              arith::ConstantOp::create(b, b.getZeroAttr(extent.getType()))),
          hasWork);
  if (!matchPattern(hasWork, m_One()))
    launch->moveBefore(
        scf::IfOp::create(b, hasWork, /*withElseRegion=*/false).thenYield());
}

static void lowerOp(Operation *op) {
  ImplicitLocOpBuilder b(op->getLoc(), op);
  TypeSwitch<Operation *>(op)
      .Case([&](CheckOp check) {
        buildAssertion(b, buildCondition(b, check), check.getMessage());
        check.erase();
      })
      .Case([&](AddressOp address) {
        Value bits = arith::IndexCastOp::create(
            b, b.getI64Type(), buildAddress(b, address.getSource()));
        address.replaceAllUsesWith(
            LLVM::IntToPtrOp::create(b, address.getType(), bits).getResult());
        address.erase();
      })
      .Case([&](TicketsOp tickets) {
        replaceWithZeros(b, tickets, tickets.getCount());
      })
      .Case([&](FaultFlagOp flag) { lowerFaultFlag(b, flag); })
      .Case([&](gpu::LaunchFuncOp launch) { skipIfEmpty(b, launch); });
}

//===----------------------------------------------------------------------===//
// Guards
//===----------------------------------------------------------------------===//

/// Moves all that does not lead to a guard behind the guards, and replaces
/// those with one condition. Leaves `b` between the two parts.
static FailureOr<Value> gatherGuards(ImplicitLocOpBuilder &b, Block &body) {
  DenseSet<Operation *> needed;
  Operation *rest = body.getTerminator();
  auto ops =
      llvm::to_vector(llvm::make_pointer_range(body.without_terminator()));
  for (Operation *op : llvm::reverse(ops)) {
    if (!isa<GuardOp, GuardLayoutOp>(op)) {
      if (!needed.contains(op)) {
        op->moveBefore(std::exchange(rest, op));
        continue;
      }
      if (!isMemoryEffectFree(op) || op->getNumRegions() != 0)
        return op->emitOpError("has effects, so no guard may depend on it");
    }
    for (Value operand : op->getOperands())
      needed.insert(operand.getDefiningOp());
  }

  b.setInsertionPoint(rest);
  Value holds = arith::ConstantIntOp::create(b, 1, 1);
  for (Operation *op : ops) {
    if (!isa<GuardOp, GuardLayoutOp>(op))
      continue;
    holds = b.createOrFold<arith::AndIOp>(buildCondition(b, op), holds);
    op->erase();
  }
  return holds;
}

/// The type that keeps what both types say.
static Type join(Type lhs, Type rhs) {
  auto left = dyn_cast<MemRefType>(lhs), right = dyn_cast<MemRefType>(rhs);
  if (lhs == rhs || !left || !right || left.getRank() != right.getRank())
    return lhs;
  SmallVector<int64_t> shape;
  for (auto [a, b] : llvm::zip_equal(left.getShape(), right.getShape()))
    shape.push_back(a == b ? a : ShapedType::kDynamic);
  MemRefLayoutAttrInterface layout;
  if (!left.getLayout().isIdentity() || !right.getLayout().isIdentity())
    layout = StridedLayoutAttr::get(
        lhs.getContext(), ShapedType::kDynamic,
        SmallVector<int64_t>(shape.size(), ShapedType::kDynamic));
  return MemRefType::get(shape, left.getElementType(), layout);
}

static SmallVector<Value> castAll(ImplicitLocOpBuilder &b, ValueRange values,
                                  TypeRange types) {
  SmallVector<Value> results;
  for (auto [value, type] : llvm::zip_equal(values, types))
    results.push_back(value.getType() == type
                          ? value
                          : memref::CastOp::create(b, type, value));
  return results;
}

/// Runs the ops from `b` on if `holds`, and else `fallback`.
static void branchToFallback(ImplicitLocOpBuilder &b, func::FuncOp function,
                             Value holds, func::FuncOp fallback) {
  SmallVector<Type> types;
  for (auto [own, other] :
       llvm::zip_equal(function.getResultTypes(), fallback.getResultTypes()))
    types.push_back(join(own, other));
  function.setType(b.getFunctionType(function.getArgumentTypes(), types));

  Block &body = function.front();
  Operation *exit = body.getTerminator();
  auto branch = scf::IfOp::create(b, types, holds, /*addThenBlock=*/true,
                                  /*addElseBlock=*/true);
  Block *guarded = branch.thenBlock();
  guarded->getOperations().splice(guarded->end(), body.getOperations(),
                                  std::next(branch->getIterator()),
                                  exit->getIterator());
  b.setInsertionPointToEnd(guarded);
  scf::YieldOp::create(b, castAll(b, exit->getOperands(), types));
  exit->setOperands(branch.getResults());

  b.setInsertionPointToEnd(branch.elseBlock());
  auto call = func::CallOp::create(
      b, fallback,
      castAll(b, function.getArguments(), fallback.getArgumentTypes()));
  scf::YieldOp::create(b, castAll(b, call.getResults(), types));
}

static LogicalResult lowerGuards(func::FuncOp function, SymbolTable &symbols) {
  func::FuncOp fallback;
  if (Attribute name = function->getAttr(kFallbackAttrName)) {
    if (auto symbol = dyn_cast<FlatSymbolRefAttr>(name))
      fallback = symbols.lookup<func::FuncOp>(symbol.getAttr());
    if (!fallback || !function->isBeforeInBlock(fallback) ||
        fallback.getNumArguments() != function.getNumArguments() ||
        fallback.getNumResults() != function.getNumResults())
      return function.emitError() << "the fallback " << name
                                  << " must be a later function of this form";
  }

  if (function.getOps<GuardOp>().empty() &&
      function.getOps<GuardLayoutOp>().empty())
    return success();
  ImplicitLocOpBuilder b(function.getLoc(), function.getContext());
  FailureOr<Value> holds = gatherGuards(b, function.front());
  if (failed(holds))
    return failure();
  if (fallback)
    branchToFallback(b, function, *holds, fallback);
  else
    buildAssertion(b, *holds, "the inputs fail the guards of this schedule");
  return success();
}

//===----------------------------------------------------------------------===//
// The pass
//===----------------------------------------------------------------------===//

static DictionaryAttr withoutOurs(DictionaryAttr attributes) {
  return DictionaryAttr::get(
      attributes.getContext(),
      llvm::filter_to_vector(attributes, [](NamedAttribute attribute) {
        return !attribute.getName().strref().starts_with("fuser.");
      }));
}

static void dropAttributes(Operation *op) {
  op->setDiscardableAttrs(withoutOurs(op->getDiscardableAttrDictionary()));
  auto function = dyn_cast<func::FuncOp>(op);
  if (!function)
    return;
  SmallVector<DictionaryAttr> arguments, results;
  function.getAllArgAttrs(arguments);
  function.getAllResultAttrs(results);
  function.setAllArgAttrs(llvm::map_to_vector(arguments, withoutOurs));
  function.setAllResultAttrs(llvm::map_to_vector(results, withoutOurs));
}

/// A host compiler's own functions are left as they are.
static bool isPlan(func::FuncOp function) {
  return function.getBody().hasOneBlock() &&
         (function->hasAttr(FuserDialect::kReport) ||
          llvm::any_of(function.getOps(), [](Operation &op) {
            return isa<CheckOp, GuardOp, GuardLayoutOp, AddressOp, TicketsOp,
                       FaultFlagOp, gpu::AllocOp>(op);
          }));
}

/// Whether an op of a plan has a form that upstream's runtime can run.
static WalkResult checkExportable(Operation *op) {
  if (auto call = dyn_cast<CallForeignOp>(op))
    return emitError(call.getLoc(), "cannot export the foreign op '")
           << call.getCallee()
           << "': it needs --fuser-lower-foreign-calls, which has no "
              "asynchronous form";
  if (isa_and_present<FuserDialect>(op->getDialect()) &&
      llvm::any_of(op->getOperandTypes(), llvm::IsaPred<TensorType>))
    return op->emitOpError("is on tensors; run --convert-fuser-to-gpu first");
  auto launch = dyn_cast<gpu::LaunchFuncOp>(op);
  if (launch && launch->hasAttr(FuserDialect::kCooperative))
    return emitError(launch.getLoc(),
                     "gpu.launch_func cannot be cooperative; run "
                     "--fuser-cut-barriers before --convert-fuser-to-gpu");
  if (launch && launch.hasClusterSize() &&
      getConstantIntValue(launch.getClusterSizeX()) > kMaxPortableCluster)
    return emitError(launch.getLoc(), "upstream's runtime cannot launch "
                                      "clusters of more than ")
           << kMaxPortableCluster
           << " blocks; run --fuser-add-fallback after --fuser-set-device";
  return success();
}

static LogicalResult lowerPlan(func::FuncOp function, SymbolTable &symbols) {
  if (failed(lowerGuards(function, symbols)))
    return failure();
  function.walk(lowerOp);
  function.walk(protectDivision);
  addTokens(function);
  IRRewriter rewriter(function.getContext());
  DominanceInfo dominance;
  eliminateCommonSubExpressions(rewriter, dominance, function);
  return success();
}

/// Upstream's runtime has the driver compile PTX at the level that its object
/// names, and else without any optimization.
static void askForOptimization(gpu::BinaryOp binary) {
  // The driver's highest level, and its default.
  constexpr int32_t kLevel = 4;
  Builder b(binary);
  SmallVector<Attribute> objects;
  for (auto object : binary.getObjects().getAsRange<gpu::ObjectAttr>()) {
    NamedAttrList properties(object.getProperties());
    if (object.getFormat() == gpu::CompilationTarget::Assembly &&
        !properties.get("O")) {
      properties.set("O", b.getI32IntegerAttr(kLevel));
      object = gpu::ObjectAttr::get(
          object.getTarget(), object.getFormat(), object.getObject(),
          properties.getDictionary(b.getContext()), object.getKernels());
    }
    objects.push_back(object);
  }
  binary.setObjectsAttr(b.getArrayAttr(objects));
}

namespace {
struct LowerHostPass : fuser::impl::FuserLowerHostBase<LowerHostPass> {
  using Base::Base;

  void runOnOperation() override {
    if (failed(lower(getOperation())))
      signalPassFailure();
  }

  LogicalResult lower(ModuleOp module) {
    SymbolTable symbols(module);
    auto plans = llvm::filter_to_vector(module.getOps<func::FuncOp>(), isPlan);
    for (func::FuncOp function : plans)
      if (function.walk(checkExportable).wasInterrupted())
        return failure();
    if (async && failed(makeAsync(plans, symbols)))
      return failure();
    // A fallback follows its function, and its result types must be final.
    for (func::FuncOp function : llvm::reverse(plans))
      if (failed(lowerPlan(function, symbols)))
        return failure();
    module.walk(dropAttributes);
    llvm::for_each(module.getOps<gpu::BinaryOp>(), askForOptimization);
    return lowerConstants(module, symbols);
  }
};
} // namespace
