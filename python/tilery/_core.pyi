from collections.abc import Callable, Sequence
from enum import Enum
from os import PathLike
from pathlib import Path
from typing import Any, final

from typing_extensions import Unpack

from tilery._gemm import Choices, Keywords

version: str

class View:
    @staticmethod
    def of_memory(
        owner: object,
        address: int,
        dtype: str,
        shape: Sequence[int],
        strides: Sequence[int],
        gpu: int | None,
        writable: bool,
        conjugated: bool = False,
    ) -> View: ...
    @staticmethod
    def of_capsule(capsule: object, /) -> View | None: ...

def set_wrapper_type(type: type, /) -> None: ...
def needs_op(arguments: tuple[Any, ...], /) -> bool: ...
def lacks_memory(*arguments: Any) -> bool: ...
def call_directly(function: Callable[..., Any], keywords: dict[str, Any], /) -> Any: ...

# Users get the classes of the same names that wrap these. Every function takes either.

@final
class Format:
    def __init__(self, element: str, scale: str, block: tuple[int | None, int | None]) -> None: ...
    @staticmethod
    def preset(name: str) -> Format: ...
    @staticmethod
    def presets() -> dict[str, Format]: ...
    element: str
    scale: str
    block: tuple[int | None, int | None]

@final
class Quantized:
    def __init__(
        self,
        codes: Any,
        scales: Any,
        format: Any,
        *,
        global_scale: Any = None,
        zeros: Any = None,
        group_index: Any = None,
        shape: Sequence[int] | None = None,
        scale_layout: str = "rows",
        input_scale: Any = None,
    ) -> None: ...
    @staticmethod
    def unchecked(
        arrays: tuple[Any, ...], format: Format, scale_layout: str, columns: int | None, is_transposed: bool
    ) -> Quantized: ...
    def __setstate__(self, state: tuple[Any, ...]) -> None: ...
    arrays: tuple[Any, ...]
    format: Format
    scale_layout: str
    columns: int | None
    is_transposed: bool
    signature: tuple[int, ...]

@final
class Prepared:
    arrays: tuple[Any, ...]
    def on(self, arrays: tuple[Any, ...], transposed: bool, /) -> Prepared: ...
    def unprepare(self) -> Quantized: ...

@final
class Sparse:
    arrays: tuple[Any, ...]
    def on(self, arrays: tuple[Any, ...], transposed: bool, /) -> Sparse: ...
    def to_dense(self) -> Any: ...

@final
class Planar:
    def __init__(self, real: Any, imag: Any) -> None: ...
    arrays: tuple[Any, ...]
    is_conjugated: bool
    def conj(self) -> Planar: ...

def prepare(weight: Any) -> Prepared: ...
def sparsify(weight: Any, prune: bool) -> Sparse: ...
def quantize(
    x: Any, format: Any, global_scale: Any, scales: Any, zeros: Any, scale_rule: str | None, out: Any
) -> Any: ...
def dequantize(x: Any, dtype: Any, out: Any) -> Any: ...
def convert_scales(x: Any, scale_layout: str) -> Quantized: ...
def decode(type: str, code: int, /) -> float: ...
def encode(type: str, value: float, saturate: bool, /) -> int: ...
def round_up_to_ue8m0(value: float, /) -> int: ...

class GemmChoices:
    def __init__(self, **choices: Unpack[Choices]) -> None: ...
    def to_dict(self) -> Choices: ...

