// Grouped GEMM over groups that only the GPU knows.
#include "tilery/device_groups.h"

#include <algorithm>
#include <limits>
#include <optional>
#include <vector>

#include "ops/described_group.h"
#include "ops/device_groups_validate.h"
#include "ops/gemm_footprint.h"
#include "ops/gpu_grouped.h"
#include "ops/gpu_listed_groups.h"
#include "ops/group_copies.h"
#include "ops/grouped.h"
#include "ops/renaming.h"
#include "plan/gemm_precision.h"
#include "reference/gemm.h"

namespace tilery {
namespace {

/// As they are once the stream's work is done. With no driver they are in the host's memory.
std::vector<DescribedGroup> fetch(const DeviceGroups& groups, Driver* driver, Stream stream) {
  if (groups.count == 0) return {};
  if (driver != nullptr) driver->synchronize(stream);
  const auto copy_of = [&]<class Item>(const Item* items) {
    std::vector<Item> copies(groups.count);
    if (items == nullptr) return copies;
    if (driver == nullptr) return std::vector(items, items + groups.count);
    driver->copy(copies.data(), items, std::span(copies).size_bytes());
    return copies;
  };
  std::vector<DescribedGroup> described(groups.count);
  std::ranges::transform(
      copy_of(groups.descriptions), copy_of(groups.imaginary), described.begin(),
      [](const GroupDescription& real, const ImaginaryDescription& rest) { return DescribedGroup{real, rest}; });
  return described;
}

int most_k_of(const DeviceGroups& groups) {
  return static_cast<int>(groups.most_k.value_or(std::numeric_limits<int>::max()));
}

std::int64_t parts_along_k(const DeviceGroups& groups) { return is_complex(groups.a.type) ? 2 : 1; }

bool has_memory(const TensorView& view) {
  return view.data != nullptr && (!is_planar(view.dtype) || view.imaginary != nullptr);
}

/// A tensor with a null address is left out, so that the emulator reports an access to it, and does not make it.
void add_tensors(JointFootprint& touched, DescribedGroup description, const DeviceGroups& groups) {
  description.m = std::clamp(description.m, 0, static_cast<int>(groups.most_m));
  description.n = std::clamp(description.n, 0, static_cast<int>(groups.most_n));
  description.k = std::clamp(description.k, 0, most_k_of(groups));
  const GemmGroup group = tensors_of(description, groups);
  if (group.d.empty()) return;
  if (has_memory(group.d)) touched.add_output(group.d);
  for_each_input(group.a, group.b, options_of(group, {}), [&](const Argument& input) {
    if (has_memory(input.view)) touched.add_input(input.view);
  });
}

/// Its sizes count the parts of complex numbers.
GroupedProblem problem_of(const DeviceGroups& groups, GemmLayout model, Activation activation, BlackwellForm form,
                          const GemmChoices& choices) {
  model.blackwell = form;
  const auto parts = [&](Side side) { return model.expanded == side ? 2 : 1; };
  GemmProblem whole = gemm_problem(model, activation, Loader::tma, {});
  whole.batch = groups.count;
  whole.m = groups.most_m * parts(Side::a);
  whole.n = groups.most_n * parts(Side::b);
  whole.k = max_extent;  // So any K may be cut, and none overflows the sums of int8.
  if (copies_inputs(groups, choices)) {
    whole.k = std::max(most_k_of(groups), 1) * parts_along_k(groups);
    whole.a_alignment_bytes = whole.b_alignment_bytes = 0;
  }
  return {.whole = with_each_precision(whole, choices).front(),
          .group_form = GroupForm::listed,
          .shares_out = false,
          .typical_size = groups.typical_m.value_or(groups.most_m) * parts(Side::a)};
}

/// Being ready to cut K costs workspace and a second survey of the groups, which is lost on a short K.
GemmChoices with_schedule(GemmChoices choices, const DeviceGroups& groups, GemmProblem typical) {
  if (const auto k = groups.typical_k ? groups.typical_k : groups.most_k) typical.k = *k * parts_along_k(groups);
  if (!choices.schedule && typical.k_steps().count < 2 * GroupTiling::least_part_steps)
    choices.schedule = Schedule::data_parallel;
  return choices;
}

GpuJob job_for(const std::shared_ptr<Driver>& driver, const DeviceGroups& groups, const GemmOperands& stand_in,
               const GemmChoices& choices) {
  const DType usual_type = groups.d_type == DType::int32 ? fp32 : groups.d_type;
  GemmLayout model = gemm_layout(stand_in, choices.swap_operands.value_or(false) ? Side::a : Side::b);
  model.c = MatrixBatch{.type = part_type(groups.c_type.value_or(usual_type))};
  const bool is_copied = copies_inputs(groups, choices);
  const auto planned = plan_at_gate(stand_in, choices, driver->gpu(), [&](BlackwellForm form) {
    check_route(groups, form, stand_in, choices, driver->gpu());
    const GroupedProblem problem = problem_of(groups, model, stand_in.activation, form, choices);
    return std::make_shared<const GpuListedGroups>(
        driver, problem, with_schedule(choices, groups, problem.whole),
        is_copied ? std::numeric_limits<int>::max() : most_k_of(groups));  // The K of a copy is clamped already.
  });
  std::optional<GroupCopies> copies;
  if (is_copied && planned->plan().most_blocks > 0) copies.emplace(driver, groups, model, planned->plan().gemm);
  const std::size_t bytes = planned->workspace_bytes() + (copies ? copies->workspace_bytes() : 0);
  const auto run = [=, &groups](void* workspace, Stream stream) {
    JointFootprint touched(*driver);
    touched.add_input(descriptions_view(groups));
    touched.add_input(imaginary_view(groups));
    if (driver->gpu().emulated) {
      for (const DescribedGroup& description : fetch(groups, driver.get(), stream))
        add_tensors(touched, description, groups);
    }
    const LaunchQueue queue{*driver, stream, touched.with({workspace, bytes})};
    const GroupCopies::Descriptions described =
        copies ? copies->run(queue, static_cast<char*>(workspace) + planned->workspace_bytes())
               : GroupCopies::Descriptions{.groups = groups.descriptions};
    planned->run(queue, described.groups, model, part_type(groups.bias_type.value_or(usual_type)), workspace,
                 described.complex);
  };
  return {.workspace_bytes = bytes, .describe = [planned] { return planned->plan().describe(); }, .run = run};
}

JobFacts facts_of(const DeviceGroups& groups, const DeviceGroupOptions& options, const GemmChoices& choices) {
  return job_facts(
      "grouped_gemm", groups.device,
      [&](Driver* driver) { return validate_device_groups(groups, options, choices, driver); },
      [&](const auto& driver, const auto& stand_in) { return job_for(driver, groups, stand_in, choices); });
}

}  // namespace

void grouped_gemm(const DeviceGroups& groups, const DeviceGroupOptions& options, const GemmChoices& choices) {
  renamed({"grouped_gemm"}, [&] {
    const std::shared_ptr<Driver> driver = driver_for(groups.device);
    const GemmOperands stand_in = validate_device_groups(groups, options, choices, driver.get());
    const auto checked = [&] {
      return check_descriptions(fetch(groups, driver.get(), options.stream), groups, options, choices, driver.get());
    };
    if (driver) {
      if (options.check) checked();
      return run_job(job_for(driver, groups, stand_in, choices), *driver, options.workspace, options.stream, {});
    }
    for (const GemmOperands& group : checked()) reference::gemm(group);
  });
}

std::size_t grouped_workspace_bytes(const DeviceGroups& groups, const DeviceGroupOptions& options,
                                    const GemmChoices& choices) {
  return facts_of(groups, options, choices).workspace_bytes;
}

std::string describe_grouped(const DeviceGroups& groups, const DeviceGroupOptions& options,
                             const GemmChoices& choices) {
  return facts_of(groups, options, choices).description;
}

}  // namespace tilery
