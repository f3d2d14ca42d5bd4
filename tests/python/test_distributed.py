"""Several ranks: two real processes, and ranks that one process plays in turn."""

import os
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch
import torch.distributed as dist

import tilery as ty
from scaled import act_order, every_code, values
from support import assert_same, integers

PROGRAM = Path(__file__).with_name("two_ranks.py")


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def test_two_processes_pass_the_checks_and_run_the_example(tmp_path):
    as_torchrun = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port(), "WORLD_SIZE": 2, "LOCAL_WORLD_SIZE": 2}
    shared = {**os.environ, **as_torchrun, "GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": 1}
    logs, children = [tmp_path / f"{rank}.log" for rank in range(2)], []
    try:
        for rank, log in enumerate(logs):
            environment = {name: str(value) for name, value in {**shared, "RANK": rank, "LOCAL_RANK": rank}.items()}
            with log.open("w") as file:
                command = [sys.executable, PROGRAM, tmp_path / "store"]
                children.append(subprocess.Popen(command, env=environment, stdout=file, stderr=file))
        codes = [child.wait(timeout=300) for child in children]
    finally:
        for child in children:
            child.kill()
    printed = [log.read_text() for log in logs]
    assert codes == [0, 0], "\n".join(printed)
    for rank, text in enumerate(printed):
        assert text.count("passed:") == PROGRAM.read_text().count("\n@check\n")
        assert f"rank {rank} holds (128, 128) of `down` and 2 experts, and agrees" in text


@contextmanager
def playing(rank, device, *shape):
    """A mesh whose collectives do nothing."""
    from torch.testing._internal.distributed.fake_pg import FakeStore

    dist.init_process_group("fake", store=FakeStore(), rank=rank, world_size=torch.Size(shape).numel())
    try:
        yield dist.init_device_mesh(device, shape)
    finally:
        dist.destroy_process_group()


def test_each_ranks_kernel_gives_its_part_of_the_sums(device):
    from torch.distributed.tensor import Partial
    from torch.distributed.tensor.parallel import parallelize_module

    from tilery.distributed import RowwiseParallel
    from tilery.nn import Linear

    w = every_code(64, 256, format="int4", zeros=True, device=device)
    x, bias = integers(3, 256, device=device), integers(64, device=device)
    for rank, own in enumerate((slice(128), slice(128, None))):
        layer = Linear.from_weight(w, bias)
        with playing(rank, device, 2) as mesh, torch.no_grad():
            kind = type(layer.weight)
            parallelize_module(layer, mesh, RowwiseParallel(output_layouts=Partial()))
            assert type(layer.weight.local) is kind
            assert kind is ty.Prepared or device == "cpu"
            answer = x[:, own].double() @ values(w)[:, own].T + (bias if rank == 0 else 0)
            assert_same(layer(x[:, own]), answer.bfloat16())


def test_pytorchs_own_styles_pass_over_no_quantized_layer():
    from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

    from tilery.nn import Linear

    with playing(0, "cpu", 2) as mesh:
        for style, error in ((ColwiseParallel(), ty.InvalidArgument), (RowwiseParallel(), AttributeError)):
            with pytest.raises(error, match=r"from tilery\.distributed"):
                parallelize_module(Linear(256, 8, weights="int4"), mesh, style)


@pytest.mark.parametrize("axes", [(0, 1), (1, 1)])
def test_a_mesh_may_have_two_axes(axes):
    from torch.distributed.tensor import Shard

    from tilery.distributed import distribute_weight

    w, x, bias = act_order(every_code(6, 512, format="int4")), integers(3, 512), integers(6)
    total = torch.zeros(3, 6)
    for rank in range(4):
        with playing(rank, "cpu", 2, 2) as mesh:
            sharded = distribute_weight(w, mesh, [Shard(axis) for axis in axes], src_data_rank=None)
            part = ty.gemm(x, sharded.T, bias=bias, out_dtype="fp32").to_local()
        total.chunk(2 if 0 in axes else 1, 1)[rank // 2 if 0 in axes else 0].add_(part)
    assert_same(total, ty.gemm(x, w.T, bias=bias, out_dtype="fp32"))
