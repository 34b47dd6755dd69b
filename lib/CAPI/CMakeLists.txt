# The dialect stands alone, so that a host's bindings need nothing else.
fuser_add_library(FuserCAPIDialect SOURCES Dialect.cpp LINK FuserDialect)

fuser_add_library(FuserCAPI
  SOURCES Builders.cpp Compiler.cpp Error.cpp Runtime.cpp
  LINK FuserBuilders FuserCAPIDialect FuserCompiler FuserRuntime FuserSimulator)
