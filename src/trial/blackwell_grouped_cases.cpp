#include "trial/blackwell_grouped_cases.h"

#include <string>
#include <string_view>

#include "core/complex.h"
#include "core/format.h"
#include "core/text.h"
#include "plan/blackwell_route.h"
#include "plan/sm120_kernels.h"
#include "trial/case_problem.h"
#include "trial/float_cases.h"
#include "trial/grouped_case_list.h"

namespace tilery {
namespace {

using enum DType;

constexpr std::string_view large_prefix = "large/";
constexpr int line_elements = 64;  // So many FP4 codes are the 32 bytes that TMA needs to pad them.

std::string_view own_prefix(const GpuDescription& gpu) { return gpu.is_sm120() ? "sm120/" : "sm100/"; }

/// One of a GPU's two kernels, with the tile that its cases take.
struct OwnKernel {
  [[nodiscard]] std::string folder() const { return concat('/', name.substr(name.find('_') + 1), '/'); }
  /// Groups of columns swap their operands.
  [[nodiscard]] TileShape tile_for(const GroupedCase& test) const {
    return test.listed.empty() && test.split == Split::columns ? TileShape{tile.n, tile.m} : tile;
  }

  std::string name;
  TileShape tile;
  int ctas;
};

std::vector<OwnKernel> kernels_of(const GpuDescription& gpu) {
  const auto name = [&](int which) { return std::string(own_kernel_names(gpu)[which]); };
  if (gpu.is_sm120()) return {{name(0), {128, 128}, 1}, {name(1), {64, 128}, 1}};
  return {{name(0), {128, 128}, 1}, {name(1), {128, 128}, 2}};
}

/// A kind of inputs.
struct Family {
  [[nodiscard]] bool is_block_scaled() const { return whole.a_format && whole.a_format->block.columns <= 32; }
  [[nodiscard]] bool is_decoded() const { return whole.b_format && !whole.a_format; }
  [[nodiscard]] bool is_wide() const { return whole.a_type == fp32 || is_complex(whole.a_type); }
  [[nodiscard]] bool may_be_described() const { return !is_decoded() && whole.a_format != formats::mxfp6; }

  std::string name;
  GemmCase whole;
  int step_k;
};

std::vector<Family> families_of(const GpuDescription& gpu) {
  const auto of = [](std::optional<Format> a, Format b) { return with_formats({}, a, b).whole; };
  std::vector<Family> families{
      {"bf16", {}, 64},
      {"fp8_rows", of(formats::fp8_row, formats::fp8_row), 128},
      {"fp8_blocks", of(formats::fp8_1x128, formats::fp8_128x128), 128},
      {"nvfp4", of(formats::nvfp4, formats::nvfp4), 256},
      {"mxfp4", of(formats::mxfp4, formats::mxfp4), 256},
      {"mxfp6", of(formats::mxfp6, formats::mxfp6), 128},
      {"mxfp8", of(formats::mxfp8, formats::mxfp8), 128},
      {"mxfp8_by_mxfp4", of(formats::mxfp8, formats::mxfp4), 128},
      {"bf16_by_int4", of({}, formats::int4), 128},
      {"bf16_by_nvfp4", of({}, formats::nvfp4), 128},
      {"tf32", of_type(fp32, Precision::tf32), 32},
      {"bf16x9", of_type(fp32, Precision::bf16x9), 64},
      {"planar_bf16", of_type(planar_bf16), 32},
      {"complex64", of_type(complex64, Precision::bf16x8), 32},
  };
  if (has_mma({.target = blackwell_target(gpu)}, int8, int8)) {
    families.push_back({"int8", {.a_type = int8, .b_type = int8, .d_type = int32}, 128});
    families.push_back({"int8_rows", of(formats::int8_row, formats::int8_row), 128});
  }
  // There the rows of a group end in short boxes, of which only half the bytes count if TMA pads them.
  if (gpu.is_sm120()) families.push_back({"mxfp4_by_mxfp8", of(formats::mxfp4, formats::mxfp8), 128});
  std::erase_if(families, [&](const Family& of) {
    const bool lacks_mma = of.is_block_scaled() && gpu.compiled_capability() < Sm120Layout::target;
    return gpu.is_sm120() && (of.is_decoded() || of.is_wide() || lacks_mma);
  });
  return families;
}

GroupedCase interleaved(GroupedCase test) {
  test.whole.a_scales.layout = test.whole.b_scales.layout = ScaleLayout::interleaved;
  return test;
}

/// The cases of one family on one kernel, which all take the same tile.
class FamilyCases {
 public:
  FamilyCases(GroupedList& list, const Family& family, const OwnKernel& kernel, const GpuDescription& gpu)
      : list_(list),
        family_(family),
        kernel_(kernel),
        ctas_(kernel.ctas),
        gpu_(gpu),
        ragged_k_(3 * family.step_k - 10) {}

