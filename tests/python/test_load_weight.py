"""`load_weight` on layers that are made here: the variants of each format, and those that are refused."""

import pytest
import torch

import tilery as ty
from checkpoints import LAYER, Int4, compressed_tensors, save_model
from layers import (
    AWQ,
    BLOCKS,
    DIVIDING,
    FP8,
    GPTQ,
    GPTQ_V2,
    INT4,
    MODELOPT,
    NVFP4,
    ONE_SCALE,
    PACKED,
    grouped,
    mixed,
    modelopt,
    refused,
    without,
)
from scaled import scaled, values
from support import assert_same


@pytest.fixture
def load(tmp_path):
    return lambda tensors, config=None: ty.load_weight(save_model(tmp_path, tensors, config), LAYER)


@pytest.mark.parametrize("act_order", [False, True])
@pytest.mark.parametrize("symmetric", [False, True])
@pytest.mark.parametrize(
    ("pack", "config"),
    [(Int4.gptq, GPTQ), (Int4.gptq, None), (lambda layer: layer.gptq(2), GPTQ_V2), (Int4.packed, PACKED)],
    ids=["gptq", "bare_gptq", "gptq_v2", "packed"],
)
def test_int4_keeps_zeros_and_an_index_only_if_they_matter(load, pack, config, symmetric, act_order):
    layer = Int4(24, 136, symmetric=symmetric, act_order=act_order)
    w = load(pack(layer), config)
    assert_same(w.dequantize(), layer.values)
    assert (w.format.block, w.zeros is None, w.group_index is not None) == ((1, 32), symmetric, act_order)
    assert w.codes.is_contiguous()


@pytest.mark.parametrize(
    ("sizes", "pack", "config", "block"),
    [
        ((16, 256, 128), Int4.awq, None, 128),
        ((16, 192, 96), Int4.awq, {"w_bit": 4, "q_group_size": 96, "version": "GEMM"}, 96),
        ((16, 192, 128), Int4.gptq, None, 128),
        ((16, 72, 72), Int4.gptq, {**GPTQ, "group_size": -1}, None),
        ((16, 64, 32), lambda layer: without(layer.gptq(), "g_idx"), GPTQ, 32),
        ((16, 64, 32), Int4.gptq, {**GPTQ, "bits": 8, "dynamic": {"-:lm": {}, r"+:.*\.1\.": {"bits": 4}}}, 32),
        ((13, 77, 77), Int4.packed, compressed_tensors("pack-quantized", strategy="channel"), None),
    ],
)
def test_int4_group_sizes(load, sizes, pack, config, block):
    layer = Int4(*sizes)
    w = load(pack(layer), config)
    assert_same(w.dequantize(), layer.values)
    assert w.format == ty.Format("int4", "fp16", (1, block))


@pytest.mark.parametrize(
    ("format", "name", "convert", "config"),
    [
        ("fp8", "weight_scale", torch.squeeze, None),
        ("fp8", "weight_scale", torch.flatten, compressed_tensors("float-quantized", strategy="tensor")),
        ("fp8", "weight_scale", torch.squeeze, {"quant_method": "fp8", "activation_scheme": "dynamic"}),
        ("fp8_row", "weight_scale", torch.flatten, modelopt("FP8_PER_CHANNEL_PER_TOKEN")),
        ("mxfp8", "weight_scale", torch.clone, modelopt("MXFP8")),
        ("fp8_128x128", "weight_scale_inv", torch.Tensor.bfloat16, BLOCKS),
        ("fp8_128x128", "weight_scale_inv", torch.Tensor.half, None),
        ("fp8_128x128", "weight_scale", torch.clone, None),
        (
            ty.Format("e4m3", "ue8m0", (128, 128)),
            "weight_scale_inv",
            lambda scales: scales.view(torch.float8_e8m0fnu),
            {**BLOCKS, "scale_fmt": "ue8m0"},
        ),
        (
            ty.Format("e4m3", "fp32", (96, 160)),  # Its scales have the shape of those for 128x128.
            "weight_scale",
            torch.clone,
            compressed_tensors("float-quantized", strategy="block", block_structure=[96, 160]),
        ),
    ],
)
def test_fp8(load, format, name, convert, config):
    q = scaled(136, 256, format=format)
    w = load({"weight": q.codes, name: convert(q.scales), "k_scale": torch.ones(())}, config)
    assert w.format == format
    assert_same(w.dequantize().double(), values(q))


