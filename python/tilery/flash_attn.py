"""FlashAttention 2's forward functions on PyTorch tensors: `from tilery.flash_attn import flash_attn_func`.

Each renames its arguments for `tilery.attention`, whose messages use the new names. What is not supported raises
`tilery.InvalidArgument`, as does a tensor that autograd would follow. The log-sum-exp of a row with no keys is +inf.
"""

from math import inf, nan
from typing import Any

from tilery._attention import attention
from tilery._frameworks.base import refusal
from tilery._stand_ins import (
    check_greatest_lengths,
    check_no_dropout,
    check_no_left_padding,
    check_splits,
    first_rows,
    flag,
    size_of,
    table_of_pages,
    window,
)

__all__ = ["flash_attn_func", "flash_attn_varlen_func", "flash_attn_with_kvcache"]


def _wants_lse(function: str, name: str, value: Any, q: Any) -> bool:
    """Asked before the call, which may write a cache."""
    wanted = flag(function, name, value)
    if wanted and not hasattr(q, "nan_to_num_"):
        fault = f"is of type {type(q).__name__}, but with `{name}` it must be a PyTorch tensor"
        raise refusal(f"{function}: `q`", fault, "Convert it, or call `tilery.attention` with `return_lse`")
    return wanted


def _with_lse(out: Any, lse: Any) -> tuple[Any, Any]:
    return out, lse.nan_to_num_(nan=nan, posinf=inf, neginf=inf)


def _with_probabilities(out: Any, lse: Any) -> tuple[Any, Any, Any]:
    """FlashAttention fills the third only if there is dropout."""
    return *_with_lse(out, lse), out.new_empty(0)


def flash_attn_func(
    q: Any,
    k: Any,
    v: Any,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Any = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Any:
    """Attention on (batch, seq, heads, dim). `deterministic` is `batch_invariant`.

    Returns:
        The result, or with `return_attn_probs` also the log-sum-exp and an empty tensor.
    """
    function = "flash_attn_func"
    check_no_dropout(function, dropout_p)
    result = attention(
        q,
        k,
        v,
        scale=softmax_scale,
        causal=flag(function, "causal", causal),
        window=window(window_size),
        softcap=softcap,
        alibi_slopes=alibi_slopes,
        batch_invariant=flag(function, "deterministic", deterministic),
        return_lse=_wants_lse(function, "return_attn_probs", return_attn_probs, q),
    )
    return _with_probabilities(*result) if return_attn_probs else result


def flash_attn_varlen_func(
    q: Any,
    k: Any,
    v: Any,
    cu_seqlens_q: Any,
    cu_seqlens_k: Any,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Any = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    block_table: Any = None,
) -> Any:
    """`flash_attn_func` on packed sequences, whose keys may be in pages. The greatest lengths are not needed."""
    function = "flash_attn_varlen_func"
    check_no_dropout(function, dropout_p)
    check_greatest_lengths(function, max_seqlen_q=max_seqlen_q, max_seqlen_k=max_seqlen_k)
    result = attention(
        q,
        k,
        v,
        cu_seqlens_q=cu_seqlens_q,
        cu_seqlens_k=cu_seqlens_k,
        page_table=block_table,
        scale=softmax_scale,
        causal=flag(function, "causal", causal),
        window=window(window_size),
        softcap=softcap,
        alibi_slopes=alibi_slopes,
        batch_invariant=flag(function, "deterministic", deterministic),
        return_lse=_wants_lse(function, "return_attn_probs", return_attn_probs, q),
    )
    return _with_probabilities(*result) if return_attn_probs else result


def flash_attn_with_kvcache(
    q: Any,
    k_cache: Any,
    v_cache: Any,
    k: Any = None,
    v: Any = None,
    rotary_cos: Any = None,
    rotary_sin: Any = None,
    cache_seqlens: Any = None,
    cache_batch_idx: Any = None,
    cache_leftpad: Any = None,
    block_table: Any = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    rotary_interleaved: bool = True,
    alibi_slopes: Any = None,
    num_splits: int = 0,
    return_softmax_lse: bool = False,
) -> Any:
    """Writes `k` and `v` into the cache, and attends to it. `num_splits=1` is `batch_invariant`.

    Returns:
        The result, or with `return_softmax_lse` also the log-sum-exp.
    """
    function = "flash_attn_with_kvcache"
    check_no_left_padding(function, cache_leftpad)
    check_splits(function, num_splits)
    table = table_of_pages(function, "block_table", block_table, cache_batch_idx)
    if table is None:
        k_cache, v_cache = first_rows(k_cache, v_cache, size_of(q, 0))
    result = attention(
        q,
        k_cache,
        v_cache,
        new_k=k,
        new_v=v,
        rotary_cos=rotary_cos,
        rotary_sin=rotary_sin,
        rotary_interleaved=flag(function, "rotary_interleaved", rotary_interleaved) and rotary_cos is not None,
        cache_seqlens=cache_seqlens,
        page_table=table,
        scale=softmax_scale,
        causal=flag(function, "causal", causal),
        window=window(window_size),
        softcap=softcap,
        alibi_slopes=alibi_slopes,
        batch_invariant=num_splits == 1,
        return_lse=_wants_lse(function, "return_softmax_lse", return_softmax_lse, q),
    )
    return _with_lse(*result) if return_softmax_lse else result
