"""`launch`: how each kind of argument reaches a kernel, and what is refused."""

import re
import struct
import threading
import time
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import torch

import tilery as ty

PTX = (Path(__file__).parent / "ptx/arguments.ptx").read_text()
BYTES = np.arange(32, dtype=np.uint8)


def launch(entry, *arguments, ptx=PTX, block=1, **shape):
    ty.emulate("sm_90a").launch(ptx, *arguments, block=block, entry=entry, **shape)


def copy(target, source, size_bytes=32):
    launch("copy", target, source, block=size_bytes)


def assert_fault(kind, function, *arguments, **keywords):
    with pytest.raises(ty.KernelFault) as caught:
        function(*arguments, **keywords)
    assert caught.value.kind == kind


@pytest.mark.parametrize(
    ("values", "packed"),
    [
        ((7, 2**40, 0.1, 0.1), struct.pack("qifd", 2**40, 7, 0.1, 0.1)),
        ((-7, -(2**63), -np.inf, 1e300), struct.pack("qifd", -(2**63), -7, -np.inf, 1e300)),
        ((2**32 - 1, 2**64 - 2, -0.0, 0.0), struct.pack("QIfd", 2**64 - 2, 2**32 - 1, -0.0, 0)),
        ((True, None, ml_dtypes.bfloat16(1.5), np.float32(2)), struct.pack("qifd", 0, 1, 1.5, 2)),
        ((np.int8(-1), np.uint64(2**63), 1.0, 1.0), struct.pack("Qifd", 2**63, -1, 1, 1)),
    ],
    ids=["plain", "negative", "unsigned", "others", "numpy"],
)
def test_numbers_and_structs(values, packed):
    out = np.zeros(32, np.uint8)
    launch("echo", out, *values, b"a struct")
    assert out.tobytes() == packed + b"a struct"


@pytest.mark.parametrize("dtype", ["u1", "?", "c16", "M8[s]", "S4", "i4,f4", ml_dtypes.float8_e4m3fn], ids=str)
def test_numpy_arrays_of_any_type(dtype):
    out = np.zeros(32, np.uint8).view(dtype).reshape(2, -1)
    copy(out, BYTES.view(dtype))
    assert out.tobytes() == BYTES.tobytes()


@pytest.mark.parametrize("dtype", [torch.int32, torch.bfloat16, torch.float8_e5m2, torch.complex64], ids=str)
def test_tensors_of_any_type(dtype):
    buffer = torch.zeros(64, dtype=torch.uint8)
    copy(buffer[32:].view(dtype), torch.from_numpy(BYTES).view(dtype))
    assert buffer.tolist() == [0] * 32 + BYTES.tolist()


def test_a_parameter():
    weight = torch.nn.Parameter(torch.zeros(8))
    copy(weight, torch.ones(8))
    assert weight.tolist() == [1] * 8


def test_a_read_only_array_stays_so():
    frozen, out = np.frombuffer(BYTES.tobytes(), np.uint8), np.zeros_like(BYTES)
    copy(out, frozen)
    assert_fault("out_of_bounds", copy, frozen, np.zeros_like(BYTES))
    assert out.tolist() == frozen.tolist() == BYTES.tolist()


def test_a_jax_array_is_read_only():
    jax = pytest.importorskip("jax")
    array, out = jax.device_put(BYTES.copy(), jax.devices("cpu")[0]), np.zeros_like(BYTES)
    copy(out, array)
    assert_fault("out_of_bounds", copy, array, np.zeros_like(BYTES))
    assert out.tolist() == array.tolist() == BYTES.tolist()


@pytest.mark.parametrize("size", [0, 31])
def test_a_kernel_cannot_leave_its_arrays(size):
    buffer = np.zeros_like(BYTES)
    assert_fault("out_of_bounds", copy, buffer[:size], BYTES)
    assert not buffer[size:].any()


def test_a_null_pointer_cannot_be_followed():
    assert_fault("out_of_bounds", copy, None, BYTES)


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ({}, [1, 1, 1, 1, 1, 1, 1]),
        ({"grid": 6, "block": 33, "cluster": 2}, [6, 1, 1, 33, 1, 1, 2]),
        ({"grid": (2, 4, 3), "block": [5, 6, 7], "cluster": (2, 2)}, [2, 4, 3, 5, 6, 7, 4]),
    ],
    ids=str,
)
def test_the_shape_of_a_launch(shape, expected):
    out = np.zeros(7, np.uint32)
    launch("measure", out, **shape)
    assert out.tolist() == expected


def load_box(tensor_map, shared_bytes=2048):
    """The 1,024 bytes that a TMA load from row 2, column 32 leaves in shared memory."""
    out = np.zeros((8, 32), np.int32)
    launch("load_box", out, tensor_map, 2, 32, block=256, shared_bytes=shared_bytes)
    return out


@pytest.mark.parametrize("make", [np.asarray, torch.from_numpy], ids=["numpy", "torch"])
def test_a_tensor_map_of_padded_rows_fills_with_zeros(make):
    padded = np.arange(9 * 64, dtype=np.int32).reshape(9, 64)
    expected = np.pad(padded[2:, 32:60], [(0, 1), (0, 4)])
    np.testing.assert_array_equal(load_box(ty.TensorMap(make(padded)[:, :60], (8, 32))), expected)


def test_a_swizzled_tensor_map():
    array = np.arange(16 * 64, dtype=np.int32).reshape(16, 64)
    rows, columns = np.ogrid[:8, :32]
    expected = array[2:, 32:][rows, columns ^ 4 * rows]
    np.testing.assert_array_equal(load_box(ty.TensorMap(array, (8, 32), swizzle=128)), expected)


