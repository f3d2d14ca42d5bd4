"""Corners that other libraries have got wrong, accuracy, layouts and kinds of arrays."""

import math
from contextlib import nullcontext

import ml_dtypes
import numpy as np
import pytest
import torch

import tilery as ty
from attending import assert_close, boundaries, expected, inputs, normal
from support import assert_same
from tilery import _core


def test_empty_sequences(device):
    call = inputs(None, 2, 8, device=device) | boundaries([0, 1, 0, 1], [0, 3, 0, 5], device)
    assert_close(ty.attention(**call), expected(**call))


@pytest.mark.parametrize("packed", [False, True])
def test_queries_without_keys_get_zero(device, packed):
    call = inputs(None if packed else 2, 5, 0, device=device) | (boundaries([2, 3], [0, 0], device) if packed else {})
    out, lse = ty.attention(**call, out=torch.full_like(call["q"], math.nan), return_lse=True)
    assert (out == 0).all()
    assert (lse == -math.inf).all()


@pytest.mark.parametrize("empty", [{"batch": 0}, {"seq_q": 0}, {"heads": 0}], ids=str)
def test_an_empty_result(device, empty):
    call = inputs(**empty, device=device)
    assert ty.attention(**call).shape == call["q"].shape


def test_a_row_that_a_mask_hides_is_zero(device):
    call = inputs(device=device, dtype=torch.float16)
    mask = torch.tensor([True, False, True, False, True], device=device)[:, None].repeat(1, 7)
    out, lse = ty.attention(**call, mask=mask, return_lse=True)
    assert (out[:, 1::2] == 0).all()
    assert (lse[..., 1::2] == -math.inf).all()
    assert_close(out, expected(**call, mask=mask))


def test_a_row_of_the_lowest_number_is_finite(device):
    call = inputs(device=device, dtype=torch.float16)
    mask = torch.zeros(5, 7, device=device)
    mask[2] = -3.4e38
    out = ty.attention(**call, mask=mask)
    mean = call["v"].float().mean(1).repeat_interleave(2, 1)
    torch.testing.assert_close(out[:, 2].float(), mean, rtol=0, atol=2e-3)


@pytest.mark.parametrize(
    ("causal", "seq_kv", "rows"),
    [
        (True, 5, [2.5, 3]),
        (True, 2, [0, 0, 0, 1, 1.5]),
        ("top_left", 5, [1, 1.5]),
        ("top_left", 2, [1, 1.5, 1.5, 1.5, 1.5]),
    ],
)
def test_the_causal_corner(device, causal, seq_kv, rows):
    q, k, v = inputs(1, len(rows), seq_kv, device=device).values()
    v[:] = torch.arange(1, seq_kv + 1)[:, None, None]
    out = ty.attention(torch.zeros_like(q), k, v, causal=causal)
    assert_same(out, torch.tensor(rows).to(out)[:, None, None].expand_as(out))


@pytest.mark.parametrize("causal", [False, True])
def test_nan_in_other_sequences_and_in_unused_slots_plays_no_part(device, causal):
    """Every other sequence is the unused rest of 128 slots."""
    lengths = [32, 96, 64, 64, 96, 32, 48, 80, 13, 115]
    call = inputs(None, 640, 640, 1, 1, device=device)
    unused = torch.tensor([False, True] * 5).repeat_interleave(torch.tensor(lengths)).to(device)[:, None, None]

    def with_filler(value):
        filled = {name: tensor.masked_fill(unused, value) for name, tensor in call.items()}
        return ty.attention(**filled, **boundaries(lengths, lengths, device), causal=causal).masked_fill(unused, 0)

    assert_same(with_filler(math.nan), with_filler(0))


def test_nan_beyond_a_view_plays_no_part(device):
    call = inputs(seq_q=13, seq_kv=13, dim=8, device=device)
    views = {name: torch.nn.functional.pad(x, (8, 8, 1, 1, 64, 64), value=math.nan) for name, x in call.items()}
    assert_same(ty.attention(**{name: x[:, 64:-64, 1:-1, 8:-8] for name, x in views.items()}), ty.attention(**call))


