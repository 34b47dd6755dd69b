// The C interface for compiling, inspecting and launching fusions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "fuser-c/Runtime.h"

#include "Error.h"
#include "fuser/Runtime/Error.h"
#include "fuser/Runtime/Executor.h"
#include "fuser/Runtime/KernelFile.h"
#include "fuser/Runtime/Model.h"
#include "fuser/Runtime/Overlap.h"
#include "fuser/Runtime/Report.h"
#include "fuser/Simulator/Simulator.h"
#include "mlir/CAPI/IR.h"
#include "mlir/CAPI/Support.h"
#include "mlir/CAPI/Wrap.h"

#include <set>

using namespace mlir;
using namespace mlir::fuser;
using namespace mlir::fuser::runtime;
using llvm::Error;
using llvm::Expected;

namespace {
using SharedExecutor = std::shared_ptr<Executor>;
using SharedFile = std::shared_ptr<const KernelFile>;

struct ForeignCallback {
  Error operator()(const ForeignCall &call) const;

  MlirFuserForeignCallback function = nullptr;
  void *userData = nullptr;
};

/// The members are in the order that keeps a device until its code is gone.
struct ProgramHandle {
  std::mutex mutex;
  ForeignCallback foreign;
  std::set<SharedExecutor> executors;
  std::unique_ptr<Model> model;
};

struct CallHandle {
  SharedExecutor executor;
  /// The part of the device that the call was planned for.
  Executor *partition = nullptr;
  ForeignCallback foreign;
  /// What the control flow before the call has computed for it.
  SmallVector<std::shared_ptr<void>> memory;
  Call call;
  /// What the caller's pointers to sizes and strides refer to.
  std::vector<Argument> results;
};
} // namespace

DEFINE_C_API_PTR_METHODS(MlirFuserDevice, SharedExecutor)
DEFINE_C_API_PTR_METHODS(MlirFuserKernelFile, SharedFile)
DEFINE_C_API_PTR_METHODS(MlirFuserProgram, ProgramHandle)
DEFINE_C_API_PTR_METHODS(MlirFuserCall, CallHandle)

//===----------------------------------------------------------------------===//
// Values
//===----------------------------------------------------------------------===//

static_assert(MlirFuserF64 == unsigned(ElementType::F64) &&
                  MlirFuserU8 == unsigned(ElementType::U8),
              "the two lists of element types must agree");

static Expected<SmallVector<Argument, 8>>
unwrapArguments(intptr_t count, const MlirFuserValue *values) {
  SmallVector<Argument, 8> arguments;
  for (auto [index, value] : llvm::enumerate(ArrayRef(values, count))) {
    if (value.kind == MlirFuserValueInteger) {
      arguments.emplace_back(value.integer);
      continue;
    }
    if (value.kind == MlirFuserValueFloat) {
      arguments.emplace_back(value.real);
      continue;
    }
    const MlirFuserTensor &given = value.tensor;
    if (value.kind != MlirFuserValueTensor ||
        unsigned(given.type) >= kNumElementTypes || given.rank < 0 ||
        (given.rank > 0 && !given.sizes))
      return makeInputError("input " + Twine(index) +
                            " has an invalid kind, type, rank or sizes");
    TensorRef tensor{ElementType(given.type), given.data};
    tensor.sizes.assign(given.sizes, given.sizes + given.rank);
    if (given.strides)
      tensor.strides.assign(given.strides, given.strides + given.rank);
    else
      tensor.makeRowMajor();
    arguments.emplace_back(std::move(tensor));
  }
  return arguments;
}

static MlirFuserTensor wrapTensor(const TensorRef &tensor) {
  return {MlirFuserElementType(tensor.type), tensor.data,
          static_cast<intptr_t>(tensor.sizes.size()), tensor.sizes.data(),
          tensor.strides.data()};
}

static MlirFuserValue wrapValue(const Argument &argument) {
  MlirFuserValue value{};
  if (const auto *tensor = std::get_if<TensorRef>(&argument)) {
    value.kind = MlirFuserValueTensor;
    value.tensor = wrapTensor(*tensor);
  } else if (const auto *integer = std::get_if<int64_t>(&argument)) {
    value.kind = MlirFuserValueInteger;
    value.integer = *integer;
  } else {
    value.kind = MlirFuserValueFloat;
    value.real = std::get<double>(argument);
  }
  return value;
}

