"""Arrays with no memory. On those the binding checks shapes and picks types as usual, and then runs nothing."""

from collections.abc import Sequence
from typing import Any

from tilery._core import View
from tilery._frameworks.base import LONG_DTYPE_NAMES, Framework, Memory, element_type, refusal

_ADDRESS = 4096  # Aligned, and never read.


def dense_strides(shape: Sequence[Any], order: Sequence[int]) -> list[Any]:
    """`order` lists the axes from the outermost in memory to the innermost."""
    strides, step = [1] * len(shape), 1
    for axis in reversed(order):
        strides[axis], step = step, step * shape[axis]
    return strides


class Outline:
    """`dtype` is the frameworks' name for it. A new result whose axes are permuted in memory has an `order`."""

    def __init__(
        self,
        shape: Sequence[int],
        dtype: str,
        strides: Sequence[int] | None = None,
        order: Sequence[int] = (),
        gpu: int | None = None,
    ) -> None:
        self.shape = tuple(shape)
        self.ndim = len(shape)
        self.dtype = dtype
        self.strides = strides
        self.order = order
        self.gpu = gpu

    def __len__(self) -> int:
        return self.shape[0]


class Outlines(Framework):
    has_memory = False

    def view(self, array: Any, subject: str) -> View:
        strides = array.strides or dense_strides(array.shape, array.order or range(array.ndim))
        dtype = element_type(array.dtype, subject)
        return View.of_memory(array, _ADDRESS, dtype, array.shape, strides, array.gpu, True)

    def view_output(self, array: Any, subject: str) -> View:
        return self.view(array, subject)

    def memory(self, array: Any, subject: str) -> Memory:
        raise refusal(subject, "has no memory", "Pass an array")

    def empty(self, like: Any, shape: list[int], dtype: str) -> Any:
        return self.empty_in_order(like, shape, dtype, [])

    def empty_in_order(self, like: Any, shape: list[int], dtype: str, order: list[int]) -> Any:
        return Outline(shape, LONG_DTYPE_NAMES[dtype], order=order)


framework = Outlines()
