//===- ControlFlow.cpp - Rewrites StableHLO's control flow in scf ---------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Producers.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace mlir::fuser;
using namespace mlir::fuser::importer;

/// A loop of so few steps is written out, so that its kernels can join. JAX's
/// random numbers take 5.
static constexpr int64_t kMaxUnrolledSteps = 5;

static bool isWrappedInteger(Type type) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  return tensor && tensor.getRank() == 0 &&
         tensor.getElementType().isSignlessInteger();
}

static bool hasSignature(Region &region, TypeRange takes, TypeRange gives) {
  return region.hasOneBlock() && !region.front().empty() &&
         region.front().back().getName().getStringRef() == "stablehlo.return" &&
         TypeRange(region.getArgumentTypes()) == takes &&
         TypeRange(region.front().back().getOperandTypes()) == gives;
}

/// Moves a body to the builder's position, and gives what it returns.
static Values splice(LaneBuilder &b, Region &region, ValueRange arguments) {
  Block &body = region.front();
  for (auto [formal, actual] : llvm::zip_equal(body.getArguments(), arguments))
    formal.replaceAllUsesWith(actual);
  Values results = body.back().getOperands();
  body.back().erase();
  b.getBlock()->getOperations().splice(b.getInsertionPoint(),
                                       body.getOperations());
  return results;
}

/// An index out of range takes the last branch.
static Values buildCases(LaneBuilder &b, Operation *op, Value index,
                         unsigned first) {
  if (first + 1 == op->getNumRegions())
    return splice(b, op->getRegion(first), {});
  Value isTaken = index.getType().isInteger(1)
                      ? index
                      : b.compare(arith::CmpIPredicate::eq, index,
                                  b.integer(index.getType(), first));
  auto branch = scf::IfOp::create(b, op->getResultTypes(), isTaken,
                                  /*addThenBlock=*/true, /*addElseBlock=*/true);
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointToStart(branch.thenBlock());
  scf::YieldOp::create(b, splice(b, op->getRegion(first), {}));
  b.setInsertionPointToStart(branch.elseBlock());
  scf::YieldOp::create(b, buildCases(b, op, index, first + 1));
  return branch.getResults();
}

/// The scalar op of `value`, if that is `last op constant` on tensors of rank
/// 0.
static Operation *matchStep(Value value, Value last, APInt &constant) {
  auto op = value.getDefiningOp<linalg::LinalgOp>();
  if (!op || !isWrappedInteger(last.getType()) || op.getNumLoops())
    return nullptr;
  Operation *scalar = op.getBlock()->back().getOperand(0).getDefiningOp();
  if (!scalar || scalar->getNumOperands() != 2 || op->getNumResults() != 1)
    return nullptr;
  auto getSource = [&](Value operand) {
    auto argument = dyn_cast<BlockArgument>(operand);
    return argument && argument.getOwner() == op.getBlock()
               ? op.getMatchingOpOperand(argument)->get()
               : operand;
  };
  return getSource(scalar->getOperand(0)) == last &&
                 matchPattern(getSource(scalar->getOperand(1)),
                              m_ConstantInt(&constant))
             ? scalar
             : nullptr;
}

/// How often the body runs, if the loop counts between constants.
static std::optional<int64_t> countSteps(Operation *op) {
  Block &test = op->getRegion(0).front(), &body = op->getRegion(1).front();
  for (auto [first, tested, last, next] :
       llvm::zip_equal(op->getOperands(), test.getArguments(),
                       body.getArguments(), body.back().getOperands())) {
    APInt begin, end, step;
    auto compare = dyn_cast_if_present<arith::CmpIOp>(
        matchStep(test.back().getOperand(0), tested, end));
    if (compare && compare.getPredicate() == arith::CmpIPredicate::slt &&
        isa_and_present<arith::AddIOp>(matchStep(next, last, step)) &&
        step.isOne() && matchPattern(first, m_ConstantInt(&begin)))
      return begin.slt(end) ? (end - begin).getLimitedValue(INT64_MAX) : 0;
  }
  return std::nullopt;
}

