// The wrappers that stand in for what Volta lacks, and all that its portable GEMM does in its own way.
#include <bit>
#include <cmath>

#include "emulator/small_kernel.h"
#include "runtime/compiler.h"
#include "trial/gemm_trial.h"

namespace tilery::emulator {
namespace {

constexpr unsigned threads = 64;
constexpr unsigned thread_words = 16;

/// The body gets its thread's `words` of the data, and leaves its results there.
Words run_wrappers(int target, const std::string& body, Words data) {
  const std::string text = concat("#define TILERY_TARGET ", target, R"(
    #include "ptx/memory.cuh"
    using namespace tilery;
    using namespace ptx;
    extern "C" __global__ void k(u32* data) {
      u32* const words = data + thread_index() * )",
                                  thread_words, ";\n", body, "\n}");
  const std::string ptx = compile({.name = "k", .text = text, .arch = "compute_75"}).ptx;
  Emulator("sm_75").launch(ptx, {.block = {threads, 1, 1}}, {SmallKernel::buffer(data)});
  return data;
}

TEST(Volta, ItsRenumberedLanesExchangeAndLoadAsATuringsDo) {
  const std::string body = R"(
    __shared__ __align__(16) u32 lines[64][4];
    const u32 own = words[0];
    for (u32 i = 0; i < 4; ++i) lines[thread_index()][i] = words[i];
    sync_cta();
    load_matrices<false>(shared_address(lines[own >> 26]), words);
    load_matrices<true>(shared_address(lines[own >> 26]), words + 4);
    for (u32 bit = 0; bit < 4; ++bit) words[8 + bit] = exchange(own, 1 << bit | 16);
    words[12] = from_lane(own, own >> 27);
    words[13] = from_neighbour<4>(own, own >> 30);
    words[14] = lanes_where(own >> 31);
    words[15] = uniform(own) + lane_index();)";
  Words data = counting(std::size_t{threads} * thread_words);
  for (std::uint32_t& word : data) word = (word + 1) * (word + 7) * 0x9e3779b1;
  const Words of_turing = run_wrappers(75, body, data);
  EXPECT_NE(of_turing, data);
  EXPECT_EQ(run_wrappers(70, body, data), of_turing);
}

TEST(Volta, ItsTanhIsAsGoodAsTheInstruction) {
  std::vector<float> arguments{0.0F, 1e-40F, 1e-20F, 50.0F, 1e30F, INFINITY};
  while (arguments.size() < threads * thread_words / 2)
    arguments.push_back(std::exp2(static_cast<float>(arguments.size()) / 24 - 17));
  Words data;
  for (const float x : arguments)
    data.insert(data.end(), {std::bit_cast<std::uint32_t>(x), std::bit_cast<std::uint32_t>(-x)});
  const Words results = run_wrappers(
      70, "for (int i = 0; i < 16; ++i) words[i] = bits_of(approximate_tanh(float_from_bits(words[i])));", data);
  for (std::size_t i = 0; i < data.size(); ++i) {
    const double right = std::tanh(double{std::bit_cast<float>(data[i])});
    EXPECT_NEAR(std::bit_cast<float>(results[i]), right, std::abs(right) * 0x1p-11) << i;
  }
}

// Each pair of layouts has an instruction of its own. C comes through the stand-in for ldmatrix.
TEST(Volta, MultipliesEachLayoutExactly) {
  const Emulation emulation("sm_70", {.seed = 2});
  for (const bool a_by_columns : {false, true}) {
    for (const bool b_by_columns : {false, true}) {
      GemmCase test{.m = 72, .n = 88, .k = 136, .a_type = fp16, .b_type = fp16, .d_type = fp16, .beta = 1};
      test.fill = Fill::integers;
      test.a.column_major = test.c.column_major = a_by_columns;
      test.b.column_major = b_by_columns;
      test.choices = {.tile = {{64, 64}}, .swap_operands = false};
      EXPECT_TRUE(run_trial(test, Device::cpu(), false).passed) << a_by_columns << b_by_columns;
    }
  }
}

}  // namespace
}  // namespace tilery::emulator
