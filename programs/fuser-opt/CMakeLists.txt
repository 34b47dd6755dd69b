fuser_add_tool(fuser-opt
  SOURCES fuser-opt.cpp
  LINK FuserCompiler FuserTransformOps MLIROptLib MLIRTransforms)
