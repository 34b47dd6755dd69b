// Names, levels and options of passes.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "fuser/Compiler/PassContext.h"

#include "fuser/Compiler/Registration.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Pass/PassRegistry.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;
using namespace mlir::fuser;

ArrayRef<PassDescription> fuser::getKnownPasses() {
  constexpr bool needed = true;
  static const PassDescription passes[] = {
      {"InNestedModules", "fuser-in-nested-modules", 0, needed},
      {"ClaimOps", "fuser-claim-ops", 0, needed},
      {"ConvertLinalg", "convert-linalg-to-fuser", 0, needed},
      {"Outline", "fuser-outline", 0, needed},
      {"BufferizeCalls", "fuser-bufferize-calls", 0, needed},
      {"Normalize", "fuser-normalize", 0, needed},
      {"CanonicalizeSizes", "fuser-canonicalize-sizes", 0, needed},
      {"SetDevice", "fuser-set-device", 0, needed},
      {"MarkBatchInvariant", "fuser-mark-batch-invariant", 0, needed},
      {"AddFallback", "fuser-add-fallback", 0, needed},
      {"RelaxPrecision", "fuser-relax-precision", 2},
      {"HoistRowMoves", "fuser-hoist-row-moves", 2},
      {"LegalizeTopk", "fuser-legalize-topk", 0, needed},
      {"OnlineSoftmax", "fuser-online-softmax", 2},
      {"SimplifyReductions", "fuser-simplify-reductions", 2},
      {"SplitCat", "fuser-split-cat", 2},
      {"SplitReductions", "fuser-split-reductions", 2},
      {"Segment", "fuser-segment", 0, needed},
      {"AutoSchedule", "fuser-auto-schedule", 0, needed},
      {"SpreadRows", "fuser-spread-rows", 2},
      {"UpdateInPlace", "fuser-update-in-place", 1},
      {"LowerToLoops", "fuser-lower-to-loops", 0, needed},
      {"BuildLoops", "fuser-build-loops", 0, needed},
      {"ReuseBuffers", "fuser-reuse-buffers", 0, needed},
      {"PlaceBarriers", "fuser-place-barriers", 0, needed},
      {"CopyAsync", "fuser-copy-async", 2},
      {"LowerFaults", "fuser-lower-faults", 0, needed},
      {"LowerQuotients", "fuser-lower-quotients", 0, needed},
      {"LowerPredicates", "fuser-lower-predicates", 0, needed},
      {"LowerVectors", "fuser-lower-vectors", 0, needed},
      {"ReduceStrength", "fuser-reduce-strength", 2},
      {"LowerReductions", "fuser-lower-reductions", 0, needed},
      {"LowerSort", "fuser-lower-sort", 0, needed},
      {"CutBarriers", "fuser-cut-barriers", 0, needed},
      {"ConvertToGpu", "convert-fuser-to-gpu", 0, needed},
      {"ShareLaunches", "fuser-share-launches", 2},
      {"GpuToNvvm", "fuser-gpu-to-nvvm", 0, needed},
      {"EmitPtx", "fuser-emit-ptx", 0, needed},
      {"LowerForeignCalls", "fuser-lower-foreign-calls", 0, needed},
      {"LowerHost", "fuser-lower-host", 0, needed},
      {"Canonicalize", "canonicalize", 1},
      {"Cse", "cse", 1},
  };
  return passes;
}

llvm::Expected<PassDescription>
fuser::findPass(StringRef spelling, ArrayRef<PassDescription> others) {
  StringRef nearest;
  unsigned least = ~0U;
  for (const PassDescription &pass :
       llvm::concat<const PassDescription>(getKnownPasses(), others)) {
    if (pass.isCalled(spelling))
      return pass;
    for (StringRef candidate : {StringRef(pass.name), StringRef(pass.argument)})
      if (unsigned distance = spelling.edit_distance_insensitive(candidate);
          distance < least) {
        least = distance;
        nearest = candidate;
      }
  }
  registerPasses();
  if (PassInfo::lookup(spelling))
    return PassDescription{spelling.str(), spelling.str()};
  return llvm::createStringError("there is no pass '" + spelling +
                                 "'; did you mean '" + nearest + "'?");
}

llvm::Expected<PassSetting> PassSetting::parse(StringRef key, StringRef value) {
  auto [name, option] = key.split('.');
  auto isWord = [](StringRef text) {
    return !text.empty() && all_of(text, [](char c) {
      return llvm::isAlnum(c) || StringRef("_-+.,").contains(c);
    });
  };
  if (!isWord(option) || !isWord(value))
    return llvm::createStringError(
        "expected a setting such as EmitPtx.line_info=false, but got " + key +
        "=" + value);
  llvm::Expected<PassDescription> pass = findPass(name);
  if (!pass)
    return pass.takeError();

  PassSetting setting{pass->argument, option.str(), value.str()};
  llvm::replace(setting.option, '_', '-');

  registerPasses();
  OpPassManager trial;
  if (failed(parsePassPipeline(setting.pass + "{" + setting.option + "=" +
                                   setting.value + "}",
                               trial, llvm::nulls())))
    return llvm::createStringError("'" + name + "' has no option '" + option +
                                   "' that takes the value '" + value + "'");
  return setting;
}