def gemm(
    a: Any,
    b: Any,
    c: Any,
    alpha: complex,
    beta: complex | None,
    bias: Any,
    activation: str | None,
    out: Any,
    out_dtype: Any,
    out_scale: Any,
    out_scale_layout: str | None,
    choices: Keywords,
) -> Any: ...
def grouped_gemm(
    a: Any,
    b: Any,
    offsets: Any,
    counts: Any,
    c: Any,
    alpha: Any,
    beta: Any,
    bias: Any,
    activation: str | None,
    out: Any,
    out_dtype: Any,
    typical_size: int | None,
    check: bool,
    choices: Keywords,
) -> Any: ...
def describe_grouped(a: Any, b: Any, offsets: Any, out: Any, choices: GemmChoices) -> str: ...
def moe(
    x: Any,
    w_up: Any,
    w_down: Any,
    expert_ids: Any,
    expert_weights: Any,
    up_bias: Any,
    down_bias: Any,
    activation: str,
    out: Any,
    check: bool,
    choices: dict[str, Any],
) -> Any: ...
def attention(
    q: Any, k: Any, v: Any, out: Any, out_dtype: Any, return_lse: bool, dropout: float, options: tuple[Any, ...]
) -> Any: ...
def sm_limit_for_margin(function: str, q: Any, margin: int) -> int | None: ...
def merge_attention(out_a: Any, lse_a: Any, out_b: Any, lse_b: Any, out: Any) -> tuple[Any, Any]: ...
def describe_gemm(a: Any, b: Any, out: Any, choices: GemmChoices, /) -> str: ...

class EmulatorOptions:
    seed: int
    sms: int
    budget: int
    check_proxy_fences: bool
    check_tensor_fences: bool

class MemoryArgument:
    @staticmethod
    def of_buffer(owner: object, address: int, writable: bool, size_bytes: int, /) -> MemoryArgument: ...
    @staticmethod
    def of_tensor_map(
        owner: object,
        address: int,
        writable: bool,
        element_bytes: int,
        shape: Sequence[int],
        strides: Sequence[int],
        box: tuple[int, ...],
        swizzle: int,
    ) -> MemoryArgument: ...

class Emulator:
    def __init__(
        self,
        arch: str,
        seed: int,
        sms: int,
        resident_clusters: int | None,
        budget: int,
        check_proxy_fences: bool,
        check_tensor_fences: bool,
    ) -> None: ...
    def enter(self) -> None: ...
    def leave(self) -> None: ...
    def launch(
        self,
        ptx: str,
        arguments: list[object],
        grid: int | tuple[int, ...],
        block: int | tuple[int, ...],
        cluster: int | tuple[int, ...],
        shared_bytes: int,
        entry: str | None,
    ) -> None: ...

class GemmCase:
    def __init__(
        self,
        m: int,
        n: int,
        k: int,
        batch: int | None,
        a_type: str,
        b_type: str,
        d_type: str,
        a_column_major: bool,
        b_column_major: bool,
        alpha: complex,
        beta: complex | None,
        bias: bool,
        activation: str,
        choices: GemmChoices,
        seed: int,
        zeros: bool = False,
        act_order: bool = False,
        sparse: str | None = None,
        conjugate_a: bool = False,
        conjugate_b: bool = False,
    ) -> None: ...
    name: str

class Mismatch:
    index: list[int]
    is_scale: bool
    is_imaginary: bool
    got: float
    expected: float
    tolerance: float

class TrialReport:
    device: str
    kernel: str
    passed: bool
    max_error: float
    checked: int
    wrong: int
    stray_writes: int
    mismatches: list[Mismatch]
    output_hash: int
    time_us: float | None

def run_trial(case: GemmCase, gpu: int | None, timed: bool) -> TrialReport: ...
def selftest_cases(gpu: int | None) -> list[GemmCase]: ...

class QuantizeCase:
    name: str

def run_quantize_trial(case: QuantizeCase, gpu: int | None) -> TrialReport: ...
def quantize_cases(gpu: int | None) -> list[QuantizeCase]: ...

class GroupedCase:
    def __init__(
        self, whole: GemmCase, split: str, sizes: list[int], per_group: bool = False, typical_size: int | None = None
    ) -> None: ...
    @staticmethod
    def of_list(whole: GemmCase, shapes: list[tuple[int, int, int]], per_group: bool) -> GroupedCase: ...
    name: str

class MoeCase:
    name: str

