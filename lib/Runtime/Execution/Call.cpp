// Describes and launches the kernels of a call.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "fuser/Runtime/Call.h"

#include "Variant.h"
#include "fuser/Runtime/Error.h"
#include "fuser/Runtime/Executor.h"
#include "llvm/ADT/DenseSet.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/ScopeExit.h"
#include "llvm/Support/SwapByteOrder.h"

#include <cstring>

using namespace mlir;
using namespace mlir::fuser;
using namespace mlir::fuser::runtime;
using llvm::Error;
using llvm::Expected;
using BufferKind = PlanBuffer::Kind;

//===----------------------------------------------------------------------===//
// Queries
//===----------------------------------------------------------------------===//

const Plan &Call::getPlan() const { return variant->plan; }
unsigned Call::getNumOutputs() const { return getPlan().outputs.size(); }
unsigned Call::getNumResults() const { return getPlan().results.size(); }

/// The bytes from the first element of a view's buffer to the view's own.
static int64_t getByteOffset(const PlanView &view,
                             ArrayRef<int64_t> registers) {
  return registers[view.offset] * getByteWidth(view.type);
}

static int64_t getAddress(const Plan &plan, const PlanView &view,
                          ArrayRef<int64_t> registers) {
  return registers[plan.buffers[view.buffer].address] +
         getByteOffset(view, registers);
}

TensorRef Call::getView(unsigned index) const {
  const Plan &plan = getPlan();
  const PlanView &view = plan.views[index];
  TensorRef tensor;
  tensor.type = view.type;
  tensor.data = llvm::bit_cast<void *>(getAddress(plan, view, registers));
  for (Register size : plan.get(view.sizes))
    tensor.sizes.push_back(registers[size]);
  for (Register stride : plan.get(view.strides))
    tensor.strides.push_back(registers[stride]);
  return tensor;
}

TensorRef Call::getOutput(unsigned index) const {
  const Plan &plan = getPlan();
  TensorRef output = getView(plan.buffers[plan.outputs[index]].view);
  output.data = nullptr;
  return output;
}

std::optional<unsigned> Call::getOutputOf(unsigned result) const {
  const Plan &plan = getPlan();
  const PlanValue &planned = plan.results[result];
  if (planned.kind != PlanValue::Kind::View)
    return std::nullopt;
  const PlanView &view = plan.views[planned.index];
  const PlanBuffer &buffer = plan.buffers[view.buffer];
  const PlanView &whole = plan.views[buffer.view];
  if (buffer.kind != BufferKind::Output || registers[view.offset] != 0 ||
      view.type != whole.type ||
      plan.get(view.sizes) != plan.get(whole.sizes) ||
      plan.get(view.strides) != plan.get(whole.strides))
    return std::nullopt;
  return buffer.number;
}

Argument Call::getValue(const PlanValue &planned) const {
  if (planned.kind == PlanValue::Kind::View)
    return getView(planned.index);
  if (planned.kind == PlanValue::Kind::Float)
    return llvm::bit_cast<double>(registers[planned.index]);
  return registers[planned.index];
}

Result Call::getResult(unsigned index) const {
  const Plan &plan = getPlan();
  const PlanValue &planned = plan.results[index];
  Result result;
  result.value = getValue(planned);
  if (planned.kind != PlanValue::Kind::View)
    return result;

  const PlanView &view = plan.views[planned.index];
  const PlanBuffer &buffer = plan.buffers[view.buffer];
  const PlanView &whole = plan.views[buffer.view];
  auto equal = [&](RegisterList lhs, RegisterList rhs) {
    return llvm::equal(
        plan.get(lhs), plan.get(rhs),
        [&](Register a, Register b) { return registers[a] == registers[b]; });
  };
  result.kind = buffer.kind == BufferKind::Argument
                    ? Result::Kind::ViewOfArgument
                    : Result::Kind::ViewOfOutput;
  result.base = buffer.number;
  result.offset = registers[view.offset];
  result.isWhole = result.offset == 0 && view.type == whole.type &&
                   equal(view.sizes, whole.sizes) &&
                   equal(view.strides, whole.strides);
  result.isOnlyUse =
      buffer.kind == BufferKind::Output && buffer.numResults == 1;
  return result;
}

