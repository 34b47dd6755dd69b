// Moves the ops that Fuser compiles into functions of their own.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

// Fusible ops wait, as they do in the segmenter. When an op that stays needs
// one of their results, a function is made of all that the staying ops need so
// far. Nothing here decides what shares a kernel. The originals are copied,
// never moved, and are erased at the end.

#include "Extents.h"
#include "fuser/Analysis/Reads.h"
#include "fuser/Conversion/Outline/Passes.h"
#include "fuser/Dialect/BatchInvariance.h"
#include "fuser/Dialect/FuserForeignOps.h"
#include "fuser/Dialect/FuserIndexOps.h"
#include "fuser/Dialect/FuserOps.h"
#include "fuser/Dialect/FuserScheduleOps.h"
#include "mlir/Analysis/TopologicalSortUtils.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/IRMapping.h"

namespace mlir::fuser {
#define GEN_PASS_DEF_FUSEROUTLINE
#include "fuser/Conversion/Outline/Passes.h.inc"
} // namespace mlir::fuser

using namespace mlir;
using namespace mlir::fuser;

static bool isOurs(Operation *op) {
  return isa_and_present<FuserDialect>(op->getDialect());
}

bool fuser::isOneFusion(func::FuncOp function) {
  return function.getBody().hasOneBlock() &&
         llvm::all_of(function.getOps(), [](Operation &op) {
           return isOurs(&op) || isFusible(&op) || isa<func::ReturnOp>(op) ||
                  (op.getNumRegions() == 0 && !holdsTensors(&op));
         });
}

/// Whether an op gives scalars that any function can compute again.
static bool isScalarCode(Operation *op) {
  if (auto dim = dyn_cast<DimOp>(op))
    return isKernelTensor(dim.getSource().getType());
  return isa_and_present<arith::ArithDialect, math::MathDialect>(
             op->getDialect()) &&
         llvm::all_of(op->getOperandTypes(), isKernelScalar) &&
         llvm::all_of(op->getResultTypes(), isKernelScalar);
}

/// Whether a fusible op makes its result from nothing that lies in memory.
static bool isSource(Operation *op) {
  return isa<arith::ConstantOp, FullOp, IotaOp>(op);
}

/// Whether computing a fusible op again is cheaper than storing its result. The
/// result of a `fuser.place` cannot be stored at all.
static bool isCheap(Operation *op) {
  return isSource(op) || op->hasTrait<View>() || isa<PlaceOp>(op);
}

static bool hasEffects(Operation *fusible) {
  auto foreign = dyn_cast<ForeignOp>(fusible);
  return foreign && foreign.getHasEffects();
}

/// Whether an op's regions are code like its function's. Those of others, such
/// as a reduction's combiner, are left alone.
static bool holdsFusions(Operation *op) {
  auto isOursWalk = [](Operation *inner) {
    return isOurs(inner) ? WalkResult::interrupt() : WalkResult::advance();
  };
  return isa<func::FuncOp, RegionBranchOpInterface>(op) ||
         op->walk(isOursWalk).wasInterrupted();
}

namespace {

/// The ops of one future function, each after those that it reads.
struct Stretch {
  llvm::SetVector<Operation *> ops;
  llvm::SetVector<Value> inputs;
  SmallVector<Value> outputs;
};

class Outliner {
public:
  Outliner(func::FuncOp function, SymbolTable &symbols, bool isForRuntime)
      : function(function), symbols(symbols), isForRuntime(isForRuntime) {}

  void run();

private:
  bool isWaiting(Value value) const;
  bool readsWaiting(Operation *op) const;
  bool isNeededByHost(Value value, Block *block) const;
  void gather(Operation *root, Stretch &stretch) const;
  void addSharedOutputs(Stretch &stretch) const;
  func::CallOp createCall(const Stretch &stretch, Operation *before);
  void flush(SmallVectorImpl<Operation *> &waiting, Operation *before);
  void outlineReturn(ArrayRef<Operation *> waiting, func::ReturnOp ret);
  void visit(Block &block);
  void visit(Region &region);

