"""After `warmup`, no size compiles anything, and nothing was compiled that no size needs."""

from contextlib import nullcontext
from itertools import product

import pytest
import torch

import tilery as ty
from support import ON_KERNELS
from tilery import _core
from tilery.nn import Experts, Linear

BF16 = torch.bfloat16
TUNING = (
    'tilery tuning 1\ngemm gpu="emulated sm_90a" sm_count=132 batch=1 m=7 n=64 k=64 input=bf16 output=bf16 '
    "activation=none a_k_major=true b_k_major=true a_alignment=16 b_alignment=16 d_lines=rows sm_limit=132 "
    "batch_invariant=false constant_b=true tile=128x256\n"
)


@pytest.fixture
def compilations(monkeypatch, tmp_path):
    """From its call on, a kernel that is not yet loaded is compiled, and leaves a file."""

    def start():
        monkeypatch.setenv("TILERY_CACHE", str(tmp_path / "cache"))
        return lambda: [file.name for file in tmp_path.glob("cache/*.kernel")]

    return start


@pytest.fixture
def uncompiled(monkeypatch):
    """An H100 for which `warmup` only lists the kernels, and whose launches must be rehearsed."""

    class Loader:
        def __init__(self, gpu): ...
        def load(self, source): ...

    monkeypatch.setattr(_core, "DeviceLoader", Loader)
    with ty.emulate("sm_90a", sms=132), torch.no_grad():
        yield


def wanted(*calls):
    return {source.name for call in calls for source in _core.rehearse(None, call)}


def listed(model, max_tokens, **options):
    """It runs a model of transformers once, which would compile the kernels of its layers."""
    names = []
    wanted(lambda: names.extend(ty.warmup(model, max_tokens, **options)))
    return set(names)


def model_of(kind, device="cpu", **changes):
    tiny_models = pytest.importorskip("tiny_models")
    model = tiny_models.tiny(kind, num_hidden_layers=1, **changes).to(device, BF16)
    model.set_attn_implementation("tilery")
    return model


def generate(model, batch, prompt, is_padded=False, is_static=False, chunks=(1,), slots=5000):
    """A prompt, and then further tokens."""
    from transformers import DynamicCache, StaticCache

    cache = StaticCache(model.config, slots) if is_static else DynamicCache(config=model.config)
    mask = torch.ones(batch, prompt + sum(chunks), dtype=torch.long, device=model.device)
    mask[0, 0] = not is_padded
    seen = 0
    for length in (prompt, *chunks):
        seen += length
        logits = model(mask[:, :length], attention_mask=mask[:, :seen], past_key_values=cache, logits_to_keep=3).logits
    return logits


@ON_KERNELS
def test_no_count_of_tokens_compiles_anything(device, compilations):
    most = 600 if device == "cuda" else 12
    layer = Linear(136, 72, device=device, dtype=torch.half)
    x = torch.randn(most, 136, device=device, dtype=torch.half)
    assert ty.warmup(layer, most)
    compiled = compilations()
    with torch.no_grad():
        exact = x.float() @ layer.weight.float().T + layer.bias
        for tokens in range(1, most + 1):
            torch.testing.assert_close(layer(x[:tokens]).float(), exact[:tokens], atol=2e-3, rtol=0)
    assert compiled() == []
    ty.quantize(x, ty.Format("e3m2", "fp16", (1, 8)), scales=x.new_ones(most, 17))  # No other test has this kernel.
    assert len(compiled()) == 1


def test_an_emulated_model_compiles_nothing_more(compilations):
    model = model_of("llama", num_attention_heads=2, num_key_value_heads=1)
    ty.accelerate(model)
    with ty.emulate("sm_90a"), torch.no_grad():
        ty.warmup(model, 4)
        compiled = compilations()
        for arguments in [(1, 4, False, False), (2, 2, True, False), (4, 1, False, True), (1, 3, True, True)]:
            assert generate(model, *arguments).isfinite().all()
    assert compiled() == []


@pytest.mark.gpu
@pytest.mark.parametrize(("kind", "weights"), [("llama", "fp8_128x128"), ("qwen3_moe", None)])
def test_no_batch_and_no_length_compiles_anything(compilations, kind, weights):
    model = model_of(kind, "cuda", hidden_size=512, head_dim=128)
    ty.accelerate(model, weights)
    names = ty.warmup(model, 520)
    compiled = compilations()
    sizes = [(1, 1), (1, 7), (1, 33), (1, 65), (1, 520), (2, 100), (3, 171), (17, 9), (64, 8), (130, 1)]
    with torch.no_grad():
        for (batch, prompt), is_padded, is_static in product(sizes, (False, True), (False, True)):
            assert generate(model, batch, prompt, is_padded, is_static, chunks=(1, 4)).isfinite().all()
        assert generate(model, 1, 520, chunks=(*[520] * 9, 1, 40)).isfinite().all()
    assert compiled() == []
    assert any("merge_parts" in name for name in names)


