#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string_view>
#include <utility>

#include "tilery/tensor.h"

namespace tilery {

struct OwnedView {
  const TensorView* view;
  std::string_view name;
  std::size_t owner;
  bool is_written;
};

/// A written view and one of another owner that it overlaps, if there are such. Only neighbours are compared, whether
/// the views lie apart in memory or side by side in the rows of one matrix.
std::optional<std::pair<OwnedView, OwnedView>> find_overlap(std::span<const OwnedView> views);

}  // namespace tilery
