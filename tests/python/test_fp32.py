"""fp32 inputs at each precision. Most results have one shape, so that few kernels are compiled."""

import json
import math

import pytest
import torch

import tilery as ty
from support import assert_same, integers, product

SPLIT = ["bf16x6", "bf16x8", "bf16x9"]
PRECISIONS = ["tf32", *SPLIT, "fp32"]
EXACT = [None, "bf16x8", "bf16x9", "fp32"]  # For a product by a power of two, however small the other factor.
M, N = 56, 48
UNIT = 2.0**-24


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def normal(*shape):
    return torch.randn(shape)


def wide_ranging(*shape):
    return torch.randn(shape) * 2.0 ** torch.randint(-30, 31, shape)


def positive(*shape):
    return torch.rand(shape)


def small_integers(*shape, device="cpu"):
    return integers(*shape, device=device, dtype=torch.float32)


def gemm_on(device, a, b, **keywords):
    return ty.gemm(a.to(device), b.to(device), **keywords).cpu()


def errors(got, a, b):
    """In roundings of the sum of the products' magnitudes."""
    return (got - product(a, b, torch.float64)).abs() / product(a.abs(), b.abs(), torch.float64) / UNIT


def rms(values):
    return values.square().mean().sqrt()


def fused_multiply_adds(a, b):
    total = torch.zeros(len(a), b.shape[1])
    for column, row in zip(a.double().T, b.double(), strict=True):
        total = (total + column.outer(row)).float()
    return total


@pytest.mark.parametrize("data", [normal, wide_ranging])
@pytest.mark.parametrize("precision", PRECISIONS)
def test_each_precision_against_float64(device, target, precision, data):
    a, b = data(M, 200), data(N, 200).T
    got = gemm_on(device, a, b, precision=precision)
    assert got.dtype == torch.float32
    least, most = (0, 1) if target == "cpu" else (2**8, 2**14) if precision == "tf32" else (0, 16)
    assert least < errors(got, a, b).max() < most


@pytest.mark.parametrize("data", [normal, wide_ranging, positive])
@pytest.mark.parametrize("k", [64, 512, 1024])
@pytest.mark.parametrize("choices", [{}, {"batch_invariant": True}], ids=str)
def test_the_default_is_no_worse_than_fp32(device, choices, k, data):
    a, b = data(M, k), data(N, k).T
    ours = errors(gemm_on(device, a, b, **choices), a, b)
    assert rms(ours) <= 1.1 * rms(errors(fused_multiply_adds(a, b), a, b))  # The CUDA cores may add in another order.


@pytest.mark.parametrize("interval", [16, 32])
def test_the_interval_changes_only_the_last_bits(device, target, interval):
    a, b = normal(M, 200), normal(N, 200).T
    got = gemm_on(device, a, b, precision="bf16x8", promotion_interval=interval)
    assert errors(got, a, b).max() < 16
    assert torch.equal(got, gemm_on(device, a, b, precision="bf16x8")) == (target == "cpu")


@pytest.mark.parametrize("precision", EXACT)
def test_every_exponent_keeps_all_its_bits(device, precision):
    exponents = (torch.arange(M * N) % 277 - 149).reshape(M, N)
    a = torch.ldexp(1 + torch.rand(M, N).double(), exponents).float() * (2 * torch.randint(2, (M, N)) - 1)
    a[0, :2] = torch.tensor([1, -1]) * torch.finfo(torch.float32).max  # Rounded to bf16, it would be infinite.
    assert_same(gemm_on(device, a, torch.eye(N), precision=precision), a)
    assert_same(gemm_on(device, torch.eye(M), a, precision=precision), a)


@pytest.mark.parametrize("precision", EXACT)
@pytest.mark.parametrize("exponents", [(-135, 120), (120, -135), (-50, -50), (60, 58)], ids=str)
def test_factors_from_the_ends_of_the_range(device, precision, exponents):
    a, b = ((normal(rows, 64).double() * 2.0**power).float() for rows, power in zip((M, N), exponents, strict=True))
    assert errors(gemm_on(device, a, b.T, precision=precision), a, b.T).max() < 16


@pytest.mark.parametrize("precision", [None, *PRECISIONS])
def test_infinities_and_nan_stay_as_they_are(device, precision):
    a, b = small_integers(M, 136), small_integers(N, 136).T
    a[1, 3] = a[2, 70] = a[3, 0] = b[9, 5] = math.inf
    a[2, 135] = a[4, 9] = b[100, 6] = -math.inf
    a[5, 64] = b[1, 7] = math.nan
    a.view(torch.int32)[6, 8] = 0x7F800001  # A NaN whose high half alone is infinity.
    expected = (a[:, :, None] * b).sum(1)
    assert all(kind(expected).any() for kind in (torch.isposinf, torch.isneginf, torch.isnan, torch.isfinite))
    assert_same(gemm_on(device, a, b, precision=precision), expected)


