#include "ops/attention.h"

#include "ops/attention_contents.h"
#include "ops/attention_validate.h"
#include "ops/gpu_attention.h"
#include "ops/renaming.h"
#include "reference/attention.h"

namespace tilery {
namespace {

GpuJob job_for(const std::shared_ptr<Driver>& driver, const AttentionOperands& operands) {
  if (!operands.out.empty() || operands.appends()) return attention_job(driver, operands);
  return {.describe = [] { return empty_attention_description; }, .run = [](void*, Stream) {}};
}

JobFacts facts_of(const TensorView& q, const TensorView& k, const TensorView& v, const TensorView& out,
                  const AttentionOptions& options) {
  return job_facts(
      "attention", q.device, [&](Driver* driver) { return validate_attention(q, k, v, out, options, driver); },
      job_for);
}

}  // namespace

void attention(const TensorView& q, const TensorView& k, const TensorView& v, const TensorView& out,
               const AttentionOptions& options, const Allocate& allocate) {
  renamed({"attention"}, [&] {
    const std::shared_ptr<Driver> driver = driver_for(q.device);
    AttentionOperands operands = validate_attention(q, k, v, out, options, driver.get());
    if (options.check || !driver) check_attention_contents(operands, driver.get(), options.stream);
    if (driver) {
      GpuJob job = job_for(driver, operands);
      Workspace workspace = options.workspace;
      if (workspace.data != nullptr && workspace.bytes < job.workspace_bytes && !options.batch_invariant) {
        operands.may_cut_keys = false;
        GpuJob uncut = job_for(driver, operands);
        if (operands.has_cache() || workspace.bytes < uncut.workspace_bytes) {
          job = std::move(uncut);
        } else {
          workspace = {};  // Without a cache, no bit may depend on the size of the batch.
        }
      }
      run_job(job, *driver, workspace, options.stream, allocate);
    } else {
      reference::attention(operands);
    }
  });
}

void attention(const TensorView& q, const TensorView& k, const TensorView& v, const TensorView& out,
               const AttentionOptions& options) {
  attention(q, k, v, out, options, {});
}

std::size_t attention_workspace_bytes(const TensorView& q, const TensorView& k, const TensorView& v,
                                      const TensorView& out, const AttentionOptions& options) {
  return facts_of(q, k, v, out, options).workspace_bytes;
}

std::string describe_attention(const TensorView& q, const TensorView& k, const TensorView& v, const TensorView& out,
                               const AttentionOptions& options) {
  return facts_of(q, k, v, out, options).description;
}

}  // namespace tilery