Error ForeignCallback::operator()(const ForeignCall &call) const {
  auto operands = llvm::map_to_vector(call.operands, wrapValue);
  auto results = llvm::map_to_vector(call.results, wrapTensor);
  MlirFuserForeignCall wrapped{
      wrap(call.callee), wrap(call.options),       intptr_t(operands.size()),
      operands.data(),   intptr_t(results.size()), results.data(),
      call.stream};
  const char *problem = function(&wrapped, userData);
  return problem ? call.fail(problem) : Error::success();
}

//===----------------------------------------------------------------------===//
// Devices
//===----------------------------------------------------------------------===//

static MlirFuserError adopt(Expected<std::unique_ptr<Device>> created,
                            MlirFuserDevice *device) {
  *device = wrap(created ? new SharedExecutor(
                               std::make_shared<Executor>(std::move(*created)))
                         : nullptr);
  return wrapError(created.takeError());
}

static Device &getDevice(MlirFuserDevice device) {
  return (*unwrap(device))->getDevice();
}

MlirFuserError mlirFuserDeviceCreateCuda(int ordinal, MlirFuserDevice *device) {
  return adopt(createCudaDevice(ordinal), device);
}

MlirFuserError mlirFuserDeviceCreateSimulator(MlirStringRef chip,
                                              MlirFuserDevice *device) {
  return adopt(createSimulator(unwrap(chip)), device);
}

void mlirFuserDeviceDestroy(MlirFuserDevice device) { delete unwrap(device); }

MlirFuserError mlirFuserDeviceSynchronize(MlirFuserDevice device) {
  return wrapError((*unwrap(device))->synchronize());
}

MlirFuserError mlirFuserDeviceAllocate(MlirFuserDevice device, size_t bytes,
                                       void *stream, void **memory) {
  return wrapError(getDevice(device).allocate(bytes, stream).moveInto(*memory));
}

void mlirFuserDeviceDeallocate(MlirFuserDevice device, void *memory,
                               void *stream) {
  getDevice(device).deallocate(memory, stream);
}

MlirFuserError mlirFuserDeviceCopyToDevice(MlirFuserDevice device, void *to,
                                           const void *from, size_t bytes,
                                           void *stream) {
  return wrapError(getDevice(device).copyToDevice(to, from, bytes, stream));
}

MlirFuserError mlirFuserDeviceCopyToHost(MlirFuserDevice device, void *to,
                                         const void *from, size_t bytes,
                                         void *stream) {
  return wrapError(getDevice(device).copyToHost(to, from, bytes, stream));
}

//===----------------------------------------------------------------------===//
// Programs
//===----------------------------------------------------------------------===//

static MlirFuserError adopt(Expected<std::unique_ptr<Model>> created,
                            MlirFuserProgram *program) {
  *program = wrap(created ? new ProgramHandle{{}, {}, {}, std::move(*created)}
                          : nullptr);
  return wrapError(created.takeError());
}

MlirFuserError mlirFuserProgramCreateParse(MlirStringRef text,
                                           MlirStringRef function,
                                           MlirFuserProgram *program) {
  Source source;
  source.text = unwrap(text).str();
  source.function = unwrap(function).str();
  return adopt(Model::create(std::move(source)), program);
}

MlirFuserError mlirFuserProgramCreate(MlirModule module, MlirStringRef function,
                                      MlirFuserProgram *program) {
  // The host's flags may elide constants, which would lose them.
  OpPrintingFlags flags;
  flags.enableDebugInfo().printGenericOpForm().elideLargeElementsAttrs(
      INT64_MAX);
  std::string text;
  llvm::raw_string_ostream os(text);
  unwrap(module).print(os, flags);
  return mlirFuserProgramCreateParse(wrap(StringRef(text)), function, program);
}

void mlirFuserProgramDestroy(MlirFuserProgram program) {
  delete unwrap(program);
}

void mlirFuserProgramSetForeignCallback(MlirFuserProgram program,
                                        MlirFuserForeignCallback callback,
                                        void *userData) {
  std::lock_guard lock(unwrap(program)->mutex);
  unwrap(program)->foreign = {callback, userData};
}

static Expected<std::string> print(const Model &model, const DeviceInfo &device,
                                   ArrayRef<Argument> arguments,
                                   MlirFuserForm form) {
  switch (form) {
  case MlirFuserFormSchedule:
    return model.emit(Form::Schedule, arguments, &device);
  case MlirFuserFormGPU:
    return model.emit(Form::GPU, arguments, &device);
  case MlirFuserFormLLVM:
    return model.emit(Form::LLVM, arguments, &device);
  case MlirFuserFormPTX:
    return model.emit(Form::PTX, arguments, &device);
  case MlirFuserFormJSON:
    return emitLaunchDescription(model, arguments, device);
  }
  return makeInputError("there is no form " + Twine(unsigned(form)));
}

