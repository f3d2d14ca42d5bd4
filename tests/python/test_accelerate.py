"""ty.accelerate."""

import copy
import dataclasses
import gc
import json
import pickle
import weakref

import pytest
import safetensors.torch
import torch
import transformers

import tilery as ty
from tilery.nn import Experts, Linear, _convert, _product, _stack, _weights
from tiny_models import error, tiny, tokens

BF16 = torch.bfloat16
MLP = "model.layers.0.mlp.gate_proj+up_proj"


@pytest.fixture(autouse=True)
def inference_as_on_a_gpu(monkeypatch):
    monkeypatch.setattr(_weights, "PREPARED_ON", ("cpu", "cuda"))
    torch.manual_seed(0)
    with torch.no_grad():
        yield


@pytest.fixture
def calls(monkeypatch):
    """The keywords of each dense GEMM."""
    seen = []

    def gemm(a, b, **keywords):
        seen.append(keywords)
        return ty.gemm(a, b, **keywords)

    monkeypatch.setattr(_product, "gemm", gemm)
    monkeypatch.setattr(_stack, "gemm", gemm)
    return seen


def small(kind="llama", seed=0, **changes):
    model = tiny(kind, **{"num_hidden_layers": 1} | changes)
    for parameter in model.parameters() if seed else ():
        parameter.add_(torch.randn(parameter.shape, generator=torch.Generator().manual_seed(seed)), alpha=0.1)
    return model.to(BF16)


def accelerated(model, *arguments, **keywords):
    ty.accelerate(model, *arguments, **keywords)
    return model


def logits(model):
    return model(tokens(2, 5, model.device)).logits


def dequantized(stock, model):
    """`stock` in fp32, with the values that the layers of `model` have."""
    stock = stock.float()
    for name, module in model.named_modules():
        for key, weight in module._quantized().items() if isinstance(module, (Linear, Experts)) else ():
            target = stock.get_submodule(name)
            is_transposed = getattr(target, "is_transposed", hasattr(target, "nf"))
            getattr(target, key).copy_(weight.dequantize().mT if is_transposed else weight.dequantize())
    return stock


def same(a, b):
    return list(a) == list(b) and all(a[key].equal(b[key]) for key in a)


@pytest.mark.parametrize(
    ("kind", "gemms"),
    [
        ("llama", 5),
        ("mistral", 5),
        ("qwen2", 5),
        ("qwen3", 5),
        ("gemma2", 6),
        ("qwen3_moe", 3),
        ("mixtral", 3),
        ("gpt_oss", 3),
        ("gpt2", 5),
    ],
)
@pytest.mark.parametrize("weights", [None, "int4"])
def test_a_model_keeps_its_logits_with_the_fewest_gemms(kind, gemms, weights, calls):
    stock = small(kind)
    model = accelerated(copy.deepcopy(stock), weights)
    assert weights or same(model.state_dict(), stock.state_dict())
    assert error(logits(model), logits(dequantized(stock, model))) < 0.03
    assert len(calls) == gemms
    assert model.config._attn_implementation == "tilery"
    assert sum(isinstance(module, Experts) for module in model.modules()) == (gemms == 3)


@pytest.mark.parametrize("weights", [None, "int4", "fp8"])
def test_fused_layers_on_the_kernels(device, weights):
    model = accelerated(small(attention_bias=True, mlp_bias=True), weights)
    apart, layer = copy.deepcopy(model).model.layers[0], model.to(device).model.layers[0]
    x = torch.randn(1, 3, 64, dtype=BF16)
    rounded = ty.quantize(x, "fp8_row").dequantize() if weights == "fp8" else x.float()

    def result(linear):
        return rounded @ (linear.weight.dequantize() if weights else linear.weight.float()).T + linear.bias

    gates, attention = result(apart.mlp.gate_proj), apart.self_attn
    assert error(layer.mlp.gated(x.to(device)).cpu(), gates * gates.sigmoid() * result(apart.mlp.up_proj)) < 0.01
    exact = torch.cat([result(linear) for linear in (attention.q_proj, attention.k_proj, attention.v_proj)], -1)
    assert error(layer.self_attn.fused_qkv(x.to(device)).cpu(), exact) < 0.01


