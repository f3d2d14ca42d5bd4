"""The registered ops, and the public functions under `torch.compile`."""

import numpy as np
import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode

import tilery as ty
from support import run_python
from tilery import flash_attn
from tilery.flash_attn_3 import flash_attn_interface
from tilery.ops import no_backward
from tilery.ops._call import arrays_in
from tilery.ops._registry import OPS

INT4 = ty.Format("int4", "fp16", (1, 32))


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.manual_seed(0)
    torch.compiler.reset()


def normal(*shape, dtype=torch.bfloat16, device="cpu"):
    return torch.randn(shape, dtype=dtype, device=device)


def int32(*values, device="cpu"):
    return torch.tensor(values, dtype=torch.int32, device=device)


def assert_identical(got, expected):
    """In kind, description, strides and bits."""
    assert type(got) is type(expected)
    if isinstance(got, (list, tuple)):
        for one, other in zip(got, expected, strict=True):
            assert_identical(one, other)
    elif isinstance(got, torch.Tensor):
        assert (got.dtype, got.shape, got.stride()) == (expected.dtype, expected.shape, expected.stride())
        assert torch.equal(*(x.detach().contiguous().flatten().view(torch.uint8) for x in (got, expected)))
    elif isinstance(got, (ty.Quantized, ty.Prepared, ty.Sparse, ty.Planar)):
        assert repr(got) == repr(expected)
        assert_identical(got._arrays, expected._arrays)
    else:
        assert got == expected


# Each scene makes its inputs for a number of tokens, and then calls the public functions on them.


def products(m):
    def run(x, w, bias, z):
        total = x.new_ones(x.shape[0], x.shape[1], w.shape[0])
        ty.gemm(x, w.T, c=total, out=total, beta=2)
        parts = ty.gemm(ty.Planar(x[0], x[1]).conj(), ty.Planar(w, w + 1).T)
        gated = ty.gemm(x, w.T, bias=bias, alpha=0.5, activation="swiglu", out_dtype=x.dtype)
        return total, parts, gated, ty.gemm(x, w[0]), ty.gemm(z, z.mT, conjugate_b=True, alpha=1j)

    return run, (normal(2, m, 64), normal(48, 64), normal(48), normal(m, 3, dtype=torch.complex64))


def formats(m):
    def run(x, w, scale):
        fp4, rows = ty.quantize(x, "nvfp4"), ty.quantize(x, "fp8_1x128")
        wrapped = ty.Quantized(w.codes, w.scales, ty.Format("int4", "fp16", (1, 32)), shape=w.shape)
        kept = ty.quantize(x * 2, rows.format, scales=rows.scales)
        ty.quantize(x + 1, kept.format, scales=kept.scales, out=kept)
        results = ty.gemm(x, wrapped.T, out_dtype="mxfp4"), ty.gemm(rows, w.T, out_scale=scale, out_dtype="e5m2")
        return results, rows, kept, ty.convert_scales(fp4, "interleaved"), fp4.T.dequantize("bf16"), fp4.format

    return run, (normal(m, 159), ty.quantize(normal(33, 159), INT4), torch.tensor(0.5))


def snapshots(m):
    def run(x, w, prepared, sparse):
        again, thin = ty.prepare(w.T), ty.sparsify(ty.quantize(sparse.to_dense(), "fp8_row"))
        facts = prepared.T.shape, again.is_transposed, again.format, sparse.element, thin.T.shape
        products = ty.gemm(x, prepared.T), ty.gemm(x, again), ty.gemm(x, sparse.T)
        return products, again, again.T.unprepare(), thin.T, thin.T.to_dense(), facts

    w = ty.quantize(normal(16, 64), "nvfp4")
    return run, (normal(m, 64), w, ty.prepare(w), ty.sparsify(normal(16, 64), prune=True))


