// Turns a function on tensors into a host function that launches kernels.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "fuser/Conversion/FuserToLoops/Passes.h"

#include "KernelEmitter.h"
#include "KernelPlans.h"
#include "fuser/Analysis/Reads.h"
#include "fuser/Analysis/Storage.h"
#include "fuser/Dialect/FuserForeignOps.h"
#include "fuser/Dialect/FuserOps.h"
#include "fuser/Dialect/FuserPieceOps.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/TypeSwitch.h"

namespace mlir::fuser {
#define GEN_PASS_DEF_FUSERBUILDLOOPS
#include "fuser/Conversion/FuserToLoops/Passes.h.inc"
} // namespace mlir::fuser

using namespace mlir;
using namespace mlir::fuser;

/// Converts a tensor type to a memref of any strides. Other types stay as they
/// are.
static Type getHostType(Type type) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  if (!tensor)
    return type;
  auto layout = StridedLayoutAttr::get(
      type.getContext(), ShapedType::kDynamic,
      SmallVector<int64_t>(tensor.getRank(), ShapedType::kDynamic));
  return MemRefType::get(tensor.getShape(), tensor.getElementType(), layout);
}

namespace {

class HostEmitter {
public:
  HostEmitter(func::FuncOp function, const SizeAnalysis &sizes,
              KernelPlans plans)
      : function(function), sizes(sizes), b(function.getContext()),
        host{sizes,
             {},
             SizeMaterializer(sizes,
                              [this](OpBuilder &builder, Location loc,
                                     const auto &definition) {
                                return readSymbol(builder, loc, definition);
                              })},
        plans(std::move(plans)) {}

  /// Replaces the function's body.
  LogicalResult emit();

private:
  LogicalResult emit(Operation &op);
  LogicalResult emitKernel(KernelOp kernel);
  void emitLaunchChecks(KernelOp kernel, const LoopNest &nest);
  LogicalResult emitForeign(ForeignOp op);
  LogicalResult emitReturn(func::ReturnOp op);
  FailureOr<Value> getMemory(Value value);
  void freeAfterLastUse(Block &body);
  Value allocate(Value tensor);
  void allocatePieces(AssembleOp op);
  Value reinterpret(Value memref, Value tensor, Value offset,
                    ArrayRef<Expr> strides);
  Value getSize(Location loc, Expr size) {
    return host.materializer.get(b, loc, size);
  }
  Value getHostValue(OpBuilder &builder, Value value);
  Value readSymbol(OpBuilder &builder, Location loc,
                   const SizeAnalysis::Definition &definition);

  func::FuncOp function;
  const SizeAnalysis &sizes;
  OpBuilder b;
  Host host;
  KernelPlans plans;
  SmallVector<Attribute> report;
  /// This maps the memref that kernels use to the allocation behind it.
  llvm::MapVector<Value, Value> allocations;
};

} // namespace

/// Returns the host's copy of a scalar, and builds it early if need be. An
/// assembled tensor needs the sizes of its later pieces before the walk reaches
/// them.
Value HostEmitter::getHostValue(OpBuilder &builder, Value value) {
  value = getOuterValue(value);
  if (Value known = host.values.lookupOrNull(value))
    return known;
  Operation *op = value.getDefiningOp();
  if (isa<DimOp>(op))
    return host.materializer.get(builder, op->getLoc(), sizes.get(value));
  if (auto stride = dyn_cast<StrideOp>(op))
    return readSymbol(builder, op->getLoc(),
                      {SizeAnalysis::Definition::Stride, stride.getSource(),
                       stride.getAxisAttr().getInt()});
  for (Value operand : op->getOperands())
    host.values.map(operand, getHostValue(builder, operand));
  builder.clone(*op, host.values);
  return host.values.lookup(value);
}

Value HostEmitter::readSymbol(OpBuilder &builder, Location loc,
                              const SizeAnalysis::Definition &definition) {
  Value source = getHostValue(builder, definition.source);
  if (definition.kind == SizeAnalysis::Definition::Integer)
    return LaneBuilder(loc, builder).resize(source, builder.getIndexType());
  if (definition.kind == SizeAnalysis::Definition::Extent)
    return builder.createOrFold<memref::DimOp>(loc, source, definition.axis);
  if (auto view = source.getDefiningOp<memref::ReinterpretCastOp>())
    return view.getStrides()[definition.axis];
  return memref::ExtractStridedMetadataOp::create(builder, loc, source)
      .getStrides()[definition.axis];
}

