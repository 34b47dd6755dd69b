// Schedules fusions whose reductions each stay within a small record.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

// A record is what the last few axes hold, such as a 4 x 4 matrix. One thread
// keeps it in registers, and so can reduce it along any of those axes in turn.
// Where no row needs the results of another, each row has a thread.
//
// Records:  [grid_x, rows on block_y]
// In one:   [threads on block_x, unroll..., lanes]

#include "../Cost/Instructions.h"
#include "Rows.h"

#include "fuser/Analysis/Reads.h"

#include <numeric>

using namespace mlir;
using namespace mlir::fuser;

/// The terms of a product of 4 x 4 matrices.
static constexpr int64_t kMaxElements = 64;
/// A warp's loads of longer rows would each touch a line for every thread.
static constexpr int64_t kMaxRow = 16;
/// A dynamic axis of a record gets a variant for each extent up to this.
static constexpr int64_t kMaxExtent = 8;
/// All of the code is unrolled, and past this the assembler takes seconds.
static constexpr int64_t kMaxInstructions = 3072;

namespace {

class Records {
public:
  explicit Records(const Fusion &fusion);

  /// How many leading axes of a shape number the records, if any do.
  std::optional<size_t> countAxes(ArrayRef<Expr> shape) const;
  /// The points of a node for each record. Gives 0 unless those are few, and it
  /// reduces only among them.
  int64_t countPoints(Operation *node, Bucket &bucket) const;
  /// Whether each point reads the operand's elements of its own record.
  bool readsOwn(OpOperand &operand) const;
  /// The extent of a record's first axis if threads can share that, or else 1.
  int64_t countThreads() const;

  /// The reductions, and the nodes that give the outputs.
  llvm::SetVector<Operation *> members;
  /// Null if nothing is reduced.
  Expr count;

private:
  const Fusion &fusion;
  const SizeAnalysis &sizes;
};

} // namespace

static size_t findFirstReduced(TensorOpInterface op) {
  SmallVector<IterKind> kinds = op.getIterKinds();
  return llvm::find(kinds, IterKind::Reduction) - kinds.begin();
}

Records::Records(const Fusion &fusion) : fusion(fusion), sizes(fusion.sizes) {
  for (Operation *node : fusion.getNodes()) {
    if (!isCollective(Fusion::getOp(node)))
      continue;
    members.insert(node);
    Expr own = sizes.getContext().getProduct(
        ArrayRef(getDomain(node, sizes))
            .take_front(findFirstReduced(Fusion::getOp(node))));
    if (!count || !divideExactly(own, count))
      count = own;
  }
  members.insert_range(getOutputNodes(fusion));
}

std::optional<size_t> Records::countAxes(ArrayRef<Expr> shape) const {
  for (size_t axes : llvm::seq_inclusive<size_t>(0, shape.size()))
    if (sizes.getContext().getProduct(shape.take_front(axes)) == count)
      return axes;
  return std::nullopt;
}

int64_t Records::countPoints(Operation *node, Bucket &bucket) const {
  SmallVector<Expr> domain = getDomain(node, sizes);
  std::optional<size_t> axes = countAxes(domain);
  if (!axes || *axes > findFirstReduced(Fusion::getOp(node)))
    return 0;
  auto exact = llvm::to_vector(llvm::seq_inclusive<int64_t>(0, kMaxExtent));
  int64_t elements = 1;
  for (Expr extent : llvm::reverse(ArrayRef(domain).drop_front(*axes))) {
    std::optional<int64_t> known = extent.getConstant();
    // A first axis is a batch, which does vary.
    if (!known && *axes > 0 && bucket.knows(extent))
      known = bucket.roundUp(extent, exact);
    if (!known || *known < 1 || *known > kMaxElements / elements)
      return 0;
    elements *= *known;
  }
  return elements;
}

bool Records::readsOwn(OpOperand &operand) const {
  auto op = cast<TensorOpInterface>(operand.getOwner());
  SmallVector<Expr> domain = op.getDomain(sizes);
  ArrayRef<Expr> shape = sizes.getShape(operand.get());
  std::optional<size_t> own = countAxes(domain), theirs = countAxes(shape);
  if (!own || !theirs || count.is(1))
    return own && theirs;
  SmallVector<Expr> point = createVariables(domain);
  SmallVector<Expr> index =
      op.getAccess(operand.getOperandNumber(), point, sizes).indices;
  return linearize(ArrayRef(index).take_front(*theirs),
                   shape.take_front(*theirs)) ==
         linearize(ArrayRef(point).take_front(*own),
                   ArrayRef(domain).take_front(*own));
}

