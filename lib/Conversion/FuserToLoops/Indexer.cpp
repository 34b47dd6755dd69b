// Builds scopes, indices and predicates.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "Indexer.h"

#include "fuser/Dialect/FuserLoopOps.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/BuiltinOps.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;
using namespace mlir::fuser;

static Indexer::Key getKey(Expr index) { return {index.getStorage(), nullptr}; }

bool fuser::dependsOnData(Expr index) {
  bool depends = false;
  index.walk([&](const Atom &atom) {
    depends |= atom.kind == Atom::Variable && !atom.rhs;
  });
  return depends;
}

//===----------------------------------------------------------------------===//
// Scopes
//===----------------------------------------------------------------------===//

Value Indexer::recall(Key key) const {
  for (const Scope &scope : llvm::reverse(scopes))
    if (Value value = scope.values.lookup(key))
      return value;
  return nullptr;
}

Value Indexer::remember(Key key, Value value) {
  return scopes.back().values[key] = value;
}

void Indexer::inScope(Block *block, function_ref<void()> fill) {
  OpBuilder::InsertionGuard guard(b);
  if (block->mightHaveTerminator())
    b.setInsertionPoint(block->getTerminator());
  else
    b.setInsertionPointToEnd(block);
  auto createPlaceholder = [&] {
    return UnrealizedConversionCastOp::create(b, TypeRange(), ValueRange());
  };
  if (scopes.empty())
    entry = createPlaceholder();
  scopes.emplace_back().anchor = createPlaceholder();
  fill();
  scopes.back().anchor->erase();
  scopes.pop_back();
  if (scopes.empty())
    entry->erase();
}

void Indexer::fenceLoads() {
  scopes.back().anchor->moveBefore(b.getInsertionBlock(),
                                   b.getInsertionPoint());
}

Value Indexer::buildEarly(bool isLate, function_ref<Value()> build) {
  if (isLate)
    return build();
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPoint(scopes.back().anchor);
  return build();
}

void Indexer::atEntry(function_ref<void()> fill) {
  OpBuilder::InsertionGuard guard(b);
  // The outermost anchor would not do, because the current position may itself
  // be ahead of that anchor.
  b.setInsertionPoint(entry);
  fill();
}

void Indexer::hoisted(ArrayRef<Expr> index, function_ref<void()> fill) {
  size_t depth = 1;
  for (Expr part : index) {
    part.walk([&](const Atom &atom) {
      for (size_t i = depth; atom.kind == Atom::Variable && i < scopes.size();
           ++i)
        if (scopes[i].values.contains(getKey(atom.self)))
          depth = i + 1;
    });
  }
  if (depth == scopes.size())
    return fill();

  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPoint(scopes[depth].anchor->getParentOp());
  llvm::SaveAndRestore<SmallVector<Bound> *> unrecorded(tested, nullptr);
  auto first = scopes.begin() + static_cast<ptrdiff_t>(depth);
  SmallVector<Scope> inner(std::make_move_iterator(first),
                           std::make_move_iterator(scopes.end()));
  scopes.resize(depth);
  fill();
  llvm::move(inner, std::back_inserter(scopes));
}

ValueRange
Indexer::buildLoop(Expr variable, ValueRange initial,
                   function_ref<SmallVector<Value>(ValueRange)> buildBody) {
  ExprContext &context = variable.getContext();
  Value begin = getScalar(context.getConstant(0));
  Value end = getScalar(variable.getAtom()->rhs);
  Value step = getScalar(context.getConstant(1));
  auto loop = scf::ForOp::create(b, begin, end, step, initial);
  inScope(loop.getBody(), [&] {
    bind(variable, loop.getInductionVar());
    SmallVector<Value> carried = buildBody(loop.getRegionIterArgs());
    if (!initial.empty())
      scf::YieldOp::create(b, carried);
  });
  return loop.getResults();
}

void Indexer::buildIf(Value condition, function_ref<void()> fill) {
  if (!condition)
    return fill();
  inScope(scf::IfOp::create(b, condition, false).thenBlock(), fill);
}

