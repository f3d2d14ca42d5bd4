#include "trial/case_problem.h"

#include <cstdint>
#include <limits>

#include "core/text.h"
#include "ops/gemm_validate.h"
#include "ops/grouped_validate.h"
#include "ops/kernel_inputs.h"
#include "plan/blackwell_route.h"
#include "plan/complex_layout.h"
#include "plan/gemm_planner.h"
#include "plan/grouped_layout.h"

namespace tilery {

void* made_up_address(int place) {
  constexpr std::uintptr_t spacing_bytes = std::uintptr_t{1} << 50;  // More than a valid view can span.
  return reinterpret_cast<void*>(place * spacing_bytes);
}

namespace {

Operand made_up_operand(const OperandLayout& layout, int place) {
  const auto part = [&](int index) { return made_up_address(place + 4 * index); };
  const Operand given = layout.operand({part(0), part(1), part(2), part(3), part(4)}, Device::cuda());
  if (layout.records) return layout.sparse_at(given, part(0), Device::cuda());
  return layout.is_prepared ? prepared_at(*given.quantized(), part(0)) : given;
}

}  // namespace

MadeUpCall::MadeUpCall(const GemmCase& test, const GemmLayouts& layouts)
    : a(made_up_operand(layouts.a, 1)),
      b(made_up_operand(layouts.b, 2)),
      d(made_up_operand(layouts.d, 3)),
      options{.alpha = test.alpha,
              .beta = test.beta,
              .activation = test.activation,
              .alpha_imaginary = test.alpha_imaginary,
              .beta_imaginary = test.beta_imaginary} {
  if (layouts.c) options.c = layouts.c->view(made_up_address(4), Device::cuda());
  if (layouts.bias) options.bias = layouts.bias->view(made_up_address(8), Device::cuda());
}

void MadeUpCall::validate_for_gpu(const GemmOperands& operands, GpuDescription gpu, bool takes_wide,
                                  bool is_blackwell) const {
  gpu.memory_bytes = std::numeric_limits<std::size_t>::max();
  validate_gemm_for_gpu(a, b, d, options, operands, gpu, takes_wide, is_blackwell);
}

namespace {

CaseProblem problem_in_form(const GemmCase& test, const GemmOperands& operands, BlackwellForm form) {
  const Side expanded = input_to_expand(operands, test.choices);
  if (operands.d.empty()) return {.problem = problem_without_tiles(operands, expanded, form)};

  KernelInputs inputs(operands, nullptr, expanded, form);
  GemmLayout& layout = inputs.layout;
  fold_batch_into_m(layout, foldable_axes(layout));
  return {.layout = layout,
          .problem = gemm_problem(layout, test.activation, test.choices.loader, inputs.preparation),
          .preparation_bytes = inputs.bytes};
}

}  // namespace

CaseProblem case_problem(const GemmCase& test, const GpuDescription& gpu) {
  const MadeUpCall call(test, GemmLayouts(test));
  const GemmOperands operands = validate_gemm(call.a, call.b, call.d, call.options);
  const bool has_two_routes = blackwell_form(operands, test.choices, gpu).target > 0;
  return plan_on_route(operands, test.choices, gpu, [&](BlackwellForm form) {
    call.validate_for_gpu(operands, gpu, /*takes_wide=*/true, form.target > 0);
    const CaseProblem found = problem_in_form(test, operands, form);
    if (has_two_routes) plan_kernel(found.problem, test.choices, gpu);  // A refusal of the choices decides.
    return found;
  });
}

GroupedProblem case_problem(const GroupedCase& test, const GpuDescription& gpu, bool gathers) {
  const GemmCase whole = test.with_batches();
  if (whole.d_format) refuse("gemm: the result cannot be quantized. Ask for bf16, fp16 or fp32, and quantize that.");
  const MadeUpCall call(whole, GemmLayouts(whole, test.grouping()));
  GroupSizes sizes;
  (test.split == Split::masked ? sizes.counts : sizes.offsets) =
      TensorView(test.sizes.data(), DType::int32, {std::ssize(test.sizes)}, Device::cuda());
  const GroupedOperands operands =
      validate_grouped(call.a, call.b, sizes, OperandRef(call.d).view,
                       {.activation = whole.activation, .typical_size = test.typical_size}, {}, nullptr);
  const auto problem_of = [&](BlackwellForm form) {
    call.validate_for_gpu(operands.whole, gpu, /*takes_wide=*/!gathers, form.target > 0);
    check_wide_groups(operands, whole.choices);
    const KernelInputs inputs(operands.whole, nullptr, input_to_expand(test.split), form);
    GroupedProblem problem =
        with_precision(grouped_problem(operands, inputs.layout, inputs.preparation), whole.choices, gpu);
    problem.gathers = gathers;
    if (gpu.is_gated()) plan_grouped(problem, whole.choices, gpu);  // A refusal of the choices decides.
    return problem;
  };
  return plan_on_route(operands.whole, whole.choices, gpu, problem_of, blackwell_lack(operands, gpu));
}

GemmCase with_prepared_weight(GemmCase test) {
  if (!test.a_format && !test.b_format) return test;
  try {
    const GemmProblem problem = case_problem(test, {}).problem;
    if (problem.weight.present()) (problem.weight_is_b ? test.b_scales : test.a_scales).prepared = true;
    test.may_skip_preparing = problem.weight.present();
  } catch (const Error&) {
    return test;  // The call gives the reason, if its device has one.
  }
  return test;
}

GemmCase as_run_on(const GemmCase& test, const GpuDescription& gpu) {
  if (!test.may_skip_preparing || !gpu.is_gated()) return test;
  GemmCase unprepared = test;
  unprepared.a_scales.prepared = unprepared.b_scales.prepared = false;
  return case_problem(unprepared, gpu).problem.weight.present() ? test : unprepared;
}

GroupedCase as_run_on(const GroupedCase& test, const GpuDescription& gpu) {
  if (!test.whole.may_skip_preparing || !gpu.is_gated()) return test;
  GroupedCase unprepared = test;
  unprepared.whole.a_scales.prepared = unprepared.whole.b_scales.prepared = false;
  GroupedCase any_size{.whole = unprepared.whole, .split = test.split, .sizes = {0}};
  any_size.whole.m = any_size.whole.n = any_size.whole.k = 256;
  return case_problem(any_size, gpu).whole.weight.present() ? test : unprepared;
}

}  // namespace tilery
