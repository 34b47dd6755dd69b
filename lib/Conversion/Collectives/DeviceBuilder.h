// Device code as C++ expressions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

// The collectives are algorithms of some length, so they are written in a
// notation that reads like the code it builds:
//
//   Val lane = b.getThread() % kWarpSize;
//   b.ifThen(lane == 0, [&] { sums.store(warp, sum); });
//
// Operators work on integers, treat them as unsigned, widen the narrower
// operand and fold what they can.

#ifndef FUSER_LIB_CONVERSION_COLLECTIVES_DEVICEBUILDER_H
#define FUSER_LIB_CONVERSION_COLLECTIVES_DEVICEBUILDER_H

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/IR/Builders.h"

namespace mlir::fuser {

constexpr int64_t kWarpSize = 32;
constexpr int64_t kMaxBlockThreads = 1024;

class DeviceBuilder;
class Val;
using Vals = SmallVector<Val, 3>;

/// Pairs a value with the builder that its operators use.
class Val {
public:
  Val() = default;
  Val(DeviceBuilder &builder, Value value) : builder(&builder), value(value) {}

  operator Value() const { return value; }
  Type getType() const { return value.getType(); }
  unsigned getWidth() const { return getType().getIntOrFloatBitWidth(); }
  DeviceBuilder &getBuilder() const { return *builder; }

  /// Creates a constant of this value's type.
  Val like(int64_t constant) const;
  /// Truncates or zero-extends to an integer of `width` bits.
  Val resize(unsigned width) const;
  Val bitcast(Type type) const;
  /// Returns the lanes of a vector, or a scalar by itself.
  Vals getLanes() const;

private:
  DeviceBuilder *builder = nullptr;
  Value value;
};

/// The second operand of an operator is either a value or a literal.
class Operand {
public:
  Operand(Val value) : value(value) {}
  Operand(int64_t literal) : literal(literal) {}

  /// Returns the operand as a value. A literal takes the type of `other`.
  Val beside(Val other) const { return literal ? other.like(*literal) : value; }

private:
  Val value;
  std::optional<int64_t> literal;
};

Val operator+(Val lhs, Operand rhs);
Val operator-(Val lhs, Operand rhs);
Val operator*(Val lhs, Operand rhs);
Val operator/(Val lhs, Operand rhs);
Val operator%(Val lhs, Operand rhs);
Val operator&(Val lhs, Operand rhs);
Val operator|(Val lhs, Operand rhs);
Val operator^(Val lhs, Operand rhs);
Val operator<<(Val lhs, Operand rhs);
Val operator>>(Val lhs, Operand rhs);
Val operator==(Val lhs, Operand rhs);
Val operator!=(Val lhs, Operand rhs);
Val operator<(Val lhs, Operand rhs);
Val operator<=(Val lhs, Operand rhs);
Val operator>(Val lhs, Operand rhs);
Val operator>=(Val lhs, Operand rhs);
Val operator~(Val value);
Val umin(Val lhs, Operand rhs);
Val umax(Val lhs, Operand rhs);
Val divideUp(Val lhs, Operand rhs);
Val roundUp(Val lhs, Operand rhs);
Val choose(Val condition, Val ifTrue, Operand ifFalse);
Vals choose(Val condition, ArrayRef<Val> ifTrue, ArrayRef<Val> ifFalse);

/// Packs scalars or vectors of any type into 32-bit words.
Vals packWords(ArrayRef<Val> values);
/// Undoes `packWords`. Words past the last value are ignored.
Vals unpackWords(ArrayRef<Val> words, TypeRange types);
int64_t countWords(TypeRange types);

SmallVector<Value> getValues(ArrayRef<Val> values);
SmallVector<Type> getTypes(ArrayRef<Val> values);

/// Lists the variables that a loop's body assigns, which the loop must
/// therefore carry.
class Carried {
public:
  Carried(std::initializer_list<Val *> single) : single(single) {}
  Carried(Val *single) : single({single}) {}
  Carried(Vals &list, std::initializer_list<Val *> single = {})
      : single(single), list(&list) {}

  SmallVector<Value> read() const;
  void assign(ValueRange values) const;

private:
  /// The addresses are collected anew each time, because an assignment to the
  /// list may move its elements.
  SmallVector<Val *> getVariables() const;

  SmallVector<Val *> single;
  Vals *list = nullptr;
};

/// Builds the code that replaces an op inside a `gpu.launch`.
class DeviceBuilder : public ImplicitLocOpBuilder {
public:
  explicit DeviceBuilder(Operation *op);
  DeviceBuilder(const DeviceBuilder &) = delete;

  gpu::LaunchOp getLaunch() const { return launch; }

  Val wrap(Value value) { return {*this, value}; }
  Vals wrapAll(ValueRange values);
  template <typename Op, typename... Args>
  Val make(Args &&...args) {
    return wrap(createOrFold<Op>(std::forward<Args>(args)...));
  }

  /// Creates a constant scalar, or a vector of equal lanes.
  Val constant(Type type, TypedAttr lane);
  Val integer(unsigned width, int64_t value);
  Val i32(int64_t value) { return integer(32, value); }
  Val boolean(bool value) { return integer(1, value); }
  Val fromIndex(Value index, unsigned width = 32);
  /// Builds a vector of `lanes`. A single lane stays a scalar.
  Val join(ArrayRef<Val> lanes);

  /// Copies a single-block region here, and returns what it yields.
  Vals inlineRegion(Region &region, ArrayRef<Val> arguments);

  void ifThen(Val condition, function_ref<void()> body);
  Vals ifElse(Val condition, function_ref<Vals()> then,
              function_ref<Vals()> otherwise);
  /// Returns the values of `then` if `condition` holds, else `otherwise`.
  Vals ifElse(Val condition, function_ref<Vals()> then,
              ArrayRef<Val> otherwise);
  void forRange(Val begin, Operand end, Operand step,
                function_ref<void(Val)> body);
  /// Builds a loop whose `body` updates `carried` in place.
  void forRange(Val begin, Operand end, Operand step, const Carried &carried,
                function_ref<void(Val)> body);
  /// Repeats `body`, which updates `carried` in place, while it returns true.
  void doWhile(const Carried &carried, function_ref<Val()> body);
  void whileDo(const Carried &carried, function_ref<Val()> condition,
               function_ref<void()> body);

  /// Returns the thread's number in its block, with x varying fastest.
  Val getThread();
  void syncBlock();
  void syncWarp();
  void syncCluster();
  /// Exchanges values of any type among all the lanes of a warp.
  Vals shuffle(ArrayRef<Val> values, gpu::ShuffleMode mode, Val lane);
  Val shuffle(Val value, gpu::ShuffleMode mode, Val lane);
  /// Returns the mask of the lanes whose `value` has the same lowest `bits`.
  Val findPeers(Val value, unsigned bits);
  Val anyInWarp(Val predicate);
  Val countOnes(Val value);
  Val countLeadingZeros(Val value);

private:
  gpu::LaunchOp launch;
};

} // namespace mlir::fuser

#endif // FUSER_LIB_CONVERSION_COLLECTIVES_DEVICEBUILDER_H
