// Translates a host function to a launch plan.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "PlanTranslation.h"

#include "ScalarTranslation.h"
#include "fuser/Dialect/FuserForeignOps.h"
#include "fuser/Dialect/FuserKernelOps.h"
#include "fuser/Dialect/FuserOps.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/IR/Matchers.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/ScopedPrinter.h"

using namespace mlir;
using namespace mlir::fuser;
using namespace mlir::fuser::runtime;
using BufferKind = PlanBuffer::Kind;

static Register countArgumentRegisters(const Signature &signature) {
  Register count = 0;
  for (const Parameter &argument : signature.arguments)
    count += 1 + 2 * argument.sizes.size();
  return count;
}

namespace {
class Translator {
public:
  Translator(func::FuncOp function, const Signature &signature);

  /// Translates an op that computes or tests sizes; fails silently on others.
  LogicalResult translateSizeOp(Operation *op);
  /// Translates an op on memory; fails silently on others.
  LogicalResult translateMemoryOp(Operation *op);

  /// Whether every operand of `op` has been translated.
  bool knowsOperands(Operation *op) const {
    return llvm::all_of(op->getOperands(), [&](Value operand) {
      return scalars.contains(operand) || views.contains(operand);
    });
  }

  Plan plan;

private:
  StringId addString(const Twine &text);
  RegisterList addOperands(ArrayRef<Register> registers);
  SmallVector<Register> lookup(ArrayRef<OpFoldResult> values);
  const PlanView &getView(Value value) { return plan.views[views.at(value)]; }
  void addView(Value value, uint32_t buffer, Register offset,
               ArrayRef<Register> sizes, ArrayRef<Register> strides);
  uint32_t addBuffer(Value value, BufferKind kind, ValueRange dynamicSizes,
                     const Twine &defaultName);

  LogicalResult query(Operation *op, RegisterList PlanView::*field,
                      std::optional<int64_t> axis, StringRef noun);
  std::string describe(Value value, unsigned depth = 3) const;
  void addGuard(Opcode opcode, uint32_t type, std::array<Register, 3> operands,
                const Twine &description);

  LogicalResult translate(memref::ExtractStridedMetadataOp op);
  LogicalResult translate(GuardOp op);
  LogicalResult translate(GuardLayoutOp op);
  LogicalResult translate(gpu::AllocOp op);
  LogicalResult translate(gpu::DeallocOp op);
  LogicalResult translate(gpu::LaunchFuncOp op);
  LogicalResult translate(DeviceConstantOp op);
  LogicalResult translate(CallForeignOp op);
  LogicalResult translate(func::ReturnOp op);

  const Signature &signature;
  ScalarTranslator scalars;
  /// For tensors, memrefs and the pointers to them.
  DenseMap<Value, uint32_t> views;
  /// How guards refer to arguments and to their sizes.
  DenseMap<Value, std::string> names;
};
} // namespace

Translator::Translator(func::FuncOp function, const Signature &signature)
    : signature(signature), scalars(plan, countArgumentRegisters(signature)) {
  Register next = 0;
  for (auto [number, parameter, argument] :
       llvm::enumerate(signature.arguments, function.getArguments())) {
    std::string name = parameter.name.empty()
                           ? "input " + std::to_string(number)
                           : parameter.name;
    names[argument] = name;
    Register first = next++;
    if (!parameter.isTensor) {
      scalars.map(argument, first);
      continue;
    }
    Register rank = parameter.sizes.size();
    auto axes = llvm::to_vector(llvm::seq(next, next + 2 * rank));
    next += 2 * rank;
    plan.buffers.push_back({BufferKind::Argument, uint32_t(number),
                            parameter.alias.has_value(),
                            uint32_t(plan.views.size()), first, addString(name),
                            addString(parameter.location)});
    addView(argument, plan.buffers.size() - 1, scalars.getConstant(0),
            ArrayRef(axes).take_front(rank), ArrayRef(axes).take_back(rank));
  }
}

