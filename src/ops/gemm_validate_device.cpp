// The limits of each kind of device on a valid GEMM.
#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "core/format.h"
#include "core/text.h"
#include "numbers/codes.h"
#include "ops/gemm_validate.h"
#include "ops/overlap.h"
#include "parts/operands.h"
#include "parts/weight_form.h"

namespace tilery {
namespace {

void check_blocks(const OperandNames& names, const Quantized& matrices, bool k_is_last, int multiple,
                  std::string_view way_out) {
  const BlockShape block = matrices.format.block;
  const int along_k = k_is_last != matrices.is_transposed ? block.columns : block.rows;
  if (along_k == whole_axis || along_k % multiple == 0) return;
  const bool across_k = along_k == 1 && (block.rows != 1 || block.columns != 1);
  refuse("gemm: `", names.operand, "` has the format ", matrices.format, ", and so a scale for every ", along_k,
         " of K, but on a GPU that must be a multiple of ", multiple, " or all of K. ",
         !across_k   ? "Quantize it to such blocks"
         : k_is_last ? "Quantize it along K"
                     : "Quantize the weight as [N, K] and pass its transpose",
         way_out);
}

/// If it is not `decoded`, the tensor cores take its codes as they are.
void check_gpu_format(const OperandNames& names, const Quantized& matrices, bool k_is_last, bool decoded) {
  if (matrices.group_index)
    refuse("gemm: `", names.operand,
           "` has a `group_index`, which no GPU kernel reads. Dequantize it, or use the CPU.");
  if (matrices.scale_layout != ScaleLayout::rows && !(decoded && k_is_last != matrices.is_transposed)) {
    refuse("gemm: `", names.operand, "` has ", matrices.scale_layout, " scales, but on a GPU they must be in rows",
           decoded ? " unless K is its last stored axis" : " unless the other input has 16 bits",
           ". Call `convert_scales`, or use the CPU.");
  }
  if (decoded) return check_blocks(names, matrices, k_is_last, WeightForm::mma_k, ", dequantize it, or use the CPU.");

  const auto require = [&](bool holds, std::string_view rule) {
    if (holds) return;
    refuse("gemm: `", names.operand, "` has the format ", matrices.format, ", but on a GPU ", rule,
           " unless the other input is bf16 or fp16. Dequantize one, quantize to a format such as fp8_1x128, or use "
           "the CPU.");
  };
  const auto [element, scale, block] = matrices.format;
  require(is_fp8(element) || element == DType::int8, "its elements must be e4m3, e5m2 or int8");
  require(scale == fp32 || scale == bf16 || scale == fp16 || scale == DType::ue8m0,
          "its scales must be fp32, bf16, fp16 or ue8m0");
  require(!matrices.zeros, "it may have no `zeros`");
  check_blocks(names, matrices, k_is_last, panel_row_bytes, ", dequantize either input, or use the CPU.");
}

void check_gpu_inputs(OperandRef a, OperandRef b, OperandRef d) {
  const DType of_a = a.element();
  const DType of_b = b.element();
  for (const auto& [name, operand] : {std::pair("a", a), std::pair("b", b)}) {
    if (size_bytes(operand.element()) <= 2) continue;
    refuse("gemm: ", gemm_argument(name, operand.view), " is on ", a.view.device,
           ", where inputs must be bf16 or fp16, or have 8 bits or fewer. Convert them, or use the CPU.");
  }
  const bool decodes = size_bytes(of_a) != size_bytes(of_b);
  if (a.quantized != nullptr) check_gpu_format(a_names, *a.quantized, /*k_is_last=*/true, decodes);
  if (b.quantized != nullptr) check_gpu_format(b_names, *b.quantized, /*k_is_last=*/b.view.rank() == 1, decodes);
  if (decodes && is_fp8(d.element())) {
    refuse("gemm: `a` has ", of_a, " elements and `b` has ", of_b,
           ", for which a GPU has no FP8 result. Ask for a wider one, and quantize that.");
  }
  if (!decodes && of_a != of_b && !(is_fp8(of_a) && is_fp8(of_b))) {
    refuse("gemm: `a` has ", of_a, " elements and `b` has ", of_b,
           ", but on a GPU both must be FP8, or both int8, or one bf16 or fp16. Quantize or dequantize one of "
           "them, or use the CPU.");
  }
}

}  // namespace

void validate_gemm_for_gpu(OperandRef a, OperandRef b, OperandRef d, const GemmOptions& options,
                           const GpuDescription& gpu) {
  const Device device = a.view.device;
  check_gpu_inputs(a, b, d);
  for (const auto& [name, value] : {std::pair("alpha", options.alpha), std::pair("beta", options.beta.value_or(0))}) {
    if (std::isnormal(value) && !std::isnormal(static_cast<float>(value))) {
      refuse("gemm: `", name, "` is ", value, ", but a GPU applies it in fp32, which holds from ",
             std::numeric_limits<float>::min(), " to ", std::numeric_limits<float>::max(), ". Scale an input instead.");
    }
  }
  if (options.workspace.data == nullptr && options.workspace.bytes > 0) {
    refuse("gemm: `workspace` has ", options.workspace.bytes,
           " bytes, but its address is null. Pass memory, or leave it unset.");
  }
  const auto workspace_pairs = static_cast<std::int64_t>(std::min(options.workspace.bytes, gpu.memory_bytes) / 2);
  const TensorView workspace{options.workspace.data, bf16, {workspace_pairs}, device};
  const auto check = [&](const Argument& argument) {
    if (argument.view.dtype == fp64) {
      refuse("gemm: ", argument, " is on ", device,
             ", where it must be bf16, fp16 or fp32. Convert it, or use the CPU.");
    }
    check_gpu_view(argument, gpu.memory_bytes);
    if (options.workspace.data != nullptr && overlap(workspace, argument.view)) {
      refuse("gemm: `workspace` overlaps ", argument, ". Give it memory of its own.");
    }
  };
  for_each_input(a, b, options, check);
  for_each_tensor(out_names, d, check);
}

void validate_gemm_for_cpu(const GemmOptions& options, const GemmChoices& choices) {
  const auto check = [](std::string_view name, bool given) {
    if (given) refuse("gemm: `", name, "` applies to GPU kernels, but the tensors are on the CPU. Leave it unset.");
  };
  check("stream", options.stream != nullptr);
  check("workspace", options.workspace.bytes > 0);
  check("kernel", choices.kernel.has_value());
  check("tile", choices.tile.has_value());
  check("cluster", choices.cluster.has_value());
  check("stages", choices.stages.has_value());
  check("raster", choices.raster.has_value());
  check("swizzle", choices.swizzle.has_value());
  check("sm_limit", choices.sm_limit.has_value());
  check("schedule", choices.schedule.has_value());
  check("splits", choices.splits.has_value());
  check("reduction", choices.reduction.has_value());
  check("whole_waves", choices.whole_waves.has_value());
  check("swap_operands", choices.swap_operands.has_value());
  check("loader", choices.loader.has_value());
}

}  // namespace tilery
