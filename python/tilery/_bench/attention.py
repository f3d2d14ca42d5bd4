"""The attention suite: tensors of (batch, seq, heads, dim), against PyTorch's SDPA in bf16 with one of its backends."""

import warnings
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from tilery import _core, attention
from tilery._bench import gemm
from tilery._bench.contest import Field, contest
from tilery._bench.operands import require_room
from tilery._bench.race import Contender, Replay, set_count
from tilery._bench.results import Result
from tilery._bench.shapes import AttentionShape
from tilery._bench.variants import ATTENTION_VARIANTS, PLAIN

PEER_BACKENDS = {"cudnn": SDPBackend.CUDNN_ATTENTION, "flash2": SDPBackend.FLASH_ATTENTION}
CODE_TYPES = {"e4m3": torch.float8_e4m3fn, "e5m2": torch.float8_e5m2, "int8": torch.int8}


class Tensors(NamedTuple):
    q: Any
    k: Any
    v: Any
    out: Any


Scales = Mapping[str, Any]  # By the keywords of `attention`.


def head_scales(values: Any, code_type: str) -> Any:
    """For (batch, seq, heads, dim). The largest value of each head gets the largest code."""
    dtype = CODE_TYPES[code_type]
    largest_code = (torch.finfo if dtype.is_floating_point else torch.iinfo)(dtype).max
    return values.abs().amax((0, 1, 3)).float() / largest_code


def quantized(tensors: Tensors, code_type: str, names: str = "qkv") -> tuple[Tensors, Scales]:
    """The named inputs become codes with a scale for each head. A type of more than 8 bits leaves them as they are."""
    codes, scales = {}, {}
    for name in names if code_type in CODE_TYPES else "":
        values, dtype = getattr(tensors, name), CODE_TYPES[code_type]
        scale = scales[f"{name}_scale"] = head_scales(values, code_type)
        quotients = values / scale[:, None]
        codes[name] = (quotients if dtype.is_floating_point else quotients.round_()).to(dtype)
    return tensors._replace(**codes), scales


def make_set(shape: AttentionShape, device: str = "cuda", dtype: Any = torch.bfloat16) -> Tensors:
    normal = partial(torch.randn, shape.batch, dtype=dtype, device=device)
    return Tensors(
        normal(shape.m, shape.heads, shape.k),
        normal(shape.n, shape.kv_heads, shape.k),
        normal(shape.n, shape.kv_heads, shape.v_dim),
        normal(shape.m, shape.heads, shape.v_dim),
    )


def make_sets(shape: AttentionShape, dtype: Any = torch.bfloat16, element_bytes: int = 2) -> list[Tensors]:
    """Enough to stay out of L2 even when they are quantized to `element_bytes`."""
    elements = shape.batch * (shape.m * shape.heads + shape.n * shape.kv_heads) * (shape.k + shape.v_dim)
    require_room(2 * elements)
    return [make_set(shape, dtype=dtype) for _ in range(set_count(element_bytes * elements))]


def our_contender(sets: Sequence[tuple[Tensors, Scales]], causal: bool | str, choices: Mapping[str, Any]) -> Contender:
    def is_right(replay: Replay) -> bool:
        checked, scales = sets[-1]
        checked.out.fill_(float("nan"))
        replay()
        q, k, v, out = (tensor.cpu() for tensor in checked)
        host_scales = {name: scale.cpu() for name, scale in scales.items()}
        return _core.count_wrong_attention(q, k, v, out, checked.out.device.index, causal=causal, **host_scales) == 0

    calls = [
        partial(attention, q, k, v, causal=causal, out=out, **scales, **choices) for (q, k, v, out), scales in sets
    ]
    return Contender(calls, is_right)


def _sdpa(peer: str, q: Any, k: Any, v: Any, **options: Any) -> Any:
    with sdpa_kernel(PEER_BACKENDS[peer]), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Before it refuses, it warns of each backend that is switched off.
        return scaled_dot_product_attention(q, k, v, enable_gqa=q.shape[1] != k.shape[1], **options)


def peer_contender(sets: Sequence[Tensors], peer: str = "cudnn", **options: Any) -> Contender:
    """With the keywords of SDPA."""
    return Contender([partial(_sdpa, peer, *(x.transpose(1, 2) for x in (q, k, v)), **options) for q, k, v, _ in sets])


def measure(shape: AttentionShape, choices: Mapping[str, Any], variant: str = PLAIN) -> Result:
    form = ATTENTION_VARIANTS[variant]
    own_choices = {**choices, **form.choices}

    def make_field() -> Field:
        sets = make_sets(shape, element_bytes=1 if form.dtype in CODE_TYPES else 2)
        own_sets = [quantized(tensors, form.dtype) for tensors in sets]
        kernel = _core.describe_attention(*own_sets[0][0], causal=shape.alignment, **own_choices)
        peers = {form.peer: peer_contender(sets, form.peer, is_causal=shape.causal)}
        return Field(our_contender(own_sets, shape.alignment, own_choices), peers, kernel)

    return contest(shape, variant, make_field)


def setup() -> dict[str, str]:
    return {**gemm.setup(), "cudnn": str(torch.backends.cudnn.version())}
