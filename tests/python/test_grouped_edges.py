"""Groups with nothing in them, and gated halves that begin off TMA's alignment, through the kernels."""

import pytest
import torch

import tilery as ty
from grouped import int32
from support import assert_same


@pytest.fixture(params=["emulated", pytest.param("cuda", marks=pytest.mark.gpu)])
def kernels(request):
    """The device of tensors that the kernels run on."""
    if request.param == "cuda":
        yield "cuda"
        return
    with ty.emulate("sm_90a"):
        yield "cpu"


def test_no_tokens_with_activations_that_would_be_widened(kernels):
    tokens = ty.quantize(torch.ones(0, 256, device=kernels), "fp8_1x128")
    weights = ty.quantize(torch.ones(2, 8, 256, device=kernels), "mxfp4")
    assert ty.grouped_gemm(tokens, weights.mT, int32([0, 0], kernels)).shape == (0, 8)


def test_an_empty_group_of_k_takes_no_scale_from_another(kernels):
    codes = torch.ones(8, 256, device=kernels).to(torch.float8_e4m3fn)
    scales = torch.tensor([float("nan"), 1], device=kernels).expand(8, 2)
    a = ty.Quantized(codes, scales, "fp8_1x128")
    b = ty.Quantized(codes, torch.ones(1, 2, device=kernels), "fp8_128x128")
    result = ty.grouped_gemm(a, b.T, int32([128, 128, 256], kernels), tile=(128, 128))
    assert result[0].isnan().all()
    assert (result[1] == 0).all()
    assert (result[2] == 128).all()


def test_ups_whose_scales_begin_off_a_multiple_of_four(kernels):
    a = ty.Quantized(torch.ones(8, 256).to(torch.float8_e4m3fn), torch.ones(8, 2), "fp8_1x128")
    b = ty.Quantized(torch.ones(20, 256).to(torch.float8_e4m3fn), torch.arange(1.0, 41).view(2, 20).T, "fp8_1x128")
    [result] = ty.grouped_gemm([a.to(kernels)], [b.to(kernels).T], activation="swiglu", tile=(128, 128))
    sums = a.dequantize(torch.float32) @ b.dequantize(torch.float32).T
    assert_same(result.cpu(), (sums[:, :10] * sums[:, 10:]).bfloat16())  # Gates this large pass silu unchanged.


def test_a_split_of_no_columns_takes_the_tiles_of_any_other(kernels):
    a, b = (torch.ones(shape, dtype=torch.bfloat16, device=kernels) for shape in ((1, 300, 64), (0, 64)))
    assert ty.grouped_gemm(a, b.T, int32([0], kernels), tile=(256, 128)).shape == (300, 0)
