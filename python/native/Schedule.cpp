// The schedule primitives, on tensors that Python knows by name.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#include "Bindings.h"
#include "Errors.h"

#include "fuser/Analysis/Reads.h"
#include "fuser/Builders/DataType.h"
#include "fuser/Compiler/OwnedModule.h"
#include "fuser/Compiler/Pipeline.h"
#include "fuser/Runtime/Error.h"
#include "fuser/Schedule/Passes.h"
#include "fuser/Schedule/Print.h"
#include "fuser/Schedule/Scheduler.h"
#include "fuser/Schedule/StandIns.h"
#include "fuser/Transforms/Passes.h"
#include "mlir/Pass/PassManager.h"
#include "llvm/ADT/StringSet.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

namespace nb = nanobind;
using namespace mlir;
using namespace mlir::fuser;
using namespace mlir::fuser::python;

namespace {

/// The arguments of `Schedule::lookUp`. Unlike a `Value`, it cannot dangle.
using Name = std::tuple<std::string, unsigned, std::optional<unsigned>>;
using Names = std::vector<Name>;
using Parameters = std::map<std::string, int64_t>;

/// A function whose kernels are being scheduled.
class Draft {
public:
  /// With `whole`, one kernel takes all that it can.
  Draft(const std::string &source, bool whole) {
    require(module.parse(source, "<schedule>"));
    auto function = *module.get().getOps<func::FuncOp>().begin();
    wasScheduled = !function.getOps<KernelOp>().empty();
    for (Value argument : function.getArguments())
      defined.insert(getTensorName(argument));
    for (Operation &op : function.front())
      if (op.getNumResults())
        defined.insert(getTensorName(op.getResult(0)));
    check(llvm::handleErrors(
        runPasses(module.get(),
                  [&](OpPassManager &pm) {
                    if (!whole)
                      pm.addPass(createFuserRelaxPrecision());
                    pm.addPass(createFuserLegalizeTopk());
                    if (!whole) {
                      pm.addPass(createFuserOnlineSoftmax());
                      pm.addPass(createFuserSplitReductions());
                    }
                    pm.addPass(createFuserSegment({whole}));
                  }),
        [&](const PassFailure &failure) {
          return makeCompileError(module.takeDiagnostics() + "\n" +
                                  failure.message());
        }));
    schedule = std::make_unique<Schedule>(
        *module.get().getOps<func::FuncOp>().begin());
    setLocation("<schedule>", 0);
  }

  Schedule *operator->() { return schedule.get(); }
  const SizeAnalysis &getSizes() { return schedule->getSizes(); }

  void setLocation(const std::string &file, unsigned line) {
    loc = FileLineColLoc::get(module.getContext(), file, line, 0);
    schedule->setLocation(loc);
  }

  void require(LogicalResult result) {
    if (failed(result))
      throwError(makeError(ErrorKind::Schedule, module.takeDiagnostics()));
  }
  std::string requireStage(FailureOr<StageOp> stage) {
    require(stage);
    return stage.value_or(StageOp()).getName().str();
  }
  Expr parseSize(StringRef text) {
    FailureOr<Expr> size = schedule->parseSize(text);
    require(size);
    return size.value_or(Expr());
  }

  Value getTensor(const Name &name) {
    const auto &[text, result, kernel] = name;
    Value tensor = schedule->lookUp(text, result, kernel);
    if (!tensor)
      refuse("no kernel has a tensor " + Twine(text) +
                 (result ? "." + std::to_string(result) : ""),
             "sched.user_schedule_ir() shows the tensors that there are");
    return tensor;
  }

  StageOp getStage(const Name &name) {
    auto stage = getTensor(name).getDefiningOp<StageOp>();
    if (!stage)
      refuse(std::get<0>(name) + " is an input, which no kernel computes",
             "schedule the copy of it that cache_after makes");
    return stage;
  }

  /// While the result lives, the inputs have loops, as other tensors do.
  StandIns::Scope showInputs() { return {standIns, schedule->getFunction()}; }

