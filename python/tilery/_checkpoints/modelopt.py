"""NVIDIA's Model Optimizer."""

from tilery._checkpoints import floats
from tilery._checkpoints.layer import Layer
from tilery._checkpoints.settings import Settings
from tilery._holders import Quantized

# A layer of NVFP4_AWQ is refused if it has a `pre_quant_scale`, and is plain NVFP4 if not.
_ALGORITHMS = ["nvfp4", "w4a16_nvfp4", "nvfp4_awq", "fp8", "fp8_per_channel_per_token", "mxfp8"]


def read(layer: Layer, settings: Settings) -> Quantized:
    if settings.get("quant_algo") == "mixed_precision":
        own = settings.within("quantized_layers").within(layer.name)
        if not own:
            raise settings.refusal("quant_algo", f"but `quantized_layers` has no entry for {layer.name!r}")
        settings = own
    match settings.choice("quant_algo", _ALGORITHMS) if settings else "nvfp4":
        case "fp8":
            weight = floats.fp8(layer, (None, None))
            layer.require_input_scale(settings, "quant_algo")
            return weight
        case "fp8_per_channel_per_token":
            return floats.fp8(layer, (1, None))
        case "mxfp8":
            settings.choice("group_size", [32], 32)
            return floats.mxfp8(layer)
    settings.choice("group_size", [16], 16)
    return floats.nvfp4(layer, "weight", "weight_scale_2", divides=False)
