"""The gradients of `gemm` and `grouped_gemm`, and what a backward pass says where there are none."""

import copy
import weakref

import pytest
import torch
from torch.autograd import forward_ad, gradcheck, gradgradcheck

import tilery as ty
from support import ON_CPU_AND_GPU, assert_same, compile_for, integers
from tilery.ops import no_backward

ACTIVATIONS = ("relu", "gelu", "silu", "swiglu", "clamped_swiglu")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def leaves(*shapes, dtype=torch.float64):
    return [(3 * torch.randn(shape, dtype=dtype)).requires_grad_() for shape in shapes]


def int32(*values, device="cpu"):
    return torch.tensor(values, dtype=torch.int32, device=device)


def gradients(result, inputs):
    """For a gradient of small integers that depends only on the shape of the result."""
    results = result if isinstance(result, list) else [result]
    given = [(torch.arange(x.numel(), device=x.device) * 7 % 5 - 2).view(x.shape).to(x.dtype) for x in results]
    return torch.autograd.grad(results, inputs, given)


@pytest.mark.parametrize(
    ("a", "b", "c", "bias"),
    [
        ((3, 2), (2, 4), (3, 4), (4,)),
        ((2, 3, 2), (2, 4), (3, 1), (4,)),
        ((3, 2), (2, 2, 4), (), (4,)),
        ((2, 1, 3, 2), (3, 2, 1), (3, 3, 1), (1,)),
        ((2,), (3, 2, 4), (4,), (4,)),
        ((2, 3, 2), (2,), (2, 1), None),
        ((2,), (2,), (), None),
        ((3, 0), (0, 2), (3, 2), (2,)),
    ],
)
def test_every_shape_of_gemm(a, b, c, bias):
    def run(a, b, c, bias=None):
        return ty.gemm(a, b, c=c, bias=bias, alpha=0.5, beta=-2)

    assert gradcheck(run, leaves(*[shape for shape in (a, b, c, bias) if shape is not None]))


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_every_activation_to_the_second_order(activation):
    def run(x, w, bias):
        return ty.gemm(x.T, w.T, bias=bias, alpha=0.7, activation=activation)

    inputs = leaves((2, 4), (6, 2), (6,))
    assert gradcheck(run, inputs)
    assert gradgradcheck(run, inputs, fast_mode=True)


@pytest.mark.parametrize("conjugate_a", [False, True])
@pytest.mark.parametrize("conjugate_b", [False, True])
def test_complex_products(conjugate_a, conjugate_b):
    inputs = a, b, c, bias = [torch.randint(-3, 4, (*s, 2)).float() for s in ((2, 3, 4), (5, 4), (3, 5), (5,))]
    a, b, c, bias = (torch.view_as_complex(x.requires_grad_()) for x in inputs)
    keywords = {"alpha": 1 + 2j, "beta": 1j, "conjugate_a": conjugate_a, "conjugate_b": conjugate_b}
    z = (1 + 2j) * (a.conj() if conjugate_a else a) @ (b.mH if conjugate_b else b.mT) + 1j * c + bias
    planar = ty.gemm(ty.Planar(a.real + 0, -a.imag).conj(), b.T, c=c, bias=bias, **keywords)
    listed = ty.grouped_gemm(list(a), [b.T] * 2, c=[c] * 2, bias=[bias] * 2, **keywords)
    weights = torch.randint(-3, 4, (2, 3, 5, 2)).float()

    def through(result):
        return torch.autograd.grad(torch.view_as_real(result), inputs, weights, retain_graph=True)

    for result in (
        ty.gemm(a, b.T, c=c, bias=bias, **keywords),
        torch.complex(planar.real, planar.imag),
        torch.stack(listed),
    ):
        assert_same(through(result), through(z))


