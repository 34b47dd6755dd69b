add_subdirectory(Device)
add_subdirectory(Execution)
add_subdirectory(Cache)

# Finds or compiles the variant of a program that suits a call.
fuser_add_library(FuserRuntime
  SOURCES
    Compilation.cpp Fork.cpp Interrupt.cpp Parallel.cpp PlanTranslation.cpp
    Program.cpp ProgramCache.cpp Report.cpp ScalarTranslation.cpp Signature.cpp
  LINK
    FuserCache FuserCompiler FuserDialect FuserExecution
    MLIRArithDialect MLIRAsmParser MLIRBytecodeWriter MLIRControlFlowDialect
    MLIRFuncDialect
    MLIRGPUDialect MLIRMathDialect MLIRMemRefDialect MLIRParser
)

add_subdirectory(Autotune)
