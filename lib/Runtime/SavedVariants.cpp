// Compiles a program's variants for a kernel file, and finds them in one.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "Cache/Tunings.h"
#include "Compilation.h"
#include "Execution/Variant.h"
#include "fuser/Runtime/Executor.h"
#include "fuser/Runtime/KernelFile.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/FileUtilities.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Process.h"
#include "llvm/Support/Program.h"

using namespace mlir;
using namespace mlir::fuser;
using namespace mlir::fuser::runtime;
using llvm::Error;
using llvm::Expected;

//===----------------------------------------------------------------------===//
// Saving
//===----------------------------------------------------------------------===//

/// Nothing without a CUDA toolkit, or with one that is too old for the code.
static std::optional<std::string> runPtxas(StringRef ptx, StringRef chip) {
  namespace sys = llvm::sys;
  std::string toolkit =
      sys::Process::GetEnv("CUDA_HOME").value_or("/usr/local/cuda") + "/bin";
  llvm::ErrorOr<std::string> ptxas = sys::findProgramByName("ptxas");
  if (!ptxas)
    ptxas = sys::findProgramByName("ptxas", {toolkit});
  SmallString<128> input, output;
  if (!ptxas || sys::fs::createTemporaryFile("fuser", "ptx", input))
    return std::nullopt;
  llvm::FileRemover removeInput(input);
  if (sys::fs::createTemporaryFile("fuser", "cubin", output))
    return std::nullopt;
  llvm::FileRemover removeOutput(output);

  std::optional<StringRef> silence[] = {"", "", ""};
  if (sys::writeFileWithEncoding(input, ptx) ||
      sys::ExecuteAndWait(
          *ptxas, {"ptxas", "-arch", chip, "-lineinfo", input, "-o", output},
          /*Env=*/std::nullopt, silence) != 0)
    return std::nullopt;
  auto cubin = llvm::MemoryBuffer::getFile(output);
  return cubin ? std::optional((*cubin)->getBuffer().str()) : std::nullopt;
}

/// A cubin for each module, or none. The PTX serves without them.
static std::vector<std::string> assemble(ArrayRef<std::string> modules,
                                         StringRef chip, Device &device) {
  const DeviceInfo &own = device.getInfo();
  std::vector<std::string> cubins;
  for (const std::string &ptx : modules) {
    std::optional<std::string> cubin =
        own.isSimulator || own.chip != chip
            ? runPtxas(ptx, chip)
            : llvm::expectedToOptional(device.assemble(ptx));
    if (!cubin)
      return {};
    cubins.push_back(std::move(*cubin));
  }
  return cubins;
}

SavedProgram &KernelRecorder::getEntry(const Program &program) {
  for (SavedProgram &entry : file.programs)
    if (entry.digest == program.identity.digest)
      return entry;
  file.programs.push_back({program.source, program.identity.digest});
  return file.programs.back();
}

Error KernelRecorder::add(const Program &program, ArrayRef<Argument> arguments,
                          Executor &executor) {
  Call call;
  if (Error error = program.bind(arguments, call))
    return error;
  const DeviceInfo &own = executor.getInfo();
  const DeviceInfo &device = target && target->chip != own.chip ? *target : own;
  SavedVariant saved{device.chip, device.numSMs,
                     program.findTuning(arguments, &device).str()};
  if (program.isTuned(arguments, device))
    saved.situation = Tunings::describe(arguments);

  auto serves = [&](const SavedVariant &other) {
    return std::tie(other.chip, other.numSMs, other.tuning, other.situation) ==
               std::tie(saved.chip, saved.numSMs, saved.tuning,
                        saved.situation) &&
           program.restore(other.plan, other.places, call);
  };
  if (std::lock_guard lock(mutex);
      llvm::any_of(getEntry(program).variants, serves))
    return Error::success();

  Compilation compilation;
  Expected<std::shared_ptr<Variant>> variant =
      program.plan(compilation, arguments, &device, saved.tuning, call);
  if (!variant)
    return variant.takeError();
  const Plan &plan = (*variant)->plan;
  saved.plan = plan.serialize();
  saved.places = program.identity.places;
  if (Error error = compilation.buildCode(plan.kernels, KernelFormat::Bitcode)
                        .moveInto(saved.bitcode))
    return error;
  if (Error error = compilation.buildCode(plan.kernels, KernelFormat::PTX)
                        .moveInto(saved.ptx))
    return error;
  saved.cubins = assemble(saved.ptx, device.chip, executor.getDevice());

  std::lock_guard lock(mutex);
  getEntry(program).variants.push_back(std::move(saved));
  return Error::success();
}

