"""The stand-ins for DeepGEMM."""

import inspect

import pytest
import torch
import torch.nn.functional as F

import tilery as ty
from grouped import int32
from scaled import E4M3, block_amax, every_code, scaled, spread, values
from support import ON_CPU_AND_GPU, assert_same, compile_for, integers
from tilery import deep_gemm

BF16 = torch.bfloat16
RECIPES = 'recipe=None, recipe_a=None, recipe_b=None, compiled_dims="nk", disable_ue8m0_cast=False'
SIGNATURES = {
    "fp8_gemm_nt": f"a, b, d, c=None, {RECIPES}",
    "m_grouped_fp8_gemm_nt_contiguous": f"""a, b, d, grouped_layout, {RECIPES}, use_psum_layout=False,
        ensure_zero_padding=True, expected_m_for_psum_layout=None""",
    "m_grouped_fp8_gemm_nt_masked": f"a, b, d, masked_m, expected_m, {RECIPES}",
    "bf16_gemm_nt": 'a, b, d, c=None, compiled_dims="nk"',
    "per_token_cast_to_fp8": "x, use_ue8m0, gran_k=128, use_packed_ue8m0=False",
    "per_block_cast_to_fp8": "x, use_ue8m0, gran_k=128",
}


def pair(q):
    return q.codes, q.scales


def nans(*shape, device="cpu", dtype=BF16):
    return torch.full(shape, torch.nan, device=device, dtype=dtype)


def packed(q):
    """As on Blackwell: four scales in a word, and the words in columns."""
    words = F.pad(q.scales, (0, -q.scales.shape[-1] % 4), value=255).view(torch.int32)
    codes = q.codes.view(torch.int8) if q.format.element == "e2m1" else q.codes
    return codes, deep_gemm.get_mn_major_tma_aligned_tensor(words)


@pytest.mark.parametrize("name", SIGNATURES)
def test_the_signature_is_the_originals(name):
    def plain(function):
        return [(each.name, each.kind, each.default) for each in inspect.signature(function).parameters.values()]

    assert plain(getattr(deep_gemm, name)) == plain(eval(f"lambda {' '.join(SIGNATURES[name].split())}: None"))


@pytest.mark.parametrize("layout", ["nt", "nn", "tn", "tt"])
def test_dense_products_add_c_in_each_layout(layout):
    a, w, c = scaled(5, 300, format="fp8_1x128"), scaled(130, 300, format="fp8_128x128"), integers(5, 130).float()

    def lay_out(a, w):
        return a.T if layout[0] == "t" else a, w.T if layout[1] == "n" else w

    inputs = zip(*map(lay_out, pair(a), pair(w)), strict=True)
    d = nans(5, 130, dtype=torch.float32)
    assert getattr(deep_gemm, f"fp8_fp4_gemm_{layout}")(*inputs, d, c) is None
    assert_same(d, (c + values(a) @ values(w).T).float())
    getattr(deep_gemm, f"bf16_gemm_{layout}")(*lay_out(-values(a).to(BF16), values(w).to(BF16)), d, d)
    assert_same(d, c)


@pytest.mark.parametrize(
    ("a_format", "b_format", "as_pair", "options"),
    [
        ("fp8_1x128", "fp8_1x128", pair, {"recipe": (1, 1, 128)}),
        (ty.Format("e4m3", "ue8m0", (1, 128)), ty.Format("e4m3", "ue8m0", (1, 128)), packed, {}),
        (ty.Format("e4m3", "ue8m0", (1, 128)), "mxfp4", packed, {"recipe_a": (1, 128), "recipe_b": (1, 32)}),
    ],
)
def test_recipes_and_packed_scales(a_format, b_format, as_pair, options):
    a, w, d = every_code(5, 288, format=a_format), every_code(7, 288, format=b_format), nans(5, 7)
    deep_gemm.fp8_gemm_nt(as_pair(a), as_pair(w), d, **options)
    assert_same(d, (values(a) @ values(w).T).to(BF16))


