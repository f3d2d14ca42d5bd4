"""Turns what transformers says of a mask into options of `attention`, if it can with no seq x seq tensor."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

import torch
from transformers import masking_utils as stock
from transformers.utils.import_utils import is_tracing

from tilery._errors import InvalidArgument

_NO_TENSOR = (
    'tilery.transformers: this model computes with its attention mask itself, but under the name "tilery" that is no '
    'tensor. Give it the attention implementation "sdpa" or "eager".'
)
_AND = stock.and_masks().__code__
_STOCK_TERMS = {
    term.__code__
    for term in (
        stock.causal_mask_function,
        stock.bidirectional_mask_function,
        stock.sliding_window_overlay(1),
        stock.sliding_window_bidirectional_overlay(1),
        stock.chunked_overlay(1, None),
        stock.packed_sequence_mask_function(None),
    )
}


def _refuse_as_tensor(*_: Any, **__: Any) -> NoReturn:
    raise InvalidArgument(_NO_TENSOR)


@dataclass(eq=False)
class Mask:
    """Even a general mask is wrapped, since a model that adds a boolean tensor to its scores would fail silently."""

    shape: tuple[int, int, int, int]  # (batch, 1, queries, slots for keys)
    causal: bool = False
    window: tuple[int, int] | None = None
    visible: Any = None  # Boolean. It broadcasts to the shape.
    lengths: Any = None  # The slots in use, for each sequence. Without it, causal queries have a key each.
    boundaries: Any = None  # Of the sequences that are packed into the rows.

    ndim = 4  # So transformers takes it as a finished mask, when `generate` passes it to the model.

    __getitem__ = __add__ = __radd__ = __and__ = __rand__ = __invert__ = __rsub__ = _refuse_as_tensor
    __torch_function__ = classmethod(_refuse_as_tensor)

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"{_NO_TENSOR} It asked for `{name}`.")


def _has_only_stock_terms(function: Any) -> bool:
    code = getattr(function, "__code__", None)
    if code is _AND:
        return all(map(_has_only_stock_terms, function.__closure__[0].cell_contents))
    return code in _STOCK_TERMS


def _pattern(function: Any, hints: dict[str, Any]) -> str | None:
    """Dynamo cannot look into a closure, so this goes by the hints that transformers gives with each of its masks.

    It asks for vmap whenever a model adds a term of its own. Any causal pattern but the first may also be packed.
    """
    if function is stock.causal_mask_function:
        return "causal"
    if function is stock.bidirectional_mask_function:
        return "all"
    if hints.get("use_vmap") is not False or getattr(function, "__code__", None) is not _AND:
        return None
    if not torch.compiler.is_compiling() and not _has_only_stock_terms(function):
        return None
    size = hints.get("local_size")
    if "allow_is_bidirectional_skip" in hints:
        return None if size is None else "band"
    return "blocks" if size in (None, getattr(hints.get("config"), "attention_chunk_size", None)) else "sliding"


def _visible_keys(padding: Any, kv_length: int, kv_offset: int, used: Any) -> Any:
    """None if it hides none of the first `used` slots. While a graph is recorded, that cannot be known."""
    if padding is None:
        return None
    keys = stock.prepare_padding_mask(padding, kv_length, kv_offset)[:, kv_offset : kv_offset + kv_length].bool()
    if not is_tracing(keys) and (keys | (torch.arange(kv_length, device=keys.device) >= used)).all():
        return None
    return keys[:, None, None, :]


def _lengths(used: Any, batch: int, device: Any) -> Any:
    if isinstance(used, torch.Tensor):
        return used.to(torch.int32).expand(batch)
    return torch.full((batch,), used, dtype=torch.int32, device=device)


def _boundaries(function: Callable[..., Any], batch: int, length: int, device: Any) -> Any:
    """A sequence begins with each row, and with each token that does not see the one before it."""
    rows, tokens = torch.arange(batch, device=device)[:, None], torch.arange(length, device=device)[None]
    begins = ~function(rows, rows.new_zeros(()), tokens, (tokens - 1).clamp(min=0)) | (tokens == 0)
    begun = begins.expand(batch, length).flatten().cumsum(0)
    # A graph must have room for a sequence at every token. Those left over are empty.
    count = batch * length if is_tracing(begun) else int(begun[-1:].sum())
    return torch.searchsorted(begun, torch.arange(1, count + 2, device=device), out_int32=True)


def make_mask(
    batch_size: int,
    q_length: int,
    kv_length: int,
    q_offset: Any = 0,
    kv_offset: int = 0,
    mask_function: Callable[..., Any] = stock.causal_mask_function,
    attention_mask: Any = None,
    device: Any = "cpu",
    **hints: Any,
) -> Mask | None:
    """Query i is token `q_offset + i`, and slot j holds token `kv_offset + j`. A static cache counts on its device."""
    if isinstance(attention_mask, Mask):
        return attention_mask
    shape = (batch_size, 1, q_length, kv_length)
    pattern, size = _pattern(mask_function, hints), hints.get("local_size", 0)
    window = (size - 1, 0) if pattern == "sliding" else (size, size) if pattern == "band" else None
    used = q_offset + (q_length - kv_offset)  # A new tensor, as the first layer advances the cache's own in place.
    is_known = not isinstance(used, torch.Tensor)
    is_full, is_prompt = is_known and used == kv_length, is_known and used == q_length

    if pattern == "all" or (pattern == "band" and is_full):
        keys = _visible_keys(attention_mask, kv_length, kv_offset, kv_length)
        if keys is None and window is None and hints.get("allow_is_bidirectional_skip"):
            return None
        return Mask(shape, window=window, visible=keys)

    may_be_packed = pattern == "blocks" or (pattern == "sliding" and not hints.get("allow_is_causal_skip"))
    if may_be_packed and is_prompt and is_full and kv_offset == 0 and attention_mask is None:
        boundaries = _boundaries(mask_function, batch_size, q_length, device)
        return Mask(shape, causal=True, window=window, boundaries=boundaries)

    if pattern in ("causal", "sliding") and (not is_known or q_length <= used <= kv_length):
        keys = _visible_keys(attention_mask, kv_length, kv_offset, used)
        lengths = None if is_prompt else _lengths(used, batch_size, device)
        return Mask(shape, causal=True, window=window, visible=keys, lengths=lengths)

    general = stock.sdpa_mask(
        batch_size,
        q_length,
        kv_length,
        q_offset,
        kv_offset,
        mask_function,
        attention_mask,
        allow_is_causal_skip=False,
        use_vmap=hints.get("use_vmap", False),
        device=device,
    )
    return Mask(shape, visible=general)