def test_a_loaded_layer_runs_in_the_kernel(device, load):
    q, x = scaled(136, 256, format="fp8_128x128"), scaled(5, 256, format="fp8_1x128")
    w = load({"weight": q.codes, "weight_scale_inv": q.scales}, BLOCKS).to(device)
    assert_same(ty.gemm(x.to(device), w.T, out_dtype="fp32").cpu(), (values(x) @ values(q).T).float())


CT_NVFP4 = compressed_tensors("nvfp4-pack-quantized", num_bits=4, type="float", group_size=16)


@pytest.mark.parametrize(
    ("tensors", "config"),
    [
        (MODELOPT, modelopt("W4A16_NVFP4", group_size=16)),
        (MODELOPT, modelopt("MIXED_PRECISION", quantized_layers={"other": {}, LAYER: {"quant_algo": "NVFP4"}})),
        (DIVIDING, CT_NVFP4),
        (DIVIDING, mixed("re:.*attn", "Linear")),
        (DIVIDING, mixed("Linear", "re:.*down_proj$")),
        (DIVIDING, mixed("Linear", "re:.*", LAYER)),
        (DIVIDING, mixed("re:model", "re:.*mlp", "re:.*down_proj")),
        (DIVIDING, mixed("Linear", "Linear")),
    ],
)
def test_nvfp4_and_its_activation_scale_multiply(load, tensors, config):
    given = {"input_scale": torch.tensor(0.125)} if tensors is MODELOPT else {"input_global_scale": torch.tensor([8.0])}
    w = load(tensors | given, config)
    assert_same(w.dequantize(), NVFP4.dequantize())
    assert_same(w.T.input_scale, torch.tensor(0.125))


@pytest.mark.parametrize("format", ["pack-quantized", "mixed-precision"])
@pytest.mark.parametrize("preset", ["W4A16", "w4afp8", "W4A16_ASYM"])
def test_presets_of_int4(load, preset, format):
    symmetric = preset != "W4A16_ASYM"
    layer = Int4(16, 192, 128, symmetric=symmetric)  # Its shapes fit groups of 96 too.
    tensors = without(layer.packed(), "weight_g_idx", "weight_zero_point" if symmetric else "")
    config = grouped(format, **{preset: ["Linear"]}, W8A8=["re:.*attn"], UNQUANTIZED=["Linear"])
    assert_same(load(tensors, config).dequantize(), layer.values)


@pytest.mark.parametrize(
    ("preset", "stored", "format", "codes"),
    [
        ("FP8_DYNAMIC", "float-quantized", "fp8_row", "weight"),
        ("FP8_BLOCK", "float-quantized", "fp8_128x128", "weight"),
        ("MXFP8", "mxfp8-quantized", "mxfp8", "weight"),
        ("MXFP4A16", "mxfp4-pack-quantized", "mxfp4", "weight_packed"),
    ],
)
def test_presets_of_floats(load, preset, stored, format, codes):
    q = ty.quantize(torch.randn(136, 256), format)
    w = load({codes: q.codes, "weight_scale": q.scales}, grouped(stored, **{preset: ["Linear"]}))
    assert_same(w.dequantize(), q.dequantize())


@pytest.mark.parametrize(
    ("ours", "theirs"), [("Linear", "Linear"), ("Linear", "re:.*"), ("LlamaMLP", "LlamaAttention")]
)
def test_a_group_without_weights_is_no_rival(load, ours, theirs):
    layer = Int4(16, 192, 96)
    group = {"targets": [ours], "weights": {"group_size": 96}}
    config = grouped("pack-quantized", a=group, b={"targets": [theirs], "weights": None})
    assert_same(load(without(layer.packed(), "weight_g_idx"), config).dequantize(), layer.values)


@pytest.mark.parametrize(
    ("tensors", "config", "part"),
    [
        (ONE_SCALE, modelopt("FP8"), "input_scale"),
        (ONE_SCALE, modelopt("MIXED_PRECISION", quantized_layers={LAYER: {"quant_algo": "FP8"}}), "input_scale"),
        (ONE_SCALE, compressed_tensors("float-quantized", {"dynamic": False}), "input_scale"),
        (DIVIDING, compressed_tensors("nvfp4-pack-quantized", {"dynamic": "local"}), "input_global_scale"),
        (ONE_SCALE, grouped("float-quantized", FP8=["Linear"]), "input_scale"),
        (DIVIDING, grouped("nvfp4-pack-quantized", NVFP4=["Linear"]), "input_global_scale"),
    ],
)
def test_a_static_activation_scale_must_be_there(load, tensors, config, part):
    assert_same(load(tensors | {part: torch.ones(1)}, config).input_scale, torch.tensor(1.0))
    with refused(f"has no `{part}`. Use a complete checkpoint"):
        load(tensors, config)


