//===- TensorOps.cpp - Converts the ops of the tensor dialect -------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Domain.h"

#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::fuser;
using namespace mlir::fuser::importer;
using arith::CmpIPredicate;

/// A scalar at each place of `shape`.
static Value spread(Importer &importer, Value scalar, ArrayRef<Expr> shape) {
  return Domain(importer, shape).generate(scalar);
}

/// The sizes of a type, of which `dynamic` gives the open ones.
static Shape getSizes(TensorBuilder &b, ShapedType type, ValueRange dynamic) {
  return b.getSizes(getMixedValues(type.getShape(), dynamic, b));
}

/// `inside()` where the condition holds, else `outside`.
static Value choose(LaneBuilder &s, Value condition,
                    function_ref<Value()> inside, Value outside) {
  if (!condition)
    return inside();
  auto branch = scf::IfOp::create(s, outside.getType(), condition,
                                  /*withElseRegion=*/true);
  OpBuilder::InsertionGuard guard(s);
  s.setInsertionPointToStart(branch.thenBlock());
  scf::YieldOp::create(s, inside());
  s.setInsertionPointToStart(branch.elseBlock());
  scf::YieldOp::create(s, outside);
  return branch.getResult(0);
}

static Value toValue(LaneBuilder &s, OpFoldResult index) {
  std::optional<int64_t> constant = getConstantIntValue(index);
  return constant ? s.integer(s.getIndexType(), *constant)
                  : s.resize(cast<Value>(index), s.getIndexType());
}

//===----------------------------------------------------------------------===//
// Sources and scalars
//===----------------------------------------------------------------------===//

static FailureOr<Value> convert(Importer &importer, tensor::EmptyOp op) {
  TensorBuilder &b = importer.b;
  return b.full(b.constant(op.getType(), 0),
                getSizes(b, op.getType(), op.getDynamicSizes()));
}

static FailureOr<Value> convert(Importer &importer, tensor::SplatOp op) {
  return spread(importer, op.getInput(),
                getSizes(importer.b, op.getType(), op.getDynamicSizes()));
}

static FailureOr<Value> convert(Importer &importer, tensor::FromElementsOp op) {
  TensorBuilder &b = importer.b;
  Shape shape = getSizes(b, op.getType(), {});
  if (op.getElements().empty())
    return b.full(b.constant(op.getType(), 0), shape);
  Values pieces = llvm::map_to_vector(op.getElements(), [&](Value element) {
    return spread(importer, element, b.number(1));
  });
  return b.reshape(b.cat(pieces, 0), shape);
}

static FailureOr<Value> convert(Importer &importer, tensor::GenerateOp op) {
  Domain domain(importer,
                getSizes(importer.b, op.getType(), op.getDynamicExtents()));
  Results element =
      domain.inlineBody(op.getBody().front(), domain.getIndices());
  if (failed(element))
    return failure();
  return domain.generate(element->front());
}

static FailureOr<Value> convert(Importer &importer, tensor::DimOp op) {
  int64_t axis = op.getConstantIndex().value_or(-1);
  if (axis < 0 || axis >= op.getSource().getType().getRank())
    return importer.refuse("its axis is not a constant below the rank");
  return importer.b.materialize(
      importer.b.getShape(importer.resolve(op.getSource()))[axis]);
}

static FailureOr<Value> convert(Importer &importer, tensor::ExtractOp op) {
  return importer.readElement(op.getTensor(), op.getIndices());
}

//===----------------------------------------------------------------------===//
// Shapes
//===----------------------------------------------------------------------===//

static FailureOr<Value> convert(Importer &importer, tensor::CastOp op) {
  return importer.resolve(op.getSource());
}

static FailureOr<Value> convert(Importer &importer, tensor::BitcastOp op) {
  return importer.b.map(
      importer.resolve(op.getSource()), [&](LaneBuilder &b, ValueRange x) {
        return b.convert<arith::BitcastOp>(x[0], op.getType().getElementType());
      });
}

static FailureOr<Value> convert(Importer &importer, tensor::ExpandShapeOp op) {
  TensorBuilder &b = importer.b;
  Value source = importer.resolve(op.getSrc());
  Shape shape = b.getSizes(op.getMixedOutputShape());
  // A group's one long axis is the source's, however its size is written.
  for (auto [group, extent] :
       llvm::zip(op.getReassociationIndices(), b.getShape(source))) {
    auto longer = llvm::filter_to_vector(
        group, [&](int64_t axis) { return !shape[axis].is(1); });
    if (longer.size() == 1 && !shape[longer[0]].getConstant())
      shape[longer[0]] = extent;
  }
  return b.reshape(source, shape);
}

static FailureOr<Value> convert(Importer &importer,
                                tensor::CollapseShapeOp op) {
  TensorBuilder &b = importer.b;
  Value source = importer.resolve(op.getSrc());
  Shape from = b.getShape(source), to;
  for (const ReassociationIndices &group : op.getReassociationIndices())
    to.push_back(b.multiply(ArrayRef(from).slice(group.front(), group.size())));
  return b.reshape(source, to);
}

