"""`tilery bench model`: the shapes that a config.json gives, and the race with made-up and real times."""

import json
import re
from collections import Counter
from xml.etree import ElementTree

import pytest
import torch

from support import read_csv
from tilery import InvalidArgument
from tilery._bench.model import model_shapes
from tilery._bench.model_config import _DEFAULTS, ModelConfig

LLAMA = {
    "model_type": "llama",
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
}
SMALL = {"hidden_size": 512, "intermediate_size": 768, "num_attention_heads": 32, "vocab_size": 1000}
ROUTED = {**SMALL, "num_experts_per_tok": 2}
QWEN3_MOE = {**ROUTED, "model_type": "qwen3_moe", "head_dim": 64, "num_experts": 8, "moe_intermediate_size": 256}
FUSED = {"q_proj k_proj v_proj": "qkv", "gate_proj up_proj": "gate_up"}


@pytest.fixture
def folder(tmp_path):
    def write(config, name="model"):
        (tmp_path / name).mkdir(exist_ok=True)
        (tmp_path / name / "config.json").write_bytes(config if type(config) is bytes else json.dumps(config).encode())
        return tmp_path / name

    return write


def listed(tilery, *arguments):
    run = tilery("bench", "model", *arguments, "--list", "--json")
    assert (run.code, run.err) == (0, "")
    return {row.pop("name"): tuple(row.values()) for row in json.loads(run.out)["rows"]}


def test_the_shapes_of_llama_3_8b(tilery, folder):
    assert listed(tilery, folder(LLAMA), "--decode", 16, "--prefill", "512,512", "--context", 2000) == {
        "qkv_t16": ("gemm", "decode", 16, 6144, 4096),
        "o_t16": ("gemm", "decode", 16, 4096, 4096),
        "gate_up_t16": ("gemm", "decode", 16, 28672, 4096),
        "down_t16": ("gemm", "decode", 16, 4096, 14336),
        "lm_head_t16": ("gemm", "decode", 16, 128256, 4096),
        "attention_t16": ("attention", "decode", 16, 32, 8, 1, 2000, 128, 128, 0),
        "qkv_t512": ("gemm", "prefill", 512, 6144, 4096),
        "o_t512": ("gemm", "prefill", 512, 4096, 4096),
        "gate_up_t512": ("gemm", "prefill", 512, 28672, 4096),
        "down_t512": ("gemm", "prefill", 512, 4096, 14336),
        "attention_t512": ("attention", "prefill", 1, 32, 8, 512, 512, 128, 128, 1),
    }


def test_the_list_needs_no_gpu(tilery, folder):
    run = tilery("bench", "model", folder(QWEN3_MOE) / "config.json", "--list", "--class", "prefill")
    lines = [" ".join(line.split()) for line in run.out.splitlines()]
    assert {"experts_t4096 prefill 4096 8 2 512 256", "experts_down_t4096 prefill 8 8192 512 256 0"} < set(lines)
    assert "decode" not in run.out


def test_the_products_have_no_empty_groups(folder):
    shapes = model_shapes(ModelConfig(folder(QWEN3_MOE) / "config.json"), [1], [], 1)
    assert [list(shape.sizes) for shape in shapes if shape.operation == "grouped"] == [[1, 1], [1, 1]]


def matrices_of(path):
    """The (outputs, inputs) of each weight of the real model, with the fused ones joined. An expert's has 3 axes."""
    from transformers import AutoConfig, AutoModelForCausalLM

    config = AutoConfig.from_pretrained(path).get_text_config()
    config.num_hidden_layers = 4
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(config)
    found = Counter()
    for name, weight in model.named_parameters(remove_duplicate=False):
        if weight.ndim < 2 or any(word in name for word in ("embed", "wte", "wpe", "bias", "shared_expert_gate")):
            continue
        *experts, outputs, inputs = weight.shape
        if (config.model_type == "gpt2" and "lm_head" not in name) or (
            experts and config.model_type in ("gpt_oss", "llama4_text")
        ):
            outputs, inputs = inputs, outputs
        *owner, last = name.removesuffix(".weight").split(".")
        joint = next((joint for parts, joint in FUSED.items() if last in parts.split()), last)
        found[(*owner, joint), tuple(experts), inputs] += outputs
    return {(*experts, outputs, inputs) for (_, experts, inputs), outputs in found.items()}


