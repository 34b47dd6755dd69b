//===- Indexing.cpp - Converts StableHLO's gathers and scatters -----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Producers.h"

#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::fuser;
using namespace mlir::fuser::importer;
using arith::CmpIPredicate;

namespace {
/// How the windows that a gather reads, or a scatter writes, lie in a tensor.
struct Windows {
  /// `names` are those of the next five fields in the attribute.
  Windows(Attribute numbers, std::array<StringRef, 5> names)
      : windowAxes(getField(numbers, names[0])),
        collapsed(getField(numbers, names[1])),
        batched(getField(numbers, names[2])),
        indexBatched(getField(numbers, names[3])),
        indexed(getField(numbers, names[4])) {
    for (int64_t axis : getField(numbers, "index_vector_dim"))
      vectorAxis = axis;
  }

  bool fits(Value tensor, Value indices, int64_t rank) const;
  /// The window's axis that runs along one of the tensor's, or -1.
  int64_t getWindowAxis(int64_t axis) const;
  /// The tensor's indices for a point of the windows. `limit` is given where
  /// the window starts along an axis, and says where it should.
  Values locate(Domain &domain, Value indices,
                function_ref<Value(Value start, int64_t axis)> limit) const;

  /// The axes of all windows together that lie within one of them.
  Axes windowAxes;
  /// The tensor's axes that no window has, and those that go with the indices'.
  Axes collapsed, batched, indexBatched;
  /// The tensor's axis for each component of an index.
  Axes indexed;
  int64_t vectorAxis = 0;
};
} // namespace

bool Windows::fits(Value tensor, Value indices, int64_t rank) const {
  Axes dropped = collapsed;
  llvm::append_range(dropped, batched);
  int64_t indexRank = getRank(indices);
  return getElementTypeOrSelf(indices).isIntOrIndex() &&
         areAxes(windowAxes, rank) && areAxes(dropped, getRank(tensor)) &&
         areAxes(indexed, getRank(tensor)) &&
         areAxes(indexBatched, indexRank) &&
         !llvm::is_contained(indexBatched, vectorAxis) &&
         batched.size() == indexBatched.size() && vectorAxis >= 0 &&
         vectorAxis <= indexRank &&
         int64_t(windowAxes.size() + dropped.size()) == getRank(tensor) &&
         int64_t(windowAxes.size()) + indexRank - (vectorAxis < indexRank) ==
             rank;
}

int64_t Windows::getWindowAxis(int64_t axis) const {
  auto isKept = [&](int64_t other) {
    return !llvm::is_contained(collapsed, other) &&
           !llvm::is_contained(batched, other);
  };
  return isKept(axis) ? windowAxes[llvm::count_if(llvm::seq(axis), isKept)]
                      : -1;
}

Values Windows::locate(Domain &domain, Value indices,
                       function_ref<Value(Value, int64_t)> limit) const {
  LaneBuilder &s = domain.scalars;
  Values point;
  for (auto [axis, index] : llvm::enumerate(domain.getIndices()))
    if (!llvm::is_contained(windowAxes, axis))
      point.push_back(index);
  bool hasVectors = vectorAxis < getRank(indices);
  if (hasVectors)
    point.insert(point.begin() + vectorAxis, Value());

  Values place(windowAxes.size() + collapsed.size() + batched.size(),
               s.integer(s.getIndexType(), 0));
  for (auto [axis, indexAxis] : llvm::zip_equal(batched, indexBatched))
    place[axis] = point[indexAxis];
  for (auto [component, axis] : llvm::enumerate(indexed)) {
    if (hasVectors)
      point[vectorAxis] = s.integer(s.getIndexType(), component);
    place[axis] =
        limit(s.resize(domain.extract(indices, point), s.getIndexType()), axis);
  }
  for (auto [axis, index] : llvm::enumerate(place))
    if (int64_t inner = getWindowAxis(axis); inner >= 0)
      index = s.apply<arith::AddIOp>(index, domain.getIndices()[inner]);
  return place;
}

/// A window that would stick out is moved inside.
Results hlo::convertGather(Importer &importer, Operation *op) {
  TensorBuilder &b = importer.b;
  Windows windows(op->getAttr("dimension_numbers"),
                  {"offset_dims", "collapsed_slice_dims",
                   "operand_batching_dims", "start_indices_batching_dims",
                   "start_index_map"});
  if (!isWellFormed(op, 3, 1))
    return importer.refuse(kIsMalformed);
  Value source = importer.resolve(op->getOperand(0));
  Value indices = importer.resolve(op->getOperand(1));
  std::optional<Shape> sizes =
      readSizes(importer, op->getOperand(2), getRank(source));
  if (!sizes || !windows.fits(source, indices, getRank(op->getResult(0))))
    return importer.refuse(kIsMalformed);

  Shape shape = b.getShape(indices);
  if (windows.vectorAxis < getRank(indices))
    shape.erase(shape.begin() + windows.vectorAxis);
  for (auto [axis, size] : llvm::enumerate(*sizes))
    if (int64_t inner = windows.getWindowAxis(axis); inner >= 0)
      shape.insert(shape.begin() + std::min<int64_t>(inner, shape.size()),
                   size);
  Domain domain(importer, shape);
  LaneBuilder &s = domain.scalars;
  Values place =
      windows.locate(domain, indices, [&](Value start, int64_t axis) {
        Value last = b.materialize(b.getShape(source)[axis] - (*sizes)[axis]);
        return s.apply<arith::MinSIOp>(
            s.apply<arith::MaxSIOp>(start, s.integer(start.getType(), 0)),
            last);
      });
  return Values{domain.generate(domain.extract(source, place))};
}

