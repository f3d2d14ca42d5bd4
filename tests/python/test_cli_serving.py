"""`tilery attention`, `explain` and `precompile` with caches and with 8-bit types."""

import json
import random

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tilery._cli.attention_call import Call

SMALL = ("--heads", 4, "--kv-heads", 2, "--dim", 16)


@pytest.fixture
def on_cpu(tilery):
    return lambda options: json.loads(tilery("attention", *SMALL, *options.split(), "--device", "cpu", "--json").out)


@pytest.fixture
def explain(tilery):
    return lambda options: json.loads(tilery("explain", "attention", *options.split(), "--json").out)


@pytest.mark.parametrize(
    ("options", "queries"),
    [
        ("--cache-lengths 0,13,700 --page-size 4 --append --rotary halves", 3),
        ("--lengths 5,0,2 --cache-lengths 9,4,70 --seq-kv 80 --kv-dtype e4m3 --causal", 7),
    ],
)
def test_a_cache_is_run_and_checked(tilery, target, options, queries):
    run = tilery("attention", *SMALL, *options.split(), "--device", target, "--json")
    report = json.loads(run.out)
    assert (run.code, report["passed"]) == (0, True)
    assert report["checked"] >= queries * 4 * 16
    assert (report["tb_per_s"] is None) == target.startswith("emu:")
    if target != "cpu":
        assert report["kernel"] in tilery("explain", "attention", *SMALL, *options.split()).out


def test_every_option_changes_the_result(on_cpu):
    options = [
        *("", "--append", "--append --rotary halves", "--append --rotary interleaved", "--latent", "--seq 2"),
        *("--dtype e4m3", "--dtype e5m2", "--dtype int8", "--kv-dtype e4m3", "--out-dtype int8"),
        *("--dtype e4m3 --out-dtype fp16", "--dtype int8 --scales none", "--dtype int8 --scales sequence"),
    ]
    reports = [on_cpu(f"--cache-lengths 9,30 {each}") for each in options]
    assert all(report["passed"] for report in reports)
    assert len({report["output_hash"] for report in reports}) == len(options)


@pytest.mark.parametrize(
    ("options", "same"),
    [
        ("--cache-lengths 9 --batch 3", "--cache-lengths 9,9,9"),
        ("--seq 2 --seq-kv 11 --append", "--seq 2 --cache-lengths 9 --append"),
        ("--lengths 2,1 --kv-lengths 5,9 --page-size 2", "--lengths 2,1 --cache-lengths 5,9 --page-size 2"),
    ],
)
def test_two_spellings_of_one_cache(on_cpu, options, same):
    assert on_cpu(options)["output_hash"] == on_cpu(same)["output_hash"]


@pytest.mark.parametrize(
    ("options", "kv_bytes"),
    [
        ("--cache-lengths 9,30 --seq-kv 64", 39 * 2 * 32 * 2),
        ("--cache-lengths 9 --batch 3 --append --kv-dtype int8", 30 * 2 * 32),
        ("--cache-lengths 9 --latent --v-dim 8", 9 * 2 * 16 * 2),
    ],
)
def test_the_rate_counts_the_keys_and_values_in_use(on_cpu, options, kv_bytes):
    report = on_cpu(options)
    assert report["tb_per_s"] * report["time_us"] * 1e6 == pytest.approx(kv_bytes)


@given(st.integers(0, 30), st.integers(0, 30), st.integers(-1, 35), st.integers(-1, 35), st.integers(0, 2))
def test_keys_that_no_query_sees_are_not_counted(queries, keys, left, right, causal):
    call = Call(3, queries, keys, heads=2, dim=5, window=f"{left},{right}", causal=causal == 1, top_left=causal == 2)
    ahead = torch.arange(keys) - torch.arange(queries)[:, None] - (0 if causal == 2 else keys - queries)
    seen = ((ahead >= -left) | (left < 0)) & (ahead <= 0 if causal else (ahead <= right) | (right < 0))
    assert call.kv_bytes == 3 * 2 * (5 + 5) * 2 * seen.any(0).sum()


def test_the_text_says_what_ran(tilery):
    options = "--cache-lengths 9,30 --page-size 4 --append --rotary halves --kv-dtype e4m3 --batch-invariant"
    text = tilery("attention", *SMALL, *options.split(), "--device", "cpu").out
    for words in (
        "batch of 2, 1 queries x 10 to 31 keys",
        "pages of 4, appended to, rotary (halves)",
        "TB/s of K and V",
    ):
        assert words in text
    assert "e4m3 K and V, batch-invariant" in text
    assert "TB/s" not in tilery("attention", *SMALL, "--seq", 200, "--device", "cpu").out


