"""The name "tilery" against transformers' eager attention. In fp32 on the CPU, the two differ only by rounding."""

import copy

import pytest
import torch
import transformers
from transformers import DynamicCache, StaticCache, masking_utils

import tilery as ty
from tilery.transformers import _attention
from tiny_models import error, tiny, tokens

DECODERS = ["llama", "mistral", "gemma2", "gpt_oss", "deepseek_v3", "llama4_text"]
PADDING = torch.tensor([[1] * 12, [0] * 5 + [1] * 7, [1] * 9 + [0] * 3, [1, 1, 0, 0] + [1] * 8])
POSITIONS = torch.tensor([[0, 1, 2, 3, 4, 5, 6, 0, 0, 1, 2, 3], [0, 1, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9]])


@pytest.fixture
def calls(monkeypatch):
    """The options that are set in each call of attention, and its tensors."""
    seen, real = [], _attention.attention

    def record(q, k, v, **options):
        result = real(q, k, v, **options)
        given = {name: value for name, value in options.items() if value is not None and name not in ("scale", "out")}
        seen.append((given, k, result))
        return result

    monkeypatch.setattr(_attention, "attention", record)
    return seen


def ours(stock):
    model = copy.deepcopy(stock)
    model.set_attn_implementation("tilery")
    assert model.config._attn_implementation == "tilery"
    return model


@torch.no_grad()
def assert_same(stock, run):
    torch.testing.assert_close(run(ours(stock)), run(stock), rtol=0, atol=1e-4)


def in_chunks(model, ids, padding, cache, ends=(3, 4, 9, 10, 11, 12)):
    """The logits of the tokens that are no padding. One token, and several, fill and pass a window of 4."""
    logits = [
        model(ids[:, begin:end], None if padding is None else padding[:, :end], past_key_values=cache).logits
        for begin, end in zip((0, *ends), ends, strict=False)
    ]
    return torch.cat(logits, 1)[... if padding is None else padding.bool()]


@pytest.mark.parametrize("kind", DECODERS)
@pytest.mark.parametrize("padding", [None, PADDING], ids=["whole", "padded"])
def test_prompts_and_their_continuations_with_each_cache(kind, padding):
    stock, ids = tiny(kind), tokens(4, 12)
    assert_same(stock, lambda model: in_chunks(model, ids, padding, None, [12]))
    assert_same(stock, lambda model: in_chunks(model, ids, padding, DynamicCache(config=model.config)))
    assert_same(stock, lambda model: in_chunks(model, ids, padding, StaticCache(model.config, 16)))


@pytest.mark.parametrize("kind", ["llama", "gemma2"])
@pytest.mark.parametrize("options", [{"num_beams": 3}, {"cache_implementation": "static"}], ids=["beams", "static"])
def test_generate(kind, options):
    settings = {"max_new_tokens": 4, "output_logits": True, "return_dict_in_generate": True, **options}
    prompts = {"input_ids": tokens(2, 8), "attention_mask": PADDING[:2, :8]}
    assert_same(tiny(kind), lambda model: model.generate(**prompts, **settings).logits)


@pytest.mark.parametrize("kind", ["llama", "mistral", "llama4_text"])
def test_sequences_that_positions_pack_into_rows(kind, calls):
    assert_same(tiny(kind), lambda model: model(tokens(2, 12), position_ids=POSITIONS, use_cache=False).logits)
    assert all("mask" not in options and options["cu_seqlens_q"] is options["cu_seqlens_k"] for options, *_ in calls)


@torch.no_grad()
def test_sequences_that_a_collator_packs():
    stock, ids, bounds = tiny("mistral"), tokens(1, 12), torch.tensor([0, 2, 12], dtype=torch.int32)
    packed = {"position_ids": POSITIONS[1:], "cu_seq_lens_q": bounds, "cu_seq_lens_k": bounds}
    apart = torch.cat([stock(ids[:, :2]).logits, stock(ids[:, 2:]).logits], 1)
    torch.testing.assert_close(ours(stock)(ids, **packed).logits, apart, rtol=0, atol=1e-4)
    with pytest.raises(ty.InvalidArgument, match=r"cu_seq_lens_q.*no padding"):
        ours(stock)(ids, PADDING[1:2], **packed)


@pytest.mark.parametrize("padding", [None, PADDING], ids=["whole", "padded"])
@pytest.mark.parametrize(
    ("kind", "changes"), [("bert", {}), ("modernbert", {"local_attention": 10}), ("llama", {"is_causal": False})]
)
def test_encoders(kind, changes, padding):
    stock, kept = tiny(kind, transformers.AutoModel, **changes), ... if padding is None else padding.bool()
    assert_same(stock, lambda model: model(tokens(4, 12), padding).last_hidden_state[kept])


