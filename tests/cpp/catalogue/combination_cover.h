#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <random>
#include <span>
#include <stdexcept>
#include <unordered_set>
#include <vector>

namespace tilery {

/// The places of up to five traits.
using Combination = std::vector<int>;

/// The indices of a few items, among which each combination takes all the values that it takes at all. An item is an
/// array of traits, from 0 to 1023. Unlike `pairwise_cover`, it is quick for a million items.
template <class Traits>
std::vector<std::size_t> combination_cover(const std::vector<Traits>& items,
                                           std::span<const Combination> combinations) {
  constexpr int trait_bits = 10;
  constexpr int most_traits = 5;
  const auto key = [&](std::size_t item, std::size_t which) {
    std::uint64_t values = 0;
    for (const int trait : combinations[which]) {
      if (items[item][trait] >> trait_bits != 0) throw std::out_of_range("a trait has too many values");
      values = values << trait_bits | items[item][trait];
    }
    return std::uint64_t{which} << (most_traits * trait_bits) | values;
  };
  // In their own order, the traits that nothing asks for would keep their first values.
  std::vector<std::size_t> order(items.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::shuffle(order, std::mt19937());

  std::unordered_set<std::uint64_t> covered;
  std::vector<std::size_t> gains(items.size(), combinations.size());  // They only fall, so an old one is a bound.
  std::vector<std::size_t> cover;
  for (std::size_t best = combinations.size(); best > 0; --best) {
    for (const std::size_t item : order) {
      if (gains[item] < best) continue;
      gains[item] = 0;
      for (std::size_t which = 0; which < combinations.size(); ++which)
        gains[item] += covered.contains(key(item, which)) ? 0 : 1;
      if (gains[item] < best) continue;
      cover.push_back(item);
      for (std::size_t which = 0; which < combinations.size(); ++which) covered.insert(key(item, which));
    }
  }
  return cover;
}

}  // namespace tilery
