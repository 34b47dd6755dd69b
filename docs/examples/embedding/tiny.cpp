//===- tiny.cpp - A compiler that uses Fuser as its back end --------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//
//
// Reads a model in the `tiny` dialect, lowers it to `fuser`, and runs it.
//
//===----------------------------------------------------------------------===//

#include "fuser/Compiler/OwnedModule.h"
#include "fuser/Compiler/Registration.h"
#include "fuser/Dialect/FuserOps.h"
#include "fuser/Runtime/Executor.h"
#include "fuser/Runtime/Program.h"
#include "fuser/Simulator/Simulator.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/PatternMatch.h"
#include "mlir/Parser/Parser.h"
#include "llvm/Support/FormatVariadic.h"

#include "TinyDialect.h.inc"
#define GET_OP_CLASSES
#include "TinyOps.h.inc"

#include "TinyDialect.cpp.inc"
#define GET_OP_CLASSES
#include "TinyOps.cpp.inc"

using namespace mlir;
namespace runtime = fuser::runtime;

void tiny::TinyDialect::initialize() { addOperations<LayerNormOp>(); }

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

  // With createCudaDevice(0) and device memory, the same calls run on a GPU.
  runtime::Executor executor(orExit(fuser::createSimulator()));
  std::unique_ptr<runtime::Program> program = orExit(runtime::Program::create(
      {fuser::printModule(*module, /*withLocations=*/true)}));

  alignas(16) float input[] = {80000, 80001, 80002, 80003}, output[4];
  runtime::Call call;
  runtime::Argument x =
      runtime::TensorRef{runtime::ElementType::F32, input, {1, 4}, {4, 1}};
  orExit(program->prepare(x, executor, call));
  orExit(call.run({output}, runtime::RunOptions()));
  orExit(executor.synchronize());

  for (float value : output)
    llvm::outs() << llvm::formatv("{0:f4}\n", value);
  return 0;
}
