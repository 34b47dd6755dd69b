// Makes a plan run in its caller's memory, and on its caller's stream.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "Conditions.h"
#include "Host.h"
#include "fuser/Conversion/Export/Passes.h"
#include "fuser/Dialect/FuserKernelOps.h"
#include "fuser/Dialect/FuserOps.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Interfaces/ViewLikeInterface.h"

using namespace mlir;
using namespace mlir::fuser;

/// What CUDA's allocator gives, so that a temporary starts on a cache line.
static constexpr int64_t kTemporaryAlignment = 256;
static constexpr StringLiteral kSizesSuffix = "_sizes";

namespace {
/// Where a plan's memory lies in the caller's buffers. Those are one for each
/// result that is a memref, then the workspace, then the tickets.
class Placement {
public:
  /// Computes the sizes with `b`, from the values that stand for the arguments.
  Placement(ImplicitLocOpBuilder &b, func::FuncOp plan, ValueRange arguments)
      : b(b), plan(plan) {
    copies.map(plan.getArguments(), arguments);
  }
  LogicalResult build();
  /// A value of the plan; null if it does not follow from the arguments.
  Value compute(Value value) {
    return copyComputation(b, value, plan.getBody(), copies);
  }

  struct Place {
    size_t buffer;
    Value offset;
  };
  llvm::MapVector<Operation *, Place> places;
  SmallVector<Value> bytes;

private:
  Value index(int64_t value) {
    return arith::ConstantIndexOp::create(b, value);
  }
  void placeResults();
  void placeTemporaries();
  void placeTickets();

  ImplicitLocOpBuilder &b;
  func::FuncOp plan;
  IRMapping copies;
  DenseMap<Operation *, Value> sizes;
};
} // namespace

LogicalResult Placement::build() {
  WalkResult result = plan.walk([&](Operation *op) -> WalkResult {
    if (!isa<gpu::AllocOp, TicketsOp>(op))
      return success();
    auto type = cast<MemRefType>(op->getResult(0).getType());
    int64_t fixed = getElementBytes(type);
    for (int64_t extent : type.getShape())
      fixed *= ShapedType::isStatic(extent) ? extent : 1;
    Value size = index(fixed);
    for (Value operand : op->getOperands()) {
      Value extent = op->getParentOp() == plan ? compute(operand) : nullptr;
      if (!extent)
        return emitError(op->getLoc(),
                         "the caller cannot provide this memory, since its "
                         "size does not follow from the arguments' sizes");
      size = b.createOrFold<arith::MulIOp>(extent, size);
    }
    sizes[op] = size;
    return success();
  });
  if (result.wasInterrupted())
    return failure();
  placeResults();
  placeTemporaries();
  placeTickets();
  return success();
}

void Placement::placeResults() {
  for (Value result : plan.front().getTerminator()->getOperands()) {
    if (!isa<MemRefType>(result.getType()))
      continue;
    while (auto view = result.getDefiningOp<ViewLikeOpInterface>())
      result = view.getViewSource();
    // A view of an argument, or of an earlier result, needs no memory.
    auto memory = result.getDefiningOp<gpu::AllocOp>();
    bool isFirst =
        memory && places.insert({memory, {bytes.size(), index(0)}}).second;
    bytes.push_back(isFirst ? sizes[memory] : index(0));
  }
}

/// Temporaries take turns in slots, each as large as the largest of its own.
void Placement::placeTemporaries() {
  SmallVector<Value> slots;
  SmallVector<size_t> free;
  llvm::MapVector<Operation *, size_t> slotOf;
  plan.walk([&](Operation *op) {
    if (auto end = dyn_cast<gpu::DeallocOp>(op)) {
      const auto *found = slotOf.find(end.getMemref().getDefiningOp());
      if (found != slotOf.end())
        free.push_back(found->second);
    }
    if (!isa<gpu::AllocOp>(op) || places.contains(op))
      return;
    if (free.empty()) {
      free.push_back(slots.size());
      slots.push_back(index(0));
    }
    size_t slot = slotOf[op] = free.pop_back_val();
    slots[slot] = b.createOrFold<arith::MaxSIOp>(sizes[op], slots[slot]);
  });

  SmallVector<Value> offsets{index(0)};
  for (Value size : slots) {
    Value padded =
        b.createOrFold<arith::AddIOp>(size, index(kTemporaryAlignment - 1));
    offsets.push_back(b.createOrFold<arith::AddIOp>(
        b.createOrFold<arith::AndIOp>(padded, index(-kTemporaryAlignment)),
        offsets.back()));
  }
  for (auto [op, slot] : slotOf)
    places[op] = {bytes.size(), offsets[slot]};
  bytes.push_back(offsets.back());
}

/// The first word is the fault flag.
void Placement::placeTickets() {
  Value end = index(sizeof(int32_t));
  plan.walk([&](Operation *op) {
    if (isa<FaultFlagOp>(op))
      places[op] = {bytes.size(), index(0)};
    if (!isa<TicketsOp>(op))
      return;
    places[op] = {bytes.size(), end};
    end = b.createOrFold<arith::AddIOp>(sizes[op], end);
  });
  bytes.push_back(end);
}

