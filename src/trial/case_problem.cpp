#include "trial/case_problem.h"

#include <cstdint>
#include <limits>

#include "ops/gemm_validate.h"
#include "trial/gemm_tensors.h"

namespace tilery {

CaseProblem case_problem(const GemmCase& test, GpuDescription gpu) {
  constexpr std::uintptr_t spacing_bytes = std::uintptr_t{1} << 50;  // More than a valid view can span.
  const auto view = [](const Layout& layout, int place) {
    return layout.view(reinterpret_cast<void*>(place * spacing_bytes), Device::cuda());
  };
  const GemmLayouts layouts(test);
  const TensorView a = view(layouts.a, 1);
  const TensorView b = view(layouts.b, 2);
  const TensorView d = view(layouts.d, 3);
  GemmOptions options{.beta = test.beta, .activation = test.activation};
  if (layouts.c) options.c = view(*layouts.c, 4);
  const GemmOperands operands = validate_gemm(a, b, d, options);
  gpu.memory_bytes = std::numeric_limits<std::size_t>::max();
  validate_gemm_for_gpu(a, b, d, options, gpu);
  if (d.empty()) return {.problem = {.k = test.k, .input = a.dtype, .output = d.dtype, .activation = test.activation}};

  GemmLayout layout = gemm_layout(operands);
  fold_batch_into_m(layout, foldable_axes(layout));
  return {.layout = layout, .problem = gemm_problem(layout, test.activation, test.choices.loader)};
}

}  // namespace tilery
