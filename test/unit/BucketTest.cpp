// Tests that a bucket's guards pin down each answer that it gave.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "Support.h"

#include "fuser/Analysis/Bucket.h"
#include "llvm/Support/FormatVariadic.h"

#include <deque>

using namespace mlir;
using namespace mlir::fuser;

namespace {

/// The analysis of a function on one matrix, and a bucket for its example.
struct Matrix {
  explicit Matrix(func::FuncOp function)
      : sizes(function), bucket(sizes),
        rows(sizes.getShape(function.getArgument(0))[0]),
        columns(sizes.getShape(function.getArgument(0))[1]) {}

  /// Returns whether a matrix of other sizes passes the guards.
  bool admits(int64_t otherRows, int64_t otherColumns) const {
    Assignment values{{rows, otherRows}, {columns, otherColumns}};
    return llvm::all_of(bucket.getGuards(), [&](const auto &entry) {
      int64_t value = evaluate(entry.first, values);
      const Bucket::Guard &guard = entry.second;
      return guard.range.min <= value && value <= guard.range.max &&
             value % guard.factor == 0;
    });
  }

  SizeAnalysis sizes;
  Bucket bucket;
  Expr rows, columns;
};

struct BucketTest : FunctionTest {
  func::FuncOp withExample(int64_t rows, int64_t columns,
                           StringRef attributes = "") {
    return parse(llvm::formatv(
        "func.func @f(%x: tensor<?x?xf32> {{fuser.example = #fuser.example<"
        "sizes = [{0}, {1}], strides = [{1}, 1], alignment = 16>}) "
        "attributes {{{2}} {{ return }",
        rows, columns, attributes));
  }
};

TEST_F(BucketTest, GuardsANoAsWellAsAYes) {
  Matrix x(withExample(10, 5000));
  EXPECT_TRUE(x.bucket.isAtMost(x.rows, 64));
  EXPECT_FALSE(x.bucket.isAtMost(x.columns, 4096));
  EXPECT_TRUE(x.admits(64, 4097));
  EXPECT_FALSE(x.admits(65, 4097));
  EXPECT_FALSE(x.admits(64, 4096));
}

TEST_F(BucketTest, RoundsUpToAStep) {
  Matrix x(withExample(100, 5000));
  EXPECT_EQ(x.bucket.roundUp(x.rows, {32, 128, 512}), 128);
  EXPECT_EQ(x.bucket.roundUp(x.columns, {32, 128, 512}), Bucket::kUnbounded);
  EXPECT_TRUE(x.admits(33, 513));
  EXPECT_FALSE(x.admits(32, 513));
}

TEST_F(BucketTest, GuardsNothingThatIsKnown) {
  Matrix x(withExample(3, 5));
  EXPECT_TRUE(x.bucket.isMultiple(x.rows * 8, 4));
  EXPECT_TRUE(x.bucket.isAtLeast(x.columns + 1, 1));
  EXPECT_TRUE(x.bucket.getGuards().empty());
}

TEST_F(BucketTest, AssumesNothingOfAGenericFunction) {
  Matrix x(withExample(8, 8, "fuser.generic"));
  EXPECT_FALSE(x.bucket.knows(x.rows));
  EXPECT_FALSE(x.bucket.isAtMost(x.rows, 64));
  EXPECT_FALSE(x.bucket.isAtLeast(x.rows, 2));
  EXPECT_EQ(x.bucket.getFactor(x.columns, 8), 1);
  EXPECT_TRUE(x.bucket.getGuards().empty());
}

TEST_F(BucketTest, RefusesAnAssumptionThatTheExampleFails) {
  Matrix x(withExample(12, 5));
  EXPECT_TRUE(failed(x.bucket.assume(x.rows, {{1, 8}})));
  EXPECT_TRUE(succeeded(x.bucket.assume(x.rows, {{1, 16}, 4})));
  EXPECT_TRUE(x.admits(16, 1));
  EXPECT_FALSE(x.admits(14, 1));
}

TEST_F(BucketTest, ANewAnalysisKnowsWhatWasCommitted) {
  func::FuncOp function = withExample(10, 24);
  Matrix before(function);
  EXPECT_TRUE(before.bucket.isAtMost(before.rows, 64));
  EXPECT_EQ(before.bucket.getFactor(before.columns, 16), 8);
  before.bucket.commit();

  Matrix after(function);
  EXPECT_EQ(after.rows.getRange().max, 64);
  EXPECT_EQ(after.columns.getKnownFactor(), 8);
}

/// Asks a seed's questions. As in a scheduler, each depends on earlier answers.
std::vector<int64_t> interrogate(Matrix &x, unsigned seed) {
  const Expr sizes[] = {x.rows,
                        x.columns,
                        x.rows * x.columns,
                        x.columns * 2,
                        asSize(x.columns + 2) * x.rows,
                        ceilDiv(x.columns, 4)};
  std::vector<int64_t> answers;
  for (int count = 0; count < 3; ++count) {
    Random random(seed = seed * 31 + (count ? answers.back() : 0));
    Expr size = random.among(sizes);
    int64_t power = int64_t{1} << random.between(1, 4);
    switch (random.below(6)) {
    case 0:
      answers.push_back(x.bucket.isAtMost(size, power));
      break;
    case 1:
      answers.push_back(x.bucket.isAtLeast(size, power));
      break;
    case 2:
      answers.push_back(x.bucket.roundUp(size, {2, 8, 32}));
      break;
    case 3:
      answers.push_back(x.bucket.isMultiple(size, power));
      break;
    case 4:
      answers.push_back(x.bucket.isWholeMultiple(size, power));
      break;
    default:
      answers.push_back(x.bucket.getFactor(size, power));
    }
  }
  return answers;
}

/// This is why a result does not depend on the calls that came before it.
TEST_F(BucketTest, InputsThatPassTheGuardsGetTheSameAnswersAndGuards) {
  std::vector<std::pair<int64_t, int64_t>> shapes;
  std::vector<func::FuncOp> functions;
  for (int64_t rows : {0, 1, 2, 3, 4, 6, 8})
    for (int64_t columns : {0, 1, 2, 5, 6, 8, 12, 14, 16, 32}) {
      shapes.emplace_back(rows, columns);
      functions.push_back(withExample(rows, columns));
    }
  for (unsigned seed = 0; seed < 60; ++seed) {
    std::deque<Matrix> matrices;
    std::vector<std::vector<int64_t>> answers;
    for (func::FuncOp function : functions)
      answers.push_back(interrogate(matrices.emplace_back(function), seed));
    for (auto [a, first] : llvm::enumerate(shapes)) {
      ASSERT_TRUE(matrices[a].admits(first.first, first.second));
      for (auto [b, second] : llvm::enumerate(shapes)) {
        if (!matrices[a].admits(second.first, second.second))
          continue;
        ASSERT_EQ(answers[a], answers[b]) << "seed " << seed;
        ASSERT_TRUE(matrices[b].admits(first.first, first.second))
            << "seed " << seed;
      }
    }
  }
}

} // namespace
