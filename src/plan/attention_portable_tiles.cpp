#include "plan/attention_portable_tiles.h"

#include <algorithm>
#include <array>
#include <span>

#include "core/text.h"

namespace tilery {
namespace {

struct Shape {
  int keys;
  int strips;  // Of each warp.
  int warps;
  int resident_ctas;  // At least.
};

// Shared memory sets the pace, so two strips, which halve its reads, count for most. Then come many warps on an SM,
// better in CTAs that do not wait for each other, and then wide blocks.
constexpr auto shapes = std::to_array<Shape>({
    {32, 2, 4, 3},
    {64, 2, 4, 2},
    {48, 2, 4, 2},
    {32, 2, 4, 2},
    {64, 2, 8, 1},
    {64, 1, 4, 2},
    {48, 1, 4, 2},
    {32, 1, 4, 2},
    {64, 1, 8, 1},
    {32, 2, 8, 1},
    {32, 1, 8, 1},
    {64, 1, 4, 1},
    {48, 1, 4, 1},
    {32, 1, 4, 1},
    {16, 1, 8, 1},
    {16, 1, 4, 1},
    {16, 1, 2, 1},
});

static_assert(std::ranges::min(shapes, {}, &Shape::keys).keys == narrowest_block(newest_portable_target));

int registers_needed(const AttentionConfig& c) {
  const int scores = c.tile_keys / 2;
  const int for_mask = c.rules.mask == MaskKind::none ? 0 : scores + (c.rules.dense_mask ? 8 : 16);
  const int for_strip = c.tile_v / 2 + scores + 12 + for_mask + (c.rules.alibi ? 4 : 0) + (c.serves ? 4 : 0);
  const int for_pages = c.has_pages() ? 4 * ceil_div(8 * c.tile_keys, c.threads()) : 0;
  // Holding a block takes more than its own registers: ptxas also keeps the addresses of its loads.
  const int own =
      (c.has_codes() ? 56 : 40) + (c.target < 80 || size_bytes(c.input) == 1 ? c.held_registers() * 3 / 4 : 0);
  return own + c.strips() * for_strip + scores / 2 + c.held_registers() + for_pages;
}

bool has_registers(const AttentionConfig& c) { return registers_needed(c) <= c.consumer_registers(); }

/// An SM keeps 1 KiB for each CTA.
int shared_bytes_of_each(const AttentionConfig& c, int shared_bytes) {
  constexpr int reserved = 1 << 10;
  return (shared_bytes + reserved) / c.resident_ctas - reserved;
}

bool fits(const AttentionConfig& c, int shared_bytes) {
  return has_registers(c) && c.shared_bytes() <= shared_bytes_of_each(c, shared_bytes);
}

AttentionConfig with_stages(AttentionConfig c, int stages) {
  c.k_stages = stages;
  c.v_stages = c.latent ? 0 : stages;
  return c;
}

/// A latent cache needs a second stage, as both products read the first.
AttentionConfig shaped(AttentionConfig c, const Shape& shape) {
  c.tile_keys = shape.keys;
  c.group_rows = shape.strips * AttentionConfig::strip_rows;
  c.groups = shape.warps;
  c.resident_ctas = shape.resident_ctas;
  c.q_stages = 1;
  c.holds_block = !c.copies_blocks();
  if (shape.keys == narrowest_block(c.target) && !has_registers(c)) c.holds_block = false;  // The last resort.
  return with_stages(c, c.latent ? 2 : 1);
}

/// The first with those keys that is not needlessly tall for so many rows. Warps that have no rows still load.
const Shape* serving_shape(const AttentionConfig& config, int keys, int shared_bytes, std::int64_t rows) {
  return std::ranges::find_if(shapes, [&](const Shape& shape) {
    const AttentionConfig c = shaped(config, shape);
    return shape.keys == keys && fits(c, shared_bytes) &&
           (c.tile_q() <= AttentionConfig::warpgroup_rows || c.tile_q() < 2 * rows);
  });
}

/// A kernel that serves has the blocks of the one that does not, so those must suit pages too.
const Shape* first_that_fits(const AttentionConfig& config, int shared_bytes) {
  AttentionConfig plain = config;
  plain.serves = config.latent;
  plain.paging = Paging::none;
  AttentionConfig paged = config;
  paged.serves = true;
  paged.paging = Paging::rows;
  return std::ranges::find_if(shapes, [&](const Shape& shape) {
    return fits(shaped(plain, shape), shared_bytes) &&
           serving_shape(paged, shape.keys, shared_bytes, 1) != shapes.end();
  });
}

/// They end with that one.
std::span<const Shape> shapes_tried(const AttentionConfig& config, int shared_bytes) {
  const Shape* const found = first_that_fits(config, shared_bytes);
  if (found == shapes.end())
    throw Unavailable(concat("attention: no tile for these heads fits ", shared_bytes, " bytes of shared memory."));
  return {shapes.begin(), found + 1};
}

/// A second stage saves a barrier. More CTAs, and then more stages, keep more loads in flight.
AttentionConfig grown(AttentionConfig c, int shared_bytes) {
  constexpr int most_warps = 16;
  constexpr int enough_bytes = 48 << 10;
  const auto take = [&](const AttentionConfig& next) {
    const bool taken = fits(next, shared_bytes);
    if (taken) c = next;
    return taken;
  };
  take(with_stages(c, 2));
  for (AttentionConfig more = c; ++more.resident_ctas * c.groups <= most_warps;) take(more);
  const auto bytes_in_flight = [&] {
    return c.resident_ctas * (c.k_stages - 1) * c.tile_keys * (c.k_form().stored_bytes() + c.v_form().stored_bytes());
  };
  while (c.serves && c.copies_blocks() && c.k_stages < 4 && bytes_in_flight() < enough_bytes) {
    if (!take(with_stages(c, c.k_stages + 1))) break;
  }
  return c;
}

}  // namespace

bool has_portable_tile(const AttentionConfig& config, int shared_bytes) {
  return first_that_fits(config, shared_bytes) != shapes.end();
}

AttentionConfig with_portable_tile(const AttentionConfig& config, int shared_bytes, std::int64_t rows) {
  Shape shape = shapes_tried(config, shared_bytes).back();
  if (config.serves) shape = *serving_shape(config, shape.keys, shared_bytes, rows);
  return grown(shaped(config, shape), shared_bytes);
}

std::vector<TileCandidate> portable_attention_tiles(const AttentionConfig& taken, int shared_bytes) {
  std::vector<TileCandidate> candidates;
  for (const Shape& shape : shapes_tried(taken, shared_bytes)) {
    const AttentionConfig c = shaped(taken, shape);
    candidates.push_back({c, registers_needed(c),
                          !has_registers(c) ? concat("a thread has only ", c.consumer_registers(), " registers")
                          : fits(c, shared_bytes)
                              ? "no tile with such blocks could take pages"
                              : concat("shared memory has only ", shared_bytes_of_each(c, shared_bytes), " bytes")});
  }
  candidates.back() = {taken, registers_needed(taken), ""};
  return candidates;
}

}  // namespace tilery
