// Validates a call's arguments, and works out its sizes.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "Variant.h"
#include "fuser/Runtime/Call.h"
#include "fuser/Runtime/Error.h"
#include "fuser/Runtime/Overlap.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/MathExtras.h"

using namespace mlir;
using namespace mlir::fuser;
using namespace mlir::fuser::runtime;
using llvm::Error;
using llvm::formatv;

/// Workspaces start on a boundary of the widest memory transaction.
static constexpr size_t kWorkspaceAlignment = 256;
/// More than any machine has, and little enough that sums do not overflow.
static constexpr uint64_t kMaxBufferBytes = uint64_t{1} << 48;

//===----------------------------------------------------------------------===//
// Arguments
//===----------------------------------------------------------------------===//

static std::string getPrefix(StringRef location) {
  return location.empty() ? "" : (location + ": ").str();
}

Error Signature::reject(unsigned argument, const Twine &problem) const {
  const Parameter &parameter = arguments[argument];
  std::string name = parameter.name.empty() ? "" : " (" + parameter.name + ")";
  return makeInputError(getPrefix(parameter.location) + "input " +
                        Twine(argument) + name + " " + problem);
}

Error Signature::checkCount(size_t numArguments) const {
  if (numArguments == arguments.size())
    return Error::success();
  return makeInputError(
      formatv("{0}the fusion takes {1} input{2}, but was given {3}",
              getPrefix(location), arguments.size(),
              arguments.size() == 1 ? "" : "s", numArguments));
}

static std::string formatShape(ArrayRef<int64_t> sizes) {
  auto format = [](int64_t size) {
    return size == Parameter::kAnySize ? "?" : std::to_string(size);
  };
  return "[" + llvm::join(llvm::map_range(sizes, format), ", ") + "]";
}

/// Says what is wrong with `tensor`; nothing if it suits `parameter`.
static std::string findProblem(const Parameter &parameter,
                               const TensorRef &tensor) {
  if (tensor.type != parameter.type)
    return formatv("has dtype {0}, but the fusion declares {1}",
                   getName(tensor.type), getName(parameter.type));
  ArrayRef<int64_t> actual = tensor.sizes, declared = parameter.sizes;
  if (tensor.sizes.size() != parameter.sizes.size())
    return formatv("has rank {0} (shape {1}), but the fusion declares rank {2} "
                   "(shape {3})",
                   actual.size(), formatShape(actual), declared.size(),
                   formatShape(declared));

  bool isEmpty = llvm::is_contained(tensor.sizes, 0);
  for (auto [axis, size, expected, stride] :
       llvm::enumerate(tensor.sizes, parameter.sizes, tensor.strides)) {
    if (size < 0)
      return formatv("has the negative extent {0} on axis {1}", size, axis);
    if (expected != Parameter::kAnySize && size != expected)
      return formatv("has extent {0} on axis {1} (shape {2}), but the fusion "
                     "declares {3} (shape {4})",
                     size, axis, formatShape(actual), expected,
                     formatShape(declared));
    if (parameter.alias && size > 1 && stride == 0 && !isEmpty)
      return formatv("is updated in place, but has stride 0 on axis {0}, so "
                     "its elements share memory",
                     axis);
  }
  if (parameter.alias && mayOverlapItself(tensor))
    return formatv("is updated in place, but has shape {0} and strides [{1}], "
                   "so its elements share memory",
                   formatShape(actual), llvm::iterator_range(tensor.strides));
  unsigned width = getByteWidth(tensor.type);
  if (!isEmpty && reinterpret_cast<uintptr_t>(tensor.data) & (width - 1))
    return formatv("is not aligned to its {0}-byte elements", width);
  return {};
}

static llvm::Expected<int64_t> bindScalar(const Signature &signature,
                                          unsigned index,
                                          const Argument &argument) {
  ElementType type = signature.arguments[index].type;
  auto mismatch = [&](const Twine &found) {
    return signature.reject(index, "is " + found +
                                       ", but the fusion declares a scalar "
                                       "of type " +
                                       getName(type));
  };
  if (std::holds_alternative<TensorRef>(argument))
    return mismatch("a tensor");
  const auto *integer = std::get_if<int64_t>(&argument);
  if (isFloat(type)) {
    double value =
        integer ? static_cast<double>(*integer) : std::get<double>(argument);
    return llvm::bit_cast<int64_t>(decodeFloat(encodeFloat(value, type), type));
  }
  if (!integer)
    return mismatch("a floating-point number");

  unsigned width = type == ElementType::Bool ? 1 : 8 * getByteWidth(type);
  bool fits = width == 1 || isUnsigned(type) ? llvm::isUIntN(width, *integer)
                                             : llvm::isIntN(width, *integer);
  if (!fits)
    return mismatch(Twine(*integer));
  return llvm::SignExtend64(*integer, width);
}