  /// A selection may name inputs, also where they have nothing to change.
  void withSelection(const Names &names,
                     function_ref<LogicalResult(ArrayRef<StageOp>)> apply) {
    SmallVector<StageOp> stages;
    for (const Name &name : names)
      if (auto stage = getTensor(name).getDefiningOp<StageOp>())
        stages.push_back(stage);
    if (names.empty() || !stages.empty())
      require(apply(stages));
  }

  nb::list listTensors();
  void assume(const std::string &size, int64_t min, int64_t max,
              int64_t factor);
  std::string getObjection(const std::string &scheduler, size_t kernel);
  Parameters getHeuristics(const std::string &scheduler, size_t kernel);
  void apply(const std::string &scheduler, size_t kernel,
             const Parameters &parameters);
  std::vector<std::string> recordAutomatic();
  std::string finish();

  /// The names that the source has, and whether it has kernels.
  llvm::StringSet<> defined;
  bool wasScheduled = false;

private:
  void refuse(const Twine &message, const Twine &note) {
    emitError(loc, message).attachNote() << note;
    require(failure());
  }
  KernelOp getKernel(size_t number);
  const Scheduler &getWilling(const std::string &scheduler, size_t kernel);

  OwnedModule module;
  std::unique_ptr<Schedule> schedule;
  StandIns standIns;
  LocationAttr loc;
};

} // namespace

/// Python passes only the names that its own enums have.
template <typename Enum>
static Enum parseEnum(const std::string &name) {
  if (std::optional<Enum> value = fuser::symbolizeEnum<Enum>(name))
    return *value;
  throw nb::value_error(name.c_str());
}

nb::list Draft::listTensors() {
  nb::list tensors;
  auto add = [&](Value tensor, unsigned result, bool reduces) {
    auto type = cast<ShapedType>(tensor.getType());
    tensors.append(nb::make_tuple(
        toPython(getTensorName(tensor)), result,
        getName(*build::getDataType(type.getElementType())).str(),
        type.getShape().vec(), reduces));
  };
  func::FuncOp function = schedule->getFunction();
  for (Value argument : function.getArguments())
    if (isTensor(argument) && schedule->lookUp(getTensorName(argument)))
      add(argument, 0, false);
  function.walk([&](StageOp stage) {
    for (OpResult result : stage.getResults())
      add(result, result.getResultNumber(),
          isa<ReductionOpInterface>(*stage.getOp()));
  });
  return tensors;
}

void Draft::assume(const std::string &size, int64_t min, int64_t max,
                   int64_t factor) {
  if (failed(
          schedule->getBucket().assume(parseSize(size), {{min, max}, factor})))
    refuse("these inputs break the assumption about " + Twine(size),
           "the schedule was written for other sizes; change it, or pass "
           "override_user_schedule=True");
}

KernelOp Draft::getKernel(size_t number) {
  auto kernels = llvm::to_vector(schedule->getFunction().getOps<KernelOp>());
  if (number >= kernels.size())
    refuse("there is no kernel " + Twine(number),
           "the fusion has " + Twine(kernels.size()) + ", numbered from 0");
  return kernels[number];
}

std::string Draft::getObjection(const std::string &scheduler, size_t kernel) {
  const Scheduler *found = lookUpScheduler(scheduler);
  if (!found)
    return "Fuser has no such scheduler";
  if (!isUnscheduled(getKernel(kernel)))
    return "it already has a schedule";
  // A question leaves no guard behind.
  Bucket scratch(getSizes());
  return found->getObjection({getKernel(kernel), getSizes()}, scratch);
}

const Scheduler &Draft::getWilling(const std::string &scheduler,
                                   size_t kernel) {
  if (std::string why = getObjection(scheduler, kernel); !why.empty())
    refuse("the " + Twine(scheduler) +
               " scheduler does not take this kernel: " + why,
           "sched.find_compatible_schedulers() lists those that do");
  return *lookUpScheduler(scheduler);
}

