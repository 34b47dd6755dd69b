//===- Decoder.cpp - From LLVM IR to the simulator's program --------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Decoder.h"

#include "Operations.h"

#include "llvm/Analysis/ConstantFolding.h"
#include "llvm/IR/Constants.h"
#include "llvm/IR/GetElementPtrTypeIterator.h"
#include "llvm/IR/Module.h"

using namespace mlir::fuser;
using namespace mlir::fuser::sim;
using llvm::ArrayRef;
using llvm::cast;
using llvm::dyn_cast;
using llvm::isa;
using llvm::StringRef;

static constexpr unsigned kSharedAddressSpace = 3;

Decoder::Decoder(llvm::Function &kernel, Program &program)
    : kernel(kernel), layout(kernel.getDataLayout()), program(program),
      builder(program) {}

//===----------------------------------------------------------------------===//
// Types and values
//===----------------------------------------------------------------------===//

bool Decoder::flatten(llvm::Type *type,
                      llvm::SmallVectorImpl<ScalarType> &scalars) {
  auto repeat = [&](llvm::Type *element, uint64_t count) {
    for (uint64_t i = 0; i < count; ++i)
      if (!flatten(element, scalars))
        return false;
    return true;
  };
  auto add = [&](ScalarType scalar) {
    scalars.push_back(scalar);
    return true;
  };
  switch (type->getTypeID()) {
  case llvm::Type::VoidTyID:
    return true;
  case llvm::Type::HalfTyID:
    return add(kF16);
  case llvm::Type::BFloatTyID:
    return add(kBF16);
  case llvm::Type::FloatTyID:
    return add(kF32);
  case llvm::Type::DoubleTyID:
    return add(kF64);
  case llvm::Type::PointerTyID:
    return add(kI64);
  case llvm::Type::IntegerTyID:
    return type->getIntegerBitWidth() <= 128 &&
           add(ScalarType::getInteger(type->getIntegerBitWidth()));
  case llvm::Type::FixedVectorTyID:
    return repeat(type->getScalarType(),
                  cast<llvm::FixedVectorType>(type)->getNumElements());
  case llvm::Type::ArrayTyID:
    return repeat(type->getArrayElementType(), type->getArrayNumElements());
  case llvm::Type::StructTyID:
    return llvm::all_of(type->subtypes(), [&](llvm::Type *field) {
      return flatten(field, scalars);
    });
  default:
    return false;
  }
}

ScalarType Decoder::getElementType(llvm::Type *type) {
  llvm::SmallVector<ScalarType> scalars;
  flatten(type, scalars);
  return scalars.front();
}

unsigned Decoder::countScalars(llvm::Type *type) {
  llvm::SmallVector<ScalarType> scalars;
  flatten(type, scalars);
  return scalars.size();
}

Regs Decoder::createRegisters(llvm::Type *type) {
  llvm::SmallVector<ScalarType> scalars;
  flatten(type, scalars);
  Regs regs;
  for (ScalarType scalar : scalars)
    regs.push_back(builder.createRegister(scalar));
  return regs;
}

bool Decoder::prepare(llvm::Value *value) {
  auto *constant = dyn_cast<llvm::Constant>(value);
  if (!constant || values.contains(value))
    return true;
  llvm::SmallVector<ScalarType> scalars;
  if (!flatten(value->getType(), scalars))
    return false;
  Decoded regs = decodeConstant(constant);
  if (regs)
    values[value] = std::move(*regs);
  return regs.has_value();
}

static Bits toBits(const llvm::APInt &value) {
  llvm::APInt wide = value.zext(128);
  return Bits{wide.extractBitsAsZExtValue(64, 64)} << 64 |
         wide.extractBitsAsZExtValue(64, 0);
}

