// The symbolic size of each tensor and index in a function.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_ANALYSIS_SIZEANALYSIS_H
#define FUSER_ANALYSIS_SIZEANALYSIS_H

// Each dynamic extent of an argument starts as a symbol, and each op derives
// its results' extents through `TensorOpInterface`. Checks and guards are then
// read as facts: an equality replaces one symbol by the other side, and a
// divisibility replaces `n` by `8 * (n / 8)`. Expressions are uniqued, so two
// extents are in one class exactly when they are the same `Expr`, and equal
// transforms of equal extents are equal without any further work.

#include "fuser/Dialect/FuserInterfaces.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::fuser {

class SizeAnalysis final : public Sizes {
public:
  /// A symbol's value is `source / divisor`. The source is an integer, or the
  /// extent or the stride of one axis of a tensor.
  struct Definition {
    enum Kind : uint8_t { Integer, Extent, Stride };
    Kind kind;
    Value source;
    int64_t axis = 0;
    int64_t divisor = 1;
    /// This says whether the value follows from the function's arguments alone.
    bool isEarly = true;
    /// This numbers the sources in the order of the function's ops. It is 0 for
    /// an argument.
    unsigned position = 0;
  };

  /// Learns all that the function's checks and guards say.
  explicit SizeAnalysis(func::FuncOp function);
  struct Unvisited {};
  /// Learns only what `visit` is shown.
  SizeAnalysis(func::FuncOp function, Unvisited);
  void visit(Operation *op);
  /// Drops what is known of a value that is about to be erased or changed.
  void forget(Value value) {
    shapes.erase(value);
    integers.erase(value);
    earlyValues.erase(value);
    positions.erase(value);
  }

  func::FuncOp getFunction() const { return function; }
  ExprContext &getContext() const override { return context; }
  ArrayRef<Expr> getShape(Value tensor) const override;
  Expr get(OpFoldResult size) const override;
  /// Simplifies a size with the facts that were learned after it was made.
  Expr resolve(Expr size) const;
  /// Returns whether a value follows from the function's arguments alone.
  bool isEarly(Value value) const;
  /// Returns the stride of an argument's axis, as a multiple of `factor`.
  Expr getStride(Value argument, int64_t axis, int64_t factor) const;
  /// Returns the layout that a guard gives an argument, or null without one.
  const Layout *getGuardedLayout(Value argument) const;

  const Definition &getDefinition(const Atom &symbol) const;
  /// Returns the symbol with this name, such as `T0.size(1)`, or null.
  Expr lookUpSymbol(StringRef name) const;
  /// Finds the first argument extent or integer argument that equals `size`.
  /// Returns null if there is none.
  const Definition *getRepresentative(Expr size) const;

private:
  Expr createSymbol(Definition definition, Interval range) const;
  unsigned getPosition(Value value) const;
  SmallVector<Expr> computeShape(Value tensor) const;
  Expr computeInteger(Value value) const;
  Expr getOpaque(Value value) const;

  void assumeEqual(Expr lhs, Expr rhs, bool early);
  void assumeMultiple(Expr size, Expr factor, bool early);
  void substitute(Expr from, Expr to);
  bool mayReplace(Expr from, Expr to, bool early) const;

  func::FuncOp function;
  mutable ExprContext context;
  mutable DenseMap<Value, ArrayRef<Expr>> shapes;
  mutable DenseMap<Value, Expr> integers;
  mutable DenseMap<Value, bool> earlyValues;
  mutable DenseMap<Value, unsigned> positions;
  mutable unsigned lastPosition = 0;
  mutable DenseMap<std::tuple<Value, int64_t, unsigned>, Expr> symbols;
  mutable llvm::MapVector<Expr, Definition> definitions;
  DenseMap<Value, Layout> layouts;
  DenseMap<OpOperand *, Layout> pieceLayouts;
  DenseMap<Expr, Expr> substitutions;
  /// These atoms appear on either side of some substitution.
  DenseSet<const Atom *> substituted;
  mutable DenseMap<Expr, Expr> resolved;
  mutable DenseMap<Expr, Expr> representatives;
  mutable size_t representedSymbols = 0;
};

/// Computes sizes as `index` values, each once. Every position at which it is
/// used must come after the earlier ones, in one block.
class SizeMaterializer {
public:
  /// `readSymbol` builds the value of a definition's source, without dividing
  /// it by the divisor.
  using ReadSymbol = std::function<Value(OpBuilder &, Location,
                                         const SizeAnalysis::Definition &)>;
  explicit SizeMaterializer(const SizeAnalysis &sizes,
                            ReadSymbol readSymbol = readFromTensors)
      : sizes(sizes), readSymbol(std::move(readSymbol)) {}

  Value get(OpBuilder &builder, Location loc, Expr size);
  /// Lets an existing value stand for a size, unless the size has one already.
  void offer(Expr size, Value value) { values.try_emplace(size, value); }

  static Value readFromTensors(OpBuilder &builder, Location loc,
                               const SizeAnalysis::Definition &definition);

private:
  Value build(OpBuilder &builder, Location loc, Expr size);

  const SizeAnalysis &sizes;
  ReadSymbol readSymbol;
  DenseMap<Expr, Value> values;
};

/// Returns the kernel's input that a block argument of the kernel stands for.
/// Any other value is returned as it is.
Value getOuterValue(Value value);

} // namespace mlir::fuser

#endif // FUSER_ANALYSIS_SIZEANALYSIS_H
