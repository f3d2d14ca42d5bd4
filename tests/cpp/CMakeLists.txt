include(${PROJECT_SOURCE_DIR}/cmake/googletest.cmake)
include(GoogleTest)

# The time of a test is spent in the library, and optimising the test itself takes longer than it saves.
add_compile_options($<$<NOT:$<CONFIG:Debug>>:-Og>)

add_library(catalogue_checks STATIC catalogue/flaws.cpp catalogue/wide_cover.cpp)
target_include_directories(catalogue_checks PUBLIC .)
target_link_libraries(catalogue_checks PUBLIC tilery_internal)
add_executable(compile_catalogue catalogue/main.cpp)
target_link_libraries(compile_catalogue PRIVATE catalogue_checks)

# Those that compile the cover start first, and leave its PTX for the emulator.
set(plan_properties PROPERTIES COST 1000)

# One program for each folder, named after the part of src/ that it tests.
foreach(part core emulator ops plan reference runtime trial)
  file(GLOB sources CONFIGURE_DEPENDS ${part}/*_test.cpp)
  if(sources)
    add_executable(${part}_tests ${sources})
    target_compile_definitions(${part}_tests PRIVATE GOLDEN_TUNING="${PROJECT_SOURCE_DIR}/tests/data/tuning_v1.txt"
      GOLDEN_8_BIT_TUNING="${PROJECT_SOURCE_DIR}/tests/data/tuning_v1_8_bit.txt"
      GOLDEN_DECODED_TUNING="${PROJECT_SOURCE_DIR}/tests/data/tuning_v1_decoded.txt")
    target_link_libraries(${part}_tests PRIVATE catalogue_checks GTest::gmock GTest::gtest_main)
    if(part STREQUAL core)
      target_precompile_headers(core_tests PRIVATE <gmock/gmock.h> <array> <cmath> <filesystem> <span>)
    else()
      target_precompile_headers(${part}_tests REUSE_FROM core_tests)
    endif()
    gtest_discover_tests(${part}_tests DISCOVERY_MODE PRE_TEST ${${part}_properties})
  endif()
endforeach()

target_compile_definitions(emulator_tests PRIVATE H100_HASHES="${CMAKE_CURRENT_SOURCE_DIR}/emulator/h100_hashes.txt")
set_source_files_properties(plan/portable_test.cpp PROPERTIES
  COMPILE_DEFINITIONS SUPPORT_PAGE="${PROJECT_SOURCE_DIR}/docs/support.md")
include(runtime/runtime.cmake)

add_test(NAME CompileCatalogue.Samples COMMAND compile_catalogue --target sm_120a --filter sm120 --sample 1)
add_test(NAME CompileCatalogue.Refuses COMMAND compile_catalogue --shard 3/2)
set_tests_properties(CompileCatalogue.Refuses PROPERTIES PASS_REGULAR_EXPRESSION "^error: --shard needs .*Usage: ")

# The second finds its kernels in the cache.
add_test(NAME RubinExample.DefaultSizes COMMAND rubin_fp4)
add_test(NAME RubinExample.RaggedSizes COMMAND rubin_fp4 301 277 601)
set_tests_properties(RubinExample.RaggedSizes PROPERTIES DEPENDS RubinExample.DefaultSizes)
set_tests_properties(RubinExample.DefaultSizes RubinExample.RaggedSizes PROPERTIES
  PASS_REGULAR_EXPRESSION "\n24 passed, 0 failed\n$")
foreach(sizes "0" "8,8x" "8,8,1048577" "8,8,8,8")
  string(REPLACE "," ";" arguments ${sizes})
  add_test(NAME RubinExample.Refuses/${sizes} COMMAND rubin_fp4 ${arguments})
  set_tests_properties(RubinExample.Refuses/${sizes} PROPERTIES PASS_REGULAR_EXPRESSION "^error: .* Usage: rubin_fp4 ")
endforeach()
