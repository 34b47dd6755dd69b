// Views of a schedule, for people.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "fuser/Schedule/Print.h"

#include "fuser/Analysis/Reads.h"
#include "fuser/Dialect/FuserOps.h"
#include "fuser/Schedule/Passes.h"
#include "fuser/Schedule/Schedule.h"
#include "fuser/Schedule/StandIns.h"
#include "mlir/IR/TypeUtilities.h"

namespace mlir::fuser {
#define GEN_PASS_DEF_FUSERPRINTSCHEDULE
#include "fuser/Schedule/Passes.h.inc"
} // namespace mlir::fuser

using namespace mlir;
using namespace mlir::fuser;

static StringRef getSpelling(ParallelType type) {
  static constexpr StringLiteral kSpellings[] = {"threadIdx.x",
                                                 "threadIdx.y",
                                                 "threadIdx.z",
                                                 "cluster",
                                                 "blockIdx.x",
                                                 "blockIdx.y",
                                                 "blockIdx.z",
                                                 "S",
                                                 "UR",
                                                 "US",
                                                 "V"};
  return kSpellings[llvm::to_underlying(type)];
}

static std::string getSpelling(Type type) {
  if (type.isF32() || type.isF64())
    return type.isF32() ? "float" : "double";
  if (type.isF16() || type.isBF16())
    return type.isF16() ? "__half" : "__bfloat";
  if (type.isInteger(1) || type.isInteger(32))
    return type.isInteger(1) ? "bool" : "int";
  if (type.isInteger())
    return "int" + std::to_string(type.getIntOrFloatBitWidth()) + "_t";
  return llvm::formatv("{0}", type).str();
}

/// Text as a string of Graphviz's, in which nothing is markup.
static std::string quoteLabel(StringRef text) {
  std::string quoted = "\"";
  for (char c : text) {
    if (c == '"' || c == '\\')
      quoted += '\\';
    quoted += c == '\n' ? "\\n" : c == '&' ? "&amp;" : std::string(1, c);
  }
  return quoted + '"';
}

namespace {

/// Numbers a function's iter domains and its arguments' extents.
class Printer {
public:
  explicit Printer(const SizeAnalysis &sizes) : sizes(sizes) {
    for (Value argument : llvm::make_filter_range(
             sizes.getFunction().getArguments(), isTensor)) {
      firstNumbers[argument] = next;
      for (size_t axis : llvm::seq(sizes.getShape(argument).size())) {
        symbols.emplace_back(getTensorName(argument) + ".size(" +
                                 std::to_string(axis) + ")",
                             "i" + std::to_string(next++));
      }
    }
    // Longer names first, lest "T1" be found inside "xT1".
    llvm::sort(symbols, [](auto &lhs, auto &rhs) {
      return lhs.first.size() > rhs.first.size();
    });
    // An input's new axes come last, so that they change no other number.
    SmallVector<StageOp> stages, standIns;
    sizes.getFunction().walk([&](StageOp stage) {
      (getInputBehind(stage) ? standIns : stages).push_back(stage);
    });
    for (StageOp stage : llvm::concat<StageOp>(stages, standIns)) {
      Value input = getInputBehind(stage);
      size_t first = input ? firstNumbers.lookup(getOuterValue(input)) : next;
      firstNumbers[stage.getResult(0)] = first;
      next += input ? 0 : stage.getOp().getIterKinds().size();
      if (!stage.getLoops())
        continue;
      for (Value root : stage.getDomain().getArguments())
        numbers[root] = first++;
      for (Operation &op : stage.getDomain().front())
        for (Value iter : op.getResults())
          numbers[iter] = next++;
    }
  }

  std::string printSize(Expr size) const {
    std::string text = size.str();
    for (const auto &[from, to] : symbols)
      for (size_t at = 0; (at = text.find(from, at)) != std::string::npos;
           at += to.size())
        text.replace(at, from.size(), to);
    return text;
  }

  std::string printAxis(IterKind kind, ParallelType type, size_t number,
                        Expr extent) const {
    char letter =
        kind != IterKind::Iteration ? stringifyIterKind(kind).front() : 'i';
    return llvm::formatv("{0}{1}{2}{{{3}}", letter, getSpelling(type), number,
                         printSize(extent));
  }

