// Runs variants of one call beside each other, to check and to rate them.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "TestBench.h"

#include "fuser/Support/Layout.h"
#include "llvm/Support/FormatVariadic.h"

#include <cmath>
#include <cstring>

using namespace mlir;
using namespace mlir::fuser;
using namespace mlir::fuser::runtime;
using llvm::Error;
using llvm::Expected;

//===----------------------------------------------------------------------===//
// Comparing results
//===----------------------------------------------------------------------===//

/// Returns how much a reordered sum may differ, as a share of the value plus
/// the average magnitude. For the narrow types that is one rounding step.
static double getTolerance(ElementType type) {
  switch (type) {
  case ElementType::F64:
    return 1e-11;
  case ElementType::F32:
    return 1e-4;
  case ElementType::F16:
    return 0x1p-10;
  case ElementType::BF16:
    return 0x1p-7;
  case ElementType::F8E4M3FN:
    return 0x1p-3;
  default:
    return 0x1p-2;
  }
}

/// `Bits` is the unsigned integer that is as wide as the floats.
template <typename Bits>
static std::string compareFloats(ElementType type, StringRef expected,
                                 StringRef found) {
  // Decoding a narrow float is slow, and there are few of them.
  std::vector<double> table;
  if constexpr (sizeof(Bits) <= 2)
    for (uint64_t bits = 0; bits <= std::numeric_limits<Bits>::max(); ++bits)
      table.push_back(decodeFloat(bits, type));
  auto read = [&](StringRef bytes, size_t index) {
    Bits bits = 0;
    std::memcpy(&bits, bytes.data() + index * sizeof(Bits), sizeof(Bits));
    return table.empty() ? decodeFloat(bits, type) : table[bits];
  };

  size_t count = expected.size() / sizeof(Bits);
  double typical = 0;
  for (size_t index = 0; index < count; ++index)
    if (double value = read(expected, index); std::isfinite(value))
      typical += std::abs(value) / static_cast<double>(count);
  double tolerance = getTolerance(type);
  for (size_t index = 0; index < count; ++index) {
    double want = read(expected, index), got = read(found, index);
    bool isClose =
        std::isfinite(want)
            ? std::abs(got - want) <= tolerance * (std::abs(want) + typical)
            : got == want || (std::isnan(got) && std::isnan(want));
    if (!isClose)
      return llvm::formatv("is {0:e6} at offset {1}, but the default gives "
                           "{2:e6}",
                           got, index, want);
  }
  return {};
}

/// Describes where `found` differs by more than rounding. The text is empty if
/// it does not.
static std::string compare(ElementType type, StringRef expected,
                           StringRef found) {
  if (expected == found)
    return {};
  unsigned width = getByteWidth(type);
  if (!isFloat(type))
    return llvm::formatv(
        "differs from the default's at offset {0}",
        (llvm::mismatch(expected, found).first - expected.begin()) / width);
  return (width == 1   ? compareFloats<uint8_t>
          : width == 2 ? compareFloats<uint16_t>
          : width == 4 ? compareFloats<uint32_t>
                       : compareFloats<uint64_t>)(type, expected, found);
}

//===----------------------------------------------------------------------===//
// Running
//===----------------------------------------------------------------------===//

TestBench::~TestBench() {
  for (void *block : blocks)
    device.deallocate(block, options.stream);
}

Expected<char *> TestBench::allocate(size_t size) {
  Expected<void *> block = device.allocate(size, options.stream);
  if (!block)
    return block.takeError();
  return static_cast<char *>(blocks.emplace_back(*block));
}

Error TestBench::download(const char *memory, size_t size, std::string &bytes) {
  bytes.resize(size);
  return size ? device.copyToHost(bytes.data(), memory, size, options.stream)
              : Error::success();
}

Error TestBench::setArguments(const Signature &signature,
                              ArrayRef<Argument> originals) {
  arguments.assign(originals);
  for (auto [index, parameter, argument] :
       llvm::enumerate(signature.arguments, arguments)) {
    if (!parameter.alias)
      continue;
    auto &tensor = std::get<TensorRef>(argument);
    auto [begin, size] = tensor.getSpan();
    Expected<char *> block = allocate(size + kMaxAccessBytes);
    if (!block)
      return block.takeError();
    // The copy is as badly aligned as the original.
    char *copy = *block + reinterpret_cast<uintptr_t>(begin) % kMaxAccessBytes;
    tensor.data = copy + (static_cast<char *>(tensor.data) - begin);
    regions.push_back(
        {"input " + std::to_string(index), tensor.type, copy, size});
    if (Error error = download(begin, size, regions.back().initial))
      return error;
  }
  return Error::success();
}

Error TestBench::run(Call &call) {
  for (const Region &region : regions) {
    // All ones is a NaN, so an element that the call skips cannot pass.
    if (region.initial.empty())
      scratch.assign(region.size, '\xff');
    const std::string &bytes =
        region.initial.empty() ? scratch : region.initial;
    if (region.size)
      if (Error error = device.copyToDevice(region.memory, bytes.data(),
                                            region.size, options.stream))
        return error;
  }
  if (Error error = call.run(outputs, options))
    return error;
  return executor.synchronize();
}

Error TestBench::setReference(Call &call) {
  for (unsigned index = 0; index < call.getNumOutputs(); ++index) {
    TensorRef output = call.getOutput(index);
    size_t size = output.getSpan().second;
    Expected<char *> memory = allocate(size);
    if (!memory)
      return memory.takeError();
    outputs.push_back(*memory);
    regions.push_back(
        {"output " + std::to_string(index), output.type, *memory, size});
  }
  if (Error error = run(call))
    return error;
  for (Region &region : regions)
    if (Error error = download(region.memory, region.size, region.expected))
      return error;
  return Error::success();
}

Expected<std::string> TestBench::check(Call &call) {
  if (Error error = run(call))
    return error;
  for (const Region &region : regions) {
    if (Error error = download(region.memory, region.size, scratch))
      return error;
    if (std::string problem = compare(region.type, region.expected, scratch);
        !problem.empty())
      return region.name + " " + problem;
  }
  return "";
}

Expected<double> TestBench::rate(Call &call) {
  RunOptions unchecked{options.stream};
  unchecked.trackWrites = false;
  unchecked.foreign = options.foreign;
  // The workspace is allocated beforehand, so that this is not counted in the
  // cost.
  if (Error error = device.allocate(call.getWorkspaceSize(), options.stream)
                        .moveInto(unchecked.workspace))
    return error;
  Expected<double> cost = device.rate(
      [&](Simulation *simulation) {
        unchecked.simulation = simulation;
        return call.run(outputs, unchecked);
      },
      options.stream);
  device.deallocate(unchecked.workspace, options.stream);
  return cost;
}
