// Finds or compiles the variant of a program that suits a call.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "fuser/Runtime/Program.h"

#include "Cache/Tunings.h"
#include "Compilation.h"
#include "Execution/Variant.h"
#include "fuser/Compiler/PassContext.h"
#include "fuser/Runtime/DiskCache.h"
#include "fuser/Runtime/Executor.h"

using namespace mlir;
using namespace mlir::fuser;
using namespace mlir::fuser::runtime;
using llvm::Error;
using llvm::Expected;

Program::Program(Source text, Signature signature, CacheCounters *counters)
    : source(std::move(text)), signature(std::move(signature)),
      counters(counters), tunings(std::make_unique<Tunings>(source)) {}

Program::~Program() = default;

Expected<std::unique_ptr<Program>> Program::create(Source source,
                                                   CacheCounters *counters) {
  Expected<Signature> signature = Compilation().parse(source);
  if (!signature)
    return signature.takeError();
  return std::unique_ptr<Program>(
      new Program(std::move(source), std::move(*signature), counters));
}

//===----------------------------------------------------------------------===//
// Compiling
//===----------------------------------------------------------------------===//

StringRef Program::findTuning(std::optional<ArrayRef<Argument>> arguments,
                              const DeviceInfo *device) const {
  if (!arguments || !device || PassContext::current())
    return {};
  tunings->load(*device);
  return tunings->find(*arguments, *device);
}

Error Program::start(Compilation &compilation,
                     std::optional<ArrayRef<Argument>> arguments,
                     const DeviceInfo *device, StringRef tuning) const {
  if (Error error = compilation.parse(source).takeError())
    return error;
  if (arguments)
    compilation.setExamples(*arguments);
  if (device)
    compilation.setDevice(*device);
  return tuning.empty() ? Error::success() : compilation.setHeuristics(tuning);
}

/// The schedulers take the examples on trust, so the checks come first.
Error Program::runFront(Compilation &compilation, Call *bound) const {
  if (Error error = compilation.runFront())
    return error;
  if (!bound)
    return Error::success();
  Plan checks = compilation.getChecks(signature);
  auto missed = checks.evaluate(bound->registers, bound->numBound);
  if (!missed || !*missed)
    return missed.takeError();
  return makeInputError("the inputs fail a guard that is part of the source: " +
                        checks.strings[(*missed)->result]);
}

Error Program::selectFresh(const std::shared_ptr<Variant> &variant,
                           Call &call) const {
  Expected<bool> suits = call.select(variant);
  if (!suits || *suits)
    return suits.takeError();
  const Plan &plan = variant->plan;
  const Instruction *missed =
      llvm::cantFail(plan.evaluate(call.registers, call.numBound));
  return makeCompileError(
      "the inputs fail a guard of the variant that was compiled for them: " +
      plan.strings[missed->result]);
}

Expected<Program::Compiled> Program::compile(ArrayRef<Argument> arguments,
                                             Executor &executor,
                                             StringRef tuning,
                                             Call &call) const {
  const DeviceInfo &device = executor.getInfo();
  Compilation compilation;
  if (Error error = start(compilation, arguments, &device, tuning))
    return error;
  if (Error error = runFront(compilation, &call))
    return error;
  if (Error error = compilation.runBack(KernelFormat::PTX, Stage::GPU))
    return error;

  auto variant = std::make_shared<Variant>();
  if (Error error = compilation.getPlan(signature).moveInto(variant->plan))
    return error;
  if (Error error = selectFresh(variant, call))
    return error;
  variant->tuning = tuning;
  if (Error error = compilation.uploadConstants(*variant, executor))
    return error;
  auto images =
      compilation.buildImages(variant->plan.kernels, executor.getDevice());
  if (!images)
    return images.takeError();
  Compiled compiled{Variant::joinImages(*images), compilation.getReport()};
  if (Error error = variant->load(compiled.image, executor))
    return error;
  return compiled;
}

Expected<std::string> Program::emit(Form form,
                                    std::optional<ArrayRef<Argument>> arguments,
                                    const DeviceInfo *device) const {
  Call call;
  if (arguments)
    if (Error error = call.bind(signature, *arguments))
      return error;
  Compilation compilation;
  if (Error error =
          start(compilation, arguments, device, findTuning(arguments, device)))
    return error;
  if (form != Form::Input)
    if (Error error = runFront(compilation, arguments ? &call : nullptr))
      return error;
  if (form <= Form::Front)
    return compilation.print(/*withLocations=*/true);

  Stage stage = form == Form::Schedule ? Stage::Schedule
                : form == Form::GPU    ? Stage::GPU
                                       : Stage::Binary;
  if (Error error = compilation.runBack(
          form == Form::LLVM ? KernelFormat::LLVM : KernelFormat::PTX, stage))
    return error;
  return stage == Stage::Binary ? compilation.getCode()
                                : compilation.print(/*withLocations=*/false);
}