Parameters Draft::getHeuristics(const std::string &scheduler, size_t kernel) {
  const Scheduler &willing = getWilling(scheduler, kernel);
  Fusion fusion(getKernel(kernel), getSizes());
  Heuristics heuristics =
      willing.getHeuristics(fusion, schedule->getBucket(),
                            DeviceAttr::lookup(schedule->getFunction()));
  Parameters parameters;
  for (Heuristics::Parameter parameter : willing.getParameters(fusion))
    parameters[Heuristics::getName(parameter).str()] = heuristics.*parameter;
  return parameters;
}

void Draft::apply(const std::string &scheduler, size_t kernel,
                  const Parameters &parameters) {
  const Scheduler &willing = getWilling(scheduler, kernel);
  Heuristics heuristics;
  for (const auto &[name, value] : parameters)
    if (Heuristics::Parameter parameter = Heuristics::lookUp(name))
      heuristics.*parameter = value;
  require(applyScheduler(*schedule, getKernel(kernel), willing, heuristics));
}

std::vector<std::string> Draft::recordAutomatic() {
  std::vector<std::string> lines;
  schedule->record(&lines);
  LogicalResult result = autoSchedule(*schedule);
  schedule->record(nullptr);
  require(result);
  return lines;
}

std::string Draft::finish() {
  // A kernel that no scheduler takes keeps its plain serial loops.
  for (KernelOp kernel : schedule->getFunction().getOps<KernelOp>()) {
    Fusion fusion(kernel, getSizes());
    Bucket scratch(getSizes());
    if (std::string objection; isUnscheduled(kernel) &&
                               fusion.has(IterKind::Ordered) &&
                               !findScheduler(fusion, scratch, objection))
      kernel.setScheduler("serial");
  }
  schedule->commitGuards();
  require(autoSchedule(*schedule));
  require(schedule->verify());
  // Without the examples, all the inputs of a bucket give the same text, and so
  // share their compiled kernels.
  func::FuncOp function = schedule->getFunction();
  for (unsigned argument : llvm::seq(function.getNumArguments()))
    function.removeArgAttr(argument, FuserDialect::kExample);
  return printModule(function, /*withLocations=*/true);
}

static void bindLoopPrimitives(nb::class_<Draft> &draft) {
  draft
      .def("split",
           [](Draft &d, const Name &name, int64_t axis,
              const std::string &factor, bool isInner) {
             auto inputs = d.showInputs();
             d.require(d->split(d.getStage(name), axis, d.parseSize(factor),
                                isInner));
           })
      .def("merge",
           [](Draft &d, const Name &name, int64_t axis) {
             auto inputs = d.showInputs();
             d.require(d->merge(d.getStage(name), axis));
           })
      .def("reorder",
           [](Draft &d, const Name &name,
              const std::vector<std::pair<int64_t, int64_t>> &moves) {
             auto inputs = d.showInputs();
             d.require(d->reorder(d.getStage(name), moves));
           })
      .def("parallelize",
           [](Draft &d, const Name &name, int64_t axis,
              const std::string &type) {
             auto inputs = d.showInputs();
             d.require(d->parallelize(d.getStage(name), axis,
                                      parseEnum<ParallelType>(type)));
           })
      .def("align", [](Draft &d, const Name &name, int64_t axis, int64_t row,
                       int64_t multiple) {
        auto inputs = d.showInputs();
        d.require(d->align(d.getStage(name), axis, row, multiple));
      });
}