static FailureOr<Value> convert(Importer &importer, tensor::ReshapeOp op) {
  return importer.b.reshape(importer.resolve(op.getSource()),
                            importer.readSizes(op.getShape()));
}

static FailureOr<Value> convert(Importer &importer, tensor::ConcatOp op) {
  return importer.b.cat(
      llvm::map_to_vector(op.getInputs(),
                          [&](Value piece) { return importer.resolve(piece); }),
      op.getDim());
}

static FailureOr<Value> convert(Importer &importer, tensor::PadOp op) {
  TensorBuilder &b = importer.b;
  Value source = importer.resolve(op.getSource());
  Shape lows = b.getSizes(op.getMixedLowPad());
  Shape highs = b.getSizes(op.getMixedHighPad());
  Shape shape = b.getShape(source);
  for (auto [size, low, high] : llvm::zip_equal(shape, lows, highs))
    size = low + size + high;
  Domain domain(importer, shape);
  Results border =
      domain.inlineBody(op.getRegion().front(), domain.getIndices());
  if (failed(border))
    return failure();
  if (Value element = domain.liftResult(border->front()).value;
      !isTensor(element)) {
    for (auto [axis, low, high] : llvm::enumerate(lows, highs))
      source = b.pad(source, axis, low, high, element);
    return source;
  }

  LaneBuilder &s = domain.scalars;
  Values indices;
  Value isInside;
  for (auto [index, low, size] :
       llvm::zip_equal(domain.getIndices(), lows, b.getShape(source))) {
    indices.push_back(s.apply<arith::SubIOp>(index, b.materialize(low)));
    isInside = s.both(isInside, s.compare(CmpIPredicate::ult, indices.back(),
                                          b.materialize(size)));
  }
  return domain.generate(choose(
      s, isInside, [&] { return domain.extract(op.getSource(), indices); },
      border->front()));
}

//===----------------------------------------------------------------------===//
// Slices
//===----------------------------------------------------------------------===//

/// The steps of a slice, if they are constant and the host has the offsets.
static std::optional<SmallVector<int64_t>>
getPlainSteps(Importer &importer, ArrayRef<OpFoldResult> offsets,
              ArrayRef<OpFoldResult> steps) {
  SmallVector<int64_t> plain;
  for (auto [offset, step] : llvm::zip_equal(offsets, steps)) {
    plain.push_back(importer.b.getSize(step).getConstant().value_or(0));
    if (!plain.back() ||
        (isa<Value>(offset) && importer.isOnDevice(cast<Value>(offset))))
      return std::nullopt;
  }
  return plain;
}

Value importer::extractSlice(Importer &importer, Value source,
                             ArrayRef<OpFoldResult> offsets,
                             ArrayRef<Expr> sizes,
                             ArrayRef<OpFoldResult> steps) {
  TensorBuilder &b = importer.b;
  if (auto plain = getPlainSteps(importer, offsets, steps)) {
    for (auto [axis, offset, size, step] :
         llvm::enumerate(b.getSizes(offsets), sizes, *plain))
      source = b.slice(source, axis, offset, size, step);
    return source;
  }
  Domain domain(importer, sizes);
  LaneBuilder &s = domain.scalars;
  Values indices;
  for (auto [index, offset, step] :
       llvm::zip_equal(domain.getIndices(), offsets, steps)) {
    Value distance = s.apply<arith::MulIOp>(index, toValue(s, step));
    indices.push_back(s.apply<arith::AddIOp>(distance, toValue(s, offset)));
  }
  return domain.generate(domain.extract(source, indices));
}

Value importer::insertSlice(Importer &importer, Value part, Value whole,
                            ArrayRef<OpFoldResult> offsets,
                            ArrayRef<OpFoldResult> steps) {
  TensorBuilder &b = importer.b;
  if (auto plain = getPlainSteps(importer, offsets, steps);
      plain && llvm::all_of(*plain, [](int64_t step) { return step > 0; }))
    return b.insert(part, whole, b.getSizes(offsets), *plain);

  // Each element of the result looks for the one that replaces it.
  Domain domain(importer, b.getShape(whole));
  LaneBuilder &s = domain.scalars;
  Values indices;
  Value isInside;
  for (auto [index, offset, step, size] :
       llvm::zip_equal(domain.getIndices(), offsets, steps, b.getShape(part))) {
    Value place = s.apply<arith::SubIOp>(index, toValue(s, offset));
    if (!isOneInteger(step)) {
      Value rest = s.apply<arith::RemSIOp>(place, toValue(s, step));
      isInside = s.both(isInside, s.compare(CmpIPredicate::eq, rest,
                                            s.integer(rest.getType(), 0)));
      place = s.apply<arith::DivSIOp>(place, toValue(s, step));
    }
    isInside = s.both(
        isInside, s.compare(CmpIPredicate::ult, place, b.materialize(size)));
    indices.push_back(size.is(1) ? s.integer(place.getType(), 0) : place);
  }
  return domain.generate(choose(
      s, isInside, [&] { return domain.extract(part, indices); },
      domain.extract(whole, domain.getIndices())));
}