Value HostEmitter::reinterpret(Value memref, Value tensor, Value offset,
                               ArrayRef<Expr> strides) {
  Location loc = tensor.getLoc();
  auto type = cast<MemRefType>(getHostType(tensor.getType()));
  auto metadata = memref::ExtractStridedMetadataOp::create(b, loc, memref);
  Value start = arith::AddIOp::create(b, loc, metadata.getOffset(), offset);
  SmallVector<OpFoldResult> shape, steps;
  for (auto [size, extent, stride] :
       llvm::zip_equal(type.getShape(), sizes.getShape(tensor), strides)) {
    shape.push_back(ShapedType::isStatic(size)
                        ? OpFoldResult(b.getIndexAttr(size))
                        : getSize(loc, extent));
    steps.push_back(getSize(loc, stride));
  }
  return memref::ReinterpretCastOp::create(
      b, loc, type, metadata.getBaseBuffer(), start, shape, steps);
}

Value HostEmitter::allocate(Value tensor) {
  if (Value argument = getOverwrittenArgument(tensor))
    return host.values.lookup(argument);
  if (AssembleOp whole = AssembleOp::ofPiece(tensor)) {
    if (!host.values.contains(tensor))
      allocatePieces(whole);
    return host.values.lookup(tensor);
  }
  if (PutOp put = getPut(tensor))
    return host.values.lookup(put.getDestination());
  Location loc =
      NameLoc::get(b.getStringAttr(getTensorName(tensor)), tensor.getLoc());
  Storage storage = getStorage(tensor, sizes);
  auto type = cast<ShapedType>(tensor.getType());
  SmallVector<int64_t> shape;
  SmallVector<Value> dynamic;
  for (int64_t axis : storage.order) {
    shape.push_back(type.getDimSize(axis));
    if (type.isDynamicDim(axis))
      dynamic.push_back(getSize(loc, storage.shape[axis]));
  }
  Value memory = gpu::AllocOp::create(
                     b, loc, MemRefType::get(shape, type.getElementType()),
                     Type(), ValueRange(), dynamic, ValueRange())
                     .getMemref();
  Value view = memory;
  if (!llvm::is_sorted(storage.order)) {
    view = reinterpret(memory, tensor,
                       getSize(loc, sizes.getContext().getConstant(0)),
                       storage.strides);
    view.setLoc(loc);
  }
  allocations[view] = memory;
  return view;
}

void HostEmitter::allocatePieces(AssembleOp op) {
  Location loc = op.getLoc();
  Value whole = allocate(op);
  host.values.map(op.getResult(), whole);
  SmallVector<Expr> strides = getStorage(op, sizes).strides;
  Value start = getSize(loc, sizes.getContext().getConstant(0));
  for (auto [number, piece] : llvm::enumerate(op.getPieces())) {
    Value view = reinterpret(whole, piece, start, strides);
    view.getDefiningOp()->setAttr(kPieceAttrName,
                                  b.getI64IntegerAttr(int64_t(number)));
    host.values.map(piece, view);
    Expr run = sizes.getShape(piece)[op.getAxis()] * strides[op.getAxis()];
    start = b.createOrFold<arith::AddIOp>(loc, start, getSize(loc, run));
  }
}

/// Makes each call check the launch's extents against the device's limits,
/// unless their ranges already prove that they fit.
void HostEmitter::emitLaunchChecks(KernelOp kernel, const LoopNest &nest) {
  Location loc = kernel.getLoc();
  for (ParallelType type : kCoordinates) {
    Expr extent = nest.getExtent(type);
    int64_t limit = LoopNest::getLimit(type, DeviceAttr::lookup(kernel));
    if (extent.getRange().max <= limit ||
        (plans[kernel].indexType.getWidth() == 32 &&
         type == ParallelType::GridX))
      continue;
    Value wanted = getSize(loc, extent);
    CheckOp::create(b, loc, wanted, Relation::AtMost,
                    getSize(loc, sizes.getContext().getConstant(limit)),
                    ("the launch needs {0} along " +
                     stringifyParallelType(type) +
                     ", but the device's limit is {1}")
                        .str());
  }
}

