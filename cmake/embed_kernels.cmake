# Builds the device code into the library as text, for NVRTC to include at run time.

set(public "${PROJECT_SOURCE_DIR}/include/tilery")
file(GLOB_RECURSE embedded_files CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/kernels/*" "${public}/schedule/*")
list(APPEND embedded_files "${public}/enums.h" "${public}/group_description.h" "${public}/scheduler.h")

set(embedded_source "${PROJECT_BINARY_DIR}/embedded_headers.cpp")
set(embed_script "${CMAKE_CURRENT_LIST_DIR}/write_embedded_headers.cmake")
add_custom_command(OUTPUT "${embedded_source}"
  COMMAND "${CMAKE_COMMAND}" "-Droot=${PROJECT_SOURCE_DIR}" "-Dfiles=${embedded_files}" "-Doutput=${embedded_source}"
          -P "${embed_script}"
  DEPENDS ${embedded_files} "${embed_script}"
  COMMENT "Embedding the kernel sources"
  VERBATIM)
target_sources(tilery PRIVATE "${embedded_source}")
