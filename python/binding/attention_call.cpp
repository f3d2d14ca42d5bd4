#include <cstddef>

#include "attention.h"

namespace tilery::python {
namespace {

constexpr Subject subject_of(std::string_view name) { return {"attention", name}; }

/// As opposed to a number, which may be one of NumPy's scalars.
bool is_meant_as_array(nb::handle value) {
  return !PyLong_Check(value.ptr()) && !PyFloat_Check(value.ptr()) && nb::hasattr(value, "__len__");
}

Array::Use use_of_cache(nb::handle new_k) { return new_k.is_none() ? Array::Use::read : Array::Use::write; }

}  // namespace

struct AttentionCall::Keywords {
  nb::handle causal = Py_False;
  nb::handle scale = Py_None;
  nb::handle mask = Py_None;
  nb::handle window = Py_None;
  nb::handle softcap = Py_None;
  nb::handle alibi_slopes = Py_None;
  nb::handle sinks = Py_None;
  nb::handle cu_seqlens_q = Py_None;
  nb::handle cu_seqlens_k = Py_None;
  nb::handle fast_accumulate = Py_False;
  nb::handle check = Py_False;
  nb::handle sm_limit = Py_None;
  nb::handle cache_seqlens = Py_None;
  nb::handle page_table = Py_None;
  nb::handle new_k = Py_None;
  nb::handle new_v = Py_None;
  nb::handle cu_seqlens_new = Py_None;
  nb::handle rotary_cos = Py_None;
  nb::handle rotary_sin = Py_None;
  nb::handle rotary_interleaved = Py_False;
  nb::handle q_scale = Py_None;
  nb::handle k_scale = Py_None;
  nb::handle v_scale = Py_None;
  nb::handle out_scale = Py_None;
  nb::handle batch_invariant = Py_False;
  nb::handle kernel = Py_None;

  explicit Keywords(const nb::tuple& values) {
    std::size_t at = 0;
    for_each([&](std::string_view /*name*/, nb::handle& value) {
      value = PyTuple_GetItem(values.ptr(), static_cast<Py_ssize_t>(at++));
      if (!value.is_valid()) throw nb::python_error();
    });
  }

  explicit Keywords(const nb::dict& keywords) {
    for (const auto keyword : keywords) {
      const std::string_view given = to_text(keyword.first, subject_of("a keyword"));
      bool known = false;
      for_each([&](std::string_view name, nb::handle& value) {
        if (name != given) return;
        value = keyword.second;
        known = true;
      });
      if (!known) throw nb::type_error(concat("attention() got an unexpected keyword argument '", given, "'").c_str());
    }
  }

