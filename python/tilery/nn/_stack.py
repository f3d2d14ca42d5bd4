"""Parameters that lie one after the other in memory, and so are the rows of one matrix as well.

Nothing remembers that they do: anyone may replace a parameter or its data, so each call looks.
"""

from collections.abc import Sequence
from typing import Any

import torch

from tilery import gemm


def stacked(tensors: Sequence[Any]) -> Any:
    """A view of them all, or None. Autograd cannot follow it."""
    first = tensors[0]
    end, rows = first.data_ptr(), 0
    for tensor in tensors:
        if tensor.data_ptr() != end or tensor.dtype != first.dtype or not tensor.is_contiguous():
            return None
        end, rows = end + tensor.nbytes, rows + tensor.shape[0]
    storage = first.untyped_storage()
    if end > storage.data_ptr() + storage.nbytes():  # Neighbours by chance.
        return None
    return first.as_strided((rows, *first.shape[1:]), (*first.shape[1:], 1))


def stack(parameters: Sequence[Any]) -> None:
    """They stay the same objects, so an optimizer keeps them."""
    if stacked(parameters) is not None:
        return
    with torch.inference_mode(parameters[0].is_inference()), torch.no_grad():
        rows = torch.cat(list(parameters)).split([len(parameter) for parameter in parameters])
        for parameter, values in zip(parameters, rows, strict=True):
            parameter.data = values


def release(parameter: Any) -> None:
    """Gives it memory of its own, so that it does not keep that of its former neighbours."""
    if type(parameter) is torch.nn.Parameter and parameter.untyped_storage().nbytes() > parameter.nbytes:
        with torch.inference_mode(parameter.is_inference()):
            parameter.data = parameter.data.clone()


def _stacked_gemm(x: Any, weights: list[Any], bias: Any, activation: str | None) -> Any:
    weight = stacked(weights)
    with torch.no_grad():
        return gemm(x, (torch.cat(weights) if weight is None else weight).T, bias=bias, activation=activation)


def _result_like(x: Any, weights: list[Any], bias: Any, activation: str | None) -> Any:
    return x.new_empty((*x.shape[:-1], sum(weight.shape[0] for weight in weights) // (2 if activation else 1)))


# Traced code cannot look at an address, so an op looks when it runs.
_library = torch.library.Library("tilery_nn", "DEF")
_library.define("stacked_gemm(Tensor x, Tensor[] weights, Tensor? bias, str? activation) -> Tensor")
_library.impl("stacked_gemm", _stacked_gemm, "CompositeExplicitAutograd")
torch.library.register_fake("tilery_nn::stacked_gemm", _result_like, lib=_library)
stacked_gemm = torch.ops.tilery_nn.stacked_gemm.default
