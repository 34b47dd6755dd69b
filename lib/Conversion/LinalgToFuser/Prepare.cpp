//===- Prepare.cpp - Simplifies a producer's IR before it is converted ----===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Importer.h"

#include "fuser/Dialect/FuserScheduleOps.h"

#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

using namespace mlir;
using namespace mlir::fuser;
using namespace mlir::fuser::importer;

template <typename Op>
static SmallVector<Op> collect(Operation *root) {
  SmallVector<Op> ops;
  root->walk([&](Op op) { ops.push_back(op); });
  return ops;
}

//===----------------------------------------------------------------------===//
// Calls
//===----------------------------------------------------------------------===//

/// MLIR's own search gives up at an unregistered op with a region.
static DenseSet<StringAttr> findNamedSymbols(Operation *root) {
  DenseSet<StringAttr> names;
  AttrTypeWalker walker;
  walker.addWalk(
      [&](FlatSymbolRefAttr symbol) { names.insert(symbol.getAttr()); });
  walker.addWalk(
      [&](SymbolRefAttr symbol) { names.insert(symbol.getLeafReference()); });
  root->walk([&](Operation *op) {
    walker.walk(op->getAttrDictionary());
    if (!op->isRegistered())
      if (Attribute properties = op->getPropertiesAsAttribute())
        walker.walk(properties);
  });
  return names;
}

void importer::dropOrphans(Operation *root, function_ref<void()> change) {
  auto functions = llvm::filter_to_vector(
      collect<func::FuncOp>(root), [&](func::FuncOp function) {
        return function != root && !function.isExternal();
      });
  if (functions.size() < 2)
    return change();
  DenseSet<StringAttr> before = findNamedSymbols(root);
  change();
  DenseSet<StringAttr> after = findNamedSymbols(root);
  for (func::FuncOp function : functions)
    if (function.isPrivate() && before.contains(function.getNameAttr()) &&
        !after.contains(function.getNameAttr()))
      function.erase();
}

/// Whether the function's ops speak of its own arguments or are scheduled.
static bool standsAlone(func::FuncOp function) {
  return function->hasAttr(FuserDialect::kReport) ||
         llvm::any_of(function.getOps(),
                      llvm::IsaPred<KernelOp, StrideOp, CheckContiguousOp,
                                    GuardLayoutOp>);
}

namespace {
/// Unlike upstream's inliner, this one moves ops of any dialect.
struct Inliner {
  void flatten(func::FuncOp function);

  Operation *root;
  SymbolTableCollection symbols{};
  /// For each function that was entered, whether it is done.
  DenseMap<Operation *, bool> isFlat{};
};
} // namespace

void Inliner::flatten(func::FuncOp function) {
  if (!isFlat.try_emplace(function, false).second)
    return;
  for (Operation *call : collect<Operation *>(function)) {
    // A composite is a call with a name.
    StringRef key = isa<func::CallOp>(call) ? "callee" : "decomposition";
    auto name = call->getAttrOfType<FlatSymbolRefAttr>(key);
    if (!name || call->hasAttr("no_inline") ||
        !(isa<func::CallOp>(call) ||
          call->getName().getStringRef() == "stablehlo.composite"))
      continue;
    auto callee = symbols.lookupNearestSymbolFrom<func::FuncOp>(call, name);
    if (!callee || !root->isProperAncestor(callee) ||
        !callee.getBody().hasOneBlock() || callee.getNoInline() ||
        standsAlone(callee) ||
        call->getOperandTypes() != callee.getArgumentTypes() ||
        call->getResultTypes() != callee.getResultTypes())
      continue;
    flatten(callee);
    if (!isFlat[callee])
      continue;
    OpBuilder builder(call);
    IRMapping mapping;
    mapping.map(callee.getArguments(), call->getOperands());
    for (Operation &op : callee.front().without_terminator())
      builder.clone(op, mapping);
    for (auto [result, value] :
         llvm::zip(call->getResults(), callee.front().back().getOperands()))
      result.replaceAllUsesWith(mapping.lookup(value));
    call->erase();
  }
  isFlat[function] = true;
}

