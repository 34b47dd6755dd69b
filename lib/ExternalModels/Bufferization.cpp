// Lets One-Shot Bufferize lower the ops on tensors.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

// An op reads its operands and gives fresh results, which is all that the
// analysis of the code around it needs to know. The op has no form on buffers
// but a GPU launch, which takes a schedule. So one that is still on tensors
// when its host bufferizes becomes the linalg that has the same meaning.

#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "fuser/Conversion/FuserToLinalg/Passes.h"
#include "fuser/Dialect/FuserIndexOps.h"
#include "fuser/Dialect/FuserOps.h"
#include "fuser/Dialect/FuserScheduleOps.h"
#include "fuser/ExternalModels/Registration.h"
#include "mlir/Dialect/Bufferization/Transforms/OneShotAnalysis.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/IRMapping.h"

using namespace mlir;
using namespace mlir::bufferization;
using namespace mlir::fuser;

static bool isTensor(Type type) { return isa<TensorType>(type); }

/// A result is an allocation of its own.
static MemRefType getResultType(Value result,
                                const BufferizationOptions &options) {
  auto type = cast<TensorType>(result.getType());
  return cast<MemRefType>(getMemRefTypeWithStaticIdentityLayout(
      type, options.defaultMemorySpaceFn(type).value_or(Attribute())));
}

/// Copies `ops` into a region of their own that reads and yields buffers, so
/// that their linalg, which updates some tensors in place, gets an analysis.
static FailureOr<scf::ExecuteRegionOp>
isolate(RewriterBase &rewriter, ArrayRef<Operation *> ops,
        const BufferizationOptions &options, BufferizationState &state) {
  Operation *last = ops.back();
  SmallVector<Type> types;
  for (Value result : last->getResults())
    types.push_back(isTensor(result.getType()) ? getResultType(result, options)
                                               : result.getType());

  llvm::MapVector<Value, Value> buffers;
  for (Operation *op : ops) {
    for (Value operand : op->getOperands()) {
      if (!isTensor(operand.getType()) ||
          llvm::is_contained(ops, operand.getDefiningOp()))
        continue;
      FailureOr<Value> buffer = getBuffer(rewriter, operand, options, state);
      if (failed(buffer))
        return failure();
      buffers[operand] = *buffer;
    }
  }

  // The caller's rewriter would queue these ops, to be bufferized unanalysed.
  ImplicitLocOpBuilder b(last->getLoc(), last);
  auto region = scf::ExecuteRegionOp::create(b, types);
  b.createBlock(&region.getRegion());
  IRMapping mapping;
  for (auto [tensor, buffer] : buffers)
    mapping.map(tensor, ToTensorOp::create(b, tensor.getType(), buffer,
                                           /*restrict=*/true));
  for (Operation *op : ops)
    b.clone(*op, mapping);
  SmallVector<Value> results;
  for (auto [result, type] : llvm::zip_equal(last->getResults(), types)) {
    results.push_back(mapping.lookup(result));
    // Since it may be written, this buffer is never an operand's.
    if (isTensor(result.getType()))
      results.back() = ToBufferOp::create(b, type, results.back());
  }
  scf::YieldOp::create(b, results);
  return region;
}

static LogicalResult lower(RewriterBase &rewriter, ArrayRef<Operation *> ops,
                           const BufferizationOptions &options,
                           BufferizationState &state) {
  FailureOr<scf::ExecuteRegionOp> isolated =
      isolate(rewriter, ops, options, state);
  scf::ExecuteRegionOp region = isolated.value_or(nullptr);
  OneShotBufferizationOptions inner;
  static_cast<BufferizationOptions &>(inner) = options;
  inner.opFilter = OpFilter();
  if (!region || failed(convertToLinalg(region)) ||
      failed(runOneShotBufferize(region, inner, state)))
    return failure();

  Block &body = region.getRegion().front();
  SmallVector<Value> results(body.getTerminator()->getOperands());
  body.getTerminator()->erase();
  region->getBlock()->getOperations().splice(region->getIterator(),
                                             body.getOperations());
  region.erase();
  replaceOpWithBufferizedValues(rewriter, ops.back(), results);
  for (Operation *op : ops.drop_back())
    rewriter.eraseOp(op);
  return success();
}

