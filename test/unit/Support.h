// What the unit tests share: an evaluator for `Expr`, and a parsed function.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_TEST_UNIT_SUPPORT_H
#define FUSER_TEST_UNIT_SUPPORT_H

#include "fuser/Analysis/SizeAnalysis.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/Parser/Parser.h"

#include <gtest/gtest.h>
#include <random>

namespace mlir::fuser {

/// GoogleTest finds this, and shows expressions in its messages.
inline void PrintTo(Expr expr, std::ostream *os) { // NOLINT
  *os << (expr ? expr.str() : "null");
}

/// Gives each symbol and variable a value.
using Assignment = DenseMap<Expr, int64_t>;

/// Evaluates by the definitions in Expr.h, with none of its simplifications. A
/// division that those leave open gives 0.
inline int64_t evaluate(Expr expr, const Assignment &values) {
  auto evaluateAtom = [&](const Atom &atom) -> int64_t {
    if (atom.kind == Atom::Symbol || atom.kind == Atom::Variable)
      return values.at(atom.self);
    int64_t lhs = evaluate(atom.lhs, values);
    if (atom.kind == Atom::Bounded || atom.kind == Atom::Sum)
      return lhs;
    int64_t rhs = evaluate(atom.rhs, values);
    if (atom.kind == Atom::Clamped)
      return std::max<int64_t>(std::min(lhs, rhs - 1), 0);
    if (lhs < 0 || rhs <= 0)
      return 0;
    return atom.kind == Atom::Quotient ? lhs / rhs : lhs % rhs;
  };
  int64_t sum = 0;
  for (const Term &term : expr.getTerms()) {
    int64_t product = term.coefficient;
    for (const Atom *atom : term.factors)
      product *= evaluateAtom(*atom);
    sum += product;
  }
  return sum;
}

inline bool holdAll(ArrayRef<Bound> bounds, const Assignment &values) {
  return llvm::all_of(bounds, [&](Bound bound) {
    int64_t index = evaluate(bound.index, values);
    return 0 <= index && index < evaluate(bound.extent, values);
  });
}

/// Draws the same numbers for a seed with any standard library.
class Random {
public:
  explicit Random(unsigned seed) : engine(seed) {}
  int64_t below(int64_t end) { return static_cast<int64_t>(engine() % end); }
  int64_t between(int64_t min, int64_t max) {
    return min + below(max - min + 1);
  }
  template <typename Range>
  auto among(const Range &range) {
    return range[below(std::size(range))];
  }

private:
  std::mt19937 engine;
};

/// A test of analyses, which collects the errors that they report.
class FunctionTest : public testing::Test {
protected:
  FunctionTest() {
    context.loadDialect<FuserDialect, func::FuncDialect>();
    context.getDiagEngine().registerHandler(
        [this](Diagnostic &diagnostic) { errors += diagnostic.str() + "\n"; });
  }

  /// The function lives as long as the test.
  func::FuncOp parse(const std::string &text) {
    modules.push_back(parseSourceString<ModuleOp>(text, &context));
    if (!modules.back())
      llvm::reportFatalUsageError("cannot parse " + Twine(text) + errors);
    return *modules.back()->getOps<func::FuncOp>().begin();
  }

  MLIRContext context{MLIRContext::Threading::DISABLED};
  std::vector<OwningOpRef<ModuleOp>> modules;
  std::string errors;
};

} // namespace mlir::fuser

#endif // FUSER_TEST_UNIT_SUPPORT_H
