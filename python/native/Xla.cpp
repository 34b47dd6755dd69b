// The handlers through which XLA runs a fusion among its own ops.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

// A call's one attribute is the fusion's MLIR, so an executable that JAX has
// cached or serialized needs nothing else. XLA calls from threads of its own,
// without the GIL.

#include "Bindings.h"
#include "Errors.h"
#include "Process.h"
#include "XlaFfi.h"
#include "fuser/Runtime/Error.h"

namespace nb = nanobind;
using namespace mlir;
using namespace mlir::fuser;
using namespace mlir::fuser::python;
using namespace mlir::fuser::runtime;
using llvm::Error;
using llvm::Expected;

/// Stands for the simulator among the GPUs' ordinals.
static constexpr int kSimulator = -1;
/// All that a kernel needs, and the most that XLA lets a handler ask for.
static constexpr size_t kWorkspaceAlignment = 16;

/// Takes the GIL only for a device's first call.
static Expected<Executor &> getExecutor(int ordinal) {
  static std::mutex mutex;
  static auto &known = *new std::map<int, Executor *>;
  if (std::lock_guard lock(mutex); known.count(ordinal))
    return *known[ordinal];

  nb::gil_scoped_acquire gil;
  try {
    Executor &executor =
        ordinal == kSimulator ? getSimulator("sm_90") : getGPU(ordinal);
    std::lock_guard lock(mutex);
    return *(known[ordinal] = &executor);
  } catch (const std::exception &error) {
    return llvm::createStringError(error.what());
  }
}

static Expected<std::shared_ptr<Program>>
getProgram(const xla::CallFrame &frame) {
  const xla::Attributes &attributes = frame.attributes;
  if (attributes.count != 1 || attributes.kinds[0] != xla::Attributes::kString)
    return makeInputError("expected one attribute, the fusion's source");
  const auto *text = static_cast<const xla::String *>(attributes.values[0]);
  return getProgramCache().get({std::string(text->data, text->size)});
}

/// XLA's numbers for the element types, in the order of `ElementType`.
static constexpr int kTypeCodes[kNumElementTypes] = {
    1, 2, 3, 4, 5, 6, 7, 8, 9, 20, 19, 10, 16, 11, 12};

static Expected<TensorRef> toTensor(const xla::Buffer &buffer) {
  const int *code = llvm::find(kTypeCodes, buffer.type);
  if (code == std::end(kTypeCodes))
    return makeInputError("Fuser lacks XLA's element type " +
                          Twine(buffer.type));
  TensorRef tensor{static_cast<ElementType>(code - kTypeCodes), buffer.data};
  tensor.sizes.assign(buffer.sizes, buffer.sizes + buffer.rank);
  tensor.makeRowMajor();
  return tensor;
}

/// XLA has allocated each result, so each must be the whole of one output.
static Error placeOutputs(const Call &call, const xla::Buffers &results,
                          SmallVectorImpl<void *> &outputs) {
  if (results.count != call.getNumResults())
    return makeInputError("the fusion has " + Twine(call.getNumResults()) +
                          " results, but XLA expects " + Twine(results.count));
  outputs.resize(call.getNumOutputs());
  for (unsigned index : llvm::seq(call.getNumResults())) {
    Expected<TensorRef> given = toTensor(*results.buffers[index]);
    if (!given)
      return given.takeError();
    Result result = call.getResult(index);
    const auto *view = std::get_if<TensorRef>(&result.value);
    if (result.kind != Result::Kind::ViewOfOutput || !result.isOnlyUse ||
        !view->isRowMajor() || view->type != given->type ||
        view->sizes != given->sizes ||
        view->getNumElements() != call.getOutput(result.base).getNumElements())
      return makeInputError("result " + Twine(index) +
                            " does not fill the buffer that XLA has for it");
    outputs[result.base] = given->data;
  }
  return Error::success();
}

static Error prepare(const xla::CallFrame &frame, int ordinal, Call &call,
                     SmallVectorImpl<void *> &outputs) {
  Expected<Executor &> executor = getExecutor(ordinal);
  if (!executor)
    return executor.takeError();
  SmallVector<Argument> arguments;
  for (const xla::Buffer *buffer :
       ArrayRef(frame.arguments.buffers, frame.arguments.count))
    if (Error error = toTensor(*buffer).moveInto(arguments.emplace_back()))
      return error;

  ForkScope scope(ForkScope::Delay);
  std::shared_ptr<Program> program;
  if (Error error = getProgram(frame).moveInto(program))
    return error;
  if (Error error = program->prepare(arguments, *executor, call))
    return error;
  return placeOutputs(call, frame.results, outputs);
}

static xla::Error *report(const xla::CallFrame &frame, Error error) {
  if (!error)
    return nullptr;
  std::string message = "fuser: " + llvm::toString(std::move(error));
  xla::NewError request{{}, message.c_str()};
  return frame.api->createError(&request);
}

/// XLA calls a handler once to learn which version of the interface it speaks.
static bool answerIfAsked(const xla::CallFrame &frame) {
  if (!frame.extension ||
      frame.extension->kind != xla::Extension::kAsksForMetadata)
    return false;
  xla::Metadata &metadata =
      *reinterpret_cast<xla::MetadataRequest *>(frame.extension)->answer;
  metadata.version = {};
  metadata.traits = 0;
  return true;
}

static xla::Error *runOnSimulator(xla::CallFrame *frame) {
  if (answerIfAsked(*frame))
    return nullptr;
  Call call;
  SmallVector<void *> outputs;
  if (Error error = prepare(*frame, kSimulator, call, outputs))
    return report(*frame, std::move(error));
  ForkScope scope(ForkScope::Delay);
  return report(*frame, call.run(outputs, {}));
}

static xla::Error *runOnGPU(xla::CallFrame *frame) {
  if (answerIfAsked(*frame))
    return nullptr;
  const xla::Api &api = *frame->api;
  xla::Query<int32_t> ordinal{{}, frame->context};
  if (xla::Error *error = api.getDeviceOrdinal(&ordinal))
    return error;
  xla::Query<void *> stream{{}, frame->context};
  if (xla::Error *error = api.getStream(&stream))
    return error;

  Call call;
  SmallVector<void *> outputs;
  if (Error error = prepare(*frame, ordinal.answer, call, outputs))
    return report(*frame, std::move(error));
  xla::Allocation workspace{
      {}, frame->context, call.getWorkspaceSize(), kWorkspaceAlignment};
  if (xla::Error *error = workspace.size ? api.allocate(&workspace) : nullptr)
    return error;

  xla::Error *failure =
      report(*frame, call.run(outputs, {stream.answer, workspace.data}));
  // XLA orders the memory's next use on this stream.
  xla::Release release{{}, frame->context, workspace.size, workspace.data};
  xla::Error *leak = workspace.size ? api.release(&release) : nullptr;
  return failure ? failure : leak;
}

void python::bindXla(nb::module_ &module) {
  module.def("xla_handlers", [] {
    nb::dict handlers;
    handlers["cpu"] = nb::capsule(reinterpret_cast<void *>(runOnSimulator));
    handlers["CUDA"] = nb::capsule(reinterpret_cast<void *>(runOnGPU));
    return handlers;
  });
}
