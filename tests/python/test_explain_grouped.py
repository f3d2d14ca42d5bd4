import json

import pytest

from tilery._cli.options import _CHOICES


@pytest.fixture
def explain(tilery):
    def run(arguments):
        result = tilery("explain", "grouped", *arguments.split(), "--arch", "sm_90a", "--json")
        assert result.code == 0, result.err
        return json.loads(result.out)

    return run


def test_entries_padding_and_balance(explain):
    found = explain("400 128 128 --sizes 128,0,192 --tile 128x128 --cluster 1x1 --sm-limit 2")
    assert [(group["size"], group["blocks"]) for group in found["groups"]] == [(128, 1), (0, 0), (192, 2)]
    assert (found["typical_size"], found["entries"], found["workers"], found["steps"]) == (134, 3, 2, 4)
    assert (found["padding_share"], found["busy_share"]) == pytest.approx((1 / 6, 3 / 4))


def test_k_is_cut_only_for_few_tiles_and_only_if_it_may_be(explain):
    def parts(arguments):
        return [group["parts"] for group in explain(arguments)["groups"]]

    assert min(parts("16 256 8192 --groups 2")) > 1
    assert parts("16 256 8192 --groups 2 --batch-invariant") == parts("8192 8192 8192 --groups 2") == [1, 1]


def test_large_groups_are_heavy(explain):
    assert [group["heavy"] for group in explain("5000 4096 512 --sizes 4000,8,0")["groups"]] == [True, False, False]


@pytest.mark.parametrize("form", ["--b mxfp4", "--split k"])
def test_forms_with_one_class_name_no_cause(tilery, form):
    run = tilery("explain", "grouped", 4096, 4096, 4096, "--sizes", "3,0,4000", *form.split())
    assert run.code == 0
    assert "bound by" not in run.out


def test_the_typical_size_picks_the_tile(explain):
    assert (
        explain("8192 1024 512 --groups 8 --typical-size 2")["kernel"] != explain("8192 1024 512 --groups 8")["kernel"]
    )


@pytest.mark.parametrize("split", ["rows", "k", "columns", "masked"])
def test_the_kernel_is_the_one_that_runs_and_the_choices_reproduce_it(explain, tilery, split):
    arguments = f"136 72 520 --sizes 8,0,40 --split {split}"
    found = explain(f"{arguments} --tile 128x128")
    ran = tilery("grouped", *arguments.split(), "--tile", "128x128", "--device", "emu:sm_90a", "--sms", 132, "--json")
    assert json.loads(ran.out)["kernel"] == found["kernel"]

    def flag(name, value):
        assert name in _CHOICES
        name = name.replace("_", "-")
        if isinstance(value, bool):
            return f"--{name}" if value else f"--no-{name}"
        return f"--{name} {'x'.join(map(str, value)) if isinstance(value, list) else value}"

    assert explain(" ".join([arguments, *(flag(*choice) for choice in found["choices"].items())])) == found


@pytest.mark.parametrize(
    ("arguments", "shown"),
    [
        ("16 256 8192 --groups 2", ["8, an even share", "as tiles are few: group 0 in", "2, bound by memory: 0, 1"]),
        ("512 2048 768 --groups 128 --skew 1 --typical-size 3", ["3, as given", "more"]),
        ("512 512 512 --groups 4 --split k --a fp8_row", ["plays no part"]),
        ("0 64 64 --groups 2", ["0 entries"]),
        ("64 0 0 --groups 2", ["0 entries"]),
    ],
)
def test_the_text(tilery, arguments, shown):
    run = tilery("explain", "grouped", *arguments.split())
    assert run.code == 0, run.err
    assert [text for text in shown if text not in run.out] == []


@pytest.mark.parametrize(
    ("arguments", "shown"),
    [
        ("16 256 8192 --groups 2", "part of a tile"),
        ("65536 8192 512 --groups 64 --skew 1", "only the first"),
        ("0 64 64 --groups 2", "no work"),
    ],
)
def test_the_plot(tilery, tmp_path, arguments, shown):
    pytest.importorskip("matplotlib")
    assert tilery("explain", "grouped", *arguments.split(), "--plot", tmp_path / "plan.svg").code == 0
    assert shown in (tmp_path / "plan.svg").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("8 8 8", "There are no groups"),
        ("8 8 8 --groups 2 --a fp64", "only in a list"),
        ("8 8 8 --groups 2 --splits 2", "grouped_gemm: `splits` is set"),
        ("8 128 8 --groups 2 --out fp8", "cannot be quantized"),
        ("8 8 64 --groups 2 --split columns --b mxfp4", "decodes only a weight that each group has whole"),
        ("1000000 1000000 64 --groups 2", "follows at most"),
        ("8 8 8 --groups 2 --plot plan.csv", ".png"),
    ],
)
def test_refusals(tilery, arguments, message):
    run = tilery("explain", "grouped", *arguments.split())
    assert (run.code, run.out) == (2, "")
    assert message in run.err
