// Turns symbolic indices into integers, predicates and memory accesses.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_LIB_CONVERSION_FUSERTOLOOPS_INDEXER_H
#define FUSER_LIB_CONVERSION_FUSERTOLOOPS_INDEXER_H

#include "fuser/Analysis/SizeAnalysis.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "llvm/ADT/MapVector.h"

#include <deque>

namespace mlir::fuser {

/// Memory that a kernel reads or writes.
struct KernelBuffer {
  Value memref;
  /// In bytes.
  int64_t alignment = kMaxAccessBytes;
  bool isReadOnly = false;
  /// How many consecutive elements are known to exist from the first one on.
  int64_t leadingRun = 0;
  /// The number of elements, if they fill a range of addresses; else null.
  Expr span;
  /// The `swizzle` of a stage, or 0.
  int64_t swizzle = 0;
  /// Whether every read sees what was there before the launch. A kernel
  /// overwrites an element of an input only after it has read it.
  bool isInput = false;
  /// Whether the threads of a block pass values through it.
  bool isExchange = false;
};

/// Builds the inside of one launch. It remembers what it has built, so that the
/// code needs no CSE, and builds loads ahead of the maths that uses them, so
/// that they are in flight together.
///
/// An index may mention the variable `lane`. Its value is then a vector, and an
/// access is one wide instruction wherever the index proves that it can be.
class Indexer {
public:
  /// Sizes are computed by `host`, before `launch`.
  Indexer(LaneBuilder &builder, IntegerType indexType, SizeMaterializer &host,
          Operation *launch)
      : b(builder), indexType(indexType), host(host), launch(launch) {}

  LaneBuilder &b;
  const IntegerType indexType;
  /// The variable of the vectorized loop in hand, or null.
  Expr lane;
  /// The variable of a loop whose vector loads also fetch the next iteration's
  /// data into L2, or null.
  Expr prefetched;

  //===--- Scopes ---------------------------------------------------------===//

  /// Fills `block` with `fill`. What is built there is forgotten afterwards.
  void inScope(Block *block, function_ref<void()> fill);
  /// Runs `fill` as far out as the variables of `index` allow.
  void hoisted(ArrayRef<Expr> index, function_ref<void()> fill);
  /// Runs `fill` at the start of the launch.
  void atEntry(function_ref<void()> fill);
  /// From now on, loads and indices go no earlier than the current position.
  void fenceLoads();
  /// Builds a loop over `variable`, and returns the values that it carries.
  ValueRange
  buildLoop(Expr variable, ValueRange initial,
            function_ref<SmallVector<Value>(ValueRange carried)> buildBody);
  /// Runs `fill` under `condition`; null is true.
  void buildIf(Value condition, function_ref<void()> fill);
  /// The two branches give values of equal element types.
  ValueRange buildIfElse(Value condition,
                         function_ref<SmallVector<Value>()> ifTrue,
                         function_ref<SmallVector<Value>()> ifFalse);
  /// Builds `fill` twice: as it is, and for when all of its predicates hold.
  void buildUnswitched(function_ref<void()> fill);

  /// What is remembered of a value at an index, in the scopes that are open.
  using Key = std::pair<const void *, const void *>;
  Value recall(Key key) const;
  Value remember(Key key, Value value);

  //===--- Indices and predicates -----------------------------------------===//

  void bind(Expr variable, Value value);
  /// A new variable that stands for a scalar or a vector of `indexType`.
  Expr bindData(ExprContext &context, Value value);
  Value getHostValue(Expr size);
  OpBuilder getHostBuilder() { return OpBuilder(launch); }
  /// An index as a scalar or a vector of `indexType`.
  Value getValue(Expr index);
  /// Whether all the bounds hold; null if they always do.
  Value getCondition(ArrayRef<Bound> bounds);
  /// The same, for one lane.
  Value getCondition(ArrayRef<Bound> bounds, int64_t laneNumber);
  /// Simplified bounds, as conditions on a vector as a whole.
  struct Mask {
    /// All lanes are in bounds.
    SmallVector<Bound> whole;
    /// Some lane may be in bounds.
    SmallVector<Bound> some;
    /// Whether the two can differ.
    bool isRagged = false;
  };
  Mask getMask(ArrayRef<Bound> bounds) const;
  bool varies(Expr index) const { return lane && index.contains(lane); }
  int64_t getLaneCount() const { return lane ? lane.getRange().max + 1 : 1; }
  VectorType getVectorType(Type element) const {
    return VectorType::get({getLaneCount()}, element);
  }

