fuser_add_library(FuserBuilders
  SOURCES Bits.cpp Casts.cpp Complex.cpp Composites.cpp DataType.cpp
          Definition.cpp Element.cpp Elementwise.cpp Formulas.cpp
          FusionBuilder.cpp Indexing.cpp Matrices.cpp Order.cpp Random.cpp
          Reductions.cpp Shapes.cpp Sizes.cpp Table.cpp Targets.cpp Updates.cpp
          Views.cpp
  LINK FuserDialect MLIRFuncDialect)
