add_subdirectory(Device)
add_subdirectory(Execution)
add_subdirectory(Cache)

# Finds or compiles the variant of a program that suits a call.
fuser_add_library(FuserRuntime
  SOURCES
    Interpreter.cpp KernelFile.cpp Model.cpp ResultShapes.cpp SavedVariants.cpp
    Compilation.cpp Fork.cpp Interrupt.cpp Parallel.cpp PlanTranslation.cpp
    Program.cpp ProgramCache.cpp Report.cpp ScalarTranslation.cpp Signature.cpp
  LINK
    FuserAnalysis FuserCache FuserCompiler FuserDialect FuserExecution
    MLIRArithDialect MLIRAsmParser MLIRBytecodeWriter MLIRControlFlowDialect
    MLIRFuncDialect MLIRGPUDialect MLIRMathDialect MLIRMemRefDialect MLIRParser
    MLIRSCFToControlFlow
)

# A kernel file holds plans as bytes, which only the same sources can read.
file(GLOB plan_sources Execution/Plan*)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${plan_sources})
set(plan_hash "")
foreach(source ${plan_sources})
  file(READ ${source} text)
  string(SHA1 plan_hash "${plan_hash}${text}")
endforeach()
string(SUBSTRING ${plan_hash} 0 8 plan_hash)
set_source_files_properties(KernelFile.cpp PROPERTIES COMPILE_DEFINITIONS
  "FUSER_VERSION=\"${PROJECT_VERSION}\";FUSER_PLAN_HASH=\"${plan_hash}\"")

add_subdirectory(Autotune)
