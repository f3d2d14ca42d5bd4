from collections.abc import Sequence
from typing import Any, TypeVar

from typing_extensions import Unpack

from tilery._gemm import Choices

_Array = TypeVar("_Array")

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
    ) -> View: ...
    @staticmethod
    def of_capsule(capsule: object, /) -> View | None: ...

class GemmChoices:
    def __init__(self, **choices: Unpack[Choices]) -> None: ...
    def to_dict(self) -> Choices: ...

def gemm(
    a: _Array,
    b: Any,
    c: Any,
    alpha: float,
    beta: float | None,
    bias: Any,
    activation: str | None,
    out: _Array | None,
    out_dtype: Any,
    choices: Choices,
) -> _Array: ...
def describe_gemm(a: Any, b: Any, out: Any, choices: GemmChoices, /) -> str: ...

class EmulatorOptions:
    seed: int
    sms: int
    budget: int
    check_proxy_fences: bool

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
        self, arch: str, seed: int, sms: int, resident_clusters: int | None, budget: int, check_proxy_fences: bool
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
        alpha: float,
        beta: float | None,
        bias: bool,
        activation: str,
        choices: GemmChoices,
        seed: int,
    ) -> None: ...
    name: str

class Mismatch:
    index: list[int]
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
def count_wrong(a: Any, b: Any, d: Any, /) -> int: ...

class Gpu:
    name: str
    capability: int
    sm_count: int
    l2_bytes: int
    memory_bytes: int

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