def test_no_depth_gives_zeros():
    d = nans(5, 7)
    deep_gemm.fp8_gemm_nt(pair(scaled(5, 0, format="fp8_1x128")), pair(scaled(7, 0, format="fp8_128x128")), d)
    assert_same(d, torch.zeros_like(d))


def row_ids(sizes, alignment, spare):
    ids = [each for g, size in enumerate(sizes) for each in [g] * size + [-1] * (-size % alignment)]
    return ids + [-1] * spare


@pytest.fixture
def alignment_of_8():
    deep_gemm.set_mk_alignment_for_contiguous_layout(8)
    yield deep_gemm.get_mk_alignment_for_contiguous_layout()
    deep_gemm.set_mk_alignment_for_contiguous_layout(128)


@pytest.fixture(params=[False, True], ids=["any order", "in order"])
def in_order(request):
    deep_gemm.set_ids_in_order(request.param)
    yield request.param
    deep_gemm.set_ids_in_order(False)


@pytest.mark.parametrize(("is_psum", "in_order"), [(False, False), (False, True), (True, False)], indirect=["in_order"])
def test_padding_touches_no_group(device, alignment_of_8, is_psum, in_order):
    ids = int32(row_ids([0, 3, 8, 0, 9, 0], alignment_of_8, 8), device)
    layout = int32([0, 3, 16, 16, 25, 32], device) if is_psum else ids
    a = scaled(len(ids), 256, format="fp8_1x128", device=device)
    w = scaled(6, 136, 256, format="fp8_128x128", device=device)
    is_real = ids >= 0
    answer = (values(w)[ids] @ values(a)[..., None])[..., 0].to(BF16)
    a.scales[~is_real] = torch.nan
    d = nans(len(ids), 136, device=device)
    deep_gemm.m_grouped_fp8_gemm_nt_contiguous(pair(a), pair(w), d, layout, use_psum_layout=is_psum)
    assert_same(d[is_real], answer[is_real])
    assert (d[~is_real] == 0).all() if not in_order else (d[25:] == 0).all()


@pytest.mark.parametrize("ids", [[-1, -1, 0, 2, -1, 2, 2], [-1] * 7, [1] * 7, []])
def test_row_ids_need_no_alignment(ids, in_order):
    a, w, d, ids = integers(len(ids), 8), integers(3, 4, 8), nans(len(ids), 4), int32(ids)
    deep_gemm.m_grouped_bf16_gemm_nt_contiguous(a, w, d, ids)
    assert_same(d[ids >= 0], (w[ids] @ a[..., None])[ids >= 0, :, 0])


@pytest.mark.parametrize(
    ("a_format", "b_format", "as_pair", "options"),
    [
        ("fp8_1x128", "fp8_128x128", pair, {}),
        ("fp8_128x128", "fp8_128x128", pair, {"recipe": (128, 128, 128)}),
        ("mxfp4", "mxfp4", packed, {"recipe": (1, 1, 32)}),
    ],
)
def test_groups_may_come_in_any_order(a_format, b_format, as_pair, options):
    ids = int32([2] * 100 + [-1] * 28 + [0, 0, 1, 2, 0])
    a, w = every_code(len(ids), 256, format=a_format), every_code(3, 4, 256, format=b_format)
    d = nans(4, len(ids)).T
    deep_gemm.m_grouped_fp8_gemm_nt_contiguous(as_pair(a), as_pair(w), d, ids, **options)
    assert_same(d, (values(w)[ids] @ values(a)[..., None])[..., 0].to(BF16).masked_fill(ids[:, None] < 0, 0))


@pytest.mark.parametrize("in_order", [True], indirect=True)
def test_a_broken_promise_of_order_is_refused(in_order):
    with pytest.raises(ty.InvalidArgument, match="never decrease"):
        CONTIGUOUS(A, W, D, int32([1, 1, 0, 0]))
    assert D.isnan().all()


