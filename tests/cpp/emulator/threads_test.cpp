// What lanes, warps and CTAs do together. Every kernel here is correct, so none may be reported.
#include "emulator/small_kernel.h"

namespace tilery::emulator {
namespace {

using u32 = std::uint32_t;

const PtxLaunch two_warps{.block = {64, 1, 1}};
const PtxLaunch four_warps{.block = {128, 1, 1}};

TEST(Lanes, Shuffle) {
  expect_results({
      {"shfl.sync.up.b32 %r0, %t, 3, 0, -1;", [](u32 t) { return t < 3 ? t : t - 3; }},
      {"shfl.sync.down.b32 %r0, %t, 3, 31, -1;", [](u32 t) { return t > 28 ? t : t + 3; }},
      {"shfl.sync.bfly.b32 %r0, %t, 5, 31, -1;", [](u32 t) { return t ^ 5; }},
      {"sub.u32 %r1, 63, %t; shfl.sync.idx.b32 %r0, %t, %r1, 31, -1;", [](u32 t) { return 31 - t; }},
      // In segments of 8 lanes.
      {"shfl.sync.up.b32 %r0, %t, 3, 0x1800, -1;", [](u32 t) { return t % 8 < 3 ? t : t - 3; }},
      {"shfl.sync.down.b32 %r0, %t, 3, 0x181f, -1;", [](u32 t) { return t % 8 > 4 ? t : t + 3; }},
      {"shfl.sync.bfly.b32 %r0, %t, 8, 0x181f, -1;", [](u32 t) { return t & ~8U; }},
      {"shfl.sync.idx.b32 %r0, %t, 10, 0x181f, -1;", [](u32 t) { return t / 8 * 8 + 2; }},
      {"shfl.sync.down.b32 %r1|%p1, %t, 3, 31, -1; selp.u32 %r0, 1, 0, %p1;", [](u32 t) -> u32 { return t <= 28; }},
      {"mov.u32 %r0, %t; shfl.sync.bfly.b32 %r0, %r0, 1, 31, -1;", [](u32 t) { return t ^ 1; }},
      {"setp.lt.u32 %p1, %t, 8; @%p1 shfl.sync.idx.b32 %r0, %t, 7, 31, 0xff;", [](u32 t) { return t < 8 ? 7U : 0; }},
  });
}

TEST(Lanes, VoteAndElect) {
  const std::string halves = "setp.lt.u32 %p2, %t, 16; selp.b32 %r1, 0xffff, 0xffff0000, %p2;";
  const std::string keep = "selp.u32 %r0, 1, 0, %p1;";
  expect_results({
      {"vote.sync.ballot.b32 %r0, !%first, -1;", [](u32) { return 0xfffffffe; }},
      {"vote.sync.ballot.b32 %r0, !%first, -1;", [](u32) { return 0x1eU; }, {.block = {5, 1, 1}}},
      {halves + "vote.sync.all.pred %p1, !%first, %r1;" + keep, [](u32 t) -> u32 { return t >= 16; }},
      {halves + "vote.sync.any.pred %p1, %first, %r1;" + keep, [](u32 t) -> u32 { return t < 16; }},
      {halves + "vote.sync.uni.pred %p1, %first, %r1;" + keep, [](u32 t) -> u32 { return t >= 16; }},
      {"elect.sync %r1|%p1, -1; vote.sync.ballot.b32 %r2, %p1, -1; shr.u32 %r0, %r2, %r1;", [](u32) { return 1U; }},
  });
}

TEST(Lanes, DivergeAndMeetAgain) {
  expect_results({
      {R"(and.b32 %r1, %t, 1; setp.eq.u32 %p1, %r1, 1; @%p1 bra odd;
          add.u32 %r2, %t, 100; bra.uni join;
          odd: add.u32 %r2, %t, 200;
          join: shfl.sync.bfly.b32 %r0, %r2, 1, 31, -1;)",
       [](u32 t) { return (t ^ 1) + (t % 2 == 0 ? 200 : 100); }},
      {R"(mov.u32 %r1, 0; mov.u32 %r2, 0;
          again: add.u32 %r2, %r2, %r1; add.u32 %r1, %r1, 1; setp.le.u32 %p1, %r1, %t; @%p1 bra again;
          shfl.sync.bfly.b32 %r0, %r2, 31, 31, -1;)",
       [](u32 t) { return (31 - t) * (32 - t) / 2; }},
      // The branch that lies after the meeting point must still get there.
      {R"(@%first bra far;
          back: bar.warp.sync -1; ld.shared.u32 %r0, [%s]; bra done;
          far: st.shared.u32 [%s], 6; bra back;
          done:)",
       [](u32) { return 6U; }},
      {"@%first exit; vote.sync.ballot.b32 %r0, !%first, -1;", [](u32 t) { return t == 0 ? 0 : 0xfffffffe; }},
      {"mov.u32 %r1, 1; { .reg .b32 %r1; mov.u32 %r1, 2; bra a; a: } { bra a; a: } mov.u32 %r0, %r1;",
       [](u32) { return 1U; }},
  });
}

