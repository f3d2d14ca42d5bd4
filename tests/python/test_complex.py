"""Complex products, against complex128. Most have one shape, so that few kernels are compiled."""

import copy
import json
import pickle
import sys
from fractions import Fraction

import numpy as np
import pytest
import torch

import tilery as ty
from support import integers
from tilery._frameworks.torch import Torch

BF16, FP16, FP32 = torch.bfloat16, torch.float16, torch.float32
PRECISIONS = [None, "tf32", "bf16x6", "bf16x8", "bf16x9", "fp32"]
M, N, K = 56, 24, 20  # With so short a K, bf16 holds most sums of small integers.


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def planar(*shape, device="cpu", dtype=BF16):
    return ty.Planar(*(integers(*shape, device=device, dtype=dtype) for _ in range(2)))


def interleaved(*shape, device="cpu"):
    return torch.complex(*(integers(*shape, device=device, dtype=FP32) for _ in range(2)))


KINDS = pytest.mark.parametrize("make", [interleaved, planar])


def wide(x):
    """As NumPy's complex128."""
    if not isinstance(x.real, torch.Tensor):
        return np.asarray(x.real, np.float64) + 1j * np.asarray(x.imag, np.float64)
    return x.real.double().cpu().numpy() + 1j * x.imag.double().resolve_neg().cpu().numpy()


def assert_rounded(got, expected):
    """Each part is that of `expected`, rounded once."""
    for part, right in ((got.real, expected.real), (got.imag, expected.imag)):
        torch.testing.assert_close(part.cpu(), torch.tensor(np.array(right)).to(part.dtype), rtol=0, atol=0)


@pytest.mark.parametrize("precision", PRECISIONS)
def test_each_precision_against_complex128(device, target, precision):
    a, b = (torch.randn(shape, dtype=torch.complex64).to(device) for shape in [(M, 100), (100, N)])
    got = ty.gemm(a, b, precision=precision)
    assert (got.dtype, got.device) == (torch.complex64, a.device)
    roundings = abs(wide(got) - wide(a) @ wide(b)) / (abs(wide(a)) @ abs(wide(b))) * 2**24
    least, most = (0, 1) if target == "cpu" else (2**8, 2**14) if precision == "tf32" else (0, 16)
    assert least < roundings.max() < most


@pytest.mark.parametrize("dtype", [BF16, FP16, FP32], ids=str)
def test_planar_inputs_give_a_planar_result(device, dtype):
    a, b = planar(M, K, device=device, dtype=dtype), planar(N, K, device=device, dtype=dtype)
    got = ty.gemm(a, b.T)
    assert (type(got), got.real.dtype, got.shape, got.device) == (ty.Planar, dtype, (M, N), a.device)
    assert_rounded(got, wide(a) @ wide(b).T)


@KINDS
@pytest.mark.parametrize(
    ("out_dtype", "kind"), [("fp32", ty.Planar), ("planar_fp32", ty.Planar), (torch.complex64, torch.Tensor)], ids=str
)
def test_out_dtype_chooses_the_parts_or_complex64(device, make, out_dtype, kind):
    a, b = make(M, K, device=device), make(K, N, device=device)
    got = ty.gemm(a, b, out_dtype=out_dtype)
    assert (type(got), got.real.dtype) == (kind, FP32)
    assert ty.gemm(a, b, alpha=1j, out=got, out_dtype=out_dtype) is got
    assert_rounded(got, 1j * wide(a) @ wide(b))


@KINDS
@pytest.mark.parametrize("flags", [(True, False), (False, True), (True, True)], ids=str)
def test_conjugates_by_keyword_and_by_view(device, make, flags):
    a, b = make(M, K, device=device), make(K, N, device=device)
    views = [x.conj() if flag else x for x, flag in zip((a, b), flags, strict=True)]
    first, second = (wide(x).conj() if flag else wide(x) for x, flag in zip((a, b), flags, strict=True))
    keywords = dict(zip(("conjugate_a", "conjugate_b"), flags, strict=True))
    assert_rounded(ty.gemm(a, b, **keywords), first @ second)
    assert_rounded(ty.gemm(*views), first @ second)
    assert_rounded(ty.gemm(*views, **keywords), wide(a) @ wide(b))


