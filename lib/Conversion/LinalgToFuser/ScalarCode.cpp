//===- ScalarCode.cpp - Writes and analyses the code of a domain ----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Domain.h"

#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/Matchers.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::fuser;
using namespace mlir::fuser::importer;
using arith::CmpFPredicate;
using arith::CmpIPredicate;

/// An index that takes more ops in a row is treated as data.
static constexpr int kMaxDepth = 128;

//===----------------------------------------------------------------------===//
// Writing
//===----------------------------------------------------------------------===//

bool importer::isScalarMaths(Operation *op) {
  return isa_and_present<arith::ArithDialect, math::MathDialect>(
             op->getDialect()) &&
         (op->hasTrait<OpTrait::Elementwise>() || isa<arith::ConstantOp>(op)) &&
         llvm::all_of(
             llvm::concat<const Type>(llvm::to_vector(op->getOperandTypes()),
                                      llvm::to_vector(op->getResultTypes())),
             [](Type type) {
               return isSupportedType(type) && !isa<TensorType>(type);
             });
}

Value Domain::extract(Value tensor, ValueRange indices) {
  if (!isTensor(tensor))
    return tensor;
  return tensor::ExtractOp::create(scalars, tensor, indices);
}

/// Whether the op works on tensors of rank 0, which stand for scalars.
static bool isOnWrappedScalars(Operation *op) {
  auto isWrapped = [](Type type) {
    auto shaped = dyn_cast<ShapedType>(type);
    return !shaped || (isa<RankedTensorType>(type) && shaped.getRank() == 0);
  };
  return llvm::all_of(op->getOperandTypes(), isWrapped) &&
         llvm::all_of(op->getResultTypes(), isWrapped);
}

static Values copyBody(Domain &domain, Block &block, ValueRange arguments,
                       IRMapping &mapping) {
  LaneBuilder &b = domain.scalars;
  mapping.map(block.getArguments(), arguments);
  auto unwrap = [&](Value value) {
    return domain.extract(mapping.lookupOrDefault(value), {});
  };
  for (Operation &op : llvm::drop_end(block)) {
    auto structured = dyn_cast<linalg::LinalgOp>(op);
    bool isWrapped = isOnWrappedScalars(&op);
    if (SplatElementsAttr splat; isWrapped &&
                                 matchPattern(&op, m_Constant(&splat)) &&
                                 isSupportedType(splat.getType())) {
      mapping.map(op.getResult(0),
                  b.constant(splat.getSplatValue<TypedAttr>()));
    } else if (isWrapped && isa<tensor::EmptyOp>(op) &&
               isSupportedType(op.getResult(0).getType())) {
      mapping.map(op.getResult(0), b.constant(op.getResult(0).getType(), 0));
    } else if (isWrapped &&
               isa<tensor::FromElementsOp, tensor::ExtractOp>(op)) {
      mapping.map(op.getResult(0), unwrap(op.getOperand(0)));
    } else if (isWrapped && structured && structured.getNumLoops() == 0) {
      Values elements = llvm::map_to_vector(
          structured.getOpOperandsMatchingBBargs(),
          [&](OpOperand *operand) { return unwrap(operand->get()); });
      mapping.map(op.getResults(),
                  copyBody(domain, *structured.getBlock(), elements, mapping));
    } else {
      b.clone(op, mapping);
    }
  }
  return llvm::map_to_vector(block.back().getOperands(), unwrap);
}

Results Domain::inlineBody(Block &block, ValueRange arguments,
                           ValueRange loopIndices) {
  if (block.empty() || block.getNumArguments() != arguments.size() ||
      !isOnWrappedScalars(&block.back()) ||
      !llvm::equal(block.getArgumentTypes(), arguments.getTypes(),
                   [](Type formal, Type actual) {
                     return getElementTypeOrSelf(formal) == actual;
                   }))
    return importer.refuse("its body does not fit its operands");
  IRMapping mapping;
  Values results = copyBody(*this, block, arguments, mapping);
  if (!loopIndices.empty())
    body->walk([&](linalg::IndexOp index) {
      index.replaceAllUsesWith(loopIndices[index.getDim()]);
      llvm::replace(results, Value(index), loopIndices[index.getDim()]);
      index.erase();
    });
  if (failed(verify()))
    return failure();
  return results;
}

