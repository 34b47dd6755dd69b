// Rewrites foreign calls as calls of functions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "fuser/Conversion/Outline/Passes.h"

#include "Extents.h"
#include "fuser/Dialect/FuserForeignOps.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

namespace mlir::fuser {
#define GEN_PASS_DEF_FUSERLOWERFOREIGNCALLS
#include "fuser/Conversion/Outline/Passes.h.inc"
} // namespace mlir::fuser

using namespace mlir;
using namespace mlir::fuser;

/// One declaration serves all calls whose tensors have these ranks.
static Type getOpenType(Type type) {
  auto memref = dyn_cast<MemRefType>(type);
  if (!memref)
    return type;
  SmallVector<int64_t> dynamic(memref.getRank(), ShapedType::kDynamic);
  return MemRefType::get(
      dynamic, memref.getElementType(),
      StridedLayoutAttr::get(type.getContext(), ShapedType::kDynamic, dynamic));
}

static func::FuncOp declare(CallForeignOp op, SymbolTable &symbols) {
  Builder b(op);
  auto callee = func::FuncOp::create(
      op.getLoc(), op.getCallee(),
      b.getFunctionType(llvm::map_to_vector(op.getOperandTypes(), getOpenType),
                        {}));
  callee.setPrivate();
  callee->setAttr("llvm.emit_c_interface", b.getUnitAttr());
  symbols.insert(callee);
  return callee;
}

/// Upstream's deallocation would take a result for the caller's to free.
static void dropResults(func::FuncOp fusion, SymbolTable &symbols) {
  auto isUpdate = [&](unsigned number) {
    return fusion.getResultAttr(number, FuserDialect::kAlias) != nullptr;
  };
  if (!fusion || !fusion.isPrivate() || fusion.getNumResults() == 0 ||
      !fusion.getBody().hasOneBlock() ||
      !llvm::all_of(llvm::seq(fusion.getNumResults()), isUpdate))
    return;
  (void)fusion.eraseResults(llvm::BitVector(fusion.getNumResults(), true));
  fusion.front().getTerminator()->setOperands({});
  if (auto next = fusion->getAttrOfType<FlatSymbolRefAttr>("fuser.fallback"))
    dropResults(symbols.lookup<func::FuncOp>(next.getAttr()), symbols);
}

/// One-Shot Bufferize takes the casts off every function's results, and forgets
/// the calls that are on buffers already. So no fallback may end in a cast.
static void narrowResults(func::FuncOp function, SymbolTable &symbols) {
  auto name = function->getAttrOfType<FlatSymbolRefAttr>("fuser.fallback");
  auto fallback = name ? symbols.lookup<func::FuncOp>(name.getAttr()) : nullptr;
  if (!fallback || !fallback.getBody().hasOneBlock())
    return;
  Operation *ret = fallback.front().getTerminator();
  for (OpOperand &result : ret->getOpOperands())
    if (auto cast = result.get().getDefiningOp<memref::CastOp>())
      result.set(cast.getSource());
  fallback.setType(FunctionType::get(fallback.getContext(),
                                     fallback.getArgumentTypes(),
                                     ret->getOperandTypes()));
}

static LogicalResult lower(CallForeignOp op, SymbolTable &symbols) {
  if (op.getOptions() && !op.getOptions()->empty())
    return op.emitOpError("cannot pass its options to a function; make them "
                          "operands, or part of the callee's name");
  Operation *known = symbols.lookup(op.getCallee());
  auto callee = known ? dyn_cast<func::FuncOp>(known) : declare(op, symbols);
  dropResults(callee, symbols);
  auto fits = [](Type given, Type taken) {
    return given == taken || memref::CastOp::areCastCompatible(given, taken);
  };
  if (!callee || callee.getNumResults() != 0 ||
      !llvm::equal(op.getOperandTypes(), callee.getArgumentTypes(), fits))
    return op.emitOpError("cannot call @")
           << op.getCallee()
           << ", which must take its inputs and its outputs, and return "
              "nothing";

  ImplicitLocOpBuilder b(op.getLoc(), op);
  SmallVector<Value> operands;
  for (auto [value, type] :
       llvm::zip_equal(op.getOperands(), callee.getArgumentTypes()))
    operands.push_back(value.getType() == type
                           ? value
                           : memref::CastOp::create(b, type, value));
  func::CallOp::create(b, callee, operands);
  op.erase();
  return success();
}

namespace {

struct LowerForeignCalls
    : fuser::impl::FuserLowerForeignCallsBase<LowerForeignCalls> {
  void runOnOperation() override {
    SymbolTable symbols(getOperation());
    bool hasHost = holdsTensors(getOperation());
    for (auto function :
         llvm::to_vector(getOperation().getOps<func::FuncOp>())) {
      if (function
              .walk([&](CallForeignOp op) {
                return WalkResult(lower(op, symbols));
              })
              .wasInterrupted())
        return signalPassFailure();
      if (hasHost)
        narrowResults(function, symbols);
      if (holdsTensors(function))
        function->removeAttr(FuserDialect::kReport);
    }
  }
};

} // namespace
