"""Eight threads on eight streams make 100,000 mixed calls. Every result must be right, and memory must stay flat."""

import gc
import os
import random
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Barrier, BrokenBarrierError
from typing import NamedTuple

import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention

import tilery as ty
from support import integers, product
from tilery import _core
from tilery._bench.moe import count_wrong, make_layer
from tilery._bench.shapes import MoeShape

THREADS = 8
CALLS = 100_000
WARM_UP_CALLS = 20_000
REPEATS = 20  # Of each kind between two checks, which would otherwise take longer than the calls.
MIB = 2**20


class Kind(NamedTuple):
    """A call on the first so many rows of its inputs, which gives the first so many of `expected`."""

    call: Callable[[int], torch.Tensor]
    expected: torch.Tensor


def products(rows, device):
    def of(x, weight, given=None, dtype=torch.bfloat16, **choices):
        b = weight.T if given is None else given.T
        return Kind(lambda m: ty.gemm(x[:m], b, **choices), product(x, weight.T, dtype))

    x, weight = integers(rows, 2048, device=device), integers(256, 2048, device=device)
    scales = 2.0 ** torch.randint(2, (2, 16), device=device)
    blocks = ty.Quantized(weight.to(torch.float8_e4m3fn), scales, "fp8_128x128")
    tile = (128, 128)
    return {
        "bf16": of(x, weight),
        "unaligned fp16": of(x[:, :509].half(), weight[:, :509].half(), dtype=torch.half, tile=tile),
        "stream-K": of(x, weight, tile=tile, schedule="stream_k"),
        **{
            f"split-K, {name}": of(x, weight, tile=tile, splits=4, reduction=name)
            for name in ("ordered", "unordered", "separate", "cluster")
        },
        "fp8": of(x.to(torch.float8_e4m3fn), blocks.dequantize(), blocks, tile=tile),
        "int8": of(x.to(torch.int8), weight.to(torch.int8), dtype=torch.int32, tile=tile),
        "mxfp4": of(x, weight, ty.prepare(ty.quantize(weight, "mxfp4"))),
    }


def round_trips(rows, device):
    x = integers(rows, 256, device=device)
    x[0, 0] = 7  # It makes the one scale of "fp8" a power of two.
    return {
        f"quantize, {name}": Kind(lambda m, name=name: ty.quantize(x[:m], name).dequantize("bf16"), x)
        for name in ("fp8", "mxfp8")
    }


