"""Kernels from another compiler, which show that the emulator reads the ISA as others do."""

import numpy as np
import pytest
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

import tilery as ty

TILE = tl.constexpr(64)
SCRATCH_POINTERS = (None, None)  # Triton appends these to the parameters.
SEEDS = range(4)


@triton.jit
def by_pointers(a, b, d, m, n, k):
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    columns = tl.program_id(1) * TILE + tl.arange(0, TILE)[None, :]
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, k, TILE):
        steps = start + tl.arange(0, TILE)
        left = tl.load(a + rows * k + steps[None, :], (rows < m) & (steps[None, :] < k), 0)
        right = tl.load(b + steps[:, None] * n + columns, (steps[:, None] < k) & (columns < n), 0)
        total = tl.dot(left, right, total)
    tl.store(d + rows * n + columns, total, (rows < m) & (columns < n))


@triton.jit
def by_descriptors(a, b, d, k):
    row, column = tl.program_id(0) * TILE, tl.program_id(1) * TILE
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, k, TILE):
        total = tl.dot(a.load([row, start]), b.load([start, column]), total)
    d.store([row, column], total.to(tl.float16))


@pytest.fixture(scope="module")
def compile_for_hopper(tmp_path_factory):
    cache = tmp_path_factory.mktemp("triton")

    def compile_kernel(function, types, multiples_of_16=()):
        signature = dict(zip(function.arg_names, types, strict=True))
        hints = {(function.arg_names.index(name),): [["tt.divisibility", 16]] for name in multiples_of_16}
        with triton.knobs.cache.scope():
            triton.knobs.cache.dir = str(cache)
            source = ASTSource(function, signature, {}, hints)
            return triton.compile(source, GPUTarget("cuda", 90, 32), {"num_warps": 4, "num_stages": 3})

    return compile_kernel


def problem(seed, m, n, k, out_dtype):
    """Small integers, whose product is exact, and an output of NaN."""
    random = np.random.default_rng(seed)
    a, b = (random.integers(-3, 4, shape).astype(np.float16) for shape in [(m, k), (k, n)])
    return a, b, np.full((m, n), np.nan, out_dtype)


def launch(emulator, kernel, d, *arguments):
    ptx, grid = kernel.asm["ptx"], [triton.cdiv(size, TILE.value) for size in d.shape]
    assert "wgmma.mma_async" in ptx
    emulator.launch(ptx, *arguments, *SCRATCH_POINTERS, grid=grid, block=128, shared_bytes=kernel.metadata.shared)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(("m", "n", "k"), [(131, 80, 336), (1, 16, 16)])
def test_pointers(compile_for_hopper, seed, m, n, k):
    kernel = compile_for_hopper(by_pointers, ["*fp16", "*fp16", "*fp32", "i32", "i32", "i32"], "abdnk")
    assert "cp.async.cg" in kernel.asm["ptx"]
    a, b, d = problem(seed, m, n, k, np.float32)
    # Triton puts no proxy fence between cp.async and wgmma.
    launch(ty.emulate("sm_90a", seed=seed, check_proxy_fences=False), kernel, d, a, b, d, m, n, k)
    np.testing.assert_array_equal(d, a.astype(np.float64) @ b)


def descriptor(array):
    """The parameters that Triton makes of one."""
    return ty.TensorMap(array, (64, 64), swizzle=128), *array.shape, array.shape[1], 1


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(("m", "n", "k"), [(131, 72, 328), (1, 8, 8)])
def test_descriptors(compile_for_hopper, seed, m, n, k):
    kernel = compile_for_hopper(by_descriptors, ["tensordesc<fp16[64,64]>"] * 3 + ["i32"])
    assert "cp.async.bulk.tensor" in kernel.asm["ptx"]
    a, b, d = problem(seed, m, n, k, np.float16)
    launch(ty.emulate("sm_90a", seed=seed), kernel, d, *descriptor(a), *descriptor(b), *descriptor(d), k)
    np.testing.assert_array_equal(d, a.astype(np.float64) @ b)
