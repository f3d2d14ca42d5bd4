"""Prepared weights: what they keep, what they take, and what is refused."""

import copy
import gc
import io
import pickle
import weakref

import numpy as np
import pytest
import torch

import tilery as ty
from scaled import act_order, assert_same_bits, every_code, values
from support import assert_same, integers

FORMATS = [
    "int4",
    "nvfp4",
    "mxfp4",
    "mxfp6",
    "mxfp8",
    "fp8",
    "fp8_128x128",
    "int8_row",
    ty.Format("e3m2", "ue5m3", (3, 48)),
    ty.Format("e5m2", "bf16", (None, 384)),
    ty.Format("int4", "fp16", (32, 1)),  # K is the axis before the last.
]


def assert_all_the_same(got, expected):
    assert_same_bits(got, expected)
    assert (got.is_transposed, got.scale_layout) == (expected.is_transposed, expected.scale_layout)
    for part in ("zeros", "group_index", "input_scale"):
        assert_same(getattr(got, part), getattr(expected, part))


@pytest.mark.parametrize("format", FORMATS, ids=str)
@pytest.mark.parametrize("shape", [(70, 401), (2, 1, 256), (0, 40), (5, 0), (0, 3, 32)], ids=str)
def test_it_is_converted_back_exactly(device, format, shape):
    w = ty.quantize(torch.randn(shape), format).to(device)
    prepared = ty.prepare(w)
    assert (prepared.format, prepared.shape, prepared.mT.shape) == (w.format, w.shape, w.mT.shape)
    assert prepared.device == w.codes.device
    assert_all_the_same(prepared.unprepare(), w)
    assert_same(prepared.mT.dequantize(), w.mT.dequantize())


@pytest.mark.parametrize(
    "arrange",
    [
        lambda w: w.mT,
        lambda w: ty.convert_scales(w, "interleaved"),
        act_order,
        lambda w: ty.Quantized(
            w.codes, w.scales[0], w.format, zeros=w.zeros[0], input_scale=w.scales.new_ones(1).float()
        ),
    ],
    ids=["transposed", "interleaved", "act_order", "shared_scales"],
)
def test_so_is_its_arrangement(device, arrange):
    w = arrange(every_code(2, 70, 300, format=ty.Format("int4", "fp16", (1, 32)), device=device, zeros=True))
    assert_all_the_same(ty.prepare(w).unprepare(), w)


def test_the_cpu_and_a_gpu_make_the_same_layout(device):
    w = act_order(every_code(70, 300, format="int4", zeros=True))
    x = integers(3, 300, dtype=torch.float16)
    expected = x.double() @ values(w).T
    with ty.emulate("sm_90a"):
        by_the_kernel = ty.prepare(w)
    assert_same(ty.gemm(x.to(device), by_the_kernel.to(device).T, out_dtype="fp32").cpu(), expected.float())
    assert_same(ty.gemm(x.to(device), ty.prepare(w.to(device)).T, out_dtype="fp32").cpu(), expected.float())


def test_it_is_a_snapshot_that_outlives_the_original():
    w = ty.quantize(torch.randn(8, 64), "nvfp4")
    expected, prepared, codes = w.dequantize(), ty.prepare(w), weakref.ref(w.codes)
    for part in (w.codes, w.scales, w.global_scale):
        part.zero_()
    del w, part
    gc.collect()
    assert codes() is None
    assert_same(ty.dequantize(prepared), expected)
    assert ty.prepare(prepared) is prepared
    assert repr(prepared.T) == "<Prepared nvfp4 [64, 8], transposed>"