  void add_all() {
    add_lists();
    add_shared();
    if (family_.is_block_scaled()) add_scales();
  }

 private:
  /// No group begins at the edge of a tile or of a block of scales, but for the first.
  [[nodiscard]] GroupedCase ragged(Split split) const { return shared(split, {37, 0, 140 * ctas_, 5}, ragged_k_); }

  [[nodiscard]] GroupedCase shared(Split split, const Sizes& sizes, std::int64_t k, std::int64_t across = 136) const {
    GroupedCase test = planned(split, sizes, 9, across, k);
    const GemmCase sized = std::exchange(test.whole, family_.whole);
    test.whole.m = sized.m, test.whole.n = sized.n, test.whole.k = sized.k;
    return on_kernel(test);
  }

  [[nodiscard]] GroupedCase listed(std::vector<std::array<std::int64_t, 3>> shapes) const {
    return on_kernel({.whole = family_.whole, .listed = std::move(shapes)});
  }

  [[nodiscard]] GroupedCase on_kernel(GroupedCase test) const {
    GemmCase& whole = test.whole;
    whole.choices.kernel = kernel_.name;
    whole.choices.tile = kernel_.tile_for(test);
    for (Storage* storage : {&whole.a, &whole.b, &whole.c, &whole.d}) storage->line_alignment = line_elements;
    if (whole.d_type == int32) return test;
    if (is_complex(whole.d_type)) whole = with_addends(whole);
    return with_epilogue(test);
  }

  /// Twice the least along each side, but that a decoded weight is never shared.
  [[nodiscard]] GroupedCase in_clusters(GroupedCase test) const {
    GemmChoices& choices = test.whole.choices;
    choices.cluster = family_.is_decoded() ? ClusterShape{1, 2 * ctas_} : ClusterShape{2 * ctas_, 2};
    choices.fallback_cluster = family_.is_decoded() ? ClusterShape{1, ctas_} : ClusterShape{ctas_, 1};
    choices.stages = test.whole.a_format && test.whole.a_format->element == e2m1 ? 3 : 2;
    return test;
  }

  /// For a single block with 10 steps, which two workers halve.
  [[nodiscard]] std::int64_t long_k() const { return 10 * family_.step_k - 10; }

  void add(std::string_view what, const GroupedCase& test, Fill fill = Fill::integers) {
    const ClusterShape cluster = test.whole.choices.cluster.value_or(ClusterShape{});
    if (cluster.m * cluster.n > gpu_.sm_count) return;
    if (gpu_.is_sm120() && (test.whole.choices.cluster || test.whole.choices.prefetch_steps)) return;
    list_.add(concat(own_prefix(gpu_), "groups/", family_.name, kernel_.folder(), what), test, fill);
  }

  void add_shared() {
    add("rows", ragged(Split::rows));
    add("rows_normal", ragged(Split::rows), Fill::normal);
    add("masked", ragged(Split::masked));
    if (!family_.is_decoded()) add("columns", ragged(Split::columns));
    add("rows_in_clusters", in_clusters(ragged(Split::rows)));
    add("rows_cut_k", shared(Split::rows, {0, 9}, long_k(), 24));
    add("rows_whole_steps", shared(Split::rows, {128, 0, 3}, 2 * family_.step_k));
    add("rows_no_k", shared(Split::rows, {5, 9}, 0));
  }

  void add_lists() {
    const std::int64_t k = ragged_k_;
    const GroupedCase test = listed({{37, 72, k},
                                     {0, 16, 16},
                                     {140 * ctas_, 9, 2 * family_.step_k},
                                     {5, 0, 16},
                                     {1, 136, 1},
                                     {20, 24, 0},
                                     {3, 1, 2}});
    const GroupedCase cut = listed({{9, 24, long_k()}, {0, 8, 16}});
    add("list", test);
    add("list_normal", test, Fill::normal);
    add("list_in_clusters", in_clusters(test));
    add("list_cut_k", cut);
    add("list_whole_steps", listed({{130, 8, family_.step_k}, {1, 1, 2 * family_.step_k}, {8, 8, 0}}));
    add("list_no_k", listed({{9, 8, 0}, {3, 5, 0}}));
    if (family_.is_block_scaled()) add("list_interleaved", interleaved(test));
    if (!family_.may_be_described()) return;
    add("described", described(test));
    add("described_in_clusters", described(in_clusters(test)));
    add("described_cut_k", described(cut));
    if (family_.is_wide()) add("described_badly", described_badly(test));
    if (!family_.is_block_scaled()) return;
    add("described_interleaved",
        described(interleaved(listed({{130, 140, 5 * family_.step_k}, {0, 9, k}, {9, 5, k}, {3, 5, 0}}))));
    add("described_badly", described_badly(test));
  }