def test_masked_rows_stay(device):
    a = scaled(4, 8, 256, format="fp8_1x128", device=device)
    w = scaled(4, 136, 256, format="fp8_128x128", device=device)
    counts, d = int32([0, 1, 7, 8], device), nans(4, 8, 136, device=device)
    is_past = torch.arange(8, device=device)[:, None] >= counts[:, None, None]
    answer = (values(a) @ values(w).mT).to(BF16).masked_fill(is_past, torch.nan)
    deep_gemm.fp8_m_grouped_gemm_nt_masked(pair(a), pair(w), d, counts, 4)
    assert_same(d, answer)
    if device == "cpu":
        d.fill_(torch.nan)
        deep_gemm.m_grouped_bf16_gemm_nt_masked(values(a).to(BF16), values(w).to(BF16), d, counts, 4)
        assert_same(d, answer)


@pytest.mark.gpu
def test_a_graph_follows_the_row_ids_and_shows_bad_ones(in_order):
    a, w = scaled(40, 256, format="fp8_1x128", device="cuda"), scaled(6, 136, 256, format="fp8_128x128", device="cuda")
    ids, d, graph = int32([0] * 40, "cuda"), nans(40, 136, device="cuda"), torch.cuda.CUDAGraph()
    deep_gemm.m_grouped_fp8_gemm_nt_contiguous(pair(a), pair(w), d, ids)
    with torch.cuda.graph(graph):
        deep_gemm.m_grouped_fp8_gemm_nt_contiguous(pair(a), pair(w), d, ids)
    ids[17:] = 4
    ids[39] = 4 if in_order else 1
    graph.replay()
    assert_same(d, (values(w)[ids] @ values(a)[..., None])[..., 0].to(BF16))
    ids[39] = 1 if in_order else 6
    graph.replay()
    assert d[: 40 if in_order else 39].isnan().all()


