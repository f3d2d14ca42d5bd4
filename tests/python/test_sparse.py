"""2:4 sparse operands. Most products have one shape, so that few kernels are compiled."""

import copy
import gc
import io
import json
import math
import pickle
import weakref

import ml_dtypes
import numpy as np
import pytest
import torch

import tilery as ty
from grouped import gate
from support import ON_KERNELS, assert_same, integers, product

BF16, FP16, INT8 = torch.bfloat16, torch.float16, torch.int8
E4M3, E5M2 = torch.float8_e4m3fn, torch.float8_e5m2
M, N, K = 24, 72, 200


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def two_of_four(values):
    """A random two of each four along the last axis are kept."""
    *outer, k = values.shape
    ranks = torch.rand(*outer, -(-k // 4), 4).argsort(-1).flatten(-2)[..., :k]
    return values.masked_fill(ranks.to(values.device) > 1, 0)


def weight(*shape, device="cpu", dtype=BF16):
    return two_of_four(integers(*shape, device=device)).to(dtype)


def quantized_weight(format, device="cpu"):
    scales = 2.0 ** torch.randint(-2, 3, () if format == "fp8" else (N,), device=device)
    return ty.Quantized(weight(N, K, device=device, dtype=INT8 if format == "int8_row" else E4M3), scales, format)


def assert_same_bytes(got, expected):
    assert got.dtype == expected.dtype
    assert_same(got.contiguous().view(torch.uint8), expected.contiguous().view(torch.uint8))


@pytest.mark.parametrize("dtype", [BF16, FP16, E4M3, E5M2, INT8], ids=str)
@pytest.mark.parametrize("shape", [(70, 401), (2, 1, 256), (0, 40), (5, 0), (0, 3, 32)], ids=str)
def test_it_is_converted_back_exactly(device, dtype, shape):
    w = two_of_four((20 * torch.randn(shape, device=device)).clamp(-127, 127)).to(dtype)
    s = ty.sparsify(w)
    assert (s.shape, s.mT.shape, s.device, s.format, s.scales) == (w.shape, w.mT.shape, w.device, None, None)
    assert_same(s.to_dense().float(), w.float())
    assert (s.to_dense().dtype, s.mT.to_dense().shape) == (dtype, w.mT.shape)
    assert_same(s.mT.to_dense().float(), w.mT.float())


def test_pruning_keeps_the_greatest_two_and_of_equals_the_first(device):
    w = integers(N, K, device=device)
    order = w.abs().unflatten(-1, (-1, 4)).argsort(dim=-1, descending=True, stable=True)
    assert_same(ty.sparsify(w, prune=True).to_dense(), w * (order.argsort(-1) < 2).flatten(-2))


def test_pruning_keeps_nan_and_infinity(device):
    w = torch.tensor([[9, -math.inf, 8, math.nan]], dtype=BF16, device=device)
    assert_same(ty.sparsify(w, prune=True).to_dense(), w.new_tensor([[0, -math.inf, 0, math.nan]]))


def test_the_first_bad_group_is_named(device):
    w = weight(2, N, K, device=device)
    w[1, 70, 8:12] = w[1, 5, 196:] = w[1, 5, 132:135] = 1
    with pytest.raises(ty.InvalidArgument, match=r"is not 2:4.* begins at \[1, 5, 132\].*`prune`"):
        ty.sparsify(w)


@pytest.mark.parametrize(
    ("x_type", "w_type", "result"),
    [(BF16, BF16, BF16), (FP16, FP16, FP16), (E5M2, E4M3, BF16), (INT8, INT8, torch.int32)],
    ids=str,
)
def test_either_side(device, x_type, w_type, result):
    x, w = integers(M, K, device=device).to(x_type), weight(N, K, device=device, dtype=w_type)
    s = ty.sparsify(w)
    assert_same(ty.gemm(x, s.T), product(x, w.T, result))
    assert_same(ty.gemm(s, x.T), product(w, x.T, result))


def test_normal_values_against_float64(device):
    x, w = torch.randn(M, K, device=device).bfloat16(), two_of_four(torch.randn(N, K, device=device)).bfloat16()
    error = ty.gemm(x, ty.sparsify(w).T, out_dtype="fp32") - product(x, w.T, torch.float64)
    assert (error.abs() <= 2.0**-20 * product(x.abs(), w.T.abs(), torch.float64)).all()


@pytest.mark.parametrize(
    ("x_shape", "w_shape"),
    [((3, M, K), (N, K)), ((2, 1, M, 70), (3, N, 70)), ((K,), (N, K)), ((M, 0), (N, 0)), ((M, K), (0, K))],
    ids=str,
)
def test_batches_vectors_and_empty_sizes(device, x_shape, w_shape):
    x, w = integers(*x_shape, device=device), weight(*w_shape, device=device)
    assert_same(ty.gemm(x, ty.sparsify(w).mT), product(x, w.mT))


def test_any_strides(device):
    x, w = integers(K, M, device=device).T, weight(N, K, device=device)
    assert_same(ty.gemm(x, ty.sparsify(w.T.contiguous().T).T), product(x, w.T))


def test_the_epilogue(device):
    x, w, c, bias = (weight(*shape, device=device) for shape in [(M, K), (N, K), (M, N), (N,)])
    s, sums = ty.sparsify(w), product(x, w.T, torch.float64)
    expected = (0.5 * sums - 2 * c + bias).relu().bfloat16()
    assert ty.gemm(x, s.T, c=c, out=c, alpha=0.5, beta=-2, bias=bias, activation="relu") is c
    assert_same(c, expected)


def test_a_gated_activation(device):
    x, w = integers(M, K, device=device), weight(128, K, device=device)
    expected = gate(product(x, w.T, torch.float64) / 8, "swiglu").bfloat16()
    torch.testing.assert_close(ty.gemm(x, ty.sparsify(w).T, alpha=0.125, activation="swiglu"), expected)


@ON_KERNELS
@pytest.mark.parametrize("kernel", [None, "portable"])
@pytest.mark.parametrize("side", ["a", "b"])
def test_swiglu_beside_a_narrow_row_major_input(device, side, kernel):
    w = weight(128, K, device=device)
    a, b = (w, integers(K, 48, device=device)) if side == "a" else (integers(M, K, device=device), w.T)
    operands = (ty.sparsify(w), b) if side == "a" else (a, ty.sparsify(w).T)
    expected = gate(product(a, b, torch.float64) / 8, "swiglu").bfloat16()
    torch.testing.assert_close(ty.gemm(*operands, alpha=0.125, activation="swiglu", kernel=kernel), expected)


@pytest.mark.parametrize("format", ["fp8", "fp8_row", "int8_row"])
def test_scales(device, format):
    w = quantized_weight(format, device)
    x = ty.Quantized(
        integers(M, K, device=device).to(w.codes.dtype),
        w.scales.flatten()[:1].expand(M),
        "int8_row" if format == "int8_row" else "fp8_row",
    )
    s = ty.sparsify(w)
    assert (s.format, s.element, s.scales is w.scales) == (w.format, w.format.element, True)
    assert_same(ty.gemm(x, s.T), product(x.dequantize(), w.T.dequantize(), BF16))
    back = s.T.to_dense()
    assert (back.format, back.is_transposed, back.scales is w.scales) == (w.format, True, True)
    assert_same_bytes(back.codes, w.codes)


def test_a_transposed_quantized_with_its_codes_in_bytes():
    rows = quantized_weight("fp8_row")
    codes = rows.codes.view(torch.uint8).T.contiguous()
    w = ty.Quantized(codes, rows.scales[None], ty.Format("e4m3", "fp32", (None, 1)), input_scale=torch.ones(1)).T
    s, x = ty.sparsify(w), integers(M, K)
    assert_same(ty.gemm(x, s.T), product(x, rows.T.dequantize()))
    back = pickle.loads(pickle.dumps(s)).to_dense()
    assert (back.format, back.is_transposed, back.input_scale) == (w.format, True, 1)
    assert_same_bytes(back.codes, codes)


def test_the_cpu_and_a_gpu_make_the_same_layout(device):
    x, w = integers(M, K), weight(N, K)
    with ty.emulate("sm_90a"):
        by_the_kernel = ty.sparsify(w)
    for s in (by_the_kernel, ty.sparsify(w)):
        assert_same(ty.gemm(x.to(device), s.to(device).T).cpu(), product(x, w.T))


def test_it_is_a_snapshot_that_outlives_the_original():
    w = weight(128, 256)
    expected, s, original = w.clone(), ty.sparsify(w), weakref.ref(w)
    w.zero_()
    del w
    gc.collect()
    assert original() is None
    assert_same(s.to_dense(), expected)
    assert ty.sparsify(s) is s
    assert (repr(s.T), s.nbytes) == ("<Sparse bf16 [256, 128], transposed>", expected.nbytes * 9 // 16)


def test_a_pickle_holds_the_dense_form():
    w = weight(N, K)
    s = ty.sparsify(w).T
    assert_same(s.__getstate__(), (w, True))
    file = io.BytesIO()
    torch.save(s, file)
    file.seek(0)
    for loaded in (pickle.loads(pickle.dumps(s)), torch.load(file, weights_only=False), copy.deepcopy(s)):
        assert (type(loaded), loaded.is_transposed) == (ty.Sparse, True)
        assert_same(loaded.to_dense(), w.T)


@pytest.mark.parametrize("framework", ["numpy", "jax.numpy"])
def test_other_frameworks(framework):
    x, w = (each.float().numpy() for each in (integers(M, K), weight(N, K)))
    library = pytest.importorskip(framework)
    own_x, own_w = (library.asarray(each.astype(ml_dtypes.bfloat16)) for each in (x, w))
    s = ty.sparsify(own_w)
    got = ty.gemm(s, own_x.T, out_dtype="fp32")
    assert type(got) is type(s.to_dense()) is type(own_w)
    np.testing.assert_array_equal(got, w @ x.T)


@pytest.mark.gpu
@pytest.mark.parametrize("schedule", [{}, {"schedule": "stream_k"}, {"splits": 3}], ids=str)
def test_many_tiles(schedule):
    x, w = integers(1500, 1001, device="cuda"), weight(2100, 1001, device="cuda")
    assert_same(ty.gemm(x, ty.sparsify(w).T, **schedule), product(x, w.T))


@pytest.mark.gpu
def test_a_graph_prunes_and_multiplies():
    x, w = integers(300, 264, device="cuda"), weight(264, 264, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = ty.gemm(x, ty.sparsify(w, prune=True).T)
    for _ in range(3):
        w.copy_(weight(264, 264))
        graph.replay()
        assert_same(out, product(x, w.T))


ONES = torch.ones(8, 128, dtype=BF16)


@pytest.mark.parametrize(
    ("given", "keywords", "message"),
    [
        (ONES.float(), {}, "must be bf16, fp16, e4m3, e5m2 or int8"),
        (ONES.to(torch.complex64), {}, "must be bf16, fp16, e4m3, e5m2 or int8"),
        (ONES[0], {}, "is no matrix"),
        ([[1]], {}, "`weight` is of type list"),
        (ty.quantize(ONES, "fp8_1x128"), {}, "for blocks.*Quantize it to fp8, fp8_row or int8_row"),
        (ty.quantize(ONES, "fp8_row").T, {}, "fp8_row, transposed.*Sparsify it as it is stored"),
        (ty.Quantized(ONES.to(INT8), torch.ones(8), "int8_row", zeros=ONES[:, 0].to(INT8)), {}, "has `zeros`"),
        (ty.Quantized(ONES.to(E4M3), torch.ones(8), "fp8_row", global_scale=torch.ones(1)), {}, "has a `global_scale`"),
        (
            ty.Quantized(
                ONES.to(INT8),
                torch.ones(8, 2),
                ty.Format("int8", "fp32", (1, 64)),
                group_index=torch.arange(128).int() % 2,
            ),
            {},
            "has a `group_index`",
        ),
        (ty.prepare(ty.quantize(ONES, "fp8")), {}, "is prepared"),
        (ty.sparsify(ONES, prune=True).T, {}, "is a transposed Sparse"),
        (ONES, {"prune": "yes"}, "`prune` is 'yes', but must be True or False"),
    ],
)
def test_what_cannot_be_sparse(given, keywords, message):
    with pytest.raises(ty.InvalidArgument, match=f"^sparsify: .*{message}"):
        ty.sparsify(given, **{"prune": True, **keywords})


def experts(x, s):
    return ty.moe(x, s, x[None, :, :8], x[:, :1].int() * 0, x[:, :1].float())


MISPLACED = {
    "both": (lambda x, s: ty.gemm(s, s.T), "both sparse"),
    "b along N": (lambda x, s: ty.gemm(x, s), "pass its transpose"),
    "a along M": (lambda x, s: ty.gemm(s.T, x), "must lie along K"),
    "out": (lambda x, s: ty.gemm(x, x, out=s), "`out` is sparse"),
    "c": (lambda x, s: ty.gemm(x, x, c=s), r"`c` is a Sparse.*Pass its `to_dense\(\)`"),
    "other type": (lambda x, s: ty.gemm(x.to(E4M3), s.T), "beside a sparse bf16 input a GPU takes only bf16"),
    "prepared": (
        lambda x, s: ty.gemm(ty.sparsify(s.to_dense().to(E4M3)), ty.prepare(ty.quantize(x, "fp8_row")).T),
        "Pass it unprepared",
    ),
    "FP8 result": (lambda x, s: ty.gemm(x, s.T, out_dtype="fp8_1x128"), "no FP8 result"),
    "few gates": (lambda x, s: ty.gemm(x, s.T, activation="swiglu"), "in runs of 64"),
    "list": (lambda x, s: ty.grouped_gemm([x], [s.T]), "^grouped_gemm: .*`b` is sparse"),
    "groups": (lambda x, s: ty.grouped_gemm(x, s.T, x[0, :1].int()), "^grouped_gemm: `b` is sparse"),
    "moe": (experts, "^moe: `w_up` is sparse"),
    "prepare": (lambda x, s: ty.prepare(s), "^prepare: `weight` is sparse"),
    "quantize": (lambda x, s: ty.quantize(s, "fp8"), "^quantize: `x` is a Sparse"),
    "dequantize": (lambda x, s: ty.dequantize(s), "^dequantize: `x` is sparse"),
    "attention": (lambda x, s: ty.attention(x[None, None], s, s), "^attention: `k` is a Sparse"),
    "T of a batch": (lambda x, s: ty.sparsify(0 * x[None]).T, "Use `mT` for a batch"),
}


@pytest.mark.parametrize(("call", "message"), MISPLACED.values(), ids=MISPLACED)
def test_where_it_cannot_stand(call, message):
    x, s = integers(16, 16), ty.sparsify(weight(16, 16))
    with ty.emulate("sm_90a"), pytest.raises(ty.InvalidArgument, match=message):
        call(x, s)


@pytest.mark.parametrize(
    ("sizes", "flags", "title"),
    [
        ((M, N, K), "--sparse b --bias", "bf16 x 2:4 bf16 -> bf16"),
        ((N, M, K), "--sparse a --a fp8_row", "2:4 fp8_row x"),
    ],
)
def test_the_command(tilery, target, sizes, flags, title):
    run = tilery("gemm", *sizes, *flags.split(), "--device", target)
    assert run.code == 0, run.out + run.err
    assert title in run.out
    assert ("float64 reference" if target == "cpu" else "sparse") in run.out


def test_explain_expects_a_sparse_weight_to_load_faster(tilery):
    words = ["explain", "gemm", 16, 57344, 8192, "--arch", "sm_90a", "--json"]
    dense, sparse = (json.loads(tilery(*words, *flags).out) for flags in ([], ["--sparse", "b"]))
    assert "sparse" in sparse["kernel"]
    assert sparse["predicted_us"] < 0.75 * dense["predicted_us"]


@pytest.mark.parametrize("shapes", ["", "sparse"])
def test_precompile(tilery, asked, shapes):
    assert tilery("precompile", *shapes.split(), "--sparse", "b", "--arch", "sm_90a").code == 0
    products = [name for name in asked if name.startswith("tilery_sm90")]
    assert products
    assert all("sparse" in name for name in products)
    assert any("compress" in name for name in asked)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("gemm 8 8 8 --sparse a --a fp32 --device cpu", "to be sparse"),
        ("gemm 8 8 8 --sparse c", "--sparse"),
        ("explain gemm 8 128 128 --sparse b --b fp8_1x128", "fp8, fp8_row or int8_row"),
        ("precompile grouped --sparse b", "is sparse"),
        ("precompile moe --sparse b", "is sparse"),
        ("precompile attention --sparse b", "`--sparse` is given"),
        ("tune 8 8 8 --sparse b --output unwritten.tuning", "no entries for sparse or complex"),
    ],
)
def test_commands_refuse(tilery, asked, words, message):
    run = tilery(*words.split())
    assert (run.code, run.out, asked) == (2, "", [])
    assert message in run.err