Decoder::Decoded Decoder::decodeConstant(llvm::Constant *constant) {
  llvm::Type *type = constant->getType();
  if (type->isVectorTy() || type->isAggregateType()) {
    Regs regs;
    for (unsigned i = 0, count = countScalars(type); regs.size() < count; ++i) {
      llvm::Constant *element = constant->getAggregateElement(i);
      if (!element || !prepare(element))
        return std::nullopt;
      regs.append(get(element));
    }
    return regs;
  }

  ScalarType scalar = getElementType(type);
  if (isa<llvm::UndefValue>(constant))
    return Regs{builder.getUndefined(scalar)};
  if (constant->isNullValue())
    return Regs{builder.getConstant(scalar, 0)};
  if (auto *integer = dyn_cast<llvm::ConstantInt>(constant))
    return Regs{builder.getConstant(scalar, toBits(integer->getValue()))};
  if (auto *real = dyn_cast<llvm::ConstantFP>(constant))
    return Regs{
        builder.getConstant(scalar, toBits(real->getValue().bitcastToAPInt()))};
  if (auto *global = dyn_cast<llvm::GlobalVariable>(constant))
    return declareVariable(*global);
  return std::nullopt;
}

Reg Decoder::addVariable(Variable variable) {
  program.variables.push_back(std::move(variable));
  return builder.getConstant(kI64,
                             Address::getBase(program.variables.size() - 1));
}

Decoder::Decoded Decoder::declareVariable(llvm::GlobalVariable &global) {
  Variable variable;
  variable.name = global.getName().str();
  variable.size = layout.getTypeAllocSize(global.getValueType());
  if (global.getAddressSpace() == kSharedAddressSpace) {
    variable.space = Space::Shared;
    variable.isDynamicShared = global.isDeclaration();
    if (!variable.isDynamicShared) {
      variable.offset = program.staticSharedSize;
      program.staticSharedSize += llvm::alignTo(variable.size, 16);
    }
    return Regs{addVariable(std::move(variable))};
  }

  // Any other variable is a table, so that a store to it is a fault.
  if (!global.hasInitializer())
    return std::nullopt;
  variable.space = Space::Constant;
  for (uint64_t offset = 0; offset < variable.size; ++offset) {
    auto *byte = llvm::dyn_cast_or_null<llvm::ConstantInt>(
        llvm::ConstantFoldLoadFromConst(
            global.getInitializer(), llvm::Type::getInt8Ty(global.getContext()),
            llvm::APInt(64, offset), layout));
    if (!byte)
      return std::nullopt;
    variable.initializer.push_back(byte->getZExtValue());
  }
  return Regs{addVariable(std::move(variable))};
}

Regs Decoder::mapElements(ArrayRef<llvm::Value *> operands,
                          llvm::function_ref<Reg(ArrayRef<Reg>)> fn) {
  llvm::SmallVector<Regs, 3> all;
  size_t count = 0;
  for (llvm::Value *operand : operands)
    count = std::max(count, all.emplace_back(get(operand)).size());
  Regs results;
  for (size_t i = 0; i < count; ++i) {
    Regs elements;
    for (const Regs &regs : all)
      elements.push_back(regs[regs.size() == 1 ? 0 : i]);
    results.push_back(fn(elements));
  }
  return results;
}

Decoder::Decoded Decoder::applyToElements(StringRef name,
                                          ArrayRef<llvm::Value *> operands) {
  if (operands.empty() || operands.size() > 3 ||
      !Builder::canApply(name, getScalar(operands[0]).type))
    return std::nullopt;
  return mapElements(
      operands, [&](ArrayRef<Reg> regs) { return builder.apply(name, regs); });
}

//===----------------------------------------------------------------------===//
// Values from values
//===----------------------------------------------------------------------===//

