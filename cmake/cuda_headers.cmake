# Finds cuda.h, the only CUDA file that the build needs. -DTILERY_CUDA_INCLUDE_DIR=<folder> skips the search.

# pip's build isolation puts the build requirements on sys.path, not in the interpreter's own site-packages.
find_package(Python QUIET COMPONENTS Interpreter)
set(python_path)
if(Python_Interpreter_FOUND)
  execute_process(COMMAND "${Python_EXECUTABLE}" -c "import sys; print(';'.join(filter(None, sys.path)), end='')"
    OUTPUT_VARIABLE python_path)
endif()

# Not cached, because an isolated environment is gone by the next build.
find_path(TILERY_CUDA_INCLUDE_DIR cuda.h NO_CACHE NO_DEFAULT_PATH
  PATHS ${python_path} ENV CUDA_HOME ENV CUDA_PATH /usr/local/cuda
  PATH_SUFFIXES nvidia/cu13/include nvidia/cuda_runtime/include include)
if(NOT TILERY_CUDA_INCLUDE_DIR)
  message(FATAL_ERROR
    "Tilery needs cuda.h, 12.0 or later. It is not among the packages of Python (${Python_EXECUTABLE}), nor under "
    "CUDA_HOME, CUDA_PATH or /usr/local/cuda. Run `pip install nvidia-cuda-runtime`, or set CUDA_HOME to a toolkit.")
endif()
message(STATUS "Using cuda.h from ${TILERY_CUDA_INCLUDE_DIR}")

target_include_directories(tilery SYSTEM PRIVATE "${TILERY_CUDA_INCLUDE_DIR}")