/// Whether the loop only combines a run of one tensor's elements.
static bool isRangeLoop(scf::ForOp loop) {
  Block &block = *loop.getBody();
  auto extract = dyn_cast<tensor::ExtractOp>(block.front());
  if (!extract || block.getOperations().size() != 3 ||
      loop.getNumResults() != 1 || !isOneInteger(loop.getStep()) ||
      !loop.getInductionVar().hasOneUse() ||
      !llvm::is_contained(extract.getIndices(), loop.getInductionVar()) ||
      loop.getType(0).isIndex())
    return false;
  Operation *step = extract->getNextNode();
  return getBuiltIn(step->getName().getStringRef()) &&
         loop.getYieldedValues()[0] == step->getResult(0) &&
         llvm::is_contained(step->getOperands(), extract.getResult()) &&
         llvm::is_contained(step->getOperands(), loop.getRegionIterArg(0));
}

bool Domain::canLift(Operation *op) {
  if (isa<tensor::ExtractOp, tensor::DimOp>(op) &&
      !isSupportedType(importer.resolve(op->getOperand(0)).getType()))
    return false;
  if (auto dim = dyn_cast<tensor::DimOp>(op))
    return Bound{b.number(dim.getConstantIndex().value_or(-1)),
                 b.number(dim.getSource().getType().getRank())}
        .isAlwaysTrue();
  if (auto loop = dyn_cast<scf::ForOp>(op))
    return isRangeLoop(loop);
  return isScalarMaths(op) ||
         (isa<tensor::ExtractOp, cf::AssertOp, scf::IfOp, scf::YieldOp>(op) &&
          llvm::none_of(op->getResultTypes(), llvm::IsaPred<ShapedType>));
}

LogicalResult Domain::verify() {
  WalkResult result = body->walk<WalkOrder::PreOrder>([&](Operation *op) {
    if (canLift(op))
      return WalkResult::advance();
    std::string types;
    llvm::raw_string_ostream stream(types);
    stream << FunctionType::get(op->getContext(), op->getOperandTypes(),
                                op->getResultTypes());
    return WalkResult(importer.refuse("a kernel cannot hold the '" +
                                      op->getName().getStringRef() +
                                      "' in its body, of type " + types));
  });
  return failure(result.wasInterrupted());
}

//===----------------------------------------------------------------------===//
// Analysing
//===----------------------------------------------------------------------===//

/// torch-mlir reads at `n == 1 ? 0 : i` where an axis may be broadcast. Gives
/// the `i`, if that is below `n` anyway.
Value Domain::matchStretched(Operation *op) {
  auto choice = dyn_cast<arith::SelectOp>(op);
  auto sides = choice ? matchEquality(choice.getCondition()) : std::nullopt;
  if (!sides || !isOneInteger(sides->second) ||
      !isZeroInteger(choice.getTrueValue()))
    return {};
  Expr size = evaluate(sides->first);
  std::optional<AffineIndex> index = getAffine(choice.getFalseValue());
  if (!size || !size.isInvariant() || !index || !index->offset.is(0) ||
      index->loopsAndSteps.size() != 1)
    return {};
  auto [loop, step] = index->loopsAndSteps[0];
  return step == 1 && b.isEqual(extents[loop], size) ? choice.getFalseValue()
                                                     : Value();
}

Expr Domain::evaluate(Value scalar, int depth) {
  if (auto found = values.find(scalar); found != values.end())
    return found->second;
  if (!scalar.getType().isIntOrIndex() || depth > kMaxDepth)
    return {};
  if (!isInside(scalar) && !importer.isOnDevice(scalar))
    return b.getSize(scalar);
  if (auto index = dyn_cast<BlockArgument>(scalar))
    return starts[index.getArgNumber()] + variables[index.getArgNumber()];

  auto getOperand = [&](Value operand) { return evaluate(operand, depth + 1); };
  Operation *op = scalar.getDefiningOp();
  Expr value = foldInteger(op, getOperand);
  if (auto extract = dyn_cast<tensor::ExtractOp>(op)) {
    Shape index = llvm::map_to_vector(extract.getIndices(), getOperand);
    if (!llvm::is_contained(index, Expr()))
      value = b.getElement(importer.resolve(extract.getTensor()), index);
  } else if (Value index = value ? Value() : matchStretched(op)) {
    value = getOperand(index);
  } else if (!value) {
    if (Value onHost = lift(scalar).value; !isTensor(onHost))
      value = b.getSize(onHost);
  }
  return values[scalar] = value;
}

