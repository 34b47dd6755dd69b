fuser_add_library(FuserSupport
  SOURCES Expr.cpp ExprDivision.cpp ExprRange.cpp Layout.cpp
  LINK MLIRSupport)
