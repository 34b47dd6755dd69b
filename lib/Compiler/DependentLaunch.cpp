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

/// Prefetches need not wait, nor what a cluster's blocks do to find each other.
static bool mustWait(Instruction &instruction) {
  if (auto *call = dyn_cast<IntrinsicInst>(&instruction))
    if (is_contained({Intrinsic::nvvm_prefetch_global_L2,
                      Intrinsic::nvvm_mbarrier_init_shared,
                      Intrinsic::nvvm_fence_mbarrier_init_release_cluster,
                      Intrinsic::nvvm_barrier_cluster_arrive_relaxed},
                     call->getIntrinsicID()))
      return false;
  return instruction.mayReadOrWriteMemory() || instruction.isTerminator();
}

/// The first access, or a branch before it that all threads reach. A branch
/// around nothing that must wait stays ahead of the wait.
static Instruction &findFirstToWait(BasicBlock &block) {
  Instruction &first = *find_if(block, mustWait);
  auto *branch = dyn_cast<BranchInst>(&first);
  if (!branch || branch->isUnconditional())
    return first;
  for (unsigned taken : {0, 1}) {
    BasicBlock *side = branch->getSuccessor(taken);
    BasicBlock *join = branch->getSuccessor(1 - taken);
    if (side->getSingleSuccessor() == join && join->hasNPredecessors(2) &&
        find_if(*side, mustWait)->isTerminator())
      return findFirstToWait(*join);
  }
  return first;
}

/// The driver's compiler takes a read-only load for free of all order, and
/// moves it up past a plain wait. It moves none past a loop, so the wait is in
/// one, which it cannot tell runs once.
static void insertWait(Instruction &first) {
  BasicBlock *entry = first.getParent();
  BasicBlock *rest = entry->splitBasicBlock(&first);
  BasicBlock *loop = entry->splitBasicBlock(entry->getTerminator());
  IRBuilder<> b(entry->getTerminator());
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
    insertWait(findFirstToWait(function.getEntryBlock()));
    b.SetInsertPoint(function.getEntryBlock().getFirstNonPHIOrDbgOrAlloca());
    b.CreateIntrinsic(Intrinsic::nvvm_griddepcontrol_launch_dependents, {});
  }
  module.insertGlobalVariable(new GlobalVariable(
      b.getInt8Ty(), /*isConstant=*/true, GlobalValue::ExternalLinkage,
      b.getInt8(1), kWaitsSymbol, GlobalValue::NotThreadLocal,
      NVPTXAS::ADDRESS_SPACE_CONST));
}
