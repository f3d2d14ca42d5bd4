"""Split tiles on a real GPU: no hang, no varying bits, and no scratch memory shared by mistake."""

import ctypes
import hashlib
import math
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import triton
import triton.language as tl
from triton.language.extra.cuda import globaltimer

import tilery as ty
from support import assert_same, integers, product, run_python
from test_gpu_streams import operands, run_as_graph, run_queued, stall

pytestmark = pytest.mark.gpu

# Two splits fit in one cluster even beside a 4x1 block of tiles.
SPLIT = {
    "stream_k ordered": {"schedule": "stream_k", "reduction": "ordered"},
    "stream_k separate": {"schedule": "stream_k", "reduction": "separate"},
    "split_k ordered": {"schedule": "split_k", "splits": 5, "reduction": "ordered"},
    "split_k separate": {"schedule": "split_k", "splits": 5, "reduction": "separate"},
    "split_k cluster": {"schedule": "split_k", "splits": 2, "reduction": "cluster"},
}
UNORDERED = {
    "stream_k unordered": {"schedule": "stream_k", "reduction": "unordered"},
    "split_k unordered": {"schedule": "split_k", "splits": 5, "reduction": "unordered"},
}
REPEATABLE = {"default": {}, **SPLIT}
EVERY = {**REPEATABLE, **UNORDERED, "data_parallel": {"schedule": "data_parallel"}}

DEEP = 128, 128, 32768
MIB = 2**20


def each(schedules):
    return pytest.mark.parametrize("choices", schedules.values(), ids=list(schedules))


def gemm(a, b, **choices):
    """In fp32, because rounding to bf16 would hide most changes in the order of a sum."""
    return ty.gemm(a, b, out_dtype="fp32", **choices)


def normal_operands(m, n, k):
    generator = torch.Generator("cuda").manual_seed(0)
    a, b = (torch.randn(rows, k, generator=generator, device="cuda", dtype=torch.bfloat16) for rows in (m, n))
    return a, b.T


class Checked:
    """A call that counts its right results on the GPU. Its input changes each time, so that stale parts show."""

    def __init__(self, shape, **choices):
        self.a, self.b = operands(*shape)
        self.choices = choices
        self.expected = product(self.a, self.b, torch.float32)
        self.right = torch.zeros((), dtype=torch.int64, device="cuda")
        self.run()
        assert self.right.item() == 1
        self.right.zero_()
        torch.cuda.synchronize()

    def run(self, times=1):
        for _ in range(times):
            self.a.neg_()
            self.expected.neg_()
            self.right += (gemm(self.a, self.b, **self.choices) == self.expected).all()


@triton.jit(do_not_specialize=["nanoseconds"])
def spin(started, released, nanoseconds):
    tl.atomic_add(started, 1)
    now = globaltimer()
    end = now + nanoseconds
    while (now < end) & (tl.load(released, volatile=True) == 0):
        now = globaltimer()


class Squatter:
    """Holds three quarters of the SMs from a stream of its own."""

    def __init__(self):
        self.sms = torch.cuda.get_device_properties(0).multi_processor_count * 3 // 4
        self.stream = torch.cuda.Stream()
        self.started, self.released = (torch.zeros(1, dtype=torch.int32, device="cuda") for _ in range(2))
        torch.cuda.synchronize()
        self.hold(seconds=0)  # Loading a kernel later might wait for the GPU to be idle.
        torch.cuda.synchronize()
        self.started.fill_(0)
        torch.cuda.synchronize()

    def hold(self, seconds):
        with torch.cuda.stream(self.stream):
            spin[(self.sms,)](self.started, self.released, int(seconds * 1e9), num_warps=32)


@pytest.mark.parametrize("busy", [False, True], ids=["alone", "while SMs are held"])
@each(REPEATABLE)
@pytest.mark.parametrize(("shape", "more"), [((8, 8192, 8192), {"cluster": (4, 1)}), (DEEP, {})], ids=str)
def test_right_and_the_same_bits_every_time(shape, more, choices, busy):
    squatter, exact = Squatter(), Checked(shape, **more, **choices)
    a, b = normal_operands(*shape)
    inputs = [a, a.flip(1)]  # They take turns, so that a part left by the last call shows.
    firsts = [gemm(a, b, **more, **choices) for a in inputs]
    differences = torch.zeros((), dtype=torch.int64, device="cuda")
    for call in range(1000):
        if call % 10 == 0:
            if busy:
                squatter.hold(seconds=500e-6)
            exact.run()
        differences += (gemm(inputs[call % 2], b, **more, **choices) != firsts[call % 2]).sum()
    torch.cuda.synchronize()
    assert (exact.right.item(), differences.item()) == (100, 0)


