from typing import Any

from tilery._core import attention as _attention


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
) -> Any:
    """`softmax(scale * q @ k.T) @ v` for each head, with no memory that grows with seq_q x seq_kv.

    A score is scaled, then capped, then loses its ALiBi term, and then meets the mask. The position of query i is
    i + seq_kv - seq_q, or i with `causal="top_left"`. A query that sees no key gets 0. Any strides work, so a
    (batch, heads, seq, dim) tensor needs only a transposed view. The result is of the kind of `q`, on its device and
    current stream, and its axes lie in memory in the order of those of `q`, with the last one dense. There is no
    backward pass, so a tensor that autograd would follow is refused.

    Args:
        q: (batch, seq_q, heads, dim). bf16 or fp16; on the CPU also fp32 or fp64. On a GPU, dim is at most 576.
        k: (batch, seq_kv, kv_heads, dim). kv_heads divides heads, and neighbouring heads of `q` share one.
        v: (batch, seq_kv, kv_heads, v_dim). On a GPU, v_dim is at most 512.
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
        cu_seqlens_k: The same for the keys. Pass both or neither.
        dropout: Must be 0.
        out: Receives the result and is returned. It is (batch, seq_q, heads, v_dim), and may not overlap an input.
        fast_accumulate: True lets a GPU sum fp16 values in fp16, if min(seq_kv, left + right + 1) is at most 2048,
            where seq_kv counts all keys of packed sequences. So a sequence's bits may differ alone and packed. At 2048
            keys such a sum may be off by several percent. It cannot overflow if 16 * keys * |v| is below 65504.
            Scores stay fp32, and other types are not affected.
        check: True waits for the stream, and refuses the first entry of `cu_seqlens` that is negative, decreases or
            passes the end. The CPU always does.
        sm_limit: The most SMs that the kernel occupies.

    Raises:
        InvalidArgument, Unavailable, OutOfMemory, KernelFault: As for `gemm`.
    """
    return _attention(
        q,
        k,
        v,
        causal,
        scale,
        mask,
        return_lse,
        window,
        softcap,
        alibi_slopes,
        sinks,
        cu_seqlens_q,
        cu_seqlens_k,
        dropout,
        out,
        fast_accumulate,
        check,
        sm_limit,
    )