@pytest.mark.parametrize("cache", ["dynamic", "static"])
def test_cross_attention_and_a_bias_of_positions(cache, calls):
    sizes = {"d_kv": 16, "d_ff": 64, "num_decoder_layers": 2, "decoder_start_token_id": 1}
    stock = tiny("t5", transformers.AutoModelForSeq2SeqLM, **sizes)
    model = type(stock)._from_config(copy.deepcopy(stock.config), attn_implementation="tilery").eval()
    model.load_state_dict(stock.state_dict())
    settings = {"max_new_tokens": 3, "output_logits": True, "return_dict_in_generate": True}
    for padding in (PADDING, torch.ones_like(PADDING)):
        inputs = {"input_ids": tokens(4, 12), "attention_mask": padding, "cache_implementation": cache}
        result, expected = (each.generate(**inputs, **settings).logits for each in (model, stock))
        torch.testing.assert_close(result, expected, rtol=0, atol=1e-4)
    assert len(calls) == 2 * (2 + 3 * 4)


def test_a_mask_of_four_axes_and_a_row_with_no_keys(calls):
    visible = (torch.rand(2, 1, 12, 12) < 0.5) | torch.eye(12, dtype=torch.bool)
    stock, added = tiny("llama"), torch.where(visible, torch.randn(2, 4, 12, 12), -torch.inf)
    assert_same(stock, lambda model: model(tokens(2, 12), added).logits)
    as_floats = torch.where(visible, 0, -torch.inf)
    assert_same(stock, lambda model: model(tokens(2, 12), as_floats if model is stock else visible).logits)
    assert ours(stock)(tokens(4, 12), PADDING).logits.isfinite().all()
    assert not calls[-1][2][1, :5].any()


def every_other_key(batch, head, query, key):
    return key % 2 == 0


@pytest.mark.parametrize(
    "extra",
    [
        {"or_mask_function": every_other_key},
        {"and_mask_function": every_other_key},
        {"block_sequence_ids": torch.tensor([[-1, -1, 0, 0, 0, -1, 1, 1, -1, -1, -1, -1]] * 4)},
    ],
    ids=["or", "and", "blocks"],
)
@pytest.mark.parametrize("create", [masking_utils.create_causal_mask, masking_utils.create_sliding_window_causal_mask])
def test_any_other_mask_function(create, extra):
    def run(model):
        mask = create(model.config, torch.empty(4, 12, 0), None, None, **extra)
        return model(tokens(4, 12), mask).logits

    assert_same(tiny("mistral"), run)


def test_a_term_that_is_not_announced_is_not_lost():
    function = masking_utils.and_masks(masking_utils.causal_mask_function, every_other_key)
    mask = transformers.AttentionMaskInterface()["tilery"](1, 6, 6, mask_function=function, use_vmap=False)
    assert torch.equal(mask.visible, masking_utils.sdpa_mask(1, 6, 6, 0, 0, function, allow_is_causal_skip=False))


@torch.no_grad()
def test_common_cases_pass_structure_and_the_cache_itself(calls):
    model, ids = ours(tiny("gemma2")), tokens(4, 12)
    model(ids, torch.ones_like(ids))
    assert [call[0] for call in calls] == [
        {"causal": True, "window": (3, 0), "softcap": 1},
        {"causal": True, "softcap": 1},
    ]
    model(ids, PADDING)
    assert calls[-1][0]["causal"]
    assert calls[-1][0]["mask"].shape == (4, 1, 1, 12)

    cache = StaticCache(model.config, 16)
    model(ids, past_key_values=cache)
    cache.layers[1].keys[:, :, 13:] = cache.layers[1].values[:, :, 13:] = torch.nan
    assert model(ids[:, :1], torch.ones(4, 13), past_key_values=cache).logits.isfinite().all()
    options, keys, _ = calls[-1]
    assert options.keys() == {"causal", "softcap", "cache_seqlens"}
    assert options["cache_seqlens"].tolist() == [13] * 4
    assert (keys.shape, keys.data_ptr()) == ((4, 16, 2, 16), cache.layers[1].keys.data_ptr())


@pytest.mark.parametrize("kind", ["llama", "deepseek_v3"])
@torch.no_grad()
def test_the_model_reads_the_result_in_place(kind, calls):
    model, inputs = ours(tiny(kind)), []
    model.model.layers[1].self_attn.o_proj.register_forward_pre_hook(lambda _, given: inputs.extend(given))
    model(tokens(2, 5))
    assert inputs[0].data_ptr() == calls[-1][2].data_ptr()


