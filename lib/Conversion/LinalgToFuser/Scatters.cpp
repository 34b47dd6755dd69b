//===- Scatters.cpp - Converts writes at computed places ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Every way here gives the same bits on every run. Integers may meet in any
// order, so they use atomics. Floats are sorted by their place, and the thread
// that owns a place combines its run of them in that order.
//
//===----------------------------------------------------------------------===//

#include "Domain.h"

#include "fuser/Dialect/FuserIndexOps.h"
#include "fuser/Dialect/FuserOrderOps.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::fuser;
using namespace mlir::fuser::importer;
using arith::CmpIPredicate;

/// A thread combines at most so many updates in a row, and then whole chunks.
static constexpr int64_t kChunk = 256;

namespace {
/// Where each update goes. The updates lie along `axis`, and so do the places.
/// A table lacks the axes along which all updates agree, as a row's do.
class Targets {
public:
  /// `positions` is a table, with -1 for an update to skip.
  Targets(TensorBuilder &b, Value positions, int64_t axis,
          ArrayRef<int64_t> sharedAxes, ArrayRef<Expr> shape)
      : b(b), positions(positions), axis(axis), sharedAxes(sharedAxes),
        shape(shape), tableAxis(axis - llvm::count_if(sharedAxes,
                                                      [&](int64_t shared) {
                                                        return shared < axis;
                                                      })),
        count(b.getShape(positions)[tableAxis]) {}

  /// Raises the fault flag for a position of -2, and skips its update.
  void reportStrays();
  Value replace(Value old, Value updates);
  Value combine(Combiner kind, Value old, Value updates);

private:
  Shape getTableShape(Expr length);
  Value spread(Value table);
  Value number(int64_t value) { return b.integer(b.getI32Type(), value); }
  Value countFrom(int64_t first, Expr length);
  Value put(Value old, int64_t along, Value places, Value updates,
            std::optional<Combiner> kind);
  Value findEdges(Value keys, int64_t side);

  TensorBuilder &b;
  Value positions;
  int64_t axis;
  ArrayRef<int64_t> sharedAxes;
  ArrayRef<Expr> shape;
  int64_t tableAxis;
  Expr count;
};
} // namespace

template <typename Op>
static Value applyToEach(TensorBuilder &b, Value lhs, Value rhs) {
  return b.map({lhs, rhs}, [](LaneBuilder &lanes, ValueRange x) {
    return lanes.apply<Op>(x[0], x[1]);
  });
}

static Value combineEach(TensorBuilder &b, Combiner kind, Value lhs,
                         Value rhs) {
  return b.map({lhs, rhs}, [&](LaneBuilder &lanes, ValueRange x) {
    return lanes.combine(kind, x[0], x[1]);
  });
}

static Value isNonNegative(LaneBuilder &b, Value value) {
  return b.compare(CmpIPredicate::sge, value, b.integer(value.getType(), 0));
}

Shape Targets::getTableShape(Expr length) {
  Shape sizes = b.getShape(positions);
  sizes[tableAxis] = length;
  return sizes;
}

Value Targets::spread(Value table) {
  Shape sizes(shape);
  sizes[axis] = b.getShape(table)[tableAxis];
  return b.stretch(table, sharedAxes, sizes);
}

Value Targets::countFrom(int64_t first, Expr length) {
  return applyToEach<arith::AddIOp>(
      b, b.iota(b.getI32Type(), tableAxis, getTableShape(length)),
      number(first));
}

void Targets::reportStrays() {
  // A gather gives 0 for an index out of range.
  Value one = b.integer(b.getI64Type(), 1);
  Value table =
      b.iota(b.getI64Type(), tableAxis, getTableShape(shape[axis] + 1));
  Value index = applyToEach<arith::AddIOp>(b, positions, one);
  positions =
      applyToEach<arith::SubIOp>(b, b.gather(table, index, tableAxis), one);
}

/// Skips the negative places.
Value Targets::put(Value old, int64_t along, Value places, Value updates,
                   std::optional<Combiner> kind) {
  Value mask = b.map(places, [](LaneBuilder &lanes, ValueRange x) {
    return isNonNegative(lanes, x[0]);
  });
  Value placed = PlaceOp::create(b, updates.getType(), updates, places, mask,
                                 ArrayRef(along));
  return PutOp::create(b, old.getType(), old, placed,
                       kind ? CombinerAttr::get(b.getContext(), *kind)
                            : CombinerAttr());
}

