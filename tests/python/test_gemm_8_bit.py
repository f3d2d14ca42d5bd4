"""`gemm` on FP8, int8 and quantized operands, against a product in float64."""

import re
import sys

import pytest
import torch

import tilery as ty
from scaled import E4M3, E5M2, assert_same_bits, scaled, values
from support import assert_same, integers

PAIRS = [
    ("e4m3", "e5m2"),
    ("fp8", "fp8"),
    ("fp8_row", "fp8_row"),
    ("fp8_1x128", "fp8_128x128"),
    (ty.Format("e4m3", "bf16", (1, 128)), ty.Format("e4m3", "ue8m0", (1, 128))),
    ("int8_row", "int8_row"),
]


def operands(a_format, b_format, device, m=70, n=144, k=272):
    return scaled(m, k, format=a_format, device=device), scaled(n, k, format=b_format, device=device).T


def product(a, b, dtype=torch.bfloat16):
    return (values(a) @ values(b)).to(dtype)


@pytest.mark.parametrize(("a_format", "b_format"), PAIRS, ids=str)
def test_the_result_is_bf16(device, a_format, b_format):
    a, b = operands(a_format, b_format, device)
    assert_same(ty.gemm(a, b), product(a, b))


def test_plain_int8_gives_exact_int32(device):
    a, weight = (torch.randint(-128, 128, (rows, 272), dtype=torch.int8, device=device) for rows in (70, 144))
    assert_same(ty.gemm(a, weight.T), product(a, weight.T, torch.int32))


def test_batches_a_global_scale_and_the_epilogue(device):
    a, weight = (
        scaled(2, 35, 272, format="fp8_1x128", device=device),
        scaled(144, 272, format="fp8_128x128", device=device),
    )
    b = ty.Quantized(weight.codes, weight.scales, weight.format, global_scale=torch.tensor(0.25, device=device)).T
    c, bias = integers(2, 35, 144, device=device), integers(144, device=device)
    expected = (2 * product(a, b, torch.float64) + c + bias).bfloat16()
    assert ty.gemm(a, b, c=c, alpha=2, bias=bias, out=c) is c
    assert_same(c, expected)


def test_operands_that_are_not_k_major(device):
    a, b = scaled(272, 70, format="fp8_128x128", device=device).T, scaled(272, 144, format="fp8_128x128", device=device)
    assert_same(ty.gemm(a, b), product(a, b))


def test_fast_accumulate_is_a_permission(device):
    a, b = operands("fp8", "fp8", device)
    assert_same(ty.gemm(a, b, fast_accumulate=True), product(a, b))


def test_a_result_with_a_given_scale(device):
    a, b = operands("fp8_row", "fp8_row", device)
    scale = torch.tensor([0.75], device=device)
    codes = (product(a, b, torch.float32) / scale).clamp(-448, 448).to(E4M3)
    assert codes.float().abs().max() == 448
    d = ty.gemm(a, b, out_scale=scale)
    assert d.scales is scale
    assert_same_bits(d, ty.Quantized(codes, scale, "fp8"))
    d.codes.zero_()
    assert ty.gemm(a, b, out=d) is d
    assert_same_bits(d, ty.Quantized(codes, torch.tensor([0.75], device=device), "fp8"))
    assert scale._version == 0


def test_ways_to_name_an_fp8_result():
    a, b, scale = *operands("fp8", "fp8", "cpu"), torch.tensor(2.0)
    for name in ("e5m2", E5M2, ty.Format("e5m2", "fp32", (None, None))):
        d = ty.gemm(a, b, out_dtype=name, out_scale=scale)
        assert_same(d.codes.float(), (product(a, b, torch.float32) / 2).to(E5M2).float())
    assert_same(ty.gemm(a, b, out_dtype=E5M2).float(), product(a, b, torch.float32).to(E5M2).float())


def test_layers_chain_through_fresh_scales(device):
    x, first = operands("fp8_1x128", "fp8_128x128", device, n=272)
    hidden = ty.gemm(x, first, out_dtype="fp8_1x128")
    assert_same_bits(hidden, ty.quantize(product(x, first, torch.float32), "fp8_1x128"))
    assert hidden.scales.stride() == (1, 70)
    second = scaled(144, 272, format="fp8_128x128", device=device).T
    error = ty.gemm(hidden, second).double() - product(hidden, second, torch.float64)
    assert (error.abs() <= 2**-8 * (values(hidden).abs() @ values(second).abs())).all()

    out = ty.Quantized(torch.zeros_like(hidden.codes), torch.zeros(70, 3, device=device), "fp8_1x128")
    assert ty.gemm(x, first, out=out) is out
    assert_same_bits(out, hidden)
    assert out.scales._version == 1