int64_t Records::countThreads() const {
  auto getFirst = [&](ArrayRef<Expr> shape) {
    return static_cast<int64_t>(countAxes(shape).value_or(shape.size()));
  };
  SmallVector<Expr> leading = getDomain(members.front(), sizes);
  ArrayRef<Expr> record = ArrayRef(leading).drop_front(getFirst(leading));
  int64_t threads = record.size() > 1 ? record[0].getConstant().value_or(1) : 1;
  if (!llvm::is_contained({2, 4, 8}, threads))
    return 1;
  // The nodes of whose elements each thread has only those of its own row.
  DenseSet<Operation *> shared;
  for (Operation *node : fusion.getNodes()) {
    TensorOpInterface op = Fusion::getOp(node);
    SmallVector<Expr> domain = getDomain(node, sizes);
    int64_t first = getFirst(domain);
    bool hasRows = first < static_cast<int64_t>(domain.size()) &&
                   domain[first].is(threads);
    for (OpOperand &operand : op->getOpOperands()) {
      if (!shared.contains(operand.get().getDefiningOp()))
        continue;
      SmallVector<int64_t> map =
          op.getAxisMap(operand.getOperandNumber(), sizes);
      if (!hasRows || map[getFirst(sizes.getShape(operand.get()))] != first)
        return 1;
      if (!isCollective(op))
        shared.insert(node);
    }
    if (isCollective(op) && hasRows &&
        op.getIterKinds()[first] == IterKind::Iteration)
      shared.insert(node);
  }
  return threads;
}

namespace {

struct RecordScheduler final : Scheduler {
  StringRef getName() const override { return "records"; }
  SmallVector<Heuristics::Parameter>
  getParameters(const Fusion & /*fusion*/) const override {
    return {&Heuristics::lanes, &Heuristics::threads, &Heuristics::rows};
  }

  std::string getObjection(const Fusion &fusion,
                           Bucket &bucket) const override {
    if (!fusion.has(IterKind::Reduction) || fusion.has(IterKind::Ordered) ||
        hasSearch(fusion))
      return "it has no reduction, or also sorts, scans or searches";
    Records records(fusion);
    int64_t most = 0;
    for (Operation *node : records.members) {
      int64_t points = records.countPoints(node, bucket);
      if (points == 0)
        return describeNode(node) + " does not consist of small records";
      most = std::max(most, points);
    }
    if (most > kMaxRow && Rows(fusion).objection.empty())
      return "its records are rows, which several threads load more quickly";
    DenseSet<Operation *> reduced;
    int64_t instructions = 0;
    for (Operation *node : fusion.getNodes()) {
      TensorOpInterface op = Fusion::getOp(node);
      instructions += countInstructions(op) * records.countPoints(node, bucket);
      if (isCollective(op))
        reduced.insert(node);
      for (OpOperand &operand : op->getOpOperands()) {
        if (!reduced.contains(operand.get().getDefiningOp()))
          continue;
        if (!records.readsOwn(operand))
          return describeNode(node) + " reads the results of other records";
        reduced.insert(node);
      }
    }
    return instructions > kMaxInstructions * records.countThreads()
               ? "its code would be too long"
               : "";
  }

  Heuristics getHeuristics(const Fusion &fusion, Bucket & /*bucket*/,
                           DeviceAttr /*device*/) const override {
    Heuristics heuristics;
    heuristics.lanes = getStoredLanes(fusion.getOutputs());
    heuristics.threads = Records(fusion).countThreads();
    // There is much work in a thread, so few records need small blocks.
    heuristics.rows = heuristics.threads > 1 ? kWarp : 2 * kWarp;
    return heuristics;
  }

  LogicalResult apply(Schedule &schedule, const Fusion &fusion,
                      const Heuristics &heuristics) const override {
    Records records(fusion);
    for (Operation *node : records.members) {
      SmallVector<Expr> domain = getDomain(node, fusion.sizes);
      std::optional<size_t> axes = records.countAxes(domain);
      if (!axes)
        return node->emitError("does not consist of records");
      Recipe recipe(schedule, node);
      auto rank = static_cast<int64_t>(domain.size());
      auto first = static_cast<int64_t>(*axes);
      if (first < rank && heuristics.threads > 1 &&
          domain[first].is(heuristics.threads))
        recipe.parallelize(first++, ParallelType::BlockX);
      if (first < rank)
        recipe.peel(rank - 1,
                    std::gcd(heuristics.lanes, domain.back().getKnownFactor()),
                    ParallelType::Vectorize);
      for (int64_t axis : llvm::seq(first, rank))
        recipe.parallelize(axis, ParallelType::Unroll);
      if (*axes > 0)
        recipe.flatten({llvm::to_vector(llvm::seq<int64_t>(*axes))})
            .peel(0, heuristics.rows, ParallelType::BlockY)
            .parallelize(0, ParallelType::GridX);
      if (failed(recipe))
        return failure();
    }
    return success();
  }
};

} // namespace

const Scheduler &fuser::getRecordScheduler() {
  static const RecordScheduler scheduler;
  return scheduler;
}
