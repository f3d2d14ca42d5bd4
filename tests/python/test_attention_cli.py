"""`tilery attention`, and `explain` and `precompile` for it."""

import json
import time
from collections import Counter

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tilery._cli.attention_call import Call

SMALL = ("--heads", 4, "--kv-heads", 2, "--dim", 16)


@pytest.fixture
def explain(tilery):
    return lambda *options: json.loads(tilery("explain", "attention", *options, "--arch", "sm_90a", "--json").out)


def visible(queries, keys, shift, left, right):
    ahead = torch.arange(keys) - torch.arange(queries)[:, None] - shift
    return ((ahead >= -left) | (left < 0)) & ((ahead <= right) | (right < 0))


@pytest.mark.parametrize(
    "options", ["--batch 2 --seq 15 --seq-kv 70 --heads-first", "--lengths 9,0,21 --kv-lengths 3,5,70 --causal --sinks"]
)
def test_it_is_run_checked_and_timed(tilery, explain, target, options):
    run = tilery("attention", *SMALL, *options.split(), "--device", target, "--json")
    report = json.loads(run.out)
    assert (run.code, report["passed"], report["checked"]) == (0, True, 30 * 4 * 16)
    assert report["device"].startswith(target)
    assert report["max_error"] < 0.02
    assert (report["time_us"] is None) == target.startswith("emu:")
    if target != "cpu":
        assert report["kernel"] == explain(*SMALL, *options.split())["kernel"]


def test_every_option_changes_the_result(tilery):
    options = [
        *("", "--causal", "--top-left", "--window 3,-1", "--window -1,3", "--scale 1", "--softcap 1", "--alibi"),
        *(
            "--sinks",
            "--mask bool",
            "--mask bool --mask-axes k",
            "--mask fp16",
            "--dtype fp16",
            "--v-dim 8",
            "--seed 1",
        ),
    ]
    command = "attention", *SMALL, "--seq", 9, "--seq-kv", 12, "--device", "cpu", "--json"
    reports = [json.loads(tilery(*command, *each.split()).out) for each in options]
    assert all(report["passed"] for report in reports)
    assert len({report["output_hash"] for report in reports}) == len(options)
    assert json.loads(tilery(*command, "--lse").out)["checked"] == reports[0]["checked"] + 9 * 4


def test_the_text_says_what_ran(tilery):
    run = tilery("attention", *SMALL, "--lengths", "5,6", "--top-left", "--softcap", 30, "--device", "cpu")
    for words in ("2 packed sequences, 11 queries x 11 keys", "causal (top-left), softcap 30", "passed", "TFLOP/s"):
        assert words in run.out


def test_the_text_lists_the_permissions_and_limits(tilery):
    text = tilery("explain", "attention", "--dtype", "fp16", "--fast-accumulate", "--sm-limit", 5).out
    assert "fast-accumulate, at most 5 SMs" in text


def test_the_text_says_that_the_lengths_pick_the_form(tilery, explain):
    assert [explain("--seq", 1, "--seq-kv", keys)["form"] for keys in (512, 513)] == ["plain", "serving"]
    assert "The lengths pick the form" in tilery("explain", "attention").out


@given(st.integers(0, 30), st.integers(0, 30), st.integers(-1, 35), st.integers(-1, 35), st.integers(0, 2))
def test_flops_count_the_visible_scores(queries, keys, left, right, causal):
    call = Call(3, queries, keys, heads=2, dim=5, window=f"{left},{right}", causal=causal == 1, top_left=causal == 2)
    seen = visible(queries, keys, 0 if causal == 2 else keys - queries, left, 0 if causal else right)
    assert call.flops == 2 * 3 * 2 * (5 + 5) * seen.sum()


@pytest.mark.parametrize("command", ["attention --device emu:sm_90a", "explain attention"])
@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--kv-heads 3", "must be a multiple of the 3"),
        ("--dim 600", "at most 576"),
        ("--dim 0", "head size of 0"),
        ("--dtype fp32", "must be bf16 or fp16"),
        ("--dtype int32", "`dtype`"),
        ("--window 5", '`--window` is "5"'),
        ("--softcap -1", "`softcap` is -1"),
        ("--lengths 4,,4", "numbers joined by commas"),
        ("--lengths 4,4 --batch 2", "do not apply"),
        ("--lengths 4,4 --kv-lengths 4", "Give as many"),
        ("--lengths 2000000000,2000000000", "is int32"),
        ("--kv-lengths 4", "without `--lengths`"),
        ("--lengths 4 --mask bool", "take no mask"),
        ("--mask-axes k", "without `--mask`"),
        ("--mask bool --mask-axes kq", "letters of bhqk"),
        (f"--batch {2**62} --seq {2**62}", "attention: "),
    ],
)
def test_refusals(tilery, command, options, words):
    run = tilery(*command.split(), *options.split())
    assert (run.code, run.out) == (2, "")
    assert words in run.err