  /// A group that begins at a multiple of 128 rows gets whole tiles of interleaved scales, and any other gathers them.
  void add_scales() {
    const auto add_changed = [&](std::string_view what, auto change) {
      for (GroupedCase test : {shared(Split::rows, {128, 37, 0, 130}, 4 * family_.step_k),
                               listed({{130, 9, 4 * family_.step_k}, {5, 140, ragged_k_}})}) {
        change(test, test.whole);
        add(concat(test.listed.empty() ? "rows_" : "list_", what), test);
      }
    };
    add("columns_interleaved", interleaved(ragged(Split::columns)));
    add("masked_interleaved", interleaved(ragged(Split::masked)));
    add_changed("prefetching", [](GroupedCase& test, GemmCase& whole) {
      test = interleaved(test);
      whole.choices.prefetch_steps = 2;
    });
    add_changed("long_ring", [&](GroupedCase&, GemmCase& whole) {
      whole.a_scales.storage = whole.b_scales.storage = {.line_alignment = 4};
      whole.choices.stages = gpu_.is_sm120() ? 2 : 3;
      whole.choices.scale_stages = 7;
    });
    add_changed("scales_in_bytes", [](GroupedCase&, GemmCase& whole) {
      whole.a_scales = {.storage = {.offset = 1}, .global_scale = true};
      whole.b_scales.storage = {.column_major = true};
    });
    add_changed("repacked", [](GroupedCase&, GemmCase& whole) { whole.a.offset = whole.b.offset = 1; });
  }

