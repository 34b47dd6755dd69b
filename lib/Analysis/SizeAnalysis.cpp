// Derives symbolic sizes, and learns from checks and guards.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "fuser/Analysis/SizeAnalysis.h"

#include "fuser/Analysis/LoopDomain.h"
#include "fuser/Dialect/FuserForeignOps.h"
#include "fuser/Dialect/FuserIndexOps.h"
#include "fuser/Dialect/FuserOps.h"
#include "fuser/Dialect/FuserPieceOps.h"
#include "fuser/Dialect/FuserScheduleOps.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::fuser;

/// An integer whose expression has more factors than this becomes a symbol of
/// its own.
static constexpr int64_t kMaxFactors = 512;

Value fuser::getOuterValue(Value value) {
  if (auto argument = dyn_cast<BlockArgument>(value))
    if (auto kernel = dyn_cast<KernelOp>(argument.getOwner()->getParentOp()))
      return kernel.getInputs()[argument.getArgNumber()];
  return value;
}

/// Arithmetic on integers of these types is tracked symbolically, and casts
/// between them are ignored.
static bool isSizeType(Type type) {
  return type.isIndex() || type.isSignlessInteger(64);
}

SizeAnalysis::SizeAnalysis(func::FuncOp function, Unvisited)
    : function(function) {
  // Of two equal symbols the older one is kept, so those of the arguments are
  // created first.
  for (Value argument : function.getArguments())
    if (isa<RankedTensorType>(argument.getType()))
      (void)getShape(argument);
}

SizeAnalysis::SizeAnalysis(func::FuncOp function)
    : SizeAnalysis(function, Unvisited()) {
  // A fact can simplify what came before it, so there is a second round, and
  // one more after each that finds an equality.
  constexpr int kMaxRounds = 5;
  for (int round = 0; round < kMaxRounds && !function.isExternal(); ++round) {
    size_t known = substitutions.size();
    shapes.clear();
    integers.clear();
    for (Operation &op : function.front())
      visit(&op);
    if (round > 0 && substitutions.size() == known)
      break;
  }
}

//===----------------------------------------------------------------------===//
// Symbols
//===----------------------------------------------------------------------===//

static std::string getSymbolName(const SizeAnalysis::Definition &definition,
                                 size_t number) {
  std::string name = getTensorName(definition.source);
  bool isArgument = isa<BlockArgument>(definition.source);
  if (!isArgument)
    name = "s" + std::to_string(number);
  else if (definition.kind != SizeAnalysis::Definition::Integer)
    name += (definition.kind == SizeAnalysis::Definition::Extent ? ".size("
                                                                 : ".stride(") +
            std::to_string(definition.axis) + ")";
  if (definition.divisor > 1)
    name = "(" + name + " // " + std::to_string(definition.divisor) + ")";
  return name;
}

/// Values are numbered when they are first seen, which `visit` does in order.
unsigned SizeAnalysis::getPosition(Value value) const {
  unsigned &position = positions[value];
  if (!position && !isa<BlockArgument>(value))
    position = ++lastPosition;
  return position;
}

Expr SizeAnalysis::createSymbol(Definition definition, Interval range) const {
  Expr &symbol = symbols[{definition.source,
                          definition.axis + definition.divisor * kMaxRank,
                          definition.kind}];
  if (!symbol) {
    definition.isEarly = isEarly(definition.source);
    definition.position = getPosition(definition.source);
    symbol = context.createSymbol(getSymbolName(definition, definitions.size()),
                                  range);
    definitions.insert({symbol, definition});
  }
  context.assumeRange(symbol, range);
  return symbol;
}

const SizeAnalysis::Definition &
SizeAnalysis::getDefinition(const Atom &symbol) const {
  return definitions.find(symbol.self)->second;
}

Expr SizeAnalysis::lookUpSymbol(StringRef name) const {
  for (Expr symbol : definitions.keys())
    if (symbol.getAtom()->name == name)
      return resolve(symbol);
  return {};
}

