"""Published test vectors, from the folder that TILERY_VECTORS names: ONNX's node tests and ml_dtypes' bf16 tables."""

import os
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import torch

import tilery as ty
from onnx_cases import attributes_of, load_tensors, read_cases
from support import assert_same

if not os.environ.get("TILERY_VECTORS"):
    pytest.skip("TILERY_VECTORS is not set", allow_module_level=True)

VECTORS = Path(os.environ["TILERY_VECTORS"])
ONNX_CASES = read_cases("Gemm", "MatMul")


def test_both_operators_have_cases():
    assert {case["op"] for case in ONNX_CASES} == {"Gemm", "MatMul"}


@pytest.mark.parametrize("case", ONNX_CASES, ids=lambda case: case["case"])
def test_onnx(target, device, case):
    inputs, expected = load_tensors(case["inputs"]), load_tensors(case["output"])["Y"]
    attributes = attributes_of(case)
    # The kernels take 16-bit inputs, and rounding to them costs accuracy.
    dtype, tolerance = (torch.float32, 1e-6) if target == "cpu" else (torch.float16, 5e-3)
    a, b = inputs["A"].to(device, dtype), inputs["B"].to(device, dtype)
    d = ty.gemm(
        a.T if attributes.get("transA") else a,
        b.T if attributes.get("transB") else b,
        c=inputs["C"].to(device) if "C" in inputs else None,
        alpha=attributes.get("alpha", 1),
        beta=attributes.get("beta"),
        out_dtype="fp32",
    )
    torch.testing.assert_close(d.cpu(), expected, rtol=0, atol=tolerance)


def pass_through(c, device, out_dtype):
    """Converts a row by giving it as C to a product of zeros."""
    a, b = (torch.zeros(shape, dtype=torch.bfloat16, device=device) for shape in [(1, 8), (8, len(c))])
    return ty.gemm(a, b, c=c.to(device), out_dtype=out_dtype)[0].cpu()


def test_every_bf16_code_is_read_exactly(device):
    codes = torch.arange(2**16).to(torch.int16).view(torch.bfloat16)
    assert_same(pass_through(codes, device, "fp32"), torch.from_numpy(np.load(VECTORS / "numbers/bf16_decode.npy")))


def test_bf16_results_round_to_nearest_even(device):
    values = torch.from_numpy(np.load(VECTORS / "numbers/bf16_encode.in.npy"))
    expected = np.load(VECTORS / "numbers/bf16_encode.code.npy").view(ml_dtypes.bfloat16).astype(np.float32)
    assert_same(pass_through(values, device, "bf16").float(), torch.from_numpy(expected))
