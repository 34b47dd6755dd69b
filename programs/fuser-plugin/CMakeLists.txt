# A plugin must share its MLIR with the program that loads it.
if(NOT TARGET MLIR)
  return()
endif()

add_library(FuserPlugin MODULE Plugin.cpp)
set_target_properties(FuserPlugin PROPERTIES PREFIX "")
target_compile_definitions(FuserPlugin PRIVATE FUSER_VERSION="${PROJECT_VERSION}")
fuser_set_compile_options(FuserPlugin)
fuser_link_libraries(FuserPlugin LINK FuserCompiler FuserTransformOps)
install(TARGETS FuserPlugin DESTINATION ${CMAKE_INSTALL_LIBDIR})
