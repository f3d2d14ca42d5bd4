// Runs one layer of experts on made-up inputs, and checks it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tilery/moe.h"
#include "trial/gemm_trial.h"

namespace tilery {

enum class RoutingKind : unsigned char {
  random,  // Any expert for any choice, so a token may have one twice.
  one,     // Every choice is the last expert.
  some_skipped,
  all_skipped,
  some_bad,  // Ids that are no expert, which only a GPU takes.
};

struct MoeCase {
  std::string name;
  std::int64_t tokens = 0;
  std::int64_t hidden = 0;
  std::int64_t width = 0;
  std::int64_t experts = 0;
  std::int64_t top_k = 0;
  DType type = bf16;
  std::optional<Format> format;  // Of both weights.
  ScaleStorage scales;
  Activation activation = Activation::swiglu;
  bool biases = false;
  RoutingKind routing = RoutingKind::random;
  DType id_type = DType::int32;
  DType weight_type = fp32;
  bool as_stored = true;  // The weights are passed as (E, 2 I, H) and (E, H, I).
  Storage x;
  Storage weights{.column_major = true};  // As they are multiplied.
  Storage routing_storage;
  Storage out;
  MoeOptions options;
  bool gives_workspace = false;
  std::uint64_t seed = 0;
};

/// Safe from many threads. The weight of a skipped id is NaN.
TrialReport run_trial(const MoeCase& test, Device device);

/// The part of `tilery selftest` for this layer.
std::vector<MoeCase> moe_cases(Device device);

}  // namespace tilery
