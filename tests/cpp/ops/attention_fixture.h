#pragma once

#include <gmock/gmock.h>

#include <functional>
#include <span>
#include <string>
#include <utility>

#include "ops/attention_validate.h"
#include "ops/gpu_fixture.h"
#include "refusal.h"

namespace tilery {

struct AttentionArguments {
  void operator()() const { attention(q, k, v, out, options); }

  TensorView q;
  TensorView k;
  TensorView v;
  TensorView out;
  AttentionOptions options;
};

class OnAttentionGpu : public OnRecordedGpu {
 protected:
  /// A part of the message, and the change to a valid call that earns it.
  using Refusal = std::pair<std::string, std::function<void(AttentionArguments&)>>;

  AttentionOperands operands_of(const AttentionArguments& c) {
    return validate_attention(c.q, c.k, c.v, c.out, c.options, driver.get());
  }

  void expect_refusals(const AttentionArguments& valid, std::span<const Refusal> cases) {
    EXPECT_NO_THROW(operands_of(valid));
    for (const auto& [message, spoil] : cases) {
      AttentionArguments call = valid;
      spoil(call);
      EXPECT_THAT(call, is_refused_with(message));
      EXPECT_THAT(call, testing::ThrowsMessage<InvalidArgument>(testing::StartsWith("attention: ")));
    }
    EXPECT_TRUE(driver->launches.empty());
  }
};

}  // namespace tilery