  func::FuncOp function;
  SymbolTable &symbols;
  bool isForRuntime;
  unsigned count = 0;
  /// The fusible ops, in the order in which they were met, with their numbers.
  llvm::MapVector<Operation *, size_t> originals;
  /// The call's result for each original value that has one.
  DenseMap<Value, Value> stored;
  /// The ops that are not cheap, and that some function already computes.
  DenseSet<Operation *> done;
};

} // namespace

/// Whether an op that stays would need a call for this value. A host compiler
/// keeps its own constants.
bool Outliner::isWaiting(Value value) const {
  Operation *op = value.getDefiningOp();
  return originals.contains(op) && !stored.contains(value) &&
         (isForRuntime || !isa<arith::ConstantOp>(op));
}

bool Outliner::readsWaiting(Operation *op) const {
  auto reads = [&](Operation *inner) {
    return llvm::any_of(inner->getOperands(),
                        [&](Value operand) { return isWaiting(operand); })
               ? WalkResult::interrupt()
               : WalkResult::advance();
  };
  return op->walk(reads).wasInterrupted();
}

/// Whether a value must be stored before any other block runs, or for an op
/// that stays. Another block makes a cheap value itself, from its stored
/// operands.
bool Outliner::isNeededByHost(Value value, Block *block) const {
  bool canRepeat = isCheap(value.getDefiningOp());
  return llvm::any_of(value.getUsers(), [&](Operation *user) {
    if (isForRuntime && isa<func::ReturnOp>(user) && user->getBlock() == block)
      return false;
    if (user->getBlock() != block)
      return !canRepeat || !holdsFusions(user->getParentOp());
    if (!isFusible(user))
      return !isScalarCode(user);
    // Follow the cheap users, to see if they leave the block.
    SmallVector<Operation *> work{user};
    while (!canRepeat && !work.empty()) {
      Operation *next = work.pop_back_val();
      if (next->getBlock() != block)
        return true;
      if (isCheap(next))
        llvm::append_range(work, next->getUsers());
    }
    return false;
  });
}

/// Adds an op, and all that it needs and that is not in memory.
void Outliner::gather(Operation *root, Stretch &stretch) const {
  // A chain may be longer than the stack.
  SmallVector<std::pair<Operation *, unsigned>> path{{root, 0}};
  DenseSet<Operation *> entered{root};
  while (!path.empty()) {
    auto &[op, next] = path.back();
    if (stretch.ops.contains(op) || next == op->getNumOperands()) {
      stretch.ops.insert(path.pop_back_val().first);
      continue;
    }
    Value operand = op->getOperand(next++);
    Operation *producer = operand.getDefiningOp();
    bool isInside = originals.contains(producer)
                        ? !stored.contains(operand) || isSource(producer)
                        : producer && isScalarCode(producer);
    if (!isInside)
      stretch.inputs.insert(operand);
    else if (entered.insert(producer).second)
      path.emplace_back(producer, 0);
  }
}

/// Stores what later functions will read of the ops that are not cheap.
void Outliner::addSharedOutputs(Stretch &stretch) const {
  DenseSet<Value> outputs(llvm::from_range, stretch.outputs);
  DenseSet<Operation *> repeated;
  auto readsLater = [&](Operation *user) {
    return (!stretch.ops.contains(user) && !done.contains(user)) ||
           repeated.contains(user);
  };
  for (Operation *op : llvm::reverse(stretch.ops)) {
    if (!originals.contains(op))
      continue;
    for (Value result : op->getResults()) {
      if (outputs.contains(result) ||
          llvm::none_of(result.getUsers(), readsLater))
        continue;
      if (isCheap(op))
        repeated.insert(op);
      else
        stretch.outputs.push_back(result);
    }
  }
}