@pytest.mark.parametrize(
    ("n", "k"), [(1024, 4096), (576, 7168), (5760, 2880), (2048, 7392), (2048, 704), (192, 576), (960, 960)]
)
@pytest.mark.parametrize(
    ("format", "scale_bits"),
    [
        ("nvfp4", 8),
        ("mxfp4", 8),
        ("mxfp8", 8),
        ("fp8_128x128", 32),
        ("int8_row", 32),
        *((ty.Format("int4", "fp16", (1, group)), bits) for group in (32, 64, 128) for bits in (16, 20)),
        *((ty.Format("int4", "fp16", (1, None)), bits) for bits in (16, 20)),
        ("fp8", 32),
    ],
    ids=str,
)
def test_it_takes_at_most_5_percent_more_than_a_checkpoint(format, scale_bits, n, k):
    w = ty.quantize(torch.zeros(1, k), format)
    scales = w.scales.expand(-(-n // (w.format.block[0] or n)), -1)
    zeros = torch.zeros((), dtype=torch.uint8).expand(scales.shape) if scale_bits == 20 else None  # Of 4 bits each.
    w = ty.Quantized(w.codes.expand(n, -1), scales, format, zeros=zeros)
    assert ty.prepare(w).nbytes <= 1.05 * (w.codes.numel() + scales.numel() * scale_bits / 8)


def test_a_pickle_holds_the_standard_form():
    w = act_order(every_code(70, 300, format="int4", zeros=True)).T
    prepared = ty.prepare(w)
    assert_all_the_same(prepared.__getstate__(), w)
    file = io.BytesIO()
    torch.save(prepared, file)
    file.seek(0)
    for loaded in (pickle.loads(pickle.dumps(prepared)), torch.load(file, weights_only=False), copy.deepcopy(prepared)):
        assert isinstance(loaded, ty.Prepared)
        assert_all_the_same(loaded.unprepare(), w)


def test_numpy_arrays():
    w = ty.quantize(np.random.default_rng(0).normal(size=(9, 70)).astype(np.float32), "mxfp4")
    x = np.eye(70, dtype=np.float32)
    np.testing.assert_array_equal(ty.gemm(x, ty.prepare(w).T), w.T.dequantize(), strict=True)


def with_index(index):
    w = every_code(4, 64, format=ty.Format("int4", "fp16", (1, 32)))
    return ty.Quantized(w.codes, w.scales, w.format, group_index=torch.tensor(index, dtype=torch.int32))


@pytest.mark.parametrize(
    ("weight", "message"),
    [
        (torch.ones(4, 64), "`weight` is of type torch.Tensor, but must be a ty.Quantized"),
        (ty.quantize(torch.ones(64), "int4"), "is no matrix"),
        (ty.quantize(torch.ones(4, 64), ty.Format("int4", "fp16", (1, 8))), "must be a multiple of 16"),
        (with_index([0] * 33 + [1] * 31), "names block 0 for 33 columns.*takes such a weight unprepared"),
        (with_index([0] * 32 + [1] * 31 + [7]), "names block 1 for 31 columns"),
        (with_index([-1] + [0] * 31 + [1] * 32), "names block -1 for 1 columns"),
    ],
)
def test_what_cannot_be_prepared(weight, message):
    with pytest.raises(ty.InvalidArgument, match=message):
        ty.prepare(weight)


def test_an_absurd_size_is_refused_at_once():
    one = torch.zeros((), dtype=torch.int8)
    with pytest.raises(ty.OutOfMemory, match="would take"):
        ty.prepare(ty.Quantized(one.expand(2**30, 2**30), torch.ones(()), ty.Format("int8", "fp32", (None, None))))


def test_where_it_cannot_stand():
    x, w = integers(128, 128), ty.prepare(ty.quantize(torch.ones(128, 128), "fp8"))
    cases = {
        "`out` is prepared": lambda: ty.gemm(x, x, out=w),
        "`c` is a Prepared, but must be a plain array": lambda: ty.gemm(x, x, c=w),
        r"Pass its `unprepare\(\)`": lambda: ty.convert_scales(w, "rows"),
        "`b` was prepared with its other axis as K. Pass its transpose": lambda: ty.gemm(x, w),
        "`a` is prepared, and so is the other input": lambda: ty.gemm(w, w.T),
    }
    for message, call in cases.items():
        with ty.emulate("sm_90a"), pytest.raises(ty.InvalidArgument, match=message):
            call()
