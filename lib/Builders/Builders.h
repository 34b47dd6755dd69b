// What the files of this library share.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_LIB_BUILDERS_BUILDERS_H
#define FUSER_LIB_BUILDERS_BUILDERS_H

#include "fuser/Builders/Ops.h"
#include "fuser/Builders/Table.h"

namespace mlir::fuser::build {

/// Each enters the builders of one file.
void addBits(Table &table);
void addComposites(Table &table);
void addDefinitions(Table &table);
void addElementwise(Table &table);
void addIndexing(Table &table);
void addMatrices(Table &table);
void addOrder(Table &table);
void addRandom(Table &table);
void addReductions(Table &table);
void addShapes(Table &table);
void addUpdates(Table &table);
void addViews(Table &table);

using Dtype = std::optional<DataType>;
using MaybeTensor = std::optional<Tensor>;
inline constexpr OnComplex kEachPart = OnComplex::EachPart;
inline constexpr OnComplex kAccept = OnComplex::Accept;

/// The maths of complex elements. Branch cuts are C's. Infinite parts may give
/// NaN where C's Annex G does not.
namespace complex {
Element multiply(Element a, Element b);
Element divide(Element a, Element b);
Element power(Element base, Element exponent);
Element length(Element z);
Element conjugate(Element z);
Element math(StringRef name, Element z);
} // namespace complex

/// The functions that take more than a few ops. The body of a map has no loops,
/// so their iterations are unrolled.
namespace formulas {
Element signBit(Element x);
/// C's quotient and remainder. For integers over zero both are 0.
Element divide(Element a, Element b);
Element fmod(Element a, Element b);
Element remainder(Element a, Element b);
Element power(Element base, Element exponent);
Element gcd(Element a, Element b);
Element shift(StringRef op, Element x, Element count);
Element nextAfter(Element x, Element target);
Element hypot(Element a, Element b);
Element erfinv(Element y);
Element erfcinv(Element y);
Element lgamma(Element x);
Element tgamma(Element x);
} // namespace formulas

/// A quotient within 4 ulp.
Operand estimate(Operand x, Operand y);
/// Refuses an infinity or a NaN that is to fill a tensor of integers.
void checkElement(Operand x, DataType dtype);
/// From nvFuser's stride order, in which 0 marks the fastest axis, to the axes
/// from the largest stride to the smallest.
Axes getAxesByStride(FusionBuilder &b, ArrayRef<int64_t> ranks, int64_t rank);
/// The definition that `b` builds; if there is none, an error about `what`.
Definition *needDefinition(FusionBuilder &b, StringRef what);

/// `index` as integers of a width that the dialect takes.
Tensor asIndices(Tensor index);
/// The axis of `dim`, for a tensor and indices of one rank.
int64_t getIndexedAxis(Tensor x, Tensor index, int64_t dim);
/// The leading part of `x` that has the shape of `index`, off `skipped`.
Tensor getCorner(Tensor x, Tensor index, int64_t skipped = -1);

/// The tensors of a user's combiner, with one shape and in the types that they
/// are combined in, and their identities.
std::pair<Tensors, ArrayAttr> prepareStates(FusionBuilder &b,
                                            const Tensors &states,
                                            ArrayRef<Scalar> identities);
/// Fills the region of a reduction or a scan that gives `results`.
void buildCombiner(const Tensors &results, const TupleCombiner &combiner);
SmallVector<Value> getValues(const Tensors &tensors);
SmallVector<DataType> getDataTypes(const Tensors &tensors);

} // namespace mlir::fuser::build

#endif // FUSER_LIB_BUILDERS_BUILDERS_H
