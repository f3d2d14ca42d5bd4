"""Linear layers with the same input, as one GEMM. Each stays in the model, with its own keys in the state dict."""

from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from typing import Any

import torch

from tilery import Prepared, Quantized
from tilery.nn._constant import runs_as_written
from tilery.nn._experts import DECODED_GATES
from tilery.nn._linear import Linear
from tilery.nn._parts import copied, join, why_apart
from tilery.nn._product import autocast, product
from tilery.nn._stack import release, stack, stacked, stacked_gemm
from tilery.nn._weights import Joint, Rows, device_of, overwrite, settled, standard

QKV = ("q_proj", "k_proj", "v_proj")
GATE_UP = ("gate_proj", "up_proj")


def _are_parameters(tensors: Sequence[Any]) -> bool:
    return all(type(tensor) is torch.nn.Parameter for tensor in tensors)


def _are_alike(tensors: Sequence[Any]) -> bool:
    return _are_parameters(tensors) and len({(tensor.dtype, tensor.device) for tensor in tensors}) == 1


def _need_gradients(tensors: Sequence[Any]) -> bool:
    return torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)


class Fusion(torch.nn.Module):  # type: ignore[misc]
    """Keeps the weights of layers together.

    It is the last child of their parent, so its turn comes when they have all been moved or loaded.
    """

    def __init__(self, layers: Sequence[Linear]) -> None:
        super().__init__()
        self.layers = tuple(layers)
        self.spans = tuple(pairwise(accumulate((layer.out_features for layer in layers), initial=0)))

    def _joint_of(self, weights: Sequence[Any]) -> Any:
        for weight, span in zip(weights, self.spans, strict=True):
            if (
                not isinstance(weight, Rows)
                or weight.joint is not weights[0].joint
                or (weight.start, weight.stop) != span
            ):
                return None
        return weights[0].joint

    def gather(self) -> str | None:
        """Changes no value. Returns why the layers must stay apart, if so."""
        weights, biases = [layer.weight for layer in self.layers], [layer.bias for layer in self.layers]
        displaced = [rows for layer in self.layers if (rows := layer.__dict__.pop("_displaced", None))]
        has_bias = any(bias is not None for bias in biases)
        if has_bias and not _are_alike(biases):
            return "their biases are not alike"
        if len({(layer.in_features, device_of(layer.weight), layer.activations) for layer in self.layers}) > 1:
            return "they differ in their inputs or devices"
        if device_of(weights[0]).type == "meta" and len({type(weight) for weight in weights}) == 1:
            return None
        if has_bias and not biases[0].is_meta:
            stack(biases)
        if _are_alike(weights):
            stack(weights)
        elif not all(isinstance(weight, (Quantized, Prepared, Rows)) for weight in weights):
            return "their weights are not alike"
        elif self._joint_of(weights) is None:
            return self._join(displaced[0].joint if displaced else None)
        return None

    def _join(self, former: Joint | None) -> str | None:
        weights = [standard(layer.weight) for layer in self.layers]
        if fault := why_apart(weights):
            for layer, weight in zip(self.layers, weights, strict=True):
                if isinstance(layer.weight, Rows):
                    layer._hold("weight", copied(weight, device_of(weight)))
            return fault
        whole = join(weights)
        if former is None or device_of(former.weight) != device_of(whole) or not overwrite(former.weight, whole):
            former = Joint(settled(whole, self.layers[0].activations))
        for layer, weight, span in zip(self.layers, weights, self.spans, strict=True):
            layer.weight = Rows(former, *span, weight.format)
        return None

    def release(self) -> None:
        for layer in self.layers:
            release(layer.weight)

    def _apply(self, fn: Callable[[Any], Any], recurse: bool = True) -> Any:
        self.gather()
        return self

    def _load_from_state_dict(self, *arguments: Any) -> None:
        super()._load_from_state_dict(*arguments)
        self.gather()

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self.gather()

    def _bias(self) -> tuple[bool, Any]:
        biases = [layer.bias for layer in self.layers]
        if all(bias is None for bias in biases):
            return True, None
        if not _are_parameters(biases):
            return False, None
        view = None if torch.compiler.is_compiling() or _need_gradients(biases) else stacked(biases)
        return True, torch.cat(biases) if view is None else view

    def forward(self, x: Any, gate: str | None = None) -> Any:
        """All results side by side, or gated. None if each layer must compute its own."""
        if not all(runs_as_written(layer) for layer in self.layers):
            return None
        weights, (has_one_bias, bias) = [layer.weight for layer in self.layers], self._bias()
        if not has_one_bias:
            return None
        if (joint := self._joint_of(weights)) is not None:
            activations = self.layers[0].activations
            is_followed = _need_gradients([x] if bias is None else [x, bias])
            if gate is None or not (is_followed or self.layers[0].out_features % DECODED_GATES):
                return product(x, joint.weight, bias, activations, gate=gate, is_kept=True)
            gates, values = product(x, joint.weight, bias, activations, is_kept=True).chunk(2, -1)
            return torch.nn.functional.silu(gates) * values
        if not _are_parameters(weights) or _need_gradients([x, *weights] if bias is None else [x, bias, *weights]):
            return None
        if torch.compiler.is_compiling():
            x = autocast(x)
            is_alike = all(weight.dtype == x.dtype for weight in weights)
            return stacked_gemm(x.contiguous(), weights, bias, gate) if is_alike else None
        weight = None if weights[0].is_meta else stacked(weights)
        return None if weight is None else product(x, weight, bias, None, gate=gate, is_kept=True)

    def is_in(self, parent: Any, names: Sequence[str]) -> bool:
        """An adapter may have been put around a layer since."""
        children = [parent._modules.get(name) for name in names]
        return all(
            getattr(child, "base_layer", child) is layer for child, layer in zip(children, self.layers, strict=True)
        )

    def extra_repr(self) -> str:
        return " + ".join(str(layer.out_features) for layer in self.layers)


