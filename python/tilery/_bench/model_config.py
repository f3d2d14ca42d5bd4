"""Reads the sizes of a language model from its config.json, as transformers would."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tilery._errors import InvalidArgument
from tilery._json_file import read_json

MAX_SIZE = 2**20  # Four times the largest vocabulary.
_MAX_FILE_BYTES = 2**24
_LONGEST_QUOTE = 60

_TEXT_PARTS = ("text_config", "llm_config", "language_config")  # Of a multimodal model.
_OTHER_NAMES = {
    "hidden_size": ("n_embd", "n_embed"),
    "intermediate_size": ("n_inner", "ffn_dim"),
    "num_attention_heads": ("n_head",),
    "num_local_experts": ("num_experts", "n_routed_experts"),
    "num_experts_per_tok": ("experts_per_token",),
}


def _sizes(vocabulary: int, hidden: int, width: int, heads: int, **others: int) -> dict[str, int]:
    return {
        "vocab_size": vocabulary,
        "hidden_size": hidden,
        "intermediate_size": width,
        "num_attention_heads": heads,
        **others,
    }


_GEMMA_2 = {"num_key_value_heads": 4, "head_dim": 256}
_DEEPSEEK = {
    "q_lora_rank": 1536,
    "kv_lora_rank": 512,
    "qk_nope_head_dim": 128,
    "qk_rope_head_dim": 64,
    "v_head_dim": 128,
}
_UNGATED = ("gpt2", "gptj", "gpt_neox", "phi", "starcoder2")

# The known values of `model_type`. A file may leave out whatever has its type's default, and a `text_config` mostly
# does. Listed are the defaults that the other keys do not imply, and all sizes of the types that are often saved so.
_DEFAULTS: dict[str, Mapping[str, int]] = {
    **{name: {} for name in ("gpt2", "gptj", "phi3", "olmo", "olmo2", "olmo3", "granite", "cohere", "cohere2")},
    "gpt_neox": {"intermediate_size": 24576},
    "phi": {"intermediate_size": 8192},
    "llama": _sizes(32000, 4096, 11008, 32),
    "mistral": _sizes(32000, 4096, 14336, 32, num_key_value_heads=8),
    "qwen2": _sizes(151936, 4096, 22016, 32, num_key_value_heads=32),
    "gemma": _sizes(256000, 3072, 24576, 16, num_key_value_heads=16, head_dim=256),
    "gemma2": _sizes(256000, 2304, 9216, 8, **_GEMMA_2),
    "gemma3_text": _sizes(262208, 2304, 9216, 8, **_GEMMA_2),
    "qwen3": {"num_key_value_heads": 32, "head_dim": 128},
    "qwen3_vl_text": {"num_key_value_heads": 32, "head_dim": 128},
    **{name: {"num_key_value_heads": 8} for name in ("qwen2_5_vl", "qwen2_5_vl_text")},
    "smollm3": {"num_key_value_heads": 4},
    "starcoder2": {"num_key_value_heads": 2, "intermediate_size": 12288},
    "glm4": {"num_key_value_heads": 2, "head_dim": 128},
    "olmoe": {"num_local_experts": 64},
    "mixtral": {"num_key_value_heads": 8, "num_local_experts": 8, "num_experts_per_tok": 2},
    "qwen2_moe": {
        "num_key_value_heads": 16,
        "num_local_experts": 60,
        "moe_intermediate_size": 1408,
        "shared_expert_intermediate_size": 5632,
    },
    "qwen3_moe": {"num_key_value_heads": 4, "num_local_experts": 128, "moe_intermediate_size": 768},
    "gpt_oss": {"num_key_value_heads": 8, "num_local_experts": 128, "head_dim": 64},
    "llama4_text": {"num_key_value_heads": 8, "num_local_experts": 16, "head_dim": 128},
    "deepseek_v2": {**_DEEPSEEK, "num_local_experts": 64, "n_shared_experts": 2, "moe_intermediate_size": 1407},
    "deepseek_v3": {
        **_DEEPSEEK,
        "num_local_experts": 256,
        "n_shared_experts": 1,
        "moe_intermediate_size": 2048,
        "first_k_dense_replace": 3,
    },
}


def _quoted(value: Any) -> str:
    """With no control characters, which a terminal would obey."""
    text = f"a {type(value).__name__}" if isinstance(value, (dict, list)) else json.dumps(value)
    return text if len(text) <= _LONGEST_QUOTE else f"{text[:_LONGEST_QUOTE]}..."


def config_path(file_or_folder: Path) -> Path:
    try:
        path = file_or_folder / "config.json" if file_or_folder.is_dir() else file_or_folder
        size = path.stat().st_size if path.is_file() else None
    except OSError as error:
        raise InvalidArgument(f"Cannot read {file_or_folder}: {error.strerror}. Check the path.") from error
    if size is None:
        raise InvalidArgument(f"There is no file {path}. Name a model's config.json, or the folder that holds it.")
    if size > _MAX_FILE_BYTES:
        raise InvalidArgument(f"{path} has {size:,} bytes, which is no configuration. Name the model's config.json.")
    return path


class ModelConfig:
    """Null is the same as absent, but that it overrides a default."""

    def __init__(self, path: Path) -> None:
        self.path = path
        whole = read_json(path)
        part = next((name for name in _TEXT_PARTS if isinstance(whole.get(name), dict)), None)
        self._values: dict[str, Any] = whole[part] if part else whole
        self._prefix = f"{part}." if part else ""
        kind = self._values.get("model_type")
        self.kind = kind if isinstance(kind, str) else ""
        if whole.get("is_encoder_decoder"):
            raise self.refusal("`is_encoder_decoder` is set, but only a decoder is known. Write a file of shapes")

    @property
    def is_gated(self) -> bool:
        return self.kind not in _UNGATED

    @property
    def doubt(self) -> str:
        """Why the shapes may not be the model's, if so."""
        if self.kind in _DEFAULTS:
            return ""
        kind = _quoted(self._values.get("model_type"))
        return f"`model_type` is {kind}, which is not known, so its layers are taken to be built as Llama's are."

    def refusal(self, fault: str) -> InvalidArgument:
        return InvalidArgument(f"{self.path}: {fault}.")

    def lists_any(self, key: str) -> bool:
        return bool(self._values.get(key))

    def optional(self, key: str, least: int = 0) -> int:
        """0 if there is none."""
        names = [name for name in (key, *_OTHER_NAMES.get(key, ())) if name in self._values]
        if not names:
            return _DEFAULTS.get(self.kind, {}).get(key, 0)
        given = {name: self._whole(name, least) for name in names if self._values[name] is not None}
        if len(set(given.values())) > 1:
            said = " and ".join(f"`{self._prefix}{name}` is {value}" for name, value in given.items())
            raise self.refusal(f"{said}, but they are the same size. Keep one")
        return next(iter(given.values()), 0)

    def size(self, key: str, otherwise: int = 0) -> int:
        if size := self.optional(key, least=1) or otherwise:
            return size
        raise self.refusal(
            f"`{self._prefix}{key}` is missing or null. Set it, or name the config.json of a language model"
        )

    def _whole(self, name: str, least: int) -> int:
        value = self._values[name]
        if type(value) in (int, float) and least <= value <= MAX_SIZE and value == int(value):
            return int(value)
        rule = f"one whole number from {least} to {MAX_SIZE}, without quotes"
        raise self.refusal(f"`{self._prefix}{name}` is {_quoted(value)}, but must be {rule}")
