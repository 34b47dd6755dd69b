// Tests symbolic integers, by example and against plain arithmetic.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "Support.h"

using namespace mlir;
using namespace mlir::fuser;

namespace {

//===----------------------------------------------------------------------===//
// Examples: the simplifications on which the kernels' speed depends
//===----------------------------------------------------------------------===//

struct ExprTest : testing::Test {
  Expr number(int64_t value) { return context.getConstant(value); }

  ExprContext context;
  Expr m = context.createSymbol("m", Interval::atLeast(1));
  Expr n = context.createSymbol("n", Interval::atLeast(1));
  Expr row = context.createVariable("row", m);
  Expr column = context.createVariable("column", n);
  Expr lane = context.createVariable("lane", number(4));
};

TEST_F(ExprTest, EqualPolynomialsAreOneObject) {
  EXPECT_EQ((m + n) * (m - n), m * m - n * n);
  EXPECT_EQ(n * m + 1 - 1, m * n);
  EXPECT_TRUE((n - n).is(0));
  EXPECT_NE(m, n);
}

TEST_F(ExprTest, OnlyTheSquareOfANaturalMonomialHasARoot) {
  EXPECT_EQ(getSquareRoot(m * n * m * n * 49), m * n * 7);
  Expr any = context.createSymbol("any", {});
  for (Expr other : {m * n, m * m * n, m * m * 50, m * m * -4, any * any})
    EXPECT_FALSE(getSquareRoot(other));
}

TEST_F(ExprTest, Prints) {
  EXPECT_EQ((n * m * 2 - row + 3).str(), "2 * m * n - row + 3");
  EXPECT_EQ(ceilDiv(n, 128).str(), "ceilDiv(n, 128)");
  EXPECT_EQ(divide(row + 1, n).second.str(), "((row + 1) % n)");
}

TEST_F(ExprTest, ASplitUndoesAMerge) {
  EXPECT_EQ(divide(row * n + column, n), std::pair(row, column));
}

TEST_F(ExprTest, AMergeUndoesASplitAndKeepsItsBound) {
  Expr block = context.createVariable("block", ceilDiv(m * n, 4));
  Expr x = bounded(block * 4 + lane, m * n);
  Expr offset = linearize(delinearize(x, {m, n}), {m, n});
  EXPECT_EQ(offset.withoutBounds(), block * 4 + lane);
  EXPECT_TRUE(llvm::is_contained(collectBounds(offset),
                                 Bound{block * 4 + lane, m * n}));
}

TEST_F(ExprTest, LanesStayOutOfADivisionByTheirMultiple) {
  Expr vector = context.createVariable("vector", m);
  auto [quotient, remainder] = divide(vector * 4 + lane, n * 4);
  EXPECT_FALSE(quotient.contains(lane));
  EXPECT_FALSE((remainder - lane).contains(lane));
}

TEST_F(ExprTest, LanesShareABoundOnTheirMultiple) {
  Expr vector = context.createVariable("vector", m);
  EXPECT_EQ((Bound{vector * 4 + lane, n * 4}.simplify()), (Bound{vector, n}));
}

TEST_F(ExprTest, ATighterBoundReplacesALooserOne) {
  SmallVector<Bound> kept = simplifyBounds({{row, n + 1}, {row, n}, {row, m}});
  ASSERT_EQ(kept.size(), 1U);
  EXPECT_EQ(kept[0], (Bound{row, n}));
}

TEST_F(ExprTest, AFactReachesCachedRangesAndDividends) {
  Expr blocks = divide(n, number(8)).first;
  EXPECT_EQ((n * 2).getRange().max, INT64_MAX);
  context.assumeRange(blocks, {2, 3});
  EXPECT_EQ((n * 2).getRange().min, 32);
  EXPECT_EQ((n * 2).getRange().max, 62);
}

TEST_F(ExprTest, RangesSaturate) {
  Expr huge = context.createSymbol("huge", {0, INT64_MAX / 2});
  EXPECT_EQ((huge * huge).getRange().max, INT64_MAX);
  EXPECT_EQ((huge * -4).getRange().min, INT64_MIN);
  EXPECT_FALSE(isNonNegative(huge * -4 + 5));
}

//===----------------------------------------------------------------------===//
// Properties: nothing that is simplified or proved is ever false
//===----------------------------------------------------------------------===//

constexpr unsigned kSeeds = 1500, kSteps = 14, kAssignments = 24;

/// An expression, with what plain arithmetic gives under each assignment. It
/// gives nothing where a bound fails or a division is left open.
struct Sample {
  Expr expr;
  std::array<std::optional<int64_t>, kAssignments> values;
};

/// Draws expressions of the kinds that schedules and shape ops make.
class Samples {
public:
  explicit Samples(unsigned seed) : random(seed) {
    for (int64_t least : {1, 1, 0}) {
      Interval range{least, random.below(2) ? INT64_MAX : 9};
      Expr size = context.createSymbol("n" + Twine(sizes.size()), range);
      sizes.push_back(define(size, [&](unsigned) -> std::optional<int64_t> {
        return random.between(least, 9);
      }));
    }
    for (int64_t constant : {1, 2, 3, 4, 8})
      sizes.push_back(getConstant(constant));
    sizes.push_back(multiply(sizes[0], getConstant(4)));
    sizes.push_back(multiply(sizes[0], sizes[1]));
    sizes.push_back(add(sizes[1], getConstant(2)));
    sizes.back().expr = asSize(sizes.back().expr);
    for (int count = 0; count < 3; ++count) {
      Sample extent = random.among(sizes);
      Expr variable = context.createVariable("i" + Twine(count), extent.expr);
      all.push_back(define(variable, [&](unsigned a) -> std::optional<int64_t> {
        if (*extent.values[a] > 0)
          return random.below(*extent.values[a]);
        isPossible[a] = false;
        return 0;
      }));
    }
    for (unsigned step = 0; step < kSteps; ++step)
      if (Sample next = draw(); isSmall(next))
        all.push_back(next);
  }