std::optional<AffineIndex> Domain::getAffine(Value index) {
  Expr value = evaluate(index);
  if (!value)
    return std::nullopt;
  AffineIndex affine{value, {}};
  for (const Term &term : value.getTerms()) {
    if (term.factors.size() != 1)
      continue;
    const Expr *variable = llvm::find(variables, term.factors[0]->self);
    if (variable == variables.end())
      continue;
    affine.offset = affine.offset - *variable * term.coefficient;
    affine.loopsAndSteps.push_back(
        {variable - variables.begin(), term.coefficient});
    affine.loops |= only(variable - variables.begin());
  }
  return affine.offset.isInvariant() ? std::optional(affine) : std::nullopt;
}

bool Domain::dependsOn(Value scalar, ValueRange sources) {
  SetVector<Value> reached(llvm::from_range, sources);
  for (size_t i = 0; i < reached.size(); ++i) {
    for (Operation *user : reached[i].getUsers()) {
      if (isa<cf::AssertOp>(user))
        return true;
      reached.insert_range(isa<scf::YieldOp>(user)
                               ? user->getParentOp()->getResults()
                               : user->getResults());
    }
  }
  return reached.contains(scalar);
}

std::optional<Accumulation>
Domain::matchAccumulation(Value result, Value accumulator, ValueRange states) {
  Operation *step = result.getDefiningOp();
  if (!step || !llvm::is_contained(step->getOperands(), accumulator))
    return std::nullopt;
  Accumulation found{step->getName().getStringRef(),
                     step->getOperand(0) == accumulator
                         ? step->getOperands().back()
                         : step->getOperand(0)};
  bool isFirst = step->getOperand(0) == accumulator;
  if (isa<arith::SubFOp>(step) && isFirst)
    found = {"arith.addf", scalars.apply<arith::NegFOp>(found.term)};
  else if (isa<arith::SubIOp>(step) && isFirst)
    found = {"arith.addi",
             scalars.apply<arith::SubIOp>(scalars.integer(result.getType(), 0),
                                          found.term)};
  else if (isa<math::FmaOp>(step))
    found = {"arith.addf", scalars.apply<arith::MulFOp>(step->getOperand(0),
                                                        step->getOperand(1))};
  if (!getIdentityOf(found.combiner, result.getType()) ||
      dependsOn(found.term, states))
    return std::nullopt;
  return found;
}

std::optional<Comparison> importer::matchComparison(Value condition) {
  StringRef name;
  if (auto compare = condition.getDefiningOp<arith::CmpIOp>())
    name = stringifyEnum(compare.getPredicate());
  else if (auto compare = condition.getDefiningOp<arith::CmpFOp>())
    name = stringifyEnum(compare.getPredicate());
  // The names are those such as "ult", "sge" and "ogt".
  if (name.size() != 3 || (name[1] != 'g' && name[1] != 'l'))
    return std::nullopt;
  Operation *op = condition.getDefiningOp();
  Type type = op->getOperand(0).getType();
  bool isFloat = isa<FloatType>(type);
  if (type.isInteger(1) && name[0] == 's')
    return std::nullopt;
  return Comparison{op->getOperand(0),
                    op->getOperand(1),
                    name[1] == 'g',
                    name[2] == 't',
                    !isFloat && name[0] == 'u',
                    !isFloat || name[0] == 'o'};
}

std::optional<std::pair<Value, Value>>
importer::matchEquality(Value condition) {
  if (auto compare = condition.getDefiningOp<arith::CmpIOp>();
      compare && compare.getPredicate() == CmpIPredicate::eq)
    return std::pair<Value, Value>(compare.getLhs(), compare.getRhs());
  if (auto compare = condition.getDefiningOp<arith::CmpFOp>();
      compare && compare.getPredicate() == CmpFPredicate::OEQ)
    return std::pair<Value, Value>(compare.getLhs(), compare.getRhs());
  return std::nullopt;
}

Value importer::matchNaNTest(Value condition) {
  auto compare = condition.getDefiningOp<arith::CmpFOp>();
  if (!compare || compare.getLhs() != compare.getRhs() ||
      !llvm::is_contained({CmpFPredicate::UNE, CmpFPredicate::UNO},
                          compare.getPredicate()))
    return {};
  return compare.getLhs();
}