TEST(Warps, MeetAtNamedBarriers) {
  expect_results({
      {"st.shared.u32 [%own], %t; bar.sync 0; xor.b32 %r1, %own, 256; ld.shared.u32 %r0, [%r1];",
       [](u32 t) { return t ^ 64; }, four_warps},
      {R"(st.shared.u32 [%own], %t; shr.u32 %r1, %t, 6; add.u32 %r1, %r1, 14; barrier.cta.sync.aligned %r1, 64;
          xor.b32 %r1, %own, 128; ld.shared.u32 %r0, [%r1];)",
       [](u32 t) { return t ^ 32; }, four_warps},
      {R"(setp.lt.u32 %p1, %t, 32; @%p1 bra consume;
          st.shared.u32 [%own], %t; bar.arrive 1, 64; ret;
          consume: bar.sync 1, 64; ld.shared.u32 %r0, [%own + 128];)",
       [](u32 t) { return t < 32 ? t + 32 : 0; }, two_warps},
      {"setp.lt.u32 %p1, %t, 32; @%p1 exit; bar.sync 0; mov.u32 %r0, 1;", [](u32 t) -> u32 { return t >= 32; },
       four_warps},
  });
}

TEST(Warps, MeetAtMbarriers) {
  const auto exchange = [](int arrivals, const std::string& arrive, const std::string& wait) {
    return concat("@%first mbarrier.init.shared.b64 [bar], ", arrivals, "; bar.sync 0; st.shared.u32 [%own], %t;",
                  arrive, "; wait: ", wait, "; @!%p1 bra wait; xor.b32 %r1, %own, 128; ld.shared.u32 %r0, [%r1];",
                  "bar.sync 0; @%first mbarrier.inval.shared.b64 [bar];");
  };
  const auto other = [](u32 t) { return t ^ 32; };
  expect_results({
      {exchange(64, "mbarrier.arrive.shared.b64 %d1, [bar]", "mbarrier.test_wait.shared.b64 %p1, [bar], %d1"), other,
       two_warps},
      {exchange(128, "mbarrier.arrive.shared.b64 _, [bar], 2", "mbarrier.try_wait.parity.shared.b64 %p1, [bar], 0, 9"),
       other, two_warps},
      // A wait that is not in a loop gives up.
      {R"(mbarrier.init.shared.b64 [bar], 1; mbarrier.try_wait.parity.shared.b64 %p1, [bar], 0;
          selp.u32 %r0, 1, 2, %p1;)",
       [](u32) { return 2U; },
       {}},
  });
}

