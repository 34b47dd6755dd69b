find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --include_dir
  OUTPUT_VARIABLE nanobind_include OUTPUT_STRIP_TRAILING_WHITESPACE
  COMMAND_ERROR_IS_FATAL ANY)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)

# In nanobind's split mode the bindings use only the stable ABI, so one build
# serves every Python from 3.11 on. They are compiled once and linked twice.
add_library(FuserPythonObjects OBJECT ${sources})
target_compile_definitions(FuserPythonObjects PRIVATE
  Py_LIMITED_API=0x030B0000 NB_BACKEND_MODULE=fuser._private.nanobind_loader)
target_include_directories(FuserPythonObjects SYSTEM PRIVATE
  ${Python_INCLUDE_DIRS} ${nanobind_include})
fuser_set_compile_options(FuserPythonObjects EXCEPTIONS)
target_link_libraries(FuserPythonObjects PUBLIC FuserAutotune FuserBuilders FuserSimulator)

# Only the entry points are visible: Triton and JAX load LLVMs of their own into
# the same process.
function(fuser_add_python_module name folder)
  add_library(${name} MODULE ${ARGN} $<TARGET_OBJECTS:FuserPythonObjects>)
  set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
  set_target_properties(${name} PROPERTIES
    PREFIX "" OUTPUT_NAME _native SUFFIX .abi3.so LINK_DEPENDS ${exports}
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${folder})
  target_link_options(${name} PRIVATE
    LINKER:--version-script=${exports} LINKER:--gc-sections)
endfunction()

# For development: quick to link, and needs the system's MLIR.
fuser_add_python_module(_native python)
target_link_libraries(_native PRIVATE FuserAutotune FuserBuilders FuserSimulator)

if(FUSER_BUILD_TOOLS)
  add_subdirectory(wheel)
endif()
