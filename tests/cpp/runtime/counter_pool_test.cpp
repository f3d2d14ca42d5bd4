#include <gmock/gmock.h>

#include <array>
#include <latch>
#include <set>
#include <thread>
#include <utility>

#include "support/driver_fixture.h"

namespace tilery::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::ThrowsMessage;

class Counters : public CudaDriver {
 protected:
  ~Counters() override { destroy_graphs(); }

  static Stream stream(std::uintptr_t number) { return reinterpret_cast<Stream>(256 * number); }

  void destroy_graphs() {
    for (const auto& [destroy, pointer] : std::exchange(fake.held_by_graphs, {})) destroy(pointer);
  }

  /// Those of four threads that are alive together, each on its per-thread default stream.
  std::set<std::uint32_t*> blocks_of_threads() {
    std::array<std::uint32_t*, 4> blocks{};
    std::latch all(blocks.size());
    std::vector<std::jthread> threads;
    threads.reserve(blocks.size());
    for (std::uint32_t*& block : blocks) {
      threads.emplace_back([&] {
        block = driver->counters(CU_STREAM_PER_THREAD, Driver::counter_count);
        all.arrive_and_wait();
      });
    }
    threads.clear();
    return {blocks.begin(), blocks.end()};
  }
};

TEST_F(Counters, EachStreamHasZerosOfItsOwn) {
  for (std::uintptr_t number = 0; number < 300; ++number) {
    const std::span block(driver->counters(stream(number), Driver::counter_count), Driver::counter_count);
    ASSERT_EQ(std::ranges::count(block, 0), Driver::counter_count) << number;
    std::ranges::fill(block, 1);
    ASSERT_EQ(driver->counters(stream(number), Driver::counter_count), block.data());
  }
  EXPECT_EQ(fake.slabs.size(), 3);
  EXPECT_EQ(fake.live_objects, 0);
  EXPECT_THAT(this_thread().contexts, IsEmpty());
}

TEST_F(Counters, AHandleMayStandForManyStreams) {
  std::uint32_t* const before = driver->counters(stream(1), Driver::counter_count);
  fake.first_stream_id = 1;
  EXPECT_NE(driver->counters(stream(1), Driver::counter_count), before);
  EXPECT_EQ(blocks_of_threads().size(), 4);
  fake.capturing = true;
  EXPECT_EQ(blocks_of_threads().size(), 4);
}

TEST_F(Counters, OnceReservedTheyTakeOnlyQueries) {
  this_thread().contexts = {1};
  driver->reserve_counters();
  EXPECT_THAT(call_names(),
              ElementsAre("cuStreamCreate", "cuMemAlloc", "cuMemsetD8Async", "cuStreamSynchronize", "cuStreamDestroy"));
  fake.calls.clear();
  driver->counters(stream(1), Driver::counter_count);
  driver->reserve_counters();
  EXPECT_THAT(call_names(), ElementsAre("cuStreamGetCaptureInfo", "cuStreamGetId"));
}

TEST_F(Counters, EachCapturedLaunchHasItsOwnFromAColdStart) {
  std::set<std::uint32_t*> blocks;
  fake.capturing = true;
  for (fake.capture_id = 0; fake.capture_id < 3; ++fake.capture_id) {
    for (const std::uintptr_t number : {0, 1, 0, 1})
      blocks.insert(driver->counters(stream(number), Driver::counter_count / 2));
  }
  fake.capturing = false;
  blocks.insert(driver->counters(stream(0), Driver::counter_count));
  EXPECT_EQ(blocks.size(), 13);
  EXPECT_EQ(fake.held_by_graphs.size(), 6);  // Two launches fill a block.
  EXPECT_EQ(this_thread().capture_mode, CU_STREAM_CAPTURE_MODE_GLOBAL);
  driver.reset();  // The graphs outlive it.
}

TEST_F(Counters, GraphsThatAreGoneGiveThemBack) {
  fake.capturing = true;
  for (fake.capture_id = 0; fake.capture_id < 20'000; ++fake.capture_id) {
    driver->reserve_counters();
    driver->counters(stream(1), Driver::counter_count);
    if (fake.capture_id % 100 == 0) destroy_graphs();
  }
  EXPECT_EQ(fake.slabs.size(), 1);
}

TEST_F(Counters, AFailureLosesNothing) {
  fail("cuMemAlloc", CUDA_ERROR_OUT_OF_MEMORY);
  EXPECT_THROW(driver->reserve_counters(), OutOfMemory);
  fake.capturing = true;
  fail("cuGraphRetainUserObject", CUDA_ERROR_INVALID_VALUE);
  for (int attempt = 0; attempt < 200; ++attempt)
    EXPECT_THROW(driver->counters(stream(1), Driver::counter_count), Error);
  EXPECT_EQ(fake.slabs.size(), 1);
  fake.capture_spoilt = true;
  EXPECT_THAT([&] { driver->counters(stream(1), Driver::counter_count); },
              ThrowsMessage<Error>(HasSubstr("the capture failed")));
}

}  // namespace
}  // namespace tilery::test
