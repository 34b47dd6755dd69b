// The ops that compute each element alone: maps, sources and gathers.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "OpSupport.h"
#include "fuser/Dialect/FuserOps.h"
#include "fuser/Dialect/Philox.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::fuser;

static bool isTensor(Value value) { return isa<TensorType>(value.getType()); }

//===----------------------------------------------------------------------===//
// MapOp
//===----------------------------------------------------------------------===//

static SmallVector<Type> getElementTypes(ValueRange values) {
  return llvm::map_to_vector(
      values, [](Value value) { return getElementTypeOrSelf(value); });
}

LogicalResult MapOp::verify() {
  auto first = llvm::find_if(getInputs(), isTensor);
  if (first == getInputs().end() || getOutputs().empty())
    return emitOpError("needs a tensor operand and a result");
  for (auto [number, input] : llvm::enumerate(getInputs()))
    if (isTensor(input) && failed(verifyShape(*this, "operand " + Twine(number),
                                              input, getStaticShape(*first))))
      return failure();
  for (Value output : getOutputs())
    if (failed(
            verifyShape(*this, "the result", output, getStaticShape(*first))))
      return failure();
  return success();
}

LogicalResult MapOp::verifyRegions() {
  return verifyScalarBody(*this, getBody(), getElementTypes(getInputs()),
                          getElementTypes(getOutputs()));
}

SmallVector<Value> MapOp::buildElements(ElementBuilder &builder) {
  SmallVector<Value> elements;
  for (unsigned operand : llvm::seq(getNumOperands()))
    elements.push_back(builder.read(operand));
  return builder.lanes.inlineBody(getBody().front(), elements);
}

MapOp fuser::createMap(
    OpBuilder &builder, Location loc, ValueRange inputs,
    function_ref<SmallVector<Value>(LaneBuilder &, ValueRange)> buildBody) {
  auto body = std::make_unique<Block>();
  for (Type type : getElementTypes(inputs))
    body->addArgument(type, loc);
  LaneBuilder inner(loc, builder.getContext());
  inner.setInsertionPointToEnd(body.get());
  SmallVector<Value> yielded = buildBody(inner, body->getArguments());
  YieldOp::create(inner, yielded);

  auto shape = cast<ShapedType>((*llvm::find_if(inputs, isTensor)).getType());
  auto types = llvm::map_to_vector(
      yielded, [&](Value value) { return shape.clone(value.getType()); });
  auto map = MapOp::create(
      builder, loc, SmallVector<Type>(types.begin(), types.end()), inputs);
  map.getBody().push_back(body.release());
  return map;
}

SmallVector<Value> PrintOp::buildElements(ElementBuilder &builder) {
  Value element = builder.read(0);
  builder.print(getLabel(), element);
  return {element};
}

LogicalResult AssertOp::verify() {
  ArrayRef<int64_t> shape = getStaticShape(getSource());
  if (failed(verifyShape(*this, "the condition", getCondition(), shape)))
    return failure();
  return verifyShape(*this, "the result", getResult(), shape);
}

SmallVector<Value> AssertOp::buildElements(ElementBuilder &builder) {
  builder.require(builder.read(1), getMessage());
  return {builder.read(0)};
}

//===----------------------------------------------------------------------===//
// Sources
//===----------------------------------------------------------------------===//

template <typename Op>
static LogicalResult verifySource(Op op) {
  if (failed(verifyMixedList(op, "sizes", op.getStaticSizes(), op.getSizes(),
                             getRank(op.getResult()))))
    return failure();
  return verifyShape(op, "the result", op.getResult(), op.getStaticSizes());
}

static void checkShape(TensorOpInterface op, SizeChecker &checker) {
  for (auto [axis, extent] : llvm::enumerate(op.getDomain(checker.sizes)))
    checker.checkNonNegative(extent, "axis " + Twine(axis) +
                                         " has the negative extent {1}");
}

LogicalResult FullOp::verify() { return verifySource(*this); }
void FullOp::addSizeChecks(SizeChecker &checker) { checkShape(*this, checker); }
SmallVector<Expr> FullOp::getDomain(const Sizes &sizes) {
  return getMixed(sizes, getStaticSizes(), getSizes());
}

LogicalResult IotaOp::verify() {
  return success(
      succeeded(verifySource(*this)) &&
      succeeded(verifyAxes(*this, getAxisAttr().getInt(), getRank(*this))));
}
void IotaOp::addSizeChecks(SizeChecker &checker) { checkShape(*this, checker); }
SmallVector<Expr> IotaOp::getDomain(const Sizes &sizes) {
  return getMixed(sizes, getStaticSizes(), getSizes());
}
SmallVector<Value> IotaOp::buildElements(ElementBuilder &builder) {
  return {
      builder.getIndex(builder.point[getAxis()], getType().getElementType())};
}