Expected<Explanation> Program::explain(ArrayRef<Argument> arguments,
                                       const DeviceInfo *device,
                                       bool withPTX) const {
  Explanation explanation;
  Compilation compilation;
  if (Error error = explanation.call.bind(signature, arguments))
    return error;
  if (Error error =
          start(compilation, arguments, device, findTuning(arguments, device)))
    return error;
  if (Error error = runFront(compilation, &explanation.call))
    return error;
  if (Error error = compilation.runBack(KernelFormat::PTX,
                                        withPTX ? Stage::Binary : Stage::GPU))
    return error;

  auto variant = std::make_shared<Variant>();
  if (Error error = compilation.getPlan(signature).moveInto(variant->plan))
    return error;
  if (Error error = selectFresh(variant, explanation.call))
    return error;
  for (const Instruction &instruction : variant->plan.code) {
    if (!instruction.isGuard())
      continue;
    const std::string &guard = variant->plan.strings[instruction.result];
    if (!llvm::is_contained(explanation.guards, guard))
      explanation.guards.push_back(guard);
  }
  explanation.report = compilation.getReport();
  explanation.ptx = compilation.getCode();
  if (withPTX)
    if (Error error = compilation.getConstants(variant->plan)
                          .moveInto(explanation.constants))
      return error;
  return explanation;
}

//===----------------------------------------------------------------------===//
// Caching
//===----------------------------------------------------------------------===//

Expected<bool> Program::prepareFromMemory(ArrayRef<Argument> arguments,
                                          Executor &executor, Call &call) {
  if (Error error = call.bind(signature, arguments))
    return error;
  if (PassContext::current())
    return false;

  StringRef tuning = tunings->find(arguments, executor.getInfo());
  std::lock_guard lock(variantsMutex);
  for (auto next = variants.begin(); next != variants.end(); ++next) {
    if ((*next)->executor != &executor || (*next)->tuning != tuning)
      continue;
    Expected<bool> suits = call.selectAgain(*next);
    if (!suits)
      return suits;
    if (!*suits)
      continue;
    std::rotate(variants.begin(), next, next + 1);
    if (counters)
      ++counters->hits;
    return true;
  }
  return false;
}

Error Program::prepare(ArrayRef<Argument> arguments, Executor &executor,
                       Call &call) {
  // An instrument's hook may call this program, so that case takes no lock.
  bool isCaching = !PassContext::current();
  PerProcessMutex::Lock lock;
  Expected<bool> found = prepareFromMemory(arguments, executor, call);
  if (found && !*found && isCaching) {
    lock = compileMutex.lock();
    found = prepareFromMemory(arguments, executor, call);
  }
  if (!found || *found)
    return found.takeError();

  StringRef tuning = findTuning(arguments, &executor.getInfo());
  DiskCache disk;
  if (isCaching)
    if (Error error = DiskCache::fromEnvironment().moveInto(disk))
      return error;
  std::string key = DiskCache::getKey(source, executor.getInfo(), tuning);
  // Whatever goes wrong with an entry, compiling again gives the right answer.
  auto succeeds = [](Error error) {
    return !llvm::errorToBool(std::move(error));
  };
  auto tryEntry = [&](StringRef planBytes, StringRef image) {
    std::optional<Plan> plan = Plan::deserialize(planBytes);
    if (!plan)
      return false;
    auto variant = std::make_shared<Variant>();
    variant->plan = std::move(*plan);
    variant->tuning = tuning;
    bool suits = false;
    if (!succeeds(call.select(variant).moveInto(suits)) || !suits)
      return false;
    // An entry does not hold the constants, since the source does.
    if (!variant->plan.constants.empty())
      if (Compilation parsed;
          !succeeds(parsed.parse(source).takeError()) ||
          !succeeds(parsed.uploadConstants(*variant, executor)))
        return false;
    return succeeds(variant->load(image, executor));
  };
  if (disk.find(key, tryEntry)) {
    if (counters)
      ++counters->diskHits;
    remember(call.variant);
    return Error::success();
  }

  Expected<Compiled> compiled = compile(arguments, executor, tuning, call);
  if (!compiled) {
    call.variant = nullptr;
    return compiled.takeError();
  }
  if (counters)
    ++counters->compiles;
  if (isCaching) {
    disk.store(key, call.variant->plan.serialize(), compiled->image);
    remember(call.variant);
  }
  return Error::success();
}

void Program::remember(std::shared_ptr<Variant> variant) {
  // Unloading is slow, so it happens after the lock is released.
  std::shared_ptr<Variant> evicted;
  std::lock_guard lock(variantsMutex);
  variants.insert(variants.begin(), std::move(variant));
  if (variants.size() > kMaxVariants) {
    evicted = std::move(variants.back());
    variants.pop_back();
  }
}

size_t Program::getNumVariants() {
  std::lock_guard lock(variantsMutex);
  return variants.size();
}

void Program::dropVariants() {
  std::vector<std::shared_ptr<Variant>> dropped;
  std::lock_guard lock(variantsMutex);
  dropped.swap(variants);
  tunings->clear();
}
