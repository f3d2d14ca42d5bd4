#include "ops/device_groups_validate.h"

#include <cstdint>

#include "core/text.h"
#include "ops/described_group.h"
#include "ops/grouped.h"
#include "ops/renaming.h"

namespace tilery {
namespace {

void check_size(std::string_view name, std::int64_t size, std::int64_t most, std::string_view which_is = "") {
  if (size >= 0 && size <= most) return;
  refuse("gemm: `", name, "` is ", size, ", but must be from 0 to ", most, which_is, ". Correct it.");
}

void check_input(std::string_view name, const GroupInput& input) {
  const auto require = [&](bool holds, const auto&... parts) {
    if (!holds) refuse("gemm: `", name, '.', parts...);
  };
  const bool is_narrow = is_fp8(input.type) || input.type == DType::int8;
  require(is_narrow || input.type == bf16 || input.type == fp16, "type` is ", input.type,
          ", but must be bf16, fp16, e4m3, e5m2 or int8. Convert the input, or pass a list of groups.");
  require(input.k_is_dense || !is_narrow, "k_is_dense` is false, but the tensor cores take ", input.type,
          " only with K dense. Store it that way, or pass a list of groups.");
  if (!input.block) return;
  require(is_narrow, "block` is set, but ", input.type, " has no scales. Leave it unset.");
  const auto [rows, columns] = *input.block;
  const auto side = [](int size) { return size == whole_axis ? "all" : concat(size); };
  require(rows > 0 && columns > 0 && (columns == whole_axis || columns % panel_row_bytes == 0), "block` is ",
          side(rows), 'x', side(columns), ", but its sides must be positive, and that along K a multiple of ",
          panel_row_bytes, " or `whole_axis`. Quantize the input to such blocks, or pass a list of groups.");
  require(input.scale_type <= fp32 || input.scale_type == DType::ue8m0, "scale_type` is ", input.scale_type,
          ", but must be fp32, bf16, fp16 or ue8m0. Convert the scales.");
}

void check_types(const DeviceGroups& groups) {
  check_input("a", groups.a);
  check_input("b", groups.b);
  if (groups.a.type != groups.b.type && !(is_fp8(groups.a.type) && is_fp8(groups.b.type))) {
    refuse("gemm: `a.type` is ", groups.a.type, " and `b.type` is ", groups.b.type,
           ", but they must be equal, or both FP8. Convert one, or pass a list of groups.");
  }
  const auto require_float = [](std::string_view name, DType type, std::string_view choice) {
    if (type > fp32) refuse("gemm: `", name, "` is ", type, ", but must be ", choice, ". Pick one of those.");
  };
  if (groups.d_type != DType::int32) require_float("d_type", groups.d_type, "bf16, fp16, fp32 or int32");
  require_float("c_type", groups.c_type.value_or(fp32), "bf16, fp16 or fp32");
  require_float("bias_type", groups.bias_type.value_or(fp32), "bf16, fp16 or fp32");
}

void check_array(const DeviceGroups& groups) {
  check_size("count", groups.count, max_extent);
  const bool aligned = reinterpret_cast<std::uintptr_t>(groups.descriptions) % alignof(GroupDescription) == 0;
  if (groups.count == 0 || (groups.descriptions != nullptr && aligned)) return;
  refuse("gemm: `descriptions` is ", aligned ? "null" : "misaligned", ", but must point to ", groups.count,
         " of them, at a multiple of ", alignof(GroupDescription), " bytes. Pass the start of the array.");
}

GroupDescription stand_in(const DeviceGroups& groups) {
  constexpr int side = 256;
  std::uintptr_t address = 0;
  const auto matrix = [&](bool by_rows) {
    address += std::uintptr_t{1} << 50;  // Past any real memory.
    return GroupMatrix{reinterpret_cast<const void*>(address), by_rows ? side : 1, by_rows ? 1 : side};
  };
  return {.m = side,
          .n = side,
          .k = side,
          .a = matrix(groups.a.k_is_dense),
          .b = matrix(!groups.b.k_is_dense),
          .d = matrix(groups.n_is_dense),
          .a_scales = matrix(true),
          .b_scales = matrix(true)};
}

GemmOperands validate_group(const GemmGroup& group, const DeviceGroupOptions& options, const Driver* driver) {
  const GemmOptions own = options_of(group, {options.activation, options.stream, options.workspace});
  const GemmOperands operands = validate_gemm(group.a, group.b, group.d, own);
  if (driver != nullptr) validate_gemm_for_gpu(group.a, group.b, group.d, own, operands, driver->gpu());
  return operands;
}

/// `matrix` is extent by K.
void check_loadable(std::string_view name, const GroupMatrix& given, const MatrixBatch& matrix,
                    const GroupInput& input) {
  if (matrix.columns == 0 || tma_addressing(Placement{.k_major = input.k_is_dense}.orient(matrix), {})) return;
  const bool rows_are_dense = input.k_is_dense == (name == "a");
  refuse("gemm: `", name, "` (", input.type, ") starts at ", given.data, " with the strides ",
         Dims{given.row_stride, given.column_stride}, ", but its `", rows_are_dense ? "column" : "row",
         "_stride` must be 1, and its address and its other stride positive multiples of ", tma_alignment_bytes,
         " bytes. Align and pad it, correct `", name, ".k_is_dense`, or pass a list of groups.");
}

void check_scales_expected(std::string_view name, const GroupMatrix& scales, const float* global_scale,
                           const GroupInput& input) {
  if (input.block || (scales.data == nullptr && global_scale == nullptr)) return;
  refuse("gemm: `", name, scales.data != nullptr ? "_scales" : "_global_scale", "` is given, but `", name,
         ".block` is unset, so it would play no part. Set the block, or leave it null.");
}

}  // namespace

TensorView descriptions_view(const DeviceGroups& groups) {
  return {groups.descriptions, DType::uint8, {groups.count * std::int64_t{sizeof(GroupDescription)}}, groups.device};
}

GemmOperands validate_device_groups(const DeviceGroups& groups, const DeviceGroupOptions& options,
                                    const GemmChoices& choices, const Driver* driver) {
  refuse_precision(choices);
  check_array(groups);
  check_size("most_m", groups.most_m, max_extent);
  check_size("most_n", groups.most_n, max_extent);
  check_size("typical_m", groups.typical_m.value_or(0), max_extent);
  check_size("typical_k", groups.typical_k.value_or(0), max_extent);
  check_types(groups);
  if (is_gated(options.activation) && options.activation <= Activation::clamped_swiglu) {
    refuse("gemm: `activation` is ", options.activation,
           ", but groups that are described on the device take no gated one. Apply it afterwards, or pass a list of "
           "groups.");
  }
  if (driver != nullptr) {
    validate_tensor_for_gpu(gemm_argument("descriptions", descriptions_view(groups)), options.workspace, driver->gpu());
  } else {
    validate_gemm_for_cpu({.stream = options.stream, .workspace = options.workspace}, choices);
  }
  return validate_group(tensors_of(stand_in(groups), groups), options, driver);
}

std::vector<GemmOperands> check_descriptions(std::span<const GroupDescription> descriptions, const DeviceGroups& groups,
                                             const DeviceGroupOptions& options, const Driver* driver) {
  std::vector<GemmGroup> tensors;
  std::vector<GemmOperands> operands;
  for (const GroupDescription& group : descriptions) {
    renamed({.operation = "grouped_gemm", .group = std::ssize(operands)}, [&] {
      check_size("m", group.m, groups.most_m, ", which is `most_m`");
      check_size("n", group.n, groups.most_n, ", which is `most_n`");
      check_size("k", group.k, max_extent);
      check_scales_expected("a", group.a_scales, group.a_global_scale, groups.a);
      check_scales_expected("b", group.b_scales, group.b_global_scale, groups.b);
      operands.push_back(validate_group(tensors.emplace_back(tensors_of(group, groups)), options, driver));
      if (operands.back().d.empty()) return;
      const GemmLayout layout = gemm_layout(operands.back());
      check_loadable("a", group.a, layout.a, groups.a);
      check_loadable("b", group.b, layout.b, groups.b);
    });
  }
  check_groups_apart(tensors, operands);
  return operands;
}

}  // namespace tilery