def test_a_real_product_takes_options_that_change_nothing():
    a = integers(8, 8)
    assert torch.equal(ty.gemm(a, a, conjugate_a=False, alpha=1 + 0j), a @ a)


@pytest.mark.parametrize("has_short_path", [True, False])
def test_a_lazy_conjugate_is_not_copied(monkeypatch, has_short_path):
    class Unseen(torch.Tensor):
        pass

    monkeypatch.setattr(Torch, "has_short_path", has_short_path)
    a, b = interleaved(N, N), interleaved(N, N)
    lazy = a.conj().as_subclass(Unseen)
    got = ty.gemm(lazy, b)
    assert not got.is_conj()
    assert_rounded(got.as_subclass(torch.Tensor), wide(a).conj() @ wide(b))
    with pytest.raises(ty.InvalidArgument, match="overlaps"):  # A copy would not.
        ty.gemm(lazy, b, out=a)


def test_a_warm_call_runs_no_adapter():
    a, b = interleaved(8, 8).conj(), planar(8, 8, dtype=FP32)
    ty.gemm(a, b)
    frames = []
    sys.setprofile(lambda frame, event, _: frames.append(frame.f_code.co_name) if event == "call" else None)
    try:
        ty.gemm(b, a, alpha=2j, conjugate_a=True)
    finally:
        sys.setprofile(None)
    assert frames == ["gemm", "is_traced", "is_dynamo_compiling", "wrapped", "_adopt", "_hold"]


def test_the_parts_of_a_lazy_conjugate(device):
    a, b = interleaved(M, K, device=device).conj(), interleaved(K, N, device=device)
    parts = ty.Planar(a.real, a.imag)
    assert parts.is_conjugated
    assert_rounded(parts, wide(a))
    assert_rounded(ty.gemm(parts, b), wide(a) @ wide(b))
    np.testing.assert_array_equal(ty.gemm(a.imag, b.real).cpu(), wide(a).imag @ wide(b).real)


@pytest.mark.filterwarnings("ignore:ComplexHalf")
def test_complex32_goes_through_planar(device):
    a, b = (interleaved(*shape, device=device).chalf() for shape in [(M, K), (K, N)])
    with pytest.raises(ty.InvalidArgument, match=r"holds complex32. Pass ty.Planar\(x.real, x.imag\)"):
        ty.gemm(a, b)
    assert_rounded(ty.gemm(ty.Planar(a.real, a.imag), ty.Planar(b.real, b.imag)), wide(a) @ wide(b))


@KINDS
def test_the_epilogue_in_place(device, make):
    a, b, c = (make(*shape, device=device) for shape in [(M, K), (K, N), (M, N)])
    bias = (planar if make is interleaved else interleaved)(N, device=device)
    expected = (0.5 - 2j) * wide(a) @ wide(b) + 1j * wide(c) + wide(bias)
    assert ty.gemm(a, b, c=c, out=c, alpha=0.5 - 2j, beta=np.complex64(1j), bias=bias) is c
    assert_rounded(c, expected)


@pytest.mark.parametrize(
    ("a_shape", "b_shape"),
    [((2, 1, M, 7), (3, 7, N)), ((K,), (K, N)), ((K,), (K,)), ((M, 0), (0, N)), ((0, K), (K, N))],
    ids=str,
)
@KINDS
def test_batches_vectors_and_empty_sizes(device, make, a_shape, b_shape):
    a, b = make(*a_shape, device=device), make(*b_shape, device=device)
    assert_rounded(ty.gemm(a, b), wide(a) @ wide(b))


