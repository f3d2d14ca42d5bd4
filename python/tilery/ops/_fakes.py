"""The results of an op on tensors with no memory.

The binding runs on outlines of them. So it is what refuses a bad call, and what picks the types and the order of axes
in memory. It cannot compute with symbolic sizes, though. Each `*_shapes` gives those, for the new arrays in turn.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from tilery import _core
from tilery._errors import InvalidArgument
from tilery._format import Format
from tilery._frameworks.outline import Outline, dense_strides
from tilery._holders import PACKED_ELEMENTS, swapped
from tilery.ops._call import Call, arrays_in
from tilery.ops._results import Keywords, product_columns, result_format

Shape = Sequence[Any]

_ANY_SIZE = 128  # For a size that depends on data.


def _example(number: Any) -> Any:
    """The value that it has while tracing, with no guard on it."""
    if not isinstance(number, (torch.SymInt, torch.SymFloat)):
        return number
    return _ANY_SIZE if number.node.hint is None else number.node.hint


def _outline(tensor: Any) -> Outline:
    shape, strides = ([_example(size) for size in sizes] for sizes in (tensor.shape, tensor.stride()))
    return Outline(shape, str(tensor.dtype).removeprefix("torch."), strides)


def new_arrays(result: Any, given: Sequence[Any]) -> list[Any]:
    return [array for array in arrays_in(result) if not any(array is other for other in given)]


def fake_results(
    name: str,
    function: Callable[..., Any],
    shapes_of: Callable[[Keywords], list[Shape]] | None,
    call: Call,
    tensors: list[Any],
    numbers: list[Any],
    written: Sequence[Any],
) -> list[Any]:
    """Without `shapes_of`, the shapes of the results hold only for these very sizes."""
    first = (tensors or written)[0]
    for place, tensor in enumerate([*tensors, *written]):
        if tensor.device != first.device and not call.names.get(place, "").endswith("input_scale"):
            fault = f"`{call.names.get(place, 'out')}` is on {tensor.device}, but another is on {first.device}"
            raise InvalidArgument(f"{name}: {fault}. Move all tensors to one device.")
    read, overwritten = [_outline(tensor) for tensor in tensors], [_outline(tensor) for tensor in written]
    result = _core.call_directly(function, call.keywords(read, [_example(n) for n in numbers], overwritten))
    outlines = new_arrays(result, read + overwritten)
    if shapes_of is None:
        for tensor in tensors:
            for size in tensor.shape:
                int(size)  # Guards it.
        return [_allocate(first, outline.shape, outline) for outline in outlines]
    shapes = shapes_of(call.keywords(tensors, numbers, written)) if outlines else []
    if 0 < 2 * len(shapes) == len(outlines) and name.endswith("gemm"):  # Both parts of a Planar.
        shapes = [shape for shape in shapes for _ in range(2)]
    return [_allocate(first, shape, outline) for shape, outline in zip(shapes, outlines, strict=False)]


def _allocate(like: Any, shape: Shape, outline: Outline) -> Any:
    dtype = getattr(torch, outline.dtype)
    if outline.order:
        return like.new_empty_strided(shape, dense_strides(shape, outline.order), dtype=dtype)
    return like.new_empty(shape, dtype=dtype)


def _blocks(size: Any, side: int | None) -> Any:
    return 1 if side is None else (size + side - 1) // side


def _scales_shape(shape: Shape, format: Format, scale_layout: str) -> Shape:
    *batch, rows, columns = shape if len(shape) > 1 else (1, *shape)
    down, across = _blocks(rows, format.block[0]), _blocks(columns, format.block[1])
    if scale_layout == "interleaved":
        return (*batch, 128 * _blocks(down, 128), 4 * _blocks(across, 4))
    return (*batch, down, across) if len(shape) > 1 else (across,)


def _part_shapes(shape: Shape, format: Format, scale_layout: str = "rows") -> list[Shape]:
    """Of the codes, the scales and the global scale. A part that is given comes after all that are new."""
    codes = (*shape[:-1], _blocks(shape[-1], 2)) if format.element in PACKED_ELEMENTS else shape
    return [codes, _scales_shape(shape, format, scale_layout), ()]


def _product_shape(keywords: Keywords) -> Shape:
    a, b = tuple(keywords["a"].shape), tuple(keywords["b"].shape)
    batch = torch.broadcast_shapes(a[:-2], b[:-2])
    return (*batch, *a[-2:-1], *([product_columns(keywords)] if len(b) > 1 else []))


def gemm_shapes(keywords: Keywords) -> list[Shape]:
    shape, format = _product_shape(keywords), result_format(keywords)
    return [shape] if format is None else _part_shapes(shape, format, keywords.get("out_scale_layout", "rows"))


def grouped_shapes(keywords: Keywords) -> list[Shape]:
    a, b = keywords["a"], keywords["b"]
    if isinstance(a, list):
        return [_product_shape({**keywords, "a": x, "b": y}) for x, y in zip(a, b, strict=True)]
    matrix = (a.shape[-2], product_columns(keywords))
    if len(a.shape) != len(b.shape):
        return [matrix]
    return [((a if len(a.shape) == 3 else keywords["offsets"]).shape[0], *matrix)]


def shape_of_x(keywords: Keywords) -> list[Shape]:
    return [keywords["x"].shape]


def attention_shapes(keywords: Keywords) -> list[Shape]:
    *batch, queries, heads, _ = keywords["q"].shape
    out, lse = (*batch, queries, heads, keywords["v"].shape[-1]), (*batch, heads, queries)
    return [lse] if "out" in keywords else [out, lse]


def merged_shapes(keywords: Keywords) -> list[Shape]:
    out = keywords.get("out")
    is_given = (out[0] if isinstance(out, list) else out) is not None
    return [keywords["out_a"].shape, keywords["lse_a"].shape][is_given:]


def quantize_shapes(keywords: Keywords) -> list[Shape]:
    return _part_shapes(keywords["x"].shape, Format.preset(keywords["format"]))


def converted_shapes(keywords: Keywords) -> list[Shape]:
    x = keywords["x"]
    return [_scales_shape(swapped(x.shape, x.is_transposed), x.format, keywords["scale_layout"])]
