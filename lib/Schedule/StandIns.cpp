// Lets a function's inputs take loop transforms, as they do in nvFuser.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "fuser/Schedule/StandIns.h"

#include "fuser/Analysis/Reads.h"
#include "fuser/Analysis/SizeAnalysis.h"
#include "fuser/Dialect/FuserOps.h"

using namespace mlir;
using namespace mlir::fuser;

StandIns::Scope::Scope(StandIns &owner, func::FuncOp function) : owner(owner) {
  for (KernelOp kernel : function.getOps<KernelOp>()) {
    auto builder = OpBuilder::atBlockTerminator(&kernel.getBody().front());
    for (Value input : kernel.getBody().getArguments()) {
      if (!isTensor(input) || !isa<BlockArgument>(getOuterValue(input)))
        continue;
      OwningOpRef<StageOp> &stage = owner.stages[input];
      if (stage) {
        builder.insert(*stage);
        stage->getOp()->setOperands(input);
        continue;
      }
      auto copy =
          CopyOp::create(builder, input.getLoc(), input.getType(), input);
      stage = StageOp::wrap(builder, copy, getTensorName(input));
    }
  }
}

StandIns::Scope::~Scope() {
  for (OwningOpRef<StageOp> &stage : llvm::make_second_range(owner.stages)) {
    stage->getOp()->dropAllReferences();
    (*stage)->remove();
  }
}

Value fuser::getInputBehind(StageOp stage) {
  auto copy = dyn_cast<CopyOp>(*stage.getOp());
  return copy && stage->use_empty() && isa<BlockArgument>(copy.getSource())
             ? copy.getSource()
             : Value();
}
