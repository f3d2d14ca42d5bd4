// What runs where, and on what evidence.
#pragma once

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "core/gpu.h"
#include "gemm/config.h"

namespace tilery {

/// One entry of the tables of the tcgen05 kernels or of those of sm_120.
struct SupportCell {
  std::string_view operation;
  std::string inputs;
  std::vector<GemmConfig> configs;  // All that it stands for.
};

/// None, unless the GPU has such kernels.
std::vector<SupportCell> blackwell_cells(const GpuDescription& gpu);

/// The rows of attention's table.
inline constexpr std::array attention_query_types{DType::e4m3, bf16, fp16, DType::int8};

/// The text of docs/support.md.
std::string support_page();

}  // namespace tilery
