// Sees a fusion with reductions as a matrix of rows and columns.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "Rows.h"

#include "fuser/Analysis/Reads.h"
#include "fuser/Dialect/FuserOps.h"
#include "fuser/Dialect/FuserSearchOps.h"

using namespace mlir;
using namespace mlir::fuser;

/// A warp's threads hold so many elements in one vector each.
static constexpr int64_t kMaxGroup = 256;

/// How many elements the threads that reduce a row can write for it, if that is
/// more than they reduce. A short row has few threads.
static int64_t getMostWritten(Expr width) {
  return 8 * std::clamp<int64_t>(width.getRange().max, 8, 128);
}

static Expr getProduct(ArrayRef<Expr> shape, ArrayRef<int64_t> axes,
                       const Sizes &sizes) {
  return sizes.getContext().getProduct(
      llvm::map_to_vector(axes, [&](int64_t axis) { return shape[axis]; }));
}

static bool isReduction(Operation *node) {
  return isa<ReductionOpInterface>(*Fusion::getOp(node));
}

/// The extent of a reduction's groups: its last axis, if it reduces only that
/// and a warp's threads can share it evenly. Else 0.
static int64_t getGroupExtent(Operation *node, const SizeAnalysis &sizes) {
  SmallVector<Expr> extents = getDomain(node, sizes);
  SmallVector<int64_t> reduced =
      getAxes(node, IterKind::Reduction, sizes, /*all=*/true);
  if (reduced.size() != 1 ||
      reduced[0] + 1 != static_cast<int64_t>(extents.size()))
    return 0;
  int64_t extent = extents.back().getConstant().value_or(0);
  return extent > 1 && extent <= kMaxGroup && llvm::isPowerOf2_64(extent)
             ? extent
             : 0;
}

Rows::Rows(const Fusion &fusion, Besides besides)
    : fusion(fusion), besides(besides) {
  const SizeAnalysis &sizes = fusion.sizes;
  for (Operation *node :
       llvm::make_filter_range(fusion.getNodes(), isReduction)) {
    SmallVector<IterKind> kinds = Fusion::getOp(node).getIterKinds();
    if (!reference && (besides != Besides::ColumnSums ||
                       (!kinds.empty() && kinds.back() == IterKind::Reduction)))
      reference = node;
    // Groups may come before the reduction of the rows that hold them.
    if (int64_t own =
            besides == Besides::Groups ? getGroupExtent(reference, sizes) : 0) {
      Expr groups = divideExactly(
          getProduct(getDomain(node, sizes),
                     getAxes(node, IterKind::Reduction, sizes), sizes),
          sizes.getContext().getConstant(own));
      if (groups && groups.getRange().max > 1)
        reference = node;
    }
  }
  if (!reference || fusion.has(IterKind::Ordered)) {
    objection = reference ? "it sorts or scans" : "it has no such reduction";
    return;
  }
  domain = getDomain(reference, sizes);
  rowAxes = getAxes(reference, IterKind::Iteration, sizes);
  count = getProduct(domain, rowAxes, sizes);
  width =
      getProduct(domain, getAxes(reference, IterKind::Reduction, sizes), sizes);
  for (Operation *node : fusion.getNodes())
    if (objection.empty())
      visit(node);
  for (Operation *node : getOutputNodes(fusion))
    if (objection.empty() && !isReduction(node))
      addOutput(node);
}

void Rows::refuse(Operation *node, const Twine &why) {
  if (objection.empty())
    objection = (describeNode(node) + " " + why).str();
}

/// The leading axes that number the rows. The last may run on into the columns.
auto Rows::findLeadingRows(ArrayRef<Expr> shape) const -> std::optional<Place> {
  Place place;
  for (size_t axis = 0;; ++axis) {
    place.repeat =
        divideExactly(getProduct(shape, place.axes, fusion.sizes), count);
    if (place.repeat &&
        (place.repeat.is(1) ||
         (!place.axes.empty() &&
          divideExactly(shape[place.axes.back()], place.repeat))))
      return place;
    if (place.repeat || axis == shape.size())
      return std::nullopt;
    if (!shape[axis].is(1))
      place.axes.push_back(static_cast<int64_t>(axis));
  }
}