FORMS = {  # a, b, the result, the sizes
    "rows": ((6, 2), (3, 2, 4), (6, 4), {"offsets": int32(2, 2, 5)}),
    "K": ((2, 6), (6, 4), (3, 2, 4), {"offsets": int32(2, 2, 5)}),
    "columns": ((3, 2, 2), (2, 6), (2, 6), {"offsets": int32(2, 2, 5)}),
    "masked": ((3, 3, 2), (3, 2, 4), (3, 3, 4), {"counts": int32(2, 0, 3)}),
    "batched": ((3, 3, 2), (3, 2, 4), (3, 3, 4), {}),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("per_group", [False, True])
def test_every_form_of_groups(form, per_group):
    a, b, result, sizes = FORMS[form]
    factors = {"alpha": torch.tensor([1, 2, -0.5]), "beta": torch.tensor([3.0, 1, 0])} if per_group else {"beta": 2}

    def run(a, b, c, bias):
        if per_group:  # Transposed memory takes another form of product.
            a, b = a.mT.contiguous().mT, b.mT.contiguous().mT
        return ty.grouped_gemm(a, b, c=c, bias=bias, activation="silu" if per_group else None, **sizes, **factors)

    assert gradcheck(run, leaves(a, b, result[per_group:], (3, result[-1])[not per_group :]), fast_mode=True)


@pytest.mark.parametrize("form", ["rows", "masked"])
def test_what_is_in_no_group_reaches_no_gradient(form):
    a_shape, b_shape, result, sizes = FORMS[form]
    inputs = a, b, bias = leaves(a_shape, b_shape, (4,))
    unused = ty.grouped_gemm(torch.ones(a_shape), torch.ones(b_shape), **sizes)[..., :1] == 0
    y = ty.grouped_gemm(a.masked_fill(unused, torch.nan), b, bias=bias, **sizes)
    spoiled = torch.autograd.grad(y, inputs, torch.ones(result).masked_fill(unused, torch.nan))
    assert_same(spoiled, torch.autograd.grad(ty.grouped_gemm(a, b, bias=bias, **sizes).sum(), inputs))
    assert not spoiled[0].masked_select(unused).any()


def test_lists():
    def run(x, y, w, v, bias):
        frozen = torch.ones(4, 3, dtype=x.dtype)
        a, b = [x, y, y], [w.T, v, frozen.T]
        return tuple(ty.grouped_gemm(a, b, bias=[bias, bias[:2], bias], alpha=[1, -2, 3], activation="swiglu"))

    assert gradcheck(run, leaves((3, 2), (1, 3), (4, 2), (3, 2), (4,)), fast_mode=True)


def training_step(x, w, bias, experts, offsets):
    hidden = ty.gemm(x, w.T, bias=bias, activation="relu")
    return ty.grouped_gemm(hidden.flatten(0, 1), experts.mT, offsets, bias=bias.expand(2, -1))


def training_inputs(device, tokens=10):
    shapes = (2, tokens, 16), (16, 16), (16,), (2, 16, 16)
    signs = [integers(*shape, device=device).sign().requires_grad_() for shape in shapes]
    return *signs, int32(7, 18, device=device)


def test_bf16_under_the_rules_of_a_gpu(device):
    *inputs, offsets = training_inputs(device)
    exact = x, w, bias, experts = [tensor.detach().double().requires_grad_() for tensor in inputs]
    hidden = (x @ w.T + bias).relu().flatten(0, 1)
    rows = torch.cat([hidden[:7] @ experts[0].T + bias, hidden[7:18] @ experts[1].T + bias, 0 * hidden[18:]])
    with torch.autocast(device, torch.float16):  # It changes nothing.
        found = gradients(training_step(*inputs, offsets), inputs)
    assert_same(found, tuple(gradient.bfloat16() for gradient in gradients(rows, exact)))
    assert found[1].is_contiguous()


@ON_CPU_AND_GPU
def test_gradients_of_compiled_code(device):
    torch.compiler.reset()
    compiled = compile_for(device, training_step, dynamic=True)
    for tokens, stance in ((10, "default"), (13, "fail_on_recompile")):
        *inputs, offsets = training_inputs(device, tokens)
        with torch.compiler.set_stance(stance):
            assert_same(
                gradients(compiled(*inputs, offsets), inputs), gradients(training_step(*inputs, offsets), inputs)
            )


def test_a_frozen_weight_passes_the_gradient_on(device):
    weight = torch.nn.Parameter(3 * integers(16, 64, device=device).sign())
    prepared = ty.prepare(ty.quantize(weight, "mxfp4"))
    x = integers(8, 64, device=device).requires_grad_()
    activations = x * 1
    alive, y = weakref.ref(activations), ty.gemm(activations, prepared.T)
    del activations
    assert alive() is None
    assert_same(gradients(y, [x]), gradients(x @ weight.T, [x]))


@pytest.mark.parametrize(
    "freeze",
    [
        lambda w: ty.quantize(w, "nvfp4"),
        lambda w: ty.sparsify(ty.quantize(w, "fp8_row"), prune=True),
        lambda w: w.detach().to(torch.float8_e4m3fn),
    ],
)
def test_every_kind_of_frozen_weight(freeze):
    w = freeze(torch.nn.Parameter(torch.randn(4, 16)))
    assert gradcheck(lambda x: ty.gemm(x, w.T, activation="gelu") + ty.gemm(w, x.T).T, leaves((2, 16)), fast_mode=True)


def into_out(x):
    out = torch.zeros(4, 4, dtype=x.dtype)
    ty.gemm(x, x.T, out=out)
    return out


def into_bytes(x):
    out = ty.quantize(x.detach(), "mxfp4")
    assert ty.quantize(x, "mxfp4", out=out) is out
    return ty.convert_scales(out, "interleaved").T.dequantize()


def through_experts(x):
    return ty.moe(x, x.new_ones(1, 64, 32), x.new_ones(1, 32, 32), int32(0, 0, 0, 0)[:, None], x.new_ones(4, 1))


WITHOUT_GRADIENT = {
    "gemm with `out` has no gradient": into_out,
    "moe has no gradient": through_experts,
    "dequantize of a quantized input has no gradient": into_bytes,
    "gemm of a quantized input has no gradient": lambda x: (
        x[:, :4] + ty.gemm(ty.gemm(x.T, x, out_dtype="mxfp4"), x.detach().T)[:4]
    ),
    "gemm has no gradient for `a.codes`": lambda x: ty.gemm(ty.quantize(x * 1, "fp8_row"), x.detach().T),
    "gemm has no gradient for a quantized result": lambda x: ty.gemm(x, x.T, out_dtype="e4m3").float(),
    "grouped_gemm has no gradient for `alpha`": lambda x: ty.grouped_gemm(x[None], x.T[None], alpha=x[0, :1].float()),
    "mine has no gradient": lambda x: no_backward("mine", ty.attention, *[x[None, None]] * 3, return_lse=True)[0],
}


@pytest.mark.parametrize("message", WITHOUT_GRADIENT)
@pytest.mark.parametrize("compiled", [False, True])
def test_a_backward_pass_is_told_what_has_no_gradient(message, compiled):
    torch.compiler.reset()
    run, (x,) = WITHOUT_GRADIENT[message], leaves((4, 32), dtype=torch.bfloat16)
    with torch.no_grad():
        expected = run(x)
    result = (torch.compile(run, fullgraph=True, backend="aot_eager") if compiled else run)(x)
    assert_same(result, expected)
    with pytest.raises(ty.Error, match=message):
        result.sum().backward()


def test_codes_on_given_scales_end_no_gradient_in_silence():
    (x,), scales = leaves((4, 32), dtype=torch.float32), torch.ones(4)
    q = ty.quantize(x, "int8_row", scales=scales)
    assert q.scales is scales
    with pytest.raises(ty.Error, match="has no gradient"):
        torch.autograd.grad((x + q.to("cpu").dequantize()).sum(), x)
    assert not ty.prepare(q).dequantize().requires_grad
    assert not copy.deepcopy(q).dequantize().requires_grad


def test_a_tangent_is_refused():
    x = torch.ones(2, 2)
    with forward_ad.dual_level():
        assert_same(ty.gemm(x, x), x @ x)
        with pytest.raises(ty.InvalidArgument, match="`b` has a tangent"):
            ty.gemm(x, forward_ad.make_dual(x, x))


def test_a_weight_from_inference_mode_still_multiplies():
    (x,) = leaves((4, 32))
    with torch.inference_mode():
        w = ty.quantize(x, "int8_row")
    y = ty.gemm(x, w.T)
    assert_same(y, ty.gemm(x.detach(), w.T))
    with pytest.raises(ty.Error, match="was made in inference mode"):
        y.sum().backward()


@pytest.mark.filterwarnings("error")
def test_out_may_update_a_parameter():
    (w,) = leaves((2, 2))
    x, expected = torch.ones(2, 2, dtype=w.dtype), w.detach() + 2
    assert ty.gemm(x, x, c=w, out=w) is w
    assert w.is_leaf
    assert_same(w, expected)


def test_an_out_that_can_have_no_history_is_written_with_a_warning():
    x, leaf = leaves((2, 2), (2, 2))
    for out in (leaf, torch.zeros(4, 2, dtype=x.dtype).chunk(2)[0]):
        with pytest.warns(UserWarning, match="a backward pass would miss the call") as caught:
            torch.testing.assert_close(ty.gemm(x, x, out=out), x @ x)
        assert caught[0].filename == __file__


def test_arrays_of_two_libraries_still_multiply():
    x, w = leaves((2, 3), (3, 2))
    result = ty.gemm(x, w.detach().numpy())
    torch.testing.assert_close(result, x @ w)
    with pytest.raises(ty.Error, match="several libraries"):
        result.sum().backward()
