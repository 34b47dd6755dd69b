// Counts the instructions of one element of an op.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "Instructions.h"

#include "fuser/Dialect/FuserIndexOps.h"
#include "fuser/Dialect/FuserOps.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Matchers.h"
#include "llvm/ADT/TypeSwitch.h"

#include <cmath>

using namespace mlir;
using namespace mlir::fuser;

static int64_t countScalarInstructions(Operation *op) {
  return TypeSwitch<Operation *, int64_t>(op)
      .Case<arith::ConstantOp, arith::BitcastOp, arith::ExtFOp, arith::NegFOp,
            math::AbsFOp, YieldOp>([](auto) { return 0; })
      .Case<arith::DivSIOp, arith::DivUIOp, arith::RemSIOp, arith::RemUIOp>(
          [](auto op) {
            return matchPattern(op.getRhs(), m_Constant()) ? 4 : 24;
          })
      .Case<arith::DivFOp, math::SqrtOp, math::RsqrtOp, math::ExpOp,
            math::Exp2Op>([](auto) { return 8; })
      .Case<math::FmaOp, math::FloorOp, math::CeilOp, math::TruncOp,
            math::RoundEvenOp, math::CopySignOp>([](auto) { return 1; })
      .Default([](Operation *op) {
        return isa<math::MathDialect>(op->getDialect()) ||
                       isa<arith::RemFOp>(op)
                   ? 24
                   : 1;
      });
}

int64_t fuser::countInstructions(Operation *op) {
  return TypeSwitch<Operation *, int64_t>(op)
      .Case([](MapOp map) {
        int64_t count = 0;
        for (Operation &inner : map.getBody().front())
          count += countScalarInstructions(&inner);
        return count;
      })
      .Case<PadOp, CatOp>([](auto op) { return op->getNumOperands(); })
      .Case([](GatherOp) { return 4; })
      // Several lanes share the rounds of one counter.
      .Case([](RandomOp) { return 12; })
      // Along a short axis, each step takes a load, its test and a few more.
      .Case([](ReduceRangeOp range) {
        int64_t steps = range.getSource().getType().getDimSize(range.getAxis());
        return ShapedType::isStatic(steps) && steps < kLoopInstructions / 8
                   ? 8 * steps
                   : kLoopInstructions;
      })
      // One state takes an instruction. Several depend on one another.
      .Case([](ReductionOpInterface reduction) {
        return reduction->getNumResults() == 1 ? 1 : 6;
      })
      .Default([](Operation *) { return 0; });
}

double fuser::countInstructions(Operation *op, const RowShape &shape) {
  auto log = [](int64_t count) { return std::log2(count); };
  if (!shape.algorithm)
    return 4 + 8 * log(2 * shape.threads) / static_cast<double>(shape.items);
  // A key shares a word with its position, if both are short.
  auto keyBytes = static_cast<double>(getKeyBytes(op));
  double exchange = std::max(keyBytes, 2.0) * 1.5;
  switch (*shape.algorithm) {
  case SortAlgorithm::Network: {
    // Once a run holds all that is wanted, each merge drops half of the row.
    int64_t length = shape.threads * shape.items;
    bool isCut = shape.bound && *shape.bound <= shape.items;
    double depth = log(isCut ? 2 * *shape.bound : length);
    return 12 + exchange * depth * (depth + 1) / 2;
  }
  case SortAlgorithm::Select:
    return 24;
  case SortAlgorithm::Radix:
    return 120 * keyBytes;
  }
  llvm_unreachable("unknown algorithm");
}