LogicalResult RandomOp::verify() { return verifySource(*this); }
void RandomOp::addSizeChecks(SizeChecker &checker) {
  checkShape(*this, checker);
}
SmallVector<Expr> RandomOp::getDomain(const Sizes &sizes) {
  return getMixed(sizes, getStaticSizes(), getSizes());
}

/// The low and the high word of a 64-bit integer.
static std::array<Value, 2> splitWords(LaneBuilder &b, Value value) {
  Value high = b.apply<arith::ShRUIOp>(value, b.integer(value.getType(), 32));
  return {b.resize(value, b.getI32Type()), b.resize(high, b.getI32Type())};
}

std::array<Value, kPhiloxWords>
fuser::buildPhilox(LaneBuilder &b, Value seed, Value offset, Value position) {
  constexpr int kRounds = 10;
  constexpr std::array<int64_t, 2> kMultipliers = {0xD2511F53, 0xCD9E8D57};
  constexpr std::array<int64_t, 2> kKeySteps = {0x9E3779B9, 0xBB67AE85};

  std::array<Value, 2> key = splitWords(b, seed);
  std::array<Value, 2> low = splitWords(b, offset);
  std::array<Value, 2> high = splitWords(b, position);
  std::array<Value, 4> words = {low[0], low[1], high[0], high[1]};
  auto multiply = [&](Value word, int64_t multiplier) {
    Value wide = b.convert<arith::ExtUIOp>(word, b.getI64Type());
    return splitWords(
        b, b.apply<arith::MulIOp>(wide, b.integer(b.getI64Type(), multiplier)));
  };
  auto mix = [&](Value x, Value y, Value z) {
    return b.apply<arith::XOrIOp>(x, b.apply<arith::XOrIOp>(y, z));
  };
  for (int round = 0; round < kRounds; ++round) {
    auto [low0, high0] = multiply(words[0], kMultipliers[0]);
    auto [low2, high2] = multiply(words[2], kMultipliers[1]);
    words = {mix(high2, words[1], key[0]), low2, mix(high0, words[3], key[1]),
             low0};
    for (auto [word, step] : llvm::zip_equal(key, kKeySteps))
      word = b.apply<arith::AddIOp>(word, b.integer(b.getI32Type(), step));
  }
  return words;
}

Value fuser::selectWord(LaneBuilder &b, ArrayRef<Value> words, Value which) {
  Value result = words[0];
  for (int i = 1; i < kPhiloxWords; ++i)
    result = b.select(b.compare(arith::CmpIPredicate::eq, which,
                                b.integer(which.getType(), i)),
                      words[i], result);
  return result;
}

SmallVector<Value> RandomOp::buildElements(ElementBuilder &builder) {
  LaneBuilder &b = builder.lanes;
  ExprContext &context = builder.sizes.getContext();
  Expr position = builder.point.empty()
                      ? context.getConstant(0)
                      : linearize(builder.point, getDomain(builder.sizes));
  auto [counter, word] =
      divide(position.withoutBounds(), context.getConstant(4));
  Value seed = builder.read(0);
  Value offset = builder.read(1);
  std::array<Value, 4> words =
      buildPhilox(b, seed, offset, builder.getIndex(counter, b.getI64Type()));
  return {selectWord(b, words, builder.getIndex(word, b.getI32Type()))};
}

//===----------------------------------------------------------------------===//
// GatherOp
//===----------------------------------------------------------------------===//

LogicalResult GatherOp::verify() {
  if (failed(verifyAxes(*this, getAxisAttr().getInt(), getRank(getIndices()))))
    return failure();
  SmallVector<int64_t> shape(getStaticShape(getIndices()));
  if (failed(verifyShape(*this, "the result", getResult(), shape)))
    return failure();
  shape[getAxis()] = ShapedType::kDynamic;
  return verifyShape(*this, "the source", getSource(), shape);
}

SmallVector<int64_t> GatherOp::getAxisMap(unsigned operand,
                                          const Sizes & /*sizes*/) {
  if (operand == getSourceMutable().getOperandNumber())
    return getMapWithout(getSource(), getAxisAttr().getInt());
  return detail::getIdentityMap(getIndices());
}

Access GatherOp::getAccess(unsigned operand, ArrayRef<Expr> index,
                           const Sizes &sizes) {
  return getDataAccess(*this, operand, getAxisAttr().getInt(), index, sizes);
}

SmallVector<Value> GatherOp::buildElements(ElementBuilder &builder) {
  return {builder.readAt(0, getAxisAttr().getInt(), builder.read(1))};
}
