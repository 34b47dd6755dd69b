//===- ControlFlow.cpp - Decodes a kernel's blocks and branches -----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Decoder.h"

#include "fuser/Runtime/Error.h"

#include "llvm/Analysis/LoopInfo.h"
#include "llvm/IR/DebugInfoMetadata.h"
#include "llvm/IR/Dominators.h"

using namespace mlir::fuser;
using namespace mlir::fuser::sim;
using llvm::BasicBlock;
using llvm::dyn_cast;
using llvm::isa;
using llvm::StringRef;

void Decoder::emitEdge(BasicBlock *from, BasicBlock *to) {
  Regs targets, sources;
  for (llvm::PHINode &phi : to->phis()) {
    targets.append(get(&phi));
    sources.append(get(phi.getIncomingValueForBlock(from)));
  }
  // The copies happen at once, so save each source that is also a target.
  for (Reg &source : sources) {
    auto isSource = [&](Reg reg) { return reg.position == source.position; };
    if (source.isConstant || llvm::none_of(targets, isSource))
      continue;
    Reg saved = builder.createRegister(source.type);
    builder.copy(saved, source);
    source = saved;
  }
  for (auto [target, source] : llvm::zip_equal(targets, sources))
    builder.copy(target, source);
  jumps.emplace_back(builder.getNextAddress(), to);
  builder.emit(Opcode::Jump);
}

Decoder::Decoded Decoder::decodeTerminator(llvm::Instruction &terminator) {
  BasicBlock *block = terminator.getParent();
  for (BasicBlock *successor : llvm::successors(block))
    for (llvm::PHINode &phi : successor->phis())
      if (!prepare(phi.getIncomingValueForBlock(block)))
        return std::nullopt;

  auto emitEdgeIf = [&](Reg condition, BasicBlock *successor) {
    uint32_t branch = builder.getNextAddress();
    builder.emit(Opcode::Branch, condition).targets[0] = branch + 1;
    emitEdge(block, successor);
    program.instructions[branch].targets[1] = builder.getNextAddress();
  };
  if (auto *branch = dyn_cast<llvm::BranchInst>(&terminator)) {
    if (branch->isConditional())
      emitEdgeIf(getScalar(branch->getCondition()), branch->getSuccessor(0));
    emitEdge(block, branch->getSuccessor(branch->getNumSuccessors() - 1));
  } else if (auto *table = dyn_cast<llvm::SwitchInst>(&terminator)) {
    for (auto &entry : table->cases()) {
      prepare(entry.getCaseValue());
      emitEdgeIf(builder.apply("eq", {getScalar(table->getCondition()),
                                      getScalar(entry.getCaseValue())}),
                 entry.getCaseSuccessor());
    }
    emitEdge(block, table->getDefaultDest());
  } else if (isa<llvm::ReturnInst>(terminator)) {
    builder.emit(Opcode::Exit);
  } else if (isa<llvm::UnreachableInst>(terminator)) {
    builder.emit(Opcode::Trap);
  } else {
    return std::nullopt;
  }
  return Regs{};
}

/// A reverse post-order in which what follows a loop comes after its body.
static std::vector<BasicBlock *> orderBlocks(llvm::Function &kernel) {
  llvm::LoopInfo loops{llvm::DominatorTree(kernel)};
  llvm::SmallPtrSet<BasicBlock *, 32> seen;
  std::vector<BasicBlock *> order;
  // Each entry is a block, and whether its successors are done.
  std::vector<std::pair<BasicBlock *, bool>> stack{{&kernel.front(), false}};
  while (!stack.empty()) {
    auto [block, isDone] = stack.back();
    stack.pop_back();
    if (isDone) {
      order.push_back(block);
    } else if (seen.insert(block).second) {
      stack.emplace_back(block, true);
      for (BasicBlock *successor : llvm::successors(block))
        stack.emplace_back(successor, false);
      // Visiting a loop's exits before its body puts them last.
      if (loops.isLoopHeader(block)) {
        llvm::SmallVector<BasicBlock *> exits;
        loops.getLoopFor(block)->getExitBlocks(exits);
        for (BasicBlock *exit : exits)
          stack.emplace_back(exit, false);
      }
    }
  }
  std::reverse(order.begin(), order.end());
  return order;
}

uint32_t Decoder::getLocation(const llvm::Instruction &instruction) {
  const llvm::DILocation *location = instruction.getDebugLoc();
  while (location && location->getLine() == 0)
    location = location->getInlinedAt();
  // The optimizer drops the line of what it merges or hoists. The line before
  // is the best guess, and the one that PTX line tables make too.
  if (!location)
    return builder.location;

  llvm::SmallString<128> text(location->getDirectory());
  if (location->getFilename().starts_with("/"))
    text.clear();
  llvm::raw_svector_ostream(text)
      << (text.empty() ? "" : "/") << location->getFilename() << ':'
      << location->getLine();
  auto [entry, isNew] = locations.try_emplace(text, program.locations.size());
  if (isNew)
    program.locations.emplace_back(text);
  return entry->second;
}

llvm::Error Decoder::run() {
  auto refuse = [&](const llvm::Value &value) {
    std::string text;
    llvm::raw_string_ostream(text) << value;
    const std::string &location = program.locations[builder.location];
    return makeCompileError(location + (location.empty() ? "" : ": ") +
                            "the simulator does not know `" +
                            StringRef(text).trim() + "` in kernel " +
                            program.name);
  };

  for (llvm::Argument &argument : kernel.args()) {
    llvm::SmallVector<ScalarType> scalars;
    if (!flatten(argument.getType(), scalars) || scalars.size() != 1 ||
        argument.hasByValAttr())
      return refuse(argument);
    Reg reg = builder.createParameter(scalars[0]);
    program.parameters.push_back({reg, argument.getType()->isPointerTy()});
    values[&argument] = {reg};
  }

  std::vector<BasicBlock *> blocks = orderBlocks(kernel);
  for (BasicBlock *block : blocks)
    for (llvm::PHINode &phi : block->phis())
      values[&phi] = createRegisters(phi.getType());

  llvm::DenseMap<BasicBlock *, uint32_t> addresses;
  for (BasicBlock *block : blocks) {
    addresses[block] = builder.getNextAddress();
    for (llvm::Instruction &instruction : *block) {
      builder.location = getLocation(instruction);
      Decoded regs = decode(instruction);
      if (!regs)
        return refuse(instruction);
      if (!instruction.getType()->isVoidTy())
        values[&instruction] = std::move(*regs);
    }
  }
  for (auto [jump, block] : jumps)
    llvm::fill(program.instructions[jump].targets, addresses[block]);

  allocateRegisters(program, builder.getNumRegisters());
  return llvm::Error::success();
}
