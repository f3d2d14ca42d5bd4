import json
import sys

import pytest
import torch

import tilery as ty
from tilery import _core


def explain(tilery, arguments):
    run = tilery("explain", "gemm", *arguments.split(), "--arch", "sm_90a", "--json")
    assert run.code == 0, run.err
    return json.loads(run.out)


def test_the_text_gives_the_plan_and_its_reasons(tilery):
    found = explain(tilery, "1152 4096 8192 --stages 6")
    text = tilery("explain", "gemm", 1152, 4096, 8192, "--stages", 6, "--arch", "sm_90a").out
    wanted = [found["kernel"], found["runners_up"][0]["kernel"], "H100", "bound by", "stages=6", "`stages` is 6"]
    assert all(part in text for part in [*wanted, "only if `kernel` or `tile` names it", "256x128"])
    assert text.count("`stages` is 6") == 1 < sum("`stages` is 6" in each["reason"] for each in found["refused"])


def test_the_terms_add_up_and_the_runners_up_are_slower(tilery):
    found = explain(tilery, "8192 8192 8192")
    in_turn = [found["terms_us"][name] for name in ("main", "reduction", "store", "launch", "repack")]
    assert sum(in_turn) == pytest.approx(found["predicted_us"])
    times = [plan["predicted_us"] for plan in [found, *found["runners_up"]]]
    assert times == sorted(times)
    assert found["kernel"] not in [plan["kernel"] for plan in found["runners_up"]]
    assert found["bound"] == "tensor"
    assert explain(tilery, "1 65536 8192")["bound"] in ("dram", "load")


def test_the_keywords_reproduce_the_plan(tilery):
    found = explain(tilery, "16 256 4096")
    a, b, d = (torch.empty(shape, dtype=torch.bfloat16) for shape in [(16, 4096), (256, 4096), (16, 256)])
    with ty.emulate("sm_90a", sms=132):
        assert _core.describe_gemm(a, b.T, d, _core.GemmChoices(**found["choices"])) == found["kernel"]


def test_formats_shape_the_plan(tilery):
    found = explain(tilery, "4096 4096 4096 --a fp8_1x128 --b fp8_128x128")
    assert found["choices"]["tile"][2] == 128
    assert found["predicted_us"] < explain(tilery, "4096 4096 4096")["predicted_us"]
    assert explain(tilery, "4096 4096 4096 --a fp8 --fast-accumulate")["choices"]["fast_accumulate"]


def test_unaligned_rows_show_their_way_in(tilery):
    odd = explain(tilery, "512 512 1001")
    assert "a repacked, b repacked" in odd["kernel"]
    assert odd["workspace_bytes"] > 2 * 512 * 1001 * 2
    assert "repacked" not in explain(tilery, "512 512 1001 --layout cr")["kernel"]
    even = explain(tilery, "512 512 1002")
    assert any("cp_async" in plan["kernel"] for plan in [even, *even["runners_up"]])


def test_the_default_target_is_named(tilery):
    present = any(gpu.capability == 90 for gpu in _core.machine_info().gpus)
    assert ("cuda:" if present else "no such GPU") in tilery("explain", "gemm", 8, 8, 8).out


def test_empty_and_oversized_problems(tilery):
    assert explain(tilery, "0 8 8")["launches"] == explain(tilery, "8 8 8 --batch 0")["launches"] == 0
    assert explain(tilery, "8 8 0")["launches"] == 1
    assert "do not fit" in tilery("explain", "gemm", 10**6, 10**6, 10**6).out


@pytest.mark.parametrize(
    ("arguments", "shown"),
    [
        (
            "1152 4096 8192 --tile 128x256 --cluster 1x1 --whole-waves 1",
            ["whole tile", "part of a tile", "reduction", "cut into"],
        ),
        ("1000000 1000000 1000000", ["only the first 2,048", "work: only the first"]),
        ("0 8 8", ["The result is empty"]),
    ],
)
def test_the_plot(tilery, tmp_path, arguments, shown):
    pytest.importorskip("matplotlib")
    path = tmp_path / "plan.svg"
    assert tilery("explain", "gemm", *arguments.split(), "--plot", path).code == 0
    assert all(text in path.read_text() for text in shown)


def test_the_plot_needs_matplotlib_and_keeps_the_old_file(tilery, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    path = tmp_path / "plan.png"
    path.write_text("old")
    run = tilery("explain", "gemm", 8, 8, 8, "--plot", path)
    assert (run.code, path.read_text()) == (2, "old")
    assert "pip install matplotlib" in run.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("8 8 8 --arch sm_60", "must be sm_70, sm_75, sm_80"),
        ("8 8 8 --a fp64 --b e4m3", "bf16 or fp16"),
        ("8 8 128 --splits 3", "from 1 to 2"),
        ("8 8 3000000000", "K is 3000000000"),
        ("8 8 8 --plot plan.csv", ".png"),
        ("8 8 8 --plot no/such/folder.png", "Cannot write"),
    ],
)
def test_refusals(tilery, arguments, message):
    run = tilery("explain", "gemm", *arguments.split())
    assert (run.code, run.out) == (2, "")
    assert message in run.err
