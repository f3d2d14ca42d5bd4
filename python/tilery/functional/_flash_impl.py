"""Tilery in the place of the forward kernels of PyTorch's flash backend. The backward ones stay PyTorch's."""

import warnings
from math import inf, nan
from typing import Any

import torch
import torch.nn.attention

from tilery._attention import attention
from tilery._stand_ins import check_no_dropout, unsupported

FUNCTION = 'the flash attention "tilery"'


def flash_attention_forward(
    query: Any,
    key: Any,
    value: Any,
    cum_seq_q: Any,
    cum_seq_k: Any,
    max_q: int,
    max_k: int,
    dropout_p: float,
    is_causal: bool,
    return_debug_mask: bool,
    *,
    scale: float | None = None,
    window_size_left: int | None = None,
    window_size_right: int | None = None,
    seqused_k: Any = None,
    alibi_slopes: Any = None,
) -> tuple[Any, ...]:
    """`aten::_flash_attention_forward`, on (batch, seq, heads, dim) or on packed sequences."""
    check_no_dropout(FUNCTION, dropout_p)
    if return_debug_mask:
        raise unsupported(FUNCTION, "return_debug_mask", True, "False", "Call `restore_flash_attention_impl` first")
    if alibi_slopes is not None:
        way_out = "Call `tilery.attention`, since PyTorch's backward pass would leave the slopes out"
        raise unsupported(FUNCTION, "alibi_slopes", alibi_slopes, "None", way_out)
    with torch.no_grad():  # Autograd has recorded the op that this serves.
        out, lse = attention(
            query,
            key,
            value,
            cu_seqlens_q=cum_seq_q,
            cu_seqlens_k=cum_seq_k,
            cache_seqlens=seqused_k,
            causal=is_causal,  # Unlike in the public function, it aligns bottom-right in both of these ops.
            window=(window_size_left, window_size_right),
            scale=scale,
            out=torch.empty_like(query),  # A compiled graph counts on these strides.
            return_lse=True,
        )
    # The backward pass computes exp(score - lse), which must be 0 in a row with no keys.
    lse.nan_to_num_(nan=nan, posinf=inf, neginf=inf)
    rng_state, unused = (query.new_empty(shape, dtype=torch.uint64) for shape in ((2,), ()))
    return out, lse, rng_state, unused, query.new_empty(0)


def scaled_dot_product_flash_attention(
    query: Any,
    key: Any,
    value: Any,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    return_debug_mask: bool = False,
    *,
    scale: float | None = None,
) -> tuple[Any, ...]:
    """`aten::_scaled_dot_product_flash_attention`, on (batch, heads, seq, dim)."""
    q, k, v = (x.transpose(1, 2) for x in (query, key, value))
    lengths = q.shape[1], k.shape[1]
    out, lse, *rest = flash_attention_forward(
        q, k, v, None, None, *lengths, dropout_p, is_causal, return_debug_mask, scale=scale
    )
    return out.transpose(1, 2), lse, None, None, *lengths, *rest


class Override:
    """The kernels above serve a backend of the dispatcher until `remove` is called."""

    def __init__(self, backend: str = "CUDA") -> None:
        self._library = torch.library.Library("aten", "IMPL")
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
            self._library.impl("_flash_attention_forward", flash_attention_forward, backend)
            self._library.impl("_scaled_dot_product_flash_attention", scaled_dot_product_flash_attention, backend)

    def remove(self) -> None:
        self._library._destroy()


def register() -> None:
    if hasattr(torch.nn.attention, "register_flash_attention_impl"):  # Older releases have no registry.
        torch.nn.attention.register_flash_attention_impl("tilery", register_fn=Override)
