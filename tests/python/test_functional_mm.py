"""The stand-ins for PyTorch's scaled and grouped products."""

from itertools import pairwise

import pytest
import torch
import torch.nn.functional as F
from torch.nn.functional import ScalingType, SwizzleType

import tilery as ty
from grouped import int32
from scaled import E4M3, E5M2, every_code, scaled, values
from support import ON_CPU_AND_GPU, assert_same, compile_for, integers
from tilery.functional import _scaled_mm, grouped_mm, scaled_grouped_mm, scaled_mm

FP32, BF16 = torch.float32, torch.bfloat16
SWIZZLED = SwizzleType.SWIZZLE_32_4_4
RECIPES = {
    "fp8": ScalingType.TensorWise,
    "fp8_row": ScalingType.RowWise,
    "fp8_1x128": ScalingType.BlockWise1x128,
    "fp8_128x128": ScalingType.BlockWise128x128,
    "nvfp4": ScalingType.BlockWise1x16,
    "mxfp4": ScalingType.BlockWise1x32,
    "mxfp8": ScalingType.BlockWise1x32,
}
FP8_PAIRS = [
    ("fp8", "fp8"),
    ("fp8_row", "fp8_row"),
    ("fp8_1x128", "fp8_128x128"),
    ("fp8_1x128", "fp8_1x128"),
    ("fp8_128x128", "fp8_1x128"),
]
MICRO = ["nvfp4", "mxfp4", "mxfp8"]


def codes_of(q):
    return q.codes.view(torch.float4_e2m1fn_x2) if q.format.element == "e2m1" else q.codes


def typed(scales, format):
    return scales.view(E4M3 if format == "nvfp4" else torch.float8_e8m0fnu)


def swizzle(scales):
    """Flat tiles of bytes, whose padding is NaN in both types."""
    padded = F.pad(scales, (0, -scales.shape[1] % 4, 0, -scales.shape[0] % 128), value=255)
    return padded.reshape(padded.shape[0] // 128, 4, 32, padded.shape[1] // 4, 4).permute(0, 3, 2, 1, 4).flatten()


def in_columns(scales):
    return scales.T.contiguous().T


def as_scaled_mm_takes(q, format, is_b):
    if format in MICRO:
        return typed(swizzle(q.scales), format)
    if format == "fp8_128x128":
        return F.pad(q.scales, (0, -q.scales.shape[1] % 4), value=torch.nan).T
    if format == "fp8_1x128":
        return in_columns(q.scales)
    return q.scales.T if is_b else q.scales


def product(a, w, dtype=FP32):
    return (values(a) @ values(w).mT).to(dtype)


@pytest.mark.parametrize(("a_format", "b_format"), [*FP8_PAIRS, *zip(MICRO, MICRO, strict=True), ("mxfp8", "mxfp4")])
def test_each_recipe_gives_the_product(a_format, b_format):
    a, w = every_code(130, 288, format=a_format), every_code(200, 288, format=b_format)
    scales = as_scaled_mm_takes(a, a_format, False), as_scaled_mm_takes(w, b_format, True)
    inputs, bias = (codes_of(a), codes_of(w).T), integers(200)
    levels = [(scales[0], RECIPES[a_format]), (scales[1], RECIPES[b_format])]
    swizzles = [SWIZZLED if a_format in MICRO else None] * 2
    if a_format == "nvfp4":
        levels = [([s, a.global_scale], [recipe, ScalingType.TensorWise]) for s, recipe in levels]
        swizzles = [[SWIZZLED, SwizzleType.NO_SWIZZLE]] * 2
    got = scaled_mm(*inputs, *levels[0], *levels[1], *swizzles, bias, contraction_dim=(1, 0))
    assert_same(got, (product(a, w, torch.float64) + bias).to(BF16))

    if a_format not in MICRO:  # The older function has all scales lie as their matrices do.
        scales = a.scales, scales[1] if b_format == "fp8_128x128" else w.scales.T
    one_level = product(a, w) * (16 if a_format == "nvfp4" else 1)
    assert_same(_scaled_mm(*inputs, *scales, out_dtype=FP32), one_level)


def test_block_scales_need_not_be_swizzled():
    a, w = (every_code(rows, 96, format="mxfp8") for rows in (5, 7))
    levels = [part for q in (a, w) for part in (typed(q.scales, "mxfp8"), ScalingType.BlockWise1x32)]
    assert_same(scaled_mm(a.codes, w.codes.T, *levels, output_dtype=FP32), product(a, w))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"out_dtype": E4M3, "scale_result": torch.tensor(4.0)},
        {"out_dtype": E5M2, "scale_result": torch.tensor(0.5)},
        {"out_dtype": BF16, "bias": torch.arange(32.0, dtype=BF16), "use_fast_accum": True},
    ],
)
def test_scaled_mm_agrees_with_pytorchs_on_the_cpu(options):
    inputs = integers(5, 16).to(E4M3), integers(32, 16).to(E4M3).T, torch.tensor(0.5), torch.tensor([4.0])
    theirs = torch._scaled_mm(*inputs, **options)
    out = torch.empty_like(theirs)
    assert _scaled_mm(*inputs, **options, out=out) is out
    for ours in (out, _scaled_mm(*inputs, **options)):
        assert ours.dtype == theirs.dtype
        assert_same(ours.float(), theirs.float())


