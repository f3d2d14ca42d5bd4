"""compressed-tensors, which llm-compressor writes."""

import torch

from tilery._checkpoints import floats, int4
from tilery._checkpoints.layer import Layer
from tilery._checkpoints.settings import Settings, matches
from tilery._core import Quantized

# What each format implies for `num_bits` and `type`, and the values of `strategy` that it may have.
_FORMATS = {
    "nvfp4-pack-quantized": (4, "float", ["tensor_group"]),
    "mxfp4-pack-quantized": (4, "float", ["group"]),
    "mxfp8-quantized": (8, "float", ["group"]),
    "pack-quantized": (4, "int", ["group", "channel"]),
    "float-quantized": (8, "float", ["tensor", "channel", "block"]),
    "naive-quantized": (8, "float", ["tensor", "channel", "block"]),
}


def _group_of(layer: Layer, settings: Settings) -> Settings:
    """A target that is the layer's name comes before a pattern, and that before a class."""
    holder = settings.within("config_groups")
    groups = [holder.within(name) for name in settings.names("config_groups")]
    if len(groups) < 2:
        return groups[0] if groups else holder
    for targets_it in (
        lambda target: target == layer.name,
        lambda target: target.startswith("re:") and matches(target.removeprefix("re:"), layer.name),
        lambda target: target == "Linear",
    ):
        if found := [group for group in groups if any(map(targets_it, group.names("targets")))]:
            if len(found) > 1:
                raise found[0].refusal(
                    "targets", f"but another group has {layer.name!r} too. Pass a `config` that has only one"
                )
            return found[0]
    raise settings.refusal("format", f"but none of `config_groups` has {layer.name!r} among its `targets`")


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
