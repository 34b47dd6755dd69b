# The simulator does not use MLIR, so MLIR's precompiled headers only slow it down.
set(FUSER_PCH_DIR "")

fuser_add_library(FuserSimulator
  SOURCES
    AsyncIntrinsics.cpp
    Builder.cpp
    ControlFlow.cpp
    Decoder.cpp
    Execute.cpp
    Faults.cpp
    HappensBefore.cpp
    InlinePtx.cpp
    Intrinsics.cpp
    Machine.cpp
    Memory.cpp
    Operations.cpp
    Prepare.cpp
    RaceDetector.cpp
    RegisterAllocation.cpp
    Reports.cpp
    Simulator.cpp
    Synchronize.cpp
    TensorCores.cpp
  LINK FuserDevice
  LLVM_COMPONENTS Analysis BitReader Core TransformUtils
)

# The interpreter is worth optimizing in any build. It views one register under
# several types, and must round each operation on its own.
set_source_files_properties(
  Execute.cpp Memory.cpp Operations.cpp RaceDetector.cpp Synchronize.cpp
  PROPERTIES
    COMPILE_OPTIONS "-O2;-fno-strict-aliasing;-ffp-contract=off;-fno-math-errno"
)