def our_matrices(path):
    shapes = model_shapes(ModelConfig(path / "config.json"), [256], [], 1)
    return {(shape.n, shape.k) for shape in shapes if shape.operation == "gemm"} | {
        (shape.groups, shape.n, shape.k) for shape in shapes if shape.operation == "grouped"
    }


@pytest.mark.parametrize(
    "config",
    [
        {"model_type": "gpt2", "n_embd": 96, "n_head": 4, "n_inner": None, "vocab_size": 50257},
        {"model_type": "gemma3", "text_config": {"model_type": "gemma3_text", "hidden_size": 2560}},
        {**ROUTED, "model_type": "mixtral", "head_dim": None},
        {**QWEN3_MOE, "mlp_only_layers": [1]},
        {**ROUTED, "model_type": "gpt_oss"},
        {**ROUTED, "model_type": "deepseek_v3", "n_shared_experts": 3},
        {**ROUTED, "model_type": "deepseek_v3", "q_lora_rank": None, "first_k_dense_replace": 0},
    ],
    ids=lambda config: config["model_type"],
)
def test_the_weights_are_those_that_transformers_builds(folder, config):
    pytest.importorskip("transformers")
    assert our_matrices(folder(config)) == matrices_of(folder(config))


@pytest.mark.parametrize("kind", _DEFAULTS)
def test_a_missing_size_is_that_of_transformers_or_is_refused(folder, kind):
    transformers = pytest.importorskip("transformers")

    def completed(config):
        return transformers.AutoConfig.for_model(**config).get_text_config().to_dict()

    def shapes(config):
        return model_shapes(ModelConfig(folder(config) / "config.json"), [1], [], 1)

    whole = completed({"model_type": kind})
    whole["hidden_size" if "hidden_size" in whole else "n_embd"] *= 2  # So that no default follows from it by chance.
    whole["num_experts_per_tok"] = whole.get("num_experts_per_tok") or 2
    assert shapes(whole)
    for key in filter(re.compile("size|head|dim|expert|rank|dense|step|^n_").search, whole):
        rest = {name: value for name, value in whole.items() if name != key}
        try:
            ours = shapes(rest)
        except InvalidArgument:
            continue
        assert ours == shapes(completed(rest)), key


@pytest.mark.parametrize(
    "saved",
    [
        json.dumps(LLAMA, indent="\t").replace("\n", "\r\n").encode("utf-8-sig"),
        json.dumps(LLAMA).encode("utf-16"),
        {**LLAMA, "head_dim": None, "text_config": None, "num_experts": None, "kv_lora_rank": None},
        {**LLAMA, "hidden_size": 4096.0, "num_local_experts": 0, "time_step_limit": [0, float("inf")]},
        {"model_type": "llava", "hidden_size": 1024, "text_config": LLAMA},
    ],
    ids=["Windows", "UTF-16", "nulls", "numbers", "multimodal"],
)
def test_a_file_as_users_save_it_gives_the_same_shapes(tilery, folder, saved):
    assert listed(tilery, folder(saved, "saved")) == listed(tilery, folder(LLAMA))


def test_an_unknown_type_is_read_as_llama_with_a_warning(tilery, folder):
    run = tilery("bench", "model", folder({**LLAMA, "model_type": "new\x1b[2J"}), "--list")
    assert (run.code, "28672" in run.out) == (0, True)
    assert '`model_type` is "new\\u001b[2J", which is not known' in run.err


