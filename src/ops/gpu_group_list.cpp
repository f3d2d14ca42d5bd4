// Groups that the host knows. It brings their inputs into one form, and sends their descriptions to the GPU.
#include <algorithm>
#include <cstring>
#include <tuple>
#include <utility>
#include <vector>

#include "ops/described_group.h"
#include "ops/gemm_footprint.h"
#include "ops/gpu_grouped.h"
#include "ops/gpu_listed_groups.h"
#include "ops/kernel_params.h"
#include "ops/staged_inputs.h"
#include "plan/gemm_choices.h"
#include "plan/gemm_precision.h"
#include "plan/grouped_layout.h"

namespace tilery {
namespace {

/// Whether fp32 inputs must get a precision that the other groups have no bearing on.
bool suits_any_k(const GemmChoices& choices) {
  return choices.batch_invariant && !choices.precision && !choices.promotion_interval;
}

class GroupList {
 public:
  GroupList(const std::shared_ptr<Driver>& driver, std::span<const GemmOperands> groups, const GemmChoices& choices,
            BlackwellForm form)
      : driver_(driver),
        form_(form),
        expanded_(choices.swap_operands.value_or(false) ? Side::a : Side::b),
        members_(members_of(groups)),
        choices_(with_common_precision(groups.front(), choices)),
        upload_(load_group_job(driver, GroupJob::upload)),
        gemm_(driver, common_problem(groups.front()), choices_) {
    Arena arena;
    arena.take<GroupDescription>(members_.size());
    arena.take<ComplexGroup>(is_complex() ? members_.size() : 0);
    arena.take<DoubleFactors>(is_fp64() ? members_.size() : 0);
    arena.take(gemm_.workspace_bytes());
    for (Member& member : members_) {
      const KernelPlan own = plan_of(member);
      const KernelInputs inputs(*member.operands, nullptr, expanded_, form_);
      member.copy_kernels = load_copy_kernels(driver, own);
      member.copy_bytes = inputs.bytes + copy_bytes(own, inputs.layout);
      arena.take(member.copy_bytes);
    }
    bytes_ = arena.bytes();
  }

  [[nodiscard]] std::size_t workspace_bytes() const { return bytes_; }
  [[nodiscard]] std::string describe() const { return gemm_.plan().describe(); }

  void run(void* workspace, Stream stream) const {
    if (members_.empty()) return;
    JointFootprint touched(*driver_);
    for (const Member& member : members_) touched.add(*member.operands);
    const LaunchQueue queue{*driver_, stream, touched.with({workspace, bytes_})};
    Arena arena(workspace);
    auto* const descriptions = arena.take<GroupDescription>(members_.size());
    auto* const complex = is_complex() ? arena.take<ComplexGroup>(members_.size()) : nullptr;
    auto* const factors = is_fp64() ? arena.take<DoubleFactors>(members_.size()) : nullptr;
    void* const scratch = arena.take(gemm_.workspace_bytes());

    std::vector<GroupDescription> described;
    std::vector<ComplexGroup> described_complex;
    std::vector<DoubleFactors> described_factors;
    GemmLayout model;
    for (const Member& member : members_) {
      char* const copies = arena.take(member.copy_bytes);
      const KernelInputs inputs(*member.operands, copies, expanded_, form_);
      const KernelPlan own = plan_of(member);
      const StagedInputs staged(own, inputs.layout, copies + inputs.bytes);
      make_copies(queue, member.copy_kernels, inputs, staged);
      const GemmLayout layout = own.swapped ? staged.layout.swapped() : staged.layout;
      const std::optional<MatrixBatch> any_c = layout.c ? layout.c : model.c;
      if (&member == &largest()) model = layout;
      model.c = any_c;
      described.push_back(description(*member.operands, layout));
      // The layout counts the bytes of such codes. After an odd K, their copy has a zero.
      if (is_fp4_or_fp6(member.problem.input))
        described.back().k = round_up(static_cast<int>(member.problem.k), own.config.packs_nibbles() ? 2 : 1);
      if (is_complex()) described_complex.push_back(complex_params(*member.operands, staged.layout, own.swapped));
      if (is_fp64()) described_factors.push_back({member.operands->alpha, member.operands->beta});
    }
    upload(queue, descriptions, std::as_bytes(std::span(described)));
    upload(queue, complex, std::as_bytes(std::span(described_complex)));
    upload(queue, factors, std::as_bytes(std::span(described_factors)));
    const std::optional<TensorView>& bias = members_.front().operands->bias;
    gemm_.run(queue, descriptions, model, bias ? part_type(bias->dtype) : fp32, scratch, complex, factors);
  }

 private:
  struct Member {
    const GemmOperands* operands;
    GemmProblem problem;  // As if it were alone.
    CopyKernels copy_kernels{};
    std::size_t copy_bytes = 0;
  };

  [[nodiscard]] bool is_complex() const { return gemm_.plan().gemm.config.complex; }
  [[nodiscard]] bool is_fp64() const { return gemm_.plan().gemm.config.input == fp64; }

  void upload(const LaunchQueue& queue, void* to, std::span<const std::byte> bytes) const {
    UploadParams params{.to = static_cast<u64*>(to)};
    for (; !bytes.empty(); params.to += params.count) {
      const std::size_t size = std::min(bytes.size(), sizeof params.words);
      std::memcpy(params.words, bytes.data(), size);
      params.count = static_cast<u32>(size / sizeof(u64));
      queue.launch(upload_, {.threads = UploadParams::threads}, params);
      bytes = bytes.subspan(size);
    }
  }

