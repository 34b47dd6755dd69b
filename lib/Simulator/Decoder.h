//===- Decoder.h - From LLVM IR to the simulator's program ------*- C++ -*-===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FUSER_LIB_SIMULATOR_DECODER_H
#define FUSER_LIB_SIMULATOR_DECODER_H

#include "Builder.h"

#include "llvm/ADT/StringMap.h"
#include "llvm/IR/Instructions.h"

namespace mlir::fuser::sim {

/// Translates one kernel, whose calls have been inlined. ControlFlow.cpp walks
/// the blocks; the other parts are Decoder.cpp, Intrinsics.cpp and
/// InlinePtx.cpp.
class Decoder {
public:
  Decoder(llvm::Function &kernel, Program &program);

  llvm::Error run();

private:
  /// The registers that hold an instruction's result; nothing if the
  /// instruction is unknown.
  using Decoded = std::optional<Regs>;

  /// The scalars of a type, in order. False for a type with no such list.
  bool flatten(llvm::Type *type, llvm::SmallVectorImpl<ScalarType> &scalars);
  /// The first of them, for a type that is known to be supported.
  ScalarType getElementType(llvm::Type *type);
  unsigned countScalars(llvm::Type *type);
  Regs createRegisters(llvm::Type *type);

  /// Gives registers to constants, and tells whether that worked.
  bool prepare(llvm::Value *value);
  Decoded decodeConstant(llvm::Constant *constant);
  Decoded declareVariable(llvm::GlobalVariable &global);
  Reg addVariable(Variable variable);
  Regs get(llvm::Value *value) const { return values.lookup(value); }
  Reg getScalar(llvm::Value *value) const { return get(value).front(); }

  /// Calls `fn` on the corresponding elements of some operands, among which a
  /// scalar stands for all elements.
  Regs mapElements(llvm::ArrayRef<llvm::Value *> operands,
                   llvm::function_ref<Reg(llvm::ArrayRef<Reg>)> fn);
  Decoded applyToElements(llvm::StringRef name,
                          llvm::ArrayRef<llvm::Value *> operands);

  Decoded decode(llvm::Instruction &instruction);
  Decoded decodeCast(llvm::CastInst &cast);
  Decoded decodeAddress(llvm::GetElementPtrInst &gep);
  Decoded decodeAlloca(llvm::AllocaInst &alloca);
  Decoded decodeVectorOp(llvm::Instruction &instruction);
  Decoded decodeAggregateOp(llvm::Instruction &instruction,
                            llvm::ArrayRef<unsigned> indices);
  Decoded decodeAtomic(llvm::Instruction &instruction);
  bool emitAccess(Opcode opcode, llvm::Type *type, Reg address,
                  llvm::Align alignment, MemoryOrder order,
                  llvm::ArrayRef<Reg> parts);
  MemoryOrder getOrder(llvm::AtomicOrdering ordering, llvm::SyncScope::ID scope,
                       bool isVolatile);

  Decoded decodeTerminator(llvm::Instruction &terminator);
  void emitEdge(llvm::BasicBlock *from, llvm::BasicBlock *to);

  Decoded decodeCall(llvm::CallInst &call);
  Decoded decodeGenericIntrinsic(llvm::StringRef name, llvm::CallInst &call);
  Decoded decodeSpecialRegister(llvm::StringRef name);
  Decoded decodeSynchronization(llvm::StringRef name, llvm::ArrayRef<Reg> args);
  Decoded decodeAsyncIntrinsic(llvm::StringRef name, llvm::ArrayRef<Reg> args);
  Decoded decodeAsyncStore(llvm::ArrayRef<Reg> args);
  Reg addToMbarrier(Reg address, Reg amount, Scope scope);
  Decoded decodeWarpIntrinsic(llvm::StringRef name, llvm::ArrayRef<Reg> args);
  Decoded decodeShuffle(llvm::StringRef name, llvm::ArrayRef<Reg> args);
  Decoded decodeMatrixProduct(llvm::StringRef name, llvm::ArrayRef<Reg> args);
  Decoded decodeBitIntrinsic(llvm::StringRef name, llvm::ArrayRef<Reg> args);
  Decoded decodeInlinePtx(llvm::StringRef text, llvm::CallInst &call);
  /// Decodes an NVVM intrinsic or a PTX instruction on floats, from a name such
  /// as "fma.rm.ftz.f".
  Decoded decodeFloatInstruction(llvm::StringRef name, llvm::CallInst &call);

  uint32_t getLocation(const llvm::Instruction &instruction);

  llvm::Function &kernel;
  const llvm::DataLayout &layout;
  Program &program;
  Builder builder;
  llvm::DenseMap<llvm::Value *, Regs> values;
  llvm::StringMap<uint32_t> locations;
  /// Jumps that wait for the address of a block.
  std::vector<std::pair<uint32_t, llvm::BasicBlock *>> jumps;
};

} // namespace mlir::fuser::sim

#endif // FUSER_LIB_SIMULATOR_DECODER_H
