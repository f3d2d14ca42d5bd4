include(${PROJECT_SOURCE_DIR}/cmake/googletest.cmake)
include(GoogleTest)

# One program for each folder, named after the part of src/ that it tests.
foreach(part core ops plan reference runtime trial)
  file(GLOB sources CONFIGURE_DEPENDS ${part}/*_test.cpp)
  if(sources)
    add_executable(${part}_tests ${sources})
    target_include_directories(${part}_tests PRIVATE .)
    target_link_libraries(${part}_tests PRIVATE tilery_internal GTest::gmock GTest::gtest_main)
    gtest_discover_tests(${part}_tests DISCOVERY_MODE PRE_TEST)
  endif()
endforeach()

include(runtime/runtime.cmake)
