// Grouped GEMM over groups that only the GPU knows, such as those that a kernel of the caller's describes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "tilery/gemm.h"
#include "tilery/group_description.h"

namespace tilery {

/// What the a, or the b, of all groups have in common.
struct GroupInput {
  /// bf16, fp16, fp32 or int8 for both inputs, or e4m3, e5m2 or e2m1 for each. The strides of e2m1 count bytes, and its
  /// K is even. Beside FP8 its K is a multiple of 128, and it is aligned to 32 bytes. Or both are complex, with parts
  /// of one type. Those are copied to the workspace, and so is fp32 that the `precision` splits.
  DType type = bf16;
  /// Otherwise M or N is dense, which takes 16 bits. The first element, and the other stride, are multiples of 16
  /// bytes. An input that is copied may have any strides, but is read fastest if this is true of them.
  bool k_is_dense = true;
  /// If it is set, an input of 8 bits or fewer has scales, and may have a global scale. For b it is that of the N x K
  /// weight, so `columns` always runs along K: a multiple of 128, or `whole_axis`. Or both inputs have the block and
  /// the scales of NVFP4 or of an MX format, as e2m1 must. On a GPU that takes Blackwell or Rubin.
  std::optional<BlockShape> block{};
  DType scale_type = fp32;  // Or bf16, fp16 or ue8m0, or that of NVFP4.
  /// Only those of NVFP4 and MX may be interleaved. They are then dense, and their strides are left at 0.
  ScaleLayout scale_layout = ScaleLayout::rows;
};

/// An array of descriptions, and what the host must know of it.
struct DeviceGroups {
  const GroupDescription* descriptions = nullptr;  // On `device`. A GPU reads them when the work runs.
  std::int64_t count = 0;
  Device device = Device::cuda();
  std::int64_t most_m = 0;  // A GPU clamps each M and N between 0 and these, and a negative K to 0.
  std::int64_t most_n = 0;
  GroupInput a{};
  GroupInput b{};
  DType d_type = bf16;
  bool n_is_dense = true;                   // In d. Any strides give the right result, but these are stored fastest.
  std::optional<DType> c_type{};            // If unset, that of d.
  std::optional<DType> bias_type{};         // Likewise.
  std::optional<std::int64_t> typical_m{};  // These two only guide the planner.
  std::optional<std::int64_t> typical_k{};
  /// A GPU clamps each K to this. Inputs that are copied need it: each group gets room for the greatest sizes.
  std::optional<std::int64_t> most_k{};
  /// For complex groups, one beside each description. If it is null, no type is planar and all factors are real.
  const ImaginaryDescription* imaginary = nullptr;
  bool conjugate_a = false;
  bool conjugate_b = false;
};

struct DeviceGroupOptions {
  Activation activation = Activation::none;  // Not a gated one.
  bool check = false;  // Waits for the stream, and refuses the first bad group. Always on for the CPU.
  Stream stream = nullptr;
  Workspace workspace{};  // If absent, what is needed comes from the stream's memory pool.
};

/// Runs all groups in one persistent launch. A group whose a or b is not aligned as `GroupInput` says gets NaN.
void grouped_gemm(const DeviceGroups& groups, const DeviceGroupOptions& options = {}, const GemmChoices& choices = {});

/// What that call takes in `options.workspace`. It also compiles and loads the kernels, and reads no description.
std::size_t grouped_workspace_bytes(const DeviceGroups& groups, const DeviceGroupOptions& options = {},
                                    const GemmChoices& choices = {});

}  // namespace tilery
