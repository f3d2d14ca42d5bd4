#include "trial/case_problem.h"

#include <cstdint>
#include <limits>

#include "ops/gemm_validate.h"
#include "ops/kernel_inputs.h"
#include "trial/gemm_tensors.h"

namespace tilery {

CaseProblem case_problem(const GemmCase& test, GpuDescription gpu) {
  constexpr std::uintptr_t spacing_bytes = std::uintptr_t{1} << 50;  // More than a valid view can span.
  const auto address = [](int place) { return reinterpret_cast<void*>(place * spacing_bytes); };
  const auto operand = [&](const OperandLayout& layout, int place) {
    const Operand given = layout.operand(
        {address(place), address(place + 4), address(place + 8), address(place + 12), address(place + 16)},
        Device::cuda());
    return layout.is_prepared ? prepared_at(*given.quantized(), address(place)) : given;
  };
  const GemmLayouts layouts(test);
  const Operand a = operand(layouts.a, 1);
  const Operand b = operand(layouts.b, 2);
  const Operand d = operand(layouts.d, 3);
  GemmOptions options{.alpha = test.alpha, .beta = test.beta, .activation = test.activation};
  if (layouts.c) options.c = layouts.c->view(address(4), Device::cuda());
  if (layouts.bias) options.bias = layouts.bias->view(address(8), Device::cuda());
  const GemmOperands operands = validate_gemm(a, b, d, options);
  gpu.memory_bytes = std::numeric_limits<std::size_t>::max();
  validate_gemm_for_gpu(a, b, d, options, operands, gpu);
  if (operands.d.empty()) return {.problem = problem_without_tiles(operands)};

  KernelInputs inputs(operands, nullptr);
  GemmLayout& layout = inputs.layout;
  fold_batch_into_m(layout, foldable_axes(layout));
  return {.layout = layout,
          .problem = gemm_problem(layout, test.activation, test.choices.loader, inputs.preparation),
          .preparation_bytes = inputs.bytes};
}

GemmCase with_prepared_weight(GemmCase test) {
  if (!test.a_format && !test.b_format) return test;
  try {
    const GemmProblem problem = case_problem(test, {}).problem;
    if (problem.weight.present()) (problem.weight_is_b ? test.b_scales : test.a_scales).prepared = true;
  } catch (const Error&) {
    return test;  // The call gives the reason, if its device has one.
  }
  return test;
}

}  // namespace tilery
