"""What `accelerate` can tell of a module. It imports transformers only for a model that has done so."""

import dis
from functools import cache
from itertools import pairwise
from types import FunctionType
from typing import Any

import torch

from tilery.nn._fusion import GATE_UP, QKV, GatedMLP

# Their attention gives its input to q_proj, k_proj and v_proj as it is, and their decoder layers begin with a norm.
_FAMILIES = {
    *("gemma", "gemma2", "gemma3", "gpt_oss", "granite", "llama", "mistral", "mixtral", "smollm3"),
    *("qwen2", "qwen2_moe", "qwen3", "qwen3_moe"),
}
_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")


def _path_of(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


def _is_known(module: Any, ending: str) -> bool:
    path = _path_of(type(module)).split(".")
    return path[:2] == ["transformers", "models"] and path[2] in _FAMILIES and path[-1].endswith(ending)


def _is_a(value: Any, path: str) -> bool:
    return any(_path_of(kind) == path for kind in type(value).__mro__)


def is_pretrained(module: Any) -> bool:
    return _is_a(module, "transformers.modeling_utils.PreTrainedModel")


def has_config(module: Any) -> bool:
    return _is_a(getattr(module, "config", None), "transformers.configuration_utils.PreTrainedConfig")


def takes_fused_attention(model: Any) -> bool:
    """A model that works with FlashAttention neither computes with its mask nor needs the weights of attention."""
    return all(part._supports_flash_attn for part in model.modules() if is_pretrained(part))


def is_conv1d(module: Any) -> bool:
    return _path_of(type(module)) == "transformers.pytorch_utils.Conv1D"


def is_decoder_layer(module: Any) -> bool:
    return _is_known(module, "DecoderLayer")


def is_stock_experts(module: Any) -> bool:
    """As transformers' `use_experts_implementation` marks them."""
    return all(hasattr(module, name) for name in ("has_gate", "has_bias", "is_transposed", "_apply_gate"))


def is_router(name: str, parent: Any) -> bool:
    return "Router" in type(parent).__name__ or (name.endswith(("gate", "router")) and hasattr(parent, "experts"))


def why_untouchable(module: Any) -> str | None:
    if "forward" in module.__dict__:
        return "its `forward` has been replaced"
    if any(getattr(module, hooks) for hooks in _HOOKS):
        return "it has hooks"
    return None


@cache
def _weights_read_by(kind: type) -> set[str]:
    functions = (value for base in kind.__mro__[:-2] for name, value in vars(base).items() if name != "__init__")
    functions = (getattr(value, "fget", value) for value in functions)
    read = set()
    for function in functions:
        if isinstance(function, FunctionType) and "init" not in function.__name__:
            while isinstance(getattr(function, "__wrapped__", None), FunctionType):
                function = function.__wrapped__  # type: ignore[attr-defined]
            steps = pairwise(dis.get_instructions(function))
            read |= {a.argval for a, b in steps if a.opname == b.opname == "LOAD_ATTR" and b.argval == "weight"}
    return read


def reads_weight(ancestor: Any, child: str) -> bool:
    """Whether its code says `child.weight`, as that of `torch.nn.TransformerEncoderLayer` does."""
    return child in _weights_read_by(type(ancestor))  # type: ignore[arg-type]


def has_qkv(module: Any) -> bool:
    return all(name in module._modules for name in QKV)


def why_no_qkv(attention: Any) -> str | None:
    return None if _is_known(attention, "Attention") else f"the structure of {type(attention).__name__} is not known"


def has_gate_up(module: Any) -> bool:
    return all(name in module._modules for name in GATE_UP)


def _gated(self: Any, x: Any) -> Any:
    return self.down_proj(self.act_fn(self.gate_proj(x)) * self.up_proj(x))


def _gated_and_named(self: Any, x: Any) -> Any:
    down_proj = self.down_proj(self.act_fn(self.gate_proj(x)) * self.up_proj(x))
    return down_proj


def _code_of(function: Any) -> Any:
    code = getattr(function, "__code__", None)
    return code and (code.co_code, code.co_names, code.co_varnames[: code.co_argcount])


def is_llamas_norm(module: Any) -> bool:
    """Most models of transformers have a copy of it under a name of their own."""
    kind = type(module)
    if not (kind.__module__.startswith("transformers.") and kind.__name__.endswith("RMSNorm")):
        return False
    from transformers.models.llama.modeling_llama import LlamaRMSNorm

    own, llamas = (each.forward for each in (kind, LlamaRMSNorm))
    is_same = _code_of(own) == _code_of(llamas) and own.__code__.co_consts == llamas.__code__.co_consts
    has_more = any(not name.startswith("__") for name in vars(kind).keys() - vars(LlamaRMSNorm).keys())
    return is_same and not has_more and module.weight.ndim == 1


def why_no_gate_up(mlp: Any) -> str | None:
    """Hundreds of models have a copy of Llama's MLP, so it is known by its code and not by its name."""
    kind = type(mlp)
    if kind is not GatedMLP:
        has_more = any(name != "forward" and not name.startswith("__") for name in vars(kind))
        is_same = _code_of(kind.forward) in (_code_of(_gated), _code_of(_gated_and_named))
        if has_more or not is_same or kind.__bases__ != (torch.nn.Module,) or "forward" in mlp.__dict__:
            return f"the structure of {kind.__name__} is not known"
    if (
        type(mlp.act_fn) is not torch.nn.SiLU
        and _path_of(type(mlp.act_fn)) != "transformers.activations.SiLUActivation"
    ):
        return f"the activation is {getattr(mlp.act_fn, '__name__', type(mlp.act_fn).__name__)}, and not SiLU"
    if mlp.gate_proj.out_features != mlp.up_proj.out_features:
        return "their sizes differ"
    return None
