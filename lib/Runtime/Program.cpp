// Finds or compiles the variant of a program that suits a call.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "fuser/Runtime/Program.h"

#include "Cache/Tunings.h"
#include "Compilation.h"
#include "Execution/Parts.h"
#include "Execution/Variant.h"
#include "fuser/Compiler/PassContext.h"
#include "fuser/Runtime/DiskCache.h"
#include "fuser/Runtime/Executor.h"
#include "fuser/Runtime/KernelFile.h"

using namespace mlir;
using namespace mlir::fuser;
using namespace mlir::fuser::runtime;
using llvm::Error;
using llvm::Expected;

Program::Program(Source source, Signature signature, Identity identity,
                 std::shared_ptr<KernelLibrary> library)
    : source(std::move(source)), signature(std::move(signature)),
      identity(std::move(identity)), library(std::move(library)),
      tunings(std::make_unique<Tunings>(this->identity.digest)) {}

Program::~Program() = default;

Expected<std::unique_ptr<Program>>
Program::create(Source source, std::shared_ptr<KernelLibrary> library) {
  Compilation compilation;
  Expected<Signature> signature = compilation.parse(source);
  if (!signature)
    return signature.takeError();
  return std::unique_ptr<Program>(new Program(
      std::move(source), std::move(*signature), compilation.takeIdentity(),
      library ? std::move(library) : std::make_shared<KernelLibrary>()));
}

//===----------------------------------------------------------------------===//
// Compiling
//===----------------------------------------------------------------------===//

StringRef Program::findTuning(std::optional<ArrayRef<Argument>> arguments,
                              const DeviceInfo *device) const {
  if (!arguments || !device || PassContext::current())
    return {};
  tunings->load(*device);
  return tunings->find(*arguments, *device).value_or("");
}

