#include "plan/gemm_candidates.h"

#include <algorithm>

#include "plan/gemm_layout.h"
#include "plan/sm100_kernels.h"

namespace tilery {
namespace {

/// Of the tiles that can serve a product with records.
int fewest_columns(const KernelPlan& plan) {
  const GemmProblem& problem = plan.problem;
  if (problem.sparse != Side::neither && gates_by_halves(problem.activation)) {
    if (!plan.swapped && !problem.b_k_major) return 2 * GemmConfig::panel_rows;
    if (problem.is_portable()) return least_gated_columns;  // No narrower one is tall enough for both halves.
  }
  if ((is_gated(problem.activation) && !plan.swapped) || problem.blackwell.scale_block > 0) return least_gated_columns;
  return (problem.is_sm120() ? problem.tiles() : sm90_tiles_for_decoding).back().n;
}

}  // namespace

bool is_considered(const KernelPlan& plan, const GemmTile& tile, const GemmChoices& choices) {
  const GemmProblem& problem = plan.problem;
  if (choices.tile || (choices.kernel && !problem.is_portable())) return true;
  if (choices.swap_operands || tile.unasked == Unasked::never) return tile.unasked != Unasked::never;
  if (tile.mma_ctas > 1 && tile.m >= problem.m) return false;  // The second CTA would have only padding.
  if (problem.expanded != Side::neither) return true;
  if (problem.in_records() != Side::neither) return tile.n == fewest_columns(plan) || tile.n < 2 * problem.n;
  if (!plan.swapped) {
    const bool mostly_padding = !problem.is_tcgen05() && tile.m > GemmConfig::mma_m && tile.m >= 2 * problem.m;
    return (tile.unasked == Unasked::as_given || tile.unasked == Unasked::either) && !mostly_padding;
  }
  // Unless B is K-major, a narrow tile still loads a whole panel.
  const bool is_narrowest = problem.is_tcgen05() && problem.blackwell.scale_block > 0 && tile.n == GemmConfig::mma_m;
  const bool wasteful =
      tile.n < GemmConfig::mma_m ? !problem.b_k_major && problem.n > tile.n : tile.n >= 2 * problem.n && !is_narrowest;
  const bool same_kernel = problem.a_k_major == problem.b_k_major;
  return (tile.unasked == Unasked::swapped || (tile.unasked == Unasked::either && same_kernel)) && !wasteful;
}

std::optional<Loader> copying_loader(const KernelPlan& plan, const GemmChoices& choices) {
  const GemmProblem& problem = plan.problem;
  if (problem.is_portable()) return Loader::cp_async;
  const auto needs_copies = [](int alignment) { return alignment > 0 && alignment < tma_alignment_bytes; };
  const bool copies_a = needs_copies(problem.a_alignment_bytes);
  const bool copies_b = needs_copies(problem.b_alignment_bytes);
  if (!copies_a && !copies_b) return {};
  if (problem.is_tcgen05()) return !copies_a ? Loader::tma_a : !copies_b ? Loader::tma_b : Loader::cp_async;
  const bool multicasts = choices.cluster.value_or(ClusterShape{}) != ClusterShape{};
  return multicasts ? std::nullopt : std::optional(Loader::cp_async);
}

ClusterShape least_cluster(const KernelPlan& plan, const GemmChoices& choices) {
  if (const auto& named = choices.fallback_cluster) return plan.swapped ? other(*named) : *named;
  return {.m = plan.config.blackwell.ctas, .n = 1};
}

bool is_considered(const KernelPlan& plan, ClusterShape cluster, ClusterShape least) {
  const GemmConfig& c = plan.config;
  if (c.is_sm120()) return false;
  const bool has_neighbours = (cluster.m == least.m || plan.problem.m > std::int64_t{c.tile_m} * (cluster.m - 1)) &&
                              (cluster.n == least.n || plan.problem.n > std::int64_t{c.tile_n} * (cluster.n - 1));
  if (c.has_records() && cluster.n > 1) return false;  // Records are not multicast.
  return has_neighbours && cluster != least && cluster.m * cluster.n <= plan.sm_limit && may_share(c, cluster) &&
         divides(least, cluster);
}

/// A cluster of more than two must fit into one group of SMs. An H100 has 120 of its 132 SMs in groups of up to 16, and
/// two groups have another pair.
int resident_clusters(const GpuDescription& gpu, int sm_limit, int cluster_ctas) {
  constexpr int group_sms = 16;
  const int grouped = gpu.sm_count - gpu.sm_count / 11;
  const int with_pair = std::min(2, grouped / group_sms);
  const int in_groups = with_pair * ((group_sms + 2) / cluster_ctas) +
                        (grouped / group_sms - with_pair) * (group_sms / cluster_ctas) +
                        grouped % group_sms / cluster_ctas;
  return std::max(1, std::min(cluster_ctas > 2 ? in_groups : sm_limit, sm_limit / cluster_ctas));
}

}  // namespace tilery
