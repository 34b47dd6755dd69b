// Decides which independent launches become one.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "LaunchGraph.h"
#include "Problem.h"

#include "fuser/Conversion/FuserToGPU/Passes.h"
#include "fuser/Dialect/FuserDialect.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/Iterators.h"

#include <map>
#include <set>

namespace mlir::fuser {
#define GEN_PASS_DEF_FUSERSHARELAUNCHES
#include "fuser/Conversion/FuserToGPU/Passes.h.inc"
} // namespace mlir::fuser

using namespace mlir;
using namespace mlir::fuser;

/// A pair saves one launch, and loses its two lines in a profile. That pays
/// only if both are small, among more launches or in a step that updates its
/// state.
static constexpr size_t kMinProblems = 3;
/// A launch has 32,764 bytes of parameters, and each takes at most 8.
static constexpr size_t kMaxParameters = 4000;
/// The driver's compiler slows down on more code than this in one kernel.
static constexpr int64_t kMaxOps = 16384;
/// All of a launch's blocks get the registers and the shared memory that its
/// most demanding code needs. Up to these, an SM still has its fill of loads.
static constexpr int64_t kLightLoadedBytes = 160, kLightOps = 1024;
static constexpr int64_t kLightSharedBytes = 4096;
/// The temporaries of launches that run before their turn. So much stays in an
/// H100's L2 until it is read.
static constexpr int64_t kMaxEarlyBytes = 32 << 20;

namespace {

using Group = SmallVector<unsigned>;

class Planner {
public:
  explicit Planner(LaunchGraph &graph)
      : graph(graph), problems(graph.nodes.size()), kinds(graph.nodes.size()) {}

  /// Every launch, in groups that can run in this order.
  SmallVector<Group> plan();
  const Problem &getProblem(unsigned number);

private:
  /// Problems of one kind may share a launch.
  using Kind = std::pair<std::vector<int64_t>, std::vector<const void *>>;
  std::optional<Kind> findKind(const Problem &problem);
  unsigned getKind(unsigned number);
  size_t countFitting(ArrayRef<unsigned> numbers);
  void cutToFit(ArrayRef<unsigned> alike, SmallVectorImpl<Group> &groups);
  bool isSmall(unsigned number);
  void joinSmall(SmallVectorImpl<Group> &groups);
  SmallVector<Group> group(ArrayRef<unsigned> independent);

  LaunchGraph &graph;
  std::vector<std::optional<Problem>> problems;
  std::vector<std::optional<unsigned>> kinds;
  /// A kind is known by the number of its first problem.
  std::map<Kind, unsigned> firstOfKind;
};

} // namespace

const Problem &Planner::getProblem(unsigned number) {
  std::optional<Problem> &problem = problems[number];
  return problem ? *problem
                 : problem.emplace(graph.nodes[number].launch,
                                   graph.nodes[number].kernel);
}

/// Whether each block is known to have an SM to itself.
static bool hasFewBlocks(gpu::LaunchFuncOp launch) {
  int64_t room = DeviceAttr::lookup(launch).getMultiprocessors();
  for (Value size :
       {launch.getGridSizeX(), launch.getGridSizeY(), launch.getGridSizeZ()})
    room /= std::max<int64_t>(getConstantIntValue(size).value_or(INT64_MAX), 1);
  return room > 0;
}

