fuser_add_tool(fuser-lsp-server
  SOURCES fuser-lsp-server.cpp
  LINK FuserCompiler FuserTransformOps MLIRLspServerLib)