@pytest.mark.parametrize("weights", [None, "nvfp4"])
def test_the_parts_of_a_fused_projection_are_right_in_any_order_and_on_any_input(weights, calls):
    stock = small("qwen2")
    model = accelerated(copy.deepcopy(stock), weights)
    attention, exact = model.model.layers[0].self_attn, dequantized(stock, model).model.layers[0].self_attn
    x, y = torch.randn(2, 1, 3, 64, dtype=BF16)

    def check(name, given):
        assert error(getattr(attention, name)(given), getattr(exact, name)(given.float())) < 0.01

    def out_of_order(hidden_states):
        for name, given in ("v_proj", hidden_states), ("k_proj", y), ("q_proj", hidden_states):
            check(name, given)
        assert len(calls) == 2
        check("v_proj", hidden_states)

    attention.forward = out_of_order
    attention(x)
    x.neg_()
    check("k_proj", x)  # Nobody took its result for the former values.


@pytest.mark.parametrize("weights", [None, "int4"])
@pytest.mark.parametrize(
    "change",
    [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model)), lambda model: model.float().to(BF16), accelerated],
    ids=["deepcopy", "pickle", "casts", "again"],
)
def test_layers_stay_fused(change, weights, calls):
    model = accelerated(small("qwen2"), weights)
    assert logits(model).equal(logits(change(model)))
    assert len(calls) == 10


def test_a_second_call_changes_nothing_but_may_quantize():
    model = accelerated(small("qwen3_moe"))
    assert ty.accelerate(model).changed == {}
    assert same(accelerated(model, "int4").state_dict(), accelerated(small("qwen3_moe"), "int4").state_dict())
    report = ty.accelerate(model, "mxfp4")
    assert report.changed == {}
    assert report.left["model.layers.0.mlp.experts"] == "it is already int4"
    left = ty.accelerate(model, "int4", activations="fp8_row").left
    assert left["model.layers.0.self_attn.o_proj"] == "it is already quantized, and keeps its 16-bit activations"


def test_no_weight_is_held_twice():
    def held(model):
        return sum({p.untyped_storage().data_ptr(): p.untyped_storage().nbytes() for p in model.parameters()}.values())

    model = small("qwen2")
    before, parameters = held(model), list(model.parameters())
    assert held(accelerated(model)) == before
    assert all(new is old for new, old in zip(model.parameters(), parameters, strict=True))

    del parameters
    dense = weakref.ref(model.model.layers[0].mlp.up_proj.weight)
    gc.disable()
    try:
        ty.accelerate(model, "int4", skip=["*.k_proj"])
        assert dense() is None
    finally:
        gc.enable()
    assert held(model) - sum(parameter.nbytes for parameter in model.parameters()) == 0


def test_whatever_is_done_to_a_fused_layer_counts():
    stock = small().float()
    model, seen = accelerated(copy.deepcopy(stock)), []
    changes = [
        lambda layer: layer.self_attn.k_proj.weight.mul_(2),
        lambda layer: layer.self_attn.v_proj.register_forward_pre_hook(lambda _, inputs: -inputs[0]),
        lambda layer: setattr(layer.mlp.up_proj.weight, "data", layer.mlp.up_proj.weight.flip(0)),
        lambda layer: layer.mlp.float(),
        lambda layer: layer.mlp.gate_proj.register_forward_hook(lambda *_: seen.append(1)),
        lambda layer: layer.self_attn.v_proj._forward_pre_hooks.clear(),
        lambda layer: setattr(layer.self_attn.q_proj, "bias", torch.nn.Parameter(torch.ones(64))),
        lambda layer: setattr(layer.self_attn, "q_proj", torch.nn.Identity()),
        lambda layer: setattr(layer.mlp, "act_fn", torch.nn.ReLU()),
    ]
    for change in changes:
        change(stock.model.layers[0])
        change(model.model.layers[0])
        assert error(logits(model), logits(stock)) < 1e-5
    assert len(seen) == 10