@ON_CPU_AND_GPU
def test_the_calls_trace_and_then_show_bad_ids(device, in_order):
    def layer(x, w, ids, ends):
        a, b = deep_gemm.per_token_cast_to_fp8(x, True), deep_gemm.per_block_cast_to_fp8(w, False)
        results = x.new_zeros(4, 6, 8)
        deep_gemm.fp8_gemm_nt(a, (b[0][0], b[1][0]), results[0])
        deep_gemm.m_grouped_fp8_gemm_nt_contiguous(a, b, results[1], ids)
        deep_gemm.m_grouped_fp8_gemm_nt_contiguous(a, b, results[2], ends, use_psum_layout=True)
        deep_gemm.m_grouped_bf16_gemm_nt_masked(x.view(2, 3, -1), w, results[3].view(2, 3, -1), ends // 2, 1)
        return results

    compiled = compile_for(device, layer)
    x, w = integers(6, 128, device=device), integers(2, 8, 128, device=device)
    ids, ends = int32([0, 0, -1, 1, 1, 1], device), int32([4, 6], device)
    assert_same(compiled(x, w, ids, ends), layer(x, w, ids, ends))
    bad_ids = ids.flip(0) if in_order else int32([0, 0, 0, 1, 1, 2], device)
    assert compiled(x, w, bad_ids, ends)[1, : 6 if in_order else 5].isnan().all()


def test_the_count_of_sms_is_a_limit():
    a, d = integers(4, 8), nans(4, 4)
    deep_gemm.set_num_sms(3)
    try:
        assert deep_gemm.get_num_sms() == 3
        with pytest.raises(ty.InvalidArgument, match="sm_limit"):  # The reference has no SMs.
            deep_gemm.bf16_gemm_nt(a, a, d)
    finally:
        deep_gemm.set_num_sms(0)
    deep_gemm.bf16_gemm_nt(a, a, d)
    assert_same(d, a @ a.T)


@pytest.mark.parametrize("use_ue8m0", [False, True])
@pytest.mark.parametrize(
    ("cast", "format"),
    [(deep_gemm.per_token_cast_to_fp8, "fp8_1x128"), (deep_gemm.per_block_cast_to_fp8, "fp8_128x128")],
)
def test_casts_follow_the_formula(cast, format, use_ue8m0):
    x = torch.randn(130, 300, dtype=BF16)
    codes, scales = cast(x, use_ue8m0)
    least = block_amax(x.float(), format) / 448
    assert scales.is_contiguous()
    assert_same(scales, least.log2().ceil().exp2() if use_ue8m0 else least)
    assert_same(codes.float(), (x / spread(scales, x.shape, format)).to(E4M3).float())


def test_packed_scales_are_the_exponents():
    x = torch.randn(5, 160)
    scales = deep_gemm.per_token_cast_to_fp8(x, True, 32)[1]
    words = deep_gemm.per_token_cast_to_fp8(x, True, 32, use_packed_ue8m0=True)[1]
    assert (words.dtype, words.shape) == (torch.int32, (5, 2))
    assert_same(words.view(torch.uint8)[:, :5], (scales.log2() + 127).byte())


def test_aligned_scales_lie_in_padded_columns():
    scales = torch.randn(2, 5, 3)
    aligned = deep_gemm.get_mn_major_tma_aligned_tensor(scales)
    assert aligned.stride() == (24, 1, deep_gemm.get_tma_aligned_size(5, 4))
    assert_same(aligned, scales)
    assert deep_gemm.get_mn_major_tma_aligned_tensor(aligned) is aligned


A, W = pair(scaled(4, 128, format="fp8_1x128")), pair(scaled(2, 8, 128, format="fp8_128x128"))
B, D = (W[0][0], W[1][0]), nans(4, 8)
DENSE, CONTIGUOUS = deep_gemm.fp8_gemm_nt, deep_gemm.m_grouped_fp8_gemm_nt_contiguous


@pytest.mark.parametrize(
    ("function", "arguments", "options", "message"),
    [
        (DENSE, (A[0], B, D), {}, "`a` is of type Tensor, but must be a pair"),
        (DENSE, ((A[0].bfloat16(), A[1]), B, D), {}, "`a` holds torch.bfloat16"),
        (DENSE, (A, B, None), {}, "`d` is of type NoneType"),
        (DENSE, (A, B, D), {"recipe": (1, 128)}, "three sizes"),
        (DENSE, (A, B, D), {"recipe_a": (1, 128)}, "`recipe_b` is None"),
        (DENSE, (A, B, D), {"recipe": (1, 1, 128), "recipe_b": (1, 128)}, "`recipe` is given with"),
        (DENSE, (A, B, D), {"recipe": (1, 1, 128)}, "scales"),
        (DENSE, (A, (B[0], torch.ones(8, 2).int()), D), {}, "2 words of packed scales"),
        (CONTIGUOUS, (A, W, D[:3], int32([1, 1, 0, 0])), {}, "`out`"),
        (CONTIGUOUS, (A, W, D, int32([0, 0, 1, 2])), {}, "ids below 2"),
        (CONTIGUOUS, (A, W, D, int32([2, 4])), {}, "2 entries, for 4 rows"),
        (CONTIGUOUS, (A, W, D, torch.zeros(4).long()), {}, "must be int32"),
        (deep_gemm.m_grouped_fp8_gemm_nt_masked, (W, W, nans(2, 8, 8), None, 1), {"recipe": (128,) * 3}, "`masked_m`"),
        (deep_gemm.per_token_cast_to_fp8, (D, False, 128, True), {}, "True with `use_packed_ue8m0`"),
        (deep_gemm.set_num_sms, (-1,), {}, "from 0 up"),
    ],
)
def test_refusals(function, arguments, options, message):
    with pytest.raises(ty.InvalidArgument, match=message):
        function(*arguments, **options)
    assert D.isnan().all()
