"""The moe suite: a whole layer of SwiGLU experts in bf16, against the same layer made of PyTorch's operations."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch.nn.functional import silu

from tilery import moe
from tilery._bench.contest import Field, contest
from tilery._bench.operands import require_room
from tilery._bench.race import Contender, Replay, set_count_for_groups
from tilery._bench.results import Result
from tilery._bench.shapes import MoeShape
from tilery._bench.variants import PLAIN

_ROUNDOFF = 2**-8  # Of bf16.
_NORMS = 4  # A sum of independent roundings stays within this many of its terms' 2-norm: 7 deviations or more.


class Layer(NamedTuple):
    """The arguments of `moe`, in its order."""

    x: Any
    w_up: Any
    w_down: Any
    expert_ids: Any
    expert_weights: Any


def make_layer(shape: MoeShape, device: str = "cuda", weights_of: Layer | None = None) -> Layer:
    tokens, width, hidden = shape.m, shape.n, shape.k
    normal = partial(torch.randn, dtype=torch.bfloat16, device=device)
    shares, ids = torch.randn(tokens, shape.experts, device=device).softmax(-1).topk(shape.top_k)
    return Layer(
        normal(tokens, hidden),
        # Scaled, so that the gates are not all saturated.
        weights_of.w_up if weights_of else normal(shape.experts, 2 * width, hidden).mul_(hidden**-0.5),
        weights_of.w_down if weights_of else normal(shape.experts, hidden, width).mul_(width**-0.5),
        ids,
        (shares / shares.sum(-1, keepdim=True)).bfloat16(),
    )


def make_layers(shape: MoeShape, device: str = "cuda") -> list[Layer]:
    """Where each set reads few of the experts, several share one copy of the weights."""
    layers = [make_layer(shape, device)]
    read_experts = layers[0].expert_ids.unique().numel()
    count = set_count_for_groups(_set_bytes(shape, read_experts))
    copies = math.ceil(count * read_experts / shape.experts)
    for index in range(1, count):
        layers.append(make_layer(shape, device, layers[index % copies] if index >= copies else None))
    return layers


def _set_bytes(shape: MoeShape, experts: int) -> int:
    return 4 * shape.m * shape.k + experts * 6 * shape.n * shape.k


def torch_layer(x: Any, w_up: Any, w_down: Any, expert_ids: Any, expert_weights: Any) -> Any:
    """Sorts the tokens by expert, and never waits for the GPU."""
    tokens, top_k = expert_ids.shape
    sorted_ids, order = expert_ids.flatten().sort()
    offsets = torch.searchsorted(sorted_ids, torch.arange(len(w_up), device=x.device), right=True, out_int32=True)
    gate, up = torch._grouped_mm(x.index_select(0, order // top_k), w_up.mT, offs=offsets).chunk(2, dim=-1)
    outputs = torch._grouped_mm(silu(gate) * up, w_down.mT, offs=offsets)
    places = torch.empty_like(order).scatter_(0, order, torch.arange(len(order), device=x.device))
    return (outputs.index_select(0, places).view(tokens, top_k, -1) * expert_weights[..., None]).sum(1)


def count_wrong(layer: Layer, out: Any) -> int:
    """Compares every element with the layer in fp32, on its device, allowing for the three roundings to bf16."""
    expected = torch.zeros_like(out, dtype=torch.float32)
    rounded = torch.zeros_like(expected)  # The size of all that is rounded on the way to each element.
    for expert in layer.expert_ids.unique().tolist():
        tokens, places = torch.where(layer.expert_ids == expert)
        shares = layer.expert_weights[tokens, places].float()[:, None]
        gate, up = (layer.x[tokens].float() @ layer.w_up[expert].float().T).chunk(2, dim=-1)
        hidden, down = silu(gate) * up, layer.w_down[expert].float().T
        output = hidden @ down
        expected.index_add_(0, tokens, shares * output)
        rounded.index_add_(0, tokens, shares * (output.abs() + _NORMS * (hidden.square() @ down.square()).sqrt()))
    close = (out.float() - expected).abs() <= _ROUNDOFF * (rounded + expected.abs())
    return int(close.logical_not().sum())


def our_contender(layers: Sequence[Layer], choices: Mapping[str, Any]) -> Contender:
    outs = [torch.empty_like(layer.x) for layer in layers]

    def is_right(replay: Replay) -> bool:
        outs[-1].fill_(float("nan"))
        replay()
        return count_wrong(layers[-1], outs[-1]) == 0

    calls = [partial(moe, *layer, out=out, **choices) for layer, out in zip(layers, outs, strict=True)]
    return Contender(calls, is_right)


def measure(shape: MoeShape, choices: Mapping[str, Any], variant: str = PLAIN) -> Result:
    def make_field() -> Field:
        require_room(_set_bytes(shape, shape.experts))
        layers = make_layers(shape)
        peer = Contender([partial(torch_layer, *layer) for layer in layers])
        return Field(our_contender(layers, choices), dict.fromkeys(shape.peers(variant), peer))

    return contest(shape, variant, make_field)
