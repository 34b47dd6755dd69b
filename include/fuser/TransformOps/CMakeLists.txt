set(LLVM_TARGET_DEFINITIONS ScheduleOps.td)
mlir_tablegen(ScheduleOps.h.inc -gen-op-decls)
mlir_tablegen(ScheduleOps.cpp.inc -gen-op-defs)
add_public_tablegen_target(FuserTransformOpsIncGen)