@pytest.mark.usefixtures("uncompiled")
class TestWhichKernels:
    @pytest.mark.parametrize(
        ("weights", "features", "helper"),
        [(None, 1001, "repack"), ("int4", 2048, "int4"), ("fp8_128x128", 2048, "quantize")],
    )
    def test_linear_layers_get_those_of_some_size_and_no_others(self, weights, features, helper):
        layers = []
        wanted(lambda: layers.extend(Linear(features, n, False, dtype=BF16, weights=weights) for n in (64, 1024)))
        x = torch.empty(300, features, dtype=BF16)
        needed = wanted(lambda: [layer(x[None, :m]).shape for layer in layers for m in range(1, 301)])
        assert listed(torch.nn.ModuleList(layers * 2), 300) == needed
        assert listed(torch.nn.ModuleList(layers), 2) < needed
        assert any(helper in name for name in needed)

    def test_a_tuning_file_is_followed(self, tmp_path):
        layer = Linear(64, 64, False, dtype=BF16)
        (tmp_path / "tuning").write_text(TUNING)
        untuned = listed(layer, 8)
        try:
            ty.load_tuning(tmp_path / "tuning")
            assert listed(layer, 6) <= untuned
            (tuned,) = listed(layer, 8) - untuned
        finally:
            ty.load_tuning(None)
        assert "128x256" in tuned

    def test_experts_with_and_without_a_known_top_k(self):
        block = torch.nn.ModuleDict({"experts": Experts(16, 64, 64, dtype=BF16)})
        x = torch.empty(80, 64, dtype=BF16)

        def needed(*counts):
            routings = [(x.new_zeros(80, count, dtype=torch.int32), x[:, :count]) for count in counts]
            return wanted(lambda: [block.experts(x[:m], i[:m], w[:m]) for i, w in routings for m in range(1, 81)])

        assert listed(block, 80) == needed(1, 2, 5, 16)
        block.top_k = 2
        assert listed(block, 80) == needed(2) < needed(16)

    @pytest.mark.parametrize("arch", ["sm_90a", "sm_80"])
    @pytest.mark.parametrize(
        ("kind", "changes"), [("gpt_oss", {"sliding_window": 1000}), ("llama", {"num_key_value_heads": 4})]
    )
    def test_a_model_of_transformers(self, arch, kind, changes):
        model = model_of(kind, **changes)
        if kind == "llama":
            ty.accelerate(model)
        else:
            model.set_experts_implementation("tilery")
        sizes = [(1, 1), (1, 20), (1, 40), (1, 70), (1, 140), (3, 17), (140, 1)]
        forms = list(product(sizes, (False, True), (False, True)))
        with ty.emulate(arch, sms=132) if arch != "sm_90a" else nullcontext():
            names = listed(model, 140)
            needed = wanted(
                lambda: [generate(model, *size, *form, chunks=(1, size[1]), slots=300) for size, *form in forms],
                lambda: [generate(model, 1, 2, is_padded, True) for is_padded in (False, True)],
            )
        assert needed <= names
        assert {name for name in names if "attention" in name} <= needed

    def test_inputs_show_masks_of_the_users_making(self):
        model = model_of("llama")
        inputs = {"input_ids": torch.ones(1, 3, dtype=torch.long), "attention_mask": torch.zeros(1, 1, 3, 3)}
        assert wanted(lambda: model(**inputs)) <= listed(model, 8, inputs=inputs) - listed(model, 8)


def test_the_cpu_reference_has_no_kernels():
    assert ty.warmup(Linear(8, 8), 4096) == []


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        *(({"max_tokens": bad}, "`max_tokens` is") for bad in (0, -1, 2**20 + 1, 8.0, True, None, "8")),
        ({"model": print}, "must be a torch.nn.Module"),
        ({"model": torch.nn.Sequential(Linear(8, 8, device="meta"))}, "`0` is on meta"),
        ({"dtype": "bf16"}, "must be torch.bfloat16"),
        ({"inputs": torch.ones(1)}, "must be a dict"),
        ({"inputs": {}}, "but it has none"),
    ],
)
def test_refusals(changes, message):
    with pytest.raises(ty.InvalidArgument, match=message):
        ty.warmup(**{"model": Linear(8, 8), "max_tokens": 8, **changes})
