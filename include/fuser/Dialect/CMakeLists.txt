set(LLVM_TARGET_DEFINITIONS FuserBase.td)
mlir_tablegen(FuserDialect.h.inc -gen-dialect-decls -dialect=fuser)
mlir_tablegen(FuserDialect.cpp.inc -gen-dialect-defs -dialect=fuser)
mlir_tablegen(FuserEnums.h.inc -gen-enum-decls)
mlir_tablegen(FuserEnums.cpp.inc -gen-enum-defs)
mlir_tablegen(FuserAttrs.h.inc -gen-attrdef-decls -attrdefs-dialect=fuser)
mlir_tablegen(FuserAttrs.cpp.inc -gen-attrdef-defs -attrdefs-dialect=fuser)
mlir_tablegen(FuserTypes.h.inc -gen-typedef-decls -typedefs-dialect=fuser)
mlir_tablegen(FuserTypes.cpp.inc -gen-typedef-defs -typedefs-dialect=fuser)

set(LLVM_TARGET_DEFINITIONS FuserInterfaces.td)
mlir_tablegen(FuserInterfaces.h.inc -gen-op-interface-decls)
mlir_tablegen(FuserInterfaces.cpp.inc -gen-op-interface-defs)

foreach(ops FuserOps FuserOrderOps FuserScheduleOps FuserKernelOps FuserRowOps
            FuserForeignOps FuserIndexOps FuserLoopOps FuserPieceOps
            FuserSearchOps FuserSoftmaxOps)
  set(LLVM_TARGET_DEFINITIONS ${ops}.td)
  mlir_tablegen(${ops}.h.inc -gen-op-decls)
  mlir_tablegen(${ops}.cpp.inc -gen-op-defs)
endforeach()

add_public_tablegen_target(FuserDialectIncGen)