StringId Translator::addString(const Twine &text) {
  plan.strings.push_back(text.str());
  return plan.strings.size() - 1;
}

RegisterList Translator::addOperands(ArrayRef<Register> registers) {
  RegisterList range{uint32_t(plan.operands.size()),
                     uint32_t(registers.size())};
  llvm::append_range(plan.operands, registers);
  return range;
}

SmallVector<Register> Translator::lookup(ArrayRef<OpFoldResult> values) {
  return llvm::map_to_vector(values, [&](OpFoldResult value) {
    if (auto dynamic = dyn_cast<Value>(value))
      return scalars.lookup(dynamic);
    return scalars.getConstant(
        cast<IntegerAttr>(cast<Attribute>(value)).getInt());
  });
}

void Translator::addView(Value value, uint32_t buffer, Register offset,
                         ArrayRef<Register> sizes, ArrayRef<Register> strides) {
  Type element = cast<ShapedType>(value.getType()).getElementType();
  // A buffer of any other type is refused where it is made.
  ElementType type = getElementType(element).value_or(ElementType::I8);
  views[value] = plan.views.size();
  plan.views.push_back(
      {buffer, type, offset, addOperands(sizes), addOperands(strides)});
}

//===----------------------------------------------------------------------===//
// Sizes, checks and guards
//===----------------------------------------------------------------------===//

LogicalResult Translator::query(Operation *op, RegisterList PlanView::*field,
                                std::optional<int64_t> axis, StringRef noun) {
  Value source = op->getOperand(0);
  ArrayRef<Register> axes = plan.get(getView(source).*field);
  if (!axis || *axis < 0 || *axis >= int64_t(axes.size()))
    return failure();
  scalars.map(op->getResult(0), axes[*axis]);
  if (names.contains(source))
    names[op->getResult(0)] =
        llvm::formatv("{0}.{1}({2})", names.lookup(source), noun, *axis);
  return success();
}

LogicalResult Translator::translate(memref::ExtractStridedMetadataOp op) {
  PlanView view = getView(op.getSource());
  views[op.getBaseBuffer()] = plan.buffers[view.buffer].view;
  scalars.map(op.getOffset(), view.offset);
  auto mapAxes = [&](ValueRange values, RegisterList axes, StringRef noun) {
    for (auto [axis, value, source] : llvm::enumerate(values, plan.get(axes))) {
      scalars.map(value, source);
      if (names.contains(op.getSource()))
        names[value] = llvm::formatv("{0}.{1}({2})",
                                     names.lookup(op.getSource()), noun, axis);
    }
  };
  mapAxes(op.getSizes(), view.sizes, "size");
  mapAxes(op.getStrides(), view.strides, "stride");
  return success();
}

/// Writes the last few steps that led to `value` as an expression.
std::string Translator::describe(Value value, unsigned depth) const {
  if (names.contains(value))
    return names.lookup(value);
  if (std::optional<int64_t> constant = getConstantIntValue(value))
    return std::to_string(*constant);
  Operation *op = value.getDefiningOp();
  if (!op || depth == 0)
    return "...";
  if (isa<CastOpInterface>(op))
    return describe(op->getOperand(0), depth - 1);
  auto operands = llvm::map_to_vector(op->getOperands(), [&](Value operand) {
    return describe(operand, depth - 1);
  });
  if (isa<arith::MulIOp>(op))
    return llvm::join(operands, " * ");
  if (isa<arith::AddIOp, arith::SubIOp>(op))
    return "(" + llvm::join(operands, isa<arith::AddIOp>(op) ? " + " : " - ") +
           ")";
  return (op->getName().stripDialect() + "(" + llvm::join(operands, ", ") + ")")
      .str();
}

void Translator::addGuard(Opcode opcode, uint32_t type,
                          std::array<Register, 3> operands,
                          const Twine &description) {
  auto [a, b, c] = operands;
  plan.code.push_back({opcode, type, addString(description), a, b, c});
}

