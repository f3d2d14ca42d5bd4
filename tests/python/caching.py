"""Calls on caches and 8-bit tensors, and what they mean, worked out on the CPU without Tilery."""

import math
from itertools import accumulate, pairwise
from typing import NamedTuple

import torch

import tilery as ty
from attending import Answer, assert_close, expected
from grouped import int32
from support import assert_same

BF16, FP16, E4M3, E5M2, INT8 = torch.bfloat16, torch.float16, torch.float8_e4m3fn, torch.float8_e5m2, torch.int8
SPREAD = 24  # The deviation of made-up 8-bit codes.
NO_PART_OF_THE_MEANING = (
    "batch_invariant",
    "check",
    "fast_accumulate",
    "kernel",
    "out",
    "out_dtype",
    "out_scale",
    "sm_limit",
)


def rounded(values, dtype):
    """To nearest even. Types of 8 bits saturate."""
    if dtype == INT8:
        return values.nan_to_num(127).round().clamp(-128, 127).to(dtype)
    most = torch.finfo(dtype).max if dtype.itemsize == 1 else math.inf
    return values.clamp(-most, most).to(dtype)


def made_up(*shape, dtype, device):
    return rounded(torch.randn(shape) * (SPREAD if dtype.itemsize == 1 else 1), dtype).to(device)


def scales(*shape, device):
    """They bring made-up codes to a deviation near 1."""
    return ((0.5 + torch.rand(shape)) / SPREAD).to(device)


def tables(positions, pairs, device, dtype=BF16):
    angles = 2 * math.pi * torch.rand(positions, pairs)
    return {"rotary_cos": angles.cos().to(device, dtype), "rotary_sin": angles.sin().to(device, dtype)}


def starts(counts, device):
    return int32([0, *accumulate(counts)], device)


