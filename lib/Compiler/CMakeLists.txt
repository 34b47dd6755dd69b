configure_file(Libdevice.cpp.in Libdevice.cpp @ONLY)
set_source_files_properties(${CMAKE_CURRENT_BINARY_DIR}/Libdevice.cpp
  PROPERTIES OBJECT_DEPENDS ${FUSER_LIBDEVICE})

fuser_add_library(FuserCompiler
  SOURCES Assertions.cpp
          DependentLaunch.cpp EarlyLoads.cpp EmitPTX.cpp Files.cpp Instruments.cpp KnownPasses.cpp
          LostCarries.cpp MarkBatchInvariant.cpp
          NVPTX.cpp OwnedModule.cpp PassContext.cpp Pipeline.cpp Registration.cpp
          RunPasses.cpp SetDevice.cpp StreamedLoads.cpp
          LinalgRegistration.cpp ${CMAKE_CURRENT_BINARY_DIR}/Libdevice.cpp
  DEPENDS FuserCompilerPassIncGen
  LINK FuserConversionReductions FuserConversionSort FuserDialect FuserExport
       FuserGPUToNVVM FuserToGPU FuserToLoops FuserSchedule FuserTransforms
       FuserConversionFuserToLinalg FuserConversionLinalgToFuser
       FuserExternalModels FuserOutline MLIRFuncInlinerExtension
       MLIRComplexDialect MLIRShapeDialect
       MLIRFuncDialect MLIRGPUToLLVMIRTranslation MLIRLLVMToLLVMIRTranslation
       MLIRNVVMToLLVMIRTranslation MLIRTransforms
  LLVM_COMPONENTS BitReader BitWriter Linker NVPTXCodeGen NVPTXDesc NVPTXInfo
                  Passes TransformUtils)
