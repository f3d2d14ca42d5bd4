"""The function of transformers' `AttentionInterface`."""

from typing import Any

import torch

from tilery._attention import attention
from tilery._errors import InvalidArgument
from tilery.nn._product import autocast
from tilery.ops import no_backward
from tilery.transformers._mask import Mask

# Models hand their attention every keyword that they were called with. These change the result, and are not served.
_REFUSED = {
    "indices": "sparse attention",
    "block_indices": "sparse attention",
    "head_mask": "a mask of heads",
    "cache": "the paged cache of continuous batching",
}
_SUBJECT = 'attention (to train a model, call its set_attn_implementation("sdpa"))'


def _refusal(fault: str, other: str = "eager") -> InvalidArgument:
    return InvalidArgument(f'tilery.transformers: {fault}. Call model.set_attn_implementation("{other}").')


def _check(module: Any, dropout: float, keywords: dict[str, Any]) -> None:
    if dropout and module.training:
        raise _refusal(f"`dropout` is {dropout}, which Tilery serves only after model.eval(), where it is off", "sdpa")
    if keywords.get("output_attentions"):
        raise _refusal("`output_attentions` is set, but Tilery never stores the weights of attention")
    for name, meaning in _REFUSED.items():
        if keywords.get(name) is not None:
            raise _refusal(f"`{name}` asks for {meaning}, which Tilery does not implement")


def _described(mask: Mask, q: Any, k: Any) -> dict[str, Any]:
    if mask.shape[2:] != (q.shape[1], k.shape[1]):
        fault = f"the mask is for {mask.shape[2]} queries and {mask.shape[3]} keys"
        raise _refusal(f"{fault}, but this layer has {q.shape[1]} and {k.shape[1]}")
    options: dict[str, Any] = {"causal": mask.causal, "window": mask.window}
    if mask.causal and mask.lengths is None and q.shape[1] != k.shape[1]:
        options["causal"] = "top_left"  # A prompt at the start of a static cache.
    # The layers of one model may be on several devices.
    if mask.visible is not None:
        options["mask"] = mask.visible.to(q.device)
    if mask.lengths is not None:
        options["cache_seqlens"] = mask.lengths.to(q.device)
    if mask.boundaries is not None:
        options["cu_seqlens_q"] = options["cu_seqlens_k"] = mask.boundaries.to(q.device)
    return options


def _unmasked(q: Any, is_causal: bool, sliding_window: int | None, is_packed: bool) -> dict[str, Any]:
    """As with transformers' SDPA, one query sees all keys, and several are the first tokens."""
    if not is_causal:
        return {}
    return {
        "causal": True if is_packed or q.shape[1] == 1 else "top_left",
        "window": None if sliding_window is None else (sliding_window - 1, 0),
    }


def _with_bias(mask: Any, bias: Any) -> Any:
    if mask is None:
        return bias
    return torch.where(mask, bias, -torch.inf) if mask.dtype == torch.bool else mask + bias


def attend(
    module: Any,
    query: Any,
    key: Any,
    value: Any,
    attention_mask: Any,
    dropout: float = 0.0,
    scaling: float | None = None,
    is_causal: bool | None = None,
    *,
    sliding_window: int | None = None,
    softcap: float | None = None,
    s_aux: Any = None,
    position_bias: Any = None,
    cu_seq_lens_q: Any = None,
    cu_seq_lens_k: Any = None,
    **keywords: Any,
) -> tuple[Any, None]:
    """From (batch, heads, seq, dim) to a contiguous (batch, seq, heads, dim).

    A mask says all that there is about causality and windows, so `is_causal` and `sliding_window` count only without.
    """
    _check(module, dropout, keywords)
    q, k, v = (autocast(tensor).transpose(1, 2) for tensor in (query, key, value))
    is_packed = cu_seq_lens_q is not None or cu_seq_lens_k is not None
    if isinstance(attention_mask, Mask):
        options = _described(attention_mask, q, k)
    elif attention_mask is not None:
        options = {"mask": attention_mask}
    else:
        is_causal = getattr(module, "is_causal", True) if is_causal is None else is_causal
        options = _unmasked(q, is_causal, sliding_window, is_packed)
    if position_bias is not None:
        options["mask"] = _with_bias(options.get("mask"), position_bias)
    if is_packed:
        if cu_seq_lens_q is None or cu_seq_lens_k is None or "mask" in options or "cache_seqlens" in options:
            raise InvalidArgument(
                "tilery.transformers: `cu_seq_lens_q` and `cu_seq_lens_k` must be given together, and with no padding, "
                "mask or earlier tokens in the cache. Pass either them or `attention_mask`."
            )
        options["cu_seqlens_q"], options["cu_seqlens_k"] = cu_seq_lens_q, cu_seq_lens_k

    shape = (*q.shape[:3], v.shape[3])
    if "cu_seqlens_q" in options:
        q, k, v = q.flatten(0, 1), k.flatten(0, 1), v.flatten(0, 1)
    elif q.shape[1] > 1 and q.stride(1) < q.stride(2):  # A new result would have its heads apart, as these queries do.
        options["out"] = q.new_empty(shape)
    out = no_backward(_SUBJECT, attention, q, k, v, scale=scaling, softcap=softcap, sinks=s_aux, **options)
    return out.contiguous().view(shape), None
