"""What each of two processes checks for test_distributed.py. Both make the same values, so each knows the answers."""

import copy
import os
import runpy
import sys
from datetime import timedelta
from itertools import product
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor, parallel
from torch.distributed.tensor.debug import CommDebugMode
from torch.distributed.tensor.parallel import parallelize_module

import tilery as ty
from grouped import int32
from scaled import act_order, every_code, values
from support import assert_same, integers
from tilery.distributed import ColwiseParallel, ExpertParallel, RowwiseParallel, distribute_weight
from tilery.nn import Experts, Linear

R, P, S0, S1, S2 = Replicate(), Partial(), Shard(0), Shard(1), Shard(2)
CHECKS = []


def check(function):
    CHECKS.append(function)


def doubles(*shape):
    return integers(*shape, dtype=torch.float64)


def place(mesh, x, placement):
    if isinstance(x, torch.Tensor):
        return distribute_tensor(x.detach().requires_grad_(x.requires_grad), mesh, [placement], src_data_rank=None)
    return distribute_weight(x, mesh, [placement], src_data_rank=None)


def compare(mesh, function, arguments, placements, result, talks=False, tolerance=0.0):
    """The distributed call gives the values and the gradients of the plain one, and is placed as `result`."""
    placed = {**arguments, **{name: place(mesh, arguments[name], each) for name, each in placements.items()}}
    with CommDebugMode() as traffic:
        got = function(**placed)
    assert got.placements == (result,), (placements, got.placements)
    assert (traffic.get_total_counts() > 0) == talks, placements
    answer, whole = function(**arguments), got.full_tensor()
    torch.testing.assert_close(whole, answer, rtol=tolerance, atol=tolerance)
    learned = [name for name, x in arguments.items() if getattr(x, "requires_grad", False)]
    if learned:
        d_out = torch.randint_like(answer, -2, 3)
        gradients = torch.autograd.grad(whole, [placed[name] for name in learned], d_out)
        gradients = [each.full_tensor() if isinstance(each, DTensor) else each for each in gradients]
        answers = torch.autograd.grad(answer, [arguments[name] for name in learned], d_out)
        torch.testing.assert_close(gradients, list(answers), rtol=tolerance, atol=tolerance)


def refused(message, function, *arguments, **options):
    with pytest.raises(ty.InvalidArgument, match=message):
        function(*arguments, **options)


@check
def gemm_divides_any_axis_evenly_or_not(mesh):
    shapes = {"a": (3, 5, 7), "b": (7, 9), "c": (5, 9), "bias": (9,)}
    arguments = {name: doubles(*shape).requires_grad_() for name, shape in shapes.items()} | {"alpha": 2, "beta": 3}
    for placements, result in [
        ({"a": R, "b": R}, R),
        ({"a": S0}, S0),
        ({"a": S1, "c": S0, "bias": R}, S1),
        ({"b": S1, "bias": S0}, S2),
        ({"a": S2, "b": S0, "c": R, "bias": R}, P),
        ({"a": R, "b": S0}, P),
    ]:
        compare(mesh, ty.gemm, arguments, placements, result)
    compare(mesh, ty.gemm, arguments, {"a": S1, "b": S1}, S2, talks=True)  # The weight stays.
    compare(mesh, ty.gemm, arguments, {"a": P, "b": R}, R, talks=True)
    with torch.no_grad():
        compare(mesh, ty.gemm, {name: getattr(x, "data", x) for name, x in arguments.items()}, {"b": S0}, P)
    compare(mesh, ty.gemm, {"a": doubles(6), "b": doubles(2, 6, 4)}, {"b": S2}, S1)
    compare(mesh, ty.gemm, {"a": doubles(4, 6), "b": doubles(6)}, {"a": S1}, P)


@check
def activations_see_whole_sums_and_both_halves(mesh):
    for activation, n in [("relu", 8), ("gelu", 8), ("silu", 8), ("swiglu", 8), *product(["clamped_swiglu"], (8, 6))]:
        arguments = {"a": doubles(3, 6), "b": doubles(6, n), "bias": doubles(n)}
        arguments = {name: x.requires_grad_() for name, x in arguments.items()} | {"activation": activation}
        compare(mesh, ty.gemm, arguments, {"b": S0}, R, talks=True, tolerance=1e-6)
        parts_pairs = activation == "swiglu" or n == 6
        compare(mesh, ty.gemm, arguments, {"b": S1}, R if parts_pairs else S1, talks=parts_pairs, tolerance=1e-6)