@each({name: EVERY[name] for name in ("stream_k ordered", "stream_k separate", "stream_k unordered")})
def test_no_cta_waits_for_one_that_is_not_resident(choices):
    """There are no clusters, since the free SMs need not be neighbours."""
    squatter, call = Squatter(), Checked(DEEP, cluster=(1, 1), **choices)
    squatter.hold(seconds=2)
    while squatter.started.item() < squatter.sms:
        pass
    call.run(10)
    right, still_held = call.right.item(), not squatter.stream.query()
    squatter.released.fill_(1)
    torch.cuda.synchronize()
    assert (right, still_held) == (10, True)


def hashes():
    a, b = normal_operands(16, 1024, 8192)
    results = (gemm(a, b, **choices).cpu().numpy() for choices in REPEATABLE.values())
    return [hashlib.sha256(result.tobytes()).hexdigest() for result in results]


def test_the_same_bits_in_another_process():
    assert hashes() == run_python(__file__).split()


def test_a_batch_invariant_row_has_the_same_bits_in_any_company():
    a, b = normal_operands(512, 1024, 8192)
    whole = gemm(a, b, batch_invariant=True)
    for rows in (300, slice(0, 1), slice(511, 512), slice(3, 19), slice(100, 165), slice(1, 512)):
        assert_same(gemm(a[rows], b, batch_invariant=True), whole[rows])
    assert_same(gemm(a.repeat(8, 1), b, batch_invariant=True), whole.repeat(8, 1))
    for weights in (b, b.T.repeat(4, 1, 1).mT):
        assert_same(gemm(a.view(4, 128, -1), weights, batch_invariant=True), whole.view(4, 128, -1))


@each(EVERY)
@pytest.mark.parametrize("k", [72, 4104], ids=["two steps", "deep enough to stream"])
def test_c_is_not_read_when_beta_is_0(k, choices):
    if k == 72 and "splits" in choices:
        choices = {**choices, "splits": 2}
    a, b = operands(129, 136, k)
    c, out = (torch.full((129, 136), math.nan, device="cuda") for _ in range(2))
    assert_same(ty.gemm(a, b, c=c, beta=0, out=out, **choices), product(a, b, torch.float32))
    assert_same(ty.gemm(a, b, c=c, beta=0, out=c, **choices), out)


def capture(work, stream, pool=None, keep_graph=False):
    """Unlike `torch.cuda.graph`, it neither waits for the GPU nor empties PyTorch's cache."""
    graph = torch.cuda.CUDAGraph(keep_graph=keep_graph)
    with torch.cuda.stream(stream):
        graph.capture_begin(pool=pool)
        work()
        graph.capture_end()
    return graph


@each({**SPLIT, **UNORDERED})
class TestTwoGraphsFromOneStream:
    @pytest.fixture
    def stream(self):
        return torch.cuda.Stream()

    @pytest.fixture
    def calls(self, choices):
        return [Checked(DEEP, sm_limit=32, **choices) for _ in range(3)]  # Small enough to run side by side.

    @pytest.fixture
    def graphs(self, calls, stream):
        return [capture(lambda call=call: call.run(4), stream) for call in calls[:2]]

    @pytest.mark.parametrize("destroyed", [0, 1])
    def test_one_outlives_the_other(self, calls, graphs, destroyed):
        graphs[destroyed].replay()
        torch.cuda.synchronize()
        graphs[destroyed].reset()
        torch.cuda.empty_cache()
        graphs[1 - destroyed].replay()
        assert [call.right.item() for call in calls[:2]] == [4, 4]

    def test_both_replay_at_once_beside_eager_calls(self, calls, graphs, stream):
        streams = [torch.cuda.Stream(), torch.cuda.Stream(), stream]
        for lane, work in zip(streams, [graphs[0].replay, graphs[1].replay, lambda: calls[2].run(4)], strict=True):
            with torch.cuda.stream(lane):
                stall()
                for _ in range(20):
                    work()
        torch.cuda.synchronize()
        assert [call.right.item() for call in calls] == [80, 80, 80]

    def test_a_larger_problem_comes_after_the_capture(self, calls, graphs, stream, choices):
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            larger = Checked((1152, 1280, 4096), **choices)
            for graph in graphs:
                graph.replay()
                larger.run()
        torch.cuda.synchronize()
        assert [call.right.item() for call in (*calls[:2], larger)] == [4, 4, 2]


