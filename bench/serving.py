"""The speed of attention on caches, in 8 bits, and of merging. Prints the figures of docs/performance.md."""

import argparse
import random
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import exact_attention
import torch
from caches import Arguments, Requests, appending, contiguous, paged, plain

import tilery as ty
from tilery._bench.attention import make_set, make_sets, peer_contender
from tilery._bench.race import Contender, Replay, race, set_count
from tilery._bench.shapes import AttentionShape, read_shapes, shapes_path


class Entry(NamedTuple):
    contender: Contender
    amounts: Mapping[str, int]  # What one call does, by the unit of its rate.


Race = tuple[str, dict[str, Entry]]  # A title, and those that take turns.


def shape_of(
    batch: int, queries: int, keys: int, heads: int = 32, kv_heads: int = 8, dim: int = 128, v_dim: int | None = None
) -> AttentionShape:
    return AttentionShape("", "", queries, keys, dim, batch, heads, kv_heads, v_dim or dim)


def full_requests(shape: AttentionShape) -> list[Requests]:
    return [Requests(tensors, [shape.n] * shape.batch) for tensors in make_sets(shape, element_bytes=1)]


def ours(
    sets: Sequence[Requests], store: Callable[[Requests], Arguments], causal: bool = False, **options: Any
) -> Contender:
    def is_right(replay: Replay) -> bool:
        checked = sets[-1]
        checked.tensors.out.fill_(float("nan"))
        replay()
        return exact_attention.is_right(checked.tensors, checked.scales, checked.lengths, causal)

    return Contender([partial(ty.attention, **store(each), causal=causal, **options) for each in sets], is_right)


def reading(sets: Sequence[Requests], store: Callable[[Requests], Arguments], **options: Any) -> Entry:
    return Entry(ours(sets, store, **options), {"TB/s": sets[0].cache_bytes})


def pages(size: int) -> Callable[[Requests], Arguments]:
    return partial(paged, page_size=size)


def request_lengths(count: int, shortest: int, longest: int, long_tailed: bool = False) -> list[int]:
    """Both ends are among them. The rest are uniform, or their logarithms are."""
    draw = random.Random(0)
    drawn = [shortest, longest]
    for share in (draw.random() for _ in range(count - 2)):
        length = shortest * (longest / shortest) ** share if long_tailed else shortest + share * (longest - shortest)
        drawn.append(round(length))
    draw.shuffle(drawn)
    return drawn


def decode(count: int = 64, shortest: int = 100, longest: int = 32000) -> Iterator[Race]:
    """One set is enough, as even the least of these caches has over 700 MB in use."""
    wide = Requests(make_set(shape_of(count, 1, longest)), request_lengths(count, shortest, longest))
    narrow = wide.in_8_bits("e4m3", "kv")
    title = f"decode, {count} requests of {shortest} to {longest} keys, 32 heads on 8 of 128"
    for name, requests in (("bf16", wide), ("e4m3", narrow)):
        entries = {f"pages of {size}": reading([requests], pages(size)) for size in (16, 1, 256)}
        entries["contiguous"] = reading([requests], contiguous)
        entries["pages of 16, batch_invariant"] = reading([requests], pages(16), batch_invariant=True)
        if requests is wide:
            entries["pages of 16, appending with rotary"] = reading([requests], partial(appending, page_size=16))
        long_tailed = replace(requests, lengths=request_lengths(count, shortest, longest, long_tailed=True))
        entries["pages of 16, long-tailed lengths"] = reading([long_tailed], pages(16))
        yield f"{title}, {name} cache", entries


def lengths(shapes: Sequence[AttentionShape] = ()) -> Iterator[Race]:
    """By default, the suite's rows of few queries."""
    for shape in shapes or [row for row in read_shapes(shapes_path("attention")) if row.m < row.n]:
        sets = full_requests(shape)
        yield (
            f"batch {shape.batch}, {shape.m} queries, {shape.n} keys, {shape.heads} heads on {shape.kv_heads}",
            {
                "no cache": reading(sets, plain),
                "one length": reading(sets, plain, cache_seqlens=shape.n),
                "lengths on the device": reading(sets, contiguous),
                "cuDNN": Entry(peer_contender([each.tensors for each in sets]), {"TB/s": sets[0].cache_bytes}),
            },
        )