MlirFuserError
mlirFuserProgramPrint(MlirFuserProgram program, MlirFuserDevice device,
                      intptr_t numArguments, const MlirFuserValue *arguments,
                      MlirFuserForm form, MlirStringCallback callback,
                      void *userData) {
  auto given = unwrapArguments(numArguments, arguments);
  if (!given)
    return wrapError(given.takeError());
  Expected<Executor &> partition = (*unwrap(device))->getPartition(nullptr);
  if (!partition)
    return wrapError(partition.takeError());
  Expected<std::string> text =
      print(*unwrap(program)->model, partition->getInfo(), *given, form);
  if (text)
    callback(wrap(StringRef(*text)), userData);
  return wrapError(text.takeError());
}

//===----------------------------------------------------------------------===//
// Kernel files
//===----------------------------------------------------------------------===//

MlirFuserError mlirFuserProgramSave(MlirFuserProgram program,
                                    MlirFuserDevice device, intptr_t numCalls,
                                    intptr_t numArguments,
                                    const MlirFuserValue *arguments,
                                    MlirStringCallback callback,
                                    void *userData) {
  if (numCalls < 1)
    return wrapError(makeInputError("a kernel file needs at least one call"));
  Expected<Program &> only = unwrap(program)->model->getOnlyProgram("saving");
  if (!only)
    return wrapError(only.takeError());
  KernelRecorder recorder;
  for (intptr_t number = 0; number < numCalls; ++number) {
    auto given =
        unwrapArguments(numArguments, arguments + number * numArguments);
    if (!given)
      return wrapError(given.takeError());
    if (Error error = recorder.add(*only, *given, **unwrap(device)))
      return wrapError(std::move(error));
  }
  std::string bytes = recorder.getFile().serialize();
  callback(wrap(StringRef(bytes)), userData);
  return {nullptr};
}

MlirFuserError mlirFuserKernelFileCreateParse(MlirStringRef bytes,
                                              MlirFuserKernelFile *file) {
  Expected<KernelFile> parsed = KernelFile::parse(unwrap(bytes), "the file");
  *file = wrap(
      parsed ? new SharedFile(std::make_shared<KernelFile>(std::move(*parsed)))
             : nullptr);
  return wrapError(parsed.takeError());
}

void mlirFuserKernelFileDestroy(MlirFuserKernelFile file) {
  delete unwrap(file);
}

intptr_t mlirFuserKernelFileGetNumPrograms(MlirFuserKernelFile file) {
  return static_cast<intptr_t>((*unwrap(file))->programs.size());
}

MlirFuserError mlirFuserProgramCreateFromKernelFile(MlirFuserKernelFile file,
                                                    intptr_t position,
                                                    MlirFuserProgram *program) {
  intptr_t count = mlirFuserKernelFileGetNumPrograms(file);
  if (position < 0 || position >= count)
    return adopt(makeInputError("there is no program " + Twine(position) +
                                "; the file holds " + Twine(count)),
                 program);
  const SharedFile &shared = *unwrap(file);
  auto library = std::make_shared<KernelLibrary>();
  library->addFile(shared, /*strict=*/true);
  auto create = [&](Source source) -> Expected<std::shared_ptr<Program>> {
    return Program::create(std::move(source), library);
  };
  return adopt(Model::create(shared->programs[position].source, {}, create),
               program);
}

//===----------------------------------------------------------------------===//
// Calls
//===----------------------------------------------------------------------===//

/// The caller owns all memory, so an input that is in the way cannot be copied.
static Error checkOverlaps(const Signature &signature,
                           ArrayRef<Argument> arguments) {
  for (auto [updated, parameter] : llvm::enumerate(signature.arguments)) {
    if (!parameter.alias)
      continue;
    for (auto [other, argument] : llvm::enumerate(arguments))
      if (const auto *tensor = std::get_if<TensorRef>(&argument);
          tensor && other != updated &&
          mayOverlap(std::get<TensorRef>(arguments[updated]), *tensor))
        return signature.reject(updated,
                                "is updated in place, but shares memory with "
                                "input " +
                                    Twine(other));
  }
  return Error::success();
}