namespace {
// The second parameter of a model is only what its default methods cast to.
struct Bufferizable
    : BufferizableOpInterface::ExternalModel<Bufferizable,
                                             BufferizableOpInterface> {
  /// A kernel is lowered as a whole.
  bool hasTensorSemantics(Operation *op) const {
    return !op->getParentOfType<KernelOp>() &&
           bufferization::detail::defaultHasTensorSemantics(op);
  }

  bool bufferizesToAllocation(Operation *op, Value value) const {
    return isa<OpResult>(value) && !isa<PlaceOp>(op);
  }
  bool bufferizesToMemoryRead(Operation *op, OpOperand & /*operand*/,
                              const AnalysisState & /*state*/) const {
    return !isa<DimOp, StrideOp, CheckContiguousOp, GuardLayoutOp>(op);
  }
  bool bufferizesToMemoryWrite(Operation * /*op*/, OpOperand & /*operand*/,
                               const AnalysisState & /*state*/) const {
    return false;
  }

  /// The operands of a `fuser.place` are read by the `fuser.put` that uses it.
  AliasingValueList getAliasingValues(Operation *op, OpOperand & /*operand*/,
                                      const AnalysisState & /*state*/) const {
    if (!isa<PlaceOp>(op))
      return {};
    return {{op->getResult(0), BufferRelation::Unknown, /*isDefinite=*/false}};
  }

  FailureOr<BufferLikeType>
  getBufferType(Operation * /*op*/, Value value,
                const BufferizationOptions &options,
                const BufferizationState & /*state*/,
                SmallVector<Value> & /*stack*/) const {
    return cast<BufferLikeType>(getResultType(value, options));
  }

  LogicalResult bufferize(Operation *op, RewriterBase &rewriter,
                          const BufferizationOptions &options,
                          BufferizationState &state) const {
    if (isa<PlaceOp>(op))
      return success();
    if (auto put = dyn_cast<PutOp>(op))
      if (auto place = put.getPlaced().getDefiningOp<PlaceOp>())
        return lower(rewriter, {place, put}, options, state);
    auto stride = dyn_cast<StrideOp>(op);
    if (!stride)
      return lower(rewriter, op, options, state);

    FailureOr<Value> buffer =
        getBuffer(rewriter, stride.getSource(), options, state);
    if (failed(buffer))
      return failure();
    auto layout = memref::ExtractStridedMetadataOp::create(
        rewriter, op->getLoc(), *buffer);
    rewriter.replaceOp(op, layout.getStrides()[stride.getAxis()]);
    return success();
  }
};
} // namespace

void fuser::registerBufferizationModels(DialectRegistry &registry) {
  registry.addExtension(+[](MLIRContext *context, FuserDialect *) {
    // No dialect may load while a pass runs.
    context->loadDialect<BufferizationDialect, cf::ControlFlowDialect,
                         linalg::LinalgDialect, scf::SCFDialect,
                         vector::VectorDialect>();

    constexpr StringLiteral kOthersOnTensors[] = {
        CheckContiguousOp::getOperationName(),
        DimOp::getOperationName(),
        GuardLayoutOp::getOperationName(),
        KernelOp::getOperationName(),
        PutOp::getOperationName(),
        StageOp::getOperationName(),
        StrideOp::getOperationName(),
        YieldOp::getOperationName()};
    for (RegisteredOperationName name : context->getRegisteredOperations())
      if (name.hasInterface<TensorOpInterface>() ||
          llvm::is_contained(kOthersOnTensors, name.getStringRef()))
        name.attachInterface<Bufferizable>();
  });
}
