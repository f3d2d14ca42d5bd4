"""The dense GEMMs that a model's layers make, for whoever must meet them all."""

from collections.abc import Callable, Iterator
from typing import Any

from tilery.nn._fusion import Fusion, GatedMLP
from tilery.nn._linear import Linear
from tilery.nn._weights import device_of

Call = tuple[str, Callable[[Any], Any], int, Any, Any]


def _call(name: str, function: Callable[[Any], Any], layer: Linear) -> Call:
    return name, function, layer.in_features, device_of(layer.weight), getattr(layer.weight, "dtype", None)


def _together(fusion: Fusion) -> Callable[[Any], Any]:
    return lambda x: [layer.forward(x) for layer in fusion.layers] if fusion.forward(x) is None else None


def linear_calls(model: Any) -> Iterator[Call]:
    """A name, a function of x (M, K), K, the device, and the type of x unless the weight is quantized."""
    fused: set[Linear] = set()
    for name, module in model.named_modules():
        if isinstance(module, GatedMLP):
            fused.update(module.fused_gate_up.layers)
            yield _call(f"{name}.fused_gate_up", module.gated, module.fused_gate_up.layers[0])
        elif isinstance(fusion := getattr(module, "fused_qkv", None), Fusion):
            fused.update(fusion.layers)
            yield _call(f"{name}.fused_qkv", _together(fusion), fusion.layers[0])
        elif isinstance(module, Linear) and module not in fused:
            yield _call(name, module.forward, module)
