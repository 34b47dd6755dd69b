// A libFuzzer target for the readers of array files, input specs and
// cache entries.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "Formats.h"
#include "Inputs.h"
#include "Plan.h"
#include "fuser/Runtime/DiskCache.h"
#include "llvm/Support/Endian.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/xxhash.h"

#include <fstream>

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

/// The checksum is made right, or nothing would get past it.
static void readEntry(std::string entry) {
  llvm::support::endian::write64le(
      entry.data(), llvm::xxh3_64bits(StringRef(entry).drop_front(8)));
  if (llvm::sys::fs::create_directories("fuzzed-cache/key"))
    std::abort();
  std::ofstream("fuzzed-cache/key/entry.variant") << entry;
  DiskCache("fuzzed-cache", /*maxBytes=*/1)
      .forEach("key", [](StringRef bytes, StringRef) {
        std::optional<Plan> plan = Plan::deserialize(bytes);
        if (plan && plan->serialize() != bytes)
          std::abort();
      });
}

extern "C" int LLVMFuzzerTestOneInput(const char *data, size_t size) {
  StringRef bytes(data, size);
  if (isNpy(bytes))
    llvm::consumeError(readNpy(bytes, ElementType::BF16).takeError());
  else if (isNpz(bytes))
    readAll(listNpz(bytes));
  else if (isSafetensors(bytes))
    readAll(listSafetensors(bytes));
  else if (bytes.starts_with("checksum"))
    readEntry(bytes.str());
  else
    readSpec(bytes);
  return 0;
}
