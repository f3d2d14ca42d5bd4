import json
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

import tilery as ty
from scaled import every_code, values
from support import assert_same, integers, product, run_python
from tilery import _core

GOLDEN = Path(__file__).parents[1] / "data/tuning_v1.txt"
ENTRIES = [line for line in GOLDEN.read_text().splitlines() if line.startswith("gemm")]
EXPLAIN = ["explain", "gemm", 1152, 4096, 8192, "--arch", "sm_90a"]


@pytest.fixture(autouse=True)
def _unload():
    yield
    ty.load_tuning(None)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "tuning.txt"


@pytest.fixture
def outcomes(monkeypatch):
    """Stands in for the GPU. Each shape takes the next: an entry, None for a wrong result, or an error."""
    queue = []

    def tune_gemm(case, gpu, most):
        if isinstance(outcome := queue.pop(0), BaseException):
            raise outcome
        timed = [SimpleNamespace(plan=SimpleNamespace(kernel=f"plan of {us}"), time_us=us) for us in (12, 15, 10)]
        check = SimpleNamespace(passed=False, wrong=7, stray_writes=0, mismatches=[])
        return SimpleNamespace(candidates=timed, winner=2, check=check, entry=outcome)

    monkeypatch.setattr(_core, "tune_gemm", tune_gemm)
    return queue


def test_explain_names_the_entry_until_it_is_unloaded(tilery):
    ty.load_tuning(GOLDEN)
    assert f"tuning file {GOLDEN}, line 4" in tilery(*EXPLAIN).out
    assert "the planner" in tilery(*EXPLAIN, "--stages", 3).out
    ty.load_tuning(None)
    assert json.loads(tilery(*EXPLAIN, "--json").out)["tuning"] is None


def test_the_environment_names_a_file():
    found = json.loads(run_python("-m", "tilery", *EXPLAIN, "--json", TILERY_TUNING=GOLDEN))
    assert (found["tuning"]["line"], found["choices"]["tile"]) == (4, [256, 128, 64])
    with pytest.raises(AssertionError, match=r"TILERY_TUNING: tuning file .*No such file"):
        run_python("-m", "tilery", *EXPLAIN, TILERY_TUNING="missing.txt")


@pytest.mark.parametrize("value", [3, "", "no such file"])
def test_load_tuning_refuses(value):
    with pytest.raises(ty.InvalidArgument):
        ty.load_tuning(value)


def test_a_tuned_call_is_right(path):
    entry = ENTRIES[2].replace("NVIDIA H200", "emulated sm_90a").replace("=132", "=8")
    path.write_text(f"tilery tuning 1\n{entry}\n")
    ty.load_tuning(str(path))
    a, b = integers(64, 4096), integers(64, 4096).T
    with ty.emulate("sm_90a", sms=8):
        d = ty.gemm(a, b)
        assert "64x32x64" in _core.describe_gemm(a, b, d, _core.GemmChoices())
    assert_same(d, product(a, b))


@pytest.mark.parametrize("prepare", [lambda w: w, ty.prepare], ids=["given", "prepared"])
def test_a_tuned_call_that_decodes_is_right(path, prepare):
    text = GOLDEN.with_name("tuning_v1_decoded.txt").read_text()
    for old, new in ("NVIDIA H100 80GB HBM3", "emulated sm_90a"), ("=132", "=8"), ("n=4096 k=8192", "n=256 k=512"):
        text = text.replace(old, new)
    path.write_text(text)
    ty.load_tuning(path)
    x, w = integers(16, 512), every_code(256, 512, format="mxfp4")
    with ty.emulate("sm_90a", sms=8):
        b = prepare(w).T
        y = ty.gemm(x, b)
        kernel = _core.describe_gemm(x, b, y, _core.GemmChoices())
    assert all(part in kernel for part in ("16x256x128", "split_k in 4, cluster reduction"))
    assert_same(y, (values(x) @ values(w).T).bfloat16())


