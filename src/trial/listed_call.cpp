#include "trial/listed_call.h"

#include <algorithm>
#include <limits>

#include "ops/described_group.h"
#include "ops/grouped.h"

namespace tilery {
namespace {

GroupInput input_of(const Operand& operand, bool k_is_dense) {
  const Quantized* const quantized = operand.quantized();
  if (quantized == nullptr) return {.type = OperandRef(operand).element(), .k_is_dense = k_is_dense};
  return {.type = quantized->format.element,
          .block = quantized->format.block,
          .scale_type = quantized->format.scale,
          .scale_layout = quantized->scale_layout};
}

/// A size that a GPU clamps to this one.
int out_of_range(int size, std::int64_t most) {
  return size == 0 ? -7 : size == most ? std::numeric_limits<int>::max() : size;
}

/// With the fault that is peculiar to its types.
void spoil(GroupDescription& group, const DeviceGroups& common, const GemmChoices& choices) {
  if (copies_inputs(common, choices)) {
    group.b.data = static_cast<const char*>(group.b.data) + 1;
  } else if (const int multiple = k_multiple(common.a.type, common.b.type); multiple > 1) {
    group.k -= multiple / 2;
  } else if (has_short_blocks(common.b)) {
    group.b_scales.data = nullptr;
  } else {
    ++group.a.row_stride;
  }
}

DescribedGroup complex_description(const GemmOperands& of) {
  const auto matrix = [](const TensorView& view) { return GroupMatrix{view.data, view.strides[0], view.strides[1]}; };
  DescribedGroup group{{.m = static_cast<int>(of.d.shape[0]),
                        .n = static_cast<int>(of.d.shape[1]),
                        .k = static_cast<int>(of.a.shape[1]),
                        .alpha = static_cast<float>(of.alpha),
                        .beta = static_cast<float>(of.beta),
                        .a = matrix(of.a),
                        .b = matrix(of.b),
                        .d = matrix(of.d)},
                       {.alpha = static_cast<float>(of.alpha_imaginary),
                        .beta = static_cast<float>(of.beta_imaginary),
                        .a = of.a.imaginary,
                        .b = of.b.imaginary,
                        .d = of.d.imaginary}};
  if (of.c) group.c = matrix(*of.c), group.imaginary.c = of.c->imaginary;
  if (of.bias) group.bias = {of.bias->data, 0, of.bias->strides[0]}, group.imaginary.bias = of.bias->imaginary;
  return group;
}

/// Where the device finds them. Null if there are none.
template <class Item>
const Item* send(const std::vector<Item>& items, std::optional<DeviceBuffer>& remote, Driver* driver) {
  if (items.empty()) return nullptr;
  if (driver == nullptr) return items.data();
  const std::size_t bytes = std::span(items).size_bytes();
  void* const copy = remote.emplace(*driver, bytes).data();
  driver->copy(copy, items.data(), bytes);
  return static_cast<const Item*>(copy);
}

}  // namespace

ListedCall::ListedCall(const GroupedCase& test, std::span<const GemmGroup> groups, Device device, Driver* driver)
    : test_(test), groups_(groups) {
  if (test.passing == Passing::list) return;
  const GemmGroup& first = groups.front();
  described_ = {.count = std::ssize(groups),
                .device = device,
                .a = input_of(first.a, !test.whole.a.column_major),
                .b = input_of(first.b, test.whole.b.column_major),
                .d_type = first.d.dtype,
                .n_is_dense = !test.whole.d.column_major,
                .c_type = test.whole.c_type,
                .bias_type = test.whole.bias_type,
                .typical_m = test.typical_size,
                .conjugate_a = test.whole.conjugate_a,
                .conjugate_b = test.whole.conjugate_b};
  std::int64_t most_k = 0;
  for (const GemmGroup& group : groups) {
    const GemmOperands operands = validate_gemm(group.a, group.b, group.d, options_of(group, {}));
    const DescribedGroup own = is_complex(first.d.dtype) ? complex_description(operands)
                                                         : DescribedGroup{description(operands, gemm_layout(operands))};
    descriptions_.push_back(static_cast<const GroupDescription&>(own));
    if (is_complex(first.d.dtype)) imaginary_.push_back(own.imaginary);
    described_.most_m = std::max<std::int64_t>(described_.most_m, own.m);
    described_.most_n = std::max<std::int64_t>(described_.most_n, own.n);
    most_k = std::max<std::int64_t>(most_k, own.k);
  }
  const bool is_bad = test.passing == Passing::described_badly;
  if (is_bad || copies_inputs(described_, test.whole.choices)) described_.most_k = most_k;
  if (is_bad) {
    spoil(descriptions_.front(), described_, test.whole.choices);
    for (GroupDescription& own : descriptions_) {
      own.m = out_of_range(own.m, described_.most_m);
      own.n = out_of_range(own.n, described_.most_n);
      own.k = out_of_range(own.k, most_k);
    }
  }
  described_.descriptions = send(descriptions_, remote_, driver);
  described_.imaginary = send(imaginary_, remote_imaginary_, driver);
}

auto ListedCall::call(const auto& function, Workspace workspace, Stream stream) const {
  const GemmCase& whole = test_.whole;
  if (test_.passing == Passing::list)
    return function(groups_, GroupListOptions{.activation = whole.activation, .stream = stream, .workspace = workspace},
                    whole.choices);
  const DeviceGroupOptions options{.activation = whole.activation,
                                   .check = test_.passing == Passing::described,
                                   .stream = stream,
                                   .workspace = workspace};
  return function(described_, options, whole.choices);
}

std::size_t ListedCall::workspace_bytes() const {
  return call([](const auto&... arguments) { return grouped_workspace_bytes(arguments...); });
}

std::string ListedCall::describe() const {
  return call([](const auto&... arguments) { return describe_grouped(arguments...); });
}

void ListedCall::run(Workspace workspace, Stream stream) const {
  call([](const auto&... arguments) { grouped_gemm(arguments...); }, workspace, stream);
}

}  // namespace tilery