LogicalResult Translator::translate(GuardOp op) {
  Register value = scalars.lookup(op.getValue());
  std::string name = describe(op.getValue());
  if (op.getMin() || op.getMax()) {
    auto min = static_cast<int64_t>(op.getMin().value_or(INT64_MIN));
    auto max = static_cast<int64_t>(op.getMax().value_or(INT64_MAX));
    StringRef format = min == max     ? "{0} is {1}"
                       : !op.getMin() ? "{0} is at most {2}"
                       : !op.getMax() ? "{0} is at least {1}"
                                      : "{0} is from {1} to {2}";
    addGuard(Opcode::GuardRange, 0,
             {value, scalars.getConstant(min), scalars.getConstant(max)},
             llvm::formatv(/*Validate=*/false, format.data(), name, min, max));
  }
  if (std::optional<uint64_t> divisor = op.getMultipleOf())
    addGuard(Opcode::GuardMultiple, 0,
             {value, scalars.getConstant(static_cast<int64_t>(*divisor)), 0},
             name + " is a multiple of " + Twine(*divisor));
  return success();
}

static std::string describeLayout(const Layout &layout) {
  SmallVector<std::string> traits;
  if (!llvm::is_sorted(layout.order))
    traits.push_back(llvm::formatv("has its axes in the order [{0}]",
                                   llvm::iterator_range(layout.order)));
  for (auto [axis, stride] : llvm::enumerate(layout.strides)) {
    if (stride == Layout::kRepeated)
      traits.push_back(llvm::formatv("repeats along axis {0}", axis));
    else if (stride != Layout::kDense)
      traits.push_back(llvm::formatv(
          "has a stride on axis {0} that is a multiple of {1}", axis, stride));
  }
  if (traits.empty())
    traits.push_back("is contiguous");
  return llvm::formatv("{0}, is aligned to {1} bytes and has {2}-bit offsets",
                       llvm::join(traits, ", "), layout.alignment,
                       layout.wide ? 64 : 32);
}

LogicalResult Translator::translate(GuardLayoutOp op) {
  uint32_t view = views.at(op.getSource());
  const PlanBuffer &buffer = plan.buffers[plan.views[view].buffer];
  if (buffer.kind != BufferKind::Argument || buffer.view != view)
    return failure();
  const Layout &layout = plan.layouts.emplace_back(op.getLayout().getValue());
  addGuard(Opcode::GuardLayout, uint32_t(plan.views[view].type),
           {buffer.address, 0, Register(plan.layouts.size() - 1)},
           plan.strings[buffer.name] + " " + describeLayout(layout));
  return success();
}

LogicalResult Translator::translateSizeOp(Operation *op) {
  return TypeSwitch<Operation *, LogicalResult>(op)
      .Case([&](DimOp dim) {
        return query(dim, &PlanView::sizes, dim.getAxis(), "size");
      })
      .Case([&](StrideOp stride) {
        return query(stride, &PlanView::strides, stride.getAxis(), "stride");
      })
      .Case([&](memref::DimOp dim) {
        return query(dim, &PlanView::sizes, dim.getConstantIndex(), "size");
      })
      .Case<memref::ExtractStridedMetadataOp, GuardOp, GuardLayoutOp>(
          [&](auto typed) { return translate(typed); })
      .Default([&](Operation *other) { return scalars.translate(other); });
}

//===----------------------------------------------------------------------===//
// Memory and launches
//===----------------------------------------------------------------------===//