@pytest.mark.parametrize(
    ("tensors", "config"),
    [
        (ONE_SCALE, compressed_tensors("float-quantized", {"dynamic": True})),
        (DIVIDING, CT_NVFP4),
        (MODELOPT, modelopt("NVFP4")),
    ],
)
def test_other_activations_need_no_scale(load, tensors, config):
    assert load(tensors, config).input_scale is None


@pytest.mark.parametrize(("name", "joint"), [("model.mlp.experts.down_proj", "_"), ("block.0.mlp.mlp2_weight", "")])
def test_the_experts_of_gpt_oss(tmp_path, name, joint):
    q = ty.quantize(torch.randn(3, 8, 96), "mxfp4")
    tensors = {f"{joint}blocks": q.codes.reshape(3, 8, 3, 16), f"{joint}scales": q.scales, "_bias": torch.ones(3, 8)}
    assert_same(ty.load_weight(save_model(tmp_path, tensors, name=name), name).dequantize(), q.dequantize())


@pytest.mark.parametrize("name", ["lm_head", "lm_head.", "lm_head.weight"])
def test_a_layer_that_is_not_quantized_is_a_tensor(tmp_path, name):
    assert_same(ty.load_weight(save_model(tmp_path, Int4().gptq(), GPTQ), name), torch.eye(4).half())


def test_what_only_looks_like_more_is_taken(load):
    router = {"weight": torch.ones(2, 2), "e_score_correction_bias": torch.ones(2)}
    assert_same(load(router), router["weight"])
    assert load(INT4.packed(), {**PACKED, "transform_config": {"config_groups": {}}}).format.element == "int4"
    static = load(FP8 | {"activation_scale": torch.tensor(0.5)}, {**BLOCKS, "activation_scheme": "static"})
    assert_same(static.input_scale, torch.tensor(0.5))


