"""Interleaved scales and group indices, against the same matrices worked out in PyTorch."""

import pickle
import re

import numpy as np
import pytest
import torch

import tilery as ty
from scaled import E4M3, scaled, values
from support import assert_same, integers


def refused(message):
    return pytest.raises(ty.InvalidArgument, match=re.escape(message))


def interleave(scales, padding=0):
    """By reshaping, and so with no formula for an offset. The result has the padded shape."""
    rows, columns = scales.shape[-2:]
    padded = torch.nn.functional.pad(scales, (0, -columns % 4, 0, -rows % 128), value=padding)
    tiles = padded.unflatten(-1, (-1, 4)).unflatten(-3, (-1, 4, 32))
    return tiles.transpose(-4, -2).reshape(padded.shape)


def act_order(*shape, device="cpu"):
    """int4 with zeros in groups of 32, and its values."""
    *batch, n, k = shape
    groups = -(-k // 32)
    codes = torch.randint(16, (*batch, n, k + k % 2), dtype=torch.uint8)
    zeros = torch.randint(16, (*batch, n, groups), dtype=torch.uint8)
    scales = torch.randint(-2, 3, zeros.shape).exp2().half()
    index = torch.rand(*batch, k).argsort() // 32
    each = index.unsqueeze(-2).expand(shape)
    expected = (codes[..., :k].double() - zeros.gather(-1, each)) * scales.gather(-1, each)
    packed = codes[..., ::2] | codes[..., 1::2] << 4
    w = ty.Quantized(
        packed, scales, ty.Format("int4", "fp16", (1, 32)), zeros=zeros, group_index=index.int(), shape=shape
    )
    return w.to(device), expected


@pytest.mark.parametrize("shape", [(130, 192), (256, 128), (2, 3, 5, 300), (0, 64)], ids=str)
@pytest.mark.parametrize("format", ["mxfp8", "fp8_1x128", ty.Format("int8", "bf16", (2, 16))], ids=str)
def test_scales_are_converted_both_ways(device, shape, format):
    w = scaled(*shape, format=format, device=device)
    tiled = ty.convert_scales(w.mT, "interleaved")
    assert (tiled.scale_layout, tiled.shape, tiled.codes is w.codes) == ("interleaved", w.mT.shape, True)
    if w.scales.numel():
        assert_same(tiled.scales, interleave(w.scales))
    assert_same(tiled.dequantize(), values(w).float().mT)
    assert_same(ty.convert_scales(tiled, "rows").scales, w.scales)


@pytest.mark.parametrize("held", [(-1,), (2, -1), (2, 256, 8), (128, 32), (-1, 32, 16), (2, 2, 2, 32, 4, 4)], ids=str)
def test_interleaved_scales_may_have_any_shape(device, held):
    w = scaled(2, 130, 192, format="mxfp8", device=device)
    tiled = ty.Quantized(w.codes, interleave(w.scales).reshape(held), "mxfp8", scale_layout="interleaved")
    assert_same(tiled.dequantize(), values(w).float())


def test_a_batch_of_interleaved_scales_may_be_sliced(device):
    w = scaled(4, 9, 64, format="mxfp8", device=device)
    tiled = ty.Quantized(w.codes[1::2], interleave(w.scales)[1::2], "mxfp8", scale_layout="interleaved")
    assert_same(tiled.dequantize(), values(w)[1::2].float())


def nvfp4_with_nan_padding(rows):
    """And its values."""
    w = ty.quantize(torch.randn(rows, 80), "nvfp4", global_scale=torch.tensor(2**-8))
    tiles = interleave(w.scales.view(torch.uint8), padding=0x7F).view(E4M3)
    assert tiles.float().isnan().any()
    return ty.Quantized(w.codes, tiles, "nvfp4", global_scale=w.global_scale, scale_layout="interleaved"), values(w)


def test_padding_is_never_read(device):
    w, expected = nvfp4_with_nan_padding(7)
    assert_same(w.to(device).dequantize().cpu(), expected.float())
    assert not ty.convert_scales(w.to(device), "interleaved").scales.float().isnan().any()


def test_the_cpu_multiplies_interleaved_operands():
    (a, a_values), (b, b_values) = nvfp4_with_nan_padding(7), nvfp4_with_nan_padding(131)
    assert_same(ty.gemm(a, b.T, out_dtype="fp64"), a_values @ b_values.T)
    assert_same(ty.gemm(b.T, b, out_dtype="fp64"), b_values.T @ b_values)


@pytest.mark.parametrize("shape", [(20, 128), (9, 101), (2, 3, 5, 96)], ids=str)
def test_a_group_index_picks_the_scale_and_the_zero(device, shape):
    w, expected = act_order(*shape, device=device)
    assert_same(w.dequantize().cpu(), expected.float())
    assert_same(ty.convert_scales(w, "interleaved").mT.dequantize().cpu(), expected.float().mT)


def test_indices_are_clamped(device):
    index = torch.tensor([-1, 3, 1, -(2**31), 2**31 - 1, 0], dtype=torch.int32)
    scales, format = torch.tensor([[1.0, 2, 3]]), ty.Format("int8", "fp32", (1, 2))
    w = ty.Quantized(torch.ones(1, 6, dtype=torch.int8), scales, format, group_index=index)
    assert w.to(device).dequantize().tolist() == [[1, 3, 2, 1, 3, 1]]


def test_the_cpu_multiplies_by_a_group_index_on_either_side_and_along_either_axis():
    w, expected = act_order(3, 40, 101)
    x, y = integers(2, 1, 5, 101, dtype=torch.float64), integers(5, 40, dtype=torch.float64)
    assert_same(ty.gemm(x, w.mT), x @ expected.mT)
    assert_same(ty.gemm(w, x.mT), expected @ x.mT)
    assert_same(ty.gemm(y, w), y @ expected)
    assert_same(ty.gemm(w.mT, y.T), expected.mT @ y.T)
    parts = {"zeros": w.zeros[0, 0], "group_index": w.group_index[0], "shape": (101,)}
    assert_same(ty.gemm(x, ty.Quantized(w.codes[0, 0], w.scales[0, 0], w.format, **parts)), x @ expected[0, 0])


def arranged(how, block_rows=1):
    """Both ways fit the same codes and scales, so only the keyword tells them from rows."""
    w = scaled(128 * block_rows, 512, format=ty.Format("e4m3", "fp32", (block_rows, 128)))
    keyword = {"scale_layout": "interleaved", "group_index": torch.arange(512, dtype=torch.int32) % 4}
    return ty.Quantized(w.codes, w.scales, w.format, **{how: keyword[how]})


@pytest.mark.parametrize(("how", "named"), [("scale_layout", "interleaved scales"), ("group_index", "a `group_index`")])
def test_what_cannot_honour_them_refuses(how, named):
    w, x = arranged(how), scaled(128, 512, format="e4m3")
    with refused(f"quantize: `out` has {named}"):
        ty.quantize(torch.ones(128, 512), w.format, out=w)
    with refused(f"gemm: `out` has {named}"):
        ty.gemm(x.T[:128], x, out=w)
    w, x = arranged(how, block_rows=16), scaled(8, 2048, format="e4m3")
    with ty.emulate("sm_90a"):
        with refused(f"gemm: `b` has {named}"):
            ty.gemm(x, w)  # K is not its last stored axis.
        with refused(f"gemm: `a` has {named}"):
            ty.gemm(w.T, x.T)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"scale_layout": "swizzled"}, '`scale_layout` is "swizzled", but must be rows or interleaved'),
        ({"scale_layout": None}, "`scale_layout` is None"),
        ({"scale_layout": "interleaved"}, "as many elements as [128, 4]"),
        ({"group_index": torch.zeros(255, dtype=torch.int32)}, "(int32 [255]) must be int32 [256]"),
        ({"group_index": torch.zeros(1, dtype=torch.int32)}, "must be int32 [256]"),
        ({"group_index": torch.zeros(256)}, "(fp32 [256]) must be int32 [256]"),
        ({"group_index": [0] * 256}, "`group_index` is of type list"),
        ({"input_scale": torch.ones(2)}, "`input_scale` (fp32 [2]) must be one fp32 element"),
    ],
)
def test_parts_that_do_not_fit(keywords, message):
    w = scaled(8, 256, format="fp8_1x128")
    with refused(message):
        ty.Quantized(w.codes, w.scales, w.format, **keywords)


