"""Whole models under `torch.compile` as users call it, with Inductor on a GPU."""

import copy

import pytest
import torch
from transformers import StaticCache

import tilery as ty
from tiny_models import error, tiny, tokens

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize(
    ("kind", "changes", "weights"),
    [("llama", {}, "int8_row"), ("qwen3_moe", {}, None), ("mixtral", {"hidden_act": "gelu"}, None)],
)
@torch.no_grad()
def test_packed_prompts_and_a_decoding_step(kind, changes, weights):
    exact, ids = tiny(kind, num_hidden_layers=1, **changes).cuda(), tokens(2, 12, "cuda")
    positions = torch.arange(12, device="cuda").expand(2, -1) % 7
    model = copy.deepcopy(exact).bfloat16()
    ty.accelerate(model, weights=weights)

    def run(model, forward):
        cache = StaticCache(model.config, 16)
        model(ids[:, :11], past_key_values=cache)
        packed = forward(ids, position_ids=positions, use_cache=False).logits
        return torch.cat([packed, forward(ids[:, 11:], past_key_values=cache).logits], 1)

    torch.compiler.reset()
    expected, compiled = run(exact, exact), torch.compile(model, fullgraph=True, dynamic=False)
    assert error(run(model, compiled), expected) < 1.5 * error(run(model, model), expected) < 0.2
