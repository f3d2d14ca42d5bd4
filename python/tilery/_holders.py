"""The classes that wrap the user's arrays. Each is its arrays and a constant description, which is how ops take it."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any, ClassVar, TypeVar, final

from tilery import _core
from tilery._errors import InvalidArgument
from tilery._format import Format, format_with, key_of, native_format, to_key
from tilery._frameworks import move
from tilery._routing import Wrapper, is_traced, needs_op, through_torch

H = TypeVar("H", bound="Holder")

PACKED_ELEMENTS = ("e2m1", "int4")  # Two to a byte.
_FACTS: dict[tuple[int, ...], str] = {}  # By the signature of the binding's Quantized.


class Holder(Wrapper):
    """`_facts` is text, which Dynamo keeps constant. `_flipped` is what changes at no cost, as a transpose does."""

    __slots__ = ("_T", "_arrays", "_facts", "_flipped", "_history", "_mT")
    _names: ClassVar[tuple[str, ...]]  # Of the arrays, some of which may be None.
    _arrays: tuple[Any, ...]
    _facts: str
    _flipped: bool
    _history: Any  # Autograd follows only floats, so this tensor stands in its graph for codes that came from there.
    _T: Any
    _mT: Any

    @classmethod
    def _of(cls: type[H], arrays: tuple[Any, ...], facts: str, flipped: bool = False, native: Any = None) -> H:
        result = object.__new__(cls)
        result._hold(arrays, facts, flipped, native)
        return result

    def _hold(self, arrays: tuple[Any, ...], facts: str, flipped: bool = False, native: Any = None) -> None:
        self._arrays = arrays
        self._facts = facts
        self._flipped = flipped
        self._native = native
        self._history = self._T = self._mT = None

    def _follow(self: H, history: Any) -> H:
        self._history = history
        self._T = self._mT = None
        return self

    def _on(self: H, arrays: Sequence[Any]) -> H:
        """The same on other arrays, which are checked only when a call reads them."""
        return self._of(tuple(arrays), self._facts, self._flipped)._follow(self._history)

    def _transposed(self: H) -> H:
        return self._of(self._arrays, self._facts, not self._flipped)._follow(self._history)

    def _checked_transpose(self: H, name: str) -> H:
        shape = list(self.shape)
        if len(shape) < 2:
            raise InvalidArgument(f"{type(self).__name__}: `{name}` needs two axes, but the shape is {shape}.")
        if name == "T" and len(shape) > 2:
            fault = f"is for one matrix, but the shape is {shape}"
            raise InvalidArgument(f"{type(self).__name__}: `T` {fault}. Use `mT` for a batch.")
        return self._transposed()

    @property
    def shape(self) -> tuple[int, ...]:
        raise NotImplementedError

    @property
    def T(self: H) -> H:
        if is_traced():
            return self._checked_transpose("T")
        self._T = self._T or self._checked_transpose("T")  # Layers ask at every call.
        return self._T  # type: ignore[no-any-return]

    @property
    def mT(self: H) -> H:
        if is_traced():
            return self._checked_transpose("mT")
        self._mT = self._mT or self._checked_transpose("mT")
        return self._mT  # type: ignore[no-any-return]

    def to(self: H, device: Any) -> H:
        """The same, with its PyTorch tensors on `device`."""
        return self._on([None if array is None else move(array, device) for array in self._arrays])

    @property
    def is_leaf(self) -> bool:
        """The first thing that PyTorch's `distribute_tensor` asks."""
        way_out = "To shard it, take `distribute_weight` or the parallel style from tilery.distributed"
        raise AttributeError(f"A {type(self).__name__} is no tensor. {way_out}.")

    def __repr__(self) -> str:
        if _core.lacks_memory(self):
            return f"<{type(self).__name__} {list(self.shape)}, of tensors with no memory of their own>"
        return repr(self._settled())


def array_at(place: int) -> Any:
    return property(lambda self: self._arrays[place])


def swapped(shape: tuple[int, ...], transposed: bool) -> tuple[int, ...]:
    return (*shape[:-2], shape[-1], shape[-2]) if transposed and len(shape) > 1 else shape


def damaged_pickle(name: str) -> InvalidArgument:
    way_out = "Load it with the one that saved it"
    return InvalidArgument(f"{name}: the pickle is damaged, or comes from a newer Tilery. {way_out}.")


def values_of(x: Any, dtype: Any, out: Any) -> Any:
    if is_traced() or needs_op((x, out)):
        return through_torch("dequantize", (x, dtype, out))
    return _core.dequantize(x, dtype, out)


def quantized_facts(format_key: str, scale_layout: str, columns: int | None) -> str:
    """Only the parity of the columns is a fact, so that their number may be a symbol."""
    ends_half = columns is not None and format_key.split(" ")[0] in PACKED_ELEMENTS and columns % 2 == 1
    return f"{format_key}|{scale_layout}|{'odd' if ends_half else 'whole'}"


@cache
def _native_facts(facts: str) -> tuple[_core.Format, str, bool]:
    format_key, scale_layout, parity = facts.split("|")
    return native_format(format_key), scale_layout, parity == "odd"


