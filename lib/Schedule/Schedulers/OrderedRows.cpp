// Sees a fusion that sorts, selects, scans or scatters as independent rows.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "OrderedRows.h"

#include "fuser/Analysis/Reads.h"
#include "fuser/Analysis/Rows.h"
#include "fuser/Analysis/Storage.h"
#include "fuser/Dialect/FuserOrderOps.h"

using namespace mlir;
using namespace mlir::fuser;

/// The threads of a row take its groups one after another, so there must be
/// few.
static constexpr int64_t kMaxGroups = 16;

static SmallVector<Expr> pick(ArrayRef<Expr> extents, ArrayRef<int64_t> axes) {
  return llvm::map_to_vector(axes, [&](int64_t axis) { return extents[axis]; });
}

OrderedRows::OrderedRows(const Fusion &fusion) : fusion(fusion) {
  const SizeAnalysis &sizes = fusion.sizes;
  auto sorts = [](Operation *node) {
    return isa<SortOp, TopkOp>(*Fusion::getOp(node));
  };
  for (Operation *node : fusion.getNodes())
    if (getOrderedAxis(Fusion::getOp(node)) &&
        (!leader || (sorts(node) && !sorts(leader))))
      leader = node;
  // Where some sorts are of groups within the others' rows, the longest of
  // those others leads.
  auto getRank = [&](Operation *node) {
    return std::pair(getAxes(node, IterKind::Iteration, sizes).size(),
                     -getRowLength(Fusion::getOp(node), sizes).getRange().max);
  };
  auto all = llvm::filter_to_vector(fusion.getNodes(), sorts);
  if (llvm::any_of(all, [&](Operation *node) {
        return getRank(node).first != getRank(leader).first;
      }))
    leader = *llvm::min_element(all, [&](Operation *lhs, Operation *rhs) {
      return getRank(lhs) < getRank(rhs);
    });
  rowAxes = getAxes(leader, IterKind::Iteration, sizes);
  rowExtents = pick(getDomain(leader, sizes), rowAxes);
  count = sizes.getContext().getProduct(rowExtents);
  length = getRowLength(Fusion::getOp(leader), sizes);
  inspectInputs();

  for (Operation *node : fusion.getNodes())
    if (objection.empty())
      visit(node);
  // The few results of a sort wait in shared memory, from where their consumers
  // load and store whole vectors.
  TensorOpInterface op = Fusion::getOp(leader);
  Expr results = sizes.getShape(op->getResult(0))[*getOrderedAxis(op)];
  SmallVector<Operation *> epilogue;
  if (isa<ScanOp>(*op) || results.getRange().min > kMaxSharedResults)
    epilogue = findEpilogue(fusion.getNodes(), leader);
  for (Operation *node : getOutputNodes(fusion))
    if (objection.empty() && !isCollective(Fusion::getOp(node)) &&
        !llvm::is_contained(epilogue, node))
      addOutput(node);
}

/// Whether `moving` steps through short records, such as a point's coordinates.
/// A few of those in a row make whole vectors.
static bool isInterleaved(const Probe::Read &read, Expr moving,
                          const SizeAnalysis &sizes) {
  constexpr int64_t kLongestRecord = 4;
  Storage storage = getStorage(read.tensor, sizes);
  return llvm::any_of(llvm::zip(read.index, storage.strides), [&](auto axis) {
    auto [index, stride] = axis;
    return index == moving &&
           stride.getConstant().value_or(INT64_MAX) <= kLongestRecord;
  });
}

