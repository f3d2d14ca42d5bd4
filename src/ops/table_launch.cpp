#include "ops/table_launch.h"

#include <algorithm>
#include <bit>

#include "ops/memo.h"

namespace tilery {

Kernel load_group_job(const std::shared_ptr<Driver>& driver, GroupJob job) {
  thread_local Memo<GroupJob, Kernel, 64> kernels;
  return kernels.get(driver, job, [&] { return driver->load(group_job_source(job)); });
}

TableJob clearing_job(TableJob job, const RestParams& rest) {
  (job.tiling.axis == Axis::m ? job.tiling.n : job.tiling.m) = 0;
  job.tiling.may_cut = false;
  job.tiling.workers = job.most_entries = job.counter_count = 0;
  ++job.table.next_ticket;
  job.rest = rest;
  return job;
}

TableLaunch::TableLaunch(const std::shared_ptr<Driver>& driver, const GroupedPlan& plan)
    : plan_(plan), tabulate_(load_group_job(driver, GroupJob::tabulate)) {
  if (plan.most_blocks == 0) return;
  gemm_ = load_gemm_kernel(driver, plan.gemm);
  const auto block_ctas = static_cast<u32>(plan.gemm.cluster_ctas());  // A fallback cluster has fewer.
  const u32 resident_blocks = gemm_.resident_clusters * gemm_.shape.cluster_ctas / block_ctas;
  plan_.tiling.workers = std::clamp(resident_blocks, 1U, plan.tiling.workers);
  gemm_.shape.ctas = plan_.tiling.workers * block_ctas;
}

TableLaunch::Workspace TableLaunch::place(Arena& arena) const {
  const std::size_t tickets = plan_.gemm.config.complex ? 2 : 1;  // A `clearing_job` writes the second.
  return {.table = {.entries = arena.take<TableEntry>(plan_.table_entries()), .next_ticket = arena.take<u32>(tickets)},
          .slots = arena.take<Quad>(plan_.slots() * plan_.gemm.slot_bytes() / sizeof(Quad)),
          .counters = arena.take<u32>(plan_.counters())};
}

std::size_t TableLaunch::workspace_bytes() const {
  Arena arena;
  place(arena);
  return arena.bytes();
}

TableJob TableLaunch::completed(TableJob job, void* workspace) const {
  Arena arena(workspace);
  const Workspace placed = place(arena);
  job.tiling = plan_.tiling;
  job.groups = plan_.groups;
  job.table = placed.table;
  job.most_entries = plan_.table_entries();
  job.counters = placed.counters;
  job.counter_count = plan_.counters();
  return job;
}

/// The GEMM cannot set itself up on an SM that this occupies, so it takes few unless it may have much to clear.
void TableLaunch::tabulate(const LaunchQueue& queue, std::initializer_list<TableJob> jobs) const {
  constexpr u32 least_threads = 256;
  constexpr u32 groups_per_cta = 512;
  constexpr double cleared_bytes_per_cta = 1 << 20;
  const auto count = static_cast<u32>(jobs.size());
  const auto most_ctas = ceil_div<u32>(plan_.gemm.sm_limit, count);
  const u32 surveyors = std::bit_ceil(plan_.groups);
  const u32 cluster_ctas = std::clamp<u32>(
      surveyors / groups_per_cta, 1,
      std::min<u32>(queue.driver.gpu().is_hopper() ? most_table_cluster_ctas : 1, std::bit_floor(most_ctas)));
  const auto threads = std::clamp<u32>(surveyors / cluster_ctas, least_threads, most_cta_threads);
  double ctas = cluster_ctas;
  for (const TableJob& job : jobs) {
    const RestParams& rest = job.rest;
    const double cleared = rest.d.data == nullptr ? 0.0 : 1.0 * rest.rows.divisor() * rest.units * rest.unit_bytes;
    ctas = std::max({ctas, 1.0 * ceil_div(job.most_entries, threads), cleared / cleared_bytes_per_cta});
  }
  TabulateParams params{.clusters_per_job = static_cast<u32>(std::min<double>(ctas, most_ctas)) / cluster_ctas,
                        .cluster_ctas = cluster_ctas};
  std::ranges::copy(jobs, params.jobs);
  queue.launch(tabulate_,
               {.ctas = count * params.clusters_per_job * cluster_ctas,
                .cluster_ctas = cluster_ctas,
                .threads = threads,
                .shared_bytes = TabulateParams::shared_bytes},
               params);
}

void TableLaunch::multiply(const LaunchQueue& queue, GemmParams gemm, void* workspace) const {
  if (plan_.most_blocks == 0) return;
  Arena arena(workspace);
  const Workspace placed = place(arena);
  gemm.table = placed.table;
  gemm.reduction.slots = placed.slots;
  gemm.reduction.counters = placed.counters;
  gemm.schedule = {TileOrder({1, 1, 1}, plan_.gemm.cluster_layout(), Raster{}, 1), KSteps{}, Partition{}};
  queue.launch(gemm_.kernel, gemm_.shape, gemm);
}

}  // namespace tilery
