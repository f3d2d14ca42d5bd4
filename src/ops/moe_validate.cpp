#include "ops/moe_validate.h"

#include "core/text.h"
#include "ops/gemm_validate.h"
#include "ops/host_copy.h"
#include "ops/renaming.h"
#include "reference/matrix.h"

namespace tilery {
namespace {

constexpr OperandNames up_names{"w_up", "w_up.scales", "w_up.zeros", "w_up.global_scale", "w_up.group_index"};
constexpr OperandNames down_names{"w_down", "w_down.scales", "w_down.zeros", "w_down.global_scale",
                                  "w_down.group_index"};

Argument moe_argument(std::string_view name, const TensorView& view) { return {"moe", name, view}; }

void check_tokens(const Argument& x, const Argument& out, const Driver* driver) {
  check_view(x);
  if (x.view.rank() != 2) refuse("moe: ", x, " must be a matrix, with a row for each token. Reshape it.");
  if (x.view.dtype > (driver != nullptr ? fp16 : fp64)) {
    refuse("moe: ", x, " must be ", driver == nullptr || driver->gpu().target() >= 80 ? "bf16 or fp16" : "fp16",
           ", or on the CPU also fp32 or fp64. Convert it.");
  }
  check_view(out);
  if (out.view.dtype != x.view.dtype || out.view.shape != x.view.shape)
    refuse("moe: ", out, " must have the type and the shape of ", x, ". Pass such a tensor.");
  check_written(out);
}

void check_routing(const Routing& routing, const Argument& x) {
  const Argument ids = moe_argument("expert_ids", routing.expert_ids);
  const Argument weights = moe_argument("expert_weights", routing.expert_weights);
  check_index_view(ids);
  check_view(weights);
  if (ids.view.dtype != DType::int32 && ids.view.dtype != DType::int64)
    refuse("moe: ", ids, " must be int32 or int64. Convert it.");
  if (weights.view.dtype > fp32) refuse("moe: ", weights, " must be bf16, fp16 or fp32. Convert it.");
  if (ids.view.rank() != 2 || ids.view.shape[0] != x.view.shape[0])
    refuse("moe: ", ids, " must have the shape [", x.view.shape[0], ", top k], with a row for each token of ", x, '.');
  if (weights.view.shape != ids.view.shape)
    refuse("moe: ", weights, " must have the shape ", ids.view.shape, ", with a weight for each of `expert_ids`.");
}

struct Sizes {
  std::int64_t experts;
  std::int64_t hidden;
  std::int64_t width;
  bool as_stored;  // K is the weights' last axis.
};

/// Either weight may be square, but never both, so the two together show how they lie.
Sizes sizes_of(const Experts& experts, const Argument& x) {
  const TensorView up_values = checked_values(up_names.operand, experts.up);
  const TensorView down_values = checked_values(down_names.operand, experts.down);
  const Argument up = moe_argument(up_names.operand, up_values);
  const Argument down = moe_argument(down_names.operand, down_values);
  for (const Argument& weight : {up, down}) {
    if (weight.view.rank() != 3)
      refuse("moe: ", weight, " must have three axes, with a matrix for each expert. Stack them.");
    if (weight.view.dtype <= fp64 && weight.view.dtype != x.view.dtype)
      refuse("moe: ", x, " and ", weight, " have different types. Convert one of them.");
  }
  const std::int64_t count = up_values.shape[0];
  const std::int64_t hidden = x.view.shape[1];
  if (const std::int64_t width = up_values.shape[1] / 2;
      up_values.shape == Dims{count, 2 * width, hidden} && down_values.shape == Dims{count, hidden, width})
    return {count, hidden, width, true};
  if (const std::int64_t width = up_values.shape[2] / 2;
      up_values.shape == Dims{count, hidden, 2 * width} && down_values.shape == Dims{count, width, hidden})
    return {count, hidden, width, false};
  refuse("moe: ", up, " and ", down, " do not fit ", x, ". For E experts of width I they must be [E, 2 I, ", hidden,
         "] and [E, ", hidden, ", I], or both be transposed. Put the gate and the up projection together in `w_up`.");
}

void check_bias(std::string_view name, const std::optional<TensorView>& bias, const Dims& shape) {
  if (!bias) return;
  check_view(moe_argument(name, *bias));
  if (bias->shape != shape)
    refuse("moe: ", moe_argument(name, *bias), " must have the shape ", shape, ", with a row for each expert.");
}

/// One of the two products, which is checked with no tokens: what lies between them has no memory to check.
GemmOperands validate_product(const TensorView& a, const Operand& weight, const TensorView& d, const Sizes& sizes,
                              const GemmOptions& options, const Driver* driver) {
  const Operand b = sizes.as_stored ? transposed(weight) : weight;
  const auto without_tokens = [](const TensorView& of) {
    return TensorView(nullptr, of.dtype, {0, of.shape[1]}, of.device);
  };
  const TensorView no_a = without_tokens(a);
  const TensorView no_d = without_tokens(d);
  GemmOperands operands =
      validate_gemm(no_a, b, no_d, options, GroupAxis{.groups = sizes.experts, .shares_result = true});
  if (driver != nullptr) validate_gemm_for_gpu(no_a, b, no_d, options, operands, driver->gpu());
  operands.a = with_batch(a, {sizes.experts});
  operands.d = with_batch(d, {sizes.experts});
  return operands;
}

}  // namespace

MoeOperands validate_moe(const TensorView& x, const Experts& experts, const Routing& routing, const TensorView& out,
                         const MoeOptions& options, const Driver* driver) {
  const Argument tokens = moe_argument("x", x);
  const Argument result = moe_argument("out", out);
  check_tokens(tokens, result, driver);
  check_routing(routing, tokens);
  const Sizes sizes = sizes_of(experts, tokens);
  if (!is_gated(experts.activation))
    refuse("moe: `activation` is ", experts.activation, ", but must be a gated one: swiglu or clamped_swiglu.");
  check_bias("up_bias", experts.up_bias, {sizes.experts, 2 * sizes.width});
  check_bias("down_bias", experts.down_bias, {sizes.experts, sizes.hidden});
  check_extent("the number of experts", static_cast<double>(sizes.experts));
  check_extent("the number of tokens", static_cast<double>(x.shape[0]));
  check_extent("the number of `expert_ids`",
               static_cast<double>(x.shape[0]) * static_cast<double>(routing.expert_ids.shape[1]));
  check_extent("the hidden size", static_cast<double>(sizes.hidden));
  check_extent("twice the experts' width", 2 * static_cast<double>(sizes.width));

  const TensorView between(nullptr, x.dtype, {x.shape[0], sizes.width}, x.device);
  const GemmOptions up{.bias = experts.up_bias,
                       .activation = experts.activation,
                       .stream = options.stream,
                       .workspace = options.workspace};
  const GemmOptions down{.bias = experts.down_bias, .workspace = options.workspace};
  if (driver == nullptr) validate_gemm_for_cpu(up, choices_of(options));
  const MoeOperands operands{
      .up = renamed({"moe", {{"a", "x"}, {"b", "w_up"}, {"bias", "up_bias"}}},
                    [&] { return validate_product(x, experts.up, between, sizes, up, driver); }),
      .down = renamed({"moe", {{"a", "x"}, {"b", "w_down"}, {"bias", "down_bias"}}},
                      [&] { return validate_product(between, experts.down, out, sizes, down, driver); }),
      .expert_ids = routing.expert_ids,
      .expert_weights = routing.expert_weights};

  const auto check_place = [&](const Argument& argument) {
    check_same_device(argument, tokens);
    if (driver != nullptr) validate_tensor_for_gpu(argument, options.workspace, driver->gpu());
  };
  const auto check_input = [&](const Argument& input) {
    check_place(input);
    check_apart(result, input);
  };
  check_place(result);
  check_input(tokens);
  check_input(moe_argument("expert_ids", routing.expert_ids));
  check_input(moe_argument("expert_weights", routing.expert_weights));
  for_each_tensor(up_names, experts.up, check_input);
  for_each_tensor(down_names, experts.down, check_input);
  if (experts.up_bias) check_input(moe_argument("up_bias", *experts.up_bias));
  if (experts.down_bias) check_input(moe_argument("down_bias", *experts.down_bias));
  return operands;
}

void check_expert_ids(const MoeOperands& operands, Driver* driver, Stream stream) {
  const HostCopy copy(operands.expert_ids, driver, stream);
  const TensorView& view = copy.view();
  if (view.empty()) return;
  const reference::Matrix ids = reference::matrix_at(view, 0);
  const std::int64_t experts = operands.up.b.shape[0];
  for (std::int64_t token = 0; token < view.shape[0]; ++token) {
    for (std::int64_t choice = 0; choice < view.shape[1]; ++choice) {
      const std::byte* address = ids.address(token, choice);
      const std::int64_t id = view.dtype == DType::int64 ? reference::read_unaligned<std::int64_t>(address)
                                                         : reference::read_unaligned<std::int32_t>(address);
      if (id >= -1 && id < experts) continue;
      refuse("moe: `expert_ids[", token, ", ", choice, "]` is ", id, ", but there are ", experts,
             " experts, numbered from 0. Pass -1 for one that is to be skipped.");
    }
  }
}

}  // namespace tilery
