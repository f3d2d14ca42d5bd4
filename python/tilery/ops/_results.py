"""What each operation writes, and its result as made of an op's tensors. Dynamo reads all of this.

Each `*_result` takes the call's keywords and the new tensors. An op never returns a tensor that it was given.
"""

from typing import Any

from tilery._format import PRESET_KEYS, Format, to_key
from tilery._holders import Planar, Quantized, quantized_facts
from tilery._snapshots import Prepared, Sparse, facts_of_source
from tilery.ops._call import tensors_in

Keywords = dict[str, Any]


def written_by(name: str, keywords: Keywords) -> list[Any]:
    out = keywords.get("out")
    if name == "attention" and "new_k" in keywords:
        return tensors_in([out, keywords["k"], keywords["v"]])
    if not isinstance(out, Quantized):
        return tensors_in(out)
    if name != "quantize":
        return tensors_in([out.codes, None if out.format.block == (None, None) else out.scales])
    if "scales" in keywords:
        return tensors_in(out.codes)
    return tensors_in([out.codes, out.scales, None if "global_scale" in keywords else out.global_scale])


def plain_result(keywords: Keywords, new: list[Any]) -> Any:
    return keywords["out"] if "out" in keywords else new[0]


def result_format(keywords: Keywords) -> Format | None:
    """Of a product that is quantized."""
    wanted = keywords.get("out_dtype")
    if isinstance(wanted, Format) or (isinstance(wanted, str) and wanted in PRESET_KEYS):
        return Format.preset(wanted)  # type: ignore[arg-type]
    if "out_scale" not in keywords:
        return None
    return Format("e5m2" if str(wanted).endswith("e5m2") else "e4m3", "fp32", (None, None))


def product_columns(keywords: Keywords) -> Any:
    a, b = keywords["a"].shape, keywords["b"].shape
    columns = b[-1] if len(b) > 1 else a[-2]
    return columns // 2 if keywords.get("activation") in ("swiglu", "clamped_swiglu") else columns


def gemm_result(keywords: Keywords, new: list[Any]) -> Any:
    format = None if "out" in keywords else result_format(keywords)
    if format is None:
        return Planar._of(tuple(new), "") if len(new) == 2 else plain_result(keywords, new)
    facts = quantized_facts(format._key, keywords.get("out_scale_layout", "rows"), product_columns(keywords))
    parts = [*new, keywords.get("out_scale"), None, None, None, None]
    return Quantized._of(tuple(parts[:6]), facts)


def grouped_result(keywords: Keywords, new: list[Any]) -> Any:
    is_list = isinstance(keywords["a"], (list, tuple))
    if "out" in keywords:
        return list(keywords["out"]) if is_list else keywords["out"]
    if len(new) > (len(keywords["a"]) if is_list else 1):
        new = [Planar._of((new[place], new[place + 1]), "") for place in range(0, len(new), 2)]
    return list(new) if is_list else new[0]


def attention_result(keywords: Keywords, new: list[Any]) -> Any:
    out = plain_result(keywords, new)
    return (out, new[0 if "out" in keywords else 1]) if keywords["return_lse"] else out


def merged_result(keywords: Keywords, new: list[Any]) -> Any:
    out = keywords.get("out")
    out, lse = out if isinstance(out, (list, tuple)) else (out, None)
    return new[0] if out is None else out, new[1 if out is None else 0] if lse is None else lse


def quantize_result(keywords: Keywords, new: list[Any]) -> Any:
    if "out" in keywords:
        return keywords["out"]
    scales = keywords["scales"] if "scales" in keywords else new[1]
    global_scale = new[2] if len(new) == 3 else keywords.get("global_scale")
    facts = quantized_facts(to_key(keywords["format"]), "rows", keywords["x"].shape[-1])
    return Quantized._of((new[0], scales, global_scale, keywords.get("zeros"), None, None), facts)


def converted_result(keywords: Keywords, new: list[Any]) -> Any:
    x = keywords["x"]
    facts = x._facts.replace(f"|{x.scale_layout}|", f"|{keywords['scale_layout']}|")
    return Quantized._of((x.codes, new[0], *x._arrays[2:]), facts, x._flipped)


def prepare_result(keywords: Keywords, new: list[Any]) -> Any:
    weight = keywords["weight"]
    return Prepared._of((new[0], weight.input_scale), facts_of_source(weight))


def unprepare_result(keywords: Keywords, new: list[Any]) -> Any:
    weight, remaining = keywords["weight"], list(new)
    source = weight._source
    arrays = [None if outline is None else remaining.pop(0) for outline in source._arrays[:-1]]
    return Quantized._of((*arrays, weight.input_scale), source._facts, weight.is_transposed)


def sparsify_result(keywords: Keywords, new: list[Any]) -> Any:
    weight = keywords["weight"]
    shared = (weight.scales, weight.global_scale, weight.input_scale) if isinstance(weight, Quantized) else (None,) * 3
    return Sparse._of((new[0], *shared), facts_of_source(weight))


def dense_result(keywords: Keywords, new: list[Any]) -> Any:
    weight = keywords["weight"]
    if weight.scales is None:
        return new[0]
    source = weight._source
    arrays = (new[0], weight.scales, weight.global_scale, None, None, weight.input_scale)
    return Quantized._of(arrays, source._facts, source._flipped != weight._flipped)
