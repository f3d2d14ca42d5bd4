import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from grouped import SPLITS
from tilery._cli.groups import skewed_sizes


@pytest.mark.parametrize("split", SPLITS)
def test_each_split_is_run_and_checked(tilery, target, split):
    options = f"--split {split} --sizes 9,0,20 --beta 0.5 --bias --per-group --json"
    run = tilery("grouped", 32, 32, 32, *options.split(), "--device", target)
    report = json.loads(run.out)
    assert (run.code, report["passed"]) == (0, True)
    assert report["checked"] == (3 if split in ("k", "masked") else 1) * 32 * 32
    assert report["device"].startswith(target)
    if target.startswith("emu:"):
        assert report["time_us"] is None
    else:
        assert report["tflops"] == pytest.approx(2 * 29 * 32 * 32 / report["time_us"] / 1e6)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--groups 4", "4 of 25, along M"),
        ("--groups 4 --skew 1", "4 of 12 to 48, along M"),
        ("--groups 4 --split masked", "25 x 64 x 128"),
        ("--groups 2 --b mxfp4 --activation clamped_swiglu --typical-size 8", "bf16 x mxfp4 -> bf16"),
        ("--groups 2 --a fp8_1x128 --b fp8_128x128 --out fp32 --split k", "2 of 64, along K"),
    ],
)
def test_the_text_says_what_ran(tilery, options, words):
    run = tilery("grouped", 100, 64, 128, *options.split(), "--device", "cpu")
    assert run.code == 0
    assert words in run.out
    assert "passed" in run.out


@given(st.integers(1, 300), st.integers(0, 2**31 - 1), st.floats(0, 50))
def test_skewed_sizes_add_up_and_follow_their_shares(groups, total, skew):
    sizes = skewed_sizes(groups, total, skew)
    shares = [i**-skew for i in range(1, groups + 1)]
    assert sum(sizes) == total
    assert sizes == pytest.approx([total * share / sum(shares) for share in shares], abs=1.001)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("", "There are no groups"),
        ("--sizes 1,,2", "numbers joined by commas"),
        ("--sizes 5,4", "adds up to 9, but M is 8"),
        ("--sizes 9 --split masked", "has a size of 9, but M is 8"),
        ("--sizes 1 --groups 1", "do not apply"),
        ("--groups 0", "`--groups` is 0"),
        ("--groups 2 --skew nan", "`--skew` is nan"),
        ("--groups 2 --out fp8_1x128", "grouped_gemm: the result cannot be quantized"),
        ("--groups 2 --a bf17", "grouped_gemm: `--a`"),
        ("--groups 2 --tile 128x128", "grouped_gemm: `tile` applies to GPU kernels"),
    ],
)
def test_refusals(tilery, options, words):
    run = tilery("grouped", 8, 8, 8, *options.split(), "--device", "cpu")
    assert run.code == 2
    assert words in run.err


def test_gemm_takes_a_gated_activation(tilery, target):
    run = tilery("gemm", 5, 48, 16, "--activation", "swiglu", "--bias", "--device", target, "--json")
    assert (run.code, json.loads(run.out)["checked"]) == (0, 5 * 24)
