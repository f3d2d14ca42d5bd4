"""Grouped GEMM whose groups lie in common tensors."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import tilery as ty
from grouped import GATED, SPLITS, expected, int32, operands, weights
from support import assert_same, integers
from tilery import _core

SIZES = [5, 0, 12, 1]


def normal(*shape):
    return torch.randn(*shape, dtype=torch.float64)


@pytest.mark.parametrize("split", SPLITS)
@pytest.mark.parametrize("sizes", [SIZES, [0, 0], []], ids=str)
def test_each_group_is_its_own_product(device, split, sizes):
    call = operands(split, sizes, device=device)
    assert_same(ty.grouped_gemm(**call), expected(split, sizes, **call).bfloat16())


@given(st.sampled_from(SPLITS), st.lists(st.integers(0, 150), max_size=6), st.integers(0, 9))
def test_the_reference_covers_any_sizes_exactly(split, sizes, spare):
    call = operands(split, sizes, spare, dtype=torch.float64)
    assert_same(ty.grouped_gemm(**call), expected(split, sizes, **call))


@pytest.mark.parametrize("split", SPLITS)
def test_each_group_has_its_own_epilogue(device, split):
    call = operands(split, SIZES, device=device)
    call["c"] = integers(*expected(split, SIZES, **call).shape, device=device)
    call["bias"] = integers(4, call["b"].shape[-1], device=device)
    call["alpha"] = torch.tensor([2.0, 9, 1, 9, -1, 9, 0.5, 9], device=device)[::2]
    call["beta"] = torch.tensor([1.0, 2, 0, -1], device=device)
    right = expected(split, SIZES, **call).bfloat16()
    assert_same(ty.grouped_gemm(**call), right)


def test_c_is_not_read_for_a_group_whose_beta_is_0(device):
    call = operands("rows", [2, 3], 0, device)
    total = torch.ones(5, 24, dtype=torch.bfloat16, device=device)
    total[2:] = torch.nan
    call |= {"c": total, "beta": torch.tensor([1.0, 0], device=device)}
    right = expected("rows", [2, 3], **call).bfloat16()
    assert ty.grouped_gemm(**call, out=total) is total
    assert_same(total, right)


@pytest.mark.parametrize("activation", GATED)
@pytest.mark.parametrize("split", ["rows", "k", "masked"])
def test_gated_activations(split, activation):
    call = {**operands(split, SIZES, dtype=torch.float64), "bias": normal(4, 24), "activation": activation}
    torch.testing.assert_close(ty.grouped_gemm(**call), expected(split, SIZES, **call))


def test_rows_past_a_count_stay_as_they_are_in_out(device):
    call = operands("masked", [0, 1, 7, 8], 0, device)
    right = expected("masked", [0, 1, 7, 8], **call).bfloat16()
    right[torch.arange(8, device=device) >= call["counts"][:, None]] = 77
    assert_same(ty.grouped_gemm(**call, out=torch.full_like(right, 77)), right)


def test_rows_past_the_last_group_become_0_in_out(device):
    a, b = integers(256, 16, device=device), weights(4, 16, 24, device=device)
    out = ty.grouped_gemm(a, b, int32([16, 48, 48, 112], device), out=a.new_full((256, 24), torch.nan))
    assert_same(out, expected("rows", [16, 32, 0, 64], a, b).bfloat16())


def test_with_no_sizes_it_is_a_batch(device):
    a, b = integers(3, 5, 16, device=device), weights(3, 16, 24, device=device)
    assert_same(ty.grouped_gemm(a, b), (a.double() @ b.double()).bfloat16())


@pytest.mark.parametrize("split", SPLITS)
def test_scales_are_those_of_the_whole_tensors(split):
    sizes = [70, 0, 100, 30]
    call = operands(split, sizes)
    a = ty.quantize(torch.randn(call["a"].shape), "fp8_1x128")
    b = ty.quantize(torch.randn(call["b"].mT.shape), "fp8_128x128").mT
    right = expected(split, sizes, ty.dequantize(a, dtype="fp64"), ty.dequantize(b, dtype="fp64"))
    torch.testing.assert_close(ty.grouped_gemm(**{**call, "a": a, "b": b}, out_dtype="fp64"), right)


def test_a_prepared_weight_gives_the_same(device):
    call = operands("rows", SIZES, device=device)
    weight = ty.quantize(call["b"].mT, "mxfp4")
    right = expected("rows", SIZES, call["a"], weight.dequantize().mT).bfloat16()
    for b in (weight, ty.prepare(weight)):
        assert_same(ty.grouped_gemm(call["a"], b.mT, call["offsets"]), right)


def test_numpy_arrays_and_raw_int8():
    a, b = np.arange(12, dtype=np.int8).reshape(4, 3), np.arange(12, dtype=np.int8).reshape(2, 3, 2)
    result = ty.grouped_gemm(a, b, np.array([4, 1], np.int32)[::-1], typical_size=2)
    assert result.dtype == np.int32
    assert np.array_equal(result, np.concatenate([a[:1].astype(int) @ b[0], a[1:].astype(int) @ b[1]]))


def test_a_kernel_clamps_bad_offsets_unless_asked_to_check():
    call = {**operands("rows", [6, 0, 14], 0), "offsets": int32([6, 2, 99])}
    with ty.emulate("sm_90a"):
        assert_same(ty.grouped_gemm(**call), expected("rows", [6, 0, 14], **call).bfloat16())
        with pytest.raises(ty.InvalidArgument, match=r"`offsets\[1\]` is 2"):
            ty.grouped_gemm(**call, check=True)


def test_the_checker_counts_wrong_elements_in_groups_and_past_them():
    call = operands("rows", SIZES)
    result = ty.grouped_gemm(**call)
    assert _core.count_wrong_grouped(*call.values(), result) == 0
    result[0, 0] += 1
    result[17, 3] = torch.nan
    result[20, 5] = 1
    assert _core.count_wrong_grouped(*call.values(), result) == 3


@pytest.mark.gpu
def test_a_graph_follows_offsets_that_change_in_place():
    call = operands("rows", [300, 0, 40], device="cuda")
    ty.grouped_gemm(**call)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = ty.grouped_gemm(**call)
    for sizes in ([0, 343, 0], [1, 2, 3], [300, 0, 40]):
        call["offsets"].copy_(int32(sizes).cumsum(0))
        graph.replay()
        assert_same(result, expected("rows", sizes, **call).bfloat16())
