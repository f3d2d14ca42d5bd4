// mma.sync and mma.sp. The places of values and metadata are worked out from the PTX manual's fragments.
#include <array>

#include "emulator/small_kernel.h"
#include "reference/numbers.h"
#include "refusal.h"

namespace tilery::emulator {
namespace {

using u32 = std::uint32_t;
using testing::HasSubstr;

/// Each lane has 16 words of data: A, B, C, which D replaces, and the metadata.
constexpr u32 lane_words = 16;
constexpr u32 b_word = 4;
constexpr u32 c_word = 8;
constexpr u32 metadata_word = 12;

struct Place {
  u32 lane;
  u32 number;  // Of its register.
  u32 element = 0;
};

/// With a 2 in A and a 3 in B at these places, and ones in C, D is 7 at its place and 1 elsewhere.
struct Probe {
  int k_bytes;
  std::array<u32, 3> registers;  // Of A, B and D.
  Place a;
  Place b;
  Place d;
  u32 selector = 0;
  u32 metadata_lane = 0;
  u32 metadata = 0;
};

std::string vector_of(u32 first, u32 count) {
  std::string text;
  for (u32 i = 0; i < count; ++i) text += concat(i == 0 ? "{%r" : ", %r", first + i);
  return text + "}";
}

SmallKernel kernel_of(const std::string& instruction) {
  return {.body = concat(R"(mad.wide.u32 %d1, %t, 64, %data; ld.global.v4.u32 {%r0, %r1, %r2, %r3}, [%d1];
      ld.global.v4.u32 {%r4, %r5, %r6, %r7}, [%d1 + 16]; ld.global.v4.u32 {%r8, %r9, %r10, %r11}, [%d1 + 32];
      ld.global.u32 %x0, [%d1 + 48];
      )",
                         instruction, "; st.global.v4.u32 [%d1 + 32], {%r12, %r13, %r14, %r15};"),
          .arch = "sm_89"};
}

std::byte* address_of(Words& data, u32 first_word, Place place, DType type) {
  return reinterpret_cast<std::byte*>(&data[place.lane * lane_words + first_word + place.number]) +
         std::size_t{place.element} * size_bytes(type);
}

std::string ptx_name(DType type) {
  if (type == fp32) return "tf32";
  return type == fp16 ? "f16" : type == DType::int8 ? "s8" : type == DType::uint8 ? "u8" : concat(type);
}

void expect_found(const Probe& probe, DType a_type, DType b_type) {
  const auto [a_registers, b_registers, d_registers] = probe.registers;
  const bool sparse = probe.k_bytes == 64;
  const DType sum_type = a_type == DType::int8 ? DType::int32 : fp32;
  const char* const sum = sum_type == fp32 ? "f32" : "s32";
  SmallKernel kernel = kernel_of(concat(
      sparse ? "mma.sp::ordered_metadata" : "mma", ".sync.aligned.m", 4 * d_registers, "n8k",
      probe.k_bytes / size_bytes(a_type), ".row.col.", sum, '.', ptx_name(a_type), '.', ptx_name(b_type), '.', sum, ' ',
      vector_of(12, d_registers), ", ", vector_of(0, a_registers), ", ", vector_of(b_word, b_registers), ", ",
      vector_of(c_word, d_registers), sparse ? concat(", %x0, ", probe.selector) : ""));
  const auto store = [&](DType type, u32 first_word, Place place, double value) {
    reference::store(type, address_of(kernel.data, first_word, place, type), value);
  };
  const auto for_each_sum = [&](const auto& visit) {
    for (u32 i = 0; i < 32 * probe.registers[2]; ++i) visit(Place{i % 32, i / 32});
  };
  store(a_type, 0, probe.a, 2);
  store(b_type, b_word, probe.b, 3);
  for_each_sum([&](Place place) { store(sum_type, c_word, place, 1); });
  for (u32 lane = 0; lane < 32; ++lane)
    kernel.data[lane * lane_words + metadata_word] = lane == probe.metadata_lane ? probe.metadata : 0x44444444;
  kernel.run();
  for_each_sum([&](Place place) {
    const auto* const found = address_of(kernel.data, c_word, place, sum_type);
    EXPECT_EQ(reference::load(sum_type, found), place.lane == probe.d.lane && place.number == probe.d.number ? 7 : 1)
        << kernel.body << "\nlane " << place.lane << ", register " << place.number;
  });
}

TEST(Mma, FindsThePlaceOfEach16BitValue) {
  const Probe probes[] = {{32, {4, 2, 4}, {13, 3, 1}, {21, 1, 1}, {14, 3}},  // Row 11, k 11, column 5.
                          {32, {4, 2, 4}, {30, 2, 0}, {10, 1, 0}, {29, 0}},  // 7, 12, 2
                          {16, {2, 1, 4}, {13, 1, 1}, {21, 0, 1}, {14, 3}},  // 11, 3, 5
                          {64, {4, 4, 4}, {13, 3, 1}, {23, 2, 1}, {14, 3}, 1, 15, 0x44d44444},  // 11, 23, 5
                          {64, {4, 4, 4}, {30, 0, 0}, {9, 1, 0}, {29, 0}, 0, 28, 0x44444e44}};  // 7, 10, 2
  for (const Probe& probe : probes) {
    for (const DType type : {bf16, fp16}) expect_found(probe, type, type);
  }
}

TEST(Mma, FindsThePlaceOfEach8BitValue) {
  const Probe probes[] = {{32, {4, 2, 4}, {13, 3, 3}, {21, 1, 3}, {14, 3}},  // Row 11, k 23, column 5.
                          {32, {4, 2, 4}, {30, 1, 2}, {10, 0, 2}, {29, 2}},  // 15, 10, 2
                          {64, {4, 4, 4}, {13, 3, 2}, {23, 2, 2}, {14, 3}, 0, 15, 0x4444e444},  // 11, 46, 5
                          {64, {4, 4, 4}, {30, 0, 1}, {8, 1, 2}, {29, 0}, 0, 28, 0x44494444}};  // 7, 18, 2
  for (const Probe& probe : probes) {
    expect_found(probe, DType::int8, DType::uint8);
    expect_found(probe, DType::e4m3, DType::e5m2);
    expect_found(probe, DType::e5m2, DType::e4m3);
  }
  expect_found({16, {2, 1, 4}, {13, 1, 3}, {21, 0, 3}, {14, 3}}, DType::int8, DType::int8);  // 11, 7, 5
  expect_found({16, {1, 1, 2}, {13, 0, 3}, {21, 0, 3}, {14, 1}}, DType::int8, DType::int8);  // 3, 7, 5
}

TEST(Mma, FindsThePlaceOfEachTf32Value) {
  expect_found({32, {4, 2, 4}, {13, 2}, {21, 1}, {14, 1}}, fp32, fp32);  // Row 3, k 5, column 5.
  expect_found({16, {2, 1, 4}, {30, 1}, {10, 0}, {29, 2}}, fp32, fp32);  // 15, 2, 2
}

// Row 6, k 1 and column 3 of the third product. Only its sum changes, though all four have the same places.
TEST(Mma, FindsThePlaceOfEachValueInVoltasFourProducts) {
  for (const auto& [a_layout, a] : {std::pair("row", Place{26, 0, 1}), {"col", {25, 1, 0}}}) {
    for (const auto& [b_layout, b] : {std::pair("col", Place{11, 0, 1}), {"row", {9, 1, 1}}}) {
      SmallKernel kernel = kernel_of(concat("mma.sync.aligned.m8n8k4.", a_layout, '.', b_layout, ".f32.f16.f16.f32 ",
                                            "{%r12, %r13, %r14, %r15, %x1, %x2, %x3, %x4}, {%r0, %r1}, {%r4, %r5}, ",
                                            "{%r8, %r9, %r10, %r11, %r8, %r9, %r10, %r11}"));
      reference::store(fp16, address_of(kernel.data, 0, a, fp16), 2);
      reference::store(fp16, address_of(kernel.data, b_word, b, fp16), 3);
      std::byte* const sum = address_of(kernel.data, c_word, {26, 3}, fp32);
      reference::store(fp32, sum, 7);
      const Words expected = kernel.data;
      reference::store(fp32, sum, 1);
      kernel.run();
      EXPECT_EQ(kernel.data, expected) << a_layout << '.' << b_layout;
    }
  }
}

TEST(Mma, KeepsTwoSumsOfFp16InARegister) {
  SmallKernel kernel =
      kernel_of("mma.sync.aligned.m16n8k8.row.col.f16.f16.f16.f16 {%r12, %r13}, {%r0, %r1}, {%r4}, {%r8, %r9}");
  kernel.data[13 * lane_words + 1] = 0x4000;               // 2 in row 11 at k 2.
  kernel.data[21 * lane_words + b_word] = 0x4200;          // 3 in column 5.
  kernel.data[14 * lane_words + c_word + 1] = 0x3c003c00;  // Ones in columns 4 and 5.
  kernel.run();
  EXPECT_EQ(kernel.data[14 * lane_words + c_word + 1], 0x47003c00);
}

TEST(Mma, ReportsWhatTheManualLeavesUndefined) {
  const std::string dense = "mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%r12, %r13}, {%r0}, {%r4}, {0, 0}";
  const std::string sparse =
      "mma.sp::ordered_metadata.sync.aligned.m16n8k64.row.col.s32.s8.s8.s32 {%r12, %r13, %r14, %r15}, "
      "{%r0, %r1, %r2, %r3}, {%r4, %r5, %r6, %r7}, {0, 0, 0, 0}, ";
  const std::pair<std::string, std::string> cases[] = {{"@%first " + dense, "their guard is false"},
                                                       {"@%first exit; " + dense, "needs all 32 lanes"},
                                                       {sparse + "%x0, 0", "name the places 0 and 0"},
                                                       {sparse + "0x44444444, 1", "the sparsity selector is 1"}};
  for (const auto& [instruction, message] : cases) {
    SmallKernel kernel = kernel_of(instruction);
    expect_fault(kernel, Fault::illegal, HasSubstr(message));
  }
}

TEST(Mma, RefusesFormsThatItDoesNotKnow) {
  for (const char* form :
       {"m16n8k16.col.row.f32.f16.f16.f32", "m16n8k16.row.col.f32.f16.bf16.f32", "m16n8k16.row.col.f32.f16.f16.f16",
        "m16n8k32.row.col.f32.f16.f16.f32", "m8n8k8.row.col.f32.f16.f16.f32", "m8n8k4.row.col.f16.f16.f16.f16",
        "m16n8k32.row.col.satfinite.s32.s8.s8.s32"}) {
    SmallKernel kernel = kernel_of(concat("mma.sync.aligned.", form));
    EXPECT_THAT([&] { kernel.run(); }, is_refused_with("does not know the instruction")) << form;
  }
}

}  // namespace
}  // namespace tilery::emulator
