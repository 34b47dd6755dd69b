fuser_add_tool(fuser-test-capi
  SOURCES Inputs/builders.c Inputs/layer-norm.c
  LINK FuserCAPI MLIRCAPIIR m)