LAYOUTS = {
    "rows": lambda x: x,
    "columns": lambda x: x.T.contiguous().T,
    "unaligned": lambda x: torch.nn.functional.pad(x, (1, 2), value=math.nan)[:, 1:-2],
    "no dense axis": lambda x: torch.stack([x, x * math.nan], -1)[..., 0],
}


@pytest.mark.parametrize("b_layout", LAYOUTS)
@pytest.mark.parametrize("a_layout", LAYOUTS)
@pytest.mark.parametrize("precision", ["tf32", "bf16x8", "fp32"])
def test_layouts(device, precision, a_layout, b_layout):
    a, b = small_integers(M, 72, device=device), small_integers(72, N, device=device)
    assert_same(ty.gemm(LAYOUTS[a_layout](a), LAYOUTS[b_layout](b), precision=precision), product(a, b))


@pytest.mark.parametrize(
    ("a_shape", "b_shape"),
    [((3, M, 70), (3, 70, N)), ((2, 1, M, 8), (3, 8, N)), ((M, 70), (2, 70, N)), ((M, 0), (0, N)), ((0, 8), (8, N))],
    ids=str,
)
@pytest.mark.parametrize("precision", ["tf32", "bf16x8", "fp32"])
def test_batches_and_empty_sizes(device, precision, a_shape, b_shape):
    a, b = small_integers(*a_shape, device=device), small_integers(*b_shape, device=device)
    assert_same(ty.gemm(a, b, precision=precision), product(a, b))


def test_the_epilogue_and_a_narrow_result(device):
    a, b, c, bias = (small_integers(*shape, device=device) for shape in [(M, 72), (72, N), (M, N), (N,)])
    got = ty.gemm(a, b, c=c, alpha=0.5, beta=-2, bias=bias, activation="relu", out_dtype="fp16", precision="bf16x8")
    assert_same(got, (0.5 * product(a, b) - 2 * c + bias).relu().half())


@pytest.mark.parametrize("precision", [None, "tf32", "fp32"])
def test_batch_invariant_rows_keep_their_bits(device, precision):
    a, b = normal(200, 520), normal(N, 520).T
    whole = gemm_on(device, a, b, precision=precision, batch_invariant=True)
    for rows in (slice(7, 8), slice(100, 100 + M)):
        assert_same(gemm_on(device, a[rows], b, precision=precision, batch_invariant=True), whole[rows])


@pytest.mark.gpu
@pytest.mark.parametrize("precision", [None, *PRECISIONS])
@pytest.mark.parametrize("schedule", [{}, {"schedule": "stream_k"}, {"splits": 3}], ids=str)
def test_many_tiles(precision, schedule):
    a, b = normal(1500, 1001).cuda(), normal(1001, 2100).cuda()
    got = ty.gemm(a, b, precision=precision, **schedule)
    assert errors(got, a, b).max() < (2**12 if precision == "tf32" else 16)


@pytest.mark.gpu
@pytest.mark.parametrize("precision", [None, *PRECISIONS])
def test_a_graph_follows_its_inputs(precision):
    a, b = small_integers(300, 264, device="cuda"), small_integers(264, 264, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = ty.gemm(ty.gemm(a, b, precision=precision).clamp(-8, 8), b, precision=precision)
    for _ in range(3):
        for each in (a, b):
            each.copy_(small_integers(*each.shape))
        graph.replay()
        assert_same(out, product(product(a, b).clamp(-8, 8), b))


@pytest.mark.parametrize(
    ("dtype", "keywords", "message"),
    [
        (torch.float32, {"precision": "bf16x3"}, "must be tf32, bf16x6, bf16x8, bf16x9 or fp32"),
        (torch.float32, {"precision": torch.float32}, "`precision` is"),
        (torch.float32, {"promotion_interval": 48}, "is 48, but must be 16, 32 or 64"),
        (torch.float32, {"promotion_interval": True}, "`promotion_interval` is True"),
        (torch.float32, {"promotion_interval": 16, "precision": "tf32"}, "bf16x6, bf16x8 or bf16x9"),
        (torch.float32, {"promotion_interval": 16, "precision": "fp32"}, "bf16x6, bf16x8 or bf16x9"),
        (torch.float32, {"loader": "cp_async"}, "`loader`"),
        (torch.bfloat16, {"precision": "tf32"}, "only to fp32 inputs, not to bf16"),
        (torch.float16, {"promotion_interval": 64}, "only to fp32 inputs"),
    ],
    ids=str,
)
def test_refusals_write_nothing(device, dtype, keywords, message):
    a, out = integers(8, 8, device=device, dtype=dtype), torch.ones(8, 8, device=device)
    with pytest.raises(ty.InvalidArgument, match=message):
        ty.gemm(a, a, out=out, **keywords)
    assert (out == 1).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda a: ty.gemm(a, a, out_dtype="e4m3"), "no FP8 result"),
        (lambda a: ty.gemm(a, a.to(torch.float8_e4m3fn)), "or both be fp32"),
        (lambda a: ty.gemm(a, a, precision="bf16x9", tile=(128, 256)), "with the `precision` bf16x9 takes 128x128"),
        (lambda a: ty.grouped_gemm(a, a, a[0].int() * 0, precision="bf16x8"), "take only tf32 and fp32"),
    ],
    ids=["FP8 result", "mixed", "tile", "groups"],
)
def test_what_no_kernel_does(call, message):
    with ty.emulate("sm_90a"), pytest.raises(ty.InvalidArgument, match=message):
        call(small_integers(8, 8))


