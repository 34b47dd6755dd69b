// Lets a function's inputs take loop transforms, as they do in nvFuser.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

#ifndef FUSER_SCHEDULE_STANDINS_H
#define FUSER_SCHEDULE_STANDINS_H

#include "fuser/Dialect/FuserScheduleOps.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::fuser {

/// No kernel computes an input, so its loops only show in print, and serve as a
/// model for other tensors. They belong to a stand-in: a copy of the input that
/// has its name, and that nothing reads. The stand-ins are in their kernels
/// only while a `Scope` lives, so no analysis or lowering ever meets one.
class StandIns {
public:
  class Scope {
  public:
    Scope(StandIns &owner, func::FuncOp function);
    Scope(const Scope &) = delete;
    ~Scope();

  private:
    StandIns &owner;
  };

private:
  /// For each kernel's input that is an argument of the function.
  DenseMap<Value, OwningOpRef<StageOp>> stages;
};

/// The input that a stage stands in for, or null for any other stage.
Value getInputBehind(StageOp stage);

} // namespace mlir::fuser

#endif // FUSER_SCHEDULE_STANDINS_H
