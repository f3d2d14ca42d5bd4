#include "plan/attention_tiles.h"

#include <algorithm>
#include <array>
#include <span>

#include "core/text.h"
#include "plan/attention_portable_tiles.h"
#include "plan/gemm_kernels.h"
#include "plan/gemm_layout.h"

namespace tilery {
namespace {

struct Shape {
  int groups;
  int keys;
  int k_stages;  // These two at least.
  int v_stages;
  bool in_pieces = false;  // Of one panel each.
};

// More warpgroups keep the tensor cores busier, and count for more than wider blocks do. A wider block is partial or
// masked more often, so it must leave room for a deeper ring. Below 64 keys, reading Q holds up the tensor cores.
constexpr auto shapes = std::to_array<Shape>({
    {4, 64, 2, 2},
    {3, 128, 3, 2},
    {3, 112, 3, 2},
    {3, 96, 3, 2},
    {3, 64, 2, 2},
    {2, 128, 3, 2},
    {2, 96, 3, 2},
    {2, 64, 2, 2},
    {2, 64, 6, 1, true},
    {2, 48, 6, 1, true},
    {2, 32, 6, 1, true},
    {1, 32, 6, 1, true},
});

static_assert(std::ranges::min(shapes, {}, &Shape::keys).keys == narrowest_block(90));

// Two stages of a latent cache are in use at once.
constexpr auto latent_shapes = std::to_array<Shape>({{1, 64, 4, 0}, {1, 32, 4, 0}, {1, 16, 4, 0}});

int registers_needed(const AttentionConfig& c) {
  constexpr int own = 28;  // ptxas keeps 26 from the operands of MMAs.
  const int scores = c.tile_keys / 2;
  const int sums = c.tile_v / 2;  // Those in fp16 take as many while they are rescaled.
  const int for_mask = c.rules.mask == MaskKind::none ? 0 : scores + (c.rules.dense_mask ? 8 : 24);
  return own + sums + scores + scores / 2 + for_mask + (c.serves ? 8 : 0);
}

/// For a tile of few rows, which is bound by memory. If rows fill what L2 fetches at once, 64 KB of stages are fastest,
/// and more are 2% slower. Widening and gathering each hold a stage for longer.
int streaming_stages(const AttentionConfig& c) {
  constexpr int most = 8;
  if (c.k_form().stored_bytes() < 2 * l2_line_bytes) return most;
  const int block_bytes = c.tile_keys * (c.k_form().stored_bytes() + c.v_form().stored_bytes());
  return std::clamp(ceil_div(64 << 10, block_bytes) + (c.has_codes() || c.has_pages() ? 1 : 0), 2, most);
}

/// Three stages of each hide the loads, and a second of Q then serves short tiles.
void add_stages(AttentionConfig& c, int shared_bytes) {
  if (c.gathers()) shared_bytes = std::min(shared_bytes, std::max(shared_bytes_beside_l1, c.shared_bytes()));
  const int enough = c.groups == 1 && c.k_pieces == 1 ? streaming_stages(c) : 4;
  const auto grow = [&](int& stages, int most) {
    for (; stages > 0 && stages < most && c.shared_bytes() <= shared_bytes;) ++stages;
    if (c.shared_bytes() > shared_bytes) --stages;
  };
  grow(c.k_stages, c.k_pieces > 1 ? 8 : std::min(enough, 3));
  grow(c.v_stages, std::min(enough, 3));
  if (c.groups > 1) grow(c.q_stages, 2);
  for (int most = 4; most <= enough; ++most) {
    grow(c.k_stages, most);
    grow(c.v_stages, most);
  }
  grow(c.q_stages, 2);
}

AttentionConfig shaped(AttentionConfig c, const Shape& shape) {
  c.groups = shape.groups * c.v_groups;
  c.tile_keys = shape.keys;
  c.q_stages = 1;
  c.k_stages = shape.k_stages;
  c.v_stages = shape.v_stages;
  c.k_pieces = shape.in_pieces ? c.q_form().panels() : 1;
  return c;
}

bool has_registers(const AttentionConfig& c) { return registers_needed(c) <= c.consumer_registers(); }

bool fits(const AttentionConfig& c, int shared_bytes) { return has_registers(c) && c.shared_bytes() <= shared_bytes; }

/// A kernel that serves has the blocks of the one that does not.
AttentionConfig as_shaped_first(AttentionConfig c, const Shape& shape) {
  c.serves = c.latent;
  c.paging = Paging::none;
  return shaped(c, shape);
}

/// They end with the first that fits.
std::span<const Shape> shapes_tried(const AttentionConfig& c, int shared_bytes) {
  const std::span<const Shape> all = c.latent ? std::span<const Shape>(latent_shapes) : shapes;
  const auto found =
      std::ranges::find_if(all, [&](const Shape& s) { return fits(as_shaped_first(c, s), shared_bytes); });
  if (found == all.end())
    throw Unavailable(concat("attention: no tile for these heads fits ", shared_bytes, " bytes of shared memory."));
  return {all.begin(), found + 1};
}

}  // namespace

AttentionConfig with_tile(const AttentionConfig& config, const GpuDescription& gpu, std::int64_t rows) {
  const int shared_bytes = gpu.shared_bytes_per_cta;
  if (config.portable()) return with_portable_tile(config, shared_bytes, rows);
  Shape shape = shapes_tried(config, shared_bytes).back();
  if (config.serves) {
    AttentionConfig lean = config;
    lean.paging = Paging::none;
    shape.groups = config.v_groups > 1 ? 1 : 3;  // Four would leave the loading warps too few registers.
    while (shape.groups > 1 && !fits(shaped(lean, shape), shared_bytes)) --shape.groups;
    const auto groups = ceil_div<std::int64_t>(std::max<std::int64_t>(rows, 1), AttentionConfig::warpgroup_rows);
    shape.groups = static_cast<int>(ceil_div(groups, ceil_div<std::int64_t>(groups, shape.groups)));
  }
  AttentionConfig c = shaped(config, shape);
  if (c.paging == Paging::boxes && !fits(c, shared_bytes)) c.paging = Paging::rows;
  add_stages(c, shared_bytes);
  return c;
}

std::vector<TileCandidate> attention_tiles(const AttentionConfig& taken, const GpuDescription& gpu) {
  const int shared_bytes = gpu.shared_bytes_per_cta;
  if (taken.portable()) return portable_attention_tiles(taken, shared_bytes);
  std::vector<TileCandidate> candidates;
  for (const Shape& shape : shapes_tried(taken, shared_bytes)) {
    const AttentionConfig c = as_shaped_first(taken, shape);
    candidates.push_back({c, registers_needed(c),
                          has_registers(c) ? concat("shared memory has only ", shared_bytes, " bytes")
                                           : concat("a thread has only ", c.consumer_registers(), " registers")});
  }
  candidates.back() = {taken, registers_needed(taken), ""};
  return candidates;
}

}  // namespace tilery
