// Lets a host function give its fusions all their memory.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "Extents.h"
#include "fuser/Analysis/Reads.h"
#include "fuser/Conversion/Outline/Passes.h"
#include "fuser/Dialect/FuserForeignOps.h"
#include "fuser/Dialect/FuserOps.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/IRMapping.h"

namespace mlir::fuser {
#define GEN_PASS_DEF_FUSERBUFFERIZECALLS
#include "fuser/Conversion/Outline/Passes.h.inc"
} // namespace mlir::fuser

using namespace mlir;
using namespace mlir::fuser;

/// Computes a scalar of the callee where it is called.
static Value copyToCaller(OpBuilder &builder, Value scalar, IRMapping &copies) {
  if (!copies.contains(scalar)) {
    for (Value operand : scalar.getDefiningOp()->getOperands())
      copyToCaller(builder, operand, copies);
    builder.clone(*scalar.getDefiningOp(), copies);
  }
  return copies.lookup(scalar);
}

/// The dynamic extents of each result, computed before the call.
static SmallVector<SmallVector<Value>> buildResultSizes(func::CallOp call,
                                                        func::FuncOp fusion) {
  Operation *ret = fusion.front().getTerminator();
  OpBuilder inside(ret), outside(call);
  IRMapping copies;
  copies.map(fusion.getArguments(), call.getOperands());
  Extents extents(fusion);
  SmallVector<SmallVector<Value>> all;
  for (Value result : ret->getOperands()) {
    SmallVector<Value> &sizes = all.emplace_back();
    auto type = cast<ShapedType>(result.getType());
    for (int64_t axis : llvm::seq(type.getRank()))
      if (type.isDynamicDim(axis))
        sizes.push_back(copyToCaller(
            outside, extents.build(inside, call.getLoc(), result, axis),
            copies));
  }
  return all;
}

static void bufferize(func::CallOp call, func::FuncOp fusion) {
  using namespace bufferization;
  SmallVector<SmallVector<Value>> sizes = buildResultSizes(call, fusion);
  eraseDeadScalars(fusion);

  ImplicitLocOpBuilder b(call.getLoc(), call);
  SmallVector<Value> inputs, outputs;
  for (Value input : call.getOperands()) {
    auto type = dyn_cast<TensorType>(input.getType());
    inputs.push_back(
        type ? ToBufferOp::create(b, getMemRefTypeWithFullyDynamicLayout(type),
                                  input, /*read_only=*/true)
             : input);
  }
  for (auto [number, result] : llvm::enumerate(call.getResults())) {
    auto type = cast<RankedTensorType>(result.getType());
    outputs.push_back(
        ToBufferOp::create(b, getMemRefTypeWithStaticIdentityLayout(type),
                           AllocTensorOp::create(b, type, sizes[number])));
    unsigned position = fusion.getNumArguments();
    (void)fusion.insertArgument(position, type, nullptr, call.getLoc());
    fusion.setResultAttr(number, FuserDialect::kAlias,
                         b.getI64IntegerAttr(position));
  }
  CallForeignOp::create(b, call.getCallee(), inputs, outputs, nullptr);
  for (auto [result, output] : llvm::zip_equal(call.getResults(), outputs))
    result.replaceAllUsesWith(ToTensorOp::create(
        b, result.getType(), output, /*restrict=*/true, /*writable=*/true));
  call.erase();
}

/// An assertion's message is constant, so it cannot hold the check's values.
static void lower(CheckOp check) {
  OpBuilder builder(check);
  LaneBuilder b(check.getLoc(), builder);
  Value lhs = check.getLhs(), rhs = check.getRhs();
  Value condition;
  if (check.getRelation() == Relation::MultipleOf) {
    Value divisor = b.apply<arith::MaxSIOp>(rhs, b.integer(rhs.getType(), 1));
    condition = b.apply<arith::AndIOp>(
        b.compare(arith::CmpIPredicate::eq, divisor, rhs),
        b.compare(arith::CmpIPredicate::eq,
                  b.apply<arith::RemSIOp>(lhs, divisor),
                  b.integer(rhs.getType(), 0)));
  } else {
    condition = b.compare(check.getRelation() == Relation::Equal
                              ? arith::CmpIPredicate::eq
                              : arith::CmpIPredicate::sle,
                          lhs, rhs);
  }
  cf::AssertOp::create(b, condition,
                       formatCheckMessage(check.getMessage(), "A", "B"));
  check.erase();
}

static void lower(DimOp dim) {
  OpBuilder b(dim);
  dim.replaceAllUsesWith(b.createOrFold<tensor::DimOp>(
      dim.getLoc(), dim.getSource(), dim.getAxisAttr().getInt()));
  dim.erase();
}

static bool isHost(func::FuncOp function) {
  return function->hasAttr(FuserDialect::kReport) && holdsTensors(function);
}

namespace {

struct BufferizeCalls : fuser::impl::FuserBufferizeCallsBase<BufferizeCalls> {
  void runOnOperation() override {
    SymbolTableCollection tables;
    SymbolUserMap users(tables, getOperation());
    for (auto host : getOperation().getOps<func::FuncOp>()) {
      if (!isHost(host))
        continue;
      host.walk([&](func::CallOp call) {
        auto callee = tables.lookupNearestSymbolFrom<func::FuncOp>(
            call, call.getCalleeAttr());
        if (callee && isOutlined(call, callee) &&
            users.getUsers(callee).size() == 1)
          bufferize(call, callee);
      });
      if (failed(lowerSizeOps(host)))
        return signalPassFailure();
    }
  }

  /// Any other function that is called has become a host function itself.
  static bool isOutlined(func::CallOp call, func::FuncOp callee) {
    return callee.isPrivate() && !callee.isExternal() && !isHost(callee) &&
           isOneFusion(callee) &&
           llvm::all_of(call.getResultTypes(), isKernelTensor) &&
           llvm::any_of(callee.getOps(),
                        [](Operation &op) { return isFusible(&op); });
  }

  static LogicalResult lowerSizeOps(func::FuncOp host) {
    WalkResult walked = host.walk([](Operation *op) -> WalkResult {
      if (auto check = dyn_cast<CheckOp>(op))
        lower(check);
      else if (auto dim = dyn_cast<DimOp>(op))
        lower(dim);
      else if (isa_and_present<FuserDialect>(op->getDialect()) &&
               llvm::any_of(op->getOperands(), isTensor))
        return op->emitOpError("cannot be in a function that stays on tensors");
      return WalkResult::advance();
    });
    return failure(walked.wasInterrupted());
  }
};

} // namespace
