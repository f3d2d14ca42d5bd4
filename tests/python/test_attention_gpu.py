"""Long sequences, graphs and streams."""

import pytest
import torch

import tilery as ty
from attending import assert_close, boundaries, expected, inputs
from caching import BF16, E4M3, cached, check_call, tables
from support import assert_same

pytestmark = pytest.mark.gpu

TOKENS = 131072


def test_128k_tokens_take_no_memory_but_the_result():
    q, k, v = (torch.randn(1, TOKENS, heads, 128, dtype=torch.bfloat16, device="cuda") for heads in (2, 1, 1))
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    out = ty.attention(q, k, v, causal=True)
    assert torch.cuda.max_memory_allocated() - before <= out.nbytes + 2**21  # The allocator rounds up.
    for end in (32, 65543, TOKENS):
        assert_close(out[:, end - 32 : end], expected(q[:, end - 32 : end], k[:, :end], v[:, :end], causal=True))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_the_mean_of_128k_ones_is_one(dtype):
    ones = torch.ones(1, TOKENS, 1, 128, dtype=dtype, device="cuda")
    assert (ty.attention(torch.zeros_like(ones[:, :100]), ones, ones) == 1).all()


@pytest.mark.parametrize("dim", [128, 100], ids=["in place", "repacked"])
def test_a_graph_follows_boundaries_that_change_in_place(dim):
    call = inputs(None, 900, 900, dim=dim, device="cuda") | boundaries([300] * 3, [300] * 3, "cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = ty.attention(**call, causal=True)
    for queries, keys in [([300] * 3, [300] * 3), ([1, 0, 899], [450, 449, 1]), ([900, 0, 0], [0, 0, 900])]:
        for name, starts in boundaries(queries, keys).items():
            call[name].copy_(starts)
        out.fill_(float("nan"))
        graph.replay()
        assert_close(out, expected(**call, causal=True))


@pytest.mark.parametrize("cache_dtype", [BF16, E4M3], ids=str)
def test_one_graph_serves_a_whole_generation(cache_dtype):
    """Pages are handed out only as they are needed, and halfway a new request takes the place of the longest."""
    sizes = {"new": 1, "spare": 40, "page_size": 16, "heads": 8, "dim": 128}
    call = cached([5000, 0, 250, 15], **sizes, cache_dtype=cache_dtype, device="cuda") | tables(5041, 64, "cuda")
    lengths, table, all_pages = call["cache_seqlens"], call["page_table"], call["page_table"].clone()
    eager = call | {name: call[name].clone() for name in "kv"}
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = ty.attention(**call)
    for step in range(40):
        if step == 20:
            lengths[0] = 0
        table.copy_(all_pages.where(16 * torch.arange(table.shape[1], device="cuda") <= lengths[:, None], -1))
        for name in ("q", "new_k", "new_v"):
            call[name].normal_()
        graph.replay()
        assert_same(out, check_call(eager))
        lengths += 1
    for name in "kv":
        assert_same(call[name].float(), eager[name].float())


def test_several_streams_at_once():
    """Each launch has more tiles than CTAs, and leaves SMs to the others."""
    calls = [inputs(2, 1000 + 300 * index, 1500, 8, 2, 128, device="cuda") for index in range(4)]
    alone = [ty.attention(**call, causal=True) for call in calls]
    streams = [torch.cuda.Stream() for _ in calls]
    torch.cuda.synchronize()
    results = []
    for _ in range(25):
        for call, stream, right in zip(calls, streams, alone, strict=True):
            with torch.cuda.stream(stream):
                results.append((ty.attention(**call, causal=True, sm_limit=30), right))
    torch.cuda.synchronize()
    assert all(torch.equal(got, right) for got, right in results)
