// The passes that form kernels and schedule them.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_SCHEDULE_PASSES_TD
#define FUSER_SCHEDULE_PASSES_TD

include "mlir/Pass/PassBase.td"

class Fuser_SchedulePass<string name> : Pass<name, "::mlir::ModuleOp"> {
  let dependentDialects = ["::mlir::fuser::FuserDialect"];
}

def FuserSplitReductions : Fuser_SchedulePass<"fuser-split-reductions"> {
  let summary = "Reduce in two steps what lies in short runs";
  let description = [{
    Where only a few consecutive elements in memory belong to one result, as in
    a channels-last group norm, the other reduced axes go first. That step reads
    whole cache lines, and a second one reduces the runs. Odd columns and odd
    planes are reduced in two steps too, so that vectors are aligned.
  }];
}

def FuserSegment : Fuser_SchedulePass<"fuser-segment"> {
  let summary = "Group the ops on tensors into kernels";
  let description = [{
    Each reduction and each result joins the latest kernel that it can, which is
    one that some tuned scheduler still accepts, unless the cost model finds two
    kernels cheaper. Pointwise and shape ops are recomputed in every kernel that
    needs them, unless storing them is cheaper. A kernel may also get others
    around it that transpose its tensors. A result that is only a view stays
    outside, and launches nothing.

    The pass also guards the arguments' layouts, and which extents are zero.
  }];
  let options = [
    Option<"whole", "whole", "bool", "false",
           "Make one kernel of everything, for a schedule written by hand">
  ];
}

def FuserAutoSchedule : Fuser_SchedulePass<"fuser-auto-schedule"> {
  let summary = "Schedule each kernel that has no schedule yet";
  let description = [{
    The schedulers that accept a kernel propose parameters, and guard what they
    assumed. The cheapest candidate is applied with schedule primitives. A kernel
    that has none is cut. A function's `fuser.heuristics` overrides parameters by
    name.
  }];
}

def FuserUpdateInPlace : Fuser_SchedulePass<"fuser-update-in-place"> {
  let summary = "Let scheduled kernels write straight over their arguments";
  let description = [{
    An update beside a reduction goes to a temporary at first, and a last kernel
    copies it. This removes that kernel wherever the schedule shows that each
    element is read only by the thread that then overwrites it.
  }];
}

def FuserPrintSchedule : Fuser_SchedulePass<"fuser-print-schedule"> {
  let summary = "Print the schedules in nvFuser's notation, or as a graph";
  let options = [
    Option<"tensor", "tensor", "std::string", "", "Print only this tensor">,
    Option<"graphviz", "graphviz", "bool", "false", "Print a Graphviz graph">
  ];
}

#endif // FUSER_SCHEDULE_PASSES_TD
