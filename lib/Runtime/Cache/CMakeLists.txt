# Keeps compiled variants and the autotuner's winners between processes.
fuser_add_library(FuserCache
  SOURCES BuildId.cpp DiskCache.cpp Tunings.cpp
  LINK FuserDevice)