LogicalResult HostEmitter::emitKernel(KernelOp kernel) {
  host.values.map(kernel.getBody().getArguments(),
                  llvm::map_range(kernel.getInputs(), [&](Value input) {
                    return host.values.lookupOrNull(input);
                  }));
  for (auto [input, argument] :
       llvm::zip_equal(kernel.getInputs(), kernel.getBody().getArguments()))
    if (!host.values.lookupOrNull(argument))
      return emitError(input.getLoc(), "a kernel can read only an argument or "
                                       "another kernel's result");
  for (Operation &op : kernel.getBody().front().without_terminator())
    if (!isa<StageOp>(op) && failed(emit(op)))
      return failure();
  for (Value result : kernel.getResults()) {
    if (PutOp put = getPut(result);
        put && !host.values.contains(put.getDestination()))
      return put.emitOpError("needs its destination before its updates");
    host.values.map(result, allocate(result));
  }
  if (!plans.contains(kernel))
    return success();

  const KernelPlan &plan = plans[kernel];
  emitLaunchChecks(kernel, *plan.nest);
  KernelEmitter::emit(b, kernel, *plan.nest, plan.indexType, host);

  SmallVector<StringRef> tensors;
  for (const StagePlan &stage : plan.nest->getStages())
    tensors.push_back(stage.stage.getName());
  report.push_back(b.getAttr<ReportAttr>(
      kernel.getNameAttr(), b.getStringAttr(llvm::join(tensors, ", ")),
      plan.indexType.getWidth(), kernel.getSchedulerAttr(), kernel.getWhyAttr(),
      kernel.getMinBlocks().value_or(0),
      kernel->getAttrOfType<HeuristicsAttr>("heuristics"),
      kernel->getAttrOfType<ArrayAttr>("candidates")));
  return success();
}

/// Returns the memref of a stored tensor, or of a view of one. A scalar is
/// returned as it is.
FailureOr<Value> HostEmitter::getMemory(Value value) {
  if (Value known = host.values.lookupOrNull(value))
    return known;
  std::optional<StridedView> view = getStridedView(value, sizes);
  if (!view || !host.values.contains(view->base))
    return emitError(value.getLoc(), "this result needs a kernel; run "
                                     "--fuser-segment first");
  return reinterpret(host.values.lookup(view->base), value,
                     getSize(value.getLoc(), view->offset), view->strides);
}

LogicalResult HostEmitter::emitForeign(ForeignOp op) {
  SmallVector<Value> inputs, outputs;
  for (Value input : op.getInputs()) {
    FailureOr<Value> memory = getMemory(input);
    if (failed(memory))
      return failure();
    inputs.push_back(*memory);
  }
  for (Value result : op.getOutputs())
    host.values.map(result, outputs.emplace_back(allocate(result)));
  CallForeignOp::create(b, op.getLoc(), op.getCallee(), inputs, outputs,
                        op.getOptionsAttr());
  return success();
}

LogicalResult HostEmitter::emitReturn(func::ReturnOp op) {
  SmallVector<Value> results;
  for (Value value : op.getOperands()) {
    Value result = getMemory(value).value_or(nullptr);
    if (!result)
      return failure();
    Value base = value;
    while (!host.values.contains(base))
      base = base.getDefiningOp()->getOperand(0);
    allocations.erase(host.values.lookup(base));
    if (Type type = getHostType(value.getType()); type != result.getType())
      result = memref::CastOp::create(b, op.getLoc(), type, result);
    results.push_back(result);
  }
  func::ReturnOp::create(b, op.getLoc(), results);
  return success();
}

LogicalResult HostEmitter::emit(Operation &op) {
  return TypeSwitch<Operation *, LogicalResult>(&op)
      .Case([&](KernelOp kernel) { return emitKernel(kernel); })
      .Case([&](func::ReturnOp ret) { return emitReturn(ret); })
      .Case([&](ForeignOp foreign) { return emitForeign(foreign); })
      .Case([&](AssembleOp) { return success(); })
      .Case([&](PutOp put) -> LogicalResult {
        if (!put.getPlaced().getDefiningOp<KernelOp>())
          return put.emitOpError("is in no kernel; run --fuser-segment first");
        host.values.map(put.getResult(), host.values.lookup(put.getPlaced()));
        return success();
      })
      .Case([&](DimOp dim) {
        // A check must read an argument's own extent. The analysis would
        // replace it by the size that this very check proves it equal to.
        Value source = getOuterValue(dim.getSource());
        Expr extent = sizes.get(dim.getResult());
        host.values.map(dim.getResult(),
                        isa<BlockArgument>(source)
                            ? readSymbol(b, op.getLoc(),
                                         {SizeAnalysis::Definition::Extent,
                                          source, dim.getAxisAttr().getInt()})
                            : getSize(op.getLoc(), extent));
        return success();
      })
      .Case([&](StrideOp stride) {
        host.values.map(stride.getResult(),
                        readSymbol(b, op.getLoc(),
                                   {SizeAnalysis::Definition::Stride,
                                    getOuterValue(stride.getSource()),
                                    stride.getAxisAttr().getInt()}));
        return success();
      })
      .Default([&](Operation *) -> LogicalResult {
        if (op.hasTrait<View>())
          return success();
        if (auto constant = dyn_cast<arith::ConstantOp>(op);
            constant && isKernelTensor(constant.getType())) {
          auto value = cast<ElementsAttr>(constant.getValue());
          auto type = MemRefType::get(value.getShapedType().getShape(),
                                      value.getElementType());
          host.values.map(
              constant.getResult(),
              DeviceConstantOp::create(b, op.getLoc(), type, value));
          return success();
        }
        bool touchesTensors =
            llvm::any_of(op.getOperands(), isTensor) ||
            llvm::any_of(op.getResultTypes(), llvm::IsaPred<TensorType>);
        if ((touchesTensors && !isa<GuardLayoutOp>(op)) ||
            op.getNumRegions() > 0)
          return op.emitOpError(isa_and_present<FuserDialect>(op.getDialect())
                                    ? "is in no kernel; run --fuser-normalize "
                                      "and --fuser-segment first"
                                    : "cannot be compiled: it is neither a "
                                      "fuser op nor elementwise");
        b.clone(op, host.values);
        return success();
      });
}

