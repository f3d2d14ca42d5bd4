"""Inputs that the tcgen05 kernels promote, split, expand, decode or take sparse, and FP4 on a B300."""

import json

import pytest
import torch

import tilery as ty
from scaled import every_code, values
from support import assert_same, integers, product
from tilery import _core

M, N = 37, 150


@pytest.fixture(autouse=True)
def on_a_b200():
    torch.manual_seed(0)
    with ty.emulate("sm_100a"):
        yield


def on(kernel, columns, swapped=False):
    """The tests keep to kernels that the selftest compiles too."""
    tile = (columns, 128) if swapped else (128, columns)
    return {"kernel": f"sm100_{kernel}", "tile": tile, "swap_operands": swapped, "schedule": "data_parallel"}


def assert_bound_is_tight(a, b, d, choices, mma_k, **sparse):
    """It holds, and one dropped MMA breaks it. Both inputs have K last."""
    choices = _core.GemmChoices(**choices)
    assert _core.count_wrong(a, b.T, d, choices, **sparse) == 0
    dropped = d - (values(a)[:, :mma_k] @ values(b)[:, :mma_k].T).float()
    assert _core.count_wrong(a, b.T, dropped, choices, **sparse) > 0.95 * d.numel()


def test_fp8_with_block_scales_is_held_to_more_bits_than_on_hopper():
    x, weight = ty.quantize(torch.randn(M, 2048), "fp8_1x128"), ty.quantize(torch.randn(N, 2048), "fp8_128x128")
    choices = on("pair", 128)
    assert_bound_is_tight(x, weight, ty.gemm(x, weight.T, out_dtype="fp32", **choices), choices, 32)

    x, weight = ty.quantize(torch.randn(M, 128), "fp8_1x128"), ty.quantize(torch.randn(N, 128), "fp8_128x128")
    with ty.emulate("sm_90a"):
        of_hopper = ty.gemm(x, weight.T, out_dtype="fp32")
    assert _core.count_wrong(x, weight.T, of_hopper, _core.GemmChoices()) > 0.25 * M * N


def test_int8_sums_go_past_32_bits():
    a = torch.full((3, 2**17 + 128), -128, dtype=torch.int8)
    assert_same(ty.gemm(a, a.T, out_dtype="fp32", **on("single", 16)), torch.full((3, 3), 2.0**31 + 2**21))


def test_sparse_fp8_needs_no_promotion():
    weight = ty.sparsify(ty.quantize(torch.randn(N, 2048), "fp8_row"), prune=True)
    x = ty.quantize(torch.randn(M, 2048), "fp8_row")
    choices = on("single", 64, swapped=True)
    d = ty.gemm(x, weight.T, out_dtype="fp32", **choices)
    assert_bound_is_tight(x, weight.to_dense(), d, choices, 64, was_sparse=True)


def test_a_sparse_weight_on_either_side():
    x, weight = integers(M, 200), ty.sparsify(integers(N, 200), prune=True)
    expected = product(x, weight.to_dense().T)
    assert_same(ty.gemm(x, weight.T, **on("pair", 256, swapped=True)), expected)
    assert_same(ty.gemm(weight, x.T, **on("pair", 256)), expected.T)


def test_a_weight_is_decoded_alike_whether_it_is_prepared_or_not():
    x, weight = integers(M, 300), every_code(N, 300, format="int4", zeros=True)
    for given in (weight, ty.prepare(weight)):
        assert_same(ty.gemm(x, given.T, **on("pair", 128, swapped=True)), product(x, values(weight).T))


def test_a_decoded_weight_is_judged_by_its_rounded_values():
    x, weight = torch.randn(M, 2048).half(), ty.quantize(torch.randn(N, 2048), "nvfp4")
    choices = on("single", 32, swapped=True)
    assert_bound_is_tight(x, weight, ty.gemm(x, weight.T, out_dtype="fp32", **choices), choices, 16)


def test_nine_products_keep_what_tf32_loses_and_pass_infinities_on():
    a, b = torch.randn(M, 100), torch.randn(100, 30)
    a[3, 7] = torch.inf
    d = ty.gemm(a, b, precision="bf16x9", promotion_interval=16, **on("single", 32))
    torch.testing.assert_close(d, product(a, b), rtol=0, atol=1e-5)


def test_complex_inputs_with_a_conjugate():
    a, b, c = (torch.complex(*integers(2, *shape).float()) for shape in ((M, 50), (70, 50), (M, 70)))
    d = ty.gemm(a, b.mH, c=c, alpha=1j, beta=2, precision="tf32", **on("single", 64))
    assert_same(d, 1j * (a @ b.mH) + 2 * c)


@pytest.mark.parametrize("prefetch", [{}, {"prefetch_steps": 2}], ids=str)
def test_fp4_on_a_b300(prefetch):
    a, b = (ty.quantize(torch.randn(rows, 2048), "nvfp4") for rows in (M, N))
    choices = on("pair", 256) | prefetch
    with ty.emulate("sm_103a"):
        assert_bound_is_tight(a, b, ty.gemm(a, b.T, out_dtype="fp32", **choices), choices, 96)


@pytest.mark.parametrize(
    "flags",
    ["--a fp8_1x128 --b fp8_128x128", "--a fp32", "--a complex64", "--a planar_bf16", "--b int4", "--sparse b"],
)
@pytest.mark.parametrize("gpu", ["B200", "B300", "Rubin"])
def test_the_planner_takes_them_unasked(tilery, gpu, flags):
    plan = json.loads(tilery("explain", "gemm", 4096, 4096, 4096, *flags.split(), "--arch", gpu, "--json").out)
    assert plan["choices"]["kernel"].startswith("sm100_")
