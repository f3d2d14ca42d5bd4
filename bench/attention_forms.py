"""What packed sequences and each option of attention cost, and its error. Prints the figures of docs/performance.md."""

import argparse
import math
import random
from collections.abc import Iterator, Sequence
from itertools import accumulate, product
from typing import Any

import torch
from reporting import over, report

import tilery as ty
from tilery._bench.attention import Tensors, make_set, make_sets, peer_contender
from tilery._bench.contest import refusal_of
from tilery._bench.race import Contender, race
from tilery._bench.shapes import AttentionShape

WIDTH = 2048  # Of all heads together.
TOKENS = 65536  # Of a packed batch, roughly.
FP16_SUM_KEYS = 2048  # With more, `fast_accumulate` has no effect.


def self_attention(batch: int, seq: int, dim: int, causal: bool = False, width: int = WIDTH) -> AttentionShape:
    return AttentionShape("", "", seq, seq, dim, batch, width // dim, width // dim, dim, causal)


def ours(sets: Sequence[Tensors], **options: Any) -> Contender:
    return over(sets, lambda q, k, v, out: ty.attention(q, k, v, out=out, **options))


def length_mixes() -> dict[str, list[int]]:
    """All lengths are odd, so that none is a multiple of a tile."""
    draw = random.Random(0)
    laws = {
        "all equal": lambda: 4001,
        "uniform from 512 to 8192": lambda: draw.randrange(512, 8192),
        "long-tailed from 100 to 16384": lambda: int(100 * 163.83 ** draw.random()),
        "short, from 100 to 1024": lambda: draw.randrange(100, 1024),
    }
    mixes: dict[str, list[int]] = {name: [] for name in laws}
    for name, lengths in mixes.items():
        while sum(lengths) < TOKENS:
            lengths.append(laws[name]() | 1)
    return mixes


def dense_twin(lengths: Sequence[int]) -> tuple[int, int]:
    """The batch and the length that have the same FLOPs and, as nearly as a whole batch allows, the same tokens."""
    scores = sum(length**2 for length in lengths)
    batch = round(sum(lengths) ** 2 / scores)
    return batch, round(math.sqrt(scores / batch))


def race_packed(name: str, lengths: Sequence[int], dim: int, causal: bool) -> None:
    packed = [Tensors(*(x[0] for x in tensors)) for tensors in make_sets(self_attention(1, sum(lengths), dim))]
    starts = torch.tensor([0, *accumulate(lengths)], dtype=torch.int32, device=packed[0].q.device)
    dense = self_attention(*dense_twin(lengths), dim, causal)
    times = race(
        {
            "packed": ours(packed, causal=causal, cu_seqlens_q=starts, cu_seqlens_k=starts),
            "two tensors": ours(packed, causal=causal, cu_seqlens_q=starts, cu_seqlens_k=starts.clone()),
            "dense": ours(make_sets(dense), causal=causal),
        }
    )
    packed_rate = sum(self_attention(1, length, dim, causal).flops for length in lengths) / times["packed"] / 1e6
    dense_rate = dense.flops / times["dense"] / 1e6
    print(
        f"{name}, head {dim}, {'causal' if causal else 'full'}: {len(lengths)} packed {packed_rate:.0f} TFLOP/s, "
        f"{dense.batch} x {dense.m} dense {dense_rate:.0f} TFLOP/s, ratio {packed_rate / dense_rate:.3f}; "
        f"two tensors of boundaries take {times['two tensors'] / times['packed']:.3f} times as long"
    )


def race_all_packed() -> None:
    for (name, lengths), dim, causal in product(length_mixes().items(), (64, 128), (False, True)):
        race_packed(name, lengths, dim, causal)


def far_below_zero(q: Any, k: Any, v: Any, out: Any) -> Tensors:
    """The first dimension adds -200 to every score."""
    q, k = q.clone(), k.clone()
    q[..., 0], k[..., 0] = math.sqrt(q.shape[-1]), -200
    return Tensors(q, k, v, out)


def option_forms(shape: AttentionShape) -> Iterator[tuple[str, Contender, Contender | None]]:
    """Each with cuDNN's call, if SDPA can spell it."""
    sets, halves = make_sets(shape), make_sets(shape, torch.float16)
    device, seq, heads = sets[0].q.device, shape.m, shape.heads
    yield "plain", ours(sets), peer_contender(sets)
    yield "causal", ours(sets, causal=True), peer_contender(sets, is_causal=True)
    yield "fp16", ours(halves), peer_contender(halves)
    yield f"a causal window of {seq // 4} keys", ours(sets, causal=True, window=(seq // 4 - 1, 0)), None
    yield "softcap", ours(sets, softcap=30), None
    yield "ALiBi", ours(sets, alibi_slopes=2 ** (-8 * torch.arange(1, heads + 1, device=device) / heads)), None
    yield "sinks", ours(sets, sinks=torch.randn(heads, device=device)), None
    yield "log-sum-exp", ours(sets, return_lse=True), None
    masks = {
        "a boolean mask per key": torch.rand(shape.batch, 1, 1, seq, device=device) < 0.9,
        "a boolean mask per query and key": torch.rand(1, 1, seq, seq, device=device) < 0.9,
        "an additive bf16 mask": torch.randn(1, 1, seq, seq, dtype=torch.bfloat16, device=device),
    }
    for name, mask in masks.items():
        yield name, ours(sets, mask=mask), peer_contender(sets, attn_mask=mask)
    peaked = [tensors._replace(q=8 * tensors.q) for tensors in sets]
    yield "scores with a deviation of 8", ours(peaked), peer_contender(peaked)
    negative = [far_below_zero(*tensors) for tensors in sets]
    yield "all scores near -200", ours(negative), peer_contender(negative)


def race_options(batch: int = 4, seq: int = 4096, dim: int = 128) -> None:
    """The plain call is in every race, since only times that are taken in turns compare."""
    shape = self_attention(batch, seq, dim)
    print(f"batch {batch}, {seq} tokens, {shape.heads} heads of {dim}")
    forms = list(option_forms(shape))
    for name, tilery, peer in forms:
        contenders = {"Tilery": tilery, "plain Tilery": forms[0][1]}
        if peer and not refusal_of(peer):
            contenders["cuDNN"] = peer
        report(name, contenders)


def race_fast_accumulate(batch: int = 8, seq: int = FP16_SUM_KEYS) -> None:
    for dim in (64, 128, 256):
        sets = make_sets(self_attention(batch, seq, dim), torch.float16)
        contenders = {"fp32 sums": ours(sets), "fast_accumulate": ours(sets, fast_accumulate=True)}
        report(f"fp16, batch {batch}, {seq} tokens, head {dim}", contenders)


def time_long_sequence() -> None:
    for seq in (32768, 131072):
        shape = self_attention(1, seq, 128, causal=True, width=1024)
        contender = ours([make_set(shape)], causal=True)
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        contender.calls[0]()
        growth = torch.cuda.max_memory_allocated() - before
        us = race({"Tilery": contender})["Tilery"]
        print(
            f"{seq} causal tokens, {shape.heads} heads of 128: {us / 1000:.2f} ms, "
            f"{shape.flops / us / 1e6:.0f} TFLOP/s, and peak memory grows by {growth} bytes"
        )


def unfused(q: Any, k: Any, v: Any) -> Any:
    q, k, v = (x.transpose(1, 2) for x in (q, k, v))
    return ((q @ k.mT / math.sqrt(q.shape[-1])).softmax(-1) @ v).transpose(1, 2)


def error_ratios(q: Any, k: Any, v: Any, **options: Any) -> tuple[float, float]:
    """Our largest and our root-mean-square error, each over that of unfused PyTorch in the same type."""
    exact = unfused(q.double(), k.double(), v.double())
    own, plain = ty.attention(q, k, v, **options) - exact, unfused(q, k, v) - exact
    return float(own.abs().max() / plain.abs().max()), float(own.norm() / plain.norm())


def compare_errors() -> None:
    forms = [(dtype, dim, 4096, False) for dtype in (torch.bfloat16, torch.float16) for dim in (64, 128, 256)]
    forms += [(torch.bfloat16, 512, 4096, False)]
    forms += [(torch.float16, 128, FP16_SUM_KEYS, fast) for fast in (False, True)]
    for dtype, dim, seq, fast in forms:
        q, k, v, _ = make_set(self_attention(1, seq, dim, width=4 * dim), dtype=dtype)
        largest, rms = error_ratios(q, k, v, fast_accumulate=fast)
        form = f"{dtype}, head {dim}, {seq} keys{', fast_accumulate' if fast else ''}"
        print(f"{form}: the largest error is {largest:.2f} of plain PyTorch's, and the root mean square {rms:.2f}")


TABLES = {
    "packed": race_all_packed,
    "options": race_options,
    "fast_accumulate": race_fast_accumulate,
    "long": time_long_sequence,
    "errors": compare_errors,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", nargs="?", choices=TABLES, help="all of them by default")
    table = parser.parse_args().table
    torch.manual_seed(0)
    for name in [table] if table else TABLES:
        TABLES[name]()


if __name__ == "__main__":
    main()
