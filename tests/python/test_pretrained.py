"""A real model against its fp32 self in transformers. Rounding may cost what it costs the stock model in bf16."""

import copy
from operator import getitem

import pytest
import torch
import transformers

import tilery as ty
from tilery.nn import Linear
from tiny_models import error

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPTS = ["A matrix has rows and columns, and the product of two matrices is", "The capital of France is"]
LAYER = 15
MARGIN = 1.5  # Two ways of rounding give errors of one size, but not the same errors.


@pytest.fixture(scope="module")
def models():
    """In fp32, in bf16, and in bf16 on Tilery, and the prompts."""
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(NAME, padding_side="left")
        stock = transformers.AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.bfloat16)
    except OSError as failure:
        pytest.skip(f"{NAME} cannot be loaded from the hub: {failure}")
    exact, ours = copy.deepcopy(stock).float(), copy.deepcopy(stock)
    ty.accelerate(ours)
    inputs = tokenizer(PROMPTS, padding=True, return_tensors="pt")
    assert inputs.attention_mask[:, 0].tolist() == [1, 0]
    return exact, stock, ours, inputs, tokenizer


@torch.no_grad()
def test_the_logits_of_left_padded_prompts(models):
    exact, stock, ours, inputs, tokenizer = models
    assert ours.config._attn_implementation == "tilery"
    assert all(isinstance(module, Linear) for module in ours.modules() if isinstance(module, torch.nn.Linear))
    kept = inputs.attention_mask.bool()
    expected, rounded, result = (model(**inputs).logits[kept] for model in (exact, stock, ours))
    bound = MARGIN * error(rounded, expected)
    assert error(result, expected) < bound
    assert error(stock(inputs.input_ids).logits[kept], expected) > 5 * bound, "Padding must matter."
    assert tokenizer.decode(result[-1].argmax()) == " Paris"


@torch.no_grad()
def test_one_layer_through_the_emulator(models):
    exact, stock, ours, inputs, _ = models
    x = stock(**inputs, output_hidden_states=True).hidden_states[LAYER]
    positions, kept = torch.arange(x.shape[1])[None], inputs.attention_mask.bool()

    def run(model, padding=inputs.attention_mask):
        """What attention and the MLP add to each prompt. The sum has outliers, which would hide any error."""
        body, hidden, parts = model.model, x.to(model.dtype), []
        layer = body.layers[LAYER]
        mask = transformers.masking_utils.create_causal_mask(body.config, hidden, padding, None)
        with (
            layer.self_attn.register_forward_hook(lambda _, __, out: parts.extend(map(getitem, out[0], kept))),
            layer.mlp.register_forward_hook(lambda _, __, out: parts.extend(map(getitem, out, kept))),
        ):
            layer(hidden, attention_mask=mask, position_embeddings=body.rotary_emb(hidden, positions))
        return parts

    with ty.emulate("sm_90a"):
        result = run(ours)
    expected, rounded = run(exact), run(stock)
    bounds = [MARGIN * error(*pair) for pair in zip(rounded, expected, strict=True)]
    errors = [error(*pair) for pair in zip(result, expected, strict=True)]
    assert all(found < bound for found, bound in zip(errors, bounds, strict=True)), (errors, bounds)
    assert error(run(stock, None)[1], expected[1]) > 5 * bounds[1], "Padding must matter."
    with ty.emulate("sm_90a", budget=1), pytest.raises(ty.KernelFault, match="budget"):
        run(ours)  # So it is the kernels that ran.
