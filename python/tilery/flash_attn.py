"""FlashAttention 2's forward functions on PyTorch tensors: `from tilery.flash_attn import flash_attn_func`.

Each renames its arguments for `tilery.attention`, whose messages use the new names. What is not supported raises
`tilery.InvalidArgument`, as does a tensor that autograd would follow. The log-sum-exp of a row with no keys is +inf.
"""

from math import inf, nan
from typing import Any

from tilery._attention import attention
from tilery._stand_ins import check_no_left_padding, check_splits, first_rows, table_of_pages, unsupported

__all__ = ["flash_attn_func", "flash_attn_varlen_func", "flash_attn_with_kvcache"]


def _check_no_dropout(function: str, dropout_p: float) -> None:
    if dropout_p != 0:
        raise unsupported(function, "dropout_p", dropout_p, "0", "Put the model in evaluation mode")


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
    _check_no_dropout("flash_attn_func", dropout_p)
    result = attention(
        q,
        k,
        v,
        scale=softmax_scale,
        causal=causal,
        window=window_size,
        softcap=softcap,
        alibi_slopes=alibi_slopes,
        batch_invariant=deterministic,
        return_lse=return_attn_probs,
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
    _check_no_dropout("flash_attn_varlen_func", dropout_p)
    result = attention(
        q,
        k,
        v,
        cu_seqlens_q=cu_seqlens_q,
        cu_seqlens_k=cu_seqlens_k,
        page_table=block_table,
        scale=softmax_scale,
        causal=causal,
        window=window_size,
        softcap=softcap,
        alibi_slopes=alibi_slopes,
        batch_invariant=deterministic,
        return_lse=return_attn_probs,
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
        k_cache, v_cache = first_rows(k_cache, q.shape[0]), first_rows(v_cache, q.shape[0])
    result = attention(
        q,
        k_cache,
        v_cache,
        new_k=k,
        new_v=v,
        rotary_cos=rotary_cos,
        rotary_sin=rotary_sin,
        rotary_interleaved=rotary_cos is not None and rotary_interleaved,
        cache_seqlens=cache_seqlens,
        page_table=table,
        scale=softmax_scale,
        causal=causal,
        window=window_size,
        softcap=softcap,
        alibi_slopes=alibi_slopes,
        batch_invariant=num_splits == 1,
        return_lse=return_softmax_lse,
    )
    return _with_lse(*result) if return_softmax_lse else result
