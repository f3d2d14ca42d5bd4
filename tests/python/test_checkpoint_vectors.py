"""Layers that the owners of each format packed, from the folder that TILERY_VECTORS names."""

import csv
import os
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import tilery as ty
from checkpoints import LAYER, compressed_tensors, save_model
from scaled import assert_same_bits
from support import assert_same

if not os.environ.get("TILERY_VECTORS"):
    pytest.skip("TILERY_VECTORS is not set", allow_module_level=True)

VECTORS = Path(os.environ["TILERY_VECTORS"]) / "checkpoints"
FP4, FP8, INT4 = ({"num_bits": bits, "type": kind} for bits, kind in ((4, "float"), (8, "float"), (4, "int")))
GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 32, "checkpoint_format": "gptq"}
CONFIGS = {
    "awq_gemm": {"quant_method": "awq", "bits": 4, "group_size": 64, "zero_point": True, "version": "GEMM"},
    "ct_fp8_channel": compressed_tensors("float-quantized", **FP8, strategy="channel", group_size=None),
    "ct_int4_asym_actorder": compressed_tensors(
        "pack-quantized", **INT4, strategy="group", group_size=32, symmetric=False, actorder="group"
    ),
    "ct_int4_sym": compressed_tensors("pack-quantized", **INT4, strategy="group", group_size=128, symmetric=True),
    "ct_mxfp4": compressed_tensors("mxfp4-pack-quantized", **FP4, strategy="group", group_size=32),
    "ct_mxfp8": compressed_tensors("mxfp8-quantized", **FP8, strategy="group", group_size=32),
    "ct_nvfp4": compressed_tensors("nvfp4-pack-quantized", **FP4, strategy="tensor_group", group_size=16),
    "deepseek_fp8_block_ragged": {"quant_method": "fp8", "fmt": "e4m3", "weight_block_size": [128, 128]},
    "gptoss_mxfp4": {"quant_method": "mxfp4", "modules_to_not_convert": ["lm_head"]},
    "gptq_v1_asym_actorder": {**GPTQ, "sym": False, "desc_act": True},
    "gptq_v1_sym": {**GPTQ, "sym": True, "desc_act": False},
    "modelopt_fp8": {"quant_method": "modelopt", "quant_algo": "FP8"},
    "modelopt_nvfp4": {"quant_method": "modelopt", "quant_algo": "NVFP4"},
}
# Each stands for a factor of 0.25.
INPUT_SCALES = {
    "ct_fp8_channel": {"input_scale": torch.tensor([0.25]).bfloat16()},
    "ct_nvfp4": {"input_global_scale": torch.tensor([4.0])},
    "modelopt_fp8": {"input_scale": torch.tensor(0.25)},
    "modelopt_nvfp4": {"input_scale": torch.tensor(0.25)},
}
CASES = pytest.mark.parametrize("case", CONFIGS)


def load_bare(case):
    return ty.load_weight(VECTORS / f"{case}.safetensors", "down_proj" if case == "gptoss_mxfp4" else "")


def assert_values(case, got):
    tolerance = 2**-7 if case.startswith("ct_") else 2e-7  # compressed-tensors rounds its values to bf16.
    np.testing.assert_allclose(got.float().cpu(), np.load(VECTORS / f"{case}.w.npy"), rtol=tolerance, strict=True)


def test_every_layer_is_tested():
    with (VECTORS / "index.csv").open() as file:
        assert {row["case"] for row in csv.DictReader(file) if row["op"] == "dequantize"} == set(CONFIGS)


@CASES
def test_a_bare_file(device, case):
    w = load_bare(case)
    assert w.input_scale is None
    assert_values(case, w.to(device).dequantize())
    assert_same(w.to(device).dequantize().cpu(), w.dequantize())


@CASES
def test_the_cpu_multiplies_it(case):
    w = load_bare(case)
    assert_values(case, ty.gemm(torch.eye(w.shape[-1], dtype=torch.float64), w.mT).mT)
    x = torch.randn(7, w.shape[-1], dtype=torch.float64)
    torch.testing.assert_close(ty.gemm(x, w.mT), x @ w.dequantize("fp64").mT)


@CASES
@pytest.mark.parametrize("prepare", [lambda w: w, ty.prepare], ids=["given", "prepared"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=["bf16", "fp16"])
def test_it_is_multiplied_by_16_bit_activations(device, case, dtype, prepare):
    """Each value may be rounded twice to the activations' type, and the expected ones once to bf16."""
    w = load_bare(case).to(device)
    expected = torch.from_numpy(np.load(VECTORS / f"{case}.w.npy")).double().to(device)
    x = torch.randn(7, w.shape[-1], device=device).to(dtype)
    error = ty.gemm(x, prepare(w).mT, out_dtype="fp32") - x.double() @ expected.mT
    rounding = torch.finfo(dtype).eps + (2**-8 if case.startswith("ct_") else 0)
    assert (error.abs() <= 3 * rounding * (x.double().square() @ expected.square().mT).sqrt()).all()


@CASES
def test_it_is_prepared_with_no_loss(device, case):
    w = load_bare(case).to(device)
    assert_same_bits(ty.prepare(w).unprepare(), w)
    assert_same(ty.prepare(w).dequantize(), w.dequantize())


@CASES
@pytest.mark.parametrize("sharded", [False, True], ids=["whole", "sharded"])
@pytest.mark.parametrize("configured", [False, True], ids=["by_tensors", "by_config"])
def test_a_model_folder(tmp_path, case, sharded, configured):
    tensors = {key.removeprefix("down_proj"): t for key, t in load_file(VECTORS / f"{case}.safetensors").items()}
    save_model(tmp_path, tensors | INPUT_SCALES.get(case, {}), CONFIGS[case] if configured else None, sharded=sharded)
    w = ty.load_weight(tmp_path, LAYER)
    assert_values(case, w.dequantize())
    assert w.format == load_bare(case).format
    assert_same(w.input_scale, torch.tensor(0.25) if case in INPUT_SCALES else None)


def test_the_interleaved_layout_is_that_of_torchao(device):
    tiles = torch.from_numpy(np.load(VECTORS / "swizzle_130x6.npy")).float().to(device)
    rows = torch.arange(1.0, 781, device=device).reshape(130, 6)
    ones, format = torch.ones(130, 6, dtype=torch.int8, device=device), ty.Format("int8", "fp32", (1, 1))
    assert_same(ty.convert_scales(ty.Quantized(ones, rows, format), "interleaved").scales.flatten(), tiles)
    theirs = ty.Quantized(ones, tiles, format, scale_layout="interleaved")
    assert_same(ty.convert_scales(theirs, "rows").scales, rows)
    assert_same(theirs.dequantize(), rows)