std::optional<Planner::Kind> Planner::findKind(const Problem &problem) {
  gpu::LaunchFuncOp launch = problem.launch;
  if (!problem.canShare || launch->hasAttr(FuserDialect::kCooperative) ||
      !launch.getGridSizeX().getType().isIndex())
    return std::nullopt;
  Kind kind;
  auto &[numbers, uniqued] = kind;
  for (Value size :
       std::array<Value, 7>{launch.getBlockSizeX(), launch.getBlockSizeY(),
                            launch.getBlockSizeZ(), launch.getClusterSizeX(),
                            launch.getClusterSizeY(), launch.getClusterSizeZ(),
                            launch.getDynamicSharedMemorySize()}) {
    std::optional<int64_t> known = size ? getConstantIntValue(size) : 1;
    if (!known)
      return std::nullopt;
    numbers.push_back(*known);
  }
  if (numbers[4] != 1 || numbers[5] != 1)
    return std::nullopt;
  numbers.back() = std::max(numbers.back(), kLightSharedBytes);

  uniqued.push_back(
      launch->getDiscardableAttrDictionary().getAsOpaquePointer());
  for (NamedAttribute attribute : problem.kernel->getAttrs())
    if (!llvm::is_contained<StringRef>({"sym_name", "function_type",
                                        FuserDialect::kParams,
                                        FuserDialect::kShared},
                                       attribute.getName()))
      uniqued.insert(uniqued.end(),
                     {attribute.getName().getAsOpaquePointer(),
                      attribute.getValue().getAsOpaquePointer()});
  uniqued.push_back(problem.kernel->getParentOp());
  if (problem.loadedBytes <= kLightLoadedBytes && problem.numOps <= kLightOps)
    return kind;

  // Heavy code would slow other code down, unless that needs few blocks anyway.
  numbers.push_back(hasFewBlocks(launch));
  if (!hasFewBlocks(launch))
    llvm::append_range(uniqued, problem.structure);
  return kind;
}

unsigned Planner::getKind(unsigned number) {
  std::optional<unsigned> &known = kinds[number];
  if (!known) {
    std::optional<Kind> kind = findKind(getProblem(number));
    known =
        kind ? firstOfKind.try_emplace(*kind, number).first->second : number;
  }
  return *known;
}

/// Besides its own parameters, a problem may need its start and its grid.
static size_t countParameters(gpu::LaunchFuncOp launch) {
  size_t count = launch.getNumKernelOperands() + 1;
  for (Value size :
       {launch.getGridSizeX(), launch.getGridSizeY(), launch.getGridSizeZ()})
    count += !getConstantIntValue(size);
  return count;
}

/// How many of the first problems one launch has room for.
size_t Planner::countFitting(ArrayRef<unsigned> numbers) {
  size_t parameters = 0;
  int64_t ops = 0;
  DenseSet<ArrayRef<const void *>> structures;
  for (auto [count, number] : llvm::enumerate(numbers)) {
    const Problem &problem = getProblem(number);
    parameters += countParameters(problem.launch);
    ops += structures.insert(problem.structure).second ? problem.numOps : 0;
    if (parameters > kMaxParameters || ops > kMaxOps)
      return count;
  }
  return numbers.size();
}

void Planner::cutToFit(ArrayRef<unsigned> alike,
                       SmallVectorImpl<Group> &groups) {
  while (!alike.empty()) {
    size_t count = countFitting(alike);
    count = count < kMinProblems ? 1 : count;
    groups.emplace_back(alike.take_front(count));
    alike = alike.drop_front(count);
  }
}

/// Whether a problem leaves most of the chip idle, and so takes the time of its
/// launch whatever its block's shape and budget are.
bool Planner::isSmall(unsigned number) {
  const Problem &problem = getProblem(number);
  gpu::LaunchFuncOp launch = problem.launch;
  Value shared = launch.getDynamicSharedMemorySize();
  return findKind(problem) && !launch.hasClusterSize() &&
         launch->getDiscardableAttrDictionary().empty() &&
         (!shared || getConstantIntValue(shared) <= kLightSharedBytes) &&
         hasFewBlocks(launch);
}

/// Makes one group of those that have only small problems, as far as they fit.
void Planner::joinSmall(SmallVectorImpl<Group> &groups) {
  SmallVector<Group *> small;
  int64_t threads = 0;
  for (Group &group : groups) {
    if (!llvm::all_of(group, [&](unsigned number) { return isSmall(number); }))
      continue;
    small.push_back(&group);
    threads = std::max(threads, getProblem(group.front()).countThreads());
  }
  Group *joined = nullptr;
  for (Group *group : small) {
    if (llvm::any_of(*group, [&](unsigned number) {
          const Problem &problem = getProblem(number);
          return !problem.canPad && problem.countThreads() < threads;
        }))
      continue;
    if (!joined) {
      joined = group;
      continue;
    }
    Group both = *joined;
    both.append(*group);
    llvm::sort(both);
    if (countFitting(both) == both.size()) {
      *joined = both;
      group->clear();
    }
  }
  llvm::erase_if(groups, std::mem_fn(&Group::empty));
}

