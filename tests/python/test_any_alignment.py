"""With `loader="cp_async"`, the portable kernel reads dense rows wherever they start."""

import json

import pytest

ODD = ["gemm", 37, 74, 135, "--kernel", "portable", "--schedule", "data_parallel", "--json"]
INPUTS = [
    "--a fp16",
    "--a fp16 --layout cr",
    "--a fp16 --layout rr --activation swiglu",
    "--a int8",
    "--a fp32 --precision fp32",
    "--a fp64",
    "--a fp16 --b int4",
]


def explained(tilery, arguments, *more):
    return json.loads(tilery("explain", *ODD, "--arch", "A100", *arguments.split(), *more).out)


@pytest.mark.parametrize("arch", ["sm_75", "sm_80"])
@pytest.mark.parametrize("inputs", INPUTS)
def test_odd_rows_are_read_in_place(tilery, arch, inputs):
    ran = json.loads(tilery(*ODD, *inputs.split(), "--loader", "cp_async", "--device", f"emu:{arch}").out)
    assert ran["passed"]
    assert "repacked" not in ran["kernel"]


@pytest.mark.parametrize("inputs", INPUTS)
def test_only_the_named_loader_saves_the_workspace(tilery, inputs):
    planned, named = explained(tilery, inputs), explained(tilery, inputs, "--loader", "cp_async")
    assert (named["workspace_bytes"], named["choices"]["loader"]) == (0, "cp_async")
    assert planned["workspace_bytes"] > 0
    assert planned["choices"].get("loader") is None  # So that these choices give the same plan again.


@pytest.mark.parametrize("inputs", ["--a fp16 --kernel sm90_single", "--a int8 --layout rr", "--a fp64 --layout rr"])
def test_what_is_still_repacked(tilery, inputs):
    assert "repacked" in explained(tilery, inputs, "--loader", "cp_async", "--arch", "H100")["kernel"]
