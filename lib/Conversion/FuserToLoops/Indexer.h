// Turns symbolic indices into integers, predicates and memory accesses.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_LIB_CONVERSION_FUSERTOLOOPS_INDEXER_H
#define FUSER_LIB_CONVERSION_FUSERTOLOOPS_INDEXER_H

#include "fuser/Analysis/SizeAnalysis.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "llvm/ADT/MapVector.h"

#include <deque>

namespace mlir::fuser {

/// Describes a buffer that a kernel reads or writes, and what is known about
/// it.
struct KernelBuffer {
  Value memref;
  /// The first element's address is a multiple of so many bytes.
  int64_t alignment = kMaxAccessBytes;
  bool isReadOnly = false;
  /// At least so many consecutive elements exist, starting at offset 0.
  int64_t leadingRun = 0;
  /// This is the number of elements if they have no gaps between them, and null
  /// otherwise.
  Expr span;
  /// Anything below this offset may be read, in the gaps too. It is null if
  /// that is not known.
  Expr reach;
  /// This is the `swizzle` of the buffer's stage, or 0 if it has none.
  int64_t swizzle = 0;
  /// This says whether every read sees what was there before the launch. A
  /// kernel overwrites an element of an input only after it has read it.
  bool isInput = false;
  /// This says whether the threads of a block pass values through it.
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
  /// This is the variable of the vectorized loop that is being built, or null.
  Expr lane;
  /// If this names a loop's variable, each vector load in that loop also
  /// fetches the next iteration's data into L2.
  Expr prefetched;

  //===--- Scopes ---------------------------------------------------------===//

  /// Fills `block` with `fill`. What is built there is forgotten afterwards.
  void inScope(Block *block, function_ref<void()> fill);
  /// Runs `fill` outside of all the loops whose variables `index` does not use.
  void hoisted(ArrayRef<Expr> index, function_ref<void()> fill);
  /// Runs `fill` at the start of the launch.
  void atEntry(function_ref<void()> fill);
  /// Keeps the loads and indices that are built from now on from moving ahead
  /// of the current position.
  void fenceLoads();
  /// Builds a loop over `variable`, and returns the values that it carries.
  ValueRange
  buildLoop(Expr variable, ValueRange initial,
            function_ref<SmallVector<Value>(ValueRange carried)> buildBody);
  /// Runs `fill` inside a branch on `condition`. If that is null, there is no
  /// branch.
  void buildIf(Value condition, function_ref<void()> fill);
  /// Builds `fill` twice behind one branch. One copy tests each of its bounds,
  /// and the other runs without tests if all of them are sure to hold.
  void buildUnswitched(function_ref<void()> fill);

  /// Values that were built in the open scopes are cached under such keys.
  using Key = std::pair<const void *, const void *>;
  Value recall(Key key) const;
  Value remember(Key key, Value value);

  //===--- Indices and predicates -----------------------------------------===//

  void bind(Expr variable, Value value);
  /// Creates a variable that stands for a computed scalar or vector of
  /// `indexType`.
  Expr bindData(ExprContext &context, Value value);
  Value getHostValue(Expr size);
  OpBuilder getHostBuilder() { return OpBuilder(launch); }
  /// Builds an index, as a scalar or a vector of `indexType`.
  Value getValue(Expr index);
  /// Builds the condition that all the bounds hold. It is null if they always
  /// do.
  Value getCondition(ArrayRef<Bound> bounds);
  /// Builds that condition for one lane.
  Value getCondition(ArrayRef<Bound> bounds, int64_t laneNumber);
  /// A mask restates the bounds of a vector's lanes as conditions on the vector
  /// as a whole.
  struct Mask {
    /// If these hold, all lanes are in bounds.
    SmallVector<Bound> whole;
    /// If one of these fails, no lane is in bounds.
    SmallVector<Bound> some;
    /// This is true if a vector can be partly in bounds.
    bool isRagged = false;
  };
  Mask getMask(ArrayRef<Bound> bounds) const;
  bool varies(Expr index) const { return lane && index.contains(lane); }
  int64_t getLaneCount() const { return lane ? lane.getRange().max + 1 : 1; }
  VectorType getVectorType(Type element) const {
    return VectorType::get({getLaneCount()}, element);
  }

