"""Tiny folders in the quantizers' layouts, against a stock model that has their values as dense weights."""

import json
import re
from pathlib import Path

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

import tilery as ty
from checkpoints import Int4, compressed_tensors
from tilery.transformers import from_pretrained
from tiny_models import error, tiny, tokens

PROJECTION = re.compile(r"(.*\.(?:\w+_proj|w[123]))\.weight")


def int4(layout, **options):
    def write(weight):
        made = Int4(*weight.shape, **options)
        made.scales /= 32
        return getattr(made, layout)(), made.values / 32

    return write


def floats(format, codes, scales, global_name=None, *, divides=False, **more):
    def write(weight):
        made = ty.quantize(weight * (torch.rand(()) + 0.5), format)
        tensors = {codes: made.codes, scales: made.scales} | {name: value.clone() for name, value in more.items()}
        if global_name:
            tensors[scales] = made.scales.view(torch.float8_e4m3fn)
            tensors[global_name] = 1 / made.global_scale if divides else made.global_scale
        return tensors, made.dequantize()

    return write


GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 32}
LAYOUTS = {
    "gptq": (GPTQ, int4("gptq")),
    "gptq_act_order": (GPTQ | {"desc_act": True}, int4("gptq", act_order=True)),
    "awq": ({"quant_method": "awq", "bits": 4, "group_size": 32}, int4("awq")),
    "compressed_int4": (compressed_tensors("pack-quantized", symmetric=False, group_size=32), int4("packed")),
    "compressed_nvfp4": (
        compressed_tensors("nvfp4-pack-quantized"),
        floats("nvfp4", "weight_packed", "weight_scale", "weight_global_scale", divides=True),
    ),
    "modelopt_nvfp4": (
        {"quant_method": "modelopt", "quant_algo": "NVFP4"},
        floats("nvfp4", "weight", "weight_scale", "weight_scale_2"),
    ),
    "modelopt_fp8": (
        {"quant_method": "modelopt", "quant_algo": "FP8"},
        floats("fp8", "weight", "weight_scale", input_scale=torch.tensor(0.125)),
    ),
    "fp8_blocks": (
        {"quant_method": "fp8", "weight_block_size": [128, 128]},
        floats("fp8_128x128", "weight", "weight_scale_inv"),
    ),
}


def rewrite(folder, tensors, quantization=None):
    """In two shards, so that most layers lie in both."""
    for old in folder.glob("*.safetensors"):
        old.unlink()
    homes = {key: f"model-{i % 2}.safetensors" for i, key in enumerate(sorted(tensors))}
    for home in set(homes.values()):
        save_file({key: tensors[key].contiguous() for key in tensors if homes[key] == home}, folder / home)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": homes}))
    if quantization:
        config = json.loads((folder / "config.json").read_text())
        (folder / "config.json").write_text(json.dumps(config | {"quantization_config": quantization}))


def quantized_folder(folder, kind, layout, pattern=PROJECTION, **changes):
    """The folder's tensors, and the stock model of their values. transformers saves each expert apart."""
    tiny(kind, num_hidden_layers=1, **changes).save_pretrained(folder)
    settings, write = LAYOUTS[layout]
    tensors, dense = {}, load_file(folder / "model.safetensors")
    for key in list(dense):
        if found := pattern.fullmatch(key):
            parts, dense[key] = write(dense[key])
            tensors |= {f"{found[1]}.{part}": tensor for part, tensor in parts.items()}
        else:
            tensors[key] = dense[key] = dense[key].clone()
    rewrite(folder, dense)
    stock = transformers.AutoModelForCausalLM.from_pretrained(folder, experts_implementation="eager")
    exact = logits(stock), logits(stock.bfloat16())
    rewrite(folder, tensors, settings)
    return tensors, *exact


@torch.no_grad()
def logits(model):
    return model(tokens(2, 6, model.device)).logits.cpu()


def dense_matrices(model):
    return {name for name, value in model.state_dict().items() if value.ndim > 1 and name.endswith(("weight", "proj"))}


@pytest.mark.parametrize(
    ("kind", "layout"),
    [
        *(("qwen3_moe", layout) for layout in LAYOUTS if layout != "gptq_act_order"),
        *(("qwen2", layout) for layout in ("gptq_act_order", "modelopt_nvfp4", "fp8_blocks")),
        ("mixtral", "fp8_blocks"),
    ],
)
def test_each_layout(tmp_path, kind, layout):
    _, exact, rounded = quantized_folder(tmp_path, kind, layout)
    model = from_pretrained(tmp_path, activations=None)
    assert error(logits(model), exact) < 1.5 * error(rounded, exact)
    routers = set() if kind == "qwen2" else {"model.layers.0.mlp.gate.weight"}
    assert dense_matrices(model) == {"model.embed_tokens.weight", "lm_head.weight"} | routers
    assert (model.config._attn_implementation, model.dtype, model.training) == ("tilery", torch.bfloat16, False)
    assert model.config.quantization_config.keys() == {"tilery"}


