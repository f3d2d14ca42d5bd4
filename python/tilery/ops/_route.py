"""A call of a public function that PyTorch has to see: one that is traced, followed by autograd, or on a subclass."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any
from warnings import warn

import torch
from torch.autograd import forward_ad

from tilery._errors import InvalidArgument
from tilery._holders import Quantized
from tilery._routing import is_traced
from tilery.ops._call import Flattened, arrays_in, histories_in, tensors_in
from tilery.ops._no_backward import followed, history_of, tied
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
    if forward_ad._current_level >= 0:
        _refuse_tangents(name, keywords)
    if name.endswith("attention"):
        _refuse_gradients(name, keywords)
    if name == "quantize":
        keywords["x"] = _frozen(keywords["x"])

    written = written_by(name, keywords)
    call = Flattened(keywords, written)
    if call.is_whole and call.tensors and not written:
        result = op.result(keywords, op.functional(call.tensors, call.numbers, call.text))
        return _with_histories(name, result, list(keywords.values()))

    inputs = followed(list(keywords.values()))
    with torch.no_grad():
        result = _without_gradient(op, keywords, call)
    if not inputs:
        return result
    if not written:
        return tied(f"{name} on the arrays of several libraries", result, inputs)
    for tensor in written:
        _tie_in_place(f"{name} with `out`", tensor, inputs)
    if isinstance(result, Quantized) and not followed(written):
        result._follow(history_of(f"{name} with `out`", inputs))
    return result


def _with_histories(name: str, result: Any, arguments: list[Any]) -> Any:
    """What the op cannot show to autograd: a result that is all integers, and an argument that was one."""
    if isinstance(result, Quantized) and not followed(result):
        inputs = followed(arguments)
        return tied(name, result, inputs) if inputs else result
    inputs = followed(histories_in(arguments))
    return tied(f"{name} of a quantized input", result, inputs) if inputs else result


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


def _refuse_tangents(name: str, keywords: Keywords) -> None:
    for key, value in keywords.items():
        if any(forward_ad.unpack_dual(tensor).tangent is not None for tensor in tensors_in(value)):
            raise InvalidArgument(f"{name}: `{key}` has a tangent, but there is no forward-mode gradient. Detach it.")


def _base_of(tensor: Any) -> Any:
    return tensor if tensor._base is None else tensor._base


def _frozen(x: Any) -> Any:
    """A snapshot of a parameter must not keep it alive, nor bar the gradient of what it is later multiplied by."""
    is_followed = isinstance(x, torch.Tensor) and x.requires_grad
    return x.detach() if is_followed and isinstance(_base_of(x), torch.nn.Parameter) else x


def _tie_in_place(name: str, tensor: Any, inputs: list[Any]) -> None:
    """Autograd can give no history to a leaf that it follows, nor to the views that `chunk` and its like make."""
    if not (tensor.requires_grad and _base_of(tensor).is_leaf):
        with suppress(RuntimeError):
            tensor.copy_(tied(name, tensor.detach(), inputs))  # Onto itself, which moves nothing.
            return
    if not is_traced() and any(_base_of(x) is not _base_of(tensor) or not _base_of(x).is_leaf for x in inputs):
        fault = "writes to a leaf or a view on which autograd cannot record it, so a backward pass would miss the call"
        warn(f"{name} {fault}. Make it under torch.no_grad(), or use a new result.", stacklevel=5)
