#include "ops/overlap.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <random>
#include <set>
#include <vector>

namespace tilery {
namespace {

std::array<char, 4096> memory;

std::vector<char*> bytes_of(const TensorView& view) {
  std::vector<char*> bytes;
  bytes.reserve(size_bytes(view.dtype));
  for (int byte = 0; byte < size_bytes(view.dtype); ++byte) bytes.push_back(static_cast<char*>(view.data) + byte);
  for (int axis = 0; axis < view.rank(); ++axis) {
    std::vector<char*> more;
    for (char* byte : bytes) {
      for (int i = 0; i < view.shape[axis]; ++i) more.push_back(byte + i * view.strides[axis] * size_bytes(view.dtype));
    }
    bytes = more;
  }
  return bytes;
}

TensorView random_view(std::mt19937& random) {
  const auto between = [&](int low, int high) { return low + static_cast<int>(random() % (high - low + 1)); };
  TensorView view{&memory[2048 + between(-40, 40)], between(0, 1) == 0 ? bf16 : fp32, {}};
  for (int axis = between(0, 3); axis > 0; --axis) {
    view.shape.push_back(between(0, 30) == 0 ? 0 : between(1, 5));
    view.strides.push_back(between(-20, 20));
  }
  return view;
}

TEST(Overlap, AgreesWithListingEveryByte) {
  std::mt19937 random(3);
  for (int trial = 0; trial < 20000; ++trial) {
    const TensorView first = random_view(random);
    const TensorView second = random_view(random);
    const std::vector<char*> bytes = bytes_of(first);
    const std::set<char*> distinct(bytes.begin(), bytes.end());
    ASSERT_EQ(overlaps_itself(first), distinct.size() < bytes.size()) << trial;
    ASSERT_EQ(overlap(first, second),
              std::ranges::any_of(bytes_of(second), [&](char* byte) { return distinct.contains(byte); }))
        << trial;
  }
}

TEST(Overlap, TellsApartInterleavedSlicesOfAnySize) {
  const auto columns = [](std::int64_t first, std::int64_t count) {
    return TensorView{&memory[2 * first], bf16, {64, 1 << 24, count}, {std::int64_t{1} << 34, 1024, 1}};
  };
  EXPECT_FALSE(overlap(columns(0, 512), columns(512, 512)));
  EXPECT_TRUE(overlap(columns(0, 513), columns(512, 512)));
  TensorView every_third_row = columns(0, 512);
  every_third_row.strides[1] *= 3;
  EXPECT_FALSE(overlap(every_third_row, columns(512, 512)));
  EXPECT_FALSE(overlaps_itself(columns(0, 1024)));
  EXPECT_TRUE(overlaps_itself(columns(0, 1025)));
}

}  // namespace
}  // namespace tilery