TEST(Warps, PassDataThroughFlagsAndLocks) {
  expect_results({
      {R"(@%first st.shared.u32 [%s], 0; bar.sync 0;
          @%first st.shared.u32 [%s + 4], 42; @%first st.release.cta.shared.u32 [%s], 1;
          spin: ld.acquire.cta.shared.u32 %r1, [%s]; setp.eq.u32 %p1, %r1, 0; @%p1 bra spin;
          ld.shared.u32 %r0, [%s + 4];)",
       [](u32) { return 42U; }, four_warps},
      {R"(@%first st.shared.u32 [%s], 0; bar.sync 0;
          @%first st.shared.u32 [%s + 4], 42; membar.cta; @%first st.volatile.shared.u32 [%s], 1;
          spin: ld.volatile.shared.u32 %r1, [%s]; setp.eq.u32 %p1, %r1, 0; @%p1 bra spin;
          fence.acq_rel.cta; ld.shared.u32 %r0, [%s + 4];)",
       [](u32) { return 42U; }, four_warps},
      // Every lane takes the lock, so those that spin must let the holder in their own warp go on.
      {R"(@%first st.shared.u64 [%s], 0; bar.sync 0;
          lock: atom.acquire.cta.shared.cas.b32 %r1, [%s], 0, 1; setp.ne.u32 %p1, %r1, 0; @%p1 bra lock;
          ld.shared.u32 %r2, [%s + 4]; add.u32 %r2, %r2, 1; st.shared.u32 [%s + 4], %r2;
          atom.release.cta.shared.exch.b32 %r1, [%s], 0;
          bar.sync 0; ld.shared.u32 %r0, [%s + 4];)",
       [](u32) { return 40U; },
       {.block = {40, 1, 1}}},
      {R"(red.release.gpu.global.add.u32 [%data], 1;
          spin: ld.acquire.gpu.global.u32 %r0, [%data]; setp.lt.u32 %p1, %r0, 192; @%p1 bra spin;)",
       [](u32) { return 192U; },
       {.grid = {3, 1, 1}, .block = {64, 1, 1}}},
  });
}

TEST(Warps, ThatPollDoNotHoldBackCopiesOrSlowWarps) {
  // CTA 0 sets the flag after 20 copies, one after another. The budget is far less than one copy can be late.
  SmallKernel kernel{.body = R"(setp.ne.u32 %p1, %c, 0; @%p1 bra spin;
      more: cp.async.ca.shared.global [%own], [%data + 4], 4; cp.async.wait_all;
      add.u32 %r0, %r0, 1; setp.lt.u32 %p1, %r0, 20; @%p1 bra more;
      fence.acq_rel.gpu; st.relaxed.gpu.global.u32 [%data], %r0;
      spin: ld.acquire.gpu.global.u32 %r0, [%data]; setp.eq.u32 %p1, %r0, 0; @%p1 bra spin;)",
                     .launch = {.grid = {3, 1, 1}},
                     .options = {.budget = 100'000}};
  for (; kernel.options.seed < seeds; ++kernel.options.seed) {
    kernel.data[0] = 0;
    EXPECT_EQ(kernel.run(), Words(3, 20));
  }
}

TEST(Ctas, AddVectorsOfFloatsInGlobalMemory) {
  // The last to count itself reads the sums. The subnormal is flushed.
  SmallKernel kernel{
      .body = R"(red.relaxed.gpu.global.add.v4.f32 [%data], {0f3f800000, 0f40000000, 0f00000001, 0fbf800000};
      atom.acq_rel.gpu.global.add.u32 %r1, [%data + 16], 1; setp.eq.u32 %p1, %r1, 3;
      @%p1 ld.relaxed.gpu.v4.f32 {%r2, %r0, %r3, %r4}, [%data];)",
      .launch = {.grid = {4, 1, 1}},
      .data = Words(5)};
  EXPECT_THAT(kernel.run(), testing::UnorderedElementsAre(0, 0, 0, 0x41000000));
  EXPECT_EQ(kernel.data, (Words{0x40800000, 0x41000000, 0, 0xc0800000, 4}));
}

TEST(Ctas, DoNotWaitAtTheClusterBarrierForWarpsThatExit) {
  const std::string meet = "barrier.cluster.arrive.release.aligned; barrier.cluster.wait.acquire.aligned;";
  expect_results({{meet + "setp.ge.u32 %p1, %t, 32; @%p1 exit;" + meet + meet + "mov.u32 %r0, 1;",
                   [](u32 t) -> u32 { return t % 128 < 32; },
                   {.grid = {2, 1, 1}, .block = {128, 1, 1}, .cluster = {2, 1, 1}}}});
}

