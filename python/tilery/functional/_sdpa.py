from math import lcm
from typing import Any

from tilery._attention import attention
from tilery._frameworks.base import refusal
from tilery._stand_ins import check_no_dropout, check_tensors, flag
from tilery.nn._product import autocast
from tilery.ops import no_backward

FUNCTION = "scaled_dot_product_attention"


def scaled_dot_product_attention(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    """Attention on (..., heads, seq, dim), where all axes but the last two broadcast.

    `is_causal` aligns top-left. The result's axes lie in memory in the order of those of `query`. The call works while
    gradients are recorded, but a backward pass through it raises an error.
    """
    check_no_dropout(FUNCTION, dropout_p)
    check_tensors(FUNCTION, 2, query=query, key=key, value=value)
    causal, mask = _causal_and_mask(flag(FUNCTION, "is_causal", is_causal), attn_mask)
    axes = max(query.ndim, key.ndim, value.ndim)
    if mask is not None and mask.ndim > axes:
        fault = f"has {mask.ndim} axes, but the scores have {axes}"
        raise refusal(f"{FUNCTION}: `attn_mask`", fault, "Drop its leading axes")

    q, k, v = (_with_axes(autocast(x), max(axes, 4)) for x in (query, key, value))
    q, k, v = _match_heads(q, k, v, flag(FUNCTION, "enable_gqa", enable_gqa))
    batch = _broadcast_batch(q, k, v)
    if mask is not None and mask.ndim > 3:
        mask = _one_batch_axis(mask, batch) if axes > 4 else mask
    inputs = [_one_batch_axis(x, batch).transpose(1, 2) for x in (q, k, v)]
    out = no_backward(FUNCTION, attention, *inputs, causal=causal, scale=scale, mask=mask).transpose(1, 2)
    if axes > 4:
        return _in_order_of(q, out.unflatten(0, batch))
    return out if axes == 4 else out[(0,) * (4 - axes)]


def _causal_and_mask(is_causal: bool, mask: Any) -> tuple[bool | str, Any]:
    """A `torch.nn.attention.bias.CausalBias` is a tensor that holds no values."""
    if mask is not None:
        check_tensors(FUNCTION, 0, attn_mask=mask)
    if not hasattr(mask, "variant"):
        return "top_left" if is_causal else False, mask
    if is_causal:
        raise refusal(f"{FUNCTION}: `is_causal`", "is given with a CausalBias", "Pass only one of them")
    return "top_left" if mask.variant.name == "UPPER_LEFT" else "bottom_right", None


def _with_axes(x: Any, axes: int) -> Any:
    return x if x.ndim == axes else x[(None,) * (axes - x.ndim)]


def _with_heads(x: Any, heads: int) -> Any:
    if x.shape[-3] == heads:
        return x
    if x.shape[-3] == 1:
        return x.expand(*x.shape[:-3], heads, -1, -1)
    return x.repeat_interleave(heads // x.shape[-3], -3)


def _match_heads(q: Any, k: Any, v: Any, enable_gqa: bool) -> tuple[Any, Any, Any]:
    """`attention` shares KV heads by itself, but needs as many of keys as of values."""
    q_heads, k_heads, v_heads = q.shape[-3], k.shape[-3], v.shape[-3]
    if q_heads == k_heads == v_heads:
        return q, k, v
    if enable_gqa:
        fits = k_heads > 0 and v_heads > 0 and q_heads % k_heads == 0 and q_heads % v_heads == 0
        way_out = "Give the key and the value counts of heads that divide that of the query"
    else:
        most = max(q_heads, k_heads, v_heads)
        fits = all(heads == 1 or heads == most for heads in (q_heads, k_heads, v_heads))
        way_out = "Pass `enable_gqa=True`, or counts that broadcast"
    if not fits:
        fault = f"have {q_heads}, {k_heads} and {v_heads} heads"
        raise refusal(f"{FUNCTION}: `query`, `key` and `value`", fault, way_out)
    kv_heads = k_heads if k_heads == v_heads else lcm(int(k_heads), int(v_heads))
    return _with_heads(q, max(q_heads, kv_heads)), _with_heads(k, kv_heads), _with_heads(v, kv_heads)


def _broadcast_batch(*tensors: Any) -> tuple[int, ...]:
    batch = []
    for sizes in zip(*(x.shape[:-3] for x in tensors), strict=True):
        others = [size for size in sizes if size != 1]
        batch.append(others[0] if others else 1)
    return tuple(batch)


def _one_batch_axis(x: Any, batch: tuple[int, ...]) -> Any:
    x = _with_axes(x, len(batch) + 3)
    if x.shape[:-3] != batch:
        if any(size != 1 and size != whole for size, whole in zip(x.shape, batch, strict=False)):
            fault = f"do not broadcast: one has {tuple(x.shape[:-3])}, and another {batch}"
            raise refusal(f"{FUNCTION}: the axes before the heads", fault, "Make each the same in all tensors, or 1")
        x = x.expand(*batch, -1, -1, -1)
    return x.flatten(0, -4)


def _in_order_of(q: Any, out: Any) -> Any:
    """Merging batch axes may have lost their order."""
    last = out.ndim - 1
    order = [axis for axis in q.dim_order() if axis != last] + [last]
    return out.permute(order).contiguous().permute([order.index(axis) for axis in range(out.ndim)])
