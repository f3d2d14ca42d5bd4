#include "plan/support_table.h"

#include <algorithm>
#include <array>
#include <map>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "core/known_gpus.h"
#include "core/text.h"
#include "gemm/sm120_layout.h"
#include "plan/attention_plan.h"
#include "plan/blackwell_catalogue.h"
#include "plan/input_kinds.h"
#include "plan/portable_catalogue.h"

namespace tilery {
namespace {

/// A column of the tables.
struct Target {
  std::string_view name;
  GpuDescription gpu;
  std::vector<GemmConfig> configs;
  std::map<std::pair<std::string_view, std::string>, GemmConfig>
      own;  // Not portable. By an operation and a kind of inputs.
};

struct Operation {
  std::string_view name;
  GroupForm form;
  bool gathers = false;

  [[nodiscard]] bool is_that_of(const GemmConfig& c) const { return c.group_form == form && c.gathers == gathers; }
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
| hardware-equivalent | It has passed on an H100 or H200 that ran the same instructions, within that GPU's shared memory. |
| emulated | A sample of it passes in the [emulator](emulator.md). An H100 only imitates the `mma.sync` of sm_70, and that of sm_89 for FP8, and it has no tcgen05. |
| - | There is no kernel. The call is refused, and the message names what the GPU can compute. |

sm_70 is the V100, sm_75 the T4, sm_80 the A100, sm_86 the A10, sm_89 the L40S and the RTX 4090, sm_90a the H100 and
the H200, sm_100a the B200, sm_103a the B300, sm_107a Rubin, and sm_120a the RTX 5090. Speed has been measured only on the
H100, and no kernel has run on a newer GPU. `tilery selftest` [checks](selftest.md) whichever GPU it finds.

sm_100a, sm_103a and sm_107a have [tcgen05 kernels](blackwell.md), with tables of their own. For all else they get the
kernels of sm_89, as does any other GPU that is newer than the H100. sm_120a has [kernels of its own](sm120.md) too. For each
cell of those tables, and of attention on these four, `make test` [compiles and emulates](catalogue.md#the-support-table) a kernel.

Narrow weights are int4, int8, FP8 and the block-scaled formats, [decoded](mixed.md) beside the other input. Two narrow
inputs that a GPU's tensor cores do not take, such as nvfp4 by nvfp4 on an H100, count as bf16 by narrow weights. Except on
sm_89 and sm_120a, the portable kernels widen FP8 to fp16 in registers. Wherever attention has 16-bit queries, their keys and values may have 8 bits.
)";

/// Of a kernel whose tensor cores take this type, if it uses them.
std::string_view evidence(const GpuDescription& gpu, std::optional<DType> multiplied = std::nullopt) {
  if (gpu.is_hopper()) return "hardware";
  const bool has_fp8_mma = gpu.capability == 89 || gpu.is_sm120();
  const bool is_imitated = multiplied && (gpu.target() < 75 || (is_fp8(*multiplied) && has_fp8_mma));
  return is_imitated ? "emulated" : "hardware-equivalent";
}

/// Of a tcgen05 or sm_120 kernel.
std::string_view evidence(const GemmConfig& c) {
  const bool has_same_mma = c.is_sm120() && !Sm120Layout{c}.has_narrow_mma() && !is_fp8(c.input);
  return has_same_mma ? "hardware-equivalent" : "emulated";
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
      if (!operation.is_that_of(c)) continue;
      const std::string inputs = kind_of_inputs(c);
      cells[inputs][target.name] = target.own.contains({operation.name, inputs})
                                       ? evidence(target.own.at({operation.name, inputs}))
                                       : evidence(target.gpu, c.uses_cores() ? std::nullopt : std::optional(c.input));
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

/// What becomes of such inputs on a GPU whose tcgen05 lacks their MMA.
std::string_view way_without(const GemmConfig& c) {
  return c.input == DType::int8 ? "portable kernel" : c.sparse ? "-" : "as narrow weights";
}

std::string tcgen05_table(const Operation& operation, const std::vector<Target>& all) {
  std::vector<Target> targets;
  std::map<std::string, GemmConfig> kinds;
  for (const Target& target : all) {
    if (!target.gpu.has_tcgen05()) continue;
    targets.push_back({.name = target.name, .own = target.own});
    for (const auto& [key, config] : target.own) {
      if (key.first == operation.name) kinds.emplace(key.second, config);
    }
  }
  std::string text = heading(concat(operation.name, " on the tcgen05 kernels"), "inputs", targets);
  for (const auto& kind : kinds) {
    text += row(kind.first, targets, [&](const Target& target) {
      return target.own.contains({operation.name, kind.first}) ? "emulated" : way_without(kind.second);
    });
  }
  return text;
}

/// It has a column for each operation.
std::string sm120_table(const Target& sm120) {
  std::vector<Target> columns;
  columns.reserve(operations.size());
  for (const Operation& operation : operations) columns.push_back({.name = operation.name});
  std::string text = heading("The kernels of sm_120a", "inputs", columns);
  for (const auto& entry : sm120.own) {
    if (entry.first.first != operations.front().name) continue;
    text += row(entry.first.second, columns, [&](const Target& column) {
      const auto found = sm120.own.find({column.name, entry.first.second});
      return found == sm120.own.end() ? "-" : evidence(found->second);
    });
  }
  return text;
}

std::string attention_table(const std::vector<Target>& targets) {
  std::string text = heading("`attention`", "queries", targets);
  for (const DType type : attention_query_types) {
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

std::vector<SupportCell> blackwell_cells(const GpuDescription& gpu) {
  const std::vector<GemmConfig> configs = blackwell_configs(Coverage::whole, gpu);
  std::vector<SupportCell> cells;
  for (const Operation& operation : operations) {
    std::map<std::string, std::vector<GemmConfig>> kinds;
    for (const GemmConfig& c : configs) {
      if (operation.is_that_of(c)) kinds[kind_of_inputs(c)].push_back(c);
    }
    for (auto& [inputs, alike] : kinds) cells.push_back({operation.name, inputs, std::move(alike)});
  }
  return cells;
}

std::string support_page() {
  std::vector<Target> targets;
  for (const std::string_view name : known_architectures()) {
    const GpuDescription gpu = describe_target(name);
    targets.push_back({name, gpu, plannable_configs(gpu)});
    for (const SupportCell& cell : blackwell_cells(gpu))
      targets.back().own.emplace(std::pair(cell.operation, cell.inputs), cell.configs.front());
  }
  std::string text(introduction);
  for (const Operation& operation : operations) text += table(operation, targets);
  for (const Operation& operation : operations) text += tcgen05_table(operation, targets);
  for (const Target& target : targets) text += target.gpu.is_sm120() ? sm120_table(target) : "";
  return text + attention_table(targets) + other_operations(targets);
}

}  // namespace tilery