  /// Those that have a result.
  std::vector<Member> members_of(std::span<const GemmOperands> groups) {
    std::vector<Member> members;
    const auto work = [](const GemmProblem& p) { return 1.0 * p.m * p.n * p.k; };
    for (const GemmOperands& group : groups) {
      if (group.d.empty()) continue;
      const KernelInputs inputs(group, nullptr, expanded_, form_);
      const GemmProblem problem = gemm_problem(inputs.layout, group.activation, Loader::tma, inputs.preparation);
      if (!members.empty() && work(problem) > work(members[largest_].problem)) largest_ = members.size();
      members.push_back({.operands = &group, .problem = problem});
      shapes_.push_back({.m = static_cast<int>(problem.m), .n = static_cast<int>(problem.n)});
    }
    return members;
  }

  [[nodiscard]] const Member& largest() const { return members_[largest_]; }

  /// One precision serves all. By default it is the one for the largest group, if that had the shortest K.
  GemmChoices with_common_precision(const GemmOperands& first, GemmChoices choices) {
    GemmProblem model = members_.empty() ? problem_without_tiles(first, expanded_, form_) : largest().problem;
    check_precision(choices, model.input);
    if (model.input != fp32) return choices;
    if (suits_any_k(choices)) choices.precision = Precision::fp32;
    for (const Member& member : members_) {
      if (member.problem.k > 0) model.k = std::min(model.k, member.problem.k);
    }
    model.batch = std::ssize(members_);
    choices = with_precision_of(model, choices, driver_->gpu());
    for (Member& member : members_) member.problem = with_each_precision(member.problem, choices).front();
    return choices;
  }

  /// The largest group settles the layouts, and the others are repacked if theirs differ.
  [[nodiscard]] GroupedProblem common_problem(const GemmOperands& first) const {
    GroupedProblem common{
        .whole = members_.empty()
                     ? with_each_precision(problem_without_tiles(first, expanded_, form_), choices_).front()
                     : largest().problem,
        .group_form = GroupForm::listed,
        .shares_out = false,
        .known_shapes = shapes_};
    GemmProblem& whole = common.whole;
    whole.batch = std::ssize(members_);
    for (const Member& member : members_) {
      const GemmProblem& own = member.problem;
      check_gates(own);
      whole.m = std::max(whole.m, own.m);
      whole.n = std::max(whole.n, own.n);
      whole.k = std::max(whole.k, own.k);
      whole.b_scales = std::max(whole.b_scales, own.b_scales);
      // Only with K dense can a copy's ups begin at any row.
      if (gates_by_halves(own.activation) && own.b_k_major) whole.b_k_major = true;
      // One map serves all, so either TMA pads the codes of each, or a copy does.
      if (own.pads_codes(/*is_a=*/true) && own.a_alignment_bytes == 0) whole.a_alignment_bytes = 0;
      if (own.pads_codes(/*is_a=*/false) && own.b_alignment_bytes == 0) whole.b_alignment_bytes = 0;
      common.typical_size += own.m;
    }
    common.typical_size /= std::max<std::int64_t>(whole.batch, 1);
    return common;
  }

  /// The common plan, but for the copies that this group needs.
  [[nodiscard]] KernelPlan plan_of(const Member& member) const {
    const KernelPlan& common = gemm_.plan().gemm;
    KernelPlan plan = common;
    plan.problem = plan.swapped ? member.problem.swapped() : member.problem;
    GemmProblem& own = plan.problem;
    const auto conform = [&](bool& k_major, int& alignment_bytes, bool is_a) {
      const bool wanted = is_a ? common.config.a_k_major : common.config.b_k_major;
      const bool differs = std::exchange(k_major, wanted) != wanted || (own.pads_codes(is_a) && common.repacks(is_a));
      if (differs && own.k > 0) alignment_bytes = 0;
    };
    conform(own.a_k_major, own.a_alignment_bytes, /*is_a=*/true);
    conform(own.b_k_major, own.b_alignment_bytes, /*is_a=*/false);
    return plan;
  }

  std::shared_ptr<Driver> driver_;
  BlackwellForm form_;
  Side expanded_;  // If they are complex.
  std::size_t largest_ = 0;
  std::vector<GroupShape> shapes_;
  std::vector<Member> members_;
  GemmChoices choices_;
  Kernel upload_;
  GpuListedGroups gemm_;
  std::size_t bytes_ = 0;
};

/// The groups are alike but for their sizes, of which only the shortest K that has work bears on the route.
const GemmOperands& with_shortest_k(std::span<const GemmOperands> groups) {
  return *std::ranges::min_element(groups, {}, [](const GemmOperands& group) {
    const std::int64_t k = group.a.shape[-1];
    return std::tuple(group.d.empty(), k == 0, group.d.empty() ? 0 : k);
  });
}

}  // namespace

GpuJob listed_job(const std::shared_ptr<Driver>& driver, std::span<const GemmOperands> groups,
                  const GemmChoices& choices, const CheckInputs& check) {
  const auto plan = [&](BlackwellForm form) {
    check(form.target > 0);
    return std::make_shared<const GroupList>(driver, groups, choices, form);
  };
  const bool uses_cores = part_type(groups.front().a.dtype) == fp32 && suits_any_k(choices);
  const auto planned = plan_at_gate(
      with_shortest_k(groups), choices, driver->gpu(), plan,
      uses_cores ? "with `batch_invariant` a list of fp32 goes to the CUDA cores, unless `precision` names another way"
                 : "");
  return {.workspace_bytes = planned->workspace_bytes(),
          .describe = [planned] { return planned->describe(); },
          .run = [planned](void* workspace, Stream stream) { planned->run(workspace, stream); }};
}

}  // namespace tilery
