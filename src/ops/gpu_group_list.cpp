// Groups that the host knows. It brings their inputs into one form, and sends their descriptions to the GPU.
#include <algorithm>
#include <utility>
#include <vector>

#include "ops/described_group.h"
#include "ops/gemm_footprint.h"
#include "ops/gpu_grouped.h"
#include "ops/gpu_listed_groups.h"
#include "ops/staged_inputs.h"
#include "plan/gemm_choices.h"

namespace tilery {
namespace {

class GroupList {
 public:
  GroupList(const std::shared_ptr<Driver>& driver, std::span<const GemmOperands> groups, const GemmChoices& choices)
      : driver_(driver),
        members_(members_of(groups)),
        upload_(load_group_job(driver, GroupJob::upload)),
        gemm_(driver, common_problem(groups.front()), choices) {
    Arena arena;
    arena.take<GroupDescription>(members_.size());
    arena.take(gemm_.workspace_bytes());
    for (Member& member : members_) {
      const Sm90Plan own = plan_of(member);
      const KernelInputs inputs(*member.operands, nullptr);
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
    void* const scratch = arena.take(gemm_.workspace_bytes());

    UploadParams upload{.to = descriptions};
    GemmLayout model;
    for (const Member& member : members_) {
      char* const copies = arena.take(member.copy_bytes);
      const KernelInputs inputs(*member.operands, copies);
      const Sm90Plan own = plan_of(member);
      const StagedInputs staged(own, inputs.layout, copies + inputs.bytes);
      make_copies(queue, member.copy_kernels, inputs, staged);
      const GemmLayout layout = own.swapped ? staged.layout.swapped() : staged.layout;
      const std::optional<MatrixBatch> any_c = layout.c ? layout.c : model.c;
      if (&member == &largest()) model = layout;
      model.c = any_c;
      upload.groups[upload.count++] = description(*member.operands, layout);
      if (upload.count < UploadParams::capacity && &member != &members_.back()) continue;
      queue.launch(upload_, {.threads = UploadParams::threads}, upload);
      upload.to += std::exchange(upload.count, 0);
    }
    const std::optional<TensorView>& bias = members_.front().operands->bias;
    gemm_.run(queue, descriptions, model, bias ? bias->dtype : fp32, scratch);
  }

 private:
  struct Member {
    const GemmOperands* operands;
    GemmProblem problem;  // As if it were alone.
    CopyKernels copy_kernels{};
    std::size_t copy_bytes = 0;
  };

  /// Those that have a result.
  std::vector<Member> members_of(std::span<const GemmOperands> groups) {
    std::vector<Member> members;
    const auto work = [](const GemmProblem& p) { return 1.0 * p.m * p.n * p.k; };
    for (const GemmOperands& group : groups) {
      if (group.d.empty()) continue;
      const KernelInputs inputs(group, nullptr);
      const GemmProblem problem = gemm_problem(inputs.layout, group.activation, Loader::tma, inputs.preparation);
      if (!members.empty() && work(problem) > work(members[largest_].problem)) largest_ = members.size();
      members.push_back({.operands = &group, .problem = problem});
      shapes_.push_back({.m = static_cast<int>(problem.m), .n = static_cast<int>(problem.n)});
    }
    return members;
  }

  [[nodiscard]] const Member& largest() const { return members_[largest_]; }

  /// The largest group settles the layouts, and the others are repacked if theirs differ.
  [[nodiscard]] GroupedProblem common_problem(const GemmOperands& first) const {
    GroupedProblem common{.whole = members_.empty() ? problem_without_tiles(first) : largest().problem,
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
      common.typical_size += own.m;
    }
    common.typical_size /= std::max<std::int64_t>(whole.batch, 1);
    return common;
  }

  /// The common plan, but for the copies that this group needs.
  [[nodiscard]] Sm90Plan plan_of(const Member& member) const {
    Sm90Plan plan = gemm_.plan().gemm;
    plan.problem = plan.swapped ? member.problem.swapped() : member.problem;
    GemmProblem& own = plan.problem;
    const auto conform = [&](bool& k_major, int& alignment_bytes, bool wanted) {
      if (std::exchange(k_major, wanted) != wanted && own.k > 0) alignment_bytes = 0;
    };
    conform(own.a_k_major, own.a_alignment_bytes, plan.config.a_k_major);
    conform(own.b_k_major, own.b_alignment_bytes, plan.config.b_k_major);
    return plan;
  }

  std::shared_ptr<Driver> driver_;
  std::size_t largest_ = 0;
  std::vector<GroupShape> shapes_;
  std::vector<Member> members_;
  Kernel upload_;
  GpuListedGroups gemm_;
  std::size_t bytes_ = 0;
};

}  // namespace

GpuJob listed_job(const std::shared_ptr<Driver>& driver, std::span<const GemmOperands> groups,
                  const GemmChoices& choices) {
  const auto planned = std::make_shared<const GroupList>(driver, groups, choices);
  return {.workspace_bytes = planned->workspace_bytes(),
          .describe = [planned] { return planned->describe(); },
          .run = [planned](void* workspace, Stream stream) { planned->run(workspace, stream); }};
}

}  // namespace tilery
