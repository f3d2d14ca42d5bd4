#include "runtime/rehearsal.h"

#include <algorithm>
#include <mutex>
#include <utility>

namespace tilery {
namespace {

/// Being a Driver of its own, it is asked for kernels that a thread already remembers for the real one.
class Understudy final : public Driver {
 public:
  explicit Understudy(std::shared_ptr<Driver> real) : real_(std::move(real)), counters_(counter_count) {}

  [[nodiscard]] std::vector<KernelSource> wanted() {
    const std::scoped_lock lock(mutex_);
    return wanted_;
  }

  [[nodiscard]] const GpuDescription& gpu() const override { return real_->gpu(); }

  Kernel load(const KernelSource& source) override {
    const std::scoped_lock lock(mutex_);
    if (std::ranges::find(wanted_, source.name, &KernelSource::name) == wanted_.end()) wanted_.push_back(source);
    return {this};
  }

  // The answer sizes a grid, and never picks a kernel.
  int resident_clusters(Kernel /*kernel*/, const LaunchShape& /*shape*/) override { return 1; }
  TensorMap encode(const TensorMapSpec& /*spec*/) override { return {}; }
  void launch(Kernel /*kernel*/, const LaunchShape& /*shape*/, std::span<const std::byte> /*argument*/,
              Stream /*stream*/, const Footprint& /*footprint*/) override {}

  void* allocate(std::size_t bytes, Stream stream) override { return real_->allocate(bytes, stream); }
  void release(void* address, Stream stream) noexcept override { real_->release(address, stream); }
  void copy(void* to, const void* from, std::size_t bytes) override { real_->copy(to, from, bytes); }
  void synchronize(Stream stream) override { real_->synchronize(stream); }

  void reserve_counters() override { real_->reserve_counters(); }
  std::uint32_t* counters(Stream /*stream*/, int /*count*/) override { return counters_.data(); }

  std::vector<double> time_us(const std::function<void(Stream)>& /*enqueue*/, int /*replays*/) override { return {}; }

 private:
  std::shared_ptr<Driver> real_;
  std::vector<std::uint32_t> counters_;
  std::mutex mutex_;
  std::vector<KernelSource> wanted_;
};

}  // namespace

std::vector<KernelSource> rehearse(Device device, std::shared_ptr<Driver> driver, const std::function<void()>& calls) {
  const auto understudy = std::make_shared<Understudy>(std::move(driver));
  const DriverOverride stands_in(device, understudy);
  calls();
  return understudy->wanted();
}

}  // namespace tilery