def test_a_conjugate_transpose(device):
    a, b = interleaved(2, K, M, device=device), planar(2, N, K, device=device, dtype=FP32)
    assert_rounded(ty.gemm(a.mH, b.conj().mT), wide(a).conj().swapaxes(1, 2) @ wide(b).conj().swapaxes(1, 2))


@pytest.mark.parametrize("framework", ["numpy", "jax.numpy", pytest.param("cupy", marks=pytest.mark.gpu)])
def test_other_frameworks(framework):
    library = pytest.importorskip(framework)
    given = interleaved(M, K), interleaved(N, K)
    a, b = (library.asarray(x.numpy()) for x in given)
    parts = ty.Planar(*(part.astype(np.float16) for part in (a.real, a.imag)))
    got = ty.gemm(a, b.T, conjugate_b=True, out_dtype=library.complex64)
    got_parts = ty.gemm(parts, parts.conj().T)
    assert type(got) is type(got_parts.imag) is type(a)
    assert got.tolist() == (wide(given[0]) @ wide(given[1]).conj().T).tolist()
    assert (got_parts.real + 1j * got_parts.imag).tolist() == (wide(given[0]) @ wide(given[0]).conj().T).tolist()


def test_numpy_rows_that_are_half_an_element_apart():
    a = integers(8, 17, dtype=FP32).numpy()[:, :16].view(np.complex64)
    np.testing.assert_array_equal(ty.gemm(a, a), wide(a) @ wide(a))
    with pytest.raises(ty.InvalidArgument, match="`out` has unaligned"):
        ty.gemm(a.copy(), a.copy(), out=a)


def test_a_planar_wraps_its_arrays():
    real, imag = integers(3, 5), integers(3, 5)
    x = ty.Planar(real, imag)
    assert x.real is real
    assert x.conj().conj().imag is imag
    assert repr(x.conj().T) == "<Planar bf16 [5, 3], conjugated>"
    for same in (pickle.loads(pickle.dumps(x.conj())), copy.deepcopy(x.conj()), x.conj().to("cpu")):
        assert_rounded(same, wide(x).conj())


@pytest.mark.parametrize("part", ["real", "imag"])
def test_autograd_notices_that_either_part_was_overwritten(part):
    x, out = planar(8, 8), planar(8, 8)
    loss = (torch.nn.Parameter(x.real.clone()) * getattr(out, part)).sum()
    ty.gemm(x, x, out=out)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


SHAPES = [(5, 24, 16), (0, 8, 8), (9, 7, 21), (3, 8, 0)]


@KINDS
def test_a_list_of_groups(device, make):
    a, b, c = zip(
        *([make(*shape, device=device) for shape in [(m, k), (k, n), (m, n)]] for m, n, k in SHAPES), strict=True
    )
    alphas, b = [1j, 2, 1 - 1j, 3], [b[0].conj(), *b[1:]]
    got = ty.grouped_gemm(a, b, c=c, alpha=alphas, beta=-2j, conjugate_a=True)
    for d, x, y, z, alpha in zip(got, a, b, c, alphas, strict=True):
        assert type(d) is type(x)
        assert_rounded(d, alpha * wide(x).conj() @ wide(y) - 2j * wide(z))


@pytest.mark.parametrize("precision", [None, "tf32", "bf16x9"])
@pytest.mark.parametrize("dtype", [FP32, torch.complex64], ids=str)
def test_a_list_takes_a_precision(device, target, dtype, precision):
    a, b = (
        [torch.randn(shape, dtype=dtype) for shape in shapes] for shapes in ([(9, 80), (40, 33)], [(80, 24), (33, 7)])
    )
    got = ty.grouped_gemm([x.to(device) for x in a], [y.to(device) for y in b], precision=precision)
    least, most = (0, 1) if target == "cpu" else (2**8, 2**14) if precision == "tf32" else (0, 16)
    for d, x, y in zip(got, a, b, strict=True):
        d, x, y = (wide(each.to(torch.complex64)) for each in (d, x, y))
        assert least < (abs(d - x @ y) / (abs(x) @ abs(y))).max() * 2**24 < most