func::CallOp Outliner::createCall(const Stretch &stretch, Operation *before) {
  ValueRange inputs = stretch.inputs.getArrayRef();
  Location loc =
      stretch.ops.empty() ? before->getLoc() : stretch.ops.back()->getLoc();
  OpBuilder builder(function.getContext());
  auto fusion = func::FuncOp::create(
      loc, (function.getName() + "_fusion" + Twine(count++)).str(),
      builder.getFunctionType(inputs, ValueRange(stretch.outputs)));
  fusion.setPrivate();
  for (StringRef name : {FuserDialect::kAsserts, FuserDialect::kGeneric,
                         FuserDialect::kPrecise, kBatchInvariantAttrName})
    if (Attribute flag = function->getAttr(name))
      fusion->setAttr(name, flag);
  symbols.insert(fusion, function->getIterator());

  IRMapping inside;
  builder.setInsertionPointToStart(fusion.addEntryBlock());
  for (auto [input, argument] :
       llvm::zip_equal(inputs, fusion.getArguments())) {
    inside.map(input, argument);
    argument.setLoc(input.getLoc());
    if (auto own = dyn_cast<BlockArgument>(input);
        own && own.getOwner() == &function.front())
      for (StringRef name : {FuserDialect::kExample, FuserDialect::kName})
        if (Attribute value = function.getArgAttr(own.getArgNumber(), name))
          fusion.setArgAttr(argument.getArgNumber(), name, value);
  }
  // The scalars lead. In their first order, the fusible ops are on the right
  // sides of each effect.
  SmallVector<Operation *> scalars, tensors;
  for (Operation *op : stretch.ops)
    (originals.contains(op) ? tensors : scalars).push_back(op);
  llvm::sort(tensors, [&](Operation *a, Operation *b) {
    return originals.lookup(a) < originals.lookup(b);
  });
  for (Operation *op : llvm::concat<Operation *>(scalars, tensors))
    builder.clone(*op, inside);
  func::ReturnOp::create(
      builder, loc, llvm::map_to_vector(stretch.outputs, [&](Value output) {
        return inside.lookup(output);
      }));

  builder.setInsertionPoint(before);
  return func::CallOp::create(builder, loc, fusion,
                              llvm::map_to_vector(inputs, [&](Value input) {
                                return stored.lookup_or(input, input);
                              }));
}

/// Computes all that the ops which stay need of the waiting ones.
void Outliner::flush(SmallVectorImpl<Operation *> &waiting, Operation *before) {
  llvm::SetVector<Value> wanted;
  Stretch stretch;
  for (Operation *op : waiting) {
    if (hasEffects(op))
      gather(op, stretch);
    for (Value result : op->getResults())
      if (isWaiting(result) && isNeededByHost(result, op->getBlock()))
        wanted.insert(result);
  }
  wanted.insert_range(llvm::make_filter_range(
      before->getOperands(), [&](Value value) { return isWaiting(value); }));
  for (Value value : wanted)
    gather(value.getDefiningOp(), stretch);
  if (stretch.ops.empty())
    return;

  stretch.outputs = wanted.takeVector();
  addSharedOutputs(stretch);

  func::CallOp call = createCall(stretch, before);
  for (auto [output, result] :
       llvm::zip_equal(stretch.outputs, call.getResults()))
    stored[output] = result;
  for (Operation *op : stretch.ops)
    if (originals.contains(op) && !isCheap(op))
      done.insert(op);
  llvm::erase_if(waiting,
                 [&](Operation *op) { return stretch.ops.contains(op); });
}

