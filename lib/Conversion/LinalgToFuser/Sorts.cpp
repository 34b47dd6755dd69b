//===- Sorts.cpp - Finds the keys in a sort's comparator ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A producer sorts by a comparator, and a kernel by keys. A comparator has a
// key if it applies one function to both of its sides, and compares the
// results.
//
//===----------------------------------------------------------------------===//

#include "Domain.h"

#include "fuser/Dialect/FuserOrderOps.h"

#include "mlir/IR/Matchers.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::fuser;
using namespace mlir::fuser::importer;

namespace {
class KeyFinder {
public:
  /// `elements` holds the left and the right one of each tensor in turn.
  explicit KeyFinder(ValueRange elements) : elements(elements) {}

  /// Appends the keys, the first in rank first, as comparisons of left and
  /// right.
  LogicalResult find(Value precedes, SmallVectorImpl<Comparison> &keys);

private:
  /// Whether `right` is computed from the right elements as `left` is from the
  /// left ones.
  bool mirrors(Value left, Value right);

  ValueRange elements;
  DenseSet<std::pair<Value, Value>> mirrored;
};
} // namespace

bool KeyFinder::mirrors(Value left, Value right) {
  for (size_t i = 0; i < elements.size(); ++i)
    if (elements[i] == left || elements[i] == right)
      return i % 2 == 0 && elements[i] == left && elements[i + 1] == right;
  Operation *op = left.getDefiningOp(), *other = right.getDefiningOp();
  if (mirrored.contains({left, right}) ||
      (left == right && left.getParentBlock() != elements[0].getParentBlock()))
    return true;
  if (!op || !other || op->getNumResults() != 1 || op->getNumRegions() ||
      op->getName() != other->getName() || left.getType() != right.getType() ||
      op->getAttrDictionary() != other->getAttrDictionary() ||
      !llvm::equal(op->getOperands(), other->getOperands(),
                   [&](Value x, Value y) { return mirrors(x, y); }))
    return false;
  mirrored.insert({left, right});
  return true;
}

LogicalResult KeyFinder::find(Value precedes,
                              SmallVectorImpl<Comparison> &keys) {
  // With several keys it is `a < b || (a == b && rest)`.
  auto either = precedes.getDefiningOp<arith::OrIOp>();
  std::optional<Comparison> key =
      matchComparison(either ? either.getLhs() : precedes);
  if (key && !mirrors(key->lhs, key->rhs))
    key = key->mirror();
  if (!key || !mirrors(key->lhs, key->rhs))
    return failure();
  keys.push_back(*key);
  if (!either)
    return success();
  auto tie = either.getRhs().getDefiningOp<arith::AndIOp>();
  auto sides = tie ? matchEquality(tie.getLhs()) : std::nullopt;
  if (!sides || !key->isStrict || !mirrors(sides->first, key->rhs) ||
      !mirrors(key->lhs, sides->second))
    return failure();
  return find(tie.getRhs(), keys);
}

/// Turns a float's bits into an integer in IEEE's total order, or back.
static Value flipNegative(LaneBuilder &b, Value bits) {
  Value isNegative =
      b.compare(arith::CmpIPredicate::slt, bits, b.integer(bits.getType(), 0));
  Value top = b.constant(getIdentity(Combiner::Min, bits.getType()));
  return b.select(isNegative, b.apply<arith::SubIOp>(top, bits), bits);
}

Value importer::toTotalOrder(TensorBuilder &b, Value floats) {
  return b.map(floats, [](LaneBuilder &lanes, ValueRange x) {
    Type bits = lanes.getIntegerType(x[0].getType().getIntOrFloatBitWidth());
    return flipNegative(lanes, lanes.convert<arith::BitcastOp>(x[0], bits));
  });
}

Value importer::fromTotalOrder(TensorBuilder &b, Value integers, Type real) {
  return b.map(integers, [&](LaneBuilder &lanes, ValueRange x) {
    return lanes.convert<arith::BitcastOp>(flipNegative(lanes, x[0]), real);
  });
}

/// The float of which the key is the `flipNegative`, or null.
static Value matchTotalOrder(Comparison key) {
  auto choice = key.lhs.getDefiningOp<arith::SelectOp>();
  auto bits = choice ? choice.getFalseValue().getDefiningOp<arith::BitcastOp>()
                     : nullptr;
  if (!bits || key.isUnsigned || !isa<FloatType>(bits.getIn().getType()))
    return {};
  auto isNegative = choice.getCondition().getDefiningOp<arith::CmpIOp>();
  auto flipped = choice.getTrueValue().getDefiningOp<arith::SubIOp>();
  APInt top;
  if (!isNegative || isNegative.getPredicate() != arith::CmpIPredicate::slt ||
      isNegative.getLhs() != bits ||
      !matchPattern(isNegative.getRhs(), m_Zero()) || !flipped ||
      flipped.getRhs() != bits ||
      !matchPattern(flipped.getLhs(), m_ConstantInt(&top)) ||
      !top.isMaxSignedValue())
    return {};
  return bits.getIn();
}

