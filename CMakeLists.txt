cmake_minimum_required(VERSION 3.24)
project(tilery VERSION 0.1.0 LANGUAGES CXX)

option(TILERY_TESTS "Build the C++ tests" OFF)
option(TILERY_PYTHON "Build the Python module" OFF)
option(TILERY_EXAMPLES "Build examples/rubin_fp4.cpp" ${PROJECT_IS_TOP_LEVEL})

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(TILERY_WARNINGS -Wall -Wextra -Wno-missing-field-initializers)

find_package(Threads REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.cpp)
add_library(tilery STATIC ${sources})
add_library(tilery::tilery ALIAS tilery)
target_compile_features(tilery PUBLIC cxx_std_20)
target_compile_options(tilery PRIVATE ${TILERY_WARNINGS})
set_target_properties(tilery PROPERTIES POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden)
target_include_directories(tilery
  PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>
  PRIVATE src kernels)
target_link_libraries(tilery PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
set_source_files_properties(src/runtime/selftest_gate.cpp PROPERTIES
  COMPILE_DEFINITIONS TILERY_VERSION="${PROJECT_VERSION}")
# These only list the selftest's cases, and take twice as long to compile when they are fully optimised.
file(GLOB case_lists src/trial/*_cases.cpp)
set_source_files_properties(${case_lists} PROPERTIES COMPILE_OPTIONS $<$<NOT:$<CONFIG:Debug>>:-O1>)

# The library together with its private headers, for the tests and the binding.
add_library(tilery_internal INTERFACE)
target_link_libraries(tilery_internal INTERFACE tilery)
target_include_directories(tilery_internal INTERFACE src kernels)
target_compile_options(tilery_internal INTERFACE ${TILERY_WARNINGS})

include(cmake/cuda_headers.cmake)
include(cmake/embed_kernels.cmake)
include(cmake/install.cmake)

if(TILERY_PYTHON)
  add_subdirectory(python)
endif()
if(TILERY_EXAMPLES OR TILERY_TESTS)
  add_executable(rubin_fp4 examples/rubin_fp4.cpp)
  target_link_libraries(rubin_fp4 PRIVATE tilery ${CMAKE_DL_LIBS})
  target_compile_options(rubin_fp4 PRIVATE ${TILERY_WARNINGS})
endif()
if(TILERY_TESTS)
  enable_testing()
  add_subdirectory(tests/cpp)
  add_executable(latency bench/latency.cpp)
  target_link_libraries(latency PRIVATE tilery_internal)
endif()