static SmallVector<int64_t> toAxes(const llvm::SmallBitVector &set) {
  return llvm::to_vector_of<int64_t>(set.set_bits());
}

static FailureOr<Value> convert(Importer &importer, tensor::ExtractSliceOp op) {
  Value part = extractSlice(
      importer, importer.resolve(op.getSource()), op.getMixedOffsets(),
      importer.b.getSizes(op.getMixedSizes()), op.getMixedStrides());
  return importer.b.squeeze(part, toAxes(op.getDroppedDims()));
}

static FailureOr<Value> convert(Importer &importer, tensor::InsertSliceOp op) {
  TensorBuilder &b = importer.b;
  Value whole = importer.resolve(op.getDest());
  Value part = b.broadcast(importer.resolve(op.getSource()),
                           toAxes(op.getDroppedDims()));
  for (auto [found, wanted] :
       llvm::zip_equal(b.getShape(part), b.getSizes(op.getMixedSizes())))
    b.check(found, Relation::Equal, wanted,
            "sizes do not match: tensor.insert_slice puts {0} elements in "
            "place of {1}");
  return insertSlice(importer, part, whole, op.getMixedOffsets(),
                     op.getMixedStrides());
}

static FailureOr<Value> convert(Importer &importer, tensor::InsertOp op) {
  if (!importer.takesAll)
    return importer.refuse("a kernel would copy the tensor for one element, "
                           "and the option 'contractions' is off");
  Domain domain(importer, {});
  return scatter(domain, importer.resolve(op.getDest()),
                 {op.getIndices(), {"", op.getScalar()}, Value()});
}

Results importer::convertTensorOp(Importer &importer, Operation *op) {
  FailureOr<Value> value =
      TypeSwitch<Operation *, FailureOr<Value>>(op)
          .Case<tensor::BitcastOp, tensor::CastOp, tensor::CollapseShapeOp,
                tensor::ConcatOp, tensor::DimOp, tensor::EmptyOp,
                tensor::ExpandShapeOp, tensor::ExtractOp,
                tensor::ExtractSliceOp, tensor::FromElementsOp,
                tensor::GenerateOp, tensor::InsertOp, tensor::InsertSliceOp,
                tensor::PadOp, tensor::ReshapeOp, tensor::SplatOp>(
              [&](auto known) { return convert(importer, known); })
          .Default([](Operation *) { return failure(); });
  return toResults(value);
}

//===----------------------------------------------------------------------===//
// The ops of other dialects that come with these
//===----------------------------------------------------------------------===//

Results importer::convertElementwiseOp(Importer &importer, Operation *op) {
  TensorBuilder &b = importer.b;
  Value first = importer.resolve(*llvm::find_if(op->getOperands(), isTensor));
  for (Value operand : llvm::make_filter_range(op->getOperands(), isTensor))
    for (auto [wanted, found] : llvm::zip_equal(
             b.getShape(first), b.getShape(importer.resolve(operand))))
      b.check(wanted, Relation::Equal, found,
              "sizes do not match: the operands of " +
                  op->getName().getStringRef() + " have extents {0} and {1}");
  Domain domain(importer, b.getShape(first));
  Values elements = llvm::map_to_vector(op->getOperands(), [&](Value operand) {
    return domain.extract(operand, domain.getIndices());
  });
  Operation *scalar = domain.scalars.clone(*op);
  scalar->setOperands(elements);
  for (Value result : scalar->getResults())
    result.setType(getElementTypeOrSelf(result));
  return llvm::map_to_vector(scalar->getResults(), [&](Value result) {
    return domain.generate(result);
  });
}

/// A relation between sizes is a fact that size analysis can use.
void importer::convertAssertion(TensorBuilder &b, Value condition,
                                StringRef message) {
  if (auto both = condition.getDefiningOp<arith::AndIOp>()) {
    convertAssertion(b, both.getLhs(), message);
    return convertAssertion(b, both.getRhs(), message);
  }
  if (b.getSize(condition).is(-1))
    return;
  if (auto sides = matchEquality(condition);
      sides && sides->first.getType().isIntOrIndex()) {
    Expr lhs = b.getSize(sides->first);
    return b.check(lhs, Relation::Equal, b.getSize(sides->second),
                   message + (message.contains("{0}") ? "" : ": {0} and {1}"));
  }
  std::optional<Comparison> test = matchComparison(condition);
  if (!test || !test->lhs.getType().isIntOrIndex() || test->isUnsigned)
    return b.check(b.getSize(condition), Relation::Equal, b.number(-1),
                   message);
  Expr lhs = b.getSize(test->lhs), rhs = b.getSize(test->rhs);
  if (test->isGreater)
    b.check(rhs + test->isStrict, Relation::AtMost, lhs,
            formatCheckMessage(message, "{1}", "{0}"));
  else
    b.check(lhs, Relation::AtMost, rhs - test->isStrict, message);
}
