"""Gated activations in `gemm`."""

import pytest
import torch

import tilery as ty
from grouped import GATED, gate, weights
from support import integers


@pytest.mark.parametrize("activation", GATED)
@pytest.mark.parametrize(("a_shape", "b_shape"), [((5, 16), (16, 270)), ((16,), (16, 6)), ((2, 1, 3, 9), (4, 9, 2))])
def test_the_definition(activation, a_shape, b_shape):
    a, b, bias = (3 * torch.randn(shape, dtype=torch.float64) for shape in (a_shape, b_shape, b_shape[-1:]))
    got = ty.gemm(a, b, alpha=0.5, bias=bias, activation=activation)
    torch.testing.assert_close(got, gate(0.5 * a @ b + bias, activation))


@pytest.mark.parametrize("activation", GATED)
def test_nan_in_either_column_spoils_only_their_pair(device, activation):
    a, b, bias = integers(5, 16, device=device), weights(16, 48, device=device), integers(48, device=device)
    bias[[2, 47]] = torch.nan
    right = gate(a.double() @ b.double() + bias, activation).bfloat16()
    assert right.isnan().sum() == 10
    torch.testing.assert_close(ty.gemm(a, b, bias=bias, activation=activation), right, equal_nan=True)


REFUSALS = {
    "odd N": (lambda t: {"b": t(16, 23)}, "their number must be even"),
    "vector": (lambda t: {"b": t(16)}, "`b` (bf16 [16]) is a vector"),
    "c": (lambda t: {"c": t(5, 12)}, "there is a `c`, but swiglu is gated"),
    "full out": (lambda t: {"out": t(5, 24)}, "must have the shape [5, 12]"),
    "half a bias": (lambda t: {"bias": t(12)}, "must have the shape [24], one value for each column of `b`"),
    "fp8": (lambda t: {"out_dtype": "e4m3"}, "since swiglu is gated"),
    "fresh scales": (lambda t: {"out_dtype": "fp8_1x128"}, "since swiglu is gated"),
    "int32": (lambda t: {"a": t(5, 16).char(), "b": t(16, 24).char()}, "with `out_dtype`"),
}


@pytest.mark.parametrize(("change", "words"), REFUSALS.values(), ids=REFUSALS)
def test_refusals(change, words):
    with pytest.raises(ty.InvalidArgument, match=r"^gemm: ") as refusal:
        ty.gemm(**{"a": integers(5, 16), "b": integers(16, 24), **change(integers)}, activation="swiglu")
    assert words in str(refusal.value)
