// The schedule primitives, as ops of the Transform dialect.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "fuser/TransformOps/Registration.h"

#include "fuser/Schedule/Schedule.h"
#include "mlir/Dialect/Transform/IR/TransformTypes.h"
#include "mlir/Dialect/Transform/Interfaces/TransformInterfaces.h"

// Without NDEBUG this header calls a check that a release build of MLIR lacks.
#pragma push_macro("NDEBUG")
#undef NDEBUG
#define NDEBUG
#include "mlir/Dialect/Transform/IR/TransformDialect.h"
#pragma pop_macro("NDEBUG")

#include "mlir/Dialect/Transform/Transforms/Passes.h"

using namespace mlir;

namespace mlir::fuser::script {

/// One primitive's view of its handles.
class Step {
public:
  static DiagnosedSilenceableFailure
  apply(Operation *op, transform::TransformResults &results,
        transform::TransformState &state,
        function_ref<LogicalResult(Step &)> run);

  Schedule *operator->() { return &schedule; }
  Value getTensor(Value handle) const {
    return *state.getPayloadValues(handle).begin();
  }
  /// Null for a kernel's input.
  StageOp getStage(Value handle) const {
    return getTensor(handle).getDefiningOp<StageOp>();
  }
  SmallVector<StageOp> getStages(ValueRange handles) const {
    return llvm::map_to_vector(handles,
                               [&](Value handle) { return getStage(handle); });
  }
  /// Makes a new stage the op's result.
  LogicalResult give(FailureOr<StageOp> stage) {
    if (succeeded(stage))
      results.setValues(op->getOpResult(0),
                        {stage.value_or(StageOp()).getResult(0)});
    return stage;
  }

private:
  Step(Operation *op, func::FuncOp function,
       transform::TransformResults &results, transform::TransformState &state)
      : op(op), schedule(function), results(results), state(state) {}

  Operation *op;
  Schedule schedule;
  transform::TransformResults &results;
  transform::TransformState &state;
};

static void
getHandleEffects(Operation *op,
                 SmallVectorImpl<MemoryEffects::EffectInstance> &effects) {
  transform::onlyReadsHandle(op->getOpOperands(), effects);
  transform::producesHandle(op->getOpResults(), effects);
}

} // namespace mlir::fuser::script

#define GET_OP_CLASSES
#include "fuser/TransformOps/ScheduleOps.h.inc"
#define GET_OP_CLASSES
#include "fuser/TransformOps/ScheduleOps.cpp.inc"

