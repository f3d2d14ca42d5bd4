"""Layers and settings that the tests of `load_weight` share."""

import re

import pytest
import torch

import tilery as ty
from checkpoints import Int4, compressed_tensors
from scaled import scaled

GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 32, "sym": False, "desc_act": False}
GPTQ_V2 = {**GPTQ, "checkpoint_format": "gptq_v2"}
AWQ = {"quant_method": "awq", "bits": 4, "group_size": 32, "zero_point": True, "version": "gemm"}
PACKED = compressed_tensors("pack-quantized", num_bits=4, type="int", strategy="group", group_size=32, symmetric=False)
BLOCKS = {"quant_method": "fp8", "fmt": "e4m3", "activation_scheme": "dynamic", "weight_block_size": [128, 128]}
INT4 = Int4()
FP8 = {"weight": scaled(136, 256, format="e4m3"), "weight_scale_inv": torch.ones(2, 2)}
ONE_SCALE = {"weight": scaled(8, 64, format="e4m3"), "weight_scale": torch.ones(())}
NVFP4 = ty.quantize(torch.randn(8, 64), "nvfp4", global_scale=torch.tensor(2**-9))
MODELOPT = {"weight": NVFP4.codes, "weight_scale": NVFP4.scales, "weight_scale_2": NVFP4.global_scale}
DIVIDING = {"weight_packed": NVFP4.codes, "weight_scale": NVFP4.scales, "weight_global_scale": torch.tensor([512.0])}


def modelopt(algorithm, **more):
    return {"quant_method": "modelopt", "quant_algo": algorithm, **more}


def mixed(*targets):
    """One group for each target, of which only the last fits an NVFP4 layer."""
    formats = ["pack-quantized"] * (len(targets) - 1) + ["nvfp4-pack-quantized"]
    groups = {f"group_{i}": {"targets": [target], "format": formats[i]} for i, target in enumerate(targets)}
    return {"quant_method": "compressed-tensors", "format": "mixed-precision", "config_groups": groups}


def grouped(format, **groups):
    return {"quant_method": "compressed-tensors", "format": format, "config_groups": groups}


def without(tensors, *parts):
    return {part: tensor for part, tensor in tensors.items() if part not in parts}


def refused(message):
    return pytest.raises(ty.InvalidArgument, match=f"^load_weight: .*{re.escape(message)}")