def groups(rows, device):
    x, weights = integers(rows, 512, device=device), integers(4, 128, 512, device=device).mT
    ends = [rows // 9, rows // 9, rows // 2, rows]
    expected = torch.cat([product(*pair) for pair in zip(x.tensor_split(ends[:-1]), weights, strict=True)])
    offsets = torch.tensor([[min(end, m) for end in ends] for m in range(rows + 1)], dtype=torch.int32, device=device)

    layer = make_layer(MoeShape("", "", rows, 128, 256, experts=4, top_k=2), device)

    def experts(m):
        routing = layer.expert_ids[:m], layer.expert_weights[:m]
        return ty.moe(layer.x[:m], layer.w_up, layer.w_down, *routing, batch_invariant=True)

    return {
        "grouped": Kind(lambda m: ty.grouped_gemm(x[:m], weights, offsets[m]), expected),
        "moe": judged(experts, rows, lambda out: count_wrong(layer, out) == 0),
    }


def attention(batch, queries, keys, device, **options):
    q = torch.randn(batch, queries, 2, 64, device=device).bfloat16()
    k, v = torch.randn(2, batch, keys, 1, 64, device=device).bfloat16()
    wide = (each.transpose(1, 2).float() for each in (q, k, v))
    exact = scaled_dot_product_attention(*wide, is_causal=queries > 1, enable_gqa=True).transpose(1, 2)
    return judged(
        lambda m: ty.attention(q[:m], k[:m], v[:m], causal=True, **options),
        batch,
        lambda out: (out - exact).abs().max() <= 2**-6 * exact.abs().max(),
    )


def judged(call, rows, is_right):
    """For results that are rounded on the way, but whose bits do not depend on the other rows."""
    expected = call(rows)
    assert is_right(expected)
    return Kind(call, expected)


def make_kinds(rows=512, batch=32, device="cuda"):
    return {
        **products(rows, device),
        **round_trips(rows, device),
        **groups(rows, device),
        "prefill": attention(batch, 100, 100, device),
        "decode": attention(batch, 1, 4200, device, cache_seqlens=4200, batch_invariant=True),
    }


def load_kernels(kinds):
    """Loading takes memory, and a size that needs another kernel may first come up after the warm-up."""
    every_call = [(call, m + 1) for call, expected in kinds.values() for m in range(len(expected))]
    sources = _core.rehearse(0, lambda: [call(m).shape for call, m in every_call])
    with ThreadPoolExecutor() as pool:
        list(pool.map(_core.DeviceLoader(0).load, sources))


def run_round(kinds, chance, wrong):
    """Adds each kind's wrong elements to its place in `wrong`, on the device."""
    sizes = [[chance.randint(1, len(kind.expected)) for _ in range(REPEATS)] for kind in kinds]
    results = [[None] * REPEATS for _ in kinds]
    for which, repeat in chance.sample([(i, j) for i in range(len(kinds)) for j in range(REPEATS)], k=calls_of(kinds)):
        results[which][repeat] = kinds[which].call(sizes[which][repeat])
    for which, kind in enumerate(kinds):
        wrong[which] += (torch.cat(results[which]) != torch.cat([kind.expected[:m] for m in sizes[which]])).sum()
        torch._foreach_zero_(results[which])  # A later call must not find its result already in place.


def calls_of(kinds):
    return REPEATS * len(kinds)


def used_bytes():
    torch.cuda.synchronize()
    gc.collect()
    torch.cuda.empty_cache()
    free, total = torch.cuda.mem_get_info()
    return {
        "host": int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE"),
        "allocated": torch.cuda.memory_allocated(),
        "reserved": torch.cuda.memory_reserved(),
        "device": total - free,
    }


@pytest.mark.gpu
def test_results_are_right_and_memory_is_flat(capsys):
    named = [make_kinds() for _ in range(THREADS)]  # With values of its own, a thread would notice another's.
    load_kernels(named[0])
    wrong = torch.zeros(THREADS, len(named[0]), dtype=torch.int64, device="cuda")
    calls_a_round = THREADS * calls_of(named[0])
    rounds = [-(-calls // calls_a_round) for calls in (WARM_UP_CALLS, CALLS)]
    readings = []
    meeting = Barrier(THREADS, action=lambda: readings.append((used_bytes(), time.perf_counter())))
    torch.cuda.synchronize()

    def work(index):
        chance, kinds = random.Random(index), list(named[index].values())
        try:
            with torch.cuda.stream(torch.cuda.Stream()):
                for count in rounds:
                    for _ in range(count):
                        run_round(kinds, chance, wrong[index])
                    meeting.wait()
        except BrokenBarrierError:
            return  # The thread that broke it has the cause.
        except BaseException:
            meeting.abort()
            raise

    with ThreadPoolExecutor(THREADS) as pool:
        list(pool.map(work, range(THREADS)))
    (before, began), (after, ended) = readings
    growth = {name: after[name] - before[name] for name in before}
    with capsys.disabled():
        print(f"\n{rounds[1] * calls_a_round:,} calls in {ended - began:.1f} s, {wrong.sum()} wrong elements")
        for name in before:
            print(f"{name} memory: {before[name] / MIB:.1f} MiB after the warm-up, {after[name] / MIB:.1f} at the end")

    assert dict(zip(named[0], wrong.sum(0).tolist(), strict=True)) == dict.fromkeys(named[0], 0)
    assert max(growth["allocated"], growth["reserved"]) <= 0
    assert growth["device"] <= 2 * MIB  # One slab of arrival counters.
    assert growth["host"] <= 16 * MIB  # Keeping a plan for each new shape would take more.
