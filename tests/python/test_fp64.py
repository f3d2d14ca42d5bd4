"""GEMMs of fp64 in the kernels, against PyTorch on the CPU."""

import json
import math

import pytest
import torch
from torch.nn import functional

import tilery as ty
from support import assert_same, integers

FP64 = torch.float64
M, N, K = 70, 67, 75
TILE = {"tile": (64, 64), "swap_operands": False}  # So that the tests share their kernels.
ACTIVATIONS = {"relu": functional.relu, "gelu": functional.gelu, "silu": functional.silu}


def on(*architectures):
    targets = [*(f"emu:{arch}" for arch in architectures), pytest.param("cuda", marks=pytest.mark.gpu)]
    return pytest.mark.parametrize("target", targets, indirect=True)


def long_integers(*shape, device):
    """Their products need more bits than fp32 has, and all their sums fit fp64."""
    return torch.randint(-(2**22), 2**22, shape).to(device, FP64)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@on("sm_70", "sm_75", "sm_80", "sm_90a")
@pytest.mark.parametrize(
    "choices",
    [
        {},
        {"splits": 3, "reduction": "separate"},
        {"splits": 3, "reduction": "unordered"},
        {"schedule": "stream_k", "sm_limit": 3},
    ],
    ids=str,
)
def test_long_integers_are_exact(device, choices):
    a, b, c, bias = (long_integers(*shape, device=device) for shape in [(2, M, K), (K, N), (M, N), (N,)])
    d = ty.gemm(a, b, c=c, alpha=0.5, beta=-3, bias=bias, **TILE, **choices)
    assert_same(d.cpu(), 0.5 * a.cpu() @ b.cpu() - 3 * c.cpu() + bias.cpu())


@on("sm_90a")
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_activations_have_the_accuracy_of_fp64(device, activation):
    special = torch.tensor([0, 5e-324, 1e-300, 800, -800, 1e300, -1e300, math.nan], dtype=FP64)
    x = torch.cat([torch.linspace(-40, 40, 504, dtype=FP64), special])[:, None]
    one = torch.ones(1, 1, dtype=FP64, device=device)
    got = ty.gemm(x.to(device), one, activation=activation, **TILE).cpu()
    # PyTorch's gelu adds 1 to erf, which cancels in the tail.
    right = x * (torch.erfc(-x / math.sqrt(2)) / 2) if activation == "gelu" else ACTIVATIONS[activation](x)
    torch.testing.assert_close(got, right, rtol=2**-49, atol=1e-320, equal_nan=True)


@on("sm_90a")
def test_infinities_and_nan_stay_in_their_rows(device):
    a, b = integers(M, K, dtype=FP64), integers(K, N, dtype=FP64)
    a[1, 3], a[64, K - 1], a[5, 0] = math.inf, -math.inf, math.nan
    assert_same(ty.gemm(a.to(device), b.to(device), **TILE).cpu(), (a[:, :, None] * b).sum(1))


@on("sm_75", "sm_90a")
def test_each_group_of_a_list_has_its_own_fp64_factors(device):
    sizes, alphas, betas = [(5, 7, 33), (70, 9, 16), (3, 4, 0)], [2.0**-200, 1 + 2.0**-30, 3], [2.0**-201, 0, 0.1]
    a, b, c = ([integers(size[i], size[j], dtype=FP64) for size in sizes] for i, j in [(0, 2), (2, 1), (0, 1)])
    moved = [[matrix.to(device) for matrix in matrices] for matrices in (a, b, c)]
    got = ty.grouped_gemm(*moved[:2], c=moved[2], alpha=alphas, beta=betas, **TILE)
    for group, d in enumerate(got):
        assert_same(d.cpu(), alphas[group] * (a[group] @ b[group]) + betas[group] * c[group])


REFUSALS = {
    r"`out` \(fp32 .* must be fp64 too": lambda x: ty.gemm(x, x, out_dtype="fp32"),
    r"`c` \(fp32 .* must be fp64 too": lambda x: ty.gemm(x, x, c=x.float()),
    r"`bias` \(bf16 .* must be fp64 too": lambda x: ty.gemm(x, x, bias=x[0].bfloat16()),
    r"`out` \(fp64 .* bf16, fp16 or fp32 beside these inputs": lambda x: ty.gemm(x.half(), x.half(), out_dtype="fp64"),
    "or both be fp32 or fp64": lambda x: ty.gemm(x, x.to(torch.int8)),
    "has no gated one": lambda x: ty.gemm(x, x, activation="swiglu"),
    "only to fp32 inputs, not to fp64": lambda x: ty.gemm(x, x, precision="fp32"),
    "only portable": lambda x: ty.gemm(x, x, kernel="sm90_single"),
    "no TMA and no clusters": lambda x: ty.gemm(x, x, cluster=(2, 1)),
    "the portable kernel takes 128x128, 128x64, 64x64": lambda x: ty.gemm(x, x, tile=(256, 128)),
    "Pass the groups as lists": lambda x: ty.grouped_gemm(x, x[None], torch.full_like(x[0, :1], 8, dtype=torch.int32)),
}


@on("sm_90a")
@pytest.mark.parametrize("message", REFUSALS)
def test_refusals(device, message):
    with pytest.raises(ty.InvalidArgument, match=message):
        REFUSALS[message](integers(8, 8, device=device, dtype=FP64))


def test_the_command_line(tilery):
    call = ["gemm", M, N, K, "--a", "fp64", "--tile", "64x64", "--json"]
    ran = json.loads(tilery(*call, "--device", "emu:sm_90a").out)
    assert ran["passed"]
    assert ran["max_error"] < 1e-13
    assert ran["kernel"].startswith("portable 64x64x16")
    found = json.loads(tilery("explain", "gemm", 4096, 4096, 4096, "--a", "fp64", "--arch", "H100", "--json").out)
    assert (found["choices"]["kernel"], found["choices"]["tile"], found["bound"]) == (
        "portable",
        [128, 128, 16],
        "tensor",
    )


@pytest.mark.parametrize(("arch", "on_cores"), [("T4", True), ("A100", False)])
def test_explain_says_which_cores_set_the_pace(tilery, arch, on_cores):
    shown = " ".join(tilery("explain", "gemm", 4096, 4096, 4096, "--a", "fp64", "--arch", arch).out.split())
    assert ("the CUDA cores of the busiest SM" in shown) == on_cores