//===----------------------------------------------------------------------===//
// Signed and unsigned types
//===----------------------------------------------------------------------===//

static Type getSignless(Type type) {
  auto integer = dyn_cast<IntegerType>(getElementTypeOrSelf(type));
  if (!integer || !isa<IntegerType, RankedTensorType>(type))
    return type;
  Type element = IntegerType::get(type.getContext(), integer.getWidth());
  auto tensor = dyn_cast<RankedTensorType>(type);
  return tensor ? tensor.clone(element) : element;
}

static bool hasSign(Type type) { return getSignless(type) != type; }

/// Whether the op means the same on signless integers.
static bool ignoresSigns(Operation *op) {
  StringRef name = op->getName().getStringRef();
  // An index of 32 bits is out of range wherever its sign would matter.
  if (name == "stablehlo.scatter" || name == "stablehlo.dynamic_gather")
    return op->getNumOperands() < 2 ||
           !(getElementTypeOrSelf(op->getOperand(1)).isUnsignedInteger(8) ||
             getElementTypeOrSelf(op->getOperand(1)).isUnsignedInteger(16));
  return isa<func::ReturnOp, UnrealizedConversionCastOp>(op) ||
         llvm::is_contained<StringRef>({"linalg", "tensor", "scf", "shape"},
                                       op->getName().getDialectNamespace()) ||
         llvm::is_contained<StringRef>(
             {"stablehlo.sort", "stablehlo.return", "stablehlo.reverse",
              "stablehlo.get_dimension_size", "stablehlo.dynamic_reshape",
              "stablehlo.dynamic_broadcast_in_dim", "stablehlo.reduce",
              "stablehlo.reduce_window", "stablehlo.dynamic_slice",
              "stablehlo.dynamic_update_slice", "stablehlo.dynamic_pad"},
             name);
}

/// In `arith` the ops say how an integer is read, so the types need not. The
/// signature keeps the sign as an attribute.
static void dropSigns(func::FuncOp function) {
  SmallVector<Operation *> ops = collect<Operation *>(function);
  for (Operation *op : ops)
    if (!ignoresSigns(op) && (llvm::any_of(op->getOperandTypes(), hasSign) ||
                              llvm::any_of(op->getResultTypes(), hasSign)))
      return;
  auto drop = [](ValueRange values) {
    for (Value value : values)
      value.setType(getSignless(value.getType()));
  };
  for (Operation *op : ops)
    drop(op->getResults());
  function.walk([&](Block *block) { drop(block->getArguments()); });

  auto unit = UnitAttr::get(function.getContext());
  for (auto [number, type] : llvm::enumerate(function.getArgumentTypes()))
    if (hasSign(type) && getElementTypeOrSelf(type).isUnsignedInteger())
      function.setArgAttr(number, FuserDialect::kUnsigned, unit);
  for (auto [number, type] : llvm::enumerate(function.getResultTypes()))
    if (hasSign(type) && getElementTypeOrSelf(type).isUnsignedInteger())
      function.setResultAttr(number, FuserDialect::kUnsigned, unit);
  function.setType(FunctionType::get(
      function.getContext(),
      llvm::map_to_vector(function.getArgumentTypes(), getSignless),
      llvm::map_to_vector(function.getResultTypes(), getSignless)));
}

//===----------------------------------------------------------------------===//
// Affine arithmetic
//===----------------------------------------------------------------------===//

