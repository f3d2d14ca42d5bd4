#include "plan/attention_tiles.h"

#include <array>

#include "core/text.h"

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
});

int registers_needed(const AttentionConfig& c) {
  constexpr int own = 28;  // ptxas keeps 26 from the operands of MMAs.
  const int scores = c.tile_keys / 2;
  const int sums = c.tile_v / 2;  // Those in fp16 take as many while they are rescaled.
  const int for_mask = c.rules.mask == MaskKind::none ? 0 : scores + (c.rules.dense_mask ? 8 : 24);
  return own + sums + scores + scores / 2 + for_mask;
}

/// Three stages of each hide the loads. A second of Q then serves short tiles.
void add_stages(AttentionConfig& c, int shared_bytes) {
  const auto grow = [&](int& stages, int most) {
    for (; stages < most && c.shared_bytes() <= shared_bytes;) ++stages;
    if (c.shared_bytes() > shared_bytes) --stages;
  };
  grow(c.k_stages, c.k_pieces > 1 ? 8 : 3);
  grow(c.v_stages, 3);
  grow(c.q_stages, 2);
  grow(c.k_stages, 4);
  grow(c.v_stages, 4);
}

AttentionConfig shaped(AttentionConfig c, const Shape& shape) {
  c.groups = shape.groups;
  c.tile_keys = shape.keys;
  c.q_stages = 1;
  c.k_stages = shape.k_stages;
  c.v_stages = shape.v_stages;
  c.k_pieces = shape.in_pieces ? c.q_panels() : 1;
  return c;
}

bool has_registers(const AttentionConfig& c) { return registers_needed(c) <= c.consumer_registers(); }

bool fits(const AttentionConfig& c, int shared_bytes) { return has_registers(c) && c.shared_bytes() <= shared_bytes; }

}  // namespace

AttentionConfig with_tile(const AttentionConfig& config, int shared_bytes) {
  for (const Shape& shape : shapes) {
    AttentionConfig c = shaped(config, shape);
    if (!fits(c, shared_bytes)) continue;
    add_stages(c, shared_bytes);
    return c;
  }
  throw Unavailable(concat("attention: no tile for these heads fits ", shared_bytes, " bytes of shared memory."));
}

std::vector<TileCandidate> attention_tiles(const AttentionConfig& config, int shared_bytes) {
  const AttentionConfig taken = with_tile(config, shared_bytes);
  std::vector<TileCandidate> candidates;
  for (const Shape& shape : shapes) {
    const AttentionConfig c = shaped(config, shape);
    if (fits(c, shared_bytes)) break;
    candidates.push_back({c, registers_needed(c),
                          has_registers(c) ? concat("shared memory has only ", shared_bytes, " bytes")
                                           : concat("a thread has only ", c.consumer_registers(), " registers")});
  }
  candidates.push_back({taken, registers_needed(taken), ""});
  return candidates;
}

}  // namespace tilery
