"""The stand-ins for FlashAttention 2 and 3."""

import inspect
import math
from functools import partial

import numpy as np
import pytest
import torch

import tilery as ty
from attending import assert_close, boundaries, expected, inputs
from caching import BF16, E4M3, FP16, assert_served, cached, served, starts, tables
from grouped import int32
from support import assert_same
from tilery import flash_attn as fa2
from tilery.flash_attn_3 import flash_attn_interface as fa3

BOTH = pytest.mark.parametrize("module", [fa2, fa3], ids=["2", "3"])
TABLE = {fa2: "block_table", fa3: "page_table"}

PACKED = "cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k"
OPTIONS_2 = """dropout_p=0.0, softmax_scale=None, causal=False, window_size=(-1, -1), softcap=0.0, alibi_slopes=None,
    deterministic=False, return_attn_probs=False"""
OPTIONS_3 = """softmax_scale=None, causal=False, qv=None, q_descale=None, k_descale=None, v_descale=None,
    window_size=(-1, -1), attention_chunk=0, softcap=0.0, num_splits=1, pack_gqa=None, deterministic=False, sm_margin=0,
    return_attn_probs=False"""
SIGNATURES = {
    fa2.flash_attn_func: f"q, k, v, {OPTIONS_2}",
    fa2.flash_attn_varlen_func: f"q, k, v, {PACKED}, {OPTIONS_2}, block_table=None",
    fa2.flash_attn_with_kvcache: """q, k_cache, v_cache, k=None, v=None, rotary_cos=None, rotary_sin=None,
        cache_seqlens=None, cache_batch_idx=None, cache_leftpad=None, block_table=None, softmax_scale=None,
        causal=False, window_size=(-1, -1), softcap=0.0, rotary_interleaved=True, alibi_slopes=None, num_splits=0,
        return_softmax_lse=False""",
    fa3.flash_attn_func: f"q, k, v, {OPTIONS_3}",
    fa3.flash_attn_varlen_func: f"q, k, v, {PACKED}, seqused_q=None, seqused_k=None, {OPTIONS_3}",
    fa3.flash_attn_with_kvcache: """q, k_cache, v_cache, k=None, v=None, qv=None, rotary_cos=None, rotary_sin=None,
        cache_seqlens=None, cache_batch_idx=None, cache_leftpad=None, page_table=None, cu_seqlens_q=None,
        cu_seqlens_k_new=None, max_seqlen_q=None, rotary_seqlens=None, q_descale=None, k_descale=None, v_descale=None,
        softmax_scale=None, causal=False, window_size=(-1, -1), attention_chunk=0, softcap=0.0, rotary_interleaved=True,
        scheduler_metadata=None, num_splits=0, pack_gqa=None, sm_margin=0, return_softmax_lse=False""",
}


def name_of(function):
    return f"{function.__module__.split('.')[1]}.{function.__name__}"


EACH_FUNCTION = pytest.mark.parametrize("function", SIGNATURES, ids=name_of)


def required_by(function, device="cpu"):
    if "varlen" in function.__name__:
        return (*inputs(None, device=device).values(), *boundaries([2, 3], [3, 4], device).values(), 3, 4)
    return tuple(inputs(device=device).values())


def pick(call, names):
    return [call[name] for name in names.split()]


@EACH_FUNCTION
def test_the_signature_is_the_original_one(function):
    parameters = inspect.signature(function).parameters.values()
    spelled = ", ".join(str(parameter.replace(annotation=parameter.empty)) for parameter in parameters)
    assert spelled == " ".join(SIGNATURES[function].split())


@EACH_FUNCTION
def test_the_defaults_are_plain_attention(device, function):
    arguments = required_by(function, device)
    assert_close(function(*arguments), expected(*arguments[:5]))


