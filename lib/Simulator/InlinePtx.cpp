//===- InlinePtx.cpp - The simulator's twins of inline PTX ----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// The table is closed: it has single floating-point instructions, `st.async`,
// a vote on one bit, and the few sequences in libdevice that do wide arithmetic
// for argument reduction.
//
//===----------------------------------------------------------------------===//

#include "Decoder.h"

#include "llvm/ADT/StringExtras.h"

using namespace mlir::fuser::sim;
using llvm::StringRef;

/// The opcodes of the statements, but for declarations and moves.
static std::string listOpcodes(StringRef text) {
  llvm::SmallVector<StringRef> opcodes;
  for (StringRef statement : llvm::split(text, ';')) {
    StringRef opcode = llvm::getToken(statement, "{} \t\n").first;
    if (!opcode.empty() && opcode != ".reg" && opcode != "mov.b64")
      opcodes.push_back(opcode);
  }
  return llvm::join(opcodes, " ");
}

/// Whether the text is one statement on "$0, $1, ...", in that order.
static bool isPlainInstruction(StringRef text, unsigned numInputs) {
  std::string operands = llvm::getToken(text).second.str(), expected = "$0";
  llvm::erase_if(operands, llvm::isSpace);
  for (unsigned i = 1; i <= numInputs; ++i)
    expected += ",$" + std::to_string(i);
  return operands == expected + ";";
}

Decoder::Decoded Decoder::decodeInlinePtx(StringRef text,
                                          llvm::CallInst &call) {
  std::string opcodes = listOpcodes(text);
  if (isPlainInstruction(text, call.arg_size()))
    return decodeFloatInstruction(opcodes, call);

  Regs args;
  for (llvm::Value *arg : call.args())
    args.append(get(arg));
  if (text.starts_with("st.async.") && text.ends_with(", [$1];"))
    return decodeAsyncStore(args);
  auto is = [&](StringRef sequence, unsigned numInputs) {
    return opcodes == sequence && args.size() == numInputs;
  };
  auto multiplyAdd = [&] {
    ScalarType type = args[0].type;
    auto widen = [&](Reg a) { return builder.resize(a, 2 * type.bits); };
    Reg result = builder.apply("mul", {widen(args[0]), widen(args[1])});
    if (args.size() == 3)
      result = builder.apply("add", {result, widen(args[2])});
    return builder.repack(result, type);
  };

  if (is("and.b32 setp.ne.u32 vote.sync.ballot.b32 @!p", 2)) {
    Reg isSet = builder.apply("ne", builder.apply("and", args), 0);
    Reg all = builder.getConstant(kI32, UINT32_MAX);
    Reg votes = builder.emit(Opcode::Ballot, kI32, {all, isSet}).result;
    return Regs{
        builder.select(isSet, votes, builder.apply("xor", {votes, all}))};
  }
  if (is("setp.equ.f64 selp.f64", 4))
    return Regs{builder.select(builder.apply("ueq", {args[0], args[1]}),
                               args[2], args[3])};
  if (is("add.cc.u32 addc.cc.u32 addc.cc.u32 addc.u32", 4) ||
      is("sub.cc.u32 subc.cc.u32 subc.cc.u32 subc.u32", 4))
    return builder.repack(
        builder.apply(opcodes.substr(0, 3), builder.repack(args, kI128)), kI64);
  if (is("mad.lo.cc.u32 madc.hi.u32", 3) ||
      is("mad.lo.cc.u32 madc.hi.cc.u32 madc.hi.u32 mad.lo.cc.u32 "
         "madc.hi.cc.u32 madc.hi.u32 mad.lo.cc.u32 madc.lo.cc.u32 addc.u32",
         3) ||
      is("mul.lo.u32 mul.hi.u32 mad.lo.cc.u32 madc.hi.u32 mad.lo.cc.u32 "
         "madc.hi.cc.u32 madc.hi.u32 mad.lo.cc.u32 addc.u32",
         2))
    return multiplyAdd();
  return std::nullopt;
}
