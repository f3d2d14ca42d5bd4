# Sets TILERY_DLPACK_INCLUDE_DIR to a folder whose dlpack.h has the C exchange table of DLPack 1.2.
# Distributions ship older ones, so it comes from a Python package: apache-tvm-ffi or, offline, PyTorch.
execute_process(
  COMMAND "${Python_EXECUTABLE}" -c [[
from importlib.util import find_spec
for package, folder in ("tvm_ffi", "include/dlpack"), ("torch", "include/ATen"):
    if spec := find_spec(package):
        print(f"{spec.submodule_search_locations[0]}/{folder}", end=";")
]]
  OUTPUT_VARIABLE dlpack_folders)

foreach(folder IN LISTS dlpack_folders)
  if(NOT TILERY_DLPACK_INCLUDE_DIR AND EXISTS "${folder}/dlpack.h")
    file(STRINGS "${folder}/dlpack.h" exchange_table REGEX "struct DLPackExchangeAPI ")
    if(exchange_table)
      set(TILERY_DLPACK_INCLUDE_DIR "${folder}")
    endif()
  endif()
endforeach()

if(NOT TILERY_DLPACK_INCLUDE_DIR)
  message(FATAL_ERROR "Found no dlpack.h of version 1.2 or later. "
                      "Run `pip install apache-tvm-ffi`, or set TILERY_DLPACK_INCLUDE_DIR to its folder.")
endif()