  /// Calls `check` wherever `sample` has a value.
  void forEachValue(const Sample &sample,
                    function_ref<void(int64_t, const Assignment &)> check) {
    for (unsigned a = 0; a < kAssignments; ++a)
      if (isPossible[a] && sample.values[a])
        check(*sample.values[a], assignments[a]);
  }

  /// Combines two samples. `compute` is the meaning of `result`.
  template <typename Compute>
  static Sample combine(Expr result, const Sample &x, const Sample &y,
                        Compute compute) {
    Sample sample{result};
    for (auto [value, lhs, rhs] : llvm::zip(sample.values, x.values, y.values))
      if (lhs && rhs)
        value = compute(*lhs, *rhs);
    return sample;
  }

  ExprContext context;
  Random random;
  std::vector<Sample> sizes, all;

private:
  using Result = std::optional<int64_t>;

  Sample define(Expr atom, function_ref<Result(unsigned)> choose) {
    Sample sample{atom};
    for (unsigned a = 0; a < kAssignments; ++a)
      assignments[a][atom] = *(sample.values[a] = choose(a));
    return sample;
  }
  Sample getConstant(int64_t value) {
    Sample sample{context.getConstant(value)};
    sample.values.fill(value);
    return sample;
  }
  static Sample add(const Sample &x, const Sample &y) {
    return combine(x.expr + y.expr, x, y, std::plus<>());
  }
  static Sample multiply(const Sample &x, const Sample &y) {
    return combine(x.expr * y.expr, x, y, std::multiplies<>());
  }
  static bool isSmall(const Sample &sample) {
    return llvm::all_of(sample.values, [](Result value) {
      return std::abs(value.value_or(0)) < 1 << 20;
    });
  }

  Sample draw() {
    Sample x = random.among(all), y = random.among(all);
    Sample size = random.among(sizes);
    auto withSize = [&](Expr result, auto isDefined, auto compute) {
      return combine(result, x, size, [&](int64_t i, int64_t n) {
        return isDefined(i, n) ? Result(compute(i, n)) : Result();
      });
    };
    auto divides = [](int64_t i, int64_t n) { return i >= 0 && n > 0; };
    switch (random.below(9)) {
    case 0:
      return add(x, getConstant(random.between(-3, 5)));
    case 1:
      return combine(size.expr - x.expr, size, x, std::minus<>());
    case 2:
      return add(multiply(x, size), y);
    case 3:
      x = add(multiply(x, size), y);
      x.expr = recombine(x.expr);
      return x;
    case 4:
      return withSize(divide(x.expr, size.expr).first, divides,
                      std::divides<>());
    case 5:
      return withSize(divide(x.expr, size.expr).second, divides,
                      std::modulus<>());
    case 6:
      return withSize(
          bounded(x.expr, size.expr),
          [](int64_t i, int64_t n) { return 0 <= i && i < n; },
          [](int64_t i, int64_t) { return i; });
    case 7:
      return withSize(
          clamped(x.expr, size.expr), [](int64_t, int64_t n) { return n > 0; },
          [](int64_t i, int64_t n) {
            return std::clamp<int64_t>(i, 0, n - 1);
          });
    default:
      x = random.among(sizes);
      sizes.push_back(withSize(ceilDiv(x.expr, size.expr), divides,
                               llvm::divideCeilSigned<int64_t, int64_t>));
      return sizes.back();
    }
  }

