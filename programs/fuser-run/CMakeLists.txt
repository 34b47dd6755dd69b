find_package(LibArchive REQUIRED)

fuser_add_tool(fuser-run
  SOURCES
    Execution.cpp HostTensor.cpp Inputs.cpp Npy.cpp Npz.cpp Outputs.cpp
    Safetensors.cpp fuser-run.cpp
  LINK FuserAutotune FuserSimulator LibArchive::LibArchive
)
