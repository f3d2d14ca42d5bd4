"""The keywords of a public function as the arguments of an op, and back.

An op takes tensors, numbers and a text. The text is a Python literal of the keywords, in which a tuple such as
`('tensor', 2)` stands for what is no constant. Dynamo reads `Flattened`, so that keeps to simple Python.
"""

from ast import literal_eval
from collections.abc import Callable, Sequence
from functools import lru_cache
from numbers import Complex, Integral
from typing import Any

import torch

from tilery._format import Format, format_with
from tilery._frameworks import dtype_name, is_real_number
from tilery._frameworks.base import DTYPE_NAMES
from tilery._holders import Holder, Planar, Quantized
from tilery._snapshots import Prepared, Sparse

_HOLDERS: dict[str, type[Holder]] = {kind.__name__: kind for kind in (Quantized, Prepared, Sparse, Planar)}
_NUMBER_TYPES = (int, float, complex, torch.SymInt, torch.SymFloat)


class Flattened:
    """`is_whole` is False if some argument is of a kind that no op can take, such as another library's array."""

    def __init__(self, keywords: dict[str, Any], written: list[Any]) -> None:
        self.tensors: list[Any] = []
        self.numbers: list[Any] = []
        self.written = written
        self.is_whole = True
        self.text = "{" + ", ".join([f"'{key}': {self._spell(key, value)}" for key, value in keywords.items()]) + "}"

    def _spell(self, key: str, value: Any) -> str:
        if isinstance(value, torch.Tensor):
            return self._spell_tensor(value)
        if value is None or isinstance(value, (bool, str)):
            return repr(value)
        if type(value) in _NUMBER_TYPES:
            self.numbers.append(value)
            return f"('number', {len(self.numbers) - 1})"
        if isinstance(value, (list, tuple)):
            return "[" + ", ".join([self._spell(key, item) for item in value]) + "]"
        if isinstance(value, Holder):
            arrays = self._spell(key, value._arrays)
            return f"('{type(value).__name__}', {value._facts!r}, {value._flipped}, {arrays})"
        if isinstance(value, Format):
            return f"('Format', {value._key!r})"
        if isinstance(value, torch.dtype):
            name = str(value).removeprefix("torch.")
            return repr(DTYPE_NAMES.get(name, name))
        return self._spell_unusual(key, value)

    def _spell_tensor(self, tensor: Any) -> str:
        if self.written:  # Whether `c` is `out`, or `scales` is `out.scales`, is a part of the call.
            for kind, seen in (("written", self.written), ("tensor", self.tensors)):
                for place, other in enumerate(seen):
                    if other is tensor:
                        return f"('{kind}', {place})"
        self.tensors.append(tensor)
        return f"('tensor', {len(self.tensors) - 1})"

    def _spell_unusual(self, key: str, value: Any) -> str:
        """NumPy's types and scalars. As `c` or a part of a holder, a scalar is an array."""
        if key.endswith("dtype"):
            return repr(dtype_name(value))
        if key not in ("a", "b", "c", "x", "weight") and (is_real_number(value) or isinstance(value, Complex)):
            kind = int if isinstance(value, Integral) else float if is_real_number(value) else complex
            return self._spell(key, kind(value))
        self.is_whole = False
        return "None"


_Builder = Callable[[Sequence[Any], Sequence[Any], Sequence[Any]], Any]


class Call:
    """A parsed text. `names` has what each tensor is to the user, such as `a`, `b.scales` or `bias[1]`."""

    def __init__(self, text: str) -> None:
        self.names: dict[int, str] = {}
        self._constants: dict[str, Any] = {}
        self._builders: list[tuple[str, _Builder]] = []
        for key, value in literal_eval(text).items():
            if isinstance(value, (list, tuple)):
                self._builders.append((key, self._builder(key, value)))
            else:
                self._constants[key] = value

    def keywords(self, tensors: Sequence[Any], numbers: Sequence[Any], written: Sequence[Any] = ()) -> dict[str, Any]:
        """Any objects may stand for the tensors."""
        keywords = self._constants.copy()
        for key, build in self._builders:
            keywords[key] = build(tensors, numbers, written)
        return keywords

    def _builder(self, name: str, value: Any) -> _Builder:
        match value:
            case list():
                items = [self._builder(f"{name}[{place}]", item) for place, item in enumerate(value)]
                return lambda *given: [build(*given) for build in items]
            case ("tensor", place):
                self.names.setdefault(place, name)
                return lambda tensors, numbers, written: tensors[place]
            case ("number", place):
                return lambda tensors, numbers, written: numbers[place]
            case ("written", place):
                return lambda tensors, numbers, written: written[place]
            case ("Format", key):
                value = format_with(key)
            case (type_name, facts, flipped, arrays):
                kind = _HOLDERS[type_name]
                parts = [self._builder(f"{name}.{part}", x) for part, x in zip(kind._names, arrays, strict=True)]
                return lambda *given: kind._of(tuple([build(*given) for build in parts]), facts, flipped)
        return lambda *given: value


@lru_cache(maxsize=4096)
def parse(text: str) -> Call:
    return Call(text)


def arrays_in(value: Any) -> list[Any]:
    """All that an argument or a result is made of, holders and lists taken apart."""
    if isinstance(value, Holder):
        value = value._arrays
    if isinstance(value, (list, tuple)):
        return [array for item in value for array in arrays_in(item)]
    return [] if value is None else [value]


def histories_in(value: Any) -> list[Any]:
    if isinstance(value, (list, tuple)):
        return [history for item in value for history in histories_in(item)]
    return [value._history] if isinstance(value, Holder) and value._history is not None else []


def tensors_in(value: Any) -> list[Any]:
    return [array for array in arrays_in(value) if isinstance(array, torch.Tensor)]
