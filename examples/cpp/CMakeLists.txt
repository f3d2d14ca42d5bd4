cmake_minimum_required(VERSION 3.24)
project(tilery_example LANGUAGES CXX)

find_package(tilery 0.1 REQUIRED)

add_executable(linear_layer linear_layer.cpp)
target_link_libraries(linear_layer PRIVATE tilery::tilery)

# Tilery needs no toolkit. The example uses CUDA's runtime only to allocate its tensors.
find_package(CUDAToolkit QUIET)
if(CUDAToolkit_FOUND)
  target_link_libraries(linear_layer PRIVATE CUDA::cudart_static)
  target_compile_definitions(linear_layer PRIVATE HAVE_CUDA_RUNTIME)
endif()
