// Runs the control flow between the programs of a model.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "Interpreter.h"

#include "PlanTranslation.h"
#include "ScalarTranslation.h"
#include "fuser/Conversion/Outline/Passes.h"
#include "fuser/Dialect/FuserForeignOps.h"
#include "fuser/Dialect/FuserOps.h"
#include "fuser/Runtime/Error.h"
#include "fuser/Runtime/Executor.h"
#include "fuser/Runtime/Interrupt.h"
#include "mlir/Analysis/Liveness.h"
#include "mlir/Analysis/TopologicalSortUtils.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace mlir::fuser;
using namespace mlir::fuser::runtime;
using llvm::Error;
using llvm::Expected;
using Slot = Interpreter::Slot;
using Frame = Interpreter::Frame;
using Memory = std::shared_ptr<void>;

//===----------------------------------------------------------------------===//
// Running
//===----------------------------------------------------------------------===//

namespace {
/// The way from a block's end to the start of another.
struct Edge {
  size_t target;
  SmallVector<Slot> from, to;
  /// The tensors that no path from the target reads.
  SmallVector<Slot> dead;
};
} // namespace

struct Interpreter::Frame {
  void set(Slot slot, Argument value, Memory memory = nullptr);
  /// Appends the values in these slots to those of a step.
  void read(ArrayRef<Slot> slots, Model::Step &step) const;
  void release(ArrayRef<Slot> slots);
  Expected<Memory> allocate(size_t size) const;

  Error follow(const Edge &edge);
  Error call(size_t program, ArrayRef<Slot> operands, ArrayRef<Slot> results);
  Error finish(size_t program, ArrayRef<Slot> operands);
  Error extract(Slot tensor, ArrayRef<Slot> indices, Slot result,
                StringRef place);

  const Environment &environment;
  ArrayRef<Argument> arguments;
  std::vector<int64_t> registers;
  std::vector<std::pair<TensorRef, Memory>> tensors;
  size_t nextBlock = 0;
  std::optional<Model::Step> last;
};

static unsigned getBitWidth(ElementType type) {
  return type == ElementType::Bool ? 1 : 8 * getByteWidth(type);
}

void Frame::set(Slot slot, Argument value, Memory memory) {
  const auto *integer = std::get_if<int64_t>(&value);
  if (slot.isTensor) {
    tensors[slot.index] = {std::get<TensorRef>(std::move(value)),
                           std::move(memory)};
    // The caller's integers may be unsigned, but the IR's are signless.
    tensors[slot.index].first.type = slot.type;
  } else if (isFloat(slot.type)) {
    double real =
        integer ? static_cast<double>(*integer) : std::get<double>(value);
    registers[slot.index] = llvm::bit_cast<int64_t>(
        decodeFloat(encodeFloat(real, slot.type), slot.type));
  } else {
    registers[slot.index] =
        llvm::SignExtend64(*integer, getBitWidth(slot.type));
  }
}

void Frame::read(ArrayRef<Slot> slots, Model::Step &step) const {
  for (Slot slot : slots) {
    step.memory.push_back(slot.isTensor ? tensors[slot.index].second : nullptr);
    if (slot.isTensor)
      step.arguments.emplace_back(tensors[slot.index].first);
    else if (isFloat(slot.type))
      step.arguments.emplace_back(
          llvm::bit_cast<double>(registers[slot.index]));
    else
      step.arguments.emplace_back(registers[slot.index] &
                                  (slot.type == ElementType::Bool ? 1 : -1));
  }
}

void Frame::release(ArrayRef<Slot> slots) {
  for (Slot slot : slots)
    tensors[slot.index].second = nullptr;
}

Expected<Memory> Frame::allocate(size_t size) const {
  Device &device = environment.executor.getDevice();
  Stream stream = environment.options.stream;
  Expected<void *> block = device.allocate(size, stream);
  if (!block)
    return block.takeError();
  return Memory(*block, [&device, stream](void *memory) {
    device.deallocate(memory, stream);
  });
}