def quantized_weights(*shape):
    yield every_code(*shape, format="int4", zeros=True)
    yield every_code(*shape, format="fp8_128x128")
    yield ty.convert_scales(every_code(*shape, format="nvfp4"), "interleaved")
    rows = every_code(*shape, format="fp8_row")
    yield ty.Quantized(rows.codes, rows.scales[..., 0], "fp8_row")
    yield ty.Quantized(rows.codes, torch.tensor(0.5), "fp8")


@check
def quantized_weights_are_cut_between_blocks(mesh):
    x, bias = integers(3, 255), integers(255)  # The second rank gets less.
    for w in quantized_weights(255, 255):
        for weight, placement in product((w, ty.prepare(w)), (S0, S1)):
            arguments = {"a": x, "b": weight.T, "bias": bias, "out_dtype": "fp32"}
            compare(mesh, ty.gemm, arguments, {"b": placement}, P if placement == S0 else S1)
            sharded = place(mesh, weight, placement)
            assert type(sharded.local) is type(weight)
            assert sharded.local.shape[placement.dim] == 128 - mesh.get_rank()
            assert_same(sharded.full().dequantize(), w.dequantize())
        assert_same(ty.dequantize(sharded).full_tensor(), w.dequantize())


@check
def all_ranks_get_the_weight_of_the_source(mesh):
    candidates = [every_code(4, 32, format="nvfp4") for _ in range(2)]
    answer = values(candidates[1])
    assert_same(values(distribute_weight(candidates[mesh.get_rank()], mesh, [S1], src_data_rank=1).full()), answer)


@check
def act_order_weights_stay_prepared(mesh):
    w = act_order(every_code(6, 256, format="int4", zeros=True))
    arguments = {"a": integers(3, 256), "b": ty.prepare(w).T, "out_dtype": "fp32"}
    compare(mesh, ty.gemm, arguments, {"b": S1}, S1)
    compare(mesh, ty.gemm, arguments, {"a": S1, "b": S0}, P, talks=True)
    sharded = place(mesh, ty.prepare(w), S1)
    assert isinstance(sharded.local, ty.Prepared)
    assert_same(sharded.full().codes, w.codes)
    assert_same(sharded.full().group_index, w.group_index)
    refused("act-order weight that was cut along K", ty.dequantize, sharded)
    lopsided = ty.Quantized(w.codes, w.scales, "int4", group_index=torch.zeros_like(w.group_index))
    refused("not one permutation", place, mesh, lopsided, S1)


@check
def a_gated_weight_is_cut_in_each_half(mesh):
    w, x, bias = every_code(8, 32, format="mxfp4"), integers(3, 32), integers(8)
    sharded = distribute_weight(w, mesh, [S0], gated=True)
    got = ty.gemm(x, sharded.T, bias=bias, activation="swiglu")
    assert got.placements == (S1,)
    assert_same(got.full_tensor(), ty.gemm(x, w.T, bias=bias, activation="swiglu"))
    assert_same(values(sharded.full()), values(w))
    refused('was cut for "swiglu"', ty.gemm, x, sharded.T)


@check
def each_rank_quantizes_its_own_part(mesh):
    x, w = torch.randn(4, 256), every_code(6, 256, format="fp8_1x128")
    q = ty.quantize(place(mesh, x, S1), "fp8_1x128")
    assert_same(q.full().dequantize(), ty.quantize(x, "fp8_1x128").dequantize())
    assert isinstance(ty.prepare(q).local, ty.Prepared)
    got = ty.gemm(q, place(mesh, w, S1).T, out_dtype="fp32").full_tensor()
    torch.testing.assert_close(got, ty.gemm(q.full(), w.T, out_dtype="fp32"), rtol=1e-5, atol=1e-4)
    refused("each rank computed its own `scales`", ty.quantize(place(mesh, x, S1), "fp8_row").full)


@check
def groups_are_divided(mesh):
    rows = {"a": doubles(9, 6), "b": doubles(4, 6, 4), "bias": doubles(4, 4), "c": doubles(9, 4)}
    rows = {name: x.requires_grad_() for name, x in rows.items()} | {"offsets": int32([2, 3, 3, 8])}
    for placement, result in ((S0, P), (S1, P), (S2, S1)):
        compare(mesh, ty.grouped_gemm, rows, {"b": placement}, result)
    compare(mesh, ty.grouped_gemm, rows, {"a": S0}, R, talks=True)
    compare(mesh, ty.grouped_gemm, {**rows, "activation": "relu"}, {"b": S0}, P)
    alphas = torch.tensor([1.0, 2, 3, 4])
    quantized = {"a": integers(9, 32), "b": every_code(4, 6, 32, format="mxfp4").mT, "offsets": rows["offsets"]}
    compare(mesh, ty.grouped_gemm, {**quantized, "alpha": alphas}, {"b": S0}, P)
    masked = {"a": doubles(3, 5, 6), "b": doubles(3, 6, 4), "counts": int32([5, 0, 2]), "bias": doubles(4)}
    compare(mesh, ty.grouped_gemm, masked, {"b": S0}, S0)
    split_k = {"a": doubles(4, 9), "b": doubles(9, 6), "offsets": int32([2, 9]), "bias": doubles(2, 6)}
    compare(mesh, ty.grouped_gemm, split_k, {"b": S1}, S2)
    columns = {"a": doubles(2, 4, 6), "b": doubles(6, 9), "offsets": int32([2, 8]), "bias": doubles(9)}
    compare(mesh, ty.grouped_gemm, columns, {"a": S2}, P)


