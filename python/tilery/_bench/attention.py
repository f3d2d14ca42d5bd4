"""The attention suite: bf16 tensors of (batch, seq, heads, dim), against PyTorch's SDPA with its cuDNN backend."""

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
from tilery._bench.variants import PLAIN

PEER_BACKEND = SDPBackend.CUDNN_ATTENTION


class Tensors(NamedTuple):
    q: Any
    k: Any
    v: Any
    out: Any


def make_set(shape: AttentionShape, device: str = "cuda", dtype: Any = torch.bfloat16) -> Tensors:
    normal = partial(torch.randn, shape.batch, dtype=dtype, device=device)
    return Tensors(
        normal(shape.m, shape.heads, shape.k),
        normal(shape.n, shape.kv_heads, shape.k),
        normal(shape.n, shape.kv_heads, shape.v_dim),
        normal(shape.m, shape.heads, shape.v_dim),
    )


def make_sets(shape: AttentionShape, dtype: Any = torch.bfloat16) -> list[Tensors]:
    size = 2 * shape.batch * (shape.m * shape.heads + shape.n * shape.kv_heads) * (shape.k + shape.v_dim)
    require_room(size)
    return [make_set(shape, dtype=dtype) for _ in range(set_count(size))]


def our_contender(sets: Sequence[Tensors], causal: bool | str, choices: Mapping[str, Any]) -> Contender:
    def is_right(replay: Replay) -> bool:
        checked = sets[-1]
        checked.out.fill_(float("nan"))
        replay()
        q, k, v, out = (tensor.cpu() for tensor in checked)
        return _core.count_wrong_attention(q, k, v, out, causal) == 0

    return Contender(
        [partial(attention, q, k, v, causal=causal, out=out, **choices) for q, k, v, out in sets], is_right
    )


def _sdpa(q: Any, k: Any, v: Any, **options: Any) -> Any:
    with sdpa_kernel(PEER_BACKEND), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Before it refuses, it warns of each backend that is switched off.
        return scaled_dot_product_attention(q, k, v, enable_gqa=q.shape[1] != k.shape[1], **options)


def peer_contender(sets: Sequence[Tensors], **options: Any) -> Contender:
    """With the keywords of SDPA."""
    return Contender([partial(_sdpa, *(x.transpose(1, 2) for x in (q, k, v)), **options) for q, k, v, _ in sets])


def measure(shape: AttentionShape, choices: Mapping[str, Any], variant: str = PLAIN) -> Result:
    def make_field() -> Field:
        sets = make_sets(shape)
        kernel = _core.describe_attention(*sets[0], shape.alignment)
        peers = dict.fromkeys(shape.peers(variant), peer_contender(sets, is_causal=shape.causal))
        return Field(our_contender(sets, shape.alignment, choices), peers, kernel)

    return contest(shape, variant, make_field)


def setup() -> dict[str, str]:
    return {**gemm.setup(), "cudnn": str(torch.backends.cudnn.version())}
