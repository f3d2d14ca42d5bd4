"""Published vectors for the narrow types, from the folder that TILERY_VECTORS names."""

import csv
import json
import os
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import torch

import tilery as ty
from support import assert_same
from tilery import _core

if not os.environ.get("TILERY_VECTORS"):
    pytest.skip("TILERY_VECTORS is not set", allow_module_level=True)

VECTORS = Path(os.environ["TILERY_VECTORS"])
WHOLE = (None, None)
# Our int4 is a nibble less 8. With its zero point, which is stored likewise, ONNX's uint4 is the same thing.
OURS = {"e4m3fn": "e4m3", "e8m0": "ue8m0", "uint4": "int4", "f16": "fp16", "f32": "fp32"}


def read_table(name):
    with (VECTORS / name).open() as file:
        return list(csv.DictReader(file))


def floats(rows):
    return torch.from_numpy(np.array([int(row["f32_bits"], 16) for row in rows], np.uint32).view(np.float32))


def pack(codes, element):
    """From one code a byte."""
    if element not in ("e2m1", "int4"):
        return codes
    even = torch.nn.functional.pad(codes, (0, codes.shape[-1] % 2))
    return even[..., ::2] | even[..., 1::2] << 4


def unpack(q):
    codes = q.codes.view(torch.uint8).cpu()
    if q.format.element in ("e2m1", "int4"):
        return torch.stack([codes & 15, codes >> 4], -1).flatten(-2)[..., : q.shape[-1]]
    return codes


ELEMENTS = pytest.mark.parametrize("name", ["e4m3fn", "e5m2", "e2m1", "e2m3", "e3m2"])


@ELEMENTS
def test_every_code_is_dequantized(device, name):
    rows, element = read_table(f"numbers/{name}_decode.csv"), OURS.get(name, name)
    codes = pack(torch.tensor([int(row["code"]) for row in rows], dtype=torch.uint8), element)
    q = ty.Quantized(codes.to(device), torch.ones(1, device=device), ty.Format(element, "fp32", WHOLE))
    assert_same(q.dequantize().cpu(), floats(rows))


def test_every_e8m0_scale(device):
    rows = read_table("numbers/e8m0_decode.csv")
    scales = torch.tensor([[int(row["code"])] for row in rows], dtype=torch.uint8, device=device)
    q = ty.Quantized(torch.ones(256, 32, device=device).to(torch.float8_e4m3fn), scales, "mxfp8")
    assert_same(q.dequantize()[:, 31].cpu(), floats(rows))


@ELEMENTS
def test_every_rounding_boundary_is_quantized(device, name):
    rows = [row for row in read_table(f"numbers/{name}_encode.csv") if row["saturating_code"] != "-1"]
    format = ty.Format(OURS.get(name, name), "fp32", WHOLE)
    q = ty.quantize(floats(rows).to(device), format, scales=torch.ones(1, device=device))
    assert unpack(q).tolist() == [int(row["saturating_code"]) for row in rows]


def onnx_cases(operator):
    cases = [case for case in read_table("onnx/index.csv") if case["op"] == operator]
    assert cases
    return pytest.mark.parametrize("case", cases, ids=lambda case: case["case"])


def onnx_tensors(case):
    """The type and the array of each role."""
    entries = (entry.split(":") for entry in f"{case['inputs']};{case['output']}".split(";"))
    return {role: (dtype, np.load(VECTORS / "onnx" / file)) for role, dtype, _, file in entries}


def onnx_values(dtype, array):
    """Read by ml_dtypes."""
    names = {
        "bf16": "bfloat16",
        "e4m3fn": "float8_e4m3fn",
        "e5m2": "float8_e5m2",
        "e8m0": "float8_e8m0fnu",
        "e2m1": "float4_e2m1fn",
    }
    return (array.view(getattr(ml_dtypes, names[dtype])) if dtype in names else array).astype(np.float32)


@pytest.mark.parametrize(("rule", "column"), [("floor", "derived_floor_code"), ("round_up", "derived_ceil_code")])
def test_mx_scales_round_as_the_table_does(device, rule, column):
    """The two rules take the floor of amax / 4, and the ceiling of amax / 6."""
    rows = [row for row in read_table("numbers/e8m0_encode.csv") if 2.0**-126 <= float(row["value"]) < 2.0**125]
    exact = floats(rows).double() * (4 if rule == "floor" else 6)
    amax = exact.float()
    # Rounding must not carry 6 times a neighbour of a power of two onto 6 times that power.
    amax = torch.where(amax.double() < exact, amax.nextafter(2 * amax), amax)
    q = ty.quantize(amax[:, None].expand(-1, 32).to(device), "mxfp4", scale_rule=rule)
    assert len(rows) > 500
    assert q.scales.view(torch.uint8).flatten().tolist() == [int(row[column]) for row in rows]


@onnx_cases("Cast")
def test_onnx_cast(case):
    tensors = onnx_tensors(case)
    (source, x), (result, y) = tensors["X"], tensors["Y"]
    zero = _core.decode("int4", 0) if source == "uint4" else 0
    wide = [_core.decode(OURS.get(source, source), code) - zero for code in x.view(f"u{x.itemsize}").ravel().tolist()]
    if result == "e8m0":
        codes = [_core.round_up_to_ue8m0(value) for value in wide]
    else:
        saturate = "saturate=0" not in case["attributes"] and result not in ("bf16", "f16", "f32")
        codes = [_core.encode(OURS.get(result, result), value, saturate) for value in wide]
    got = np.array(codes, f"u{y.itemsize}").view(y.dtype)
    defined = ~np.isnan(wide) if result == "e2m1" else ...
    np.testing.assert_array_equal(onnx_values(result, got)[defined], onnx_values(result, y.ravel())[defined])


