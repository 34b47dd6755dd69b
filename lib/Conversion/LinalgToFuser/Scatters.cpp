//===- Scatters.cpp - Converts writes at computed places ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Domain.h"

#include "fuser/Builders/Ops.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/StringSwitch.h"

using namespace mlir;
using namespace mlir::fuser;
using namespace mlir::fuser::importer;
using arith::CmpIPredicate;

/// The builders' name for the combiner that is this arith op, or nothing.
static std::optional<StringRef> getReduction(StringRef combiner, Type element) {
  llvm::StringSwitch<std::optional<StringRef>> name(combiner);
  name.Case("", "").Case("arith.maxui", "amax").Case("arith.minui", "amin");
  if (element.isInteger(1))
    return name.Case("arith.ori", "amax")
        .Cases({"arith.andi", "arith.muli"}, "amin")
        .Default(std::nullopt);
  return name.Cases({"arith.addf", "arith.addi"}, "sum")
      .Cases({"arith.mulf", "arith.muli"}, "prod")
      .Cases({"arith.maximumf", "arith.maxsi"}, "amax")
      .Cases({"arith.minimumf", "arith.minsi"}, "amin")
      .Default(std::nullopt);
}

/// How `result` follows from an element's `old` value.
static FailureOr<Accumulation> matchUpdate(Domain &domain, Value result,
                                           Value old) {
  if (!domain.dependsOn(result, old))
    return Accumulation{"", result};
  std::optional<Accumulation> update =
      domain.matchAccumulation(result, old, old);
  if (!update || !getReduction(update->combiner, old.getType()))
    return domain.importer.refuse(
        "it combines its updates by no sum, product or extremum");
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

FailureOr<Value> importer::scatter(Domain &domain, Value destination,
                                   Write write) {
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
  position = s.select(isValid, position, s.integer(position.getType(), -1));

  Labels inOrder = llvm::filter_to_vector(
      llvm::seq<int64_t>(domain.extents.size()),
      [&](int64_t loop) { return !llvm::is_contained(carried, loop); });
  auto arrange = [&](Lifted lifted, Labels labels, int64_t at) {
    labels.insert(labels.begin() + at, inOrder.begin(), inOrder.end());
    return b.merge(domain.arrange(lifted, labels), at, inOrder.size());
  };
  Value updates = arrange(domain.liftResult(write.update.term), carried, axis);
  Lifted positions = domain.lift(position);
  Lifted mask = write.mask ? domain.lift(write.mask) : positions;
  Labels varying;
  SmallVector<int64_t> sharedAxes;
  int64_t tableAxis = 0;
  for (auto [number, loop] : llvm::enumerate(carried)) {
    bool isBefore = int64_t(number) < axis;
    if ((positions.loops | mask.loops) & only(loop)) {
      varying.push_back(loop);
      tableAxis += isBefore;
    } else {
      sharedAxes.push_back(number + !isBefore);
    }
  }
  order.insert(order.begin() + axis, indexed.begin(), indexed.end());
  Value grouped = b.permute(destination, order);
  Value old = b.merge(grouped, axis, indexed.size());

  build::FusionBuilder builder(b.getLoc(), b);
  auto wrapTable = [&](Lifted table) -> build::Tensor {
    Value list = arrange(table, varying, tableAxis);
    return builder.wrap(varying.empty() ? list : b.broadcast(list, sharedAxes));
  };
  Type element = getElementTypeOrSelf(old);
  StringRef combiner = write.update.combiner;
  build::DataType type = getDataType(element, combiner.ends_with("ui"));
  build::Tensor index = wrapTable(positions), before = builder.wrap(old, type);
  auto wanted = write.mask ? std::optional(wrapTable(mask)) : std::nullopt;
  Value result = build::update(before, axis, index, builder.wrap(updates, type),
                               *getReduction(combiner, element), wanted)
                     .getValue();
  if (llvm::Error error = builder.takeError())
    return domain.importer.refuse(toString(std::move(error)));
  result = b.castTo(result, element);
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
  return toResults(scatter(domain, destination, write));
}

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
  if (!insert || insert.getDest() != versions.back() || !insert->hasOneUse() ||
      !inner->hasOneUse() || !isSupportedType(destination.getType()) ||
      extents.size() > kMaxRank || !llvm::all_of(extents, fuser::isNonNegative))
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
  return toResults(scatter(domain, importer.resolve(destination), write));
}