Value Targets::replace(Value old, Value updates) {
  // Each place finds 1 more than the number of its last update, or else 0.
  Value none = b.full(number(0), getTableShape(shape[axis]));
  Value winners = spread(
      put(none, tableAxis, positions, countFrom(1, count), Combiner::Max));
  Value padded = b.pad(updates, axis, b.number(1), b.number(0),
                       b.constant(updates.getType(), 0));
  return b.map({winners, b.gather(padded, winners, axis), old, number(0)},
               [](LaneBuilder &lanes, ValueRange x) {
                 return lanes.select(
                     lanes.compare(CmpIPredicate::sgt, x[0], x[3]), x[1], x[2]);
               });
}

/// For each place, where its run among the sorted keys begins (0) or ends (1).
Value Targets::findEdges(Value keys, int64_t side) {
  Expr shift = b.number(side ? -1 : 1);
  Value neighbours = b.pad(keys, tableAxis, shift, shift * -1, number(-1));
  Value places = b.map(
      {keys, neighbours, number(-1)}, [](LaneBuilder &lanes, ValueRange x) {
        return lanes.select(lanes.compare(CmpIPredicate::ne, x[0], x[1]), x[0],
                            x[2]);
      });
  return put(b.full(number(0), getTableShape(shape[axis])), tableAxis, places,
             countFrom(side, count), std::nullopt);
}

Value Targets::combine(Combiner kind, Value old, Value updates) {
  Type element = getElementTypeOrSelf(old);
  if ((element.isInteger(32) || element.isInteger(64)) &&
      llvm::is_contained({Combiner::Add, Combiner::Max, Combiner::Min}, kind))
    return put(old, axis, spread(positions), updates, kind);

  // A radix sort takes a pass for each byte of its keys.
  b.check(shape[axis], Relation::AtMost, b.number(INT32_MAX),
          "an indexed write has {0} places; the limit is {1}");
  bool isShort = shape[axis].getRange().max <= INT16_MAX;
  Value keys = b.castTo(positions, b.getIntegerType(isShort ? 16 : 32));
  auto sort = SortOp::create(
      b, keys.getType(), b.getType(b.getShape(keys), b.getI32Type()),
      TypeRange(), keys, ValueRange(), tableAxis, false, false, nullptr);
  keys = b.castTo(sort.getValues(), b.getI32Type());
  Value begin = findEdges(keys, 0), end = findEdges(keys, 1);
  Value ordered = b.castTo(b.gather(updates, spread(sort.getIndices()), axis),
                           getWideType(element));

  Value total = b.castTo(old, getWideType(element));
  auto reduce = [&](Value source, Value from, Value to) {
    Value first = spread(from);
    return b.reduceRange(kind, source, first, spread(to), axis);
  };
  auto include = [&](Value source, Value from, Value to) {
    total = combineEach(b, kind, total, reduce(source, from, to));
  };
  if (count.getRange().max <= kChunk) {
    include(ordered, begin, end);
    return b.castTo(total, element);
  }

  // One place may get most of the updates. So the chunks that lie within one
  // run are combined beforehand, side by side.
  Expr numChunks = divide(count, b.number(kChunk)).first;
  Value length = number(kChunk);
  Value starts = applyToEach<arith::MulIOp>(b, countFrom(0, numChunks), length);
  Value first = b.gather(keys, starts, tableAxis);
  Value last =
      b.gather(keys, applyToEach<arith::AddIOp>(b, starts, number(kChunk - 1)),
               tableAxis);
  Value stops = b.map({first, last, starts, length}, [](LaneBuilder &lanes,
                                                        ValueRange x) {
    Value isOneRun = lanes.compare(CmpIPredicate::eq, x[0], x[1]);
    return lanes.select(isOneRun, lanes.apply<arith::AddIOp>(x[2], x[3]), x[2]);
  });
  Value low = applyToEach<arith::CeilDivUIOp>(b, begin, length);
  Value high = applyToEach<arith::DivUIOp>(b, end, length);
  auto getBorder = [&](Value chunk) {
    return b.map(
        {low, high, chunk, length, end}, [](LaneBuilder &lanes, ValueRange x) {
          Value hasChunks = lanes.compare(CmpIPredicate::slt, x[0], x[1]);
          return lanes.select(hasChunks, lanes.apply<arith::MulIOp>(x[2], x[3]),
                              x[4]);
        });
  };
  include(ordered, begin, getBorder(low));
  include(reduce(ordered, starts, stops), low, high);
  include(ordered, getBorder(high), end);
  return b.castTo(total, element);
}

//===----------------------------------------------------------------------===//
// Writes over a domain
//===----------------------------------------------------------------------===//

/// How `result` follows from an element's `old` value.
static FailureOr<Accumulation> matchUpdate(Domain &domain, Value result,
                                           Value old) {
  if (!domain.dependsOn(result, old))
    return Accumulation{"", result};
  std::optional<Accumulation> update =
      domain.matchAccumulation(result, old, old);
  if (!update || !getBuiltIn(update->combiner))
    return domain.importer.refuse(
        "it combines its updates by no sum, product, extremum, 'and' or 'or'");
  return *update;
}

