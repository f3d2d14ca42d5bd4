"""Whole models beside stock transformers, all in CUDA graphs. docs/performance.md has the method and the figures."""

import argparse
import copy
import gc
from collections.abc import Callable, Mapping
from functools import partial
from operator import attrgetter
from typing import Any

import torch
import transformers
from transformers.integrations.sdpa_attention import sdpa_attention_forward

import tilery as ty
from tilery._bench.race import Contender, race
from tilery.nn._norm import fuse_norm
from tilery.nn._structure import is_llamas_norm

Step = Callable[[], torch.Tensor]  # One forward pass, which returns the last token's logits.

_MOST_DIFFERENCE = 0.1  # Rounding moves the logits by a few percent, and a wrong layer by most of their norm.
_UNMASKED = "sdpa_unmasked"  # A name with no mask function gets no mask.
_CONFIGS: dict[str, Callable[..., Any]] = {
    "llama3_8b": lambda **rest: transformers.LlamaConfig(
        vocab_size=128256, hidden_size=4096, intermediate_size=14336, num_key_value_heads=8, **rest
    ),
    "qwen3_30b_a3b": lambda **rest: transformers.Qwen3MoeConfig(
        vocab_size=151936,
        hidden_size=2048,
        head_dim=128,
        num_key_value_heads=4,
        num_experts=128,
        num_experts_per_tok=8,
        moe_intermediate_size=768,
        norm_topk_prob=True,
        **rest,
    ),
}


def make_models(name: str, layers: int, tokens: int) -> dict[str, Any]:
    config = _CONFIGS[name](num_hidden_layers=layers, num_attention_heads=32, max_position_embeddings=2 * tokens)
    with torch.device("cuda"):
        stock = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
    models = {"stock": stock} | {other: copy.deepcopy(stock) for other in ("tuned", "bf16", "int4", "rounded")}
    transformers.AttentionInterface.register(_UNMASKED, sdpa_attention_forward)
    models["tuned"].set_attn_implementation(_UNMASKED)
    for norm in filter(is_llamas_norm, models["tuned"].modules()):
        fuse_norm(norm)
    ty.accelerate(models["bf16"])
    ty.accelerate(models["int4"], weights="int4")
    for key, parameter in models["rounded"].named_parameters():  # A stock model with the values of the int4 one.
        weight = attrgetter(key)(models["int4"])
        parameter.copy_(weight if isinstance(weight, torch.Tensor) else weight.dequantize())
    return models


def prefill(model: Any, prompts: torch.Tensor, wrap: Callable[[Any], Any]) -> Step:
    forward = wrap(model)
    return lambda: forward(prompts, logits_to_keep=1).logits


def decode(model: Any, prompts: torch.Tensor, wrap: Callable[[Any], Any]) -> Step:
    """Each call decodes the token after the prompts anew, with the experts that `generate` would choose."""
    cache = transformers.StaticCache(model.config, max_cache_len=prompts.shape[1] + 1)
    model(prompts, past_key_values=cache, logits_to_keep=1)
    lengths = [layer.cumulative_length for layer in cache.layers]
    prompt_lengths = [length.clone() for length in lengths]
    forward, token = wrap(model), prompts[:, :1].clone()

    def step() -> torch.Tensor:
        torch._foreach_copy_(lengths, prompt_lengths)
        with model._optimize_model_for_decode():
            return forward(token, past_key_values=cache).logits

    return step


def report(title: str, steps: Mapping[str, Step]) -> None:
    logits = {"rounded": steps["rounded"]()}

    def keep(name: str) -> None:
        logits[name] = steps[name]()  # The last to be kept is what the timed graph writes.

    times = race({name: Contender([partial(keep, name)]) for name in steps if name != "rounded"})
    print(title)
    for name, us in times.items():
        ratios = ", ".join(f"{times[peer] / us:.2f} x {peer}" for peer in ("stock", "tuned"))
        expected = logits["rounded" if name == "int4" else "stock"].float()
        difference = (logits[name] - expected).norm() / expected.norm()
        print(f"  {name:8} {us:8.0f} us, {ratios}; logits differ by {difference:.1%}", flush=True)
        if not difference < _MOST_DIFFERENCE:
            raise SystemExit(f"The logits of {name} are wrong.")


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", choices=_CONFIGS)
    parser.add_argument("--layers", type=int, default=8)
    parser.add_argument("--tokens", type=int, default=4096, help="of each prompt")
    parser.add_argument("--compile", action="store_true", help="pass every model through torch.compile first")
    args = parser.parse_args()
    wrap = (lambda model: torch.compile(model, fullgraph=True, dynamic=False)) if args.compile else lambda model: model
    for name in args.models:
        torch.manual_seed(0)
        models = make_models(name, args.layers, args.tokens)
        for phase in (prefill, decode):
            torch.compiler.reset()
            prompts = torch.randint(models["stock"].config.vocab_size, (1, args.tokens), device="cuda")
            steps = {kind: phase(model, prompts, wrap) for kind, model in models.items()}
            report(f"{name}, {phase.__name__}", steps)
        del models, steps  # Five copies of two models do not fit in 80 GB.
        gc.collect()


if __name__ == "__main__":
    main()
