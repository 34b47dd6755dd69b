set(LLVM_TARGET_DEFINITIONS Passes.td)
mlir_tablegen(Passes.h.inc -gen-pass-decls -name FuserReductions)
add_public_tablegen_target(FuserReductionsPassIncGen)
