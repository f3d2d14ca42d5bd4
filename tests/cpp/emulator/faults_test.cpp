// Small kernels that are wrong, and what the emulator says of them.
#include <set>

#include "emulator/small_kernel.h"

namespace tilery::emulator {
namespace {

using testing::AllOf;
using testing::ContainsRegex;
using testing::HasSubstr;
using testing::Property;

const PtxLaunch two_warps{.block = {64, 1, 1}};
const PtxLaunch two_ctas{.grid = {2, 1, 1}, .block = {64, 1, 1}, .cluster = {2, 1, 1}};

void give_map(SmallKernel& kernel) {
  kernel.map = PtxTensorMap{static_cast<void*>(kernel.data.data()), 4, {8, 32}, {32, 1}, {2, 32}};
}

std::string load_box(const std::string& to, const std::string& coordinates) {
  return concat("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [", to, "], [%map, {",
                coordinates, "}], [bar];");
}

const std::string store_box = "cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%map, {0, 0}], [%s];";
const std::string init = "mbarrier.init.shared.b64 [bar], 1;";

TEST(Faults, NameTheirCtaWarpAndLine) {
  struct Case {
    Fault kind;
    std::string before;
    std::string culprit;
    std::string reason;
  };
  using enum Fault;
  const Case cases[] = {
      {out_of_bounds, "", "st.global.u32 [%data + 4096], 1;", "byte 4096 of the nearest buffer. That has 4096 bytes"},
      {out_of_bounds, "mov.u64 %d1, 0;", "ld.global.u32 %r0, [%d1];", "reads 4 bytes at global address 0x0"},
      {out_of_bounds, "", "ld.shared.u32 %r0, [bar + 8];", "shared memory runs from 0x400 to 0x1408"},
      {out_of_bounds, "", "ld.shared.u32 %r0, [%s + -4];", "at shared address 0x3fc"},
      {out_of_bounds, "", "ld.u32 %r0, [%map + 128];", "of the parameters"},
      {out_of_bounds, "", "mapa.shared::cluster.u32 %r1, %s, 2;", "no rank 2 in a cluster of 2"},
      {out_of_bounds, init, load_box("%s + 3968", "0, 0"), "touches 256 bytes"},
      {misaligned, "", "ld.global.v4.u32 {%r1, %r2, %r3, %r4}, [%data + 8];", "must be a multiple of 16"},
      {misaligned, "", "atom.shared.add.u32 %r1, [%s + 2], 1;", "shared address 0x1000402 must be a multiple of 4"},
      {misaligned, "", "mbarrier.init.shared.b64 [%s + 4], 1;", "must be a multiple of 8"},
      {misaligned, init, load_box("%s + 64", "0, 0"), "must be a multiple of 128"},
      {misaligned, init, load_box("%s", "1, 0"), "starts at element 1"},
      {race, "", "mbarrier.arrive.shared.b64 _, [bar];", "has not been initialised"},
      {missing_proxy_fence, "st.shared.u32 [%s], 1;", store_box, "no fence.proxy.async"},
      {illegal, "", "trap;", "it traps"},
      {illegal, "", "bar.warp.sync 2;", "lane 0 is not in its own member mask"},
      {illegal, "mov.u32 %r1, 16;", "bar.sync %r1;", "there is no barrier 16"},
      {illegal, "mov.u32 %r1, 40;", "bar.sync 0, %r1;", "not 40 threads"},
      {illegal, "mov.u32 %r1, 0;", "mbarrier.init.shared.b64 [bar], %r1;", "cannot expect 0 arrivals"},
      {illegal, init, "mbarrier.arrive.shared.b64 _, [bar], 2;", "it counts 2 arrivals"},
      {illegal, "mov.u32 %r1, 5;", "cp.async.ca.shared.global [%s], [%data], 4, %r1;", "read 5 bytes into 4"},
      {illegal, "add.u64 %map, %data, 127; and.b64 %map, %map, -128;", store_box, "does not point to a tensor map"},
      {illegal, "", "cp.async.bulk.prefetch.tensor.1d.L2.global [%map, {0}];", "the tensor map has 2 axes"},
      {illegal, "", "cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%map, {0, -1}], [%s];", "negative"},
      {illegal, "", "ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%r1}, [%s];", "needs all 32 lanes"},
  };
  for (const auto& [kind, before, culprit, reason] : cases) {
    SmallKernel kernel{
        .body = concat("setp.ne.u32 %p1, %c, 1; @%p1 exit; setp.ne.u32 %p1, %t, 32; @%p1 exit;\n", before, '\n',
                       culprit, "\ncp.async.bulk.commit_group; cp.async.bulk.wait_group 0;"),
        .launch = two_ctas};
    give_map(kernel);
    expect_fault(kernel, kind,
                 AllOf(HasSubstr("kernel small, CTA 1, warp 1, at `" + culprit.substr(0, culprit.size() - 1)),
                       HasSubstr(kernel.line_of(culprit)), HasSubstr(reason)));
  }
}

TEST(Faults, NameBothSidesOfARace) {
  const std::string read = "ld.shared.u8 %r0, [%s + 3];";
  const std::string write = "st.shared.u32 [%s], 1;";
  const std::pair<std::string, std::string> cases[] = {
      {write, read}, {write, "st.shared.u16 [%s + 2], 1;"}, {read, "red.shared.add.u32 [%s], 1;"}};
  for (const auto& [one, other] : cases) {
    SmallKernel kernel{.body = concat("setp.eq.u32 %p1, %t, 32;\n@%first ", one, "\n@%p1 ", other),
                       .launch = two_warps};
    expect_fault(kernel, Fault::race,
                 AllOf(HasSubstr("CTA 0, warp 0"), HasSubstr(kernel.line_of(one)), HasSubstr("CTA 0, warp 1"),
                       HasSubstr(kernel.line_of(other))));
  }
}

TEST(Faults, IncludeRacesWithCopiesInFlight) {
  const std::pair<std::string, std::string> cases[] = {
      {"cp.async.ca.shared.global [%s], [%data], 4;", "ld.shared.u32 %r0, [%s]; cp.async.wait_all;"},
      {init + load_box("%s", "0, 0"),
       "ld.shared.u32 %r0, [%s]; mbarrier.arrive.expect_tx.shared.b64 _, [bar], 256;"
       "wait: mbarrier.try_wait.parity.shared.b64 %p1, [bar], 0; @!%p1 bra wait;"},
      {store_box, "st.shared.u32 [%s], 1; cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;"},
  };
  for (const auto& [copy, access] : cases) {
    SmallKernel kernel{.body = concat(copy, '\n', access), .launch = {}};
    give_map(kernel);
    expect_fault(kernel, Fault::race, AllOf(HasSubstr(kernel.line_of(copy)), HasSubstr(kernel.line_of(access))));
  }
}

TEST(Faults, OfProxyFencesCanBeTurnedOff) {
  SmallKernel kernel{
      .body = "st.shared.u32 [%s], 7;" + store_box + "cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;",
      .launch = {},
      .options = {.check_proxy_fences = false}};
  give_map(kernel);
  kernel.run();
  EXPECT_EQ(kernel.data[0], 7);
}

TEST(Faults, IncludeWritesToConstMemory) {
  const Words constant(1);
  const std::string ptx = SmallKernel{}.ptx();
  const PtxBuffer buffer{static_cast<const void*>(constant.data()), 4};
  EXPECT_THAT([&] { Emulator("sm_90a").launch(ptx, {}, {buffer, buffer, SmallKernel{}.map}); },
              testing::ThrowsMessage<KernelFault>(HasSubstr("is read-only")));
}

TEST(Faults, IncludeAnAccessToACtaThatMayHaveExited) {
  SmallKernel kernel{.body = R"(barrier.cluster.arrive; barrier.cluster.wait;
      setp.eq.u32 %p1, %c, 0; @%p1 exit; mapa.shared::cluster.u32 %r1, %own, 0;
      st.shared::cluster.u32 [%r1], 1;)",
                     .launch = two_ctas};
  expect_fault(kernel, Fault::exited_cta, AllOf(HasSubstr("CTA 1, warp"), HasSubstr(kernel.line_of("st.shared"))));
}

TEST(Faults, IncludeAnAccumulatorInFlight) {
  SmallKernel kernel{.body = R"(cvt.u64.u32 %d1, %s; shr.u64 %d1, %d1, 4; wgmma.fence.sync.aligned;
      wgmma.mma_async.sync.aligned.m64n8k16.f32.bf16.bf16 {%r1, %r2, %r3, %r4}, %d1, %d1, 0, 1, 1, 0, 0;
      wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 1;
      add.f32 %r0, %r1, %r2;)",
                     .launch = {.block = {128, 1, 1}}};
  expect_fault(kernel, Fault::accumulator_in_flight,
               AllOf(HasSubstr("CTA 0, warp"), HasSubstr(kernel.line_of("add.f32"))));
}

