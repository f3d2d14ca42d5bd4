#include "ops/moe.h"

#include "ops/gpu_grouped.h"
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

JobFacts facts_of(const TensorView& x, const Experts& experts, const Routing& routing, const TensorView& out,
                  const MoeOptions& options) {
  return job_facts(
      "moe", x.device, [&](Driver* driver) { return validate_moe(x, experts, routing, out, options, driver); },
      [&](const auto& driver, const auto& operands) { return moe_job(driver, operands, choices_of(options)); });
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
  return facts_of(x, experts, routing, out, options).workspace_bytes;
}

std::string describe_moe(const TensorView& x, const Experts& experts, const Routing& routing, const TensorView& out,
                         const MoeOptions& options) {
  return facts_of(x, experts, routing, out, options).description;
}

}  // namespace tilery