  //===--- Accesses -------------------------------------------------------===//

  /// Reads an element or a vector. Where a bound fails, the result is
  /// unspecified.
  Value load(const KernelBuffer &buffer, Expr offset, ArrayRef<Bound> bounds);
  /// Stores where the bounds hold, and `condition` if it is not null.
  void store(const KernelBuffer &buffer, Expr offset, ArrayRef<Bound> bounds,
             Value value, Value condition = nullptr);

private:
  struct Scope {
    /// Indices and loads are built just before this placeholder op.
    Operation *anchor;
    DenseMap<Key, Value> values;
    /// These bounds hold, because an unswitched region tested them on entry.
    DenseSet<std::pair<Expr, Expr>> assumed;
    /// These aligned pieces have been read, keyed by buffer, offset and
    /// condition.
    DenseMap<std::tuple<Value, Expr, Value>, Value> pieces;
  };
  /// A run is `count` consecutive elements from `base` on, which are aligned in
  /// groups of `width`.
  struct Run {
    Expr base;
    int64_t count = 1, width = 1;
  };
  struct VectorAccess;

  /// Runs `build` at the scope's anchor, or at the current position if
  /// `isLate`.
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
  /// Builds the offsets and the width with which a read or a write names a run.
  std::pair<SmallVector<Value>, IntegerAttr> locate(const KernelBuffer &buffer,
                                                    const Run &run);

  /// Builds a branch whose sides each give a vector of `element`, or a scalar
  /// for all of its lanes. Without a condition, only `ifTrue` is built.
  Value choose(Value condition, Type element, function_ref<Value()> ifTrue,
               function_ref<Value()> ifFalse);
  /// Reads the elements of `run`, where `condition` holds or is null.
  Value read(const KernelBuffer &buffer, const Run &run, Value condition);
  void write(const KernelBuffer &buffer, const Run &run, Value value);
  Value loadLanes(const KernelBuffer &buffer, Expr offset,
                  ArrayRef<Bound> bounds);
  /// Reads the aligned pieces that hold the lanes, and picks the lanes out of
  /// them. Returns null if the buffer or the offset does not show where those
  /// pieces are.
  Value loadFromPieces(const KernelBuffer &buffer, Expr offset,
                       ArrayRef<Bound> bounds);
  /// Reads a run of narrow lanes that is not aligned to a word, wherever it
  /// lies. Returns null unless whole words of the buffer are safe to read.
  Value loadShifted(const KernelBuffer &buffer, const Run &run);
  /// Reads a piece of a read-only buffer, once for all of its readers.
  Value getPiece(const KernelBuffer &buffer, Expr offset, int64_t width,
                 Value condition);
  void prefetch(const KernelBuffer &buffer, const VectorAccess &access);
  void storeLanes(const KernelBuffer &buffer, Expr offset,
                  ArrayRef<Bound> bounds, Value value);

  SizeMaterializer &host;
  Operation *launch;
  /// This placeholder op marks the start of the launch.
  Operation *entry = nullptr;
  std::deque<Scope> scopes;
  /// While the tested copy of an unswitched region is built, this collects the
  /// bounds that it tests.
  SmallVector<Bound> *tested = nullptr;
};

/// Builds the `!llvm.ptr` to an element, for the NVVM ops that take one.
Value getPointer(LaneBuilder &b, Value memref, Value offset,
                 NVVM::NVVMMemorySpace space);

/// Returns the largest power of two known to divide an offset, or 0 for zero.
int64_t getAlignment(Expr offset);

/// Returns whether an index depends on a value that the kernel computes.
bool dependsOnData(Expr index);

} // namespace mlir::fuser

#endif // FUSER_LIB_CONVERSION_FUSERTOLOOPS_INDEXER_H
