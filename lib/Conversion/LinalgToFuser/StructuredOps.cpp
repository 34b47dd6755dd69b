//===- StructuredOps.cpp - Converts the ops of linalg ---------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Domain.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::fuser;
using namespace mlir::fuser::importer;
using linalg::LinalgOp;

/// The loops that index an axis each, in the map's order.
static Labels getPlainLoops(AffineMap map) {
  SetVector<int64_t> loops;
  for (AffineExpr index : map.getResults())
    if (auto loop = dyn_cast<AffineDimExpr>(index))
      loops.insert(loop.getPosition());
  return Labels(loops.getArrayRef());
}

/// Orders the loops as the first operand that has them all does, so that no
/// permutation stands between it and a reduction. A map follows its result.
static Labels orderLoops(LinalgOp op) {
  SmallVector<AffineMap> maps = op.getIndexingMapsArray();
  Labels kept = getPlainLoops(maps[op.getNumDpsInputs()]), order = kept;
  for (AffineMap map : maps)
    if (Labels loops = getPlainLoops(map);
        order.size() < loops.size() && loops.size() == op.getNumLoops())
      order = loops;
  order.resize(op.getNumLoops(), kNoLoop);
  // The reduced loops keep their order, on which a step may rely.
  int64_t next = 0;
  for (int64_t &loop : order) {
    if (llvm::is_contained(kept, loop))
      continue;
    while (llvm::is_contained(kept, next))
      ++next;
    loop = next++;
  }
  return order;
}

/// Each loop's extent. Linalg assumes that the operands agree; this checks it.
static Shape getExtents(Importer &importer, LinalgOp op) {
  TensorBuilder &b = importer.b;
  SmallVector<std::pair<Value, size_t>> sources(op.getNumLoops());
  auto getExtent = [&](std::pair<Value, size_t> axis) {
    return b.getShape(axis.first)[axis.second];
  };
  for (OpOperand &operand : op->getOpOperands()) {
    for (auto [axis, index] :
         llvm::enumerate(op.getMatchingIndexingMap(&operand).getResults())) {
      auto loop = dyn_cast<AffineDimExpr>(index);
      if (!loop)
        continue;
      std::pair<Value, size_t> own(importer.resolve(operand.get()), axis);
      std::pair<Value, size_t> &source = sources[loop.getPosition()];
      if (source.first)
        b.check(getExtent(source), Relation::Equal, getExtent(own),
                "sizes do not match: loop " + Twine(loop.getPosition()) +
                    " of " + op->getName().getStringRef() +
                    " has extent {0}, but axis " + Twine(axis) +
                    " of operand " + Twine(operand.getOperandNumber()) +
                    " has {1}");
      if (!source.first || getExtent(own).getConstant())
        source = own;
    }
  }
  return llvm::map_to_vector(sources, getExtent);
}

/// Sets the loops that are reduced, and the axes of the results.
static LogicalResult describeResults(Importer &importer, LinalgOp op,
                                     ArrayRef<int64_t> order, Nest &nest) {
  for (OpResult result : op->getResults()) {
    OpOperand *init = op.getDpsInitOperand(result.getResultNumber());
    LoopSet reduced = only(order.size()) - 1;
    Labels labels;
    for (auto [index, size] :
         llvm::zip_equal(op.getMatchingIndexingMap(init).getResults(),
                         importer.b.getShape(importer.resolve(init->get())))) {
      auto loop = dyn_cast<AffineDimExpr>(index);
      int64_t label =
          loop ? llvm::find(order, loop.getPosition()) - order.begin()
               : kNoLoop;
      if (loop ? !(reduced & only(label)) : index != 0 || !size.is(1))
        return importer.refuse("a result is not indexed by distinct loops");
      reduced &= loop ? ~only(label) : ~LoopSet(0);
      labels.push_back(label);
    }
    if (result.getResultNumber() && reduced != nest.reduced)
      return importer.refuse("its results are indexed by different loops");
    nest.reduced = reduced;
    nest.results.push_back(result.use_empty() ? std::nullopt
                                              : std::optional(labels));
  }
  return success();
}

static Results convertStructuredOp(Importer &importer, LinalgOp op) {
  if (!op.hasPureTensorSemantics() || op->getNumResults() == 0)
    return importer.refuse("it works on buffers");
  if (op.getNumLoops() > kMaxRank)
    return importer.refuse("it has more than " + Twine(kMaxRank) + " loops");
  Labels order = orderLoops(op);
  Nest nest;
  if (failed(describeResults(importer, op, order, nest)))
    return failure();
  SmallVector<int64_t> ranges = op.getStaticLoopRanges();
  nest.reusesInputs =
      llvm::none_of(op.getIndexingMapsArray(), [&](AffineMap map) {
        Labels loops = getPlainLoops(map);
        return llvm::all_of(order, [&](int64_t loop) {
          return ranges[loop] == 1 || llvm::is_contained(loops, loop);
        });
      });
  // A named op that is left gets no checks in front of it.
  if (nest.reusesInputs && nest.reduced && !importer.takesAll &&
      !isa<linalg::GenericOp>(op))
    return importer.refuse(kIsContraction);
  Shape extents = getExtents(importer, op);
  for (int64_t loop : order)
    nest.extents.push_back(extents[loop]);

  auto inOwnOrder = [&](ValueRange indices) {
    Values own(order.size());
    for (auto [loop, index] : llvm::zip_equal(order, indices))
      own[loop] = index;
    return own;
  };
  auto read = [&](Domain &domain, ValueRange indices, OpOperand &operand) {
    return domain.extract(
        operand.get(),
        llvm::map_to_vector(op.getMatchingIndexingMap(&operand).getResults(),
                            [&](AffineExpr index) {
                              return expandAffine(domain.scalars, index,
                                                  inOwnOrder(indices));
                            }));
  };
  auto start = [&](Domain &domain, ValueRange indices) {
    return llvm::map_to_vector(op.getDpsInitsMutable(), [&](OpOperand &init) {
      return read(domain, indices, init);
    });
  };
  auto step = [&](Domain &domain, ValueRange indices, ValueRange states) {
    Values arguments;
    for (OpOperand *operand : op.getOpOperandsMatchingBBargs())
      arguments.push_back(
          op.isDpsInit(operand)
              ? states[op.getTiedOpResult(operand).getResultNumber()]
              : read(domain, indices, *operand));
    return domain.inlineBody(*op.getBlock(), arguments, inOwnOrder(indices));
  };
  nest.start = start;
  nest.step = step;
  return convertNest(importer, nest);
}

Results importer::convertLinalgOp(Importer &importer, Operation *op) {
  if (auto structured = dyn_cast<LinalgOp>(op))
    return convertStructuredOp(importer, structured);
  auto softmax = dyn_cast<linalg::SoftmaxOp>(op);
  if (!softmax || op->getNumResults() != 1 ||
      !isa<FloatType>(softmax.getInputOperandType().getElementType()) ||
      softmax.getInputOperandType().getElementType() !=
          softmax.getOutputOperandType().getElementType())
    return failure();
  return Values{importer.b.softmax(importer.resolve(softmax.getInput()),
                                   softmax.getDimension())};
}
