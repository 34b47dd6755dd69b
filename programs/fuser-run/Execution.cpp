// Runs a program on host arrays, whichever the device.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "Execution.h"

#include "fuser/Runtime/Executor.h"
#include "llvm/ADT/SmallPtrSet.h"

using namespace mlir;
using namespace mlir::fuser;
using namespace mlir::fuser::run;
using namespace mlir::fuser::runtime;
using llvm::Error;
using llvm::Expected;

namespace {
/// Memory on a device, which is freed all together.
class Arena {
public:
  explicit Arena(Device &device) : device(device) {}
  Arena(const Arena &) = delete;
  ~Arena() {
    for (void *block : blocks)
      device.deallocate(block, nullptr);
  }

  /// Points a row-major tensor at new memory.
  Error allocate(TensorRef &tensor) {
    if (Error error = device.allocate(tensor.getSpan().second, nullptr)
                          .moveInto(tensor.data))
      return error;
    blocks.push_back(tensor.data);
    return Error::success();
  }

private:
  Device &device;
  std::vector<void *> blocks;
};
} // namespace

static Expected<HostTensor> download(const Argument &value, ElementType type,
                                     Device &device) {
  if (!std::holds_alternative<TensorRef>(value)) {
    Expected<HostTensor> scalar = HostTensor::create(type, {});
    if (scalar)
      scalar->setBits(0, isFloat(type)
                             ? encodeFloat(std::get<double>(value), type)
                             : std::get<int64_t>(value));
    return scalar;
  }

  TensorRef view = std::get<TensorRef>(value);
  auto [begin, size] = view.getSpan();
  Expected<HostTensor> span =
      HostTensor::create(ElementType::U8, static_cast<int64_t>(size));
  if (!span)
    return span;
  if (size)
    if (Error error = device.copyToHost(span->data, begin, size, nullptr))
      return error;
  view.data = static_cast<char *>(span->data) +
              (static_cast<char *>(view.data) - begin);
  return HostTensor::copyOf(view);
}

Expected<std::vector<HostTensor>>
run::execute(const Model &model, ArrayRef<Argument> onHost, Executor &executor,
             const RunOptions &options, const TuningOptions *tuning) {
  Device &device = executor.getDevice();
  Arena arena(device);
  SmallVector<Argument> arguments(onHost);
  for (Argument &argument : arguments) {
    auto *tensor = std::get_if<TensorRef>(&argument);
    if (!tensor)
      continue;
    auto [source, size] = tensor->getSpan();
    if (Error error = arena.allocate(*tensor))
      return error;
    if (size)
      if (Error error =
              device.copyToDevice(tensor->data, source, size, nullptr))
        return error;
  }

  llvm::SmallPtrSet<Program *, 4> tuned;
  auto tune = [&](const Model::Step &step) -> Error {
    if (!tuning || !tuned.insert(step.program.get()).second)
      return Error::success();
    return autotune(*step.program, step.arguments, executor, *tuning)
        .takeError();
  };
  Expected<Model::Step> last = model.start(arguments, executor, options, tune);
  if (!last)
    return last.takeError();
  if (Error error = tune(*last))
    return error;

  Call call;
  if (Error error = last->program->prepare(last->arguments, executor, call))
    return error;
  SmallVector<void *> outputs;
  for (unsigned index = 0; index < call.getNumOutputs(); ++index) {
    TensorRef output = call.getOutput(index);
    if (Error error = arena.allocate(output))
      return error;
    outputs.push_back(output.data);
  }
  if (Error error = call.run(outputs, options))
    return error;
  if (Error error = executor.synchronize())
    return error;

  std::vector<HostTensor> results;
  for (auto [index, declared] : llvm::enumerate(model.getSignature().results))
    if (Error error =
            download(call.getResult(index).value, declared.type, device)
                .moveInto(results.emplace_back()))
      return error;
  return results;
}
