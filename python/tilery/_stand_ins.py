"""What the stand-ins for other libraries have in common. `function` is the name that begins their messages."""

import reprlib
from math import prod
from operator import index
from typing import Any

from tilery import _core
from tilery._errors import InvalidArgument
from tilery._frameworks.base import refusal
from tilery._routing import is_traced


def unsupported(function: str, name: str, value: Any, allowed: str, way_out: str) -> InvalidArgument:
    shown = "given" if getattr(value, "ndim", 0) else reprlib.repr(value)
    return refusal(f"{function}: `{name}`", f"is {shown}, but Tilery supports only {allowed}", way_out)


def ceil_div(x: Any, y: int) -> Any:
    return (x + y - 1) // y


def check_tensors(function: str, least_axes: int, **tensors: Any) -> None:
    for name, tensor in tensors.items():
        subject = f"{function}: `{name}`"
        if not hasattr(tensor, "new_empty"):
            raise refusal(subject, f"is of type {type(tensor).__name__}, but must be a PyTorch tensor", "Convert it")
        if tensor.is_nested:
            raise refusal(subject, "is a nested tensor", "Pad it, or pass its parts one by one")
        if tensor.ndim < least_axes:
            raise refusal(subject, f"has {tensor.ndim} axes, but needs at least {least_axes}", "Add the missing ones")


def check_sizes(function: str, name: str, sizes: Any) -> None:
    """For sizes or ids of groups that are worked on before `grouped_gemm` sees them."""
    check_tensors(function, 0, **{name: sizes})
    if sizes.ndim != 1 or str(sizes.dtype) != "torch.int32":
        fault = f"is {sizes.dtype} {tuple(sizes.shape)}, but must be int32 with one axis"
        raise refusal(f"{function}: `{name}`", fault, "Convert it")


def check_no_dropout(function: str, dropout_p: float) -> None:
    if dropout_p != 0:
        raise unsupported(function, "dropout_p", dropout_p, "0", "Put the model in evaluation mode")


def _is_single(value: Any) -> bool:
    return prod(getattr(value, "shape", ())) == 1


def flag(function: str, name: str, value: Any) -> bool:
    """As in the originals, None or any one number will do, but no string."""
    if value is True or value is False:
        return value
    if not hasattr(value, "__bool__") or not _is_single(value):
        raise unsupported(function, name, value, "one truth value", "Pass True or False")
    return bool(value)


def window(window_size: Any) -> Any:
    """The originals take a tensor too, or a pair of them."""
    sides = _to_python(window_size)
    return tuple(map(_to_python, sides)) if isinstance(sides, (tuple, list)) else sides


def _to_python(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else value


def check_greatest_lengths(function: str, **lengths: Any) -> None:
    """They are only hints, so a tensor is not read, which would wait for its GPU."""
    for name, length in lengths.items():
        if isinstance(length, int):
            makes_sense = length >= 0
        else:
            makes_sense = length is None or ("int" in str(getattr(length, "dtype", "")) and _is_single(length))
        if not makes_sense:
            raise unsupported(function, name, length, "an integer from 0 up", "Pass the greatest length, or None")


def check_no_left_padding(function: str, cache_leftpad: Any) -> None:
    if cache_leftpad is not None:
        way_out = "Store each sequence from slot 0 on, or list its slots in a table of pages of size 1"
        raise unsupported(function, "cache_leftpad", cache_leftpad, "None", way_out)


def check_splits(function: str, num_splits: int) -> None:
    if num_splits not in (0, 1):
        way_out = "Pass 0, since the keys are cut according to the lengths that the GPU reads"
        raise unsupported(function, "num_splits", num_splits, "0 and 1", way_out)


def sm_limit_for_margin(function: str, q: Any, margin: Any) -> int | None:
    if type(margin) is int and margin == 0:
        return None
    if is_traced() or _core.lacks_memory(q):
        from tilery.ops._margin import sm_limit_on

        return sm_limit_on(function, q.device.index, index(margin))  # type: ignore[no-any-return]
    return _core.sm_limit_for_margin(function, q, margin)


def table_of_pages(function: str, table_name: str, table: Any, cache_batch_idx: Any) -> Any:
    """A row of a contiguous cache is a page that holds a whole sequence."""
    if cache_batch_idx is None:
        return table
    subject = f"{function}: `cache_batch_idx`"
    if table is not None:
        raise refusal(subject, f"is given with `{table_name}`", f"Pass only `{table_name}[cache_batch_idx]`")
    if getattr(cache_batch_idx, "ndim", None) != 1:
        raise refusal(subject, "must be an int32 tensor with one axis", "List the cache's row for each sequence")
    return cache_batch_idx[:, None]


def size_of(tensor: Any, axis: int) -> int:
    """0 for what has no such axis, which `attention` then refuses."""
    shape = getattr(tensor, "shape", ())
    return shape[axis] if len(shape) > axis else 0


def first_rows(k_cache: Any, v_cache: Any, sequences: int) -> tuple[Any, Any]:
    """A contiguous cache may have rows to spare. Two that differ are left for `attention` to refuse."""
    if size_of(k_cache, 0) == size_of(v_cache, 0) > max(sequences, 0):
        return k_cache[:sequences], v_cache[:sequences]
    return k_cache, v_cache
