"""The tensors of a quantized weight in one normal form, in which they are cut, joined, compared and stored."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from tilery import Format, Quantized, convert_scales, quantize

NAMES = ("codes", "scales", "zeros", "global_scale", "group_index", "input_scale")
_PER_ROW = NAMES[:3]


def parts_of(weight: Quantized) -> dict[str, Any]:
    return {name: part for name in NAMES if (part := getattr(weight, name)) is not None}


def from_parts(parts: Mapping[str, Any], format: Format, shape: Sequence[int]) -> Quantized:
    return Quantized(format=format, shape=tuple(shape), **parts)


def _grid(format: Format, shape: Sequence[int]) -> tuple[int, ...]:
    blocks = (-(-size // side) if side else 1 for size, side in zip(shape[-2:], format.block, strict=True))
    return (*shape[:-2], *blocks)


def _on_grid(part: Any, grid: tuple[int, ...]) -> Any:
    if part.shape == grid:
        return part
    return (part[..., None] if part.shape == grid[:-1] or part.ndim == 1 else part).expand(grid).contiguous()


def normal(weight: Quantized) -> Quantized:
    """With a scale for every block, and bytes for codes: no cast touches those, and any pickle or file holds them."""
    if weight.scale_layout != "rows":
        weight = convert_scales(weight, "rows")
    parts = {name: part.detach() for name, part in parts_of(weight).items()}
    parts["codes"] = parts["codes"].view(torch.uint8).contiguous()
    if parts["scales"].element_size() == 1 and weight.format.scale.startswith("ue"):
        is_foreign = parts["scales"].dtype == torch.float8_e8m0fnu and weight.format.scale != "ue8m0"
        parts["scales"] = parts["scales"] if is_foreign else parts["scales"].view(torch.uint8)
    grid = _grid(weight.format, weight.shape)
    parts |= {name: _on_grid(parts[name], grid) for name in ("scales", "zeros") if name in parts}
    parts |= {name: parts[name].reshape(()) for name in ("global_scale", "input_scale") if name in parts}
    return from_parts(parts, weight.format, weight.shape)


def zeroed(format: Format, shape: Sequence[int], device: Any) -> dict[str, Any]:
    """What `quantize` would make, with every byte 0."""
    sample = parts_of(normal(quantize(torch.zeros(1, 2, device="cpu"), format)))
    codes = (*shape[:-1], -(-shape[-1] * sample["codes"].numel() // 2))
    shapes = {"codes": codes, "scales": _grid(format, shape), "global_scale": ()}
    return {name: torch.zeros(shapes[name], dtype=part.dtype, device=device) for name, part in sample.items()}


def layout_of(weight: Quantized) -> tuple[Any, ...]:
    return weight.format, weight.shape, [(name, part.dtype, part.shape) for name, part in parts_of(weight).items()]


def why_apart(weights: Sequence[Quantized]) -> str | None:
    """What keeps matrices with the same columns from being the rows of one."""
    first, *others = (parts_of(weight) for weight in weights)
    if any(weight.format != weights[0].format for weight in weights):
        return "their formats differ"
    for name in NAMES:
        if any((name in parts) != (name in first) for parts in others):
            return f"only some have `{name}`"
        for parts in others if name in first else ():
            if parts[name].dtype != first[name].dtype or not (name in _PER_ROW or parts[name].equal(first[name])):
                return f"they differ in `{name}`"
    rows = weights[0].format.block[0] or 1
    if any(weight.shape[0] % rows for weight in weights[:-1]):
        return f"a block of {rows} rows would lie in two of them"
    return None


def join(weights: Sequence[Quantized]) -> Quantized:
    """A scale for all rows of one matrix becomes a scale for each of them."""
    format, parts = weights[0].format, parts_of(weights[0])
    for name in parts.keys() & _PER_ROW:
        pieces = [getattr(weight, name) for weight in weights]
        if format.block[0] is None:
            pieces = [piece.expand(weight.shape[0], -1) for piece, weight in zip(pieces, weights, strict=True)]
        parts[name] = torch.cat(pieces)
    joint = Format(format.element, format.scale, (format.block[0] or 1, format.block[1]))
    return from_parts(parts, joint, (sum(weight.shape[0] for weight in weights), weights[0].shape[1]))


def cut(joint: Quantized, start: int, stop: int, format: Format) -> Quantized:
    """Undoes `join` for one matrix, as a view."""
    rows, parts = format.block[0], parts_of(joint)
    blocks = slice(start // rows, -(-stop // rows)) if rows else slice(start, start + 1)
    for name in parts.keys() & _PER_ROW:
        parts[name] = parts[name][slice(start, stop) if name == "codes" else blocks]
    return from_parts(parts, format, (stop - start, joint.shape[1]))


def copied(weight: Quantized, device: Any) -> Quantized:
    parts = {name: part.to(device, copy=True) for name, part in parts_of(weight).items()}
    return from_parts(parts, weight.format, weight.shape)
