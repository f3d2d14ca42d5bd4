"""Weights of 4-bit integers. Each owner packs them into 32-bit words in a way of its own."""

from typing import Any

import torch

from tilery._checkpoints.floats import block_count
from tilery._checkpoints.layer import FLOATS, Layer
from tilery._checkpoints.settings import Settings, matches, stated_in
from tilery._format import Format
from tilery._holders import Quantized

_WORDS = (torch.int32,)
_SYMMETRIC_ZERO = 8
_GPTQ_VERSION = "checkpoint_format|format"
_GPTQ_VERSIONS = ["gptq", "gptq_v2"]
_GPTQ_V1_SYMMETRIC_WORD = 0x77777777
_AWQ_NIBBLE_OF_COLUMN = [0, 4, 1, 5, 2, 6, 3, 7]


def _nibbles(words: Any) -> Any:
    """Eight for each word along the last axis, the lowest first."""
    pairs = words.flatten().view(torch.uint8)
    return torch.stack([pairs & 15, pairs >> 4], -1).reshape(len(words), 8 * words.shape[1])


def _bytes(words: Any, k: int) -> Any:
    """Rows of k codes, which are already in order."""
    return words.flatten().view(torch.uint8).reshape(len(words), 4 * words.shape[1])[:, : block_count(k, 2)]


def _take_index(layer: Layer, part: str, k: int, groups: int, *, is_required: bool) -> Any:
    if part not in layer and not is_required:
        return None
    index = layer.take(part, (torch.int32, torch.int64), (k,))
    if len(wild := index[(index < 0) | (index >= groups)]):
        raise layer.refusal(part, f"holds {wild[0].item()}, but the groups are 0 to {groups - 1}")
    return index.int()


