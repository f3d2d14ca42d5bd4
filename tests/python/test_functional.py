"""The stand-ins for PyTorch's attention, and Tilery as PyTorch's flash backend."""

import inspect
import math

import pytest
import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

import tilery as ty
from attending import assert_close, boundaries, expected, normal
from support import ON_CPU_AND_GPU, assert_same
from tilery import functional
from tilery.functional import scaled_dot_product_attention as sdpa
from tilery.functional._flash_impl import Override

aten = torch.ops.aten


def doubles(*shapes):
    return [torch.randn(shape, dtype=torch.float64) for shape in shapes]


def by_pytorch(*tensors, **options):
    with sdpa_kernel(SDPBackend.MATH):
        return F.scaled_dot_product_attention(*tensors, **options)


def parameters(function):
    return [(each.name, each.kind, each.default) for each in inspect.signature(function).parameters.values()]


@pytest.mark.parametrize("name", ["scaled_mm", "grouped_mm", "scaled_grouped_mm"])
def test_the_signature_is_that_of_pytorchs_function(name):
    assert parameters(getattr(functional, name)) == parameters(getattr(F, name))


@pytest.mark.parametrize("name", ["scaled_dot_product_attention", "_scaled_mm"])
def test_the_signature_is_that_of_pytorchs_op(name):
    ours = [each for each in inspect.signature(getattr(functional, name)).parameters.values() if each.name != "out"]
    for mine, theirs in zip(ours, getattr(aten, name).default._schema.arguments, strict=True):
        assert mine.name == theirs.name.replace("self", "input")
        assert (mine.kind == mine.KEYWORD_ONLY) == theirs.kwarg_only
        assert mine.default == (theirs.default_value if theirs.has_default_value() else mine.empty)


@pytest.mark.parametrize(
    ("q", "k", "v", "mask", "options"),
    [
        ((5, 8), (7, 8), (7, 3), (5, 7), {}),
        ((3, 5, 8), (3, 7, 8), (7, 8), (3, 1, 7), {"scale": 0.25}),
        ((2, 3, 2, 8), (2, 3, 5, 8), (2, 3, 5, 8), None, {"is_causal": True}),
        ((2, 3, 5, 8), (2, 3, 2, 8), (2, 3, 2, 8), None, {"is_causal": True}),
        ((2, 4, 5, 8), (2, 2, 7, 8), (2, 2, 7, 4), (2, 4, 5, 7), {"enable_gqa": True}),
        ((2, 12, 5, 8), (2, 2, 7, 8), (2, 3, 7, 4), None, {"enable_gqa": True}),
        ((2, 4, 5, 8), (1, 1, 7, 8), (1, 1, 7, 8), (7,), {}),
        ((1, 1, 5, 8), (2, 3, 7, 8), (2, 1, 7, 8), None, {}),
        ((2, 3, 4, 5, 8), (3, 2, 7, 8), (2, 1, 2, 7, 8), (2, 1, 1, 5, 7), {"enable_gqa": True}),
        ((2, 1, 3, 2, 5, 8), (2, 1, 2, 7, 8), (7, 8), (3, 1, 1, 7), {}),
        ((0, 3, 2, 5, 8), (0, 3, 2, 7, 8), (0, 3, 2, 7, 8), None, {}),
        ((2, 2, 5, 8), (2, 2, 0, 8), (2, 2, 0, 8), None, {}),
    ],
)
def test_attention_agrees_with_pytorchs_on_any_axes(q, k, v, mask, options):
    tensors = doubles(q, k, v)
    for attn_mask in [None] if mask is None else [torch.rand(mask) < 0.4, *doubles(mask)]:  # Some rows are hidden.
        got = sdpa(*tensors, attn_mask, **options)
        torch.testing.assert_close(got, by_pytorch(*tensors, attn_mask, **options), rtol=0, atol=1e-6)


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 2, 1, 3), (2, 1, 0, 3), (1, 0, 2), (3, 1, 2, 0, 4)])
def test_the_result_lies_as_the_query_does(order):
    q = torch.empty_permuted((2, 3, 4, 5, 8)[-len(order) :], order).normal_()
    k = q.contiguous()
    out = sdpa(q, k, k)
    assert out.stride() == q.stride()
    assert_same(out, sdpa(k, k, k))


