// The default rules of the tensor op interface.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "fuser/Dialect/FuserInterfaces.h"

#include "OpSupport.h"

using namespace mlir;
using namespace mlir::fuser;

#include "fuser/Dialect/FuserInterfaces.cpp.inc"

SmallVector<int64_t> fuser::detail::getIdentityMap(Value operand) {
  return llvm::to_vector(llvm::seq(getRank(operand)));
}

SmallVector<Expr> fuser::detail::getMappedDomain(Operation *op,
                                                 const Sizes &sizes) {
  auto tensorOp = cast<TensorOpInterface>(op);
  SmallVector<Expr> domain(tensorOp.getIterKinds().size(),
                           sizes.getContext().getConstant(1));
  for (OpOperand &operand : llvm::reverse(op->getOpOperands())) {
    if (!isa<TensorType>(operand.get().getType()))
      continue;
    for (auto [axis, extent] :
         llvm::zip_equal(tensorOp.getAxisMap(operand.getOperandNumber(), sizes),
                         sizes.getShape(operand.get())))
      if (axis != kNoAxis)
        domain[axis] = extent;
  }
  return domain;
}

Access fuser::detail::getMappedAccess(Operation *op, unsigned operand,
                                      ArrayRef<Expr> index,
                                      const Sizes &sizes) {
  Access access;
  for (int64_t axis : cast<TensorOpInterface>(op).getAxisMap(operand, sizes))
    access.indices.push_back(axis == kNoAxis ? sizes.getContext().getConstant(0)
                                             : index[axis]);
  return access;
}