Error Call::bind(const Signature &signature, ArrayRef<Argument> arguments) {
  variant = nullptr;
  registers.clear();
  if (Error error = signature.checkCount(arguments.size()))
    return error;

  for (auto [index, parameter, argument] :
       llvm::enumerate(signature.arguments, arguments)) {
    if (!parameter.isTensor) {
      llvm::Expected<int64_t> value = bindScalar(signature, index, argument);
      if (!value)
        return value.takeError();
      registers.push_back(*value);
      continue;
    }
    const auto *tensor = std::get_if<TensorRef>(&argument);
    if (!tensor)
      return signature.reject(
          index, "is a number, but the fusion declares a tensor of shape " +
                     formatShape(parameter.sizes));
    if (std::string problem = findProblem(parameter, *tensor); !problem.empty())
      return signature.reject(index, problem);
    registers.push_back(reinterpret_cast<intptr_t>(tensor->data));
    // These are too short to be worth a call of `memcpy`.
    for (int64_t size : tensor->sizes)
      registers.push_back(size);
    for (int64_t stride : tensor->strides)
      registers.push_back(stride);
  }
  numBound = registers.size();
  return Error::success();
}

//===----------------------------------------------------------------------===//
// Sizes
//===----------------------------------------------------------------------===//

llvm::Expected<bool> Call::select(const std::shared_ptr<Variant> &candidate) {
  auto missed = candidate->plan.evaluate(registers, numBound);
  if (!missed)
    return missed.takeError();
  if (*missed)
    return false;
  variant = candidate;
  if (Error error = layOut())
    return error;
  return true;
}

llvm::Expected<bool>
Call::selectAgain(const std::shared_ptr<Variant> &candidate) {
  std::optional<Call> &latest = candidate->latest;
  if (latest) {
    // A plan learns nothing of an address but its alignment.
    for (const PlanBuffer &buffer : candidate->plan.buffers) {
      int64_t &address = latest->registers[buffer.address];
      if (buffer.kind == PlanBuffer::Kind::Argument &&
          (address ^ registers[buffer.address]) % kMaxAccessBytes == 0)
        address = registers[buffer.address];
    }
    if (ArrayRef(registers).take_front(numBound) ==
        ArrayRef(latest->registers).take_front(numBound)) {
      *this = *latest;
      variant = candidate;
      return true;
    }
  }

  llvm::Expected<bool> suits = select(candidate);
  if (suits && *suits) {
    latest = *this;
    // A variant must not keep itself alive.
    latest->variant = nullptr;
  }
  return suits;
}

Error Call::layOut() {
  const Plan &plan = getPlan();
  extents.assign(plan.buffers.size(), {0, 0});
  workspaceSize = ticketsSize = 0;

  for (auto [buffer, extent] : llvm::zip_equal(plan.buffers, extents)) {
    if (buffer.kind == PlanBuffer::Kind::Argument)
      continue;
    const PlanView &view = plan.views[buffer.view];
    uint64_t bytes = getByteWidth(view.type);
    bool isNegative = false;
    for (Register size : plan.get(view.sizes)) {
      isNegative |= registers[size] < 0;
      bytes = llvm::SaturatingMultiply<uint64_t>(bytes, registers[size]);
    }
    if (isNegative || bytes > kMaxBufferBytes)
      return makeInputError(formatv(
          "{0}these inputs give {1} the shape [{2}], which is {3}",
          getPrefix(plan.strings[buffer.location]), plan.strings[buffer.name],
          llvm::iterator_range(getView(buffer.view).sizes),
          isNegative ? "negative" : "too large for any memory"));
    extent.size = bytes;
    if (buffer.kind == PlanBuffer::Kind::Tickets) {
      extent.offset = ticketsSize;
      ticketsSize += llvm::alignTo(bytes, kMaxAccessBytes);
    }
  }

  // First fit, among the live workspaces in the order of their offsets.
  SmallVector<uint32_t, 16> live;
  for (const PlanStep &step : plan.steps) {
    if (step.kind == PlanStep::Kind::Free)
      llvm::erase(live, step.buffer);
    if (step.kind != PlanStep::Kind::Allocate)
      continue;
    Extent &extent = extents[step.buffer];
    auto *next = live.begin();
    for (; next != live.end(); ++next) {
      const Extent &other = extents[*next];
      if (extent.offset + extent.size <= other.offset)
        break;
      extent.offset =
          llvm::alignTo(other.offset + other.size, kWorkspaceAlignment);
    }
    live.insert(next, step.buffer);
    workspaceSize = std::max(workspaceSize, extent.offset + extent.size);
  }

  for (const PlanLaunch &launch : plan.launches)
    for (const auto &axes : {launch.grid, launch.block, launch.cluster})
      for (Register extent : axes)
        if (!llvm::isUInt<31>(registers[extent]))
          return makeDeviceError(formatv(
              "cannot launch {0} with an extent of {1} in its grid or "
              "block; the limit is {2}",
              plan.kernels[launch.kernel], registers[extent], INT32_MAX));
  return Error::success();
}
