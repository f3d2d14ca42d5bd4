"""Where `load_weight` finds a model's settings, and which of them prevail."""

import json
from types import SimpleNamespace

import pytest

import tilery as ty
from checkpoints import LAYER, Int4, save_model
from layers import (
    AWQ,
    BLOCKS,
    GPTQ,
    GPTQ_V2,
    INT4,
    MODELOPT,
    PACKED,
    refused,
)
from support import assert_same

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


def test_settings_that_disagree_are_both_spelled_as_json(tmp_path):
    (save_model(tmp_path, INT4.gptq(), GPTQ) / "quantize_config.json").write_text('{"desc_act": true}')
    with refused(f"is false, but `desc_act` in {tmp_path / 'quantize_config.json'} is true."):
        ty.load_weight(tmp_path, LAYER)