class Linear:
    """A case of QuantizeLinear or DequantizeLinear, as matrices whose rows run along its `axis`."""

    def __init__(self, case, codes_role, device):
        self.tensors = onnx_tensors(case)
        attributes = dict(pair.split("=") for pair in case["attributes"].split(";") if pair)
        self.axis = int(attributes.get("axis", 1))
        self.dtype, codes = self.tensors[codes_role]
        self.shape = (1, codes.size) if case["features"] == "per_tensor" else (-1, codes.shape[self.axis])
        self.moved = case["features"] != "per_tensor"
        self.blocked = case["features"] == "blocked"
        block = (1, int(attributes["block_size"])) if self.blocked else (None, 1) if self.moved else WHOLE
        self.format = ty.Format(OURS.get(self.dtype, self.dtype), "fp32", block)
        self.scales = self.per_block("scale").to(device)
        self.zeros = self.as_codes(self.per_block("zero_point")).to(device) if "int" in self.dtype else None
        assert self.zeros is not None or not self.tensors.get("zero_point", ("", np.zeros(1)))[1].any()

    def matrix(self, role):
        tensor = torch.from_numpy(self.tensors[role][1])
        return (tensor.movedim(self.axis, -1) if self.moved else tensor).reshape(self.shape)

    def per_block(self, role):
        tensor = torch.from_numpy(self.tensors[role][1])
        return tensor.movedim(self.axis, -1).flatten(0, -2) if self.blocked else tensor.reshape(1, -1)

    def as_codes(self, tensor):
        return (tensor + 8).byte() if self.dtype == "int4" else tensor


@onnx_cases("QuantizeLinear")
def test_onnx_quantize_linear(device, case):
    linear = Linear(case, "Y", device)
    q = ty.quantize(linear.matrix("X").to(device), linear.format, scales=linear.scales, zeros=linear.zeros)
    assert_same(unpack(q), linear.as_codes(linear.matrix("Y")))


@onnx_cases("DequantizeLinear")
def test_onnx_dequantize_linear(device, case):
    linear = Linear(case, "X", device)
    expected = linear.matrix("Y")
    codes = pack(linear.as_codes(linear.matrix("X")), linear.format.element).to(device)
    q = ty.Quantized(codes, linear.scales, linear.format, zeros=linear.zeros, shape=tuple(expected.shape))
    assert_same(q.dequantize(expected.dtype).cpu(), expected)


def read_safetensors(path):
    types = {
        "U8": np.uint8,
        "I32": np.int32,
        "I64": np.int64,
        "F32": np.float32,
        "BF16": ml_dtypes.bfloat16,
        "F8_E4M3": ml_dtypes.float8_e4m3fn,
    }
    data = path.read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    return {
        name: np.frombuffer(data[start:][slice(*entry["data_offsets"])], types[entry["dtype"]]).reshape(entry["shape"])
        for name, entry in json.loads(data[8:start]).items()
        if name != "__metadata__"
    }


CHECKPOINTS = {
    "modelopt_fp8": lambda t: ty.Quantized(t["weight"], t["weight_scale"], "fp8"),
    "modelopt_nvfp4": lambda t: ty.Quantized(t["weight"], t["weight_scale"], "nvfp4", global_scale=t["weight_scale_2"]),
    "deepseek_fp8_block_ragged": lambda t: ty.Quantized(t["weight"], t["weight_scale_inv"], "fp8_128x128"),
    "gptoss_mxfp4": lambda t: ty.Quantized(t["down_proj_blocks"].reshape(2, 16, -1), t["down_proj_scales"], "mxfp4"),
    "ct_fp8_channel": lambda t: ty.Quantized(t["weight"], t["weight_scale"], "fp8_row"),
    "ct_mxfp8": lambda t: ty.Quantized(t["weight"], t["weight_scale"], "mxfp8"),
    "ct_mxfp4": lambda t: ty.Quantized(t["weight_packed"], t["weight_scale"], "mxfp4"),
    "ct_nvfp4": lambda t: ty.Quantized(
        t["weight_packed"], t["weight_scale"], "nvfp4", global_scale=1 / t["weight_global_scale"]
    ),
    "ct_int4_sym": lambda t: ty.Quantized(t["weight_packed"].view(np.uint8), t["weight_scale"], "int4"),
}


@pytest.mark.parametrize("name", CHECKPOINTS)
def test_checkpoints_are_wrapped_as_they_are(name):
    w = CHECKPOINTS[name](read_safetensors(VECTORS / f"checkpoints/{name}.safetensors"))
    expected = np.load(VECTORS / f"checkpoints/{name}.w.npy")
    tolerance = 2**-7 if name.startswith("ct_") else 2e-7  # compressed-tensors rounds its values to bf16.
    np.testing.assert_allclose(w.dequantize(), expected, rtol=tolerance)
    np.testing.assert_allclose(ty.gemm(np.eye(w.shape[-1]), w.mT), expected.swapaxes(-1, -2), rtol=tolerance)