const SizeAnalysis::Definition *
SizeAnalysis::getRepresentative(Expr size) const {
  for (; representedSymbols < definitions.size(); ++representedSymbols) {
    auto [symbol, definition] = *(definitions.begin() + representedSymbols);
    if (definition.divisor == 1 && isa<BlockArgument>(definition.source))
      representatives.try_emplace(resolve(symbol), symbol);
  }
  Expr symbol = representatives.lookup(size);
  return symbol ? &getDefinition(*symbol.getAtom()) : nullptr;
}

Expr SizeAnalysis::getStride(Value argument, int64_t axis,
                             int64_t factor) const {
  return createSymbol({Definition::Stride, argument, axis, factor}, {}) *
         factor;
}

const Layout *SizeAnalysis::getGuardedLayout(Value argument) const {
  // A piece is known by its use, which passes to any copy of its kernel.
  if (AssembleOp::ofPiece(argument))
    if (auto piece = pieceLayouts.find(&*argument.use_begin());
        piece != pieceLayouts.end())
      return &piece->second;
  auto found = layouts.find(argument);
  return found == layouts.end() ? nullptr : &found->second;
}

bool SizeAnalysis::isEarly(Value value) const {
  value = getOuterValue(value);
  if (auto found = earlyValues.find(value); found != earlyValues.end())
    return found->second;
  Operation *op = value.getDefiningOp();
  bool early = !op;
  if (isa_and_present<DimOp>(op)) {
    early = true;
    get(value).walk([&](const Atom &atom) {
      early &= atom.kind != Atom::Symbol || getDefinition(atom).isEarly;
    });
  } else if (op && !isa<ShapedType>(value.getType())) {
    // The host's division of sizes never traps, so it too may be moved ahead of
    // a check.
    bool dividesSizes =
        isa<arith::DivSIOp, arith::RemSIOp>(op) && value.getType().isIndex();
    early =
        (isPure(op) || dividesSizes) && op->getNumRegions() == 0 &&
        llvm::all_of(op->getOperands(), [&](Value operand) {
          return (isa<StrideOp>(op) || !isa<ShapedType>(operand.getType())) &&
                 isEarly(operand);
        });
  }
  return earlyValues[value] = early;
}

//===----------------------------------------------------------------------===//
// Derivation
//===----------------------------------------------------------------------===//

Expr SizeAnalysis::resolve(Expr size) const {
  if (substitutions.empty() || size.getConstant())
    return size;
  if (Expr known = resolved.lookup(size))
    return known;
  Expr result = size.replace([&](const Atom &atom) {
    Expr to = substitutions.lookup(atom.self);
    return to ? resolve(to) : Expr();
  });
  if (Expr to = substitutions.lookup(result))
    result = resolve(to);
  return resolved[size] = asSize(result);
}

ArrayRef<Expr> SizeAnalysis::getShape(Value tensor) const {
  auto found = shapes.find(tensor);
  if (found != shapes.end() && llvm::all_of(found->second, [&](Expr extent) {
        return resolve(extent) == extent;
      }))
    return found->second;
  SmallVector<Expr> shape = found == shapes.end()
                                ? computeShape(tensor)
                                : SmallVector<Expr>(found->second);
  for (Expr &extent : shape)
    extent = resolve(asSize(extent));
  return shapes[tensor] = context.getList(shape);
}

SmallVector<Expr> SizeAnalysis::computeShape(Value tensor) const {
  if (Value outer = getOuterValue(tensor); outer != tensor)
    return SmallVector<Expr>(getShape(outer));

  SmallVector<Expr> shape;
  Operation *op = tensor.getDefiningOp();
  if (isa_and_present<KernelOp, StageOp>(op)) {
    shape.assign(getShape(op->getRegion(0).front().back().getOperand(
        cast<OpResult>(tensor).getResultNumber())));
    if (auto stage = dyn_cast<StageOp>(op); stage && stage.getLoops())
      for (PartialOp partial : stage.getPartials())
        shape.push_back(LoopDomain(stage, *this).getExtent(partial));
  } else if (auto whole = dyn_cast_if_present<AssembleOp>(op)) {
    shape = whole.getShape(*this);
  } else if (auto put = dyn_cast_if_present<PutOp>(op)) {
    shape.assign(getShape(put.getDestination()));
  } else if (auto foreign = dyn_cast_if_present<ForeignOp>(op)) {
    for (OpFoldResult size : foreign.getMixedSizes(tensor))
      shape.push_back(get(size));
  } else if (auto tensorOp = dyn_cast_if_present<TensorOpInterface>(op)) {
    for (auto [extent, kind] :
         llvm::zip_equal(tensorOp.getDomain(*this), tensorOp.getIterKinds()))
      if (kind != IterKind::Reduction)
        shape.push_back(extent);
  } else {
    for (auto [axis, size] :
         llvm::enumerate(cast<ShapedType>(tensor.getType()).getShape()))
      shape.push_back(ShapedType::isStatic(size)
                          ? context.getConstant(size)
                          : createSymbol({Definition::Extent, tensor,
                                          static_cast<int64_t>(axis)},
                                         Interval::atLeast(0)));
  }
  return shape;
}

