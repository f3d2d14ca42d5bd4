"""Small models of transformers with random weights."""

import torch
import transformers

import tilery.transformers  # noqa: F401

SIZES = {
    "vocab_size": 64,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "pad_token_id": 0,
    "bos_token_id": None,
    "eos_token_id": None,
    "initializer_range": 0.15,  # At the usual 0.02, attention is nearly a mean and hardly shows in the logits.
}
EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2}
OWN = {
    "mistral": {"sliding_window": 4},
    "gemma2": {"sliding_window": 4, "attn_logit_softcapping": 1.0, "query_pre_attn_scalar": 9},
    "gpt_oss": {"sliding_window": 4, **EXPERTS},
    "mixtral": EXPERTS,
    "qwen3_moe": {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 64},
    "llama4_text": {"attention_chunk_size": 4, "intermediate_size_mlp": 64, "moe_layers": [], "no_rope_layers": [1, 0]},
    "deepseek_v3": {
        **{"num_key_value_heads": 4, "q_lora_rank": 32, "kv_lora_rank": 32, "first_k_dense_replace": 2},
        **{"qk_rope_head_dim": 16, "qk_nope_head_dim": 32, "v_head_dim": 24},
    },
}


def tiny(kind, auto=transformers.AutoModelForCausalLM, **changes):
    """With the stock model's plainest implementations."""
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **SIZES | OWN.get(kind, {}) | changes)
    model = auto.from_config(config, attn_implementation="eager", experts_implementation="eager").eval()
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if name.endswith(("bias", "sinks")):
                parameter.normal_(std=0.5)
    return model


def tokens(batch, length, device="cpu"):
    return torch.randint(1, 64, (batch, length), generator=torch.Generator().manual_seed(length)).to(device)


def error(result, exact):
    return ((result.double() - exact.double()).norm() / exact.double().norm()).item()
