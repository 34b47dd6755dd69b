// The loops of products of a few rows with large matrices.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

// The batch is on grid_y and the columns are on grid_x. A block takes one of
// four shapes, and in each the rest of the rows and `columns` are unrolled:
//
//   shape    block_x   block_y   block_z   vectors
//   inner    terms     columns   (rows)    terms
//   tiles    columns   rows      terms     terms
//   outer    columns   terms     (rows)    columns
//   strips   columns   rows      terms     columns
//
// With `tiles` and `strips`, the threads of a warp own the sums that `mma.sync`
// gives them. The product of a softmax is `outer` or `strips`, and its scores
// are `inner` or `tiles`. The warps of such `strips` share out the keys for the
// scores, pass those through shared memory, and then share out the columns.

#include "Products.h"

#include "fuser/Dialect/BatchInvariance.h"

using namespace mlir;
using namespace mlir::fuser;
using Role = Products::Role;

/// A head of at most so many terms is unrolled.
static constexpr int64_t kMaxUnrolledTerms = 1024;

namespace {

/// The loops that an axis is split into, from the inside.
struct Cut {
  SmallVector<std::pair<int64_t, ParallelType>> inner;
  ParallelType outer = ParallelType::Serial;
};

} // namespace

/// Orders the loops so that a thread's loads of one turn are issued together,
/// and so that all of its sums cross threads at once.
static LogicalResult orderLoops(Schedule &schedule, StageOp stage) {
  LoopDomain domain = schedule.getDomain(stage);
  auto getDepth = [&](int64_t position) {
    const LoopDomain::Loop &loop = domain.getLoops()[position];
    return std::tuple(
        !isCoordinate(loop.type), loop.type != ParallelType::Serial,
        loop.type != ParallelType::Serial || loop.kind == IterKind::Reduction,
        loop.type == ParallelType::Vectorize, loop.kind != IterKind::Reduction,
        position);
  };
  auto order = llvm::to_vector(llvm::seq<int64_t>(domain.getLoops().size()));
  llvm::sort(order, [&](int64_t lhs, int64_t rhs) {
    return getDepth(lhs) < getDepth(rhs);
  });
  SmallVector<std::pair<int64_t, int64_t>> moves;
  for (int64_t position : order)
    moves.emplace_back(position, moves.size());
  return schedule.reorder(stage, moves);
}

/// Whether a warp is arranged for the tensor cores.
static bool isTiled(const Products &products, const Heuristics &heuristics) {
  return heuristics.tileRows >= (products.isInner ? 2 : kMmaGroups);
}

/// The cuts of the columns and of the terms.
static std::pair<Cut, Cut> getCuts(const Products &products,
                                   const Heuristics &heuristics) {
  using Type = ParallelType;
  int64_t lanes = heuristics.lanes, threads = heuristics.threads,
          warps = heuristics.warps, unroll = heuristics.unroll,
          own = heuristics.columns;
  Cut columns{{}, Type::GridX}, terms;
  if (products.isSoftmax && isTiled(products, heuristics)) {
    columns.inner = {{lanes, Type::Vectorize},
                     {threads, Type::BlockX},
                     {warps, Type::BlockZ}};
    terms.inner = {{unroll, Type::Unroll}};
  } else if (!products.isInner) {
    columns.inner = {
        {lanes, Type::Vectorize}, {threads, Type::BlockX}, {own, Type::Unroll}};
    terms.inner = {
        {unroll, Type::Unroll},
        {warps, isTiled(products, heuristics) ? Type::BlockZ : Type::BlockY}};
  } else if (isTiled(products, heuristics)) {
    columns.inner = {
        {kMmaSums, Type::Unroll}, {threads, Type::BlockX}, {own, Type::Unroll}};
    terms.inner = {{lanes * kMmaThreads, Type::Vectorize},
                   {unroll, Type::Unroll},
                   {warps, Type::BlockZ}};
  } else {
    columns.inner = {{own, Type::Unroll}, {warps, Type::BlockY}};
    terms.inner = {{lanes, Type::Vectorize},
                   {threads, Type::BlockX},
                   {unroll, Type::Unroll}};
  }
  terms.inner.append(
      {{heuristics.cluster, Type::Cluster}, {heuristics.splits, Type::GridZ}});
  return {columns, terms};
}

/// Each block reduces all of the rows, with the threads that do not number
/// them.
static Cut getRowCut(const Products &products, ParallelType spare,
                     bool isInvariant, const Heuristics &heuristics) {
  using Type = ParallelType;
  constexpr int64_t kLanes = Products::kRowLanes;
  int64_t threads = heuristics.threads, warps = heuristics.warps;
  int64_t turns = llvm::divideCeilSigned(
      std::min(products.depth.getRange().max, Products::kLarge),
      kLanes * threads * warps);
  int64_t rows = llvm::divideCeilSigned(
      std::min(products.rows.getRange().max, Products::kMaxRows),
      heuristics.tileRows);
  int64_t unroll =
      std::max<int64_t>(std::min(turns, 2 * Products::kLoads / rows), 1);
  return {{{kLanes, Type::Vectorize},
           {threads, Type::BlockX},
           {warps, spare},
           {isInvariant ? Products::kLoads : unroll, Type::Unroll}}};
}

/// The cut of the terms of a score's product, all of which one warp sums.
static Cut getHeadCut(const Products &products, const Products::Member &member,
                      const Fusion &fusion, const Heuristics &heuristics) {
  using Type = ParallelType;
  SmallVector<Expr> domain = getDomain(member.node, fusion.sizes);
  Expr terms = domain[member.reduced.back()];
  Type rest =
      terms.getRange().max <= kMaxUnrolledTerms ? Type::Unroll : Type::Serial;
  if (isTiled(products, heuristics))
    return {{{kMmaGroups * kMmaThreads, Type::Vectorize}}, rest};
  return {
      {{heuristics.lanes, Type::Vectorize}, {heuristics.threads, Type::BlockX}},
      rest};
}