def test_winners_are_shown_and_added_to_the_file(tilery, outcomes, path):
    for entry in ENTRIES[:2]:
        outcomes.append(entry)
        run = tilery("tune", 16, 4096, 4096, "--output", path)
        assert run.code == 0
        assert all(part in run.out for part in ("plan of 12", "plan of 10", "1.200 times", "ranked it 3", "1 of 1"))
    assert path.read_text().splitlines() == ["tilery tuning 1", *ENTRIES[:2]]


def test_a_failure_or_ctrl_c_loses_no_finished_shape(tilery, outcomes, path, tmp_path):
    shapes = tmp_path / "shapes.csv"
    shapes.write_text("\ufeffName;M;N;K\r\n[red]q;1;8;8\r\n;;;\r\nagain;1;8;8\r\nk;2;8;8\r\nv;3;8;8\r\n")
    outcomes += [None, ty.OutOfMemory("too large"), ENTRIES[0]]
    run = tilery("tune", shapes, "--output", path)
    assert run.code == 1
    assert all(part in run.out for part in ("[red]q (1x8x8)", "7 wrong elements", "too large", "1 of 3 saved"))

    outcomes += [ENTRIES[1], KeyboardInterrupt()]
    assert tilery("tune", shapes, "--output", path).code != 0
    assert path.read_text().splitlines()[1:] == ENTRIES[:2]


@pytest.mark.parametrize(
    ("arguments", "text", "message"),
    [
        ("8 8 8", "tilery tuning 2\n", "version 2"),
        ("8 8 8", "m,n,k\n8,8,8\n", "line 1: a tuning file begins with"),
        ("8 8", "", "M N K"),
        ("8 0 8", "", "1 or more"),
        ("8 8 8 --all --candidates 3", "", "contradict"),
        ("8 8 8 --device emu:sm_90a", "", "only a GPU"),
        ("8 8 8 --a int2", "", "must be bf16"),
    ],
)
def test_refusals_come_before_any_timing(tilery, outcomes, path, arguments, text, message):
    path.write_text(text)
    run = tilery("tune", *arguments.split(), "--output", path)
    assert (run.code, run.out, path.read_text()) == (2, "", text)
    assert message in run.err


@pytest.mark.gpu
@pytest.mark.parametrize("sizes", [(16, 4096, 4096), (300, 520, 2001)])
def test_calls_follow_what_was_tuned(tilery, path, sizes):
    run = tilery("tune", *sizes, "--output", path, "--constant-b")
    assert run.code == 0, run.out + run.err
    ty.load_tuning(path)
    found = json.loads(tilery("explain", "gemm", *sizes, "--constant-b", "--json").out)
    assert found["tuning"]
    assert found["kernel"] in run.out

    m, n, k = sizes
    a, b = integers(m, k, device="cuda"), integers(n, k, device="cuda").T
    torch.cuda.synchronize()  # As constant_b promises.
    d = ty.gemm(a, b, constant_b=True)
    assert _core.describe_gemm(a, b, d, _core.GemmChoices(constant_b=True)) == found["kernel"]
    assert_same(d, product(a, b))


@pytest.mark.gpu
@pytest.mark.parametrize("types", ["--b int4 --zeros", "--a fp8_row --b int4"])
def test_a_decoded_gemm_follows_what_was_tuned(tilery, path, types):
    call = [64, 1024, 2048, *types.split()]
    tuned = tilery("tune", *call, "--output", path, "--candidates", 6)
    assert tuned.code == 0, tuned.out + tuned.err
    ty.load_tuning(path)
    found = json.loads(tilery("explain", "gemm", *call, "--json").out)
    ran = json.loads(tilery("gemm", *call, "--json").out)
    assert found["tuning"]
    assert found["kernel"] in tuned.out
    assert (ran["kernel"], ran["passed"]) == (found["kernel"], True)
