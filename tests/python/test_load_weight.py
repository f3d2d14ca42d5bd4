"""`load_weight` on checkpoints that are made here: the variants of each format, the configuration and the errors."""

import json
import os
import re
import sys
import time
import timeit
from itertools import product
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import save_file

import tilery as ty
from checkpoints import LAYER, Int4, compressed_tensors, save_model
from scaled import scaled, values
from support import assert_same

GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 32, "sym": False, "desc_act": False}
GPTQ_V2 = {**GPTQ, "checkpoint_format": "gptq_v2"}
AWQ = {"quant_method": "awq", "bits": 4, "group_size": 32, "zero_point": True, "version": "gemm"}
PACKED = compressed_tensors("pack-quantized", num_bits=4, type="int", strategy="group", group_size=32, symmetric=False)
BLOCKS = {"quant_method": "fp8", "fmt": "e4m3", "activation_scheme": "dynamic", "weight_block_size": [128, 128]}


def refused(message):
    return pytest.raises(ty.InvalidArgument, match=f"^load_weight: .*{re.escape(message)}")


def modelopt(algorithm, **more):
    return {"quant_method": "modelopt", "quant_algo": algorithm, **more}


def without(tensors, *parts):
    return {part: tensor for part, tensor in tensors.items() if part not in parts}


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


NVFP4 = ty.quantize(torch.randn(8, 64), "nvfp4", global_scale=torch.tensor(2**-9))
MODELOPT = {"weight": NVFP4.codes, "weight_scale": NVFP4.scales, "weight_scale_2": NVFP4.global_scale}
DIVIDING = {"weight_packed": NVFP4.codes, "weight_scale": NVFP4.scales, "weight_global_scale": torch.tensor([512.0])}
CT_NVFP4 = compressed_tensors("nvfp4-pack-quantized", num_bits=4, type="float", group_size=16)


def mixed(*targets):
    """One group for each target, of which only the last fits an NVFP4 layer."""
    formats = ["pack-quantized"] * (len(targets) - 1) + ["nvfp4-pack-quantized"]
    groups = {f"group_{i}": {"targets": [target], "format": formats[i]} for i, target in enumerate(targets)}
    return {"quant_method": "compressed-tensors", "format": "mixed-precision", "config_groups": groups}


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


def grouped(format, **groups):
    return {"quant_method": "compressed-tensors", "format": format, "config_groups": groups}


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


ONE_SCALE = {"weight": scaled(8, 64, format="e4m3"), "weight_scale": torch.ones(())}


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


V2_MODEL = {"model_type": "llama", "quantization_config": GPTQ_V2}


@pytest.mark.parametrize(
    ("file", "content", "encoding"),
    [
        ("config.json", V2_MODEL, "utf-8-sig"),
        ("config.json", V2_MODEL, "utf-16"),
        ("config.json", {"quantization_config": None, "text_config": V2_MODEL}, "utf-8"),
        ("quantize_config.json", {"bits": 4, "group_size": 32, "format": "gptq_v2"}, "utf-8-sig"),
    ],
)
def test_the_configuration_is_found_as_it_was_saved(tmp_path, file, content, encoding):
    layer = Int4()  # If version 2 went unnoticed, every zero would be wrong.
    save_model(tmp_path, layer.gptq(2), GPTQ if file != "config.json" else None)
    (tmp_path / file).write_text(json.dumps(content, indent=1), encoding, newline="\r\n")
    assert_same(ty.load_weight(tmp_path, LAYER).dequantize(), layer.values)


def test_modelopt_has_a_file_of_its_own(tmp_path):
    file = save_model(tmp_path, MODELOPT) / "hf_quant_config.json"
    content = json.dumps({"producer": {"name": "modelopt"}, "quantization": {"quant_algo": "NVFP4", "group_size": 16}})
    file.write_text(content)
    assert ty.load_weight(tmp_path, LAYER).format == "nvfp4"
    file.write_text(content.replace("NVFP4", "W4A16_AWQ"))
    with refused('hf_quant_config.json is "W4A16_AWQ", but Tilery implements only'):
        ty.load_weight(tmp_path, LAYER)
    save_model(tmp_path, MODELOPT, BLOCKS)
    with refused('config.json is "fp8", but `quant_method` in'):
        ty.load_weight(tmp_path, LAYER)


def test_config_stands_in_for_that_of_the_folder(tmp_path):
    layer = Int4()
    save_model(tmp_path, layer.gptq(2), AWQ)
    (file := tmp_path / "mine.json").write_text(json.dumps(V2_MODEL))
    for config in (GPTQ_V2, V2_MODEL, file, str(file), SimpleNamespace(to_dict=lambda: V2_MODEL)):
        for path in (tmp_path, str(tmp_path / "model.safetensors")):
            assert_same(ty.load_weight(path, LAYER, config).dequantize(), layer.values)