void Indexer::buildUnswitched(function_ref<void()> fill) {
  auto branch = scf::IfOp::create(b, b.integer(b.getI1Type(), 0), true);
  SmallVector<Bound> bounds;
  {
    llvm::SaveAndRestore<SmallVector<Bound> *> recording(tested, &bounds);
    inScope(branch.elseBlock(), fill);
  }

  // An index that grows linearly with the inner loops is least in their first
  // iteration and greatest in their last, so testing those two covers all. Of
  // the indices that differ only by a constant, only the least and the greatest
  // need a test.
  DenseSet<std::pair<Expr, Expr>> assumed;
  llvm::MapVector<std::pair<Expr, Expr>, Interval> extremes;
  for (Bound bound : bounds) {
    Expr least = bound.index;
    Expr greatest = bound.index;
    bool isMonotone = !dependsOnData(bound.index);
    bound.index.walk([&](const Atom &atom) {
      if (!isMonotone || atom.kind != Atom::Variable ||
          recall(getKey(atom.self)))
        return;
      Expr zero = atom.self * 0;
      Expr slope = divideExactly(
          bound.index - bound.index.replace(atom.self, zero), atom.self);
      isMonotone = slope && slope.isInvariant() && isNonNegative(slope);
      least = least.replace(atom.self, zero);
      greatest = greatest.replace(atom.self, atom.rhs - 1);
    });
    if (!isMonotone)
      continue;
    assumed.insert({bound.index, bound.extent});
    for (Expr end : {least, greatest}) {
      int64_t constant = end.getConstantTerm();
      Interval &range = extremes
                            .try_emplace({end - constant, bound.extent},
                                         Interval{constant, constant})
                            .first->second;
      range = {std::min(range.min, constant), std::max(range.max, constant)};
    }
  }
  SmallVector<Bound> entry;
  for (auto [key, range] : extremes)
    for (int64_t constant : {range.min, range.max})
      entry.push_back({key.first + constant, key.second});

  Value condition = getCondition(entry);
  if (!condition)
    condition = buildEarly(false, [&] { return b.integer(b.getI1Type(), 1); });
  branch.getConditionMutable().assign(condition);
  inScope(branch.thenBlock(), [&] {
    scopes.back().assumed = std::move(assumed);
    fill();
  });
}

//===----------------------------------------------------------------------===//
// Indices
//===----------------------------------------------------------------------===//

void Indexer::bind(Expr variable, Value value) {
  remember(getKey(variable), value);
}

Expr Indexer::bindData(ExprContext &context, Value value) {
  Expr variable = context.createVariable("data", {});
  bind(variable, value);
  return isa<VectorType>(value.getType())
             ? context.getAtom(Atom::Element, lane, variable)
             : variable;
}

Value Indexer::getHostValue(Expr size) {
  OpBuilder builder = getHostBuilder();
  return host.get(builder, launch->getLoc(), size);
}

Value Indexer::getParameter(Value hostValue) {
  Value &parameter =
      scopes.front().values[{hostValue.getAsOpaquePointer(), nullptr}];
  if (!parameter)
    atEntry([&] { parameter = b.resize(hostValue, indexType); });
  return parameter;
}

Expr Indexer::atLane(Expr index, int64_t laneNumber) const {
  return lane ? index.replace(lane, lane.getContext().getConstant(laneNumber))
              : index;
}

Value Indexer::getValue(Expr index) {
  index = index.withoutBounds();
  if (!varies(index))
    return getScalar(index);
  if (Value known = recall(getKey(index)))
    return known;
  auto lanes = llvm::map_to_vector(llvm::seq(getLaneCount()), [&](int64_t i) {
    return getScalar(atLane(index, i));
  });
  return remember(getKey(index), buildEarly(dependsOnData(index), [&] {
                    return vector::FromElementsOp::create(
                        b, getVectorType(indexType), lanes);
                  }));
}

Value Indexer::getScalar(Expr index) {
  if (Value known = recall(getKey(index)))
    return known;
  return remember(getKey(index), buildEarly(dependsOnData(index), [&] {
                    return buildScalar(index);
                  }));
}

/// Builds an index from its last term or factor and the rest. Indices that
/// differ only in that last part then share the code for the rest.
Value Indexer::buildScalar(Expr index) {
  ExprContext &context = index.getContext();
  if (std::optional<int64_t> constant = index.getConstant())
    return b.integer(indexType, *constant);
  if (const Atom *atom = index.getAtom())
    return buildAtom(*atom);
  Term term = index.getTerms().back();
  if (index.getTerms().size() > 1) {
    Expr last = context.getSum(term);
    Value rest = getScalar(index - last);
    return term.coefficient < 0
               ? b.apply<arith::SubIOp>(rest, getScalar(last * -1))
               : b.apply<arith::AddIOp>(rest, getScalar(last));
  }
  Expr last = term.factors.back()->self;
  Value rest = getScalar(
      context.getSum(Term{term.coefficient, term.factors.drop_back()}));
  return b.apply<arith::MulIOp>(rest, getScalar(last));
}

