#include "ops/device_groups_validate.h"

#include <cstdint>
#include <string>

#include "core/format.h"
#include "core/text.h"
#include "groups/params.h"
#include "ops/check_conjugation.h"
#include "ops/grouped.h"
#include "ops/renaming.h"
#include "plan/blackwell_inputs.h"
#include "plan/blackwell_route.h"
#include "plan/gemm_choices.h"
#include "plan/gemm_kernels.h"

namespace tilery {
namespace {

void check_size(std::string_view name, std::int64_t size, std::int64_t most, std::string_view which_is = "") {
  if (size >= 0 && size <= most) return;
  refuse("gemm: `", name, "` is ", size, ", but must be from 0 to ", most, which_is, ". Correct it.");
}

bool is_complex_type(DType type) { return type == complex64 || type == planar_type(part_type(type)); }

bool is_fp8_or_fp4(DType type) { return is_fp8(type) || type == DType::e2m1; }

void check_input(std::string_view name, const GroupInput& input, bool is_copied) {
  const auto require = [&](bool holds, const auto&... parts) {
    if (!holds) refuse("gemm: `", name, '.', parts...);
  };
  const bool is_narrow = is_fp8_or_fp4(input.type) || input.type == DType::int8;
  require(is_narrow || input.type <= fp32 || is_complex_type(input.type), "type` is ", input.type,
          ", but no codes are repacked, so it must be bf16, fp16, fp32, e4m3, e5m2, e2m1, int8 or complex. Convert "
          "the input, or pass a list of groups.");
  require(input.k_is_dense || is_copied || size_bytes(input.type) == 2,
          "k_is_dense` is false, but the tensor cores take ", input.type,
          " only with K dense. Store it that way, or pass a list of groups.");
  require(input.scale_layout == ScaleLayout::rows ||
              (input.scale_layout == ScaleLayout::interleaved && has_short_blocks(input)),
          "scale_layout` is ", input.scale_layout,
          ", but must be rows or, with a `block` of 1x16 or 1x32, interleaved. Call `convert_scales`.");
  if (has_short_blocks(input) && is_fp8_or_fp4(input.type)) {
    const bool is_mx = input.block == formats::mxfp8.block && input.scale_type == DType::ue8m0;
    require(is_mx || input.type == DType::e2m1, "block` is ", input.block.value_or(BlockShape{}), " with ",
            input.scale_type, " scales, but so short a block of ", input.type,
            " must be 1x32 with ue8m0. Quantize the input to MXFP8, or pass a list of groups.");
    require(input.scale_type == DType::ue8m0 || input.scale_type == DType::ue4m3 || input.scale_type == DType::ue5m3,
            "scale_type` is ", input.scale_type,
            ", but for e2m1 it must be ue8m0, ue4m3 or ue5m3. Convert the scales, or pass a list of groups.");
    return;
  }
  require(input.type != DType::e2m1,
          "block` must be 1x16 or 1x32 for e2m1. Quantize the input to NVFP4 or MXFP4, or pass a list of groups.");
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

void check_types(const DeviceGroups& groups, bool is_copied) {
  check_input("a", groups.a, is_copied);
  check_input("b", groups.b, is_copied);
  const bool complex = is_complex(groups.a.type);
  const bool are_alike = complex == is_complex(groups.b.type) && part_type(groups.a.type) == part_type(groups.b.type);
  if (!are_alike && !(is_fp8_or_fp4(groups.a.type) && is_fp8_or_fp4(groups.b.type))) {
    refuse("gemm: `a.type` is ", groups.a.type, " and `b.type` is ", groups.b.type,
           ", but they must be equal, each FP8 or e2m1, or complex with equal parts. Convert one, or pass a list of "
           "groups.");
  }
  if ((has_short_blocks(groups.a) || has_short_blocks(groups.b)) &&
      (groups.a.block != groups.b.block || groups.a.scale_type != groups.b.scale_type)) {
    refuse("gemm: `a` and `b` differ in `block` or `scale_type`, but with blocks of 1x16 or 1x32 both must be equal. ",
           "Quantize them alike, or pass a list of groups.");
  }
  const auto require_float = [&](std::string_view name, std::optional<DType> type, std::string_view choice) {
    if (!type || (complex ? is_complex_type(*type) : *type <= fp32)) return;
    refuse("gemm: `", name, "` is ", *type, ", but must be ",
           complex ? "complex64, planar_bf16, planar_fp16 or planar_fp32, as the inputs are complex" : choice,
           ". Pick one of those.");
  };
  if (groups.d_type != DType::int32 || complex) require_float("d_type", groups.d_type, "bf16, fp16, fp32 or int32");
  require_float("c_type", groups.c_type, "bf16, fp16 or fp32");
  require_float("bias_type", groups.bias_type, "bf16, fp16 or fp32");
}

void check_imaginary(const DeviceGroups& groups) {
  check_conjugation("a", groups.a.type, groups.conjugate_a);
  check_conjugation("b", groups.b.type, groups.conjugate_b);
  if (groups.imaginary != nullptr && !is_complex(groups.a.type))
    refuse("gemm: `imaginary` is given, but `a.type` is ", groups.a.type, ", which is real. Leave it null.");
  const DType d = groups.d_type;
  for (const DType type : {groups.a.type, groups.b.type, d, groups.c_type.value_or(d), groups.bias_type.value_or(d)}) {
    if (is_planar(type) && groups.imaginary == nullptr && groups.count > 0) {
      refuse("gemm: `imaginary` is null, but it holds the addresses of the imaginary parts of ", type,
             ". Pass an array of ImaginaryDescription.");
    }
  }
}

void check_way_of_floats(const DeviceGroups& groups, const GemmChoices& choices, bool on_gpu) {
  const DType part = part_type(groups.a.type);
  check_precision(choices, part);
  if (on_gpu && part == fp32 && !choices.precision && !choices.promotion_interval) {
    refuse(
        "gemm: `precision` is unset, but its default depends on K, which only the GPU knows for these groups. Pick "
        "tf32, bf16x6, bf16x8, bf16x9 or fp32.");
  }
  if (copies_inputs(groups, choices) && !groups.most_k) {
    refuse("gemm: `most_k` is unset, but ", is_complex(groups.a.type) ? "complex inputs" : "inputs that are split",
           " are copied to the workspace, whose size depends on it. Set it to the greatest K.");
  }
}

void check_array(const DeviceGroups& groups) {
  check_size("count", groups.count, max_extent);
  if (reinterpret_cast<std::uintptr_t>(groups.imaginary) % alignof(ImaginaryDescription) != 0) {
    refuse("gemm: `imaginary` is misaligned, but must be at a multiple of ", alignof(ImaginaryDescription),
           " bytes. Pass the start of the array.");
  }
  const bool aligned = reinterpret_cast<std::uintptr_t>(groups.descriptions) % alignof(GroupDescription) == 0;
  if (groups.count == 0 || (groups.descriptions != nullptr && aligned)) return;
  refuse("gemm: `descriptions` is ", aligned ? "null" : "misaligned", ", but must point to ", groups.count,
         " of them, at a multiple of ", alignof(GroupDescription), " bytes. Pass the start of the array.");
}

DescribedGroup stand_in(const DeviceGroups& groups) {
  constexpr int side = 256;
  std::uintptr_t address = 0;
  const auto matrix = [&](bool by_rows) {
    address += std::uintptr_t{1} << 50;  // Past any real memory.
    return GroupMatrix{reinterpret_cast<const void*>(address), by_rows ? side : 1, by_rows ? 1 : side};
  };
  return {{.m = side,
           .n = side,
           .k = side,
           .a = matrix(groups.a.k_is_dense),
           .b = matrix(!groups.b.k_is_dense),
           .d = matrix(groups.n_is_dense),
           .a_scales = matrix(true),
           .b_scales = matrix(true)},
          {.a = matrix(true).data, .b = matrix(true).data, .d = matrix(true).data}};
}

GemmOperands validate_group(const GemmGroup& group, const DeviceGroupOptions& options, const Driver* driver) {
  const GemmOptions own = options_of(group, {options.activation, options.stream, options.workspace});
  const GemmOperands operands = validate_gemm(group.a, group.b, group.d, own);
  if (driver == nullptr) return operands;
  validate_gemm_for_gpu(group.a, group.b, group.d, own, operands, driver->gpu(), /*takes_wide=*/true,
                        /*is_blackwell=*/true);
  return operands;
}

/// `matrix` is extent by K.
void check_loadable(std::string_view name, const GroupMatrix& given, const MatrixBatch& matrix, const GroupInput& input,
                    DType other) {
  const bool is_fp4 = input.type == DType::e2m1;
  const int alignment = is_fp4 && other != input.type ? DescribeParams::padded_bytes : tma_alignment_bytes;
  const MatrixBatch lines = Placement{.k_major = input.k_is_dense}.orient(is_fp4 ? as_bytes(matrix) : matrix);
  if (matrix.columns == 0 || (tma_addressing(lines, {}) && row_alignment_bytes(lines, alignment) == alignment)) return;
  const bool rows_are_dense = input.k_is_dense == (name == "a");
  refuse("gemm: `", name, "` (", input.type, ") starts at ", given.data, " with the strides ",
         Dims{given.row_stride, given.column_stride}, ", but its `", rows_are_dense ? "column" : "row",
         "_stride` must be 1, and its address and its other stride positive multiples of ", alignment,
         " bytes. Align and pad it, correct `", name, ".k_is_dense`, or pass a list of groups.");
}

void check_whole_codes(int k, const DeviceGroups& groups) {
  const int multiple = k_multiple(groups.a.type, groups.b.type);
  if (k % multiple == 0) return;
  refuse("gemm: `k` is ", k, ", but for ", groups.a.type, " by ", groups.b.type, " it must be a multiple of ", multiple,
         ". Pad the inputs with zeros, or pass a list of groups.");
}

void check_scales_expected(std::string_view name, const GroupMatrix& scales, const float* global_scale,
                           const GroupInput& input) {
  if (input.scale_layout == ScaleLayout::interleaved && (scales.row_stride != 0 || scales.column_stride != 0)) {
    refuse("gemm: `", name, "_scales` has the strides ", Dims{scales.row_stride, scales.column_stride},
           ", but interleaved scales are dense, so those would play no part. Leave them at 0.");
  }
  if (input.block || (scales.data == nullptr && global_scale == nullptr)) return;
  refuse("gemm: `", name, scales.data != nullptr ? "_scales" : "_global_scale", "` is given, but `", name,
         ".block` is unset, so it would play no part. Set the block, or leave it null.");
}

void check_planes_expected(const ImaginaryDescription& given, const DeviceGroups& groups) {
  const auto check = [](std::string_view name, const void* plane, DType type) {
    if (plane == nullptr || is_planar(type)) return;
    refuse("gemm: `imaginary.", name, "` is given, but `", name, "` is ", type,
           ", whose parts lie together, so it would play no part. Leave it null.");
  };
  check("a", given.a, groups.a.type);
  check("b", given.b, groups.b.type);
  check("d", given.d, groups.d_type);
  check("c", given.c, groups.c_type.value_or(groups.d_type));
  check("bias", given.bias, groups.bias_type.value_or(groups.d_type));
}

}  // namespace

TensorView descriptions_view(const DeviceGroups& groups) {
  return {groups.descriptions, DType::uint8, {groups.count * std::int64_t{sizeof(GroupDescription)}}, groups.device};
}

std::optional<TensorView> imaginary_view(const DeviceGroups& groups) {
  if (groups.imaginary == nullptr) return {};
  return TensorView(groups.imaginary, DType::uint8, {groups.count * std::int64_t{sizeof(ImaginaryDescription)}},
                    groups.device);
}

GemmOperands validate_device_groups(const DeviceGroups& groups, const DeviceGroupOptions& options,
                                    const GemmChoices& choices, const Driver* driver) {
  check_array(groups);
  const std::int64_t most = is_complex(groups.a.type) ? max_extent / 2 : max_extent;  // A kernel counts the parts.
  check_size("most_m", groups.most_m, most);
  check_size("most_n", groups.most_n, most);
  check_size("most_k", groups.most_k.value_or(0), most);
  check_size("typical_m", groups.typical_m.value_or(0), most);
  check_size("typical_k", groups.typical_k.value_or(0), most);
  check_types(groups, copies_inputs(groups, choices));
  check_imaginary(groups);
  check_way_of_floats(groups, choices, driver != nullptr);
  if (is_gated(options.activation) && options.activation <= Activation::clamped_swiglu) {
    refuse("gemm: `activation` is ", options.activation,
           ", but groups that are described on the device take no gated one. Apply it afterwards, or pass a list of "
           "groups.");
  }
  if (driver != nullptr) {
    validate_tensor_for_gpu(gemm_argument("descriptions", descriptions_view(groups)), options.workspace, driver->gpu());
    if (const auto view = imaginary_view(groups))
      validate_tensor_for_gpu(gemm_argument("imaginary", *view), options.workspace, driver->gpu());
  } else {
    validate_gemm_for_cpu({.stream = options.stream, .workspace = options.workspace}, choices);
  }
  return validate_group(tensors_of(stand_in(groups), groups), options, driver);
}

void check_route(const DeviceGroups& groups, BlackwellForm form, const GemmOperands& stand_in,
                 const GemmChoices& choices, const GpuDescription& gpu) {
  if (!has_short_blocks(groups.a) || form.scale_block > 0) return;
  GpuDescription proven = gpu;
  proven.is_proven = true;
  const std::string subject =
      concat("gemm: `a.block` is ", groups.a.block.value_or(BlockShape{}), " with ", groups.a.scale_type,
             " scales, which groups that are described on the device leave to the tensor cores, but ");
  if (blackwell_form(stand_in, {}, proven).scale_block == 0)
    refuse(subject, "those of the ", gpu.name, " take no such scales. Pass a list of groups, or use the CPU.");
  if (choices.kernel) {
    refuse(subject, "`kernel` is ", *choices.kernel, ", which cannot use them so. Pick ",
           alternatives(own_kernel_names(gpu)), '.');
  }
  refuse(subject, "their kernels have not passed the selftest on the ", gpu.name,
         ". Run `tilery selftest`, or set `kernel` to ", alternatives(own_kernel_names(gpu)), '.');
}

std::vector<GemmOperands> check_descriptions(std::span<const DescribedGroup> descriptions, const DeviceGroups& groups,
                                             const DeviceGroupOptions& options, const GemmChoices& choices,
                                             const Driver* driver) {
  std::vector<GemmGroup> tensors;
  std::vector<GemmOperands> operands;
  for (const DescribedGroup& group : descriptions) {
    renamed({.operation = "grouped_gemm", .group = std::ssize(operands)}, [&] {
      check_size("m", group.m, groups.most_m, ", which is `most_m`");
      check_size("n", group.n, groups.most_n, ", which is `most_n`");
      check_size("k", group.k, groups.most_k.value_or(max_extent), groups.most_k ? ", which is `most_k`" : "");
      check_planes_expected(group.imaginary, groups);
      check_scales_expected("a", group.a_scales, group.a_global_scale, groups.a);
      check_scales_expected("b", group.b_scales, group.b_global_scale, groups.b);
      operands.push_back(validate_group(tensors.emplace_back(tensors_of(group, groups)), options, driver));
      if (operands.back().d.empty() || copies_inputs(groups, choices)) return;
      const GemmLayout layout = gemm_layout(operands.back());
      check_whole_codes(group.k, groups);
      check_loadable("a", group.a, layout.a, groups.a, groups.b.type);
      check_loadable("b", group.b, layout.b, groups.b, groups.a.type);
    });
  }
  check_groups_apart(tensors, operands);
  return operands;
}

}  // namespace tilery
