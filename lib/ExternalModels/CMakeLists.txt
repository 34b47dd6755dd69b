fuser_add_library(FuserExternalModels
  SOURCES Bufferization.cpp Effects.cpp Inlining.cpp Shapes.cpp
  LINK FuserConversionFuserToLinalg FuserDialect MLIRAffineDialect
       MLIRBufferizationTransforms MLIRTransformUtils MLIRValueBoundsOpInterface)