Value Indexer::buildAtom(const Atom &atom) {
  if (atom.self.isInvariant())
    return getParameter(getHostValue(atom.self));
  switch (atom.kind) {
  case Atom::Element:
    return b.getLane(getScalar(atom.rhs), atom.lhs.getConstantTerm());
  case Atom::Quotient: {
    Value dividend = getScalar(atom.lhs);
    if (atom.rhs.getConstant() || indexType.getWidth() == 64)
      return b.apply<arith::DivUIOp>(dividend, getScalar(atom.rhs));
    return QuotientOp::create(b, indexType, dividend, getHostValue(atom.rhs));
  }
  case Atom::Remainder: {
    Value dividend = getScalar(atom.lhs);
    if (atom.rhs.getConstant())
      return b.apply<arith::RemUIOp>(dividend, getScalar(atom.rhs));
    Expr quotient =
        atom.self.getContext().getAtom(Atom::Quotient, atom.lhs, atom.rhs);
    return b.apply<arith::SubIOp>(dividend, getScalar(quotient * atom.rhs));
  }
  case Atom::Clamped: {
    Value index = getScalar(atom.lhs);
    if (!isAtMost(atom.lhs + 1, atom.rhs))
      index = b.apply<arith::MinSIOp>(index, getScalar(atom.rhs - 1));
    return b.apply<arith::MaxSIOp>(index, getScalar(atom.lhs * 0));
  }
  case Atom::Variable:
  case Atom::Symbol:
    llvm_unreachable("a variable is used outside its loop");
  default:
    return getScalar(atom.lhs);
  }
}

//===----------------------------------------------------------------------===//
// Predicates
//===----------------------------------------------------------------------===//

bool Indexer::isKnown(Bound bound) const {
  return bound.isAlwaysTrue() || llvm::any_of(scopes, [&](const Scope &scope) {
           return scope.assumed.contains({bound.index, bound.extent});
         });
}

Value Indexer::test(Bound bound) {
  if (isKnown(bound))
    return nullptr;
  if (tested)
    tested->push_back(bound);
  Key key{bound.index.getStorage(), bound.extent.getStorage()};
  if (Value known = recall(key))
    return known;
  return remember(key, buildEarly(dependsOnData(bound.index), [&] {
                    // One unsigned comparison rejects a negative index too.
                    Value index = getScalar(bound.index);
                    return b.compare(arith::CmpIPredicate::ult, index,
                                     getScalar(bound.extent));
                  }));
}

Value Indexer::both(Value lhs, Value rhs, bool isLate) {
  if (!lhs || !rhs || lhs == rhs)
    return lhs ? lhs : rhs;
  Key key{lhs.getAsOpaquePointer(), rhs.getAsOpaquePointer()};
  if (Value known = recall(key))
    return known;
  return remember(key, buildEarly(isLate, [&] { return b.both(lhs, rhs); }));
}

Value Indexer::getCondition(ArrayRef<Bound> bounds, int64_t laneNumber) {
  Value condition;
  bool isLate = false;
  llvm::SmallDenseSet<Value> seen;
  for (Bound bound : bounds) {
    bound = bound.simplify();
    // Simplifying again gives one condition to all the lanes that lie in one
    // aligned piece.
    if (varies(bound.index))
      bound = Bound{atLane(bound.index, laneNumber), bound.extent}.simplify();
    Value holds = test(bound);
    if (!holds || !seen.insert(holds).second)
      continue;
    isLate |= dependsOnData(bound.index);
    condition = both(condition, holds, isLate);
  }
  return condition;
}

Value Indexer::getCondition(ArrayRef<Bound> bounds) {
  if (llvm::none_of(
          bounds, [&](Bound bound) { return varies(bound.simplify().index); }))
    return getCondition(bounds, 0);
  auto lanes = llvm::map_to_vector(llvm::seq(getLaneCount()), [&](int64_t i) {
    return getCondition(bounds, i);
  });
  if (llvm::all_equal(lanes))
    return lanes[0];
  for (Value &holds : lanes)
    if (!holds)
      holds = b.integer(b.getI1Type(), 1);
  return vector::FromElementsOp::create(b, getVectorType(b.getI1Type()), lanes);
}
