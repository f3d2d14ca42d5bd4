"""GEMMs in which a GPU decodes one input: against products worked out without Tilery."""

import json

import pytest
import torch

import tilery as ty
from scaled import act_order, every_code, values
from support import ON_KERNELS, assert_same, integers, run_python

BOTH_WAYS = pytest.mark.parametrize("prepare", [lambda w: w, ty.prepare], ids=["given", "prepared"])


def int4(group):
    return ty.Format("int4", "fp16", (1, group))


def assert_exact(x, w, prepare=lambda w: w, **options):
    expected = (values(x) @ values(w).mT).float()
    assert expected.isfinite().all()
    assert_same(ty.gemm(x, prepare(w).mT, out_dtype="fp32", **options), expected)


def assert_decodes(codes, scales, format, prepare=ty.prepare, dtype=torch.bfloat16):
    """As one column, so that infinity and NaN meet no 0."""
    w = ty.Quantized(codes.byte()[:, None], scales.byte()[:, None], format, shape=(len(codes), 1))
    got = ty.gemm(torch.ones(1, 1, dtype=dtype, device=codes.device), prepare(w).T, out_dtype="fp32")
    assert_same(got, values(w).T.float())


@BOTH_WAYS
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=["bf16", "fp16"])
@pytest.mark.parametrize(
    ("format", "zeros"),
    [(int4(32), True), (int4(128), False), (int4(None), False), ("nvfp4", False), ("mxfp4", False)],
    ids=str,
)
def test_all_16_codes(device, format, zeros, dtype, prepare):
    w = every_code(70, 300, format=format, device=device, zeros=zeros)
    assert (w.codes & 15).unique().numel() == (w.codes >> 4).unique().numel() == 16
    assert_exact(integers(5, 300, device=device, dtype=dtype), w, prepare)


@BOTH_WAYS
@pytest.mark.parametrize("element", ["e2m1", "e2m3", "e3m2", "e4m3", "e5m2", "int8", "uint8"])
def test_each_code_alone(device, element, prepare):
    """bf16 holds all these values."""
    count = {"e2m1": 16, "e2m3": 64, "e3m2": 64}.get(element, 256)
    codes = torch.arange(count, device=device)
    assert_decodes(codes, torch.full_like(codes, 128), ty.Format(element, "ue8m0", (1, 32)), prepare)


@BOTH_WAYS
@pytest.mark.parametrize(
    ("exponent", "undone_by"), [(125, -120), (124, -120), (2, 0), (-120, 120), (-126, 120), (-127, 120)]
)
def test_extreme_e8m0_scales(device, exponent, undone_by, prepare):
    """At the top, 6 times the scale is in bf16's last binade. At the bottom the values are subnormal."""
    w = every_code(70, 96, format="mxfp4", device=device)
    w.scales.fill_(exponent + 127)
    assert_exact(integers(5, 96, device=device) * 2.0**undone_by, w, prepare)


