"""The shapes of a model's layers, with Q, K and V as one product, and likewise the gate and the up projection."""

from collections.abc import Sequence
from typing import NamedTuple

from tilery._bench.model_config import ModelConfig
from tilery._bench.shapes import MAX_LENGTH, AttentionShape, GroupedShape, MoeShape, Shape

Weights = dict[str, tuple[int, int]]  # By name: the outputs and the inputs.


class _Heads(NamedTuple):
    number: int
    kv_number: int
    dim: int
    v_dim: int


class _Experts(NamedTuple):
    number: int
    top_k: int
    width: int


def _latent_attention(config: ModelConfig, hidden: int, heads: int) -> tuple[Weights, _Heads]:
    """DeepSeek's, with the keys and values expanded for each head."""
    rank, q_rank = config.size("kv_lora_rank"), config.optional("q_lora_rank")
    plain, rotated, v_dim = map(config.size, ("qk_nope_head_dim", "qk_rope_head_dim", "v_head_dim"))
    queries = heads * (plain + rotated)
    weights = {"q_a": (q_rank, hidden), "q_b": (queries, q_rank)} if q_rank else {"q": (queries, hidden)}
    weights |= {"kv_a": (rank + rotated, hidden), "kv_b": (heads * (plain + v_dim), rank), "o": (hidden, heads * v_dim)}
    return weights, _Heads(heads, heads, plain + rotated, v_dim)


def _attention(config: ModelConfig, hidden: int) -> tuple[Weights, _Heads]:
    heads = config.size("num_attention_heads")
    if config.optional("kv_lora_rank"):
        return _latent_attention(config, hidden, heads)
    kv_heads, dim = config.size("num_key_value_heads", heads), config.size("head_dim", hidden // heads)
    if heads % kv_heads:
        raise config.refusal(f"`num_key_value_heads` is {kv_heads}, but must divide the {heads} heads. Correct it")
    weights = {"qkv": ((heads + 2 * kv_heads) * dim, hidden), "o": (hidden, heads * dim)}
    return weights, _Heads(heads, kv_heads, dim, dim)


def _experts(config: ModelConfig) -> _Experts | None:
    if not (count := config.optional("num_local_experts")):
        return None
    top_k = config.size("num_experts_per_tok")
    if top_k > count:
        raise config.refusal(f"`num_experts_per_tok` is {top_k}, but there are only {count} experts. Correct it")
    return _Experts(count, top_k, config.optional("moe_intermediate_size") or config.size("intermediate_size"))


def _gated_mlp(hidden: int, width: int, prefix: str = "") -> Weights:
    return {f"{prefix}gate_up": (2 * width, hidden), f"{prefix}down": (hidden, width)} if width else {}


def _mlp(config: ModelConfig, hidden: int) -> Weights:
    if config.is_gated:
        return _gated_mlp(hidden, config.size("intermediate_size"))
    width = config.size("intermediate_size", 4 * hidden)
    return {"up": (width, hidden), "down": (hidden, width)}


def _beside_experts(config: ModelConfig, hidden: int, experts: _Experts) -> Weights:
    """The router, the shared experts, and the MLP of the layers that have none."""
    shared = config.optional("shared_expert_intermediate_size") or config.optional("n_shared_experts") * experts.width
    dense: Weights = {}
    if config.kind == "llama4_text":
        shared = experts.width
        if config.optional("interleave_moe_layer_step") > 1:
            dense = _gated_mlp(hidden, config.size("intermediate_size_mlp"))
    elif (
        config.optional("first_k_dense_replace")
        or config.optional("decoder_sparse_step") > 1
        or config.lists_any("mlp_only_layers")
    ):
        dense = _mlp(config, hidden)
    return {**dense, "router": (experts.number, hidden), **_gated_mlp(hidden, shared, "shared_")}


def _expert_shapes(experts: _Experts, hidden: int, group: str, tokens: int) -> list[Shape]:
    """The whole layer, and its two products alone, which have more variants."""
    count, top_k, width = experts
    rows = tokens * top_k
    groups = min(count, rows)  # Each set of inputs would have the weights of empty groups too.
    return [
        MoeShape(f"experts_t{tokens}", group, tokens, width, hidden, count, top_k),
        GroupedShape(f"experts_gate_up_t{tokens}", group, rows, 2 * width, hidden, groups),
        GroupedShape(f"experts_down_t{tokens}", group, rows, hidden, width, groups),
    ]


def model_shapes(config: ModelConfig, decode: Sequence[int], prefill: Sequence[int], context: int) -> list[Shape]:
    """For steps that decode a token of so many sequences, each with `context` keys, and for prompts so long."""
    hidden = config.size("hidden_size")
    weights, heads = _attention(config, hidden)
    experts = _experts(config)
    weights |= _beside_experts(config, hidden, experts) if experts else _mlp(config, hidden)
    lm_head = {"lm_head": (config.size("vocab_size"), hidden)}  # Only the last token of a prompt goes through it.

    shapes: list[Shape] = []
    for group, counts, used in (("decode", decode, weights | lm_head), ("prefill", prefill, weights)):
        for tokens in dict.fromkeys(counts):
            shapes += [Shape(f"{name}_t{tokens}", group, tokens, n, k) for name, (n, k) in used.items()]
            if experts:
                shapes += _expert_shapes(experts, hidden, group, tokens)
            batch, queries, keys = (tokens, 1, context) if group == "decode" else (1, tokens, tokens)
            sizes = queries, keys, heads.dim, batch, heads.number, heads.kv_number, heads.v_dim
            shapes.append(AttentionShape(f"attention_t{tokens}", group, *sizes, causal=group == "prefill"))
    for shape in shapes:
        if (longest := max(shape.m, shape.n, shape.k)) > MAX_LENGTH:
            raise config.refusal(f"{shape.name} has a side of {longest}, but the most is {MAX_LENGTH}. Check the sizes")
    return shapes
