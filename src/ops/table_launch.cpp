#include "ops/table_launch.h"

#include <algorithm>
#include <bit>

#include "ops/memo.h"

namespace tilery {

Kernel load_group_job(const std::shared_ptr<Driver>& driver, GroupJob job) {
  thread_local Memo<GroupJob, Kernel, 64> kernels;
  return kernels.get(driver, job, [&] { return driver->load(group_job_source(job)); });
}

TableLaunch::TableLaunch(const std::shared_ptr<Driver>& driver, const GroupedPlan& plan)
    : plan_(plan), tabulate_(load_group_job(driver, GroupJob::tabulate)) {
  if (plan.most_blocks == 0) return;
  gemm_ = load_gemm_kernel(driver, plan.gemm);
  plan_.tiling.workers = std::min<u32>(plan.tiling.workers, gemm_.resident_clusters);
  gemm_.shape.ctas = plan_.tiling.workers * gemm_.shape.cluster_ctas;
}

void TableLaunch::place(Arena& arena, TabulateParams& tabulate, Sm90Params& gemm) const {
  gemm.table = {.entries = arena.take<TableEntry>(plan_.table_entries()), .next_ticket = arena.take<u32>(1)};
  gemm.reduction.slots = arena.take<Quad>(plan_.slots() * plan_.gemm.slot_bytes() / sizeof(Quad));
  gemm.reduction.counters = arena.take<u32>(plan_.counters());
  tabulate.table = gemm.table;
  tabulate.counters = gemm.reduction.counters;
  tabulate.counter_count = plan_.counters();
}

std::size_t TableLaunch::workspace_bytes() const {
  Arena arena;
  TabulateParams tabulate{};
  Sm90Params gemm{};
  place(arena, tabulate, gemm);
  return arena.bytes();
}

/// The GEMM cannot set itself up on an SM that this occupies, so it takes few unless it may have much to clear.
LaunchShape TableLaunch::tabulate_shape(const RestParams& rest) const {
  constexpr u32 least_threads = 256;
  constexpr double cleared_bytes_per_cta = 1 << 20;
  const u32 threads = std::clamp<u32>(std::bit_ceil(plan_.groups), least_threads, most_cta_threads);
  const double cleared = rest.d.data == nullptr ? 0.0 : 1.0 * rest.rows.divisor() * rest.units * rest.unit_bytes;
  const double ctas = std::max(1.0 * ceil_div(plan_.table_entries(), threads), cleared / cleared_bytes_per_cta);
  return {.ctas = static_cast<u32>(std::min<double>(ctas, plan_.gemm.sm_limit)),
          .threads = threads,
          .shared_bytes = TabulateParams::shared_bytes};
}

void TableLaunch::run(const LaunchQueue& queue, TabulateParams tabulate, Sm90Params gemm, void* workspace) const {
  Arena arena(workspace);
  place(arena, tabulate, gemm);
  tabulate.tiling = plan_.tiling;
  tabulate.groups = plan_.groups;
  queue.launch(tabulate_, tabulate_shape(tabulate.rest), tabulate);
  if (plan_.most_blocks == 0) return;
  gemm.schedule = {TileOrder({1, 1, 1}, plan_.gemm.cluster_layout(), Raster{}, 1), KSteps{}, Partition{}};
  queue.launch(gemm_.kernel, gemm_.shape, gemm);
}

}  // namespace tilery
