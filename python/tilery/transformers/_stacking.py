"""Makes one tensor of the weights that a checkpoint holds for each expert apart."""

from typing import Any

import torch

from tilery import Format, InvalidArgument, Quantized

_SYMMETRIC_ZERO = 8


def _form(weight: Any) -> str:
    return str(weight.format) if isinstance(weight, Quantized) else "plain"


def _check(weights: dict[str, Any]) -> None:
    (first_name, first), *_ = weights.items()
    for name, weight in weights.items():
        if _form(weight) != _form(first):
            raise InvalidArgument(
                f"`{name}` is {_form(weight)}, but `{first_name}` is {_form(first)}, and one product serves both. "
                "Use a checkpoint whose experts are quantized alike."
            )
        if isinstance(weight, Quantized) and weight.group_index is not None:
            raise InvalidArgument(
                f"`{name}` has act-order groups, but all experts must share one order of columns. Use a checkpoint "
                "that was made without act-order, or with static groups."
            )


def stack(weights: dict[str, Any], experts: int) -> Any:
    """(experts, N, K) from matrices of one shape, in their order. Those of one expert are joined along N.

    No value changes. Where the matrices cannot share their scales, these are repeated or widened.
    """
    _check(weights)
    parts = list(weights.values())

    def joined(tensors: list[Any]) -> Any:
        return torch.cat(tensors).unflatten(0, (experts, -1))

    first = parts[0]
    if not isinstance(first, Quantized):
        return joined(parts)
    (n, k), (rows, columns) = first.shape, first.format.block
    scales, scale_type, global_scale = [part.scales for part in parts], first.format.scale, first.global_scale
    if global_scale is not None and any(part.global_scale != global_scale for part in parts):
        scales, scale_type, global_scale = [part.scales.float() * part.global_scale for part in parts], "fp32", None
    if len(parts) > experts and (rows is None or n % rows):  # A block would span the gates and the ups.
        scales, rows = [scale[torch.arange(n) // (rows or n)] for scale in scales], 1
    zeros = None
    if any(part.zeros is not None for part in parts):
        symmetric = torch.full(first.scales.shape, _SYMMETRIC_ZERO, dtype=torch.uint8)
        zeros = joined([symmetric if part.zeros is None else part.zeros for part in parts])
    codes = joined([part.codes for part in parts])
    format = Format(first.format.element, scale_type, (rows, columns))
    return Quantized(codes, joined(scales), format, global_scale=global_scale, zeros=zeros, shape=(*codes.shape[:2], k))