@pytest.mark.parametrize("dtype", [FP32, torch.complex64], ids=str)
def test_other_groups_leave_the_bits_of_a_batch_invariant_one_alone(device, dtype):
    def group(m, k):
        return torch.randn(m, k, dtype=dtype).to(device), torch.randn(k, 24, dtype=dtype).to(device)

    own = group(9, 512)
    expected = ty.grouped_gemm(*zip(own), batch_invariant=True, precision="fp32")[0]
    for others in ([], [group(0, 8)], [group(5, 8)]):
        assert torch.equal(ty.grouped_gemm(*zip(own, *others, strict=True), batch_invariant=True)[0], expected)


def test_groups_with_offsets(device):
    a, b, c, bias = (planar(*shape, device=device) for shape in [(M, K), (3, K, N), (M, N), (3, N)])
    offsets = torch.tensor([9, 9, 50], dtype=torch.int32, device=device)
    got = ty.grouped_gemm(a, b.conj(), offsets, c=c, bias=bias, alpha=1 - 1j, beta=2j, conjugate_a=True)
    expected = np.zeros((M, N), complex)
    for group, rows in [(0, slice(9)), (2, slice(9, 50))]:
        product = (wide(a)[rows] @ wide(b)[group]).conj()
        expected[rows] = (1 - 1j) * product + 2j * wide(c)[rows] + wide(bias)[group]
    assert_rounded(got, expected)


def test_no_groups_leave_zeros(device):
    a, b, out = (interleaved(*shape, device=device) for shape in [(M, K), (0, K, N), (N, M)])
    ty.grouped_gemm(a, b, torch.zeros(0, dtype=torch.int32, device=device), out=out.T)
    assert not out.any()


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex64], ids=str)
def test_what_a_gpu_cannot_share_out_along_k_is_pointed_to_lists(dtype):
    a, offsets = integers(8, 8, dtype=FP32).to(dtype), torch.tensor([3, 8], dtype=torch.int32)
    assert torch.equal(ty.grouped_gemm(a, a, offsets), torch.stack([a[:, :3] @ a[:3], a[:, 3:] @ a[3:]]))
    with ty.emulate("sm_90a"), pytest.raises(ty.InvalidArgument, match="as lists of matrices"):
        ty.grouped_gemm(a, a, offsets)


@pytest.mark.gpu
@KINDS
@pytest.mark.parametrize("schedule", [{}, {"schedule": "stream_k"}, {"splits": 3}], ids=str)
def test_many_tiles(make, schedule):
    a, b = make(1500, 501, device="cuda"), make(501, 1100, device="cuda")
    assert_rounded(ty.gemm(a, b.conj(), alpha=1 + 1j, **schedule), (1 + 1j) * wide(a) @ wide(b).conj())


