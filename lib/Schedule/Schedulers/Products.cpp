// Sees a fusion as products of a few rows with large matrices.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "Products.h"

#include "fuser/Analysis/Reads.h"
#include "fuser/Analysis/Storage.h"
#include "fuser/Dialect/FuserOps.h"
#include "fuser/Dialect/FuserSearchOps.h"

using namespace mlir;
using namespace mlir::fuser;

/// Sixteen bytes hold so many weights of 4 bits.
static constexpr int64_t kMaxLanes = 32;

static SmallVector<Expr> pick(ArrayRef<Expr> all, ArrayRef<int64_t> axes) {
  return llvm::map_to_vector(axes, [&](int64_t axis) { return all[axis]; });
}

/// The row-major position of an index along some of its axes.
static Expr getPosition(ArrayRef<Expr> index, ArrayRef<Expr> shape,
                        ArrayRef<int64_t> axes, ExprContext &context) {
  return axes.empty() ? context.getConstant(0)
                      : linearize(pick(index, axes), pick(shape, axes));
}

static SmallVector<int64_t> getResultAxes(const Product &product) {
  return llvm::to_vector(llvm::concat<const int64_t>(
      product.batch, product.rows, product.columns));
}

namespace {
/// How the inputs that make up a matrix lie in memory.
struct MatrixLayout {
  bool isInner = true;
  int64_t lanes = 1;
};
} // namespace

/// The tensors of which a gather takes elements for the matrix.
static DenseSet<Value> findGathered(const Fusion &fusion, Value matrix) {
  DenseSet<Value> gathered;
  llvm::SetVector<Value> work;
  work.insert(matrix);
  for (size_t next = 0; next < work.size(); ++next) {
    if (!fusion.computes(work[next]))
      continue;
    Operation *op = getProducer(work[next]);
    work.insert_range(op->getOperands());
    if (isa<GatherOp>(op))
      gathered.insert(getViewed(op->getOperand(0)));
  }
  return gathered;
}

static MatrixLayout inspectMatrix(const Fusion &fusion, Operation *node,
                                  const Product &product) {
  const SizeAnalysis &sizes = fusion.sizes;
  Probe probe(fusion, node);
  Expr elements = sizes.getContext().getProduct(
      pick(probe.extents, llvm::to_vector(llvm::concat<const int64_t>(
                              product.batch, product.columns, product.inner))));
  DenseSet<Value> gathered = findGathered(fusion, product.rhs);
  std::optional<bool> isInner;
  int64_t lanes = 1;
  for (const Probe::Read &read : probe.reads) {
    // Scales are too few to matter, and neither are the rows.
    bool isGathered = gathered.contains(read.tensor);
    Expr packing = divideExactly(elements, sizes.getElementCount(read.tensor));
    int64_t packed = packing ? packing.getConstant().value_or(0) : 0;
    int64_t perAccess =
        packed * kMaxAccessBytes / getElementBytes(read.tensor.getType());
    auto moves = [&](int64_t axis) {
      return !probe.point[axis].is(0) &&
             llvm::any_of(read.index, [&](Expr index) {
               return index.contains(probe.point[axis]);
             });
    };
    int axes = llvm::any_of(product.columns, moves) +
               llvm::any_of(product.inner, moves);
    // The data moves a gather along the other axis.
    if (read.contiguous == kNoAxis || axes + isGathered < 2 ||
        perAccess > kMaxLanes)
      continue;
    if (!isInner)
      isInner = llvm::is_contained(product.inner, read.contiguous);
    // A slice of a larger tensor is not packed.
    lanes = std::max(
        {lanes, static_cast<int64_t>(llvm::bit_floor<uint64_t>(perAccess)),
         kMaxAccessBytes / getElementBytes(read.tensor.getType())});
  }
  return {isInner.value_or(true), lanes};
}