Expr SizeAnalysis::get(OpFoldResult size) const {
  if (std::optional<int64_t> constant = getConstantIntValue(size))
    return context.getConstant(*constant);
  Value value = getOuterValue(cast<Value>(size));
  Expr known = integers.lookup(value);
  if (!known)
    known = asSize(computeInteger(value));
  known = resolve(known);
  return integers[value] = known;
}

Expr SizeAnalysis::getOpaque(Value value) const {
  return createSymbol({Definition::Integer, value}, {});
}

/// Returns whether the expression, written out, has at most `budget` factors.
/// Repeated squaring would double that number with each op.
static bool isSmall(Expr expr, int64_t &budget) {
  return !expr || llvm::all_of(expr.getTerms(), [&](const Term &term) {
    return llvm::all_of(term.factors, [&](const Atom *atom) {
      return --budget >= 0 && isSmall(atom->lhs, budget) &&
             isSmall(atom->rhs, budget);
    });
  });
}

Expr SizeAnalysis::computeInteger(Value value) const {
  Operation *op = value.getDefiningOp();
  if (std::optional<int64_t> constant = getConstantIntValue(value))
    return context.getConstant(*constant);
  if (auto dim = dyn_cast_if_present<DimOp>(op))
    return getShape(dim.getSource())[dim.getAxis()];
  if (auto stride = dyn_cast_if_present<StrideOp>(op)) {
    auto axis = static_cast<int64_t>(stride.getAxis());
    if (const Layout *layout = getGuardedLayout(stride.getSource());
        layout && layout->strides[axis] > 0)
      return getStride(stride.getSource(), axis, layout->strides[axis]);
  }
  if (!op || !isSizeType(value.getType()) ||
      !llvm::all_of(op->getOperandTypes(), isSizeType))
    return getOpaque(value);
  if (isa<arith::IndexCastOp>(op))
    return get(op->getOperand(0));
  if (op->getNumOperands() != 2)
    return getOpaque(value);

  Expr lhs = get(op->getOperand(0));
  Expr rhs = get(op->getOperand(1));
  bool isNatural = isNonNegative(lhs) && rhs.getRange().min >= 0 && !rhs.is(0);
  auto getExtreme = [&](bool isMax) {
    if (isAtMost(lhs, rhs) || isAtMost(rhs, lhs))
      return isAtMost(lhs, rhs) == isMax ? rhs : lhs;
    Interval left = lhs.getRange();
    Interval right = rhs.getRange();
    return createSymbol({Definition::Integer, value},
                        isMax ? Interval{std::max(left.min, right.min),
                                         std::max(left.max, right.max)}
                              : Interval{std::min(left.min, right.min),
                                         std::min(left.max, right.max)});
  };
  Expr result =
      TypeSwitch<Operation *, Expr>(op)
          .Case([&](arith::AddIOp) { return lhs + rhs; })
          .Case([&](arith::SubIOp) { return lhs - rhs; })
          .Case([&](arith::MulIOp) { return lhs * rhs; })
          .Case([&](arith::MaxSIOp) { return getExtreme(true); })
          .Case([&](arith::MinSIOp) { return getExtreme(false); })
          .Case<arith::DivSIOp, arith::DivUIOp, arith::FloorDivSIOp>(
              [&](auto division) {
                if (isNatural)
                  return divide(lhs, rhs).first;
                return rhs.getConstant() > 0 && !isa<arith::DivUIOp>(*division)
                           ? divideExactly(lhs, rhs)
                           : Expr();
              })
          .Case<arith::RemSIOp, arith::RemUIOp>([&](auto) {
            return isNatural ? divide(lhs, rhs).second : Expr();
          })
          .Case<arith::CeilDivSIOp, arith::CeilDivUIOp>(
              [&](auto) { return isNatural ? ceilDiv(lhs, rhs) : Expr(); })
          .Default(Expr());
  int64_t budget = kMaxFactors;
  return result && isSmall(result, budget) ? result : getOpaque(value);
}

