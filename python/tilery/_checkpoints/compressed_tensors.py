"""compressed-tensors, which llm-compressor writes."""

from typing import Any

import torch

from tilery._checkpoints import floats, int4
from tilery._checkpoints.layer import Layer
from tilery._checkpoints.settings import Settings, matches
from tilery._errors import InvalidArgument
from tilery._holders import Quantized

# What each format implies for `num_bits` and `type`, and the values of `strategy` that it may have.
_FORMATS = {
    "nvfp4-pack-quantized": (4, "float", ["tensor_group"]),
    "mxfp4-pack-quantized": (4, "float", ["group"]),
    "mxfp8-quantized": (8, "float", ["group"]),
    "pack-quantized": (4, "int", ["group", "channel"]),
    "float-quantized": (8, "float", ["tensor", "channel", "block"]),
    "naive-quantized": (8, "float", ["tensor", "channel", "block"]),
}

_INT4 = {"strategy": "group", "group_size": 128, "symmetric": True}
# The format and `weights` that a preset stands for, and the `dynamic` of its activations if they have a static scale.
_PRESETS: dict[str, tuple[str, dict[str, Any], bool | str | None]] = {
    **dict.fromkeys(["W4A16", "W4A8", "W4A4", "W4AFP8"], ("pack-quantized", _INT4, None)),
    "W4A16_ASYM": ("pack-quantized", _INT4 | {"symmetric": False}, None),
    "FP8": ("float-quantized", {"strategy": "tensor"}, False),
    "FP8_DYNAMIC": ("float-quantized", {"strategy": "channel"}, None),
    "FP8_BLOCK": ("float-quantized", {"strategy": "block", "block_structure": [128, 128]}, None),
    "NVFP4": ("nvfp4-pack-quantized", {"strategy": "tensor_group"}, "local"),
    "NVFP4A16": ("nvfp4-pack-quantized", {"strategy": "tensor_group"}, None),
    **dict.fromkeys(["MXFP4", "MXFP4A16", "MXFP4XFP8"], ("mxfp4-pack-quantized", {"strategy": "group"}, None)),
    **dict.fromkeys(["MXFP8", "MXFP8A16"], ("mxfp8-quantized", {"strategy": "group"}, None)),
}


def _is_preset(groups: Settings, name: str) -> bool:
    """Such a group is just a list of targets."""
    return isinstance(groups.get(name), list)


def _preset(name: str, settings: Settings) -> Settings:
    if name.upper() not in _PRESETS:
        raise settings.within("config_groups").refusal(
            name, f"but Tilery implements only the presets {', '.join(_PRESETS)}. Use a checkpoint that has one of them"
        )
    format, weights, dynamic = _PRESETS[name.upper()]
    bits, kind, _ = _FORMATS[format]
    group = {
        "format": format if settings.get("format") in (None, "mixed-precision") else None,
        "weights": {"num_bits": bits, "type": kind, **weights},
        "input_activations": None if dynamic is None else {"dynamic": dynamic},
    }
    return Settings({f"the preset `{name}`": group})


def _has_weights(groups: Settings, name: str) -> bool:
    if _is_preset(groups, name):
        return name.upper() != "UNQUANTIZED"
    return bool(groups.within(name).within("weights"))


def _group_name(layer: Layer, groups: Settings, names: list[str]) -> str:
    """As the owner has it: the layer's name, then patterns in sorted order, then its class; of equals, the last."""
    claims = []
    for position, name in enumerate(names):
        group = Settings({}) if _is_preset(groups, name) else groups.within(name)
        lacks_weights = not _has_weights(groups, name)
        is_last_resort = lacks_weights and group.get("format") not in list(_FORMATS)
        for target in group.names("targets") if group else groups.names(name):
            rank = 0 if target == layer.name else 1 if target.startswith("re:") else 2
            claims.append((is_last_resort, rank, target, lacks_weights, -position, name))
    for _, _, target, _, _, name in sorted(claims):
        if target in (layer.name, "Linear") or (target.startswith("re:") and matches(target[3:], layer.name)):
            return name
    # A checkpoint does not tell a layer's class, but its weight was quantized by some group.
    if len(weighted := [name for name in names if _has_weights(groups, name)]) == 1:
        return weighted[0]
    raise InvalidArgument(
        f'none of `config_groups` has {layer.name!r}, a pattern for it or "Linear" among its `targets`. '
        f"Pass a `config` that adds the name to its group, one of {names}."
    )


def _group_of(layer: Layer, settings: Settings) -> Settings:
    groups, names = settings.within("config_groups"), settings.names("config_groups")
    if not names:
        return groups
    name = names[0] if len(names) == 1 else _group_name(layer, groups, names)
    return _preset(name, settings) if _is_preset(groups, name) else groups.within(name)


def _format_by_tensors(layer: Layer) -> str:
    if layer.dtype("weight_packed") == torch.int32 or "weight_shape" in layer:
        return "pack-quantized"
    is_nvfp4 = "weight_global_scale" in layer or layer.dtype("weight_scale") == torch.float8_e4m3fn
    return "nvfp4-pack-quantized" if is_nvfp4 else "mxfp4-pack-quantized"


def read(layer: Layer, settings: Settings) -> Quantized:
    transforms = settings.within("transform_config").names("config_groups")
    if transforms := transforms or [key for key in settings.names("transform_config") if key != "config_groups"]:
        raise settings.refusal("quant_method", f"with a `transform_config` of {transforms}, which is not implemented")
    settings.within("sparsity_config").choice("format", ["dense"], "dense")
    group = _group_of(layer, settings)
    weights = group.within("weights")
    owner = group if group.get("format") else settings
    format = owner.choice("format", list(_FORMATS)) if settings else _format_by_tensors(layer)
    bits, kind, strategies = _FORMATS[format]
    weights.choice("num_bits", [bits], bits)
    weights.choice("type", [kind], kind)
    strategy = weights.choice("strategy", [*strategies, None])
    inputs = group.within("input_activations")
    if inputs and (dynamic := inputs.get("dynamic", False)) in (False, "local"):
        layer.require_input_scale(inputs, "dynamic", "input_global_scale" if dynamic else "input_scale")
    if format == "pack-quantized":
        return int4.read_packed(layer, weights)

    weights.choice("symmetric", [True], True)
    if format == "nvfp4-pack-quantized":
        weights.choice("group_size", [16], 16)
        return floats.nvfp4(layer, "weight_packed", "weight_global_scale", divides=True)
    if format.startswith("mx"):
        weights.choice("group_size", [32], 32)
        return floats.mxfp4(layer) if bits == 4 else floats.mxfp8(layer)
    if strategy == "block":
        return floats.fp8(layer, weights.block("block_structure"))
    blocks: dict[str, floats.Block] = {"tensor": (None, None), "channel": (1, None)}
    return floats.fp8(layer, blocks.get(strategy))
