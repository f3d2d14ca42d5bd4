#include "trial/grouped_trial.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <memory>
#include <tuple>

#include "core/text.h"
#include "ops/grouped.h"
#include "ops/renaming.h"
#include "reference/complex_product.h"
#include "reference/matrix.h"
#include "trial/case_problem.h"
#include "trial/gemm_tensors.h"
#include "trial/listed_call.h"
#include "trial/timing.h"
#include "trial/verdict.h"

namespace tilery {
namespace {

// Powers of two, so that exact results stay exact. Neighbours always differ.
double alpha_of(std::int64_t group) { return std::array{0.5, -1.0, 2.0, 1.0, -0.5}[group % 5]; }
double beta_of(std::int64_t group) { return std::array{2.0, 0.0, -1.0}[group % 3]; }

FloatWay way_of(const GemmChoices& choices) { return {choices.precision, choices.promotion_interval}; }

Holes holes_of(const GroupedCase& test) {
  const std::int64_t m = test.whole.m;
  const std::int64_t n = test.whole.n;
  const std::int64_t k = test.whole.k;
  const std::int64_t parts = is_complex(test.whole.a_type) ? 2 : 1;  // A fill counts them.
  const std::vector<std::int32_t>& sizes = test.sizes;
  const std::int64_t end = sizes.empty() ? 0 : std::ranges::max(sizes);
  Holes holes;
  switch (test.split) {
    case Split::rows: holes.a = [=](std::int64_t at) { return at / parts / k >= end; }; break;
    case Split::columns: holes.b = [=](std::int64_t at) { return at / parts % n >= end; }; break;
    case Split::k:
      holes.a = [=](std::int64_t at) { return at / parts % k >= end; };
      holes.b = [=](std::int64_t at) { return at / parts / n >= end; };
      break;
    case Split::masked:
      holes.a = [=, &sizes](std::int64_t at) { return at / parts / k % m >= sizes[at / parts / k / m]; };
      break;
  }
  const bool c_has_groups =
      !test.grouping().shares_result && (test.whole.c_form == CForm::full || test.whole.c_form == CForm::output);
  if (test.betas && c_has_groups) holes.c = [=](std::int64_t at) { return beta_of(at / (m * n)) == 0; };
  return holes;
}

/// One set of tensors.
class GroupedTensors {
 public:
  GroupedTensors(const GroupedCase& test, const GemmCase& whole, const GemmLayouts& layouts, Device device,
                 Driver* driver)
      : test_(test),
        matrices_(whole, layouts, device, driver),
        sizes_(lay_out(DType::int32, {std::ssize(test.sizes)}, test.vectors), device, driver),
        alphas_(lay_out(fp32, {std::ssize(test.sizes)}, test.vectors), device, driver),
        betas_(lay_out(fp32, {std::ssize(test.sizes)}, test.vectors), device, driver) {}

  void fill() {
    matrices_.fill(holes_of(test_));
    fill_vectors();
  }
  void mirror(const GroupedTensors& other) {
    matrices_.mirror(other.matrices_);
    fill_vectors();
  }

  /// Calls a function with the arguments of `grouped_gemm`.
  auto call(const auto& function, Workspace workspace = {}, Stream stream = nullptr) const {
    GroupSizes sizes;
    if (has_sizes()) (test_.split == Split::masked ? sizes.counts : sizes.offsets) = sizes_.view();
    const GemmOptions common = matrices_.options();
    const GroupedOptions options{.c = common.c,
                                 .alpha = common.alpha,
                                 .beta = common.beta,
                                 .alphas = test_.alphas ? std::optional(alphas_.view()) : std::nullopt,
                                 .betas = test_.betas ? std::optional(betas_.view()) : std::nullopt,
                                 .bias = common.bias,
                                 .activation = common.activation,
                                 .typical_size = test_.typical_size,
                                 .stream = stream,
                                 .workspace = workspace,
                                 .alpha_imaginary = common.alpha_imaginary,
                                 .beta_imaginary = common.beta_imaginary};
    return function(matrices_.a(), matrices_.b(), sizes, OperandRef(matrices_.d()).view, options, test_.whole.choices);
  }

  void run(Workspace workspace, Stream stream) const {
    call([&](const auto&... arguments) { grouped_gemm(arguments..., {}, test_.clears_masked_rows); }, workspace,
         stream);
  }

