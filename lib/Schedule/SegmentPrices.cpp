// Prices the segmenter's choices, by building the kernels both ways.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "Candidates.h"
#include "Cost/Instructions.h"
#include "Schedulers/Common.h"
#include "Segmenter.h"
#include "fuser/Analysis/Reads.h"
#include "fuser/Analysis/Storage.h"
#include "fuser/Dialect/FuserIndexOps.h"
#include "fuser/Dialect/FuserOps.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace mlir::fuser;

/// Whether no one but kernels sees how a tensor lies in memory.
static bool isInternal(Value tensor) {
  return llvm::all_of(tensor.getUsers(), [&](Operation *user) {
    return user->getBlock() == tensor.getParentBlock() &&
           isa<TensorOpInterface, DimOp, KernelOp>(user) &&
           (!user->hasTrait<View>() || isInternal(user->getResult(0)));
  });
}

static Operation *getOnlyUser(Operation *op) {
  return op && op->hasOneUse() ? *op->user_begin() : nullptr;
}

/// Whether the only reader of a view is a product that repeats it, perhaps
/// through other views.
static bool isRepeatedInProduct(Operation *view) {
  Operation *user = getOnlyUser(view);
  if (isa<ExpandOp>(view) && isa_and_present<MapOp>(user))
    return isa_and_present<ReductionOpInterface>(getOnlyUser(user));
  return user && user->hasTrait<View>() && isRepeatedInProduct(user);
}

/// Lays an op's results out as its widest input lies, or else as suits a
/// product that goes through them many times.
void Segmenter::chooseStrideOrder(Operation *op) {
  if (auto permute = dyn_cast_if_present<PermuteOp>(getOnlyUser(op));
      permute && !whole && isInternal(permute) && isRepeatedInProduct(permute))
    return setStrideOrder(cast<OpResult>(permute->getOperand(0)),
                          permute.getOrder());
  Fusion fusion(getCone(op).ops.getArrayRef(), {}, getSizes());
  if (whole || !permutes(fusion))
    return;
  Probe probe(fusion, op);
  // An axis of extent 1 keeps its place.
  auto axes = llvm::to_vector(llvm::seq<int64_t>(probe.extents.size()));
  const int64_t *next = probe.order.begin();
  for (int64_t &axis : axes)
    axis = probe.extents[axis].is(1) ? axis : *next++;
  SmallVector<int64_t> kept = getKeptAxes(Fusion::getOp(op)), order;
  for (int64_t axis : axes)
    if (const int64_t *found = llvm::find(kept, axis); found != kept.end())
      order.push_back(found - kept.begin());
  for (OpResult result : op->getResults())
    if (isInternal(result))
      setStrideOrder(result, order);
}

bool Segmenter::isWorthPricing(const Segment &segment) {
  Fusion fusion(segment.ops.getArrayRef(), segment.outputs.getArrayRef(),
                getSizes());
  // Streams that lie alike lose nothing by a join. An indexed write has no
  // place in memory yet.
  return !whole && llvm::none_of(segment.ops, llvm::IsaPred<PlaceOp>) &&
         (fusion.has(IterKind::Reduction) || fusion.has(IterKind::Ordered) ||
          isIrregular(fusion)) &&
         fuser::isWorthPricing(fusion, schedule.getBucket());
}

/// Prices a segment as a kernel that also stores the results of its
/// collectives, where something else reads them.
std::optional<Price> Segmenter::appraise(Segment segment) {
  for (Operation *op : segment.ops)
    for (Value result : op->getResults())
      if (isCollective(cast<TensorOpInterface>(op)) &&
          llvm::any_of(result.getUsers(), [&](Operation *user) {
            return !isa<DimOp>(user) && !segment.ops.contains(user);
          }))
        segment.outputs.insert(result);
  if (segment.outputs.empty())
    return Price();
  segment.position = schedule.getFunction().front().getTerminator();
  KernelOp kernel = trials.build(segment);
  for (auto [output, result] : llvm::zip(segment.outputs, kernel.getResults()))
    setStrideOrder(result, getStorage(output, getSizes()).order);
  std::optional<Candidate> best = fuser::appraise(schedule, kernel);
  trials.discard(schedule, kernel);
  return best ? best->price : std::nullopt;
}

double Segmenter::getTime(const Segment &segment) {
  std::optional<Price> price = appraise(segment);
  return price ? price->getTotal() : kNever;
}

/// Why a root had better have a kernel of its own; empty if it had not.
std::string Segmenter::weighJoin(size_t number, const Segment &joined,
                                 Operation *root, ArrayRef<Value> outputs) {
  if (!isWorthPricing(joined))
    return "";
  std::optional<Price> together = appraise(joined);
  // A second kernel may read one stored value in place of several tensors.
  if (together && together->isNearFloor() && together->rereads == 0)
    return "";
  Segment first = segments[number], second;
  Cone cone;
  addToCone(root, cone, [&](Value tensor) {
    Operation *op = tensor.getDefiningOp();
    if (!first.ops.contains(op) || !isCheaperToStore(tensor))
      return false;
    chooseStrideOrder(op);
    return true;
  });
  for (Value leaf : cone.leaves)
    if (first.ops.contains(leaf.getDefiningOp()))
      first.outputs.insert(leaf);
  second.ops = std::move(cone.ops);
  second.outputs.insert_range(outputs);
  double apart = getTime(first) + getTime(second);
  if (!together)
    return apart < kNever ? "no schedule could be proved for both" : "";
  // Rows that stay on the chip are certain to be read twice after a cut,
  // whereas the price of narrow accesses along the grain tends to be too high.
  constexpr double kDoubt = 1.2;
  bool holdsRows = together->rereads == 0 &&
                   !isIrregular({joined.ops.getArrayRef(),
                                 joined.outputs.getArrayRef(), getSizes()});
  if (!isClearlyLess(apart * (holdsRows ? kDoubt : 1), together->getTotal()))
    return "";
  return llvm::formatv(
      "they would take {0:f1} us together, and {1:f1} us apart",
      together->getTotal(), apart);
}

static bool widens(Operation *op) {
  return isa<MapOp>(op) && op->getNumOperands() == 1 &&
         isTensor(op->getOperand(0)) && countInstructions(op) <= 1 &&
         getElementBytes(op->getOperand(0).getType()) <
             getElementBytes(op->getResult(0).getType());
}

/// Gives what a collective reads a kernel of its own, if both are then faster.
bool Segmenter::storeOperandIfCheaper(Operation *root) {
  Value operand = root->getOperand(0);
  while (floats(operand) && (operand.getDefiningOp()->hasTrait<View>() ||
                             widens(operand.getDefiningOp())))
    operand = operand.getDefiningOp()->getOperand(0);
  if (!floats(operand))
    return false;
  Operation *op = operand.getDefiningOp();
  Segment fused, first, second;
  fused.ops = getCone(root).ops;
  if (!isWorthPricing(fused))
    return false;
  std::optional<Price> together = appraise(fused);
  if (!together || together->isNearFloor())
    return false;
  chooseStrideOrder(op);
  first.ops = getCone(op).ops;
  first.outputs.insert(operand);
  Cone cone;
  addToCone(root, cone, [&](Value tensor) { return tensor == operand; });
  second.ops = std::move(cone.ops);
  if (!isClearlyLess(getTime(first) + getTime(second), together->getTotal()))
    return false;
  recomputation.store(op);
  require(operand);
  return true;
}
