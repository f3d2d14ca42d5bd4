import ml_dtypes
import numpy as np
import pytest
import torch

import tilery as ty
from operations import OPERATIONS, compare

cupy = pytest.importorskip("cupy")
pytestmark = pytest.mark.gpu

RANDOM = np.random.default_rng(0)


def integers(*shape):
    return RANDOM.integers(-3, 4, shape).astype(np.float16)


@pytest.mark.parametrize("k", [24, 21])
def test_the_result_is_a_cupy_array(k):
    a, b = integers(3, 40, k), integers(16, k)
    d = ty.gemm(cupy.asarray(a)[:, ::-1], cupy.asarray(b).T, out_dtype=cupy.float32)
    assert isinstance(d, cupy.ndarray)
    assert d.dtype == np.float32
    np.testing.assert_array_equal(d.get(), a[:, ::-1] @ b.T)


@pytest.mark.skipif(int(cupy.__version__.split(".")[0]) < 14, reason="CuPy has bf16 from version 14")
def test_bf16():
    a, b = integers(40, 24), integers(16, 24)
    d = ty.gemm(cupy.asarray(a.astype(ml_dtypes.bfloat16)), cupy.asarray(b.astype(ml_dtypes.bfloat16)).T)
    np.testing.assert_array_equal(d.get().astype(np.float16), a @ b.T)


def test_fp8_codes_are_kept_in_bytes():
    x, weight = integers(40, 256), integers(16, 256)
    a, w = (ty.quantize(cupy.asarray(each), "fp8_1x128") for each in (x, weight))
    assert (a.codes.dtype, a.scales.strides) == (np.uint8, (4, 160))
    expected = a.dequantize().get() @ w.dequantize().get().T
    np.testing.assert_allclose(ty.gemm(a, w.T, out_dtype="fp32").get(), expected, atol=0.25)


@pytest.mark.parametrize("name", OPERATIONS)
def test_every_other_operation(name):
    compare(name, lambda array: cupy.asarray(array, order="C"), cupy.asnumpy)


def test_tokens_are_appended_to_a_cache():
    q, new = cupy.asarray(integers(1, 1, 1, 64)), cupy.asarray(integers(2, 1, 1, 1, 64))
    cache, lengths = cupy.zeros((2, 1, 8, 1, 64), np.float16), cupy.zeros(1, np.int32)
    out = ty.attention(q, cache[0], cache[1], cache_seqlens=lengths, new_k=new[0], new_v=new[1])
    np.testing.assert_array_equal(cache.get()[:, :, :1], new.get())
    np.testing.assert_array_equal(out.get(), new.get()[1])


def test_the_call_is_queued_on_the_current_stream():
    a, b = integers(40, 24), integers(16, 24)
    a_gpu, b_gpu, out = cupy.asarray(a), cupy.asarray(b).T, cupy.zeros((40, 16), np.float16)
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        ty.gemm(a_gpu, b_gpu, out=out)
        graph = stream.end_capture()
        assert not out.get().any()
        graph.launch()
        np.testing.assert_array_equal(out.get(), a @ b.T)


def test_an_operand_of_another_framework_is_waited_for():
    a, b = cupy.asarray(integers(40, 24)), torch.zeros(16, 24, dtype=torch.float16, device="cuda")
    ty.gemm(a, b.T)
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(40_000_000)
        b.fill_(1)
        d = ty.gemm(a, b.T)
    np.testing.assert_array_equal(d.get(), a.get() @ np.ones((24, 16), np.float16))