SmallVector<Group> Planner::group(ArrayRef<unsigned> independent) {
  SmallVector<Group> groups;
  if (independent.size() > 1 &&
      (graph.nodes.size() >= kMinProblems || graph.updatesArgument)) {
    llvm::MapVector<unsigned, Group> byKind;
    for (unsigned number : independent)
      byKind[getKind(number)].push_back(number);
    for (const Group &alike : byKind.values())
      cutToFit(alike, groups);
    joinSmall(groups);
  }
  // Where nothing is gained, launches keep their order.
  if (groups.empty() || groups.size() == independent.size())
    return {{independent.front()}};
  return groups;
}

SmallVector<Group> Planner::plan() {
  std::vector<LaunchGraph::Node> &nodes = graph.nodes;
  std::set<unsigned> ready;
  // For each launch, the last one before it after which memory is freed.
  SmallVector<int64_t> lastFree{-1};
  for (auto [number, node] : llvm::enumerate(nodes)) {
    if (node.numPredecessors == 0)
      ready.insert(number);
    lastFree.push_back(node.frees ? int64_t(number) : lastFree.back());
  }

  SmallVector<Group> groups;
  std::map<unsigned, int64_t> earlyBytes;
  while (!ready.empty()) {
    // Going early costs memory if it is before another's would have been free.
    unsigned first = *ready.begin();
    auto getCost = [&](unsigned number) {
      return lastFree[number] < first
                 ? 0
                 : nodes[number].newBytes.value_or(kMaxEarlyBytes + 1);
    };
    earlyBytes.erase(earlyBytes.begin(), earlyBytes.lower_bound(first));
    int64_t room = kMaxEarlyBytes;
    for (auto [number, bytes] : earlyBytes)
      room -= bytes;
    Group independent;
    for (unsigned number : ready) {
      if (getCost(number) > room)
        continue;
      room -= getCost(number);
      independent.push_back(number);
    }

    for (Group &next : group(independent)) {
      for (unsigned number : next) {
        ready.erase(number);
        earlyBytes[number] = getCost(number);
        for (unsigned successor : nodes[number].successors)
          if (--nodes[successor].numPredecessors == 0)
            ready.insert(successor);
      }
      groups.push_back(std::move(next));
    }
  }
  return groups;
}

namespace {

struct ShareLaunches : fuser::impl::FuserShareLaunchesBase<ShareLaunches> {
  void runOnOperation() override {
    SymbolTableCollection symbols;
    llvm::SetVector<Operation *> replaced;
    for (auto function : getOperation().getOps<func::FuncOp>()) {
      size_t before = replaced.size();
      for (Block &body : function.getBody())
        for (LaunchGraph &graph : LaunchGraph::build(body, symbols))
          share(graph, symbols, replaced);
      if (replaced.size() > before)
        function.walk<WalkOrder::PostOrder, ReverseIterator>([](Operation *op) {
          if (isOpTriviallyDead(op))
            op->erase();
        });
    }
    getOperation().walk([&](gpu::LaunchFuncOp launch) {
      replaced.remove(
          symbols.lookupNearestSymbolFrom(launch, launch.getKernel()));
    });
    for (Operation *kernel : replaced)
      kernel->erase();
  }

  static void share(LaunchGraph &graph, SymbolTableCollection &symbols,
                    llvm::SetVector<Operation *> &replaced) {
    Planner planner(graph);
    SmallVector<Group> groups = planner.plan();
    if (groups.size() == graph.nodes.size())
      return;
    graph.reorder(groups);
    for (const Group &group : groups) {
      if (group.size() == 1)
        continue;
      SmallVector<const Problem *> problems;
      for (unsigned number : group) {
        problems.push_back(&planner.getProblem(number));
        replaced.insert(problems.back()->kernel);
      }
      shareLaunch(problems,
                  symbols.getSymbolTable(problems[0]->kernel->getParentOp()));
    }
  }
};

} // namespace
