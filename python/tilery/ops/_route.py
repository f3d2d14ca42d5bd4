"""A call of a public function that PyTorch has to see: one that is traced, followed by autograd, or on a subclass."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import torch

from tilery._errors import InvalidArgument
from tilery._routing import is_traced
from tilery.ops._call import Flattened, arrays_in
from tilery.ops._no_backward import followed, tied
from tilery.ops._registry import OPS, Op
from tilery.ops._results import Keywords, written_by


def route(name: str, arguments: tuple[Any, ...], choices: Mapping[str, Any]) -> Any:
    op = OPS[name]
    given = [*zip(op.parameters, arguments, strict=False), *choices.items()]
    keywords = {key: value for key, value in given if not (value is None and key in op.optional)}
    if any(_is_sharded(array) for array in arrays_in(list(keywords.values()))):
        from tilery.distributed import _rules

        if name not in _rules.__all__:
            raise InvalidArgument(f"{name}: an argument is sharded. Make the call on each rank's own part.")
        return getattr(_rules, name)(**keywords)
    if name.endswith("attention"):
        _refuse_gradients(name, keywords)
    if name == "quantize":
        keywords["x"] = _frozen(keywords["x"])

    written = written_by(name, keywords)
    call = Flattened(keywords, written)
    if call.is_whole and call.tensors and not written:
        return op.result(keywords, op.functional(call.tensors, call.numbers, call.text))

    inputs = followed([call.tensors, written])
    with torch.no_grad():
        result = _without_gradient(op, keywords, call)
    if not inputs:
        return result
    if not written:
        return tied(f"{name} on the arrays of several libraries", result, inputs)
    for tensor in written:
        _tie_in_place(f"{name} with `out`", tensor, inputs)
    return result


def _without_gradient(op: Op, keywords: Keywords, call: Flattened) -> Any:
    if call.is_whole and call.written:
        return op.result(keywords, list(op.writing(call.tensors, call.numbers, call.text, call.written) or ()))
    if is_traced() and (call.tensors or not call.is_whole):
        fault = "an argument is no PyTorch tensor, holder of such, number, string or type, so it cannot be traced"
        raise InvalidArgument(f"{op.name}: {fault}. Convert it before the call.")
    return [] if is_traced() else op.run_directly(keywords)  # The first is for two empty lists.


def _is_sharded(value: Any) -> bool:
    if isinstance(value, torch.dtype):  # Dynamo cannot ask about the attributes of that class.
        return False
    return type(value).__name__ == "DTensor" or hasattr(type(value), "is_sharded_holder")


def _refuse_gradients(name: str, keywords: Keywords) -> None:
    for key, value in keywords.items():
        if followed(value):
            fault = "requires a gradient, but there is no backward pass"
            raise InvalidArgument(f"{name}: `{key}` {fault}. Make the call under torch.no_grad(), or detach it.")


def _base_of(tensor: Any) -> Any:
    return tensor if tensor._base is None else tensor._base


def _frozen(x: Any) -> Any:
    """A snapshot of a parameter must not keep it alive, nor bar the gradient of what it is later multiplied by."""
    is_followed = isinstance(x, torch.Tensor) and x.requires_grad
    return x.detach() if is_followed and isinstance(_base_of(x), torch.nn.Parameter) else x


def _tie_in_place(name: str, tensor: Any, inputs: list[Any]) -> None:
    if tensor.requires_grad and _base_of(tensor).is_leaf:
        return  # It has been updated, as by an optimizer.
    # Autograd cannot give a history to some tensors, such as the views that `chunk` makes. They are written even so.
    with suppress(RuntimeError):
        tensor.copy_(tied(name, tensor.detach(), inputs))  # Onto itself, which moves nothing.