/// The last axes, if they number the rows and the others the columns.
auto Rows::findTrailingRows(ArrayRef<Expr> shape) const
    -> std::optional<Place> {
  ExprContext &context = fusion.sizes.getContext();
  for (size_t first : llvm::seq(shape.size()))
    if (context.getProduct(shape.take_front(first)) == width &&
        context.getProduct(shape.drop_front(first)) == count)
      return Place{llvm::to_vector(llvm::seq<int64_t>(first, shape.size())),
                   context.getConstant(1)};
  return std::nullopt;
}

static bool isLeading(ArrayRef<int64_t> axes, ArrayRef<Expr> shape) {
  return llvm::is_sorted(axes) &&
         (axes.empty() ||
          llvm::all_of(llvm::seq(axes.back()), [&](int64_t axis) {
            return shape[axis].is(1) || llvm::is_contained(axes, axis);
          }));
}

auto Rows::carry(TensorOpInterface op, unsigned operand, const Place &from)
    -> std::optional<Place> {
  SmallVector<int64_t> map = op.getAxisMap(operand, fusion.sizes);
  Place to{
      llvm::map_to_vector(from.axes, [&](int64_t axis) { return map[axis]; }),
      from.repeat};
  if (!llvm::is_contained(to.axes, kNoAxis))
    return to;
  // A reshape keeps the row-major order, so leading rows stay in the lead.
  if (isa<ReshapeOp>(op) &&
      isLeading(from.axes, fusion.sizes.getShape(op->getOperand(0))))
    return findLeadingRows(fusion.sizes.getShape(op->getResult(0)));
  return std::nullopt;
}

void Rows::visit(Operation *node) {
  TensorOpInterface op = Fusion::getOp(node);
  std::optional<Place> place;
  bool followsColumns = false;
  for (OpOperand &operand : op->getOpOperands()) {
    Operation *producer = operand.get().getDefiningOp();
    followsColumns |= columnwise.contains(producer);
    auto found = places.find(producer);
    if (found == places.end())
      continue;
    std::optional<Place> carried =
        carry(op, operand.getOperandNumber(), found->second);
    if (!carried || (place && !(*place == *carried)))
      return refuse(node, "reads a reduction's results for other rows");
    place = carried;
  }
  if (followsColumns && place)
    return refuse(node, "needs sums along both axes");
  if (followsColumns)
    return visitColumnwise(node);
  if (isReduction(node))
    return visitReduction(node, place);
  if (place)
    places[node] = *place;
}

void Rows::visitColumnwise(Operation *node) {
  if (!isa<MapOp, CopyOp, RetypeOp, BroadcastOp, SqueezeOp, ReshapeOp>(
          Fusion::getOp(node)))
    return refuse(node, "rearranges a sum over the rows");
  columnwise.insert(node);
}

void Rows::visitReduction(Operation *node, const std::optional<Place> &place) {
  const SizeAnalysis &sizes = fusion.sizes;
  SmallVector<Expr> extents = getDomain(node, sizes);
  SmallVector<int64_t> kept = getAxes(node, IterKind::Iteration, sizes);
  SmallVector<int64_t> reduced = getAxes(node, IterKind::Reduction, sizes);
  Member member{node, getAxes(node, IterKind::Iteration, sizes, /*all=*/true),
                getAxes(node, IterKind::Reduction, sizes, /*all=*/true)};
  member.isReduction = true;
  auto hasRows = [&](ArrayRef<int64_t> axes) {
    return !place || (ArrayRef(place->axes) == axes && place->repeat.is(1));
  };

  // A reshape may have merged or split the axes of the rows.
  bool reducesRows = extents == domain
                         ? reduced == rowAxes
                         : isLeading(rowAxes, domain) &&
                               isLeading(reduced, extents) &&
                               getProduct(extents, reduced, sizes) == count &&
                               getProduct(extents, kept, sizes) == width;
  if (besides == Besides::ColumnSums && reducesRows && !reduced.empty() &&
      hasRows(reduced)) {
    std::swap(member.rows, member.columns);
    member.isColumnwise = isMixed = true;
    columnwise.insert(node);
  } else if (getProduct(extents, kept, sizes) == count &&
             getProduct(extents, reduced, sizes) == width && hasRows(kept) &&
             (place || extents != domain || kept == rowAxes)) {
    isPersistent |= place || isa<SearchOp>(*Fusion::getOp(node));
    Place &result = places[node];
    result.repeat = sizes.getContext().getConstant(1);
    for (auto [position, axis] : llvm::enumerate(member.rows))
      if (!extents[axis].is(1))
        result.axes.push_back(static_cast<int64_t>(position));
  } else {
    if (besides != Besides::Groups || !visitGroups(node, place))
      refuse(node, "reduces other axes than " + describeNode(reference));
    return;
  }
  members.push_back(member);
}

