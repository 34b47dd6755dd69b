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

/// Where the second factor's registers are among the operands of `mma.sync`.
constexpr unsigned kMatrixOperands[] = {4, 5};

static bool isBarrier(Instruction &instruction) {
  auto *call = dyn_cast<IntrinsicInst>(&instruction);
  return call &&
         call->getIntrinsicID() == Intrinsic::nvvm_barrier_cta_sync_aligned_all;
}

/// The driver's compiler would sink a read-only load past a barrier, where its
/// latency adds to that of all before it. A plain one stays in place.
static void stream(LoadInst *load, unsigned count) {
  bool isEarly =
      std::any_of(load->getIterator(), load->getParent()->end(), isBarrier);
  if (count != 4 && !isEarly)
    return;
  IRBuilder<> b(load);
  Value *address = load->getPointerOperand();
  Type *word = b.getInt32Ty();
  auto *type = FunctionType::get(
      StructType::get(b.getContext(), SmallVector<Type *>(count, word)),
      address->getType(), /*isVarArg=*/false);
  std::string code = isEarly ? "ld.global" : "ld.global.nc";
  code += ".L1::no_allocate.L2::128B";
  code += count == 4 ? ".v4.b32 {$0, $1, $2, $3}, [$4];"
                     : ".v2.b32 {$0, $1}, [$2];";
  Value *words = b.CreateCall(
      InlineAsm::get(type, code, count == 4 ? "=r,=r,=r,=r,l" : "=r,=r,l",
                     /*hasSideEffects=*/true),
      address);
  Value *vector = PoisonValue::get(FixedVectorType::get(word, count));
  for (unsigned i = 0; i < count; ++i)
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

  for (llvm::Value *source : sources) {
    auto *load = dyn_cast<LoadInst>(source);
    if (!load || !load->hasMetadata(LLVMContext::MD_invariant_load) ||
        load->getPointerAddressSpace() != NVPTXAS::ADDRESS_SPACE_GLOBAL)
      continue;
    uint64_t bits = load->getType()->getPrimitiveSizeInBits();
    if ((bits == 64 || bits == 128) && load->getAlign() >= bits / 8)
      stream(load, bits / 32);
  }
}
