"""The classes Format and Quantized, with the arrays of each library."""

import copy
import gc
import pickle
import re
import weakref

import numpy as np
import pytest
import torch

import tilery as ty
from scaled import E4M3, E5M2, assert_same_bits, scaled, values
from support import assert_same, run_python

PRESETS = {
    "fp8": ("e4m3", "fp32", (None, None)),
    "fp8_row": ("e4m3", "fp32", (1, None)),
    "fp8_1x128": ("e4m3", "fp32", (1, 128)),
    "fp8_128x128": ("e4m3", "fp32", (128, 128)),
    "int8_row": ("int8", "fp32", (1, None)),
    "int4": ("int4", "fp16", (1, 128)),
    "nvfp4": ("e2m1", "ue4m3", (1, 16)),
    "mxfp4": ("e2m1", "ue8m0", (1, 32)),
    "mxfp6": ("e2m3", "ue8m0", (1, 32)),
    "mxfp8": ("e4m3", "ue8m0", (1, 32)),
}


def refused(message):
    return pytest.raises(ty.InvalidArgument, match=re.escape(message))


@pytest.mark.parametrize("name", PRESETS)
def test_a_name_is_a_preset(name):
    preset = ty.Format.preset(name)
    assert (preset.element, preset.scale, preset.block) == PRESETS[name]
    assert preset == ty.Format(*PRESETS[name]) == name == str(preset)
    assert {name: 1}[preset] == 1
    assert [other for other in PRESETS if preset == other] == [name]


def test_a_format_without_a_name():
    format = ty.Format("e2m1", "ue5m3", (1, 32))
    assert repr(format) == "Format('e2m1', 'ue5m3', (1, 32))"
    assert pickle.loads(pickle.dumps(format)) == format != ty.Format("e2m1", "ue5m3", (1, 16))
    assert format not in (None, 3, "nvfp4")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("e3m4", "fp32", (1, 32)), '`element` is "e3m4"'),
        (("bf16", "fp32", (1, 32)), '`element` is "bf16", but must be e4m3'),
        (("e4m3", "int8", (1, 32)), '`scale` is "int8", but must be fp32'),
        (("e4m3", None, (1, 32)), "`scale` is None"),
        (("e4m3", "fp32", (0, 32)), "must be 1 or more"),
        (("e4m3", "fp32", 32), "such as (1, 128)"),
        (("e4m3", "fp32", (1, 32.0)), "such as (1, 128)"),
    ],
)
def test_bad_formats(arguments, message):
    with refused(message):
        ty.Format(*arguments)


def test_it_wraps_the_very_arrays():
    codes, scales = torch.zeros(3, 130, 200).to(E4M3), torch.ones(3, 2, 2)
    w = ty.Quantized(codes, scales, "fp8_128x128")
    assert (w.shape, w.mT.shape, w.mT.mT.shape) == ((3, 130, 200), (3, 200, 130), (3, 130, 200))
    assert (w.is_transposed, w.mT.is_transposed, w.format, w.global_scale, w.zeros) == (
        False,
        True,
        "fp8_128x128",
        None,
        None,
    )
    assert w.codes is w.mT.codes is codes
    assert w.scales is w.mT.scales is scales
    assert repr(w.mT) == "<Quantized fp8_128x128 [3, 200, 130], transposed>"
    with refused("Use `mT` for a batch"):
        _ = w.T
    with refused("needs two axes"):
        _ = ty.Quantized(codes[0, 0], scales[0, 0], "fp8_1x128").mT


def test_an_odd_number_of_4_bit_columns_is_stated():
    codes, scales = torch.zeros(4, 17, dtype=torch.uint8), torch.zeros(4, 2, dtype=torch.uint8)
    assert ty.Quantized(codes, scales, "mxfp4").shape == (4, 34)
    assert ty.Quantized(codes, scales, "mxfp4", shape=(4, 33)).T.shape == (33, 4)
    with refused("said to have 32 columns"):
        ty.Quantized(codes, scales, "mxfp4", shape=(4, 32))
    with refused("`shape` is [5, 33]"):
        ty.Quantized(codes, scales, "mxfp4", shape=(5, 33))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"scales": torch.ones(2, 2)}, "(fp32 [2, 2]) must have the shape [2, 3]"),
        ({"scales": torch.ones(3, 2)}, "Pass its transpose"),
        ({"scales": torch.ones(130, 3)}, "must have the shape [2, 3]"),
        ({"scales": torch.ones(2, 3).double()}, "must have the type fp32, bf16, fp16 or ue8m0"),
        ({"scales": torch.ones(2, 3).int()}, "and the shape [2, 3]"),
        ({"scales": torch.ones(2, 3).byte()}, "If its bytes are ue8m0, say so"),
        ({"scales": 1.0}, "`scales` is of type float"),
        ({"scales": None}, "`scales` is of type NoneType"),
        ({"codes": torch.ones(130, 300)}, "To convert values, call `quantize`"),
        ({"codes": torch.ones(130, 300).to(E5M2)}, "must have the type e4m3"),
        ({"codes": torch.ones(130, 300).to(torch.float8_e4m3fnuz)}, "whose codes mean other values"),
        ({"format": "fp8_64x64"}, "must be fp8, fp8_row, fp8_1x128"),
        ({"format": E4M3}, "must be a ty.Format or a name"),
        ({"global_scale": torch.ones(2)}, "must be one fp32 element"),
        ({"global_scale": 2.0}, "`global_scale` is of type float"),
        ({"zeros": torch.ones(2, 3).byte()}, "applies to integer elements"),
        ({"shape": 300}, "`shape` is 300"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_parts_that_do_not_fit(change, message):
    good = {"codes": torch.ones(130, 300).to(E4M3), "scales": torch.ones(2, 3), "format": "fp8_128x128"}
    with refused(message):
        ty.Quantized(**{**good, **change})


def test_arrays_are_looked_at_anew_by_each_call():
    w = scaled(8, 256, format="fp8_1x128")
    w.dequantize()
    w.scales.data = w.scales * 4
    assert_same(w.dequantize("fp64"), values(w))
    w.scales.resize_(8, 1)
    with refused("`b.scales` (fp32 [8, 1]) must have the shape [8, 2]"):
        ty.gemm(torch.ones(2, 256), w.T)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda q: pickle.loads(pickle.dumps(q))], ids=["deepcopy", "pickle"])