/// A window that would stick out is skipped.
Results hlo::convertScatter(Importer &importer, Operation *op) {
  TensorBuilder &b = importer.b;
  Windows windows(op->getAttr("scatter_dimension_numbers"),
                  {"update_window_dims", "inserted_window_dims",
                   "input_batching_dims", "scatter_indices_batching_dims",
                   "scatter_dims_to_operand_dims"});
  if (op->getNumResults() > 1)
    return importer.refuse("it writes several tensors at once");
  if (!isWellFormed(op, 3, 1, 1) ||
      !windows.fits(op->getOperand(0), op->getOperand(1),
                    getRank(op->getOperand(2))))
    return importer.refuse(kIsMalformed);
  Value destination = importer.resolve(op->getOperand(0));
  Value updates = importer.resolve(op->getOperand(2));
  Domain domain(importer, b.getShape(updates));
  LaneBuilder &s = domain.scalars;
  Write write;
  write.isInRange = true;
  write.indices =
      windows.locate(domain, op->getOperand(1), [&](Value start, int64_t axis) {
        int64_t inner = windows.getWindowAxis(axis);
        Expr room = b.getShape(destination)[axis] -
                    (inner < 0 ? b.number(1) : domain.extents[inner]);
        write.mask = s.both(write.mask, s.compare(CmpIPredicate::ult, start,
                                                  b.materialize(room + 1)));
        return start;
      });
  Value old = domain.extract(destination, write.indices);
  return scatterWith(domain, destination, write, op->getRegion(0).front(),
                     {old, domain.extract(updates, domain.getIndices())}, old);
}

/// The offsets of a slice of `sizes`, moved so that it does not stick out.
static std::optional<SmallVector<OpFoldResult>>
readOffsets(Importer &importer, Value tensor, ValueRange starts,
            ArrayRef<Expr> sizes) {
  TensorBuilder &b = importer.b;
  if (starts.size() != sizes.size() || int64_t(sizes.size()) != getRank(tensor))
    return std::nullopt;
  SmallVector<OpFoldResult> offsets;
  for (auto [start, size, extent] :
       llvm::zip_equal(starts, sizes, b.getShape(tensor))) {
    if (getRank(start) != 0 || !getElementTypeOrSelf(start).isIntOrIndex())
      return std::nullopt;
    Domain domain(importer, {});
    LaneBuilder &s = domain.scalars;
    Value offset = s.apply<arith::MaxSIOp>(
        s.resize(domain.extract(start, {}), s.getIndexType()),
        s.integer(s.getIndexType(), 0));
    offset = s.apply<arith::MinSIOp>(offset, b.materialize(extent - size));
    Expr known = domain.evaluate(offset);
    offsets.push_back(known
                          ? b.materialize(known)
                          : importer.readElement(domain.generate(offset), {}));
  }
  return offsets;
}

Results hlo::convertDynamicSlice(Importer &importer, Operation *op) {
  TensorBuilder &b = importer.b;
  if (!isWellFormed(op, op->getNumOperands(), 1))
    return importer.refuse(kIsMalformed);
  Value source = importer.resolve(op->getOperand(0));
  Axes list = getList(op, "slice_sizes");
  Shape sizes =
      llvm::map_to_vector(list, [&](int64_t size) { return b.number(size); });
  auto offsets =
      readOffsets(importer, source, op->getOperands().drop_front(), sizes);
  if (!offsets)
    return importer.refuse(kIsMalformed);
  return Values{
      extractSlice(importer, source, *offsets, sizes,
                   SmallVector<OpFoldResult>(sizes.size(), b.getIndexAttr(1)))};
}

Results hlo::convertDynamicUpdateSlice(Importer &importer, Operation *op) {
  TensorBuilder &b = importer.b;
  if (!isWellFormed(op, std::max(op->getNumOperands(), 2U), 1))
    return importer.refuse(kIsMalformed);
  Value whole = importer.resolve(op->getOperand(0));
  Value part = importer.resolve(op->getOperand(1));
  auto offsets = readOffsets(importer, whole, op->getOperands().drop_front(2),
                             b.getShape(part));
  if (!offsets || getElementTypeOrSelf(part) != getElementTypeOrSelf(whole))
    return importer.refuse(kIsMalformed);
  return Values{insertSlice(
      importer, part, whole, *offsets,
      SmallVector<OpFoldResult>(offsets->size(), b.getIndexAttr(1)))};
}