@torch.no_grad()
def test_whole_graphs_keep_the_structure():
    stock, graphs = tiny("gemma2"), []  # It has a layer with a window, and one without.

    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    def run(model):
        forward = model if model is stock else torch.compile(model, fullgraph=True, dynamic=False, backend=backend)
        packed = forward(tokens(2, 12), position_ids=POSITIONS, use_cache=False).logits
        cache = StaticCache(model.config, 16)
        model(tokens(4, 10), PADDING[:, :10], past_key_values=cache)
        # As `generate` does it, and with the mask made inside.
        masks = masking_utils.create_masks_for_generate(model.config, torch.empty(4, 1, 0), PADDING[:, :11], cache)
        steps = [forward(tokens(4, 1), mask, past_key_values=cache).logits[:2] for mask in (masks, PADDING)]
        return [packed, *steps]

    assert_same(stock, run)
    values = [node.meta.get("example_value") for graph in graphs for node in graph.graph.nodes]
    shapes = {value.shape[-2:] for value in values if isinstance(value, torch.Tensor) and value.dtype == torch.bool}
    assert len(graphs) == 3
    assert shapes
    assert (12, 12) not in shapes


def test_what_is_not_served_is_refused():
    model, ids = ours(tiny("llama", attention_dropout=0.1)), tokens(1, 4)
    with pytest.raises(ty.InvalidArgument, match="output_attentions"):
        model(ids, output_attentions=True)
    with pytest.raises(ty.InvalidArgument, match="`indices` asks for sparse attention"):
        model(ids, indices=ids)
    with pytest.raises(ty.InvalidArgument, match="mask is for 5 queries and 5 keys, but this layer has 4 and 4"):
        model(ids, masking_utils.create_causal_mask(model.config, torch.empty(1, 5, 0), None, None))
    with pytest.raises(ty.Error, match=r'set_attn_implementation\("sdpa"\).*backward'):
        model(ids, labels=ids).loss.backward()
    with pytest.raises(ty.InvalidArgument, match=r"`dropout` is 0\.1"):
        model.train()(ids)


@pytest.mark.parametrize("kind", ["bloom", "mpt"])
def test_a_model_with_attention_of_its_own_is_refused(kind):
    config = transformers.AutoConfig.for_model(kind, vocab_size=64, hidden_size=32, num_hidden_layers=1, n_heads=4)
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="tilery")
    with pytest.raises((ty.InvalidArgument, AttributeError), match="computes with its attention mask itself"):
        model(tokens(1, 4))


@torch.no_grad()
def test_autocast(calls):
    stock = tiny("llama")
    exact = stock(tokens(2, 6)).logits
    with torch.autocast("cpu", torch.bfloat16):
        assert error(ours(stock)(tokens(2, 6)).logits, exact) < 1.5 * error(stock(tokens(2, 6)).logits, exact)
    assert calls[-1][1].dtype == torch.bfloat16


@torch.no_grad()
def test_kernels_in_bf16(device):
    exact, ids, padding = tiny("llama").to(device), tokens(4, 12, device), PADDING.to(device)
    rounded = copy.deepcopy(exact).bfloat16()
    for run in (
        lambda model: in_chunks(model, ids, padding, StaticCache(model.config, 16), [11, 12]),
        lambda model: model(ids[:2], position_ids=POSITIONS.to(device), use_cache=False).logits,
    ):
        assert error(run(ours(rounded)), run(exact)) < 1.5 * error(run(rounded), run(exact))


@pytest.mark.gpu
@torch.no_grad()
def test_one_graph_decodes_every_step():
    model, ids, padding = ours(tiny("llama")).to("cuda", torch.bfloat16), tokens(4, 12, "cuda"), PADDING.cuda()
    expected = in_chunks(model, ids, padding, StaticCache(model.config, 16), [8, 9, 10, 11, 12])
    cache, token, graph = StaticCache(model.config, 16), ids[:, :1].clone(), torch.cuda.CUDAGraph()
    logits = [model(ids[:, :8], padding[:, :8], past_key_values=cache).logits]
    with torch.cuda.graph(graph):
        step = model(token, padding, past_key_values=cache).logits
    for position in range(8, 12):
        token.copy_(ids[:, position, None])
        graph.replay()
        logits.append(step.clone())
    assert torch.equal(torch.cat(logits, 1)[padding.bool()], expected)