/// The position of a stage's first iteration loop of this type, or else -1.
static int64_t findLoop(Recipe &recipe, ParallelType type) {
  LoopDomain domain = recipe.schedule.getDomain(recipe.stage);
  for (auto [position, loop] : llvm::enumerate(domain.getLoops()))
    if (loop.type == type && loop.kind == IterKind::Iteration)
      return static_cast<int64_t>(position);
  return -1;
}

/// Cuts the unrolled keys of a turn into tiles, and deals those to the warps.
static void shareOutKeys(Recipe &recipe, bool isVector,
                         const Heuristics &heuristics) {
  using Type = ParallelType;
  int64_t keys = findLoop(recipe, Type::Unroll);
  recipe.parallelize(keys, Type::Serial)
      .peel(keys, kMmaSums, isVector ? Type::Vectorize : Type::Unroll)
      .peel(keys, heuristics.threads, Type::BlockX)
      .peel(keys, heuristics.warps, Type::BlockZ)
      .parallelize(keys, Type::Unroll);
}

/// Computes a stage in the turns of its readers, which are its one serial loop
/// over results. If other threads read it, it goes to shared memory, with
/// a tile's threads innermost so that they use all of the banks.
static LogicalResult inlineInTurns(Recipe recipe, bool isShared) {
  Schedule &schedule = recipe.schedule;
  if (isShared) {
    for (ParallelType type : {ParallelType::BlockY, ParallelType::BlockX})
      if (int64_t position = findLoop(recipe, type); position >= 0)
        recipe.move(position, -2);
    recipe.then([&] {
      return schedule.setMemoryType(recipe.stage, MemoryType::Shared);
    });
  }
  return recipe.move(findLoop(recipe, ParallelType::Serial), 0).then([&] {
    return schedule.inlineAt(recipe.stage, 1, /*bestEffort=*/false,
                             recipe.stage);
  });
}

/// More rows than a thread can hold come one tile after another.
static Cut getRowsCut(const Products &products, const Heuristics &heuristics) {
  using Type = ParallelType;
  Cut rows{{{heuristics.tileRows,
             isTiled(products, heuristics) ? Type::BlockY : Type::BlockZ}},
           Type::Unroll};
  if (products.rows.getRange().max > Products::kMaxRows) {
    rows.inner.emplace_back(
        llvm::divideCeilSigned(Products::kMaxRows, heuristics.tileRows),
        Type::Unroll);
    rows.outer = Type::Serial;
  }
  return rows;
}

static LogicalResult applyMember(Schedule &schedule, const Fusion &fusion,
                                 const Products &products,
                                 const Products::Member &member,
                                 const Heuristics &heuristics) {
  bool hasTiles = isTiled(products, heuristics);
  auto [columns, terms] = getCuts(products, heuristics);
  // A tile has 8 rows even if there is one. Only its product has an axis to say
  // so, and the other stages find that row's sums in shared memory.
  bool isPadded = hasTiles && member.role == Role::Product &&
                  !products.isSoftmax && products.hasUnitRow;
  Recipe recipe = products.flatten(schedule, member, isPadded);
  // From the last loop, so that those before it keep their positions.
  auto axis =
      static_cast<int64_t>(schedule.getDomain(recipe.stage).getLoops().size());
  auto apply = [&](const Cut &cut) {
    --axis;
    for (auto [extent, type] : cut.inner)
      recipe.peel(axis, extent, type);
    if (cut.outer != ParallelType::Serial)
      recipe.parallelize(axis, cut.outer);
  };
  switch (member.role) {
  case Role::RowReduction:
    apply(getRowCut(products,
                    hasTiles ? ParallelType::BlockZ : ParallelType::BlockY,
                    isBatchInvariant(member.node), heuristics));
    break;
  case Role::ScoreProduct:
    apply(getHeadCut(products, member, fusion, heuristics));
    [[fallthrough]];
  case Role::Scores:
    apply(terms);
    if (hasTiles && heuristics.unroll > 1)
      shareOutKeys(recipe, member.role == Role::Scores, heuristics);
    break;
  case Role::Product:
    apply(terms);
    [[fallthrough]];
  case Role::Output:
    apply(columns);
  }
  if (!products.rows.is(1) || isPadded)
    apply(getRowsCut(products, heuristics));
  if (!products.batch.is(1))
    apply({{}, ParallelType::GridY});
  if (isPadded)
    recipe.then([&] {
      return schedule.setMemoryType(recipe.stage, MemoryType::Shared);
    });
  return recipe.then([&] { return orderLoops(schedule, recipe.stage); });
}

LogicalResult fuser::applyProducts(Schedule &schedule, const Fusion &fusion,
                                   const Heuristics &heuristics) {
  Products products(fusion);
  for (const Products::Member &member : products.members)
    if (failed(applyMember(schedule, fusion, products, member, heuristics)))
      return failure();

  // The last stage of the scores is the one that other threads read.
  Role last =
      llvm::any_of(products.members,
                   [](auto &member) { return member.role == Role::Scores; })
          ? Role::Scores
          : Role::ScoreProduct;
  bool hasManyRows = products.rows.getRange().max > Products::kMaxRows;
  for (const Products::Member &member : products.members) {
    bool isInTurns = member.role == Role::Scores ||
                     member.role == Role::ScoreProduct ||
                     (member.role == Role::Product && hasManyRows);
    if (isInTurns && failed(inlineInTurns({schedule, member.node},
                                          member.role == last &&
                                              isTiled(products, heuristics))))
      return failure();
  }
  return success();
}
