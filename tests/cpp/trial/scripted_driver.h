#pragma once

#include <cstring>
#include <functional>
#include <new>
#include <set>
#include <string>
#include <vector>

#include "runtime/driver.h"

namespace tilery {

/// An H100 in host memory, whose kernels do whatever `on_launch` does.
class ScriptedDriver : public Driver {
 public:
  [[nodiscard]] const GpuDescription& gpu() const override { return description; }
  Kernel load(const KernelSource& source) override {
    kernels.insert(source.name);
    return {this};
  }
  int resident_clusters(Kernel, const LaunchShape& shape) override {
    return description.sm_count / static_cast<int>(shape.cluster_ctas);
  }
  TensorMap encode(const TensorMapSpec&) override { return {}; }
  void launch(Kernel, const LaunchShape&, std::span<const std::byte>, Stream, const Footprint&) override {
    ++launches;
    if (!timing_) on_launch();
  }

  void* allocate(std::size_t bytes, Stream) override { return buffers.emplace_back(operator new(bytes, alignment)); }
  void release(void* address, Stream) noexcept override { operator delete(address, alignment); }
  void copy(void* to, const void* from, std::size_t bytes) override { std::memcpy(to, from, bytes); }
  void reserve_counters() override {}
  std::uint32_t* counters(Stream, int) override { return counters_.data(); }

  /// The first four replays are slow, as on a cold GPU.
  std::vector<double> time_us(const std::function<void(Stream)>& enqueue, int replays) override {
    launches = 0;
    timing_ = true;
    enqueue(nullptr);
    timing_ = false;
    std::vector<double> times(has_clock ? replays : 0, launches * launch_us);
    for (std::size_t replay = 0; replay < 4 && replay < times.size(); ++replay) times[replay] *= 1.25;
    return times;
  }

  static constexpr double launch_us = 4;

  GpuDescription description{"Scripted", 90, 132, 227 * 1024, 50 << 20, std::size_t{80} << 30};
  std::function<void()> on_launch = [] {};
  bool has_clock = true;
  std::set<std::string> kernels;
  std::vector<void*> buffers;  // In the order of their allocation.
  int launches = 0;            // Since the start of the last graph.

 private:
  static constexpr std::align_val_t alignment{256};

  bool timing_ = false;
  std::vector<std::uint32_t> counters_ = std::vector<std::uint32_t>(counter_count);
};

}  // namespace tilery