def test_a_plain_model_trains():
    stock = small("qwen2").float()
    model = accelerated(copy.deepcopy(stock))
    for each in (stock, model):
        with torch.enable_grad():
            logits(each).square().mean().backward()
        torch.optim.SGD(each.parameters(), lr=0.1).step()
    torch.testing.assert_close(model.state_dict(), stock.state_dict())
    assert error(logits(model), logits(stock)) < 1e-5


def test_gradients_pass_through_quantized_layers():
    stock = small("qwen2")
    model = accelerated(copy.deepcopy(stock), "int4")
    model.set_attn_implementation("eager")
    for each in (dequantized(stock, model), model):
        with torch.enable_grad():
            logits(each).float().square().mean().backward()
    for name in ("model.embed_tokens.weight", "model.layers.0.self_attn.v_proj.bias"):
        assert error(model.get_parameter(name).grad, stock.get_parameter(name).grad) < 0.05


def test_a_weight_is_promised_constant_only_behind_a_norm(calls):
    def promises(run):
        calls.clear()
        run()
        return [call.get("constant_b", False) for call in calls]

    model, x = accelerated(small()), torch.randn(3, 64, dtype=BF16)
    layer = model.model.layers[0]
    assert promises(lambda: logits(model)) == [True] * 4 + [False]
    with pytest.raises(TypeError):
        layer(x[None])
    assert promises(lambda: layer.mlp(x)) == [False] * 2
    with torch.autocast("cpu", torch.float16):  # Each weight is then cast just before its GEMM.
        assert not any(promises(lambda: logits(model)))
    layer.mlp.down_proj.register_forward_pre_hook(lambda *_: None)
    assert promises(lambda: logits(model)) == [True] * 3 + [False] * 2
    layer.mlp.register_forward_pre_hook(lambda *_: None)
    assert not any(promises(lambda: logits(model)))


@pytest.mark.parametrize("kind", ["qwen2", "mixtral"])
def test_a_plain_model_saves_the_stock_files(kind, tmp_path):
    stock = small(kind, tie_word_embeddings=True)
    model = accelerated(copy.deepcopy(stock))
    assert model.lm_head.weight is model.model.embed_tokens.weight
    stock.save_pretrained(tmp_path / "stock")
    model.save_pretrained(tmp_path / "ours")
    for file in ("model.safetensors", "config.json"):
        assert (tmp_path / "ours" / file).read_bytes() == (tmp_path / "stock" / file).read_bytes()
    safetensors.torch.save_model(model, tmp_path / "whole")


@pytest.mark.parametrize(
    ("kind", "weights"), [("qwen2", None), ("qwen2", "nvfp4"), ("llama", "fp8"), ("gpt_oss", "mxfp4")]
)
def test_a_state_dict_loads_into_a_new_model(kind, weights, calls):
    def addresses(model):
        weight = model.model.layers[0].self_attn.v_proj.weight
        return weight.data_ptr() if weights is None else weight.joint.weight._arrays[0].data_ptr()

    source = accelerated(small(kind, seed=1), weights)
    state, expected = safetensors.torch.load(safetensors.torch.save(source.state_dict())), logits(source)
    gemms = len(calls)

    in_place, blank = accelerated(small(kind), weights), small(kind)
    before, rotary = addresses(in_place), copy.deepcopy(blank.model.rotary_emb)
    in_place.load_state_dict(state)
    assert addresses(in_place) == before
    accelerated(blank.to("meta"), weights).load_state_dict(state, assign=True)
    blank.model.rotary_emb = rotary
    for model in (in_place, blank):
        assert logits(model).equal(expected)
        assert same(model.state_dict(), source.state_dict())
    assert len(calls) == 3 * gemms


def test_weights_that_cannot_be_joined_load_and_stay_apart(calls):
    source = small()
    for name in ("gate_proj", "up_proj"):
        mlp = source.model.layers[0].mlp
        setattr(mlp, name, Linear.from_weight(ty.quantize(getattr(mlp, name).weight, "nvfp4")))
    assert ty.accelerate(source, "nvfp4").left[MLP] == "not fused: they differ in `global_scale`"
    model = accelerated(small(seed=1), "nvfp4")
    model.load_state_dict(source.state_dict())
    assert same(model.state_dict(), source.state_dict())
    assert logits(model).equal(logits(source))
    assert len(calls) == 12


