// One call of a program, with memory from the framework of its inputs.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "Invocation.h"

#include "Capture.h"
#include "Errors.h"
#include "Process.h"
#include "Program.h"
#include "Simulation.h"

namespace nb = nanobind;
using namespace mlir;
using namespace mlir::fuser;
using namespace mlir::fuser::python;
using namespace mlir::fuser::runtime;

Invocation::Invocation(Program &program, const Inputs &inputs,
                       nb::handle functions)
    : executor(inputs.getExecutor()), signature(program.getSignature()),
      inputs(inputs), model(inputs.getModel()), foreign{functions, inputs} {
  ArrayRef<Argument> arguments = inputs.getArguments();
  if (!unwrap(program.prepareFromMemory(arguments, executor, call)))
    check(interruptibly(
        [&] { return program.prepare(arguments, executor, call); }));

  CapturedMemory::releaseUnused();
  for (unsigned index = 0; index < call.getNumOutputs(); ++index) {
    TensorRef tensor = call.getOutput(index);
    outputs.push_back(model.framework->allocate(model, tensor));
    addresses.push_back(tensor.data);
  }
  // A checked simulation works in memory of its own.
  if (call.getWorkspaceSize() &&
      (model.place != kHost || !isSimulationChecked()))
    allocateWorkspace();
  options.stream = inputs.getStream();
  options.foreign = foreign;
  // The default stream cannot be captured.
  if (options.stream)
    keepMemoryForCapture();
}

void Invocation::keepMemoryForCapture() {
  // Most of PyTorch's calls use no memory that the caller does not know of.
  if (model.framework->isTorch() && !options.workspace && !inputs.hasCopies())
    return;
  CapturedMemory *kept =
      CapturedMemory::find(executor.getDevice(), options.stream, model);
  if (!kept)
    return;
  llvm::append_range(kept->arrays, inputs.getArrays());
  llvm::append_range(kept->arrays, outputs);
  kept->arrays.push_back(workspace);
  kept->blocks.push_back(std::move(rawWorkspace));
}

void Invocation::allocateWorkspace() {
  size_t size = call.getWorkspaceSize();
  rawWorkspace = model.framework->allocateBytes(model.place, size);
  if (rawWorkspace) {
    options.workspace = static_cast<char *>(rawWorkspace->tensor.data) +
                        rawWorkspace->tensor.byteOffset;
    return;
  }
  TensorRef bytes{ElementType::U8, nullptr, {static_cast<int64_t>(size)}};
  workspace = model.framework->allocate(model, bytes);
  options.workspace = bytes.data;
}

void Invocation::run(decltype(RunOptions::launcher) launcher) {
  options.launcher = launcher;
  if (model.place == kHost && skipsSimulation()) {
    for (auto [index, address] : llvm::enumerate(addresses))
      std::fill_n(static_cast<char *>(address),
                  call.getOutput(index).getSpan().second, 0);
    return;
  }
  if (model.place == kHost)
    return simulate(options, [&](const RunOptions &simulated) {
      return call.run(addresses, simulated);
    });

  // Arrays of several frameworks share no stream, so each side waits.
  Device &device = executor.getDevice();
  bool isMixed = inputs.mixesFrameworks();
  if (isMixed)
    check(withoutGIL([&] { return device.synchronize(); }));
  check(call.run(addresses, options));
  if (isMixed || model.framework->needsWait())
    check(withoutGIL([&] { return device.synchronize(options.stream); }));
}

static nb::object toScalar(const Argument &value, ElementType type) {
  if (const auto *real = std::get_if<double>(&value))
    return nb::float_(*real);
  int64_t integer = std::get<int64_t>(value);
  if (type == ElementType::Bool)
    return nb::bool_(integer != 0);
  return isUnsigned(type) ? nb::int_(static_cast<uint64_t>(integer))
                          : nb::int_(integer);
}

nb::object Invocation::getResult(unsigned index, nb::handle originals) {
  const Parameter &declared = signature.results[index];
  if (declared.alias)
    return originals[*declared.alias];
  if (std::optional<unsigned> output = call.getOutputOf(index))
    return outputs[*output].object;
  Result result = call.getResult(index);
  if (result.kind == Result::Kind::Scalar)
    return toScalar(result.value, declared.type);

  bool isOutput = result.kind == Result::Kind::ViewOfOutput;
  const Array &base =
      isOutput ? outputs[result.base] : inputs.getArrays()[result.base];
  if (result.isWhole)
    return base.object;
  const auto &view = std::get<TensorRef>(result.value);
  if (base.framework->canView())
    return base.framework->view(base, view, result.offset, result.isOnlyUse);
  return base.framework->gather(
      base,
      isOutput ? call.getOutput(result.base)
               : std::get<TensorRef>(inputs.getArguments()[result.base]),
      view, result.offset);
}

nb::list Invocation::takeResults(nb::handle originals, bool withUpdated) {
  nb::list results;
  for (auto [index, declared] : llvm::enumerate(signature.results))
    if (withUpdated || !declared.alias)
      results.append(getResult(index, originals));
  return results;
}
