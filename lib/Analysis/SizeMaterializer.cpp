// Computes symbolic sizes as index arithmetic.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "fuser/Analysis/SizeAnalysis.h"

#include "fuser/Dialect/FuserOps.h"

using namespace mlir;
using namespace mlir::fuser;

Value SizeMaterializer::readFromTensors(
    OpBuilder &builder, Location loc,
    const SizeAnalysis::Definition &definition) {
  switch (definition.kind) {
  case SizeAnalysis::Definition::Extent:
    return DimOp::create(builder, loc, builder.getIndexType(),
                         definition.source, definition.axis);
  case SizeAnalysis::Definition::Stride:
    return StrideOp::create(builder, loc, builder.getIndexType(),
                            definition.source, definition.axis);
  case SizeAnalysis::Definition::Integer:
    break;
  }
  return LaneBuilder(loc, builder)
      .resize(definition.source, builder.getIndexType());
}

Value SizeMaterializer::get(OpBuilder &builder, Location loc, Expr size) {
  if (Value known = values.lookup(size))
    return known;
  Value built = build(builder, loc, size);
  return values[size] = built;
}

Value SizeMaterializer::build(OpBuilder &builder, Location loc, Expr size) {
  ExprContext &context = size.getContext();
  auto of = [&](Expr part) { return get(builder, loc, part); };
  LaneBuilder b(loc, builder);
  if (std::optional<int64_t> constant = size.getConstant())
    return b.integer(b.getIndexType(), *constant);
  if (const SizeAnalysis::Definition *source = sizes.getRepresentative(size))
    return readSymbol(builder, loc, *source);

  auto binary = [&](auto op, Expr lhs, Expr rhs) {
    Value left = of(lhs);
    return b.apply<decltype(op)>(left, of(rhs));
  };
  if (ArrayRef<Term> terms = size.getTerms(); terms.size() > 1) {
    Expr last = context.getSum(terms.back());
    return terms.back().coefficient < 0
               ? binary(arith::SubIOp(), size - last, last * -1)
               : binary(arith::AddIOp(), size - last, last);
  }
  const Atom *atom = size.getAtom();
  if (!atom) {
    Term term = size.getTerms()[0];
    // To build `8 * m * (n / 8)`, it is cheaper to multiply `m` by `n` than to
    // divide first.
    Expr last = term.factors.back()->self;
    if (term.factors.back()->kind == Atom::Symbol) {
      int64_t divisor = sizes.getDefinition(*term.factors.back()).divisor;
      if (term.coefficient % divisor == 0 && last * divisor != size)
        last = last * divisor;
    }
    return binary(arith::MulIOp(), divideExactly(size, last), last);
  }

  switch (atom->kind) {
  case Atom::Quotient:
    return binary(arith::DivSIOp(), atom->lhs, atom->rhs);
  case Atom::Remainder:
    return binary(arith::RemSIOp(), atom->lhs, atom->rhs);
  case Atom::Clamped: {
    Value below = binary(arith::MinSIOp(), atom->lhs, atom->rhs - 1);
    return b.apply<arith::MaxSIOp>(below, of(context.getConstant(0)));
  }
  case Atom::Symbol:
    break;
  default:
    return of(atom->lhs);
  }
  const SizeAnalysis::Definition definition = sizes.getDefinition(*atom);
  if (definition.divisor == 1)
    return readSymbol(builder, loc, definition);
  Expr whole = size * definition.divisor;
  if (!values.contains(whole))
    offer(whole, readSymbol(builder, loc, definition));
  return binary(arith::DivSIOp(), whole,
                context.getConstant(definition.divisor));
}