@pytest.mark.parametrize(
    ("a_format", "b_format", "dtype"),
    [
        (torch.float16, "nvfp4", torch.float16),
        ("int4", torch.float32, torch.float32),
        ("mxfp8", "mxfp4", torch.bfloat16),
    ],
    ids=str,
)
def test_the_cpu_takes_any_pair(a_format, b_format, dtype):
    a, weight = (
        ty.quantize(x, form) if isinstance(form, str) else x.to(form)
        for x, form in [(torch.randn(5, 161), a_format), (torch.randn(7, 161), b_format)]
    )
    torch.testing.assert_close(ty.gemm(a, weight.T), product(a, weight.T, dtype))


def test_kernels_refuse_the_pairs_that_they_lack(target, device):
    if target == "cpu":
        pytest.skip("the CPU takes any pair")
    x, in_eights = integers(16, 128, device=device), ty.Format("e4m3", "fp32", (1, 8))
    for a, b in [(x.float(), scaled(16, 128, format="fp8", device=device).T), operands(in_eights, "mxfp8", device)]:
        with pytest.raises(ty.InvalidArgument, match="CPU"):
            ty.gemm(a, b)


def fresh(rows=70, columns=144):
    return scaled(rows, columns, format="fp8_1x128")


FAULTS = {
    "Pass it as `out_scale`": {"out_dtype": "fp8"},
    "`out_dtype` is fp8_1x128. Leave one": {"out_dtype": "fp8_1x128", "out_scale": torch.ones(1)},
    "`out_dtype` is bf16. Leave one": {"out_dtype": "bf16", "out_scale": torch.ones(1)},
    "`out_scale` is of type float": {"out_scale": 2.0},
    "must have the shape [1, 1]": {"out_scale": torch.ones(70)},
    "must be fp32": {"out_scale": torch.ones(1).half()},
    "there is an `out`": {"out": fresh(), "out_scale": torch.ones(1)},
    "`out_dtype` is bf16, but `out` is fp8_1x128": {"out": fresh(), "out_dtype": "bf16"},
    "`out_dtype` is fp8_1x128, but `out` is e4m3": {"out": fresh().codes, "out_dtype": "fp8_1x128"},
    "`out_dtype` is int4": {"out_dtype": "int4"},
    '`out_dtype` is "e2m3"': {"out_dtype": "e2m3"},
    "int32, or a format such as fp8_1x128": {"out_dtype": "fp8_1x64"},
    "fp8_row": {"out_dtype": "fp8_row"},
    "`a` has scales": {"out_dtype": "int32"},
    "transposed": {"out": fresh(144, 70).T},
    "`c` is a Quantized, but must be a plain array. Pass its `dequantize()`": {"c": fresh()},
    "pass a weight of shape [N, K] transposed": {"b": fresh(144, 272)},
    "`fast_accumulate` is 1": {"fast_accumulate": 1},
}


@pytest.mark.parametrize("message", FAULTS)
def test_faults(message):
    a, b = operands("fp8_1x128", "fp8_128x128", "cpu")
    with pytest.raises(ty.InvalidArgument, match=re.escape(message)):
        ty.gemm(**{"a": a, "b": b, **FAULTS[message]})


def test_a_warm_call_runs_no_adapter_and_leaks_nothing():
    a, weight = fresh(), fresh()
    ty.gemm(a, weight.T, out_dtype="fp8_1x128")
    counts = [sys.getrefcount(each) for each in (a, a.codes, weight.scales)]
    frames = []
    sys.setprofile(lambda frame, event, _: frames.append(frame.f_code.co_name) if event == "call" else None)
    try:
        ty.gemm(a, weight.T, out_dtype="fp8_1x128")
    finally:
        sys.setprofile(None)
    asking = ["is_traced", "is_dynamo_compiling"]
    assert frames == ["T", *asking, "gemm", *asking, "wrapped", "_adopt", "_hold"]
    assert [sys.getrefcount(each) for each in (a, a.codes, weight.scales)] == counts
