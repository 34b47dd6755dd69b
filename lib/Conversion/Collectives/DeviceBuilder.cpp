// Device code as C++ expressions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "DeviceBuilder.h"

#include "fuser/Dialect/FuserLoopOps.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/TypeUtilities.h"

namespace mlir::fuser {

//===----------------------------------------------------------------------===//
// Values
//===----------------------------------------------------------------------===//

Val Val::like(int64_t constant) const {
  if (getType().isIndex())
    return builder->make<arith::ConstantIndexOp>(constant);
  return builder->integer(getWidth(), constant);
}

Val Val::resize(unsigned width) const {
  if (width == getWidth())
    return *this;
  Type type = builder->getIntegerType(width);
  return width < getWidth() ? builder->make<arith::TruncIOp>(type, value)
                            : builder->make<arith::ExtUIOp>(type, value);
}

Val Val::bitcast(Type type) const {
  return type == getType() ? *this
                           : builder->make<arith::BitcastOp>(type, value);
}

Vals Val::getLanes() const {
  auto type = dyn_cast<VectorType>(getType());
  if (!type)
    return {*this};
  return llvm::map_to_vector(llvm::seq(type.getNumElements()), [&](int64_t i) {
    return builder->make<vector::ExtractOp>(value, i);
  });
}

template <typename Op, typename... Attributes>
static Val apply(Val lhs, Operand operand, Attributes... attributes) {
  Val rhs = operand.beside(lhs);
  if (lhs.getType() != rhs.getType()) {
    unsigned width = std::max(lhs.getWidth(), rhs.getWidth());
    lhs = lhs.resize(width);
    rhs = rhs.resize(width);
  }
  return lhs.getBuilder().make<Op>(attributes..., Value(lhs), Value(rhs));
}

static Val compare(arith::CmpIPredicate predicate, Val lhs, Operand rhs) {
  return apply<arith::CmpIOp>(lhs, rhs, predicate);
}

using namespace arith;
Val operator+(Val lhs, Operand rhs) { return apply<AddIOp>(lhs, rhs); }
Val operator-(Val lhs, Operand rhs) { return apply<SubIOp>(lhs, rhs); }
Val operator*(Val lhs, Operand rhs) { return apply<MulIOp>(lhs, rhs); }
Val operator/(Val lhs, Operand rhs) { return apply<DivUIOp>(lhs, rhs); }
Val operator%(Val lhs, Operand rhs) { return apply<RemUIOp>(lhs, rhs); }
Val operator&(Val lhs, Operand rhs) { return apply<AndIOp>(lhs, rhs); }
Val operator|(Val lhs, Operand rhs) { return apply<OrIOp>(lhs, rhs); }
Val operator^(Val lhs, Operand rhs) { return apply<XOrIOp>(lhs, rhs); }
Val operator<<(Val lhs, Operand rhs) { return apply<ShLIOp>(lhs, rhs); }
Val operator>>(Val lhs, Operand rhs) { return apply<ShRUIOp>(lhs, rhs); }
Val umin(Val lhs, Operand rhs) { return apply<MinUIOp>(lhs, rhs); }
Val umax(Val lhs, Operand rhs) { return apply<MaxUIOp>(lhs, rhs); }
Val operator~(Val value) { return value ^ -1; }

Val operator==(Val lhs, Operand rhs) {
  return compare(CmpIPredicate::eq, lhs, rhs);
}
Val operator!=(Val lhs, Operand rhs) {
  return compare(CmpIPredicate::ne, lhs, rhs);
}
Val operator<(Val lhs, Operand rhs) {
  return compare(CmpIPredicate::ult, lhs, rhs);
}
Val operator<=(Val lhs, Operand rhs) {
  return compare(CmpIPredicate::ule, lhs, rhs);
}
Val operator>(Val lhs, Operand rhs) {
  return compare(CmpIPredicate::ugt, lhs, rhs);
}
Val operator>=(Val lhs, Operand rhs) {
  return compare(CmpIPredicate::uge, lhs, rhs);
}

Val divideUp(Val lhs, Operand rhs) {
  Val divisor = rhs.beside(lhs);
  return (lhs + (divisor - 1)) / divisor;
}

Val roundUp(Val lhs, Operand rhs) { return divideUp(lhs, rhs) * rhs; }

Val choose(Val condition, Val ifTrue, Operand ifFalse) {
  return condition.getBuilder().make<SelectOp>(Value(condition), Value(ifTrue),
                                               Value(ifFalse.beside(ifTrue)));
}

Vals choose(Val condition, ArrayRef<Val> ifTrue, ArrayRef<Val> ifFalse) {
  Vals chosen;
  for (auto [first, second] : llvm::zip_equal(ifTrue, ifFalse))
    chosen.push_back(choose(condition, first, second));
  return chosen;
}

static unsigned getLaneWidth(Type type) {
  return getElementTypeOrSelf(type).getIntOrFloatBitWidth();
}

Vals packWords(ArrayRef<Val> values) {
  Vals words;
  for (Val value : values) {
    for (Val lane : value.getLanes()) {
      unsigned width = lane.getWidth();
      Val bits = lane.bitcast(lane.getBuilder().getIntegerType(width));
      for (unsigned low = 0; low < width; low += 32)
        words.push_back((bits >> low).resize(32));
    }
  }
  return words;
}

Vals unpackWords(ArrayRef<Val> words, TypeRange types) {
  DeviceBuilder &b = words.front().getBuilder();
  Vals values;
  for (Type type : types) {
    unsigned width = getLaneWidth(type);
    SmallVector<Value> lanes;
    for (int64_t lane = 0; lane < getLaneCount(type); ++lane) {
      // LLVM would turn a truncation to i1 into a load of a vector of bits,
      // which neither PTX nor the simulator has.
      Val word = words.consume_front();
      Val bits = width == 1 ? word != 0 : word.resize(width);
      for (unsigned low = 32; low < width; low += 32)
        bits = bits | (words.consume_front().resize(width) << low);
      lanes.push_back(bits.bitcast(getElementTypeOrSelf(type)));
    }
    values.push_back(isa<VectorType>(type)
                         ? b.make<vector::FromElementsOp>(type, lanes)
                         : b.wrap(lanes.front()));
  }
  return values;
}

int64_t countWords(TypeRange types) {
  int64_t words = 0;
  for (Type type : types)
    words += getLaneCount(type) * llvm::divideCeil(getLaneWidth(type), 32);
  return words;
}

SmallVector<Value> getValues(ArrayRef<Val> values) {
  return {values.begin(), values.end()};
}

SmallVector<Type> getTypes(ArrayRef<Val> values) {
  return llvm::map_to_vector(values, [](Val v) { return v.getType(); });
}

DeviceBuilder::DeviceBuilder(Operation *op)
    : ImplicitLocOpBuilder(op->getLoc(), op),
      launch(op->getParentOfType<gpu::LaunchOp>()) {}

Vals DeviceBuilder::wrapAll(ValueRange values) {
  return llvm::map_to_vector(values, [&](Value v) { return wrap(v); });
}

Val DeviceBuilder::constant(Type type, TypedAttr lane) {
  if (auto vector = dyn_cast<VectorType>(type))
    lane = DenseElementsAttr::get(vector, Attribute(lane));
  return wrap(ConstantOp::create(*this, lane));
}

Val DeviceBuilder::integer(unsigned width, int64_t value) {
  Type type = getIntegerType(width);
  APInt bits = APInt(64, value, /*isSigned=*/true).sextOrTrunc(width);
  return constant(type, getIntegerAttr(type, bits));
}

Val DeviceBuilder::fromIndex(Value index, unsigned width) {
  return make<IndexCastOp>(getIntegerType(width), index);
}

Val DeviceBuilder::join(ArrayRef<Val> lanes) {
  if (lanes.size() == 1)
    return lanes.front();
  return make<vector::FromElementsOp>(
      VectorType::get(int64_t(lanes.size()), lanes.front().getType()),
      getValues(lanes));
}

//===----------------------------------------------------------------------===//
// Control flow
//===----------------------------------------------------------------------===//

Vals DeviceBuilder::inlineRegion(Region &region, ArrayRef<Val> arguments) {
  IRMapping mapping;
  mapping.map(region.getArguments(), getValues(arguments));
  for (Operation &op : region.front().without_terminator())
    clone(op, mapping);
  return llvm::map_to_vector(
      region.front().getTerminator()->getOperands(),
      [&](Value value) { return wrap(mapping.lookupOrDefault(value)); });
}

void DeviceBuilder::ifThen(Val condition, function_ref<void()> body) {
  if (std::optional<int64_t> known = getConstantIntValue(Value(condition))) {
    if (*known)
      body();
    return;
  }
  auto op = scf::IfOp::create(*this, condition, /*withElseRegion=*/false);
  InsertionGuard guard(*this);
  setInsertionPoint(op.thenYield());
  body();
}

Vals DeviceBuilder::ifElse(Val condition, function_ref<Vals()> then,
                           function_ref<Vals()> otherwise) {
  if (std::optional<int64_t> known = getConstantIntValue(Value(condition)))
    return *known ? then() : otherwise();
  // The branches are built first, since they decide the result types.
  std::array<Region, 2> branches;
  SmallVector<Type> types;
  for (auto [region, body] : llvm::zip(branches, std::array{then, otherwise})) {
    InsertionGuard guard(*this);
    setInsertionPointToStart(&region.emplaceBlock());
    Vals results = body();
    types = getTypes(results);
    scf::YieldOp::create(*this, getValues(results));
  }
  auto op = scf::IfOp::create(*this, types, condition);
  op.getThenRegion().takeBody(branches[0]);
  op.getElseRegion().takeBody(branches[1]);
  return wrapAll(op.getResults());
}

Vals DeviceBuilder::ifElse(Val condition, function_ref<Vals()> then,
                           ArrayRef<Val> otherwise) {
  return ifElse(condition, then, [&] { return Vals(otherwise); });
}

SmallVector<Val *> Carried::getVariables() const {
  SmallVector<Val *> variables = single;
  if (list)
    llvm::append_range(variables, llvm::make_pointer_range(*list));
  return variables;
}

SmallVector<Value> Carried::read() const {
  return llvm::map_to_vector(getVariables(), [](Val *v) { return Value(*v); });
}

void Carried::assign(ValueRange values) const {
  for (auto [variable, value] : llvm::zip_equal(getVariables(), values))
    *variable = variable->getBuilder().wrap(value);
}

void DeviceBuilder::forRange(Val begin, Operand end, Operand step,
                             function_ref<void(Val)> body) {
  forRange(begin, end, step, {}, body);
}

void DeviceBuilder::forRange(Val begin, Operand end, Operand step,
                             const Carried &carried,
                             function_ref<void(Val)> body) {
  Val limit = end.beside(begin);
  unsigned width = std::max(begin.getWidth(), limit.getWidth());
  begin = begin.resize(width);
  limit = limit.resize(width);
  Val stride = step.beside(begin).resize(width);
  auto loop = scf::ForOp::create(
      *this, begin, limit, stride, carried.read(),
      [&](OpBuilder &, Location, Value index, ValueRange arguments) {
        carried.assign(arguments);
        body(wrap(index));
        scf::YieldOp::create(*this, carried.read());
      },
      /*unsignedCmp=*/true);
  carried.assign(loop.getResults());
}

void DeviceBuilder::whileDo(const Carried &carried,
                            function_ref<Val()> condition,
                            function_ref<void()> body) {
  SmallVector<Value> initial = carried.read();
  auto loop = scf::WhileOp::create(
      *this, ValueRange(initial).getTypes(), initial,
      [&](OpBuilder &, Location, ValueRange arguments) {
        carried.assign(arguments);
        Val again = condition();
        scf::ConditionOp::create(*this, again, carried.read());
      },
      [&](OpBuilder &, Location, ValueRange arguments) {
        carried.assign(arguments);
        body();
        scf::YieldOp::create(*this, carried.read());
      });
  carried.assign(loop.getResults());
}

void DeviceBuilder::doWhile(const Carried &carried, function_ref<Val()> body) {
  whileDo(carried, body, [] {});
}

//===----------------------------------------------------------------------===//
// Threads
//===----------------------------------------------------------------------===//

Val DeviceBuilder::getThread() {
  gpu::KernelDim3 ids = launch.getThreadIds();
  gpu::KernelDim3 sizes = launch.getBlockSizeOperandValues();
  Val thread = i32(0);
  for (auto [id, size] : {std::pair(ids.z, sizes.z), std::pair(ids.y, sizes.y),
                          std::pair(ids.x, sizes.x)})
    if (!isOneInteger(size))
      thread = thread * fromIndex(size) + fromIndex(id);
  return thread;
}

void DeviceBuilder::syncBlock() { gpu::BarrierOp::create(*this); }

void DeviceBuilder::syncWarp() { NVVM::SyncWarpOp::create(*this, i32(-1)); }

void DeviceBuilder::syncCluster() {
  NVVM::ClusterArriveOp::create(*this, UnitAttr());
  NVVM::ClusterWaitOp::create(*this, UnitAttr());
}

Vals DeviceBuilder::shuffle(ArrayRef<Val> values, gpu::ShuffleMode mode,
                            Val lane) {
  Vals words = packWords(values);
  Val width = i32(kWarpSize);
  for (Val &word : words)
    word = wrap(gpu::ShuffleOp::create(*this, word, lane, width, mode)
                    .getShuffleResult());
  return unpackWords(words, getTypes(values));
}

Val DeviceBuilder::shuffle(Val value, gpu::ShuffleMode mode, Val lane) {
  return shuffle(ArrayRef(value), mode, lane).front();
}

// A vote for each bit is quicker than `match.any`, whose time grows with the
// number of different values. LLVM would give a vote twice these instructions.
Val DeviceBuilder::findPeers(Val value, unsigned bits) {
  constexpr StringLiteral kAgreeingLanes =
      "{ .reg .pred p; and.b32 $0, $1, $2; setp.ne.u32 p, $0, 0; "
      "vote.sync.ballot.b32 $0, p, -1; @!p not.b32 $0, $0; }";
  Val peers = i32(-1);
  for (unsigned bit : llvm::seq(bits)) {
    auto vote = LLVM::InlineAsmOp::create(
        *this, getI32Type(), getValues({value, i32(1 << bit)}), kAgreeingLanes,
        "=r,r,r", /*has_side_effects=*/true, /*is_align_stack=*/false,
        LLVM::tailcallkind::TailCallKind::None, LLVM::AsmDialectAttr(),
        ArrayAttr());
    peers = peers & wrap(vote.getRes());
  }
  return peers;
}

Val DeviceBuilder::anyInWarp(Val predicate) {
  return make<NVVM::VoteSyncOp>(getI1Type(), i32(-1), predicate,
                                NVVM::VoteSyncKind::any);
}

Val DeviceBuilder::countLeadingZeros(Val value) {
  return make<LLVM::CountLeadingZerosOp>(Value(value),
                                         /*is_zero_poison=*/false);
}

Val DeviceBuilder::countOnes(Val value) {
  return make<LLVM::CtPopOp>(Value(value));
}

} // namespace mlir::fuser
