//===- Prepare.cpp - Reduces a kernel to what the decoder takes -----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Decoder.h"

#include "fuser/Runtime/Error.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Analysis/TargetTransformInfo.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/IntrinsicInst.h"
#include "llvm/IR/Module.h"
#include "llvm/IR/ReplaceConstant.h"
#include "llvm/Transforms/Utils/Cloning.h"
#include "llvm/Transforms/Utils/LowerMemIntrinsics.h"

using namespace mlir::fuser;
using namespace mlir::fuser::sim;
using llvm::dyn_cast;
using llvm::StringRef;

/// Far deeper than libdevice's calls go; only recursion gets here.
static constexpr unsigned kMaxCallDepth = 16;

template <typename T>
static llvm::SmallVector<T *> collect(llvm::Function &kernel) {
  llvm::SmallVector<T *> found;
  for (llvm::Instruction &instruction : llvm::instructions(kernel))
    if (auto *match = dyn_cast<T>(&instruction))
      found.push_back(match);
  return found;
}

/// Threads have no stack. A call that stays is refused by the decoder.
static void inlineCalls(llvm::Function &kernel) {
  bool changed = true;
  for (unsigned depth = 0; changed && depth < kMaxCallDepth; ++depth) {
    changed = false;
    for (llvm::CallInst *call : collect<llvm::CallInst>(kernel)) {
      llvm::Function *callee = call->getCalledFunction();
      llvm::InlineFunctionInfo info;
      if (callee && !callee->isDeclaration() && callee != &kernel)
        changed |= llvm::InlineFunction(*call, info).isSuccess();
    }
  }
}

static void expandMemoryIntrinsics(llvm::Function &kernel) {
  llvm::TargetTransformInfo target(kernel.getDataLayout());
  for (llvm::MemIntrinsic *call : collect<llvm::MemIntrinsic>(kernel)) {
    if (auto *copy = dyn_cast<llvm::MemCpyInst>(call))
      llvm::expandMemCpyAsLoop(copy, target);
    else if (auto *fill = dyn_cast<llvm::MemSetInst>(call))
      llvm::expandMemSetAsLoop(fill);
    else if (!llvm::expandMemMoveAsLoop(llvm::cast<llvm::MemMoveInst>(call),
                                        target))
      continue;
    call->eraseFromParent();
  }
}

static void expandConstantExpressions(llvm::Function &kernel) {
  llvm::SmallVector<llvm::Constant *> globals;
  for (llvm::GlobalVariable &global : kernel.getParent()->globals())
    globals.push_back(&global);
  llvm::convertUsersOfConstantsToInstructions(globals, &kernel);
}

/// Reads an attribute of the form "x[,y[,z]]".
static std::optional<Dim3> getDim3(llvm::Function &kernel, StringRef name) {
  StringRef text = kernel.getFnAttribute(name).getValueAsString();
  if (text.empty())
    return std::nullopt;
  Dim3 size;
  for (uint32_t *extent : {&size.x, &size.y, &size.z}) {
    text.consumeInteger(10, *extent);
    text.consume_front(",");
  }
  return size;
}

/// Reads the compiler's "name:offset:elementSize;..." list.
static std::vector<SharedBuffer> getSharedBuffers(llvm::Function &kernel) {
  std::vector<SharedBuffer> buffers;
  StringRef text = kernel.getFnAttribute("fuser-shared").getValueAsString();
  for (StringRef entry : llvm::split(text, ';')) {
    auto [rest, elementSize] = entry.rsplit(':');
    auto [name, offset] = rest.rsplit(':');
    SharedBuffer buffer{name.str()};
    if (llvm::to_integer(offset, buffer.offset) &&
        llvm::to_integer(elementSize, buffer.elementSize) && buffer.elementSize)
      buffers.push_back(std::move(buffer));
  }
  llvm::sort(buffers, [](const SharedBuffer &a, const SharedBuffer &b) {
    return std::tie(a.offset, a.name) < std::tie(b.offset, b.name);
  });

  // Tensors that take turns in one place cannot be told apart.
  std::vector<SharedBuffer> merged;
  for (SharedBuffer &buffer : buffers) {
    if (!merged.empty() && merged.back().offset == buffer.offset)
      merged.back().name += "/" + buffer.name;
    else
      merged.push_back(std::move(buffer));
  }
  return merged;
}

llvm::Expected<Program> mlir::fuser::sim::decodeKernel(llvm::Function &kernel) {
  inlineCalls(kernel);
  expandMemoryIntrinsics(kernel);
  expandConstantExpressions(kernel);

  Program program;
  program.name = kernel.getName().str();
  program.maxBlock = getDim3(kernel, "nvvm.maxntid");
  program.requiredBlock = getDim3(kernel, "nvvm.reqntid");
  program.requiredCluster = getDim3(kernel, "nvvm.cluster_dim");
  program.sharedBuffers = getSharedBuffers(kernel);
  if (llvm::Error error = Decoder(kernel, program).run())
    return error;
  if (program.instructions.size() >= Program::kMaxInstructions ||
      program.variables.size() + program.parameters.size() >
          Address::kMaxRegions)
    return makeCompileError("kernel " + program.name +
                            " is too large for the simulator");
  return program;
}
