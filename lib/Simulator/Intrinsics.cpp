//===- Intrinsics.cpp - The intrinsics that the simulator knows -----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Decoder.h"

#include "Operations.h"

#include "llvm/ADT/StringSwitch.h"
#include "llvm/IR/InlineAsm.h"
#include "llvm/IR/IntrinsicInst.h"

using namespace mlir::fuser::sim;
using llvm::ArrayRef;
using llvm::is_contained;
using llvm::StringRef;

template <typename T>
using Switch = llvm::StringSwitch<std::optional<T>>;

//===----------------------------------------------------------------------===//
// LLVM's intrinsics
//===----------------------------------------------------------------------===//

/// Tests a float against a mask of `llvm::FPClassTest`.
static Reg emitClassTest(Builder &builder, Reg value, unsigned classes) {
  ScalarType type = value.type;
  unsigned fraction = type == kF16    ? 10
                      : type == kBF16 ? 7
                      : type == kF32  ? 23
                                      : 52;
  Bits sign = Bits{1} << (type.bits - 1), normal = Bits{1} << fraction;
  Bits infinity = sign - normal, quiet = infinity + normal / 2;
  // Each class is a range of bit patterns, and a NaN may have either sign.
  const std::tuple<unsigned, unsigned, Bits, Bits> ranges[] = {
      {llvm::fcPosZero, llvm::fcNegZero, 0, 1},
      {llvm::fcPosSubnormal, llvm::fcNegSubnormal, 1, normal},
      {llvm::fcPosNormal, llvm::fcNegNormal, normal, infinity},
      {llvm::fcPosInf, llvm::fcNegInf, infinity, infinity + 1},
      {llvm::fcSNan, llvm::fcSNan, infinity + 1, quiet},
      {llvm::fcQNan, llvm::fcQNan, quiet, sign}};
  Reg result = builder.getConstant(kI1, 0);
  auto include = [&](Bits begin, Bits size) {
    Reg distance = builder.apply("sub", value.asInteger(), begin);
    result =
        builder.apply("or", {result, builder.apply("ult", distance, size)});
  };
  for (auto [positive, negative, begin, end] : ranges) {
    if (classes & positive)
      include(begin, end - begin);
    if (classes & negative)
      include(sign + begin, end - begin);
  }
  return result;
}

Decoder::Decoded Decoder::decodeGenericIntrinsic(StringRef name,
                                                 llvm::CallInst &call) {
  llvm::SmallVector<llvm::Value *> args(call.args());
  auto map = [&](auto fn) { return mapElements(args, fn); };

  if (name == "trap" || name == "debugtrap") {
    builder.emit(Opcode::Trap);
    return Regs{};
  }
  if (is_contained({"expect", "canonicalize"}, name))
    return get(args[0]);
  // The second operand only says which inputs are poison.
  if (is_contained({"abs", "ctlz", "cttz"}, name))
    return applyToElements(name, args[0]);
  if (name == "is.fpclass") {
    unsigned classes = llvm::cast<llvm::ConstantInt>(args[1])->getZExtValue();
    return map(
        [&](ArrayRef<Reg> x) { return emitClassTest(builder, x[0], classes); });
  }
  if (name == "fptosi.sat" || name == "fptoui.sat") {
    ScalarType type = getElementType(call.getType());
    if (type.bits > 64)
      return std::nullopt;
    return map([&](ArrayRef<Reg> x) {
      return builder.convert(x[0], type, name == "fptosi.sat");
    });
  }
  if (name == "scmp" || name == "ucmp") {
    unsigned bits = call.getType()->getScalarSizeInBits();
    return map([&](ArrayRef<Reg> x) {
      Reg above = builder.apply(name == "scmp" ? "sgt" : "ugt", x);
      Reg below = builder.apply(name == "scmp" ? "slt" : "ult", x);
      return builder.apply(
          "sub", {builder.resize(above, bits), builder.resize(below, bits)});
    });
  }

  // Checked and saturating arithmetic happen at twice the width.
  auto *binary = llvm::dyn_cast<llvm::BinaryOpIntrinsic>(&call);
  if (binary && getScalar(args[0]).type.bits <= 64) {
    unsigned bits = getScalar(args[0]).type.bits;
    bool isSigned = binary->isSigned();
    Regs overflows;
    Regs results = map([&](ArrayRef<Reg> x) {
      auto widen = [&](Reg a) { return builder.resize(a, 2 * bits, isSigned); };
      Reg exact =
          builder.apply(llvm::Instruction::getOpcodeName(binary->getBinaryOp()),
                        {widen(x[0]), widen(x[1])});
      if (llvm::isa<llvm::SaturatingInst>(binary)) {
        Bits limit = Bits{1} << (bits - isSigned);
        exact = builder.apply("smin", exact, limit - 1);
        return builder.resize(
            builder.apply("smax", exact, isSigned ? -limit : 0), bits);
      }
      Reg result = builder.resize(exact, bits);
      overflows.push_back(builder.apply("ne", {exact, widen(result)}));
      return result;
    });
    results.append(overflows);
    return results;
  }

  if (name.consume_front("vector.reduce.")) {
    name = name == "fmax" ? "maxnum" : name == "fmin" ? "minnum" : name;
    Regs elements;
    for (llvm::Value *arg : args)
      elements.append(get(arg));
    if (!Builder::canApply(name, elements[0].type))
      return std::nullopt;
    Reg result = elements[0];
    for (Reg element : llvm::drop_begin(elements))
      result = builder.apply(name, {result, element});
    return Regs{result};
  }

  return applyToElements(llvm::StringSwitch<StringRef>(name)
                             .Case("fmuladd", "fma")
                             .Cases({"roundeven", "nearbyint"}, "rint")
                             .Case("minimumnum", "minnum")
                             .Case("maximumnum", "maxnum")
                             .Default(name),
                         args);
}