@pytest.mark.parametrize("symmetric", [False, True])
@pytest.mark.parametrize("config", [None, {"quant_method": "gptq", "group_size": 32}])
@pytest.mark.parametrize("path", ["", "model.safetensors"])
@pytest.mark.parametrize(("file", "content"), [("config.json", V2_MODEL), ("quantize_config.json", GPTQ_V2)])
def test_a_gptq_version_that_is_not_given_is_the_folders(tmp_path, file, content, path, config, symmetric):
    layer = Int4(symmetric=symmetric)
    (save_model(tmp_path, layer.gptq(2)) / file).write_text(json.dumps(content))
    assert_same(ty.load_weight(tmp_path / path, LAYER, config).dequantize(), layer.values)


@pytest.mark.parametrize(
    ("beside", "config", "symmetric"),
    [
        (json.dumps(V2_MODEL), {**GPTQ, "checkpoint_format": "gptq"}, False),
        (json.dumps(V2_MODEL), None, True),
        (json.dumps({"quantization_config": PACKED}), None, False),
        ("{", None, False),
        ("{", GPTQ, False),
    ],
    ids=["overruled", "told_by_zeros", "unrelated", "damaged", "damaged_and_replaced"],
)
def test_version_1_loads_beside_another_configuration(tmp_path, beside, config, symmetric):
    layer = Int4(symmetric=symmetric)
    (save_model(tmp_path, layer.gptq()) / "config.json").write_text(beside)
    assert_same(ty.load_weight(tmp_path / "model.safetensors", LAYER, config).dequantize(), layer.values)


@pytest.mark.parametrize("key", ["text_config", "llm_config"])
def test_the_settings_of_a_multimodal_model(tmp_path, key):
    layer = Int4()
    config = {"model_type": "vision", "vision_config": {}, key: {"quantization_config": GPTQ_V2}}
    assert_same(ty.load_weight(save_model(tmp_path, layer.gptq(2)), LAYER, config).dequantize(), layer.values)


def test_what_only_looks_like_more_is_taken(load):
    router = {"weight": torch.ones(2, 2), "e_score_correction_bias": torch.ones(2)}
    assert_same(load(router), router["weight"])
    assert load(INT4.packed(), {**PACKED, "transform_config": {"config_groups": {}}}).format.element == "int4"
    static = load(FP8 | {"activation_scale": torch.tensor(0.5)}, {**BLOCKS, "activation_scheme": "static"})
    assert_same(static.input_scale, torch.tensor(0.5))


INT4 = Int4()
FP8 = {"weight": scaled(136, 256, format="e4m3"), "weight_scale_inv": torch.ones(2, 2)}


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


