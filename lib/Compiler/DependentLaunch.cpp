//===- DependentLaunch.cpp - Lets a kernel start early --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "DependentLaunch.h"

#include "fuser/Support/DependentLaunch.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/IntrinsicInst.h"
#include "llvm/IR/IntrinsicsNVPTX.h"
#include "llvm/Support/NVPTXAddrSpace.h"

using namespace llvm;

static bool mustWait(Instruction &instruction) {
  auto *call = dyn_cast<IntrinsicInst>(&instruction);
  if (call && call->getIntrinsicID() == Intrinsic::nvvm_prefetch_global_L2)
    return false;
  return instruction.mayReadOrWriteMemory() || instruction.isTerminator();
}

/// The driver's compiler takes a read-only load for free of all order, and
/// moves it up past a plain wait. It moves none past a loop, so the wait is in
/// one, which it cannot tell runs once.
static void insertWait(Instruction &first) {
  BasicBlock *entry = first.getParent();
  BasicBlock *rest = entry->splitBasicBlock(&first);
  BasicBlock *loop = entry->splitBasicBlock(entry->getTerminator());
  IRBuilder<> b(entry->getTerminator());
  b.CreateIntrinsic(Intrinsic::nvvm_griddepcontrol_launch_dependents, {});
  Value *never = b.CreateIsNeg(
      b.CreateIntrinsic(Intrinsic::nvvm_read_ptx_sreg_dynamic_smem_size, {}));

  loop->getTerminator()->eraseFromParent();
  b.SetInsertPoint(loop);
  b.CreateIntrinsic(Intrinsic::nvvm_griddepcontrol_wait, {});
  b.CreateCondBr(never, loop, rest);
}

void mlir::fuser::allowDependentLaunch(Module &module) {
  IRBuilder<> b(module.getContext());
  for (Function &function : module) {
    if (function.getCallingConv() != CallingConv::PTX_Kernel ||
        function.empty())
      continue;
    insertWait(*find_if(function.getEntryBlock(), mustWait));
  }
  module.insertGlobalVariable(new GlobalVariable(
      b.getInt8Ty(), /*isConstant=*/true, GlobalValue::ExternalLinkage,
      b.getInt8(1), kWaitsSymbol, GlobalValue::NotThreadLocal,
      NVPTXAS::ADDRESS_SPACE_CONST));
}
