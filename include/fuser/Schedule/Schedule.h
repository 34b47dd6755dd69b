// The primitives with which users and schedulers rewrite loop domains.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_SCHEDULE_SCHEDULE_H
#define FUSER_SCHEDULE_SCHEDULE_H

#include "fuser/Analysis/Bucket.h"
#include "fuser/Analysis/LoopDomain.h"
#include "llvm/ADT/StringMap.h"

namespace mlir::fuser {

/// Schedules the kernels of one function. An axis is a position in a stage's
/// loops, and a negative one counts from the end. A primitive that fails emits
/// a diagnostic and changes nothing.
///
/// A primitive refuses only what can never be right. Whether the schedule as a
/// whole computes the function is for `verify` to say.
class Schedule {
public:
  explicit Schedule(func::FuncOp function);
  ~Schedule();

  func::FuncOp getFunction() const { return function; }
  /// These two, and every `Expr` that came from them, last until the next
  /// `commitGuards`.
  const SizeAnalysis &getSizes() const { return *sizes; }
  Bucket &getBucket() { return *bucket; }
  /// Makes the bucket's answers so far facts, which the primitives can use.
  void commitGuards();

  /// The line on whose behalf the next primitives run.
  void setLocation(Location location) { loc = location; }
  /// From now on, appends each primitive to `lines` as a call in Python.
  void record(std::vector<std::string> *lines) { trace = lines; }

  /// A result of the stage with this name, or else a kernel's input; null if
  /// there is none. Given a kernel's number, the tensor as that kernel sees it.
  Value lookUp(StringRef name, unsigned result = 0,
               std::optional<unsigned> kernel = std::nullopt) const;
  /// Parses a size as `Expr` prints it, such as `ceilDiv(T0.size(1), 128)`.
  FailureOr<Expr> parseSize(StringRef text);
  LoopDomain getDomain(StageOp stage) const { return {stage, *sizes}; }

  //===--- One stage's loops ----------------------------------------------===//

  LogicalResult split(StageOp stage, int64_t axis, Expr factor,
                      bool factorIsInner = true);
  LogicalResult split(StageOp stage, int64_t axis, int64_t factor,
                      bool factorIsInner = true);
  /// Merges an axis with the next one.
  LogicalResult merge(StageOp stage, int64_t axis);
  /// Moves axes from old to new positions. The others keep their order.
  LogicalResult reorder(StageOp stage,
                        ArrayRef<std::pair<int64_t, int64_t>> moves);
  LogicalResult parallelize(StageOp stage, int64_t axis, ParallelType type);
  /// Shifts `axis` in each of the rows `row`, as `fuser.align` describes.
  LogicalResult align(StageOp stage, int64_t axis, int64_t row,
                      int64_t multiple);

  //===--- New stages -----------------------------------------------------===//

  /// Moves the reduction over `axes` into a new stage before this one.
  FailureOr<StageOp> rfactor(StageOp stage, ArrayRef<int64_t> axes);
  /// Makes the consumers of a tensor read a copy of it, in registers.
  FailureOr<StageOp> cacheAfter(Value tensor);
  /// Moves a stage's op into a new stage in registers, which this one copies.
  FailureOr<StageOp> cacheBefore(StageOp stage);
  /// Makes a copy of an output the output, and leaves the tensor to its
  /// consumers.
  FailureOr<StageOp> cacheFork(Value tensor);

  //===--- Memory and the launch ------------------------------------------===//

  LogicalResult setMemoryType(StageOp stage, MemoryType type);
  LogicalResult swizzle(StageOp stage, int64_t period);
  /// Names the algorithm of a sort or a top-k.
  LogicalResult sortWith(StageOp stage, SortAlgorithm algorithm);
  /// Names the scheduler of the stage's kernel, and asks that so many blocks
  /// fit one multiprocessor, unless that is 0.
  void configureKernel(StageOp stage, StringRef scheduler, int64_t minBlocks);

  //===--- Many stages ----------------------------------------------------===//
  // An empty selection is every stage of the reference's kernel.

  /// Replays the reference's transforms on the axes that stages share with it.
  LogicalResult transformLike(StageOp reference,
                              ArrayRef<StageOp> selected = {});
  /// Copies the parallel types of the reference's first `count` loops, or of
  /// all if it is -1. An empty `types` is every type.
  LogicalResult parallelizeLike(StageOp reference, int64_t count = -1,
                                ArrayRef<StageOp> selected = {},
                                ArrayRef<ParallelType> types = {});
  /// Inlines stages as deep as they can go; with no selection, in every kernel.
  LogicalResult inlineMost(ArrayRef<StageOp> selected = {});
  /// Inlines stages at the position that matches `position` of the reference.
  LogicalResult inlineAt(StageOp reference, int64_t position,
                         bool bestEffort = false,
                         ArrayRef<StageOp> selected = {});
  /// Transforms the stages from `producer` on like `consumer`, and inlines
  /// them.
  LogicalResult computeAt(StageOp producer, StageOp consumer, int64_t position);

  /// Checks that each kernel's schedule is legal, and fits the device.
  LogicalResult verify();

  /// Runs `trial` on a copy of the kernel, which is then dropped.
  LogicalResult tryOnCopy(KernelOp kernel,
                          function_ref<LogicalResult(KernelOp)> trial);

  /// Erases an op, and what is known of the sizes of its values.
  void erase(Operation *op);

  /// Appends a call to the record. An argument is a piece of Python.
  void note(StringRef method, ArrayRef<std::string> arguments);
  static std::string quote(StageOp stage);
  static std::string quote(StringRef text);
  static std::string quoteTensor(Value tensor);
  Location getLocation(StageOp stage) const {
    return loc.value_or(stage.getLoc());
  }

private:
  friend class LoopEditor;
  FailureOr<size_t> getAxis(StageOp stage, int64_t axis, bool mayBeEnd = false);
  std::string createName();
  StageOp insertCopy(Value tensor);
  /// Moves the stage's op and schedule into a new stage before it.
  StageOp moveIntoNewStage(StageOp stage);
  Value importSize(KernelOp kernel, Expr size);
  void replay(StageOp reference, StageOp target, ArrayRef<Value> roots);
  void fitInlining(KernelOp kernel);

  func::FuncOp function;
  std::unique_ptr<SizeAnalysis> sizes;
  std::unique_ptr<Bucket> bucket;
  std::optional<Location> loc;
  std::vector<std::string> *trace = nullptr;
  int64_t nextNumber = 0;
};

/// The number after the highest that a name such as `T3` has in the function.
int64_t getFirstFreeNumber(func::FuncOp function);

} // namespace mlir::fuser

#endif // FUSER_SCHEDULE_SCHEDULE_H