  [[nodiscard]] GroupedOperands host_operands() const {
    return {.whole = matrices_.host_operands(test_.grouping()),
            .split = test_.split,
            .sizes = has_sizes() ? std::optional(sizes_.host_view()) : std::nullopt,
            .alphas = test_.alphas ? std::optional(alphas_.host_view()) : std::nullopt,
            .betas = test_.betas ? std::optional(betas_.host_view()) : std::nullopt,
            .clears_masked_rows = test_.clears_masked_rows};
  }

  TrialOperand& output() { return matrices_.output(); }

 private:
  [[nodiscard]] bool has_sizes() const { return test_.split != Split::masked || test_.has_counts; }

  void fill_vectors() {
    sizes_.fill([&](std::int64_t group) { return test_.sizes[group]; });
    alphas_.fill(alpha_of);
    betas_.fill(beta_of);
  }

  const GroupedCase& test_;
  GemmTensors matrices_;
  TrialTensor sizes_;
  TrialTensor alphas_;
  TrialTensor betas_;
};

TrialReport run_shared(const GroupedCase& test, Device device, Driver* driver, bool timed) {
  const GemmCase whole = test.with_batches();
  const GemmLayouts layouts(whole, test.grouping(), test.bias_per_group);
  if (whole.d_format) refuse("gemm: the result cannot be quantized. Ask for bf16, fp16 or fp32, and quantize that.");
  layouts.require_room(device, driver, "grouped_gemm");
  GroupedTensors tensors(test, whole, layouts, device, driver);
  TrialWorkspace scratch(tensors.call([](const auto&... arguments) { return grouped_workspace_bytes(arguments...); }),
                         device, driver);
  tensors.fill();
  scratch.fill();
  std::optional<TrialTensor> old;  // For the rows that must stay as they are.
  if (test.split == Split::masked) old.emplace(layouts.d, device, nullptr).copy_on_host(tensors.output().elements());
  tensors.run(whole.entry == Entry::plan ? scratch.workspace() : Workspace{}, nullptr);
  tensors.output().fetch();

  const std::string kernel = tensors.call([](const auto&... arguments) { return describe_grouped(arguments...); });
  const GroupedOperands operands = tensors.host_operands();
  const auto [arithmetic, cores] = summing_of(driver, whole.choices, operands.whole, kernel);
  const std::optional<TensorView> before = old ? std::optional(old->host_view()) : std::nullopt;
  TrialReport report = report_on(
      tensors.output(), reference::check_grouped(operands, before, check_mode(whole, operands.whole, arithmetic),
                                                 arithmetic, cores, way_of(whole.choices)));
  report.kernel = kernel;
  report = concluded(std::move(report), scratch, device, driver);
  if (timed && report.passed) {
    std::deque<GroupedTensors> copies;
    report.time_us = call_time_us(
        driver, layouts.bytes(), [&] { copies.emplace_back(test, whole, layouts, device, driver).mirror(tensors); },
        [&](int set, Stream stream) { (set == 0 ? tensors : copies[set - 1]).run(scratch.workspace(), stream); });
  }
  return report;
}

/// One product of a list.
struct Member {
  Member(GemmCase given, Device device, Driver* driver)
      : test(std::move(given)), tensors(test, GemmLayouts(test), device, driver) {}