Error Frame::follow(const Edge &edge) {
  // All are read before any is written, since a loop may permute its values.
  Model::Step passed;
  read(edge.from, passed);
  release(edge.dead);
  for (auto [slot, value, memory] :
       llvm::zip_equal(edge.to, passed.arguments, passed.memory))
    set(slot, std::move(value), std::move(memory));
  nextBlock = edge.target;
  return InterruptScope::check();
}

Error Frame::call(size_t program, ArrayRef<Slot> operands,
                  ArrayRef<Slot> results) {
  Model::Step step{environment.programs[program]};
  read(operands, step);
  if (environment.visit)
    if (Error error = environment.visit(step))
      return error;
  Call call;
  if (Error error =
          step.program->prepare(step.arguments, environment.executor, call))
    return error;

  SmallVector<Memory> outputs(call.getNumOutputs());
  SmallVector<void *> addresses;
  for (auto [number, output] : llvm::enumerate(outputs)) {
    if (Error error =
            allocate(call.getOutput(number).getSpan().second).moveInto(output))
      return error;
    addresses.push_back(output.get());
  }
  RunOptions options = environment.options;
  options.workspace = nullptr;
  if (Error error = call.run(addresses, options))
    return error;

  for (auto [number, slot] : llvm::enumerate(results)) {
    Result result = call.getResult(number);
    set(slot, result.value,
        result.kind == Result::Kind::ViewOfOutput     ? outputs[result.base]
        : result.kind == Result::Kind::ViewOfArgument ? step.memory[result.base]
                                                      : nullptr);
  }
  return Error::success();
}

Error Frame::finish(size_t program, ArrayRef<Slot> operands) {
  Model::Step &step = last.emplace(Model::Step{environment.programs[program]});
  step.arguments.assign(arguments);
  step.memory.resize(arguments.size());
  read(operands, step);

  // The last program may overwrite an argument, so it gets no second view of
  // one.
  for (size_t number : llvm::seq(arguments.size(), step.arguments.size())) {
    auto *tensor = std::get_if<TensorRef>(&step.arguments[number]);
    if (!tensor || step.memory[number])
      continue;
    auto [begin, size] = tensor->getSpan();
    if (Error error = allocate(size).moveInto(step.memory[number]))
      return error;
    auto *copy = static_cast<char *>(step.memory[number].get());
    tensor->data = copy + (static_cast<char *>(tensor->data) - begin);
    if (Error error = environment.executor.getDevice().copyToDevice(
            copy, begin, size, environment.options.stream))
      return error;
  }
  return Error::success();
}

Error Frame::extract(Slot tensor, ArrayRef<Slot> indices, Slot result,
                     StringRef place) {
  const TensorRef &source = tensors[tensor.index].first;
  int64_t offset = 0;
  for (auto [axis, slot] : llvm::enumerate(indices)) {
    int64_t index = registers[slot.index];
    if (index < 0 || index >= source.sizes[axis])
      return makeInputError(llvm::formatv(
          "{0}{1}tensor.extract reads index {2} of axis {3}, whose extent is "
          "{4}",
          place, place.empty() ? "" : ": ", index, axis, source.sizes[axis]));
    offset += index * source.strides[axis];
  }
  int64_t width = getByteWidth(source.type), bits = 0;
  if (Error error = environment.executor.getDevice().copyToHost(
          &bits, static_cast<char *>(source.data) + offset * width, width,
          environment.options.stream))
    return error;
  set(result, isFloat(source.type) ? Argument(decodeFloat(bits, source.type))
              : source.type == ElementType::Bool ? Argument(int64_t{bits != 0})
                                                 : Argument(bits));
  return Error::success();
}

