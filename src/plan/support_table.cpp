#include "plan/support_table.h"

#include <algorithm>
#include <array>
#include <map>
#include <optional>
#include <string_view>
#include <vector>

#include "core/known_gpus.h"
#include "core/text.h"
#include "plan/attention_plan.h"
#include "plan/portable_catalogue.h"

namespace tilery {
namespace {

/// A column of the tables.
struct Target {
  std::string_view name;
  GpuDescription gpu;
  std::vector<GemmConfig> configs;
};

struct Operation {
  std::string_view name;
  GroupForm form;
  bool gathers = false;
};

constexpr auto operations = std::to_array<Operation>({
    {"`gemm`", GroupForm::none},
    {"`grouped_gemm` with offsets or counts", GroupForm::shifted},
    {"`grouped_gemm` with a list of products", GroupForm::listed},
    {"`moe`", GroupForm::shifted, true},
});

constexpr std::string_view introduction = R"(# What runs where

The tables are generated from the kernel catalogue and the planner's rules. Each cell gives the evidence for it:

| cell | evidence |
|---|---|
| hardware | The selftest has passed on that GPU. |
| hardware-equivalent | It has passed on an H100 that ran the same instructions, within that GPU's shared memory. |
| emulated | A sample of it passes in the [emulator](emulator.md). An H100 only imitates the `mma.sync` of sm_70, and that of sm_89 for FP8. |
| - | There is no kernel. The call is refused, and the message names what the GPU can compute. |

sm_70 is the V100, sm_75 the T4, sm_80 the A100, sm_86 the A10, sm_89 the L40S and the RTX 4090, and sm_90a the H100 and
the H200. Speed has been measured only on the H100. A GPU that is newer gets the kernels of sm_89, which have not been
tested on it. `tilery selftest` [checks](checking.md#the-selftest) whichever GPU it finds.

Narrow weights are int4, int8, FP8 and the block-scaled formats, [decoded](mixed.md) beside the other input. Two narrow
inputs that no tensor core takes, such as nvfp4 by nvfp4, count as bf16 by narrow weights. Before sm_89, FP8 is widened to
fp16 in registers. Wherever attention has 16-bit queries, their keys and values may have 8 bits.
)";

std::string family_of(DType type) { return is_fp8(type) ? "FP8" : concat(type); }

std::string way_for_floats(const GemmConfig& c) { return c.has_planes() ? "bf16x6 to bf16x9" : concat(c.precision); }

/// The row that a kernel belongs to.
std::string inputs_of(const GemmConfig& c) {
  const std::string type = family_of(c.input);
  if (c.decodes()) return is_fp8(c.input) ? "FP8 by int4" : type + " by narrow weights";
  const char* const kind = c.sparse ? "sparse " : c.complex ? "complex " : "";
  return concat(kind, type, c.input == fp32 ? ", precision " + way_for_floats(c) : "");
}

/// Of a kernel whose tensor cores take this type, if it uses them.
std::string_view evidence(const GpuDescription& gpu, std::optional<DType> multiplied = std::nullopt) {
  if (gpu.is_hopper()) return "hardware";
  const bool is_imitated = multiplied && (gpu.target() < 75 || (is_fp8(*multiplied) && gpu.target() >= 89));
  return is_imitated ? "emulated" : "hardware-equivalent";
}

std::string row(std::string_view first, const std::vector<Target>& targets, const auto& cell) {
  std::string text = concat("| ", first, " |");
  for (const Target& target : targets) text += concat(' ', cell(target), " |");
  return text + '\n';
}

std::string heading(std::string_view title, std::string_view subject, const std::vector<Target>& targets) {
  const auto name = [](const Target& target) { return target.name; };
  return concat("\n## ", title, "\n\n", row(subject, targets, name),
                row("---", targets, [](const Target&) { return "---"; }));
}

std::string table(const Operation& operation, const std::vector<Target>& targets) {
  std::map<std::string, std::map<std::string_view, std::string_view>> cells;
  for (const Target& target : targets) {
    for (const GemmConfig& c : target.configs) {
      if (c.group_form == operation.form && c.gathers == operation.gathers)
        cells[inputs_of(c)][target.name] = evidence(target.gpu, c.uses_cores() ? std::nullopt : std::optional(c.input));
    }
  }
  std::string text = heading(operation.name, "inputs", targets);
  for (const auto& line : cells) {
    text += row(line.first, targets, [&](const Target& target) {
      return line.second.contains(target.name) ? line.second.at(target.name) : "-";
    });
  }
  return text;
}

std::string attention_table(const std::vector<Target>& targets) {
  std::string text = heading("`attention`", "queries", targets);
  for (const DType type : {DType::e4m3, bf16, fp16, DType::int8}) {
    text += row(family_of(type), targets, [&](const Target& target) {
      return can_attend(type, target.gpu.target()) ? evidence(target.gpu, type) : "-";
    });
  }
  return text;
}

/// Each of these has kernels of its own, whose names begin alike.
std::string other_operations(const std::vector<Target>& targets) {
  std::map<std::string_view, std::vector<KernelSource>> sources;
  for (const Target& target : targets) sources[target.name] = catalogue(Coverage::pairwise, target.gpu);
  std::string text = heading("Other operations", "operation", targets);
  for (const auto& operation : {std::pair("`quantize`, `dequantize`", "tilery_quantize"),
                                {"`prepare`", "tilery_shuffle"},
                                {"`sparsify`", "tilery_sparse_compress"}}) {
    text += row(operation.first, targets, [&](const Target& target) {
      const auto serves = [&](const KernelSource& source) { return source.name.starts_with(operation.second); };
      return std::ranges::any_of(sources.at(target.name), serves) ? evidence(target.gpu) : "-";
    });
  }
  return text;
}

}  // namespace

std::string support_page() {
  std::vector<Target> targets;
  for (const std::string_view name : known_architectures()) {
    const GpuDescription gpu = describe_target(name);
    targets.push_back({name, gpu, plannable_configs(gpu)});
  }
  std::string text(introduction);
  for (const Operation& operation : operations) text += table(operation, targets);
  return text + attention_table(targets) + other_operations(targets);
}

}  // namespace tilery
