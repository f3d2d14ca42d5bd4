"""Order among kernels, streams, graphs and threads."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import tilery as ty
from support import assert_same, integers, product, run_python

pytestmark = pytest.mark.gpu

ALIGNED_AND_REPACKED = pytest.mark.parametrize("k", [512, 509])

# Left to itself, the planner would spread a deep K over all SMs, and the next kernel would find no room beside it.
SLOW = pytest.mark.parametrize(
    "slow",
    [{"schedule": "data_parallel"}, *({"splits": 2, "reduction": name} for name in ("ordered", "separate", "cluster"))],
    ids=str,
)


def operands(m, n, k):
    return integers(m, k, device="cuda"), integers(n, k, device="cuda").T


def stall():
    """Keeps the current stream waiting for some 20 ms, so that what follows is queued before any of it runs."""
    torch.cuda._sleep(40_000_000)


def run_queued(work):
    stall()
    work()


def run_as_graph(work):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        work()
    graph.replay()
    torch.cuda.synchronize()


@pytest.mark.parametrize("busy", [False, True], ids=["alone", "beside another stream"])
@pytest.mark.parametrize(
    ("m", "n", "k", "choices"),
    [(8, 8192, 8192, {"cluster": (4, 1)}), (128, 128, 32768, {}), (2048, 2304, 1024, {}), (257, 255, 1001, {})],
    ids=str,
)
def test_the_same_bits_every_time(m, n, k, choices, busy):
    a, b = (torch.randn_like(tensor) for tensor in operands(m, n, k))
    first = ty.gemm(a, b, **choices)
    load, other = integers(4096, 4096, device="cuda"), torch.cuda.Stream()
    differences = torch.zeros((), dtype=torch.int64, device="cuda")
    torch.cuda.synchronize()
    for _ in range(1000):
        if busy:
            with torch.cuda.stream(other):
                torch.mm(load[:1024], load)
        differences += (ty.gemm(a, b, **choices) != first).sum()
    torch.cuda.synchronize()
    assert differences == 0


@pytest.mark.parametrize("run", [run_queued, run_as_graph])
@ALIGNED_AND_REPACKED
def test_a_chain_reads_nothing_early(run, k):
    """Each step permutes the columns. The grids are small, so that a kernel has room to start beside the last."""
    order = torch.randperm(k, device="cuda")
    weight = torch.eye(k, dtype=torch.bfloat16, device="cuda")[order]
    x = integers(256, k, device="cuda")
    y, expected = torch.zeros_like(x), x.clone()
    ty.gemm(x, weight.T, out=y)

    def chain():
        for step in range(30):
            ty.gemm(x, weight.T, out=y)
            if step % 3 == 0:
                y.neg_()
            ty.gemm(y, weight.T, c=x, beta=0, out=x)

    run(chain)
    for step in range(30):
        expected = expected[:, order][:, order] * (-1 if step % 3 == 0 else 1)
    assert_same(x, expected)


@pytest.mark.parametrize("run", [run_queued, run_as_graph])
@pytest.mark.parametrize("role", ["a", "b", "c", "bias"])
@SLOW
def test_a_fast_call_waits_for_the_slow_one_that_makes_its_operand(run, role, slow):
    slow_a, slow_b = operands(64, 64, 65536)
    made = torch.zeros(64, 64, dtype=torch.bfloat16, device="cuda")
    identity = torch.eye(64, dtype=torch.bfloat16, device="cuda")
    fast = {"a": identity, "b": identity, role: made[-1] if role == "bias" else made}
    ty.gemm(slow_a, slow_b, out=made, **slow)
    expected = ty.gemm(**fast)
    out = torch.zeros_like(expected)
    made.zero_()

    run(lambda: (ty.gemm(slow_a, slow_b, out=made, **slow), ty.gemm(**fast, out=out)))
    assert_same(out, expected)


@pytest.mark.parametrize("run", [run_queued, run_as_graph])
@pytest.mark.parametrize("k", [65536, 65533])
@SLOW
def test_a_fast_call_does_not_overwrite_what_a_slow_one_still_reads(run, k, slow):
    slow_a, slow_b = operands(64, 64, k)
    fast_a, fast_b = operands(64, 64, 64)
    expected = product(slow_a, slow_b)
    out = ty.gemm(slow_a, slow_b, **slow).zero_()
    ty.gemm(fast_a, fast_b, out=slow_a.clone()[:, -64:])

    run(lambda: (ty.gemm(slow_a, slow_b, out=out, **slow), ty.gemm(fast_a, fast_b, out=slow_a[:, -64:])))
    assert_same(out, expected)
    assert_same(slow_a[:, -64:], product(fast_a, fast_b))


@ALIGNED_AND_REPACKED
def test_the_call_is_queued_on_the_current_stream(k):
    a, b = operands(256, 256, k)
    expected, late = product(a, b), torch.zeros_like(a)
    ty.gemm(late, b)
    side = torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        ty.gemm(late, b)  # Fills this stream's share of PyTorch's cache.
        stall()
        late.copy_(a)
        d = ty.gemm(late, b)
        assert not side.query()
    side.synchronize()
    assert_same(d, expected)


@ALIGNED_AND_REPACKED
def test_graphs_are_independent(k):
    cases = [operands(256, 256, k) for _ in range(3)]
    graphs, results = [torch.cuda.CUDAGraph() for _ in cases], []
    for index, (a, b) in enumerate(cases):
        with torch.cuda.graph(graphs[index]):
            results.append(ty.gemm(a, b))
    del graphs[0], cases[0], results[0]
    torch.cuda.empty_cache()
    ty.gemm(*operands(2048, 2048, k))

    for a, _ in cases:
        a.neg_()
    torch.cuda.synchronize()
    for graph, stream in zip(graphs, [torch.cuda.Stream(), torch.cuda.Stream()], strict=True):
        with torch.cuda.stream(stream):
            for _ in range(20):
                graph.replay()
    torch.cuda.synchronize()
    for (a, b), d in zip(cases, results, strict=True):
        assert_same(d, product(a, b))


COLD_CAPTURE = """
import torch
import tilery as ty

a, b = (torch.zeros(256, 509, dtype=torch.bfloat16, device="cuda") for _ in range(2))
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    d = ty.gemm(a, b.T)
a.fill_(2), b.fill_(3)
graph.replay()
assert (d == torch.tensor(6 * 509).bfloat16()).all()
"""


def test_the_first_call_of_a_process_can_be_captured(tmp_path):
    run_python("-c", COLD_CAPTURE, TILERY_CACHE=tmp_path)


def test_many_threads():
    cases = [operands(64 * (1 + index), 320, 256 + index % 2) for index in range(8)]
    expected = [product(a, b) for a, b in cases]
    torch.cuda.synchronize()

    def is_always_right(case, want):
        with torch.cuda.stream(torch.cuda.Stream()):
            return bool((torch.stack([ty.gemm(*case) for _ in range(100)]) == want).all())

    with ThreadPoolExecutor(len(cases)) as pool:
        assert all(pool.map(is_always_right, cases, expected))