@pytest.mark.parametrize("deviation", [1, 4])
@pytest.mark.parametrize(("dtype", "dim"), [(torch.bfloat16, 128), (torch.float16, 64)], ids=str)
def test_the_error_is_at_most_twice_that_of_plain_pytorch(target, device, dtype, dim, deviation):
    """With 16 queries, the keys are cut."""
    for seq_q, seq_kv in [(64, 4096), (16, 4096)] if target == "cuda" else [(64, 400)]:
        call = inputs(1, seq_q, seq_kv, 2, 2, dim, device=device, dtype=dtype)
        call["q"] *= deviation
        q, k, v = (x.transpose(1, 2) for x in call.values())
        exact = expected(**call).out
        plain = ((q @ k.mT / math.sqrt(dim)).softmax(-1) @ v).transpose(1, 2) - exact
        ours = ty.attention(**call) - exact
        assert ours.abs().max() <= 2 * plain.abs().max()
        assert ours.norm() <= 2 * plain.norm()


def test_a_sink_of_infinity_takes_all_the_weight(device):
    call = inputs(seq_q=9, device=device) | {"sinks": torch.full((4,), math.inf, device=device)}
    out, lse = ty.attention(**call, causal=True, return_lse=True)
    assert (out == 0).all()
    assert (lse == math.inf).all()


def test_fast_accumulate_does_not_stall_on_a_long_row(device):
    """With fewer queries, the keys would be cut into shorter sums."""
    ones = torch.ones(1, 131072, 1, 16, dtype=torch.float16, device=device)
    assert (ty.attention(torch.zeros_like(ones[:, :17]), ones, ones, fast_accumulate=True) == 1).all()


def test_the_error_of_the_longest_fp16_sums(target, device):
    """The roundings of equal values do not cancel. Other tests compile this form's kernel."""
    q, k, v = inputs(1, 17, 2048, 4, 4, 40, 20, device=device, dtype=torch.float16).values()
    v[:] = torch.linspace(1, 2, 80).view(4, 20)
    form = {"softcap": 3, "alibi_slopes": torch.zeros(4, device=device)}
    out = ty.attention(torch.zeros_like(q), k, v, **form, fast_accumulate=True)
    error = (out.double() / v[:, :1] - 1).abs().max()
    assert error == 0 if target == "cpu" else 0.005 < error < 0.016


@pytest.mark.parametrize("options", [{}, {"causal": True}, {"window": (70, 9)}], ids=str)
@pytest.mark.parametrize("decodes", [0, 50])
def test_a_sequence_has_the_same_bits_alone_and_packed(target, device, options, decodes):
    """The keys of the second are cut."""
    on_gpu = target == "cuda"
    queries, keys = ([777, 1, 2049, 130], [777, 3000, 2049, 65]) if on_gpu else ([130, 1, 270], [601, 1400, 65])
    queries, keys = queries + [1] * decodes, keys + [70] * decodes
    for dim in (64, 128) if on_gpu else (16,):
        call = inputs(None, sum(queries), sum(keys), 4 if on_gpu else 2, dim=dim, device=device)
        packed = ty.attention(**call, **boundaries(queries, keys, device), **options).split(queries)
        alone = zip(call["q"].split(queries), call["k"].split(keys), call["v"].split(keys), strict=True)
        for out, (q, k, v) in zip(packed, alone, strict=True):
            assert_same(out, ty.attention(q[None], k[None], v[None], **options)[0])


@pytest.mark.parametrize("shares_k", [False, True], ids=["v", "k as v"])
def test_a_decode_has_the_same_bits_alone_in_a_batch_and_packed_among_short_ones(device, shares_k):
    q, k, v = inputs(3, 1, 1100, 2, 1, 16, device=device).values()
    v = k if shares_k else v
    batch = ty.attention(q, k, v, return_lse=True)
    for at in range(3):
        alone = ty.attention(q[at, None], k[at, None], v[at, None], return_lse=True)
        assert_same([x[0] for x in alone], [x[at] for x in batch])
    spaced = boundaries([0, 0, 1] * 3, [0, 0, 1100] * 3, device)
    assert_same(ty.attention(*(x.flatten(0, 1) for x in (q, k, v)), **spaced), batch[0][:, 0])


def far_apart(tensor, axis):
    """A copy whose last index along the axis is 2^32 elements from its first. Untouched pages cost the host nothing."""
    strides = list(tensor.stride())
    strides[axis] = 2**32 // (tensor.shape[axis] - 1)
    return tensor.new_empty(2**32 + 2**20).as_strided(tensor.shape, strides).copy_(tensor)


