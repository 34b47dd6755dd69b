// Answers questions about the example inputs, and guards the answers.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "fuser/Analysis/Bucket.h"

#include "fuser/Analysis/Products.h"
#include "fuser/Dialect/FuserIndexOps.h"
#include "fuser/Dialect/FuserOps.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "mlir/IR/Matchers.h"

#include <numeric>

using namespace mlir;
using namespace mlir::fuser;

/// This extent is assumed for an argument that has no example. It is 4,096,
/// unless a tensor would then be too large for 32-bit indices. That one's
/// dynamic axes share 2^24 elements instead.
static int64_t getDefaultExtent(func::FuncOp function) {
  constexpr int64_t kUsual = 4096;
  constexpr double kMaxElements = 0x1p31;
  int64_t extent = kUsual;
  for (Type type : function.getArgumentTypes()) {
    auto tensor = dyn_cast<RankedTensorType>(type);
    if (!tensor || tensor.hasStaticShape())
      continue;
    double elements = 1;
    for (int64_t size : tensor.getShape())
      elements *= double(ShapedType::isStatic(size) ? size : kUsual);
    if (elements > kMaxElements)
      extent =
          std::min(extent, int64_t{1} << (24 / tensor.getNumDynamicDims()));
  }
  return extent;
}

Bucket::Bucket(const SizeAnalysis &sizes)
    : sizes(sizes),
      isGeneric(sizes.getFunction()->hasAttr(FuserDialect::kGeneric)) {}

//===----------------------------------------------------------------------===//
// Examples
//===----------------------------------------------------------------------===//

static Attribute getExample(Value value) {
  auto argument = dyn_cast<BlockArgument>(value);
  if (!argument)
    return {};
  return cast<func::FuncOp>(argument.getOwner()->getParentOp())
      .getArgAttr(argument.getArgNumber(), FuserDialect::kExample);
}

Attribute Bucket::fold(Value scalar) {
  // Operands are folded before their users. This uses a work list, since a long
  // chain would overflow the stack.
  SmallVector<Value> work{getOuterValue(scalar)};
  while (!work.empty()) {
    Value value = work.back();
    size_t waiting = work.size();
    if (Operation *op = value.getDefiningOp(); op && !isa<DimOp>(op))
      for (Value operand : llvm::map_range(op->getOperands(), getOuterValue))
        if (!folded.contains(operand))
          work.push_back(operand);
    if (work.size() > waiting)
      continue;
    work.pop_back();
    if (!folded.contains(value))
      folded.insert({value, foldOne(value)});
  }
  return folded.lookup(getOuterValue(scalar));
}

Attribute Bucket::foldOne(Value scalar) {
  Attribute result;
  Operation *op = scalar.getDefiningOp();
  if (!op) {
    auto example = dyn_cast_if_present<IntegerAttr>(getExample(scalar));
    if (example && scalar.getType().isIntOrIndex())
      result =
          IntegerAttr::get(scalar.getType(),
                           example.getValue().sextOrTrunc(
                               scalar.getType().isIndex()
                                   ? 64
                                   : scalar.getType().getIntOrFloatBitWidth()));
  } else if (isa<DimOp>(op)) {
    if (std::optional<int64_t> extent = evaluate(sizes.get(scalar)))
      result = IntegerAttr::get(scalar.getType(), *extent);
  } else if (op->getNumResults() == 1 && op->getNumRegions() == 0) {
    auto operands = llvm::map_to_vector(
        op->getOperands(), [&](Value operand) { return fold(operand); });
    // A folder may update its op in place, so it works on a copy.
    Operation *copy = op->clone();
    SmallVector<OpFoldResult> results;
    if (!llvm::is_contained(operands, Attribute()) &&
        succeeded(copy->fold(operands, results)) && !results.empty()) {
      auto value = dyn_cast<Value>(results[0]);
      result = value ? fold(value) : cast<Attribute>(results[0]);
    }
    copy->erase();
  }
  return result;
}

std::optional<int64_t>
Bucket::evaluate(const SizeAnalysis::Definition &definition) {
  if (definition.kind == SizeAnalysis::Definition::Integer) {
    auto integer = dyn_cast_if_present<IntegerAttr>(fold(definition.source));
    return integer ? std::optional(integer.getValue().getSExtValue())
                   : std::nullopt;
  }
  auto example =
      dyn_cast_if_present<ExampleAttr>(getExample(definition.source));
  if (!example)
    return std::nullopt;
  return (definition.kind == SizeAnalysis::Definition::Extent
              ? example.getSizes()
              : example.getStrides())[definition.axis];
}

