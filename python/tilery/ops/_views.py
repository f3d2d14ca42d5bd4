"""A written tensor that is a view, such as `cache[1]`, as its base and its place in that.

PyTorch 2.11 does this by itself, but then writes to the wrong place if the view's offset is symbolic, or if the base is
an input that has an offset of its own. Here the offset is a constant, and counts from wherever the base lies in a run.
"""

from collections.abc import Sequence
from itertools import islice
from typing import Any

import torch

from tilery._errors import InvalidArgument

_ITSELF = -1  # In place of a rank.


def _base_in_graph(tensor: Any) -> Any:
    base = getattr(tensor, "_inference_mode_base", None) if torch.is_inference_mode_enabled() else tensor._base
    return tensor if base is None else base


def functionalize(mode: Any, op: Any, types: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """For each written tensor, `views` gets the index of its base, its rank, offset, sizes and strides."""
    tensors, numbers, call, written, *given_views = args
    if any(given_views) or all(_base_in_graph(tensor) is tensor for tensor in written):
        return mode.__torch_dispatch__(op, types, args, kwargs)
    bases: dict[int, Any] = {}
    views = []
    for tensor in written:
        base = _base_in_graph(tensor)
        if base.dtype != tensor.dtype:
            fault = f"a written tensor is a {tensor.dtype} view of a {base.dtype} one, which cannot be traced"
            raise InvalidArgument(f"{op.name()}: {fault}. Write to a tensor of its own, and copy that.")
        bases[id(base)] = base
        views.append(list(bases).index(id(base)))
        if base is tensor:
            views.append(_ITSELF)
        else:
            offset = int(tensor.storage_offset() - base.storage_offset())
            views += [tensor.dim(), offset, *tensor.shape, *tensor.stride()]
    return mode.__torch_dispatch__(op, types, (tensors, numbers, call, list(bases.values()), views), kwargs)


def viewed(bases: list[Any], views: Sequence[Any]) -> list[Any]:
    """With no `views`, the bases are the written tensors."""
    written, numbers = [], iter(views)
    for place in numbers:
        base, rank = bases[place], next(numbers)
        if rank != _ITSELF:
            offset = base.storage_offset() + next(numbers)
            base = base.as_strided(list(islice(numbers, rank)), list(islice(numbers, rank)), offset)
        written.append(base)
    return written or bases
