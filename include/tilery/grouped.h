#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "tilery/gemm.h"

namespace tilery {

/// The sizes of G groups, as int32 on the operands' device. A GPU reads them when the work runs, and never the host.
struct GroupSizes {
  /// Cumulative ends along the axis that is split. Each is clamped between the one before it and the axis's length.
  std::optional<TensorView> offsets{};
  /// Instead, for a (G, M, K) and b (G, K, N): how many of its M rows each group has. Each is clamped to 0..M.
  std::optional<TensorView> counts{};
};

/// For each group g: d = activation(alpha * a @ b + beta * c + bias).
struct GroupedOptions {
  std::optional<TensorView> c{};  // Broadcasts to d, and may be d itself. Not read where beta is 0.
  double alpha = 1.0;
  std::optional<double> beta{};        // 1 if `c` is given.
  std::optional<TensorView> alphas{};  // fp32 (G). Each multiplies `alpha`.
  std::optional<TensorView> betas{};   // fp32 (G). Each multiplies `beta`.
  std::optional<TensorView> bias{};    // (N), or (G, N).
  Activation activation = Activation::none;
  std::optional<std::int64_t> typical_size{};  // Of a group, along the split axis. It only guides the planner.
  bool check = false;  // Waits for the stream, and refuses the first size that would be clamped. Always on for the CPU.
  Stream stream = nullptr;
  Workspace workspace{};       // If absent, what is needed comes from the stream's memory pool.
  double alpha_imaginary = 0;  // For complex inputs, which take no `alphas` or `betas`.
  double beta_imaginary = 0;
};

/// Many products in one persistent launch. The ranks of a and b say what the groups share out:
///
///     a          b          d          sizes
///     (M, K)     (G, K, N)  (M, N)     offsets along M; rows past the last group become 0
///     (M, K)     (K, N)     (G, M, N)  offsets along K
///     (G, M, K)  (K, N)     (M, N)     offsets along N; columns past the last group become 0
///     (G, M, K)  (G, K, N)  (G, M, N)  counts, or none; rows past a count are left as they are
void grouped_gemm(const Operand& a, const Operand& b, const GroupSizes& sizes, const TensorView& d,
                  const GroupedOptions& options = {}, const GemmChoices& choices = {});

/// What that call takes in `options.workspace`. It also compiles and loads the kernels.
std::size_t grouped_workspace_bytes(const Operand& a, const Operand& b, const GroupSizes& sizes, const TensorView& d,
                                    const GroupedOptions& options = {}, const GemmChoices& choices = {});

/// One of a list of products, each with its own M, N and K. All have the same types and formats.
struct GemmGroup {
  Operand a;     // (M, K)
  Operand b;     // (K, N)
  TensorView d;  // (M, N)
  std::optional<TensorView> c{};
  double alpha = 1.0;
  std::optional<double> beta{};
  std::optional<TensorView> bias{};
  double alpha_imaginary = 0;
  double beta_imaginary = 0;
};

struct GroupListOptions {
  Activation activation = Activation::none;
  Stream stream = nullptr;
  Workspace workspace{};
};

void grouped_gemm(std::span<const GemmGroup> groups, const GroupListOptions& options = {},
                  const GemmChoices& choices = {});
std::size_t grouped_workspace_bytes(std::span<const GemmGroup> groups, const GroupListOptions& options = {},
                                    const GemmChoices& choices = {});

}  // namespace tilery
