#include "emulator/emulated_driver.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <mutex>
#include <new>
#include <utility>

#include "core/complex.h"
#include "core/extent.h"
#include "core/known_gpus.h"
#include "core/text.h"
#include "emulator/kernel_ptx.h"
#include "emulator/launch.h"
#include "emulator/tensor_map.h"
#include "runtime/machine.h"

namespace tilery::emulator {
namespace {

constexpr std::align_val_t allocation_alignment{256};

/// Programs do not depend on the options, so all emulators share them. Like loaded kernels, they are never freed.
const Program& program_of(const KernelSource& source, const GpuDescription& gpu) {
  static std::mutex mutex;
  static auto& programs = *new std::map<std::pair<std::string, int>, std::unique_ptr<const Program>>;
  const std::pair key(source.name, gpu.capability);
  {
    const std::scoped_lock lock(mutex);
    if (const auto found = programs.find(key); found != programs.end()) return *found->second;
  }
  // No lock is held here: finding NVRTC may wait for Python's interpreter lock.
  auto program = std::make_unique<const Program>(decode_program(ptx_for(source, gpu), source.name, gpu.capability));
  const std::scoped_lock lock(mutex);
  return *programs.emplace(key, std::move(program)).first->second;
}

/// Planes that meet may be read by one instruction, which must lie within one region.
bool has_planes_apart(const TensorView& view) {
  if (!is_planar(view.dtype)) return false;
  const auto [real, imaginary] = parts_of(view);
  return byte_range(real).end < byte_range(imaginary).begin || byte_range(imaginary).end < byte_range(real).begin;
}

std::vector<Region> regions_of(const Footprint& footprint) {
  std::vector<Region> regions;
  const auto add_whole = [&](const TensorView& view, bool writable, bool constant) {
    const ByteRange range = byte_range(view);
    regions.push_back({.begin = static_cast<std::uintptr_t>(range.begin),
                       .end = static_cast<std::uintptr_t>(range.end),
                       .writable = writable,
                       .constant = constant});
  };
  const auto add = [&](const TensorView* view, bool writable, bool constant = false) {
    if (view == nullptr || view->empty()) return;
    if (!has_planes_apart(*view)) return add_whole(*view, writable, constant);
    for (const TensorView& part : parts_of(*view)) add_whole(part, writable, constant);
  };
  for (const TensorView* view : footprint.inputs) add(view, false);
  for (const TensorView* view : footprint.constant_inputs) add(view, false, /*constant=*/true);
  add(footprint.output, true);
  for (const TensorView* view : footprint.more_outputs) add(view, true);
  for (const std::span<std::byte> bytes : {footprint.workspace, footprint.counters}) {
    const auto begin = reinterpret_cast<std::uintptr_t>(bytes.data());
    if (begin != 0) regions.push_back({.begin = begin, .end = begin + bytes.size(), .writable = true});
  }
  return regions;
}

/// Leaves the counters zero however the launch ends, so that one fault does not cause the next.
void run_with_counters(const Launch& launch, std::span<std::byte> counters) {
  try {
    run(launch);
    const auto left = std::ranges::find_if(counters, [](std::byte byte) { return byte != std::byte{0}; });
    if (left == counters.end()) return;
    throw KernelFault(Fault::illegal, concat("kernel ", launch.program.entry().name, " has not set arrival counter ",
                                             (left - counters.begin()) / sizeof(std::uint32_t), " back to zero."));
  } catch (...) {
    std::ranges::fill(counters, std::byte{0});
    throw;
  }
}

/// So many SMs of the architecture's most common GPU, with their share of its bandwidth.
GpuDescription describe_emulated(std::string_view arch, int sms) {
  GpuDescription gpu = describe_target(arch);
  gpu.name = concat("emulated ", arch);
  gpu.memory_bytes_per_s *= std::min(1.0, static_cast<double>(sms) / gpu.sm_count);
  gpu.sm_count = sms;
  gpu.memory_bytes = host_memory_bytes();
  gpu.emulated = true;
  return gpu;
}

class EmulatedDriver final : public Driver {
 public:
  EmulatedDriver(const EmulatorOptions& options, std::string_view arch)
      : options_(options), gpu_(describe_emulated(arch, options.sms)) {}

  [[nodiscard]] const GpuDescription& gpu() const override { return gpu_; }

  Kernel load(const KernelSource& source) override { return {const_cast<Program*>(&program_of(source, gpu_))}; }

  // The limit on resident clusters stands for other work on the GPU, which the occupancy query does not see either.
  int resident_clusters(Kernel /*kernel*/, const LaunchShape& shape) override {
    return options_.sms / static_cast<int>(shape.cluster_ctas);
  }

  TensorMap encode(const TensorMapSpec& spec) override { return encode_tensor_map(spec); }

  void launch(Kernel kernel, const LaunchShape& shape, std::span<const std::byte> argument, Stream stream,
              const Footprint& footprint) override {
    if (stream != nullptr) refuse("`stream` is set, but the emulator has no streams. Leave it unset.");
    const Program& program = *static_cast<const Program*>(kernel.handle);
    run_with_counters({.program = program,
                       .options = options_,
                       .grid = {shape.ctas, 1, 1},
                       .block = {shape.threads, 1, 1},
                       .cluster = {shape.cluster_ctas, 1, 1},
                       .dynamic_shared_bytes = shape.shared_bytes,
                       .parameters = argument,
                       .regions = regions_of(footprint),
                       .dependent = gpu_.capability >= hopper_capability,
                       .shared_bytes_per_cta = shared_limit_bytes(program, gpu_),
                       .preferred_cluster_ctas = shape.preferred_cluster_ctas},
                      footprint.counters);
  }

  void* allocate(std::size_t bytes, Stream /*stream*/) override {
    void* const address = operator new(bytes, allocation_alignment, std::nothrow);
    if (address == nullptr)
      throw OutOfMemory(concat("the host has no room for ", Bytes{static_cast<double>(bytes)}, "."));
    return address;
  }

  void release(void* address, Stream /*stream*/) noexcept override { operator delete(address, allocation_alignment); }

  void copy(void* to, const void* from, std::size_t bytes) override {
    if (bytes > 0) std::memcpy(to, from, bytes);
  }

  void reserve_counters() override {}

  // A launch ends before it returns, so a thread's launches never overlap.
  std::uint32_t* counters(Stream /*stream*/, int /*count*/) override {
    thread_local std::vector<std::uint32_t> block(counter_count);
    return block.data();
  }

  std::vector<double> time_us(const std::function<void(Stream)>& /*enqueue*/, int /*replays*/) override { return {}; }

 private:
  EmulatorOptions options_;
  GpuDescription gpu_;
};

}  // namespace

std::shared_ptr<Driver> make_emulated_driver(const EmulatorOptions& options, std::string_view arch) {
  return std::make_shared<EmulatedDriver>(options, arch);
}

}  // namespace tilery::emulator
