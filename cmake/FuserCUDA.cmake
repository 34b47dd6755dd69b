# Finds the CUDA toolkit's files, in a toolkit or in NVIDIA's Python packages.
# Nothing links against CUDA.

set(FUSER_CUDA_HINTS
  ${CUDAToolkit_ROOT} $ENV{CUDA_HOME} $ENV{CUDA_PATH} /usr/local/cuda)
if(Python_EXECUTABLE)
  execute_process(
    COMMAND ${Python_EXECUTABLE} -c
      "import nvidia; print(*(p + '/cu13' for p in nvidia.__path__), sep=';')"
    OUTPUT_VARIABLE packages OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  list(APPEND FUSER_CUDA_HINTS ${packages})
endif()

find_file(FUSER_LIBDEVICE libdevice.10.bc
  HINTS ${FUSER_CUDA_HINTS} PATH_SUFFIXES nvvm/libdevice
  DOC "NVIDIA's bitcode library of maths functions")
if(NOT FUSER_LIBDEVICE)
  message(FATAL_ERROR
    "libdevice.10.bc was not found. Install the CUDA toolkit and set "
    "CUDA_HOME, or run `pip install nvidia-nvvm` and set FUSER_LIBDEVICE to "
    "the file.")
endif()
