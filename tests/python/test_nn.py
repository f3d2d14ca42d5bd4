"""tilery.nn.Linear and Experts."""

import copy
import io
import json
import pickle

import pytest
import safetensors.torch
import torch

import tilery as ty
from tilery.nn import Experts, Linear, _weights

BF16 = torch.bfloat16
FORMATS = ["fp8", "fp8_row", "fp8_1x128", "fp8_128x128", "int8_row", "int4", "nvfp4", "mxfp4", "mxfp6", "mxfp8"]


@pytest.fixture(autouse=True)
def laid_out_as_on_a_gpu(monkeypatch):
    monkeypatch.setattr(_weights, "PREPARED_ON", ("cpu", "cuda"))
    torch.manual_seed(0)


def error(result, exact):
    return ((result.double().cpu() - exact.double().cpu()).norm() / exact.double().norm().cpu()).item()


def through_safetensors(state):
    return safetensors.torch.load(safetensors.torch.save(state))


def same(a, b):
    return a.keys() == b.keys() and all(a[key].dtype == b[key].dtype and a[key].equal(b[key]) for key in a)


def act_order_layer(n=24, k=256):
    weight = ty.Quantized(
        torch.randint(256, (n, k // 2), dtype=torch.uint8),
        torch.rand(n, k // 128).half(),
        "int4",
        zeros=torch.randint(16, (n, k // 128), dtype=torch.uint8),
        group_index=(torch.randperm(k) // 128).int(),
        input_scale=torch.rand(1),
    )
    return Linear.from_weight(weight, torch.randn(n)), weight


def test_a_plain_layer_trains_as_pytorchs_does():
    stock, ours = torch.nn.Linear(12, 7), Linear(12, 7)
    ours.load_state_dict(stock.state_dict())
    x = torch.randn(2, 5, 12)
    for layer in (stock, ours):
        optimizer = torch.optim.SGD(layer.parameters(), lr=0.1)
        for _ in range(2):
            optimizer.zero_grad()
            layer(x[:, 1:]).square().mean().backward()
            optimizer.step()
    torch.testing.assert_close(ours.state_dict(), stock.state_dict())
    torch.testing.assert_close(ours(x[0, 0]), stock(x[0, 0]))
    assert ours(x[:0]).shape == (0, 5, 7)
    assert ours.to("meta")(x.to("meta")).shape == (2, 5, 7)


@pytest.mark.parametrize("weights", [None, "int4"])
def test_autocast_sets_the_type_and_gradients_reach_the_input(weights):
    layer, x = Linear(32, 8, weights=weights), torch.randn(3, 32, requires_grad=True)
    values = layer.weight if weights is None else layer.weight.dequantize()
    with torch.autocast("cpu", BF16):
        y = layer(x)
    y.sum().backward()
    assert y.dtype == BF16
    assert error(y, x @ values.T + layer.bias) < 0.01
    assert error(x.grad, values.sum(0).expand(3, 32)) < 0.01
    assert layer.bias.grad.equal(torch.full((8,), 3.0))


@pytest.mark.parametrize(
    ("weights", "asked", "activations", "kept_as"),
    [
        ("int4", "auto", None, ty.Prepared),
        ("fp8_128x128", "auto", "fp8_1x128", ty.Quantized),
        ("int8_row", "int8_row", "int8_row", ty.Quantized),
    ],
)
def test_a_quantized_layer_multiplies_the_rounded_values(device, weights, asked, activations, kept_as):
    layer = Linear(256, 72, dtype=BF16, weights=weights, activations=asked).to(device)
    x = torch.randn(2, 3, 256, dtype=BF16, device=device)
    rounded = ty.quantize(x, activations).dequantize() if activations else x.float()
    with torch.no_grad():
        assert error(layer(x), rounded @ layer.weight.dequantize().T + layer.bias) < 0.005
    assert layer.activations == activations
    assert type(layer.weight) is kept_as


def test_which_activations_a_weight_takes():
    chosen = {name: Linear(128, 8, weights=name).activations for name in FORMATS}
    fp8 = {"fp8": "fp8_row", "fp8_row": "fp8_row", "fp8_1x128": "fp8_1x128", "fp8_128x128": "fp8_1x128"}
    assert chosen == dict.fromkeys(FORMATS) | fp8
    assert type(Linear(128, 8, weights="fp8", activations=None).weight) is ty.Prepared


@pytest.mark.parametrize(
    ("format", "asked", "keyword"), [("fp8", "auto", "scales"), ("nvfp4", "nvfp4", "global_scale")]
)
def test_a_static_input_scale_is_used(format, asked, keyword):
    q, scale, x = ty.quantize(torch.randn(8, 32), format), torch.tensor([2e-4]), torch.randn(2, 3, 32)
    weight = ty.Quantized(q.codes, q.scales, format, global_scale=q.global_scale, input_scale=scale)
    clipped = ty.quantize(x.flatten(0, 1), format, **{keyword: scale}).dequantize().view_as(x)
    assert error(clipped, x) > 0.3
    assert error(Linear.from_weight(weight, activations=asked)(x), clipped @ q.dequantize().T) < 1e-5


@pytest.mark.parametrize("format", FORMATS)
def test_the_state_dict_has_the_standard_codes_and_loads_anywhere(format):
    dense, x = torch.randn(130, 161), torch.randn(2, 161, dtype=BF16)
    q = ty.quantize(dense, format)
    layer = Linear.from_weight(q, torch.randn(130))
    state = through_safetensors(layer.state_dict())
    assert state["codes"].equal(q.codes.view(torch.uint8))
    parts = {name: state[name] for name in ("codes", "scales", "global_scale") if name in state}
    assert ty.Quantized(format=format, shape=(130, 161), **parts).dequantize().equal(q.dequantize())

    blank = Linear(161, 130, device="meta", weights=format)
    assert {key: value.shape for key, value in blank.state_dict().items()} == {key: state[key].shape for key in state}
    empty = copy.deepcopy(blank).to_empty(device="cpu")
    for other, assign in ((Linear(161, 130, weights=format), False), (empty, False), (blank, True)):
        other.load_state_dict(state, assign=assign)
        assert same(other.state_dict(), state)
        assert other(x).equal(layer(x))


def test_version_1_of_the_stored_format_keeps_loading():
    record = (
        b'{"version": 1, "element": "int4", "scale": "fp16", "block": [1, 128], "shape": [1, 3], '
        b'"parts": ["codes", "scales", "zeros"], "activations": null}'
    )
    state = {
        "codes": torch.tensor([[0x3F, 0x00]], dtype=torch.uint8),
        "scales": torch.tensor([[0.5]], dtype=torch.float16),
        "zeros": torch.tensor([[2]], dtype=torch.uint8),
        "format": torch.tensor(list(record), dtype=torch.uint8),
    }
    layer = Linear(3, 1, bias=False, weights="int4")
    layer.load_state_dict(state)
    assert layer(torch.eye(3)).flatten().tolist() == [6.5, 0.5, -1]
    assert bytes(layer.state_dict()["format"].tolist()) == record


def saved_and_loaded(layer):
    file = io.BytesIO()
    torch.save(layer, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


def loaded_into_a_new_one(layer):
    other = Linear(layer.in_features, layer.out_features, weights="int4")
    other.load_state_dict(through_safetensors(layer.state_dict()))
    return other


@pytest.mark.parametrize(
    "change",
    [
        copy.deepcopy,
        saved_and_loaded,
        loaded_into_a_new_one,
        lambda layer: pickle.loads(pickle.dumps(layer)),
        lambda layer: layer.bfloat16().half().type(torch.float32),
    ],
    ids=["deepcopy", "torch_save", "state_dict", "pickle", "casts"],
)
def test_no_part_of_a_weight_is_lost(change):
    layer, weight = act_order_layer()
    state = change(layer).state_dict()
    for name in ("codes", "scales", "zeros", "group_index"):
        assert state[name].dtype == getattr(weight, name).dtype
        assert state[name].equal(getattr(weight, name))
    assert state["input_scale"] == weight.input_scale


@pytest.mark.parametrize("format", ["fp8_128x128", "nvfp4"])
def test_loading_writes_in_place_and_keeps_nothing_of_the_state(format):
    layer, source, x = Linear(128, 8, weights=format), Linear(128, 8, weights=format), torch.randn(2, 128)
    expected, held, state = source(x), layer.weight, source.state_dict()
    layer.load_state_dict(state)
    for tensor in state.values():
        tensor.zero_()
    assert layer.weight is held
    assert layer(x).equal(expected)


def with_record(state, **changes):
    record = json.dumps(json.loads(bytes(state["format"].tolist())) | changes)
    return state | {"format": torch.tensor(list(record.encode()), dtype=torch.uint8)}


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda state: with_record(state, version=2), "`format` has version 2"),
        (lambda state: with_record(state, element="e2m1", parts=["codes", "scales"]), "`zeros` is given, but"),
        (lambda state: with_record(state, shape=[24, 250]), "do not fit `format`"),
        (lambda state: with_record(state, shape=["24", 256]), "does not describe a quantized weight"),
        (lambda state: state | {"format": state["format"].half()}, "must stay the uint8 tensor"),
        (lambda state: {key: state[key] for key in state if key != "zeros"}, "`zeros` is missing"),
        (lambda state: {key: state[key] for key in state if key != "format"}, "`format` is missing"),
        (lambda state: Linear(256, 24, weights="mxfp4").state_dict(), "are mxfp4, but the layer is int4"),
        (lambda state: Linear(128, 24, weights="int4").state_dict(), r"\(24, 128\), but the layer has \(24, 256\)"),
        (lambda state: Linear(256, 24).state_dict(), "`weight` is not quantized, but the layer is int4"),
    ],
)
def test_a_state_that_does_not_fit_is_refused_even_if_not_strict(spoil, message):
    layer, weight = act_order_layer()
    with pytest.raises(RuntimeError, match=message):
        layer.load_state_dict(spoil(act_order_layer()[0].state_dict()), strict=False)
    assert layer.weight.dequantize().equal(weight.dequantize())


def test_missing_and_unexpected_keys():
    layer = Linear(16, 4, weights="int4")
    assert layer.load_state_dict({"other": torch.ones(1)}, strict=False) == (
        ["bias", "codes", "scales", "format"],
        ["other"],
    )
    with pytest.raises(RuntimeError, match="are int4, but the layer is not quantized"):
        Linear(16, 4).load_state_dict(layer.state_dict(), strict=False)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Linear(8, 8, weights="int3"), "Linear: `weights` is .*int3"),
        (lambda: Linear(8, 8, weights=ty.Format("int4", "fp16", (1, 8))), "multiple of 16"),
        (lambda: Linear(8, 8, activations="fp8"), "needs quantized weights"),
        (lambda: Linear.from_weight(torch.ones(8)), r"must be \(N, K\)"),
        (lambda: Linear.from_weight(torch.ones(8, 8, dtype=torch.int8)), "Wrap codes"),
        (lambda: Linear.from_weight(torch.ones(8, 4), torch.ones(4)), r"the weight needs \(8,\)"),
        (lambda: Linear.from_weight(ty.quantize(torch.ones(8, 8), "fp8").T), "is transposed"),
        (lambda: Linear(8, 8, device="meta", weights="fp8")(torch.ones(8)), "assign=True"),
        (lambda: Experts(2, 8, 8, activation="gelu"), "`activation` is 'gelu'"),
        (lambda: Experts(2, 8, 48, weights="int4"), "multiple of 64, not 48"),
        (lambda: Experts.from_weights(torch.ones(2, 8, 4), torch.ones(2, 4, 8)[:, :3]), "must be .E, 2 I, H. and"),
    ],
)
def test_refusals(make, message):
    with pytest.raises(ty.InvalidArgument, match=message):
        make()


def routing(device):
    ids = torch.tensor([[2, 0], [1, 2], [0, -1]], device=device)
    return torch.randn(3, 64, dtype=BF16, device=device), ids, torch.rand(3, 2, device=device)


@pytest.mark.parametrize("weights", [None, "mxfp4"])
def test_experts_compute_the_mixture_and_load_their_state(device, weights):
    layer = Experts(3, 64, 64, bias=True, dtype=BF16, weights=weights).to(device).requires_grad_(False)
    other = Experts(3, 64, 64, bias=True, device="meta", weights=weights)
    other.load_state_dict(through_safetensors(layer.state_dict()), assign=True)
    x, ids, shares = routing(device)
    up, down = (w.dequantize() if weights else w.float() for w in (layer.gate_up_proj, layer.down_proj))
    gates, values = (torch.einsum("th,tjih->tji", x.float(), up[ids]) + layer.gate_up_proj_bias[ids]).chunk(2, -1)
    results = torch.einsum("tji,tjhi->tjh", gates * gates.sigmoid() * values, down[ids]) + layer.down_proj_bias[ids]
    assert other.to(device)(x, ids, shares).equal(layer(x, ids % 4, shares))  # The id past the last is skipped too.
    assert error(other(x, ids, shares), (results * (shares * (ids >= 0))[..., None]).sum(1)) < 0.01


def test_a_backward_pass_that_cannot_be_served_is_refused():
    x, ids, shares = routing("cpu")
    with pytest.raises(ty.Error, match=r'skip="\*\.experts"'):
        Experts(3, 64, 64, dtype=BF16)(x, ids, shares).sum().backward()
    for weights in ("fp8_row", "mxfp4"):
        with pytest.raises(ty.Error, match=r"^gemm .*has no gradient"):
            Linear(64, 8, weights=weights, activations=weights)(x.requires_grad_()).sum().backward()


def test_layers_trace_whole():
    dense = torch.nn.Sequential(Linear(64, 128), Linear(128, 32, weights="fp8_row"), Linear(32, 64, weights="nvfp4"))
    experts = Experts(3, 64, 64, weights="int4")

    def run(x, ids, shares):
        return experts(dense(x), ids, shares)

    dense.to(BF16)
    inputs, compiled = routing("cpu"), torch.compile(run, fullgraph=True, backend="aot_eager")
    with torch.no_grad():
        assert compiled(*inputs).equal(run(*inputs))
        dense[2].load_state_dict(Linear(32, 64, weights="nvfp4").bfloat16().state_dict(), assign=True)
        assert compiled(*inputs).equal(run(*inputs))


def test_on_the_cpu_a_weight_waits_to_be_prepared(monkeypatch):
    monkeypatch.undo()
    assert type(Linear(16, 4, weights="int4").weight) is ty.Quantized


@pytest.mark.gpu
def test_a_weight_is_prepared_on_its_way_to_a_gpu_and_comes_back(monkeypatch):
    monkeypatch.undo()
    layer, _ = act_order_layer()
    state = layer.state_dict()
    assert type(layer.cuda().weight) is ty.Prepared
    assert same(through_safetensors(layer.state_dict()), state)
    assert same(copy.deepcopy(layer).cpu().state_dict(), state)