class Shared:
    """The results of fused layers for one input. The first layer to be called computes them all.

    It hangs on a view that only one call of the parent has, so it ends with that call and no other thread meets it.
    """

    def __init__(self, fusion: Fusion) -> None:
        self.fusion = fusion
        self.is_taken = [False] * len(fusion.layers)
        self.result: Any = None

    def take(self, layer: Linear, x: Any) -> Any:
        for index, member in enumerate(self.fusion.layers):
            if member is layer and not self.is_taken[index]:
                result = self.result if any(self.is_taken) else self.fusion.forward(x)
                self.is_taken[index] = True
                self.result = None if all(self.is_taken) else result
                start, stop = self.fusion.spans[index]
                return None if result is None else result[..., start:stop]
        return None


def _share_input(attention: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    x = arguments[0] if arguments else keywords.get("hidden_states")
    if not isinstance(x, torch.Tensor) or not attention.fused_qkv.is_in(attention, QKV):
        return None
    x = x.view_as(x)
    x._tilery_shared = Shared(attention.fused_qkv)
    return ((x, *arguments[1:]), keywords) if arguments else (arguments, {**keywords, "hidden_states": x})


def fuse_qkv(attention: Any, fusion: Fusion) -> None:
    if _share_input not in attention._forward_pre_hooks.values():
        attention.register_forward_pre_hook(_share_input, with_kwargs=True)
    attention._modules.pop("fused_qkv", None)
    attention.fused_qkv = fusion


class GatedMLP(torch.nn.Module):  # type: ignore[misc]
    """What Llama's MLP becomes, with the children that it had."""

    def _is_plain(self) -> bool:
        """Nobody waits to see the gates or the values, which one GEMM never stores."""
        gate, up = self.fused_gate_up.layers
        if self.gate_proj is not gate or self.up_proj is not up or type(self.act_fn) is not self._silu:
            return False
        return not (gate._forward_hooks or up._forward_hooks or getattr(self.act_fn, "_forward_hooks", None))

    def gated(self, x: Any) -> Any:
        hidden = self.fused_gate_up.forward(x, "swiglu") if self._is_plain() else None
        return self.act_fn(self.gate_proj(x)) * self.up_proj(x) if hidden is None else hidden

    def forward(self, x: Any) -> Any:
        return self.down_proj(self.gated(x))


def fuse_gate_up(mlp: Any, fusion: Fusion) -> None:
    mlp.__class__ = GatedMLP
    mlp._silu = type(mlp.act_fn)
    mlp._modules.pop("fused_gate_up", None)
    mlp.fused_gate_up = fusion
