"""The kinds of tensor that PyTorch programs really pass."""

import sys

import pytest
import torch
from torch.testing._internal.two_tensor import TwoTensor

import tilery as ty
from support import assert_same, integers, product
from tilery._frameworks.torch import Torch


@pytest.fixture
def a(device):
    return integers(16, 8, device=device)


@pytest.fixture
def b(device):
    return integers(8, 24, device=device)


@pytest.mark.parametrize("records", [False, True])
def test_parameters(a, b, records):
    with torch.set_grad_enabled(records):
        d = ty.gemm(torch.nn.Parameter(a), torch.nn.Parameter(b) * 1)
    assert type(d) is torch.Tensor
    assert d.requires_grad == records
    assert_same(d, product(a, b))


def test_autograd_notices_that_out_was_overwritten(a, b):
    saved = product(a, b)
    loss = (torch.nn.Parameter(saved.clone()) * saved).sum()
    ty.gemm(a, b, out=saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_inference_mode(a, b):
    with torch.inference_mode():
        out = ty.gemm(a, b)
        assert_same(ty.gemm(a, b, out=out), product(a, b))


def test_a_subclass_keeps_its_kind(a, b):
    class Tagged(torch.Tensor):
        pass

    d = ty.gemm(a.as_subclass(Tagged), b)
    assert type(d) is Tagged
    assert_same(d.as_subclass(torch.Tensor), product(a, b))


def test_a_wrapper_subclass_gets_the_op(a, b):
    d = ty.gemm(TwoTensor(a, -a), b)
    assert_same((d.a, d.b), (product(a, b), product(-a, b)))


def test_meta_tensors_give_one(a, b):
    d = ty.gemm(a.to("meta"), ty.quantize(b.T.to("meta"), "mxfp4").T)
    assert (d.device.type, d.dtype, d.shape) == ("meta", a.dtype, (16, 24))
    for pair in ((a.to("meta"), b), (a, b.to("meta"))):
        with pytest.raises(ty.InvalidArgument, match="is on meta"):
            ty.gemm(*pair)


def test_vmap_is_refused(a, b):
    with pytest.raises(ty.InvalidArgument, match="`a` has no memory of its own"):
        torch.vmap(lambda row: ty.gemm(row, b))(a)


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
def test_a_nested_tensor_is_refused(a, b):
    with pytest.raises(ty.InvalidArgument, match="nested"):
        ty.gemm(torch.nested.nested_tensor([a, a[:3]]), b)


def test_lazily_negated_views(a, b):
    assert_same(ty.gemm(a._neg_view(), b), product(-a, b))
    with pytest.raises(ty.InvalidArgument, match="`out` is a lazily negated view"):
        ty.gemm(a, b, out=product(a, b)._neg_view())


def test_the_result_is_an_ordinary_tensor(a, b):
    assert ty.gemm(a, b).untyped_storage().resizable()


def test_the_default_device_plays_no_part(a, b):
    with torch.device("meta"):
        d = ty.gemm(a, b)
    assert_same(d, product(a, b))


def test_a_warm_call_runs_no_python_but_the_question_of_tracing(a, b):
    bias = b[0].clone()
    ty.gemm(a, b, bias=bias, out_dtype=torch.float32)
    frames = []
    sys.setprofile(lambda frame, event, _: frames.append(frame.f_code.co_name) if event == "call" else None)
    try:
        ty.gemm(a, b, bias=bias, alpha=2, activation="relu", out_dtype=torch.float32)
    finally:
        sys.setprofile(None)
    assert frames == ["gemm", "is_traced", "is_dynamo_compiling"]


def test_no_references_leak(a, b):
    out = product(a, b)
    before = [sys.getrefcount(tensor) for tensor in (a, b, out)]
    ty.gemm(a, b, c=out, out=out)
    result = ty.gemm(a, b)
    assert [sys.getrefcount(tensor) for tensor in (a, b, out)] == before
    fresh = product(a, b)
    assert sys.getrefcount(result) == sys.getrefcount(fresh)


def test_a_pytorch_without_the_exchange_table(a, b, monkeypatch):
    class Unseen(torch.Tensor):
        pass

    monkeypatch.setattr(Torch, "has_short_path", False)
    d = ty.gemm(a.as_subclass(Unseen), b, out_dtype=torch.float32)
    assert_same(d.as_subclass(torch.Tensor), product(a, b, torch.float32))


@pytest.mark.gpu
def test_pinned_memory_is_on_the_cpu():
    a, b = integers(16, 8).pin_memory(), integers(8, 24).pin_memory()
    assert_same(ty.gemm(a, b), product(a, b))
