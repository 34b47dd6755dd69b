//===- TensorCores.cpp - A warp's matrix product --------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// A warp is 8 groups of 4 threads. For `mma.sync.m16n8k16`, group g holds rows
// g and g + 8 of A and column g of B, a quarter of each in a thread. Thread t
// of the group gets columns 2t and 2t + 1 of those rows. It fetches their
// factors with shuffles, which also check that the whole warp is there.
//
// A GPU adds the terms in another order, and so may differ in the last bits.
//
//===----------------------------------------------------------------------===//

#include "Decoder.h"

using namespace mlir::fuser::sim;
using llvm::ArrayRef;

Decoder::Decoded Decoder::decodeMatrixProduct(llvm::StringRef name,
                                              ArrayRef<Reg> args) {
  constexpr unsigned kThreads = 4, kSums = 4;
  if (!name.consume_front("mma.m16n8k16.row.col.") ||
      (name != "bf16" && name != "f32.f32"))
    return std::nullopt;
  ScalarType type = name == "bf16" ? kBF16 : kF16;
  Regs words = builder.repack(args.drop_back(kSums), kI32);
  Regs sums(args.take_back(kSums));

  auto fetch = [&](Reg first, Reg second, Reg lane) {
    Regs fetched;
    for (Reg word : {first, second})
      fetched.push_back(
          builder
              .emit(Opcode::Shuffle, kI32,
                    {builder.getConstant(kI32, kAllLanes), word, lane})
              .result);
    return Regs(llvm::map_range(builder.repack(fetched, type), [&](Reg factor) {
      return builder.convert(factor, kF32);
    }));
  };
  Reg lane = builder.readSpecial(Special::LaneId);
  Reg ownGroup = builder.apply("and", lane, kWarpSize - kThreads);
  Reg columnGroup = builder.apply(
      "mul", builder.apply("and", lane, kThreads - 1), 2 * kThreads);
  for (unsigned thread = 0; thread < kThreads; ++thread) {
    Reg source = builder.apply("add", ownGroup, thread);
    Regs rows[] = {fetch(words[0], words[2], source),
                   fetch(words[1], words[3], source)};
    for (unsigned column = 0; column < 2; ++column) {
      Regs factors =
          fetch(words[4], words[5],
                builder.apply("add", columnGroup, column * kThreads + thread));
      for (auto [half, row] : llvm::enumerate(rows))
        for (auto [lhs, rhs] : llvm::zip_equal(row, factors))
          sums[2 * half + column] =
              builder.apply("fma", {lhs, rhs, sums[2 * half + column]});
    }
  }
  return sums;
}