namespace mlir::fuser::script {

DiagnosedSilenceableFailure
Step::apply(Operation *op, transform::TransformResults &results,
            transform::TransformState &state,
            function_ref<LogicalResult(Step &)> run) {
  KernelOp kernel;
  for (Value handle : op->getOperands()) {
    auto tensors = llvm::to_vector(state.getPayloadValues(handle));
    if (tensors.size() != 1)
      return emitDefiniteFailure(op, "expected a handle to one tensor, not to ")
             << tensors.size();
    Value tensor = tensors.front();
    auto parent = dyn_cast<KernelOp>(tensor.getParentBlock()->getParentOp());
    if (!parent || !isa<RankedTensorType>(tensor.getType()) ||
        !isa<func::FuncOp>(parent->getParentOp()) ||
        (kernel && parent != kernel))
      return emitDefiniteFailure(op, "expected tensors of one kernel");
    if (!tensor.getDefiningOp<StageOp>() &&
        !isa<CacheAfterOp, CacheForkOp, AssumeOp, VerifyOp>(op))
      return emitDefiniteFailure(op)
             << getTensorName(tensor)
             << " is an input, which has no loops; schedule the copy of it "
                "that cache_after makes";
    kernel = parent;
  }

  Step step(op, kernel->getParentOfType<func::FuncOp>(), results, state);
  step->setLocation(op->getLoc());
  if (failed(run(step)))
    return DiagnosedSilenceableFailure::definiteFailure();
  step->commitGuards();
  return DiagnosedSilenceableFailure::success();
}

DiagnosedSilenceableFailure
TensorOp::apply(transform::TransformRewriter & /*rewriter*/,
                transform::TransformResults &results,
                transform::TransformState &state) {
  SmallVector<Value> found;
  for (Operation *root : state.getPayloadOps(getRoot())) {
    root->walk([&](func::FuncOp function) {
      if (!function.getBody().hasOneBlock())
        return;
      if (Value tensor = Schedule(function).lookUp(getTensorName(), getNumber(),
                                                   getKernel()))
        found.push_back(tensor);
    });
  }
  if (found.empty())
    return emitSilenceableError()
           << "no kernel has a tensor " << getTensorName()
           << "; kernels come from --fuser-segment";
  if (found.size() > 1)
    return emitSilenceableError()
           << found.size() << " functions have a tensor " << getTensorName();
  results.setValues(getOperation()->getOpResult(0), found);
  return DiagnosedSilenceableFailure::success();
}

void TensorOp::getEffects(
    SmallVectorImpl<MemoryEffects::EffectInstance> &effects) {
  getHandleEffects(*this, effects);
  transform::onlyReadsPayload(effects);
}

LogicalResult VerifyOp::run(Step &step) { return step->verify(); }

//===----------------------------------------------------------------------===//
// One tensor's loops
//===----------------------------------------------------------------------===//

LogicalResult SplitOp::run(Step &step) {
  StageOp stage = step.getStage(getTensor());
  int64_t axis = getAxisAttr().getInt();
  if (auto constant = dyn_cast<IntegerAttr>(getFactor()))
    return step->split(stage, axis, constant.getInt(), !getOuter());
  Expr size = step->parseSize(cast<StringAttr>(getFactor())).value_or(Expr());
  return size ? step->split(stage, axis, size, !getOuter()) : failure();
}

LogicalResult MergeOp::run(Step &step) {
  return step->merge(step.getStage(getTensor()), getAxisAttr().getInt());
}

LogicalResult ReorderOp::verify() {
  if (getAxes().size() != getPositions().size())
    return emitOpError("expected ")
           << getAxes().size() << " positions, one for each axis, but got "
           << getPositions().size();
  return success();
}

LogicalResult ReorderOp::run(Step &step) {
  SmallVector<std::pair<int64_t, int64_t>> moves;
  for (auto [from, to] : llvm::zip_equal(getAxes(), getPositions()))
    moves.emplace_back(from, to);
  return step->reorder(step.getStage(getTensor()), moves);
}

LogicalResult ParallelizeOp::run(Step &step) {
  return step->parallelize(step.getStage(getTensor()), getAxisAttr().getInt(),
                           getParallel());
}

LogicalResult AlignOp::run(Step &step) {
  return step->align(step.getStage(getTensor()), getAxisAttr().getInt(),
                     getRowAttr().getInt(), getMultipleAttr().getInt());
}

//===----------------------------------------------------------------------===//
// New tensors
//===----------------------------------------------------------------------===//

LogicalResult RfactorOp::run(Step &step) {
  return step.give(step->rfactor(step.getStage(getTensor()), getAxes()));
}

LogicalResult CacheAfterOp::run(Step &step) {
  return step.give(step->cacheAfter(step.getTensor(getTensor())));
}

LogicalResult CacheBeforeOp::run(Step &step) {
  return step.give(step->cacheBefore(step.getStage(getTensor())));
}

LogicalResult CacheForkOp::run(Step &step) {
  return step.give(step->cacheFork(step.getTensor(getTensor())));
}

//===----------------------------------------------------------------------===//
// Memory and the launch
//===----------------------------------------------------------------------===//

LogicalResult SetMemoryTypeOp::run(Step &step) {
  return step->setMemoryType(step.getStage(getTensor()), getMemory());
}

LogicalResult SwizzleOp::run(Step &step) {
  return step->swizzle(step.getStage(getTensor()), getPeriodAttr().getInt());
}

LogicalResult SortWithOp::run(Step &step) {
  return step->sortWith(step.getStage(getTensor()), getAlgorithm());
}

LogicalResult ConfigureKernelOp::run(Step &step) {
  step->configureKernel(step.getStage(getTensor()), getScheduler().value_or(""),
                        static_cast<int64_t>(getMinBlocks().value_or(0)));
  return success();
}

LogicalResult AssumeOp::run(Step &step) {
  auto read = [](IntegerAttr attribute, int64_t otherwise) {
    return attribute ? attribute.getInt() : otherwise;
  };
  Expr size = step->parseSize(getSize()).value_or(Expr());
  if (!size)
    return failure();
  Interval range{read(getMinAttr(), INT64_MIN), read(getMaxAttr(), INT64_MAX)};
  if (failed(
          step->getBucket().assume(size, {range, read(getMultipleAttr(), 1)})))
    return emitError("the examples do not meet the assumption about ")
           << getSize();
  return success();
}

//===----------------------------------------------------------------------===//
// Many tensors
//===----------------------------------------------------------------------===//

LogicalResult TransformLikeOp::run(Step &step) {
  return step->transformLike(step.getStage(getTensor()),
                             step.getStages(getSelected()));
}

LogicalResult ParallelizeLikeOp::run(Step &step) {
  SmallVector<ParallelType> types;
  if (ArrayAttr given = getParallelAttr())
    for (auto type : given.getAsRange<ParallelTypeAttr>())
      types.push_back(type.getValue());
  return step->parallelizeLike(step.getStage(getTensor()),
                               getCountAttr() ? getCountAttr().getInt() : -1,
                               step.getStages(getSelected()), types);
}

LogicalResult InlineMostOp::run(Step &step) {
  SmallVector<StageOp> stages = step.getStages(getSelected());
  if (stages.empty())
    llvm::append_range(
        stages, step.getStage(getTensor()).getParentOp().getOps<StageOp>());
  return step->inlineMost(stages);
}

LogicalResult InlineAtOp::run(Step &step) {
  return step->inlineAt(step.getStage(getTensor()), getPositionAttr().getInt(),
                        getBestEffort(), step.getStages(getSelected()));
}

LogicalResult ComputeAtOp::run(Step &step) {
  return step->computeAt(step.getStage(getTensor()),
                         step.getStage(getConsumer()),
                         getPositionAttr().getInt());
}

namespace {

struct Extension : transform::TransformDialectExtension<Extension> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(Extension)

  Extension() {
    declareDependentDialect<FuserDialect>();
    registerTransformOps<
#define GET_OP_LIST
#include "fuser/TransformOps/ScheduleOps.cpp.inc"
        >();
  }
};

} // namespace
} // namespace mlir::fuser::script

void fuser::registerTransformOps(DialectRegistry &registry) {
  registry.insert<transform::TransformDialect>();
  registry.addExtensions<script::Extension>();
}

void fuser::registerTransformInterpreter() {
  transform::registerInterpreterPass();
  transform::registerPreloadLibraryPass();
}