@pytest.mark.parametrize("shuffled", [False, True], ids=["in_order", "shuffled"])
def test_each_e2m1_code_with_each_e8m0_scale(device, shuffled):
    """A warp whose 16 rows all have small scales takes a shorter way."""
    order = torch.randperm(4096, generator=torch.Generator().manual_seed(0)) if shuffled else torch.arange(4096)
    assert_decodes(order.to(device) % 16, order.to(device) // 16, "mxfp4")


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=["bf16", "fp16"])
def test_each_e2m1_code_with_each_ue4m3_scale(device, dtype):
    order = torch.arange(127 * 16, device=device)
    assert_decodes(order % 16, order // 16, ty.Format("e2m1", "ue4m3", (1, 16)), dtype=dtype)


@pytest.mark.parametrize("first_row", [0, 8])
@pytest.mark.parametrize("block", [16, 32, 64, 128])
def test_one_large_e8m0_scale_among_small_ones(device, block, first_row):
    """Each warp has it in another block. A thread's two rows are 8 apart."""
    w = every_code(16 * (128 // block), 128, format=ty.Format("e2m1", "ue8m0", (1, block)), device=device)
    w.scales.fill_(126)
    w.scales[first_row::17].fill_diagonal_(132)
    assert_exact(integers(5, 128, device=device), w, ty.prepare)


@BOTH_WAYS
@pytest.mark.parametrize("of_x", ["mxfp4", "mxfp8"])
@pytest.mark.parametrize("exponent", [125, -124])
def test_extreme_scales_on_both_sides_cancel(device, of_x, exponent, prepare):
    x = ty.quantize(integers(5, 96, device=device), of_x)
    x.scales.fill_(127 + (-120 if exponent > 0 else 118))
    w = every_code(70, 96, format="mxfp4", device=device)
    w.scales.fill_(127 + exponent)
    assert_exact(x, w, prepare)


@BOTH_WAYS
@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e5m2], ids=["e4m3", "e5m2"])
@pytest.mark.parametrize("group", [128, None])
def test_fp8_meets_every_int4_code_with_every_zero(device, group, dtype, prepare):
    """Each row of x picks one column of w."""
    generator = torch.Generator().manual_seed(0)
    nibbles = torch.stack([torch.randperm(256, generator=generator) % 16 for _ in range(16)]).byte().to(device)
    zeros = torch.arange(16, dtype=torch.uint8, device=device)[:, None].repeat(1, 2 if group else 1)
    scales = (torch.rand(zeros.shape, generator=generator) - 0.5).half().to(device)
    w = ty.Quantized(nibbles[:, ::2] | nibbles[:, 1::2] << 4, scales, int4(group), zeros=zeros)
    assert_exact(torch.eye(256, device=device).mul(-3).to(dtype), w, prepare)


@pytest.mark.parametrize(
    ("of_x", "of_w", "widened"),
    [
        ("fp8_row", "int4", False),
        ("fp8", "int4:bf16:1xall", False),
        ("fp8_row", "int4:fp16:1x64", True),
        ("fp8_1x128", "int4", True),
        ("fp8_row", "mxfp4", True),
    ],
)
def test_which_fp8_activations_are_widened(tilery, of_x, of_w, widened):
    result = tilery("explain", "gemm", 4, 64, 256, "--a", of_x, "--b", of_w, "--json")
    assert result.code == 0
    assert ("a widened" in result.out) == widened


@BOTH_WAYS
@pytest.mark.parametrize("k", [64, 65, 192])
@pytest.mark.parametrize("format", [int4(32), int4(None), "fp8_128x128"], ids=str)
def test_a_last_step_of_about_half(device, format, k, prepare):
    assert_exact(integers(5, k, device=device), every_code(70, k, format=format, device=device), prepare)


@ON_KERNELS
def test_sums_of_a_cluster_may_lie_beside_a_ring_too_small_for_them(device):
    x = integers(5, 512, device=device).to(torch.float8_e4m3fn)
    w = every_code(70, 512, format="int4", device=device)
    assert_exact(x, w, tile=(192, 128), stages=2, splits=4, reduction="cluster")


def test_the_greatest_scale_and_nan(device):
    codes = torch.full((2, 16), 0x1A, dtype=torch.uint8, device=device)  # -1 and 0.5.
    w = ty.Quantized(codes, torch.tensor([[254], [255]], dtype=torch.uint8, device=device), "mxfp4")
    got = ty.gemm(torch.full((1, 32), 2.0**-120, dtype=torch.bfloat16, device=device), w.T, out_dtype="fp32")
    assert_same(got, torch.tensor([[-8 * 2.0**7, torch.nan]], device=device))


@BOTH_WAYS
@pytest.mark.parametrize(
    ("format", "n", "k"),
    [
        (int4(64), 8, 10944),
        (int4(64), 8, 7392),
        ("mxfp4", 8, 2880),
        ("fp8_128x128", 192, 576),
        ("fp8_128x128", 576, 192),
    ],
    ids=str,
)
def test_real_model_sizes(device, format, n, k, prepare):
    assert_exact(integers(2, k, device=device), every_code(n, k, format=format, device=device), prepare)


@BOTH_WAYS
def test_nan_in_the_padding_of_interleaved_scales(device, prepare):
    def padded_with_nan(q):
        ones = ty.Quantized(q.codes, torch.ones_like(q.scales), q.format)
        tiles = ty.convert_scales(q, "interleaved")
        padding = ty.convert_scales(ones, "interleaved").scales == 0
        assert padding.any()
        tiles.scales[padding] = 0x7F
        return tiles

    x, w = every_code(7, 80, format="nvfp4", device=device), every_code(130, 80, format="nvfp4", device=device)
    got = ty.gemm(padded_with_nan(x), prepare(padded_with_nan(w)).T, out_dtype="fp32")
    assert_same(got, (values(x) @ values(w).T).float())


@BOTH_WAYS
@pytest.mark.parametrize(("of_x", "of_w"), [("nvfp4", "nvfp4"), ("mxfp8", "mxfp4"), ("fp8_row", "int4")])
def test_two_narrow_inputs_with_alpha_and_c(device, of_x, of_w, prepare):
    x, w = every_code(5, 200, format=of_x, device=device), every_code(70, 200, format=of_w, device=device)
    c = integers(5, 70, device=device, dtype=torch.float32)
    got = ty.gemm(x, prepare(w).T, c=c, alpha=0.5, beta=-2, out_dtype="fp32")
    assert_same(got, (0.5 * values(x) @ values(w).T - 2 * c).float())
    assert ty.gemm(x, prepare(w).T).dtype == torch.bfloat16


@BOTH_WAYS
def test_the_weight_on_the_left_and_a_vector(device, prepare):
    w = act_order(every_code(70, 300, format=int4(32), device=device, zeros=True))
    for x in (integers(300, 5, device=device), integers(300, device=device)):
        assert_same(ty.gemm(prepare(w), x, out_dtype="fp32"), (values(w) @ x.double()).float())


@BOTH_WAYS
def test_a_weight_that_is_stored_as_k_by_n(device, prepare):
    w = every_code(300, 70, format=ty.Format("int4", "fp16", (32, 1)), device=device, zeros=True)
    assert_exact(integers(5, 300, device=device), w.T, prepare)


@BOTH_WAYS
def test_each_expert_has_its_own_order(device, prepare):
    experts = [act_order(every_code(70, 96, format=int4(32), device=device, zeros=True)) for _ in range(3)]
    codes, scales, zeros, index = (
        torch.stack([getattr(w, part) for w in experts]) for part in ("codes", "scales", "zeros", "group_index")
    )
    w = ty.Quantized(codes, scales, int4(32), zeros=zeros, group_index=index)
    x = integers(5, 96, device=device)
    expected = torch.stack([x.double() @ values(expert).T for expert in experts]).float()
    assert_same(ty.gemm(x, prepare(w).mT, out_dtype="fp32"), expected)


@BOTH_WAYS
def test_the_padding_of_k_is_never_scaled_to_infinity(device, prepare):
    codes, zeros = (
        torch.full(shape, byte, dtype=torch.uint8, device=device) for shape, byte in (((2, 8), 17), ((2, 1), 0))
    )
    w = ty.Quantized(codes, torch.full((2, 1), 9000, device=device).half(), int4(32), zeros=zeros)
    assert_exact(torch.ones(1, 16, dtype=torch.float16, device=device), w, prepare)


def test_a_format_that_always_overflows_fp16_is_refused():
    w = ty.quantize(torch.randn(8, 32), ty.Format("e2m1", "ue5m3", (1, 16)))
    with ty.emulate("sm_90a"), pytest.raises(ty.InvalidArgument, match="Convert the other input to bf16"):
        ty.gemm(torch.ones(2, 32).half(), w.T)


def test_a_row_has_the_same_bits_alone_and_among_others(device):
    x = torch.randn(70, 512, dtype=torch.bfloat16, device=device)
    w = ty.prepare(ty.quantize(torch.randn(64, 512, device=device), "int4")).T
    assert_same(ty.gemm(x[:1], w, batch_invariant=True), ty.gemm(x, w, batch_invariant=True)[:1])


def test_the_command_line_prepares_the_weight(tilery, target):
    result = tilery("gemm", 16, 256, 512, "--b", "nvfp4", "--device", target, "--json")
    report = json.loads(result.out)
    assert (result.code, report["passed"]) == (0, True)
    assert "shuffled" not in report["kernel"]


@ON_KERNELS
def test_the_command_line_names_zeros_and_act_order(tilery, target):
    result = tilery("gemm", 4, 64, 256, "--b", "int4", "--zeros", "--act-order", "--device", target, "--json")
    report = json.loads(result.out)
    assert (result.code, report["passed"]) == (0, True)
    assert "a reordered" in report["kernel"]


@pytest.mark.parametrize(("b", "flag"), [("nvfp4", "--zeros"), ("bf16", "--act-order")])
def test_they_need_a_format_that_has_them(tilery, b, flag):
    result = tilery("gemm", 4, 64, 256, "--b", b, flag)
    assert result.code != 0
    assert f"`{flag}` is for a format" in result.err


@pytest.mark.gpu
def test_the_bits_are_the_same_in_two_processes():
    program = """
import torch, tilery as ty
torch.manual_seed(1)
x, w = torch.randn(16, 8192).bfloat16().cuda(), ty.quantize(torch.randn(1024, 8192).cuda(), "int4")
print(ty.gemm(x, ty.prepare(w).T, out_dtype="fp32").view(torch.int32).tolist())"""
    assert run_python("-c", program) == run_python("-c", program)


@pytest.mark.gpu
def test_stream_k_beside_another_stream_gives_the_same_bits_1000_times():
    x = torch.randn(16, 8192, dtype=torch.bfloat16, device="cuda")
    w = ty.prepare(ty.quantize(torch.randn(2560, 8192, device="cuda"), "int4")).T
    first = ty.gemm(x, w, schedule="stream_k")
    torch.testing.assert_close(first.float(), x.float() @ w.dequantize(), rtol=0.02, atol=2)
    busy, other = torch.randn(4096, 4096, dtype=torch.bfloat16, device="cuda"), torch.cuda.Stream()
    torch.cuda.synchronize()
    results = []
    for turn in range(1000):
        if turn % 10 == 0:
            with torch.cuda.stream(other):
                busy @ busy
        results.append(ty.gemm(x, w, schedule="stream_k"))
    assert_same(torch.stack(results), first.expand(1000, -1, -1))