KernelFile KernelRecorder::getFile() {
  std::lock_guard lock(mutex);
  KernelFile copy = file;
  llvm::erase_if(copy.programs, [](const SavedProgram &program) {
    return program.variants.empty();
  });
  return copy;
}

//===----------------------------------------------------------------------===//
// Loading
//===----------------------------------------------------------------------===//

/// Devices of one chip differ in size, and blocks that wait for each other must
/// all be resident.
static bool fits(const SavedVariant &saved, const Plan &plan, const Call &call,
                 const DeviceInfo &device) {
  auto waits = [](const PlanLaunch &launch) { return launch.isCooperative; };
  auto isTooWide = [&](const LaunchInfo &launch) {
    return launch.cluster.volume() > uint64_t(device.maxClusterSize);
  };
  return (device.numSMs >= saved.numSMs ||
          llvm::none_of(plan.launches, waits)) &&
         llvm::none_of(call.getLaunches(), isTooWide);
}

static Error load(const SavedVariant &saved, Variant &variant,
                  Executor &executor) {
  if (executor.getInfo().isSimulator)
    return variant.load(saved.bitcode, executor);
  // A driver refuses the cubins of a newer CUDA, but can assemble the PTX.
  if (!saved.cubins.empty() &&
      !llvm::errorToBool(variant.load(saved.cubins, executor)))
    return Error::success();
  std::vector<std::string> cubins;
  for (const std::string &ptx : saved.ptx)
    if (Error error =
            executor.getDevice().assemble(ptx).moveInto(cubins.emplace_back()))
      return error;
  return variant.load(cubins, executor);
}

Expected<bool> Program::loadFromFiles(ArrayRef<Argument> arguments,
                                      Executor &executor, Call &call) {
  KernelLibrary::Files files = library->getFiles();
  const DeviceInfo &device = executor.getInfo();
  SmallVector<const SavedVariant *> candidates;
  std::string otherChip;
  for (const std::shared_ptr<const KernelFile> &file : files)
    for (const SavedProgram &program : file->programs)
      if (program.digest == identity.digest)
        for (const SavedVariant &saved : program.variants) {
          if (saved.chip == device.chip)
            candidates.push_back(&saved);
          else
            otherChip = file->name + " holds this fusion for " + saved.chip;
        }
  std::string place = signature.location;
  for (const Parameter &argument : llvm::reverse(signature.arguments))
    if (!argument.location.empty())
      place = argument.location;
  place += place.empty() ? "" : ": ";
  if (candidates.empty() && !otherChip.empty())
    return makeDeviceError(place + otherChip + ", but the device is an " +
                           device.chip + "; save it again for that chip");

  // A saved winner holds here too, unless this machine has found its own.
  for (const SavedVariant *saved : candidates)
    if (!saved->situation.empty())
      tunings->adopt(saved->situation, device, saved->tuning);
  StringRef tuning = findTuning(arguments, &device);

  StringRef miss = candidates.empty()
                       ? "none of them holds this fusion"
                       : "they hold this fusion only for other sizes, strides, "
                         "alignments or tunings";
  for (const SavedVariant *saved : candidates) {
    if (saved->tuning != tuning)
      continue;
    std::shared_ptr<Variant> variant =
        restore(saved->plan, saved->places, call);
    if (!variant)
      continue;
    if (!fits(*saved, variant->plan, call, device)) {
      miss = "their kernels for this call need a GPU with more SMs";
      continue;
    }
    variant->tuning = tuning;
    if (Error error = uploadConstants(*variant, executor))
      return error;
    if (Error error = load(*saved, *variant, executor))
      return error;
    return true;
  }
  if (!library->isStrict())
    return false;

  // A mistake in the inputs is the better explanation.
  Compilation compilation;
  if (Error error = start(compilation, arguments, &device, tuning))
    return error;
  if (Error error = runFront(compilation, &call))
    return error;
  return makeCompileError(place + "only saved kernels may run, and " + miss +
                          "\n  note: make such a call while saving them");
}
