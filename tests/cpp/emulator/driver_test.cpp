// What the emulated Driver lets a launch do with each part of its footprint.
#include <gmock/gmock.h>

#include <thread>

#include "emulator/emulated_driver.h"

namespace tilery::emulator {
namespace {

auto is_fault(Fault kind, const std::string& text) {
  using testing::Property;
  return testing::Throws<KernelFault>(
      testing::AllOf(Property(&KernelFault::kind, kind), Property(&KernelFault::what, testing::HasSubstr(text))));
}

class EmulatedDriver : public testing::Test {
 protected:
  /// Reads `from` before the grid wait, and writes it to `to` after.
  void copy(const void* from, void* to, const Footprint& footprint) const {
    const Kernel kernel = driver->load({.name = "copy_word",
                                        .text = R"(struct Params { const volatile int* from; int* to; };
        extern "C" __global__ void copy_word(Params p) {
          const int word = *p.from;
          asm volatile("griddepcontrol.wait;" ::: "memory");
          *p.to = word;
          if (word < 0) __trap();
        })",
                                        .arch = "sm_90a"});
    const std::array<const void*, 2> params{from, to};
    driver->launch(kernel, {}, std::as_bytes(std::span(params)), nullptr, footprint);
  }

  std::shared_ptr<Driver> driver = make_emulated_driver({});
  std::array<int, 2> words{7, 8};
  const TensorView first{words.data(), fp32, {1}};
  const TensorView second{&words[1], fp32, {1}};
  const std::array<const TensorView*, 2> inputs{&first, &second};
};

TEST_F(EmulatedDriver, OnlyAConstantInputMayBeReadBeforeTheGridWait) {
  int result = 0;
  const Footprint footprint{.inputs = inputs,
                            .workspace = std::as_writable_bytes(std::span(&result, 1)),
                            .constant_inputs = std::span(inputs).last(1)};
  copy(second.data, &result, footprint);
  EXPECT_EQ(result, 8);
  EXPECT_THAT([&] { copy(first.data, &result, footprint); }, is_fault(Fault::missing_grid_wait, "reads"));
  EXPECT_THAT([&] { copy(second.data, second.data, footprint); }, is_fault(Fault::out_of_bounds, "read-only"));
}

TEST_F(EmulatedDriver, CountersMustBeLeftZeroAndAreClearedAfterAFault) {
  const std::span counters(driver->counters(nullptr, Driver::counter_count), Driver::counter_count);
  const auto store = [&](int value) {
    words[0] = value;
    copy(first.data, &counters.back(),
         {.inputs = inputs,
          .counters = std::as_writable_bytes(counters),
          .constant_inputs = std::span(inputs).first(1)});
  };
  EXPECT_NO_THROW(store(0));
  EXPECT_THAT([&] { store(1); }, is_fault(Fault::illegal, "counter 4095"));
  EXPECT_EQ(counters.back(), 0);
  EXPECT_THAT([&] { store(-1); }, is_fault(Fault::illegal, "traps"));
  EXPECT_EQ(counters.back(), 0);
  std::jthread([&] { EXPECT_NE(driver->counters(nullptr, Driver::counter_count), counters.data()); }).join();
}

}  // namespace
}  // namespace tilery::emulator
