"""How `tilery bench` prints shapes and results."""

from collections.abc import Mapping, Sequence
from typing import Any

from tilery._bench.results import Result, by_operation, by_variant, fixed, size_cells, summarise
from tilery._bench.shapes import AttentionShape, Shape
from tilery._bench.variants import ATTENTION_VARIANTS, PLAIN, VARIANTS
from tilery._cli import cases, output

_PEER_NAMES = {
    "scaled_mm": "torch._scaled_mm",
    "scaled_mm_fast": "torch._scaled_mm with use_fast_accum",
    "cusparselt": "cuSPARSELt, as torch._cslt_sparse_mm calls it",
    "four_mm": "four real products by cuBLAS",
    "int_mm": "torch._int_mm",
    "cublas_tf32": "both cuBLAS and cuBLASLt with tf32 allowed",
    "grouped_mm": "torch._grouped_mm in bf16",
    "torch": "the same layer made of PyTorch's operations",
    "cudnn": "PyTorch's scaled_dot_product_attention with cuDNN in bf16",
    "flash2": "PyTorch's scaled_dot_product_attention with FlashAttention-2 in bf16",
}
_PEER_COLUMNS = {"cusparselt": "cuSPARSELt us", "cudnn": "cuDNN us", "flash2": "FlashAttention-2 us"}


def _types(shape: Shape, variant: str) -> str:
    if isinstance(shape, AttentionShape):
        types, choices = f"{ATTENTION_VARIANTS[variant].dtype} q, k and v -> bf16", ATTENTION_VARIANTS[variant].choices
    else:
        form = VARIANTS[variant]
        types, choices = cases.type_words(*form.types, form.sparse), form.choices
    return ", ".join([types, *(name if value is True else f"{name} {value}" for name, value in choices.items())])


def _print_tables(variant: str, results: list[Result]) -> None:
    first = results[0].shape
    is_gemm = first.operation == "gemm"
    has_bandwidth = any(result.tb_per_s for result in results)
    rates = ["TFLOP/s", "TB/s"] if has_bandwidth else ["TFLOP/s"]
    first_peer = first.peers(variant)[0]
    peer_column = _PEER_COLUMNS.get(first_peer, "cuBLAS us" if is_gemm else "PyTorch us")
    headers = ["name", *first.columns, "us", peer_column, *rates, "ratio"]
    rows = output.table(*headers, numbers=range(1, len(headers)))
    for result in results:
        shape = result.shape
        times = [fixed(result.our_us, 1), fixed(result.peer_us, 1), fixed(result.tflops, 1)]
        if has_bandwidth:
            times.append(fixed(result.tb_per_s, 2))
        ratio = result.fault or ("peer refused" if result.peer_refusal else fixed(result.ratio, 3))
        rows.add_row(shape.name, *size_cells(shape).values(), *times, ratio)

    classes = output.table("class", "rows", "geometric mean", "worst", "worst row", numbers=range(1, 4))
    for group, summary in summarise(results).items():
        worst = summary.worst
        ratios = fixed(summary.geometric_mean, 3), worst.fault or fixed(worst.ratio, 3)
        classes.add_row(group, str(summary.rows), *ratios, worst.shape.name)

    console = output.console()
    peer = _PEER_NAMES.get(first_peer, "both cuBLAS and cuBLASLt") + (
        " in bf16" if is_gemm and VARIANTS[variant].decodes else ""
    )
    if variant != PLAIN:
        console.print(f"\nvariant {variant}: {_types(first, variant)}")
    console.print(rows, classes, f"A ratio above 1 is faster than {peer}.")
    for result in results:
        if result.peer_refusal:
            console.print(f"{result.shape.name} is left out of the mean, as the peer refused it: {result.peer_refusal}")
        if isinstance(shape := result.shape, AttentionShape) and shape.causal and shape.m != shape.n:
            console.print(f"{shape.name} is aligned top-left on both sides, as the peer has no other causal mask.")


def print_results(results: Sequence[Result]) -> None:
    for variant, of_variant in by_variant(results).items():
        for rows in by_operation(of_variant):
            _print_tables(variant, rows)


def print_shapes(shapes: Sequence[Shape]) -> None:
    tables = {}
    for shape in shapes:
        if shape.operation not in tables:
            numbers = range(2, 2 + len(shape.columns))
            tables[shape.operation] = output.table(shape.operation, "class", *shape.columns, numbers=numbers)
        tables[shape.operation].add_row(shape.name, shape.group, *size_cells(shape).values())
    output.console().print(*tables.values())


def shape_json(shape: Shape) -> dict[str, Any]:
    return {"operation": shape.operation, "name": shape.name, "class": shape.group, **shape.columns}


def results_json(results: Sequence[Result], setup: Mapping[str, str]) -> dict[str, Any]:
    rows = [
        {
            **shape_json(result.shape),
            "variant": result.variant,
            "times_us": dict(result.times_us),
            "ratio": result.ratio,
            "tflops": result.tflops,
            "tb_per_s": result.tb_per_s,
            "kernel": result.kernel or None,
            "fault": result.fault or None,
            "peer_refusal": result.peer_refusal or None,
        }
        for result in results
    ]
    return {"passed": not any(result.fault for result in results), "setup": dict(setup), "rows": rows}
