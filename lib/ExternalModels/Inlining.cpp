// Says which fuser ops may move into a caller.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "fuser/Dialect/FuserOps.h"
#include "fuser/ExternalModels/Registration.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/Interfaces/FunctionInterfaces.h"
#include "mlir/Transforms/InliningUtils.h"

using namespace mlir;
using namespace mlir::fuser;

static bool isFunctionArgument(Value value) {
  Block *block = value.getParentBlock();
  return isa<BlockArgument>(value) && block->isEntryBlock() &&
         isa<FunctionOpInterface>(block->getParentOp());
}

namespace {
struct Inlining : DialectInlinerInterface {
  explicit Inlining(Dialect *dialect) : DialectInlinerInterface(dialect) {}

  bool isLegalToInline(Operation *op, Region * /*destination*/,
                       bool /*wouldBeCloned*/,
                       IRMapping &arguments) const override {
    // A failed guard sends the call to another variant of its own function.
    if (isa<GuardOp, GuardLayoutOp>(op))
      return false;
    // Only an argument has strides.
    if (isa<StrideOp, CheckContiguousOp>(op))
      return isFunctionArgument(arguments.lookupOrDefault(op->getOperand(0)));
    return true;
  }

  /// A body moves with its op, as it is.
  bool shouldAnalyzeRecursively(Operation * /*op*/) const override {
    return false;
  }
};
} // namespace

void fuser::registerInlinerInterface(DialectRegistry &registry) {
  registry.addExtension(+[](MLIRContext *, FuserDialect *dialect) {
    dialect->addInterfaces<Inlining>();
  });
}