Decoder::Decoded Decoder::decodeCast(llvm::CastInst &cast) {
  using llvm::Instruction;
  llvm::Value *source = cast.getOperand(0);
  ScalarType from = getScalar(source).type, to = getElementType(cast.getType());
  unsigned opcode = cast.getOpcode();
  if (opcode == Instruction::BitCast)
    return builder.repack(get(source), to);

  bool isSigned = opcode == Instruction::SExt ||
                  opcode == Instruction::SIToFP ||
                  opcode == Instruction::FPToSI;
  if (!from.isFloat() && !to.isFloat())
    return mapElements(source, [&](ArrayRef<Reg> regs) {
      return builder.resize(regs[0], to.bits, isSigned);
    });
  if (from.bits > 64 || to.bits > 64)
    return std::nullopt;
  return mapElements(source, [&](ArrayRef<Reg> regs) {
    if (to.isFloat())
      return builder.convert(regs[0], to, isSigned);
    // The GPU saturates at the width of its registers, 16 bits at the least.
    auto wide = ScalarType::getInteger(
        std::max(16U, llvm::bit_ceil<unsigned>(to.bits)));
    return builder.resize(builder.convert(regs[0], wide, isSigned), to.bits);
  });
}

Decoder::Decoded Decoder::decodeAddress(llvm::GetElementPtrInst &gep) {
  if (gep.getType()->isVectorTy())
    return std::nullopt;
  Reg address = getScalar(gep.getPointerOperand());
  uint64_t offset = 0;
  for (auto it = gep_type_begin(gep), end = gep_type_end(gep); it != end;
       ++it) {
    auto *constant = dyn_cast<llvm::ConstantInt>(it.getOperand());
    if (llvm::StructType *type = it.getStructTypeOrNull()) {
      offset += layout.getStructLayout(type)->getElementOffset(
          constant->getZExtValue());
      continue;
    }
    uint64_t stride = it.getSequentialElementStride(layout);
    if (constant) {
      offset += stride * constant->getSExtValue();
      continue;
    }
    Reg step = builder.resize(getScalar(it.getOperand()), 64, true);
    if (stride != 1)
      step = builder.apply("mul", step, stride);
    address = builder.apply("add", {address, step});
  }
  return Regs{offset ? builder.apply("add", address, offset) : address};
}

Decoder::Decoded Decoder::decodeAlloca(llvm::AllocaInst &alloca) {
  std::optional<llvm::TypeSize> size = alloca.getAllocationSize(layout);
  if (!size)
    return std::nullopt;
  Variable variable;
  variable.space = Space::Local;
  variable.name = alloca.hasName() ? alloca.getName().str() : "a local array";
  variable.offset = program.localSize;
  variable.size = *size;
  program.localSize += variable.size;
  return Regs{addVariable(std::move(variable))};
}

Decoder::Decoded Decoder::decodeVectorOp(llvm::Instruction &instruction) {
  Regs elements = get(instruction.getOperand(0));
  ScalarType type = elements[0].type;
  if (auto *shuffle = dyn_cast<llvm::ShuffleVectorInst>(&instruction)) {
    elements.append(get(shuffle->getOperand(1)));
    Regs results;
    for (int index : shuffle->getShuffleMask())
      results.push_back(index < 0 ? builder.getUndefined(type)
                                  : elements[index]);
    return results;
  }

  llvm::Value *index = instruction.getOperand(instruction.getNumOperands() - 1);
  auto choose = [&](unsigned position, Reg ifThere, Reg otherwise) {
    if (auto *constant = dyn_cast<llvm::ConstantInt>(index))
      return constant->getValue() == position ? ifThere : otherwise;
    return builder.select(builder.apply("eq", getScalar(index), position),
                          ifThere, otherwise);
  };
  if (isa<llvm::InsertElementInst>(instruction)) {
    for (auto [i, element] : llvm::enumerate(elements))
      element = choose(i, getScalar(instruction.getOperand(1)), element);
    return elements;
  }
  Reg result = builder.getUndefined(type);
  for (auto [i, element] : llvm::enumerate(elements))
    result = choose(i, element, result);
  return Regs{result};
}