void HostEmitter::freeAfterLastUse(Block &body) {
  for (auto [view, memory] : allocations) {
    Operation *last = view.getDefiningOp();
    SmallVector<Operation *> users(view.getUsers());
    while (!users.empty()) {
      Operation *user = users.pop_back_val();
      if (Operation *top = body.findAncestorOpInBlock(*user);
          last->isBeforeInBlock(top))
        last = top;
      if (isa<memref::ExtractStridedMetadataOp, memref::ReinterpretCastOp>(
              user))
        llvm::append_range(users, user->getResult(0).getUsers());
    }
    b.setInsertionPointAfter(last);
    gpu::DeallocOp::create(b, memory.getLoc(), Type(), ValueRange(), memory);
  }
}

LogicalResult HostEmitter::emit() {
  auto convert = [](TypeRange types) {
    return llvm::map_to_vector(types, getHostType);
  };
  OwningOpRef<func::FuncOp> lowered = function.cloneWithoutRegions();
  lowered->setType(b.getFunctionType(convert(function.getArgumentTypes()),
                                     convert(function.getResultTypes())));
  Block *body = lowered->addEntryBlock();
  for (auto [from, to] :
       llvm::zip_equal(function.getArguments(), body->getArguments())) {
    to.setLoc(from.getLoc());
    host.values.map(from, to);
  }
  b.setInsertionPointToEnd(body);
  for (Operation &op : function.front())
    if (failed(emit(op)))
      return failure();
  freeAfterLastUse(*body);

  plans.clear();
  function.setType(lowered->getFunctionType());
  function.getBody().takeBody(lowered->getBody());
  function->setAttr(FuserDialect::kReport, b.getArrayAttr(report));
  return success();
}

namespace {

struct BuildLoops : fuser::impl::FuserBuildLoopsBase<BuildLoops> {
  void runOnOperation() override {
    for (auto function : getOperation().getOps<func::FuncOp>()) {
      FunctionType type = function.getFunctionType();
      if (function.isExternal() || function->hasAttr(FuserDialect::kReport) ||
          (llvm::none_of(
               llvm::concat<const Type>(type.getInputs(), type.getResults()),
               llvm::IsaPred<TensorType>) &&
           function.getOps<ForeignOp>().empty()))
        continue;
      if (failed(lower(function)))
        return signalPassFailure();
    }
  }

  LogicalResult lower(func::FuncOp function) {
    if (!function.getBody().hasOneBlock())
      return function.emitError("cannot compile a function with control flow");
    for (BlockArgument argument : function.getArguments()) {
      auto type = dyn_cast<TensorType>(argument.getType());
      if (type && (!type.hasRank() || !type.getElementType().isIntOrFloat()))
        return emitError(argument.getLoc(),
                         "cannot compile an argument of type ")
               << type;
    }
    std::optional<SymbolTable::UseRange> uses =
        function.getSymbolUses(getOperation());
    if (uses && llvm::any_of(*uses, [&](SymbolTable::SymbolUse use) {
          return !isa<func::FuncOp>(use.getUser());
        }))
      return function.emitError("cannot compile a function that is called; "
                                "inline it first");
    SizeAnalysis sizes(function);
    FailureOr<KernelPlans> plans = planKernels(function, sizes);
    if (failed(plans))
      return failure();
    return HostEmitter(function, sizes, std::move(*plans)).emit();
  }
};

} // namespace