  std::string printIter(Value iter, const LoopDomain &domain) const {
    const auto *loop = llvm::find_if(
        domain.getLoops(), [&](auto &loop) { return loop.iter == iter; });
    return printAxis(getIterKind(iter),
                     loop == domain.getLoops().end() ? ParallelType::Serial
                                                     : loop->type,
                     numbers.lookup(iter), domain.getExtent(iter));
  }

  std::string printTensor(Value tensor) const {
    auto stage = tensor.getDefiningOp<StageOp>();
    SmallVector<std::string> axes;
    char memory = 'g';
    if (stage) {
      LoopDomain domain(stage, sizes);
      size_t first = firstNumbers.lookup(stage.getResult(0));
      for (const LoopDomain::Loop &loop : domain.getLoops())
        axes.push_back(printAxis(
            loop.kind, loop.type,
            numbers.lookup_or(loop.iter, first + axes.size()), loop.extent));
      if (!getInputBehind(stage) &&
          llvm::none_of(tensor.getUsers(), llvm::IsaPred<YieldOp>))
        memory =
            stringifyMemoryType(stage.getMemory().value_or(MemoryType::Local))
                .front();
    } else {
      size_t first = firstNumbers.lookup(getOuterValue(tensor));
      for (Expr extent : sizes.getShape(tensor))
        axes.push_back(printAxis(IterKind::Iteration, ParallelType::Serial,
                                 first + axes.size(), extent));
    }
    std::string name = getTensorName(tensor);
    if (stage && tensor != stage.getResult(0))
      name += "." + std::to_string(cast<OpResult>(tensor).getResultNumber());
    std::string text = llvm::formatv("{0}_{1}_{2}[{3}]", name, memory,
                                     getSpelling(getElementTypeOrSelf(tensor)),
                                     llvm::join(axes, ", "));
    if (stage && stage.getInlineAt() > 0)
      text += " ca_pos( " + std::to_string(stage.getInlineAt()) + " )";
    return text;
  }

  static std::string printOp(TensorOpInterface op) {
    SmallVector<StringRef> words;
    if (auto map = dyn_cast<MapOp>(*op))
      for (Operation &inner : map.getBody().front().without_terminator())
        if (!isa<arith::ConstantOp>(inner))
          words.push_back(inner.getName().stripDialect());
    if (words.size() != 1)
      words = {op->getName().stripDialect()};
    if (auto reduce = dyn_cast<ReduceOp>(*op); reduce && reduce.getKind())
      words.push_back(stringifyCombiner(reduce.getKindAttr().getValue()));
    auto operands = llvm::map_range(op->getOperands(), [](Value operand) {
      return isTensor(operand) ? getTensorName(operand) : "scalar";
    });
    return llvm::join(words, "_") + "(" + llvm::join(operands, ", ") + ")";
  }

  std::string printTransform(Operation &op, const LoopDomain &domain) const {
    auto list = [&](ValueRange values) {
      return llvm::join(llvm::map_range(values,
                                        [&](Value value) {
                                          return isa<IterType>(value.getType())
                                                     ? printIter(value, domain)
                                                     : printSize(
                                                           sizes.get(value));
                                        }),
                        ", ");
    };
    std::string name = op.getName().stripDialect().str();
    name[0] = llvm::toUpper(name[0]);
    auto split = dyn_cast<SplitOp>(op);
    if (!split)
      return name + ": " + list(op.getOperands()) + " -> " +
             list(op.getResults());
    Value sized =
        split.getFactorIsOuter() ? split.getOuter() : split.getInner();
    return (split.getFactorIsOuter() ? "Outer split: " : "Split: ") +
           list(split.getSource()) + " by factor " +
           printSize(domain.getExtent(sized)) + " -> " + list(op.getResults());
  }

  const SizeAnalysis &sizes;
  DenseMap<Value, size_t> numbers, firstNumbers;

private:
  SmallVector<std::pair<std::string, std::string>> symbols;
  size_t next = 0;
};

} // namespace

std::string fuser::printTensor(Value tensor, const SizeAnalysis &sizes) {
  return Printer(sizes).printTensor(tensor);
}

