"""Offsets beyond 32 bits, and what a call costs in memory and in kernels."""

import math

import pytest
import torch

import tilery as ty
from support import integers, run_python

pytestmark = pytest.mark.gpu

PARTIAL_SUM_BYTES = 66 * 2**20  # 64 MiB, and what alignment and PyTorch's allocator may add.


@pytest.fixture(autouse=True)
def _give_memory_back():
    yield
    torch.cuda.empty_cache()


@pytest.mark.parametrize("batch", [48, 1])
def test_an_output_beyond_32_bit_offsets(batch):
    rows, columns, guard = 49152, 65536, 2**20
    buffer = torch.full((guard + rows * columns + guard,), math.nan, dtype=torch.bfloat16, device="cuda")
    out = buffer[guard:-guard].view(batch, rows // batch, columns)
    a, b = integers(batch, rows // batch, 64, device="cuda"), integers(batch, columns, 64, device="cuda").mT
    ty.gemm(a, b, out=out)

    for a_matrix, b_matrix, d_matrix in zip(a, b.float(), out, strict=True):
        for a_rows, d_rows in zip(a_matrix.split(1024), d_matrix.split(1024), strict=True):
            assert torch.equal(d_rows, (a_rows.float() @ b_matrix).bfloat16())
    assert buffer[:guard].isnan().all()
    assert buffer[-guard:].isnan().all()


@pytest.mark.parametrize("k", [32768, 32771], ids=["aligned", "unaligned"])
def test_an_input_beyond_32_bit_offsets(k):
    big, small = integers(66000, k, device="cuda"), integers(16, k, device="cuda")
    assert big.numel() > 2**31
    expected = torch.cat([rows.float() @ small.float().T for rows in big.split(8192)])
    assert torch.equal(ty.gemm(big, small.T, out_dtype="fp32"), expected)
    assert torch.equal(ty.gemm(small, big.T, out_dtype="fp32"), expected.T)


@pytest.mark.parametrize(
    ("choices", "most_bytes"),
    [
        ({"schedule": "data_parallel"}, 0),
        ({"splits": 2, "reduction": "cluster"}, 0),
        ({}, PARTIAL_SUM_BYTES),
        ({"splits": 4, "reduction": "ordered"}, PARTIAL_SUM_BYTES),  # One launch would need 256 MiB.
    ],
    ids=str,
)
def test_an_aligned_problem_takes_memory_only_for_partial_sums(choices, most_bytes):
    a, b, out = (integers(4096, 4096, device="cuda") for _ in range(3))
    ty.gemm(a, b.T, out=out, **choices)
    torch.cuda.synchronize()
    torch.cuda.reset_peak_memory_stats()
    allocated, free = torch.cuda.memory_allocated(), torch.cuda.mem_get_info()[0]
    for _ in range(20):
        ty.gemm(a, b.T, out=out, **choices)
    assert torch.cuda.mem_get_info()[0] >= free
    assert torch.cuda.max_memory_allocated() - allocated <= most_bytes


def test_workspace_comes_from_pytorch_and_goes_back():
    a, b, out = (integers(1001, 1001, device="cuda") for _ in range(3))
    torch.cuda.reset_peak_memory_stats()
    allocated = torch.cuda.memory_allocated()
    ty.gemm(a, b.T, out=out)
    assert torch.cuda.max_memory_allocated() > allocated >= torch.cuda.memory_allocated()


EVERY_M = """
import torch
import tilery as ty

x, weight, y = (torch.ones(shape, dtype=torch.bfloat16, device="cuda") for shape in
                [(20000, 1024), (4096, 1024), (20000, 4096)])
for m in range(1, 20001):
    ty.gemm(x[:m], weight.T, out=y[:m])
assert (y == 1024).all()
"""


def test_every_m_needs_only_a_handful_of_kernels(tmp_path):
    run_python("-c", EVERY_M, TILERY_CACHE=tmp_path)
    kernels = [path.name for path in tmp_path.glob("*.kernel")]
    gemms = [name for name in kernels if not name.startswith("tilery_sum_parts")]
    assert 1 <= len(gemms) <= 8
    assert len(kernels) <= len(gemms) + 1
