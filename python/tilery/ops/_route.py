"""A call of a public function that PyTorch has to see: one that is traced, followed by autograd, or on a subclass."""

from collections.abc import Mapping
from typing import Any

import torch

from tilery._core import call_directly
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
    if name in ("quantize", "sparsify"):
        key = "x" if name == "quantize" else "weight"
        keywords[key] = _frozen(keywords[key])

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
        if _may_be_tied(tensor):
            tensor.copy_(tied(f"{name} with `out`", tensor.detach(), inputs))  # Onto itself, which moves nothing.
    return result


def _without_gradient(op: Op, keywords: Keywords, call: Flattened) -> Any:
    if call.is_whole and call.written:
        return op.result(keywords, list(op.writing(call.tensors, call.numbers, call.text, call.written) or ()))
    if is_traced() and (call.tensors or not call.is_whole):
        fault = "an argument is no PyTorch tensor, holder of such, number, string or type, so it cannot be traced"
        raise InvalidArgument(f"{op.name}: {fault}. Convert it before the call.")
    return [] if is_traced() else call_directly(op.function, keywords)  # The first is for two empty lists.


def _is_sharded(value: Any) -> bool:
    return type(value).__name__ == "DTensor" or hasattr(type(value), "is_sharded_holder")


def _refuse_gradients(name: str, keywords: Keywords) -> None:
    for key, value in keywords.items():
        if followed(value):
            fault = "requires a gradient, but there is no backward pass"
            raise InvalidArgument(f"{name}: `{key}` {fault}. Make the call under torch.no_grad(), or detach it.")


def _is_parameter(tensor: Any) -> bool:
    return isinstance(tensor, torch.nn.Parameter) or isinstance(tensor._base, torch.nn.Parameter)


def _frozen(weight: Any) -> Any:
    """A snapshot of a parameter must not keep it alive, nor bar the gradient of what it is later multiplied by."""
    return weight.detach() if isinstance(weight, torch.Tensor) and _is_parameter(weight) else weight


def _may_be_tied(tensor: Any) -> bool:
    """Writing to a leaf that requires a gradient updates it, as an optimizer does."""
    base = tensor if tensor._base is None else tensor._base
    return not (base.requires_grad and base.is_leaf) and (is_traced() or not tensor.is_inference())