@pytest.mark.parametrize("place", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
class TestAllArgumentsByPosition:
    OPTIONS = (("scale", 0.4), ("causal", True), ("window", (3, None)), ("softcap", 2.0))
    OF_TANH = 2**-9

    def test_2(self, place):
        call = inputs(device=place) | {"alibi_slopes": torch.rand(4).to(place)}
        rest = 0.0, 0.4, True, (3, -1), 2.0, call["alibi_slopes"], True, True
        out, lse, probabilities = fa2.flash_attn_func(*pick(call, "q k v"), *rest)
        assert_served(call, served(**call, **dict(self.OPTIONS)), out, lse, self.OF_TANH)
        assert_same(probabilities, out.new_empty(0))

    def test_2_packed(self, place):
        call = cached([40, 9], [5, 9], page_size=16, device=place) | {"alibi_slopes": torch.rand(2, 4).to(place)}
        packed = call["cu_seqlens_q"], starts([40, 9], place), 9, 40
        rest = 0.0, 0.4, True, (3, -1), 2.0, call["alibi_slopes"], False, True, call["page_table"]
        out, lse, _ = fa2.flash_attn_varlen_func(*pick(call, "q k v"), *packed, *rest)
        assert_served(call, served(**call, **dict(self.OPTIONS)), out, lse, self.OF_TANH)

    def test_2_with_a_cache(self, place):
        call = cached([40, 9], 2, new=2, page_size=16, device=place) | tables(42, 4, place)
        call["alibi_slopes"] = torch.rand(4).to(place)
        right = served(**call, **dict(self.OPTIONS))
        first = pick(call, "q k v new_k new_v rotary_cos rotary_sin cache_seqlens")
        rest = None, None, call["page_table"], 0.4, True, (3, -1), 2.0, False, call["alibi_slopes"], 0, True
        out, lse = fa2.flash_attn_with_kvcache(*first, *rest)
        assert_served(call, right, out, lse, self.OF_TANH)

    def test_3(self, place):
        call = cached([7, 7], 5, spare=0, v_dim=32, dtype=E4M3, device=place)
        rest = 0.4, True, None, *pick(call, "q_scale k_scale v_scale"), (3, -1), 0, 2.0, 1, True, True, 8, True
        out, lse = fa3.flash_attn_func(*pick(call, "q k v"), *rest)
        assert out.dtype == BF16
        assert_served(call, served(**call, **dict(self.OPTIONS)), out, lse, self.OF_TANH)

    def test_3_packed(self, place):
        call = cached([20, 9], [5, 9], spare=0, dtype=E4M3, device=place) | {"cu_seqlens_k": starts([20, 20], place)}
        call |= {name: call[name].flatten(0, 1) for name in "kv"}
        first = *pick(call, "q k v cu_seqlens_q cu_seqlens_k"), 9, 20, None, call["cache_seqlens"]
        rest = 0.4, True, None, *pick(call, "q_scale k_scale v_scale"), (3, -1), 0, 2.0, 0, False, False, 8, True
        out, lse = fa3.flash_attn_varlen_func(*first, *rest)
        assert_served(call, served(**call, **dict(self.OPTIONS)), out, lse, self.OF_TANH)

    def test_3_with_a_cache(self, place):
        call = cached([40, 9], [1, 5], new=[2, 5], page_size=3, cache_dtype=E4M3, device=place) | tables(42, 4, place)
        right = served(**call, **dict(self.OPTIONS))
        first = *pick(call, "q k v new_k new_v"), None, *pick(call, "rotary_cos rotary_sin cache_seqlens"), None, None
        second = *pick(call, "page_table cu_seqlens_q cu_seqlens_new"), 5, None, None, *pick(call, "k_scale v_scale")
        rest = 0.4, True, (3, -1), 0, 2.0, False, None, 0, None, 8, True
        out, lse, *partial_results = fa3.flash_attn_with_kvcache(*first, *second, *rest)
        assert_served(call, right, out, lse, self.OF_TANH)
        assert partial_results == [None, None]


@EACH_FUNCTION
def test_the_log_sum_exp_of_a_row_without_keys(device, function):
    q, k, v, *packed = required_by(function, device)
    if packed:
        packed[1].zero_()
    else:
        k, v = k[:, :0], v[:, :0]
    flag = "return_softmax_lse" if "kvcache" in function.__name__ else "return_attn_probs"
    out, lse, *_ = function(q, k, v, *packed, **{flag: True})
    assert (out == 0).all()
    assert (lse == (math.inf if function.__module__ == fa2.__name__ else -math.inf)).all()


def test_a_log_sum_exp_of_nan_stays():
    q, k, v = inputs().values()
    assert fa2.flash_attn_func(q * math.nan, k, v, return_attn_probs=True)[1].isnan().all()


@BOTH
@pytest.mark.parametrize("rows", [None, [3, 1]], ids=["the first rows", "cache_batch_idx"])
def test_a_cache_may_have_more_rows_than_the_batch(device, module, rows):
    """Pairs are interleaved by default."""
    call = cached([20] * 4, new=1, device=device) | tables(21, 8, device)
    call |= {name: call[name][:2] for name in ("q", "new_k", "new_v", "cache_seqlens")}
    right = served(**call, page_table=int32(rows or [0, 1])[:, None], rotary_interleaved=True)
    keywords = {name: call[name] for name in ("rotary_cos", "rotary_sin", "cache_seqlens")}
    keywords["cache_batch_idx"] = rows and int32(rows, device)
    assert_served(call, right, module.flash_attn_with_kvcache(*pick(call, "q k v new_k new_v"), **keywords))


def test_packed_queries_without_lengths_see_the_whole_cache(device):
    call = cached([20, 20], [1, 4], spare=0, device=device)
    out = fa3.flash_attn_with_kvcache(*pick(call, "q k v"), cu_seqlens_q=call["cu_seqlens_q"], max_seqlen_q=4)
    assert_served(call, served(**call), out)


@BOTH
@pytest.mark.parametrize("rows", [(3, 4), (2, 3), (3, 2)], ids=str)
def test_caches_with_different_numbers_of_rows_are_refused(module, rows):
    call = cached([20] * 4)
    with pytest.raises(ty.InvalidArgument, match="different batch sizes"):
        module.flash_attn_with_kvcache(call["q"][:2], call["k"][: rows[0]], call["v"][: rows[1]], cache_seqlens=20)


def test_boundaries_of_new_tokens_play_no_part_without_them():
    call = cached([20, 9], [1, 4], page_size=16)
    keywords = {name: call[name] for name in ("cache_seqlens", "page_table", "cu_seqlens_q")}
    out = fa3.flash_attn_with_kvcache(*pick(call, "q k v"), **keywords, cu_seqlens_k_new=starts([20, 9], "cpu"))
    assert_served(call, served(**call), out)


def test_rotary_positions_must_be_the_lengths_only_if_there_are_tables():
    call, rotary = cached([20, 9], new=1), tables(21, 8, "cpu")
    lengths = call["cache_seqlens"]
    attend = partial(fa3.flash_attn_with_kvcache, *pick(call, "q k v new_k new_v"), cache_seqlens=lengths)
    assert_same(attend(rotary_seqlens=lengths - 1), attend())
    assert_same(attend(**rotary, rotary_seqlens=lengths), attend(**rotary))
    with pytest.raises(ty.InvalidArgument, match=r"^flash_attn_with_kvcache: `rotary_seqlens` "):
        attend(**rotary, rotary_seqlens=lengths - 1)


@EACH_FUNCTION
def test_the_window_may_be_a_tensor(function):
    arguments, sides = required_by(function), torch.tensor([1, -1])
    for given in (sides, sides.numpy(), tuple(sides)):
        assert_same(function(*arguments, window_size=given), function(*arguments, window_size=(1, -1)))
    for bad in (sides[0], sides[:1], sides.float()):
        with pytest.raises(ty.InvalidArgument, match="`window`"):
            function(*arguments, window_size=bad)


@EACH_FUNCTION
@pytest.mark.parametrize("value", [None, 0, 2, np.True_, torch.tensor(False)], ids=repr)
def test_any_truth_value_is_a_flag(function, value):
    parameters = inspect.signature(function).parameters
    flags = [name for name, each in parameters.items() if each.annotation in (bool, bool | None)]
    arguments = required_by(function)
    got, right = (function(*arguments, **dict.fromkeys(flags, each)) for each in (value, bool(value)))
    assert type(got) is type(right)
    assert_same(got[:2], right[:2])


@pytest.mark.parametrize(
    "function", [fa2.flash_attn_varlen_func, fa3.flash_attn_varlen_func, fa3.flash_attn_with_kvcache], ids=name_of
)
def test_a_greatest_length_must_be_one(function):
    names = list(inspect.signature(function).parameters)
    call = dict(zip(names, required_by(function), strict=False))
    for name in {"max_seqlen_q", "max_seqlen_k"}.intersection(names):
        for good in (None, np.int64(9), torch.tensor(9)):
            assert_same(function(**call | {name: good}), function(**call))
        for bad in ("x", -1, 2.5, torch.tensor(2.5), int32([1, 2])):
            with pytest.raises(ty.InvalidArgument, match=f"^{function.__name__}: `{name}` "):
                function(**call | {name: bad})


@EACH_FUNCTION
@pytest.mark.parametrize("bad", [None, [1, 2], torch.tensor(1.0), torch.ones(3)], ids=repr)
def test_what_is_no_such_tensor_is_refused(function, bad):
    arguments = required_by(function)
    for at in range(len(arguments[:5])):
        with pytest.raises(ty.InvalidArgument):
            function(*arguments[:at], bad, *arguments[at + 1 :])


def test_boundaries_in_a_list_are_refused():
    with pytest.raises(ty.InvalidArgument, match="`cu_seqlens_q` is of type list"):
        fa3.flash_attn_with_kvcache(*pick(cached([20, 9], [1, 4]), "q k v"), cu_seqlens_q=[0, 1, 5])


def test_only_pytorch_gets_the_log_sum_exp_of_2_and_nothing_is_written():
    call = cached([20, 9], new=1, dtype=FP16)
    arrays, before = [tensor.numpy() for tensor in pick(call, "q k v new_k new_v")], call["k"].clone()
    with pytest.raises(ty.InvalidArgument, match="`q` is of type ndarray, but with `return_softmax_lse`"):
        fa2.flash_attn_with_kvcache(*arrays, cache_seqlens=9, return_softmax_lse=True)
    assert_same(call["k"], before)
    with pytest.raises(ty.InvalidArgument, match="`q` is of type ndarray, but with `return_attn_probs`"):
        fa2.flash_attn_func(*arrays[:3], return_attn_probs=True)


@EACH_FUNCTION
def test_what_asks_for_batch_invariance(function, monkeypatch):
    monkeypatch.setitem(function.__globals__, "attention", lambda *_, batch_invariant, **__: batch_invariant)
    request = {"num_splits": 1} if "kvcache" in function.__name__ else {"deterministic": True}
    assert (function(*required_by(function)), function(*required_by(function), **request)) == (False, True)


@pytest.mark.parametrize("function", list(SIGNATURES)[3:], ids=name_of)
def test_a_margin_leaves_sms_free(function, monkeypatch):
    monkeypatch.setattr(fa3, "attention", lambda *_, sm_limit, **__: sm_limit)
    with ty.emulate("sm_90a", sms=6):
        assert [function(*required_by(function), sm_margin=margin) for margin in (0, 1, 5)] == [None, 5, 1]
        with pytest.raises(ty.InvalidArgument, match="`sm_margin` is 6, but must be less than the GPU's 6 SMs"):
            function(*required_by(function), sm_margin=6)


UNSUPPORTED = {
    "attention_chunk": 64,
    "cache_batch_idx": [0, 1],
    "cache_leftpad": int32([0, 1]),
    "causal": "top_left",
    "deterministic": torch.ones(2),
    "dropout_p": 0.1,
    "num_splits": 4,
    "pack_gqa": "yes",
    "qv": torch.zeros(2, 5, 4, 16),
    "scheduler_metadata": int32([0]),
    "seqused_q": int32([1, 1]),
    "sm_margin": -1,
}


@EACH_FUNCTION
def test_what_is_not_supported_is_named(function):
    names = UNSUPPORTED.keys() & inspect.signature(function).parameters
    assert names
    for name in names:
        with pytest.raises(ty.InvalidArgument, match=f"^{function.__name__}: `{name}` "):
            function(*required_by(function), **{name: UNSUPPORTED[name]})


@BOTH
def test_rows_and_pages_exclude_each_other(module):
    call = cached([20, 3], page_size=16, dtype=FP16)
    keywords = {TABLE[module]: call["page_table"], "cache_batch_idx": int32([1, 0])}
    with pytest.raises(ty.InvalidArgument, match=f"`cache_batch_idx` is given with `{TABLE[module]}`"):
        module.flash_attn_with_kvcache(*pick(call, "q k v"), **keywords)


@EACH_FUNCTION
def test_there_is_no_backward_pass(function):
    q, *rest = required_by(function)
    with pytest.raises(ty.InvalidArgument, match="`q` requires a gradient"):
        function(q.requires_grad_(), *rest)