@pytest.mark.parametrize(("kind", "is_fused"), [("llama", True), ("qwen3_moe", True), ("gemma2", False)])
@pytest.mark.parametrize("dtype", [BF16, torch.float32])
def test_a_norm_keeps_its_values_and_its_type(kind, is_fused, dtype):
    stock = small(kind, seed=1)
    model = copy.deepcopy(stock)
    assert ("model.norm" in ty.accelerate(model).changed) == is_fused
    x = (torch.randn(3, stock.config.hidden_size) * 1e-3).to(dtype)  # So small that epsilon counts.
    torch.testing.assert_close(model.model.norm(x), stock.model.norm(x))


def test_the_report():
    model = small(num_hidden_layers=2, hidden_act="gelu")
    model.model.layers[1].self_attn.o_proj.register_forward_hook(lambda *_: None)
    report = ty.accelerate(model, "fp8_128x128", skip="*.0.mlp.down_proj")
    assert json.loads(json.dumps(dataclasses.asdict(report))) == {"changed": report.changed, "left": report.left}
    assert [" ".join(line.split()) for line in str(report).splitlines()] == [
        "changed:",
        *(f"model.layers.*.self_attn.{name}_proj (2) Linear, fp8_128x128 with fp8_1x128 activations" for name in "qkv"),
        "model.layers.0.self_attn.o_proj Linear, fp8_128x128 with fp8_1x128 activations",
        "model.layers.*.mlp.gate_proj (2) Linear, fp8_128x128 with fp8_1x128 activations",
        "model.layers.*.mlp.up_proj (2) Linear, fp8_128x128 with fp8_1x128 activations",
        *(f"model.layers.*.{name}_layernorm (2) PyTorch's rms_norm" for name in ("input", "post_attention")),
        "model.layers.1.mlp.down_proj Linear, fp8_128x128 with fp8_1x128 activations",
        "model.norm PyTorch's rms_norm",
        "lm_head Linear",
        'attn_implementation "tilery"',
        "left:",
        "model.layers.0.mlp.down_proj it is in `skip`",
        "model.layers.1.self_attn.o_proj it has hooks",
        "lm_head not quantized: it is the output layer; pass lm_head=True",
        "model.layers.*.mlp.gate_proj+up_proj (2) not fused: the activation is GELUActivation, and not SiLU",
        "model.layers.*.self_attn.q_proj+k_proj+v_proj (2) not fused: a block of 128 rows would lie in two of them",
    ]


def test_the_output_layer_is_quantized_on_request_unless_it_is_tied():
    assert accelerated(small(), "int4", lm_head=True).lm_head.weight.format == "int4"
    tied = small(tie_word_embeddings=True)
    assert "tied" in ty.accelerate(tied, "int4", lm_head=True).left["lm_head"]
    assert tied.lm_head.weight is tied.model.embed_tokens.weight


def test_experts_that_cannot_be_served_are_left():
    name = "model.layers.0.mlp.experts"
    assert "multiple of 64, not 48" in ty.accelerate(small("mixtral", intermediate_size=48), "int4").left[name]
    assert "activation" in ty.accelerate(small("mixtral", hidden_act="gelu")).left[name]
    assert ty.accelerate(small("mixtral").float()).left.keys() == {
        name,
        "attn_implementation",
        "experts_implementation",
    }
    skipped = accelerated(small("mixtral"), skip=[name, "*.self_attn"])
    assert (skipped.config._attn_implementation, skipped.config._experts_implementation) == ("eager", "eager")


def test_a_model_that_computes_with_its_mask_keeps_its_attention():
    stock = small("doge")
    model = copy.deepcopy(stock)
    assert "attn_implementation" in ty.accelerate(model).left
    assert error(logits(model), logits(stock)) < 0.03


def test_a_model_that_returns_its_weights_of_attention_keeps_doing_so():
    assert len(accelerated(small(output_attentions=True))(tokens(1, 3)).attentions) == 1