//===----------------------------------------------------------------------===//
// Thread indices and synchronization
//===----------------------------------------------------------------------===//

Decoder::Decoded Decoder::decodeSpecialRegister(StringRef name) {
  if (name == "warpsize")
    return Regs{builder.getConstant(kI32, kWarpSize)};

  if (name.consume_front("lanemask.")) {
    Reg self = builder.apply("shl", {builder.getConstant(kI32, 1),
                                     builder.readSpecial(Special::LaneId)});
    if (name == "eq")
      return Regs{self};
    Reg below = builder.apply("sub", self, 1);
    if (name == "le" || name == "gt")
      below = builder.apply("or", {below, self});
    return Regs{name.front() == 'l' ? below
                                    : builder.apply("xor", below, kAllLanes)};
  }

  unsigned axis = name.consume_back(".y") ? 1 : name.consume_back(".z") ? 2 : 0;
  name.consume_back(".x");
  std::optional<Special> special =
      Switch<Special>(name)
          .Case("tid", Special::ThreadId)
          .Case("ntid", Special::BlockSize)
          .Case("ctaid", Special::BlockId)
          .Case("nctaid", Special::GridSize)
          .Case("clusterid", Special::ClusterId)
          .Case("nclusterid", Special::NumClusters)
          .Case("cluster.ctaid", Special::BlockIdInCluster)
          .Case("cluster.nctaid", Special::ClusterSize)
          .Case("cluster.ctarank", Special::RankInCluster)
          .Case("cluster.nctarank", Special::BlocksInCluster)
          .Case("laneid", Special::LaneId)
          .Case("warpid", Special::WarpId)
          .Case("dynamic_smem_size", Special::DynamicSharedSize)
          .Default(std::nullopt);
  if (!special)
    return std::nullopt;
  return Regs{builder.readSpecial(*special, axis)};
}