Products::Products(const Fusion &fusion) : fusion(fusion) {
  SmallVector<Operation *> others;
  for (Operation *node : fusion.getNodes()) {
    TensorOpInterface op = Fusion::getOp(node);
    if (std::optional<Product> product = Product::match(op, fusion.sizes))
      products[node] = *product;
    else if (isCollective(op))
      others.push_back(node);
  }
  if (products.empty()) {
    objection = "it has no product";
    return;
  }
  // The products beside a softmax must turn out to make its scores.
  for (Operation *node : fusion.getNodes())
    isSoftmax |= products.contains(node) && products[node].isSoftmax;
  for (Operation *node : fusion.getNodes())
    if (isSoftmax && products.contains(node) && !products[node].isSoftmax) {
      products.erase(node);
      others.push_back(node);
    }
  for (Operation *node : fusion.getNodes())
    if (products.contains(node) && objection.empty())
      addProduct(node, products[node]);
  for (const Member &member : members)
    llvm::erase(others, member.node);
  // Readers come first, and note the reductions that they need.
  for (Operation *node : llvm::reverse(others))
    if (objection.empty())
      addRowReduction(node);
  for (Operation *node : getOutputNodes(fusion))
    if (objection.empty() && !isCollective(Fusion::getOp(node)))
      addOutput(node);
}

void Products::refuse(Operation *node, const Twine &why) {
  if (objection.empty())
    objection = (describeNode(node) + " " + why).str();
}

void Products::walkReductions(
    Value tensor, ArrayRef<Expr> index,
    function_ref<void(Operation *, ArrayRef<Expr>)> visit) {
  auto descends = [&](Value read, ArrayRef<Expr> at) {
    if (!fusion.computes(read))
      return false;
    if (!isCollective(getProducer(read)))
      return true;
    visit(read.getDefiningOp(), at);
    return false;
  };
  if (descends(tensor, index))
    walkReads(getProducer(tensor), index, fusion.sizes, descends);
}

/// Of all reductions, the element may depend only on those of this row.
void Products::requireOwnRow(Operation *reader, Value tensor,
                             ArrayRef<Expr> index, Expr row) {
  const SizeAnalysis &sizes = fusion.sizes;
  walkReductions(tensor, index, [&](Operation *node, ArrayRef<Expr> at) {
    Value result = node->getResult(0);
    auto axes = llvm::to_vector(llvm::seq<int64_t>(at.size()));
    if (products.contains(node) ||
        !isa<ReductionOpInterface>(*Fusion::getOp(node)) ||
        sizes.getElementCount(result) != batch * rows ||
        getPosition(at, sizes.getShape(result), axes, sizes.getContext()) !=
            row)
      refuse(reader, "needs " + describeNode(node) +
                         ", which is no reduction of its own row");
    rowReductions.insert(node);
  });
}

void Products::addProduct(Operation *node, const Product &product) {
  ExprContext &context = fusion.sizes.getContext();
  SmallVector<Expr> domain = getDomain(node, fusion.sizes);
  auto getExtent = [&](ArrayRef<int64_t> axes) {
    return context.getProduct(pick(domain, axes));
  };
  std::tuple shared(getExtent(product.batch), getExtent(product.rows),
                    getExtent(product.inner));
  Expr own = getExtent(product.columns);
  if (count == 0) {
    std::tie(batch, rows, depth) = shared;
    columns = own;
  }
  if (shared != std::tie(batch, rows, depth) ||
      !(isAtMost(own, columns) || isAtMost(columns, own)))
    return refuse(node, "has other sizes than the product before it");
  if (!isAtMost(own, columns))
    columns = own;
  suitsTensorCores &= product.suitsTensorCores;
  hasUnitRow &=
      rows.is(1) && llvm::any_of(pick(domain, product.columns),
                                 [](Expr extent) { return extent.is(1); });
  MatrixLayout layout = inspectMatrix(fusion, node, product);
  if (count > 0 && (isInner != layout.isInner || isSoftmax))
    return refuse(node, "is of another kind than the product before it");
  if (isSoftmax && layout.isInner)
    return refuse(node, "has values that are not contiguous");
  isInner = layout.isInner;
  lanes = std::max(lanes, layout.lanes);
  ++count;

  SmallVector<Expr> point = createVariables(domain);
  SmallVector<int64_t> kept = getResultAxes(product);
  if (isSoftmax)
    addScores(node, product);
  else
    requireOwnRow(node, product.lhs, point,
                  getPosition(point, domain,
                              ArrayRef(kept).drop_back(product.columns.size()),
                              context));
  walkReductions(product.rhs, point, [&](Operation *source, ArrayRef<Expr>) {
    refuse(node, "has a matrix that needs " + describeNode(source));
  });
  members.push_back({node, Role::Product, kept, product.inner, own});
}