std::optional<int64_t> Bucket::evaluate(const Atom &atom) {
  if (atom.kind == Atom::Symbol) {
    const SizeAnalysis::Definition definition = sizes.getDefinition(atom);
    if (isGeneric || !definition.isEarly)
      return std::nullopt;
    if (std::optional<int64_t> value = evaluate(definition))
      return *value / definition.divisor;
    if (definition.kind != SizeAnalysis::Definition::Extent)
      return std::nullopt;
    Interval range = atom.self.getRange();
    return std::min(
        std::max(llvm::divideCeilSigned(getDefaultExtent(sizes.getFunction()),
                                        definition.divisor),
                 range.min),
        range.max);
  }
  if (!atom.self.isInvariant() || atom.kind == Atom::Clamped)
    return std::nullopt;
  std::optional<int64_t> lhs = evaluate(atom.lhs);
  if (atom.kind != Atom::Quotient && atom.kind != Atom::Remainder)
    return lhs;
  std::optional<int64_t> rhs = evaluate(atom.rhs);
  if (!lhs || !rhs || *rhs <= 0)
    return std::nullopt;
  return atom.kind == Atom::Quotient ? *lhs / *rhs : *lhs % *rhs;
}

std::optional<int64_t> Bucket::evaluate(Expr size) {
  int64_t sum = 0;
  for (const Term &term : size.getTerms()) {
    int64_t product = term.coefficient;
    for (const Atom *atom : term.factors) {
      std::optional<int64_t> factor = evaluate(*atom);
      if (!factor || llvm::MulOverflow(product, *factor, product))
        return std::nullopt;
    }
    if (llvm::AddOverflow(sum, product, sum))
      return std::nullopt;
  }
  return sum;
}

//===----------------------------------------------------------------------===//
// Questions
//===----------------------------------------------------------------------===//

void Bucket::narrow(Expr size, Interval range) {
  Interval known = size.getRange();
  if (known.min >= range.min)
    range.min = INT64_MIN;
  if (known.max <= range.max)
    range.max = INT64_MAX;
  if (range.min != INT64_MIN || range.max != INT64_MAX)
    guards[size].range = guards[size].range.intersect(range);
}

bool Bucket::isAtMost(Expr size, int64_t limit) {
  return roundUp(size, limit) == limit;
}

int64_t Bucket::roundUp(Expr size, ArrayRef<int64_t> steps) {
  std::optional<int64_t> value = evaluate(size);
  const int64_t *step =
      llvm::lower_bound(steps, value.value_or(size.getRange().max));
  int64_t limit = step == steps.end() ? kUnbounded : *step;
  if (value)
    narrow(size, {step == steps.begin() ? INT64_MIN : step[-1] + 1, limit});
  return limit;
}

bool Bucket::isWholeMultiple(Expr size, int64_t factor) {
  if (size.getKnownFactor() % factor == 0)
    return true;
  std::optional<int64_t> value = evaluate(size);
  if (!value || *value < 0 || size.getConstant())
    return false;
  if (*value % factor == 0) {
    guards[size].factor = std::lcm(guards[size].factor, factor);
    return true;
  }
  if (isNonNegative(size))
    narrow(divide(size, size.getContext().getConstant(factor)).second,
           Interval::atLeast(1));
  return false;
}

bool Bucket::isMultiple(Expr size, int64_t factor) {
  return llvm::all_of(size.getTerms(), [&](const Term &term) {
    int64_t lacking = factor / std::gcd(factor, term.coefficient % factor);
    // The factor that was created last is the innermost axis, which is the
    // likeliest to be a multiple.
    return lacking == 1 ||
           llvm::any_of(llvm::reverse(term.factors), [&](const Atom *atom) {
             if (atom->kind == Atom::Sum)
               return isMultiple(atom->lhs, lacking);
             return isWholeMultiple(atom->self, lacking);
           });
  });
}

int64_t Bucket::getFactor(Expr size, int64_t limit) {
  if (size.getTerms().size() != 1)
    return isMultiple(size, limit) ? limit : 1;
  Term term = size.getTerms()[0];
  int64_t factor = std::gcd(limit, term.coefficient % limit);
  for (const Atom *atom : llvm::reverse(term.factors)) {
    int64_t more = limit / factor;
    while (more > 1 && !isMultiple(atom->self, more))
      more /= 2;
    factor *= more;
  }
  return factor;
}

