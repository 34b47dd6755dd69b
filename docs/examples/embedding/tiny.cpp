//===- tiny.cpp - A compiler that uses Fuser as its back end --------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Reads a model in the `tiny` dialect, lowers it to `fuser`, and runs it. Its
// matmuls go to cuBLAS, and Fuser makes kernels of all the rest.
//
//===----------------------------------------------------------------------===//

#include "fuser/Compiler/OwnedModule.h"
#include "fuser/Compiler/Registration.h"
#include "fuser/Dialect/FuserForeignOps.h"
#include "fuser/Dialect/FuserOps.h"
#include "fuser/Runtime/Executor.h"
#include "fuser/Runtime/Program.h"
#include "fuser/Simulator/Simulator.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/PatternMatch.h"
#include "mlir/Parser/Parser.h"
#include "llvm/Support/DynamicLibrary.h"
#include "llvm/Support/FormatVariadic.h"

#include "TinyDialect.h.inc"
#define GET_OP_CLASSES
#include "TinyOps.h.inc"

#include "TinyDialect.cpp.inc"
#define GET_OP_CLASSES
#include "TinyOps.cpp.inc"

using namespace mlir;
namespace runtime = fuser::runtime;

void tiny::TinyDialect::initialize() { addOperations<LayerNormOp, MatmulOp>(); }

/// (x - mean) * rsqrt(m2 / count + epsilon), with the statistics from one pass.
static Value lower(tiny::LayerNormOp op) {
  ImplicitLocOpBuilder b(op.getLoc(), op);
  Value x = op.getX();
  RankedTensorType matrix = op.getType();
  RankedTensorType perRow = matrix.clone({matrix.getDimSize(0)});
  auto statistics = fuser::WelfordOp::create(
      b, perRow, perRow, perRow.clone(b.getI64Type()), x,
      /*init=*/ValueRange(), /*axes=*/ArrayRef<int64_t>{1});

  Value rows = fuser::DimOp::create(b, x, 0);
  Value epsilon = fuser::FullOp::create(
      b, perRow, arith::ConstantOp::create(b, op.getEpsilonAttr()), rows,
      ArrayRef{ShapedType::kDynamic});
  Value variance = arith::DivFOp::create(
      b, statistics.getM2(),
      arith::SIToFPOp::create(b, perRow, statistics.getCount()));
  Value scale =
      math::RsqrtOp::create(b, arith::AddFOp::create(b, variance, epsilon));

  // Nothing broadcasts implicitly: add the axis, then stretch it.
  Value width = fuser::DimOp::create(b, x, 1);
  auto spread = [&](Value value) -> Value {
    Value column =
        fuser::BroadcastOp::create(b, matrix.clone({matrix.getDimSize(0), 1}),
                                   value, ArrayRef<int64_t>{1});
    return fuser::ExpandOp::create(b, matrix, column, ArrayRef<int64_t>{1},
                                   width, ArrayRef{ShapedType::kDynamic});
  };
  Value centered = arith::SubFOp::create(b, x, spread(statistics.getAverage()));
  return arith::MulFOp::create(b, centered, spread(scale));
}

/// A foreign op stays in the function, and the runtime calls back for it.
static Value lower(tiny::MatmulOp op) {
  ImplicitLocOpBuilder b(op.getLoc(), op);
  SmallVector<Value> sizes;
  if (op.getType().isDynamicDim(0))
    sizes.push_back(fuser::DimOp::create(b, op.getA(), 0));
  if (op.getType().isDynamicDim(1))
    sizes.push_back(fuser::DimOp::create(b, op.getB(), 1));
  fuser::CheckOp::create(b, fuser::DimOp::create(b, op.getA(), 1),
                         fuser::Relation::Equal,
                         fuser::DimOp::create(b, op.getB(), 0),
                         "cannot multiply rows of {0} by columns of {1}");
  // Without `strided`, the operands are row-major.
  return fuser::ForeignOp::create(b, op.getType(), "matmul", op->getOperands(),
                                  sizes, /*strided=*/false,
                                  /*has_effects=*/false, /*options=*/nullptr)
      .getResult(0);
}