//===----------------------------------------------------------------------===//
// Facts
//===----------------------------------------------------------------------===//

void SizeAnalysis::visit(Operation *op) {
  if (auto kernel = dyn_cast<KernelOp>(op))
    for (Operation &inner : kernel.getBody().front())
      visit(&inner);
  // Visiting in order keeps the recursion shallow, however long the function.
  for (Value result : op->getResults()) {
    if (isa<RankedTensorType>(result.getType()))
      (void)getShape(result);
    else if (isSizeType(result.getType()))
      get(result);
    isEarly(result);
    getPosition(result);
  }

  // A size that has only one possible value is replaced by that constant.
  // Indices along it already simplify as if it were one, and the loops must
  // agree with them.
  auto pin = [&](Expr size, Interval range) {
    if (range.min != range.max || size.getTerms().size() != 1)
      return;
    const Term term = size.getTerms()[0];
    // A product of sizes is 1 only if each of them is.
    if (term.coefficient != 1 || (term.factors.size() > 1 && range.min != 1))
      return;
    for (const Atom *atom : term.factors)
      if (atom->kind != Atom::Remainder &&
          (term.factors.size() == 1 || isNonNegative(atom->self)))
        assumeEqual(atom->self, context.getConstant(range.min), true);
  };
  if (auto check = dyn_cast<CheckOp>(op)) {
    Expr lhs = get(check.getLhs());
    Expr rhs = get(check.getRhs());
    bool early = isEarly(check.getLhs()) && isEarly(check.getRhs());
    if (check.getRelation() == Relation::Equal)
      assumeEqual(lhs, rhs, early);
    else if (check.getRelation() == Relation::MultipleOf)
      assumeMultiple(lhs, rhs, early);
    else if (early)
      context.assumeRange(asSize(rhs - lhs), Interval::atLeast(0));
    if (early)
      for (Value side : {check.getLhs(), check.getRhs()})
        pin(get(side), get(side).getRange());
  } else if (auto guard = dyn_cast<GuardOp>(op)) {
    if (IntegerAttr factor = guard.getMultipleOfAttr())
      assumeMultiple(get(guard.getValue()), get(factor), true);
    Interval range{guard.getMin() ? guard.getMinAttr().getInt() : INT64_MIN,
                   guard.getMax() ? guard.getMaxAttr().getInt() : INT64_MAX};
    Expr size = get(guard.getValue());
    context.assumeRange(size, range);
    pin(size, range.intersect(size.getRange()));
  } else if (auto guard = dyn_cast<GuardLayoutOp>(op)) {
    layouts[guard.getSource()] = guard.getLayout().getValue();
  } else if (auto whole = dyn_cast<AssembleOp>(op)) {
    layouts[whole] = whole.getLayout();
    for (auto [piece, layout] :
         llvm::zip_equal(whole->getOpOperands(), whole.getPieceLayouts(*this)))
      pieceLayouts[&piece] = layout;
  }
}

void SizeAnalysis::substitute(Expr from, Expr to) {
  context.assumeRange(to, from.getRange());
  substitutions[from] = to;
  resolved.clear();

  // Usually a substitution only adds one argument's extent to a class of equal
  // sizes. The cached representatives then stay valid.
  const Atom *atom = from.getAtom();
  bool isAlone = atom && atom->kind == Atom::Symbol &&
                 !substituted.contains(atom) && representatives.contains(to) &&
                 representatives.lookup(to).getAtom()->age < atom->age;
  for (Expr side : {from, to})
    side.walk([&](const Atom &part) { substituted.insert(&part); });
  if (!isAlone) {
    representatives.clear();
    representedSymbols = 0;
  }
}

