"""What a sequence's bits may depend on. The log-sum-exp is fp32, and so shows what rounding the result would hide."""

import random

import pytest
import torch

import tilery as ty
from caching import BF16, E4M3, cached, check_call, in_a_cache, made_up, starts
from support import assert_same
from test_gpu_schedules import Squatter


class Batch:
    """Sequences of different lengths. The one at `PLACE` is watched, and in a decode has enough keys to be cut."""

    PLACE = 37

    def __init__(self, device, queries, cache_dtype=BF16, kernel=None):
        on_gpu, pick = device == "cuda", random.Random(0)
        self.device, self.head = device, (8, 128) if on_gpu else (2, 16)
        self.lengths = [pick.randrange(1, 3000 if on_gpu else 20) for _ in range(64)]
        self.lengths[self.PLACE] = 9000 if on_gpu else 2200 if queries <= 16 else 200
        self.lengths[5] = 12000 if on_gpu else 300
        self.q = made_up(queries, *self.head, dtype=BF16, device=device)
        kv_head = 2 if on_gpu else 1, self.head[1]
        self.keys, self.values = (
            [made_up(length, *kv_head, dtype=cache_dtype, device="cpu") for length in self.lengths] for _ in "kv"
        )
        self.options = {"causal": True, "batch_invariant": True, "return_lse": True, "kernel": kernel}
        if cache_dtype.itemsize == 1:
            self.options |= {"k_scale": 0.04, "v_scale": 0.04}

    def alone(self, spare=0, page_size=None, **options):
        keys, values = ([rows[self.PLACE]] for rows in (self.keys, self.values))
        cache = in_a_cache(keys, values, [len(keys[0]) + spare], page_size, self.device)
        out, lse = ty.attention(self.q[None], **cache, **self.options, **options)
        return out[0], lse[0]

    def without_a_cache(self):
        k, v = (rows[self.PLACE][None].to(self.device) for rows in (self.keys, self.values))
        out, lse = ty.attention(self.q[None], k, v, **self.options)
        return out[0], lse[0]

    def among_others(self, page_size=None):
        q = made_up(64, *self.q.shape, dtype=BF16, device=self.device)
        q[self.PLACE] = self.q
        cache = in_a_cache(self.keys, self.values, self.lengths, page_size, self.device)
        out, lse = ty.attention(q, **cache, **self.options)
        return out[self.PLACE], lse[self.PLACE]

    def packed(self, page_size=None):
        """The others are decodes and one prompt. Without pages, the keys are packed too."""
        counts = [{self.PLACE: len(self.q), 5: 100}.get(sequence, 1) for sequence in range(64)]
        q = made_up(sum(counts), *self.head, dtype=BF16, device=self.device)
        own = slice(sum(counts[: self.PLACE]), sum(counts[: self.PLACE + 1]))
        q[own] = self.q
        if page_size:
            keys = in_a_cache(self.keys, self.values, self.lengths, page_size, self.device)
        else:
            keys = {"k": torch.cat(self.keys).to(self.device), "v": torch.cat(self.values).to(self.device)}
            keys["cu_seqlens_k"] = starts(self.lengths, self.device)
        out, lse = ty.attention(q, **keys, cu_seqlens_q=starts(counts, self.device), **self.options)
        return out[own], lse[:, own]


SETTINGS = {
    "among 63 others": Batch.among_others,
    "packed among 63 others": Batch.packed,
    "packed among 63 others, in pages": lambda batch: batch.packed(page_size=16),
    "at another capacity": lambda batch: batch.alone(spare=5000),
    "in pages of 5": lambda batch: batch.alone(page_size=5),
    "in pages of 256": lambda batch: batch.alone(page_size=256),
    "without a cache": Batch.without_a_cache,
    "on one SM": lambda batch: batch.alone(sm_limit=1),
    "on three SMs": lambda batch: batch.alone(sm_limit=3),
}
QUERIES = pytest.mark.parametrize("queries", [1, 70], ids=["decode", "prefill"])
KERNELS = pytest.mark.parametrize("kernel", [None, "portable"])
ARCHITECTURES = pytest.mark.parametrize("arch", ["sm_90a", "sm_86"])


def check_invariance(batch):
    alone = batch.alone()
    assert all(tensor.isfinite().all() for tensor in alone)
    differing = [name for name, run in SETTINGS.items() if not all(map(torch.equal, run(batch), alone))]
    assert not differing


@QUERIES
@ARCHITECTURES
def test_batch_invariance_in_the_emulator(queries, arch):
    with ty.emulate(arch):
        check_invariance(Batch("cpu", queries))


@pytest.mark.gpu
@pytest.mark.parametrize("cache_dtype", [BF16, E4M3], ids=str)
@pytest.mark.parametrize("queries", [1, 4, 16, 17, 300])
@KERNELS
def test_batch_invariance_on_a_gpu(queries, cache_dtype, kernel):
    check_invariance(Batch("cuda", queries, cache_dtype, kernel))


@ARCHITECTURES
def test_the_order_in_which_ctas_finish_changes_no_bit(arch):
    call = cached([1500, 40, 700], page_size=16, heads=2, kv_heads=1)
    results = []
    for seed in range(3):
        with ty.emulate(arch, seed=seed, resident_clusters=[None, None, 1][seed]):
            results.append(ty.attention(**call, return_lse=True))
    assert_same(results[1:], results[:-1])


@pytest.mark.gpu
@pytest.mark.parametrize("busy", [False, True], ids=["alone", "while SMs are held"])
@pytest.mark.parametrize("cache_dtype", [BF16, E4M3], ids=str)
@KERNELS
def test_the_same_call_gives_the_same_bits_1000_times(cache_dtype, busy, kernel):
    call = cached([20000, 100, 3000, 0, 777], page_size=16, heads=8, dim=128, cache_dtype=cache_dtype, device="cuda")
    call["kernel"] = kernel
    check_call(call)
    calls = [call, call | {"q": -call["q"]}]  # They take turns, so that a part left by the last call shows.
    firsts = [ty.attention(**call, return_lse=True) for call in calls]
    squatter, differences = Squatter(), torch.zeros((), dtype=torch.int64, device="cuda")
    for turn in range(1000):
        if busy and turn % 10 == 0:
            squatter.hold(seconds=500e-6)
        for got, first in zip(ty.attention(**calls[turn % 2], return_lse=True), firsts[turn % 2], strict=True):
            differences += (got != first).sum()
    torch.cuda.synchronize()
    assert differences.item() == 0
