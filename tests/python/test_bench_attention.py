"""`tilery bench attention` and bench/attention_forms.py: files, peers and checks, and on a GPU a race."""

import importlib
import re
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from torch.nn.attention import SDPBackend

from support import read_csv
from tilery import InvalidArgument, _core, emulate
from tilery._bench import attention, contest
from tilery._bench.shapes import AttentionShape, read_shapes, shapes_path

HEADER = "batch,heads_q,heads_kv,seq_q,seq_kv,dim_qk,dim_v,causal\n"
SMALL = AttentionShape("2x4x2x20x30x16x8", "all", m=20, n=30, k=16, batch=2, heads=4, kv_heads=2, v_dim=8, causal=True)


@pytest.fixture
def on_the_cpu(monkeypatch):
    """Each contender is called once, and takes 10 us."""
    make_set = attention.make_set

    def race(contenders):
        for contender in contenders.values():
            contender.calls[0]()
        return dict.fromkeys(contenders, 10.0)

    monkeypatch.setattr(attention, "require_room", lambda size: None)
    monkeypatch.setattr(attention, "set_count", lambda size: 1)
    monkeypatch.setattr(attention, "make_set", lambda shape, dtype: make_set(shape, "cpu", dtype))
    monkeypatch.setattr(contest, "race", race)
    return race


@pytest.fixture
def forms(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "bench")
    return importlib.import_module("attention_forms")


@pytest.mark.parametrize(("cell", "causal"), [("1", True), ("TRUE", True), ("1,0", True), ("no", False), ("", False)])
def test_a_file(file_of, cell, causal):
    text = f"\ufeffMy model\r\n{HEADER.upper().replace(',', ';')}2;4;2;20;30;16;8;{cell}\r\n;;\r\n"
    assert read_shapes(file_of(text)) == [replace(SMALL, causal=causal)]


@pytest.mark.parametrize(
    ("text", "message"),
    [(f"{HEADER}1,1,1,8,8,8,8,2\n", 'line 2: `causal` is "2"'), ("batch,seq_q\n1,8\n", "causal` for attention")],
)
def test_bad_files(file_of, text, message):
    with pytest.raises(InvalidArgument, match=message):
        read_shapes(file_of(text))


@pytest.mark.parametrize(
    ("m", "n", "causal", "scores"),
    [(20, 30, False, 600), (20, 20, True, 200), (20, 30, True, 200), (30, 20, True, 400)],
)
def test_flops(m, n, causal, scores):
    assert replace(SMALL, m=m, n=n, causal=causal).flops == 2 * 2 * 4 * scores * (16 + 8)


@pytest.mark.usefixtures("made_up_times")
def test_the_table_the_csv_and_the_plot(tilery, tmp_path):
    run = tilery("bench", "attention", "--csv", tmp_path / "out.csv", "--plot", tmp_path / "out.svg")
    assert run.code == 0
    assert "cuDNN us" in run.out
    assert {(row["cudnn_us"], row["ratio"]) for row in read_csv(tmp_path / "out.csv")} == {("12.00", "1.200")}
    suite = read_shapes(shapes_path("attention"))
    assert read_shapes(tmp_path / "out.csv") == suite + 2 * [shape for shape in suite if shape.group == "prefill"]
    assert "variant fp8: e4m3 q, k and v -> bf16" in run.out
    assert "vae_d512" in (tmp_path / "out.svg").read_text()


@pytest.mark.usefixtures("made_up_times")
def test_rows_that_wait_for_memory_have_its_rate(tilery, file_of, tmp_path):
    shapes = file_of(f"{HEADER}10,32,8,1,1000,128,64,0\n1,8,8,1024,1024,64,64,1")
    run = tilery("bench", shapes, "--variant", "bf16", "--variant", "int8", "--csv", tmp_path / "out.csv")
    assert [row["tb_per_s"] for row in read_csv(tmp_path / "out.csv")] == ["3.07", "", "1.54", ""]
    assert re.search(r"TB/s.* 3\.07 ", run.out, re.DOTALL)
    assert "TB/s" not in tilery("bench", "attention", "--class", "prefill").out


@pytest.mark.usefixtures("made_up_times")
@pytest.mark.parametrize(("options", "variants"), [("", {"bf16"}), ("--variant fp8", {"fp8"})])
def test_other_classes_run_in_8_bits_only_if_asked(tilery, tmp_path, options, variants):
    assert tilery("bench", "attention", "--class", "decode", *options.split(), "--csv", tmp_path / "out.csv").code == 0
    assert {row["variant"] for row in read_csv(tmp_path / "out.csv")} == variants


@pytest.mark.usefixtures("made_up_times")
@pytest.mark.parametrize(
    ("row", "options", "message"),
    [
        ("1,4,3,8,8,8,8,0", "", "must be a multiple of the 3"),
        ("1,1,1,8,8,8,520,0", "", "1x1x1x8x8x8x520: attention: `v`"),
        ("1,1,1,8,8,8,8,0", "--stages 3", "`--stages` is given, but attention takes only `--kernel` and `--sm-limit`"),
        ("1,1,1,8,8,8,8,0", "--kernel sm90_single", "sm90_attention"),
        ("1,1,1,8,8,8,8,0", "--variant bf16_portable --kernel sm90_attention", "has its own, portable"),
        ("1,1,1,8,8,8,8,0", "--variant row", "the variants are: bf16, fp8, int8, bf16_portable."),
        ("1,1,1,8,8,8,8,0", "--plot out.gif", "must end in"),
    ],
)
def test_refusals_come_before_the_first_race(tilery, file_of, row, options, message):
    run = tilery("bench", file_of(HEADER + row), *options.split())
    assert (run.code, run.out) == (2, "")
    assert message in run.err