@pytest.mark.parametrize("keywords", [{"precision": "tf32"}, {"promotion_interval": 32}], ids=str)
def test_groups_of_16_bits_and_experts_take_neither_choice(device, keywords):
    a = integers(2, 8, 8, device=device, dtype=torch.bfloat16)
    with pytest.raises(ty.InvalidArgument, match=r"^grouped_gemm: .*only to fp32 inputs"):
        ty.grouped_gemm(a, a, **keywords)
    with pytest.raises(ty.InvalidArgument, match=r"^grouped_gemm: .*only to fp32 inputs"):
        ty.grouped_gemm(list(a.half()), list(a.half()), **keywords)
    with pytest.raises(TypeError, match=f"unexpected keyword argument '{next(iter(keywords))}'"):
        ty.moe(a[0], a, a[..., :4], a[0].int().abs() % 2, a[0], **keywords)


@pytest.mark.parametrize("precision", PRECISIONS)
def test_the_command_says_which_precision_ran(tilery, target, precision):
    run = tilery("gemm", M, N, 200, "--a", "fp32", "--precision", precision, "--device", target)
    assert run.code == 0, run.out + run.err
    assert "fp32 x fp32 -> fp32" in run.out
    assert ("float64 reference" if target == "cpu" else f"precision {precision}") in run.out


@pytest.mark.parametrize(
    ("flags", "choices", "bound"),
    [
        ("", {"precision": "bf16x8", "promotion_interval": 64}, "the tensor cores"),
        ("--promotion-interval 16", {"precision": "bf16x8", "promotion_interval": 16}, "the tensor cores"),
        ("--precision fp32", {"precision": "fp32", "promotion_interval": None}, "the CUDA cores"),
    ],
)
def test_explain(tilery, flags, choices, bound):
    words = f"explain gemm 4096 4096 4096 --a fp32 --arch sm_90a {flags}".split()
    found = json.loads(tilery(*words, "--json").out)
    assert {name: found["choices"].get(name) for name in choices} == choices
    assert all(part in tilery(*words).out for part in (f"precision {choices['precision']}", bound))


@pytest.mark.parametrize(
    ("words", "ways"),
    [
        ("4096 4096 4096", {"bf16x8_every_64"}),
        ("", {"bf16x8_every_32", "bf16x8_every_64", "fp32"}),
        ("--precision tf32", {"tf32"}),
        ("types --precision bf16x9 --promotion-interval 32", {"bf16x9_every_32"}),
    ],
)
def test_precompile(tilery, asked, words, ways):
    assert tilery("precompile", "--a", "fp32", "--arch", "sm_90a", *words.split()).code == 0
    kernels = [name for name in asked if name.startswith("tilery_sm90")]
    assert {name.rsplit("_", 2)[0].split("_", 4)[-1] for name in kernels} == ways
    assert ("tilery_split_floats" in asked) == (ways != {"tf32"})


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("gemm 8 8 8 --precision tf32 --device cpu", "only to fp32 inputs"),
        ("explain gemm 8 8 8 --a fp32 --promotion-interval 8", "must be 16, 32 or 64"),
        ("precompile --precision tf32", "only to fp32 inputs"),
        ("precompile grouped --precision tf32", "`precision`"),
        ("precompile moe --precision tf32", "choices"),
        ("grouped 8 8 8 --groups 2 --precision tf32 --device cpu", "only to fp32 inputs"),
        ("explain grouped 8 8 8 --groups 2 --a fp32 --split k --precision bf16x6", "take only tf32 and fp32"),
        ("explain grouped 8 8 8 --groups 2 --promotion-interval 16", "`promotion_interval`"),
    ],
)
def test_commands_refuse(tilery, asked, words, message):
    run = tilery(*words.split())
    assert (run.code, run.out, asked) == (2, "", [])
    assert message in run.err


@pytest.mark.gpu
def test_tune_refuses(tilery, tmp_path):
    run = tilery("tune", 256, 256, 256, "--a", "fp32", "--output", tmp_path / "h100.tuning")
    assert (run.code, (tmp_path / "h100.tuning").exists()) == (2, False)
    assert "no entries for fp32" in run.err
