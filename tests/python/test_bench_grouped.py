"""`tilery bench grouped` and `moe`: their files, operands, peers and checks, and on a GPU their races."""

import pytest
import torch

from support import read_csv
from tilery import InvalidArgument, emulate
from tilery._bench import grouped, moe
from tilery._bench.operands import make_set
from tilery._bench.shapes import GroupedShape, MoeShape, Shape, read_shapes, shapes_path
from tilery._bench.variants import SUITE_VARIANTS

SMALL = GroupedShape("small", "all", m=40, n=160, k=320, groups=6, zipf=3)
LAYER = MoeShape("layer", "all", m=9, n=64, k=128, experts=5, top_k=2)


def test_the_ends_are_the_rounded_shares():
    for shape in read_shapes(shapes_path("grouped")):
        share = torch.arange(1, shape.groups + 1, dtype=torch.float64) ** -shape.zipf
        assert torch.equal(grouped.make_offsets(shape, "cpu"), (share.cumsum(0) / share.sum() * shape.m).round().int())


@pytest.mark.parametrize(
    ("text", "shape"),
    [
        (
            "\ufeffMy model\nK;N;Rows;Groups;ZIPF\n64;32;100,00;4;1,5\n;;;;\n",
            GroupedShape("4x100x32x64", "all", 100, 32, 64, 4, 1.5),
        ),
        ("name\tgroups\trows\tn\tk\nx\t4\t100\t32\t64\n", GroupedShape("x", "all", 100, 32, 64, 4)),
        ("name,groups,rows,m,n,k\nx,4,100,8,32,64\n", Shape("x", "all", 8, 32, 64)),
        ("name,tokens,experts,top_k,hidden,width\nlayer,9,5,2,128,64\n", LAYER),
    ],
)
def test_the_header_tells_the_kind_of_a_file(file_of, text, shape):
    assert read_shapes(file_of(text)) == [shape]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("groups,rows,n,k,zipf\n4,8,8,8,-1\n", 'line 2: `zipf` is "-1"'),
        ("groups,rows,n,k,zipf\n4,8,8,8,nan\n", 'line 2: `zipf` is "nan"'),
        ("groups,rows,n,k,zipf,zipf\n4,8,8,8,1,1\n", "`zipf` twice"),
        ("groups,rows,n,k\n0,8,8,8\n", 'line 2: `groups` is "0"'),
        ("groups,rows,n,k\n9999999,8,8,8\n", "line 2: `groups` is 9999999, but must be at most"),
        ("groups,rows,n,k\n4,9999999999,8,8\n", "line 2: `rows` is 9999999999, but must be at most"),
        ("groups,n,k\n4,8,8\n", "line 1 has no column `rows`"),
        ("tokens,experts,top_k,hidden,width\n9,5,6,128,64\n", "line 2: `top_k` is 6, but must be at most 5"),
    ],
)
def test_bad_files(file_of, text, message):
    with pytest.raises(InvalidArgument, match=message):
        read_shapes(file_of(text))


@pytest.mark.usefixtures("made_up_times")
@pytest.mark.parametrize(("suite", "peer", "rows"), [("grouped", "grouped_mm", 20), ("moe", "torch", 3)])
def test_tables_and_csv(tilery, tmp_path, suite, peer, rows):
    run = tilery("bench", suite, "--csv", tmp_path / "out.csv")
    assert run.code == 0
    assert sum(line.split()[:1] == ["decode"] for line in run.out.splitlines()) == len(SUITE_VARIANTS[suite])
    assert [(row["variant"], row[f"{peer}_us"], row["ratio"]) for row in read_csv(tmp_path / "out.csv")] == [
        (variant, "12.00", "1.200") for variant in SUITE_VARIANTS[suite] for _ in range(rows)
    ]
    assert read_shapes(tmp_path / "out.csv")[:rows] == read_shapes(shapes_path(suite))


@pytest.mark.usefixtures("made_up_times")
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("bench", "grouped", "--variant", "int8"), "the variants are: bf16, block128, mxfp4."),
        (("bench", "moe", "--variant", "mxfp4"), "the variants are: bf16."),
        (("bench", "moe", "--stages", 4), "`--stages` is given, but a layer of experts takes only"),
        (("tune", "grouped", "--output", "never.tuning"), "takes only plain GEMMs"),
    ],
)
def test_refusals(tilery, arguments, message):
    run = tilery(*arguments)
    assert (run.code, run.out) == (2, "")
    assert message in run.err


@pytest.mark.parametrize("variant", SUITE_VARIANTS["grouped"])
def test_every_variant_is_judged_by_what_its_replay_writes(variant):
    assert SMALL.sizes == [34, 4, 1, 1, 0, 0]
    operands = make_set(SMALL.m, SMALL.n, SMALL.k, variant, "cpu", (SMALL.groups,))
    ours = grouped.our_contender([operands], grouped.make_offsets(SMALL, "cpu"), {})
    with emulate("sm_90a"):
        assert ours.is_right(ours.calls[0])
    right = operands.d.clone()
    assert not ours.is_right(lambda: None)
    assert not ours.is_right(lambda: operands.d.copy_(right)[17, 77].fill_(float("nan")))
    for corner in [(0, 0), (33, -1), (34, 0), (39, -1)]:
        assert not ours.is_right(lambda corner=corner: operands.d.copy_(right)[corner].add_(16))


def test_the_peer_computes_the_same_product():
    operands = make_set(SMALL.m, SMALL.n, SMALL.k, "bf16", "cpu", (SMALL.groups,))
    offsets = grouped.make_offsets(SMALL, "cpu")
    assert operands.b.mT.is_contiguous()
    operands.d.copy_(grouped.peer_contender([operands], offsets).calls[0]())
    assert grouped.count_wrong_in_sample(operands, offsets, {}) == 0


def test_the_layer_is_judged_by_what_its_replay_writes():
    ours = moe.our_contender([moe.make_layer(LAYER, "cpu")], {})
    with emulate("sm_90a"):
        assert ours.is_right(ours.calls[0])
    assert not ours.is_right(lambda: None)
    assert not ours.is_right(lambda: ours.calls[0]()[5, 7].add_(0.1))


@pytest.mark.parametrize(("tokens", "copies"), [(1, 1), (200, 8)])
def test_sets_that_read_few_experts_share_their_weights(tokens, copies, monkeypatch):
    monkeypatch.setattr(moe, "set_count_for_groups", lambda _: 8)
    layers = moe.make_layers(MoeShape("", "", m=tokens, n=8, k=8, experts=16, top_k=2), "cpu")
    assert len({layer.w_up.data_ptr() for layer in layers}) == copies
    assert len({str(layer.expert_ids.tolist()) for layer in layers}) > 4


def test_the_peer_computes_the_same_layer():
    layer = moe.make_layer(LAYER, "cpu")
    expected = moe.our_contender([layer], {}).calls[0]()
    torch.testing.assert_close(moe.torch_layer(*layer), expected, rtol=0.02, atol=0.02)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("text", "variant"),
    [
        *(("groups,rows,n,k,zipf\n16,300,1024,1024,2\n", variant) for variant in SUITE_VARIANTS["grouped"]),
        ("tokens,experts,top_k,hidden,width\n100,16,4,1024,512\n", "bf16"),
    ],
)
def test_a_real_race(tilery, file_of, tmp_path, text, variant):
    assert tilery("bench", file_of(text), "--variant", variant, "--csv", tmp_path / "out.csv").code == 0
    assert float(read_csv(tmp_path / "out.csv")[0]["ratio"]) > 0