/// Makes a function that gives all the results, as the whole function would.
void Outliner::outlineReturn(ArrayRef<Operation *> waiting,
                             func::ReturnOp ret) {
  Stretch stretch;
  stretch.inputs.insert_range(function.getArguments());
  for (Operation *op : waiting)
    if (hasEffects(op))
      gather(op, stretch);
  gather(ret, stretch);
  stretch.ops.pop_back();
  stretch.outputs = ret.getOperands();
  func::CallOp call = createCall(stretch, ret);
  ret->setOperands(call.getResults());

  auto fusion = symbols.lookup<func::FuncOp>(call.getCallee());
  for (unsigned number : llvm::seq(function.getNumArguments()))
    fusion.setArgAttrs(number, function.getArgAttrDict(number));
  fusion.setResAttrsAttr(function.getResAttrsAttr());
  // No result may be a view of the runtime's own memory.
  for (OpOperand &use : fusion.front().back().getOpOperands()) {
    Value value = use.get(), base = value;
    while (base.getDefiningOp() && base.getDefiningOp()->hasTrait<View>())
      base = base.getDefiningOp()->getOperand(0);
    auto argument = dyn_cast<BlockArgument>(base);
    OpBuilder builder(use.getOwner());
    if (argument && argument.getArgNumber() >= function.getNumArguments() &&
        isKernelTensor(value.getType()))
      use.set(CopyOp::create(builder, value.getLoc(), value.getType(), value));
  }
}

void Outliner::visit(Block &block) {
  SmallVector<Operation *> waiting;
  // What this block stores of another's values, it alone can see.
  SmallVector<Value> borrowed;
  bool canOutline = holdsFusions(block.getParentOp());
  for (Operation &op : block) {
    if (isFusible(&op) && canOutline) {
      originals.insert({&op, originals.size()});
      waiting.push_back(&op);
      continue;
    }
    if (auto ret = dyn_cast<func::ReturnOp>(op); ret && isForRuntime) {
      outlineReturn(waiting, ret);
      continue;
    }
    if (isScalarCode(&op))
      continue;

    for (Value operand : op.getOperands())
      if (isWaiting(operand) && operand.getParentBlock() != &block)
        borrowed.push_back(operand);
    if (&op == &block.back() || readsWaiting(&op) ||
        (!isMemoryEffectFree(&op) && llvm::any_of(waiting, hasEffects)))
      flush(waiting, &op);

    for (OpOperand &use : op.getOpOperands())
      use.set(stored.lookup_or(use.get(), use.get()));
    for (Region &region : op.getRegions())
      visit(region);
  }
  for (Value value : borrowed)
    stored.erase(value);
}

void Outliner::visit(Region &region) {
  for (Block *block : getBlocksSortedByDominance(region))
    visit(*block);
}

void Outliner::run() {
  Extents(function).replaceDims();
  eraseDeadScalars(function);
  visit(function.getBody());
  for (Operation *op : llvm::reverse(originals.keys()))
    if (op->use_empty())
      op->erase();
  eraseDeadScalars(function);
  function->setAttr(FuserDialect::kReport,
                    ArrayAttr::get(function.getContext(), {}));
}

namespace {

struct OutlinePass : fuser::impl::FuserOutlineBase<OutlinePass> {
  using Base::Base;

  bool needsOutlining(func::FuncOp function, const SymbolUserMap &users) {
    if (function.isExternal() || function->hasAttr(FuserDialect::kReport) ||
        !function.getOps<KernelOp>().empty())
      return false;
    // A function that is called must keep its types.
    bool isCalled = llvm::any_of(users.getUsers(function), [](Operation *user) {
      return !isa<func::FuncOp>(user);
    });
    if (runtime)
      return !isCalled && !isOneFusion(function);
    return holdsTensors(function) && (isCalled || !isOneFusion(function));
  }

  void runOnOperation() override {
    SymbolTableCollection tables;
    SymbolUserMap users(tables, getOperation());
    auto hosts = llvm::filter_to_vector(
        getOperation().getOps<func::FuncOp>(),
        [&](func::FuncOp function) { return needsOutlining(function, users); });
    for (func::FuncOp function : hosts) {
      for (unsigned number :
           llvm::seq(runtime ? 0 : function.getNumResults())) {
        if (!function.getResultAttr(number, FuserDialect::kAlias))
          continue;
        emitError(function.getLoc(), "result ")
            << number
            << " cannot overwrite an argument: this function holds ops that "
               "Fuser does not compile, so it stays on tensors";
        return signalPassFailure();
      }
      Outliner(function, tables.getSymbolTable(getOperation()), runtime).run();
    }
  }
};

} // namespace