def test_a_causal_bias_is_read_as_what_it_stands_for():
    from torch.nn.attention.bias import causal_lower_right, causal_upper_left

    q, k = doubles((1, 2, 2, 8), (1, 2, 5, 8))
    for bias in (causal_lower_right(2, 5), causal_upper_left(2, 5)):
        torch.testing.assert_close(sdpa(q, k, k, bias), by_pytorch(q, k, k, bias._materialize()), rtol=0, atol=1e-6)


def test_attention_follows_autocast():
    q, k = torch.randn(1, 2, 3, 8), normal(1, 2, 5, 8)
    with torch.autocast("cpu", torch.bfloat16):
        out = sdpa(q, k, k)
    assert_same(out, sdpa(q.bfloat16(), k, k))


def test_attention_runs_under_autograd_but_has_no_gradient():
    q, k = doubles((1, 2, 3, 8), (1, 2, 5, 8))
    out = sdpa(q.requires_grad_(), k, k)
    assert_same(out.detach(), sdpa(q.detach(), k, k))
    with pytest.raises(ty.Error, match="scaled_dot_product_attention has no gradient"):
        out.sum().backward()


def test_attention_traces_once_for_all_lengths():
    def attend(q, k, mask):
        return sdpa(q, k, k, mask, is_causal=True, enable_gqa=True), sdpa(q.expand(3, *q.shape), k[:, :1], k[:, :1])

    compiled = torch.compile(attend, fullgraph=True, dynamic=True, backend="aot_eager")
    for stance, (queries, keys) in (("default", (5, 7)), ("fail_on_recompile", (9, 11))):
        tensors = doubles((3, 4, queries, 8), (3, 2, keys, 8), (queries, keys))
        with torch.compiler.set_stance(stance):
            assert_same(compiled(*tensors), attend(*tensors))


def test_the_kernels_take_pytorchs_layout(device):
    q, k, v = (normal(2, heads, seq, 64, device=device) for heads, seq in ((4, 40), (2, 70), (2, 70)))
    answer = expected(*(x.transpose(1, 2) for x in (q, k, v)), causal="top_left")
    out = sdpa(q, k, v, is_causal=True, enable_gqa=True)
    assert out.is_contiguous()
    assert_close(out.transpose(1, 2), answer)
    torch.testing.assert_close(
        out, F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True), rtol=2**-6, atol=2**-6
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"dropout_p": 0.1}, "`dropout_p` is 0.1"),
        ({"query": torch.ones(8)}, "`query` has 1 axes"),
        ({"key": [1.0]}, "`key` is of type list"),
        ({"query": torch.ones(2, 4, 5, 8)}, "have 4, 2 and 2 heads. Pass `enable_gqa=True`"),
        ({"query": torch.ones(2, 3, 5, 8), "enable_gqa": True}, "have 3, 2 and 2 heads"),
        ({"query": torch.ones(3, 2, 5, 8)}, "do not broadcast"),
        ({"attn_mask": torch.ones(2, 2, 2, 5, 5)}, "`attn_mask` has 5 axes"),
        ({"attn_mask": torch.ones(5, 4)}, "`mask`"),
        ({"is_causal": "yes"}, "`is_causal`"),
    ],
)
def test_attention_refuses(change, message):
    with pytest.raises(ty.InvalidArgument, match=message):
        sdpa(**{**dict.fromkeys(("query", "key", "value"), torch.ones(2, 2, 5, 8)), **change})


def test_importing_registers_the_flash_backend_and_leaves_it_off():
    registry = torch.nn.attention

    def is_ours():
        return "tilery" in (registry.current_flash_attention_impl() or "")

    def table():
        return torch._C._dispatch_dump("aten::_flash_attention_forward")

    before = table()
    assert "tilery" in registry.list_flash_attention_impls()
    assert not is_ours()
    for _ in range(2):
        registry.activate_flash_attention_impl("tilery")
        assert is_ours()
        assert table() != before
    registry.restore_flash_attention_impl()
    assert not is_ours()
    assert table() == before


@pytest.fixture
def flash_backend(device):
    """PyTorch has no CPU kernels for these ops, so there is none to restore."""
    override = Override(device.upper())
    yield
    override.remove()