uint32_t Translator::addBuffer(Value value, BufferKind kind,
                               ValueRange dynamicSizes,
                               const Twine &defaultName) {
  SmallVector<Register> sizes;
  auto dynamic = dynamicSizes.begin();
  for (int64_t size : cast<MemRefType>(value.getType()).getShape()) {
    if (ShapedType::isStatic(size))
      sizes.push_back(scalars.getConstant(size));
    else
      sizes.push_back(dynamic == dynamicSizes.end()
                          ? scalars.getConstant(1)
                          : scalars.lookup(*dynamic++));
  }
  SmallVector<Register> strides(sizes.size(), scalars.getConstant(1));
  for (size_t axis = sizes.size(); axis-- > 1;)
    strides[axis - 1] =
        scalars.emit(Opcode::Mul, 64, strides[axis], sizes[axis]);

  auto named = value.getLoc()->findInstanceOf<NameLoc>();
  uint32_t index = plan.buffers.size();
  plan.buffers.push_back(
      {kind, 0, 0, uint32_t(plan.views.size()), scalars.addRegister(),
       addString(named ? named.getName().str() : defaultName.str()),
       addString(formatLocation(value.getLoc()))});
  addView(value, index, scalars.getConstant(0), sizes, strides);
  return index;
}

LogicalResult Translator::translate(gpu::AllocOp op) {
  MemRefType type = op.getType();
  if (!type.getLayout().isIdentity() || !getElementType(type.getElementType()))
    return failure();
  // It is a workspace until a `return` says otherwise.
  uint32_t buffer =
      addBuffer(op.getMemref(), BufferKind::Workspace, op.getDynamicSizes(),
                "buffer " + Twine(plan.buffers.size()));
  plan.steps.push_back({PlanStep::Kind::Allocate, buffer});
  return success();
}

LogicalResult Translator::translate(gpu::DeallocOp op) {
  plan.steps.push_back({PlanStep::Kind::Free, getView(op.getMemref()).buffer});
  return success();
}

LogicalResult Translator::translate(gpu::LaunchFuncOp op) {
  auto read = [&](gpu::KernelDim3 axes) {
    return std::array{scalars.lookup(axes.x), scalars.lookup(axes.y),
                      scalars.lookup(axes.z)};
  };
  PlanLaunch launch{};
  StringRef name = op.getKernelName();
  launch.kernel = llvm::find(plan.kernels, name) - plan.kernels.begin();
  if (launch.kernel == plan.kernels.size())
    plan.kernels.push_back(name.str());
  launch.grid = read(op.getGridSizeOperandValues());
  launch.block = read(op.getBlockSizeOperandValues());
  launch.cluster.fill(scalars.getConstant(1));
  if (op.hasClusterSize())
    launch.cluster = read(op.getClusterSizeOperandValues());
  Value shared = op.getDynamicSharedMemorySize();
  launch.sharedMemory =
      shared ? scalars.lookup(shared) : scalars.getConstant(0);
  launch.isCooperative = op->hasAttr(FuserDialect::kCooperative);

  launch.firstPointer = plan.pointers.size();
  SmallVector<Register> parameters;
  for (auto [index, operand] : llvm::enumerate(op.getKernelOperands())) {
    if (scalars.contains(operand)) {
      parameters.push_back(scalars.getBits(operand));
      continue;
    }
    if (!operand.getDefiningOp<AddressOp>())
      return failure();
    parameters.push_back(scalars.addRegister());
    plan.pointers.push_back({uint32_t(index), views.at(operand)});
  }
  launch.numPointers = plan.pointers.size() - launch.firstPointer;
  launch.parameters = addOperands(parameters);
  plan.launches.push_back(launch);
  return success();
}

LogicalResult Translator::translate(DeviceConstantOp op) {
  FailureOr<std::string> bytes = getConstantBytes(op.getValue(), op.getLoc());
  if (failed(bytes))
    return failure();
  uint32_t buffer = addBuffer(op, BufferKind::Constant, {},
                              "constant " + Twine(plan.constants.size()));
  plan.buffers[buffer].number = plan.constants.size();
  plan.constants.push_back(getConstantKey(*bytes));
  return success();
}