def test_the_kernels_take_padded_scales(device):
    a, w = scaled(20, 256, format="fp8_1x128", device=device), scaled(136, 256, format="fp8_128x128", device=device)
    got = _scaled_mm(a.codes, w.codes.T, a.scales, as_scaled_mm_takes(w, "fp8_128x128", True), out_dtype=BF16)
    assert_same(got, product(a, w, BF16))


@pytest.mark.gpu
@pytest.mark.parametrize(("a_format", "b_format"), FP8_PAIRS[:4])
def test_scaled_mm_agrees_with_pytorchs_on_a_gpu(a_format, b_format):
    a, w = scaled(128, 512, format=a_format, device="cuda"), scaled(256, 512, format=b_format, device="cuda")
    a_scales, b_scales = as_scaled_mm_takes(a, a_format, False), as_scaled_mm_takes(w, b_format, True)
    arguments = a.codes, w.codes.T, a_scales, RECIPES[a_format], b_scales, RECIPES[b_format]
    assert_same(scaled_mm(*arguments), F.scaled_mm(*arguments))
    arguments = a.codes, w.codes.T, a_scales, b_scales.T if b_format == "fp8_1x128" else b_scales
    assert_same(_scaled_mm(*arguments, out_dtype=BF16), torch._scaled_mm(*arguments, out_dtype=BF16))


GROUPED_SHAPES = {
    "rows": ((96, 32), (3, 48, 32)),
    "k": ((32, 96), (48, 96)),
    "columns": ((3, 48, 32), (96, 32)),
    "batch": ((3, 16, 32), (3, 48, 32)),
}
ENDS = [32, 32, 96]


@ON_CPU_AND_GPU
@pytest.mark.parametrize("form", GROUPED_SHAPES)
def test_grouped_mm_agrees_with_pytorchs(device, form):
    a, w = (integers(*shape, device=device) for shape in GROUPED_SHAPES[form])
    offs = None if form == "batch" else int32([32, 48, 96], device)
    assert_same(grouped_mm(a, w.mT, offs=offs), F.grouped_mm(a, w.mT, offs=offs))


def grouped_product(form, a, w):
    """Of values in float64, with a list of the groups' parts for a matrix that is split."""
    products = [x @ y.T for x, y in zip(a, w, strict=True)]
    return torch.cat(products, int(form == "columns")) if form in ("rows", "columns") else torch.stack(products)