/// The float of which `value` is a copy with one zero and one NaN, or null.
/// The total order of such copies is the order of `fuser.sort`.
static Value matchCanonical(Domain &domain, Value value) {
  auto outer = value.getDefiningOp<arith::SelectOp>();
  auto inner =
      outer ? outer.getFalseValue().getDefiningOp<arith::SelectOp>() : nullptr;
  if (!inner)
    return {};
  Value source = inner.getFalseValue();
  auto isZero = [&](Value scalar) {
    return matchPattern(domain.lift(scalar).value, m_PosZeroFloat());
  };
  auto sides = matchEquality(inner.getCondition());
  APFloat nan(0.0);
  if (matchNaNTest(outer.getCondition()) != source ||
      !matchPattern(domain.lift(outer.getTrueValue()).value,
                    m_ConstantFloat(&nan)) ||
      !nan.isNaN() || nan.isNegative() || !sides || sides->first != source ||
      !isZero(sides->second) || !isZero(inner.getTrueValue()))
    return {};
  return source;
}

static SortOp createSort(TensorBuilder &b, Value keys, Comparison order,
                         ValueRange payloads, int64_t axis, Type index) {
  return SortOp::create(b, keys.getType(), b.getType(b.getShape(keys), index),
                        payloads.getTypes(), keys, payloads, axis,
                        order.isGreater, order.isUnsigned, SortAlgorithmAttr());
}

Results importer::convertSort(Importer &importer, ValueRange operands,
                              int64_t axis, Block &comparator) {
  TensorBuilder &b = importer.b;
  if (axis < 0 || !llvm::all_equal(llvm::map_range(operands, getRank)))
    return importer.refuse(kIsMalformed);
  Values tensors = llvm::map_to_vector(
      operands, [&](Value tensor) { return importer.resolve(tensor); });
  Domain domain(importer, b.getShape(tensors[0]));
  Values elements;
  for (Value tensor : tensors)
    for (int side = 0; side < 2; ++side)
      elements.push_back(domain.extract(tensor, domain.getIndices()));
  Results precedes = domain.inlineBody(comparator, elements);
  if (failed(precedes))
    return failure();
  SmallVector<Comparison> keys;
  if (precedes->size() != 1 ||
      failed(KeyFinder(elements).find(precedes->front(), keys)))
    return importer.refuse("its comparator does not compare one function of "
                           "each side, or several in turn");
  for (Comparison &key : keys)
    if (Value real = matchTotalOrder(key))
      if (Value source = matchCanonical(domain, real))
        key.lhs = source;

  // The sorts are stable, so the last key goes first.
  if (keys.size() > 1) {
    for (Comparison key : keys)
      tensors.push_back(domain.generate(key.lhs));
    for (Comparison key : llvm::reverse(keys)) {
      Value by = tensors.pop_back_val();
      tensors = createSort(b, by, key, tensors, axis, b.getI64Type())
                    .getSortedPayloads();
    }
    return tensors;
  }

  // A sort gives its keys and its indices anyway. The rest are payloads.
  enum class Role : uint8_t { Key, Bits, Index, Payload };
  SmallVector<Role> roles;
  Values payloads;
  Type index = b.getI64Type();
  for (auto [number, tensor] : llvm::enumerate(tensors)) {
    Value element = elements[2 * number];
    Type type = element.getType();
    if (element == keys[0].lhs) {
      roles.push_back(Role::Key);
    } else if (element == matchTotalOrder(keys[0])) {
      roles.push_back(Role::Bits);
    } else if ((type.isInteger(32) || type.isInteger(64)) &&
               !llvm::is_contained(roles, Role::Index) &&
               domain.evaluate(element) == domain.variables[axis]) {
      roles.push_back(Role::Index);
      index = type;
    } else {
      roles.push_back(Role::Payload);
      payloads.push_back(tensor);
    }
  }
  SortOp sort = createSort(b, domain.generate(keys[0].lhs), keys[0], payloads,
                           axis, index);
  auto payload = sort.getSortedPayloads().begin();
  for (auto [tensor, role] : llvm::zip_equal(tensors, roles)) {
    if (role == Role::Bits)
      tensor =
          fromTotalOrder(b, sort.getValues(), getElementTypeOrSelf(tensor));
    else if (role == Role::Payload)
      tensor = *payload++;
    else
      tensor = sort.getResult(role == Role::Index);
  }
  return tensors;
}
