#include "emulator/kernel_ptx.h"

#include <filesystem>
#include <utility>

#include "runtime/disk_cache.h"
#include "runtime/precompile.h"

namespace tilery::emulator {
namespace {

/// NVRTC puts it before the name of every file, though they are all in memory.
std::string without_working_directory(std::string ptx) {
  std::error_code ignored;
  const std::string prefix = '"' + (std::filesystem::current_path(ignored) / "").string();
  for (std::size_t at = ptx.find(prefix); at != std::string::npos; at = ptx.find(prefix, at + 1))
    ptx.replace(at, prefix.size(), 1, '"');
  return ptx;
}

/// NVRTC stops before ptxas for a virtual architecture, which saves a third of the time.
KernelSource for_virtual_architecture(KernelSource source) {
  source.arch.replace(0, source.arch.find('_'), "compute");
  return source;
}

std::string keep(const KernelSource& source, const std::string& ptx) {
  const KernelBinary binary{.code = without_working_directory(ptx), .nvrtc_major = nvrtc_info(source).major};
  write_cached(for_virtual_architecture(source), binary);
  return binary.code;
}

std::string ptx_of(const KernelSource& given) {
  const KernelSource source = for_virtual_architecture(given);
  if (auto cached = read_cached(source)) return std::move(cached->code);
  check_may_compile(source);
  return keep(source, compile(source, /*line_info=*/true).ptx);
}

}  // namespace

// So that any NVRTC will do, a Volta's is made for the next architecture. TILERY_TARGET still picks its instructions,
// and the decoder checks each.
std::string ptx_for(const KernelSource& given, const GpuDescription& gpu) {
  KernelSource source = for_gpu(given, gpu);
  if (!needs_nvrtc_12(source)) return ptx_of(source);
  const std::string own = std::exchange(source.arch, "sm_75");
  std::string ptx = ptx_of(source);
  return ptx.replace(ptx.find(source.arch, ptx.find(".target ")), source.arch.size(), own);
}

CompiledKernel compile_and_keep_ptx(const KernelSource& source) {
  CompiledKernel kernel = compile(source, /*line_info=*/true);
  keep(source, kernel.ptx);
  return kernel;
}

}  // namespace tilery::emulator
