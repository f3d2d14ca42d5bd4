#include "reference/sample.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "base.h"
#include "core/parallel.h"
#include "reference/product.h"

namespace tilery::reference {
namespace {

constexpr double work_budget = 0x1p32;
constexpr std::int64_t smallest_tile = 64;

/// The first index, the last, and one from each band of `spacing`, which is a power of two.
std::vector<std::int64_t> spaced(std::int64_t extent, std::int64_t spacing) {
  constexpr std::int64_t shift_per_band = 37;  // Odd, so that the sample meets every position within a tile.
  std::vector<std::int64_t> indices;
  for (std::int64_t band = 0; band * spacing < extent; ++band) {
    indices.push_back(std::min(band * spacing + band * shift_per_band % spacing, extent - 1));
  }
  if (indices.back() != extent - 1) indices.push_back(extent - 1);
  return indices;
}

std::vector<std::int64_t> all_but(std::int64_t extent, const std::vector<std::int64_t>& taken) {
  std::vector<std::int64_t> rest;
  std::ranges::set_difference(spaced(extent, 1), taken, std::back_inserter(rest));
  return rest;
}

std::vector<Grid> choose_grids(std::int64_t m, std::int64_t n, std::int64_t k, double budget) {
  if (product_work(m, n, k) <= budget) return {{spaced(m, 1), spaced(n, 1)}};

  // Whole rows and whole columns come first, as no wrong row or column can slip between them.
  for (std::int64_t spacing = 2; spacing <= smallest_tile; spacing *= 2) {
    if (product_work(ceil_div<std::int64_t>(m, spacing), n, k) +
            product_work(m, ceil_div<std::int64_t>(n, spacing), k) <=
        budget) {
      const auto rows = spaced(m, spacing);
      return {{rows, spaced(n, 1)}, {all_but(m, rows), spaced(n, spacing)}};
    }
  }

  std::int64_t spacing = 2;
  while (spacing < std::max(m, n) &&
         product_work(ceil_div<std::int64_t>(m, spacing), ceil_div<std::int64_t>(n, spacing), k) > budget) {
    spacing *= 2;
  }
  return {{spaced(m, spacing), spaced(n, spacing)}};
}

Sample sample_elements(std::int64_t batches, std::int64_t m, std::int64_t n, std::int64_t k) {
  // Batches are left out only when one element of each tile of each batch is already too much.
  const double batch_work =
      product_work(ceil_div<std::int64_t>(m, smallest_tile), ceil_div<std::int64_t>(n, smallest_tile), k);
  std::int64_t spacing = 1;
  while (spacing<batches&& static_cast<double>(ceil_div<std::int64_t>(batches, spacing)) * batch_work> work_budget)
    spacing *= 2;

  Sample sample{spaced(batches, spacing)};
  sample.grids = choose_grids(m, n, k, work_budget / static_cast<double>(sample.batches.size()));
  return sample;
}

}  // namespace

Sample choose_sample(std::int64_t batches, std::int64_t m, std::int64_t n, std::int64_t k, std::int64_t column_group) {
  Sample sample = sample_elements(batches, m, ceil_div<std::int64_t>(n, column_group), k * column_group);
  for (Grid& grid : sample.grids) {
    std::vector<std::int64_t> columns;
    for (const std::int64_t group : grid.columns) {
      for (std::int64_t at = group * column_group; at < std::min((group + 1) * column_group, n); ++at)
        columns.push_back(at);
    }
    grid.columns = std::move(columns);
  }
  return sample;
}

std::vector<PieceGrid> sample_pieces(std::span<const Piece> pieces, int effort) {
  const auto work = [&](const Piece& piece) {
    return piece.empty() ? 0 : product_work(piece.rows.size(), piece.columns.size(), piece.k.size() * effort);
  };
  const auto part = [](const std::vector<std::int64_t>& indices, std::int64_t first, std::int64_t origin) {
    std::vector result(indices.begin() + first, indices.begin() + std::min(first + block_size, std::ssize(indices)));
    for (std::int64_t& index : result) index += origin;
    return result;
  };
  double total = 0;
  for (const Piece& piece : pieces) total += work(piece);
  std::vector<PieceGrid> result;
  for (const Piece& piece : pieces) {
    if (piece.empty()) continue;
    const double budget = work_budget * (work(piece) / total);
    for (const Grid& grid : choose_grids(piece.rows.size(), piece.columns.size(), piece.k.size() * effort, budget)) {
      for (std::int64_t i = 0; i < std::ssize(grid.rows); i += block_size) {
        for (std::int64_t j = 0; j < std::ssize(grid.columns); j += block_size)
          result.push_back(
              {&piece, {part(grid.rows, i, piece.rows.begin), part(grid.columns, j, piece.columns.begin)}});
      }
    }
  }
  return result;
}

std::vector<std::int64_t> sample_tokens(std::int64_t count, double work) {
  std::int64_t spacing = 1;
  while (spacing < count && work * static_cast<double>(ceil_div<std::int64_t>(count, spacing)) > work_budget)
    spacing *= 2;
  return spaced(count, spacing);
}

}  // namespace tilery::reference