def routing(tokens):
    return torch.randint(-1, 4, (tokens, 2)), integers(tokens, 2, dtype=torch.float32)


@check
def experts_are_divided(mesh):
    ids, weights = routing(5)
    arguments = {"x": doubles(5, 6), "w_up": doubles(4, 8, 6), "w_down": doubles(4, 6, 4), "down_bias": doubles(4, 6)}
    arguments |= {"expert_ids": ids, "expert_weights": weights}
    compare(mesh, ty.moe, arguments, {"w_up": S0, "w_down": S0}, P, tolerance=1e-5)
    compare(mesh, ty.moe, arguments, {"x": S0}, S0)
    compare(mesh, ty.moe, arguments, {"w_up": S1}, R, talks=True)
    no_expert = {"w_up": place(mesh, arguments["w_up"], S0), "expert_ids": ids.fill_(4)}
    refused("expert_ids", ty.moe, **arguments | no_expert)


@check
def attention_is_divided_by_heads_and_sequences(mesh):
    def tensors(heads, kv_heads):
        return {"q": doubles(3, 2, heads, 8), "k": doubles(3, 6, kv_heads, 8), "v": doubles(3, 6, kv_heads, 4)}

    options = {"mask": torch.rand(3, 1, 2, 6) < 0.7, "sinks": doubles(4), "alibi_slopes": torch.rand(3, 4)}
    options |= {"cache_seqlens": int32([6, 2, 4]), "causal": True}
    compare(mesh, ty.attention, tensors(4, 2) | options, dict.fromkeys("qkv", S2), S2)
    compare(mesh, ty.attention, tensors(4, 2) | options, dict.fromkeys("qkv", S0), S0)
    compare(mesh, ty.attention, tensors(4, 1), {"q": S2}, S2)
    compare(mesh, ty.attention, tensors(6, 3), {"q": S2}, R, talks=True)  # A KV head would serve both ranks.
    compare(mesh, ty.attention, tensors(4, 2), {"k": S1, "v": S1}, R, talks=True)
    starts = int32([0, 4, 6])
    packed = {name: doubles(6, 2, 8) for name in "qkv"} | {"cu_seqlens_q": starts, "cu_seqlens_k": starts}
    compare(mesh, ty.attention, packed, {"q": S1}, S1)
    compare(mesh, ty.attention, packed, {"q": S0}, R, talks=True)

    step = tensors(4, 2) | {"new_k": doubles(3, 1, 2, 8), "new_v": doubles(3, 1, 2, 4)}
    fixed = {"cache_seqlens": int32([5, 0, 2]), "page_table": int32([[2], [0], [1]]), "return_lse": True}
    placed = {name: place(mesh, x, S2) for name, x in step.items()}
    got, answer = ty.attention(**placed, **fixed), ty.attention(**step, **fixed)
    assert_same([x.full_tensor() for x in (*got, placed["k"], placed["v"])], [*answer, step["k"], step["v"]])
    assert_same([x.full_tensor() for x in ty.merge_attention(*got, *got)], list(ty.merge_attention(*answer, *answer)))
    refused("`k` is cut along axis 1", ty.attention, **placed | {"k": place(mesh, step["k"], S1)}, **fixed)


