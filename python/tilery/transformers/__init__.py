"""Importing this gives transformers an implementation of attention and of experts, each under the name "tilery"."""

from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.moe import ExpertsInterface

from tilery.transformers._attention import attend
from tilery.transformers._experts import run_experts
from tilery.transformers._loading import from_pretrained
from tilery.transformers._mask import make_mask

__all__ = ["from_pretrained"]

AttentionInterface.register("tilery", attend)
AttentionMaskInterface.register("tilery", make_mask)
ExpertsInterface.register("tilery", run_experts)