def group_shapes(form, shape, ends):
    if len(shape) == 3:
        return [shape[1:]] * shape[0]
    sizes = [end - start for start, end in pairwise([0, *ends])]
    return [(shape[0], size) if form == "k" else (size, shape[1]) for size in sizes]


def grouped_operand(form, shape, format, ends, device="cpu"):
    """The codes, the scales and the recipes of groups that were quantized one by one, and each group's values."""
    parts = [every_code(*each, format=format, device=device) for each in group_shapes(form, shape, ends)]
    join = torch.stack if len(shape) == 3 else torch.cat
    codes = [part.codes.view(torch.uint8) for part in parts]
    codes = (torch.cat(codes, 1) if form == "k" else join(codes)).view(codes_of(parts[0]).dtype)
    exact = [values(part) for part in parts]
    if format == "fp8_row":
        return codes, join([part.scales[:, 0] for part in parts]), RECIPES[format], exact
    scales = typed(join([swizzle(part.scales) for part in parts]), format)
    if format != "nvfp4":
        return codes, scales, RECIPES[format], exact
    factors = torch.arange(1.0, len(parts) + 1, device=device)
    exact = [x * factor for x, factor in zip(exact, factors, strict=True)]
    return codes, [scales, factors * parts[0].global_scale], [RECIPES[format], ScalingType.TensorWise], exact


@pytest.mark.parametrize("format", ["fp8_row", *MICRO])
@pytest.mark.parametrize("form", GROUPED_SHAPES)
def test_each_group_has_its_own_scales(form, format):
    shapes = [tuple({96: 352, 32: 160}.get(size, size) for size in shape) for shape in GROUPED_SHAPES[form]]
    ends = [192, 192, 352] if form == "k" else [135, 135, 352]
    (a, *a_scales, a_values), (w, *b_scales, w_values) = (grouped_operand(form, s, format, ends) for s in shapes)
    swizzles = [SWIZZLED if format in MICRO else None] * 2
    offs, bias = None if form == "batch" else int32(ends), integers(shapes[1][-2])
    got = scaled_grouped_mm(a, w.mT, *a_scales, *b_scales, *swizzles, bias, offs, FP32)
    assert_same(got, (grouped_product(form, a_values, w_values) + bias).float())


@pytest.mark.parametrize("form", ["rows", "k"])
def test_the_kernels_take_groups_with_scales_for_rows(device, form):
    operands = (grouped_operand(form, shape, "fp8_row", [32, 48, 96], device) for shape in GROUPED_SHAPES[form])
    (a, *a_scales, a_values), (w, *b_scales, w_values) = operands
    arguments, offs = (a, w.mT, *a_scales, *b_scales), int32([32, 48, 96], device)
    got = scaled_grouped_mm(*arguments, offs=offs)
    assert_same(got, grouped_product(form, a_values, w_values).to(BF16))
    if device == "cuda" and torch.cuda.get_device_capability()[0] == 9:
        assert_same(got, F.scaled_grouped_mm(*arguments, offs=offs))


def test_the_kernels_take_groups_with_swizzled_scales(device):
    operands = (grouped_operand("rows", shape, "nvfp4", ENDS, device) for shape in GROUPED_SHAPES["rows"])
    (a, *a_scales, a_values), (w, *b_scales, w_values) = operands
    got = scaled_grouped_mm(a, w.mT, *a_scales, *b_scales, SWIZZLED, SWIZZLED, offs=int32(ENDS, device))
    assert_same(got, grouped_product("rows", a_values, w_values).to(BF16))


def test_grouped_mm_has_pytorchs_gradients():
    a, w = (integers(*shape).requires_grad_() for shape in GROUPED_SHAPES["rows"])
    d_out = integers(96, 48)
    results = [function(a, w.mT, offs=int32([32, 48, 96])) for function in (grouped_mm, F.grouped_mm)]
    assert_same(*(torch.autograd.grad(result, (a, w), d_out) for result in results))