/// Takes a reduction of the groups into which a reshape has cut the rows.
bool Rows::visitGroups(Operation *node, const std::optional<Place> &place) {
  SmallVector<Expr> extents = getDomain(node, fusion.sizes);
  Member member{node};
  member.isReduction = true;
  member.group = getGroupExtent(node, fusion.sizes);
  if (!member.group || count.is(1) || width.getRange().min < 1 ||
      !isLeading(rowAxes, domain) ||
      fusion.sizes.getContext().getProduct(extents) != count * width)
    return false;
  std::optional<Place> own = findLeadingRows(ArrayRef(extents).drop_back());
  if (!own || (place && !(*place == *own)))
    return false;
  member.rows = own->axes;
  member.repeat = own->repeat.is(1) ? Expr() : own->repeat;
  for (int64_t axis : llvm::seq(static_cast<int64_t>(extents.size())))
    if (!llvm::is_contained(member.rows, axis))
      member.columns.push_back(axis);
  if (member.columns.size() == 1 && !member.repeat)
    return false;
  places[node] = *own;
  group = group ? group : member.group;
  isPersistent = true;
  members.push_back(member);
  return true;
}

void Rows::addOutput(Operation *node) {
  const SizeAnalysis &sizes = fusion.sizes;
  ArrayRef<Expr> shape = sizes.getShape(node->getResult(0));
  Member member{node};
  auto axes = llvm::to_vector(llvm::seq<int64_t>(shape.size()));
  if (columnwise.contains(node)) {
    member.columns = axes;
    member.isColumnwise = true;
    members.push_back(member);
    return;
  }

  // An output that needs no reduction may follow any rows that fit it.
  auto found = places.find(node);
  std::optional<Place> place;
  if (found != places.end())
    place = found->second;
  else if (shape == ArrayRef(domain))
    place = Place{rowAxes, sizes.getContext().getConstant(1)};
  else if (isLeading(rowAxes, domain))
    place = findLeadingRows(shape);
  else if (isLeading(getAxes(reference, IterKind::Reduction, sizes), domain))
    place = findTrailingRows(shape);
  if (!place)
    return refuse(node, "does not have the reductions' rows");
  member.rows = place->axes;
  member.columns = llvm::filter_to_vector(axes, [&](int64_t axis) {
    return !llvm::is_contained(member.rows, axis);
  });
  Expr own = place->repeat * getProduct(shape, member.columns, sizes);
  if (own.is(1)) {
    member.rows.insert(member.rows.begin(), member.columns.begin(),
                       member.columns.end());
    member.columns.clear();
  } else if (!place->repeat.is(1) && own.getRange().min < 1) {
    return refuse(node, "may be empty, and then has no rows to follow");
  } else if (!isAtMost(own, width) &&
             own.getRange().max > getMostWritten(width)) {
    return refuse(node, "may have more elements in a row than are reduced");
  }
  isPersistent |= found != places.end() && !own.is(1);
  member.repeat = place->repeat.is(1) ? Expr() : place->repeat;
  members.push_back(member);
}

//===----------------------------------------------------------------------===//
// Memory
//===----------------------------------------------------------------------===//

const Probe &Rows::getProbe() {
  if (!probe)
    probe.emplace(fusion, reference);
  return *probe;
}

const RowOrder &Rows::getRowOrder() {
  if (rowOrder)
    return *rowOrder;
  auto getExtents = [](ArrayRef<int64_t> axes, ArrayRef<Expr> extents) {
    SmallVector<Expr> result;
    for (int64_t axis : axes)
      if (!extents[axis].is(1))
        result.push_back(extents[axis]);
    return result;
  };
  // Rows that a reshape has merged or split match only in row-major order.
  bool areAlike =
      rowAxes.size() > 1 && llvm::all_of(members, [&](const Member &member) {
        return !member.hasRows() ||
               (!member.repeat &&
                getExtents(member.rows, getDomain(member.node, fusion.sizes)) ==
                    getExtents(rowAxes, domain));
      });
  return rowOrder.emplace(areAlike ? RowOrder(rowAxes, getProbe().order)
                                   : RowOrder());
}

