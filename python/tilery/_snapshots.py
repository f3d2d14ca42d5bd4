"""The holders of matrices that lie in an array of bytes, in a kernel's own layout.

Their facts are those of the weight that they were made from, with the shape and the type of each of its arrays. From
these the binding works the layout out again, so nothing here knows it.
"""

from __future__ import annotations

from functools import lru_cache
from operator import index
from typing import Any, final

from tilery import _core
from tilery._format import Format
from tilery._frameworks.base import DTYPE_NAMES
from tilery._frameworks.outline import Outline
from tilery._holders import Holder, Quantized, array_at, damaged_pickle, swapped, values_of, wrapped
from tilery._routing import is_traced, needs_op, through_torch


def _spelled(array: Any) -> str:
    name = str(getattr(array.dtype, "name", array.dtype)).removeprefix("torch.")
    return " ".join([name, *[str(index(size)) for size in array.shape]])


def _outline(text: str) -> Outline:
    name, *sizes = text.split(" ")
    return Outline([int(size) for size in sizes], name)


def facts_of_source(weight: Any) -> str:
    if not isinstance(weight, Quantized):
        return _spelled(weight)
    arrays = ",".join(["" if array is None else _spelled(array) for array in weight._arrays[:-1]])
    return f"{arrays};{weight._facts};{weight._flipped}"


def _source(facts: str) -> Any:
    """The weight again, in outline."""
    if ";" not in facts:
        return _outline(facts)
    arrays, own_facts, flipped = facts.split(";")
    outlines = [_outline(text) if text else None for text in arrays.split(",")]
    return Quantized._of((*outlines, None), own_facts, flipped == "True")


_cached_source = lru_cache(maxsize=4096)(_source)


@lru_cache(maxsize=4096)
def _template(is_sparse: bool, facts: str) -> Any:
    return _core.sparsify(_source(facts), True) if is_sparse else _core.prepare(_source(facts))


class Snapshot(Holder):
    __slots__ = ()

    input_scale = array_at(-1)

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        maker = "sparsify" if isinstance(self, Sparse) else "prepare"
        raise TypeError(f"A {type(self).__name__} has no constructor. Call `{maker}`.")

    def _make_native(self) -> Any:
        return _template(isinstance(self, Sparse), self._facts).on(self._arrays, self._flipped)

    @property
    def _source(self) -> Any:
        return (_source if is_traced() else _cached_source)(self._facts)

    @property
    def shape(self) -> tuple[int, ...]:
        return swapped(self._source.shape, self._flipped)

    @property
    def nbytes(self) -> int:
        return self._arrays[0].shape[0]  # type: ignore[no-any-return]

    @property
    def device(self) -> Any:
        return self._arrays[0].device


@final
class Prepared(Snapshot):
    """What `prepare` returns: quantized matrices in the layout of the kernel."""

    __module__ = "tilery"
    __slots__ = ("_empty_batch",)
    _names = ("storage", "input_scale")
    _empty_batch: Quantized | None  # Such a weight is kept, since no record holds its scales.

    def _hold(self, arrays: tuple[Any, ...], facts: str, flipped: bool = False, native: Any = None) -> None:
        super()._hold(arrays, facts, flipped, native)
        self._empty_batch = None

    def _transposed(self) -> Prepared:
        result = super()._transposed()
        result._empty_batch = self._empty_batch and self._empty_batch._transposed()
        return result

    @property
    def format(self) -> Format:
        return self._source.format  # type: ignore[no-any-return]

    @property
    def is_transposed(self) -> bool:
        return self._facts.endswith("True") != self._flipped

    def to(self, device: Any) -> Prepared:
        """The same matrices on `device`, if they are PyTorch's."""
        result = super().to(device)
        result._empty_batch = self._empty_batch and self._empty_batch.to(device)
        return result

    def unprepare(self) -> Quantized:
        """A new `Quantized`, with the codes, the scales and all else that was prepared."""
        if self._empty_batch is not None:
            return self._empty_batch
        if is_traced() or needs_op((self,)):
            return through_torch("unprepare", (self,))  # type: ignore[no-any-return]
        return wrapped(self._settled().unprepare())  # type: ignore[no-any-return]

    def dequantize(self, dtype: Any = None, *, out: Any = None) -> Any:
        """The values, as `ty.dequantize` gives them."""
        return values_of(self, dtype, out)

    def __getstate__(self) -> Quantized:
        return self.unprepare()  # The layout may change with any release.

    def __setstate__(self, state: Quantized) -> None:
        made = prepared(state)
        self._hold(made._arrays, made._facts, False, made._native)
        self._empty_batch = made._empty_batch


def prepared(weight: Quantized) -> Prepared:
    native = _core.prepare(weight)
    result = Prepared._of(native.arrays, facts_of_source(weight), False, native)
    if 0 in weight.shape[:-2]:
        result._empty_batch = weight
    return result


@final
class Sparse(Snapshot):
    """What `sparsify` returns: 2:4 sparse matrices in the layout of the kernel."""

    __module__ = "tilery"
    __slots__ = ()
    _names = ("storage", "scales", "global_scale", "input_scale")

    scales = array_at(1)
    global_scale = array_at(2)

    @property
    def element(self) -> str:
        format = self.format
        return DTYPE_NAMES[self._source.dtype] if format is None else format.element

    @property
    def format(self) -> Format | None:
        return None if self.scales is None else self._source.format

    @property
    def scale_layout(self) -> str:
        return "rows" if self.scales is None else self._source.scale_layout

    @property
    def is_transposed(self) -> bool:
        return self._flipped

    def to_dense(self) -> Any:
        """A new array with the zeros in it or, if it has scales, a `Quantized`."""
        if is_traced() or needs_op((self,)):
            return through_torch("to_dense", (self,))
        return wrapped(self._settled().to_dense())

    def __getstate__(self) -> tuple[Any, bool]:
        """What `sparsify` takes, and whether to transpose that: the layout may change with any release."""
        return self._of(self._arrays, self._facts).to_dense(), self._flipped

    def __setstate__(self, state: Any) -> None:
        if not (isinstance(state, tuple) and len(state) == 2 and isinstance(state[1], bool)):
            raise damaged_pickle("Sparse")
        made = sparsified(state[0], False)
        self._hold(made._arrays, made._facts, state[1])


def sparsified(weight: Any, prune: bool) -> Sparse:
    native = _core.sparsify(weight, prune)
    return Sparse._of(native.arrays, facts_of_source(weight), False, native)