namespace {
/// The three functions of cuBLAS that a matmul takes. They are loaded by name,
/// so that this program builds without the CUDA toolkit.
class Cublas {
public:
  llvm::Error multiply(int m, int n, int k, const float *a, const float *b,
                       float *c, fuser::Stream stream) {
    for (const char *name : {"libcublas.so.13", "libcublas.so.12"})
      if (!library.isValid())
        library = llvm::sys::DynamicLibrary::getPermanentLibrary(name);
    if (!library.isValid())
      return llvm::createStringError("cannot load cuBLAS");

    // cuBLAS is column-major, so it sees the transposes: c' = b' a'.
    const float one = 1, zero = 0;
    if ((!handle && call("cublasCreate_v2", &handle)) ||
        call("cublasSetStream_v2", handle, stream) ||
        call("cublasSgemm_v2", handle, /*transa=*/0, /*transb=*/0, n, m, k,
             &one, b, std::max(n, 1), a, std::max(k, 1), &zero, c,
             std::max(n, 1)))
      return llvm::createStringError("cuBLAS failed");
    return llvm::Error::success();
  }

private:
  template <typename... Arguments>
  int call(const char *name, Arguments... arguments) {
    return reinterpret_cast<int (*)(Arguments...)>(
        library.getAddressOfSymbol(name))(arguments...);
  }

  llvm::sys::DynamicLibrary library;
  void *handle = nullptr;
};
} // namespace

/// Without `cublas`, the memory is the simulator's, which the host can use.
static llvm::Error multiply(const runtime::ForeignCall &call, Cublas *cublas) {
  const auto &left = std::get<runtime::TensorRef>(call.operands[0]);
  const auto &right = std::get<runtime::TensorRef>(call.operands[1]);
  auto m = int(left.sizes[0]), k = int(left.sizes[1]), n = int(right.sizes[1]);
  const auto *a = static_cast<float *>(left.data);
  const auto *b = static_cast<float *>(right.data);
  auto *c = static_cast<float *>(call.results[0].data);
  if (cublas)
    return cublas->multiply(m, n, k, a, b, c, call.stream);
  for (int i = 0; i < m * n; ++i) {
    c[i] = 0;
    for (int j = 0; j < k; ++j)
      c[i] += a[i / n * k + j] * b[j * n + i % n];
  }
  return llvm::Error::success();
}

int main(int argc, char **argv) {
  llvm::ExitOnError orExit("tiny: ");
  if (argc != 2)
    orExit(llvm::createStringError("usage: tiny MODEL.mlir"));

  DialectRegistry registry;
  registry.insert<tiny::TinyDialect>();
  fuser::registerDialects(registry);
  MLIRContext context(registry);
  context.loadDialect<fuser::FuserDialect>();
  OwningOpRef<ModuleOp> module = parseSourceFile<ModuleOp>(argv[1], &context);
  if (!module)
    return 1;
  module->walk(
      [](tiny::LayerNormOp op) { IRRewriter(op).replaceOp(op, lower(op)); });
  module->walk(
      [](tiny::MatmulOp op) { IRRewriter(op).replaceOp(op, lower(op)); });

  bool hasGPU = !llvm::errorToBool(fuser::getNumCudaDevices().takeError());
  runtime::Executor executor(
      orExit(hasGPU ? fuser::createCudaDevice(0) : fuser::createSimulator()));
  fuser::Device &device = executor.getDevice();
  llvm::outs() << "on " << device.getInfo().name
               << (hasGPU ? ", with cuBLAS\n" : "\n");
  std::unique_ptr<runtime::Program> program = orExit(runtime::Program::create(
      {fuser::printModule(*module, /*withLocations=*/true)}));

  const float input[] = {80000, 80001, 80002, 80003, 3, -1, 0, 2};
  void *x = orExit(device.allocate(sizeof(input), nullptr));
  orExit(device.copyToDevice(x, input, sizeof(input), nullptr));
  runtime::Argument argument =
      runtime::TensorRef{runtime::ElementType::F32, x, {2, 4}, {4, 1}};
  runtime::Call call;
  orExit(program->prepare(argument, executor, call));

  std::vector<float> output(call.getOutput(0).getNumElements());
  size_t bytes = output.size() * sizeof(float);
  void *y = orExit(device.allocate(bytes, nullptr));
  Cublas cublas;
  auto callback = [&](const runtime::ForeignCall &foreign) {
    return multiply(foreign, hasGPU ? &cublas : nullptr);
  };
  runtime::RunOptions options;
  options.foreign = callback;
  orExit(call.run(y, options));
  orExit(device.copyToHost(output.data(), y, bytes, nullptr));
  device.deallocate(x, nullptr);
  device.deallocate(y, nullptr);

  for (float value : output)
    llvm::outs() << llvm::formatv("{0:f4}\n", value);
  return 0;
}