Decoder::Decoded Decoder::decodeSynchronization(StringRef name,
                                                ArrayRef<Reg> args) {
  // Barriers for a part of the block are not supported. Those for all of it
  // need no number, as all threads must meet at the same instruction.
  if (name.ends_with(".all") && name.consume_front("barrier.cta.")) {
    if (name.starts_with("sync")) {
      builder.emit(Opcode::Barrier);
      return Regs{};
    }
    bool isAnd = name.starts_with("red.and");
    Reg counted = isAnd ? builder.apply("xor", args[1], 1) : args[1];
    Reg count = builder.emit(Opcode::Barrier, kI32, counted).result;
    if (name.starts_with("red.popc"))
      return Regs{count};
    return Regs{builder.apply(isAnd ? "eq" : "ne", count, 0)};
  }

  if (name.starts_with("barrier.cluster.arrive")) {
    builder.emit(Opcode::ClusterArrive).order.releases =
        !name.contains("relaxed");
    return Regs{};
  }
  if (name.starts_with("barrier.cluster.wait")) {
    builder.emit(Opcode::ClusterWait);
    return Regs{};
  }

  if (std::optional<Scope> scope =
          Switch<Scope>(name)
              .Case("membar.cta", Scope::Block)
              .Case("fence.sc.cluster", Scope::Cluster)
              .Cases({"membar.gl", "membar.sys"}, Scope::Device)
              .Default(std::nullopt)) {
    builder.emit(Opcode::Fence).order = {true, true, true, *scope};
    return Regs{};
  }

  if (name.starts_with("mapa")) {
    Reg rank = builder.resize(builder.apply("add", args[1], 1), 64);
    rank = builder.apply("shl", builder.apply("umin", rank, 0xff),
                         Address::kRankShift);
    return Regs{builder.apply(
        "xor", {builder.apply("and", args[0], Address::kWithoutRank), rank})};
  }

  if (name == "exit") {
    builder.emit(Opcode::Exit);
    return Regs{};
  }
  // Launches run one after the other, and a spin-wait yields when it polls.
  if (name == "nanosleep" || name.starts_with("griddepcontrol") ||
      name.starts_with("prefetch"))
    return Regs{};
  return std::nullopt;
}

//===----------------------------------------------------------------------===//
// Warp collectives
//===----------------------------------------------------------------------===//

Decoder::Decoded Decoder::decodeShuffle(StringRef name, ArrayRef<Reg> args) {
  auto apply = [&](StringRef op, Reg a, Reg b) {
    return builder.apply(op, {a, b});
  };
  // The last operand packs a mask, which cuts the warp into segments, and the
  // lane in a segment past which a thread keeps its own value.
  Reg lane = builder.readSpecial(Special::LaneId);
  Reg offset = builder.apply("and", args[2], 31);
  Reg segment = builder.apply("and", builder.apply("lshr", args[3], 8), 31);
  Reg within = builder.apply("xor", segment, 31);
  Reg first = apply("and", lane, segment);
  Reg bound = apply("or", first, apply("and", args[3], within));

  Reg source = name.starts_with("up")     ? apply("sub", lane, offset)
               : name.starts_with("down") ? apply("add", lane, offset)
               : name.starts_with("bfly")
                   ? apply("xor", lane, offset)
                   : apply("xor", first, apply("and", offset, within));
  Reg inRange = apply(name.starts_with("up") ? "sge" : "sle", source, bound);
  source = builder.select(inRange, source, lane);

  Regs results{
      builder.emit(Opcode::Shuffle, args[1].type, {args[0], args[1], source})
          .result};
  if (name.ends_with("p"))
    results.push_back(inRange);
  return results;
}