/// Each score must follow from the elements of products in its own place.
void Products::addScores(Operation *node, const Product &product) {
  const SizeAnalysis &sizes = fusion.sizes;
  SmallVector<Expr> domain = getDomain(node, sizes);
  SmallVector<Expr> point = createVariables(domain);
  Expr position = getPosition(point, domain,
                              llvm::to_vector(llvm::concat<const int64_t>(
                                  product.batch, product.rows, product.inner)),
                              sizes.getContext());
  walkReductions(product.lhs, point, [&](Operation *source, ArrayRef<Expr> at) {
    addScoreProduct(source, at, position);
  });

  // The op that finishes the scores does so once for each, if it can.
  Value scores = getViewed(product.lhs);
  if (!fusion.computes(scores) || isCollective(getProducer(scores)) ||
      sizes.getElementCount(scores) != batch * rows * depth)
    return;
  ArrayRef<Expr> shape = sizes.getShape(scores);
  auto axes = llvm::to_vector(llvm::seq<int64_t>(shape.size()));
  bool isInOrder = true;
  walkReads(Fusion::getOp(node), point, sizes,
            [&](Value tensor, ArrayRef<Expr> index) {
              if (tensor == scores)
                isInOrder &= getPosition(index, shape, axes,
                                         sizes.getContext()) == position;
              return tensor != scores && fusion.computes(tensor);
            });
  if (isInOrder)
    members.push_back({scores.getDefiningOp(), Role::Scores, axes, {}, depth});
}

void Products::addScoreProduct(Operation *node, ArrayRef<Expr> index,
                               Expr position) {
  const SizeAnalysis &sizes = fusion.sizes;
  ExprContext &context = sizes.getContext();
  TensorOpInterface op = Fusion::getOp(node);
  std::optional<Product> product = Product::match(op, sizes);
  if (!product || product->isSoftmax)
    return refuse(node, "goes into scores, and is no product");
  SmallVector<Expr> domain = getDomain(node, sizes);
  SmallVector<Expr> point = getPointOf(op, index, sizes);
  SmallVector<int64_t> kept = getResultAxes(*product);
  if (context.getProduct(pick(domain, product->batch)) != batch ||
      context.getProduct(pick(domain, product->rows)) != rows ||
      context.getProduct(pick(domain, product->columns)) != depth ||
      getPosition(point, domain, kept, context) != position)
    return refuse(node, "has other rows and keys than the softmax");
  if (!inspectMatrix(fusion, node, *product).isInner)
    return refuse(node, "has keys that are not contiguous");
  for (Value factor : {product->lhs, product->rhs})
    walkReductions(factor, point, [&](Operation *source, ArrayRef<Expr>) {
      refuse(node, "makes scores, and needs " + describeNode(source));
    });
  suitsTensorCores &= product->suitsTensorCores;
  members.push_back({node, Role::ScoreProduct, kept, product->inner, depth});
}

void Products::addRowReduction(Operation *node) {
  const SizeAnalysis &sizes = fusion.sizes;
  if (!rowReductions.contains(node) || isa<SearchOp>(*Fusion::getOp(node)))
    return refuse(node, "does not prepare the rows of a product");
  Member member{node, Role::RowReduction,
                getAxes(node, IterKind::Iteration, sizes, /*all=*/true),
                getAxes(node, IterKind::Reduction, sizes, /*all=*/true)};
  SmallVector<Expr> domain = getDomain(node, sizes);
  if (member.reduced.empty() ||
      !isAtMost(sizes.getContext().getProduct(pick(domain, member.reduced)),
                depth))
    return refuse(node, "reduces more than a row, which each block would redo");
  SmallVector<Expr> point = createVariables(domain);
  Expr row = getPosition(point, domain, member.kept, sizes.getContext());
  TensorOpInterface op = Fusion::getOp(node);
  for (OpOperand &operand : op->getOpOperands())
    if (isTensor(operand.get()))
      requireOwnRow(
          node, operand.get(),
          op.getAccess(operand.getOperandNumber(), point, sizes).indices, row);
  members.push_back(member);
}

