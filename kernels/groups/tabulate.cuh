// Turns the sizes of the groups into the table from which a grouped GEMM takes its work. Every CTA surveys all groups,
// a thread to each, and writes its own share of the entries. So no CTA waits for another.
#pragma once

#include "groups/scan.cuh"
#include "ptx/grid.cuh"
#include "schedule/digits.h"

namespace tilery {

class Tabulator {
 public:
  TILERY_DEVICE explicit Tabulator(const TabulateParams& params) : p_(params), shared_(ptx::dynamic_shared<Shared>()) {}

  TILERY_DEVICE void run() {
    // The first survey gives the steps, and those say what is cut. Then the totals say where an entry goes.
    const bool in_one_round = p_.groups <= ptx::thread_count();
    bool settled = false;
    bool writes = false;
    Counts totals{};
    TILERY_ROLLED
    while (true) {
      end_ = 0;
      counts_.all = {};
      u32 first = 0;
      TILERY_ROLLED
      do {
        const u32 entries_before = entries(counts_.all);
        survey(first);
        if (in_one_round) {
          totals = counts_.all;
          writes = settled || !cuts(totals);
        }
        if (writes) write_entries(first, entries_before, totals);
        first += ptx::thread_count();
      } while (first < p_.groups);
      if (writes) break;
      totals = counts_.all;
      writes = settled || !cuts(totals);
      if (!settled) part_steps_ = p_.tiling.part_steps(totals.of[steps]);
      settled = true;
    }
    finish_table(entries(totals));
    if (p_.rest.d.data != nullptr) clear_rest();
  }

 private:
  enum Count : unsigned char { heavy, light, slots, steps };
  using Counts = Tally<4>;

  struct Surveyed {
    GroupShape shape;
    Tally<3> before;
  };

  struct Shared {
    Scan<Join::max, 1> ends;
    Scan<Join::sum, 4> counts;
    Surveyed groups[most_cta_threads];
  };
  static_assert(sizeof(Shared) <= TabulateParams::shared_bytes);

  template <int Count>
  TILERY_DEVICE static u32 entries(const Tally<Count>& tally) {
    return tally.of[heavy] + tally.of[light];
  }
  TILERY_DEVICE static u32 grid_thread() { return ptx::cta_index() * ptx::thread_count() + ptx::thread_index(); }
  TILERY_DEVICE static u32 grid_threads() { return ptx::cluster_count() * ptx::thread_count(); }

  /// Whether a group could have enough steps to be cut.
  [[nodiscard]] TILERY_DEVICE bool cuts(const Counts& totals) const {
    return ceil_div<u32>(p_.tiling.k, p_.tiling.step_k) / 2 >= p_.tiling.part_steps(totals.of[steps]);
  }

  [[nodiscard]] TILERY_DEVICE u32 clamped_size(u32 group) const {
    if (p_.sizes.data == nullptr) return p_.tiling.length();
    const int size = *reinterpret_cast<const int*>(p_.sizes.data + group * p_.sizes.stride_bytes);
    return smaller(larger(size, 0), p_.tiling.length());
  }

  TILERY_DEVICE GroupShape shape_of(u32 group, bool exists) {
    if (!p_.tiling.shares_tensors) {
      if (!exists) return {};
      const auto& [a, b] = p_.listed[group].inputs;
      return {.m = a.extent, .n = b.extent, .k = a.k};
    }
    const u32 size = exists ? clamped_size(group) : 0;
    if (p_.are_counts) return p_.tiling.shape(0, static_cast<int>(size));
    const Scanned<1> ends = shared_.ends.run({size}, {end_});
    end_ = ends.all.of[0];
    return p_.tiling.shape(static_cast<int>(ends.before.of[0]), static_cast<int>(larger(ends.before.of[0], size)));
  }

  TILERY_DEVICE void survey(u32 first) {
    const u32 group = first + ptx::thread_index();
    shape_ = shape_of(group, group < p_.groups);
    GroupLoad load{};
    if (group < p_.groups) load = p_.tiling.load(shape_, part_steps_);
    const auto all_steps = static_cast<u32>(smaller<u64>(u64{load.blocks()} * load.steps, GroupTiling::never_cut));
    counts_ = shared_.counts.run(
        {load.heavy ? load.entries() : 0, load.heavy ? 0 : load.entries(), load.slots(), all_steps}, counts_.all);
  }

  /// Those of the latest round.
  TILERY_DEVICE void write_entries(u32 first_group, u32 begin, const Counts& totals) {
    const Counts& mine = counts_.before;
    shared_.groups[ptx::thread_index()] = {shape_, {mine.of[heavy], mine.of[light], mine.of[slots]}};
    ptx::sync_cta();
    TILERY_ROLLED
    for (u32 number = begin + grid_thread(); number < entries(counts_.all); number += grid_threads()) {
      u32 at = 0;
      TILERY_ROLLED
      for (u32 half = ptx::thread_count() / 2; half > 0; half /= 2)
        at += entries(shared_.groups[at + half].before) <= number ? half : 0;
      const auto [shape, before] = shared_.groups[at];
      const GroupLoad load = p_.tiling.load(shape, part_steps_);
      const u32 index = number - entries(before);
      const u32 in_class = (load.heavy ? before.of[heavy] : before.of[light]) + index;
      p_.table.entries[table_position(load.heavy, in_class, totals.of[heavy], totals.of[light])] =
          p_.tiling.entry(first_group + at, shape, load, before.of[slots], index);
    }
  }

  TILERY_DEVICE void finish_table(u32 count) const {
    const u32 workers = p_.tiling.workers;
    for (u32 i = grid_thread(); i < workers; i += grid_threads()) p_.table.entries[count + i] = {};
    for (u32 i = grid_thread(); i < p_.counter_count; i += grid_threads()) p_.counters[i] = 0;
    if (grid_thread() == 0) *p_.table.next_ticket = workers;
  }

  /// A warp to each row.
  TILERY_DEVICE void clear_rest() const {
    const RestParams& rest = p_.rest;
    const u64 all_rows = u64{rest.rows.divisor()} * (p_.are_counts ? p_.groups : 1);
    TILERY_ROLLED
    for (u64 number = end_ + grid_thread() / warp_threads; number < all_rows; number += grid_threads() / warp_threads) {
      u64 group = number;
      const u32 row = take_digit(group, rest.rows);
      if (p_.are_counts && row < clamped_size(group)) continue;
      char* const line =
          rest.d.data + static_cast<i64>(group) * rest.d.batch_stride_bytes[0] + row * rest.d.row_stride_bytes;
      TILERY_ROLLED
      for (u32 unit = ptx::lane_index(); unit < rest.units; unit += warp_threads) {
        char* const to = line + unit * rest.d.column_stride_bytes;
        if (rest.unit_bytes == sizeof(Quad)) *reinterpret_cast<Quad*>(to) = {};
        ptx::store_if<4>(rest.unit_bytes == 4, to, 0);
        ptx::store_if<2>(rest.unit_bytes == 2, to, 0);
      }
    }
  }

  const TabulateParams& p_;
  Shared& shared_;
  u32 part_steps_ = GroupTiling::never_cut;
  u32 end_ = 0;  // Of the groups so far.
  GroupShape shape_{};
  Scanned<4> counts_{};
};

/// Its threads are a power of two.
TILERY_DEVICE void tabulate(const TabulateParams& p) {
  Tabulator tabulator(p);
  ptx::allow_next_grid();
  ptx::wait_for_earlier_grids();
  tabulator.run();
}

}  // namespace tilery
