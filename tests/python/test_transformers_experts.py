"""The name "tilery" against transformers' own implementations of experts."""

import copy

import pytest
import torch

from tilery.transformers import _experts
from tiny_models import error, tiny, tokens


def changed(experts, **attributes):
    for name, value in attributes.items():
        setattr(experts, name, value)
    return experts


def first_experts(kind, **changes):
    return tiny(kind, num_hidden_layers=1, **changes).model.layers[0].mlp.experts


def without_gate():
    experts = first_experts("mixtral", hidden_act="relu2")
    return changed(experts, has_gate=False, up_proj=torch.nn.Parameter(experts.gate_up_proj[:, :128].clone()))


CASES = {
    "qwen3_moe": (lambda: first_experts("qwen3_moe"), "swiglu"),
    "mixtral": (lambda: first_experts("mixtral"), "swiglu"),
    "gpt_oss": (lambda: first_experts("gpt_oss"), "clamped_swiglu"),
    "gelu": (lambda: first_experts("mixtral", hidden_act="gelu"), None),
    "another_limit": (lambda: changed(first_experts("gpt_oss"), limit=1.0), None),
    "no_gate": (without_gate, None),
}


def run(experts, implementation, x):
    """An id of 4 is that of an expert on another rank, whose weight is 0."""
    ids = torch.tensor([[0, 3], [3, 4], [4, 4], [1, 0], [3, 1]], device=x.device)
    weights = torch.linspace(0.1, 1, 10, device=x.device).view(5, 2).bfloat16().to(x.dtype) * (ids < 4)
    experts = copy.deepcopy(experts).to(x.device, x.dtype)
    experts.config._experts_implementation = implementation
    return experts(x, ids, weights)


@pytest.mark.parametrize("case", CASES)
@torch.no_grad()
def test_each_form_with_ids_of_other_ranks(case):
    make, activation = CASES[case]
    experts, x = make(), 4 * torch.randn(5, 64)
    assert _experts.activation_of(experts) == activation
    assert error(run(experts, "tilery", x), run(experts, "batched_mm", x)) < 1e-6


@pytest.mark.parametrize("case", ["gpt_oss", "gelu"])
@torch.no_grad()
def test_kernels_in_bf16(case, device):
    experts, x = CASES[case][0]().bfloat16(), torch.randn(5, 64).bfloat16()
    exact = run(experts, "batched_mm", x.float())
    assert error(run(experts, "tilery", x.to(device)).cpu(), exact) < 1.5 * error(run(experts, "batched_mm", x), exact)


@pytest.mark.parametrize(("kind", "changes"), [("gpt_oss", {}), ("mixtral", {"hidden_act": "gelu"})])
def test_a_whole_model_in_one_graph_while_gradients_are_recorded(kind, changes):
    model = tiny(kind, num_hidden_layers=1, **changes)
    expected = model(tokens(2, 6)).logits
    model.set_attn_implementation("tilery")
    model.set_experts_implementation("tilery")
    assert model.config._experts_implementation == "tilery"
    for forward in (model, torch.compile(model, fullgraph=True, backend="eager")):
        torch.testing.assert_close(forward(tokens(2, 6)).logits, expected, rtol=0, atol=1e-4)
