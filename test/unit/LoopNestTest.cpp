// Tests loop domains and loop nests, by example and by running their loops.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "Support.h"

#include "fuser/Analysis/LoopNest.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

#include <map>

using namespace mlir;
using namespace mlir::fuser;
using llvm::formatv;

namespace {

using Index = std::vector<int64_t>;

Index evaluateAll(ArrayRef<Expr> index, const Assignment &values) {
  Index result;
  for (Expr part : index)
    result.push_back(evaluate(part, values));
  return result;
}

/// Calls `visit` with each combination of values of the variables.
void forEachIteration(ArrayRef<Expr> variables, Assignment &values,
                      function_ref<void()> visit) {
  if (variables.empty())
    return visit();
  Expr variable = variables.front();
  for (int64_t i = 0, end = evaluate(variable.getAtom()->rhs, values); i < end;
       ++i) {
    values[variable] = i;
    forEachIteration(variables.drop_front(), values, visit);
  }
}

SmallVector<Expr> createLoopVariables(const LoopDomain &domain) {
  return llvm::map_to_vector(domain.getLoops(), [](auto &loop) {
    return loop.extent.getContext().createVariable("i", loop.extent);
  });
}

/// Draws splits, merges and an order for the axes %i and %j. If `withThreads`,
/// the last loop is on block_x.
std::string drawLoops(Random &random, bool withThreads) {
  SmallVector<std::string> axes{"%i", "%j"};
  auto take = [&] {
    std::swap(axes[random.below(axes.size())], axes.back());
    return axes.pop_back_val();
  };
  std::string text;
  for (int64_t step : llvm::seq(random.below(4))) {
    std::string a = formatv("%a{0}", step), b = formatv("%b{0}", step);
    std::string source = take();
    if (!axes.empty() && random.below(3) == 0) {
      text += formatv("{0} = fuser.merge {1}, {2}\n", a, source, take());
      axes.push_back(a);
      continue;
    }
    StringRef outer = random.below(4) ? "" : "outer";
    text += formatv("{0}, {1} = fuser.split {2} {3} by {4}\n", a, b, source,
                    outer, random.between(1, 4));
    axes.append({a, b});
  }
  text += "fuser.loops ";
  while (axes.size() > 1)
    text += take() + ": serial, ";
  return text + take() + (withThreads ? ": block_x" : ": serial");
}

struct LoopNestTest : FunctionTest {
  /// Parses a kernel from %x to %T2, whose tensors all have `shape`.
  void load(StringRef shape, StringRef stages) {
    func::FuncOp function = parse(formatv(R"(
      !T = tensor<{0}xf32>
      func.func @f(%input: !T) -> !T {{
        %y = fuser.kernel "k"(%x = %input : !T) -> !T {{
          {1}
          fuser.yield %T2 : !T
        }
        return %y : !T
      })",
                                          shape, stages));
    sizes.emplace(function);
    kernel = *function.getOps<KernelOp>().begin();
    extents = sizes->getShape(function.getArgument(0));
  }

  static std::string stage(StringRef name, StringRef flags, StringRef op,
                           StringRef loops) {
    return formatv(R"(%{0} = fuser.stage "{0}" {1} {{
        %0 = {2} : !T -> !T
      } domain(%i: !fuser.iter, %j: !fuser.iter) {{ {3} }
      )",
                   name, flags, op, loops);
  }

  /// Builds the nest of a copy T1, and of a T2 that reads it.
  std::unique_ptr<LoopNest> buildPair(StringRef flags, StringRef first,
                                      StringRef second, bool transposes) {
    load("6x6", stage("T1", flags, "fuser.copy %x", first) +
                    stage("T2", "",
                          transposes ? "fuser.permute %T1 order [1, 0]"
                                     : "fuser.copy %T1",
                          second));
    return LoopNest::build(kernel, *sizes);
  }

  LoopDomain getDomain() { return {*kernel.getOps<StageOp>().begin(), *sizes}; }

  /// Checks that `visits` counts each element of the matrix once.
  static void expectEachOnce(const std::map<Index, int> &visits, int64_t rows,
                             int64_t columns) {
    std::map<Index, int> expected;
    for (int64_t row : llvm::seq(rows))
      for (int64_t column : llvm::seq(columns))
        expected[{row, column}] = 1;
    EXPECT_EQ(visits, expected);
  }