def run_grouped_trial(case: GroupedCase, gpu: int | None, timed: bool) -> TrialReport: ...
def run_moe_trial(case: MoeCase, gpu: int | None) -> TrialReport: ...
def grouped_cases(gpu: int | None) -> list[GroupedCase]: ...
def moe_cases(gpu: int | None) -> list[MoeCase]: ...
def count_wrong_grouped(
    a: Any, b: Any, offsets: Any, d: Any, choices: GemmChoices | None = None, gpu: int | None = None
) -> int: ...

class HeadScales(Enum):
    none = 0
    number = 1
    tensor = 2
    head = 3
    sequence = 4

class TrialRotary(Enum):
    none = 0
    halves = 1
    interleaved = 2

class TrialCache:
    def __init__(self, lengths: list[int], page_size: int, new_tokens: int, rotary: TrialRotary) -> None: ...

class AttentionCase:
    def __init__(
        self,
        batch: int,
        seq_q: int,
        seq_kv: int,
        heads: int,
        kv_heads: int,
        dim: int,
        *,
        v_dim: int | None = None,
        dtype: str = "bf16",
        causal: bool | str = False,
        scale: float | None = None,
        window: tuple[int | None, int | None] | None = None,
        softcap: float | None = None,
        alibi: bool = False,
        sinks: bool = False,
        mask: str | None = None,
        mask_axes: str = "qk",
        lse: bool = False,
        cu_seqlens_q: list[int] | None = None,
        cu_seqlens_k: list[int] | None = None,
        heads_first: bool = False,
        fast_accumulate: bool = False,
        sm_limit: int | None = None,
        seed: int = 0,
        kv_dtype: str | None = None,
        out_dtype: str | None = None,
        scales: HeadScales | None = None,
        cache: TrialCache | None = None,
        latent: bool = False,
        batch_invariant: bool = False,
        kernel: str | None = None,
    ) -> None: ...
    name: str
    key_bytes: int

def run_attention_trial(case: AttentionCase, gpu: int | None, timed: bool) -> TrialReport: ...
def attention_cases(gpu: int | None) -> list[AttentionCase]: ...
def describe_attention(q: Any, k: Any, v: Any, out: Any, /, **keywords: Any) -> str: ...
def count_wrong_attention(q: Any, k: Any, v: Any, out: Any, gpu: int | None, /, **keywords: Any) -> int: ...
def default_result_type(a: str, b: str, /) -> str: ...
def count_wrong(
    a: Any, b: Any, d: Any, choices: GemmChoices, was_sparse: bool = False, gpu: int | None = None
) -> int: ...

class Gpu:
    name: str
    capability: int
    sm_count: int
    l2_bytes: int
    memory_bytes: int
    is_proven: bool
    has_tcgen05: bool
    is_gated: bool
    is_hopper: bool
    has_kernels: bool

class MachineInfo:
    driver_version: str
    driver_problem: str
    gpus: list[Gpu]
    nvrtc_version: str
    nvrtc_path: str
    nvrtc_problem: str
    cache_directory: str
    cached_kernels: int

def machine_info() -> MachineInfo: ...
def gated_compiler(gpu: Gpu, /) -> str: ...
def begin_selftest(gpu: Gpu, /) -> None: ...
def record_selftest_pass(gpu: Gpu, /) -> str | None: ...
def forget_selftest_pass(gpu: Gpu, /) -> str | None: ...

class Plan:
    kernel: str
    choices: Choices
    predicted_us: float
    terms_us: dict[str, float]
    correction: float
    def traits(self, gpu: Gpu, /) -> list[float]: ...

class Refusal:
    candidate: str
    reason: str

class Tuned:
    path: Path
    line: int

class Explanation:
    plan: Plan
    tuned: Tuned | None
    fits_in_memory: bool
    ctas: int
    waves: float
    workspace_bytes: int
    launches: int
    bound: str
    tensor_memory: str
    warps: str
    runners_up: list[Plan]
    refusals: list[Refusal]
    not_considered: list[Refusal]

