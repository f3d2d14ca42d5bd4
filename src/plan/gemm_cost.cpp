#include "plan/gemm_cost.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "plan/gemm_layout.h"

namespace tilery {
namespace {

// One SM.
constexpr double cycles_per_us = 1900;
constexpr double tensor_flops_per_cycle = 4096;
constexpr double shared_bytes_per_cycle = 128;
constexpr double tma_bytes_per_cycle = 100;
constexpr double least_step_cycles = 208;  // Waiting for a stage and for the MMAs, however small.
constexpr double refill_cycles = 2260;     // From releasing a stage until it is full again.
constexpr double overlap_loss = 0.25;      // Of the shorter of a step's MMAs and its loads.
constexpr double cycles_between_tiles = 600;
constexpr double panel_cycles = 330;          // A warp sends its panels one after the other.
constexpr double store_bytes_per_cycle = 78;  // With all SMs storing.
constexpr double store_not_hidden = 0.33;     // Behind the next tile's MMAs.
constexpr double store_bound = 1.64;          // Stores that set the pace meet the loads, and so are slower.
constexpr double copy_step_cycles = 330;
constexpr double copy_bytes_per_cycle_by_8 = 31;
constexpr double copy_bytes_per_cycle_by_4 = 25;

// The memory system.
constexpr double fitted_sms = 132;
constexpr double l2_bytes_per_cycle_per_sm = 7570 / fitted_sms;
constexpr double dram_bytes_per_us = 3.34e6;
constexpr double straddle_sm_cost = 1.7;    // A row of a box that lies in two lines of L2,
constexpr double straddle_l2_cost = 0.95;   // in units of an aligned one.
constexpr double neighbour_saving = 0.38;   // Without clusters, neighbouring CTAs often meet in their requests.
constexpr double shared_read_cost = 0.7;    // CTAs that want the same bytes at different times partly fetch them again.
constexpr double narrow_read_cost = 0.45;   // Across K, few CTAs leave most of each DRAM page unread.
constexpr double stray_read_cost = 0.26;    // A stream-K worker that is in step with no other.
constexpr double multicast_saving = 0.012;  // For each doubling: it keeps the CTAs in step.
constexpr double write_cost = 0.9;
constexpr double narrow_write_cost = 5.2;  // In L2, for lines of 32 bytes or less.
constexpr double zero_filled_rows_per_us = 13100;
constexpr double repack_bytes_per_us = 4.1e6;

// Fixed costs, in microseconds.
constexpr double launch_us = 1.25;
constexpr double full_grid_us = 0.54;  // The next kernel finds no free SM to start on.
constexpr double cluster_cta_us = 0.019;
constexpr double repack_launch_us = 0.93;

double up(double value, double divisor) {
  const double quotient = value / divisor;
  const auto whole = static_cast<double>(static_cast<std::int64_t>(quotient));  // `std::ceil` is a slow call.
  return whole < quotient ? whole + 1 : whole;
}
double cube(double value) { return value * value * value; }

double tensor_cycles(const Sm90Config& c) {
  const double read_bytes = c.tile_m * (1.0 + static_cast<double>(c.tile_n) / c.mma_m) * panel_row_bytes;
  return std::max(2.0 * c.tile_m * c.tile_n * c.tile_k / tensor_flops_per_cycle, read_bytes / shared_bytes_per_cycle);
}

/// A or B, as the plan loads it.
struct Input {
  double bytes;       // Of all its matrices.
  double step_bytes;  // For one CTA.
  double straddling;  // The share of its rows that lie in two lines.
  double sharers;     // In a cluster.
  double readers;     // Clusters that load each byte.
  bool shared_by_neighbours;
  double narrowness;  // 0 if it is K-major.
  double zero_filled_rows;
  bool repacked;
};

Input describe_input(const Sm90Plan& plan, bool is_a) {
  const GemmProblem& p = plan.problem;
  const auto extent = static_cast<double>(is_a ? p.m : p.n);
  const bool k_major = is_a ? p.a_k_major : p.b_k_major;
  const int alignment = is_a ? p.a_alignment_bytes : p.b_alignment_bytes;
  const int side = is_a ? plan.config.tile_m : plan.config.tile_n;
  const double panel = Sm90Config::tile_k;
  const double rows = k_major ? std::min<double>(side, extent) : round_up(side, Sm90Config::tile_k);
  const double k = static_cast<double>(p.batch) * p.k_steps().count * Sm90Config::tile_k;
  const auto readers = static_cast<double>(is_a ? plan.blocks_n() : plan.blocks_m());
  return {.bytes = extent * k * Sm90Config::input_bytes,
          .step_bytes = rows * panel_row_bytes,
          .straddling = alignment < tma_alignment_bytes ? 0 : 1 - static_cast<double>(alignment) / l2_line_bytes,
          .sharers = static_cast<double>(is_a ? plan.cluster.n : plan.cluster.m),
          .readers = readers,
          .shared_by_neighbours = is_a == (p.m > p.n),
          .narrowness = k_major ? 0 : panel / (rows * (is_a ? plan.cluster.m : plan.cluster.n)),
          .zero_filled_rows = k_major ? 0 : (up(extent, panel) - extent / panel) * k * readers,
          .repacked = plan.repacks(alignment)};
}

double load_cycles(const Sm90Plan& plan, const Input& a, const Input& b) {
  if (plan.config.loader == Loader::cp_async) {
    const bool by_4 = plan.problem.a_alignment_bytes == 4 || plan.problem.b_alignment_bytes == 4;
    return copy_step_cycles +
           (a.step_bytes + b.step_bytes) / (by_4 ? copy_bytes_per_cycle_by_4 : copy_bytes_per_cycle_by_8);
  }
  const auto bytes = [](const Input& in) {
    return in.step_bytes * (1 + straddle_sm_cost * in.straddling / in.sharers);
  };
  return std::max((bytes(a) + bytes(b)) / tma_bytes_per_cycle, refill_cycles / (plan.stages - 1));
}

/// What the busiest CTA does, in all passes together.
struct Load {
  double ctas;
  double steps;
  double tiles;   // Whole or in part.
  double rounds;  // Of shares.
  double share_steps;
  double passes;
};

Load busiest(const Sm90Plan& plan, const Partition& p) {
  const double k = plan.problem.k_steps().count;
  const double workers = std::min<double>(p.workers, plan.most_workers) * plan.layers();
  const double waves = up(p.whole_blocks, workers);
  const double passes = p.whole_blocks + p.cut_blocks() == plan.blocks() ? 1 : plan.passes();
  const double rounds = up(p.shares(), workers) * passes;
  const double share_steps = up(k * p.blocks_per_group, p.shares_per_group);
  const bool spans_blocks = p.blocks_per_group > 1 && p.shares_per_group > 1;
  return {.ctas = workers * plan.cluster.m * plan.cluster.n,
          .steps = waves * k + rounds * share_steps,
          .tiles = waves + rounds * (up(p.blocks_per_group, p.shares_per_group) + (spans_blocks ? 1 : 0)),
          .rounds = rounds,
          .share_steps = share_steps,
          .passes = passes};
}

double reduction_us(const Sm90Plan& plan, const Partition& p, const Load& load, double sm_us) {
  if (p.shares_per_group == 1) return 0;
  const Sm90Config& c = plan.config;
  const double tile_bytes =
      4 * std::min<double>(c.tile_m, up(static_cast<double>(plan.problem.m), c.warp_rows) * c.warp_rows) * c.tile_n;
  const auto tile_us = [&](double bytes_per_cycle) { return tile_bytes / bytes_per_cycle / cycles_per_us; };
  const bool streams = p.blocks_per_group > 1;
  const double parts = up(p.shares_per_group, p.blocks_per_group) + (streams ? 1 : 0);
  const double all_bytes =
      static_cast<double>(plan.slot_bytes()) * p.groups * (p.shares_per_group + p.blocks_per_group - 1);
  const double give_us = tile_us(34);

  if (plan.reduction == Reduction::cluster) {  // The layer that finishes the most warps takes in the most.
    const double received = (parts - 1) * up(c.warps_per_tile(), parts) / c.warps_per_tile();
    return load.rounds * (0.12 + 0.058 * parts + received * tile_us(16.3));
  }
  if (plan.reduction == Reduction::separate)
    return load.rounds * give_us + load.passes * (1.16 + 0.016 * parts + all_bytes / 2.13e6);
  // The last to arrive reads the other parts one by one. Workers in two phases of K share L2 less well.
  const double out_of_step_us = streams ? 0.027 * sm_us * p.cut_blocks() / static_cast<double>(plan.blocks()) : 0;
  return load.rounds * (0.63 + give_us + (parts - 1) * (0.18 + tile_us(57))) + load.passes * all_bytes / 10.6e6 +
         out_of_step_us;
}

}  // namespace

bool is_memory_bound(const GemmProblem& problem) {
  constexpr double flops_per_byte = 256;
  const auto m = static_cast<double>(problem.m);
  const auto n = static_cast<double>(problem.n);
  return m * n < flops_per_byte * (m + n);
}

CostModel::CostModel(const Sm90Plan& plan, const GpuDescription& gpu) : sms_(gpu.sm_count) {
  const Sm90Config& c = plan.config;
  const GemmProblem& problem = plan.problem;
  const Input a = describe_input(plan, true);
  const Input b = describe_input(plan, false);
  tensor_us_ = tensor_cycles(c) / cycles_per_us;
  load_us_ = load_cycles(plan, a, b) / cycles_per_us;
  step_us_ = std::max({tensor_us_, load_us_, least_step_cycles / cycles_per_us}) +
             overlap_loss * std::min(tensor_us_, load_us_);

  // The kernel transposes only 16-bit results. What TMA cannot store takes a warp several times as long.
  const int element_bytes = size_bytes(problem.output);
  const bool by_tma = problem.d_lines == Lines::rows || (problem.d_lines == Lines::columns && element_bytes == 2);
  const double panels = up(c.rows_per_group(), c.mma_m) * up(c.tile_n * element_bytes, panel_row_bytes);
  const std::int64_t tile_elements =
      std::min<std::int64_t>(c.tile_m, problem.m) * std::min<std::int64_t>(c.tile_n, problem.n);
  panels_us_ = panels * panel_cycles * (by_tma ? 1 : 3) / cycles_per_us;
  store_us_ = static_cast<double>(tile_elements * element_bytes) / store_bytes_per_cycle / cycles_per_us;

  // Smaller GPUs of the family have less bandwidth, roughly in proportion.
  const int doublings = std::countr_zero(static_cast<unsigned>(plan.cluster.m * plan.cluster.n));
  const double dram_us_per_byte =
      (1 - multicast_saving * doublings) / (dram_bytes_per_us * std::min(1.0, sms_ / fitted_sms));
  const double l2_us_per_byte = 1 / (l2_bytes_per_cycle_per_sm * sms_ * cycles_per_us);
  const double d_bytes =
      static_cast<double>(problem.batch * problem.m) * static_cast<double>(problem.n) * element_bytes;
  const auto traffic = [&](double saving) {
    double l2_bytes = d_bytes * (problem.d_lines == Lines::columns ? narrow_write_cost : write_cost);
    double dram_bytes = d_bytes * write_cost;
    for (const Input* in : {&a, &b}) {
      const double further_readers = (in->readers - 1) * (in->shared_by_neighbours ? 1 - saving : 1);
      l2_bytes += in->bytes * (1 + further_readers) * (1 + straddle_l2_cost * in->straddling);
      dram_bytes += in->bytes * (1 + shared_read_cost * further_readers / in->readers);
    }
    return Traffic{.l2_us = l2_bytes * l2_us_per_byte, .dram_us = dram_bytes * dram_us_per_byte};
  };
  in_clusters_ = traffic(0);
  alone_ = doublings == 0 ? traffic(neighbour_saving) : in_clusters_;
  stray_us_ = stray_read_cost * (a.step_bytes * b.sharers + b.step_bytes * a.sharers) * dram_us_per_byte;
  zero_fill_us_ = (a.zero_filled_rows + b.zero_filled_rows) / zero_filled_rows_per_us;
  for (const Input* in : {&a, &b}) {
    narrow_reads_us_ += in->bytes * narrow_read_cost * in->narrowness * dram_us_per_byte;
    if (in->repacked) repack_us_ += 2 * in->bytes / repack_bytes_per_us;
  }
  if (plan.repacks_any()) repack_us_ += repack_launch_us;

  const double even_steps =
      static_cast<double>(plan.blocks()) * problem.k_steps().count * (1 << doublings) / plan.sm_limit;
  least_us_ = launch_us + repack_us_ +
              std::cbrt(cube(std::max(even_steps, 1.0) * step_us_) + cube(alone_.l2_us) + cube(alone_.dram_us) +
                        cube(zero_fill_us_));
}

double CostModel::least_us(double steps) const { return launch_us + repack_us_ + steps * step_us_; }

GemmCost CostModel::estimate(const Sm90Plan& plan) const {
  const Partition partition = plan.partition();
  const Load load = busiest(plan, partition);
  const double occupied = std::min(1.0, load.ctas / sms_);
  const double store_us = panels_us_ + store_us_ * occupied;
  double sm_us = load.steps * step_us_;
  if (plan.config.consumers != Consumers::pingpong)
    sm_us += load.tiles * cycles_between_tiles / cycles_per_us + (load.tiles - 1) * store_us * store_not_hidden;

  const Traffic& traffic = plan.layers() == 1 ? alone_ : in_clusters_;
  GemmCost cost{
      .tensor_us = load.steps * tensor_us_,
      .load_us = load.steps * load_us_,
      .l2_us = traffic.l2_us,
      .dram_us = traffic.dram_us + narrow_reads_us_ * (1 - occupied),
      .reduction_us = reduction_us(plan, partition, load, sm_us),
      .store_us = store_us,
      .launch_us = load.passes * (launch_us + cluster_cta_us * (plan.cluster_ctas() - 1) + full_grid_us * occupied),
      .repack_us = repack_us_};
  if (partition.blocks_per_group > 1 && partition.shares_per_group > partition.blocks_per_group) {
    const double strays = (partition.shares_per_group - partition.blocks_per_group) * std::sqrt(partition.groups);
    cost.dram_us += strays * load.share_steps * stray_us_;
  }
  if (plan.reduction == Reduction::separate && partition.shares_per_group > 1 && partition.blocks_per_group == 1)
    cost.store_us = 0;  // The second launch does it.
  // Resources that are nearly as busy as the busiest still hold it up.
  cost.main_us = std::cbrt(cube(sm_us) + cube(cost.l2_us) + cube(cost.dram_us) + cube(zero_fill_us_) +
                           cube(store_bound * (load.tiles - 1) * store_us));
  return cost;
}

}  // namespace tilery
