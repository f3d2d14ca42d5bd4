#include "trial/timing.h"

#include <gtest/gtest.h>

namespace tilery {
namespace {

TEST(Timing, SetsExceed200MegabytesUnlessTheyAreTiny) {
  EXPECT_EQ(timing_sets(1e9), 1);
  EXPECT_EQ(timing_sets(100e6), 3);
  EXPECT_EQ(timing_sets(3e6), 67);
  EXPECT_EQ(timing_sets(1e3), 256);
}

}  // namespace
}  // namespace tilery
