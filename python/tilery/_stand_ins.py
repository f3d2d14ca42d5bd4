"""What the stand-ins for FlashAttention 2 and 3 have in common. `function` is the name that begins their messages."""

import reprlib
from typing import Any

from tilery._errors import InvalidArgument
from tilery._frameworks.base import refusal


def unsupported(function: str, name: str, value: Any, allowed: str, way_out: str) -> InvalidArgument:
    shown = "given" if getattr(value, "ndim", 0) else reprlib.repr(value)
    return refusal(f"{function}: `{name}`", f"is {shown}, but Tilery supports only {allowed}", way_out)


def check_no_left_padding(function: str, cache_leftpad: Any) -> None:
    if cache_leftpad is not None:
        way_out = "Store each sequence from slot 0 on, or list its slots in a table of pages of size 1"
        raise unsupported(function, "cache_leftpad", cache_leftpad, "None", way_out)


def check_splits(function: str, num_splits: int) -> None:
    if num_splits not in (0, 1):
        way_out = "Pass 0, since the keys are cut according to the lengths that the GPU reads"
        raise unsupported(function, "num_splits", num_splits, "0 and 1", way_out)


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


def first_rows(cache: Any, sequences: int) -> Any:
    """A contiguous cache may have rows to spare."""
    return cache[:sequences] if cache.shape[0] > sequences else cache
