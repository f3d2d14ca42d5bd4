#include "emulator/small_kernel.h"

namespace tilery::emulator {
namespace {

const PtxLaunch pair{.grid = {2, 1, 1}, .block = {32, 1, 1}, .cluster = {2, 1, 1}};

/// CTA 0 sends words 4 to 35 to the CTAs in `mask`. All read their memory, those in `hasty` before it has landed.
std::string multicast(int mask, int hasty = 0) {
  const std::string meet = "barrier.cluster.arrive; barrier.cluster.wait;";
  const auto is_among = [](int ctas, const char* predicate) {
    return concat("shr.u32 %r1, ", ctas, ", %c; and.b32 %r1, %r1, 1; setp.ne.u32 ", predicate, ", %r1, 0;");
  };
  return concat(is_among(mask, "%p2"), is_among(hasty, "%p4"), "mov.b16 %h1, ", mask,
                "; @%first mbarrier.init.shared.b64 [bar], 1; fence.proxy.async;", meet, R"(
      or.b32 %r2, %c, %t; setp.eq.u32 %p3, %r2, 0;
      @%p3 cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster
          [%s], [%data + 16], 128, [bar], %h1;
      @%p4 ld.shared.u32 %r0, [%own];
      @!%p2 bra read; @%first mbarrier.arrive.expect_tx.shared.b64 _, [bar], 128;
      wait: mbarrier.try_wait.parity.shared.b64 %p1, [bar], 0; @!%p1 bra wait;
      read: ld.shared.u32 %r0, [%own];)",
                meet);
}

TEST(BulkLoads, MulticastReachesTheCtasOfItsMaskAlone) {
  using u32 = std::uint32_t;
  expect_results({
      {multicast(3), [](u32 t) { return t % 32 + 4; }, pair},
      {multicast(1), [](u32 t) { return t < 32 ? t + 4 : ~0U; }, pair},
      {multicast(2), [](u32 t) { return t < 32 ? ~0U : t % 32 + 4; }, pair},
  });
}

TEST(BulkLoads, EachReceiverOfAMulticastMustExistAndWait) {
  SmallKernel too_soon{.body = multicast(3, 2), .launch = pair};
  expect_fault(too_soon, Fault::race, testing::HasSubstr("cp.async.bulk"));
  SmallKernel outside{.body = multicast(7), .launch = pair};
  expect_fault(outside, Fault::out_of_bounds, testing::HasSubstr("mask"));
}

}  // namespace
}  // namespace tilery::emulator
