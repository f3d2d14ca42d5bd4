import math

import pytest
import torch

import tilery as ty
from attending import assert_close, boundaries, expected, inputs, normal
from grouped import int32

PACKED = inputs(None) | boundaries([2, 3], [3, 4])

REFUSALS = [
    (inputs(kv_heads=3), "has 4 heads, which must be a multiple of the 3.* Pick counts that divide"),
    ({"k": normal(2, 7, 2, 8)}, "different head sizes"),
    ({"v": normal(2, 6, 2, 16)}, "must have the same tokens and heads"),
    ({"k": normal(1, 7, 2, 16)}, "different batch sizes"),
    ({"v": normal(2, 7, 2, 16, dtype=torch.float16)}, "different types"),
    ({"q": normal(5, 4, 16)}, r"`q`.* must be \[batch, seq, heads, dim\]"),
    ({"mask": torch.ones(7, 5, dtype=torch.bool)}, r"`mask`.* does not broadcast to .*\[2, 4, 5, 7\]"),
    ({"mask": torch.ones(5, 7, dtype=torch.int32)}, "`mask`.* must be bool"),
    ({"dropout": 0.1}, "`dropout`.* there is no dropout"),
    ({"causal": "upper"}, "`causal`"),
    ({"causal": 1}, "`causal`"),
    ({"window": 4}, "`window`"),
    ({"window": (-2, 0)}, "the left side of `window` is -2"),
    ({"scale": math.nan}, "`scale` is nan"),
    ({"scale": 1e60}, "`scale`.* range of fp32"),
    ({"softcap": -1}, "`softcap` is -1"),
    ({"alibi_slopes": torch.ones(2)}, "`alibi_slopes`.* a slope for each head"),
    ({"sinks": torch.ones(2)}, "`sinks`.* a score for each head"),
    ({"return_lse": "no"}, "`return_lse`"),
    ({"sm_limit": 0}, "`sm_limit`"),
    ({"out": normal(2, 4, 5, 16)}, r"`out`.* must be bf16 \[2, 5, 4, 16\]"),
    (PACKED | {"cu_seqlens_k": None}, "`cu_seqlens_q` is given without `cu_seqlens_k`"),
    (PACKED | {"cu_seqlens_k": torch.tensor([0, 3, 7])}, "`cu_seqlens_k`.* must be int32"),
    (PACKED | {"cu_seqlens_k": int32([0, 7])}, "differ in length"),
    (PACKED | {"mask": torch.ones(5, 7)}, "packed sequences take no mask"),
]


@pytest.mark.parametrize(("change", "message"), REFUSALS, ids=[message for _, message in REFUSALS])
def test_refusals_name_the_argument_and_write_nothing(device, change, message):
    call = {name: x.to(device) if torch.is_tensor(x) else x for name, x in (inputs() | change).items()}
    out = call.setdefault("out", torch.empty_like(call["q"])).fill_(7)
    with pytest.raises(ty.InvalidArgument, match=f"^attention: .*{message}"):
        ty.attention(**call)
    assert (out == 7).all()


@pytest.mark.parametrize("name", ["q", "k", "v", "sinks"])
def test_a_gradient_is_refused_unless_none_is_recorded(device, name):
    call = inputs(device=device) | {"sinks": normal(4, device=device)}
    call[name].requires_grad_()
    with pytest.raises(ty.InvalidArgument, match=f"`{name}` requires a gradient, but there is no backward pass"):
        ty.attention(**call)
    with torch.no_grad():
        assert_close(ty.attention(**call), expected(**call))


def test_the_result_may_not_overlap_an_input(device):
    call = inputs(device=device)
    with pytest.raises(ty.InvalidArgument, match=r"`out`.*`q`"):
        ty.attention(**call, out=call["q"])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"dtype": torch.float32}, "must be bf16 or fp16"),
        ({"dim": 577}, "at most 576"),
        ({"v_dim": 513}, "at most 512"),
    ],
)
def test_what_only_the_cpu_takes(target, device, change, message):
    call = inputs(**change, device=device)
    if target == "cpu":
        assert_close(ty.attention(**call), expected(**call))
        return
    with pytest.raises(ty.InvalidArgument, match=message):
        ty.attention(**call)


@pytest.mark.parametrize(("name", "size"), [("mask", 7), ("sinks", 4)])
def test_only_the_cpu_takes_an_fp64_mask_or_sinks(target, device, name, size):
    call = inputs(device=device) | {name: normal(size, device=device, dtype=torch.float64)}
    if target == "cpu":
        assert_close(ty.attention(**call), expected(**call))
        return
    place = "meant for a GPU" if target == "cuda" else "on cpu with an emulated GPU"
    with pytest.raises(ty.InvalidArgument, match=f"`{name}`.* is {place}, where it must be bf16"):
        ty.attention(**call)


BAD_BOUNDARIES = [
    ([-5, 3, 9], [0, 3, 9], r"\[0\]` is -5, but must not be negative"),
    ([0, 6, 2, 9], [0, 6, 6, 9], r"\[2\]` is 2, but must not be less than the 6"),
    ([0, 4, 2**31 - 1], [0, 4, 9], r"\[2\]` is 2147483647, but `.` has only 9 tokens"),
    ([0, 500, -(2**31), 9], [0, 9, 9, 9], r"\[1\]` is 500"),
]


@pytest.mark.parametrize("side", ["cu_seqlens_q", "cu_seqlens_k"])
@pytest.mark.parametrize(("bad", "clamped", "message"), BAD_BOUNDARIES)
def test_bad_boundaries_are_refused_or_clamped(target, device, side, bad, clamped, message):
    """The emulator also faults on any access outside the tensors."""
    good = inputs(None, 9, 9, device=device) | dict.fromkeys(["cu_seqlens_q", "cu_seqlens_k"], int32(clamped, device))
    call = good | {side: int32(bad, device)}
    with pytest.raises(ty.InvalidArgument, match=side + message):
        ty.attention(**call, check=target != "cpu")
    if target != "cpu":
        room = torch.full((600, 4, 16), math.nan, dtype=torch.bfloat16, device=device)
        out = ty.attention(**call, out=room[32:41])
        assert_close(out, expected(**good))
        assert room.isnan().sum() == room.numel() - out.numel()


def test_a_query_in_no_sequence_gets_zero(device):
    call = inputs(None, 9, 9, device=device) | dict.fromkeys(["cu_seqlens_q", "cu_seqlens_k"], int32([2, 6], device))
    out = ty.attention(**call, out=torch.full_like(call["q"], math.nan))
    assert_close(out[2:6], expected(**call))
    assert (torch.cat([out[:2], out[6:]]) == 0).all()
