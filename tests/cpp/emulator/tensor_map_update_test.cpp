#include "emulator/small_kernel.h"

namespace tilery::emulator {
namespace {

using testing::HasSubstr;

std::string replace(const std::string& field, const std::string& operands, const std::string& map = "[%d1]") {
  return concat("@%first tensormap.replace.tile.global_", field, ".global.b1024.", field == "dim" ? "b32 " : "b64 ",
                map, ", ", operands, ";");
}

/// Copies the map to word 512 or so of `data`, and changes it there. Then it loads the box of 8 x 4 words at the
/// origin. The map starts as 16 x 16 dense words.
void set_up(SmallKernel& kernel, const std::string& changes) {
  kernel.body = R"(add.u64 %d1, %data, 2175; and.b64 %d1, %d1, -128;
      mad.wide.u32 %d2, %t, 4, %map; ld.u32 %r1, [%d2]; mad.wide.u32 %d2, %t, 4, %d1; st.global.u32 [%d2], %r1;
      bar.sync 0; add.u64 %d3, %data, 15; and.b64 %d3, %d3, -16;)" +
                changes + R"(
      @!%first bra meet; fence.proxy.tensormap::generic.release.gpu;
      fence.proxy.tensormap::generic.acquire.gpu [%d1], 128;
      mbarrier.init.shared.b64 [bar], 1; fence.proxy.async; mbarrier.arrive.expect_tx.shared.b64 _, [bar], 128;
      cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%s], [%d1, {0, 0}], [bar];
      meet: bar.sync 0;
      wait: mbarrier.try_wait.parity.shared.b64 %p1, [bar], 0; @!%p1 bra wait; ld.shared.u32 %r0, [%own];)";
  kernel.data = counting(1024);
  kernel.map = PtxTensorMap{.data = static_cast<const void*>(kernel.data.data()),
                            .element_bytes = 4,
                            .shape = {16, 16},
                            .strides = {16, 1},
                            .box = {4, 8}};
}

TEST(TensorMapUpdates, ChangeWhatALaterLoadReads) {
  using u32 = std::uint32_t;
  const std::vector<ThreadCase> cases = {
      {"", [](u32 t) { return t / 8 * 16 + t % 8; }},
      {"add.u64 %d3, %d3, 48;" + replace("address", "%d3"), [](u32 t) { return 12 + t / 8 * 16 + t % 8; }},
      {replace("dim", "0, 5"), [](u32 t) { return t % 8 < 5 ? t / 8 * 16 + t % 8 : 0; }},
      {replace("dim", "1, 3"), [](u32 t) { return t / 8 < 3 ? t / 8 * 16 + t % 8 : 0; }},
      {replace("stride", "0, 80"), [](u32 t) { return t / 8 * 20 + t % 8; }},
  };
  for (const ThreadCase& c : cases) {
    for (std::uint64_t seed = 0; seed < seeds; ++seed) {
      SmallKernel kernel{.options = {.seed = seed}};
      set_up(kernel, c.body);
      Words expected = counting(32);
      std::ranges::transform(expected, expected.begin(), c.expected);
      EXPECT_EQ(kernel.run(), expected) << c.body;
    }
  }
}

TEST(TensorMapUpdates, ReportWhatTheDriverWouldRefuse) {
  const std::tuple<std::string, Fault, std::string> cases[] = {
      {replace("dim", "0, 5", "[%d1 - 128]"), Fault::illegal, "does not point to a tensor map"},
      {replace("dim", "0, 5", "[%d1 + 8]"), Fault::misaligned, "tensormap.replace"},
      {replace("dim", "0, 5", "[%d1 + 65536]"), Fault::out_of_bounds, "tensormap.replace"},
      {replace("dim", "0, 0"), Fault::illegal, "tensormap.replace"},
      {replace("stride", "0, 72"), Fault::illegal, "16"},
      {"add.u64 %d3, %d3, 4;" + replace("address", "%d3"), Fault::illegal, "16"},
  };
  for (const auto& [changes, fault, message] : cases) {
    SmallKernel kernel;
    set_up(kernel, changes);
    expect_fault(kernel, fault, HasSubstr(message));
  }
}

TEST(TensorMapUpdates, MayNotMoveTheAddressOfALoadOutOfTheTensors) {
  SmallKernel kernel;
  set_up(kernel, "sub.u64 %d3, %d3, 0x100000000;" + replace("address", "%d3"));
  expect_fault(kernel, Fault::out_of_bounds, HasSubstr("the address in its tensor map"));
}

}  // namespace
}  // namespace tilery::emulator