def test_everything_survives_a_pickle_and_a_move(device):
    w, expected = act_order(9, 101)
    tiles = ty.convert_scales(w, "interleaved").scales
    parts = {"zeros": w.zeros, "group_index": w.group_index, "shape": w.shape, "scale_layout": "interleaved"}
    w = ty.Quantized(w.codes, tiles, w.format, global_scale=torch.tensor(2.0), input_scale=torch.tensor(0.25), **parts)
    other = pickle.loads(pickle.dumps(w.T)).to(device)
    assert_same(other.dequantize(), 2 * expected.T.float().to(device))
    assert_same(other.input_scale, torch.tensor(0.25, device=device))
    gone = w.to("meta")
    assert all(getattr(gone, name).is_meta for name in ("codes", "scales", "zeros", "group_index"))
    assert (gone.global_scale.is_meta, gone.input_scale.is_meta, w.codes.is_meta) == (True, True, False)


def test_only_pytorch_tensors_move_and_only_to_a_device():
    with refused("`device` is torch.float16, but must be a device"):
        scaled(8, 8, format="fp8").to(torch.float16)
    with refused("only PyTorch's tensors can be moved"):
        ty.quantize(np.ones((8, 8), np.float32), "int8_row").to("cpu")


def test_new_scales_are_of_the_kind_of_the_old():
    w = ty.quantize(np.float32(np.arange(64)), "mxfp4")
    tiled = ty.convert_scales(w, "interleaved")
    assert (type(tiled.scales), tiled.scales.shape) == (np.ndarray, (128, 4))
    np.testing.assert_array_equal(ty.convert_scales(tiled, "rows").scales, w.scales, strict=True)
