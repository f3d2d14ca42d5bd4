"""FP8 and int8 inputs, caches and results, and their scales."""

import math

import ml_dtypes
import numpy as np
import pytest
import torch

import tilery as ty
from attending import boundaries, uncut
from caching import BF16, E4M3, E5M2, FP16, INT8, SPREAD, cached, check_call, made_up, rounded, scales, served
from support import assert_same

ON_REAL_DEVICES = pytest.mark.parametrize("place", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])


def name_of(value):
    return str(value).removeprefix("torch.")


def dense(seq_q, seq_kv, dtype, cache_dtype=None, dim=16, device="cpu"):
    """Two sequences, with a scale for each head."""
    call = {"q": made_up(2, seq_q, 4, dim, dtype=dtype, device=device)}
    call |= {name: made_up(2, seq_kv, 2, dim, dtype=cache_dtype or dtype, device=device) for name in "kv"}
    return call | {f"{name}_scale": scales(x.shape[2], device=device) for name, x in call.items() if x.itemsize == 1}


@pytest.mark.parametrize(("dtype", "seq_q"), [(E4M3, 3), (E4M3, 130), (INT8, 130)], ids=name_of)
def test_8_bit_inputs_give_bf16(device, dtype, seq_q):
    assert check_call(dense(seq_q, 200, dtype, device=device) | {"causal": True}).dtype == BF16


@ON_REAL_DEVICES
@pytest.mark.parametrize("seq_q", [2, 150])
@pytest.mark.parametrize(
    ("dtype", "cache_dtype"),
    [(E4M3, E4M3), (E4M3, E5M2), (E5M2, E4M3), (E5M2, E5M2), (INT8, INT8), (FP16, E4M3), (FP16, E5M2), (FP16, INT8)],
    ids=name_of,
)
def test_every_pair_of_types_gives_fp16(place, dtype, cache_dtype, seq_q):
    call = dense(seq_q, 1000 if place == "cuda" else 40, dtype, cache_dtype, 128, place)
    assert check_call(call | {"out_dtype": "fp16"}).dtype == FP16


def test_packed_sequences_have_their_own_scales(device):
    call = {name: x.flatten(0, 1) if x.ndim == 4 else x for name, x in dense(110, 110, E4M3, device=device).items()}
    call |= boundaries([150, 0, 70], [140, 9, 71], device) | {f"{x}_scale": scales(3, 2, device=device) for x in "qkv"}
    check_call(call)


@pytest.mark.parametrize("shape", [None, (), (1,), (2,), (2, 1), (2, 2)], ids=str)
def test_the_shapes_of_a_scale(device, shape):
    forms = {f"{name}_scale": 0.04 if shape is None else scales(*shape, device=device) for name in "qkv"}
    check_call(dense(3, 70, E4M3, device=device) | forms)


def test_a_scale_is_one_by_default_and_may_be_zero(device):
    call = dense(3, 70, E4M3, device=device)
    check_call({name: call[name] for name in "qkv"} | {"scale": 0.25 / SPREAD**2})
    check_call(call | {"k_scale": 0.0})
    assert (ty.attention(**call | {"v_scale": np.float32(0)}) == 0).all()


def check_8_bit_result(call, out_dtype):
    """The scale of head 0 is so small that most of its results saturate."""
    answer = served(**call).answer
    out_scale = torch.tensor([1e-7, 0.004, 0.01, 0.02])
    out = ty.attention(**call, out_dtype=out_dtype, out_scale=out_scale.to(call["q"].device))
    assert out.dtype == out_dtype
    error = 2**-7 * answer.size
    least, most = (rounded((answer.out + side) / out_scale[:, None], out_dtype).float() for side in (-error, error))
    assert ((least <= out.cpu().float()) & (out.cpu().float() <= most)).all()


@pytest.mark.parametrize("dtype", [E4M3, INT8], ids=name_of)
def test_an_8_bit_result_is_divided_by_its_scale_and_saturates(device, dtype):
    check_8_bit_result(dense(130, 100, dtype, device=device), dtype)


@ON_REAL_DEVICES
@pytest.mark.parametrize("seq_q", [1, 130])
@pytest.mark.parametrize(("dtype", "out_dtype"), [(BF16, E4M3), (FP16, INT8), (E4M3, E5M2), (INT8, E4M3)], ids=name_of)
def test_any_queries_may_have_an_8_bit_result(place, dtype, out_dtype, seq_q):
    check_8_bit_result(dense(seq_q, 1000 if place == "cuda" else 40, dtype, dim=64, device=place), out_dtype)


def test_out_gives_the_type(device):
    call = dense(130, 100, INT8, device=device) | {"out_scale": 0.01}
    out = torch.empty_like(call["q"])
    assert ty.attention(**call, out=out) is out
    assert_same(out, ty.attention(**call, out_dtype="int8"))


def test_decoding_from_fp8_pages(target, device):
    """One CTA takes so many blocks that it fills each stage again."""
    check_call(cached([700, 30], new=1, page_size=16, dim=128, cache_dtype=E4M3, device=device) | uncut(target))


def test_new_tokens_saturate_in_an_8_bit_cache(device):
    call = cached([3, 20], new=1, cache_dtype=E4M3, device=device) | {"v_scale": 0.5}
    call["new_v"][0, 0, 0, :4] = torch.tensor([1e4, -math.inf, 8.5, 9.5])
    ty.attention(**call)
    assert call["v"][0, 3, 0, :4].tolist() == [448, -448, 16, 20]


@pytest.mark.parametrize(("seq_q", "is_cut"), [(1, True), (1, False), (65, False)], ids=["cut", "whole", "a prompt"])
def test_the_mean_of_many_fp8_ones_is_one(target, device, seq_q, is_cut):
    """Sums that stayed in FP8 tensor cores would stop growing, as would the fp16 ones that are allowed here."""
    keys, dim = (131072, 128) if target == "cuda" else (16384 if seq_q == 1 else 4096, 16)
    ones = torch.ones(1, keys, 1, dim, device=device).to(E4M3)
    zeros = torch.zeros(1, seq_q, 1, dim, device=device).to(E4M3)
    cache = {"cache_seqlens": keys} | ({} if is_cut else uncut(target)) if seq_q == 1 else {}
    out = ty.attention(zeros, ones, ones, fast_accumulate=True, **cache)
    assert (out == 1).all()


@ON_REAL_DEVICES
@pytest.mark.parametrize("dtype", [E4M3, INT8], ids=name_of)
def test_fp16_sums_of_the_greatest_codes_do_not_overflow(place, dtype):
    v = rounded(torch.full((1, 2048, 1, 64), 1e3), dtype).to(place)
    out = ty.attention(torch.zeros(1, 65, 1, 64, device=place).to(dtype), v, v, fast_accumulate=True)
    torch.testing.assert_close(out.float(), v[:, :65].float(), rtol=0.02, atol=0)


def test_numpy_arrays_of_fp8():
    call = dense(3, 20, E4M3)
    arrays = {
        name: x.float().numpy().astype(ml_dtypes.float8_e4m3fn if x.ndim == 4 else "f") for name, x in call.items()
    }
    out = ty.attention(**arrays, out_dtype=np.float16)
    np.testing.assert_array_equal(out, ty.attention(**call, out_dtype=FP16), strict=True)