  //===--- Accesses -------------------------------------------------------===//

  /// Where a bound fails, the result is some value of the right type.
  Value load(const KernelBuffer &buffer, Expr offset, ArrayRef<Bound> bounds);
  /// Stores where the bounds hold, and `condition` if it is not null.
  void store(const KernelBuffer &buffer, Expr offset, ArrayRef<Bound> bounds,
             Value value, Value condition = nullptr);

private:
  struct Scope {
    /// A placeholder, before which indices and loads are built.
    Operation *anchor;
    DenseMap<Key, Value> values;
    /// The bounds that an unswitched region tested on entry.
    DenseSet<std::pair<Expr, Expr>> assumed;
    /// The aligned pieces that were loaded, by buffer, offset and condition.
    DenseMap<std::tuple<Value, Expr, Value>, Value> pieces;
  };
  /// `count` consecutive elements from `base` on, aligned in groups of `width`.
  struct Run {
    Expr base;
    int64_t count = 1, width = 1;
  };
  struct VectorAccess;

  /// Runs `build` at the anchor, unless `isLate`.
  Value buildEarly(bool isLate, function_ref<Value()> build);
  Expr atLane(Expr index, int64_t laneNumber) const;
  Value getScalar(Expr index);
  Value buildScalar(Expr index);
  Value buildAtom(const Atom &atom);
  Value getParameter(Value hostValue);
  bool isKnown(Bound bound) const;
  Value test(Bound bound);
  Value both(Value lhs, Value rhs, bool isLate);

  std::optional<VectorAccess> getVectorAccess(const KernelBuffer &buffer,
                                              Expr offset,
                                              ArrayRef<Bound> bounds);
  /// The operands and the width with which a read or a write names a run.
  std::pair<SmallVector<Value>, IntegerAttr> locate(const KernelBuffer &buffer,
                                                    const Run &run);

  Value choose(Value condition, function_ref<Value()> ifTrue,
               function_ref<Value()> ifFalse);
  /// Reads the elements of `run`, where `condition` holds or is null.
  Value read(const KernelBuffer &buffer, const Run &run, Value condition);
  void write(const KernelBuffer &buffer, const Run &run, Value value);
  Value loadLanes(const KernelBuffer &buffer, Expr offset,
                  ArrayRef<Bound> bounds);
  /// Picks the lanes out of the aligned pieces that hold them. Null if the
  /// buffer or the offset does not show where those are.
  Value loadFromPieces(const KernelBuffer &buffer, Expr offset,
                       ArrayRef<Bound> bounds);
  /// A piece of a read-only buffer, which is loaded once for all its readers.
  Value getPiece(const KernelBuffer &buffer, Expr offset, int64_t width,
                 Value condition);
  void prefetch(const KernelBuffer &buffer, const VectorAccess &access);
  void storeLanes(const KernelBuffer &buffer, Expr offset,
                  ArrayRef<Bound> bounds, Value value);

  SizeMaterializer &host;
  Operation *launch;
  /// A placeholder at the start of the launch.
  Operation *entry = nullptr;
  std::deque<Scope> scopes;
  /// While an unswitched region is surveyed, the bounds that it tests.
  SmallVector<Bound> *tested = nullptr;
};

/// The `!llvm.ptr` to an element, for the NVVM ops that take one.
Value getPointer(LaneBuilder &b, Value memref, Value offset,
                 NVVM::NVVMMemorySpace space);

/// The largest power of two known to divide an offset; 0 for zero.
int64_t getAlignment(Expr offset);

/// Whether an index depends on a value that the kernel computes.
bool dependsOnData(Expr index);

} // namespace mlir::fuser

#endif // FUSER_LIB_CONVERSION_FUSERTOLOOPS_INDEXER_H
