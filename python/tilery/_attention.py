from typing import Any

from tilery._core import attention as _attention
from tilery._core import merge_attention as _merge_attention
from tilery._routing import is_traced, needs_op, through_torch


def attention(
    q: Any,
    k: Any,
    v: Any,
    *,
    causal: bool | str = False,
    scale: float | None = None,
    mask: Any = None,
    return_lse: bool = False,
    window: tuple[int | None, int | None] | None = None,
    softcap: float | None = None,
    alibi_slopes: Any = None,
    sinks: Any = None,
    cu_seqlens_q: Any = None,
    cu_seqlens_k: Any = None,
    dropout: float = 0.0,
    out: Any = None,
    fast_accumulate: bool = False,
    check: bool = False,
    sm_limit: int | None = None,
    cache_seqlens: Any = None,
    page_table: Any = None,
    new_k: Any = None,
    new_v: Any = None,
    cu_seqlens_new: Any = None,
    rotary_cos: Any = None,
    rotary_sin: Any = None,
    rotary_interleaved: bool = False,
    q_scale: Any = None,
    k_scale: Any = None,
    v_scale: Any = None,
    out_scale: Any = None,
    out_dtype: Any = None,
    batch_invariant: bool = False,
    kernel: str | None = None,
) -> Any:
    """`softmax(scale * q @ k.T) @ v` for each head, with no memory that grows with seq_q x seq_kv.

    A score is scaled, then capped, then loses its ALiBi term, and then meets the mask. The position of query i is
    i + seq_kv - seq_q, or i with `causal="top_left"`. A query that sees no key gets 0. Any strides work, so a
    (batch, heads, seq, dim) tensor needs only a transposed view. The result is of the kind of `q`, on its device and
    current stream, and its axes lie in memory in the order of those of `q`, with the last one dense. There is no
    backward pass, so a tensor that autograd would follow is refused.

    Args:
        q: (batch, seq_q, heads, dim). bf16, fp16, e4m3, e5m2 or int8; on the CPU also fp32 or fp64. On a GPU, dim is at
            most 576. int8 needs sm_75, bf16 sm_80 and FP8 sm_89.
        k: (batch, seq_kv, kv_heads, dim). kv_heads divides heads, and neighbouring heads of `q` share one. It has the
            type of `q`, or any of 8 bits if that has 16, or the other FP8 type.
        v: (batch, seq_kv, kv_heads, v_dim), of the type of `k`. On a GPU, v_dim is at most 512. If it is the first
            columns of `k`, as in latent attention, a cache is read only once.
        causal: True or "bottom_right" lets the last query see all keys, as in FlashAttention. "top_left" lets the
            first see one, as in PyTorch.
        scale: Any finite number, and by default 1 / sqrt(dim). It is rounded to fp32, as is `softcap`.
        mask: Broadcast to (batch, heads, seq_q, seq_kv). Boolean, where True attends, or bf16, fp16 or fp32, and added.
            The CPU also takes fp64, here and for `sinks`.
        return_lse: If True, the result is a pair whose second is the natural log-sum-exp of each row's scores, as fp32
            (batch, heads, seq_q). It is -inf for a row with no key and no sink.
        window: (left, right): how many keys before and after its position a query sees. None or -1 is no limit.
            `causal` makes right 0.
        softcap: A scaled score x becomes `softcap * tanh(x / softcap)`. None or 0 is no cap.
        alibi_slopes: fp32 (heads,) or (batch, heads). A score loses `slope * abs(position - key)`.
        sinks: bf16, fp16 or fp32 (heads,): the score of one more key, whose value is 0. -inf is no sink.
        cu_seqlens_q: int32 (batch + 1,): where each sequence begins and the last ends. The tensors and the results
            then have no batch axis, and there is no `mask`. A query in no sequence sees no key. A GPU reads the
            entries when the work runs, and clamps bad ones.
        cu_seqlens_k: The same for the keys. A cache needs none, and then keeps its four axes.
        dropout: Must be 0.
        out: Receives the result and is returned. It is (batch, seq_q, heads, v_dim), and may not overlap an input.
        fast_accumulate: True lets a GPU sum fp16, e4m3 or int8 values in fp16, if min(seq_kv, left + right + 1) is at
            most 2048, where seq_kv counts all keys of packed sequences, or a cache's capacity. So a sequence's bits may
            differ alone and packed. At 2048 keys such a sum may be off by several percent. One of fp16 values cannot
            overflow if 16 * keys * |v| is below 65504, and the others never do. Scores stay fp32.
        check: True waits for the stream, and refuses the first bad boundary, length, page index, rotary position or
            scale before anything is written. The CPU always does.
        sm_limit: The most SMs that the kernel occupies.
        cache_seqlens: An integer, or int32 (batch,): how many keys each sequence has, before `new_k` is added. Later
            slots may hold anything. A GPU reads the lengths when the work runs, and clamps bad ones.
        page_table: int32 (batch, pages of a sequence). `k` and `v` are then (pages, page size, kv_heads, dim), and key
            j of sequence s is slot `j % size` of page `page_table[s, j // size]`.
        new_k: (batch, tokens, kv_heads, dim), packed if `q` is. It is first written into `k`, from `cache_seqlens` on,
            which is not changed. For an 8-bit cache it may be bf16 or fp16, and is then divided by `k_scale`.
        new_v: The same for `v`. It may be left out if `v` is the first columns of `k`, and with rotary tables it must
            then be.
        cu_seqlens_new: The boundaries of packed new tokens, and by default `cu_seqlens_q`.
        rotary_cos: (positions, pairs). Turns the first 2 * pairs columns of `q` and `new_k`, whose token i has the
            position `cache_seqlens` + i. Without `causal` or a window, all queries have that of the first.
        rotary_sin: Of the same shape and type.
        rotary_interleaved: If True, pair i is columns 2 i and 2 i + 1. Otherwise it is i and i + pairs.
        q_scale: What the codes of an 8-bit `q` are multiplied by: a number, or an fp32 array that broadcasts to
            (batch, kv_heads) or (batch, heads).
        k_scale: The same for `k`. An array broadcasts to (batch, kv_heads).
        v_scale: The same for `v`. If `v` is the first columns of `k`, each of the two is the other's default, and with
            a 16-bit `new_k` they must be the same number or the same tensor.
        out_scale: As `q_scale`, for an 8-bit result, which is divided by it and saturates.
        out_dtype: "e4m3", "e5m2" or "int8"; for an 8-bit `q` also "fp16"; or a framework's name for one of these. The
            default is the type of `out`, else that of `q`, or bf16 if that has 8 bits.
        batch_invariant: True makes a sequence's bits independent of the other sequences, the capacity, the pages and
            `sm_limit`.
        kernel: "sm90_attention", which is the default on Hopper and runs nowhere else, or "portable", which runs on
            any GPU. The two may differ in their last bits.

    Raises:
        InvalidArgument, Unavailable, OutOfMemory, KernelFault: As for `gemm`.
    """
    options = (  # In the order in which binding/attention_call.cpp reads them.
        causal,
        scale,
        mask,
        window,
        softcap,
        alibi_slopes,
        sinks,
        cu_seqlens_q,
        cu_seqlens_k,
        fast_accumulate,
        check,
        sm_limit,
        cache_seqlens,
        page_table,
        new_k,
        new_v,
        cu_seqlens_new,
        rotary_cos,
        rotary_sin,
        rotary_interleaved,
        q_scale,
        k_scale,
        v_scale,
        out_scale,
        batch_invariant,
        kernel,
    )
    if is_traced() or needs_op((q, k, v, out)):
        return through_torch("attention", (q, k, v, out, out_dtype, return_lse, dropout, *options))
    return _attention(q, k, v, out, out_dtype, return_lse, dropout, options)


def merge_attention(out_a: Any, lse_a: Any, out_b: Any, lse_b: Any, *, out: Any = None) -> tuple[Any, Any]:
    """Attention over two sets of keys, and its log-sum-exp, from those of the same queries over each set.

    A part whose log-sum-exp is -inf plays no part, whatever its result holds. The new arrays are of the kind of
    `out_a`, on its device and current stream.

    Args:
        out_a: (batch, seq, heads, dim) or (tokens, heads, dim), of bf16, fp16 or fp32; on the CPU also fp64.
        lse_a: fp32 (batch, heads, seq) or (heads, tokens), as `return_lse` gives it.
        out_b: Of the shape and type of `out_a`.
        lse_b: Of the shape and type of `lse_a`.
        out: Receives the result. A tuple or list of two receives both it and the log-sum-exp. Those of either part
            will do.

    Raises:
        InvalidArgument, Unavailable, OutOfMemory, KernelFault: As for `gemm`.
    """
    if is_traced() or needs_op((out_a, lse_a, out_b, lse_b, out)):
        return through_torch("merge_attention", (out_a, lse_a, out_b, lse_b, out))  # type: ignore[no-any-return]
    return _merge_attention(out_a, lse_a, out_b, lse_b, out)
