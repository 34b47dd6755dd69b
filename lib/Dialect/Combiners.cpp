// What the ops that take a built-in combiner or a region for one share.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "Combiners.h"

#include "OpSupport.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::fuser;

ParseResult fuser::parseCombiner(OpAsmParser &parser, CombinerAttr &kind) {
  StringRef keyword;
  SMLoc loc = parser.getCurrentLocation();
  if (failed(parser.parseOptionalKeyword(&keyword)))
    return success();
  std::optional<Combiner> combiner = symbolizeCombiner(keyword);
  if (!combiner)
    return parser.emitError(loc, "unknown combiner '")
           << keyword << "'; expected add, mul, max, min, umax, umin, and, or";
  kind = CombinerAttr::get(parser.getContext(), *combiner);
  return success();
}

void fuser::printCombiner(OpAsmPrinter &printer, Operation * /*op*/,
                          CombinerAttr kind) {
  if (kind)
    printer << ' ' << stringifyCombiner(kind.getValue());
}

static SmallVector<Type> getElementTypes(TypeRange types) {
  return llvm::map_to_vector(
      types, [](Type type) { return getElementTypeOrSelf(type); });
}

LogicalResult fuser::verifyCombiner(Operation *op, CombinerAttr kind,
                                    bool hasRegion, ArrayAttr identities,
                                    TypeRange states) {
  if (bool(kind) == hasRegion)
    return op->emitOpError("needs either a built-in combiner or a region");
  SmallVector<Type> elements = getElementTypes(states);
  if (kind && kind.getValue() > Combiner::Min &&
      llvm::any_of(elements, llvm::IsaPred<FloatType>))
    return op->emitOpError("can apply '")
           << stringifyCombiner(kind.getValue()) << "' only to integers";
  if (kind && !identities)
    return success();
  if (!identities || identities.size() != elements.size())
    return op->emitOpError("needs one identity for each input");
  for (auto [identity, element] : llvm::zip_equal(identities, elements))
    if (!isa<IntegerAttr, FloatAttr>(identity) ||
        cast<TypedAttr>(identity).getType() != element)
      return op->emitOpError("has the identity ")
             << identity << " for elements of type " << element;
  return success();
}

LogicalResult fuser::verifyCombinerBody(Operation *op, Region &body,
                                        TypeRange states) {
  SmallVector<Type> tuple = getElementTypes(states);
  return verifyScalarBody(
      op, body, llvm::to_vector(llvm::concat<Type>(tuple, tuple)), tuple);
}