@pytest.mark.parametrize("code_type", ["bf16", "e4m3", "int8"])
def test_our_result_is_judged_by_what_its_replay_writes(code_type):
    tensors, scales = attention.quantized(attention.make_set(SMALL, "cpu"), code_type)
    ours = attention.our_contender([(tensors, scales)], SMALL.alignment, {})
    assert ours.is_right(ours.calls[0])
    right = tensors.out.clone()
    assert not ours.is_right(lambda: None)
    assert not ours.is_right(lambda: tensors.out.copy_(right)[1, -1, 3, 7].add_(0.1))


@pytest.mark.parametrize(("code_type", "largest", "step"), [("e4m3", 448, 32), ("e5m2", 57344, 8192), ("int8", 127, 1)])
def test_each_head_is_quantized_to_the_whole_range(code_type, largest, step):
    values = attention.make_set(SMALL, "cpu")
    codes, scales = attention.quantized(values, code_type, "k")
    assert (list(scales), codes.q.dtype) == (["k_scale"], torch.bfloat16)
    assert codes.k.float().abs().amax((0, 1, 3)).tolist() == [largest] * SMALL.kv_heads
    assert (codes.k.float() - values.k / scales["k_scale"][:, None]).abs().max() <= step / 2


def test_8_bit_sets_exceed_the_working_set_too(monkeypatch):
    monkeypatch.setattr(attention, "require_room", lambda size: None)
    monkeypatch.setattr(attention, "make_set", lambda shape, dtype: None)
    shape = replace(SMALL, n=100_000)
    assert len(attention.make_sets(shape, element_bytes=1)) * shape.batch * shape.n * 2 * (16 + 8) > 200e6


def test_the_peer_computes_the_same_with_more_keys_than_queries(monkeypatch):
    monkeypatch.setitem(attention.PEER_BACKENDS, "cudnn", SDPBackend.MATH)
    q, k, v, _ = tensors = attention.make_set(SMALL, "cpu")
    out = attention.peer_contender([tensors], is_causal=True).calls[0]().transpose(1, 2)
    assert _core.count_wrong_attention(q, k, v, out, None, causal=SMALL.alignment) == 0
    assert _core.count_wrong_attention(q, k, v, out, None, causal="bottom_right") > 0


@pytest.mark.usefixtures("on_the_cpu")
def test_a_row_that_the_peer_refuses_keeps_our_rate():
    with emulate("sm_90a"):
        result = attention.measure(SMALL, {}, "fp8")
    assert re.match("sm90_attention.*e4m3", result.kernel)
    assert result.peer_refusal
    assert (result.ratio, result.tflops) == (None, SMALL.flops / 10 / 1e6)


@pytest.mark.usefixtures("on_the_cpu")
@pytest.mark.parametrize(("v_dim", "ratio"), [(16, 1), (8, None)], ids=["taken", "refused"])
def test_the_portable_kernel_races_flash_attention_2(v_dim, ratio):
    with emulate("sm_90a"):
        result = attention.measure(replace(SMALL, n=SMALL.m, v_dim=v_dim), {}, "bf16_portable")
    assert result.kernel.startswith("portable_attention")
    assert (result.ratio, "flash2" in result.times_us) == (ratio, not result.peer_refusal)


@pytest.mark.usefixtures("made_up_times")
def test_the_portable_variant_names_its_peer(tilery, tmp_path):
    run = tilery("bench", "attention", "--class", "prefill", "--variant", "bf16_portable", "--csv", tmp_path / "a.csv")
    assert re.search("q, k and v -> bf16, kernel portable.*FlashAttention-2 us", run.out, re.DOTALL)
    assert {(row["flash2_us"], row["ratio"]) for row in read_csv(tmp_path / "a.csv")} == {("12.00", "1.200")}


def test_a_dense_twin_has_the_same_work(forms):
    for lengths in forms.length_mixes().values():
        batch, seq = forms.dense_twin(lengths)
        assert batch * seq**2 == pytest.approx(sum(length**2 for length in lengths), rel=0.002)
        assert batch * seq == pytest.approx(sum(lengths), rel=0.04)


def test_fast_accumulate_is_raced_where_it_has_an_effect(forms, tilery):
    command = "explain", "attention", "--dtype", "fp16", "--fast-accumulate", "--seq", forms.FP16_SUM_KEYS, "--json"
    assert "fp16 sums" in tilery(*command).out


def test_every_form_can_be_called(forms, on_the_cpu, monkeypatch, capsys):
    monkeypatch.setitem(attention.PEER_BACKENDS, "cudnn", SDPBackend.MATH)
    monkeypatch.setattr(forms, "race", on_the_cpu)
    monkeypatch.setattr("reporting.race", on_the_cpu)
    forms.race_options(1, 8, 128)
    forms.race_fast_accumulate(1, 8)
    forms.race_packed("two", [9, 9], 128, causal=True)
    printed = capsys.readouterr().out
    assert printed.count("cuDNN") == 8
    assert "2 x 9 dense" in printed
    assert "ratio 1.000" in printed
    q, k, v, _ = attention.make_set(forms.self_attention(1, 64, 16, width=32), dtype=torch.bfloat16)
    assert all(0.1 < ratio < 1 for ratio in forms.error_ratios(q, k, v))


@pytest.mark.gpu
@pytest.mark.parametrize("variant", ["bf16", "fp8", "int8", "bf16_portable"])
def test_a_real_race(tilery, file_of, tmp_path, variant):
    shapes = file_of(f"{HEADER}2,8,2,1000,1000,128,128,1")
    assert tilery("bench", shapes, "--variant", variant, "--csv", tmp_path / "out.csv").code == 0
    assert float(read_csv(tmp_path / "out.csv")[0]["ratio"]) > 0