@pytest.mark.parametrize("command", ["attention --device cpu", "explain attention"])
@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--cache-lengths 4,-1", "numbers joined by commas"),
        ("--cache-lengths 4,5 --batch 3", "lists 2 sequences"),
        ("--cache-lengths 4,5 --lengths 1", "Give as many"),
        ("--cache-lengths 4 --lengths 1 --kv-lengths 4", "both count the keys"),
        ("--cache-lengths 4 --seq-kv 4 --append", "a sequence has 5 keys"),
        ("--cache-lengths 3000000000", "the limits are"),
        ("--cache-lengths 2000000000", "attention: "),
        (f"--page-size 4 --batch {2**62}", "the limits are"),
        ("--page-size 0", "--page-size"),
        ("--seq 4 --seq-kv 3 --append", "fewer keys than queries"),
        ("--cache-lengths 4 --rotary halves", "without `--append`"),
        ("--cache-lengths 4 --append --rotary thirds", "thirds"),
        ("--cache-lengths 4 --append --rotary halves --dtype e4m3", "rotary"),
        ("--seq 4 --scales head", "no tensor has 8 bits"),
        ("--seq 4 --kv-dtype int4", "`kv_dtype`"),
        ("--seq 4 --kv-dtype fp16", "fp16"),
        ("--seq 4 --dtype int8 --kv-dtype e4m3", "e4m3"),
        ("--seq 4 --out-dtype fp16", "fp16"),
        ("--seq 4 --latent --v-dim 256", "latent"),
    ],
)
def test_refusals(tilery, command, options, words):
    run = tilery(*command.split(), *options.split())
    assert (run.code, run.out) == (2, "")
    assert words in run.err


@pytest.mark.parametrize(
    ("options", "form", "packed_heads", "key_cuts", "words"),
    [
        ("--seq 4096", "plain", 1, "none", "only the serving form cuts"),
        ("--seq 1 --seq-kv 9000", "serving", 4, "fixed", "the same bits in any batch"),
        ("--cache-lengths 9000", "serving", 4, "stream_k", "cut by stream-K where"),
        ("--cache-lengths 100,9000 --batch-invariant", "serving", 4, "fixed", "only on their own lengths"),
        ("--lengths 1,1 --kv-lengths 100,9000", "serving", 4, "fixed", "without a cache"),
        ("--lengths 1,2000 --cache-lengths 9000,2000", "serving", 4, "fixed", "too many tiles for stream-K"),
        ("--cache-lengths 9000 --seq 17 --batch-invariant", "serving", 4, "none", "fixed cuts are only for"),
        ("--cache-lengths 100,50", "serving", 4, "none", "rows of 4 packed heads"),
    ],
)
def test_it_explains_the_form_and_the_cuts(tilery, explain, options, form, packed_heads, key_cuts, words):
    options = f"--heads 32 --kv-heads 8 {options}"
    found = explain(options)
    assert (found["form"], found["packed_heads"], found["key_cuts"]) == (form, packed_heads, key_cuts)
    assert (found["partial_bytes"] > 0) == ("merge" in found["launches"][-1]) == (key_cuts != "none")
    text = tilery("explain", "attention", *options.split()).out
    assert words in text
    assert (f"{found['partial_bytes']:,} bytes" in text.partition("candidate")[0]) == (key_cuts != "none")


def test_only_the_keys_in_use_are_work(explain):
    found = explain("--heads 8 --kv-heads 2 --cache-lengths 64,1000 --seq-kv 9000 --append")
    width = found["tile"][1]
    assert (found["tiles"], found["computed_blocks"]) == (4, 2 * (-(-65 // width) - (-1001 // width)))
    assert "append" in found["launches"][0]


def test_an_empty_result_launches_nothing(explain):
    found = explain("--cache-lengths 5 --seq 0")
    assert (found["form"], found["launches"], found["partial_bytes"]) == (None, [], 0)


@pytest.mark.parametrize(
    ("dims", "flags", "options"),
    [
        ("128,128", "", ""),
        ("64,64", "--a fp16 --fast-accumulate", "--dtype fp16 --fast-accumulate"),
        ("72,72", "--a e4m3 --out e4m3 --batch-invariant", "--dtype e4m3 --out-dtype e4m3 --batch-invariant"),
        ("100,100", "--b int8 --paged --fast-accumulate", "--kv-dtype int8 --page-size 48 --fast-accumulate"),
        ("576,512", "--latent", "--latent"),
        ("576,512", "--latent --paged", "--latent --page-size 64"),
    ],
)
def test_calls_of_any_sizes_launch_only_what_is_precompiled(tilery, explain, asked, file_of, dims, flags, options):
    shapes = file_of(f"batch,heads_q,heads_kv,seq_q,seq_kv,dim_qk,dim_v\n1,1,1,1,1,{dims}\n")
    assert tilery("precompile", shapes, *flags.split()).code == 0
    pick = random.Random(0).choice
    launched = set()
    for _ in range(30):
        queries, keys = pick([1, 2, 20, 64, 700]), pick([1, 300, 9000])
        sizes = [
            f"--batch 3 --seq {queries} --seq-kv {keys}",
            f"--lengths {queries},5 --kv-lengths {keys},9",
            f"--seq {queries} --cache-lengths {keys},0 --append",
        ]
        heads = "--heads {} --kv-heads 2 --dim {} --v-dim {}".format(pick([2, 6, 16, 256]), *dims.split(","))
        launched.update(explain(f"{pick(sizes)} {heads} {options}")["launches"])
    assert launched <= set(asked)
    assert "tilery_append_tokens" in asked
    assert any("merge_pair" in name for name in asked) == ("--out" not in flags)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--paged", "`--paged` is given without shapes of attention"),
        ("--all --latent", "`--latent` is given without shapes of attention"),
        ("8 8 8 --paged", "`--paged` is given without shapes of attention"),
        ("attention --b fp8_row", "`kv_dtype`"),
        ("attention --zeros", "`--fast-accumulate` and `--kernel`"),
    ],
)
def test_precompile_refuses_what_does_not_apply(tilery, asked, words, message):
    run = tilery("precompile", *words.split())
    assert (run.code, asked) == (2, [])
    assert message in run.err