/// The order of the axes in which `position` counts the points, if it does.
static std::optional<SmallVector<int64_t>>
findOrder(Expr position, ArrayRef<Expr> point, ArrayRef<Expr> shape) {
  ExprContext &context = position.getContext();
  auto getStride = [&](int64_t axis) {
    return position.replace([&](const Atom &atom) {
      return llvm::is_contained(point, atom.self)
                 ? context.getConstant(atom.self == point[axis] ? 1 : 0)
                 : Expr();
    });
  };
  auto left = llvm::to_vector(llvm::seq<int64_t>(shape.size()));
  SmallVector<int64_t> order;
  for (Expr stride = context.getConstant(1); !left.empty();) {
    auto *next = llvm::find_if(left, [&](int64_t axis) {
      return shape[axis].is(1) || getStride(axis) == stride;
    });
    if (next == left.end())
      return std::nullopt;
    stride = stride * shape[*next];
    order.insert(order.begin(), *next);
    left.erase(next);
  }
  if (getPosition(point, shape, order, context) != position)
    return std::nullopt;
  return order;
}

void Products::addOutput(Operation *node) {
  const SizeAnalysis &sizes = fusion.sizes;
  SmallVector<Expr> shape = getDomain(node, sizes);
  SmallVector<Expr> point = createVariables(shape);
  Member member{node, Role::Output};
  walkReductions(
      node->getResult(0), point, [&](Operation *source, ArrayRef<Expr> index) {
        if (!products.contains(source))
          return refuse(node, "needs " + describeNode(source) +
                                  ", which is no product");
        const Member &product = *llvm::find_if(
            members, [&](const Member &other) { return other.node == source; });
        std::optional<SmallVector<int64_t>> order = findOrder(
            getPosition(getPointOf(Fusion::getOp(source), index, sizes),
                        getDomain(source, sizes), product.kept,
                        sizes.getContext()),
            point, shape);
        if (!order || (member.columns && member.kept != *order) ||
            sizes.getContext().getProduct(shape) !=
                batch * rows * product.columns)
          return refuse(node, "reads other elements of a product than its own");
        member.kept = *order;
        member.columns = product.columns;
      });
  if (!member.columns)
    refuse(node, "does not follow from a product");
  members.push_back(member);
}

Recipe Products::flatten(Schedule &schedule, const Member &member,
                         bool keepsUnitRow) const {
  SmallVector<Expr> wanted;
  for (Expr extent : {batch, rows, member.columns})
    if (extent && !extent.is(1))
      wanted.push_back(extent);
  Recipe recipe(schedule, member.node);

  SmallVector<Expr> domain = getDomain(member.node, fusion.sizes);
  if (keepsUnitRow) {
    const Product &product = products.find(member.node)->second;
    SmallVector<int64_t> units, others;
    for (int64_t axis : product.columns)
      (domain[axis].is(1) ? units : others).push_back(axis);
    return recipe.flatten({product.batch, units, others, product.inner});
  }

  // Axes that make up the wanted loops need no division.
  SmallVector<ArrayRef<int64_t>> groups;
  ArrayRef<int64_t> left = member.kept;
  for (Expr extent : wanted) {
    for (size_t taken = left.size(); taken > 0; --taken) {
      if (extent.getContext().getProduct(
              pick(domain, left.take_front(taken))) == extent) {
        groups.push_back(left.take_front(taken));
        left = left.drop_front(taken);
        break;
      }
    }
  }
  if (left.empty() && groups.size() == wanted.size()) {
    groups.push_back(member.reduced);
    return recipe.flatten(groups);
  }
  recipe.flatten({member.kept, member.reduced});
  for (size_t last = wanted.size(); last > 1; --last)
    recipe.then(
        [&] { return schedule.split(recipe.stage, 0, wanted[last - 1]); });
  return recipe;
}
