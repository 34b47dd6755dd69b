// The ops whose results depend on the order of the elements along an axis.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "Builders.h"
#include "fuser/Builders/Definition.h"
#include "fuser/Dialect/FuserOrderOps.h"

namespace mlir::fuser::build {

/// Builds an op along one axis, which a tensor without axes is lent.
static Tensors along(Tensor x, int64_t dim,
                     function_ref<Tensors(Tensor, int64_t)> build) {
  if (x->getRank())
    return build(x, x->builder.getAxis(dim, x->getRank()));
  Tensors results = build(unsqueeze(x, {0}), x->builder.getAxis(dim, 1));
  for (Tensor &result : results)
    result = squeeze(result, {0});
  return results;
}

template <Combiner Kind>
static Tensor scan(Tensor x, int64_t dim) {
  FusionBuilder &b = x->builder;
  bool grows = Kind == Combiner::Add || Kind == Combiner::Mul;
  DataType dtype = grows && x->dtype <= I64 ? I64 : getComputeType(x->dtype);
  auto kind = b.ir.getAttr<CombinerAttr>(getCombinerFor(Kind, dtype));
  return along(cast(x, dtype), dim,
               [&](Tensor x, int64_t axis) -> Tensors {
                 if (x->shape.at(axis) == 1)
                   return {copy(x)};
                 return b.createAll<ScanOp>(dtype, x->shape, kind,
                                            getValues({x}), axis, ArrayAttr(),
                                            /*combinerCount=*/0);
               })
      .front();
}

static Tensors scanWith(FusionBuilder &b, const Tensors &states,
                        ArrayRef<Scalar> identities,
                        const TupleCombiner &combiner, int64_t dim) {
  auto [inputs, attribute] = prepareStates(b, states, identities);
  const Shape &shape = inputs.front()->shape;
  int64_t axis = b.getAxis(dim, shape.getRank());
  Tensors results = b.createAll<ScanOp>(getDataTypes(inputs), shape,
                                        CombinerAttr(), getValues(inputs), axis,
                                        attribute, /*combinerCount=*/1);
  buildCombiner(results, combiner);
  return results;
}

static Tensor logCumSumExp(Tensor x, int64_t dim) {
  auto add = [](Element a, Element b) {
    // Two equal infinities have no difference.
    Element gap = select(a == b, a.like(0), abs(a - b));
    return max(a, b) + math("log1p", math("exp", -gap));
  };
  auto combine = [&](ArrayRef<Operand> pair) -> SmallVector<Operand> {
    return {map(add, pair[0], pair[1])};
  };
  FusionBuilder &b = x->builder;
  return along(cast(x, getFloatType(x->dtype)), dim,
               [&](Tensor x, int64_t axis) {
                 Scalar identity = b.constant(-kInfinity);
                 return scanWith(b, {x}, identity, combine, axis);
               })
      .front();
}

static void checkIndexType(FusionBuilder &b, DataType dtype) {
  b.require(dtype == I64 || dtype == I32,
            "indices are Int or Int32, and not {0}", dtype);
}

Tensors sort(Tensor x, int64_t dim, bool descends, bool /*isStable*/,
             DataType indexType) {
  checkIndexType(x->builder, indexType);
  return along(x, dim, [&](Tensor x, int64_t axis) {
    return x->builder.inferAll<SortOp>(
        {x->dtype, indexType}, x->getRank(), x.getValue(), ValueRange(), axis,
        descends, isUnsigned(x->dtype), SortAlgorithmAttr());
  });
}

Tensors topk(Tensor x, Operand k, int64_t dim, bool takesLargest, bool sorts,
             DataType indexType) {
  FusionBuilder &b = x->builder;
  checkIndexType(b, indexType);
  if (Definition *whole =
          k->isTensor ? needDefinition(b, "a tensor `k`") : nullptr)
    k = whole->readBack(k);
  Size count = b.getSize(k);
  return along(x, dim, [&](Tensor x, int64_t axis) {
    return b.inferAll<TopkOp>({x->dtype, indexType}, x->getRank(), x.getValue(),
                              b.getIndex(count), axis, !takesLargest, !sorts,
                              isUnsigned(x->dtype), IntegerAttr(),
                              SortAlgorithmAttr());
  });
}

void addOrder(Table &table) {
  table.group = "Order";
  table.add("cumsum(arg, dim)", scan<Combiner::Add>, "The running sum.",
            kEachPart);
  table.add("cumprod(arg, dim)", scan<Combiner::Mul>, "The running product.");
  table.add("cummax(arg, dim)", scan<Combiner::Max>,
            "The running maximum, without indices.");
  table.add("cummin(arg, dim)", scan<Combiner::Min>,
            "The running minimum, without indices.");
  table.add("logcumsumexp(arg, dim)", logCumSumExp, "The running `logsumexp`.");
  table.add("scan(args, identities, combiner, dim)", scanWith,
            "The running form of `reduce`, along one axis. `combiner` takes "
            "the earlier tuple first, and need not be commutative.");
  table.add(
      "sort(arg, dim=-1, descending=False, stable=True, index_dtype='int64')",
      sort,
      "The sorted `values` and their `indices`. It is always stable; NaN is "
      "largest.");
  table.add(
      "argsort(arg, dim=-1, descending=False, stable=True, "
      "index_dtype='int64')",
      [](Tensor x, int64_t dim, bool descends, bool isStable, DataType dtype) {
        return sort(x, dim, descends, isStable, dtype).back();
      },
      "The indices of `sort`.");
  table.add(
      "topk(arg, k, dim=-1, largest=True, sorted=True, index_dtype='int64')",
      topk,
      "The `k` largest or smallest `values` and their `indices`, in `sort`'s "
      "order. `k` is an integer, a scalar, or an input tensor of one element.");
}

} // namespace mlir::fuser::build
