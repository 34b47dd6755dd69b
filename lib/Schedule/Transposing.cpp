// Transposes a tensor in a kernel of its own, where that is cheaper than going
// over it across the grain.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

// A scattered store takes as long as some forty bytes that are copied, and
// tiles copy at full speed. So whatever layouts a kernel is given, it need
// never take longer than it does with those that suit it, plus those copies.

#include "Candidates.h"
#include "Kernels.h"
#include "fuser/Analysis/Storage.h"
#include "fuser/Dialect/FuserOps.h"

using namespace mlir;
using namespace mlir::fuser;

/// A tensor with less than this share of a kernel's bytes may lie as it likes.
static constexpr double kNegligibleShare = 0.1;

namespace {

/// Gives the kernel's input or result of this number, the inputs first, another
/// contiguous axis.
struct Move {
  size_t number;
  SmallVector<int64_t> order;
};

class Transposer {
public:
  Transposer(Schedule &schedule, KernelBuilder &kernels, KernelOp kernel)
      : schedule(schedule), kernels(kernels), kernel(kernel) {}
  void run();

private:
  Value getTensor(size_t number);
  SmallVector<Move> findMoves(const Candidate &plain, int64_t Grain::*axis);
  KernelOp buildCopy(Value tensor, Operation *position,
                     ArrayRef<int64_t> order);
  KernelOp apply(const Move &move);
  void undo(const Move &move, KernelOp copy);
  double price(ArrayRef<Move> moves);

  Schedule &schedule;
  KernelBuilder &kernels;
  KernelOp kernel;
};

} // namespace

Value Transposer::getTensor(size_t number) {
  return number < kernel.getNumOperands()
             ? kernel.getOperand(number)
             : kernel.getResult(number - kernel.getNumOperands());
}

/// Whether a result has memory of its own, which a copy could fill as well.
static bool isFresh(Value result) {
  return !getOverwrittenArgument(result) &&
         llvm::all_of(result.getUsers(), [](Operation *user) {
           return isa<KernelOp, func::ReturnOp, DimOp>(user) ||
                  user->hasTrait<View>();
         });
}

SmallVector<Move> Transposer::findMoves(const Candidate &plain,
                                        int64_t Grain::*axis) {
  CostModel model(DeviceAttr::lookup(kernel));
  SmallVector<Move> moves;
  for (auto [number, grain] : llvm::enumerate(plain.grains)) {
    Value tensor = getTensor(number);
    if (grain.*axis == kNoAxis ||
        (number >= kernel.getNumOperands() && !isFresh(tensor)))
      continue;
    Storage storage = getStorage(tensor, schedule.getSizes());
    double once = model.getMemoryTime(grain.bytes);
    bool matters = axis == &Grain::ordered
                       ? once > kNegligibleShare * plain.price->floor
                       : model.getCacheTime(grain.traffic) > 2 * once &&
                             model.getCacheTime(grain.traffic) >
                                 kNegligibleShare * plain.price->getTotal();
    if (!matters || storage.getContiguousAxis() == grain.*axis)
      continue;
    llvm::erase(storage.order, grain.*axis);
    storage.order.push_back(grain.*axis);
    moves.push_back({number, storage.order});
  }
  return moves;
}

KernelOp Transposer::buildCopy(Value tensor, Operation *position,
                               ArrayRef<int64_t> order) {
  OpBuilder builder(position);
  Operation *copy =
      CopyOp::create(builder, kernel.getLoc(), tensor.getType(), tensor);
  setStrideOrder(copy->getResult(0), order);
  Segment segment;
  segment.ops.insert(copy);
  segment.outputs.insert(copy->getResult(0));
  segment.why = "transposing here is cheaper than strided accesses";
  segment.position = position;
  KernelOp built = kernels.build(segment);
  kernels.redirectUses();
  schedule.erase(copy);
  return built;
}

KernelOp Transposer::apply(const Move &move) {
  Value tensor = getTensor(move.number);
  if (move.number < kernel.getNumOperands()) {
    KernelOp copy = buildCopy(tensor, kernel, move.order);
    kernel.setOperand(move.number, copy.getResult(0));
    return copy;
  }
  auto result = cast<OpResult>(tensor);
  KernelOp copy =
      buildCopy(result, kernel->getNextNode(), getStrideOrder(result));
  result.replaceAllUsesExcept(copy.getResult(0), copy);
  setStrideOrder(result, move.order);
  return copy;
}

void Transposer::undo(const Move &move, KernelOp copy) {
  OpResult copied = copy->getResult(0);
  if (move.number >= kernel.getNumOperands())
    setStrideOrder(cast<OpResult>(copy.getOperand(0)), getStrideOrder(copied));
  copied.replaceAllUsesWith(copy.getOperand(0));
  kernels.discard(schedule, copy);
}

double Transposer::price(ArrayRef<Move> moves) {
  auto all =
      llvm::map_to_vector(moves, [&](const Move &move) { return apply(move); });
  all.push_back(kernel);
  double total = 0;
  for (KernelOp each : all) {
    std::optional<Candidate> best = appraise(schedule, each);
    total += best ? best->price->getTotal() : kNever;
  }
  for (auto [move, copy] : llvm::zip(moves, all))
    undo(move, copy);
  return total;
}

void Transposer::run() {
  std::optional<Candidate> plain = appraise(schedule, kernel);
  if (!plain || plain->price->isNearFloor())
    return;
  double least = plain->price->getTotal();
  SmallVector<Move> best;
  // The tensors follow the threads, or else a sort or a scan gets rows.
  for (int64_t Grain::*axis : {&Grain::across, &Grain::ordered}) {
    SmallVector<Move> moves = findMoves(*plain, axis);
    double total = moves.empty() ? kNever : price(moves);
    if (isClearlyLess(total, least))
      std::tie(least, best) = std::pair(total, moves);
  }
  for (const Move &move : best)
    apply(move);
}

void fuser::transposeAround(Schedule &schedule, KernelBuilder &kernels) {
  for (KernelOp kernel :
       llvm::to_vector(schedule.getFunction().getOps<KernelOp>()))
    if (Fusion fusion(kernel, schedule.getSizes());
        isUnscheduled(kernel) && isIrregular(fusion) &&
        isWorthPricing(fusion, schedule.getBucket()))
      Transposer(schedule, kernels, kernel).run();
}