def groups(m):
    def run(x, w, offsets, up, down, ids, weights):
        rows = ty.grouped_gemm(x, w.mT, offsets, activation="swiglu", typical_size=x.shape[0] // 3)
        masked = x.new_ones(3, x.shape[0], 16)
        ty.grouped_gemm(x.expand(3, -1, -1), w.mT, counts=offsets, out=masked)
        listed = ty.grouped_gemm([x, x[1:]], [w[0].T, w[1, :8].T], alpha=[2, 0.5])
        others = ty.grouped_gemm(x.T, x, offsets), ty.grouped_gemm(w, x.T, offsets)
        return rows, masked, listed, others, ty.moe(x, up, down, ids, weights)

    experts = ty.prepare(ty.quantize(normal(3, 64, 32), "mxfp4")), normal(3, 32, 32)
    return run, (normal(m, 32), normal(3, 16, 32), int32(1, 1, 4), *experts, torch.randint(3, (m, 2)), normal(m, 2))


def attending(m):
    def run(q, k, cache, lengths):
        out, lse = ty.attention(q.transpose(1, 2), k, k, causal=True, window=(3, None), return_lse=True)
        other = ty.attention(q.transpose(1, 2), k, -k, scale=0.25, cache_seqlens=k.shape[1] - 1, return_lse=True)
        appended = ty.attention(k, cache[0], cache[1], new_k=k, new_v=-k, cache_seqlens=lengths, return_lse=True)
        merged = ty.merge_attention(out, lse, *other)
        return out, appended, merged, ty.merge_attention(*other, *merged, out=other[0]), cache

    return run, (normal(2, 4, m, 16), normal(2, m, 2, 16), normal(2, 2, 140, 2, 16), int32(1, 3))


def standing_in(m):
    def run(q, cache, lengths, ends):
        longest = q.shape[1]
        return (
            flash_attn.flash_attn_func(q, q, q, causal=True, window_size=(2, 0), return_attn_probs=True),
            flash_attn.flash_attn_with_kvcache(q, cache, -cache, cache_seqlens=lengths),
            flash_attn_interface.flash_attn_varlen_func(q[0], q[0], q[1], ends, ends, longest, longest, sm_margin=2),
            flash_attn_interface.flash_attn_with_kvcache(q, cache, cache + 1, q, q, cache_seqlens=lengths),
            cache,
        )

    return run, (normal(2, m, 4, 16), normal(3, 3 * m, 4, 16), int32(1, 3), int32(0, 2, m))


SCENES = (products, formats, snapshots, groups, attending, standing_in)


def copied(inputs):
    return [x.clone() if isinstance(x, torch.Tensor) else x for x in inputs]


@pytest.mark.parametrize("scene", SCENES)
def test_one_graph_serves_every_number_of_tokens(scene):
    run = scene(5)[0]
    compiled = torch.compile(run, fullgraph=True, dynamic=True, backend="aot_eager")
    for tokens, stance in ((7, "default"), (131, "fail_on_recompile")):
        inputs = scene(tokens)[1]
        # Otherwise PyTorch traces everything twice, to find out that it must do that.
        with torch._dynamo.config.patch(specialize_float=True), torch.compiler.set_stance(stance):
            assert_identical(compiled(*copied(inputs)), run(*copied(inputs)))


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op.namespace == "tilery":
            self.calls.append((op, args))
        return op(*args, **(kwargs or {}))


def fp8_as_bytes(tensors):
    """`opcheck` compares the inputs with `allclose`, which takes no FP8."""
    return [x.view(torch.uint8) if x.dtype == torch.float8_e4m3fn else x for x in tensors]


def test_every_op_passes_opcheck():
    with Recorder() as recorder:
        for scene in SCENES[:-1]:
            run, inputs = scene(5)
            run(*inputs)
        x = normal(4, 32)
        ty.dequantize(ty.quantize(x, "int4"), out=torch.empty_like(x))
        ty.moe(x, normal(2, 64, 32), normal(2, 32, 32), int32(0, 1, 1, 0)[:, None], normal(4, 1), out=x.clone())
    calls = dict(reversed(recorder.calls))
    assert set(calls) == {op for entry in OPS.values() for op in (entry.functional, getattr(entry, "writing", 0)) if op}
    for op, (tensors, numbers, call, *written) in calls.items():
        if op in (torch.ops.tilery.gemm.default, torch.ops.tilery.grouped_gemm.default):
            tensors = [x.clone().requires_grad_(x.is_floating_point()) for x in tensors]
        torch.library.opcheck(op, (fp8_as_bytes(tensors), numbers, call, *map(fp8_as_bytes, written)))


@pytest.mark.parametrize("scene", SCENES)
def test_fake_results_are_like_the_real_ones(scene):
    run, inputs = scene(5)
    mode = FakeTensorMode()

    def fake(x):
        return (
            x._on([fake(array) for array in x._arrays])
            if hasattr(x, "_on")
            else x
            if x is None
            else mode.from_tensor(x)
        )

    with mode:
        found = arrays_in(run(*map(fake, inputs)))
    for got, real in zip(found, arrays_in(run(*inputs)), strict=True):
        if isinstance(real, torch.Tensor):
            assert (got.dtype, got.shape, got.stride()) == (real.dtype, real.shape, real.stride())


class Layer(torch.nn.Module):
    def __init__(self, format, device="cpu"):
        super().__init__()
        self.weight = ty.prepare(ty.quantize(normal(64, 64, device=device), format))
        self.bias = torch.nn.Parameter(normal(64, device=device))

    def forward(self, x):
        return ty.gemm(x, self.weight.T, bias=self.bias, activation="silu")


def test_a_graph_follows_the_holder_that_it_is_given():
    counter = CompileCounterWithBackend("eager")
    compiled = torch.compile(lambda layer, x: layer(x), fullgraph=True, backend=counter)
    x = normal(3, 64)
    for format, graphs in (("mxfp4", 1), ("mxfp4", 1), ("nvfp4", 2)):
        layer = Layer(format)
        assert_identical(compiled(layer, x), layer(x))
        assert counter.frame_count == graphs
    # So inductor's CUDA graphs read it in place.
    inputs = [node for node in counter.graphs[0].graph.nodes if "weight" in node.name and node.op == "placeholder"]
    assert [bool(node.meta["tensor_dict"].get("_dynamo_static_input_type")) for node in inputs] == [True]


def test_holders_have_no_subclasses_and_snapshots_no_constructor():
    for kind in (ty.Format, ty.Quantized, ty.Planar, ty.Prepared, ty.Sparse):
        with pytest.raises(TypeError, match="cannot be subclassed"):
            type("Mine", (kind,), {})
    with pytest.raises(TypeError, match="Call `sparsify`"):
        ty.Sparse(normal(4, 8))


def test_export():
    layer, x = Layer(INT4), normal(3, 64)
    exported = torch.export.export(layer, (x,), dynamic_shapes=({0: torch.export.Dim("tokens", min=2)},))
    assert_identical(exported.module()(x.repeat(2, 1)), layer(x.repeat(2, 1)))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: ty.gemm(x, x), r"gemm: .*\[4, 8\]"),
        (lambda x: ty.gemm(x, x.T, out_dtype=torch.int16), '`out_dtype` is "int16"'),
        (lambda x: ty.gemm(x, x.T.to("meta")), "`b` is on meta"),
        (lambda x: ty.gemm(x, x.T, tile=(64, 64)), "`tile`"),
        (lambda x: ty.gemm(x, x.T, alpha={}), "cannot be traced"),
        (lambda x: ty.attention(*[x.clone().requires_grad_()[None, None]] * 3), "requires.grad"),
    ],
)
def test_a_compiled_call_names_what_is_wrong(call, message):
    with pytest.raises(Exception, match=message):
        torch.compile(call, fullgraph=True, backend="eager")(normal(4, 8))


