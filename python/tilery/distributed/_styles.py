"""Tilery's layers under PyTorch's `parallelize_module`."""

from functools import partial
from typing import Any

import torch
from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_module, distribute_tensor, parallel

from tilery._frameworks.base import refusal
from tilery.distributed._cut import cut
from tilery.nn import Experts, Linear
from tilery.nn._weights import Blank, settled, standard


def _shard(style: Any, module: Any, name: str, mesh: Any, axis: int) -> None:
    whole = getattr(module, name)
    if isinstance(whole, torch.Tensor):
        part = distribute_tensor(whole, mesh, [Shard(axis)], src_data_rank=style.src_data_rank)
        module.register_parameter(name, torch.nn.Parameter(part, requires_grad=whole.requires_grad))
    elif whole is not None:
        subject = f"{type(style).__name__}: `{name}` {tuple(whole.shape)}"
        if isinstance(whole, Blank):
            raise refusal(subject, "is on the meta device", "Load the weights before sharding them")
        sharded = cut(subject, standard(whole), mesh, [Shard(axis)], style.src_data_rank, False)
        setattr(module, name, sharded._with(settled(sharded.local, getattr(module, "activations", None))))


def _is_quantized(module: Any) -> bool:
    return isinstance(module, Linear) and not isinstance(module.weight, torch.Tensor)


class ColwiseParallel(parallel.ColwiseParallel):  # type: ignore[misc]
    """PyTorch's style, which cuts only parameters, extended to a quantized `tilery.nn.Linear`."""

    def _partition_linear_fn(self, name: str, module: Any, device_mesh: Any) -> None:
        if _is_quantized(module):
            _shard(self, module, "weight", device_mesh, 0)
        super()._partition_linear_fn(name, module, device_mesh)


class RowwiseParallel(parallel.RowwiseParallel):  # type: ignore[misc]
    """PyTorch's style, which cuts only parameters, extended to a quantized `tilery.nn.Linear`."""

    def _partition_linear_fn(self, name: str, module: Any, device_mesh: Any) -> None:
        if _is_quantized(module):
            _shard(self, module, "weight", device_mesh, 1)  # The bias is then replicated, as any parameter is.
        else:
            super()._partition_linear_fn(name, module, device_mesh)


class ExpertParallel(parallel.ParallelStyle):  # type: ignore[misc]
    """Gives each rank an equal share of the experts of a `tilery.nn.Experts`.

    Each rank sees all tokens and runs those that go to its experts, and the results are summed. No size depends on the
    routing, so nothing waits for a device.

    Args:
        input_layouts: How the ranks hold the tokens, their ids and their weights: `Replicate()`, or `Shard(0)`.
        output_layouts: The same for the result, and by default `input_layouts`.
        use_local_output: False returns a DTensor.
    """

    def __init__(self, *, input_layouts: Any = None, output_layouts: Any = None, use_local_output: bool = True) -> None:
        super().__init__()
        self.input_layouts = (input_layouts or Replicate(),)
        self.output_layouts = (output_layouts,) if output_layouts else self.input_layouts
        self.use_local_output = use_local_output

    def _partition(self, name: str, module: Any, mesh: Any) -> None:
        for part in ("gate_up_proj", "down_proj", "gate_up_proj_bias", "down_proj_bias"):
            _shard(self, module, part, mesh, 0)

    def _apply(self, module: Any, device_mesh: Any) -> Any:
        if not isinstance(module, Experts):
            fault = f"is a {type(module).__name__}, but must be a tilery.nn.Experts"
            raise refusal("ExpertParallel: the module", fault, "Call `tilery.accelerate` first")
        if device_mesh.ndim != 1 or module.num_experts % device_mesh.size():
            fault = f"cannot be shared equally by a mesh of {tuple(device_mesh.shape)}"
            way_out = "Pass one axis of the mesh, whose size divides them"
            raise refusal(f"ExpertParallel: {module.num_experts} experts", fault, way_out)
        module.register_forward_pre_hook(partial(_distribute_inputs, self.input_layouts, device_mesh), with_kwargs=True)
        finish = partial(_finish, self.output_layouts, self.use_local_output)
        return distribute_module(module, device_mesh, self._partition, None, finish)


def _distribute_inputs(layouts: Any, mesh: Any, module: Any, arguments: Any, keywords: Any) -> Any:
    def distributed(x: Any) -> Any:
        return x if isinstance(x, DTensor) else DTensor.from_local(x, mesh, layouts, run_check=False)

    return tuple(map(distributed, arguments)), {name: distributed(x) for name, x in keywords.items()}


def _finish(layouts: Any, use_local_output: bool, module: Any, result: Any, mesh: Any) -> Any:
    result = result.redistribute(placements=layouts)
    return result.to_local() if use_local_output else result