bool Call::getShape(const PlanLaunch &planned, Launch &launch) const {
  auto read = [&](const std::array<Register, 3> &axes) {
    return Dim3{uint32_t(registers[axes[0]]), uint32_t(registers[axes[1]]),
                uint32_t(registers[axes[2]])};
  };
  auto isEmpty = [](Dim3 axes) { return !axes.x || !axes.y || !axes.z; };
  launch.grid = read(planned.grid);
  launch.block = read(planned.block);
  launch.cluster = read(planned.cluster);
  launch.dynamicSharedMemory = registers[planned.sharedMemory];
  launch.cooperative = planned.isCooperative;
  return !isEmpty(launch.grid) && !isEmpty(launch.block);
}

static std::string getRole(const PlanBuffer &buffer) {
  switch (buffer.kind) {
  case BufferKind::Argument:
    return "input " + std::to_string(buffer.number);
  case BufferKind::Output:
    return "output " + std::to_string(buffer.number);
  case BufferKind::Workspace:
    return "workspace";
  case BufferKind::Constant:
    return "constant " + std::to_string(buffer.number);
  case BufferKind::Tickets:
    return "tickets";
  case BufferKind::FaultFlag:
    return "fault flag";
  }
  llvm_unreachable("unknown kind of buffer");
}

LaunchInfo::Parameter Call::getPlace(unsigned index) const {
  const PlanView &view = getPlan().views[index];
  return {getRole(getPlan().buffers[view.buffer]),
          getByteOffset(view, registers) +
              static_cast<int64_t>(extents[view.buffer].offset)};
}

/// The bytes of the distinct elements of `tensor`.
static uint64_t getDistinctBytes(const TensorRef &tensor) {
  uint64_t bytes = getByteWidth(tensor.type);
  for (auto [size, stride] : llvm::zip_equal(tensor.sizes, tensor.strides))
    bytes *= stride == 0 ? std::min<int64_t>(size, 1) : size;
  return bytes;
}

std::vector<LaunchInfo> Call::getLaunches() const {
  const Plan &plan = getPlan();
  std::vector<LaunchInfo> launches;
  for (const PlanLaunch &planned : plan.launches) {
    Launch shape;
    if (!getShape(planned, shape))
      continue;
    LaunchInfo info{plan.kernels[planned.kernel],
                    shape.grid,
                    shape.block,
                    shape.cluster,
                    shape.dynamicSharedMemory,
                    shape.cooperative};
    for (Register parameter : plan.get(planned.parameters))
      info.parameters.push_back({"", registers[parameter]});

    llvm::SmallDenseSet<uint32_t> counted;
    for (const PlanPointer &pointer : plan.getPointers(planned)) {
      info.parameters[pointer.parameter] = getPlace(pointer.view);
      if (counted.insert(pointer.view).second)
        info.bytes += getDistinctBytes(getView(pointer.view));
    }
    launches.push_back(std::move(info));
  }
  return launches;
}

ForeignCall Call::getForeignCall(const PlanForeignCall &planned) const {
  const Plan &plan = getPlan();
  ForeignCall call{plan.strings[planned.callee], plan.strings[planned.options],
                   plan.strings[planned.location]};
  ArrayRef<PlanValue> values = plan.getValues(planned);
  for (const PlanValue &operand : values.take_front(planned.numOperands))
    call.operands.push_back(getValue(operand));
  for (const PlanValue &result : values.drop_front(planned.numOperands))
    call.results.push_back(getView(result.index));
  return call;
}

std::vector<ForeignCallInfo> Call::getForeignCalls() const {
  const Plan &plan = getPlan();
  std::vector<ForeignCallInfo> calls;
  for (const PlanForeignCall &planned : plan.foreignCalls) {
    ForeignCallInfo &info = calls.emplace_back();
    info.call = getForeignCall(planned);
    Launch shape;
    info.position = llvm::count_if(
        ArrayRef(plan.launches).take_front(planned.position),
        [&](const PlanLaunch &launch) { return getShape(launch, shape); });
    for (const PlanValue &value : plan.getValues(planned))
      info.places.push_back(value.kind == PlanValue::Kind::View
                                ? getPlace(value.index)
                                : LaunchInfo::Parameter());
  }
  return calls;
}

//===----------------------------------------------------------------------===//
// Running
//===----------------------------------------------------------------------===//

void Call::setAddress(unsigned buffer, void *address) {
  registers[getPlan().buffers[buffer].address] =
      reinterpret_cast<intptr_t>(address);
}