Decoder::Decoded Decoder::decodeWarpIntrinsic(StringRef name,
                                              ArrayRef<Reg> args) {
  auto ballot = [&](Reg predicate) {
    return builder.emit(Opcode::Ballot, kI32, {args[0], predicate}).result;
  };
  auto none = [&](Reg predicate) {
    return builder.apply("eq", ballot(predicate), 0);
  };
  auto negate = [&](Reg a) { return builder.apply("xor", a, 1); };
  auto match = [&] { return builder.emit(Opcode::Match, kI32, args).result; };

  if (name.consume_front("shfl.sync."))
    return decodeShuffle(name, args);
  if (name == "activemask")
    return Regs{builder.readSpecial(Special::ActiveLanes)};
  if (name == "bar.warp.sync") {
    builder.emit(Opcode::SyncWarp, args);
    return Regs{};
  }
  if (name == "vote.ballot.sync")
    return Regs{ballot(args[1])};
  if (name == "vote.any.sync")
    return Regs{negate(none(args[1]))};
  if (name == "vote.all.sync")
    return Regs{none(negate(args[1]))};
  if (name == "vote.uni.sync")
    return Regs{builder.apply("or", {none(args[1]), none(negate(args[1]))})};
  if (name.starts_with("match.any.sync"))
    return Regs{match()};
  if (name.starts_with("match.all.sync")) {
    Reg all =
        builder.apply("eq", {match(), ballot(builder.getConstant(kI1, 1))});
    return Regs{builder.select(all, args[0], builder.getConstant(kI32, 0)),
                all};
  }
  if (name.consume_front("redux.sync.")) {
    name = name == "min" ? "smin" : name == "max" ? "smax" : name;
    LaneFunction function = findOperation(name, kI32).function;
    if (!function)
      return std::nullopt;
    Instruction &reduce =
        builder.emit(Opcode::ReduceAcrossWarp, kI32, {args[1], args[0]});
    reduce.function = function;
    return Regs{reduce.result};
  }
  return std::nullopt;
}

//===----------------------------------------------------------------------===//
// NVVM's arithmetic
//===----------------------------------------------------------------------===//

Decoder::Decoded Decoder::decodeBitIntrinsic(StringRef name,
                                             ArrayRef<Reg> args) {
  if (name == "prmt")
    return Regs{builder.apply(name, args)};
  if (name == "lohi.i2d")
    return builder.repack(args, kF64);
  if (name == "d2i.lo" || name == "d2i.hi")
    return Regs{builder.repack(args, kI32)[name == "d2i.hi"]};
  if (name == "ff.to.e4m3x2.rn" || name == "ff.to.e5m2x2.rn") {
    auto encode = [&](Reg a) {
      return builder.compute(getFloat8Conversion(name.contains("e4") ? 4 : 5),
                             ScalarType::getInteger(8), a);
    };
    return builder.repack({encode(args[1]), encode(args[0])}, kI16);
  }
  if (name.consume_front("mulhi.")) {
    unsigned bits = args[0].type.bits;
    auto widen = [&](Reg a) {
      return builder.resize(a, 2 * bits, !name.starts_with("u"));
    };
    Reg product = builder.apply("mul", {widen(args[0]), widen(args[1])});
    return Regs{builder.resize(builder.apply("lshr", product, bits), bits)};
  }
  return std::nullopt;
}

/// Whether an instruction converts, and if so whether its integer is signed.
static std::optional<bool> getConversionSign(StringRef op) {
  return Switch<bool>(op)
      .Cases({"d2f", "f2h", "f2f16", "f2bf16", "ff2f16x2", "ff2bf16x2"}, true)
      .Cases({"f2i", "f2ll", "d2i", "d2ll", "i2f", "ll2f", "i2d", "ll2d"}, true)
      .Cases({"f2ui", "f2ull", "d2ui", "d2ull"}, false)
      .Cases({"ui2f", "ull2f", "ui2d", "ull2d"}, false)
      .Default(std::nullopt);
}