Expected<Model::Step> Interpreter::run(ArrayRef<Argument> arguments,
                                       const Environment &environment) const {
  Frame frame{environment, arguments, scalars.initialRegisters};
  frame.tensors.resize(numTensors);
  for (auto [slot, argument] : llvm::zip_equal(parameters, arguments))
    frame.set(slot, argument);
  while (!frame.last)
    for (const Action &action : blocks[frame.nextBlock])
      if (Error error = action(frame))
        return error;
  return std::move(*frame.last);
}

//===----------------------------------------------------------------------===//
// Translating
//===----------------------------------------------------------------------===//

class mlir::fuser::runtime::HostTranslator {
public:
  HostTranslator(func::FuncOp function, Interpreter &interpreter,
                 SmallVectorImpl<func::FuncOp> &callees)
      : function(function), interpreter(interpreter), callees(callees),
        symbols(function->getParentOp()), liveness(function),
        scalars(interpreter.scalars, /*numBound=*/0) {}

  LogicalResult run();

private:
  using Action = Interpreter::Action;

  Slot getSlot(Value value);
  SmallVector<Slot> getSlots(ValueRange values) {
    return llvm::map_to_vector(values, [&](Value x) { return getSlot(x); });
  }
  Edge getEdge(BranchOpInterface branch, unsigned successor);
  Action translate(func::CallOp op);
  Action translate(BranchOpInterface op);
  /// Null if the interpreter cannot run the op.
  Action translate(Operation *op);

  func::FuncOp function;
  Interpreter &interpreter;
  SmallVectorImpl<func::FuncOp> &callees;
  SymbolTable symbols;
  Liveness liveness;
  ScalarTranslator scalars;
  DenseMap<Value, uint32_t> tensors;
  DenseMap<Block *, size_t> blockNumbers;
};

static bool fitsSlot(Type type) {
  return isKernelTensor(type) || getElementType(type);
}

Slot HostTranslator::getSlot(Value value) {
  ElementType type = *getElementType(getElementTypeOrSelf(value));
  if (isa<TensorType>(value.getType()))
    return {tensors.try_emplace(value, tensors.size()).first->second, type,
            true};
  if (!scalars.contains(value))
    scalars.map(value, scalars.addRegister());
  return {scalars.lookup(value), type, false};
}

Edge HostTranslator::getEdge(BranchOpInterface branch, unsigned successor) {
  Block *target = branch->getSuccessor(successor);
  Edge edge{
      blockNumbers.at(target),
      getSlots(branch.getSuccessorOperands(successor).getForwardedOperands()),
      getSlots(target->getArguments())};
  SmallVector<Value> held(branch->getOperands());
  llvm::append_range(held, liveness.getLiveOut(branch->getBlock()));
  for (Value value : held)
    if (isKernelTensor(value.getType()) &&
        !liveness.getLiveIn(target).contains(value))
      edge.dead.push_back(getSlot(value));
  return edge;
}

Interpreter::Action HostTranslator::translate(BranchOpInterface op) {
  SmallVector<Edge, 2> edges;
  for (unsigned successor : llvm::seq(op->getNumSuccessors()))
    edges.push_back(getEdge(op, successor));
  if (isa<cf::BranchOp>(op))
    return [edges](Frame &frame) { return frame.follow(edges[0]); };

  // The first edge is the default one, as it is in a switch.
  SmallVector<int64_t> cases;
  if (isa<cf::CondBranchOp>(op))
    cases.push_back(0);
  else if (auto choice = dyn_cast<cf::SwitchOp>(*op); !choice)
    return nullptr;
  else if (DenseIntElementsAttr values = choice.getCaseValuesAttr())
    for (const APInt &value : values)
      cases.push_back(value.getSExtValue());
  return [edges, cases, flag = getSlot(op->getOperand(0))](Frame &frame) {
    const int64_t *found = llvm::find(cases, frame.registers[flag.index]);
    return frame.follow(
        edges[found == cases.end() ? 0 : found - cases.begin() + 1]);
  };
}

