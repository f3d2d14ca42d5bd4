"""Results that have no gradient. A backward pass that reaches one raises, and so never drops a gradient in silence."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from tilery._errors import Error
from tilery._holders import Planar, Quantized
from tilery.ops._call import histories_in, tensors_in

LIBRARY = torch.library.Library("tilery", "DEF")

# `torch.compile` traces the backward pass along with the forward one, so raising must wait until that really runs.
LIBRARY.define("refuse_gradient(Tensor[] gradients, SymInt[] shape, ScalarType dtype, str message) -> Tensor")


def _refuse(gradients: list[Any], shape: list[int], dtype: Any, message: str) -> Any:
    raise Error(message)


def _refuse_later(gradients: list[Any], shape: list[int], dtype: Any, message: str) -> Any:
    return gradients[0].new_empty(shape, dtype=dtype)


LIBRARY.impl("refuse_gradient", _refuse, "CompositeExplicitAutograd")
torch.library.register_fake("tilery::refuse_gradient", _refuse_later, lib=LIBRARY)


def refused_gradient(gradients: Sequence[Any], shape: Sequence[int], dtype: Any, cause: str) -> Any:
    """What a backward pass returns for an input that it cannot serve."""
    message = f"{cause}, but a backward pass has reached it. Call it under torch.no_grad(), or detach its inputs."
    return torch.ops.tilery.refuse_gradient.default(
        [gradient.detach() for gradient in gradients], shape, dtype, message
    )


class _Tie(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, name: str, result: Any, *inputs: Any) -> Any:
        ctx.name = name
        ctx.shapes = [tensor.shape for tensor in inputs]
        ctx.dtypes = [tensor.dtype for tensor in inputs]
        return result.detach()

    @staticmethod
    def backward(ctx: Any, gradient: Any) -> tuple[Any, ...]:
        cause = f"{ctx.name} has no gradient in Tilery"
        refused = [refused_gradient([gradient], s, t, cause) for s, t in zip(ctx.shapes, ctx.dtypes, strict=True)]
        return None, None, *refused


def followed(value: Any) -> list[Any]:
    """The tensors in it that autograd would now follow."""
    if not torch.is_grad_enabled():
        return []
    return [tensor for tensor in tensors_in(value) + histories_in(value) if tensor.requires_grad]


def history_of(name: str, inputs: list[Any]) -> Any:
    return _Tie.apply(name, inputs[0].new_empty((), dtype=torch.float32), *inputs)


def tied(name: str, result: Any, inputs: list[Any]) -> Any:
    """A `Prepared` or a `Sparse` is a snapshot of a weight, and must not keep alive what it was made from."""
    if isinstance(result, Quantized):
        return result._on(result._arrays)._follow(history_of(name, inputs))
    if isinstance(result, Planar):
        return result._on(tied(name, result._arrays, inputs))
    if isinstance(result, (list, tuple)):
        return type(result)([tied(name, item, inputs) for item in result])
    if isinstance(result, torch.Tensor) and (result.is_floating_point() or result.is_complex()):
        return _Tie.apply(name, result, *inputs)
    return result


def no_backward(name: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Calls `function` with autograd off. A backward pass that reaches a result raises a `ty.Error` with `name`.

    Tensors are looked for in tuples and lists, but not in dictionaries.
    """
    inputs = followed([args, list(kwargs.values())])
    if not inputs:
        return function(*args, **kwargs)
    with torch.no_grad():
        result = function(*args, **kwargs)
    return tied(name, result, inputs)