static Value applyUpdate(Domain &domain, Accumulation update, Value old) {
  if (update.combiner.empty())
    return update.term;
  return applyByName(domain.scalars, update.combiner, {old, update.term});
}

/// The write as one of a slice, if it is that; else null.
static Value writeSlice(Domain &domain, Value destination, const Write &write) {
  LoopSet loops = 0;
  Labels labels;
  Shape offsets;
  SmallVector<int64_t> steps;
  for (auto [index, extent] :
       llvm::zip_equal(write.indices, domain.b.getShape(destination))) {
    std::optional<AffineIndex> affine = domain.getAffine(index);
    if (!affine || affine->loopsAndSteps.size() > 1 || (affine->loops & loops))
      return {};
    auto [loop, step] = affine->loops ? affine->loopsAndSteps[0]
                                      : std::pair(kNoLoop, int64_t(1));
    if (step < 0)
      return {};
    loops |= affine->loops;
    labels.push_back(loop);
    offsets.push_back(affine->offset);
    steps.push_back(step);
  }
  for (auto [loop, extent] : llvm::enumerate(domain.extents))
    if (!(loops & only(loop)) && !extent.is(1))
      return {};
  Value value = applyUpdate(domain, write.update,
                            domain.extract(destination, write.indices));
  return domain.b.insert(domain.arrange(domain.liftResult(value), labels),
                         destination, offsets, steps);
}

Value importer::scatter(Domain &domain, Value destination, Write write) {
  TensorBuilder &b = domain.b;
  LaneBuilder &s = domain.scalars;
  if (llvm::is_contained(domain.extents, b.number(0)))
    return destination;
  if (write.mask && domain.evaluate(write.mask) == b.number(-1))
    write.mask = {};
  if (Value written =
          write.mask ? Value() : writeSlice(domain, destination, write))
    return written;

  // An axis that a loop runs through is carried along. The others become one
  // axis of places, and the other loops one axis of updates.
  Shape shape = b.getShape(destination);
  SmallVector<int64_t> order, indexed;
  Labels carried;
  Value position = s.integer(b.getIndexType(), 0), isValid;
  int64_t axis = -1;
  for (auto [number, index, extent] : llvm::enumerate(write.indices, shape)) {
    Expr value = domain.evaluate(index);
    int64_t loop =
        llvm::find(domain.variables, value) - domain.variables.begin();
    if (value && value.getAtom() && loop < int64_t(domain.variables.size()) &&
        b.isEqual(domain.extents[loop], extent) &&
        !llvm::is_contained(carried, loop)) {
      order.push_back(number);
      carried.push_back(loop);
      continue;
    }
    axis = indexed.empty() ? int64_t(carried.size()) : axis;
    indexed.push_back(number);
    Value size = b.materialize(extent);
    position =
        s.apply<arith::AddIOp>(s.apply<arith::MulIOp>(position, size), index);
    if (!write.isInRange)
      isValid = s.both(isValid, s.compare(CmpIPredicate::ult, index, size));
  }
  axis = std::max<int64_t>(axis, 0);
  position = s.select(isValid, position, s.integer(position.getType(), -2));
  position = s.select(write.mask, position, s.integer(position.getType(), -1));

  Labels inOrder = llvm::filter_to_vector(
      llvm::seq<int64_t>(domain.extents.size()),
      [&](int64_t loop) { return !llvm::is_contained(carried, loop); });
  auto arrange = [&](Lifted lifted, Labels labels, int64_t at) {
    labels.insert(labels.begin() + at, inOrder.begin(), inOrder.end());
    return b.merge(domain.arrange(lifted, labels), at, inOrder.size());
  };
  Value updates = arrange(domain.liftResult(write.update.term), carried, axis);
  Lifted positions = domain.lift(position);
  Labels varying;
  SmallVector<int64_t> sharedAxes;
  int64_t tableAxis = 0;
  for (auto [number, loop] : llvm::enumerate(carried)) {
    bool isBefore = int64_t(number) < axis;
    if (positions.loops & only(loop)) {
      varying.push_back(loop);
      tableAxis += isBefore;
    } else {
      sharedAxes.push_back(number + !isBefore);
    }
  }
  b.check(b.getShape(updates)[axis], Relation::AtMost, b.number(INT32_MAX),
          "an indexed write has {0} updates along its axis; the limit is {1}");

  order.insert(order.begin() + axis, indexed.begin(), indexed.end());
  Value grouped = b.permute(destination, order);
  Value old = b.merge(grouped, axis, indexed.size());
  Shape merged = b.getShape(old);
  Targets targets(b, arrange(positions, varying, tableAxis), axis, sharedAxes,
                  merged);
  if (isValid)
    targets.reportStrays();
  Value result =
      write.update.combiner.empty()
          ? targets.replace(old, updates)
          : targets.combine(*getBuiltIn(write.update.combiner), old, updates);
  return b.permute(b.reshape(result, b.getShape(grouped)),
                   invertPermutationVector(order));
}

