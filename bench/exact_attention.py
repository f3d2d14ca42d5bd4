"""Attention in plain PyTorch, which judges on the GPU what would take the CPU's reference minutes."""

import math
from typing import Any

import torch

from tilery._bench.attention import Scales, Tensors

# Several times what rounding the weights and the result can do, and less than losing 64 keys among 32,000.
TOLERANCE = 2**-5
SAMPLED_QUERIES = 16


def decoded(codes: Any, scale: Any, dtype: Any) -> Any:
    """For (..., heads, dim), with a scale for each head or with None."""
    return codes.to(dtype) if scale is None else codes.to(dtype) * scale[:, None]


def attend(q: Any, k: Any, v: Any, last_keys: Any = None) -> Any:
    """One sequence, as (seq, heads, dim). If there are `last_keys`, each query sees the keys up to its own."""
    scores = torch.einsum("qhgd,khd->hgqk", q.unflatten(1, (k.shape[1], -1)), k) / math.sqrt(q.shape[-1])
    if last_keys is not None:
        scores.masked_fill_(torch.arange(len(k), device=k.device) > last_keys[:, None], -math.inf)
    return torch.einsum("hgqk,khd->qhgd", scores.softmax(-1), v).flatten(1, 2)


def is_close(got: Any, exact: Any) -> bool:
    """Each element is judged by its own size and by that of its row. NaN is close to nothing."""
    row_size = exact.square().mean(-1, keepdim=True).sqrt()
    return bool(((got - exact).abs() <= TOLERANCE * (exact.abs() + row_size)).all())


def is_right(tensors: Tensors, scales: Scales, lengths: list[int], causal: bool) -> bool:
    """Judges all heads of some queries of each sequence, with the first and the last. No other may be NaN."""
    queries = tensors.q.shape[1]
    sample = torch.linspace(0, queries - 1, min(queries, SAMPLED_QUERIES), device=tensors.q.device).round().long()
    for q, k, v, out, length in zip(*tensors, lengths, strict=True):
        inputs = {"q_scale": q, "k_scale": k[:length], "v_scale": v[:length]}
        q, k, v = (decoded(codes, scales.get(name), torch.float32) for name, codes in inputs.items())
        if not is_close(out[sample], attend(q[sample], k, v, sample + length - queries if causal else None)):
            return False
    return not tensors.out.isnan().any()