def test_the_dense_op_aligns_bottom_right_and_marks_rows_with_no_keys(device, flash_backend):
    q, k, v = (normal(2, heads, seq, 64, device=device) for heads, seq in ((4, 70), (2, 40), (2, 40)))
    out, lse, *rest = aten._scaled_dot_product_flash_attention(q, k, v, is_causal=True, scale=0.1)
    answer = expected(*(x.transpose(1, 2) for x in (q, k, v)), causal=True, scale=0.1)
    assert_close(out.transpose(1, 2), answer)
    assert (lse[..., :30] == math.inf).all()
    torch.testing.assert_close(lse[..., 30:].double(), answer.lse[..., 30:].to(device), rtol=0, atol=1e-4)
    promised = aten._scaled_dot_product_flash_attention(*(x.to("meta") for x in (q, k, v)))
    for got, meta in zip((out, lse, *rest), promised, strict=True):
        if isinstance(meta, torch.Tensor):
            assert (got.shape, got.stride(), got.dtype) == (meta.shape, meta.stride(), meta.dtype)
        else:
            assert got == meta


@ON_CPU_AND_GPU
def test_the_packed_op_takes_windows_and_used_lengths(device, flash_backend):
    q, k, v = (normal(tokens, 2, 64, device=device) for tokens in (9, 20, 20))
    packed = boundaries([4, 0, 5], [8, 0, 12], device)
    starts = packed["cu_seqlens_q"], packed["cu_seqlens_k"]
    forward = aten._flash_attention_forward
    out, lse, *_ = forward(q, k, v, *starts, 5, 12, 0.0, False, False, window_size_left=3, window_size_right=-1)
    answer = expected(q, k, v, **packed, window=(3, None))
    assert_close(out, answer)
    torch.testing.assert_close(lse.double(), answer.lse.to(device), rtol=0, atol=1e-4)

    used = torch.tensor([8, 0, 7], dtype=torch.int32, device=device)
    out, *_ = forward(q, k, v, *starts, 5, 12, 0.0, True, False, seqused_k=used)
    assert_close(out, expected(q, k[:15], v[:15], **boundaries([4, 0, 5], [8, 0, 7], device), causal=True))

    for arguments, options, name in (
        ((0.1, False, False), {}, "dropout_p"),
        ((0.0, False, True), {}, "return_debug_mask"),
        ((0.0, False, False), {"alibi_slopes": torch.ones(2, device=device)}, "alibi_slopes"),
    ):
        with pytest.raises(ty.InvalidArgument, match=name):
            forward(q, k, v, *starts, 5, 12, *arguments, **options)


@pytest.mark.parametrize("target", ["cpu"], indirect=True)
def test_pytorchs_backward_pass_can_use_the_log_sum_exp(device, flash_backend):
    q, k, v = (torch.randn(2, 2, 9, 16, requires_grad=True) for _ in range(3))
    out, lse, *_ = aten._scaled_dot_product_flash_attention(q, k, v, is_causal=True)
    assert out.requires_grad
    d_out = torch.randn_like(out)
    got = aten._scaled_dot_product_flash_attention_for_cpu_backward(d_out, q, k, v, out, lse, 0.0, True)
    torch.testing.assert_close(got, torch.autograd.grad(by_pytorch(q, k, v, is_causal=True), (q, k, v), d_out))


@pytest.mark.gpu
def test_training_agrees_with_pytorchs_own_flash_backend(monkeypatch):
    from torch.nn.attention.varlen import varlen_attn

    q, k, v = (normal(2, 2, seq, 64, device="cuda").requires_grad_() for seq in (70, 40, 40))
    starts = torch.tensor([0, 30, 30, 80], dtype=torch.int32, device="cuda")

    def results():
        with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
            square = F.scaled_dot_product_attention(q[:, :, :40], k, v, is_causal=True)
        tall = aten._scaled_dot_product_flash_attention(q, k, v, is_causal=True)[0]
        tokens = [x[:, :, :40].transpose(1, 2).flatten(0, 1) for x in (q, k, v)]
        packed = varlen_attn(*tokens, starts, starts, 50, 50, window_size=(-1, 0))
        return [(out, torch.autograd.grad(out, (q, k, v), torch.ones_like(out))) for out in (square, tall, packed)]

    calls = []

    def counted(*tensors, **options):
        calls.append(options)
        return ty.attention(*tensors, **options)

    monkeypatch.setattr(functional._flash_impl, "attention", counted)
    torch.nn.attention.activate_flash_attention_impl("tilery")
    try:
        ours = results()
    finally:
        torch.nn.attention.restore_flash_attention_impl()
    torch.testing.assert_close(ours, results(), rtol=2**-5, atol=2**-5)
    assert len(calls) == 3