  GemmCase test;
  GemmTensors tensors;
};

GemmCase member_case(const GroupedCase& test, std::int64_t group) {
  GemmCase own = test.whole;
  std::tie(own.m, own.n, own.k) = std::tuple_cat(test.listed[group]);
  own.seed += group;
  if (test.alphas) {
    own.alpha *= alpha_of(group);
    own.alpha_imaginary *= beta_of(group);  // So that some are real.
  }
  if (test.betas && own.beta) {
    *own.beta *= beta_of(group);
    if (group % 4 < 2) own.beta_imaginary = 0;
  }
  return own;
}

void add_to(TrialReport& total, const TrialReport& part, std::int64_t group) {
  total.max_error = std::max(total.max_error, part.max_error);
  total.checked += part.checked;
  total.wrong += part.wrong;
  total.stray_writes += part.stray_writes;
  total.output_hash += random_bits(part.output_hash, group);
  for (Mismatch mismatch : part.mismatches) {
    mismatch.index = {group, mismatch.index[0], mismatch.index[1]};
    if (total.mismatches.size() < CheckReport::max_mismatches) total.mismatches.push_back(mismatch);
  }
}

CheckReport check_all_nan(const TensorView& d) {
  CheckReport report;
  for (const TensorView& plane : reference::real_views(d)) {
    const reference::Matrix matrix = reference::matrix_at(plane, 0);
    for (std::int64_t row = 0; row < d.shape[0]; ++row) {
      for (std::int64_t column = 0; column < d.shape[1]; ++column, ++report.checked)
        report.wrong += std::isnan(matrix.at(row, column)) ? 0 : 1;
    }
  }
  return report;
}

/// One set of a list's tensors, and the call that takes them.
struct ListedTensors {
  /// Only allocates.
  ListedTensors(const GroupedCase& test, Device device, Driver* driver) {
    for (std::int64_t group = 0; group < std::ssize(test.listed); ++group) {
      const GemmTensors& tensors = members.emplace_back(member_case(test, group), device, driver).tensors;
      const GemmOptions own = tensors.options();
      groups.push_back({tensors.a(), tensors.b(), OperandRef(tensors.d()).view, own.c, own.alpha, own.beta, own.bias,
                        own.alpha_imaginary, own.beta_imaginary});
    }
    call = std::make_unique<ListedCall>(test, groups, device, driver);
  }

  void mirror(const ListedTensors& other) {
    for (std::size_t group = 0; group < members.size(); ++group)
      members[group].tensors.mirror(other.members[group].tensors);
  }

  std::deque<Member> members;
  std::vector<GemmGroup> groups;
  std::unique_ptr<ListedCall> call;
};

TrialReport run_listed(const GroupedCase& test, Device device, Driver* driver, bool timed) {
  const GemmChoices& choices = test.whole.choices;
  double bytes = 0;
  for (std::int64_t group = 0; group < std::ssize(test.listed); ++group)
    bytes += GemmLayouts(member_case(test, group)).bytes();
  require_room(concat("grouped_gemm: the ", test.listed.size(), " groups"), bytes, device, driver);
  ListedTensors first(test, device, driver);
  TrialWorkspace scratch(first.call->workspace_bytes(), device, driver);
  for (Member& member : first.members) member.tensors.fill();
  scratch.fill();
  first.call->run(test.whole.entry == Entry::plan ? scratch.workspace() : Workspace{});

  TrialReport report{.kernel = first.call->describe()};
  for (std::int64_t group = 0; group < std::ssize(first.members); ++group) {
    auto& [own, tensors] = first.members[group];
    tensors.output().fetch();
    const GemmOperands operands = tensors.host_operands();
    const auto [arithmetic, cores] = summing_of(driver, choices, operands, report.kernel);
    const CheckReport found = group == 0 && test.passing == Passing::described_badly
                                  ? check_all_nan(operands.d)
                                  : reference::check_gemm(operands, check_mode(own, operands, arithmetic), arithmetic,
                                                          way_of(choices), cores);
    add_to(report, report_on(tensors.output(), found), group);
  }
  report = concluded(std::move(report), scratch, device, driver);
  if (timed && report.passed) {
    std::deque<ListedTensors> copies;
    report.time_us = call_time_us(
        driver, bytes, [&] { copies.emplace_back(test, device, driver).mirror(first); },
        [&](int set, Stream stream) { (set == 0 ? first : copies[set - 1]).call->run(scratch.workspace(), stream); });
  }
  return report;
}

}  // namespace

GemmCase GroupedCase::with_batches() const {
  const Dims groups{std::ssize(sizes)};
  GemmCase result = whole;
  result.a_batch = split == Split::columns || split == Split::masked ? groups : Dims{};
  result.b_batch = split == Split::rows || split == Split::masked ? groups : Dims{};
  return result;
}

TrialReport run_trial(const GroupedCase& given, Device device, bool timed) {
  return renamed({"grouped_gemm"}, [&] {
    require_finite_factors(given.whole);
    const std::shared_ptr<Driver> driver = driver_for(device);
    const GroupedCase test = driver ? as_run_on(given, driver->gpu()) : given;
    return test.listed.empty() ? run_shared(test, device, driver.get(), timed)
                               : run_listed(test, device, driver.get(), timed);
  });
}

}  // namespace tilery