Decoder::Decoded Decoder::decodeFloatInstruction(StringRef name,
                                                 llvm::CallInst &call) {
  llvm::SmallVector<StringRef> modifiers;
  name.split(modifiers, '.');
  StringRef op = modifiers.front();
  modifiers.erase(modifiers.begin());
  auto take = [&](StringRef modifier) {
    size_t before = modifiers.size();
    llvm::erase(modifiers, modifier);
    return modifiers.size() != before;
  };
  bool flushes = take("ftz"), saturates = take("sat"), keepsNaN = take("nan");
  Rounding rounding = take("rz")   ? Rounding::Zero
                      : take("rm") ? Rounding::Down
                      : take("rp") ? Rounding::Up
                                   : Rounding::Nearest;
  // An approximation is allowed to be exact, and the operands give the type.
  for (StringRef modifier : {"rn", "approx", "full", "f", "d", "f16", "f16x2",
                             "bf16", "bf16x2", "f32", "f64"})
    take(modifier);
  if (!modifiers.empty() || call.arg_empty() || call.arg_size() > 3 ||
      call.getType()->isVoidTy())
    return std::nullopt;

  ScalarType type = op == "f2h" ? kF16 : getElementType(call.getType());
  if (type.isFloat() && type.bits == 16 && rounding != Rounding::Nearest)
    return std::nullopt;
  auto flush = [&](Reg a) {
    return flushes && a.type.isFloat() ? builder.apply("flush", a) : a;
  };
  auto finish = [&](llvm::function_ref<Reg()> compute) {
    builder.rounding = rounding;
    Reg result = compute();
    builder.rounding = Rounding::Nearest;
    return flush(saturates ? builder.apply("saturate", result) : result);
  };
  llvm::SmallVector<llvm::Value *> args(call.args());

  if (std::optional<bool> isSigned = getConversionSign(op)) {
    // Of two packed values, the first goes in the upper half.
    Regs results;
    for (llvm::Value *arg : llvm::reverse(args)) {
      Reg value = flush(getScalar(arg));
      Reg result = finish([&] {
        return builder.convert(type.isFloat() ? value
                                              : builder.apply("rint", value),
                               type, *isSigned);
      });
      results.push_back(result.as(getElementType(call.getType())));
    }
    return results;
  }

  op = llvm::StringSwitch<StringRef>(op)
           .Case("add", "fadd")
           .Case("sub", "fsub")
           .Case("mul", "fmul")
           .Case("div", "fdiv")
           .Case("neg", "fneg")
           .Case("ex2", "exp2")
           .Case("lg2", "log2")
           .Case("round", "rint")
           .Case("fmin", keepsNaN ? "minimum" : "minnum")
           .Case("fmax", keepsNaN ? "maximum" : "maxnum")
           .Default(op);
  if (!type.isFloat() || !Builder::canApply(op, type))
    return std::nullopt;
  return mapElements(args, [&](ArrayRef<Reg> operands) {
    Regs flushed(llvm::map_range(operands, flush));
    return finish([&] { return builder.apply(op, flushed); });
  });
}

Decoder::Decoded Decoder::decodeCall(llvm::CallInst &call) {
  if (auto *ptx = llvm::dyn_cast<llvm::InlineAsm>(call.getCalledOperand()))
    return decodeInlinePtx(ptx->getAsmString(), call);

  Regs args;
  for (llvm::Value *arg : call.args())
    args.append(get(arg));

  auto *intrinsic = llvm::dyn_cast<llvm::IntrinsicInst>(&call);
  if (!intrinsic) {
    StringRef callee = call.getCalledOperand()->getName();
    if (callee == "__assertfail" && !args.empty()) {
      builder.emit(Opcode::FailAssertion, args[0]);
      return Regs{};
    }
    if (callee != "vprintf" || args.size() != 2)
      return std::nullopt;
    builder.emit(Opcode::Print, args);
    return Regs{builder.getConstant(kI32, 0)};
  }
  if (intrinsic->getIntrinsicID() == llvm::Intrinsic::not_intrinsic)
    return std::nullopt;
  if (intrinsic->isAssumeLikeIntrinsic() && call.getType()->isVoidTy())
    return Regs{};

  StringRef name = llvm::Intrinsic::getBaseName(intrinsic->getIntrinsicID());
  name.consume_front("llvm.");
  if (!name.consume_front("nvvm."))
    return decodeGenericIntrinsic(name, call);
  if (name == "exit") {
    builder.emit(Opcode::Exit);
    return Regs{};
  }
  if (name.consume_front("read.ptx.sreg."))
    return decodeSpecialRegister(name);
  if (Decoded regs = decodeSynchronization(name, args))
    return regs;
  if (Decoded regs = decodeAsyncIntrinsic(name, args))
    return regs;
  if (Decoded regs = decodeWarpIntrinsic(name, args))
    return regs;
  if (Decoded regs = decodeMatrixProduct(name, args))
    return regs;
  if (Decoded regs = decodeBitIntrinsic(name, args))
    return regs;
  return decodeFloatInstruction(name, call);
}