@pytest.mark.gpu
def test_a_graph_follows_its_inputs():
    a = interleaved(300, 264, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = ty.gemm(a, a.mH)
    for _ in range(3):
        a.copy_(interleaved(300, 264))
        graph.replay()
        assert_rounded(out, wide(a) @ wide(a).conj().T)


Z, X, P = interleaved(8, 8), integers(8, 8, dtype=FP32), planar(8, 8)
REFUSALS = {
    "complex128": (lambda: ty.gemm(Z.cdouble(), Z), "`a` holds complex128, but the widest complex type is complex64"),
    "NumPy's complex128": (lambda: ty.gemm(Z, wide(Z)), "`b` holds complex128"),
    "real b": (lambda: ty.gemm(Z, X), "have different types"),
    "other parts": (lambda: ty.gemm(Z, P), "have different types"),
    "real out": (lambda: ty.gemm(Z, Z, out=X), r"`out` \(fp32 \[8, 8\]\) must be complex"),
    "real c": (lambda: ty.gemm(Z, Z, c=X), "`c` .* must be complex"),
    "complex bias": (lambda: ty.gemm(X, X, bias=Z[0]), "`bias` .* must be real"),
    "out_dtype": (lambda: ty.gemm(Z, Z, out_dtype=torch.complex128), "`out_dtype` .*complex128.* must be complex64"),
    "a format": (lambda: ty.gemm(Z, Z, out_dtype="fp8_1x128"), "since `a` is complex"),
    "out_scale": (lambda: ty.gemm(Z, Z, out_scale=torch.ones(1)), "must be complex"),
    "lazy out": (lambda: ty.gemm(Z, Z, out=Z.clone().conj()), "`out` .* is a conjugated view"),
    "lazy c": (lambda: ty.gemm(Z, Z, c=Z.conj()), "`c` .* is a conjugated view"),
    "lazy bias": (lambda: ty.gemm(P, P, bias=planar(8).conj()), "`bias` .* is a conjugated view"),
    "one plane for both": (lambda: ty.gemm(Z, Z, out=ty.Planar(X, X)), "imaginary parts that overlap"),
    "real conjugate": (lambda: ty.gemm(X, X, conjugate_a=True), "^gemm: `a` is fp32, and a real input has no"),
    "in a list": (lambda: ty.grouped_gemm([X], [X], conjugate_b=True), "^grouped_gemm: group 0: `b` .* no conjugate"),
    "in a batch": (lambda: ty.grouped_gemm(X[None], X[None], conjugate_b=True), "^grouped_gemm: `b` .* no conjugate"),
    "bias of moe": (
        lambda: ty.moe(X, X[None], X[None, :, :4], X[:, :1].int() * 0, X[:, :1], down_bias=Z[:1]),
        "^moe: `down_bias` holds complex64",
    ),
    "short pickle": (lambda: ty.Planar.__new__(ty.Planar).__setstate__((X, X)), "^Planar: the pickle is damaged"),
    "bad pickle": (lambda: ty.Planar.__new__(ty.Planar).__setstate__((X, X, "no")), "^Planar: the pickle is damaged"),
    "activation": (lambda: ty.gemm(Z, Z, activation="relu"), "a complex product takes none"),
    "complex alpha": (lambda: ty.gemm(X, X, alpha=1j), "`alpha` has the imaginary part 1"),
    "beta with no c": (lambda: ty.gemm(Z, Z, beta=1j), "there is no `c`"),
    "alpha in a tensor": (lambda: ty.gemm(Z, Z, alpha=Z[0, 0]), r"float\(x\) or complex\(x\)"),
    "huge alpha": (lambda: ty.gemm(Z, Z, alpha=Fraction(10**400)), "a number that fp64 can hold"),
    "flag": (lambda: ty.gemm(Z, Z, conjugate_b=1), "`conjugate_b` is 1, but must be True or False"),
    "precision": (lambda: ty.gemm(P, P, precision="tf32"), "only to fp32 inputs"),
    "groups": (lambda: ty.grouped_gemm(Z[None], Z[None], alpha=X[0, :1]), "^grouped_gemm: .*must be one number"),
    "real groups": (lambda: ty.grouped_gemm(X[None], X[None], alpha=1j), "^grouped_gemm: `alpha` has the imaginary"),
    "quantize": (lambda: ty.quantize(P, "fp8"), "^quantize: `x` holds planar_bf16"),
    "attention": (lambda: ty.attention(*[Z[None, None]] * 3), "^attention: `q` holds complex64"),
    "moe": (lambda: ty.moe(Z, Z[None], Z[None, :, :4], X[:, :1].int() * 0, X[:, :1]), "^moe: `x` .*complex64"),
    "integer parts": (lambda: ty.Planar(X.int(), X.int()), "^Planar: .*must be bf16, fp16 or fp32"),
    "unlike parts": (lambda: ty.Planar(X, X.half()), "^Planar: .*must agree"),
    "unlike strides": (lambda: ty.Planar(X, X.T), "must agree"),
    "two frameworks": (lambda: ty.Planar(X, X.numpy()), "but `imag` of type ndarray"),
    "nested": (lambda: ty.Planar(P, P), "is a Planar, but must be a plain array"),
    "T of a vector": (lambda: planar(8).T, "`T` needs two axes"),
}


@pytest.mark.parametrize(("call", "message"), REFUSALS.values(), ids=REFUSALS)
def test_refusals(call, message):
    with pytest.raises(ty.InvalidArgument, match=message):
        call()


@pytest.mark.parametrize(
    ("words", "title"),
    [
        ("gemm --a complex64 --conjugate-b --alpha 0.5-2j --beta 1j", "complex64 x conj(complex64) -> complex64"),
        ("gemm --a planar_bf16 --out complex64 --conjugate-a --bias", "conj(planar_bf16) x planar_bf16 -> complex64"),
        ("grouped --a complex64 --list --sizes 6,0,50 --per-group --alpha 2j --beta 1", "along M, as a list"),
        ("grouped --a fp32 --list --groups 2 --split k --precision tf32", "along K, as a list"),
    ],
)
def test_the_commands(tilery, target, words, title):
    command, *flags = words.split()
    run = tilery(command, M, N, K, *flags, "--device", target)
    assert run.code == 0, run.out + run.err
    assert title in run.out
    assert f"passed: {2 * M * N:,} elements" in run.out


def test_a_complex_product_counts_as_four_real_ones(tilery):
    found = json.loads(tilery("gemm", M, N, K, "--a", "complex64", "--device", "cpu", "--json").out)
    assert found["tflops"] == pytest.approx(8 * M * N * K / found["time_us"] / 1e6)


def test_explain_counts_the_expanded_copy(tilery):
    found = json.loads(tilery("explain", "gemm", *[4096] * 3, "--a", "planar_bf16", "--arch", "sm_90a", "--json").out)
    assert found["launches"] == 2
    assert found["workspace_bytes"] >= 4096 * 4096 * 2 * (4 + 2)


@pytest.mark.parametrize("shapes", ["", "4096 4096 4096"])
def test_precompile(tilery, asked, shapes):
    assert tilery("precompile", *shapes.split(), "--a", "complex64", "--conjugate-a", "--arch", "sm_90a").code == 0
    products = [name for name in asked if name.startswith("tilery_sm90")]
    assert products
    assert all("complex" in name for name in products)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("gemm 8 8 8 --alpha 1j --device cpu", "imaginary part"),
        ("gemm 8 8 8 --alpha 1i", "1-2j"),
        ("gemm 8 8 8 --a complex64 --alpha nanj --device cpu", "finite"),
        ("gemm 8 8 8 --conjugate-a --device cpu", "a real input has no conjugate"),
        ("gemm 8 8 8 --a complex128", "complex64, planar_bf16"),
        ("grouped 8 8 8 --groups 2 --a complex64 --per-group --device cpu", "must be one number"),
        ("gemm 8 8 8 --a complex64 --out bf16 --device cpu", "Give planar_bf16 or complex64"),
        ("grouped 8 8 8 --groups 2 --list --typical-size 4", "`--typical-size` is given"),
        ("grouped 8 8 8 --groups 2 --list --split masked", "`--split masked` is given"),
        ("grouped 99999999 999999 999999 --groups 2 --list --device cpu", "the 2 groups need"),
        ("tune 8 8 8 --a planar_fp16 --output unwritten.tuning", "no entries for sparse or complex"),
    ],
)
def test_commands_refuse(tilery, words, message):
    run = tilery(*words.split())
    assert (run.code, run.out) == (2, "")
    assert message in run.err
