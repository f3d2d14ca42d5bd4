"""Grouped GEMM over two lists of matrices."""

import pytest
import torch

import tilery as ty
from grouped import gate, weights
from support import assert_same, integers

SHAPES = [(5, 24, 16), (0, 8, 8), (9, 7, 40), (3, 8, 0)]


def lists(device="cpu"):
    a = [integers(m, k, device=device) for m, _, k in SHAPES]
    return {"a": a, "b": [weights(k, n, device=device) for _, n, k in SHAPES]}


def results(device="cpu"):
    return [integers(m, n, device=device) for m, n, _ in SHAPES]


def changed(items, index, item):
    return [*items[:index], item, *items[index + 1 :]]


def test_each_group_has_its_own_shape(device):
    call = lists(device)
    assert_same(ty.grouped_gemm(**call), [a @ b for a, b in zip(*call.values(), strict=True)])


def test_each_group_has_its_own_epilogue(device):
    call, totals, alphas, betas = lists(device), results(device), [1, 2, -1, 3], [0, 1, 2, None]
    biases = [integers(n, device=device) for _, n, _ in SHAPES]
    right = [
        (alpha * a.double() @ b.double() + (1 if beta is None else beta) * c + bias).bfloat16()
        for a, b, c, bias, alpha, beta in zip(*call.values(), totals, biases, alphas, betas, strict=True)
    ]
    got = ty.grouped_gemm(**call, c=totals, out=tuple(totals), bias=biases, alpha=alphas, beta=betas)
    assert all(each is total for each, total in zip(got, totals, strict=True))
    assert_same(totals, right)


def test_formats_and_gated_activations():
    a = [torch.randn(3, 64, dtype=torch.float64), torch.randn(1, 32, dtype=torch.float64)]
    b = [ty.quantize(torch.randn(n, k), "mxfp4").T for n, k in [(6, 64), (10, 32)]]
    right = [gate(0.5 * x @ ty.dequantize(w, dtype="fp64"), "swiglu") for x, w in zip(a, b, strict=True)]
    torch.testing.assert_close(ty.grouped_gemm(a, [ty.prepare(w) for w in b], alpha=0.5, activation="swiglu"), right)


def test_no_groups():
    assert ty.grouped_gemm([], []) == []


def test_results_may_be_columns_of_one_matrix_and_inputs_shared(device):
    a, b = integers(5, 16, device=device), weights(16, 24, device=device)
    out = a.new_empty(5, 24)
    ty.grouped_gemm([a] * 3, list(b.split(8, 1)), out=list(out.split(8, 1)))
    assert_same(out, a @ b)


def overlapping_results(call):
    out = integers(9, 30)
    return {"out": changed(changed(results(), 0, out[:5, :24]), 2, out[:, 23:])}


REFUSALS = {
    "b is no list": (lambda call: {"b": call["b"][0]}, "`b` is no list, but `a` is a list of 4"),
    "short list": (lambda call: {"alpha": [1, 2]}, "`alpha` is a list of 2, but `a` is a list of 4"),
    "one c": (lambda call: {"c": integers(5, 24)}, "`c` is no list"),
    "offsets": (lambda call: {"offsets": integers(4).int()}, "`offsets` is given, but `a` is a list"),
    "hint": (lambda call: {"typical_size": 4}, "`typical_size` is given"),
    "no array": (lambda call: {"a": changed(call["a"], 1, 1.0)}, "group 1: `a` is of type float"),
    "K": (lambda call: {"b": changed(call["b"], 2, weights(41, 7))}, "group 2: `a` (bf16 [9, 40]) has 40 columns"),
    "batch": (lambda call: {"a": changed(call["a"], 0, integers(2, 5, 16))}, "(bf16 [2, 5, 16]) must be a matrix"),
    "types": (
        lambda call: {name: changed(call[name], 3, call[name][3].half()) for name in "ab"},
        "group 3: the type of `a` is fp16, but in group 0 it is bf16",
    ),
    "formats": (
        lambda call: {"b": changed(call["b"], 2, ty.quantize(call["b"][2].T, "mxfp4").T)},
        "group 2: `b` is quantized, but in group 0 it is plain",
    ),
    "some biases": (
        lambda call: {"bias": [None, integers(8), None, None]},
        "`bias` is given, but in group 0 it is absent",
    ),
    "results overlap": (overlapping_results, "`out` (bf16 [5, 24]) of group 0 overlaps `out` (bf16 [9, 7]) of group 2"),
    "a result is an input": (
        lambda call: {"out": changed(results(), 0, call["a"][2][:5, :24])},
        "of group 0 overlaps `a` (bf16 [9, 40]) of group 2",
    ),
    "choice on the CPU": (lambda call: {"stages": 3}, "`stages` applies to GPU kernels"),
}


@pytest.mark.parametrize(("change", "words"), REFUSALS.values(), ids=REFUSALS)
def test_refusals(change, words):
    call = lists()
    with pytest.raises(ty.InvalidArgument, match=r"^grouped_gemm: ") as refusal:
        ty.grouped_gemm(**{**call, **change(call)})
    assert words in str(refusal.value)