  template <class Visit>
  void for_each(const Visit& visit) {
    visit("causal", causal);
    visit("scale", scale);
    visit("mask", mask);
    visit("window", window);
    visit("softcap", softcap);
    visit("alibi_slopes", alibi_slopes);
    visit("sinks", sinks);
    visit("cu_seqlens_q", cu_seqlens_q);
    visit("cu_seqlens_k", cu_seqlens_k);
    visit("fast_accumulate", fast_accumulate);
    visit("check", check);
    visit("sm_limit", sm_limit);
    visit("cache_seqlens", cache_seqlens);
    visit("page_table", page_table);
    visit("new_k", new_k);
    visit("new_v", new_v);
    visit("cu_seqlens_new", cu_seqlens_new);
    visit("rotary_cos", rotary_cos);
    visit("rotary_sin", rotary_sin);
    visit("rotary_interleaved", rotary_interleaved);
    visit("q_scale", q_scale);
    visit("k_scale", k_scale);
    visit("v_scale", v_scale);
    visit("out_scale", out_scale);
    visit("batch_invariant", batch_invariant);
    visit("kernel", kernel);
  }
};

AttentionCall::AttentionCall(nb::handle q, nb::handle k, nb::handle v, const nb::dict& keywords)
    : AttentionCall(q, k, v, Keywords(keywords)) {}

AttentionCall::AttentionCall(nb::handle q, nb::handle k, nb::handle v, const nb::tuple& values)
    : AttentionCall(q, k, v, Keywords(values)) {}

AttentionCall::AttentionCall(nb::handle q_object, nb::handle k_object, nb::handle v_object, const Keywords& keywords)
    : q(array_without_gradient(q_object, subject_of("q"))),
      k(array_without_gradient(k_object, subject_of("k"), use_of_cache(keywords.new_k))),
      v(array_without_gradient(v_object, subject_of("v"), use_of_cache(keywords.new_k))) {
  options.causal = to_causal(keywords.causal);
  options.scale = to_optional_float(keywords.scale, subject_of("scale"));
  options.window = to_window(keywords.window);
  options.softcap = to_optional_float(keywords.softcap, subject_of("softcap"));
  options.mask = keep(keywords.mask, "mask");
  options.alibi_slopes = keep(keywords.alibi_slopes, "alibi_slopes");
  options.sinks = keep(keywords.sinks, "sinks");
  options.cu_seqlens_q = keep(keywords.cu_seqlens_q, "cu_seqlens_q");
  options.cu_seqlens_k = keep(keywords.cu_seqlens_k, "cu_seqlens_k");
  options.cache_seqlens = keep_lengths(keywords.cache_seqlens);
  options.page_table = keep(keywords.page_table, "page_table");
  options.new_k = keep(keywords.new_k, "new_k");
  options.new_v = keep(keywords.new_v, "new_v");
  options.cu_seqlens_new = keep(keywords.cu_seqlens_new, "cu_seqlens_new");
  options.rotary = keep_rotary(keywords);
  options.q_scale = keep_scale(keywords.q_scale, "q_scale");
  options.k_scale = keep_scale(keywords.k_scale, "k_scale");
  options.v_scale = keep_scale(keywords.v_scale, "v_scale");
  options.out_scale = keep_scale(keywords.out_scale, "out_scale");
  options.fast_accumulate = to_flag(keywords.fast_accumulate, subject_of("fast_accumulate"));
  options.check = to_flag(keywords.check, subject_of("check"));
  options.batch_invariant = to_flag(keywords.batch_invariant, subject_of("batch_invariant"));
  if (!keywords.sm_limit.is_none()) options.sm_limit = to_integer<int>(keywords.sm_limit, subject_of("sm_limit"));
  if (!keywords.kernel.is_none()) options.kernel = to_text(keywords.kernel, subject_of("kernel"));
}

void AttentionCall::admit_to(Queue& queue) const {
  queue.admit(k);
  queue.admit(v);
  for (const Array& array : others_) queue.admit(array);
}

std::optional<TensorView> AttentionCall::keep(nb::handle object, std::string_view name) {
  if (object.is_none()) return std::nullopt;
  return others_.emplace_back(array_without_gradient(object, subject_of(name))).view();
}

std::optional<CacheLengths> AttentionCall::keep_lengths(nb::handle object) {
  if (object.is_none()) return std::nullopt;
  if (is_meant_as_array(object)) return keep(object, "cache_seqlens");
  if (const std::optional<std::int64_t> length = as_integer<std::int64_t>(object)) return length;
  refuse_form(object, subject_of("cache_seqlens"), "an integer, or an int32 array with a length for each sequence");
}

std::optional<HeadScale> AttentionCall::keep_scale(nb::handle object, std::string_view name) {
  if (object.is_none()) return std::nullopt;
  if (is_meant_as_array(object)) return keep(object, name);
  return to_optional_float(object, subject_of(name));
}

std::optional<Rotary> AttentionCall::keep_rotary(const Keywords& keywords) {
  const std::optional<TensorView> cos = keep(keywords.rotary_cos, "rotary_cos");
  const std::optional<TensorView> sin = keep(keywords.rotary_sin, "rotary_sin");
  const bool interleaved = to_flag(keywords.rotary_interleaved, subject_of("rotary_interleaved"));
  if (cos && sin) return Rotary{*cos, *sin, interleaved};
  if (cos || sin) {
    refuse("attention: `rotary_", cos ? "cos" : "sin", "` is given without `rotary_", cos ? "sin" : "cos",
           "`. Pass both or neither.");
  }
  if (interleaved) {
    refuse("attention: `rotary_interleaved` is True, but there are no tables. Pass `rotary_cos` and `rotary_sin`, or ",
           "leave it unset.");
  }
  return std::nullopt;
}

}  // namespace tilery::python
