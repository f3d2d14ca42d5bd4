#include "trial/attention_trial.h"

#include <deque>

#include "base.h"
#include "ops/attention.h"
#include "reference/check_attention.h"
#include "trial/attention_tensors.h"
#include "trial/timing.h"
#include "trial/verdict.h"

namespace tilery {

std::int64_t AttentionCase::capacity() const { return is_paged() ? round_up(seq_kv, cache->page_size) : seq_kv; }

std::int64_t AttentionCase::all_new_tokens() const {
  if (!cache || cache->new_tokens == 0) return 0;
  if (!is_packed()) return batch * cache->new_tokens;
  return cache->cu_seqlens_new.empty() ? seq_q : cache->new_tokens;
}

TrialReport run_trial(const AttentionCase& test, Device device, bool timed) {
  const std::shared_ptr<Driver> driver = driver_for(device);
  AttentionTensors tensors(test, device, driver.get());
  TrialWorkspace scratch(tensors.call(attention_workspace_bytes), device, driver.get());
  tensors.fill();
  scratch.fill();
  const auto run = [](const auto&... given) { attention(given...); };
  tensors.call(run, test.gives_workspace ? scratch.workspace() : Workspace{});
  std::optional<TrialTensor>& lse = tensors.log_sum_exp();
  tensors.output().fetch();
  if (lse) lse->fetch();
  const std::int64_t wrong_in_cache = tensors.fetch_cache();

  const CheckReport check = reference::check_attention(tensors.host_operands(), arithmetic_of(driver.get(), {}),
                                                       tensor_cores_of(driver.get()));
  TrialReport report = report_on(tensors.output(), check);
  report.wrong += wrong_in_cache;
  if (lse) report.stray_writes += lse->take_stray_writes();
  report.kernel = tensors.call(describe_attention);
  report = concluded(std::move(report), scratch, device, driver.get());
  if (timed && report.passed) {
    std::deque<AttentionTensors> copies;
    report.time_us = call_time_us(
        driver.get(), tensors.bytes(), [&] { copies.emplace_back(test, device, driver.get()).mirror(tensors); },
        [&](int set, Stream stream) { (set == 0 ? tensors : copies[set - 1]).call(run, scratch.workspace(), stream); });
  }
  return report;
}

}  // namespace tilery