TEST(Faults, GiveTheSourceLinesAndAllAxesOfTheCta) {
  const std::string ptx = R"(.version 8.4
      .target sm_90a
      .file 1 "outer.cu"
      .file 2 "inner.cuh"
      .entry k() { .reg .pred p; .reg .b32 y; mov.u32 y, %ctaid.y; setp.eq.u32 p, y, 2;
      .loc 1 30 5
      .loc 2 7 3, function_name name, inlined_at 1 30 5
      @p trap; }
      .section .debug_str { name: .b8 0 })";
  EXPECT_THAT([&] { Emulator("sm_90a").launch(ptx, {.grid = {1, 3, 1}}, {}); },
              testing::ThrowsMessage<KernelFault>(
                  HasSubstr("CTA (0, 2, 0), warp 0, at `@p trap` (PTX line 8; inner.cuh:7, from outer.cu:30)")));
}

TEST(Deadlocks, SayWhoWaitsForWhat) {
  const std::string wait = "wait: mbarrier.try_wait.parity.shared.b64 %p2, [bar], 0; @!%p2 bra wait;";
  const std::pair<std::string, std::string> cases[] = {
      {"bar.sync 2;", "barrier 2, which 32 of 64 threads have reached"},
      {"barrier.cluster.arrive; barrier.cluster.wait;", "the cluster barrier, which 32 threads have yet to reach"},
      {"@%first mbarrier.init.shared.b64 [bar], 33; mbarrier.arrive.shared.b64 _, [bar];" + wait,
       "phase 0 of the mbarrier at 0x1400 of CTA 0, which lacks 1 of 33 arrivals"},
      {"@%first mbarrier.init.shared.b64 [bar], 32; mbarrier.arrive.expect_tx.shared.b64 _, [bar], 2;" + wait,
       "phase 0 .* lacks 0 of 32 arrivals and 64 bytes"},
      {"@%first bra stuck; bar.warp.sync -1;", "lanes 0x1 of its warp"},
  };
  for (const auto& [code, reason] : cases) {
    SmallKernel kernel{.body = concat("setp.ge.u32 %p1, %t, 32; @%p1 bra stuck;\n", code, "\nstuck: bar.sync 1, 64;"),
                       .launch = two_warps};
    const auto waits = [&](int warp, const std::string& where, const std::string& what) {
      return ContainsRegex(
          concat("CTA 0, warp ", warp, ", at [^\n]*", kernel.line_of(where), ".\n *waiting for ", what));
    };
    expect_fault(kernel, Fault::deadlock,
                 AllOf(waits(0, code, reason), waits(1, "stuck:", "barrier 1, which 32 of 64")));
  }
}