bool Program::isTuned(ArrayRef<Argument> arguments,
                      const DeviceInfo &device) const {
  tunings->load(device);
  return tunings->find(arguments, device).has_value();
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

Expected<std::shared_ptr<Variant>> Program::plan(Compilation &compilation,
                                                 ArrayRef<Argument> arguments,
                                                 const DeviceInfo *device,
                                                 StringRef tuning, Call &call,
                                                 bool withPTX) const {
  if (Error error = start(compilation, arguments, device, tuning))
    return error;
  if (Error error = runFront(compilation, &call))
    return error;
  if (Error error = compilation.runBack(KernelFormat::PTX,
                                        withPTX ? Stage::Binary : Stage::GPU))
    return error;

  auto variant = std::make_shared<Variant>();
  variant->tuning = tuning;
  if (Error error = compilation.getPlan(signature).moveInto(variant->plan))
    return error;
  Expected<bool> suits = call.select(variant);
  if (!suits)
    return suits.takeError();
  if (*suits)
    return variant;
  const Instruction *missed =
      llvm::cantFail(variant->plan.evaluate(call.registers, call.numBound));
  return makeCompileError(
      "the inputs fail a guard of the variant that was compiled for them: " +
      variant->plan.strings[missed->result]);
}

Expected<Program::Compiled> Program::compile(ArrayRef<Argument> arguments,
                                             Executor &executor,
                                             StringRef tuning,
                                             Call &call) const {
  const DeviceInfo &device = executor.getInfo();
  Compilation compilation;
  std::shared_ptr<Variant> variant;
  if (Error error =
          plan(compilation, arguments, &device, tuning, call).moveInto(variant))
    return error;
  if (Error error = compilation.uploadConstants(*variant, executor))
    return error;
  auto images = compilation.buildCode(variant->plan.kernels,
                                      device.isSimulator ? KernelFormat::Bitcode
                                                         : KernelFormat::PTX,
                                      &executor.getDevice());
  if (!images)
    return images.takeError();
  if (Error error = variant->load(*images, executor))
    return error;
  return Compiled{joinParts(*images), compilation.getReport()};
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
  std::shared_ptr<Variant> variant;
  if (Error error =
          plan(compilation, arguments, device, findTuning(arguments, device),
               explanation.call, withPTX)
              .moveInto(variant))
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

/// Whether a variant was compiled under `context`, which may be null.
static bool belongsTo(const Variant &variant, const PassContext *context) {
  if (!variant.session || !context)
    return !variant.session && !context;
  return variant.session->lock() == context->getSession().lock();
}

Expected<bool> Program::findInMemory(ArrayRef<Argument> arguments,
                                     Executor &executor, Call &call) {
  if (Error error = bind(arguments, call))
    return error;
  const PassContext *context = PassContext::current();
  StringRef tuning =
      context ? "" : tunings->find(arguments, executor.getInfo()).value_or("");
  std::lock_guard lock(variantsMutex);
  for (auto next = variants.begin(); next != variants.end(); ++next) {
    if ((*next)->executor != &executor || (*next)->tuning != tuning ||
        !belongsTo(**next, context))
      continue;
    Expected<bool> suits = call.selectAgain(*next);
    if (!suits)
      return suits;
    if (!*suits)
      continue;
    std::rotate(variants.begin(), next, next + 1);
    ++library->hits;
    return true;
  }
  return false;
}

std::shared_ptr<Variant> Program::restore(StringRef bytes,
                                          ArrayRef<std::string> places,
                                          Call &call) const {
  std::optional<Plan> stored = Plan::deserialize(bytes);
  if (!stored)
    return nullptr;
  auto variant = std::make_shared<Variant>();
  variant->plan = std::move(*stored);
  // If a check fails, compiling reports it.
  if (!llvm::expectedToOptional(call.select(variant)).value_or(false))
    return nullptr;
  variant->relocation = Relocation(places, identity.places);
  for (std::string &text : variant->plan.strings)
    text = variant->relocation.apply(text);
  return variant;
}

Error Program::uploadConstants(Variant &variant, Executor &executor) const {
  if (variant.plan.constants.empty())
    return Error::success();
  Compilation parsed;
  if (Error error = parsed.parse(source).takeError())
    return error;
  return parsed.uploadConstants(variant, executor);
}

Error Program::loadOrCompile(ArrayRef<Argument> arguments, Executor &executor,
                             Call &call) {
  const PassContext *context = PassContext::current();
  bool isLoaded = false;
  DiskCache disk;
  if (!context) {
    if (Error error =
            loadFromFiles(arguments, executor, call).moveInto(isLoaded))
      return error;
    if (Error error = DiskCache::fromEnvironment().moveInto(disk))
      return error;
  }

  StringRef tuning = findTuning(arguments, &executor.getInfo());
  std::string key =
      DiskCache::getKey(identity.digest, executor.getInfo(), tuning);
  // Whatever goes wrong with an entry, compiling again gives the right answer.
  auto tryEntry = [&](StringRef planBytes, StringRef code) {
    std::vector<std::string> parts = splitParts(code, 2);
    std::shared_ptr<Variant> variant =
        restore(planBytes, splitParts(parts[0]), call);
    if (!variant || !variant->relocation.isExact())
      return false;
    variant->tuning = tuning;
    return !llvm::errorToBool(uploadConstants(*variant, executor)) &&
           !llvm::errorToBool(variant->load(splitParts(parts[1]), executor));
  };
  if (isLoaded || disk.find(key, tryEntry)) {
    ++library->diskHits;
    return Error::success();
  }

  // A hook may change the instruments, which then have not seen all of it.
  std::optional<std::weak_ptr<const void>> session;
  if (context)
    session = context->getSession();
  Expected<Compiled> compiled = compile(arguments, executor, tuning, call);
  if (!compiled)
    return compiled.takeError();
  ++library->compiles;
  call.variant->session = session;
  disk.store(key, call.variant->plan.serialize(),
             joinParts({joinParts(identity.places), compiled->image}));
  return Error::success();
}

Expected<bool> Program::prepareFromMemory(ArrayRef<Argument> arguments,
                                          Executor &executor, Call &call) {
  if (library->isRecording())
    return false;
  return findInMemory(arguments, executor, call);
}

Error Program::prepare(ArrayRef<Argument> arguments, Executor &executor,
                       Call &call) {
  PerProcessMutex::Lock lock;
  Expected<bool> found = findInMemory(arguments, executor, call);
  // A context belongs to one thread, whose hooks may wait for other threads.
  if (found && !*found && !PassContext::current()) {
    lock = compileMutex.lock();
    found = findInMemory(arguments, executor, call);
  }
  if (!found)
    return found.takeError();
  if (!*found) {
    if (Error error = loadOrCompile(arguments, executor, call)) {
      call.variant = nullptr;
      return error;
    }
    remember(call.variant);
  }
  std::shared_ptr<KernelRecorder> recorder = library->getRecorder();
  return recorder ? recorder->add(*this, arguments, executor)
                  : Error::success();
}

void Program::remember(std::shared_ptr<Variant> variant) {
  // Unloading is slow, so it happens after the lock is released.
  std::vector<std::shared_ptr<Variant>> before;
  std::lock_guard lock(variantsMutex);
  before.swap(variants);
  variants.push_back(std::move(variant));
  for (const std::shared_ptr<Variant> &older : before)
    if (variants.size() < kMaxVariants &&
        !(older->session && older->session->expired()))
      variants.push_back(older);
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
