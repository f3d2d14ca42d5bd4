"""The number formats in which a shape can be raced, and the suites that come with the package."""

from typing import Any, NamedTuple


class Variant(NamedTuple):
    types: tuple[str, str, str]  # Of A, the weight and the result, as `--a`, `--b` and `--out` spell them.
    peers: tuple[str, ...]
    decodes: bool = False  # The weight is prepared, and the peers multiply bf16 operands of their own.
    precision: str | None = None  # Of our call.
    sparse: str | None = None  # "a" or "b": the input that is 2:4. The peers get the same values.
    fast_accumulate: bool = False
    kernel: str | None = None

    @property
    def choices(self) -> dict[str, Any]:
        """Those that it sets for our call."""
        return {name: value for name in ("precision", "fast_accumulate", "kernel") if (value := getattr(self, name))}


class AttentionVariant(NamedTuple):
    dtype: str  # Of our q, k and v. The result is bf16, and so is all that the peer gets.
    peer: str = "cudnn"
    kernel: str | None = None

    @property
    def choices(self) -> dict[str, Any]:
        """Those that it sets for our call."""
        return {"kernel": self.kernel} if self.kernel else {}


PLAIN = "bf16"
CUBLAS = ("cublas", "cublaslt")
CUBLAS_TF32 = ("cublas_tf32", "cublaslt_tf32")
_ALL_BF16 = ("bf16", "bf16", "bf16")
_ALL_FP32 = ("fp32", "fp32", "fp32")
VARIANTS = {
    PLAIN: Variant(_ALL_BF16, CUBLAS),
    "bf16_portable": Variant(_ALL_BF16, CUBLAS, kernel="portable"),
    "tensor": Variant(("fp8", "fp8", "bf16"), ("scaled_mm",)),
    "row": Variant(("fp8_row", "fp8_row", "bf16"), ("scaled_mm",)),
    "block128": Variant(("fp8_1x128", "fp8_128x128", "bf16"), ("scaled_mm",)),
    "block1x128": Variant(("fp8_1x128", "fp8_1x128", "bf16"), ("scaled_mm",)),
    "int8": Variant(("int8", "int8", "int32"), ("int_mm",)),
    "int4": Variant(("bf16", "int4", "bf16"), CUBLAS, decodes=True),
    "nvfp4": Variant(("bf16", "nvfp4", "bf16"), CUBLAS, decodes=True),
    "mxfp4": Variant(("bf16", "mxfp4", "bf16"), CUBLAS, decodes=True),
    "int4_fp8": Variant(("fp8_row", "int4", "bf16"), CUBLAS, decodes=True),
    "w4a4": Variant(("nvfp4", "nvfp4", "bf16"), CUBLAS, decodes=True),
    "fp16": Variant(("fp16", "fp16", "fp16"), CUBLAS),
    "tf32": Variant(_ALL_FP32, CUBLAS_TF32, precision="tf32"),
    "fp32": Variant(_ALL_FP32, CUBLAS),
    "fp32_bf16x6": Variant(_ALL_FP32, CUBLAS, precision="bf16x6"),
    "fp32_bf16x9": Variant(_ALL_FP32, CUBLAS, precision="bf16x9"),
    "fp32_cores": Variant(_ALL_FP32, CUBLAS, precision="fp32"),
    "fp64": Variant(("fp64", "fp64", "fp64"), CUBLAS),
    "complex64": Variant(("complex64", "complex64", "complex64"), CUBLAS),
    "planar_bf16": Variant(("planar_bf16", "planar_bf16", "planar_bf16"), ("four_mm",)),
    "bf16_sparse": Variant(_ALL_BF16, ("cusparselt",), sparse="a"),
    "fp8_sparse": Variant(("fp8", "fp8", "bf16"), ("scaled_mm",), sparse="a"),
    "fp8_sparse_fast": Variant(("fp8", "fp8", "bf16"), ("scaled_mm_fast",), sparse="a", fast_accumulate=True),
    "int8_sparse": Variant(("int8", "int8", "int32"), ("int_mm",), sparse="a"),
    "sparse_weight": Variant(_ALL_BF16, CUBLAS, sparse="b"),
}
COMPLEX_VARIANTS = ("complex64", "planar_bf16")

ATTENTION_VARIANTS = {
    PLAIN: AttentionVariant("bf16"),
    "fp8": AttentionVariant("e4m3"),
    "int8": AttentionVariant("int8"),
    "bf16_portable": AttentionVariant("bf16", "flash2", kernel="portable"),
}

_SPARSE_A = [name for name, variant in VARIANTS.items() if variant.sparse == "a"]

# Each suite is a file of shapes, and runs in these variants unless others are named.
SUITE_VARIANTS = {
    "gemm": [PLAIN],
    "fp8": ["tensor", "row", "block128"],
    "int8": ["int8"],
    "types": [
        "fp16",
        "int8",
        "tf32",
        "fp32",
        "fp32_bf16x6",
        "fp32_bf16x9",
        "fp32_cores",
        *COMPLEX_VARIANTS,
        *_SPARSE_A,
    ],
    "sparse": ["sparse_weight"],
    "weight4": ["int4", "nvfp4", "mxfp4", "int4_fp8", "w4a4"],
    "grouped": [PLAIN, "block128", "mxfp4"],
    "moe": [PLAIN],
    "attention": [PLAIN, "fp8", "int8"],
}
