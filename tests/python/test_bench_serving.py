"""bench/serving.py and bench/attention_error.py, at small sizes on the CPU."""

import importlib
from functools import partial
from pathlib import Path

import pytest
import torch

import tilery as ty
from tilery._bench import attention


@pytest.fixture
def script(monkeypatch):
    """Imports one, whose tensors are then on the CPU."""
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "bench")
    make_set = partial(attention.make_set, device="cpu")

    def load(name):
        module = importlib.import_module(name)
        monkeypatch.setattr(module, "make_set", make_set)
        return module

    return load


@pytest.fixture
def serving(script, monkeypatch):
    """Each contender is checked, and takes 1 us."""
    module = script("serving")

    def race(contenders):
        return {
            name: 1.0 if each.is_right is None or each.is_right(each.calls[-1]) else None
            for name, each in contenders.items()
        }

    small = {
        "decode": partial(module.decode, 3, 5, 256),
        "lengths": partial(module.lengths, [module.shape_of(2, 3, 40)]),
        "latent": partial(module.latent, 2, 64, [2]),
        "prefill": partial(module.prefill, 1, 32, 20),
        "merge": partial(module.merge, 8),
        "fast_accumulate": partial(module.fast_accumulate, 1, 20, 256),
    }
    assert list(small) == list(module.SECTIONS)
    monkeypatch.setattr(module, "SECTIONS", small)
    monkeypatch.setattr(module, "race", race)
    monkeypatch.setattr(module, "set_count", lambda size: 2)
    monkeypatch.setattr(module, "make_sets", lambda shape, element_bytes: [module.make_set(shape) for _ in range(2)])
    return module


def test_every_section_runs_and_counts_the_bytes_in_use(serving, capsys):
    assert serving.main([]) == 0
    printed = capsys.readouterr().out
    keys = sum(serving.request_lengths(3, 5, 256))
    for element_bytes in (2, 1):
        assert f"  pages of 16: 1.0 us, {keys * 8 * 2 * 128 * element_bytes / 1e6:.4g} TB/s" in printed
    assert f"  pages of 64: 1.0 us, {2 * 64 * 576 * 2 / 1e6:.4g} TB/s" in printed
    assert f"  no cache: 1.0 us, {32 * (20 * 12 + 20 * 20 / 2) * 4 * 128 / 1e6:.4g} TFLOP/s" in printed


@pytest.mark.parametrize(
    ("keyword", "spoil", "lines"),
    [
        ("cache_seqlens", lambda lengths: lengths - 1, "pages of 1"),
        ("v_scale", lambda scale: scale * 1.1, "contiguous"),
        ("rotary_sin", torch.neg, "appending with rotary"),
    ],
)
def test_a_wrong_result_has_no_time(serving, monkeypatch, capsys, keyword, spoil, lines):
    right = ty.attention

    def wrong(**given):
        return right(**{name: spoil(value) if name == keyword else value for name, value in given.items()})

    monkeypatch.setattr(ty, "attention", wrong)
    assert serving.main(["decode"]) == 1
    assert f"{lines}: WRONG RESULT" in capsys.readouterr().out


def test_a_wrong_merge_has_no_time(serving, monkeypatch):
    right = ty.merge_attention
    monkeypatch.setattr(ty, "merge_attention", lambda a, lse_a, b, lse_b, out: right(a, lse_b, b, lse_a, out=out))
    assert serving.main(["merge"]) == 1


def test_a_query_outside_the_sample_must_be_written(serving):
    (requests, _) = serving.full_requests(serving.shape_of(1, 100, 4, 1, 1, 16))
    ours = serving.ours([requests], serving.plain)
    assert not ours.is_right(lambda: ours.calls[0]()[0, 1].fill_(float("nan")))


@pytest.mark.parametrize("long_tailed", [False, True])
def test_the_lengths_are_seeded_and_reach_both_ends(serving, long_tailed):
    lengths = serving.request_lengths(64, 100, 32000, long_tailed)
    assert (len(lengths), min(lengths), max(lengths)) == (64, 100, 32000)
    assert lengths == serving.request_lengths(64, 100, 32000, long_tailed)
    assert sum(lengths) * 8 * 2 * 128 > 200e6


def test_an_unknown_section_is_refused_before_any_runs(serving, capsys):
    with pytest.raises(SystemExit, match="2"):
        serving.main(["merge", "encode"])
    printed = capsys.readouterr()
    assert (printed.out, "no section encode" in printed.err) == ("", True)


def test_the_table_tells_the_error_of_the_inputs_from_that_of_the_kernel(script, monkeypatch, capsys):
    module = script("attention_error")
    monkeypatch.setattr(module, "QUERIES", 8)
    module.main(["100"])
    header, _, *rows = (line.strip("| ").split(" | ") for line in capsys.readouterr().out.splitlines() if "|" in line)
    assert header[3:5] == ["normal, whole", "normal, own"]
    percent = {tuple(row[:3]): [float(cell.partition("%")[0]) for cell in row[3:]] for row in rows}
    assert list(percent) == module.FORMS
    assert all(0.1 < own < 0.2 for (*_, out), (_, own, *_) in percent.items() if out == "bf16")  # Its last rounding.
    assert 2 < percent["e4m3", "e4m3", "e4m3"][1] < 3
    whole = [percent[name, name, "bf16"][0] for name in ("bf16", "int8", "e4m3", "e5m2")]
    assert whole == sorted(whole)
    assert percent["int8", "int8", "bf16"][2] > 2 * whole[1]  # Outliers widen its steps.
