// The fine print of what orders what: kernels that are right for a subtle reason, and their wrong neighbours.
#include "emulator/small_kernel.h"
#include "refusal.h"

namespace tilery::emulator {
namespace {

const PtxLaunch two_ctas{.grid = {2, 1, 1}, .block = {1, 1, 1}, .cluster = {2, 1, 1}};
const PtxLaunch warpgroup{.block = {128, 1, 1}};
const std::string init = "mbarrier.init.shared.b64 [bar], 1;";
const std::string wait = "again: mbarrier.try_wait.parity.shared.b64 %p2, [bar], 0; @!%p2 bra again;";

std::string branches(const std::string& low_lanes, const std::string& high_lanes) {
  return concat("setp.ge.u32 %p1, %t, 16; @%p1 bra high;", low_lanes, "bra done; high:", high_lanes, "done:");
}

std::string in_both_branches(const std::string& code) { return branches(code, code); }

TEST(Ordering, LanesMeetAtDifferentCopiesOfAnInstruction) {
  expect_results({
      {in_both_branches("st.shared.u32 [%own], %t; bar.warp.sync -1; xor.b32 %r1, %own, 64; ld.shared.u32 %r0, [%r1];"),
       [](std::uint32_t t) { return t ^ 16; }},
      {branches("shfl.sync.bfly.b32 %r0, %t, 16, 31, -1;", "shfl.sync.bfly.b32 %r0, 7, 16, 31, -1;"),
       [](std::uint32_t t) { return t < 16 ? 7 : t - 16; }},
      {in_both_branches("vote.sync.ballot.b32 %r0, %p1, -1;"), [](std::uint32_t) { return 0xffff0000; }},
      {in_both_branches("st.shared.u32 [%own], %t; barrier.sync 0; xor.b32 %r1, %own, 128; ld.shared.u32 %r0, [%r1];"),
       [](std::uint32_t t) { return t ^ 32; },
       {.block = {64, 1, 1}}},
  });
}

TEST(Ordering, RightKernelsAreNotReported) {
  const auto zero = [](std::uint32_t) { return 0U; };
  expect_results({
      {"setp.lt.u32 %p1, %t, 32; @%p1 bar.sync 0; @!%p1 bar.sync 0, 64;", zero, {.block = {64, 1, 1}}},
      {init + R"(barrier.cluster.arrive; barrier.cluster.wait; setp.eq.u32 %p1, %c, 0; @%p1 bra again;
         mov.u32 %r1, bar; mapa.shared::cluster.u32 %r1, %r1, 0;
         mbarrier.arrive.relaxed.cluster.shared::cluster.b64 _, [%r1]; bra done;)" +
           wait + "done:",
       zero, two_ctas},
      {"mov.u32 %r1, 70000; more:" + init +
           "mbarrier.inval.shared.b64 [bar]; sub.u32 %r1, %r1, 1; setp.ne.u32 %p1, %r1, 0; @%p1 bra more;",
       zero,
       {}},
  });
}

std::string mma(const std::string& sums, const std::string& a) {
  return concat("wgmma.mma_async.sync.aligned.m64n8k16.f32.bf16.bf16 ", sums, ", ", a, ", %d1, 0, 1, 1, 0",
                a == "%d1" ? ", 0;" : ";");
}

TEST(Ordering, WrongKernelsAre) {
  struct Case {
    std::string body;
    PtxLaunch launch;
    Fault kind;
    std::string reason;
  };
  const std::string sums = "{%r1, %r2, %r3, %r4}";
  const std::string started = "cvt.u64.u32 %d1, %s; shr.u64 %d1, %d1, 4; wgmma.fence.sync.aligned;" + mma(sums, "%d1");
  const Case cases[] = {
      {started + "mov.b32 %r1, %r9;", warpgroup, Fault::accumulator_in_flight, "overwrites"},
      {started + mma("{%r5, %r6, %r7, %r8}", sums), warpgroup, Fault::accumulator_in_flight, "in another way"},
      {started + "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0; loop:" + mma(sums, "%d1") +
           "bra loop;",
       warpgroup, Fault::budget, "budget"},
      {"xor.b32 %r1, %c, 1; mapa.shared::cluster.u32 %r1, %s, %r1; st.shared::cluster.u32 [%r1], 1;"
       "barrier.cluster.arrive; barrier.cluster.wait;",
       two_ctas, Fault::race, "may not have started"},
      {in_both_branches("cp.async.ca.shared.global [%own], [%data], 4; cp.async.commit_group;") +
           "bar.warp.sync -1; cp.async.wait_group 1; ld.shared.u32 %r0, [%own]; cp.async.wait_all;",
       {.block = {32, 1, 1}},
       Fault::race,
       "cp.async"},
      {"barrier.cluster.wait;", two_ctas, Fault::illegal, "without having arrived"},
      {init + "st.shared.u32 [bar], 0;" + wait, {}, Fault::illegal, "overwritten"},
  };
  for (const auto& [body, launch, kind, reason] : cases) {
    SmallKernel kernel{.body = body, .launch = launch, .options = {.budget = 100'000}};
    expect_fault(kernel, kind, testing::HasSubstr(reason));
  }
}

TEST(Ordering, AWaitMayFailBeforeItsPhaseEnds) {
  std::uint32_t failures = 0;
  for (std::uint64_t seed = 0; seed < 32; ++seed) {
    SmallKernel kernel{
        .body = "@%first " + init + R"(bar.sync 0; setp.eq.u32 %p1, %t, 32; @%p1 mbarrier.arrive.shared.b64 _, [bar];
                         mbarrier.try_wait.parity.shared.b64 %p2, [bar], 0; selp.u32 %r0, 0, 1, %p2;)",
        .launch = {.block = {64, 1, 1}},
        .options = {.seed = seed}};
    failures += kernel.run()[0];
  }
  EXPECT_GT(failures, 0);
  EXPECT_LT(failures, 32);
}

TEST(Registers, MustSuitTheirType) {
  const std::pair<std::string, std::string> cases[] = {
      {"add.u32 %r1, %p1, 1;", "a predicate stands for a register of 32 bits"},
      {"ld.global.u64 %r1, [%data];", "a register of 32 bits stands for a register of 64 bits"},
      {"ld.global.u32 %r1, [%r2];", "a register of 32 bits stands for a register of 64 bits"},
      {"setp.eq.u32 %r1, %r2, 0;", "stands for a predicate"},
      {"@%r1 trap;", "not a declared predicate"},
      {"add.pred %p1, %p2, %p3;", "does not know the instruction"},
  };
  for (const auto& [body, message] : cases)
    EXPECT_THAT([&] { SmallKernel{.body = body}.run(); }, is_refused_with(message));
}

}  // namespace
}  // namespace tilery::emulator