def test_shared_memory_ends_at_shared_bytes():
    assert_fault("out_of_bounds", load_box, ty.TensorMap(np.zeros((16, 64), np.int32), (8, 32)), shared_bytes=512)


MATRIX = np.zeros((16, 64), np.int32)


@pytest.mark.parametrize(
    ("tensor_map", "message"),
    [
        (ty.TensorMap([1, 2], (8, 32)), "`arguments[1].array` is of type list"),
        (ty.TensorMap(MATRIX, 8), "TensorMap: `box` is 8"),
        (ty.TensorMap(MATRIX, (8,)), "box"),
        (ty.TensorMap(MATRIX, (-8, 32)), "box"),
        (ty.TensorMap(MATRIX, (2**32 + 8, 32)), "box"),
        (ty.TensorMap(MATRIX, (8, 32), swizzle=3), "swizzle"),
        (ty.TensorMap(MATRIX, (8, 32), swizzle="128B"), "`swizzle` is '128B'"),
        (ty.TensorMap(MATRIX.T, (8, 32)), "last stride must be 1"),
        (ty.TensorMap(MATRIX[::-1], (8, 32)), "stride"),
        (ty.TensorMap(MATRIX[:, 1:], (8, 32)), "16"),
        (ty.TensorMap(np.zeros((16, 64), "i4,u1")["f0"], (8, 32)), "not whole elements"),
    ],
)
def test_bad_tensor_maps(tensor_map, message):
    with pytest.raises(ty.InvalidArgument, match=re.escape(message)):
        load_box(tensor_map)


def freed():
    tensor = torch.zeros(16)[8:]
    tensor.untyped_storage().resize_(0)
    return tensor


BAD_ARRAYS = {
    "gaps": (lambda: np.zeros(64, np.uint8)[::2], "ascontiguousarray"),
    "column-major": (lambda: np.zeros((4, 8), np.uint8).T, "not contiguous"),
    "expanded": (lambda: torch.zeros(1).expand(8), ".contiguous()"),
    "objects": (lambda: np.zeros(4, object), "Python objects"),
    "byte-swapped": (lambda: np.zeros(8, ">i4"), "byte-swapped"),
    "masked": (lambda: np.ma.zeros(4), "masked array"),
    "complex scalar": (lambda: np.complex64(1), "NumPy scalar"),
    "sparse": (lambda: torch.zeros(8).to_sparse(), "to_dense"),
    "meta": (lambda: torch.zeros(8, device="meta"), "is on meta"),
    "conjugated": (lambda: torch.zeros(4, dtype=torch.complex64).conj(), ".clone()"),
    "freed": (freed, "freed"),
    "list": (lambda: [0] * 32, "is of type list"),
    "text": (lambda: "0", "is of type str"),
    "huge": (lambda: 2**64, "fits in 64 bits"),
}


@pytest.mark.parametrize("case", BAD_ARRAYS)
def test_bad_arguments(case):
    make, message = BAD_ARRAYS[case]
    with pytest.raises(ty.InvalidArgument, match=rf"launch: `arguments\[1\]`.*{re.escape(message)}"):
        copy(np.zeros_like(BYTES), make())


@pytest.mark.parametrize(
    "values",
    [(1, 2, 3.0, 4.0), (1, 2, 3.0, 4.0, bytes(8), 5), (2**32, 2, 3.0, 4.0, bytes(8)), (1, 2, 3.0, 4.0, bytes(7))],
    ids=["too few", "too many", "too large", "short struct"],
)
def test_arguments_must_fit_the_parameters(values):
    out = np.zeros(32, np.uint8)
    with pytest.raises(ty.InvalidArgument, match="argument"):
        launch("echo", out, *values)
    assert not out.any()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"entry": None}, "measure"),
        ({"entry": "absent"}, "absent"),
        ({"entry": 1}, "`entry` is 1"),
        ({"ptx": PTX.encode()}, "must be a string"),
        ({"ptx": ""}, "line 1"),
        ({"grid": 0}, "grid"),
        ({"grid": -1}, "`grid` is -1"),
        ({"grid": (1, 1, 1, 1)}, "up to three"),
        ({"block": ()}, "`block` is ()"),
        ({"block": 2048}, "1024"),
        ({"grid": 3, "cluster": 2}, "cluster"),
        ({"shared_bytes": 2**20}, "shared"),
        ({"shared_bytes": -1}, "`shared_bytes` is -1"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_launches(change, message):
    out, keywords = np.zeros(7, np.uint32), {"entry": "measure", **change}
    with pytest.raises(ty.InvalidArgument, match=re.escape(message)):
        launch(keywords.pop("entry"), out, **keywords)
    assert not out.any()


@pytest.mark.parametrize("instruction", ["teleport.b32 %r0;", "é;", "mov.u32 %r0, ;"])
def test_bad_ptx_is_refused_with_its_line(instruction):
    head, tail = PTX.split("ret;", 1)
    line = head.count("\n") + 1
    with pytest.raises(ty.InvalidArgument, match=rf"\b{line}\b"):
        launch("copy", BYTES.copy(), BYTES, ptx=head + instruction + tail)


def test_an_endless_loop_stops_at_the_budget():
    emulator = ty.emulate("sm_90a", budget=1000)
    assert_fault("budget", emulator.launch, PTX, np.zeros(1, np.uint32), 2**32 - 1, block=1, entry="count")


def test_other_threads_run_meanwhile():
    counter, last = np.zeros(1, np.uint32), 2_000_000
    worker = threading.Thread(target=launch, args=("count", counter, last))
    worker.start()
    seen_unfinished = False
    while worker.is_alive():
        seen_unfinished |= 0 < counter[0] < last
        time.sleep(0.001)
    assert seen_unfinished
    assert counter[0] == last
