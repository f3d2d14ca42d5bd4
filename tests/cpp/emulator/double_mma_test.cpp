// The MMA of fp64. Where its operands lie follows from the PTX manual.
#include <array>
#include <bit>
#include <cmath>
#include <cstring>

#include "emulator/small_kernel.h"
#include "trial/values.h"

namespace tilery::emulator {
namespace {

TEST(DoubleMma, IsAChainOfFusedMultiplyAddsInTheOrderOfK) {
  struct Lane {
    double a[2];
    double b;
    double unused;
    double sums[4];
  };
  using Warp = std::array<Lane, 32>;
  std::array<double, sizeof(Warp) / sizeof(double)> numbers{};
  for (std::size_t i = 0; i < numbers.size(); ++i) numbers[i] = Values(Fill::normal, 0, 0).at(i);
  const auto given = std::bit_cast<Warp>(numbers);

  for (const auto& [rows, mma] : {
           std::pair(8, "m8n8k4.row.col.f64.f64.f64.f64 {%d4, %d5}, {%d0}, {%d2}, {%d4, %d5}"),
           {16, "m16n8k4.row.col.f64.f64.f64.f64 {%d4, %d5, %d6, %d7}, {%d0, %d1}, {%d2}, {%d4, %d5, %d6, %d7}"},
       }) {
    SmallKernel kernel{.body = concat(R"(mad.wide.u32 %d8, %t, 64, %data;
        ld.global.v2.f64 {%d0, %d1}, [%d8]; ld.global.f64 %d2, [%d8 + 16];
        ld.global.v2.f64 {%d4, %d5}, [%d8 + 32]; ld.global.v2.f64 {%d6, %d7}, [%d8 + 48];
        mma.sync.aligned.)",
                                      mma, R"(;
        st.global.v2.f64 [%d8 + 32], {%d4, %d5}; st.global.v2.f64 [%d8 + 48], {%d6, %d7};)")};
    std::memcpy(kernel.data.data(), given.data(), sizeof given);
    kernel.run();
    Warp got{};
    std::memcpy(got.data(), kernel.data.data(), sizeof got);
    for (int row = 0; row < rows; ++row) {
      for (int column = 0; column < 8; ++column) {
        const auto sum_in = [&](const Warp& warp) {
          return warp[row % 8 * 4 + column / 2].sums[row / 8 * 2 + column % 2];
        };
        double sum = sum_in(given);
        for (int k = 0; k < 4; ++k) sum = std::fma(given[row % 8 * 4 + k].a[row / 8], given[column * 4 + k].b, sum);
        EXPECT_EQ(sum_in(got), sum) << mma << " at " << row << ", " << column;
      }
    }
  }
}

}  // namespace
}  // namespace tilery::emulator
