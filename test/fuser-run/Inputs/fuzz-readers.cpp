// A libFuzzer target for the readers of array files, input specs and plans.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "Formats.h"
#include "Inputs.h"
#include "Plan.h"

using namespace mlir;
using namespace mlir::fuser::run;
using namespace mlir::fuser::runtime;

static void readAll(llvm::Expected<std::vector<StoredTensor>> stored) {
  if (!stored)
    return llvm::consumeError(stored.takeError());
  for (const StoredTensor &tensor : *stored)
    llvm::consumeError(tensor.read(ElementType::BF16).takeError());
}

static void readSpec(StringRef spec) {
  // These would read standard input, or files outside the working folder.
  if (spec.starts_with("-") || spec.contains('/'))
    return;
  for (ElementType type : {ElementType::U8, ElementType::F16}) {
    Signature signature;
    signature.arguments.push_back({type, /*isTensor=*/true});
    llvm::consumeError(
        InputReader(signature, /*seed=*/0, /*needsData=*/false).add(spec));
  }
}

extern "C" int LLVMFuzzerTestOneInput(const char *data, size_t size) {
  StringRef bytes(data, size);
  if (isNpy(bytes))
    llvm::consumeError(readNpy(bytes, ElementType::BF16).takeError());
  else if (isNpz(bytes))
    readAll(listNpz(bytes));
  else if (isSafetensors(bytes))
    readAll(listSafetensors(bytes));
  else if (std::optional<Plan> plan = Plan::deserialize(bytes))
    (void)plan->serialize();
  else
    readSpec(bytes);
  return 0;
}
