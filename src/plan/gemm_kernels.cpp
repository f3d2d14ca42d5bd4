#include "plan/gemm_kernels.h"

#include <algorithm>

#include "convert/repack_params.h"
#include "core/text.h"
#include "gemm/sum_parts_params.h"
#include "plan/entry_point.h"

namespace tilery {

namespace {

const char* name_of(Scales scales) {
  return std::array{"none", "at_end", "wide_blocks", "every_column"}[static_cast<int>(scales)];
}

std::string name_of_inputs(const GemmConfig& c) {
  if (const WeightForm& w = c.weight; w.present()) {
    const char* const shared = std::array{"", "_along_k", "_across_rows"}[static_cast<int>(w.shared)];
    return concat(w.element, w.blocks > 0 ? concat('_', w.scale, '_', w.step_k / w.blocks, shared) : "",
                  w.zeros ? "_zeros" : "", is_fp8(c.input) ? "_by_" : "_to_", c.b_input);
  }
  if (c.input == fp32) return concat(c.precision, c.has_planes() ? concat("_every_", c.promotion_interval) : "");
  if (c.input == fp64) return c.uses_cores() ? "fp64_on_cores" : "fp64";
  if (size_bytes(c.input) == 1)
    return concat(c.input, '_', c.b_input, '_', name_of(c.scales), c.promotes ? "_promoting" : "");
  return concat(c.input, '_', c.a_k_major ? 'k' : 'm', c.b_k_major ? 'k' : 'n');
}

}  // namespace

KernelSource gemm_source(const GemmConfig& c) {
  const std::string name =
      concat("tilery_", c.portable ? "portable" : kernel_name(c.consumers), '_', c.tile_m, 'x', c.tile_n, '_',
             c.sparse    ? "sparse_"
             : c.complex ? "complex_"
                         : "",
             name_of_inputs(c), '_', c.output, '_', c.activation, c.gates_rows ? "_of_rows" : "",
             c.loader == Loader::tma || c.portable ? "" : "_cp_async",
             std::array{"", "_groups", "_trimmed_groups", "_listed_groups"}[static_cast<int>(c.group_form)],
             c.gathers ? "_gathered" : "");
  const std::string function = concat(
      c.portable ? "portable" : "sm90", "_gemm<GemmConfig{Consumers{", static_cast<int>(c.consumers), "}, ", c.tile_m,
      ", ", c.tile_n, ", DType::", c.input, ", DType::", c.output, ", ", std::boolalpha, c.a_k_major, ", ", c.b_k_major,
      ", Activation::", c.activation, ", Loader::", c.loader, ", DType::", c.b_input, ", Scales::", name_of(c.scales),
      ", ", c.promotes, ", {DType::", c.weight.element, ", DType::", c.weight.scale, ", ", c.weight.blocks, ", ",
      c.weight.zeros, ", SharedScales{", static_cast<int>(c.weight.shared), "}}, GroupForm{",
      static_cast<int>(c.group_form), "}, ", c.gathers, ", ", c.gates_rows, ", Precision::", c.precision, ", ",
      c.promotion_interval, ", ", c.sparse, ", ", c.complex, ", ", c.portable, c.has_mbarriers ? ", true" : "", "}>");
  KernelSource source =
      entry_point(name, c.portable ? "gemm/portable.cuh" : "gemm/sm90.cuh", "GemmParams", c.threads(), function);
  if (c.portable) {
    make_portable(source);
  } else if (c.consumer_groups() > 1) {
    source.least_registers = c.registers();
  }
  return source;
}

KernelSource sum_parts_source(SumKernel kernel) {
  const auto [output, activation, complex] = kernel;
  return entry_point(
      concat("tilery_sum_parts_", complex ? "complex_" : "", output, '_', activation), "gemm/sum_parts.cuh",
      "SumPartsParams", SumPartsParams::most_threads,
      concat("sum_parts<DType::", output, ", Activation::", activation, ", ", std::boolalpha, complex, '>'));
}

KernelSource repack_source(RepackKernel kernel) {
  const int element_bytes = kernel.element_bytes;
  if (kernel.by_float_tiles()) {
    const char* const name = kernel.splits        ? "tilery_split_floats"
                             : element_bytes == 2 ? "tilery_repack_parts"
                             : element_bytes == 8 ? "tilery_repack_doubles"
                                                  : "tilery_repack_floats";
    return entry_point(name, "convert/repack_floats.cuh", "RepackParams", RepackParams::threads,
                       concat("repack_floats<", element_bytes, ", ", std::boolalpha, kernel.splits, '>'),
                       RepackParams::resident_ctas(std::max(element_bytes, size_bytes(fp32))));
  }
  return entry_point(element_bytes == 1 ? "tilery_repack_bytes" : "tilery_repack", "convert/repack.cuh", "RepackParams",
                     RepackParams::threads, concat("repack<", element_bytes, '>'),
                     RepackParams::resident_ctas(element_bytes));
}

}  // namespace tilery