  std::optional<SizeAnalysis> sizes;
  KernelOp kernel;
  ArrayRef<Expr> extents;
};

constexpr StringLiteral kSerial = "fuser.loops %i: serial, %j: serial";
constexpr StringLiteral kThreads = "fuser.loops %i: serial, %j: block_x";

//===----------------------------------------------------------------------===//
// Loop domains
//===----------------------------------------------------------------------===//

TEST_F(LoopNestTest, AnyLoopsVisitEachElementOnceAndKnowWhere) {
  for (unsigned seed = 0; seed < 400 && !HasFailure(); ++seed) {
    Random random(seed);
    int64_t rows = random.between(1, 7), columns = random.between(1, 9);
    bool isStatic = random.below(2);
    std::string loops = drawLoops(random, /*withThreads=*/false);
    SCOPED_TRACE(formatv("{0}x{1}\n{2}", rows, columns, loops).str());
    load(isStatic ? formatv("{0}x{1}", rows, columns).str() : "?x?",
         stage("T2", "", "fuser.copy %x", loops));
    LoopDomain domain = getDomain();
    SmallVector<Expr> variables = createLoopVariables(domain);
    LoopDomain::Point point = domain.getPoint(variables);
    SmallVector<Bound> predicate = simplifyBounds(point.bounds);
    SmallVector<Expr> inverse = domain.getLoopIndices(point.result);

    Assignment values{{extents[0], rows}, {extents[1], columns}};
    std::map<Index, int> visits;
    forEachIteration(variables, values, [&] {
      if (!holdAll(predicate, values))
        return;
      ++visits[evaluateAll(point.result, values)];
      EXPECT_EQ(evaluateAll(inverse, values), evaluateAll(variables, values));
    });
    expectEachOnce(visits, rows, columns);
  }
}

TEST_F(LoopNestTest, WholeVectorsAndEndsMakeUpAPeeledRow) {
  constexpr int64_t kRows = 5;
  for (int64_t columns : {5, 6, 7, 9, 13, 30})
    for (int64_t threads : {1, 2, 8}) {
      SCOPED_TRACE(formatv("{0} columns, {1} threads", columns, threads).str());
      load(formatv("{0}x{1}", kRows, columns).str(),
           stage("T2", "", "fuser.copy %x",
                 formatv(R"(
             %s = fuser.align %j in %i to 4 : !fuser.iter, !fuser.iter
             %v, %lane = fuser.split %s by 4
             %turn, %t = fuser.split %v by {0}
             fuser.loops %i: grid_x, %turn: serial, %t: block_x,
                         %lane: vectorize)",
                         threads)
                     .str()));
      LoopDomain domain = getDomain();
      ASSERT_EQ(domain.getPeelableLoops().size(), 3U);
      SmallVector<Expr> variables = createLoopVariables(domain);
      LoopDomain::Point whole = domain.getWholeVector(variables);
      SmallVector<LoopDomain::Point, 1> ends = domain.getEnds(variables);

      Assignment values;
      std::map<Index, int> visits;
      forEachIteration(variables, values, [&] {
        if (!holdAll(whole.bounds, values))
          return;
        Index at = evaluateAll(whole.result, values);
        ++visits[at];
        // Each vector starts at an aligned address.
        EXPECT_EQ((at[0] * columns + at[1]) % 4, values[variables.back()]);
      });
      forEachIteration({variables[0], variables[2]}, values, [&] {
        for (const LoopDomain::Point &end : ends)
          if (holdAll(end.bounds, values))
            ++visits[evaluateAll(end.result, values)];
      });
      expectEachOnce(visits, kRows, columns);
    }
}

//===----------------------------------------------------------------------===//
// Loop nests
//===----------------------------------------------------------------------===//

TEST_F(LoopNestTest, AnInlinedStageSharesItsLoopAndBuffersTheRest) {
  std::unique_ptr<LoopNest> nest =
      buildPair("inline_at(1)", kSerial, kSerial, /*transposes=*/false);
  ASSERT_TRUE(nest) << errors;
  const StagePlan &first = nest->getStages()[0], &second = nest->getStages()[1];
  EXPECT_TRUE(first.isBuffered);
  EXPECT_TRUE(first.bufferSize.is(6));
  EXPECT_EQ(first.path[0], second.path[0]);
  EXPECT_NE(first.path[1], second.path[1]);
  // Registers need constant indices.
  EXPECT_TRUE(first.path[1]->isUnrolled);
}

TEST_F(LoopNestTest, AStageThatIsReadInAnotherIterationIsRecomputed) {
  std::unique_ptr<LoopNest> nest =
      buildPair("inline_at(1)", kSerial, kSerial, /*transposes=*/true);
  ASSERT_TRUE(nest) << errors;
  EXPECT_FALSE(nest->getStages()[0].isComputed());
}

TEST_F(LoopNestTest, OnlySharedMemoryReachesAnotherThread) {
  EXPECT_FALSE(buildPair("", kThreads, kThreads, /*transposes=*/true));
  EXPECT_TRUE(StringRef(errors).contains("T2 reads it from another thread"));

  std::unique_ptr<LoopNest> nest =
      buildPair("memory(shared)", kThreads, kThreads, /*transposes=*/true);
  ASSERT_TRUE(nest) << errors;
  EXPECT_TRUE(nest->getStages()[0].bufferSize.is(36));
  EXPECT_TRUE(nest->getExtent(ParallelType::BlockX).is(6));
}

/// Maps each element that a stage computes to the thread that computes it.
std::map<Index, int64_t> findThreads(const StagePlan &plan) {
  SmallVector<Expr> variables = createLoopVariables(plan.domain);
  LoopDomain::Point point = plan.domain.getPoint(variables);
  Assignment values;
  std::map<Index, int64_t> threads;
  forEachIteration(variables, values, [&] {
    if (holdAll(point.bounds, values))
      threads[evaluateAll(point.result, values)] = values[variables.back()];
  });
  return threads;
}

TEST_F(LoopNestTest, NoAcceptedScheduleReadsTheRegistersOfAnotherThread) {
  int accepted = 0;
  for (unsigned seed = 0; seed < 600 && !HasFailure(); ++seed) {
    Random random(seed);
    std::string first = drawLoops(random, /*withThreads=*/true);
    std::string second =
        random.below(4) ? drawLoops(random, /*withThreads=*/true) : first;
    bool transposes = random.below(2);
    SCOPED_TRACE(first + "\n" + second);
    std::unique_ptr<LoopNest> nest = buildPair("", first, second, transposes);
    // Without a loop on the threads, each thread computes all that it reads.
    if (!nest || !nest->getStages()[0].uses(ParallelType::BlockX))
      continue;
    ++accepted;
    std::map<Index, int64_t> writers = findThreads(nest->getStages()[0]);
    for (auto &[at, reader] : findThreads(nest->getStages()[1]))
      EXPECT_EQ(reader, writers.at(transposes ? Index{at[1], at[0]} : at));
  }
  EXPECT_GT(accepted, 50);
}

} // namespace