/// Creates the function that gives the buffers' sizes. It makes the same checks
/// as the plan, and picks the same variant.
static FailureOr<func::FuncOp> createSizes(func::FuncOp plan,
                                           SymbolTable &symbols) {
  std::string name = (plan.getName() + kSizesSuffix).str();
  if (symbols.lookup(name))
    return plan.emitError("the asynchronous form needs the name ") << name;
  ImplicitLocOpBuilder b(plan.getLoc(), plan.getContext());
  auto function = func::FuncOp::create(
      b, name, b.getFunctionType(plan.getArgumentTypes(), {}));
  function.setVisibility(plan.getVisibility());
  symbols.insert(function, plan->getIterator());
  if (auto next = plan->getAttrOfType<FlatSymbolRefAttr>(kFallbackAttrName))
    function->setAttr(kFallbackAttrName, FlatSymbolRefAttr::get(b.getStringAttr(
                                             next.getValue() + kSizesSuffix)));

  b.setInsertionPointToEnd(function.addEntryBlock());
  Placement placement(b, plan, function.getArguments());
  for (Operation &op : plan.front()) {
    if (!isa<CheckOp, GuardOp, GuardLayoutOp>(op))
      continue;
    auto operands = llvm::map_to_vector(op.getOperands(), [&](Value value) {
      return placement.compute(value);
    });
    if (!llvm::is_contained(operands, Value()))
      b.clone(op)->setOperands(operands);
  }
  if (failed(placement.build()))
    return failure();
  func::ReturnOp::create(b, placement.bytes);
  function.setType(b.getFunctionType(plan.getArgumentTypes(),
                                     ValueRange(placement.bytes).getTypes()));
  return function;
}

static Value addArgument(func::FuncOp plan, Type type) {
  (void)plan.insertArgument(plan.getNumArguments(), type, {}, plan.getLoc());
  return plan.getArguments().back();
}

static Value addBuffer(ImplicitLocOpBuilder &b, func::FuncOp plan, Value bytes,
                       const std::string &name) {
  Value buffer =
      addArgument(plan, MemRefType::get(ShapedType::kDynamic, b.getI8Type()));
  CheckOp::create(b, bytes, Relation::AtMost,
                  memref::DimOp::create(b, buffer, 0), name + " is too small");
  CheckOp::create(b, buildAddress(b, buffer), Relation::MultipleOf,
                  arith::ConstantIndexOp::create(b, kMaxAccessBytes),
                  name + " is not aligned to 16 bytes");
  return buffer;
}

static LogicalResult useCallersMemory(func::FuncOp plan) {
  auto b = ImplicitLocOpBuilder::atBlockBegin(plan.getLoc(), &plan.front());
  Placement placement(b, plan, plan.getArguments());
  if (failed(placement.build()))
    return failure();
  SmallVector<Value> buffers;
  for (auto [number, bytes] : llvm::enumerate(placement.bytes)) {
    size_t left = placement.bytes.size() - number;
    buffers.push_back(
        addBuffer(b, plan, bytes,
                  left == 1   ? "the buffer of tickets"
                  : left == 2 ? "the workspace"
                              : "output buffer " + std::to_string(number)));
  }

  plan.walk([&](gpu::DeallocOp end) {
    if (placement.places.contains(end.getMemref().getDefiningOp()))
      end.erase();
  });
  for (auto [op, place] : placement.places) {
    b.setInsertionPoint(op);
    op->replaceAllUsesWith(memref::ViewOp::create(
        b, op->getResult(0).getType(), buffers[place.buffer], place.offset,
        op->getOperands()));
    op->erase();
  }
  return success();
}

/// `--gpu-to-llvm` keeps a launch's stream only if it has nothing to convert.
static void useCallersStream(func::FuncOp plan) {
  Value stream =
      addArgument(plan, LLVM::LLVMPointerType::get(plan.getContext()));
  plan.walk([&](gpu::LaunchFuncOp launch) {
    ImplicitLocOpBuilder b(launch.getLoc(), launch);
    for (OpOperand &operand : launch->getOpOperands()) {
      Value value = operand.get();
      if (value.getType().isIndex())
        operand.set(b.createOrFold<arith::IndexCastOp>(b.getI64Type(), value));
      else if (value.getType().isFloat(8))
        operand.set(arith::BitcastOp::create(b, b.getI8Type(), value));
    }
    launch.getAsyncObjectMutable().assign(stream);
  });
}

LogicalResult fuser::makeAsync(SmallVectorImpl<func::FuncOp> &plans,
                               SymbolTable &symbols) {
  SymbolTableCollection tables;
  SymbolUserMap users(tables, symbols.getOp());
  SmallVector<func::FuncOp> sizes;
  for (func::FuncOp plan : plans) {
    for (Operation *user : users.getUsers(plan))
      if (!isa<func::FuncOp>(user))
        return user->emitOpError("would not fit the asynchronous form of @")
               << plan.getName() << ", which has more arguments";
    sizes.push_back(createSizes(plan, symbols).value_or(nullptr));
    if (!sizes.back() || failed(useCallersMemory(plan)))
      return failure();
    useCallersStream(plan);
  }
  plans.append(sizes);
  return success();
}