def test_copies(clone):
    w = ty.quantize(torch.randn(5, 33), ty.Format("e2m1", "ue5m3", (1, 16))).T
    other = clone(w)
    assert other.codes is not w.codes
    assert_same_bits(other, w)


@pytest.mark.parametrize("format", ["fp8", "fp8_128x128", "mxfp8", "nvfp4"])
def test_torch_saves_fp8_parts(format, tmp_path):
    w = ty.quantize(torch.randn(5, 256), format)
    torch.save(w, tmp_path / "w.pt")
    assert_same_bits(torch.load(tmp_path / "w.pt", weights_only=False), w)


def test_the_state_in_a_stored_pickle_keeps_its_meaning():
    codes, scales, global_scale = np.uint8([[0x21, 0x03]]), np.float32([[4]]), np.float32([0.5])
    w = ty.Quantized.__new__(ty.Quantized)
    state = (1, codes, scales, ty.Format("e2m1", "fp32", (1, 16)), global_scale, None, 3, True)
    for wrong in (
        (2, *state[1:]),
        (1, *state[1:], None, "rows", None),
        (3, *state[1:], None, "rows", None),
        state[:2],
        (*state, None),
        (*state[:3], "fp8", *state[4:]),
        (*state[:3], None, *state[4:]),
    ):
        with refused("damaged, or comes from a newer"):
            w.__setstate__(wrong)
    w.__setstate__(state)
    assert w.dequantize().tolist() == [[1], [2], [3]]
    version, *_, group_index, scale_layout, input_scale = w.__getstate__()
    assert (version, group_index, scale_layout, input_scale) == (2, None, "rows", None)


def test_a_cycle_through_an_array_is_collected():
    w = scaled(8, 8, format="fp8")
    w.codes.wrapped = w
    codes = weakref.ref(w.codes)
    del w
    gc.collect()
    assert codes() is None


def test_pytorch_has_types_for_fp4_and_its_scales():
    w = ty.quantize(torch.randn(8, 64), "mxfp4")
    typed = ty.Quantized(w.codes.view(torch.float4_e2m1fn_x2), w.scales.view(torch.float8_e8m0fnu), "mxfp4")
    assert typed.shape == (8, 64)
    assert_same(typed.dequantize("fp64"), values(w))


@pytest.mark.parametrize("library", ["numpy", "jax.numpy"])
def test_other_libraries(library):
    ml_dtypes, xp = pytest.importorskip("ml_dtypes"), pytest.importorskip(library)
    x, weight = torch.randn(2, 5, 200), torch.randn(130, 200)

    def layer(x, weight):
        return ty.gemm(ty.quantize(x, "fp8_1x128"), ty.quantize(weight, "mxfp8").T, out_dtype="fp8_1x128")

    got = layer(xp.asarray(x.numpy()), xp.asarray(weight.numpy()))
    assert type(got.codes) is type(got.scales) is type(xp.zeros(1))
    assert got.codes.dtype == ml_dtypes.float8_e4m3fn
    np.testing.assert_array_equal(got.dequantize(), layer(x, weight).dequantize())

    ones = np.ones((2, 32))
    twos = xp.asarray(2 * ones[:, :1].astype(np.float32)).astype(ml_dtypes.float8_e8m0fnu)
    w = ty.Quantized(xp.asarray(ones.astype(ml_dtypes.float8_e5m2)), twos, ty.Format("e5m2", "ue8m0", (1, 32)))
    np.testing.assert_array_equal(w.dequantize(), 2 * ones)
    sums = ty.gemm(xp.asarray(ones.astype(np.int8)), xp.asarray(ones.T.astype(np.int8)))
    assert (sums.dtype, sums.tolist()) == (np.int32, [[32, 32]] * 2)
    for dtype, message in [(ml_dtypes.float8_e5m2fnuz, "other values"), (ml_dtypes.float4_e2m1fn, "Pack two codes")]:
        with refused(message):
            ty.Quantized(xp.asarray(ones.astype(dtype)), twos, "mxfp4")


WITHOUT_ML_DTYPES = """
import sys
sys.modules["ml_dtypes"] = None
import numpy as np, tilery as ty
q = ty.quantize(np.array([[448, -1]], np.float32), "fp8_row")
assert q.codes.dtype == np.uint8 and q.codes.tolist() == [[0x7E, 0xB8]]
assert ty.gemm(q, q.T, out_dtype="fp32").tolist() == [[448**2 + 1]]
"""


def test_numpy_alone_keeps_fp8_in_bytes():
    run_python("-c", WITHOUT_ML_DTYPES)
