// The loops in which a stage goes over its elements.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "Sweep.h"

#include <cmath>

using namespace mlir;
using namespace mlir::fuser;

static constexpr int64_t kWarp = 32, kLineBytes = 128;
static constexpr ParallelType kBlockCoordinates[] = {
    ParallelType::BlockX, ParallelType::BlockY, ParallelType::BlockZ};
static constexpr ParallelType kOtherCoordinates[] = {
    ParallelType::Cluster, ParallelType::GridX, ParallelType::GridY,
    ParallelType::GridZ};

Sweep::Sweep(const StagePlan &plan, const LoopNest &nest, TypicalSizes &numbers)
    : plan(plan), lane(plan.lane), nest(nest), numbers(numbers) {
  for (const LoopNode *node : plan.path)
    loops.push_back(
        {node->variable, numbers.count(node->extent), node->isUnrolled});
}

Expr Sweep::addLoop(double extent, bool isUnrolled) {
  ExprContext &context = nest.getExtent(ParallelType::GridX).getContext();
  loops.push_back({context.createVariable("i", {}), extent, isUnrolled});
  return loops.back().variable;
}

SmallVector<Expr> Sweep::getUnrolled() const {
  SmallVector<Expr> variables;
  for (const Loop &loop : loops)
    if (loop.isUnrolled && loop.variable.getAtom())
      variables.push_back(loop.variable);
  if (lane)
    variables.push_back(lane);
  return variables;
}

//===----------------------------------------------------------------------===//
// How often
//===----------------------------------------------------------------------===//

static bool dependsOn(ArrayRef<Expr> index, Expr variable) {
  return variable && llvm::any_of(index, [&](Expr part) {
           return part.contains(variable);
         });
}

double Sweep::countThreads() const {
  double threads = share;
  for (unsigned number : llvm::seq(kNumCoordinates))
    if (auto type = static_cast<ParallelType>(number); plan.uses(type))
      threads *= numbers.count(nest.getExtent(type));
  return threads;
}

double Sweep::countTurns() const {
  double turns = 1;
  for (const Loop &loop : loops)
    turns *= loop.isUnrolled ? 1 : loop.extent;
  return turns;
}

/// What does not depend on a loop is computed once, outside it.
double Sweep::countRepeats(ArrayRef<Expr> index, bool onlyUnrolled) const {
  double repeats = 1;
  for (const Loop &loop : loops)
    if ((loop.isUnrolled || !onlyUnrolled) && dependsOn(index, loop.variable))
      repeats *= loop.extent;
  return repeats;
}

double Sweep::countEvaluations(ArrayRef<Expr> index) const {
  return countThreads() * countRepeats(index) *
         (dependsOn(index, lane) ? numbers.count(lane.getAtom()->rhs) : 1);
}

//===----------------------------------------------------------------------===//
// One warp's requests
//===----------------------------------------------------------------------===//

/// An odd block and an odd turn show any misalignment that there is.
void Sweep::visitTypicalPlace() const {
  auto visit = [&](Expr variable, double extent) {
    if (variable && variable.getAtom())
      numbers.set(variable, extent > 1 ? std::llround(extent / 3) | 1 : 0);
  };
  for (ParallelType type : kOtherCoordinates)
    visit(nest.getCoordinate(type), numbers.count(nest.getExtent(type)));
  for (const Loop &loop : loops)
    visit(loop.variable, loop.isUnrolled ? 1 : loop.extent);
  visit(lane, 1);
  visitThread(0);
}

/// Returns whether the block has this thread, and the stage has work for it.
bool Sweep::visitThread(int64_t thread) const {
  bool works = true;
  for (ParallelType type : kBlockCoordinates) {
    int64_t extent = std::max<int64_t>(numbers.get(nest.getExtent(type)), 1);
    works &= thread % extent == 0 || plan.uses(type);
    if (Expr coordinate = nest.getCoordinate(type); coordinate.getAtom())
      numbers.set(coordinate, thread % extent);
    thread /= extent;
  }
  return works && thread == 0;
}

int64_t Sweep::findAcross(ArrayRef<Expr> index) const {
  visitTypicalPlace();
  auto first =
      llvm::map_to_vector(index, [&](Expr part) { return numbers.get(part); });
  if (lane)
    numbers.set(lane, 1);
  else
    visitThread(1);
  for (int64_t axis : llvm::seq<int64_t>(index.size()))
    if (numbers.get(index[axis]) > first[axis])
      return axis;
  return kNoAxis;
}

