"""Each refusal names `grouped_gemm`, and comes before anything is written."""

import pytest
import torch

import tilery as ty
from grouped import int32, operands
from support import integers

# The call has a (10, 16), b (3, 16, 24) and out (10, 24). `t` makes a tensor, and `i` one of int32.
REFUSALS = {
    "no offsets": (lambda t, i: {"offsets": None}, "there are no `offsets`"),
    "counts for rows": (lambda t, i: {"counts": i([1, 2, 3])}, "there are `counts`"),
    "offsets for masked": (lambda t, i: {"a": t(3, 10, 16)}, "there are `offsets`"),
    "groups differ": (lambda t, i: {"a": t(2, 10, 16), "offsets": None}, "has 2 groups, but `b`"),
    "vector": (lambda t, i: {"a": t(16)}, "`a` (bf16 [16]) must be one matrix"),
    "K": (lambda t, i: {"a": t(10, 17)}, "has 17 columns"),
    "leading 0": (lambda t, i: {"offsets": i([0, 1, 2, 3])}, "must be int32 [3], one value for each group: its end"),
    "long offsets": (lambda t, i: {"offsets": i([1, 2, 3]).long()}, "`offsets` (int64 [3]) must be int32 [3]"),
    "matrix of offsets": (lambda t, i: {"offsets": i([1, 2, 3])[None]}, "must have one axis"),
    "list of offsets": (lambda t, i: {"offsets": [1, 2, 3]}, "`offsets` is of type list"),
    "decreasing": (lambda t, i: {"offsets": i([4, 3, 2]), "check": True}, "`offsets[1]` is 3, but must be from 4"),
    "negative": (lambda t, i: {"offsets": i([-1, 3, 4]), "check": True}, "`offsets[0]` is -1"),
    "past the end": (lambda t, i: {"offsets": i([1, 2, 11]), "check": True}, "to 10, which is M"),
    "count": (
        lambda t, i: {"a": t(3, 4, 16), "offsets": None, "counts": i([4, 0, 5]), "out": None, "check": True},
        "`counts[2]` is 5, but must be from 0 to 4",
    ),
    "shape of out": (lambda t, i: {"out": t(3, 10, 24)}, "must have the shape [10, 24]"),
    "fp8 out": (lambda t, i: {"out": t(10, 24).to(torch.float8_e4m3fn)}, "and quantize that"),
    "fp8 out_dtype": (lambda t, i: {"out_dtype": "e4m3"}, '`out_dtype` is "e4m3"'),
    "other out_dtype": (lambda t, i: {"out_dtype": "fp32"}, "`out_dtype` is fp32, but `out` is bf16"),
    "bias": (lambda t, i: {"bias": t(2, 24)}, "must have the shape [24] or [3, 24]"),
    "type of alpha": (lambda t, i: {"alpha": t(3)}, "`alpha` (bf16 [3]) must be fp32 [3]"),
    "alpha is text": (lambda t, i: {"alpha": "2"}, "`alpha` is '2'"),
    "betas without c": (lambda t, i: {"beta": t(3).float()}, "there is no `c`"),
    "alphas for int32": (
        lambda t, i: {"a": t(10, 16).char(), "b": t(3, 16, 24).char(), "alpha": t(3).float(), "out": None},
        "but `alpha` scales them",
    ),
    "gated columns": (lambda t, i: {"a": t(3, 10, 16), "b": t(16, 48), "activation": "swiglu"}, "share out N"),
    "activation": (lambda t, i: {"activation": "tanh"}, '`activation` is "tanh"'),
    "hint": (lambda t, i: {"typical_size": -1}, "`typical_size` is -1"),
    "check": (lambda t, i: {"check": "no"}, "must be True or False"),
    "choice": (lambda t, i: {"stages": 1}, "`stages`"),
    "form of a choice": (lambda t, i: {"raster": "up"}, '`raster` is "up"'),
}


@pytest.mark.parametrize(("change", "words"), REFUSALS.values(), ids=REFUSALS)
def test_refusals(device, change, words):
    out = torch.full((10, 24), 77, dtype=torch.bfloat16, device=device)
    changes = change(lambda *shape: integers(*shape, device=device), lambda values: int32(values, device))
    with pytest.raises(ty.InvalidArgument, match=r"^grouped_gemm: ") as refusal:
        ty.grouped_gemm(**{**operands("rows", [2, 0, 5], device=device), "out": out, **changes})
    assert words in str(refusal.value)
    assert (out == 77).all()


def test_the_cpu_always_checks_the_sizes():
    with pytest.raises(ty.InvalidArgument, match=r"`offsets\[0\]` is 9, but must be from 0 to 7, which is K"):
        ty.grouped_gemm(integers(2, 7), integers(7, 2), int32([9]))


def test_out_may_not_overlap_the_offsets(device):
    out = torch.zeros(10, 24, device=device)
    call = {**operands("rows", [2, 0, 5], device=device), "offsets": out[4, :3].view(torch.int32)}
    with pytest.raises(ty.InvalidArgument, match="overlaps `offsets`"):
        ty.grouped_gemm(**call, out=out)


def test_an_unknown_keyword():
    with pytest.raises(TypeError, match=r"^grouped_gemm\(\) got an unexpected keyword argument 'offs'"):
        ty.grouped_gemm(**operands("rows", [1]), offs=None)
