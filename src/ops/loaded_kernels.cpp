#include "ops/loaded_kernels.h"

#include <algorithm>
#include <array>
#include <tuple>
#include <utility>
#include <vector>

#include "core/text.h"
#include "plan/sm90_kernels.h"

namespace tilery {
namespace {

/// A short list of what was made for each Driver and key. When it is full, the oldest entry goes.
template <class Key, class Value, std::size_t Capacity>
class Memo {
 public:
  /// `key` need only compare with a Key and convert to one.
  template <class KeyView, class Make>
  Value get(const std::shared_ptr<Driver>& driver, const KeyView& key, Make make) {
    for (const Entry& entry : entries_) {
      if (entry.key == key && !entry.driver.owner_before(driver) && !driver.owner_before(entry.driver))
        return entry.value;
    }
    const Value value = make();
    if (entries_.size() == Capacity) entries_.erase(entries_.begin());
    entries_.push_back({driver, key, value});
    return value;
  }

 private:
  struct Entry {
    std::weak_ptr<Driver> driver;  // Unlike an address, it cannot come to mean a later Driver.
    Key key;
    Value value;
  };

  std::vector<Entry> entries_;
};

Sm90Launch load(const std::shared_ptr<Driver>& driver, const Sm90Plan& plan) {
  thread_local Memo<std::tuple<Sm90Config, int, int>, std::pair<Kernel, int>, 256> kernels;
  LaunchShape shape{.cluster_ctas = static_cast<unsigned>(plan.cluster_ctas()),
                    .threads = static_cast<unsigned>(plan.config.threads()),
                    .shared_bytes = static_cast<unsigned>(plan.config.shared_bytes(plan.stages))};
  const auto [kernel, resident] = kernels.get(driver, std::tuple(plan.config, plan.stages, plan.cluster_ctas()), [&] {
    const Kernel loaded = driver->load(sm90_gemm_source(plan.config));
    return std::pair(loaded, driver->resident_clusters(loaded, shape));
  });
  if (resident < 1) {
    refuse("gemm: no ", plan.cluster, " cluster of this kernel can be resident on the ", driver->gpu().name,
           ". Choose a smaller `cluster`.");
  }
  shape.ctas = std::min(resident, plan.sm_limit / plan.cluster_ctas()) * shape.cluster_ctas;
  return {.plan = plan, .kernel = kernel, .shape = shape};
}

}  // namespace

Sm90Launch plan_and_load(const std::shared_ptr<Driver>& driver, const GemmProblem& problem,
                         const GemmChoices& choices) {
  constexpr int bucket_bits = 7;
  constexpr std::uint64_t golden_ratio = 0x9e3779b97f4a7c15;
  thread_local std::array<Memo<std::tuple<GemmProblem, GemmChoices>, Sm90Launch, 8>, 1 << bucket_bits> buckets;
  std::uint64_t hash = 0;
  for (const std::int64_t size : {problem.batch, problem.m, problem.n, problem.k}) hash = (hash + size) * golden_ratio;
  return buckets[hash >> (64 - bucket_bits)].get(
      driver, std::tie(problem, choices), [&] { return load(driver, plan_sm90(problem, choices, driver->gpu())); });
}

Kernel load_repack(const std::shared_ptr<Driver>& driver) {
  thread_local Memo<std::tuple<>, Kernel, 64> kernels;
  return kernels.get(driver, std::tuple(), [&] { return driver->load(repack_source()); });
}

}  // namespace tilery