LogicalResult Bucket::assume(Expr size, Guard guard) {
  std::optional<int64_t> value = evaluate(size);
  if (!value || *value < guard.range.min || *value > guard.range.max ||
      guard.factor < 1 || !isWholeMultiple(size, guard.factor))
    return failure();
  narrow(size, guard.range);
  return success();
}

void Bucket::specialize(func::FuncOp function) {
  SizeAnalysis sizes(function);
  Bucket bucket(sizes);
  bucket.askTheBasics();
  bucket.commit();
}

void Bucket::askTheBasics() {
  func::FuncOp function = sizes.getFunction();
  auto askIfEmpty = [&](Value value) {
    if (isa<RankedTensorType>(value.getType()))
      for (Expr extent : sizes.getShape(value))
        isAtMost(extent, 0);
  };
  for (Value argument : function.getArguments()) {
    askIfEmpty(argument);
    auto type = dyn_cast<RankedTensorType>(argument.getType());
    if (!type || !type.getElementType().isIntOrFloat() || isGeneric ||
        sizes.getGuardedLayout(argument))
      continue;
    auto example = dyn_cast_if_present<ExampleAttr>(getExample(argument));
    layouts.emplace_back(
        argument, example ? Layout::classify(
                                example.getSizes(), example.getStrides(),
                                example.getAlignment(), getElementBytes(type))
                          : Layout::rowMajor(type.getRank()));
  }
  // Whether two reductions can share a kernel depends on which axes they really
  // reduce, so that must be settled before the function is cut.
  auto reductions = function.front().getOps<ReductionOpInterface>();
  if (llvm::hasNItemsOrMore(reductions, 2))
    for (Operation *reduction : reductions) {
      auto op = cast<TensorOpInterface>(reduction);
      for (auto [kind, extent] :
           llvm::zip_equal(op.getIterKinds(), op.getDomain(sizes)))
        if (kind == IterKind::Reduction)
          isAtMost(extent, 1);
    }
  for (TensorOpInterface op : function.front().getOps<TensorOpInterface>()) {
    askIfEmpty(op->getResult(0));
    askIfExact(op);
    askIfStructural(op);
  }
}

/// A reshape may divide a product. Knowing which factor takes the division lets
/// its axes be matched with those of other shapes.
void Bucket::askIfExact(Operation *op) {
  for (Expr extent : sizes.getShape(op->getResult(0))) {
    const Atom *atom = extent.getAtom();
    if (!atom || atom->kind != Atom::Quotient ||
        atom->lhs.getTerms().size() != 1)
      continue;
    int64_t divisor = atom->rhs.getConstant().value_or(0);
    // It also helps to know that `k // 256` is exact when another shape has
    // `k // 2`.
    bool reshapes = isa<ReshapeOp>(op);
    if (divisor <= 1 || (atom->lhs.getKnownFactor() % divisor != 0 &&
                         !(reshapes && atom->lhs.getAtom())))
      continue;
    ArrayRef<const Atom *> factors = atom->lhs.getTerms()[0].factors;
    SmallVector<Expr> candidates;
    if (reshapes)
      for (Expr source : llvm::reverse(sizes.getShape(op->getOperand(0))))
        if (llvm::is_contained(factors, source.getAtom()))
          candidates.push_back(source);
    for (const Atom *factor : factors)
      candidates.push_back(factor->self);
    (void)llvm::any_of(candidates, [&](Expr factor) {
      return isWholeMultiple(factor, divisor);
    });
  }
}

/// The symbols in a last axis that an op cuts or joins. Those of a first axis
/// are batches, which do vary.
static SmallVector<Expr> getCutSymbols(Operation *op, const Sizes &sizes) {
  if (!isa<ReshapeOp, SliceOp, CatOp>(op))
    return {};
  ArrayRef<Expr> from = sizes.getShape(op->getOperand(0));
  ArrayRef<Expr> to = sizes.getShape(op->getResult(0));
  SmallVector<Expr> symbols;
  if (from.empty() || to.empty() || from.back() == to.back())
    return symbols;
  for (Expr extent : {from.back(), to.back()})
    extent.walk([&](const Atom &atom) {
      if (atom.kind == Atom::Symbol && !from.front().contains(atom.self) &&
          !to.front().contains(atom.self))
        symbols.push_back(atom.self);
    });
  return symbols;
}