@pytest.mark.parametrize("layout", ["modelopt_nvfp4", "fp8_blocks"])
def test_the_kernels_take_experts_whose_scales_were_widened(tmp_path, layout, device, monkeypatch):
    monkeypatch.setattr("tilery.nn._weights.PREPARED_ON", (device,))
    _, exact, rounded = quantized_folder(tmp_path, "qwen3_moe", layout, re.compile(r"(.*experts.*)\.weight"))
    assert error(logits(from_pretrained(tmp_path, device=device)), exact) < 1.5 * error(rounded, exact)


def test_gpt_oss(tmp_path):
    stock = tiny("gpt_oss")
    stock.save_pretrained(tmp_path)
    tensors = {key: value.clone() for key, value in stock.state_dict().items()}
    for key in [key for key in tensors if key.endswith("_proj")]:
        made = ty.quantize(tensors.pop(key).mT.contiguous(), "mxfp4")
        tensors |= {f"{key}_blocks": made.codes.unflatten(2, (-1, 16)), f"{key}_scales": made.scales}
        stock.get_parameter(key).data = made.dequantize().mT
    rewrite(tmp_path, tensors, {"quant_method": "mxfp4"})
    model, exact = from_pretrained(tmp_path), logits(stock)
    assert model.model.layers[0].mlp.experts.down_proj.format == "mxfp4"
    assert error(logits(model), exact) < 1.5 * error(logits(stock.bfloat16()), exact)


def test_parts_are_fused_and_static_scales_are_used(tmp_path):
    quantized_folder(tmp_path, "llama", "modelopt_fp8")
    layer = from_pretrained(tmp_path).model.layers[0]
    assert layer.self_attn.q_proj.weight.joint is layer.self_attn.v_proj.weight.joint
    assert layer.mlp.gate_proj.weight.joint is layer.mlp.up_proj.weight.joint
    assert (layer.mlp.down_proj.weight.input_scale, layer.mlp.down_proj.activations) == (0.125, "fp8")


@pytest.mark.parametrize(
    ("kind", "weights", "options"),
    [
        ("llama", "fp8_row", {}),
        ("llama", "fp8_row", {"activations": None}),
        ("mixtral", "nvfp4", {"activations": "nvfp4"}),
        ("mixtral", "int4", {"skip": "*.experts"}),
        ("gpt_oss", "mxfp4", {"skip": "*_proj"}),
        ("qwen3_moe", None, {}),
    ],
    ids=str,
)
def test_a_folder_saved_from_an_accelerated_model(tmp_path, kind, weights, options):
    model = tiny(kind, num_hidden_layers=1, tie_word_embeddings=True).bfloat16()
    model.model.rotary_emb = type(model.model.rotary_emb)(model.config)  # Its frequencies stay fp32 in a load.
    model.generation_config.max_new_tokens = 7
    ty.accelerate(model, weights, **options)
    ty.accelerate(model)  # As the loader does with what was skipped.
    model.save_pretrained(tmp_path, max_shard_size="20KB")
    loaded = from_pretrained(tmp_path)
    assert torch.equal(logits(loaded), logits(model))
    assert loaded.lm_head.weight is loaded.model.embed_tokens.weight
    assert loaded.generation_config.max_new_tokens == 7


def test_transformers_refuses_a_quantized_folder_and_does_not_make_up_its_weights(tmp_path):
    inner = tiny("llama")
    ty.accelerate(inner.model.layers[1], "int4")
    quantized_folder(tmp_path, "llama", "awq")
    for model in (inner, from_pretrained(tmp_path)):
        model.save_pretrained(tmp_path / "saved")
        with pytest.raises(ValueError, match="has no `quant_method`"):
            transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "saved")


def test_a_folder_in_version_1_of_the_stored_format_keeps_loading(tmp_path):
    """Never write these files again: users have others like them. The logits are those of the model that was saved."""
    folder = Path(__file__).with_name("saved_version_1")
    model, stored = from_pretrained(folder), load_file(folder / "model.safetensors")
    assert error(logits(model), load_file(folder / "expected.safetensors")["logits"]) < 0.02
    attention, experts = model.model.layers[0].self_attn, model.model.layers[0].mlp.experts
    layers = attention.q_proj, attention.o_proj, model.lm_head
    formats = [(layer.weight.format, layer.activations) for layer in layers]
    assert formats == [("fp8_row", "fp8_row"), ("fp8_128x128", None), ("int4", None)]
    assert (
        ty.load_weight(folder, "model.layers.0.mlp.experts.w_down").dequantize().equal(experts.down_proj.dequantize())
    )

    model.save_pretrained(tmp_path)
    torch.testing.assert_close(load_file(tmp_path / "model.safetensors"), stored, rtol=0, atol=0)
    save_file(stored | {"lm_head.offsets": torch.ones(1)}, tmp_path / "model.safetensors")
    with pytest.raises(ty.InvalidArgument, match=r"also has `lm_head\.offsets`"):
        from_pretrained(tmp_path)


