"""The portable kernel, and the commands on GPUs that are not Hopper."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import tilery as ty
from grouped import SPLITS, expected, operands
from scaled import every_code, scaled, values
from support import assert_same, integers, read_csv, run_python
from tilery import _core

FP16 = torch.float16
M, N, K = 70, 136, 392  # Each ends inside a tile.
CUDA = pytest.param("cuda", marks=pytest.mark.gpu)
OLDER = [arch for arch in _core.known_architectures() if not arch.endswith("a")]


def on(*architectures):
    return pytest.mark.parametrize("target", [*(f"emu:{arch}" for arch in architectures), CUDA], indirect=True)


def assert_product(d, a, b):
    """Both inputs have K last."""
    np.testing.assert_array_equal(d.cpu().numpy(), values(a).cpu().numpy() @ values(b).cpu().numpy().T)


def multiply(a, b, **choices):
    return ty.gemm(a, b.T, out_dtype=torch.float32, kernel="portable", **choices)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@on(*_core.known_architectures())
@pytest.mark.parametrize("choices", [{}, {"splits": 3}, {"schedule": "stream_k", "stages": 2}], ids=str)
def test_fp16_under_each_schedule(device, choices):
    a, b = (integers(rows, K, device=device, dtype=FP16) for rows in (M, N))
    assert_product(multiply(a, b, tile=(64, 64), **choices), a, b)


@on("sm_75", "sm_89")
@pytest.mark.parametrize(
    ("a_format", "b_format"), [("int8_row", "int8_row"), ("fp8_1x128", "fp8_128x128"), ("fp16", "int4")]
)
def test_narrow_inputs(device, a_format, b_format):
    a, b = scaled(M, K, format=a_format, device=device), every_code(N, K, format=b_format, device=device)
    assert_product(multiply(a, b), a, b)


@on("sm_70")
@pytest.mark.parametrize(
    ("a_format", "b_format"), [("fp8_1x128", "fp8_128x128"), ("fp16", "int4"), ("fp16", "int8_row")]
)
def test_narrow_inputs_that_are_widened_on_volta(device, a_format, b_format):
    a, b = scaled(M, K, format=a_format, device=device), every_code(N, K, format=b_format, device=device)
    assert_product(multiply(a, b), a, b)


@on("sm_80")
@pytest.mark.parametrize(("dtype", "precision"), [("bf16", None), ("fp32", "tf32"), ("fp32", "bf16x6")])
def test_types_that_came_with_ampere(device, dtype, precision):
    a, b = (scaled(rows, K, format=dtype, device=device) for rows in (M, N))
    assert_product(multiply(a, b, precision=precision), a, b)


@on("sm_86")
def test_a_sparse_weight(device):
    a, b = integers(M, K, device=device), ty.sparsify(integers(N, K, device=device), prune=True)
    assert_product(multiply(a, b), a, b.to_dense())


@on("sm_75")
@pytest.mark.parametrize("split", SPLITS)
def test_groups(device, split):
    sizes = [5, 0, 70]
    given = operands(split, sizes, device=device, dtype=FP16)
    wanted = expected(split, sizes, **given).half()
    assert_same(ty.grouped_gemm(**given, out=torch.zeros_like(wanted), kernel="portable"), wanted)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("gemm 8 8 8 --device emu:sm_75", "cannot multiply bf16. It takes dense fp16, FP8 and int8"),
        ("gemm 8 8 8 --a int8 --device emu:sm_70", "cannot multiply int8. It takes dense fp16 and FP8"),
        ("explain gemm 512 512 512 --a fp16 --tile 256x128 --arch V100", "`tile`"),
        ("gemm 8 8 8 --device emu:sm_80 --kernel sm90_single", "runs only portable"),
        ("gemm 8 8 8 --device emu:sm_90a --kernel portable --cluster 2x1", "no TMA and no clusters"),
        ("explain gemm 64 64 64 --a fp32 --precision tf32 --arch T4", "the `precision` tf32"),
        ("explain gemm 64 64 256 --a e4m3 --sparse a --arch A10", "may be bf16, fp16 or int8"),
        ("explain grouped 64 64 64 --groups 2 --arch T4", "cannot multiply bf16"),
        ("precompile --arch T4", "cannot multiply bf16"),
        ("bench gemm --variant bf16_portable --kernel sm90_single", "has its own, portable"),
    ],
)
def test_refusals(tilery, arguments, message):
    run = tilery(*arguments.split())
    assert (run.code, run.out) == (2, "")
    assert message in run.err


@pytest.mark.parametrize("arch", OLDER)
def test_a_command_runs_what_explain_shows(tilery, arch):
    call = ["gemm", M, N, K, "--a", "fp16", "--out", "fp32", "--tile", "64x64", "--sm-limit", 8, "--json"]
    ran = json.loads(tilery(*call, "--device", f"emu:{arch}").out)
    found = json.loads(tilery("explain", *call, "--arch", arch).out)
    assert ran["passed"]
    assert ran["kernel"].split(",")[0] == found["kernel"].split(",")[0]
    assert found["choices"]["kernel"] == "portable"
    assert f"{found['choices']['stages']} stages" in ran["kernel"]


def test_the_selftest_needs_no_bf16(tilery):
    run = tilery("selftest", "--device", "emu:sm_75", "--every", 10**6)
    assert (run.code, run.out.splitlines()[-1]) == (0, "1 passed, 0 failed")


@pytest.mark.parametrize(("gpus", "chosen"), [(["A10"], "cuda:0 (NVIDIA A10"), (["T4", "H100"], "cuda:1 (NVIDIA H100")])
def test_the_default_target_is_a_gpu_of_this_machine(tilery, machine_with, gpus, chosen):
    machine_with(*gpus)
    assert json.loads(tilery("explain", "gemm", 8, 8, 8, "--json").out)["target"].startswith(chosen)


def test_info_says_what_each_gpu_lacks(tilery, machine_with):
    sizes = {"sm_count": 80, "l2_bytes": 6 << 20, "memory_bytes": 16 << 30}
    machine_with("H100", "T4", SimpleNamespace(name="P100", capability=60, is_hopper=False, has_kernels=False, **sizes))
    lines = [line for line in tilery("info").out.splitlines() if line.startswith("cuda:")]
    assert [line.partition("; ")[2] for line in lines] == ["", "portable kernels", "too old, no kernels"]


@pytest.mark.usefixtures("made_up_times")
def test_bench_leaves_out_only_variants_that_were_not_named(tilery, machine_with, tmp_path):
    machine_with("T4")
    run = tilery("bench", "types", "--csv", tmp_path / "out.csv")
    assert "variant tf32 is left out: " in run.out
    assert {row["variant"] for row in read_csv(tmp_path / "out.csv")} == {
        "fp16",
        "int8",
        "fp32",
        "fp32_cores",
        "complex64",
    }
    for arguments in ("gemm", "types --variant fp16 --variant tf32", "attention --variant bf16"):
        run = tilery("bench", *arguments.split())
        assert (run.code, run.out) == (2, "")
        assert "Tesla T4 is sm_75" in run.err


def test_each_architecture_has_its_own_entries_in_the_cache(tilery, tmp_path, monkeypatch):
    monkeypatch.setenv("TILERY_CACHE", str(tmp_path))
    command = ["precompile", 64, 64, 64, "--a", "fp16", "--tile", "64x64", "--arch"]
    for arch, compiled in ("T4", 1), ("L40S", 1), ("RTX4090", 0):
        assert f"{compiled} compiled, {1 - compiled} already there" in tilery(*command, arch).out


def test_precompiling_for_volta_takes_an_nvrtc_12(tilery, tmp_path, monkeypatch):
    monkeypatch.setenv("TILERY_CACHE", str(tmp_path))
    run = tilery("precompile", 64, 64, 64, "--a", "fp16", "--tile", "64x64", "--arch", "V100")
    if _core.machine_info().nvrtc_version.startswith("12."):
        assert "1 compiled" in run.out
    else:
        assert (run.code, run.out) == (2, "")
        assert "needs an NVRTC 12" in run.err


@on()
@pytest.mark.usefixtures("device")
def test_a_precompiled_cache_serves_a_gpu_that_acts_as_a_t4(tmp_path):
    call, setting = [16, 512, 1001, "--a", "fp16"], {"TILERY_CACHE": tmp_path, "TILERY_ACT_AS": "T4"}
    run_python("-m", "tilery", "precompile", *call, **setting)
    report = json.loads(run_python("-m", "tilery", "gemm", *call, "--json", TILERY_NO_COMPILE=1, **setting))
    assert report["passed"]
    assert report["kernel"].startswith("portable")


@on()
@pytest.mark.usefixtures("device")
def test_a_gpu_that_acts_as_a_t4_follows_what_it_tuned(tmp_path):
    call, path = [300, 520, 2001, "--a", "fp16"], tmp_path / "tuning.txt"
    tuned = run_python("-m", "tilery", "tune", *call, "--candidates", 4, "--output", path, TILERY_ACT_AS="T4")
    found = json.loads(
        run_python("-m", "tilery", "explain", "gemm", *call, "--json", TILERY_ACT_AS="T4", TILERY_TUNING=path)
    )
    assert found["tuning"]
    assert found["kernel"] in tuned


@on("sm_70", "sm_80")
def test_a_gated_list_with_block_scales(device):
    xs = [ty.quantize(torch.randn(rows, K, device=device), "fp8_1x128") for rows in (M, 5)]
    weights = [ty.quantize(torch.randn(256, K, device=device) / 16, "fp8_1x128") for _ in xs]
    options = {"activation": "swiglu", "out_dtype": torch.float32, "kernel": "portable"}
    for d, x, weight in zip(ty.grouped_gemm(xs, [w.T for w in weights], **options), xs, weights, strict=True):
        gate, up = (x.dequantize() @ weight.dequantize().T).chunk(2, -1)
        torch.testing.assert_close(d, torch.nn.functional.silu(gate) * up, rtol=2e-3, atol=2e-3)


@pytest.mark.parametrize("arch", ["T4", "A100"])
def test_a_tuning_entry_of_an_older_gpu_applies(tilery, tmp_path, arch):
    gpu = _core.describe_target(arch)
    (tmp_path / "tuning.txt").write_text(
        f'tilery tuning 1\ngemm gpu="{gpu.name}" sm_count={gpu.sm_count} sm_limit={gpu.sm_count} batch=1 m=512 n=512 '
        "k=512 input=fp16 output=fp16 activation=none a_k_major=true b_k_major=true a_alignment=16 b_alignment=16 "
        "d_lines=rows batch_invariant=false constant_b=false kernel=portable tile=64x64x64 cluster=1x1 stages=2 "
        "schedule=split_k splits=2 reduction=ordered swap_operands=false loader=cp_async\n"
    )
    ty.load_tuning(tmp_path / "tuning.txt")
    try:
        found = json.loads(tilery("explain", "gemm", 512, 512, 512, "--a", "fp16", "--arch", arch, "--json").out)
    finally:
        ty.load_tuning(None)
    assert (found["tuning"]["line"], found["choices"]["splits"], found["choices"]["tile"]) == (2, 2, [64, 64, 64])