@pytest.mark.parametrize(
    ("tensors", "config", "message"),
    [
        (INT4.gptq(), {"quant_method": "bitsandbytes"}, 'is "bitsandbytes", but Tilery implements only "awq"'),
        (INT4.gptq(), {"bits": 4}, "`quant_method` is missing"),
        (INT4.gptq(), {**GPTQ, "bits": 3}, "is 3, but Tilery implements only 4. Use a checkpoint that"),
        (INT4.gptq(), {**GPTQ, "checkpoint_format": "marlin"}, '"marlin"'),
        (INT4.gptq(), {**GPTQ_V2, "format": "gptq"}, "but `format` in"),
        (INT4.gptq(), {**GPTQ, "pack_dtype": "int16"}, "`pack_dtype`"),
        (INT4.gptq(), {**GPTQ, "group_size": "32"}, 'is "32", but must be a positive integer'),
        (INT4.gptq(), {**GPTQ, "group_size": 64}, "has 4 groups, but a group size of 64 makes 2"),
        (INT4.gptq(), {**GPTQ, "dynamic": {".*mlp": {"bits": 8}}}, "`bits` in `.*mlp` of `dynamic`"),
        (INT4.gptq(), {**GPTQ, "dynamic": {"*": {}}}, "pattern '*' is no regular expression"),
        (INT4.gptq(), AWQ, "must be int32 [K, 2] for AWQ"),
        (INT4.gptq() | {"qzeros": torch.zeros(4, 4, dtype=torch.int32)}, None, "for GPTQ with `bits` 4"),
        (INT4.gptq() | {"g_idx": INT4.index.int() + 1}, None, "holds 4, but the groups are 0 to 3"),
        (INT4.gptq() | {"lora_A.weight": torch.ones(2)}, GPTQ, "lora_A.weight` (float32 [2]), which Tilery does not"),
        (without(INT4.gptq(), "qzeros"), None, f"`{LAYER}.qzeros` is missing"),
        (without(INT4.gptq(), "g_idx"), {**GPTQ, "desc_act": True}, "g_idx` is missing"),
        (
            Int4(symmetric=True).gptq(2),
            None,
            'Pass `config`, with `quant_method` "gptq" and `checkpoint_format` "gptq_v2"',
        ),
        (INT4.awq(), {**AWQ, "version": "gemv"}, '"gemv"'),
        (INT4.awq(), {**AWQ, "zero_point": False}, "`zero_point`"),
        (Int4(16, 192, 96).awq(), None, "groups of 96 or 128. Pass `config`"),
        (INT4.packed(), compressed_tensors("pack-quantized", num_bits=8), "`num_bits` in `weights` of `group_0`"),
        (INT4.packed(), compressed_tensors("pack-quantized", symmetric=True), "also has"),
        (INT4.packed(), compressed_tensors("marlin-24"), '"marlin-24"'),
        (INT4.packed(), {**PACKED, "transform_config": {"config_groups": {"u": {}}}}, "`transform_config` of ['u']"),
        (INT4.packed(), {**PACKED, "sparsity_config": {"format": "sparse-24-bitmask"}}, '"sparse-24-bitmask"'),
        (INT4.packed() | {"weight_zero_point": INT4.zeros.char()}, None, "must be int32 [2, 4]. Pass the model's own"),
        (ONE_SCALE | {"weight": torch.ones(8, 64).char()}, None, "FP8 is assumed without a configuration. Pass the"),
        (ONE_SCALE | {"weight": torch.ones(8, 8).to(torch.uint32)}, None, "FP8 is assumed without a configuration"),
        (without(INT4.packed(), "weight_zero_point"), PACKED, "weight_zero_point` is missing"),
        (
            without(INT4.packed(), "weight_g_idx"),
            compressed_tensors("pack-quantized", actorder="group"),
            "weight_g_idx` is missing",
        ),
        (MODELOPT | {"pre_quant_scale": torch.ones(64)}, modelopt("NVFP4_AWQ"), "pre_quant_scale` (float32 [64])"),
        (MODELOPT | {"input_scale": torch.ones(3)}, None, "must have one element"),
        (MODELOPT, modelopt("NVFP4", group_size=32), "`group_size`"),
        (MODELOPT, modelopt("MIXED_PRECISION"), "`quantized_layers` has no entry"),
        (without(MODELOPT, "weight_scale_2"), None, "weight_scale_2` is missing"),
        (without(DIVIDING, "weight_global_scale"), None, "weight_global_scale` is missing"),
        (DIVIDING | {"weight_global_scale": torch.zeros(1)}, None, "is 0.0, which gives no usable scale"),
        (MODELOPT | {"input_scale": torch.zeros(1)}, None, "is 0.0, which gives no usable scale"),
        (INT4.gptq(), {**GPTQ, "rotation": "hadamard"}, "`rotation`"),
        (FP8, {**BLOCKS, "activation_scheme": "static"}, "has no `input_scale`"),
        ({"weight": FP8["weight"], "weight_scale": torch.ones(2, 2)}, modelopt("FP8"), "must have the shape [1, 1]"),
        ({"weight": torch.ones(2, 2), "pre_quant_scale": torch.ones(2)}, None, "implement beside a plain weight"),
        (DIVIDING, mixed("re:.*attn", "Embedding"), "Pass a `config` that adds the name to its group"),
        (INT4.packed(), grouped("pack-quantized", W8A16=["Linear"]), "`W8A16` in `config_groups` of"),
        (INT4.packed(), grouped("pack-quantized", W4A16_ASYM=["Linear"]), "a group size of 128 makes 1"),
        (DIVIDING, grouped("pack-quantized", NVFP4A16=["Linear"]), 'of the preset `NVFP4A16` is "float"'),
        (FP8, {**BLOCKS, "fmt": "e5m2"}, '"e5m2"'),
        (FP8, {**BLOCKS, "weight_block_size": 128}, "must be two positive integers"),
        (FP8, {**BLOCKS, "weight_block_size": [64, 64]}, "must have the shape [3, 4], for blocks of 64x64"),
        (FP8 | {"weight_scale_inv": torch.ones(3, 4)}, None, "fits no usual block of a weight [136, 256]. Pass the"),
        (FP8 | {"weight": torch.ones(136, 256)}, BLOCKS, "must be float8_e4m3fn [N, K]"),
        (without(FP8, "weight_scale_inv"), BLOCKS, "weight_scale_inv` is missing"),
        ({"_blocks": torch.zeros(1, 2, 3, 16, dtype=torch.uint8)}, None, "down_proj_scales` is missing"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_cause_is_named(load, tensors, config, message):
    with refused(message):
        load(tensors, config)