@pytest.mark.parametrize("name", ["model.layers.1.mlp", "layers.1.mlp.down_proj", ""])
def test_an_unknown_layer_gets_the_nearest_names(tmp_path, name):
    with refused(f"has no weight of a layer {name!r}. The nearest layers are") as raised:
        ty.load_weight(save_model(tmp_path, INT4.gptq()), name)
    assert repr(LAYER) in str(raised.value)


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("model-00000.safetensors", lambda data: data[:-1], "model-00000.safetensors is truncated"),
        ("model-00001.safetensors", lambda data: data[:20], "model-00001.safetensors is truncated"),
        ("model-00002.safetensors", lambda data: b"", "model-00002.safetensors is truncated"),
        ("model.safetensors.index.json", lambda data: data.replace(b"00001", b"00099"), "00099.safetensors does not"),
        ("model.safetensors.index.json", lambda data: data.replace(b"00001", b"00002"), "where the index puts it"),
        ("model.safetensors.index.json", lambda data: b"{}", "has no `weight_map`"),
        ("config.json", lambda data: data[:-9], "config.json cannot be read as JSON"),
        ("config.json", lambda data: b"[]", "must hold a JSON object"),
        ("config.json", lambda data: b'{"quantization_config": "gptq"}', "is 'gptq', but must be an object"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_file_is_named(tmp_path, file, change, message):
    path = save_model(tmp_path, INT4.gptq(), GPTQ, sharded=True) / file
    path.write_bytes(change(path.read_bytes()))
    with refused(message):
        ty.load_weight(tmp_path, LAYER)


def test_only_the_shards_of_the_layer_are_needed_and_only_during_the_call(tmp_path):
    save_model(tmp_path, MODELOPT, sharded=True)
    (tmp_path / "model-00005.safetensors").unlink()
    w = ty.load_weight(tmp_path, LAYER)
    for shard in tmp_path.glob("*.safetensors"):
        shard.write_bytes(bytes(shard.stat().st_size))
    assert_same(w.dequantize(), NVFP4.dequantize())


def test_an_index_of_many_experts_costs_about_as_much_as_parsing_it(tmp_path):
    index = save_model(tmp_path, MODELOPT, sharded=True) / "model.safetensors.index.json"
    homes = json.loads(index.read_text())["weight_map"]
    for i, e, name, part in product(range(61), range(256), ("up", "gate", "down"), ("weight", "weight_scale_inv")):
        homes[f"model.layers.{i}.mlp.experts.{e}.{name}_proj.{part}"] = "absent.safetensors"
    index.write_text(text := json.dumps({"weight_map": homes}))

    def seconds(call):
        return min(timeit.repeat(call, timer=time.thread_time, repeat=2, number=1))

    def mistype():
        with refused("The nearest layers are: 'model.layers.9.mlp.experts.9.down_proj'"):
            ty.load_weight(tmp_path, "model.layers.9.mlp.experts.9.dwn_proj")

    parsing = seconds(lambda: json.loads(text))
    assert seconds(lambda: ty.load_weight(tmp_path, LAYER)) < 3 * parsing
    assert seconds(mistype) < 30 * parsing


def test_a_change_of_the_index_is_seen_though_its_size_and_time_stay(tmp_path):
    index = save_model(tmp_path, MODELOPT, sharded=True) / "model.safetensors.index.json"
    ty.load_weight(tmp_path, LAYER)
    before = index.stat()
    (tmp_path / "model-00000.safetensors").rename(tmp_path / "model-00099.safetensors")
    index.write_text(index.read_text().replace("00000", "00099"))
    os.utime(index, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert_same(ty.load_weight(tmp_path, LAYER).dequantize(), NVFP4.dequantize())


def test_shards_need_no_index_unless_they_repeat_a_tensor(tmp_path):
    (save_model(tmp_path, MODELOPT, sharded=True) / "model.safetensors.index.json").unlink()
    assert_same(ty.load_weight(tmp_path, LAYER).dequantize(), NVFP4.dequantize())
    save_file({f"{LAYER}.weight": NVFP4.codes}, tmp_path / "old.safetensors")
    with refused("weight` is in both"):
        ty.load_weight(tmp_path, LAYER)


def test_the_wrong_path_of_a_sound_model_gets_the_right_one(tmp_path):
    save_model(tmp_path, INT4.packed(), PACKED, sharded=True)
    with refused(f"holds no tensors. Pass the model's folder, {tmp_path}."):
        ty.load_weight(tmp_path / "model.safetensors.index.json", LAYER)
    with refused(f"`config` is a folder. Pass the path of a JSON file, such as {tmp_path / 'config.json'}."):
        ty.load_weight(tmp_path, LAYER, tmp_path)
    for name in (LAYER, "lm_head"):
        with refused(f"If the file is one shard of a model, pass the folder {tmp_path}."):
            ty.load_weight(tmp_path / "model-00000.safetensors", name)


def test_a_shard_that_lacks_only_the_zeros_is_not_read_as_symmetric(tmp_path):
    parts = {f"{LAYER}.{part}": tensor.contiguous() for part, tensor in INT4.packed().items()}
    homes = {key: "b.safetensors" if "zero" in key else "a.safetensors" for key in parts}
    save_file({key: parts[key] for key in parts if "zero" not in key}, tmp_path / "a.safetensors")
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": homes}))
    with refused("weight_zero_point` is missing from"):
        ty.load_weight(tmp_path / "a.safetensors", LAYER)


def test_fused_experts_are_named_as_a_layout(tmp_path):
    name, file = "mlp.experts.down_proj", tmp_path / "model.safetensors"
    save_file({name: FP8["weight"][None], f"{name}_scale_inv": torch.ones(1, 2, 2)}, file)
    with refused("as of fused experts, is not implemented") as raised:
        ty.load_weight(file, name)
    assert "shard" not in str(raised.value).replace(str(file), "")


def test_settings_that_disagree_are_both_spelled_as_json(tmp_path):
    (save_model(tmp_path, INT4.gptq(), GPTQ) / "quantize_config.json").write_text('{"desc_act": true}')
    with refused(f"is false, but `desc_act` in {tmp_path / 'quantize_config.json'} is true."):
        ty.load_weight(tmp_path, LAYER)


def test_bad_arguments(tmp_path, monkeypatch):
    with refused("holds no .safetensors file"):
        ty.load_weight(tmp_path, LAYER)
    with refused("absent does not exist"):
        ty.load_weight(tmp_path / "absent", LAYER)
    with refused("`path` is None"):
        ty.load_weight(None, LAYER)
    with refused("`name` is None"):
        ty.load_weight(save_model(tmp_path, MODELOPT), None)
    with refused("`config` is 4"):
        ty.load_weight(tmp_path, LAYER, 4)
    monkeypatch.setitem(sys.modules, "safetensors", None)
    with pytest.raises(ty.Unavailable, match="pip install safetensors"):
        ty.load_weight(tmp_path, LAYER)
