//===- StreamedLoads.cpp - Keeps a product's matrix out of L1 -------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "StreamedLoads.h"

#include "llvm/ADT/SetVector.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/InlineAsm.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/IntrinsicInst.h"
#include "llvm/IR/IntrinsicsNVPTX.h"
#include "llvm/Support/NVPTXAddrSpace.h"

using namespace llvm;

constexpr unsigned kWords = 4;
/// Where the second factor's registers are among the operands of `mma.sync`.
constexpr unsigned kMatrixOperands[] = {4, 5};

static void stream(LoadInst *load) {
  IRBuilder<> b(load);
  Value *address = load->getPointerOperand();
  Type *word = b.getInt32Ty();
  auto *type = FunctionType::get(StructType::get(word, word, word, word),
                                 address->getType(), /*isVarArg=*/false);
  Value *words = b.CreateCall(
      InlineAsm::get(type,
                     "ld.global.nc.L1::no_allocate.L2::128B.v4.b32 "
                     "{$0, $1, $2, $3}, [$4];",
                     "=r,=r,=r,=r,l", /*hasSideEffects=*/true),
      address);
  Value *vector = PoisonValue::get(FixedVectorType::get(word, kWords));
  for (unsigned i = 0; i < kWords; ++i)
    vector = b.CreateInsertElement(vector, b.CreateExtractValue(words, i), i);
  load->replaceAllUsesWith(b.CreateBitCast(vector, load->getType()));
  load->eraseFromParent();
}

void mlir::fuser::streamMatrices(Function &function) {
  SetVector<llvm::Value *> sources;
  for (Instruction &instruction : instructions(function))
    if (auto *call = dyn_cast<IntrinsicInst>(&instruction);
        call && is_contained({Intrinsic::nvvm_mma_m16n8k16_row_col_bf16,
                              Intrinsic::nvvm_mma_m16n8k16_row_col_f32_f32},
                             call->getIntrinsicID()))
      for (unsigned operand : kMatrixOperands)
        sources.insert(call->getArgOperand(operand));
  for (size_t next = 0; next < sources.size(); ++next)
    if (auto *source = dyn_cast<Instruction>(sources[next]);
        source && !isa<LoadInst>(source))
      sources.insert_range(source->operand_values());

  for (llvm::Value *source : sources)
    if (auto *load = dyn_cast<LoadInst>(source);
        load && load->hasMetadata(LLVMContext::MD_invariant_load) &&
        load->getPointerAddressSpace() == NVPTXAS::ADDRESS_SPACE_GLOBAL &&
        load->getType()->getPrimitiveSizeInBits() == 32 * kWords &&
        load->getAlign() >= 4 * kWords)
      stream(load);
}