/// The symbols in the extents of a matrix that a few rows are multiplied with,
/// or in the width of the rows that an index picks.
static SmallVector<Expr> getWidthSymbols(TensorOpInterface op,
                                         const Sizes &sizes) {
  SmallVector<Expr> domain = op.getDomain(sizes), widths, symbols;
  auto picksRows = [&](auto indexed) {
    return indexed && indexed.getAxis() + 1 < domain.size();
  };
  if (picksRows(dyn_cast<GatherOp>(*op)) ||
      picksRows(dyn_cast<ReduceRangeOp>(*op)))
    widths.push_back(domain.back());
  if (std::optional<Product> product = Product::match(op, sizes);
      product && product->batch.empty() && !product->isSoftmax)
    for (int64_t axis : llvm::concat<int64_t>(product->inner, product->columns))
      widths.push_back(domain[axis]);
  for (Expr width : widths)
    width.walk([&](const Atom &atom) {
      if (atom.kind == Atom::Symbol)
        symbols.push_back(atom.self);
    });
  return symbols;
}

/// Some extents are part of a model and will not vary, if they are as round as
/// a model's are. As constants they spare divisions and loops, and show which
/// pieces are aligned. A short axis that is cut or joined is a head, a group or
/// half of one.
void Bucket::askIfStructural(TensorOpInterface op) {
  constexpr int64_t kLongestHead = 256;
  constexpr int64_t kWidthStep = 64, kWidths = (1 << 15) * 5 * 7 * 9;
  for (Expr symbol : getCutSymbols(op, sizes))
    pinIfRound(symbol, 1, kLongestHead);
  for (Expr symbol : getWidthSymbols(op, sizes))
    pinIfRound(symbol, kWidthStep, kWidths);
}

void Bucket::pinIfRound(Expr symbol, int64_t factor, int64_t multiple) {
  int64_t value = evaluate(symbol).value_or(0);
  if (value <= 0 || symbol.getRange().min > multiple)
    return;
  if (value % factor == 0 && multiple % value == 0)
    return narrow(symbol, {value, value});
  ExprContext &context = symbol.getContext();
  narrow(symbol, Interval::atLeast(1));
  narrow(divide(symbol, context.getConstant(factor)).second +
             divide(context.getConstant(multiple), symbol).second,
         Interval::atLeast(1));
}

//===----------------------------------------------------------------------===//
// Guards
//===----------------------------------------------------------------------===//

void Bucket::commit() {
  func::FuncOp function = sizes.getFunction();
  Block &body = function.front();
  // Guards follow the checks, and the arithmetic that they read.
  Operation *next = &*llvm::find_if(body, [](Operation &op) {
    return op.hasTrait<OpTrait::IsTerminator>() ||
           llvm::any_of(op.getResultTypes(), llvm::IsaPred<ShapedType>);
  });
  for (Expr size : guards.keys()) {
    size.walk([&](const Atom &atom) {
      Operation *source = atom.kind == Atom::Symbol
                              ? sizes.getDefinition(atom).source.getDefiningOp()
                              : nullptr;
      source = source ? body.findAncestorOpInBlock(*source) : nullptr;
      if (source && !source->isBeforeInBlock(next))
        next = source->getNextNode();
    });
  }

  OpBuilder builder(next);
  Location loc = function.getLoc();
  SizeMaterializer materializer(sizes);
  for (DimOp dim :
       llvm::make_filter_range(body.getOps<DimOp>(), [&](DimOp dim) {
         return dim->isBeforeInBlock(next);
       }))
    materializer.offer(sizes.get(dim.getResult()), dim);
  for (auto &[argument, layout] : layouts)
    GuardLayoutOp::create(builder, argument.getLoc(), argument,
                          LayoutAttr::get(builder.getContext(), layout));
  auto unless = [&](int64_t value, int64_t trivial) {
    return value == trivial ? IntegerAttr() : builder.getI64IntegerAttr(value);
  };
  for (auto &[size, guard] : guards)
    GuardOp::create(builder, loc, materializer.get(builder, loc, size),
                    unless(guard.range.min, INT64_MIN),
                    unless(guard.range.max, INT64_MAX),
                    unless(guard.factor, 1));
  layouts.clear();
  guards.clear();
}
