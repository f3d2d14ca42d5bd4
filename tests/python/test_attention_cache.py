"""Contiguous and paged caches, new tokens, rotary embedding and latent attention."""

import math
from typing import NamedTuple

import numpy as np
import pytest
import torch
from hypothesis import given, seed, settings
from hypothesis import strategies as st

import tilery as ty
from attending import assert_close, boundaries, expected, inputs, normal
from caching import BF16, E4M3, E5M2, FP16, INT8, assert_served, cached, check_call, served, starts, tables
from grouped import int32
from support import assert_same


class Form(NamedTuple):
    """What is compiled into a kernel."""

    dtype: torch.dtype = BF16
    cache_dtype: torch.dtype | None = None
    dim: int = 16
    v_dim: int | None = None
    latent: bool = False
    bends_scores: bool = False  # By a cap and ALiBi.

    def __str__(self):
        return "-".join(str(value).removeprefix("torch.") for value in self if value)


def draw_call(draw, form, device, longest, prompts):
    torch.manual_seed(draw(st.integers(0, 2**16)))
    length = st.integers(0, longest).map(lambda less: longest - less) | st.integers(0, 70)
    count = st.integers(1, 5) | st.sampled_from([0, *prompts])
    lengths = draw(st.lists(length, min_size=1, max_size=3))
    batch, kv_heads = len(lengths), draw(st.integers(1, 2))
    heads = kv_heads * draw(st.sampled_from([3, 1, 8]))
    counts = st.lists(count, min_size=batch, max_size=batch) if draw(st.booleans()) else count
    seq_q = draw(counts)
    sizes = {"new": draw(st.just(seq_q) | st.none() | counts), "heads": heads, "kv_heads": kv_heads}
    types = form._asdict() | {"new_dtype": draw(st.sampled_from([None, form.cache_dtype]))}
    del types["bends_scores"]
    page_size = draw(st.sampled_from([16, None, 1, 5, 64, 100, 256]))
    call = cached(lengths, seq_q, **sizes, **types, page_size=page_size, device=device)
    if "new_k" in call and call["new_k"].itemsize == call["q"].itemsize == 2 and draw(st.booleans()):
        pairs = draw(st.sampled_from([form.dim // 2, 3]))
        call |= tables(longest + 140, pairs, device, draw(st.sampled_from([BF16, FP16, torch.float32])))
        call["rotary_interleaved"] = draw(st.booleans())
    side = st.integers(0, longest // 2) | st.none()
    call["causal"] = draw(st.sampled_from([True, False, "top_left"]))
    call["window"] = draw(st.none() | st.tuples(side, side))
    call["batch_invariant"] = draw(st.booleans())
    if form.bends_scores:
        call |= {"softcap": 3.0, "alibi_slopes": torch.rand(batch, heads).to(device) / 16}
    if draw(st.booleans()):
        call["sinks"] = 2 + normal(heads, device=device)
    return call


def check_form(form, device, examples, longest, prompts=(17, 70)):
    @seed(str(form))
    @settings(max_examples=examples)
    @given(st.data())
    def check(data):
        call = draw_call(data.draw, form, device, longest, prompts)
        check_call(call, 2**-10 * call.get("softcap", 0))  # A GPU's tanh has 11 bits.

    check()


def test_any_combination(device):
    check_form(Form(), device, *((100, 3000) if device == "cuda" else (20, 400)))


def test_any_combination_of_few_queries_and_an_fp8_cache(device):
    """Prompts would need more kernels."""
    check_form(Form(cache_dtype=E4M3), device, *((100, 3000) if device == "cuda" else (15, 400)), prompts=())


MORE_FORMS = [
    Form(FP16, dim=128, bends_scores=True),
    Form(dim=192, v_dim=128),
    Form(dim=256),
    Form(cache_dtype=E4M3, dim=128),
    Form(FP16, dim=40, v_dim=20),
    Form(dim=576, v_dim=512, latent=True),
    Form(cache_dtype=E4M3, dim=576, v_dim=512, latent=True),
    Form(FP16, E5M2, dim=64),
    Form(BF16, INT8, dim=128, bends_scores=True),
    Form(E4M3, dim=128),
    Form(E5M2, E4M3, dim=96, bends_scores=True),
    Form(INT8, dim=128),
]


@pytest.mark.parametrize("place", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("form", MORE_FORMS, ids=str)
def test_more_forms_than_the_emulator_has_time_to_compile(place, form):
    check_form(form, place, *((5, 70) if place == "cpu" else (25, 1500)))


@pytest.mark.parametrize(
    ("lengths", "spare", "page_size"), [([32, 64, 96, 48], 32, None), ([13], 0, 4)], ids=["contiguous", "paged"]
)
def test_nan_in_unused_slots_plays_no_part(device, lengths, spare, page_size):
    call = cached(lengths, spare=spare, page_size=page_size, device=device)
    assert call["v"].isnan().any()
    assert_same(check_call(call), ty.attention(**call | {name: call[name].nan_to_num(0) for name in "kv"}))


@pytest.mark.parametrize("length", [0, 21, np.int32(21)], ids=repr)
def test_one_length_for_all(device, length):
    check_call(cached([int(length)] * 2, 2, new=2, device=device) | {"cache_seqlens": length, "causal": True})


def test_a_table_alone_is_full(device):
    call = cached([32, 32], spare=0, page_size=16, device=device)
    del call["cache_seqlens"]
    check_call(call | {"page_table": call["page_table"][:, :2]})


def test_boundaries_may_give_the_lengths_of_paged_keys(device):
    call = cached([70, 0, 9], [5, 2, 9], page_size=16, device=device)
    del call["cache_seqlens"]
    check_call(call | {"cu_seqlens_k": starts([70, 0, 9], device), "causal": True})


def test_lengths_may_shorten_packed_keys(device):
    call = inputs(None, 7, 100, device=device) | boundaries([3, 4], [80, 20], device)
    call["v"][66:80] = math.nan
    check_call(call | {"cache_seqlens": int32([66, 20], device), "causal": True})


def test_sequences_may_share_pages(device):
    call = cached([40, 37], new=1, page_size=16, device=device)
    call["page_table"][1, :2] = call["page_table"][0, :2]
    check_call(call)


def test_pages_before_the_window_may_be_freed(device):
    call = cached([200, 90], 3, page_size=16, device=device) | {"window": (36, 0)}
    right = served(**call).answer
    for row, freed in zip(call["page_table"], [10, 3], strict=True):
        call["v"][row[:freed]] = math.nan
        row[:freed] = -1
    assert_close(ty.attention(**call, check=True).cpu(), right)


def test_a_mask_spans_the_capacity(device):
    call = cached([70, 9], 3, page_size=16, dtype=FP16, device=device)
    capacity = 16 * call["page_table"].shape[1]
    check_call(call | {"mask": (torch.rand(2, 4, 3, capacity) < 0.6).to(device)})


@pytest.mark.parametrize("page_size", [None, 16], ids=["contiguous", "paged"])
def test_appending_needs_no_queries(device, page_size):
    call = cached([15, 0], 0, new=20, page_size=page_size, device=device) | tables(35, 8, device)
    assert check_call(call).shape == (2, 0, 4, 16)


def test_appending_changes_only_the_caches(device):
    call = cached([15, 3], 2, new=2, page_size=16, device=device) | tables(17, 8, device)
    before = {name: (x.clone(), x._version) for name, x in call.items()}
    ty.attention(**call, causal=True)
    for name, (copy, version) in before.items():
        assert (call[name]._version > version) == (name in ("k", "v"))
        if name not in ("k", "v"):
            assert_same(call[name], copy)


@pytest.mark.parametrize("axis", [0, 1, 2, 3], ids=["halves", "pages", "slots", "heads"])
def test_k_and_v_may_be_slices_of_one_tensor(device, axis):
    call = cached([40, 15], 2, new=2, page_size=16, device=device)
    call["k"], call["v"] = torch.stack([call["k"], call["v"]], axis).unbind(axis)
    check_call(call)


def test_pages_may_have_their_heads_first(device):
    call = cached([40, 15], 2, new=2, page_size=16, device=device)
    check_call(call | {name: call[name].transpose(1, 2).contiguous().transpose(1, 2) for name in "kv"})


def test_a_page_past_32_bits(device):
    """Untouched memory costs the host nothing."""
    call = cached([31], new=1, spare=0, page_size=16, device=device)
    pages = 2**32 // call["k"][0].numel() + 1
    both = call["k"].new_empty(pages // 2 + 1, 2, *call["k"].shape[1:])
    table = int32([[len(both) - 1, 0]], device)
    both[table[0]] = torch.stack([call[name][call["page_table"][0, :2]] for name in "kv"], 1)
    out = ty.attention(**call | {"k": both[:, 0], "v": both[:, 1], "page_table": table})
    assert_same(out, check_call(call))
    assert_same(both[0, :, 15], torch.cat([call["new_k"][0], call["new_v"][0]]))


def test_latent_attention(device):
    call = cached([300, 17], new=1, page_size=64, heads=16, kv_heads=1, dim=576, v_dim=512, latent=True, device=device)
    out = check_call(call)
    assert_same(ty.attention(**call, new_v=call["new_k"][..., :512]), out)


@pytest.mark.parametrize("left_out", ["k_scale", "v_scale"])
def test_one_scale_serves_a_latent_cache(left_out):
    call = cached([30, 17], new=2, v_dim=8, latent=True, cache_dtype=E4M3)
    right = served(**call)
    assert_served(call, right, ty.attention(**call | {left_out: None}))


def test_decoding_token_by_token_is_causal_attention(device):
    q, k, v = inputs(2, 6, 6, device=device).values()
    caches = [torch.full_like(k, math.nan) for _ in "kv"]
    steps = [
        ty.attention(q[:, [step]], *caches, new_k=k[:, [step]], new_v=v[:, [step]], cache_seqlens=step)
        for step in range(6)
    ]
    assert_close(torch.cat(steps, 1), expected(q, k, v, causal=True))


@pytest.mark.parametrize(("interleaved", "turned"), [(False, [-3, -4, 1, 2, 5]), (True, [-2, 1, -4, 3, 5])])
def test_a_quarter_turn(device, interleaved, turned):
    call = cached([1], new=1, device=device) | {"rotary_interleaved": interleaved}
    call["new_k"][:] = torch.arange(1, 17)
    cos, sin = torch.tensor([[[1.0, 1], [0, 0]], [[0, 0], [1, 1]]], device=device)
    ty.attention(**call, rotary_cos=cos, rotary_sin=sin)
    assert call["k"][0, 1, 0, :5].tolist() == turned


def test_numpy_caches_are_written_in_place():
    call = cached([20, 3], new=1, page_size=16, dtype=FP16)
    right = served(**call)
    out = ty.attention(**{name: tensor.numpy() for name, tensor in call.items()})
    assert_served(call, right, torch.from_numpy(out))