Results importer::scatterWith(Domain &domain, Value destination, Write write,
                              Block &body, ValueRange arguments, Value old) {
  Results value = domain.inlineBody(body, arguments);
  if (failed(value))
    return failure();
  if (value->size() != 1 || value->front().getType() != old.getType())
    return domain.importer.refuse(kIsMalformed);
  FailureOr<Accumulation> update = matchUpdate(domain, value->front(), old);
  if (failed(update))
    return failure();
  write.update = *update;
  return Values{scatter(domain, destination, write)};
}

//===----------------------------------------------------------------------===//
// Loops that write
//===----------------------------------------------------------------------===//

Results importer::convertWritingLoops(Importer &importer, Operation *op) {
  Values counters, versions;
  Shape extents;
  Operation *inner = op;
  Block *block = nullptr;
  while (auto loop = dyn_cast_if_present<scf::ForOp>(inner)) {
    if (loop.getNumResults() != 1 || !isZeroInteger(loop.getLowerBound()) ||
        !isOneInteger(loop.getStep()) ||
        !loop.getInductionVar().getType().isIndex() ||
        !cast<scf::ForOp>(op).isDefinedOutsideOfLoop(loop.getUpperBound()) ||
        (block && (block->getOperations().size() != 2 ||
                   loop.getInitArgs()[0] != versions.back())))
      return failure();
    extents.push_back(importer.b.getSize(loop.getUpperBound()));
    counters.push_back(loop.getInductionVar());
    versions.push_back(loop.getRegionIterArg(0));
    block = loop.getBody();
    inner = loop.getYieldedValues()[0].getDefiningOp();
  }
  auto branch = dyn_cast_if_present<scf::IfOp>(inner);
  if (branch && (branch.getNumResults() != 1 ||
                 branch.elseBlock()->getOperations().size() != 1 ||
                 branch.elseYield().getOperand(0) != versions.back()))
    return failure();
  auto insert = dyn_cast_if_present<tensor::InsertOp>(
      branch ? branch.thenYield().getOperand(0).getDefiningOp() : inner);
  Value destination = cast<scf::ForOp>(op).getInitArgs()[0];
  if (!insert || insert.getDest() != versions.back() ||
      !isSupportedType(destination.getType()) || extents.size() > kMaxRank ||
      !llvm::all_of(extents, fuser::isNonNegative))
    return failure();

  // A step may read only the element that it replaces.
  SmallVector<tensor::ExtractOp> reads;
  for (Value version : versions)
    for (Operation *user : version.getUsers())
      if (auto read = dyn_cast<tensor::ExtractOp>(user))
        reads.push_back(read);
  if (reads.size() > 1 ||
      (!reads.empty() && (reads[0].getTensor() != versions.back() ||
                          reads[0].getIndices() != insert.getIndices())))
    return failure();

  Domain domain(importer, extents);
  LaneBuilder &s = domain.scalars;
  IRMapping mapping;
  mapping.map(counters, domain.getIndices());
  for (Value version : versions)
    mapping.map(version, destination);
  auto copy = [&](Block &from) {
    for (Operation &step : from.without_terminator())
      if (&step != inner && &step != insert)
        s.clone(step, mapping);
  };
  copy(*block);
  Write write;
  if (branch) {
    write.mask = mapping.lookupOrDefault(branch.getCondition());
    OpBuilder::InsertionGuard guard(s);
    s.setInsertionPointToStart(
        scf::IfOp::create(s, write.mask, /*withElseRegion=*/false).thenBlock());
    copy(*branch.thenBlock());
  }
  for (Value index : insert.getIndices())
    write.indices.push_back(mapping.lookupOrDefault(index));
  write.update = {"", mapping.lookupOrDefault(insert.getScalar())};
  if (failed(domain.verify()))
    return failure();
  if (!reads.empty()) {
    Value old = mapping.lookup(reads[0].getResult());
    FailureOr<Accumulation> update =
        matchUpdate(domain, write.update.term, old);
    if (failed(update) || !old.hasOneUse() || update->combiner.empty())
      return failure();
    write.update = *update;
  }
  return Values{scatter(domain, importer.resolve(destination), write)};
}
