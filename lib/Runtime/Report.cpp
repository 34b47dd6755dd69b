// Describes calls and their timings in JSON.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "fuser/Runtime/Report.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/Base64.h"
#include "llvm/Support/FormatVariadic.h"

#include <cmath>

using namespace mlir;
using namespace mlir::fuser;
using namespace mlir::fuser::runtime;
namespace json = llvm::json;

static std::string toText(StringRef bytes) {
  return json::isUTF8(bytes) ? bytes.str() : json::fixUTF8(bytes);
}

static json::Array describe(Dim3 axes) {
  return json::Array{axes.x, axes.y, axes.z};
}

static json::Object describe(const LaunchInfo &launch) {
  json::Array parameters;
  for (const LaunchInfo::Parameter &parameter : launch.parameters)
    parameters.push_back(parameter.buffer.empty()
                             ? json::Object{{"bits", parameter.value}}
                             : json::Object{{"buffer", parameter.buffer},
                                            {"offset", parameter.value}});
  return json::Object{{"name", launch.kernel},
                      {"grid", describe(launch.grid)},
                      {"block", describe(launch.block)},
                      {"cluster", describe(launch.cluster)},
                      {"shared_bytes", launch.sharedMemory},
                      {"cooperative", launch.isCooperative},
                      {"bytes", launch.bytes},
                      {"parameters", std::move(parameters)}};
}

static json::Object describe(const TensorRef &tensor) {
  return json::Object{{"dtype", getName(tensor.type)},
                      {"sizes", json::Array(tensor.sizes)},
                      {"strides", json::Array(tensor.strides)}};
}

/// A tensor lies at `place`.
static json::Object describe(const Argument &value,
                             const LaunchInfo::Parameter &place) {
  if (const auto *integer = std::get_if<int64_t>(&value))
    return json::Object{{"value", *integer}};
  // JSON has no infinity and no NaN.
  if (const auto *real = std::get_if<double>(&value))
    return std::isfinite(*real)
               ? json::Object{{"value", *real}}
               : json::Object{{"value", std::to_string(*real)}};
  json::Object object = describe(std::get<TensorRef>(value));
  object["buffer"] = place.buffer;
  object["offset"] = place.value;
  return object;
}

static json::Object describe(const Result &result) {
  const auto *tensor = std::get_if<TensorRef>(&result.value);
  return describe(
      result.value,
      {(result.kind == Result::Kind::ViewOfOutput ? "output " : "input ") +
           std::to_string(result.base),
       tensor ? result.offset * getByteWidth(tensor->type) : 0});
}

static json::Object describe(const ForeignCallInfo &info) {
  json::Array operands, results;
  auto place = info.places.begin();
  for (const Argument &operand : info.call.operands)
    operands.push_back(describe(operand, *place++));
  for (const TensorRef &result : info.call.results)
    results.push_back(describe(result, *place++));
  return json::Object{
      {"callee", toText(info.call.callee)},
      {"options", llvm::cantFail(json::parse(info.call.options))},
      {"position", info.position},
      {"operands", std::move(operands)},
      {"results", std::move(results)}};
}

json::Value runtime::describe(const Explanation &explanation,
                              const DeviceInfo &device) {
  const Call &call = explanation.call;
  json::Array launches, foreign, constants, outputs, results, guards;
  for (const LaunchInfo &launch : call.getLaunches())
    launches.push_back(::describe(launch));
  for (const ForeignCallInfo &info : call.getForeignCalls())
    foreign.push_back(::describe(info));
  for (const std::string &bytes : explanation.constants)
    constants.push_back(llvm::encodeBase64(bytes));
  for (unsigned index = 0; index < call.getNumOutputs(); ++index)
    outputs.push_back(::describe(call.getOutput(index)));
  for (unsigned index = 0; index < call.getNumResults(); ++index)
    results.push_back(::describe(call.getResult(index)));
  for (const std::string &guard : explanation.guards)
    guards.push_back(toText(guard));

  json::Object object{{"chip", device.chip},
                      {"constants", std::move(constants)},
                      {"foreign", std::move(foreign)},
                      {"guards", std::move(guards)},
                      {"launches", std::move(launches)},
                      {"outputs", std::move(outputs)},
                      {"report", explanation.report},
                      {"results", std::move(results)},
                      {"tickets_bytes", call.getTicketsSize()},
                      {"workspace_bytes", call.getWorkspaceSize()}};
  if (!explanation.ptx.empty())
    object["ptx"] = toText(explanation.ptx);
  return object;
}

llvm::Expected<std::string>
runtime::emitLaunchDescription(const Model &model, ArrayRef<Argument> arguments,
                               const DeviceInfo &device) {
  llvm::Expected<Program &> program =
      model.getOnlyProgram("a launch description");
  if (!program)
    return program.takeError();
  auto explanation = program->explain(arguments, &device, /*withPTX=*/true);
  if (!explanation)
    return explanation.takeError();
  return llvm::formatv("{0:2}\n", describe(*explanation, device)).str();
}

Profiler::Profiler(const Call &call, Device &device) : device(device) {
  for (LaunchInfo &launch : call.getLaunches())
    entries.push_back({std::move(launch)});
}

llvm::Error Profiler::measure(DeviceKernel &kernel, const Launch &launch) {
  Entry &entry = entries[numMeasured++ % entries.size()];
  if (llvm::Error error = kernel.getResources().moveInto(entry.resources))
    return error;
  return device.measure([&] { return kernel.launch(launch); }, launch.stream)
      .moveInto(entry.seconds.emplace_back());
}

json::Value Profiler::getReport() {
  json::Array kernels;
  for (Entry &entry : entries) {
    llvm::sort(entry.seconds);
    json::Object kernel = ::describe(entry.launch);
    kernel["seconds"] =
        entry.seconds.empty() ? 0 : entry.seconds[entry.seconds.size() / 2];
    kernel["registers"] = entry.resources.registers;
    kernel["local_bytes"] = entry.resources.localMemory;
    kernels.push_back(std::move(kernel));
  }
  const DeviceInfo &info = device.getInfo();
  return json::Object{{"device", info.name},
                      {"peak_bandwidth", info.peakBandwidth},
                      {"kernels", std::move(kernels)}};
}