  std::array<Assignment, kAssignments> assignments;
  /// An assignment is impossible if it gives a variable an empty range.
  std::vector<bool> isPossible = std::vector<bool>(kAssignments, true);
};

/// Calls `check` on each sample of each seed, until one fails.
void forEachSample(function_ref<void(Samples &, const Sample &)> check) {
  for (unsigned seed = 0; seed < kSeeds; ++seed) {
    Samples samples(seed);
    for (const Sample &sample : samples.all) {
      check(samples, sample);
      ASSERT_FALSE(testing::Test::HasFailure())
          << "seed " << seed << ": " << sample.expr.str();
    }
  }
}

TEST(ExprProperty, SimplifyingKeepsTheValue) {
  forEachSample([](Samples &samples, const Sample &x) {
    samples.forEachValue(x, [&](int64_t value, const Assignment &at) {
      EXPECT_EQ(evaluate(x.expr, at), value);
      EXPECT_EQ(evaluate(x.expr.withoutBounds(), at), value);
    });
  });
}

TEST(ExprProperty, RangesAndFactorsHold) {
  forEachSample([](Samples &samples, const Sample &x) {
    Interval range = x.expr.getRange();
    int64_t factor = x.expr.getKnownFactor();
    bool isNatural = isNonNegative(x.expr);
    samples.forEachValue(x, [&](int64_t value, const Assignment &) {
      EXPECT_TRUE(range.min <= value && value <= range.max) << value;
      EXPECT_EQ(factor ? value % factor : value, 0);
      EXPECT_TRUE(!isNatural || value >= 0) << value;
    });
  });
}

TEST(ExprProperty, BoundsKeepTheirTruth) {
  forEachSample([](Samples &samples, const Sample &x) {
    Sample size = samples.random.among(samples.sizes);
    Sample other = samples.random.among(samples.all);
    Bound bound{x.expr, size.expr}, second{other.expr, size.expr};
    SmallVector<Bound> both = simplifyBounds({bound, second});
    Sample holds = Samples::combine(
        {}, x, size, [](int64_t i, int64_t n) { return 0 <= i && i < n; });
    samples.forEachValue(holds, [&](bool truth, const Assignment &at) {
      EXPECT_EQ(holdAll(bound.simplify(), at), truth) << size.expr.str();
      EXPECT_FALSE(truth ? bound.isAlwaysFalse() : bound.isAlwaysTrue())
          << size.expr.str();
    });
    holds = Samples::combine({}, holds, other,
                             [](int64_t truth, int64_t) { return truth; });
    samples.forEachValue(holds, [&](bool truth, const Assignment &at) {
      EXPECT_EQ(holdAll(both, at), truth && holdAll(second, at))
          << other.expr.str() << " below " << size.expr.str();
    });
  });
}

/// The emitter puts in each lane's number, and each unrolled iteration's.
TEST(ExprProperty, ReplacingAVariableByItsValueKeepsTheValue) {
  forEachSample([](Samples &samples, const Sample &x) {
    Expr variable = samples.all[samples.random.below(3)].expr;
    samples.forEachValue(x, [&](int64_t value, const Assignment &at) {
      Expr constant = samples.context.getConstant(at.at(variable));
      EXPECT_EQ(evaluate(x.expr.replace(variable, constant), at), value);
    });
  });
}

TEST(ExprProperty, LinearizeUndoesDelinearize) {
  forEachSample([](Samples &samples, const Sample &x) {
    Sample a = samples.random.among(samples.sizes);
    Sample b = samples.random.among(samples.sizes);
    SmallVector<Expr> index = delinearize(x.expr, {a.expr, b.expr});
    Expr position = linearize(index, {a.expr, b.expr});
    Sample count = Samples::combine({}, a, b, std::multiplies<>());
    Sample inside = Samples::combine({}, x, count, [](int64_t i, int64_t n) {
      return 0 <= i && i < n ? std::optional(i) : std::nullopt;
    });
    samples.forEachValue(inside, [&](int64_t value, const Assignment &at) {
      EXPECT_EQ(evaluate(index[0], at), value / evaluate(b.expr, at));
      EXPECT_EQ(evaluate(index[1], at), value % evaluate(b.expr, at));
      EXPECT_EQ(evaluate(position, at), value);
    });
  });
}

} // namespace
