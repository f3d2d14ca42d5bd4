import math

import numpy as np
import pytest
import torch

import tilery as ty
from attending import assert_close, expected, inputs, normal
from support import assert_same


def parts(*shape, device="cpu", dtype=torch.bfloat16):
    """The four arguments, for results of this shape."""
    rows = (*shape[:-3], shape[-2], shape[-3])
    outs = [normal(*shape, device=device, dtype=dtype) for _ in "ab"]
    return [outs[0], 3 * torch.randn(rows).to(device), outs[1], 3 * torch.randn(rows).to(device)]


def merged(out_a, lse_a, out_b, lse_b):
    lses = torch.stack([lse_a, lse_b]).double()
    weights = lses.softmax(0).mT[..., None]
    return (weights[0] * out_a + weights[1] * out_b).to(out_a.dtype), lses.logsumexp(0).float()


def assert_merged(got, arguments):
    (out, lse), (right_out, right_lse) = got, merged(*arguments)
    torch.testing.assert_close(out, right_out, rtol=torch.finfo(out.dtype).eps, atol=1e-5)
    torch.testing.assert_close(lse, right_lse, rtol=1e-6, atol=1e-5)


def test_two_ranges_of_keys_make_the_whole(device):
    q, k, v = inputs(seq_q=5, seq_kv=30, device=device).values()
    prefix = ty.attention(q, k[:, :20], v[:, :20], return_lse=True)
    own = ty.attention(q, k[:, 20:], v[:, 20:], causal=True, return_lse=True)
    (out, lse), whole = ty.merge_attention(*prefix, *own), expected(q, k, v, causal=True)
    assert_close(out, whole, more=2**-8)  # The parts are rounded too.
    torch.testing.assert_close(lse, whole.lse.float(), rtol=0, atol=2e-4)


@pytest.mark.parametrize("shape", [(2, 5, 3, 128), (70, 2, 7), (0, 2, 8)], ids=str)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32], ids=str)
def test_shapes_and_types(device, dtype, shape):
    arguments = parts(*shape, device=device, dtype=dtype)
    assert_merged(ty.merge_attention(*arguments), arguments)


def test_any_strides_and_the_result_lies_as_the_first_part_does(device):
    out_a, lse_a, out_b, lse_b = parts(2, 5, 3, 32, device=device)
    heads_first = out_a[..., :16].transpose(1, 2).contiguous().transpose(1, 2)
    arguments = [heads_first, lse_a.mT.contiguous().mT, out_b[..., 1::2], lse_b[:1].expand_as(lse_b)]
    out, lse = ty.merge_attention(*arguments)
    assert_merged((out, lse), arguments)
    assert out.stride() == heads_first.stride()


@pytest.mark.parametrize(
    ("a", "b", "right"),
    [
        ((math.nan, -math.inf), (2, 5), (2, 5)),
        ((math.nan, -math.inf), (math.inf, -math.inf), (0, -math.inf)),
        ((0, math.inf), (2, 5), (0, math.inf)),
        ((1, math.nan), (2, 5), (math.nan, math.nan)),
        ((1, 3e38), (2, -3e38), (1, 3e38)),
        ((1, -1e4), (2, -1e4), (1.5, -1e4 + math.log(2))),
    ],
    ids=["no keys", "none in either", "an infinite sink", "NaN", "far apart", "far below 0"],
)
def test_corners_in_either_order(device, a, b, right):
    def part(value, lse):
        return torch.full((1, 1, 8), value, dtype=torch.bfloat16, device=device), torch.tensor([[lse * 1.0]]).to(device)

    for first, second in ((a, b), (b, a)):
        torch.testing.assert_close(ty.merge_attention(*part(*first), *part(*second)), part(*right), equal_nan=True)


@pytest.mark.parametrize("first", [0, 2], ids=["a", "b"])
def test_a_part_may_receive_the_merge(device, first):
    arguments = parts(2, 50, 3, 128, device=device)
    fresh, given = ty.merge_attention(*arguments), tuple(arguments[first : first + 2])
    versions = [tensor._version for tensor in given]
    got = ty.merge_attention(*arguments, out=given)
    assert all(x is y and x._version > version for x, y, version in zip(got, given, versions, strict=True))
    assert_same(got, fresh)


def test_out_may_be_only_the_result(device):
    arguments, room = parts(5, 3, 16, device=device), torch.full((7, 3, 32), math.nan).to(device, torch.bfloat16)
    out = room[1:6, :, 8:24]
    got = ty.merge_attention(*arguments, out=out)
    assert got[0] is out
    assert_merged(got, arguments)
    assert room.isnan().sum() == room.numel() - out.numel()


def test_out_may_be_a_list():
    arguments = parts(5, 3, 16)
    fresh = ty.merge_attention(*arguments)
    given = [torch.empty_like(tensor) for tensor in fresh]
    ty.merge_attention(*arguments, out=given)
    assert_same(tuple(given), fresh)
    with pytest.raises(ty.InvalidArgument, match="must be an array, or a pair"):
        ty.merge_attention(*arguments, out=given[:1])


def test_numpy_arrays():
    arguments = parts(5, 3, 16, dtype=torch.float16)
    got = ty.merge_attention(*(tensor.numpy() for tensor in arguments))
    assert all(type(array) is np.ndarray for array in got)
    assert_merged(map(torch.from_numpy, got), arguments)


REFUSALS = [
    (lambda call: {"out_b": call["out_b"].half()}, r"`out_b`.* must be bf16 \[5, 3, 16\]"),
    (lambda call: {"lse_a": call["lse_a"].T}, r"`lse_a`.* must be fp32 \[3, 5\]"),
    (lambda call: {"out_a": call["out_a"][0]}, r"`out_a`.* must be \[batch, seq, heads, dim\]"),
    (lambda call: {"lse_b": call["lse_b"].requires_grad_()}, "`lse_b` requires a gradient"),
    (lambda call: {"out": call["out_a"][:4]}, r"`out`.* must be bf16 \[5, 3, 16\]"),
    (lambda call: {"out": (call["out_a"],)}, "`out` is .* but must be an array, or a pair"),
    (lambda call: {"out": call["out_a"].view(3, 5, 16).transpose(0, 1)}, "`out`.* overlaps `out_a`"),
]


@pytest.mark.parametrize(("change", "message"), REFUSALS, ids=[message for _, message in REFUSALS])
def test_refusals(device, change, message):
    call = dict(zip(["out_a", "lse_a", "out_b", "lse_b"], parts(5, 3, 16, device=device), strict=True))
    with pytest.raises(ty.InvalidArgument, match=f"(?s)^merge_attention: {message}"):
        ty.merge_attention(**call | change(call))


@pytest.mark.gpu
def test_a_graph_follows_parts_that_change_in_place():
    arguments, graph = parts(4, 300, 8, 128, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        got = ty.merge_attention(*arguments)
    for tensor in arguments:
        tensor.normal_()
    graph.replay()
    assert_merged(got, arguments)
