//===- EarlyLoads.cpp - Keeps a thread's loads in flight together ---------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "EarlyLoads.h"

#include "llvm/ADT/SetVector.h"
#include "llvm/Analysis/ValueTracking.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/InlineAsm.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/IntrinsicInst.h"
#include "llvm/Support/NVPTXAddrSpace.h"
#include "llvm/Transforms/Utils/BasicBlockUtils.h"

using namespace llvm;
using mlir::fuser::PinnedLoads;

static bool isLoadOfInput(const Instruction &instruction) {
  return instruction.hasMetadata(LLVMContext::MD_invariant_load);
}

static bool isWorthPinning(const Instruction &instruction) {
  auto *load = dyn_cast<LoadInst>(&instruction);
  return load && (isLoadOfInput(*load) || load->getPointerAddressSpace() ==
                                              NVPTXAS::ADDRESS_SPACE_SHARED);
}

PinnedLoads::PinnedLoads(Module &module)
    : pin(Intrinsic::getOrInsertDeclaration(&module, Intrinsic::fake_use)) {
  for (Function &function : module)
    for (Instruction &load : make_early_inc_range(instructions(function)))
      if (isWorthPinning(load))
        IRBuilder<>(load.getNextNode()).CreateCall(cast<Function>(pin), &load);
}

PinnedLoads::~PinnedLoads() {
  if (!pin)
    return;
  for (User *call : make_early_inc_range(pin->users()))
    cast<Instruction>(call)->eraseFromParent();
  cast<Function>(pin)->eraseFromParent();
}

/// Whether the block is the only user of a vector load. Scalar ones are better
/// off sunk, since each takes a register for as little as two bytes.
static bool attractsLoad(BasicBlock &block) {
  auto isInside = [&](User *user) {
    return cast<Instruction>(user)->getParent() == &block;
  };
  return any_of(block, [&](Instruction &user) {
    return any_of(user.operands(), [&](llvm::Value *operand) {
      auto *load = dyn_cast<LoadInst>(operand);
      return load && isLoadOfInput(*load) && load->getType()->isVectorTy() &&
             all_of(load->users(), isInside);
    });
  });
}

/// The aligned store of one, two or four words to global memory that ends the
/// block, if all before it may run in any thread.
static StoreInst *getOnlyEffect(BasicBlock &block) {
  auto *store =
      dyn_cast_or_null<StoreInst>(block.getTerminator()->getPrevNode());
  if (!store || !store->isSimple() ||
      store->getPointerAddressSpace() != NVPTXAS::ADDRESS_SPACE_GLOBAL)
    return nullptr;
  uint64_t bits = store->getAccessType()->getPrimitiveSizeInBits();
  if (!is_contained({32U, 64U, 128U}, bits) ||
      store->getAlign().value() * 8 < bits)
    return nullptr;
  auto isHarmless = [](Instruction &instruction) {
    if (auto *call = dyn_cast<CallInst>(&instruction))
      return call->doesNotAccessMemory() && !call->isConvergent() &&
             (call->isInlineAsm() || isa<IntrinsicInst>(call));
    return isSafeToSpeculativelyExecute(&instruction);
  };
  return all_of(make_range(block.begin(), store->getIterator()), isHarmless)
             ? store
             : nullptr;
}

static void replaceWithPredicated(StoreInst *store, llvm::Value *condition,
                                  bool expected) {
  IRBuilder<> b(store);
  unsigned count = store->getAccessType()->getPrimitiveSizeInBits() / 32;
  llvm::Value *words = b.CreateBitCast(
      store->getValueOperand(), FixedVectorType::get(b.getInt32Ty(), count));
  SmallVector<llvm::Value *> operands{condition, store->getPointerOperand()};
  std::string constraints = "b,l";
  for (unsigned i = 0; i < count; ++i) {
    operands.push_back(b.CreateExtractElement(words, i));
    constraints += ",r";
  }
  StringRef access = count == 4   ? "v4.b32 [$1], {$2, $3, $4, $5};"
                     : count == 2 ? "v2.b32 [$1], {$2, $3};"
                                  : "b32 [$1], $2;";
  auto *type = llvm::FunctionType::get(
      b.getVoidTy(),
      map_to_vector(operands, [](llvm::Value *v) { return v->getType(); }),
      /*isVarArg=*/false);
  b.CreateCall(InlineAsm::get(
                   type,
                   ((expected ? "@" : "@!") + ("$0 st.global." + access)).str(),
                   constraints + ",~{memory}",
                   /*hasSideEffects=*/true),
               operands);
  store->eraseFromParent();
}

void mlir::fuser::predicateStores(Function &function) {
  SmallVector<BasicBlock *> joins;
  for (BasicBlock &block : function) {
    BasicBlock *head = block.getSinglePredecessor();
    BasicBlock *join = block.getSingleSuccessor();
    auto *branch = head ? dyn_cast<BranchInst>(head->getTerminator()) : nullptr;
    if (!branch || !join || !is_contained(successors(head), join) ||
        !join->phis().empty() || !attractsLoad(block))
      continue;
    StoreInst *store = getOnlyEffect(block);
    if (!store)
      continue;
    for (Instruction &instruction : block)
      instruction.dropUBImplyingAttrsAndMetadata();
    replaceWithPredicated(store, branch->getCondition(),
                          branch->getSuccessor(0) == &block);
    ReplaceInstWithInst(branch, BranchInst::Create(&block));
    joins.append({&block, join});
  }
  for (BasicBlock *block : SmallSetVector<BasicBlock *, 8>(from_range, joins))
    MergeBlockIntoPredecessor(block);
}