std::string fuser::printSchedule(const SizeAnalysis &sizes) {
  Printer printer(sizes);
  std::string text;
  llvm::raw_string_ostream os(text);
  for (KernelOp kernel : sizes.getFunction().getOps<KernelOp>()) {
    os << "%kernel " << kernel.getName() << " {\n";
    auto printTransforms = [&](StageOp stage) {
      if (!stage || !stage.getLoops())
        return;
      LoopDomain domain(stage, sizes);
      for (Operation &op : stage.getDomain().front().without_terminator())
        os << "  " << printer.printTransform(op, domain) << "\n";
    };
    DenseMap<Value, StageOp> standIns;
    for (StageOp stage : kernel.getOps<StageOp>())
      standIns[getInputBehind(stage)] = stage;
    for (Value input :
         llvm::make_filter_range(kernel.getBody().getArguments(), isTensor)) {
      StageOp standIn = standIns.lookup(input);
      os << printer.printTensor(standIn ? standIn.getResult(0) : input) << "\n";
      printTransforms(standIn);
    }
    for (StageOp stage : kernel.getOps<StageOp>()) {
      if (getInputBehind(stage))
        continue;
      for (Value result : stage.getResults())
        os << printer.printTensor(result) << "\n";
      os << "   = " << Printer::printOp(stage.getOp()) << "\n";
      printTransforms(stage);
    }
    os << "}\n";
  }
  return text;
}

std::string fuser::drawDerivation(Value tensor, const SizeAnalysis &sizes) {
  Printer printer(sizes);
  std::string text;
  llvm::raw_string_ostream os(text);
  os << "digraph {\n  label=" << quoteLabel(printer.printTensor(tensor))
     << ";\n";
  if (auto stage = tensor.getDefiningOp<StageOp>(); stage && stage.getLoops()) {
    LoopDomain domain(stage, sizes);
    auto declare = [&](ValueRange iters) {
      for (Value iter : iters)
        os << "  i" << printer.numbers[iter]
           << " [label=" << quoteLabel(printer.printIter(iter, domain))
           << (llvm::is_contained(stage.getLoops().getIters(), iter)
                   ? ", shape=box"
                   : "")
           << "];\n";
    };
    declare(stage.getDomain().getArguments());
    for (Operation &op : stage.getDomain().front().without_terminator()) {
      declare(op.getResults());
      for (Value from : op.getOperands())
        for (Value to : op.getResults())
          if (isa<IterType>(from.getType()))
            os << "  i" << printer.numbers[from] << " -> i"
               << printer.numbers[to]
               << " [label=" << op.getName().stripDialect() << "];\n";
    }
  }
  return text + "}\n";
}

std::string fuser::drawFusion(const SizeAnalysis &sizes) {
  Printer printer(sizes);
  std::string text, edges;
  llvm::raw_string_ostream os(text);
  os << "digraph {\n  node [shape=box];\n";
  for (auto [number, kernel] :
       llvm::enumerate(sizes.getFunction().getOps<KernelOp>())) {
    os << "  subgraph cluster_" << number << " {\n    label="
       << quoteLabel((kernel.getName() + " (" +
                      kernel.getScheduler().value_or("by hand") + ")")
                         .str())
       << ";\n";
    for (StageOp stage : kernel.getOps<StageOp>()) {
      os << "    " << quoteLabel(stage.getName()) << " [label="
         << quoteLabel(printer.printTensor(stage.getResult(0)) + "\n" +
                       Printer::printOp(stage.getOp()))
         << "];\n";
      for (Value operand : stage.getOp()->getOperands())
        if (isTensor(operand))
          edges += "  " + quoteLabel(getTensorName(operand)) + " -> " +
                   quoteLabel(stage.getName()) + ";\n";
    }
    os << "  }\n";
  }
  return text + edges + "}\n";
}

namespace {

struct PrintSchedule : fuser::impl::FuserPrintScheduleBase<PrintSchedule> {
  using FuserPrintScheduleBase::FuserPrintScheduleBase;

  void runOnOperation() override {
    markAllAnalysesPreserved();
    for (auto function : getOperation().getOps<func::FuncOp>()) {
      if (!function.getBody().hasOneBlock())
        continue;
      Schedule schedule(function);
      const SizeAnalysis &sizes = schedule.getSizes();
      if (tensor.empty()) {
        llvm::outs() << (graphviz ? drawFusion(sizes) : printSchedule(sizes));
      } else if (Value value = schedule.lookUp(tensor)) {
        llvm::outs() << (graphviz ? drawDerivation(value, sizes)
                                  : printTensor(value, sizes) + "\n");
      } else {
        function.emitError("no kernel has a tensor named '") << tensor << "'";
        return signalPassFailure();
      }
    }
  }
};

} // namespace