TEST(Budget, StopsALoopUnlessItIsRaised) {
  SmallKernel endless{.body = "again: bra again;", .options = {.budget = 5000}};
  expect_fault(endless, Fault::budget,
               AllOf(HasSubstr("budget of 5000 instructions"), HasSubstr("CTA 0, warp 0, at `bra again`")));

  SmallKernel counter{.body = "again: add.u32 %r0, %r0, 1; setp.lt.u32 %p1, %r0, 2000; @%p1 bra again;",
                      .options = {.budget = 6000}};
  expect_fault(counter, Fault::budget, HasSubstr("raise `budget`"));
  counter.options.budget = 7000;
  EXPECT_EQ(counter.run()[0], 2000);
}

TEST(Budget, StopsALoopThatInitialisesMbarriers) {
  SmallKernel kernel{.body = "again:" + init + "bra again;"};
  EXPECT_THAT([&] { kernel.run(); }, testing::Throws<KernelFault>(Property(&KernelFault::kind, Fault::budget)));
}

TEST(Budget, StopsAHugeGridOfEmptyCtas) {
  const Emulator emulator("sm_90a", {.budget = 10'000});
  EXPECT_THAT(
      [&] { emulator.launch(".version 8.4\n.target sm_90a\n.entry k() {}", {.grid = {0x7fffffff, 65535, 65535}}, {}); },
      testing::Throws<KernelFault>(Property(&KernelFault::kind, Fault::budget)));
}

TEST(Seeds, PickTheOrderOfWarpsAndOfCtas) {
  for (const PtxLaunch& launch : {PtxLaunch{.block = {256, 1, 1}}, PtxLaunch{.grid = {8, 1, 1}}}) {
    const auto tickets = [&](std::uint64_t seed) {
      return SmallKernel{"atom.global.add.u32 %r0, [%data], 1;", launch, {.seed = seed, .resident_clusters = 1}}.run();
    };
    std::set<Words> orders;
    for (std::uint64_t seed = 0; seed < seeds; ++seed) {
      orders.insert(tickets(seed));
      EXPECT_EQ(tickets(seed), tickets(seed));
    }
    EXPECT_GE(orders.size(), 4);
  }
}

TEST(Residence, OfOneClusterHangsAKernelThatWaitsForOthers) {
  SmallKernel kernel{.body = R"(@%first red.global.add.u32 [%data], 1;
      spin: ld.acquire.gpu.global.u32 %r0, [%data]; setp.lt.u32 %p1, %r0, 4; @%p1 bra spin;)",
                     .launch = {.grid = {4, 1, 1}, .cluster = {2, 1, 1}},
                     .options = {.budget = 200'000}};
  EXPECT_EQ(kernel.run(), Words(4, 4));

  kernel.data[0] = 0;
  kernel.options.resident_clusters = 1;
  EXPECT_THAT([&] { kernel.run(); }, testing::Throws<KernelFault>(Property(&KernelFault::kind, Fault::budget)));
  EXPECT_EQ(kernel.data[0], 2);
}

}  // namespace
}  // namespace tilery::emulator
