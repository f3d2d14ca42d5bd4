// What a plan asks of the GPU, in counts and bytes.
#pragma once

#include "plan/gemm_plan.h"

namespace tilery {

/// A or B, as a kernel and its cluster load it.
struct InputDemand {
  double bytes;      // Of all its matrices.
  double step_rows;  // This and the next are for one CTA. Each row is a request to L2.
  double step_bytes;
  double straddling;     // The share of its rows that lie in two lines of L2.
  double rows_per_line;  // More than one only if a few rows or columns are stored across K.
  double sharers;        // In a cluster.
  double readers;        // Clusters that load each byte.
  bool splits_sectors;   // Its rows start inside the 32 bytes that L2 moves at least.
  bool repacked;
};

/// The tile order runs in bands along the lead input, and takes the other across them.
struct InputsDemand {
  InputDemand lead;
  InputDemand other;
  double band_width;  // In blocks.
  double bands;
};

/// How a schedule spreads the work. Steps and tiles are those of the busiest CTA, in all passes together.
struct SmDemand {
  double workers;  // Layers count one by one.
  double ctas;
  double steps;
  double mean_steps;
  double tiles;   // Whole or in part.
  double rounds;  // Of shares.
  double passes;
  double parts;       // Of a tile that is cut.
  double next_ready;  // The share of a like kernel's clusters that find free SMs while this one runs.
  bool streams;       // Shares run on from one block into the next.
};

/// The least of the rows that the kernel reads, which for a repacked input are those of its copy.
int alignment_read_bytes(const KernelPlan& plan);

InputsDemand inputs_demand(const KernelPlan& plan);
SmDemand sm_demand(const KernelPlan& plan, const Partition& partition);

/// The quotient, rounded up. `std::ceil` would be a slow call.
inline double up(double value, double divisor) {
  const double quotient = value / divisor;
  const auto whole = static_cast<double>(static_cast<std::int64_t>(quotient));
  return whole < quotient ? whole + 1 : whole;
}

}  // namespace tilery