TEST(Ctas, KnowTheirPlace) {
  const PtxLaunch launch{.grid = {4, 3, 2}, .block = {5, 4, 2}, .cluster = {2, 1, 2}};
  constexpr u32 threads = 40;
  // The result has x, y and z as its hexadecimal digits.
  const auto digits = [](const std::string& name) {
    return concat("mov.u32 %r1, ", name, ".x; mov.u32 %r2, ", name, ".y; mov.u32 %r3, ", name, ".z;",
                  "mad.lo.u32 %r0, %r1, 16, %r2; mad.lo.u32 %r0, %r0, 16, %r3;");
  };
  expect_results({
      {digits("%tid"), [](u32 t) { return t % 5 << 8 | t / 5 % 4 << 4 | t / 20 % 2; }, launch},
      {digits("%ntid"), [](u32) { return 0x542U; }, launch},
      {digits("%ctaid"), [](u32 t) { return t / threads % 4 << 8 | t / threads / 4 % 3 << 4 | t / threads / 12; },
       launch},
      {digits("%nctaid"), [](u32) { return 0x432U; }, launch},
      {digits("%clusterid"), [](u32 t) { return t / threads % 4 / 2 << 8 | t / threads / 4 % 3 << 4; }, launch},
      {digits("%nclusterid"), [](u32) { return 0x231U; }, launch},
      {digits("%cluster_ctaid"), [](u32 t) { return t / threads % 2 << 8 | t / threads / 12; }, launch},
      {digits("%cluster_nctaid"), [](u32) { return 0x212U; }, launch},
      {"mov.u32 %r0, %cluster_ctarank;", [](u32 t) { return t / threads % 2 + t / threads / 12 * 2; }, launch},
      {"mov.u32 %r0, %cluster_nctarank;", [](u32) { return 4U; }, launch},
      {"mov.u32 %r0, %laneid;", [](u32 t) { return t % threads % 32; }, launch},
  });
}

TEST(Ctas, ReachEachOthersSharedMemory) {
  const PtxLaunch pairs{.grid = {4, 1, 1}, .block = {32, 1, 1}, .cluster = {2, 1, 1}};
  const std::string meet = "barrier.cluster.arrive; barrier.cluster.wait;";
  const std::string start = R"(mov.u32 %r1, %cluster_ctarank; xor.b32 %r1, %r1, 1; mad.lo.u32 %r2, %c, 32, %t;
      mapa.shared::cluster.u32 %r3, %own, %r1; st.shared.u32 [%own], %r2;)" +
                            meet;
  expect_results({
      {start + "ld.shared::cluster.u32 %r0, [%r3];" + meet, [](u32 t) { return t ^ 32; }, pairs},
      {start + "st.shared::cluster.u32 [%r3], %r2;" + meet + "ld.shared.u32 %r0, [%own];", [](u32 t) { return t ^ 32; },
       pairs},
      {start + "red.shared::cluster.add.u32 [%r3], %r2;" + meet + "ld.shared.u32 %r0, [%own];",
       [](u32 t) { return t + (t ^ 32); }, pairs},
      {start + "cvta.shared.u64 %d1, words; mapa.u64 %d1, %d1, %r1; ld.u32 %r0, [%d1 + 4];" + meet,
       [](u32 t) { return (t / 32 ^ 1) * 32 + 1; }, pairs},
      {start + R"(cvta.shared.u64 %d1, words; mad.wide.u32 %d1, %t, 16, %d1; mapa.u64 %d2, %d1, %r1;
          st.v4.f32 [%d2 + 1024], {%t, %t, %t, %r2};)" +
           meet + "ld.relaxed.gpu.v4.f32 {%r4, %r5, %r6, %r0}, [%d1 + 1024];",
       [](u32 t) { return t ^ 32; }, pairs},
  });
}

}  // namespace
}  // namespace tilery::emulator
