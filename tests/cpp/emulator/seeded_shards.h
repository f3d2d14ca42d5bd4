#pragma once

#include <gtest/gtest.h>

#include <cstddef>
#include <vector>

#include "core/text.h"
#include "tilery/emulator.h"

namespace tilery {

/// Each test takes a range of the cases under all settings. Tests that ran the same cases side by side would both
/// compile their kernels.
class SeededShards : public testing::TestWithParam<std::size_t> {
 public:
  static constexpr std::size_t shards = 2;

 protected:
  static auto listed(const auto& cases_of) {
    const Emulation emulation("sm_90a");
    return cases_of(Device::cpu());
  }

  /// With early and late completion, and the tightest residency.
  template <class Case>
  static void for_each_own(const std::vector<Case>& cases, const auto& check) {
    for (const EmulatorOptions& options : {EmulatorOptions{.seed = 0}, {.seed = 1, .resident_clusters = 1}}) {
      SCOPED_TRACE(concat("seed ", options.seed));
      const Emulation emulation("sm_90a", options);
      for (std::size_t i = cases.size() * GetParam() / shards; i < cases.size() * (GetParam() + 1) / shards; ++i)
        check(cases[i]);
    }
  }
};

}  // namespace tilery
