#include "runtime/nvrtc_api.h"

#include <dlfcn.h>

#include <algorithm>
#include <filesystem>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>

#include "core/text.h"
#include "runtime/cuda_api.h"
#include "runtime/environment.h"

namespace tilery {
namespace {

constexpr int oldest_major = 12;  // The first with C++20.
constexpr int newest_major = 13;

using Finder = std::function<std::string()>;

struct Search {
  std::mutex mutex;
  // Behind a pointer, because copying the function itself under the mutex could wait for Python's interpreter lock.
  std::shared_ptr<const Finder> finder = std::make_shared<const Finder>();
  std::optional<NvrtcApi> found;
};

// Never destroyed: the finder may hold a Python object, which cannot be released once the interpreter has gone.
Search& search() {
  static auto& state = *new Search;
  return state;
}

template <class Function>
void bind(Function*& function, void* library, const char* name) {
  function = reinterpret_cast<Function*>(dlsym(library, name));
  if (function == nullptr) throw Unavailable(dlerror());
}

// The library is never closed, as it registers work for the exit of threads and of the process.
NvrtcApi open_library(const std::string& name) {
  void* library = dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) throw Unavailable(dlerror());

  NvrtcApi api;
  int (*version)(int*, int*) = nullptr;
  bind(version, library, "nvrtcVersion");
  version(&api.info.major, &api.info.minor);
  if (api.info.major < oldest_major) {
    throw Unavailable(concat(name, ": NVRTC ", api.info.major, ".", api.info.minor, " has no C++20"));
  }
  bind(api.error_name, library, "nvrtcGetErrorString");
  bind(api.create, library, "nvrtcCreateProgram");
  bind(api.destroy, library, "nvrtcDestroyProgram");
  bind(api.compile, library, "nvrtcCompileProgram");
  bind(api.log.size, library, "nvrtcGetProgramLogSize");
  bind(api.log.read, library, "nvrtcGetProgramLog");
  bind(api.ptx.size, library, "nvrtcGetPTXSize");
  bind(api.ptx.read, library, "nvrtcGetPTX");
  bind(api.cubin.size, library, "nvrtcGetCUBINSize");
  bind(api.cubin.read, library, "nvrtcGetCUBIN");

  Dl_info location{};
  dladdr(reinterpret_cast<void*>(version), &location);
  const std::filesystem::path path = std::filesystem::weakly_canonical(location.dli_fname);
  api.info.path = path;

  // NVRTC asks for its builtins by bare name, and a wheel's folder is on no search path. Once they are open, the name
  // is enough. If they lie elsewhere, NVRTC finds them or says so itself.
  const std::string builtins = concat("libnvrtc-builtins.so.", api.info.major, ".", api.info.minor);
  dlopen((path.parent_path() / builtins).c_str(), RTLD_NOW | RTLD_LOCAL);
  return api;
}

// A driver runs the cubins of its own major version and of older ones.
int preferred_major() {
  try {
    return cuda_driver_version().major;
  } catch (const Error&) {
    return newest_major;
  }
}

std::vector<std::string> candidates(const Finder& finder) {
  std::vector<std::string> names;
  if (std::string path = finder ? finder() : ""; !path.empty()) names.push_back(std::move(path));
  const int preferred = preferred_major();
  for (int major = preferred; major >= oldest_major; --major) names.push_back(concat("libnvrtc.so.", major));
  // These still compile, and loading their cubin then names the mismatch.
  for (int major = preferred + 1; major <= newest_major; ++major) names.push_back(concat("libnvrtc.so.", major));
  return names;
}

NvrtcApi find_library(const Finder& finder) {
  if (const std::string named = environment("TILERY_NVRTC"); !named.empty()) {
    try {
      return open_library(named);
    } catch (const Unavailable& error) {
      throw Unavailable(concat("TILERY_NVRTC names no usable NVRTC (", error.what(),
                               "). Set it to the path of a libnvrtc.so, 12.0 or later, or unset it."));
    }
  }
  std::string failures;
  for (const std::string& name : candidates(finder)) {
    try {
      return open_library(name);
    } catch (const Unavailable& error) {
      failures += concat("\n  ", error.what());
    }
  }
  throw Unavailable(concat("no NVRTC was found. Run `pip install 'tilery[cu", std::min(preferred_major(), newest_major),
                           "]'`, or set TILERY_NVRTC to the path of a libnvrtc.so. Tried:", failures));
}

}  // namespace

const NvrtcApi& nvrtc() {
  Search& state = search();
  std::unique_lock lock(state.mutex);
  if (!state.found) {
    auto finder = state.finder;
    lock.unlock();
    NvrtcApi api = find_library(*finder);
    finder.reset();
    lock.lock();
    if (!state.found) state.found = std::move(api);
  }
  return *state.found;
}

NvrtcInfo nvrtc_info() { return nvrtc().info; }

void set_nvrtc_finder(std::function<std::string()> finder) {
  auto replacement = std::make_shared<const Finder>(std::move(finder));
  const std::scoped_lock lock(search().mutex);
  search().finder.swap(replacement);
}

}  // namespace tilery
