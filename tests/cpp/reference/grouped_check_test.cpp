// The checks of gated, grouped and expert results must pass what is right, and see small mistakes.
#include <gtest/gtest.h>

#include "ops/gemm_validate.h"
#include "ops/moe_validate.h"
#include "reference/check.h"
#include "reference/gemm.h"
#include "reference/grouped.h"
#include "reference/host_matrix.h"
#include "reference/moe.h"

namespace tilery::reference {
namespace {

HostMatrix normal(DType dtype, const Dims& shape, int sequence) {
  return {dtype, shape, Values(Fill::normal, 0, sequence)};
}

TEST(GatedCheck, SeesADroppedStep) {
  for (const Activation activation : {Activation::swiglu, Activation::clamped_swiglu}) {
    HostMatrix a = normal(bf16, {32, 2048}, 0);
    HostMatrix b = normal(bf16, {2048, 64}, 1);
    HostMatrix d(fp32, {32, 32});
    const GemmOperands right = validate_gemm(a.view(), b.view(), d.view(), {.alpha = 0.04, .activation = activation});
    gemm(right);
    EXPECT_TRUE(check_gemm(right, CheckMode::bounded).passed());
    GemmOperands shorter = right;
    shorter.a.shape[-1] -= 16;
    gemm(shorter);
    EXPECT_GT(check_gemm(right, CheckMode::bounded).wrong, d.size() * 9 / 10);
  }
}

TEST(GroupedCheck, ClampsSizesAndSeesARowOfTheWrongGroup) {
  HostMatrix a = normal(bf16, {20, 64}, 0);
  HostMatrix b = normal(bf16, {3, 64, 8}, 1);
  HostMatrix d(fp32, {20, 8});
  HostMatrix ends(DType::int32, {1, 3}, {7, 7, 20});
  const GroupedOperands operands{.whole = validate_gemm(a.view(), b.view(), d.view(), {}, GroupAxis{3, true}),
                                 .sizes = ends.view({3}, {1})};
  grouped_gemm(operands);
  ends.set(1, -4);
  ends.set(2, 99);
  EXPECT_TRUE(check_grouped(operands, {}, CheckMode::bounded).passed());
  ends.set(0, 8);
  const CheckReport report = check_grouped(operands, {}, CheckMode::bounded);
  EXPECT_EQ(report.wrong, 8);
  EXPECT_EQ(report.checked, d.size());
  EXPECT_EQ(report.mismatches.at(0).index, (Dims{7, 0}));
}

TEST(GroupedCheck, SeesAWritePastACount) {
  HostMatrix a = normal(bf16, {2, 4, 8}, 0);
  HostMatrix b = normal(bf16, {2, 8, 3}, 1);
  HostMatrix d = normal(fp32, {2, 4, 3}, 2);
  HostMatrix before = d;
  HostMatrix counts(DType::int32, {1, 2}, {1, 4});
  const GroupedOperands operands{.whole = validate_gemm(a.view(), b.view(), d.view(), {}, GroupAxis{2}),
                                 .split = Split::masked,
                                 .sizes = counts.view({2}, {1})};
  grouped_gemm(operands);
  EXPECT_TRUE(check_grouped(operands, before.view(), CheckMode::bounded).passed());
  d.set(3, 0);
  EXPECT_EQ(check_grouped(operands, before.view(), CheckMode::bounded).wrong, 1);
}

TEST(MoeCheck, SeesADroppedStepOfEitherProduct) {
  HostMatrix x = normal(bf16, {4, 512}, 0);
  HostMatrix up = normal(bf16, {2, 256, 512}, 1);
  HostMatrix down = normal(bf16, {2, 512, 128}, 2);
  HostMatrix ids(DType::int32, {4, 2}, {0, 1, 1, 1, -1, 0, 1, 0});
  HostMatrix weights = normal(fp32, {4, 2}, 3);
  HostMatrix out(bf16, {4, 512});
  const MoeOperands right =
      validate_moe(x.view(), {up.view(), down.view()}, {ids.view(), weights.view()}, out.view(), {}, nullptr);
  moe(right);
  EXPECT_TRUE(check_moe(right).passed());
  for (HostMatrix* weight : {&up, &down}) {
    const HostMatrix whole = *weight;
    const std::int64_t k = weight->view().shape[-1];
    for (std::int64_t at = 0; at < whole.size(); ++at) weight->set(at, at % k < 16 ? 0 : whole.at(at));
    moe(right);
    for (std::int64_t at = 0; at < whole.size(); ++at) weight->set(at, whole.at(at));
    EXPECT_GT(check_moe(right).wrong, out.size() * 8 / 10);
  }
}

}  // namespace
}  // namespace tilery::reference