@pytest.mark.parametrize(("backend", "mode"), [("aot_eager", torch.inference_mode), ("inductor", torch.no_grad)])
def test_a_write_lands_in_the_view_that_was_given(backend, mode, tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))  # A cached graph would hide a change.

    def run(q, cache, rows):
        ty.gemm(q[0, :, 0], q[1, :, 0].T, out=rows[1:4])
        return ty.attention(q, cache[0], cache[1], new_k=q, new_v=q, cache_seqlens=2)

    compiled = torch.compile(run, fullgraph=True, dynamic=True, backend=backend)
    q, caches, rows = normal(4, 3, 1, 16), normal(3, 2, 4, 9, 1, 16), normal(3, 5, 3)
    expected = caches.clone(), rows.clone()
    for layer in (1, 2):
        with mode(), torch._dynamo.config.patch(specialize_float=True):
            assert_identical(compiled(q, caches[layer], rows[layer]), run(q, *[x[layer] for x in expected]))
        assert_identical((caches, rows), expected)


def decode_step(layer, x, cache, lengths):
    q = layer(x).unflatten(-1, (1, 1, 64))
    out = no_backward("attention", ty.attention, q, cache[0], cache[1], new_k=q, new_v=-q, cache_seqlens=lengths)
    return ty.gemm(ty.quantize(out.flatten(1), "fp8_1x128"), layer.weight.T)


def decode_with(device, **options):
    layer, cache = Layer("mxfp4", device), normal(2, 3, 8, 1, 64, device=device)
    compiled, own_cache = torch.compile(decode_step, fullgraph=True, **options), cache.clone()
    torch._dynamo.mark_static_address(own_cache)
    for step in range(4):
        x, lengths = normal(3, 64, device=device), int32(0, 1, 3, device=device) + step
        with torch.no_grad():
            assert_identical(compiled(layer, x, own_cache, lengths), decode_step(layer, x, cache, lengths))
        assert_identical(own_cache, cache)


def test_a_step_of_decoding():
    decode_with("cpu", backend="aot_eager")


@pytest.mark.gpu
def test_inductor_replays_a_cuda_graph():
    counters = torch._dynamo.utils.counters["inductor"]
    counters.clear()
    decode_with("cuda", mode="reduce-overhead")
    assert counters["cudagraph_skips"] == 0


def test_other_arrays_run_after_a_graph_break():
    eye = np.eye(2, dtype=np.float32)
    compiled = torch.compile(lambda x: x + torch.from_numpy(ty.gemm(eye, eye)), backend="eager")
    assert compiled(torch.ones(2)).tolist() == [[2, 1], [1, 2]]


FIRST_USE = """
import torch, tilery as ty
def run(x):
    return ty.gemm(x, ty.Quantized(x.to(torch.int8), x[0, 0], ty.Format("int8", "fp32", (None, None))).T)
x = torch.ones(2, 3)
assert torch.compile(run, fullgraph=True, backend="eager")(x).tolist() == [[3, 3], [3, 3]]
"""


def test_nothing_else_needs_to_be_imported():
    run_python("-c", FIRST_USE)