  GroupedList& list_;
  const Family& family_;
  const OwnKernel& kernel_;
  int ctas_;
  const GpuDescription& gpu_;
  std::int64_t ragged_k_;
};

/// Both inputs lie across K, and a group's first step may begin before the tensor does.
void add_shared_k(GroupedList& list, const GpuDescription& gpu) {
  for (const OwnKernel& kernel : kernels_of(gpu)) {
    const auto add = [&](std::string_view what, GroupedCase test, std::optional<ClusterShape> cluster = {}) {
      test.whole.choices = {.kernel = kernel.name, .tile = kernel.tile, .cluster = cluster};
      list.add(concat(own_prefix(gpu), "groups/bf16", kernel.folder(), what), with_epilogue(test));
    };
    const GroupedCase ragged = planned(Split::k, {37, 0, 130, 5}, 9, 140 * kernel.ctas, 136);
    add("k", ragged);
    add("k_cut", planned(Split::k, {2100, 30}, 3, 24, 24));
    if (gpu.has_tcgen05() && gpu.sm_count >= 4) add("k_in_clusters", ragged, {{2, 2}});
  }
}

/// Each tile that the planner gives the family.
void add_planned_tiles(GroupedList& list, const Family& family, const GpuDescription& gpu) {
  const auto of_family = [&](GroupedCase test) {
    const GemmCase sized = std::exchange(test.whole, family.whole);
    test.whole.m = sized.m, test.whole.n = sized.n, test.whole.k = sized.k;
    return test;
  };
  for (const int typical : {2, 24, 100, 1000}) {
    GroupedCase test = of_family(planned(Split::rows, {3, 0, 70, 33, 1}, 9, 264, 2 * family.step_k));
    test.typical_size = typical;
    if (family.is_wide()) test.listed = {{typical / 2, 264, 70}, {typical, 9, 130}};
    list.add(concat(own_prefix(gpu), "groups/", family.name, "/typical_", typical), test);
  }
  if (gpu.emulated || family.is_wide()) return;
  // Only a full GPU falls back to smaller clusters.
  GroupedCase test = of_family(planned(Split::rows, random_sizes(32, 1200, 3), 7, 1024, 1024));
  if (gpu.has_tcgen05()) test.whole.choices.cluster = family.is_decoded() ? ClusterShape{1, 4} : ClusterShape{4, 2};
  list.add_both(concat(large_prefix, own_prefix(gpu), "groups/", family.name), test);
}

/// Nothing, if it is about a kernel of Hopper's, or these cannot take it. A tile becomes that of either kernel.
std::optional<GroupedCase> carried(GroupedCase test, const GpuDescription& proven) {
  GemmChoices& choices = test.whole.choices;
  const std::string_view name = test.whole.name;
  if (name.find("variant/") != name.npos || name.find("pairs_turn") != name.npos) return {};
  const bool has_clusters = choices.cluster.value_or(ClusterShape{}) != ClusterShape{};
  if (proven.is_sm120() && (has_clusters || choices.stages || name.starts_with(large_prefix))) return {};
  choices.kernel.reset();
  GroupedCase sized = test;
  sized.whole.choices = {.precision = choices.precision};
  for (std::int64_t* size : {&sized.whole.m, &sized.whole.n, &sized.whole.k}) *size = *size > 0 ? *size : 16;
  sized.sizes = {0};
  const GemmProblem problem =
      test.listed.empty() ? case_problem(sized, proven).whole : case_problem(sized.whole, proven).problem;
  if (!problem.is_blackwell()) return {};
  if (!choices.tile) return test;
  const bool second = !choices.cluster && !choices.sm_limit && random_bits(test.whole.seed, 0) % 2 == 0;
  const OwnKernel kernel = kernels_of(proven)[second ? 1 : 0];
  choices.kernel = kernel.name;
  choices.tile = kernel.tile_for(test);
  return test;
}

/// "large/grouped/x" becomes "large/sm100/groups/carried/x".
std::string carried_name(std::string_view name, std::string_view family, const GpuDescription& gpu) {
  const bool is_large = name.starts_with(large_prefix);
  if (is_large) name.remove_prefix(large_prefix.size());
  return concat(is_large ? large_prefix : "", own_prefix(gpu), family, "/carried", name.substr(name.find('/')));
}

}  // namespace

std::vector<GroupedCase> blackwell_grouped_cases(const GpuDescription& gpu, std::span<const GroupedCase> hoppers) {
  if (!gpu.is_gated()) return {};
  GroupedList list;
  for (const Family& family : families_of(gpu)) {
    for (const OwnKernel& kernel : kernels_of(gpu)) {
      if (kernel.ctas <= gpu.sm_count) FamilyCases(list, family, kernel, gpu).add_all();
    }
    add_planned_tiles(list, family, gpu);
  }
  if (gpu.sm_count > 1) add_shared_k(list, gpu);
  GpuDescription proven = gpu;
  proven.is_proven = true;
  for (const GroupedCase& given : hoppers) {
    if (const auto test = carried(given, proven))
      list.add(carried_name(given.whole.name, "groups", gpu), *test, given.whole.fill);
  }
  return std::move(list.cases);
}

std::vector<MoeCase> sm100_moe_cases(const GpuDescription& gpu, std::span<const MoeCase> hoppers) {
  std::vector<MoeCase> cases;
  if (!gpu.is_gated()) return cases;
  const auto add = [&](const std::string& name, MoeCase test) {
    name_case(test, name);
    cases.push_back(std::move(test));
  };
  for (const auto& [name, format] :
       {std::pair("bf16", std::optional<Format>()), {"mxfp4", formats::mxfp4}, {"int4", formats::int4}}) {
    for (const OwnKernel& kernel : kernels_of(gpu)) {
      const int ctas = kernel.ctas;
      if (2 * ctas > gpu.sm_count || (format && gpu.is_sm120())) continue;
      // An expert has more tokens than a tile.
      MoeCase test{.tokens = 150, .hidden = 136, .width = format ? 64 : 72, .experts = 2, .top_k = 2, .format = format};
      if (format == formats::mxfp4) test.activation = Activation::clamped_swiglu;
      test.biases = true;
      test.options.kernel = kernel.name;
      const std::string prefix = concat(own_prefix(gpu), "moe/", name, kernel.folder());
      add(prefix + "many_tokens", test);
      if (gpu.is_sm120()) continue;
      test.routing = RoutingKind::some_bad;
      if (format) test.width = 192;
      // Gathered tokens and decoded weights are never shared.
      test.options.cluster = format ? ClusterShape{1, ctas} : ClusterShape{2 * ctas, 1};
      test.options.fallback_cluster = format ? ClusterShape{1, ctas} : ClusterShape{ctas, 1};
      add(prefix + "in_clusters", test);
    }
  }
  for (const MoeCase& test : hoppers) {
    if (!test.format || gpu.has_tcgen05()) add(carried_name(test.name, "moe", gpu), test);
  }
  return cases;
}

}  // namespace tilery
