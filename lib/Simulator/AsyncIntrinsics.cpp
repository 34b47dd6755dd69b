//===- AsyncIntrinsics.cpp - Asynchronous copies and mbarriers ------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// An asynchronous access completes at once, as the hardware's may. An mbarrier
// is an atomic counter of what its first phase still waits for: arrivals in the
// upper half, and bytes in the lower. It has no second phase.
//
//===----------------------------------------------------------------------===//

#include "Decoder.h"

#include "Operations.h"

using namespace mlir::fuser::sim;
using llvm::ArrayRef;
using llvm::StringRef;

constexpr unsigned kArrivalShift = 32;

/// An aligned load or store of all of `parts`.
static Instruction &emitWhole(Builder &builder, Opcode opcode, Reg address,
                              ArrayRef<Reg> parts) {
  Instruction &access = builder.emit(opcode, address);
  access.parts.assign(parts.begin(), parts.end());
  access.size = access.alignment = parts.size() * parts[0].type.getStoreSize();
  return access;
}

Reg Decoder::addToMbarrier(Reg address, Reg amount, Scope scope) {
  Instruction &update = builder.emit(Opcode::Atomic, kI64, {address, amount});
  update.function = findOperation("add", kI64).function;
  update.bits = kI64.bits;
  update.size = update.alignment = kI64.getStoreSize();
  update.order = {/*isAtomic=*/true, /*acquires=*/false, /*releases=*/true,
                  scope};
  return update.result;
}

/// The operands are the target, its mbarrier, and the words.
Decoder::Decoded Decoder::decodeAsyncStore(ArrayRef<Reg> args) {
  Bits bytes =
      emitWhole(builder, Opcode::Store, args[0], args.drop_front(2)).size;
  addToMbarrier(args[1], builder.getConstant(kI64, uint64_t(-bytes)),
                Scope::Cluster);
  return Regs{};
}

Decoder::Decoded Decoder::decodeAsyncIntrinsic(StringRef name,
                                               ArrayRef<Reg> args) {
  if (name.starts_with("cp.async.cg.shared.global.16")) {
    Regs words;
    for (unsigned i = 0; i < 4; ++i)
      words.push_back(builder.createRegister(kI32));
    emitWhole(builder, Opcode::Load, args[1], words);
    // Past the given number of bytes, it writes zeros.
    if (args.size() == 3)
      for (auto [i, word] : llvm::enumerate(words))
        word = builder.select(builder.apply("ugt", args[2], 4 * i), word,
                              builder.getConstant(kI32, 0));
    emitWhole(builder, Opcode::Store, args[0], words);
    return Regs{};
  }
  if (name == "cp.async.commit.group" || name == "cp.async.wait.group")
    return Regs{};

  if (name == "mbarrier.init.shared") {
    Reg arrivals =
        builder.apply("shl", builder.resize(args[1], 64), kArrivalShift);
    emitWhole(builder, Opcode::Store, args[0], arrivals);
    return Regs{};
  }
  if (name == "fence.mbarrier_init.release.cluster") {
    builder.emit(Opcode::Fence).order = {/*isAtomic=*/true, /*acquires=*/false,
                                         /*releases=*/true, Scope::Cluster};
    return Regs{};
  }
  if (name == "mbarrier.arrive.expect.tx.scope.cta.space.cta") {
    Reg amount = builder.apply("sub", builder.resize(args[1], 64),
                               Bits{1} << kArrivalShift);
    return Regs{addToMbarrier(args[0], amount, Scope::Block)};
  }
  if (name == "mbarrier.try.wait.parity.scope.cluster.space.cta") {
    Reg missing = builder.createRegister(kI64);
    emitWhole(builder, Opcode::Load, args[0], missing).order = {
        /*isAtomic=*/true, /*acquires=*/true, /*releases=*/false,
        Scope::Cluster};
    return Regs{builder.apply("eq", missing, 0)};
  }
  return std::nullopt;
}