/// A symbol may be replaced only by a size that is available wherever the
/// symbol is, and only if the check that proves them equal runs before any use
/// of the symbol.
bool SizeAnalysis::mayReplace(Expr from, Expr to, bool early) const {
  if (from.getConstant() || from.getTerms().size() != 1 ||
      from.getTerms()[0].coefficient != 1)
    return false;
  // Symbols are ordered by their sources and not by age, because a guard
  // creates `n / 8` later than the sizes that were computed from `n`.
  auto getOrder = [&](const Atom &symbol) {
    const Definition &definition = getDefinition(symbol);
    return std::pair(definition.position, definition.axis);
  };
  std::pair<unsigned, int64_t> last;
  bool isFromEarly = true;
  from.walk([&](const Atom &atom) {
    if (atom.kind == Atom::Symbol) {
      last = std::max(last, getOrder(atom));
      isFromEarly &= getDefinition(atom).isEarly;
    }
  });
  bool possible = early || !isFromEarly;
  to.walk([&](const Atom &atom) {
    possible &= !llvm::is_contained(from.getTerms()[0].factors, &atom);
    if (atom.kind == Atom::Symbol)
      possible &= getOrder(atom) < last || getDefinition(atom).position == 0;
  });
  return possible;
}

void SizeAnalysis::assumeEqual(Expr lhs, Expr rhs, bool early) {
  if (lhs == rhs || (lhs.getConstant() && rhs.getConstant()))
    return;
  // A common factor that may be zero proves nothing about the rest.
  if (auto [left, right] = cancelCommonFactor(lhs, rhs); left != lhs) {
    Expr common = divideExactly(lhs, left);
    if (common && common.getRange().min > 0)
      std::tie(lhs, rhs) = std::pair(left, right);
  }
  // A square image that is cut into square windows relates their sides.
  if (Expr left = getSquareRoot(lhs), right = getSquareRoot(rhs); left && right)
    std::tie(lhs, rhs) = std::pair(left, right);
  // The side to keep is a constant if there is one, then a product, and then
  // the older symbol.
  auto getRank = [](Expr side) -> int64_t {
    if (side.getConstant())
      return -2;
    const Atom *atom = side.getAtom();
    return atom ? static_cast<int64_t>(atom->age) : -1;
  };
  if (getRank(lhs) < getRank(rhs))
    std::swap(lhs, rhs);
  if (mayReplace(lhs, rhs, early))
    substitute(lhs, rhs);
  else if (mayReplace(rhs, lhs, early))
    substitute(rhs, lhs);
}

void SizeAnalysis::assumeMultiple(Expr size, Expr factor, bool early) {
  if (!early || factor.getTerms().size() != 1)
    return;
  for (const Atom *atom : factor.getTerms()[0].factors)
    if (isNonNegative(atom->self))
      context.assumeRange(atom->self, Interval::atLeast(1));
  auto [rest, divisor] = cancelCommonFactor(size, factor);
  int64_t constant = divisor.getConstant().value_or(0);
  if (constant <= 1 || constant > INT32_MAX || rest.getTerms().size() != 1)
    return;
  const Atom *atom =
      context.getSum(Term{1, rest.getTerms()[0].factors}).getAtom();
  if (!atom)
    return context.assumeMultiple(rest, constant);
  if (atom->kind == Atom::Quotient && atom->rhs.getConstant()) {
    // For example, if n / 2 is a multiple of 8, it is rewritten as 8 * (n /
    // 16).
    return substitute(atom->self,
                      divide(atom->lhs, atom->rhs * constant).first * constant);
  }
  if (atom->kind != Atom::Symbol)
    return context.assumeMultiple(rest, constant);
  Definition quotient = getDefinition(*atom);
  quotient.divisor *= constant;
  substitute(atom->self, createSymbol(quotient, {}) * constant);
}