@ON_CPU_AND_GPU
@pytest.mark.parametrize("format", ["nvfp4", "mxfp8"])
def test_the_products_trace(device, format):
    x, y = scaled(5, 256, format="fp8_1x128", device=device), scaled(130, 256, format="fp8_128x128", device=device)
    x, x_scales, y, y_scales = x.codes, x.scales, y.codes.T, as_scaled_mm_takes(y, "fp8_128x128", True)
    operands = (grouped_operand("rows", shape, format, ENDS, device) for shape in GROUPED_SHAPES["rows"])
    (a, *a_scales, _), (w, *b_scales, _) = operands

    def products(one, offs):
        return (
            _scaled_mm(x, y, x_scales, y_scales, scale_result=one).float(),
            scaled_mm(x, y, x_scales, ScalingType.BlockWise1x128, y_scales, ScalingType.BlockWise128x128),
            scaled_grouped_mm(a, w.mT, *a_scales, *b_scales, SWIZZLED, SWIZZLED, offs=offs),
        )

    arguments = torch.tensor(8.0, device=device), int32(ENDS, device)
    assert_same(compile_for(device, products)(*arguments), products(*arguments))


A, B, ONE = torch.zeros(4, 256).to(E4M3), torch.zeros(8, 256).to(E4M3).T, torch.ones(())
TENSOR, ROW, MX = RECIPES["fp8"], RECIPES["fp8_row"], RECIPES["mxfp8"]


@pytest.mark.parametrize(
    ("function", "arguments", "options", "message"),
    [
        (_scaled_mm, (A.float(), B, ONE, ONE), {}, "`input` holds torch.float32"),
        (_scaled_mm, (A[None], B, ONE, ONE), {}, "`input` has 3 axes"),
        (_scaled_mm, (A, B, 1.0, ONE), {}, "`scale_a` is of type float"),
        (_scaled_mm, (A, B, ONE, torch.ones(8, 1)), {}, r"`scale_b` .* fits no recipe. Pass one element, \(1, 8\)"),
        (_scaled_mm, (A, B, ONE, ONE), {"scale_result": ONE, "out_dtype": BF16}, "`scale_result` is given"),
        (scaled_mm, (A, B, ONE, "TensorWise", ONE, TENSOR), {}, "`scale_recipe_a`"),
        (scaled_mm, (A, B, [ONE, ONE], [TENSOR, ROW], ONE, TENSOR), {}, "one and then TensorWise"),
        (scaled_mm, (A, B, [ONE, ONE], TENSOR, ONE, TENSOR), {}, "has 2 tensors, for 1 recipes"),
        (scaled_mm, (A, B, ONE, TENSOR, ONE, ROW), {}, r"`scale_b` has the shape \(\), but RowWise"),
        (scaled_mm, (A, B, ONE.half(), TENSOR, ONE, TENSOR), {}, "scales are fp32"),
        (scaled_mm, (A, B, ONE, TENSOR, ONE, TENSOR), {"swizzle_b": SWIZZLED}, "never swizzled"),
        (scaled_mm, (A, B, ONE, TENSOR, ONE, TENSOR), {"contraction_dim": (1, 1)}, "`contraction_dim`"),
        (scaled_grouped_mm, (A, B, ONE, TENSOR, ONE, TENSOR), {}, "`offs` is of type NoneType"),
        (scaled_grouped_mm, (A, B, torch.ones(4), ROW, ONE, TENSOR), {"offs": int32([16, 32])}, "have 4 each"),
        (scaled_grouped_mm, (A, B, ONE.byte(), MX, ONE, TENSOR, SWIZZLED), {"offs": int32([32])}, "at least 1024"),
    ],
)
def test_the_products_refuse(function, arguments, options, message):
    with pytest.raises(ty.InvalidArgument, match=message):
        function(*arguments, **options)
