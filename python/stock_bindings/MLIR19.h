//===- MLIR19.h - What Fuser uses of MLIR 22 that 19 lacks ------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// This is included ahead of every source when they are built for MLIR 19, so
// that the libraries need no conditionals.
//
//===----------------------------------------------------------------------===//

#ifndef FUSER_PYTHON_STOCK_BINDINGS_MLIR19_H
#define FUSER_PYTHON_STOCK_BINDINGS_MLIR19_H

#include "llvm/ADT/STLExtras.h"

#include <utility>

namespace mlir::fuser::detail {
template <typename OpType, typename Builder, typename... Args>
OpType createOp(Builder &builder, Args &&...args);
} // namespace mlir::fuser::detail

// The build adds these members to its own copies of upstream's headers.

#define FUSER_DENSE_MAP                                                        \
  ValueT lookup_or(const KeyT &key, ValueT otherwise) const {                  \
    auto found = find(key);                                                    \
    return found == end() ? otherwise : found->second;                         \
  }

#define FUSER_AP_FLOAT                                                         \
  static bool semanticsHasInf(const fltSemantics &semantics) {                 \
    return &semantics != &Float8E4M3FN();                                      \
  }

#define FUSER_MAP_VECTOR                                                       \
  auto keys() const { return make_first_range(Vector); }                       \
  auto values() const { return make_second_range(Vector); }

#define FUSER_SET_VECTOR                                                       \
  template <typename Range>                                                    \
  void insert_range(Range &&range) {                                           \
    insert(adl_begin(range), adl_end(range));                                  \
  }

#define FUSER_SMALL_VECTOR                                                     \
  template <typename U>                                                        \
  void assign(ArrayRef<U> values) {                                            \
    assign(values.begin(), values.end());                                      \
  }

#define FUSER_TYPE_SWITCH                                                      \
  ResultT Default(std::nullopt_t) { return Default(ResultT()); }

#define FUSER_SHAPED_TYPE                                                      \
  static constexpr bool isStatic(int64_t size) { return size != kDynamic; }

#define FUSER_OP                                                               \
  template <typename Builder, typename... Args>                                \
  static ConcreteType create(Builder &builder, Args &&...args) {               \
    return fuser::detail::createOp<ConcreteType>(builder,                      \
                                                 std::forward<Args>(args)...); \
  }

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/DialectImplementation.h"
#include "mlir/IR/ImplicitLocOpBuilder.h"
#include "mlir/Pass/Pass.h"
#include "llvm/ADT/SmallVectorExtras.h"

namespace llvm {
template <typename Range, typename T>
void replace(Range &&range, const T &from, const T &to) {
  std::replace(adl_begin(range), adl_end(range), from, to);
}

template <typename Range, typename Predicate>
auto filter_to_vector(Range &&range, Predicate predicate) {
  SmallVector<std::decay_t<decltype(*adl_begin(range))>> kept;
  copy_if(range, std::back_inserter(kept), predicate);
  return kept;
}
} // namespace llvm

namespace mlir::fuser::detail {
template <typename... Args>
constexpr bool kStartsWithLocation = false;
template <typename First, typename... Rest>
constexpr bool kStartsWithLocation<First, Rest...> =
    std::is_same_v<std::decay_t<First>, Location>;

template <typename OpType, typename Builder, typename... Args>
OpType createOp(Builder &builder, Args &&...args) {
  using Base = std::conditional_t<kStartsWithLocation<Args...>, OpBuilder,
                                  ImplicitLocOpBuilder>;
  return static_cast<Base &>(builder).template create<OpType>(
      std::forward<Args>(args)...);
}
} // namespace mlir::fuser::detail

#endif // FUSER_PYTHON_STOCK_BINDINGS_MLIR19_H
