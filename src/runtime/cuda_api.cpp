#include "runtime/cuda_api.h"

#include <dlfcn.h>

#include "core/text.h"

namespace tilery {
namespace {

// A newer driver serves the functions of this version too, whichever cuda.h the library was built with.
constexpr int api_version = 12000;

using GetProcAddress = CUresult (*)(const char*, void**, int, cuuint64_t, CUdriverProcAddressQueryResult*);

// The library is never closed: kernels and memory live until the process ends.
GetProcAddress open_driver() {
  void* library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    throw Unavailable(concat("no CUDA driver was found (", dlerror(),
                             "). Install NVIDIA's driver, give the container a GPU, or use the CPU."));
  }
  void* entry = dlsym(library, "cuGetProcAddress_v2");
  if (entry == nullptr) throw Unavailable("the CUDA driver is older than CUDA 12.0. Install driver 525 or later.");
  return reinterpret_cast<GetProcAddress>(entry);
}

}  // namespace

void* find_cuda_function(const char* name) {
  static const GetProcAddress get_proc_address = open_driver();
  void* function = nullptr;
  const CUresult result = get_proc_address(name, &function, api_version, CU_GET_PROC_ADDRESS_LEGACY_STREAM, nullptr);
  if (result == CUDA_ERROR_STUB_LIBRARY) {
    throw Unavailable(
        "no CUDA driver was found: libcuda.so.1 is the toolkit's stub. Take its folder off LD_LIBRARY_PATH.");
  }
  if (result != CUDA_SUCCESS || function == nullptr) {
    throw Unavailable(concat("the CUDA driver has no ", name, " (cuGetProcAddress returned ", result,
                             "). Install driver 525 or later."));
  }
  return function;
}

const CudaApi& cuda() {
  static const CudaApi api;
  return api;
}

std::string describe_failure(const char* call, CUresult result) {
  const char* name = nullptr;
  const char* text = nullptr;
  if (cuda().error_name.unchecked(result, &name) != CUDA_SUCCESS ||
      cuda().error_text.unchecked(result, &text) != CUDA_SUCCESS) {
    return concat(call, " failed with error ", result);
  }
  return concat(call, " failed with ", name, " (", text, ")");
}

void throw_failure(const char* call, CUresult result) {
  if (result == CUDA_ERROR_OUT_OF_MEMORY) throw OutOfMemory(describe_failure(call, result));
  throw Error(describe_failure(call, result));
}

CudaVersion cuda_driver_version() {
  int version = 0;
  cuda().driver_version(&version);
  return {.major = version / 1000, .minor = version % 1000 / 10};
}

}  // namespace tilery
