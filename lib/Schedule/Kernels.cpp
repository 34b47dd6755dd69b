// Makes kernels of ops.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "Kernels.h"

#include "fuser/Analysis/Reads.h"
#include "fuser/Analysis/Storage.h"
#include "fuser/Dialect/FuserOps.h"
#include "fuser/Transforms/Passes.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/IRMapping.h"

using namespace mlir;
using namespace mlir::fuser;

/// A name that says what a kernel computes, such as `welford_rsqrt`.
static std::string getKernelName(const Segment &segment) {
  constexpr size_t kMaxWords = 4;
  llvm::SetVector<StringRef> notable, plain;
  for (Operation *op : segment.ops) {
    StringRef name = op->getName().stripDialect();
    auto reduce = dyn_cast<ReduceOp>(op);
    if (std::optional<Combiner> kind = reduce ? reduce.getKind() : std::nullopt)
      name = kind == Combiner::Add ? "sum" : stringifyCombiner(*kind);
    if (!isa<MapOp>(op)) {
      (op->hasTrait<View>() ? plain : notable).insert(name);
      continue;
    }
    for (Operation &inner : op->getRegion(0).front().without_terminator())
      if (!isa<arith::ConstantOp, CastOpInterface>(inner))
        (isa<math::MathDialect>(inner.getDialect()) ? notable : plain)
            .insert(inner.getName().stripDialect());
  }
  ArrayRef<StringRef> words = (notable.empty() ? plain : notable).getArrayRef();
  return words.empty() ? "cast" : llvm::join(words.take_front(kMaxWords), "_");
}

KernelBuilder::KernelBuilder(func::FuncOp function)
    : nextNumber(getFirstFreeNumber(function)) {
  for (Value argument : function.getArguments())
    names.insert(getTensorName(argument));
  function.walk([&](StageOp stage) { names.insert(stage.getName()); });
}

std::string KernelBuilder::createName(Operation *op) {
  std::string name = getTensorName(op->getResult(0));
  while (name.empty() || !names.insert(name).second)
    name = "T" + std::to_string(nextNumber++);
  return name;
}

KernelOp KernelBuilder::build(const Segment &segment) {
  Location loc = getUnnamedLoc(segment.ops.back());
  OpBuilder builder(segment.position);
  auto kernel = KernelOp::create(
      builder, loc, TypeRange(ValueRange(segment.outputs.getArrayRef())),
      getKernelName(segment), ValueRange(), StringAttr(),
      segment.why.empty() ? StringAttr() : builder.getStringAttr(segment.why),
      IntegerAttr());
  Block *body = builder.createBlock(&kernel.getBody());

  IRMapping inside;
  for (Operation *op : segment.ops) {
    for (Value operand : op->getOperands()) {
      if (inside.contains(operand))
        continue;
      if (auto constant = operand.getDefiningOp<arith::ConstantOp>();
          constant && !isTensor(operand)) {
        builder.clone(*constant, inside);
        continue;
      }
      Value input = stored.contains(operand) ? stored[operand] : operand;
      kernel.getInputsMutable().append(input);
      inside.map(operand, body->addArgument(input.getType(), input.getLoc()));
    }
    Operation *copy = builder.clone(*op, inside);
    for (OpResult result : copy->getResults())
      setStrideOrder(result, {});
    StageOp stage = StageOp::wrap(builder, copy, createName(op));
    inside.map(op->getResults(), stage.getResults());
  }
  YieldOp::create(builder, loc,
                  llvm::map_to_vector(segment.outputs, [&](Value output) {
                    return inside.lookup(output);
                  }));
  for (auto [output, result] :
       llvm::zip_equal(segment.outputs, kernel.getResults())) {
    stored.try_emplace(output, result);
    setStrideOrder(result, getStrideOrder(cast<OpResult>(output)));
  }
  return kernel;
}

void KernelBuilder::redirectUses() {
  for (auto [original, result] : stored)
    original.replaceAllUsesWith(result);
  stored.clear();
}

void KernelBuilder::discard(Schedule &schedule, KernelOp kernel) {
  stored.clear();
  schedule.erase(kernel);
}

/// Adds an op to a segment, after all that it needs short of a collective.
static void addWithCone(Operation *op, const llvm::SetVector<Operation *> &ops,
                        Segment &segment) {
  for (Value operand : op->getOperands())
    if (Operation *producer = operand.getDefiningOp();
        ops.contains(producer) && !segment.ops.contains(producer) &&
        !isCollective(cast<TensorOpInterface>(producer)))
      addWithCone(producer, ops, segment);
  segment.ops.insert(op);
}

LogicalResult fuser::cutIntoPlainKernels(KernelOp kernel) {
  auto isRoot = [](StageOp stage) {
    return isCollective(stage.getOp()) ||
           llvm::any_of(stage->getUsers(), llvm::IsaPred<YieldOp>);
  };
  if (llvm::count_if(kernel.getOps<StageOp>(), isRoot) < 2 ||
      !kernel.getOps<DimOp>().empty() ||
      llvm::any_of(kernel.getResults(), getOverwrittenArgument))
    return failure();

  // The ops come out of the kernel, and are then grouped anew.
  KernelBuilder kernels(kernel->getParentOfType<func::FuncOp>());
  OpBuilder builder(kernel);
  IRMapping outside;
  Block &body = kernel.getBody().front();
  outside.map(body.getArguments(), kernel.getInputs());
  llvm::SetVector<Operation *> ops;
  SmallVector<Operation *> roots;
  for (Operation &op : body.without_terminator()) {
    auto stage = dyn_cast<StageOp>(op);
    Operation *copy = builder.clone(stage ? *stage.getOp() : op, outside);
    outside.map(op.getResults(), copy->getResults());
    if (stage)
      ops.insert(copy);
    if (stage && isRoot(stage))
      roots.push_back(copy);
  }
  for (auto [result, value] :
       llvm::zip_equal(kernel.getResults(), body.back().getOperands())) {
    auto copy = cast<OpResult>(outside.lookup(value));
    setStrideOrder(copy, getStrideOrder(result));
    result.replaceAllUsesWith(copy);
  }
  for (Operation *root : roots) {
    Segment segment;
    addWithCone(root, ops, segment);
    for (Value result : root->getResults())
      if (!result.use_empty())
        segment.outputs.insert(result);
    segment.why = "no schedule could be proved for a larger kernel";
    segment.position = kernel;
    if (!segment.outputs.empty())
      kernels.build(segment);
  }
  kernels.redirectUses();
  kernel.erase();
  for (Operation *op : llvm::reverse(ops))
    op->erase();
  return success();
}
