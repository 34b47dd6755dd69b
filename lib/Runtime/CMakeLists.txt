add_subdirectory(Device)

fuser_add_library(FuserRuntime
  SOURCES
    Argument.cpp Autotune.cpp BuildId.cpp Call.cpp CallBinding.cpp
    Compilation.cpp DiskCache.cpp Executor.cpp Fork.cpp Interrupt.cpp
    Overlap.cpp Parallel.cpp PlanEncoding.cpp PlanEvaluation.cpp
    PlanTranslation.cpp Program.cpp ProgramCache.cpp Report.cpp
    ScalarTranslation.cpp Signature.cpp TestBench.cpp Tunings.cpp Variant.cpp
  LINK
    FuserCompiler FuserDevice FuserDialect FuserSupport
    MLIRArithDialect MLIRAsmParser MLIRBytecodeWriter MLIRFuncDialect
    MLIRGPUDialect MLIRMathDialect MLIRMemRefDialect MLIRParser
  LLVM_COMPONENTS Support
)
