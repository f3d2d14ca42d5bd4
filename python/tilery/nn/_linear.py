from typing import Any, ClassVar

import torch

from tilery import Format, InvalidArgument, Quantized
from tilery.nn._constant import runs_as_written
from tilery.nn._layer import Layer, as_parameter, check_bias, check_weight
from tilery.nn._parts import cut, join, why_apart
from tilery.nn._product import product
from tilery.nn._weights import Rows, activations_for, device_of, overwrite, quantized, standard, to_format


def to_activations(given: Any, is_quantized: bool, operation: str) -> Format | str | None:
    if isinstance(given, str) and given == "auto":
        return given
    if given is not None and not is_quantized:
        raise InvalidArgument(f"{operation}: `activations` is {given}, but that needs quantized weights.")
    return None if given is None else to_format(given, f"{operation}: `activations`")


def _overwrite_rows(rows: Rows, weight: Quantized) -> bool:
    whole = standard(rows.joint.weight)
    if rows.format.block[0] is None:
        weight = join([weight])
    before, after = (cut(whole, *ends, whole.format) for ends in ((0, rows.start), (rows.stop, whole.shape[0])))
    pieces = [before] * (rows.start > 0) + [weight.to(device_of(rows))] + [after] * (rows.stop < whole.shape[0])
    return why_apart(pieces) is None and overwrite(rows.joint.weight, join(pieces))


class Linear(Layer, torch.nn.Linear):  # type: ignore[misc]
    """`torch.nn.Linear` on `ty.gemm`. With a plain weight it has the same state dict, and trains alike.

    A quantized weight is no parameter. It is frozen, follows the module to any device, and ignores its casts.

    Args:
        in_features, out_features, bias, device, dtype: As for PyTorch's layer.
        weights: A format, such as "int4". The weight is then quantized.
        activations: The format to which each call quantizes its input, or None for none. "auto" is FP8 if the 8-bit
            tensor cores can take the weight with it, and otherwise None. The static `input_scale` of a weight serves a
            format with one scale, and is the global scale of "nvfp4".
    """

    _stored_as: ClassVar[dict[str, str]] = {"weight": ""}
    _asked_activations: Format | str | None = "auto"
    _displaced: Rows | None = None  # What a load had to give up, until the layers that are fused with this are loaded.
    weight: Any

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
        *,
        weights: Format | str | None = None,
        activations: Format | str | None = "auto",
    ) -> None:
        format = None if weights is None else to_format(weights, "Linear: `weights`")
        asked = to_activations(activations, format is not None, "Linear")
        super().__init__(in_features, out_features, bias, device, dtype)
        self._asked_activations = asked
        if format is not None:
            self._hold("weight", quantized(self.weight, format))

    @classmethod
    def from_weight(cls, weight: Any, bias: Any = None, *, activations: Format | str | None = "auto") -> "Linear":
        """A layer around `weight`, which is (N, K): a tensor, a `Quantized` or a `Prepared`."""
        check_weight(weight, "Linear.from_weight: `weight`", "(N, K)")
        check_bias(bias, "Linear.from_weight: `bias`", (weight.shape[0],))
        layer = cls(weight.shape[1], weight.shape[0], device="meta")
        layer._asked_activations = to_activations(activations, not torch.is_tensor(weight), "Linear.from_weight")
        layer._hold("weight", weight)
        layer.bias = as_parameter(bias)
        return layer

    def _hold(self, name: str, weight: Any) -> None:
        if not isinstance(weight, torch.Tensor):
            self.activations = activations_for(weight, self._asked_activations)
        super()._hold(name, weight)

    def _refill(self, name: str, weight: Quantized) -> None:
        if isinstance(self.weight, Rows):
            if _overwrite_rows(self.weight, weight):
                return
            self._displaced = self.weight
        super()._refill(name, weight)

    def reset_parameters(self) -> None:
        if self._is_plain("weight"):
            super().reset_parameters()
        elif device_of(self.weight).type != "meta":
            fresh = torch.nn.Linear(self.in_features, self.out_features, device=device_of(self.weight))
            self._refill("weight", standard(quantized(fresh.weight, self.weight.format)))
            if self.bias is not None:
                self.bias.data.copy_(fresh.bias)

    def _matrix(self) -> Any:
        return self.weight

    def forward(self, input: Any) -> Any:
        shared = getattr(input, "_tilery_shared", None)
        result = None if shared is None else shared.take(self, input)
        if result is not None:
            return result
        weight, bias, is_kept = self._matrix(), self.bias, runs_as_written(self)
        if not isinstance(weight, Rows):
            is_kept = is_kept and "parametrizations" not in self._modules
            return product(input, weight, bias, self.activations, is_kept=is_kept)
        whole = weight.joint.weight  # A prepared weight cannot be cut.
        if bias is not None:
            bias = torch.nn.functional.pad(bias, (weight.start, whole.shape[0] - weight.stop))
        result = product(input, whole, bias, self.activations, is_kept=is_kept)
        return result[..., weight.start : weight.stop].contiguous()

    def extra_repr(self) -> str:
        formats = f", weights={self.weight.format}, activations={self.activations}" if self._quantized() else ""
        return f"{super().extra_repr()}{formats}"


class Conv1D(Linear):
    """GPT-2's layer, whose plain weight is (K, N)."""

    def _matrix(self) -> Any:
        return self.weight.T
