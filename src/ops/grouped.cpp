// Grouped GEMM whose groups lie in common tensors.
#include "ops/grouped.h"

#include "ops/gpu_grouped.h"
#include "ops/prepare.h"
#include "ops/renaming.h"
#include "reference/grouped.h"

namespace tilery {
namespace {

GpuJob job_for(const std::shared_ptr<Driver>& driver, OperandRef a, OperandRef b, const TensorView& d,
               const GroupedOptions& options, const GroupedOperands& operands, const GemmChoices& choices) {
  return grouped_job(driver, operands, choices, [&](bool is_blackwell) {
    validate_gemm_for_gpu(a, b, d, options_of(options), operands.whole, driver->gpu(), /*takes_wide=*/true,
                          is_blackwell);
  });
}

JobFacts facts_of(OperandRef a, OperandRef b, const GroupSizes& sizes, const TensorView& d,
                  const GroupedOptions& options, const GemmChoices& choices) {
  return job_facts(
      "grouped_gemm", a.view.device,
      [&](Driver* driver) { return validate_grouped(a, b, sizes, d, options, choices, driver); },
      [&](const auto& driver, const auto& operands) { return job_for(driver, a, b, d, options, operands, choices); });
}

}  // namespace

void grouped_gemm(OperandRef a, OperandRef b, const GroupSizes& sizes, const TensorView& d,
                  const GroupedOptions& options, const GemmChoices& choices, const Allocate& allocate, bool is_new) {
  renamed({"grouped_gemm"}, [&] {
    const std::shared_ptr<Driver> driver = driver_for(a.view.device);
    const auto validate = [&](OperandRef first, OperandRef second) {
      GroupedOperands valid = validate_grouped(first, second, sizes, d, options, choices, driver.get());
      valid.clears_masked_rows = is_new && sizes.counts;
      return valid;
    };
    const GroupedOperands operands = validate(a, b);
    if (options.check || !driver) check_group_sizes(operands, driver.get(), options.stream);
    if (driver) {
      run_job(job_for(driver, a, b, d, options, operands, choices), *driver, options.workspace, options.stream,
              allocate);
    } else {
      reference::grouped_gemm(validate(CpuOperand(a).ref(), CpuOperand(b).ref()));
    }
  });
}

void grouped_gemm(const Operand& a, const Operand& b, const GroupSizes& sizes, const TensorView& d,
                  const GroupedOptions& options, const GemmChoices& choices) {
  grouped_gemm(a, b, sizes, d, options, choices, {}, /*is_new=*/false);
}

std::size_t grouped_workspace_bytes(const Operand& a, const Operand& b, const GroupSizes& sizes, const TensorView& d,
                                    const GroupedOptions& options, const GemmChoices& choices) {
  return facts_of(a, b, sizes, d, options, choices).workspace_bytes;
}

std::string describe_grouped(OperandRef a, OperandRef b, const GroupSizes& sizes, const TensorView& d,
                             const GroupedOptions& options, const GemmChoices& choices) {
  return facts_of(a, b, sizes, d, options, choices).description;
}

}  // namespace tilery
