// The generated definitions of the ops on sizes and tensors.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "fuser/Dialect/FuserOps.h"

#include "mlir/IR/TypeUtilities.h"
#include "mlir/Interfaces/ViewLikeInterface.h"

using namespace mlir;
using namespace mlir::fuser;

static ParseResult parseCombiner(OpAsmParser &parser, CombinerAttr &kind) {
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

static void printCombiner(OpAsmPrinter &printer, Operation * /*op*/,
                          CombinerAttr kind) {
  if (kind)
    printer << ' ' << stringifyCombiner(kind.getValue());
}

#define GET_OP_CLASSES
#include "fuser/Dialect/FuserOps.cpp.inc"

void FuserDialect::registerTensorOps() {
  addOperations<
#define GET_OP_LIST
#include "fuser/Dialect/FuserOps.cpp.inc"
      >();
}