def latent(batch: int = 64, keys: int = 4096, head_counts: Sequence[int] = (16, 128)) -> Iterator[Race]:
    for heads in head_counts:
        shape = shape_of(batch, 1, keys, heads, 1, 576, 512)
        drawn = (make_set(shape) for _ in range(set_count(2 * batch * keys * shape.k)))
        sets = [Requests(each._replace(v=each.k[..., : shape.v_dim]), [keys] * batch) for each in drawn]
        amounts = {"TB/s": sets[0].cache_bytes, "TFLOP/s": shape.flops}
        yield (
            f"latent decode, batch {batch}, {keys} keys, {heads} heads of 576/512",
            {
                "contiguous": Entry(ours(sets, contiguous), amounts),
                "pages of 64": Entry(ours(sets, pages(64)), amounts),
            },
        )


def prefill(batch: int = 4, keys: int = 4096, chunk: int = 512) -> Iterator[Race]:
    """Whole prompts, and then their last chunks."""
    for queries in (keys, chunk):
        shape = shape_of(batch, queries, keys)
        sets = full_requests(shape)
        contenders = {
            "no cache": ours(sets, plain, causal=True),
            "contiguous": ours(sets, contiguous, causal=True),
            "pages of 16": ours(sets, pages(16), causal=True),
        }
        for label, names in (("e4m3 cache", "kv"), ("e4m3 q and cache", "qkv")):
            narrow = [each.in_8_bits("e4m3", names) for each in sets]
            contenders[f"contiguous, {label}"] = ours(narrow, contiguous, causal=True)
            contenders[f"pages of 16, {label}"] = ours(narrow, pages(16), causal=True)
        flops = shape.flops - replace(shape, n=queries).flops // 2
        yield (
            f"causal prefill, batch {batch}, {queries} queries, {keys} keys, 32 heads on 8 of 128",
            {name: Entry(contender, {"TFLOP/s": flops}) for name, contender in contenders.items()},
        )


def merge(tokens: int = 16384) -> Iterator[Race]:
    a, b, _, out = make_set(shape_of(1, tokens, tokens, kv_heads=32))
    lse_a, lse_b = torch.randn(2, 1, 32, tokens, device=a.device)
    call = partial(ty.merge_attention, a, lse_a, b, lse_b, out=out)

    def is_right(replay: Replay) -> bool:
        lse_is_right = torch.allclose(call()[1], torch.logaddexp(lse_a, lse_b), atol=1e-5)
        out.fill_(float("nan"))
        replay()
        share_of_b = (lse_b - lse_a).sigmoid().mT[..., None]
        return lse_is_right and exact_attention.is_close(out, torch.lerp(a.float(), b.float(), share_of_b))

    yield (
        f"merging {tokens} tokens of 32 heads of 128, with all bytes read and written",
        {
            "merge_attention": Entry(Contender([call], is_right), {"TB/s": 3 * (out.nbytes + lse_a.nbytes)}),
            "torch.add": Entry(Contender([partial(torch.add, a, b, out=out)]), {"TB/s": 3 * out.nbytes}),
        },
    )


def fast_accumulate(batch: int = 16, seq: int = 1024, width: int = 2048) -> Iterator[Race]:
    for dim in (64, 128, 256):
        shape = shape_of(batch, seq, seq, width // dim, width // dim, dim)
        sets = full_requests(shape)
        narrow = [each.in_8_bits("e4m3", "qkv") for each in sets]
        contenders = {
            "bf16": ours(sets, plain),
            "e4m3": ours(narrow, plain),
            "e4m3, fast_accumulate": ours(narrow, plain, fast_accumulate=True),
        }
        yield (
            f"batch {batch}, {seq} tokens, {shape.heads} heads of {dim}",
            {name: Entry(contender, {"TFLOP/s": shape.flops}) for name, contender in contenders.items()},
        )


SECTIONS: dict[str, Callable[[], Iterator[Race]]] = {
    "decode": decode,
    "lengths": lengths,
    "latent": latent,
    "prefill": prefill,
    "merge": merge,
    "fast_accumulate": fast_accumulate,
}


def run(title: str, entries: Mapping[str, Entry]) -> bool:
    """Whether all results are right."""
    times = race({name: entry.contender for name, entry in entries.items()})
    print(title)
    for name, us in times.items():
        if us is None:
            print(f"  {name}: WRONG RESULT", flush=True)
            continue
        rates = (f"{amount / us / 1e6:.4g} {unit}" for unit, amount in entries[name].amounts.items())
        print(f"  {name}: {us:.1f} us, {', '.join(rates)}", flush=True)
    return None not in times.values()


def main(words: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(SECTIONS)}; all of them by default")
    names = parser.parse_args(words).sections or list(SECTIONS)
    if unknown := [name for name in names if name not in SECTIONS]:
        parser.error(f"there is no section {unknown[0]}. They are: {', '.join(SECTIONS)}.")
    torch.manual_seed(0)
    verdicts = [run(*each) for name in names for each in SECTIONS[name]()]
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