/// The instructions that move one vector, and the bytes of each. Lanes that lie
/// at constant distances are picked out of aligned pieces.
std::pair<int64_t, int64_t> Sweep::findPieces(Expr offset, int64_t bytes,
                                              ArrayRef<int64_t> addresses,
                                              bool isStore) const {
  if (!dependsOn(offset, lane))
    return {1, bytes};
  ExprContext &context = offset.getContext();
  int64_t lanes = numbers.get(lane.getAtom()->rhs);
  Expr first = offset.replace(lane, context.getConstant(0));
  std::optional<int64_t> span =
      (offset.replace(lane, context.getConstant(lanes - 1)) - first)
          .getConstant();
  if (!span || std::abs(*span) > lanes * kMaxAccessBytes ||
      (isStore && *span != lanes - 1))
    return {lanes, bytes};
  int64_t shift = isStore ? 0 : first.getConstantTerm() * bytes;
  uint64_t alignment = kMaxAccessBytes;
  for (int64_t address : addresses)
    alignment = llvm::MinAlign(alignment, address - shift);
  int64_t wanted = (std::abs(*span) + 1) * bytes;
  auto width = std::min(wanted, static_cast<int64_t>(alignment));
  // Consecutive lanes at any offset are shifted out of pairs of words.
  constexpr int64_t kWord = 4, kPair = 8;
  if (!isStore && *span == lanes - 1 && width < kWord && wanted % kPair == 0)
    return {wanted / kPair + 1, kPair};
  return std::min(std::pair(llvm::divideCeilSigned(wanted, width), width),
                  std::pair(lanes, bytes));
}

/// L1 keeps a sector for the other lanes, turns and warps of its block.
double Sweep::countFetched(Expr offset, int64_t bytes, int64_t pieces,
                           ArrayRef<int64_t> addresses, double sectors) const {
  visitTypicalPlace();
  int64_t start = numbers.get(offset) * bytes;
  auto span = static_cast<double>(addresses.back() - addresses.front());
  double readers = 1;
  // Takes one step of a walk, and then all of them.
  auto walk = [&](double count, function_ref<void(int64_t)> goTo) {
    auto getDistance = [&](int64_t steps) {
      goTo(steps);
      return static_cast<double>(std::abs(numbers.get(offset) * bytes - start));
    };
    if (count < 2)
      return;
    readers *=
        std::clamp(kSectorBytes / std::max(getDistance(1), 0.5), 1.0, count);
    span += getDistance(std::llround(count) - 1);
    goTo(0);
  };
  walk(static_cast<double>(pieces), [&](int64_t steps) {
    numbers.set(lane, steps * numbers.get(lane.getAtom()->rhs) / pieces);
  });
  for (const Loop &loop : loops)
    if (int64_t first = numbers.get(loop.variable);
        dependsOn(offset, loop.variable))
      walk(loop.extent,
           [&](int64_t steps) { numbers.set(loop.variable, first + steps); });
  double threads = 1;
  for (ParallelType type : kBlockCoordinates)
    threads *= plan.uses(type) ? numbers.count(nest.getExtent(type)) : 1;
  walk(threads / static_cast<double>(addresses.size()),
       [&](int64_t steps) { visitThread(steps * kWarp); });
  return std::min(sectors / readers,
                  countThreads() / threads * (span / kSectorBytes + 1));
}

static double countDistinct(ArrayRef<int64_t> sorted, int64_t unit) {
  double count = 0;
  for (auto [number, address] : llvm::enumerate(sorted))
    count += number == 0 || address / unit != sorted[number - 1] / unit;
  return count;
}

Requests Sweep::measure(Expr offset, int64_t bytes, bool isStore) const {
  visitTypicalPlace();
  SmallVector<int64_t, kWarp> addresses;
  for (int64_t thread : llvm::seq(kWarp))
    if (visitThread(thread))
      addresses.push_back(numbers.get(offset) * bytes);
  llvm::sort(addresses);
  auto [pieces, width] = findPieces(offset, bytes, addresses, isStore);

  Requests requests;
  requests.count =
      countThreads() * countRepeats(offset) * static_cast<double>(pieces);
  double ofWarps = requests.count / static_cast<double>(addresses.size());
  requests.lines = ofWarps * countDistinct(addresses, kLineBytes);
  requests.sectors = ofWarps * countDistinct(addresses, kSectorBytes);
  requests.fetched =
      countFetched(offset, bytes, pieces, addresses, requests.sectors);
  requests.words =
      countRepeats(offset, /*onlyUnrolled=*/true) *
      static_cast<double>(pieces * llvm::divideCeilSigned(width, 4));
  return requests;
}