@check
def what_cannot_be_divided_is_refused(mesh):
    x, int4 = place(mesh, integers(4, 384), R), every_code(4, 384, format="int4")
    refused("192 of the 384 columns, which splits a block of 128", place, mesh, int4, S1)
    whole_rows = ty.Format("int4", "fp16", (1, None))
    refused("splits a byte of two codes", place, mesh, every_code(4, 6, format=whole_rows), S1)
    refused("leaves the last too few", place, mesh, every_code(1, 128, format="int4"), S0)
    refused("cannot be placed as", place, mesh, int4, P)
    refused("Pass a plain tensor to", distribute_weight, integers(4, 4), mesh, [S0])
    refused("`out` is given", ty.gemm, x, x.T, out=integers(4, 4))
    refused("is quantized", ty.gemm, x, x.T, out_dtype="e4m3")
    refused("has another size", ty.gemm, x, place(mesh, every_code(4, 256, format="int4"), S1).T)
    refused("`a` is not cut to match", ty.gemm, int4, place(mesh, every_code(384, 4, format="fp8"), S0))
    refused("inside a list", ty.grouped_gemm, [x], [x.T])


def mlp(first, second):
    return torch.nn.Sequential(first, torch.nn.ReLU(), second)


def in_parallel(mesh, model, first=ColwiseParallel, second=RowwiseParallel):
    return parallelize_module(copy.deepcopy(model), mesh, {"0": first(), "2": second()})


@check
def plain_layers_train_as_pytorchs_do(mesh):
    theirs = mlp(torch.nn.Linear(5, 8), torch.nn.Linear(8, 3))
    ours = mlp(Linear(5, 8), Linear(8, 3))
    ours.load_state_dict(theirs.state_dict())
    ours = in_parallel(mesh, ours, parallel.ColwiseParallel, parallel.RowwiseParallel)
    x = torch.randn(2, 3, 5, requires_grad=True)
    results = []
    for model in (ours, theirs):
        x.grad, y = None, model(x)
        y.square().sum().backward()
        torch.optim.SGD(model.parameters(), lr=0.1).step()
        results.append([y + 0, x.grad, *(p.full_tensor() if model is ours else p for p in model.parameters())])
    torch.testing.assert_close(*results)


@check
def quantized_layers_are_cut(mesh):
    x = integers(2, 3, 128)
    for format in ("fp8_128x128", "nvfp4", "int4"):
        weights = [ty.quantize(torch.randn(shape) / 16, format) for shape in ((256, 128), (128, 256))]
        model = mlp(*(Linear.from_weight(w, integers(w.shape[0])) for w in weights))
        sharded = in_parallel(mesh, model)
        assert [sharded[i].weight.local.shape for i in (0, 2)] == [(128, 128)] * 2
        with torch.no_grad():
            torch.testing.assert_close(sharded(x) + 0, model(x), rtol=2**-6, atol=2**-4)
    for name, tensor in sharded.state_dict().items():
        assert_same(tensor.full_tensor() if isinstance(tensor, DTensor) else tensor, model.state_dict()[name])
    refused(
        "on the meta device", parallelize_module, Linear(128, 2, device="meta", weights="int4"), mesh, ColwiseParallel()
    )


@check
def sharded_layers_trace(mesh):
    first = Linear.from_weight(every_code(256, 128, format="fp8_128x128"))
    model, x = in_parallel(mesh, mlp(first, Linear(256, 4, dtype=torch.bfloat16))), integers(2, 3, 128)
    with torch.no_grad():
        assert_same(torch.compile(model, fullgraph=True, backend="aot_eager")(x) + 0, model(x) + 0)


@check
def expert_parallelism_takes_each_ranks_own_tokens(mesh):
    experts = Experts.from_weights(torch.randn(4, 8, 6), torch.randn(4, 6, 4), torch.randn(4, 8), torch.randn(4, 6))
    inputs, own = (torch.randn(6, 6), *routing(6)), slice(3 * mesh.get_rank(), 3 * mesh.get_rank() + 3)
    with torch.no_grad():
        answer = experts(*inputs)
        parallelize_module(experts, mesh, ExpertParallel(input_layouts=S0))
        torch.testing.assert_close(experts(*(x[own] for x in inputs)), answer[own])
    assert experts.down_proj.to_local().shape[0] == 2
    refused("3 experts cannot be shared", parallelize_module, Experts(3, 8, 8), mesh, ExpertParallel())
    refused("must be a tilery.nn.Experts", parallelize_module, Linear(8, 8), mesh, ExpertParallel())


if __name__ == "__main__":
    store, *only = sys.argv[1:]
    rank = int(os.environ["RANK"])
    dist.init_process_group("gloo", f"file://{store}", timedelta(seconds=120), world_size=2, rank=rank)
    two = init_device_mesh("cpu", (2,))
    for each in CHECKS:
        if each.__name__.startswith(tuple(only) or ""):
            torch.manual_seed(0)
            each(two)
            print("passed:", each.__name__, flush=True)
    dist.destroy_process_group()
    runpy.run_path(str(Path(__file__).parents[2] / "examples/python/parallel_layers.py"), run_name="__main__")