def stored(rows, room, page_size=None):
    """A cache of these sequences, and its table if it has pages. All that they do not have room in is NaN or -1."""
    if page_size is None:
        cache = torch.full((len(rows), max(room), *rows[0].shape[1:]), math.nan)
        for sequence, row in enumerate(rows):
            cache[sequence, : len(row)] = row
        return cache, None
    counts = [-(-keys // page_size) for keys in room]
    # The same order for K and V.
    order = torch.randperm(sum(counts) + 2, generator=torch.Generator().manual_seed(sum(counts)), dtype=torch.int32)
    cache = torch.full((len(order), page_size, *rows[0].shape[1:]), math.nan)
    table = torch.full((len(rows), max(counts) + 1), -1, dtype=torch.int32)
    for sequence, (row, pages) in enumerate(zip(rows, order[2:].split(counts), strict=True)):
        table[sequence, : len(pages)] = pages
        keys = torch.arange(len(row))
        cache[pages[keys // page_size], keys % page_size] = row.float()
    return cache, table


def in_a_cache(keys, values, room, page_size=None, device="cpu"):
    """The keywords that hold these sequences. Without `values`, v is k."""
    call = {"cache_seqlens": int32(map(len, keys), device)}
    for name, rows in (("k", keys), ("v", values)):
        if rows is not None:
            cache, table = stored(rows, room, page_size)
            call[name] = rounded(cache, rows[0].dtype).to(device)
    return {"v": call["k"]} | call | ({} if table is None else {"page_table": table.to(device)})


def cached(
    lengths,
    seq_q=1,
    *,
    new=None,
    spare=3,
    page_size=None,
    heads=4,
    kv_heads=2,
    dim=16,
    v_dim=None,
    latent=False,
    dtype=BF16,
    cache_dtype=None,
    new_dtype=None,
    device="cpu",
):
    """The keywords of a call. `seq_q` and `new` count the tokens of each sequence, and a list of them is packed."""
    batch, v_dim, cache_dtype = len(lengths), v_dim or dim, cache_dtype or dtype
    new_dtype = new_dtype or (cache_dtype if dtype.itemsize == 1 else dtype)

    def tokens(count, *head, dtype):
        return made_up(
            *([sum(count)] if isinstance(count, list) else [batch, count]), *head, dtype=dtype, device=device
        )

    def sequences(columns):
        return [made_up(length, kv_heads, columns, dtype=cache_dtype, device="cpu") for length in lengths]

    added = new if isinstance(new, list) else [new or 0] * batch
    room = [length + more + spare for length, more in zip(lengths, added, strict=True)]
    call = in_a_cache(sequences(dim), None if latent else sequences(v_dim), room, page_size, device)
    call |= {"q": tokens(seq_q, heads, dim, dtype=dtype), "v": call["v"][..., :v_dim]}
    if isinstance(seq_q, list):
        call["cu_seqlens_q"] = starts(seq_q, device)
    if new is not None:
        call["new_k"] = tokens(new, kv_heads, dim, dtype=new_dtype)
        if not latent:
            call["new_v"] = tokens(new, kv_heads, v_dim, dtype=new_dtype)
        if isinstance(new, list) and new != seq_q:
            call["cu_seqlens_new"] = starts(new, device)
    for name in "qkv":
        if call[name].dtype.itemsize == 1:
            call[f"{name}_scale"] = scales(batch, kv_heads, device=device)
    if latent and new is not None and new_dtype.itemsize > cache_dtype.itemsize:
        call["v_scale"] = call["k_scale"]
    return call


class Served(NamedTuple):
    answer: Answer
    k: torch.Tensor  # The codes that the caches hold afterwards, in float64.
    v: torch.Tensor


def _scale_of(scale, sequence, heads):
    """As a column, with a row for each head."""
    scale = torch.atleast_2d(torch.as_tensor(1 if scale is None else scale, dtype=torch.float32))
    return scale[sequence % len(scale)].repeat_interleave(heads // scale.shape[1])[:, None]


def _tokens_of(tensor, boundaries, sequence):
    return tensor[sequence] if boundaries is None else tensor[boundaries[sequence] : boundaries[sequence + 1]]


def _turned(tokens, positions, cos, sin, interleaved):
    """In fp32, where the product with the cosine is not rounded by itself."""
    tokens, pairs = tokens.float().clone(), cos.shape[1]
    cos, sin = cos[positions, None].double(), sin[positions, None].float()
    first, second = (slice(0, 2 * pairs, 2), slice(1, 2 * pairs, 2))
    if not interleaved:
        first, second = slice(0, pairs), slice(pairs, 2 * pairs)
    x, y = tokens[..., first], tokens[..., second]
    tokens[..., first], tokens[..., second] = (x * cos - y * sin).float(), (y * cos + x * sin).float()
    return tokens


def served(**call):
    """To be asked before the call is made, which may write the caches."""
    is_latent = call["k"].data_ptr() == call["v"].data_ptr() and call["k"].stride() == call["v"].stride()
    call = {name: x.cpu() if torch.is_tensor(x) else x for name, x in call.items()}
    q, table, lengths = call.pop("q"), call.pop("page_table", None), call.pop("cache_seqlens", None)
    cache_dtype, caches = call["k"].dtype, {name: call.pop(name).double().clone() for name in "kv"}
    if is_latent:
        caches["v"] = caches["k"][..., : caches["v"].shape[-1]]
    starts_q, starts_k = call.pop("cu_seqlens_q", None), call.pop("cu_seqlens_k", None)
    starts_new = call.pop("cu_seqlens_new", starts_q)
    new = {name: call.pop(f"new_{name}") for name in "kv" if f"new_{name}" in call}
    rotary = [call.pop(f"rotary_{name}", None) for name in ("cos", "sin", "interleaved")]
    scale = {name: call.pop(f"{name}_scale", None) for name in "qkv"}
    slopes, mask = call.pop("alibi_slopes", None), call.pop("mask", None)
    options = {name: value for name, value in call.items() if name not in NO_PART_OF_THE_MEANING}
    advances = options.get("causal") or any(side is not None for side in options.get("window") or ())
    heads, kv_heads, size = q.shape[-2], caches["k"].shape[-2], caches["k"].shape[-3]

    batch = len(q) if starts_q is None else len(starts_q) - 1
    if lengths is None and starts_k is not None:
        lengths = [end - begin for begin, end in pairwise(starts_k.tolist())]
    if lengths is None:
        lengths = size * (1 if table is None else table.shape[1])
    lengths = torch.as_tensor(lengths).expand(batch).tolist()

    def places(sequence, keys):
        if table is not None:
            return table[sequence, keys // size], keys % size
        return (sequence, keys) if starts_k is None else (starts_k[sequence] + keys,)

    parts = []
    for sequence, length in enumerate(lengths):
        queries, added = _tokens_of(q, starts_q, sequence), 0
        for name, tokens in new.items():
            tokens = _tokens_of(tokens, starts_new, sequence)
            added, are_codes = len(tokens), tokens.dtype.itemsize == 1
            positions = length + torch.arange(added)
            if name == "k" and rotary[0] is not None:
                tokens = _turned(tokens, positions, *rotary)
            if not are_codes:
                tokens = rounded(tokens.float() / _scale_of(scale[name], sequence, kv_heads), cache_dtype)
            caches[name][places(sequence, positions)] = tokens.double()
        if rotary[0] is not None:
            queries = _turned(queries, length + torch.arange(len(queries)) * bool(advances), *rotary).to(q.dtype)
        seen = places(sequence, torch.arange(length + added))
        keys, values = (caches[name][seen] * _scale_of(scale[name], sequence, kv_heads) for name in "kv")
        queries = queries.double() * _scale_of(scale["q"], sequence, heads)
        own = {"alibi_slopes": slopes if slopes is None else slopes.expand(batch, heads)[sequence]}
        if mask is not None:
            own["mask"] = mask.expand(batch, heads, len(queries), -1)[sequence, ..., : length + added]
        parts.append(expected(queries[None], keys[None], values[None], **own, **options))
    outs, lses, sizes = zip(*parts, strict=True)
    if starts_q is None:
        return Served(Answer(torch.cat(outs), torch.cat(lses), torch.cat(sizes)), **caches)
    return Served(Answer(torch.cat(outs, 1)[0], torch.cat(lses, 2)[0], torch.cat(sizes, 1)[0]), **caches)


def assert_served(call, right, out, lse=None, more=0.0):
    """`more` is as for `assert_close`."""
    if call["q"].dtype in (E4M3, E5M2):
        more += 2**-8  # FP8 tensor cores keep 13 bits of a sum.
    assert_close(out.cpu(), right.answer, more)
    if lse is not None:
        torch.testing.assert_close(lse.cpu(), right.answer.lse.float(), rtol=1e-5, atol=2e-4 + more)
    assert_same(call["k"].cpu().double(), right.k)
    assert_same(call["v"].cpu().double(), right.v)


def check_call(call, more=0.0):
    """The result and its log-sum-exp, and all that the caches hold afterwards."""
    right = served(**call)
    out, lse = ty.attention(**call, return_lse=True)
    assert_served(call, right, out, lse, more)
    return out
