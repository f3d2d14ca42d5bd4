"""Tensor and expert parallelism, with int4 and FP8 weights.

    torchrun --standalone --nproc-per-node 2 examples/python/parallel_layers.py

Each process takes a GPU and talks through NCCL. With too few GPUs they run the CPU reference, and talk through gloo.
"""

import os

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor.parallel import parallelize_module

import tilery as ty
from tilery.distributed import ColwiseParallel, ExpertParallel, RowwiseParallel
from tilery.nn import Experts, Linear

HIDDEN, EXPERT_WIDTH, TOP_K = 128, 128, 2


class Block(torch.nn.Module):
    """A gated MLP, and then a mixture of experts."""

    def __init__(self, width, experts, device):
        super().__init__()

        def weight(*shape):
            return (torch.randn(shape) / shape[-1] ** 0.5).to(device, torch.bfloat16)

        self.gate = Linear.from_weight(ty.quantize(weight(width, HIDDEN), "int4"))
        self.up = Linear.from_weight(ty.quantize(weight(width, HIDDEN), "int4"))
        self.down = Linear.from_weight(ty.quantize(weight(HIDDEN, width), "int4"))
        self.router = Linear.from_weight(weight(experts, HIDDEN))
        self.experts = Experts.from_weights(
            ty.quantize(weight(experts, 2 * EXPERT_WIDTH, HIDDEN), "fp8_128x128"),
            ty.quantize(weight(experts, HIDDEN, EXPERT_WIDTH), "fp8_128x128"),
        )

    def forward(self, x):
        weights, ids = self.router(x).softmax(-1).topk(TOP_K)
        hidden = self.down(torch.nn.functional.silu(self.gate(x)) * self.up(x))
        return hidden + self.experts(x, ids, weights)


@torch.no_grad()
def run(mesh):
    torch.manual_seed(0)  # Every rank makes the same weights and tokens.
    block = Block(width=128 * mesh.size(), experts=2 * mesh.size(), device=mesh.device_type)
    x = torch.randn(16, HIDDEN).to(mesh.device_type, torch.bfloat16)
    alone = block(x)

    plan = {"gate": ColwiseParallel(), "up": ColwiseParallel(), "down": RowwiseParallel(), "experts": ExpertParallel()}
    parallelize_module(block, mesh, plan)
    together = block(x)

    torch.testing.assert_close(together, alone, rtol=2**-6, atol=2**-6)  # Each rank rounds its part of a sum.
    down, experts = block.down.weight.local.shape, block.experts.down_proj.local.shape
    print(f"rank {mesh.get_rank()} holds {down} of `down` and {experts[0]} experts, and agrees with one device")


def main():
    has_gpus = torch.cuda.device_count() >= int(os.environ["LOCAL_WORLD_SIZE"])
    if has_gpus:
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl" if has_gpus else "gloo")
    run(init_device_mesh("cuda" if has_gpus else "cpu", (dist.get_world_size(),)))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