Interpreter::Action HostTranslator::translate(func::CallOp op) {
  auto callee = symbols.lookup<func::FuncOp>(op.getCallee());
  if (!callee || !isOneFusion(callee))
    return nullptr;
  size_t program = callees.size();
  callees.push_back(callee);
  SmallVector<Slot> operands = getSlots(op.getOperands());
  if (!isa<func::ReturnOp>(op->getNextNode()))
    return [program, operands, results = getSlots(op.getResults())](
               Frame &frame) { return frame.call(program, operands, results); };
  return [program, operands, own = function.getNumArguments()](Frame &frame) {
    return frame.finish(program, ArrayRef(operands).drop_front(own));
  };
}

Interpreter::Action HostTranslator::translate(Operation *op) {
  const Plan &plan = interpreter.scalars;
  if (size_t first = plan.code.size(); succeeded(scalars.translate(op)))
    return [&plan, first, count = plan.code.size() - first](Frame &frame) {
      return plan
          .execute(ArrayRef(plan.code).slice(first, count),
                   frame.registers.data())
          .takeError();
    };
  if (!llvm::all_of(op->getOperandTypes(), fitsSlot) ||
      !llvm::all_of(op->getResultTypes(), fitsSlot))
    return nullptr;

  return TypeSwitch<Operation *, Action>(op)
      .Case<func::CallOp, BranchOpInterface>(
          [&](auto typed) { return translate(typed); })
      .Case([&](DimOp dim) {
        return [source = getSlot(dim.getSource()), axis = dim.getAxis(),
                result = getSlot(dim)](Frame &frame) {
          frame.set(result, frame.tensors[source.index].first.sizes[axis]);
          return Error::success();
        };
      })
      .Case([&](tensor::ExtractOp extract) {
        return [source = getSlot(extract.getTensor()),
                indices = getSlots(extract.getIndices()),
                result = getSlot(extract),
                place = formatLocation(op->getLoc())](Frame &frame) {
          return frame.extract(source, indices, result, place);
        };
      })
      .Default(Action());
}

LogicalResult HostTranslator::run() {
  for (Block &block : function.getBody()) {
    blockNumbers.try_emplace(&block, blockNumbers.size());
    for (BlockArgument argument : block.getArguments())
      if (!fitsSlot(argument.getType()))
        return emitError(argument.getLoc(),
                         "the runtime has no values of type ")
               << argument.getType();
    (void)getSlots(block.getArguments());
  }
  interpreter.parameters = getSlots(function.getArguments());
  interpreter.blocks.resize(blockNumbers.size());

  for (Block *block : getBlocksSortedByDominance(function.getBody())) {
    std::vector<Action> &actions = interpreter.blocks[blockNumbers.at(block)];
    for (Operation &op : *block) {
      if (isa<func::ReturnOp>(op))
        break;
      if (!actions.emplace_back(translate(&op)))
        return op.emitOpError(
            "cannot be compiled: Fuser has no such op, and the "
            "caller has not claimed it as a foreign one");
      SmallVector<Slot> dead;
      for (Value value : llvm::concat<Value>(op.getOperands(), op.getResults()))
        if (isKernelTensor(value.getType()) && op.getNumSuccessors() == 0 &&
            liveness.isDeadAfter(value, &op))
          dead.push_back(getSlot(value));
      if (!dead.empty())
        actions.emplace_back([dead](Frame &frame) {
          frame.release(dead);
          return Error::success();
        });
    }
  }
  interpreter.numTensors = tensors.size();
  return success();
}

std::unique_ptr<Interpreter>
Interpreter::translate(func::FuncOp function,
                       SmallVectorImpl<func::FuncOp> &callees) {
  auto interpreter = std::make_unique<Interpreter>();
  if (failed(HostTranslator(function, *interpreter, callees).run()))
    return nullptr;
  return interpreter;
}
