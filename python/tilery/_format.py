from __future__ import annotations

from functools import cache
from operator import index
from typing import Any, final

from tilery import _core
from tilery._routing import Wrapper, is_traced


def _spelled(element: str, scale: str, block: Any) -> str:
    """The key of a format. Dynamo takes text as a constant, where it might make a symbol of an integer."""
    rows, columns = ["all" if side is None else str(index(side)) for side in block]
    return f"{element} {scale} {rows} {columns}"


def _fields(key: str) -> tuple[str, str, tuple[int | None, int | None]]:
    element, scale, rows, columns = key.split(" ")
    return element, scale, (None if rows == "all" else int(rows), None if columns == "all" else int(columns))


@cache
def key_of(native: _core.Format) -> str:
    return _spelled(native.element, native.scale, native.block)


@cache
def native_format(key: str) -> _core.Format:
    return _core.Format(*_fields(key))


PRESET_KEYS = {name: key_of(native) for name, native in _core.Format.presets().items()}
_PRESET_NAMES = {key: name for name, key in PRESET_KEYS.items()}


@final
class Format(Wrapper):
    """The type of the elements, that of the scales, and the block of elements that share a scale."""

    __module__ = "tilery"
    __slots__ = ("_key",)
    _key: str

    def __init__(self, element: str, scale: str, block: tuple[int | None, int | None]) -> None:
        self._native = None if is_traced() else _core.Format(element, scale, block)
        self._key = _spelled(element, scale, block) if is_traced() else key_of(self._native)

    @staticmethod
    def preset(name: str) -> Format:
        return format_with(to_key(name) if is_traced() else key_of(_core.Format.preset(name)))

    @property
    def element(self) -> str:
        return _fields(self._key)[0]

    @property
    def scale(self) -> str:
        return _fields(self._key)[1]

    @property
    def block(self) -> tuple[int | None, int | None]:
        return _fields(self._key)[2]

    def __eq__(self, other: object) -> bool:
        if isinstance(other, str):
            return PRESET_KEYS.get(other) == self._key
        return isinstance(other, Format) and other._key == self._key

    def __ne__(self, other: object) -> bool:
        return not self.__eq__(other)

    def __hash__(self) -> int:
        return hash(str(self))  # As its name, to which it is equal.

    def __str__(self) -> str:
        return _PRESET_NAMES.get(self._key) or "Format({}, {}, {}x{})".format(*self._key.split(" "))

    def __repr__(self) -> str:
        return f"Format{_fields(self._key)}"

    def __reduce__(self) -> tuple[object, ...]:
        return Format, _fields(self._key)

    def _make_native(self) -> _core.Format:
        return native_format(self._key)


def format_with(key: str) -> Format:
    result = object.__new__(Format)
    result._native = None
    result._key = key
    return result


def to_key(format: Format | str) -> str:
    if isinstance(format, Format):
        return format._key
    return PRESET_KEYS.get(format) or key_of(_core.Format.preset(format))  # That refuses it.