def test_the_tile_is_the_first_candidate_that_fits(tilery, explain):
    found = explain("--dim", 512)
    *refused, taken = found["candidates"]
    assert {"registers" in each["refusal"] for each in refused} == {False, True}
    assert (taken["refusal"], taken["tile"], found["passes"]) == (None, found["tile"], 2)
    assert "{}x{}".format(*found["tile"]) in found["kernel"]
    text = tilery("explain", "attention", "--dim", 512).out
    assert all(each["refusal"] in text for each in refused)


@pytest.mark.parametrize(("options", "left", "right"), [("", -1, -1), ("--causal", -1, 0), ("--window 300,7", 300, 7)])
def test_a_block_is_skipped_only_if_no_query_of_the_tile_sees_it(explain, options, left, right):
    found = explain("--lengths", "2000,0,700", "--kv-lengths", "1500,9,2100", "--heads", 3, *options.split())
    rows, width = found["tile"]
    # Tiles and blocks are counted from the ends.
    tiles = [
        tile.any(0).flip(0)
        for queries, keys in ((2000, 1500), (700, 2100))
        for tile in visible(queries, keys, keys - queries, left, right).flip(0).split(rows)
    ]
    computed = sum(bool(block.any()) for tile in tiles for block in tile.split(width))
    of_zeros = sum(not tile.any() for tile in tiles)
    assert (found["tiles"], found["computed_blocks"]) == (3 * len(tiles), 3 * (computed + of_zeros))
    assert found["skipped_blocks"] == 3 * (sum(-(-len(tile) // width) for tile in tiles) - computed)


def test_a_tile_without_keys_computes_a_block_of_zeros(explain):
    found = explain("--seq-kv", 0)
    assert (found["computed_blocks"], found["skipped_blocks"]) == (found["tiles"], 0)


def test_a_refusal_names_no_device_that_may_be_absent(tilery):
    assert "is meant for a GPU, where" in tilery("explain", "attention", "--dtype", "fp32").err


def test_it_tells_which_inputs_are_repacked_and_how_many_ctas_run(explain):
    assert explain("--dim", 72)["repacked"] == []
    assert explain("--dim", 100, "--v-dim", 64)["repacked"] == ["q", "k"]
    assert [explain("--heads", 64, *limit)["ctas"] for limit in ((), ("--sm-limit", 5))] == [132, 5]
    assert (explain("--batch", 0)["tile"], explain("--batch", 0)["ctas"]) == (None, 0)


def test_a_huge_shape_is_explained_at_once(explain):
    start = time.process_time()
    found = explain("--seq", 2**29, "--heads", 64, "--causal")
    assert found["computed_blocks"] == pytest.approx(found["skipped_blocks"], rel=1e-4)
    assert time.process_time() - start < 3


def test_the_suite_takes_a_plain_kernel_for_each_head_size_and_a_serving_one_for_each_height(tilery, asked):
    assert tilery("precompile", "attention").code == 0
    assert len(set(asked)) == len(asked)
    assert sum("attention" in name and "serving" not in name for name in asked) == 7
    heights = Counter(name.split("_")[3].partition("x")[0] for name in asked if "serving" in name)
    assert heights == {"64": 7, "128": 7, "192": 3}
    assert "`--layout` is given, but attention takes only" in tilery("precompile", "attention", "--layout", "rr").err


@pytest.mark.parametrize("keys", [1, 9000])
def test_the_sizes_of_a_row_do_not_narrow_what_is_precompiled(tilery, asked, file_of, keys):
    shapes = file_of(f"batch,heads_q,heads_kv,seq_q,seq_kv,dim_qk,dim_v\n1,1,1,1,{keys},100,100\n")
    assert tilery("precompile", shapes, "--a", "fp16", "--fast-accumulate").code == 0
    attending = [name for name in asked if "attention" in name]
    assert 2 * sum("_fp16_sums" in name for name in attending) == len(attending) > 2
    assert "tilery_repack" in asked


def test_a_call_launches_what_is_precompiled(tilery, asked, file_of, monkeypatch, tmp_path):
    monkeypatch.setenv("TILERY_CACHE", str(tmp_path / "cache"))
    shapes = file_of("batch,heads_q,heads_kv,seq_q,seq_kv,dim_qk,dim_v\n1,4,4,900,900,5,48\n")
    assert tilery("precompile", shapes).code == 0
    assert tilery("attention", "--seq", 9, "--dim", 5, "--v-dim", 48, "--causal", "--device", "emu:sm_90a").code == 0
    compiled = {path.name.split("-")[0] for path in (tmp_path / "cache").iterdir()}
    assert any("attention" in name for name in compiled)  # An earlier test may have left the others in memory.
    assert compiled <= set(asked)
