"""FlashAttention 3's forward functions on PyTorch tensors.

Each renames its arguments for `tilery.attention`, whose messages use the new names. What is not supported raises
`tilery.InvalidArgument`, as does a tensor that autograd would follow. `pack_gqa` and the greatest lengths only tune
FlashAttention's kernels, and change nothing here.
"""

from typing import Any

from tilery._attention import attention
from tilery._stand_ins import (
    check_greatest_lengths,
    check_no_left_padding,
    check_splits,
    first_rows,
    flag,
    size_of,
    sm_limit_for_margin,
    table_of_pages,
    unsupported,
    window,
)

__all__ = ["flash_attn_func", "flash_attn_varlen_func", "flash_attn_with_kvcache"]


def _check_supported(function: str, qv: Any, attention_chunk: int, num_splits: int, pack_gqa: bool | None) -> None:
    if qv is not None:
        way_out = "Put `qv` before `q` and the values before the keys in one cache, and pass its first columns as `v`"
        raise unsupported(function, "qv", qv, "None", way_out)
    if attention_chunk != 0:
        raise unsupported(function, "attention_chunk", attention_chunk, "0", "Make each chunk a sequence of its own")
    check_splits(function, num_splits)
    flag(function, "pack_gqa", pack_gqa)


def flash_attn_func(
    q: Any,
    k: Any,
    v: Any,
    softmax_scale: float | None = None,
    causal: bool = False,
    qv: Any = None,
    q_descale: Any = None,
    k_descale: Any = None,
    v_descale: Any = None,
    window_size: tuple[int, int] = (-1, -1),
    attention_chunk: int = 0,
    softcap: float = 0.0,
    num_splits: int = 1,
    pack_gqa: bool | None = None,
    deterministic: bool = False,
    sm_margin: int = 0,
    return_attn_probs: bool = False,
) -> Any:
    """Attention on (batch, seq, heads, dim). `deterministic` is `batch_invariant`.

    Returns:
        The result, which is bf16 for FP8 inputs, or with `return_attn_probs` also the log-sum-exp.
    """
    function = "flash_attn_func"
    _check_supported(function, qv, attention_chunk, num_splits, pack_gqa)
    return attention(
        q,
        k,
        v,
        scale=softmax_scale,
        causal=flag(function, "causal", causal),
        q_scale=q_descale,
        k_scale=k_descale,
        v_scale=v_descale,
        window=window(window_size),
        softcap=softcap,
        batch_invariant=flag(function, "deterministic", deterministic),
        sm_limit=sm_limit_for_margin(function, q, sm_margin),
        return_lse=flag(function, "return_attn_probs", return_attn_probs),
    )


def flash_attn_varlen_func(
    q: Any,
    k: Any,
    v: Any,
    cu_seqlens_q: Any,
    cu_seqlens_k: Any,
    max_seqlen_q: int,
    max_seqlen_k: int,
    seqused_q: Any = None,
    seqused_k: Any = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    qv: Any = None,
    q_descale: Any = None,
    k_descale: Any = None,
    v_descale: Any = None,
    window_size: tuple[int, int] = (-1, -1),
    attention_chunk: int = 0,
    softcap: float = 0.0,
    num_splits: int = 1,
    pack_gqa: bool | None = None,
    deterministic: bool = False,
    sm_margin: int = 0,
    return_attn_probs: bool = False,
) -> Any:
    """`flash_attn_func` on packed sequences, of which `seqused_k` may shorten the keys."""
    function = "flash_attn_varlen_func"
    _check_supported(function, qv, attention_chunk, num_splits, pack_gqa)
    check_greatest_lengths(function, max_seqlen_q=max_seqlen_q, max_seqlen_k=max_seqlen_k)
    if seqused_q is not None:
        raise unsupported(function, "seqused_q", seqused_q, "None", "Pack only the queries that are used")
    return attention(
        q,
        k,
        v,
        cu_seqlens_q=cu_seqlens_q,
        cu_seqlens_k=cu_seqlens_k,
        cache_seqlens=seqused_k,
        scale=softmax_scale,
        causal=flag(function, "causal", causal),
        q_scale=q_descale,
        k_scale=k_descale,
        v_scale=v_descale,
        window=window(window_size),
        softcap=softcap,
        batch_invariant=flag(function, "deterministic", deterministic),
        sm_limit=sm_limit_for_margin(function, q, sm_margin),
        return_lse=flag(function, "return_attn_probs", return_attn_probs),
    )


def flash_attn_with_kvcache(
    q: Any,
    k_cache: Any,
    v_cache: Any,
    k: Any = None,
    v: Any = None,
    qv: Any = None,
    rotary_cos: Any = None,
    rotary_sin: Any = None,
    cache_seqlens: Any = None,
    cache_batch_idx: Any = None,
    cache_leftpad: Any = None,
    page_table: Any = None,
    cu_seqlens_q: Any = None,
    cu_seqlens_k_new: Any = None,
    max_seqlen_q: int | None = None,
    rotary_seqlens: Any = None,
    q_descale: Any = None,
    k_descale: Any = None,
    v_descale: Any = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    attention_chunk: int = 0,
    softcap: float = 0.0,
    rotary_interleaved: bool = True,
    scheduler_metadata: Any = None,
    num_splits: int = 0,
    pack_gqa: bool | None = None,
    sm_margin: int = 0,
    return_softmax_lse: bool = False,
) -> Any:
    """Writes `k` and `v` into the cache, and attends to it. `num_splits=1` is `batch_invariant`.

    As in the original, `cu_seqlens_k_new` plays no part without `k`, nor `rotary_seqlens` without rotary tables.

    Returns:
        The result. With `return_softmax_lse`, also the log-sum-exp and two Nones, where FlashAttention has the partial
        results of its splits.
    """
    function = "flash_attn_with_kvcache"
    _check_supported(function, qv, attention_chunk, num_splits, pack_gqa)
    check_no_left_padding(function, cache_leftpad)
    check_greatest_lengths(function, max_seqlen_q=max_seqlen_q)
    if rotary_cos is not None and rotary_seqlens is not None and rotary_seqlens is not cache_seqlens:
        way_out = "Rotate `q` and `k` beforehand, if their positions are not `cache_seqlens`"
        raise unsupported(function, "rotary_seqlens", rotary_seqlens, "None and `cache_seqlens` itself", way_out)
    if scheduler_metadata is not None:
        way_out = "Leave it unset, since the kernel works out its own schedule"
        raise unsupported(function, "scheduler_metadata", scheduler_metadata, "None", way_out)
    table = table_of_pages(function, "page_table", page_table, cache_batch_idx)
    if table is None:
        sequences = size_of(q, 0) if cu_seqlens_q is None else size_of(cu_seqlens_q, 0) - 1
        k_cache, v_cache = first_rows(k_cache, v_cache, sequences)
        if cache_seqlens is None and k is None:
            cache_seqlens = size_of(k_cache, 1)  # Which tells a full cache from packed keys.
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
        cu_seqlens_q=cu_seqlens_q,
        cu_seqlens_new=None if k is None else cu_seqlens_k_new,
        q_scale=q_descale,
        k_scale=k_descale,
        v_scale=v_descale,
        scale=softmax_scale,
        causal=flag(function, "causal", causal),
        window=window(window_size),
        softcap=softcap,
        batch_invariant=num_splits == 1,
        sm_limit=sm_limit_for_margin(function, q, sm_margin),
        return_lse=flag(function, "return_softmax_lse", return_softmax_lse),
    )
    return (*result, None, None) if return_softmax_lse else result