@final
class Quantized(Holder):
    """Wraps arrays, with no copy: value = (code - zero) * scale * global_scale."""

    __module__ = "tilery"
    __slots__ = ()
    _names = ("codes", "scales", "global_scale", "zeros", "group_index", "input_scale")

    codes = array_at(0)
    scales = array_at(1)
    global_scale = array_at(2)
    zeros = array_at(3)
    group_index = array_at(4)
    input_scale = array_at(5)

    def __init__(
        self,
        codes: Any,
        scales: Any,
        format: Format | str,
        *,
        global_scale: Any = None,
        zeros: Any = None,
        group_index: Any = None,
        shape: Sequence[int] | None = None,
        scale_layout: str = "rows",
        input_scale: Any = None,
    ) -> None:
        arrays = (codes, scales, global_scale, zeros, group_index, input_scale)
        if not (is_traced() or _core.lacks_memory(arrays)):
            native = _core.Quantized(
                codes,
                scales,
                format,
                global_scale=global_scale,
                zeros=zeros,
                group_index=group_index,
                shape=shape,
                scale_layout=scale_layout,
                input_scale=input_scale,
            )
            self._adopt(native)
            return
        self._hold(arrays, quantized_facts(to_key(format), scale_layout, None if shape is None else shape[-1]))
        if shape is not None and tuple(shape) != self.shape:
            raise InvalidArgument("Quantized: `shape` is not that of the values in `codes`. Leave it unset.")

    def _adopt(self, native: _core.Quantized) -> None:
        signature = native.signature
        if signature not in _FACTS:
            _FACTS[signature] = quantized_facts(key_of(native.format), native.scale_layout, native.columns)
        self._hold(native.arrays, _FACTS[signature], native.is_transposed, native)

    def _make_native(self) -> _core.Quantized:
        format, scale_layout, ends_half = _native_facts(self._facts)
        columns = 2 * self.codes.shape[-1] - 1 if ends_half else None
        return _core.Quantized.unchecked(self._arrays, format, scale_layout, columns, self._flipped)

    @property
    def format(self) -> Format:
        return format_with(self._facts.split("|")[0])

    @property
    def scale_layout(self) -> str:
        return self._facts.split("|")[1]

    @property
    def is_transposed(self) -> bool:
        return self._flipped

    @property
    def shape(self) -> tuple[int, ...]:
        shape = tuple(self.codes.shape)
        if shape and self._facts.split(" ")[0] in PACKED_ELEMENTS:
            shape = (*shape[:-1], 2 * shape[-1] - int(self._facts.endswith("odd")))
        return swapped(shape, self._flipped)

    def dequantize(self, dtype: Any = None, *, out: Any = None) -> Any:
        """The values, as `ty.dequantize` gives them."""
        return values_of(self, dtype, out)

    def __getstate__(self) -> tuple[Any, ...]:
        return tuple(self.format if isinstance(x, _core.Format) else x for x in self._settled().__getstate__())

    def __setstate__(self, state: Any) -> None:
        if not isinstance(state, tuple):
            raise damaged_pickle("Quantized")
        native = _core.Quantized.__new__(_core.Quantized)
        native.__setstate__(tuple(x._settled() if isinstance(x, Format) else x for x in state))
        self._adopt(native)


@final
class Planar(Holder):
    """Wraps two arrays of bf16, fp16 or fp32, with no copy: value = real + 1j * imag."""

    __module__ = "tilery"
    __slots__ = ()
    _names = ("real", "imag")  # The second as it lies in memory, and so with the wrong sign if it is conjugated.

    real = array_at(0)

    def __init__(self, real: Any, imag: Any) -> None:
        if is_traced() or _core.lacks_memory(real, imag):
            self._hold((real, imag), "")
        else:
            self._adopt(_core.Planar(real, imag))

    def _adopt(self, native: _core.Planar) -> None:
        self._hold(native.arrays, "", native.is_conjugated, native)

    def _make_native(self) -> _core.Planar:
        native = _core.Planar(*self._arrays)
        return native.conj() if self._flipped else native

    def _transposed(self) -> Planar:
        return self._on([part.swapaxes(-1, -2) for part in self._arrays])

    # Never kept: these are new views, which belong to autograd's present mode and to the arrays' present memory.
    T = property(lambda self: self._checked_transpose("T"))
    mT = property(lambda self: self._checked_transpose("mT"))

    @property
    def imag(self) -> Any:
        """If it is conjugated, a negated copy."""
        return -self._arrays[1] if self._flipped else self._arrays[1]

    @property
    def is_conjugated(self) -> bool:
        return self._flipped

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.real.shape)

    @property
    def device(self) -> Any:
        return self.real.device

    def conj(self) -> Planar:
        """The complex conjugate, which shares its memory."""
        return self._of(self._arrays, "", not self._flipped)

    def __getstate__(self) -> tuple[Any, ...]:
        return *self._arrays, self._flipped

    def __setstate__(self, state: Any) -> None:
        if not (isinstance(state, tuple) and len(state) == 3 and isinstance(state[2], bool)):
            raise damaged_pickle("Planar")
        native = _core.Planar(state[0], state[1])
        self._adopt(native.conj() if state[2] else native)


WRAPPERS: dict[type, type[Quantized | Planar]] = {_core.Quantized: Quantized, _core.Planar: Planar}


def wrapped(result: Any) -> Any:
    """What the binding has returned, as the user gets it."""
    kind = WRAPPERS.get(type(result))
    if kind is None:
        return result
    wrapper = object.__new__(kind)
    wrapper._adopt(result)
    return wrapper