def describe_target(arch: str, /) -> Gpu: ...
def known_architectures() -> list[str]: ...
def kernel_names() -> list[str]: ...
def explain_gemm(case: GemmCase, gpu: Gpu, /) -> Explanation: ...

class Activity(Enum):
    repack = ...
    whole_tile = ...
    part_of_tile = ...
    reduction = ...
    store = ...

class Span:
    sm: int
    begin_us: float
    end_us: float
    activity: Activity

class Timeline:
    spans: list[Span]
    complete: bool

class OrderedBlock:
    row: int
    column: int
    rows: int
    columns: int
    in_parts: bool

class BlockOrder:
    blocks: list[OrderedBlock]
    complete: bool

def timeline(plan: Plan, gpu: Gpu, /) -> Timeline: ...
def block_order(plan: Plan, /) -> BlockOrder: ...

class GroupSpan:
    worker: int
    begin_step: int
    end_step: int
    group: int
    part: int
    parts: int

class GroupTimeline:
    spans: list[GroupSpan]
    complete: bool
    steps: int
    busy_share: float

class ExplainedGroup:
    blocks: int
    parts: int
    heavy: bool

class GroupedExplanation:
    kernel: str
    choices: Choices
    typical_size: int
    workers: int
    may_cut: bool
    has_classes: bool
    entries: int
    padding_share: float
    groups: list[ExplainedGroup]
    timeline: GroupTimeline

def explain_grouped(case: GroupedCase, gpu: Gpu, /) -> GroupedExplanation: ...

class TileCandidate:
    queries: int
    keys: int
    stages: list[int]
    warps: int
    resident_ctas: int
    k_pieces: int
    shared_bytes: int
    registers: int
    refusal: str

class AttentionExplanation:
    kernel: str
    ctas: int
    columns: int
    passes: int
    portable: bool
    serves: bool
    packed_heads: int
    key_cuts: str
    partial_bytes: int
    kernels: list[KernelSource]
    candidates: list[TileCandidate]
    repacked: list[str]
    tiles: int
    computed_blocks: int
    skipped_blocks: int

def explain_attention(case: AttentionCase, gpu: Gpu, /) -> AttentionExplanation: ...

class KernelSource:
    name: str

def kernels_for_case(case: GemmCase, gpu: Gpu, /) -> list[KernelSource]: ...
def kernels_for_any_size(case: GemmCase, gpu: Gpu, /) -> list[KernelSource]: ...
def kernels_for_groups(case: GemmCase, gpu: Gpu, /) -> list[KernelSource]: ...
def kernels_for_experts(case: GemmCase, gpu: Gpu, /) -> list[KernelSource]: ...
def kernels_for_attention(case: AttentionCase, gpu: Gpu, /) -> list[KernelSource]: ...
def kernels_for_format(name: str, /) -> list[KernelSource]: ...
def kernels_for_formats(case: GemmCase, /) -> list[KernelSource]: ...
def whole_catalogue(gpu: Gpu, /) -> list[KernelSource]: ...
def precompile(source: KernelSource, gpu: Gpu, /) -> bool: ...
def runs_kernels(gpu: int | None) -> bool: ...
def rehearse(gpu: int | None, calls: Callable[[], object]) -> list[KernelSource]: ...
def telling_attention_sizes(max_tokens: int, /) -> list[tuple[int, int, int]]: ...

class DeviceLoader:
    def __init__(self, gpu: int | None) -> None: ...
    def load(self, source: KernelSource, /) -> None: ...

class TimedPlan:
    plan: Plan
    time_us: float

class TuneReport:
    candidates: list[TimedPlan]
    winner: int
    check: TrialReport
    entry: str | None

def tune_gemm(case: GemmCase, gpu: int, most: int | None) -> TuneReport: ...
def check_can_save_tuning(path: Path, /) -> None: ...
def save_tuning(path: Path, entry: str, /) -> None: ...
def load_tuning(path: str | PathLike[str] | None) -> None: ...
