"""`load_weight`'s paths, shards and indexes, sound and damaged."""

import json
import os
import sys
import time
import timeit
from itertools import product

import pytest
import torch
from safetensors.torch import save_file

import tilery as ty
from checkpoints import LAYER, save_model
from layers import (
    FP8,
    GPTQ,
    INT4,
    MODELOPT,
    NVFP4,
    PACKED,
    refused,
)
from support import assert_same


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