def test_a_weight_that_any_module_above_it_reads_stays_plain():
    stock = small("rwkv", num_hidden_layers=2)  # It rescales the weights of its blocks at its first call.
    model = accelerated(copy.deepcopy(stock), "int8_row")
    assert error(logits(model), logits(stock)) < 0.05


class Doubled(torch.nn.Linear):
    def forward(self, x):
        return 2 * super().forward(x)


class Swapped(transformers.models.llama.modeling_llama.LlamaMLP):
    def forward(self, x):
        return self.down_proj(self.act_fn(self.up_proj(x)) * self.gate_proj(x))


def test_any_module_is_served_as_far_as_it_is_understood():
    shared, config = (
        torch.nn.Linear(16, 16),
        transformers.LlamaConfig(hidden_size=16, intermediate_size=24, num_attention_heads=1),
    )
    encoder = torch.nn.TransformerEncoderLayer(16, 2, 16, batch_first=True)
    model = torch.nn.Sequential(shared, Doubled(16, 16), Swapped(config), encoder, shared).eval()
    stock, x = copy.deepcopy(model), torch.randn(1, 3, 16)
    report = ty.accelerate(model, "int8_row")
    assert model[0] is model[4] is shared
    assert report.changed["0"] == "Linear, int8_row"
    assert report.left.keys() == {"1", "2.gate_proj+up_proj", "3.self_attn.out_proj", "3.linear1", "3.linear2"}
    assert error(model(x), dequantized(stock, model)(x)) < 0.02
    assert type(accelerated(torch.nn.Linear(4, 4))) is Linear


def test_a_failure_leaves_the_model_as_it_was(monkeypatch):
    def fail_at_the_head(weight, *rest):
        if weight is model.lm_head.weight:
            raise ty.OutOfMemory("No room.")
        return _weights.quantized(weight, *rest)

    model = small("qwen3_moe")
    text, expected = str(model), logits(model)
    monkeypatch.setattr(_convert, "quantized", fail_at_the_head)
    refusals = [
        ({"weights": "int4", "lm_head": True}, "No room"),
        ({"weights": "int3"}, "accelerate: `weights` is .*int3"),
        ({"activations": "fp8"}, "needs quantized weights"),
        ({"lm_head": True}, "with `weights`"),
        ({"skip": ["q_proj"]}, "matches no name"),
        ({"skip": None}, "`skip` is None"),
    ]
    for keywords, message in refusals:
        with pytest.raises(ty.Error, match=message):
            ty.accelerate(model, **keywords)
    assert str(model) == text
    assert logits(model).equal(expected)


@pytest.mark.parametrize(("kind", "weights"), [("qwen2", None), ("llama", "int4")])
def test_a_model_generates_and_traces_whole(kind, weights, calls, monkeypatch):
    model, prompt = accelerated(small(kind), weights), tokens(2, 5)
    expected = logits(model)
    assert model.generate(prompt, max_new_tokens=2, do_sample=False)[:, 5].equal(expected[:, -1].argmax(-1))
    monkeypatch.undo()
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    assert torch.compile(model, fullgraph=True, backend=backend)(prompt, use_cache=False).logits.equal(expected)
    assert sum("gemm" in str(node.target) for node in graphs[0].graph.nodes) == 5


@pytest.mark.gpu
@pytest.mark.parametrize(("kind", "weights"), [("qwen2", None), ("qwen3_moe", "nvfp4")])
def test_a_captured_model_sees_what_is_loaded(kind, weights):
    model, other = (accelerated(small(kind, seed).cuda(), weights) for seed in (0, 1))
    prompt, graph, expected = tokens(2, 5, "cuda"), torch.cuda.CUDAGraph(), [logits(model), logits(other)]
    assert error(expected[0].cpu(), logits(dequantized(small(kind), model))) < 0.05
    with torch.cuda.graph(graph):
        result = model(prompt).logits
    for each in expected:
        graph.replay()
        assert error(result, each) < 0.01
        model.load_state_dict(other.state_dict())
