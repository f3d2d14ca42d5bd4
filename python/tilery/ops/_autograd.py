"""What autograd records of an op. `torch.library.register_autograd` would do too, but takes twice as long."""

from collections.abc import Callable, Iterator
from copy import copy
from typing import Any

import torch

from tilery._holders import Planar
from tilery.ops._call import parse
from tilery.ops._no_backward import refused_gradient
from tilery.ops._results import Keywords, result_format

# From the keywords and the gradients of the op's tensors: each argument that wants a gradient, with that gradient.
Rule = Callable[[Keywords, list[Any]], Iterator[tuple[Any, Any]]]


class Input:
    """A tensor of the forward call. Its `values` are kept only if the backward pass reads them."""

    def __init__(self, tensor: Any, name: str) -> None:
        self.name = name
        self.argument = name.partition(".")[0].partition("[")[0]
        self.shape = tensor.shape
        self.strides = tensor.stride()
        self.dtype = tensor.dtype
        self.requires_grad = tensor.requires_grad
        self.values: Any = None

    def with_values(self, values: Any) -> "Input":
        """A copy, so that the graph keeps no tensor past the backward pass."""
        result = copy(self)
        result.values = values
        return result


def autograd_kernel(name: str, op: Any, rule: Rule | None) -> Callable[..., Any]:
    def run(tensors: list[Any], numbers: list[Any], text: str) -> Any:
        with torch._C._AutoDispatchBelowAutograd():
            return op(tensors, numbers, text)

    def forward(ctx: Any, numbers: list[Any], text: str, *tensors: Any) -> tuple[Any, ...]:
        results = run(list(tensors), numbers, text)
        ctx.call, ctx.numbers = parse(text), numbers
        ctx.inputs = [Input(tensor, ctx.call.names[place]) for place, tensor in enumerate(tensors)]
        keywords = ctx.call.keywords(ctx.inputs, numbers)
        is_quantized = result_format(keywords) is not None or results[0].dtype.itemsize == 1
        ctx.obstacle = "in Tilery" if rule is None else "for a quantized result" if is_quantized else ""
        read = set() if ctx.obstacle else _arguments_read(keywords, ctx.inputs)
        saved = [t if x.argument in read else None for t, x in zip(tensors, ctx.inputs, strict=True)]
        for tensor, x in zip(saved, ctx.inputs, strict=True):
            if tensor is not None and tensor.is_inference():  # Saving it would fail the forward pass.
                ctx.obstacle = f"since `{x.name}` was made in inference mode"
        ctx.save_for_backward(*([None] * len(saved) if ctx.obstacle else saved))
        return tuple(results)

    def backward(ctx: Any, *gradients: Any) -> tuple[Any, ...]:
        inputs = [x.with_values(saved) for x, saved in zip(ctx.inputs, ctx.saved_tensors, strict=True)]
        given = [gradient for gradient in gradients if gradient is not None]
        found = {}
        if rule and not ctx.obstacle:
            with torch.autocast("cuda" if given[0].is_cuda else "cpu", enabled=False):
                for argument, gradient in rule(ctx.call.keywords(inputs, ctx.numbers), given):
                    found.update(_by_part(argument, gradient))
        for x in inputs:
            if x.requires_grad and x not in found and not x.name.endswith("input_scale"):
                what = ctx.obstacle or f"for `{x.name}`"
                found[x] = refused_gradient(given, x.shape, x.dtype, f"{name} has no gradient {what}")
        return None, None, *[found.get(x) for x in inputs]

    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    function: Any = type("Tilery" + name.title().replace("_", ""), (torch.autograd.Function,), methods)

    def kernel(tensors: list[Any], numbers: list[Any], text: str) -> Any:
        if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors):
            return list(function.apply(numbers, text, *tensors))
        return run(tensors, numbers, text)

    return kernel


def _arguments_read(keywords: Keywords, inputs: list[Input]) -> set[str]:
    """With a frozen weight and no activation, for one, `a` need not be kept."""
    if "activation" in keywords:
        return {x.argument for x in inputs}
    wanted = {x.argument for x in inputs if x.requires_grad}
    return {"offsets", "counts", "alpha", "beta"} | {other for one, other in (("a", "b"), ("b", "a")) if one in wanted}


def _by_part(argument: Any, gradient: Any) -> dict[Input, Any]:
    gradient = gradient.sum_to_size(argument.shape)
    if not isinstance(argument, Planar):
        return {argument: gradient.to(argument.dtype)}
    parts = (gradient.real, -gradient.imag if argument.is_conjugated else gradient.imag)
    return {x: part.to(x.dtype) for x, part in zip(argument._arrays, parts, strict=True) if x.requires_grad}
