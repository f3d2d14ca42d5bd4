#include "ops/attention_cache.h"

#include <algorithm>

#include "ops/attention_arguments.h"

namespace tilery {
namespace {

using namespace attention_arguments;

void set_pages(AttentionOperands& operands, const Argument& table) {
  check_int32(table);
  if (table.view.rank() != 2 || table.view.shape[0] != operands.sequences()) {
    refuse("attention: ", table, " must be [batch, pages of a sequence], with a batch of ", operands.sequences(),
           ". Pass a row for each sequence.");
  }
  const Argument k = argument("k", operands.k);
  const std::int64_t page_size = k.view.shape[seq_axis];
  if (page_size == 0) refuse("attention: ", k, " has a page size of 0, but it must be at least 1.");
  if (k.view.shape[0] > max_attention_tokens)
    refuse("attention: ", k, " has more than ", max_attention_tokens, " pages. Use larger pages, or split the cache.");
  if (table.view.shape[1] > max_attention_tokens / page_size) {
    refuse("attention: ", table, " with pages of ", page_size, " gives a sequence room for more than ",
           max_attention_tokens, " tokens, which is the most that is supported. Pass fewer of its columns.");
  }
  operands.page_table = table.view;
}

/// `new_v` is left out if `new_k` fills both.
void set_new_values(AttentionOperands& operands, const Argument& new_k, const AttentionOptions& options) {
  const bool is_latent = operands.is_latent();
  if (!options.new_v) {
    if (is_latent) return;
    refuse("attention: `new_k` is given without `new_v`. Pass both, unless `v` is the first columns of `k`.");
  }
  const Argument new_v = argument("new_v", *options.new_v);
  Dims shape = new_k.view.shape;
  shape[dim_axis] = operands.v.shape[dim_axis];
  check_type_and_shape(new_v, new_k.view.dtype, shape);
  if (!is_latent) {
    operands.new_v = batched(new_v.view, operands.cu_seqlens_q.has_value());
    return;
  }
  if (operands.k.empty() || new_v.view.empty()) return;
  if (!is_first_columns(new_v.view, new_k.view)) {
    refuse("attention: `v` is the first columns of `k`, but ", new_v, " is not those of ", new_k,
           ", so both would be written to one place. Leave `new_v` unset.");
  }
  if (options.rotary) {
    refuse(
        "attention: `rotary_cos` is given with `new_v`, but `v` is the first columns of `k`, so the values would be ",
        "turned with the keys. Rotate `q` and `new_k` before the call or, if that is meant, leave `new_v` unset.");
  }
}

void set_new_boundaries(AttentionOperands& operands, const Argument& new_k, const std::optional<TensorView>& given) {
  if (!operands.cu_seqlens_q) {
    if (given) refuse("attention: `cu_seqlens_new` is given without `cu_seqlens_q`. Pack both, or neither.");
    return;
  }
  if (given) {
    check_int32(argument("cu_seqlens_new", *given));
    check_type_and_shape(argument("cu_seqlens_new", *given), DType::int32, operands.cu_seqlens_q->shape);
  } else if (new_k.view.shape[seq_axis] != operands.q.shape[seq_axis]) {
    refuse("attention: ", new_k, " must have the ", operands.q.shape[seq_axis],
           " tokens of `q`, since `cu_seqlens_q` divides both. Otherwise pass `cu_seqlens_new`.");
  }
  operands.cu_seqlens_new = given ? given : operands.cu_seqlens_q;
}

void set_new_tokens(AttentionOperands& operands, const AttentionOptions& options) {
  if (!options.cache_seqlens)
    refuse("attention: `new_k` is given without `cache_seqlens`. Pass those lengths, which say where it is written.");
  if (options.cu_seqlens_k) {
    refuse("attention: `new_k` is given with `cu_seqlens_k`, but only `cache_seqlens` may give the lengths of a cache ",
           "that grows. Leave `cu_seqlens_k` unset, and give `k` and `v` a batch axis or pages.");
  }
  const Argument new_k = argument("new_k", *options.new_k);
  const TensorView& k = operands.k;
  const bool is_packed = operands.cu_seqlens_q.has_value();
  check_view(new_k);
  if (new_k.view.dtype != k.dtype && (size_bytes(k.dtype) > 1 || new_k.view.dtype > fp16)) {
    refuse("attention: ", new_k, " must be ", k.dtype, ", as `k` is",
           size_bytes(k.dtype) > 1 ? "" : ", or bf16 or fp16", ". Convert it.");
  }
  const Dims& shape = new_k.view.shape;
  if (is_packed && shape.size() == 4) {
    refuse("attention: ", new_k, " has a batch axis, but `cu_seqlens_q` is given, so new tokens must be packed as ",
           "[tokens, heads, dim] too. Flatten their first two axes, and pass their boundaries as `cu_seqlens_new`.");
  }
  if (shape.size() != (is_packed ? 3 : 4) || shape[head_axis] != k.shape[head_axis] ||
      shape[dim_axis] != k.shape[dim_axis] || (!is_packed && shape[0] != operands.sequences())) {
    refuse("attention: ", new_k, " must be [", is_packed ? "" : concat(operands.sequences(), ", "), "tokens, ",
           k.shape[head_axis], ", ", k.shape[dim_axis], "], with the heads of `k` and ",
           is_packed ? "packed as `q` is" : "the batch of `q`", ". Reshape it.");
  }
  if (shape[seq_axis] > max_attention_tokens)
    refuse("attention: ", new_k, " has more than ", max_attention_tokens, " tokens. Split the problem.");
  operands.new_k = batched(new_k.view, is_packed);
  set_new_values(operands, new_k, options);
  set_new_boundaries(operands, new_k, options.cu_seqlens_new);
}

void set_rotary(AttentionOperands& operands, const Rotary& rotary, bool queries_advance) {
  const Argument cos = argument("rotary_cos", rotary.cos);
  check_view(cos);
  if (cos.view.dtype > fp64) refuse("attention: ", cos, " must be bf16, fp16 or fp32. Convert it.");
  const std::int64_t dim = operands.q.shape[dim_axis];
  if (cos.view.rank() != 2 || cos.view.empty() || cos.view.shape[1] > dim / 2) {
    refuse("attention: ", cos, " must be [positions, pairs], with at least one of each and at most ", dim / 2,
           " pairs in a head of ", dim, ". Pass each angle once, and not once for each of its two columns.");
  }
  check_type_and_shape(argument("rotary_sin", rotary.sin), cos.view.dtype, cos.view.shape);
  for (const auto& [name, type] : {std::pair("q", operands.q.dtype), {"new_k", operands.new_k->dtype}}) {
    if (size_bytes(type) > 1) continue;
    refuse("attention: `rotary_cos` is given, but `", name, "` is ", type,
           ", and 8-bit codes are not rotated. Pass it in 16 bits, or rotate before you quantize.");
  }
  operands.rotary = {rotary.cos, rotary.sin, rotary.interleaved, queries_advance};
}

/// Here the host knows enough to refuse what a GPU would clamp. How many tokens a packed sequence has, it does not
/// know.
void set_common_length(AttentionOperands& operands, std::int64_t length) {
  if (length < 0) refuse("attention: `cache_seqlens` is ", length, ", but must not be negative. Pass 0 for no tokens.");
  const bool is_packed = operands.cu_seqlens_q.has_value();
  const std::int64_t added = operands.new_k && !is_packed ? operands.new_k->shape[seq_axis] : 0;
  if (operands.cu_seqlens_k && length > operands.capacity()) {
    refuse("attention: `cache_seqlens` is ", length, ", but no sequence of `cu_seqlens_k` can have more than ",
           operands.capacity(), " tokens. Lower it, since it may only shorten them.");
  }
  if (length > operands.capacity() - added) {
    refuse("attention: `cache_seqlens` is ", length, added > 0 ? concat(" and `new_k` adds ", added) : "",
           ", but a sequence has room for only ", operands.capacity(), " tokens. Pass a larger cache.");
  }
  operands.cached = length;
  if (operands.rotary && !is_packed)
    check_rotary_positions(*operands.rotary, "each sequence", length, added, operands.q.shape[seq_axis]);
}

}  // namespace

void check_rotary_positions(const RotaryOperand& rotary, std::string_view sequence, std::int64_t cached,
                            std::int64_t new_tokens, std::int64_t queries) {
  const std::int64_t count =
      std::max(new_tokens, rotary.queries_advance ? queries : std::min<std::int64_t>(queries, 1));
  if (count == 0 || cached + count <= rotary.cos.shape[0]) return;
  refuse("attention: ", sequence, " reaches position ", cached + count - 1, ", but ",
         argument("rotary_cos", rotary.cos), " has only ", rotary.cos.shape[0], " positions. Pass longer tables.");
}

void set_cache(AttentionOperands& operands, const AttentionOptions& options) {
  if (options.page_table) set_pages(operands, argument("page_table", *options.page_table));
  if (options.new_k) {
    set_new_tokens(operands, options);
  } else if (options.new_v || options.cu_seqlens_new || options.rotary) {
    const char* name = options.new_v ? "new_v" : options.rotary ? "rotary_cos" : "cu_seqlens_new";
    refuse("attention: `", name, "` is given without `new_k`. Pass the keys to append, or leave it unset.");
  }
  if (options.rotary)
    set_rotary(operands, *options.rotary,
               options.causal != Causal::none || options.window.left || options.window.right);
  if (!options.cache_seqlens) return;
  if (const auto* length = std::get_if<std::int64_t>(&*options.cache_seqlens)) {
    set_common_length(operands, *length);
    return;
  }
  const Argument lengths = argument("cache_seqlens", std::get<TensorView>(*options.cache_seqlens));
  check_int32(lengths);
  check_type_and_shape(lengths, DType::int32, {operands.sequences()});
  operands.cache_seqlens = lengths.view;
}

}  // namespace tilery
