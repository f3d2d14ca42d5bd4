"""Model folders as their owners write them, and small layers packed here one nibble at a time."""

import json

import numpy as np
import torch
from safetensors.torch import save_file

LAYER = "model.layers.1.mlp.down_proj"


def save_model(folder, tensors, config=None, *, name=LAYER, sharded=False):
    """Beside a bias and other layers, one with a longer name. Sharded, each tensor has a file of its own."""
    folder.mkdir(exist_ok=True)
    named = {name + ("" if part.startswith("_") else ".") + part: tensor for part, tensor in tensors.items()}
    named |= {f"{name}.bias": torch.ones(3), f"{name}2.qweight": torch.ones(3), "lm_head.weight": torch.eye(4).half()}
    homes = {key: f"model-{i:05}.safetensors" if sharded else "model.safetensors" for i, key in enumerate(named)}
    for home in set(homes.values()):
        save_file({key: tensor.contiguous() for key, tensor in named.items() if homes[key] == home}, folder / home)
    if sharded:
        (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": homes}))
    model = {"model_type": "llama"} | ({"quantization_config": config} if config else {})
    (folder / "config.json").write_text(json.dumps(model, indent=2))
    return folder


def compressed_tensors(format, inputs=None, **weights):
    group = {"targets": ["Linear"], "input_activations": inputs, "weights": {"dynamic": False, **weights}}
    return {
        "quant_method": "compressed-tensors",
        "format": format,
        "config_groups": {"group_0": group},
        "ignore": ["lm_head"],
        "sparsity_config": {},
        "transform_config": {},
    }


def words(nibbles, order=range(8)):
    """Packs the last axis. Nibble i of a word holds its element order[i]."""
    padded = torch.nn.functional.pad(nibbles, (0, -nibbles.shape[-1] % 8)).unflatten(-1, (-1, 8))
    packed = sum(padded[..., element] << 4 * i for i, element in enumerate(order))
    return torch.from_numpy(packed.numpy().astype(np.uint32).view(np.int32)).contiguous()


class Int4:
    """Random codes, zeros and scales of a weight (N, K), and how each owner stores them."""

    def __init__(self, n=16, k=128, group=32, *, symmetric=False, act_order=False):
        groups = -(-k // group)
        self.codes = torch.randint(16, (n, k))
        self.zeros = torch.full((n, groups), 8) if symmetric else torch.randint(16, (n, groups))
        self.scales = (torch.rand(n, groups) + 0.5).half()
        self.index = (torch.randperm(k) if act_order else torch.arange(k)) // group
        self.values = (self.codes - self.zeros[:, self.index]) * self.scales[:, self.index].float()

    def gptq(self, version=1):
        zeros = words(self.zeros.T) - (0x11111111 if version == 1 else 0)
        return {"qweight": words(self.codes).T, "qzeros": zeros, "scales": self.scales.T, "g_idx": self.index.int()}

    def awq(self):
        order = (0, 2, 4, 6, 1, 3, 5, 7)
        return {"qweight": words(self.codes.T, order), "qzeros": words(self.zeros.T, order), "scales": self.scales.T}

    def packed(self):
        return {
            "weight_packed": words(self.codes),
            "weight_scale": self.scales,
            "weight_shape": torch.tensor(self.codes.shape),
            "weight_zero_point": words(self.zeros.T).T,
            "weight_g_idx": self.index.int(),
        }