def test_a_model_whose_stock_files_cut_up_its_tensors(tmp_path):
    model = tiny("olmo_hybrid")
    ty.accelerate(model, "int4")
    model.save_pretrained(tmp_path)
    loaded = from_pretrained(tmp_path, dtype=torch.float32)
    torch.testing.assert_close(loaded.state_dict(), model.state_dict(), rtol=0, atol=0)


def test_a_head_is_left_out_or_tied_on_as_the_class_asks(tmp_path):
    tied, untied = tiny("gpt2").bfloat16(), tiny("llama").bfloat16()
    tied.transformer.save_pretrained(tmp_path)
    torch.testing.assert_close(from_pretrained(tmp_path).state_dict(), tied.state_dict(), rtol=0, atol=0)
    ty.accelerate(untied, "int4")
    untied.save_pretrained(tmp_path)
    base = from_pretrained(tmp_path, model_class=transformers.AutoModel)
    torch.testing.assert_close(base.state_dict(), untied.model.state_dict(), rtol=0, atol=0)


def test_a_quantized_router_and_tensors_that_mean_nothing(tmp_path):
    everything = re.compile(r"(.*(?:_proj|gate|lm_head))\.weight")
    tensors, exact, rounded = quantized_folder(tmp_path, "qwen3_moe", "gptq", everything, num_experts=8)
    idle = {"o_proj.bias": torch.zeros(64), "k_scale": torch.ones(()), "rotary_emb.inv_freq": torch.ones(8)}
    rewrite(tmp_path, tensors | {f"model.layers.0.self_attn.{name}": value for name, value in idle.items()})
    assert error(logits(from_pretrained(tmp_path)), exact) < 1.5 * error(rounded, exact)


EXPERT = "model.layers.0.mlp.experts.2.up_proj"


@pytest.mark.parametrize(
    ("removed", "added", "message"),
    [
        (("model.norm", EXPERT), {}, rf"lacks `{EXPERT}.weight`, `model.norm.weight`\. Check"),
        ((f"{EXPERT}.scales",), {}, rf"`{EXPERT}.scales` is missing"),
        ((), {"model.extra": torch.ones(1), f"{EXPERT}.bias": torch.ones(64)}, rf"has `model.extra`, `{EXPERT}.bias`,"),
        ((), {f"{EXPERT}.pre_quant_scale": torch.ones(64)}, "also has .*pre_quant_scale"),
        ((), {"model.norm.weight": torch.ones(3)}, r"`model.norm.weight` .* shape \[3\], but the model needs \[64\]"),
        ((), {"lm_head.weight": torch.ones(64, 64).to(torch.float8_e4m3fn)}, "`lm_head.weight` .* holds codes"),
        ((EXPERT,), {f"{EXPERT}.weight": torch.ones(64, 64)}, f"`{EXPERT}` is plain, but .* is .*int4"),
        ((), {f"{EXPERT}.g_idx": torch.arange(64) % 2}, f"`{EXPERT}` has act-order groups"),
    ],
)
def test_a_faulty_folder_is_refused_by_name(tmp_path, removed, added, message):
    tensors, *_ = quantized_folder(tmp_path, "qwen3_moe", "gptq")
    rewrite(tmp_path, {key: value for key, value in tensors.items() if not key.startswith(removed)} | added)
    with pytest.raises(ty.InvalidArgument, match=f"^from_pretrained: .*{message}"):
        from_pretrained(tmp_path)


def test_other_refusals(tmp_path):
    with pytest.raises(ty.InvalidArgument, match=r"no folder with a config\.json.*snapshot_download"):
        from_pretrained(tmp_path / "absent")
    tiny("llama").save_pretrained(tmp_path)
    with pytest.raises(ty.InvalidArgument, match="`activations` is fp8, but that needs quantized weights"):
        from_pretrained(tmp_path, activations="fp8")
    quantized_folder(tmp_path, "mixtral", "awq", hidden_act="gelu")
    for name in ("dtype", "device", "model_class"):
        with pytest.raises(ty.InvalidArgument, match=f"`{name}` is 'auto'"):
            from_pretrained(tmp_path, **{name: "auto"})
    with pytest.raises(ty.InvalidArgument, match="the gate of MixtralExperts is neither"):
        from_pretrained(tmp_path)
    (tmp_path / "config.json").write_text("{")
    with pytest.raises(ty.InvalidArgument, match=r"config\.json.* is not a valid JSON"):
        from_pretrained(tmp_path)
