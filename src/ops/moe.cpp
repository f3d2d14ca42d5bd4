#include "ops/moe.h"

#include "ops/moe_validate.h"
#include "ops/prepare.h"
#include "ops/renaming.h"
#include "reference/moe.h"

namespace tilery {
namespace {

void moe_on_cpu(const TensorView& x, Experts experts, const Routing& routing, const TensorView& out) {
  std::optional<UnpreparedCopy> up;
  std::optional<UnpreparedCopy> down;
  if (const Prepared* weight = experts.up.prepared()) experts.up = up.emplace(*weight).matrices();
  if (const Prepared* weight = experts.down.prepared()) experts.down = down.emplace(*weight).matrices();
  reference::moe(validate_moe(x, experts, routing, out, {}, nullptr));
}

/// Returns `ask(job)`, or `on_cpu`.
template <class Answer, class Ask>
Answer ask_job(const TensorView& x, const Experts& experts, const Routing& routing, const TensorView& out,
               const MoeOptions& options, Answer on_cpu, const Ask& ask) {
  return renamed({"moe"}, [&] {
    const std::shared_ptr<Driver> driver = driver_for(x.device);
    const MoeOperands operands = validate_moe(x, experts, routing, out, options, driver.get());
    return driver ? ask(moe_job(driver, operands, choices_of(options))) : on_cpu;
  });
}

}  // namespace

void moe(const TensorView& x, const Experts& experts, const Routing& routing, const TensorView& out,
         const MoeOptions& options, const Allocate& allocate) {
  renamed({"moe"}, [&] {
    const std::shared_ptr<Driver> driver = driver_for(x.device);
    const MoeOperands operands = validate_moe(x, experts, routing, out, options, driver.get());
    if (options.check || !driver) check_expert_ids(operands, driver.get(), options.stream);
    if (driver) {
      run_job(moe_job(driver, operands, choices_of(options)), *driver, options.workspace, options.stream, allocate);
    } else {
      moe_on_cpu(x, experts, routing, out);
    }
  });
}

void moe(const TensorView& x, const Experts& experts, const Routing& routing, const TensorView& out,
         const MoeOptions& options) {
  moe(x, experts, routing, out, options, {});
}

std::size_t moe_workspace_bytes(const TensorView& x, const Experts& experts, const Routing& routing,
                                const TensorView& out, const MoeOptions& options) {
  return ask_job<std::size_t>(x, experts, routing, out, options, 0,
                              [](const GpuJob& job) { return job.workspace_bytes; });
}

std::string describe_moe(const TensorView& x, const Experts& experts, const Routing& routing, const TensorView& out,
                         const MoeOptions& options) {
  return ask_job<std::string>(x, experts, routing, out, options, "float64 reference",
                              [](const GpuJob& job) { return job.describe(); });
}

}  // namespace tilery