static void bindStagePrimitives(nb::class_<Draft> &draft) {
  draft
      .def("rfactor",
           [](Draft &d, const Name &name, const std::vector<int64_t> &axes) {
             return d.requireStage(d->rfactor(d.getStage(name), axes));
           })
      .def("cache_after",
           [](Draft &d, const Name &name) {
             return d.requireStage(d->cacheAfter(d.getTensor(name)));
           })
      .def("cache_before",
           [](Draft &d, const Name &name) {
             return d.requireStage(d->cacheBefore(d.getStage(name)));
           })
      .def("cache_fork",
           [](Draft &d, const Name &name) {
             return d.requireStage(d->cacheFork(d.getTensor(name)));
           })
      .def("set_memory_type",
           [](Draft &d, const Name &name, const std::string &type) {
             d.require(d->setMemoryType(d.getStage(name),
                                        parseEnum<MemoryType>(type)));
           })
      .def("swizzle",
           [](Draft &d, const Name &name, int64_t period) {
             d.require(d->swizzle(d.getStage(name), period));
           })
      .def("sort_with",
           [](Draft &d, const Name &name, const std::string &algorithm) {
             d.require(d->sortWith(d.getStage(name),
                                   parseEnum<SortAlgorithm>(algorithm)));
           })
      .def("configure_kernel",
           [](Draft &d, const Name &name, const std::string &scheduler,
              int64_t minBlocks) {
             d->configureKernel(d.getStage(name), scheduler, minBlocks);
           });
}

static void bindPropagation(nb::class_<Draft> &draft) {
  draft
      .def("transform_like",
           [](Draft &d, const Name &name, const Names &selected) {
             auto inputs = d.showInputs();
             d.withSelection(selected, [&](ArrayRef<StageOp> stages) {
               return d->transformLike(d.getStage(name), stages);
             });
           })
      .def("parallelize_like",
           [](Draft &d, const Name &name, int64_t count, const Names &selected,
              const std::vector<std::string> &types) {
             auto inputs = d.showInputs();
             d.withSelection(selected, [&](ArrayRef<StageOp> stages) {
               return d->parallelizeLike(
                   d.getStage(name), count, stages,
                   llvm::map_to_vector(types, parseEnum<ParallelType>));
             });
           })
      .def("inline_most",
           [](Draft &d, const Names &selected) {
             d.withSelection(selected, [&](ArrayRef<StageOp> stages) {
               return d->inlineMost(stages);
             });
           })
      .def("inline_at",
           [](Draft &d, const Name &name, int64_t position, bool bestEffort,
              const Names &selected) {
             d.withSelection(selected, [&](ArrayRef<StageOp> stages) {
               return d->inlineAt(d.getStage(name), position, bestEffort,
                                  stages);
             });
           })
      .def("compute_at", [](Draft &d, const Name &producer,
                            const Name &consumer, int64_t position) {
        d.require(
            d->computeAt(d.getStage(producer), d.getStage(consumer), position));
      });
}

void python::bindSchedule(nb::module_ &module) {
  nb::class_<Draft> draft(module, "Draft");
  draft.def(nb::init<const std::string &, bool>())
      .def_ro("was_scheduled", &Draft::wasScheduled)
      .def("is_defined",
           [](Draft &d, const std::string &name) {
             return d.defined.contains(name);
           })
      .def("set_location", &Draft::setLocation)
      .def("tensors", &Draft::listTensors)
      .def("find", [](Draft &d, const Name &name) { d.getTensor(name); })
      .def("assume", &Draft::assume)
      .def("commit_guards", [](Draft &d) { d->commitGuards(); })
      .def("objection", &Draft::getObjection)
      .def("heuristics", &Draft::getHeuristics)
      .def("apply", &Draft::apply)
      .def("record_automatic", &Draft::recordAutomatic)
      .def("finish", &Draft::finish)
      .def("print_tensor",
           [](Draft &d, const Name &name) {
             auto inputs = d.showInputs();
             return toPython(printTensor(d.getTensor(name), d.getSizes()));
           })
      .def("print_schedule",
           [](Draft &d) {
             auto inputs = d.showInputs();
             return toPython(printSchedule(d.getSizes()));
           })
      .def("draw_tensor",
           [](Draft &d, const Name &name) {
             auto inputs = d.showInputs();
             return toPython(drawDerivation(d.getTensor(name), d.getSizes()));
           })
      .def("draw_fusion",
           [](Draft &d) { return toPython(drawFusion(d.getSizes())); });
  bindLoopPrimitives(draft);
  bindStagePrimitives(draft);
  bindPropagation(draft);
}