void OrderedRows::inspectInputs() {
  TensorOpInterface op = Fusion::getOp(leader);
  int64_t axis = *getOrderedAxis(op);
  Value source = op->getOperand(0);
  SmallVector<Value> streams;
  if (!fusion.computes(source)) {
    Storage storage = getStorage(source, fusion.sizes);
    isInner = storage.getContiguousAxis().value_or(axis) == axis;
    order = RowOrder(rowAxes, storage.order);
    streams.push_back(source);
  } else if (!isCollective(getProducer(source))) {
    Probe probe(fusion, source.getDefiningOp());
    isInner = probe.order.empty() || probe.order.back() == axis;
    order = RowOrder(rowAxes, probe.order);
    for (const Probe::Read &read : probe.reads)
      if (read.contiguous == axis ||
          isInterleaved(read, probe.point[axis], fusion.sizes))
        streams.push_back(read.tensor);
  }
  lanes = isInner ? getLanes(streams) : 1;
}

void OrderedRows::refuse(Operation *node, const Twine &why) {
  objection = (describeNode(node) + " " + why).str();
}

void OrderedRows::visit(Operation *node) {
  TensorOpInterface op = Fusion::getOp(node);
  std::optional<Axes> carried;
  for (OpOperand &operand : op->getOpOperands()) {
    Operation *producer = operand.get().getDefiningOp();
    if (producer == leader || followers.contains(producer))
      followers.insert(node);
    auto found = places.find(producer);
    if (found == places.end())
      continue;
    Axes map = op.getAxisMap(operand.getOperandNumber(), fusion.sizes);
    Axes axes = llvm::map_to_vector(found->second,
                                    [&](int64_t axis) { return map[axis]; });
    if (llvm::is_contained(axes, kNoAxis) || (carried && axes != *carried))
      return refuse(node, "reads the results of other rows");
    carried = axes;
  }
  if (isCollective(op))
    addCollective(node, carried);
  else if (carried)
    places[node] = *carried;
}

void OrderedRows::addCollective(Operation *node,
                                const std::optional<Axes> &carried) {
  const SizeAnalysis &sizes = fusion.sizes;
  TensorOpInterface op = Fusion::getOp(node);
  SmallVector<Expr> domain = getDomain(node, sizes);
  Axes own = getAxes(node, IterKind::Iteration, sizes);
  Member member{node};
  if (own.size() == rowAxes.size() + 1 && !rowAxes.empty() &&
      domain[own.back()].getRange().max <= kMaxGroups &&
      op.getIterKinds().back() != IterKind::Iteration)
    member.groups.push_back(own.pop_back_val());
  if (pick(domain, own) != rowExtents || (carried && own != *carried))
    return refuse(node, "has other rows than " + describeNode(leader));

  Axes &place = places[node];
  int64_t resultAxis = 0;
  for (auto [axis, kind] : llvm::enumerate(op.getIterKinds())) {
    if (!llvm::is_contained(member.groups, int64_t(axis)))
      (kind == IterKind::Iteration ? member.rows : member.columns)
          .push_back(int64_t(axis));
    if (llvm::is_contained(own, int64_t(axis)))
      place.push_back(resultAxis);
    resultAxis += kind != IterKind::Reduction;
  }
  member.width = sizes.getContext().getProduct(pick(domain, member.columns));
  if (isa<TopkOp>(*op))
    member.width = getRowLength(op, sizes);
  else if (isa<ScatterOp>(*op))
    member.width = member.width + getRowLength(op, sizes);
  member.followsLeader = followers.contains(node);
  members.push_back(member);
}

void OrderedRows::addOutput(Operation *node) {
  const SizeAnalysis &sizes = fusion.sizes;
  SmallVector<Expr> domain = getDomain(node, sizes);
  Member member{node};
  if (places.contains(node))
    member.rows = places[node];
  else if (ArrayRef(domain) ==
           sizes.getShape(Fusion::getOp(leader)->getOperand(0)))
    member.rows = rowAxes;
  else
    return refuse(node, "does not have the rows of " + describeNode(leader));
  for (int64_t axis : llvm::seq(int64_t(domain.size())))
    if (!llvm::is_contained(member.rows, axis))
      member.columns.push_back(axis);
  member.width = sizes.getContext().getProduct(pick(domain, member.columns));
  member.followsLeader = followers.contains(node);
  members.push_back(member);
}