/// Blocks that wait for each other must all fit in the stream's part of the
/// GPU.
static Error checkFit(const CallHandle &handle, Stream stream) {
  Expected<Executor &> partition = handle.executor->getPartition(stream);
  if (!partition || &*partition == handle.partition)
    return partition.takeError();
  const DeviceInfo &planned = handle.partition->getInfo();
  const DeviceInfo &found = partition->getInfo();
  for (const LaunchInfo &launch : handle.call.getLaunches())
    if ((launch.isCooperative && found.numSMs < planned.numSMs) ||
        launch.cluster.volume() > static_cast<uint64_t>(found.maxClusterSize))
      return makeDeviceError(
          "the call was planned for " + Twine(planned.numSMs) + " SMs, and " +
          launch.kernel + " does not fit the " + Twine(found.numSMs) +
          " of the stream; create the call while the stream's green context "
          "is current");
  return Error::success();
}

MlirFuserError mlirFuserCallCreate(MlirFuserProgram program,
                                   MlirFuserDevice device,
                                   intptr_t numArguments,
                                   const MlirFuserValue *arguments,
                                   MlirFuserCall *call) {
  call->ptr = nullptr;
  auto given = unwrapArguments(numArguments, arguments);
  if (!given)
    return wrapError(given.takeError());
  ProgramHandle &owner = *unwrap(program);
  for (auto [index, argument] : llvm::enumerate(*given)) {
    const auto *tensor = std::get_if<TensorRef>(&argument);
    if (tensor && !tensor->data && tensor->getNumElements() != 0)
      return wrapError(
          makeInputError("input " + Twine(index) + " has null data"));
  }

  auto handle = std::make_unique<CallHandle>();
  handle->executor = *unwrap(device);
  {
    std::lock_guard lock(owner.mutex);
    owner.executors.insert(handle->executor);
    handle->foreign = owner.foreign;
  }
  Expected<Executor &> partition = handle->executor->getPartition(nullptr);
  if (!partition)
    return wrapError(partition.takeError());
  handle->partition = &*partition;
  RunOptions options;
  if (handle->foreign.function)
    options.foreign = handle->foreign;
  Expected<Model::Step> last = owner.model->start(*given, *partition, options);
  if (!last)
    return wrapError(last.takeError());
  // The call may run on any stream.
  if (!owner.model->isOneProgram())
    if (Error error = partition->getDevice().synchronize(nullptr))
      return wrapError(std::move(error));
  handle->memory = std::move(last->memory);
  if (Error error =
          last->program->prepare(last->arguments, *partition, handle->call))
    return wrapError(std::move(error));
  if (Error error = checkOverlaps(owner.model->getSignature(), *given))
    return wrapError(std::move(error));
  for (unsigned index = 0; index < handle->call.getNumResults(); ++index)
    handle->results.push_back(handle->call.getResult(index).value);
  *call = wrap(handle.release());
  return {nullptr};
}

void mlirFuserCallDestroy(MlirFuserCall call) {
  // Kernels on any stream may still be reading the memory. A failure here is
  // that of the whole context, which the next call reports.
  if (CallHandle *handle = unwrap(call);
      handle &&
      llvm::count(handle->memory, nullptr) != ptrdiff_t(handle->memory.size()))
    llvm::consumeError(handle->executor->getDevice().synchronize());
  delete unwrap(call);
}

intptr_t mlirFuserCallGetNumOutputs(MlirFuserCall call) {
  return unwrap(call)->call.getNumOutputs();
}

size_t mlirFuserCallGetOutputSize(MlirFuserCall call, intptr_t position) {
  return unwrap(call)->call.getOutput(position).getSpan().second;
}

size_t mlirFuserCallGetWorkspaceSize(MlirFuserCall call) {
  return unwrap(call)->call.getWorkspaceSize();
}

MlirFuserError mlirFuserCallRun(MlirFuserCall call, intptr_t numOutputs,
                                void *const *outputs, void *workspace,
                                void *stream) {
  if (Error error = checkFit(*unwrap(call), stream))
    return wrapError(std::move(error));
  RunOptions options;
  options.stream = stream;
  options.workspace = workspace;
  if (unwrap(call)->foreign.function)
    options.foreign = unwrap(call)->foreign;
  return wrapError(
      unwrap(call)->call.run(ArrayRef(outputs, numOutputs), options));
}

intptr_t mlirFuserCallGetNumResults(MlirFuserCall call) {
  return unwrap(call)->call.getNumResults();
}

MlirFuserValue mlirFuserCallGetResult(MlirFuserCall call, intptr_t position) {
  CallHandle &handle = *unwrap(call);
  MlirFuserValue value = wrapValue(handle.results[position]);
  if (value.kind == MlirFuserValueTensor)
    value.tensor.data =
        std::get<TensorRef>(handle.call.getResult(position).value).data;
  return value;
}
