"""Combinations of the options. What is compiled into a kernel is a Form, and Hypothesis draws the rest."""

import random
from typing import NamedTuple

import pytest
import torch
from hypothesis import given, seed, settings
from hypothesis import strategies as st

import tilery as ty
from attending import assert_close, boundaries, expected, inputs, normal

BF16, FP16, FP32 = torch.bfloat16, torch.float16, torch.float32


class Form(NamedTuple):
    dtype: torch.dtype
    dim: int
    v_dim: int
    caps: bool = False
    alibi: bool = False
    mask: torch.dtype | None = None
    dense_mask: bool = True  # Along the keys.
    scale_sign: int = 1
    fast_accumulate: bool = False

    def __str__(self):
        return "-".join(str(value).removeprefix("torch.") for value in self)


# Between them, these have every pair of the cap, ALiBi and a mask.
FEW_FORMS = [
    Form(BF16, 16, 16),
    Form(FP16, 16, 16, mask=torch.bool),
    Form(FP16, 40, 20, caps=True, alibi=True, fast_accumulate=True),
    Form(BF16, 7, 24, caps=True, alibi=True, mask=BF16, dense_mask=False, scale_sign=-1),
]


def random_form(number):
    pick = random.Random(number).choice
    dim, flag = pick([1, 24, 64, 72, 96, 128, 129, 192, 256, 320, 512, 576]), [False, True]
    sizes = dim, pick([min(dim, 512), 5, 128, 264])
    mask = pick([None, None, None, torch.bool, BF16, FP16, FP32])
    return Form(
        pick([BF16, FP16]), *sizes, pick(flag), pick(flag), mask, pick(flag), pick([1, 1, 1, -1, 0]), pick(flag)
    )


def draw_mask(draw, form, scores, device):
    shape = [size if draw(st.booleans()) else 1 for size in scores[:-1]] + [scores[-1]]
    shape = shape[draw(st.integers(0, 3)) :]
    shown = torch.rand(shape) < draw(st.sampled_from([0.7, 0.02]))
    mask = (shown if form.mask == torch.bool else torch.randn(shape).where(shown, -torch.inf)).to(device, form.mask)
    return mask if form.dense_mask else mask.repeat_interleave(2, -1)[..., ::2]


def draw_call(draw, form, device, longest):
    torch.manual_seed(draw(st.integers(0, 2**16)))
    # Hypothesis favours the first choice and small numbers, so those are made ones in which much can go wrong.
    short = st.integers(2 if form.mask else 0, 20)  # One key would make a mask dense.
    length = st.integers(0, longest - 21).map(lambda less: longest - less) | st.integers(60, longest) | short
    count, kv_heads = draw(st.integers(1, 3)), draw(st.integers(1, 2))
    heads = kv_heads * draw(st.integers(1, 2))
    rest = {"heads": heads, "kv_heads": kv_heads, "dim": form.dim, "v_dim": form.v_dim, "dtype": form.dtype}
    if form.mask is None and draw(st.booleans()):
        queries, keys = ([draw(length) for _ in range(count)] for _ in "qk")
        call = inputs(None, sum(queries), sum(keys), **rest, device=device) | boundaries(queries, keys, device)
    else:
        seq_q, seq_kv = draw(length), draw(length)
        call = inputs(count, seq_q, seq_kv, **rest, device=device)
        if form.mask:
            call["mask"] = draw_mask(draw, form, (count, heads, seq_q, seq_kv), device)
    for name in draw(st.sets(st.sampled_from("qkv"))):
        call[name] = call[name].transpose(-3, -2).contiguous().transpose(-3, -2)
    side = st.integers(0, longest // 2) | st.none()
    call["causal"] = draw(st.sampled_from([False, True, "top_left"]))
    call["window"] = draw(st.tuples(side, side) | st.none())
    if form.scale_sign != 1 or draw(st.booleans()):
        call["scale"] = form.scale_sign * draw(st.sampled_from([0.25, 2])) / form.dim**0.5
    if form.caps:
        call["softcap"] = draw(st.sampled_from([0.5, 3.0]))
    if form.alibi:
        call["alibi_slopes"] = torch.rand(draw(st.sampled_from([(heads,), (count, heads)]))).to(device) / 4
    if draw(st.booleans()):
        call["sinks"] = 2 + normal(heads, device=device, dtype=draw(st.sampled_from([BF16, FP16, FP32])))
    return call


def check_form(form, device, examples, longest):
    @seed(str(form))
    @settings(max_examples=examples)
    @given(st.data())
    def check(data):
        call = draw_call(data.draw, form, device, longest)
        answer = expected(**call)
        out, lse = ty.attention(**call, return_lse=True, fast_accumulate=form.fast_accumulate)
        of_scores = 2**-11 * call.get("softcap", 0)  # A GPU's tanh has 11 bits.
        steps = 2 + min(call["k"].shape[-3], longest) / 16
        of_sums = 2**-10 * steps if form.fast_accumulate and form.dtype == FP16 else 0
        assert_close(out, answer, 2 * of_scores + of_sums)
        torch.testing.assert_close(lse, answer.lse.float(), rtol=1e-5, atol=2e-4 + of_scores)

    check()


@pytest.mark.parametrize("form", FEW_FORMS, ids=str)
def test_any_combination(device, form):
    check_form(form, device, *((60, 600) if device == "cuda" else (25, 280)))


@pytest.mark.parametrize("place", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("form", [random_form(number) for number in range(24)], ids=str)
def test_more_forms_than_the_emulator_has_time_to_compile(place, form):
    check_form(form, place, *((5, 70) if place == "cpu" else (25, 600)))