Decoder::Decoded Decoder::decodeAggregateOp(llvm::Instruction &instruction,
                                            ArrayRef<unsigned> indices) {
  Regs regs = get(instruction.getOperand(0));
  llvm::Type *type = instruction.getOperand(0)->getType();
  unsigned first = 0;
  for (unsigned index : indices) {
    for (unsigned i = 0; i < index; ++i)
      first += countScalars(llvm::ExtractValueInst::getIndexedType(type, i));
    type = llvm::ExtractValueInst::getIndexedType(type, index);
  }
  if (isa<llvm::ExtractValueInst>(instruction))
    return Regs(ArrayRef(regs).slice(first, countScalars(type)));
  llvm::copy(get(instruction.getOperand(1)), regs.begin() + first);
  return regs;
}

//===----------------------------------------------------------------------===//
// Memory
//===----------------------------------------------------------------------===//

MemoryOrder Decoder::getOrder(llvm::AtomicOrdering ordering,
                              llvm::SyncScope::ID scope, bool isVolatile) {
  StringRef name = kernel.getContext().getSyncScopeName(scope).value_or("");
  MemoryOrder order;
  order.isAtomic = isVolatile || ordering != llvm::AtomicOrdering::NotAtomic;
  if (scope == llvm::SyncScope::SingleThread)
    return order;
  order.acquires = llvm::isAcquireOrStronger(ordering);
  order.releases = llvm::isReleaseOrStronger(ordering);
  order.scope = name == "block"     ? Scope::Block
                : name == "cluster" ? Scope::Cluster
                                    : Scope::Device;
  return order;
}

bool Decoder::emitAccess(Opcode opcode, llvm::Type *type, Reg address,
                         llvm::Align alignment, MemoryOrder order,
                         ArrayRef<Reg> parts) {
  if (type->isAggregateType()) {
    for (unsigned i = 0; !parts.empty(); ++i) {
      llvm::Type *field = llvm::ExtractValueInst::getIndexedType(type, i);
      auto *record = dyn_cast<llvm::StructType>(type);
      uint64_t offset =
          record ? layout.getStructLayout(record)->getElementOffset(i)
                 : i * layout.getTypeAllocSize(field);
      if (!emitAccess(opcode, field, builder.apply("add", address, offset),
                      llvm::commonAlignment(alignment, offset), order,
                      parts.take_front(countScalars(field))))
        return false;
      parts = parts.drop_front(countScalars(field));
    }
    return true;
  }

  // This rules out vectors of bits, and pointers of 32 bits.
  uint64_t size = layout.getTypeStoreSize(type);
  if (size != parts.size() * parts[0].type.getStoreSize())
    return false;
  Instruction &access = builder.emit(opcode, address);
  access.parts.assign(parts.begin(), parts.end());
  access.size = size;
  access.alignment = std::min(alignment.value(), llvm::bit_floor(size));
  access.order = order;
  return true;
}

Decoder::Decoded Decoder::decodeAtomic(llvm::Instruction &instruction) {
  Regs operands;
  for (llvm::Value *operand : instruction.operands())
    operands.append(get(operand));
  if (operands.size() != instruction.getNumOperands())
    return std::nullopt;

  StringRef name = "cmpxchg";
  MemoryOrder order;
  if (auto *update = dyn_cast<llvm::AtomicRMWInst>(&instruction)) {
    name = llvm::AtomicRMWInst::getOperationName(update->getOperation());
    name = name == "min" ? "smin" : name == "max" ? "smax" : name;
    order = getOrder(update->getOrdering(), update->getSyncScopeID(), true);
  } else {
    auto &swap = cast<llvm::AtomicCmpXchgInst>(instruction);
    order = getOrder(swap.getMergedOrdering(), swap.getSyncScopeID(), true);
  }
  Reg value = operands[1];
  LaneFunction function =
      findOperation(name, name == "xchg" ? value.asInteger().type : value.type)
          .function;
  if (!function)
    return std::nullopt;

  Instruction &atomic = builder.emit(Opcode::Atomic, value.type, operands);
  atomic.function = function;
  atomic.bits = value.type.bits;
  atomic.size = atomic.alignment = value.type.getStoreSize();
  atomic.order = order;
  Regs results{atomic.result};
  if (isa<llvm::AtomicCmpXchgInst>(instruction))
    results.push_back(builder.apply("eq", {results[0], value}));
  return results;
}