LogicalResult Translator::translate(CallForeignOp op) {
  DictionaryAttr options =
      op.getOptions().value_or(DictionaryAttr::get(op.getContext()));
  plan.foreignCalls.push_back(
      {addString(op.getCallee()), addString(llvm::to_string(toJSON(options))),
       addString(formatLocation(op.getLoc())), uint32_t(plan.launches.size()),
       uint32_t(plan.foreignValues.size()), uint32_t(op.getInputs().size()),
       uint32_t(op.getOutputs().size())});
  for (Value value : op->getOperands())
    plan.foreignValues.push_back(
        scalars.contains(value)
            ? scalars.getValue(value, *getElementType(value.getType()))
            : PlanValue{PlanValue::Kind::View, views.at(value)});
  return success();
}

LogicalResult Translator::translate(func::ReturnOp op) {
  if (op.getNumOperands() != signature.results.size())
    return failure();
  for (auto [declared, value] :
       llvm::zip_equal(signature.results, op.getOperands())) {
    if (scalars.contains(value)) {
      plan.results.push_back(scalars.getValue(value, declared.type));
      continue;
    }

    // The IR's integers are signless; the caller's are not.
    PlanView view = getView(value);
    view.type = declared.type;
    plan.results.push_back(
        {PlanValue::Kind::View, uint32_t(plan.views.size())});
    plan.views.push_back(view);

    PlanBuffer &buffer = plan.buffers[view.buffer];
    ++buffer.numResults;
    if (buffer.kind == BufferKind::Argument) {
      plan.views[buffer.view].type = signature.arguments[buffer.number].type;
    } else if (buffer.kind == BufferKind::Workspace) {
      buffer.kind = BufferKind::Output;
      buffer.number = plan.outputs.size();
      plan.outputs.push_back(view.buffer);
      plan.views[buffer.view].type = declared.type;
    } else if (buffer.kind != BufferKind::Output) {
      return failure();
    }
  }
  llvm::erase_if(plan.steps, [&](const PlanStep &step) {
    return plan.buffers[step.buffer].kind != BufferKind::Workspace;
  });
  return success();
}

LogicalResult Translator::translateMemoryOp(Operation *op) {
  return TypeSwitch<Operation *, LogicalResult>(op)
      .Case<memref::CastOp, AddressOp>([&](auto alias) {
        uint32_t view = views.at(alias.getSource());
        views[alias->getResult(0)] = view;
        return success();
      })
      .Case([&](memref::ReinterpretCastOp cast) {
        addView(cast, getView(cast.getSource()).buffer,
                lookup(cast.getMixedOffsets()).front(),
                lookup(cast.getMixedSizes()), lookup(cast.getMixedStrides()));
        return success();
      })
      .Case([&](TicketsOp tickets) {
        addBuffer(tickets, BufferKind::Tickets, tickets.getCount(), "tickets");
        return success();
      })
      .Case([&](FaultFlagOp flag) {
        addBuffer(flag, BufferKind::FaultFlag, {}, "the fault flag");
        return success();
      })
      .Case<gpu::AllocOp, gpu::DeallocOp, gpu::LaunchFuncOp, DeviceConstantOp,
            CallForeignOp, func::ReturnOp>(
          [&](auto typed) { return translate(typed); })
      .Default([](Operation *) { return failure(); });
}

FailureOr<Plan> runtime::translateHostFunction(func::FuncOp function,
                                               const Signature &signature) {
  if (function.getNumArguments() != signature.arguments.size())
    return function.emitError("the pipeline changed the number of arguments");
  Translator translator(function, signature);
  for (Operation &op : function.getBody().front())
    if (!translator.knowsOperands(&op) ||
        (failed(translator.translateSizeOp(&op)) &&
         failed(translator.translateMemoryOp(&op))))
      return op.emitOpError("cannot be part of a launch plan in this form");
  return std::move(translator.plan);
}

Plan runtime::translateChecks(func::FuncOp function,
                              const Signature &signature) {
  Translator translator(function, signature);
  for (Operation &op : function.getBody().front())
    if (translator.knowsOperands(&op))
      (void)translator.translateSizeOp(&op);
  return std::move(translator.plan);
}