def _group_size(layer: Layer, scales_name: str, k: int, groups: int, stated: int | None, index: Any) -> int | None:
    """None is a whole row."""
    if stated is not None:
        size = None if stated == -1 else stated
        if block_count(k, size) != groups:
            fault = f"has {groups} groups, but a group size of {stated} makes {block_count(k, size)} of {k} columns"
            raise layer.refusal(scales_name, fault)
        return size
    if groups == 1:
        return None
    if index is not None and k and block_count(k, fullest := int(index.bincount().max())) == groups:
        return fullest
    # Groups divide a row evenly, or their size is a power of two and the last is smaller.
    sizes = {2**power for power in range(k.bit_length())} | ({k // groups} if groups and k % groups == 0 else set())
    fitting = sorted(size for size in sizes if size and block_count(k, size) == groups)
    if len(fitting) != 1:
        choices = " or ".join(map(str, fitting)) or "no usual size"
        raise layer.refusal(
            scales_name,
            f"cuts {k} columns into groups of {choices}. Pass `config`, with `quant_method` and `group_size`",
        )
    return fitting[0]


def _weight(layer: Layer, codes: Any, scales: Any, zeros: Any, index: Any, size: int | None, k: int) -> Quantized:
    """All are in terms of (N, K). Zeros and an index that change nothing are left out."""
    if zeros is not None and (zeros == _SYMMETRIC_ZERO).all():
        zeros = None
    if index is not None and (index == torch.arange(k, device="cpu") // (size or k)).all():
        index = None
    return Quantized(
        codes.contiguous(),
        scales.contiguous(),
        Format("int4", "fp16", (1, size)),
        zeros=None if zeros is None else zeros.contiguous(),
        group_index=index,
        shape=(len(codes), k),
        input_scale=layer.input_scale(),
    )


def read_packed(layer: Layer, weights: Settings) -> Quantized:
    """That of compressed-tensors."""
    n, k = layer.take("weight_shape", (torch.int64, torch.int32), (2,)).tolist()
    words = layer.take("weight_packed", _WORDS, (n, block_count(k, 8)), f"for `num_bits` 4 and the shape [{n}, {k}]")
    scales = layer.take("weight_scale", FLOATS, (n, "groups"))
    groups = scales.shape[1]
    zeros = None
    if not weights.choice("symmetric", [True, False], "weight_zero_point" not in layer):
        zeros = _nibbles(layer.take("weight_zero_point", _WORDS, (block_count(n, 8), groups)).T).T[:n]
    order = weights.choice("actorder", ["group", "dynamic", True, "weight", "static", False], False)
    index = _take_index(layer, "weight_g_idx", k, groups, is_required=order in ("group", "dynamic", True))
    stated = -1 if weights.get("strategy") == "channel" else weights.size("group_size")
    size = _group_size(layer, "weight_scale", k, groups, stated, index)
    return _weight(layer, _bytes(words, k), scales, zeros, index, size, k)


def is_packed_along_n(layer: Layer) -> bool:
    """As by AWQ. GPTQ uses the same names."""
    words = layer.take("qweight", _WORDS, ("rows", "columns"))
    return bool(words.shape[1] != layer.take("scales", FLOATS, ("groups", "N")).shape[1])


def _overrides(layer: Layer, settings: Settings) -> Settings:
    """GPTQModel's settings for single layers, where the first pattern that matches counts."""
    for pattern in settings.names("dynamic"):
        if matches(pattern.removeprefix("+:").removeprefix("-:"), layer.name):
            return settings.within("dynamic").within(pattern)
    return Settings({})


def read_gptq(layer: Layer, settings: Settings) -> Quantized:
    overrides = _overrides(layer, settings)

    def owner(key: str) -> Settings:
        return settings if overrides.get(key) is None else overrides

    owner("bits").choice("bits", [4], 4)
    owner("pack_dtype").choice("pack_dtype", ["int32"], "int32")
    settings.choice("is_marlin_format", [False], False)
    for key in ("rotation", "adapter"):
        settings.choice(key, [None])
    version = settings.choice(_GPTQ_VERSION, _GPTQ_VERSIONS, "gptq")

    scales = layer.take("scales", FLOATS, ("groups", "N"))
    groups, n = scales.shape
    words = layer.take("qweight", _WORDS, ("K/8", n), "for GPTQ")
    k = 8 * len(words)
    stored = layer.take("qzeros", _WORDS, (groups, block_count(n, 8)), "for GPTQ with `bits` 4")
    if settings.get(_GPTQ_VERSION) is None and (stored != _GPTQ_V1_SYMMETRIC_WORD).any():
        # Asymmetric zeros look alike in both versions, so even a partial `config` or a file's path must not hide this.
        version = stated_in(layer.folder, _GPTQ_VERSION, _GPTQ_VERSIONS).get(_GPTQ_VERSION)
    is_v1 = version != "gptq_v2"
    # Version 1 subtracts from the whole word, so a zero of 0 borrows from the next.
    zeros = _nibbles(stored + 0x11111111 if is_v1 else stored)[:, :n]
    if owner("sym").get("sym", True) and (zeros == _SYMMETRIC_ZERO + (1 if is_v1 else -1)).all():
        other = "gptq_v2" if is_v1 else "gptq"
        way_out = f'Pass `config`, with `quant_method` "gptq" and `checkpoint_format` "{other}"'
        raise layer.refusal("qzeros", f"holds the symmetric zeros of the other version. {way_out}")
    is_reordered = owner("desc_act").get("desc_act") and not owner("static_groups").get("static_groups")
    index = _take_index(layer, "g_idx", k, groups, is_required=is_reordered and groups > 1)
    size = _group_size(layer, "scales", k, groups, owner("group_size").size("group_size"), index)
    return _weight(layer, _bytes(words.T, k), scales.T, zeros.T, index, size, k)


def read_awq(layer: Layer, settings: Settings) -> Quantized:
    settings.choice("bits|w_bit", [4], 4)
    settings.choice("version", ["gemm"], "gemm")
    settings.choice("format", ["gemm"], "gemm")
    settings.choice("zero_point", [True], True)

    def columns(words: Any) -> Any:
        return _nibbles(words).unflatten(1, (words.shape[1], 8))[..., _AWQ_NIBBLE_OF_COLUMN].flatten(1)[:, :n]

    scales = layer.take("scales", FLOATS, ("groups", "N"))
    groups, n = scales.shape
    why = 'for AWQ with `bits` 4 and `version` "gemm"'
    codes = columns(layer.take("qweight", _WORDS, ("K", block_count(n, 8)), why))
    zeros = columns(layer.take("qzeros", _WORDS, (groups, block_count(n, 8)), why))
    k = len(codes)
    size = _group_size(layer, "scales", k, groups, settings.size("group_size|q_group_size"), None)
    even = torch.nn.functional.pad(codes, (0, 0, 0, k % 2))
    return _weight(layer, (even[::2] | even[1::2] << 4).T, scales.T, zeros.T, None, size, k)