static Values unroll(LaneBuilder &b, Operation *op, int64_t count) {
  Block &body = op->getRegion(1).front();
  Values states = op->getOperands();
  for (; count > 0; --count) {
    IRMapping mapping;
    mapping.map(body.getArguments(), states);
    for (Operation &step : llvm::drop_end(body))
      b.clone(step, mapping);
    for (auto [state, next] :
         llvm::zip_equal(states, body.back().getOperands()))
      state = mapping.lookupOrDefault(next);
  }
  return states;
}

/// StableHLO carries whatever the loop reads, as tensors. What does not change
/// is not carried here, and a counter is a scalar, which the host can test.
static Values buildLoop(LaneBuilder &b, Operation *op) {
  Block &body = op->getRegion(1).front();
  SmallVector<unsigned> carried;
  llvm::SmallBitVector counts(op->getNumOperands());
  for (auto [last, next] :
       llvm::zip_equal(body.getArguments(), body.back().getOperands())) {
    if (last != next)
      carried.push_back(last.getArgNumber());
    APInt step;
    counts[last.getArgNumber()] = matchStep(next, last, step);
  }
  auto pack = [&](ValueRange all) {
    return llvm::map_to_vector(carried, [&](unsigned i) -> Value {
      return counts[i] ? tensor::ExtractOp::create(b, all[i], ValueRange())
                       : all[i];
    });
  };
  auto unpack = [&](ValueRange packed) {
    Values all = op->getOperands();
    for (auto [i, value] : llvm::zip_equal(carried, packed))
      all[i] = counts[i]
                   ? tensor::FromElementsOp::create(b, all[i].getType(), value)
                   : value;
    return all;
  };

  Values first = pack(op->getOperands());
  auto loop = scf::WhileOp::create(b, TypeRange(ValueRange(first)), first,
                                   nullptr, nullptr);
  b.setInsertionPointToStart(loop.getBeforeBody());
  Value goesOn =
      splice(b, op->getRegion(0), unpack(loop.getBeforeArguments()))[0];
  scf::ConditionOp::create(b,
                           tensor::ExtractOp::create(b, goesOn, ValueRange()),
                           loop.getBeforeArguments());
  b.setInsertionPointToStart(loop.getAfterBody());
  scf::YieldOp::create(
      b, pack(splice(b, op->getRegion(1), unpack(loop.getAfterArguments()))));
  b.setInsertionPoint(op);
  return unpack(loop.getResults());
}

void importer::convertControlFlow(Operation *op) {
  StringRef name = op->getName().getStringRef();
  if (!name.consume_front("stablehlo."))
    return;
  LaneBuilder b(op->getLoc(), op);
  TypeRange types = op->getResultTypes();
  bool keepsTypes = TypeRange(op->getOperandTypes()) == types;
  if (name == "optimization_barrier" && keepsTypes) {
    op->replaceAllUsesWith(op->getOperands());
  } else if (name == "while" && keepsTypes && op->getNumRegions() == 2 &&
             hasSignature(op->getRegion(0), types,
                          RankedTensorType::get({}, b.getI1Type())) &&
             hasSignature(op->getRegion(1), types, types)) {
    int64_t count = countSteps(op).value_or(INT64_MAX);
    op->replaceAllUsesWith(count <= kMaxUnrolledSteps ? unroll(b, op, count)
                                                      : buildLoop(b, op));
  } else if ((name == "case" || name == "if") && op->getNumRegions() &&
             op->getNumOperands() == 1 &&
             isWrappedInteger(op->getOperand(0).getType()) &&
             llvm::all_of(op->getRegions(), [&](Region &region) {
               return hasSignature(region, {}, types);
             })) {
    Value index = tensor::ExtractOp::create(b, op->getOperand(0), ValueRange());
    op->replaceAllUsesWith(buildCases(b, op, index, 0));
  } else {
    return;
  }
  op->erase();
}
