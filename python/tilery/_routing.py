"""Which way a call goes: straight to the binding or, if PyTorch has to see it, through `tilery.ops`."""

from collections.abc import Mapping
from sys import modules
from typing import Any

from tilery import _core
from tilery._core import needs_op

__all__ = ["Wrapper", "is_traced", "needs_op", "through_torch"]

_OTHER, _TENSOR, _DISPATCHING, _HOLDER = range(4)  # `Sort` in binding/routing.cpp.


class Wrapper:
    """Stands for an object of the binding. Dynamo cannot look into those, so all that it needs is kept in Python.

    What traced code makes has no such object at first. The binding asks for one when it meets the wrapper.
    """

    __slots__ = ("__weakref__", "_native")
    _native: Any

    def __init_subclass__(cls) -> None:
        for base in cls.__bases__:
            if base.__module__ == "tilery":  # An op would not know how to make one again.
                raise TypeError(f"tilery.{base.__name__} cannot be subclassed.")

    def _make_native(self) -> Any:
        raise NotImplementedError

    def _settled(self) -> Any:
        if self._native is None:
            native = self._make_native()
            if self._native is None:  # Another thread may be using the one that it has made meanwhile.
                self._native = native
        return self._native


_core.set_wrapper_type(Wrapper)


def is_traced() -> bool:
    """Whether Dynamo is reading the caller. It cannot read `needs_op`, so this is asked first."""
    return getattr(modules.get("torch.compiler"), "is_dynamo_compiling", bool)()


def through_torch(name: str, arguments: tuple[Any, ...], choices: Mapping[str, Any] | None = None) -> Any:
    """`arguments` are the public function's, in the order in which the binding takes them."""
    from tilery.ops._route import route

    return route(name, arguments, choices or {})


def sort_of(kind: Any) -> int:
    """The binding asks once for each type."""
    if issubclass(kind, Wrapper):
        return _HOLDER if hasattr(kind, "_arrays") else _OTHER
    if hasattr(kind, "is_sharded_holder"):
        return _DISPATCHING
    torch: Any = modules.get("torch")
    if not issubclass(kind, getattr(torch, "Tensor", ())) or not hasattr(torch.library, "register_torch_dispatch"):
        return _OTHER
    return _TENSOR if kind.__torch_dispatch__ is torch.Tensor.__torch_dispatch__ else _DISPATCHING