bool Rows::isInner() {
  ArrayRef<int64_t> order = getProbe().order;
  return order.empty() || !llvm::is_contained(rowAxes, order.back());
}

SmallVector<Value> Rows::getStreams() {
  llvm::SmallSetVector<Value, 4> streams;
  for (const Member &member : members)
    if (member.hasColumns() && (member.isReduction || !member.isColumnwise))
      for (const Probe::Read &read : Probe(fusion, member.node).reads)
        if (read.isFull && (rowAxes.empty() ||
                            fusion.sizes.getElementCount(read.tensor) != width))
          streams.insert(read.tensor);
  return llvm::to_vector(streams);
}

size_t Rows::countLoads() {
  size_t most = getStreams().size();
  for (const Member &member : members)
    if (member.hasColumns())
      most = std::max<size_t>(
          most, llvm::count_if(Probe(fusion, member.node).reads,
                               std::mem_fn(&Probe::Read::isFull)));
  return most;
}

static bool isStoredRow(const Rows::Member &member) {
  return !member.isReduction && !member.isColumnwise && member.hasColumns();
}

bool Rows::storesRows() const { return llvm::any_of(members, isStoredRow); }

int64_t Rows::getLanes() {
  SmallVector<Value> stored, tensors = getStreams();
  for (const Member &member : members)
    if (isStoredRow(member))
      llvm::append_range(stored, member.node->getResults());
  llvm::append_range(tensors, stored);
  return std::min(
      {fuser::getLanes(tensors), getStoredLanes(stored), fusion.maxLanes});
}

size_t Rows::countWeights() const {
  DenseSet<Value> weights;
  for (const Member &member : members) {
    Probe own(fusion, member.node);
    for (const Probe::Read &read : own.reads)
      if (!read.isFull && llvm::is_contained(member.columns, read.contiguous))
        weights.insert(read.tensor);
  }
  return weights.size();
}

void Rows::askIfRound(int64_t lanes, Bucket &bucket) {
  for (const Member &member : members) {
    if (!member.hasColumns() || (member.isColumnwise && !member.isReduction))
      continue;
    Probe own(fusion, member.node);
    if (own.order.empty())
      continue;
    bucket.isMultiple(own.extents[own.order.back()], lanes);
    own.askIfRound(own.order.back(), lanes, fusion, bucket);
  }
}

SmallVector<int64_t> Rows::getColumnOrder(const Member &member) const {
  SmallVector<int64_t> columns = member.columns;
  if (columns.size() > 1 && !isMixed && !member.group) {
    SmallVector<int64_t> order = Probe(fusion, member.node).order;
    auto getDepth = [&](int64_t axis) {
      return llvm::is_contained(order, axis)
                 ? llvm::find(order, axis) - order.begin()
                 : -1;
    };
    llvm::sort(columns, [&](int64_t lhs, int64_t rhs) {
      return std::pair(getDepth(lhs), lhs) < std::pair(getDepth(rhs), rhs);
    });
  }
  return columns;
}

Recipe Rows::flatten(Schedule &schedule, const Member &member) {
  Recipe recipe(schedule, member.node);
  auto arrange = [&](ArrayRef<int64_t> rows, ArrayRef<int64_t> columns) {
    size_t apart = member.group ? 1 : 0;
    return recipe.flatten(
        {rows, columns.drop_back(apart), columns.take_back(apart)});
  };
  if (member.repeat) {
    int64_t shared = member.rows.back();
    auto skipInner = [&](int64_t axis) {
      return axis + (axis > shared ? 1 : 0);
    };
    SmallVector<int64_t> columns{shared + 1};
    llvm::append_range(columns, llvm::map_range(member.columns, skipInner));
    recipe.then(
        [&] { return schedule.split(recipe.stage, shared, member.repeat); });
    return arrange(llvm::map_to_vector(member.rows, skipInner), columns);
  }
  return arrange(member.hasRows()
                     ? getRowOrder().apply(member.rows,
                                           getDomain(member.node, fusion.sizes))
                     : member.rows,
                 getColumnOrder(member));
}