static BufferInfo::Access getAccess(const PlanBuffer &buffer) {
  if (buffer.kind == BufferKind::Output || buffer.kind == BufferKind::Workspace)
    return BufferInfo::Access::Allocated;
  return buffer.kind == BufferKind::Constant ||
                 (buffer.kind == BufferKind::Argument && !buffer.isWritten)
             ? BufferInfo::Access::ReadOnly
             : BufferInfo::Access::ReadWrite;
}

/// Whether a launch after `planned` is given the buffer behind `pointer`.
static bool isUsedLater(const Plan &plan, const PlanLaunch &planned,
                        const PlanPointer &pointer) {
  return llvm::any_of(
      ArrayRef(plan.launches).drop_front(&planned - plan.launches.data() + 1),
      [&](const PlanLaunch &later) {
        return llvm::any_of(plan.getPointers(later), [&](PlanPointer other) {
          return plan.views[other.view].buffer ==
                 plan.views[pointer.view].buffer;
        });
      });
}

Error Call::launch(const PlanLaunch &planned, const RunOptions &options) {
  const Plan &plan = getPlan();
  Launch launch;
  if (!getShape(planned, launch))
    return Error::success();

  ArrayRef<Register> parameters = plan.get(planned.parameters);
  for (const PlanPointer &pointer : plan.getPointers(planned))
    registers[parameters[pointer.parameter]] =
        getAddress(plan, plan.views[pointer.view], registers);
  static_assert(llvm::sys::IsLittleEndianHost,
                "a narrow parameter is the start of its register");
  SmallVector<void *, 64> addresses;
  for (Register parameter : parameters)
    addresses.push_back(&registers[parameter]);
  launch.arguments = addresses;
  launch.stream = options.stream;
  launch.simulation = options.simulation;

  std::vector<TensorRef> tensors;
  std::vector<BufferInfo> buffers;
  if (variant->executor->getInfo().isSimulator) {
    tensors.reserve(planned.numPointers);
    for (const PlanPointer &pointer : plan.getPointers(planned)) {
      const PlanBuffer &buffer = plan.buffers[plan.views[pointer.view].buffer];
      const TensorRef &tensor = tensors.emplace_back(getView(pointer.view));
      auto [begin, size] = tensor.getSpan();
      buffers.push_back({plan.strings[buffer.name], pointer.parameter, begin,
                         size, getByteWidth(tensor.type), getAccess(buffer),
                         tensor.sizes, tensor.strides,
                         buffer.kind == BufferKind::Output &&
                             !isUsedLater(plan, planned, pointer)});
    }
    launch.buffers = buffers;
  }

  DeviceKernel &kernel = *variant->kernels[planned.kernel];
  return options.launcher ? options.launcher(kernel, launch)
                          : kernel.launch(launch);
}

Error ForeignCall::fail(const Twine &problem) const {
  return makeInputError(location + (location.empty() ? "" : ": ") +
                        "the foreign op '" + callee + "' failed: " + problem);
}

Error Call::callForeign(const PlanForeignCall &planned,
                        const RunOptions &options) {
  ForeignCall call = getForeignCall(planned);
  call.stream = options.stream;
  if (Error error = options.foreign(call))
    return error;

  // The simulator learns from a copy that memory has been written.
  Device &device = variant->executor->getDevice();
  if (device.getInfo().isSimulator)
    for (const TensorRef &result : call.results)
      llvm::cantFail(device.copyToDevice(result.data, result.data,
                                         result.getSpan().second, nullptr));
  return Error::success();
}

/// Sets the addresses of the buffers that the runtime itself provides.
Error Call::setRuntimeAddresses(const RunOptions &options, char *tickets) {
  const Plan &plan = getPlan();
  Executor &executor = *variant->executor;
  for (auto [index, buffer] : llvm::enumerate(plan.buffers)) {
    if (buffer.kind == BufferKind::Tickets)
      setAddress(index, tickets + extents[index].offset);
    if (buffer.kind == BufferKind::Constant)
      setAddress(index, variant->constants[buffer.number].get());
    if (buffer.kind != BufferKind::FaultFlag)
      continue;
    Expected<void *> flag =
        executor.getFaultFlag(plan.strings[buffer.location]);
    if (!flag)
      return flag.takeError();
    setAddress(index, *flag);
  }
  if (plan.constants.empty())
    return Error::success();

  Expected<uint64_t> capture =
      executor.getDevice().getCaptureId(options.stream);
  if (capture && *capture)
    executor.keepConstants(variant->constants);
  return capture.takeError();
}