Value importer::expandAffine(LaneBuilder &b, AffineExpr expr, ValueRange dims,
                             ValueRange symbols) {
  if (auto constant = dyn_cast<AffineConstantExpr>(expr))
    return b.integer(b.getIndexType(), constant.getValue());
  if (auto dim = dyn_cast<AffineDimExpr>(expr))
    return dims[dim.getPosition()];
  if (auto symbol = dyn_cast<AffineSymbolExpr>(expr))
    return symbols[symbol.getPosition()];
  auto binary = cast<AffineBinaryOpExpr>(expr);
  Value lhs = expandAffine(b, binary.getLHS(), dims, symbols);
  Value rhs = expandAffine(b, binary.getRHS(), dims, symbols);
  switch (expr.getKind()) {
  case AffineExprKind::Add:
    return b.apply<arith::AddIOp>(lhs, rhs);
  case AffineExprKind::Mul:
    return b.apply<arith::MulIOp>(lhs, rhs);
  case AffineExprKind::FloorDiv:
    return b.apply<arith::FloorDivSIOp>(lhs, rhs);
  case AffineExprKind::CeilDiv:
    return b.apply<arith::CeilDivSIOp>(lhs, rhs);
  default:
    Value rest = b.apply<arith::RemSIOp>(lhs, rhs);
    Value isNegative = b.compare(arith::CmpIPredicate::slt, rest,
                                 b.integer(rest.getType(), 0));
    return b.select(isNegative, b.apply<arith::AddIOp>(rest, rhs), rest);
  }
}

static bool isAffineMaths(Operation *op) {
  return isa<affine::AffineApplyOp, affine::AffineMinOp, affine::AffineMaxOp>(
      op);
}

/// Leaves what affine loops and accesses need to stay affine.
static void expandAffineOp(Operation *op) {
  if (!isAffineMaths(op) || llvm::any_of(op->getUsers(), [](Operation *user) {
        return isa_and_present<affine::AffineDialect>(user->getDialect());
      }))
    return;
  LaneBuilder b(op->getLoc(), op);
  AffineMap map = op->getAttrOfType<AffineMapAttr>("map").getValue();
  Value result;
  for (AffineExpr expr : map.getResults()) {
    Value next =
        expandAffine(b, expr, op->getOperands().take_front(map.getNumDims()),
                     op->getOperands().drop_front(map.getNumDims()));
    result = !result ? next
                     : b.combine(isa<affine::AffineMinOp>(op) ? Combiner::Min
                                                              : Combiner::Max,
                                 result, next);
  }
  op->replaceAllUsesWith(ValueRange(result));
  op->erase();
}

//===----------------------------------------------------------------------===//
// The whole module
//===----------------------------------------------------------------------===//

static bool needsImport(func::FuncOp function) {
  return !function.isExternal() && function.getOps<KernelOp>().empty() &&
         !function->hasAttr(FuserDialect::kReport) &&
         (llvm::any_of(function.getArgumentTypes(), hasSign) ||
          llvm::any_of(function.getResultTypes(), hasSign) ||
          llvm::any_of(collect<Operation *>(function), [](Operation *op) {
            return isProducerOp(op) || isAffineMaths(op) ||
                   isa<cf::AssertOp>(op);
          }));
}

SmallVector<func::FuncOp> importer::prepare(Operation *root) {
  // A function that only orphans call is an orphan once they are flat.
  dropOrphans(root, [&] {
    Inliner inliner{root};
    for (func::FuncOp function : collect<func::FuncOp>(root))
      inliner.flatten(function);
  });

  auto functions =
      llvm::filter_to_vector(collect<func::FuncOp>(root), needsImport);
  if (functions.empty())
    return {};
  DenseSet<StringAttr> named = findNamedSymbols(root);
  FrozenRewritePatternSet onlyFolding;
  for (func::FuncOp function : functions) {
    for (Operation *op : collect<Operation *>(function))
      convertControlFlow(op);
    SmallVector<Operation *> ops = collect<Operation *>(function);
    for (Operation *op : llvm::reverse(ops))
      expandAffineOp(op);
    if (function != root && !named.contains(function.getNameAttr()))
      dropSigns(function);
    // Upstream folds `x ^ x` to a constant, even one of unknown extents.
    function.walk([](arith::XOrIOp op) {
      if (op.getLhs() == op.getRhs())
        IRRewriter(op).replaceOpWithNewOp<arith::SubIOp>(op, op.getLhs(),
                                                         op.getRhs());
    });
    (void)applyPatternsGreedily(
        function.getBody(), onlyFolding,
        GreedyRewriteConfig()
            .setUseTopDownTraversal()
            .setRegionSimplificationLevel(GreedySimplifyRegionLevel::Disabled));
  }
  return functions;
}
