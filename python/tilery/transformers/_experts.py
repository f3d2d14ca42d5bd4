"""The function of transformers' `ExpertsInterface`."""

from typing import Any

import torch
from transformers.activations import SiLUActivation
from transformers.integrations.moe import _default_apply_gate

from tilery._grouped import grouped_gemm
from tilery._moe import moe
from tilery.nn._product import autocast


def activation_of(experts: Any) -> str | None:
    """That of `moe` which is the module's gate, if there is one."""
    kind = type(experts)
    if kind.__name__ == "GptOssExperts":
        return "clamped_swiglu" if (experts.alpha, experts.limit) == (1.702, 7) else None
    if not experts.has_gate or kind._apply_gate is not _default_apply_gate:
        return None
    is_silu = type(experts.act_fn) in (SiLUActivation, torch.nn.SiLU) or experts.act_fn is torch.nn.functional.silu
    return "swiglu" if is_silu else None


def _with_own_gate(experts: Any, x: Any, up: Any, down: Any, biases: tuple[Any, Any], ids: Any, weights: Any) -> Any:
    """The rows are sorted by expert. Those of no expert come last, where a grouped product gives 0."""
    sorted_ids, order = ids.flatten().sort(stable=True)
    ends = torch.searchsorted(sorted_ids, torch.arange(len(up), device=ids.device), right=True, out_int32=True)
    hidden = grouped_gemm(x[order // ids.shape[1]], up, ends, bias=biases[0])
    hidden = experts._apply_gate(hidden) if experts.has_gate else experts.act_fn(hidden)
    rows = grouped_gemm(hidden.to(x.dtype), down, ends, bias=biases[1])
    rows = torch.empty_like(rows).index_copy(0, order, rows).unflatten(0, ids.shape)
    return (rows * weights[..., None].float()).sum(1).to(x.dtype)


def run_experts(experts: Any, hidden_states: Any, top_k_index: Any, top_k_weights: Any) -> Any:
    """With expert parallelism, an expert of another rank has an id past the last, and is skipped."""
    name = "gate_up_proj" if experts.has_gate else "up_proj"
    x, up, down = autocast(hidden_states), autocast(getattr(experts, name)), autocast(experts.down_proj)
    biases = (getattr(experts, f"{name}_bias"), experts.down_proj_bias) if experts.has_bias else (None, None)
    activation = activation_of(experts)
    if activation is None:
        up, down = (up, down) if experts.is_transposed else (up.mT, down.mT)
        out = _with_own_gate(experts, x, up, down, biases, top_k_index, top_k_weights)
    else:
        # A GPU skips such an id by itself, but the CPU refuses any but -1.
        ids = top_k_index if x.is_cuda else top_k_index.masked_fill(top_k_index >= len(up), -1)
        out = moe(x, up, down, ids, top_k_weights, up_bias=biases[0], down_bias=biases[1], activation=activation)
    return out.to(hidden_states.dtype)