Error Call::launchAll(const RunOptions &options) {
  const Plan &plan = getPlan();
  Executor &executor = *variant->executor;

  TicketPool::Tickets tickets;
  if (ticketsSize)
    if (Error error = executor.getTicketPool()
                          .borrow(options.stream, ticketsSize)
                          .moveInto(tickets))
      return error;
  if (Error error = setRuntimeAddresses(options, tickets.memory))
    return error;

  ArrayRef<PlanForeignCall> foreign = plan.foreignCalls;
  for (size_t next = 0; next < plan.launches.size() || !foreign.empty();) {
    bool isForeign = !foreign.empty() && foreign.front().position == next;
    if (Error error = isForeign ? callForeign(foreign.consume_front(), options)
                                : launch(plan.launches[next++], options))
      return error;
  }
  if (!ticketsSize)
    return Error::success();

  if (executor.getInfo().isSimulator &&
      StringRef(tickets.memory, ticketsSize).find_first_not_of('\0') !=
          StringRef::npos)
    return llvm::make_error<KernelFault>(
        "the kernels did not set their tickets back to zero, so the next call "
        "on the same stream would go wrong",
        KernelFault::Details{"dirty-tickets"});
  executor.getTicketPool().giveBack(tickets, options.stream);
  return Error::success();
}

Error Call::runInPlace(ArrayRef<void *> outputs, const RunOptions &options) {
  Device &device = variant->executor->getDevice();
  void *owned = nullptr;
  if (workspaceSize && !options.workspace)
    if (Error error =
            device.allocate(workspaceSize, options.stream).moveInto(owned))
      return error;
  auto *workspace = static_cast<char *>(owned ? owned : options.workspace);

  for (auto [index, buffer] : llvm::enumerate(getPlan().buffers)) {
    if (buffer.kind == BufferKind::Output)
      setAddress(index, outputs[buffer.number]);
    else if (buffer.kind == BufferKind::Workspace)
      setAddress(index, workspace + extents[index].offset);
  }
  Error error = launchAll(options);
  if (owned)
    device.deallocate(owned, options.stream);
  return error;
}

/// The simulator finds reads of unwritten memory only in blocks that it has
/// allocated. So each buffer gets one, and the outputs are copied at the end.
Error Call::runTracked(ArrayRef<void *> outputs, const RunOptions &options) {
  const Plan &plan = getPlan();
  Device &device = variant->executor->getDevice();
  SmallVector<void *> blocks(plan.buffers.size());
  llvm::scope_exit freeBlocks([&] {
    for (void *block : blocks)
      if (block)
        device.deallocate(block, options.stream);
  });

  for (auto [index, buffer, block] : llvm::enumerate(plan.buffers, blocks)) {
    if (getAccess(buffer) != BufferInfo::Access::Allocated)
      continue;
    if (Error error = device.allocate(extents[index].size, options.stream)
                          .moveInto(block))
      return error;
    setAddress(index, block);
  }
  if (Error error = launchAll(options))
    return error;
  for (auto [index, output] : llvm::zip_equal(plan.outputs, outputs)) {
    if (size_t size = extents[index].size)
      std::memcpy(output, blocks[index], size);
    setAddress(index, output);
  }
  return Error::success();
}

Error Call::run(ArrayRef<void *> outputs, const RunOptions &options) {
  if (!variant || !variant->executor)
    return makeInputError("the call was not prepared for a device");
  const Plan &plan = getPlan();
  if (outputs.size() != plan.outputs.size())
    return makeInputError("the call has " + Twine(plan.outputs.size()) +
                          " outputs, but was given " + Twine(outputs.size()));
  if (!plan.foreignCalls.empty() && !options.foreign)
    return getForeignCall(plan.foreignCalls.front())
        .fail("the caller gave no function that computes it");
  Executor &executor = *variant->executor;
  if (Error error = executor.takeFault())
    return error;

  auto isAligned = [](void *memory) {
    return reinterpret_cast<uintptr_t>(memory) % kMaxAccessBytes == 0;
  };
  for (auto [number, index, output] : llvm::enumerate(plan.outputs, outputs))
    if (extents[index].size && (!output || !isAligned(output)))
      return makeInputError("the memory for output " + Twine(number) +
                            " must be aligned to 16 bytes, and not null");
  if (!isAligned(options.workspace))
    return makeInputError("the workspace must be aligned to 16 bytes");

  if (executor.getInfo().isSimulator && options.trackWrites)
    return runTracked(outputs, options);
  return runInPlace(outputs, options);
}
