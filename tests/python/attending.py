"""What attention means, worked out in float64 without Tilery."""

from itertools import accumulate, pairwise
from typing import NamedTuple

import torch

from grouped import int32


class Answer(NamedTuple):
    out: torch.Tensor
    lse: torch.Tensor
    size: torch.Tensor  # The result for the absolute values of V, to which rounding errors are in proportion.


def normal(*shape, device="cpu", dtype=torch.bfloat16):
    return torch.randn(shape).to(device, dtype)


def inputs(batch=2, seq_q=5, seq_kv=7, heads=4, kv_heads=2, dim=16, v_dim=None, **place):
    """The keywords `q`, `k` and `v`. With a batch of None they are packed."""
    outer = () if batch is None else (batch,)
    return {
        "q": normal(*outer, seq_q, heads, dim, **place),
        "k": normal(*outer, seq_kv, kv_heads, dim, **place),
        "v": normal(*outer, seq_kv, kv_heads, v_dim or dim, **place),
    }


def boundaries(queries, keys, device="cpu"):
    return {
        "cu_seqlens_q": int32([0, *accumulate(queries)], device),
        "cu_seqlens_k": int32([0, *accumulate(keys)], device),
    }


def uncut(target):
    """The keywords that keep all the keys of a cache in one sum."""
    return {} if target == "cpu" else {"sm_limit": 1}


def _dense(q, k, v, causal=False, scale=None, mask=None, window=None, softcap=None, alibi_slopes=None, sinks=None):
    q, k, v = (x.double().transpose(1, 2) for x in (q, k, v))
    k, v = (x.repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (k, v))
    scores = q @ k.mT * (q.shape[-1] ** -0.5 if scale is None else scale)
    seq_q, seq_kv = scores.shape[-2:]
    positions = torch.arange(seq_q, device=q.device) + (0 if causal == "top_left" else seq_kv - seq_q)
    ahead = torch.arange(seq_kv, device=q.device) - positions[:, None]
    if softcap:
        scores = softcap * torch.tanh(scores / softcap)
    if alibi_slopes is not None:
        scores = scores - alibi_slopes.double()[..., None, None] * ahead.abs()
    if mask is not None:
        scores = scores.where(mask, -torch.inf) if mask.dtype == torch.bool else scores + mask.double()
    left, right = (torch.inf if side is None else side for side in window or (None, None))
    scores = scores.masked_fill((ahead < -left) | (ahead > (0 if causal else right)), -torch.inf)
    lse = scores.logsumexp(-1)
    if sinks is not None:
        lse = lse.logaddexp(sinks.double()[:, None])
    weights = (scores - lse[..., None]).exp().masked_fill(scores == -torch.inf, 0)
    return Answer((weights @ v).transpose(1, 2), lse, (weights @ v.abs()).transpose(1, 2))


def expected(q, k, v, cu_seqlens_q=None, cu_seqlens_k=None, alibi_slopes=None, **options):
    if cu_seqlens_q is None:
        return _dense(q, k, v, alibi_slopes=alibi_slopes, **options)
    parts = []
    for index, ends in enumerate(zip(pairwise(cu_seqlens_q.tolist()), pairwise(cu_seqlens_k.tolist()), strict=True)):
        queries, keys = (slice(*pair) for pair in ends)
        slopes = alibi_slopes[index] if alibi_slopes is not None and alibi_slopes.ndim == 2 else alibi_slopes
        parts.append(_dense(q[None, queries], k[None, keys], v[None, keys], alibi_slopes=slopes, **options))
    outs, lses, sizes = zip(*parts, strict=True)
    return Answer(torch.cat(outs, 1)[0], torch.cat(lses, 2)[0], torch.cat(sizes, 1)[0])


def assert_close(out, answer, more=0.0):
    """The weights and the result are each rounded to the type. `more` is a further relative error of the weights."""
    assert out.shape == answer.out.shape
    allowed = (1.1 * torch.finfo(out.dtype).eps + 2e-4 + more) * answer.size + 1e-5
    wrong = ((out.double() - answer.out).abs() <= allowed).logical_not()
    assert not wrong.any(), f"{int(wrong.sum())} wrong elements, first at {wrong.nonzero()[0].tolist()}"