@pytest.mark.parametrize(
    ("config", "flags", "message"),
    [
        (b'{"hidden_size": 8,}', "", "line 1 column 19"),
        (b"[" * 100_000, "", "cannot be read as JSON"),
        (b" " * (2**24 + 1), "", "16,777,217 bytes, which is no configuration"),
        ([LLAMA], "", "holds a list"),
        ({"text_config": {"vocab_size": 8}}, "", "`text_config.hidden_size` is missing or null"),
        ({**LLAMA, "vocab_size": "128,256"}, "", '`vocab_size` is "128,256", but must be one whole number'),
        ({**LLAMA, "hidden_size": 10**30}, "", "from 1 to 1048576"),
        ({**LLAMA, "head_dim": float("nan")}, "", "`head_dim` is NaN"),
        ({**LLAMA, "num_key_value_heads": True}, "", "`num_key_value_heads` is true"),
        ({**LLAMA, "intermediate_size": [8, 16]}, "", "`intermediate_size` is a list"),
        ({**LLAMA, "n_embd": 768}, "", "`hidden_size` is 4096 and `n_embd` is 768"),
        ({**LLAMA, "num_key_value_heads": 5}, "", "must divide the 32 heads"),
        ({**LLAMA, "num_attention_heads": 2**20, "head_dim": 2**20}, "", "qkv_t1 has a side of"),
        ({**LLAMA, "head_dim": 1024}, "", "attention_t1: "),
        ({**LLAMA, "is_encoder_decoder": True}, "", "only a decoder is known"),
        ({**QWEN3_MOE, "num_experts_per_tok": 9}, "", "only 8 experts"),
        (LLAMA, "--decode 0", "from 1 to 1048576"),
        (LLAMA, "--prefill 4,096", "commas part the counts"),
        (LLAMA, "--prefill 4k", "numbers joined by commas"),
        (LLAMA, "--context 8 --class prefill", "`--context` is for the class decode"),
        (LLAMA, "--prefill 8 --class Decode", "`--prefill` is for the class prefill"),
        (LLAMA, "--tile 128x128", "attention takes only"),
        (LLAMA, "--list --variant int4", "`--list` times nothing"),
        (LLAMA, "--csv {}/config.json", "which holds the shapes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(tilery, folder, config, flags, message):
    path = folder(config)
    run = tilery("bench", "model", path, *flags.format(path).split())
    assert run.code == 2
    assert message in run.err


def test_the_model_and_its_options_belong_together(tilery, tmp_path):
    assert "needs a model" in tilery("bench", "model").err
    assert "Run `tilery bench model` on it" in tilery("bench", "llama/config.json").err
    assert "There is no file" in tilery("bench", "model", tmp_path).err
    assert "`--decode` is only for `tilery bench model`" in tilery("bench", "gemm", "--decode", 1).err
    assert 'The second argument "x" is only for' in tilery("bench", "quantize", "x").err


@pytest.mark.usefixtures("made_up_times")
class TestWithMadeUpTimes:
    def test_one_csv_and_one_plot_hold_every_operation(self, tilery, folder, tmp_path):
        matplotlib = pytest.importorskip("matplotlib")
        path, csv, plot = folder(QWEN3_MOE, r"$\bad$<b>"), tmp_path / "out.csv", tmp_path / "out.svg"
        with matplotlib.rc_context({"svg.fonttype": "none"}):
            run = tilery("bench", "model", path, "--decode", 4, "--class", "decode", "--csv", csv, "--plot", plot)
        rows = {row["name"]: row for row in read_csv(csv)}
        assert (run.code, run.out.count("A ratio above 1"), len(rows)) == (0, 4, 8)
        assert {row["ratio"] for row in rows.values()} == {"1.200"}
        assert [rows["qkv_t4"][column] for column in ("n", "cublas_us", "heads_q")] == ["2560", "12.00", ""]
        assert [rows["attention_t4"][column] for column in ("n", "cudnn_us", "heads_q")] == ["", "12.00", "32"]
        texts = set(ElementTree.parse(plot).getroot().itertext())
        assert set(rows) < texts
        assert any(r"$\bad$<b>" in text for text in texts)

    def test_a_variant_runs_the_layers_that_have_it(self, tilery, folder):
        variants = [f"--variant={name}" for name in ("int4", "mxfp4", "fp8")]
        run = tilery("bench", "model", folder(QWEN3_MOE), *variants, "--json")
        result = json.loads(run.out)
        assert (result["passed"], result["setup"]) == (True, {"gpu": "Fake"})
        assert {(row["variant"], row["operation"], row["ratio"]) for row in result["rows"]} == {
            ("int4", "gemm", 1.2),
            ("mxfp4", "gemm", 1.2),
            ("mxfp4", "grouped", 1.2),
            ("fp8", "attention", 1.2),
        }


@pytest.mark.gpu
def test_a_small_model_is_raced(tilery, folder):
    # Wide, so that few sets of inputs fill L2 and the graphs are short.
    config = {**QWEN3_MOE, "hidden_size": 2048, "vocab_size": 8192}
    run = tilery("bench", "model", folder(config), "--class", "prefill", "--prefill", 1024, "--json")
    assert run.code == 0, run.out + run.err
    rows = json.loads(run.out)["rows"]
    assert {row["operation"] for row in rows} == {"gemm", "moe", "grouped", "attention"}
    assert all(row["ratio"] for row in rows)
