// Cases that name a tile of the portable kernel. They follow the catalogue, and so suit whichever GPU it is for.
#include <utility>

#include "core/complex.h"
#include "core/text.h"
#include "plan/gemm_choices.h"
#include "plan/gemm_layout.h"
#include "plan/portable_catalogue.h"
#include "plan/portable_kernels.h"
#include "trial/float_cases.h"
#include "trial/portable_cases.h"

namespace tilery {
namespace {

using enum DType;

/// Gives it inputs for which the planner takes this kernel, with any records as a.
void set_narrow_inputs(GemmCase& test, const GemmConfig& c) {
  if (c.decodes()) {
    test.a_type = c.weight.element;
    test.a_format = format_of(c.weight);
    test.a_scales.zeros = c.weight.zeros;
    if (c.promotes) test.b_format = Format{c.b_input, fp32, {1, whole_axis}};
  } else if (c.scales != Scales::none) {
    const BlockShape row{1, c.scales == Scales::at_end ? whole_axis : 128};
    test.a_format = Format{c.input, fp32, row};
    test.b_format = Format{c.b_input, fp32, c.scales == Scales::wide_blocks ? BlockShape{128, 128} : row};
    test.choices.fast_accumulate = is_fp8(c.input) && !c.promotes;
  }
}

/// So many tiles and steps, the last of each ragged, for two CTAs to share. The lines are aligned.
GemmCase tiled(const GemmConfig& c, int tiles_m, int tiles_n, int steps) {
  GemmCase test = on(c);
  test.choices.kernel = portable_kernel_name;
  test.choices.sm_limit = 2;
  test.choices.schedule = Schedule::data_parallel;
  if (!c.complex) test.b_type = c.b_input;
  test.a.column_major = !c.a_k_major;
  test.b.column_major = c.b_k_major;
  for (Storage* storage : {&test.a, &test.b, &test.c, &test.d}) storage->line_alignment = 2 * tma_alignment;
  set_narrow_inputs(test, c);
  if (c.output == e4m3) test.d_format = Format{e4m3, fp32, {1, 128}};
  if (c.sparse) test.sparse = SparseInput::a;
  return sized(test, tiles_m * c.tile_m - 21, tiles_n * c.tile_n - 6, steps * c.tile_k() - 11);
}

/// One that would show if it ran twice.
GemmCase with_epilogue(GemmCase test) {
  if (test.d_type == int32) return test;
  test = with_addends(test);
  if (is_gated(test.activation)) test.beta.reset();
  return test;
}

void add_stages(CaseList& list, const std::string& name, const GemmConfig& c, const GpuDescription& gpu) {
  const KernelPlan plan{.problem = on_gpu({}, {.kernel = std::string(portable_kernel_name)}, gpu), .config = c};
  const int most = plan.fitting_stages(gpu.shared_bytes_per_cta);
  for (int stages = min_stages; stages <= most; ++stages) {
    GemmCase test = tiled(c, 1, 3, stages + 2);
    test.choices.stages = stages;
    list.add(concat("portable/stages/", name, '_', stages), test);
  }
  for (const int steps : {1, 2}) {  // No more than are loaded before the first is multiplied.
    GemmCase test = with_epilogue(tiled(c, 1, 3, steps));
    test.choices.sm_limit = 1;
    test.choices.constant_b = steps == 2;
    list.add(concat("portable/k_steps/", name, '_', steps), test);
  }
}

void add_schedules(CaseList& list, const std::string& name, const GemmConfig& c) {
  for (const Reduction reduction : {Reduction::ordered, Reduction::unordered, Reduction::separate}) {
    // The second launch would be a kernel to compile for each epilogue.
    if (reduction == Reduction::separate && (is_fp8(c.output) || c.activation != Activation::none)) continue;
    GemmCase test = with_epilogue(tiled(c, 1, 2, 7));
    test.entry = Entry::plan;
    test.choices.reduction = reduction;
    test.choices.sm_limit = 3;
    test.choices.schedule = Schedule::stream_k;
    list.add(concat("portable/stream_k/", name, '_', reduction), test);
    test.choices.schedule = Schedule::split_k;
    test.choices.splits = 3;
    // Atomic additions are exact only on integers.
    list.add(concat("portable/split_k/", name, '_', reduction), test,
             reduction == Reduction::unordered ? Fill::integers : Fill::normal);
  }
}

/// Lines that are aligned to less than 16 bytes are loaded as they lie, in smaller pieces.
void add_alignments(CaseList& list, const std::string& name, const GemmConfig& c) {
  for (int bytes = size_bytes(c.b_input); bytes < tma_alignment_bytes; bytes *= 2) {
    const int elements = bytes / size_bytes(c.b_input);
    GemmCase test = tiled(c, 2, 2, 2);
    test.b.offset = test.b.line_alignment = elements;
    if (!c.has_records()) test.a.offset = test.a.line_alignment = elements;
    test.choices.loader = Loader::cp_async;
    list.add(concat("portable/aligned_to_", bytes, '/', name), test);
  }
}

void add_orders(CaseList& list, const GemmConfig& c) {
  for (const Raster raster : {Raster::along_m, Raster::along_n}) {
    for (const int swizzle : {1, 2, 4, 8}) {
      GemmCase test = tiled(c, 9, 11, 1);
      test.choices.raster = raster;
      test.choices.swizzle = swizzle;
      test.choices.sm_limit = 7;
      list.add(concat("portable/order/", raster, "_swizzle_", swizzle), test);
    }
  }
}

}  // namespace

std::vector<GemmCase> portable_kernel_cases(const GpuDescription& gpu) {
  CaseList list;
  bool has_orders = false;
  for (const GemmConfig& c : portable_configs(Coverage::pairwise, gpu)) {
    // Other cases have groups, and the very long K for which sparse int8 is promoted.
    if (c.grouped() || (c.sparse && c.input == int8 && c.promotes)) continue;
    const std::string name = gemm_source(c).name.substr(std::size("tilery_portable"));
    list.add("portable/variant/" + name, tiled(c, 2, 2, 3));
    list.add_normal(concat("portable/variant/", name, "_epilogue"), with_epilogue(tiled(c, 1, 2, 2)));
    add_stages(list, name, c, gpu);
    add_schedules(list, name, c);
    if (!c.has_planes() && !c.complex) add_alignments(list, name, c);
    if (!std::exchange(has_orders, true)) add_orders(list, c);
  }
  return list.take();
}

}  // namespace tilery