@pytest.mark.parametrize(("keep", "bound"), [(False, 16 * MIB), (True, 100 * MIB)], ids=["destroyed", "kept"])
def test_200_graphs_take_bounded_memory(keep, bound):
    """They share a pool, as an engine's graphs do. The driver itself needs a little for each that is kept."""
    call, stream = Checked(DEEP, schedule="stream_k", reduction="ordered"), torch.cuda.Stream()
    graphs = [capture(call.run, stream)]
    graphs[0].replay()
    torch.cuda.synchronize()
    free, _ = torch.cuda.mem_get_info()
    for _ in range(200):
        graphs.append(capture(call.run, stream, graphs[0].pool()))
        graphs[-1].replay()
        torch.cuda.synchronize()
        if not keep:
            graphs.pop()
    assert free - torch.cuda.mem_get_info()[0] < bound
    for graph in graphs:
        graph.replay()
    assert call.right.item() == 201 + len(graphs)


def node_types(graph):
    cuda, handle = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(graph.raw_cuda_graph())
    nodes, count, node_type = (ctypes.c_void_p * 64)(), ctypes.c_size_t(64), ctypes.c_int()
    assert cuda.cuGraphGetNodes(handle, nodes, ctypes.byref(count)) == 0
    for node in nodes[: count.value]:
        assert cuda.cuGraphNodeGetType(ctypes.c_void_p(node), ctypes.byref(node_type)) == 0
        yield node_type.value


@each({**SPLIT, **UNORDERED})
def test_a_graph_holds_only_kernels(choices):
    kernel_node = 0  # CU_GRAPH_NODE_TYPE_KERNEL
    a, b = operands(*DEEP)
    gemm(a, b, **choices)
    torch.cuda.synchronize()
    graph = capture(lambda: [gemm(a, b, **choices) for _ in range(3)], torch.cuda.Stream(), keep_graph=True)
    assert list(node_types(graph)) == [kernel_node] * (6 if choices.get("reduction") == "separate" else 3)


@pytest.mark.parametrize("own_streams", [True, False], ids=["a stream each", "one stream"])
def test_many_threads_stream_k_at_once(own_streams):
    calls = [Checked((128, 128, 8192 + 1024 * index), sm_limit=32, **SPLIT["stream_k ordered"]) for index in range(8)]
    shared = torch.cuda.Stream()

    def run(call):
        with torch.cuda.stream(torch.cuda.Stream() if own_streams else shared):
            stall()
            call.run(100)

    with ThreadPoolExecutor(len(calls)) as pool:
        list(pool.map(run, calls))
    torch.cuda.synchronize()
    assert [call.right.item() for call in calls] == [100] * len(calls)


@each(REPEATABLE)
def test_constant_b_changes_no_bit(choices):
    a, b = normal_operands(16, 1024, 8192)
    torch.cuda.synchronize()  # Keeps the promise.
    assert_same(gemm(a, b, constant_b=True, **choices), gemm(a, b, **choices))


@pytest.mark.parametrize("run", [run_queued, run_as_graph])
@pytest.mark.parametrize("swap_operands", [False, True])
def test_constant_b_still_waits_for_a(run, swap_operands):
    """The slow kernel leaves most SMs free, so the fast one starts beside it."""
    slow_a, slow_b = operands(64, 64, 65536)
    weight = integers(512, 64, device="cuda").T
    made = torch.zeros(64, 64, dtype=torch.bfloat16, device="cuda")
    out = torch.zeros(64, 512, device="cuda")

    def chain():
        ty.gemm(slow_a, slow_b, out=made, schedule="data_parallel")
        ty.gemm(made, weight, out=out, constant_b=True, swap_operands=swap_operands)

    torch.cuda.synchronize()
    chain()
    made.zero_()
    out.zero_()
    run(chain)
    assert_same(out, product(product(slow_a, slow_b), weight, torch.float32))


if __name__ == "__main__":
    print(*hashes())
