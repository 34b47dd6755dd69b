//===- simulate.cpp - Runs a hand-written kernel, for tests ---------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Takes LLVM IR, so that a test can hold what the compiler would never emit.
// Each argument of the kernel is an integer, or a buffer of `i32`:
//
//   NAME=in:SIZES     read-only, counting up from 0
//   NAME=zero:SIZES   writable, zeroed
//   NAME=out:SIZES    writable, unwritten
//   NAME=all:SIZES    the same, and every element must be written
//
// SIZES is like `4x8`, or `4x8/10` for rows 10 elements apart. The writable
// buffers are printed afterwards.
//
//===----------------------------------------------------------------------===//

#include "fuser/Simulator/Simulator.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Bitcode/BitcodeWriter.h"
#include "llvm/IR/LLVMContext.h"
#include "llvm/IR/Module.h"
#include "llvm/IRReader/IRReader.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/Format.h"
#include "llvm/Support/SourceMgr.h"

#include <deque>
#include <numeric>

using namespace mlir::fuser;
using llvm::StringRef;
namespace cl = llvm::cl;

static cl::opt<std::string> file(cl::Positional, cl::Required);
static cl::opt<std::string> kernelName(cl::Positional, cl::Required);
static cl::list<std::string> specs(cl::Positional);
static cl::list<unsigned> grid("grid", cl::CommaSeparated);
static cl::list<unsigned> block("block", cl::CommaSeparated);
static cl::list<unsigned> cluster("cluster", cl::CommaSeparated);
static cl::opt<unsigned> shared("shared"), seed("sim-seed");
static cl::opt<std::string> chip("chip", cl::init("sm_90"));
static cl::opt<bool> cooperative("cooperative"), noChecks("no-checks"),
    trapNaN("trap-nan"), traffic("traffic"), hex("hex"), interrupt("interrupt");

static const llvm::ExitOnError kExitOnError("error: ");

namespace {
struct Argument {
  uint64_t value = 0;
  llvm::SmallVector<int64_t> sizes, strides;
};
} // namespace

static Dim3 toDim3(std::vector<unsigned> extents) {
  extents.resize(3, 1);
  return {extents[0], extents[1], extents[2]};
}

static BufferInfo createBuffer(Device &device, StringRef spec,
                               Argument &argument) {
  auto [name, rest] = spec.split('=');
  auto [kind, layout] = rest.split(':');
  auto [shape, pitch] = layout.split('/');
  for (StringRef size : llvm::split(shape, 'x'))
    llvm::to_integer(size, argument.sizes.emplace_back());
  int64_t stride = 1, count = 1;
  for (int64_t size : llvm::reverse(argument.sizes)) {
    argument.strides.insert(argument.strides.begin(), stride);
    count += (size - 1) * stride;
    stride *= size;
    llvm::to_integer(std::exchange(pitch, ""), stride);
  }

  size_t size = count * sizeof(int32_t);
  auto *data =
      static_cast<int32_t *>(kExitOnError(device.allocate(size, nullptr)));
  if (kind == "in")
    std::iota(data, data + count, 0);
  if (kind == "zero")
    std::fill_n(data, count, 0);
  argument.value = reinterpret_cast<uintptr_t>(data);
  auto access = kind == "in"     ? BufferInfo::Access::ReadOnly
                : kind == "zero" ? BufferInfo::Access::ReadWrite
                                 : BufferInfo::Access::Allocated;
  return {name,
          0,
          data,
          size,
          sizeof(int32_t),
          access,
          argument.sizes,
          argument.strides,
          kind == "all"};
}

/// The file's bitcode, without the kernels that were not asked for.
static std::string readKernel() {
  llvm::LLVMContext context;
  llvm::SMDiagnostic diagnostic;
  std::unique_ptr<llvm::Module> module =
      llvm::parseIRFile(file, diagnostic, context);
  if (!module) {
    diagnostic.print("simulate", llvm::errs());
    std::exit(2);
  }
  for (llvm::Function &function : llvm::make_early_inc_range(*module))
    if (function.getCallingConv() == llvm::CallingConv::PTX_Kernel &&
        function.getName() != kernelName)
      function.eraseFromParent();
  std::string bitcode;
  llvm::raw_string_ostream os(bitcode);
  llvm::WriteBitcodeToFile(*module, os);
  return bitcode;
}

int main(int argc, char **argv) {
  cl::ParseCommandLineOptions(argc, argv);
  std::unique_ptr<Device> device = kExitOnError(createSimulator(chip));
  std::unique_ptr<DeviceModule> module =
      kExitOnError(device->load(readKernel()));

  std::deque<Argument> arguments;
  std::vector<void *> values;
  std::vector<BufferInfo> buffers;
  for (StringRef spec : specs) {
    Argument &argument = arguments.emplace_back();
    if (!llvm::to_integer(spec, argument.value)) {
      buffers.push_back(createBuffer(*device, spec, argument));
      buffers.back().parameter = values.size();
    }
    values.push_back(&argument.value);
  }

  Simulation simulation{!noChecks, trapNaN, traffic, seed};
  if (interrupt)
    simulation.isInterrupted = [] { return true; };
  kExitOnError(
      kExitOnError(module->getKernel(kernelName))
          ->launch({toDim3(grid), toDim3(block), toDim3(cluster), shared,
                    cooperative, nullptr, values, buffers, &simulation}));

  for (const BufferInfo &buffer : buffers) {
    if (buffer.access == BufferInfo::Access::ReadOnly)
      continue;
    llvm::outs() << buffer.name << " =";
    for (int32_t value :
         llvm::ArrayRef(static_cast<const int32_t *>(buffer.begin),
                        buffer.size / sizeof(int32_t)))
      llvm::outs() << llvm::format(hex ? " %x" : " %d", value);
    llvm::outs() << "\n";
  }
  llvm::outs() << formatTraffic(simulation.traffic);
  return 0;
}
