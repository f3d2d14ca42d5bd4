// Sorts the tokens' choices by expert. A CTA reads all of them and keeps those of its own experts, so none waits for
// another. The order within an expert varies from run to run, but no bit of a row's result depends on its place.
#pragma once

#include "groups/scan.cuh"
#include "ptx/atomic.cuh"
#include "ptx/grid.cuh"

namespace tilery {

struct RouteShared {
  Scan<Join::sum, 2> scan;
  u32 cursors[most_cta_threads];
};

/// Calls `visit(choice, expert)` for this thread's choices. One that is skipped has `p.experts` or more.
template <class Visit>
TILERY_DEVICE void for_my_choices(const RouteParams& p, Visit visit) {
  constexpr int in_flight = 8;
  TILERY_ROLLED
  for (u32 first = ptx::thread_index(); first < p.choices; first += in_flight * ptx::thread_count()) {
    u32 low[in_flight];
    u32 high[in_flight];
#pragma unroll
    for (int i = 0; i < in_flight; ++i) {
      const u32 choice = first + i * ptx::thread_count();
      const auto [token, rank] = p.top_k.divide(choice);
      const char* const id = p.ids.data + token * p.ids.token_stride_bytes + rank * p.ids.choice_stride_bytes;
      low[i] = ptx::load_if<4>(choice < p.choices, id);
      high[i] = ptx::load_if<4>(choice < p.choices && p.ids.type == DType::int64, id + 4);
    }
#pragma unroll
    for (int i = 0; i < in_flight; ++i) {
      const u32 choice = first + i * ptx::thread_count();
      if (choice < p.choices) visit(choice, high[i] == 0 ? low[i] : p.experts);
    }
  }
}

TILERY_DEVICE void route(const RouteParams& p) {
  static_assert(sizeof(RouteShared) <= RouteParams::shared_bytes);
  auto& shared = ptx::dynamic_shared<RouteShared>();
  const u32 thread = ptx::thread_index();
  const u32 first = ptx::cta_index() * p.experts_per_cta;
  const u32 mine = smaller(p.experts - first, p.experts_per_cta);
  shared.cursors[thread] = 0;
  ptx::sync_cta();
  ptx::allow_next_grid();
  ptx::wait_for_earlier_grids();

  u32 of_earlier_experts = 0;
  for_my_choices(p, [&](u32 /*choice*/, u32 expert) {
    of_earlier_experts += expert < first ? 1 : 0;
    if (expert - first < mine) ptx::take_ticket(&shared.cursors[expert - first]);
  });
  ptx::sync_cta();
  const u32 count = shared.cursors[thread];
  const Scanned<2> scanned = shared.scan.run({of_earlier_experts, count});
  const u32 begin = scanned.all.of[0] + scanned.before.of[1];
  shared.cursors[thread] = begin;
  if (thread < mine) p.ends[first + thread] = begin + count;
  ptx::sync_cta();

  for_my_choices(p, [&](u32 choice, u32 expert) {
    if (expert >= p.experts && first == 0) p.rows[choice] = no_row;
    if (expert - first >= mine) return;
    const u32 row = ptx::take_ticket(&shared.cursors[expert - first]);
    p.rows[choice] = row;
    p.sources[row] = p.top_k.divide(choice).quotient;
  });
}

}  // namespace tilery