//===----------------------------------------------------------------------===//
// Dispatch
//===----------------------------------------------------------------------===//

Decoder::Decoded Decoder::decode(llvm::Instruction &instruction) {
  llvm::Type *type = instruction.getType();
  llvm::SmallVector<ScalarType> scalars;
  if (!flatten(type, scalars))
    return std::nullopt;
  if (isa<llvm::PHINode>(instruction))
    return get(&instruction);

  auto *call = dyn_cast<llvm::CallInst>(&instruction);
  llvm::SmallVector<llvm::Value *> operands(call ? call->args()
                                                 : instruction.operands());
  if (!llvm::all_of(operands,
                    [&](llvm::Value *value) { return prepare(value); }))
    return std::nullopt;

  if (call)
    return decodeCall(*call);
  if (instruction.isTerminator())
    return decodeTerminator(instruction);
  if (instruction.isBinaryOp() || instruction.isUnaryOp())
    return applyToElements(instruction.getOpcodeName(), operands);
  if (auto *compare = dyn_cast<llvm::CmpInst>(&instruction))
    return applyToElements(compare->getPredicateName(compare->getPredicate()),
                           operands);
  if (auto *cast = dyn_cast<llvm::CastInst>(&instruction))
    return decodeCast(*cast);
  if (isa<llvm::SelectInst>(instruction))
    return mapElements(operands, [&](ArrayRef<Reg> regs) {
      return builder.select(regs[0], regs[1], regs[2]);
    });
  if (isa<llvm::FreezeInst>(instruction))
    return get(operands[0]);
  if (auto *gep = dyn_cast<llvm::GetElementPtrInst>(&instruction))
    return decodeAddress(*gep);
  if (auto *alloca = dyn_cast<llvm::AllocaInst>(&instruction))
    return decodeAlloca(*alloca);
  if (isa<llvm::ExtractElementInst, llvm::InsertElementInst,
          llvm::ShuffleVectorInst>(instruction))
    return decodeVectorOp(instruction);
  if (auto *extract = dyn_cast<llvm::ExtractValueInst>(&instruction))
    return decodeAggregateOp(instruction, extract->getIndices());
  if (auto *insert = dyn_cast<llvm::InsertValueInst>(&instruction))
    return decodeAggregateOp(instruction, insert->getIndices());
  if (isa<llvm::AtomicRMWInst, llvm::AtomicCmpXchgInst>(instruction))
    return decodeAtomic(instruction);

  auto decodeAccess = [&](auto *access, Opcode opcode, llvm::Type *type,
                          Regs parts) {
    return emitAccess(opcode, type, getScalar(access->getPointerOperand()),
                      access->getAlign(),
                      getOrder(access->getOrdering(), access->getSyncScopeID(),
                               access->isVolatile()),
                      parts)
               ? Decoded(parts)
               : std::nullopt;
  };
  if (auto *load = dyn_cast<llvm::LoadInst>(&instruction))
    return decodeAccess(load, Opcode::Load, type, createRegisters(type));
  if (auto *store = dyn_cast<llvm::StoreInst>(&instruction))
    return decodeAccess(store, Opcode::Store, operands[0]->getType(),
                        get(operands[0]));
  if (auto *fence = dyn_cast<llvm::FenceInst>(&instruction)) {
    builder.emit(Opcode::Fence).order =
        getOrder(fence->getOrdering(), fence->getSyncScopeID(), false);
    return Regs{};
  }
  return std::nullopt;
}