@pytest.mark.parametrize("name", ["q", "k", "v", "out"])
@pytest.mark.parametrize(
    ("batch", "axis"), [(2, 0), (2, 1), (2, 2), (None, 0)], ids=["batches", "tokens", "heads", "packed tokens"]
)
def test_offsets_past_32_bits(device, batch, axis, name):
    call = inputs(batch, 65, 65, 2, 2, device=device) | ({} if batch else boundaries([64, 1], [32, 33], device))
    near = ty.attention(**call)
    call["out"] = torch.full_like(near, math.nan)
    assert_same(ty.attention(**call | {name: far_apart(call[name], axis)}), near)


@pytest.mark.parametrize("axis", [0, 1, 2], ids=["batches", "heads", "queries"])
def test_offsets_past_32_bits_in_a_mask(device, axis):
    call, mask = inputs(heads=2, device=device, dtype=torch.float16), (torch.rand(2, 2, 5, 7) < 0.6).to(device)
    assert_same(ty.attention(**call, mask=far_apart(mask, axis)), ty.attention(**call, mask=mask))


LAYOUTS = {
    "heads first": lambda device: [normal(2, 4, 9, 16, device=device).transpose(1, 2) for _ in "qkv"],
    "thirds of a fused QKV": lambda device: normal(2, 9, 3, 4, 16, device=device).unbind(2),
    "ranges of its heads": lambda device: normal(2, 9, 8, 16, device=device).split([4, 2, 2], 2),
    "tokens first": lambda device: [normal(9, 2, 4, 16, device=device).transpose(0, 1) for _ in "qkv"],
    "one for the whole batch": lambda device: [normal(1, 9, 4, 16, device=device).expand(2, -1, -1, -1) for _ in "qkv"],
    "every other element": lambda device: [normal(2, 9, 4, 32, device=device)[..., ::2] for _ in "qkv"],
    "an odd address": lambda device: [normal(2, 9, 4, 24, device=device)[..., 1:17] for _ in "qkv"],
}
COPIED = ("every other element", "an odd address")


@pytest.mark.parametrize("layout", LAYOUTS)
def test_strides_change_no_bit_and_few_need_a_copy(target, device, layout):
    q, k, v = LAYOUTS[layout](device)
    out = ty.attention(q, k, v, causal=True)
    assert_same(out, ty.attention(q.contiguous(), k.contiguous(), v.contiguous(), causal=True))
    if target != "cpu":
        assert ("repacked" in _core.describe_attention(q, k, v, out, causal=True)) == (layout in COPIED)


def test_the_result_lies_as_q_does(device):
    assert ty.attention(*LAYOUTS["heads first"](device)).transpose(1, 2).is_contiguous()
    assert ty.attention(*LAYOUTS["thirds of a fused QKV"](device)).is_contiguous()


def test_out_is_returned_and_nothing_around_it_is_written(device):
    call, room = inputs(device=device), torch.full((2, 7, 4, 32), math.nan, dtype=torch.bfloat16, device=device)
    out = room[:, 1:6, :, 8:24]
    assert ty.attention(**call, out=out) is out
    assert_close(out, expected(**call))
    assert room.isnan().sum() == room.numel() - out.numel()


@pytest.mark.parametrize("emulated", [False, True])
@pytest.mark.parametrize(("dtype", "own"), [(torch.float16, np.float16), (torch.bfloat16, ml_dtypes.bfloat16)], ids=str)
def test_numpy_arrays_that_run_backwards(emulated, dtype, own):
    call = inputs(dtype=dtype)
    arrays = [tensor.flip(1).float().numpy().astype(own)[:, ::-1] for tensor in call.values()]
    with ty.emulate("sm_90a") if emulated else nullcontext():
        (out, lse), (same_out, same_lse) = ty.attention(*arrays, return_lse=True), ty.attention(**call, return_lse=True)
    assert (type(out), out.dtype, type(lse)) == (np.ndarray, own, np.ndarray)
    np.testing.assert_array_equal(out.astype(np.float32), same_out.float())
    np.testing.assert_array_equal(lse, same_lse)


def test_the_cpu_takes_fp64():
    call = inputs(dtype=torch.float64)
    torch.testing.assert_close(ty.attention(**call), expected(**call).out, rtol=1e-12, atol=1e-12)
