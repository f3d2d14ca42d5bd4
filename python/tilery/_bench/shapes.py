"""Reads a table of shapes, as a spreadsheet or an editor saves it."""

import csv
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import accumulate, product
from pathlib import Path
from typing import Any, ClassVar

from tilery import _core
from tilery._bench.variants import ATTENTION_VARIANTS, SUITE_VARIANTS, VARIANTS
from tilery._errors import InvalidArgument

SUITES = Path(_core.__file__).with_name("suites")

MAX_LENGTH = 2**31 - 1  # Of an axis that groups share out.
MAX_GROUPS = 2**20
MEMORY_BOUND_FLOPS_PER_BYTE = 256  # With fewer, the memory of an H100 takes longer than its tensor cores.

_DELIMITERS = ",;\t"
_SPACES_AND_CONTROLS = re.compile(r"[\s\x00-\x1f\x7f-\x9f]+")  # A terminal would obey the controls.

Row = tuple[int, list[str]]  # A line number and its cells.


def skewed_sizes(groups: int, total: int, skew: float) -> list[int]:
    """Sizes that add up to `total`, in proportion to i^-skew for i from 1. The ends are what is rounded."""
    shares = list(accumulate(i**-skew for i in range(1, groups + 1)))
    ends = [round(total * (share / shares[-1])) for share in shares]
    return [end - begin for begin, end in zip([0, *ends], ends, strict=False)]


def bound_by_memory(flops: int, read_bytes: int) -> bool:
    return flops < MEMORY_BOUND_FLOPS_PER_BYTE * read_bytes


@dataclass(frozen=True)
class Shape:
    """A GEMM. Other operations derive from it."""

    operation: ClassVar[str] = "gemm"  # The module that races it.
    required: ClassVar[tuple[str, ...]] = ("m", "n", "k")  # The columns that tell a file of this kind.
    optional: ClassVar[tuple[str, ...]] = ()

    name: str
    group: str  # The column `class`, in lower case.
    m: int
    n: int
    k: int

    @classmethod
    def of(cls, name: str, group: str, sizes: list[int], cells: Mapping[str, str]) -> "Shape":
        return cls(name, group, *sizes)

    @property
    def columns(self) -> dict[str, float]:
        """As a file has them."""
        return {"m": self.m, "n": self.n, "k": self.k}

    @property
    def flops(self) -> int:
        return 2 * self.m * self.n * self.k

    def peers(self, variant: str) -> tuple[str, ...]:
        return VARIANTS[variant].peers


@dataclass(frozen=True)
class GroupedShape(Shape):
    """The groups share out the m rows, and each has its own weight."""

    operation = "grouped"
    required = ("groups", "rows", "n", "k")
    optional = ("zipf",)

    groups: int
    zipf: float = 0

    @classmethod
    def of(cls, name: str, group: str, sizes: list[int], cells: Mapping[str, str]) -> Shape:
        groups, rows, n, k = sizes
        _require_at_most("groups", groups, MAX_GROUPS)
        _require_at_most("rows", rows, MAX_LENGTH)
        zipf = cells.get("zipf") or "0"
        if not re.fullmatch(r"\+?([0-9]{1,3}([.,][0-9]*)?|[.,][0-9]+)", zipf):
            raise ValueError(
                f'`zipf` is "{zipf}", but must be a number from 0 to 999, such as 1.2. 0 gives equal groups.'
            )
        return cls(name, group, rows, n, k, groups, float(zipf.replace(",", ".")))

    @property
    def columns(self) -> dict[str, float]:
        return {"groups": self.groups, "rows": self.m, "n": self.n, "k": self.k, "zipf": self.zipf}

    @property
    def sizes(self) -> list[int]:
        return skewed_sizes(self.groups, self.m, self.zipf)

    def peers(self, variant: str) -> tuple[str, ...]:
        return ("grouped_mm",)


@dataclass(frozen=True)
class MoeShape(Shape):
    """m tokens of size k, and experts of width n."""

    operation = "moe"
    required = ("tokens", "experts", "top_k", "hidden", "width")

    experts: int
    top_k: int

    @classmethod
    def of(cls, name: str, group: str, sizes: list[int], cells: Mapping[str, str]) -> Shape:
        tokens, experts, top_k, hidden, width = sizes
        _require_at_most("experts", experts, MAX_GROUPS)
        _require_at_most("top_k", top_k, experts)
        return cls(name, group, tokens, width, hidden, experts, top_k)

    @property
    def columns(self) -> dict[str, float]:
        return dict(zip(self.required, (self.m, self.experts, self.top_k, self.k, self.n), strict=True))

    @property
    def flops(self) -> int:
        return 3 * self.top_k * super().flops  # The gate, the up and the down projection.

    def peers(self, variant: str) -> tuple[str, ...]:
        return ("torch",)


@dataclass(frozen=True)
class AttentionShape(Shape):
    """Each sequence has m queries and n keys, with heads of size k."""

    operation = "attention"
    required = ("batch", "heads_q", "heads_kv", "seq_q", "seq_kv", "dim_qk", "dim_v")
    optional = ("causal",)

    batch: int
    heads: int
    kv_heads: int
    v_dim: int
    causal: bool = False

    @classmethod
    def of(cls, name: str, group: str, sizes: list[int], cells: Mapping[str, str]) -> Shape:
        batch, heads, kv_heads, seq_q, seq_kv, dim, v_dim = sizes
        causal = re.fullmatch(r"(1(?:[.,]00?)?|true|yes)|0(?:[.,]00?)?|false|no|", cells.get("causal", "").lower())
        if not causal:
            raise ValueError(f'`causal` is "{cells["causal"]}", but must be 0 or 1.')
        return cls(name, group, seq_q, seq_kv, dim, batch, heads, kv_heads, v_dim, bool(causal[1]))

    @property
    def columns(self) -> dict[str, float]:
        sizes = self.batch, self.heads, self.kv_heads, self.m, self.n, self.k, self.v_dim, int(self.causal)
        return dict(zip(self.required + self.optional, sizes, strict=True))

    @property
    def alignment(self) -> bool | str:
        """The `causal` of our call. The peer has no other than this."""
        return "top_left" if self.causal else False

    @property
    def flops(self) -> int:
        """Causality leaves half of the square on the diagonal, and all that lies below that."""
        side = min(self.m, self.n)
        twice_the_scores = (2 * self.m - side) * side if self.causal else 2 * self.m * self.n
        return self.batch * self.heads * twice_the_scores * (self.k + self.v_dim)

    def kv_bytes(self, variant: str) -> int:
        """Of the keys and values that some query sees."""
        keys = min(self.m, self.n) if self.causal else self.n
        return self.batch * keys * self.kv_heads * self.case(dtype=ATTENTION_VARIANTS[variant].dtype).key_bytes

    def peers(self, variant: str) -> tuple[str, ...]:
        return (ATTENTION_VARIANTS[variant].peer,)

    def case(self, **options: Any) -> _core.AttentionCase:
        sizes = self.batch, self.m, self.n, self.heads, self.kv_heads, self.k
        return _core.AttentionCase(*sizes, v_dim=self.v_dim, causal=self.alignment, **options)


_KINDS: tuple[type[Shape], ...] = (Shape, GroupedShape, MoeShape, AttentionShape)


def shapes_path(suite_or_file: str) -> Path:
    return SUITES / f"{suite_or_file}.csv" if suite_or_file in SUITE_VARIANTS else Path(suite_or_file)


def read_shapes(path: Path) -> list[Shape]:
    """Raises InvalidArgument with the line and the cause."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        way_out = f"Name a CSV file, or a suite: {', '.join(SUITE_VARIANTS)}"
        raise InvalidArgument(f"Cannot read {path}: {error.strerror}. {way_out}.") from error
    except UnicodeDecodeError as error:
        line = len(error.object[: error.start + 1].splitlines())
        raise InvalidArgument(f"{path}: line {line} is not UTF-8 text. Save it as CSV UTF-8.") from error
    try:
        return _parse(text)
    except ValueError as error:
        raise InvalidArgument(f"{path}: {error}") from error


def _parse(text: str) -> list[Shape]:
    kind, header, rows = _find_table(text)
    shapes = [_shape(kind, header, row) for row in rows if any(row[1])]
    if not shapes:
        raise ValueError("there are no shapes under the header. Add a line for each.")
    return shapes


def _rows(text: str, delimiter: str) -> Iterator[Row]:
    reader = csv.reader(text.splitlines(keepends=True), delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for cells in reader:
            yield reader.line_num, [_SPACES_AND_CONTROLS.sub(" ", cell).strip() for cell in cells]
    except csv.Error as error:
        raise ValueError(f"line {reader.line_num} is not CSV ({error}). Save the file as CSV UTF-8.") from error


def _find_table(text: str) -> tuple[type[Shape], list[str], Iterator[Row]]:
    """The header is the first line that names all the sizes, and so it also settles the kind and the delimiter."""
    for kind, delimiter in product(_KINDS, _DELIMITERS):
        rows = _rows(text, delimiter)
        found = next((row for row in _as_headers(rows) if set(kind.required) <= set(row[1])), None)
        if found is None:
            continue
        line, header = found
        for column in ("name", "class", *kind.required, *kind.optional):
            if header.count(column) > 1:
                raise ValueError(f"line {line} names the column `{column}` twice. Keep one.")
        return kind, header, rows
    raise ValueError(_why_no_header(text))


def _as_headers(rows: Iterator[Row]) -> Iterator[Row]:
    with suppress(ValueError):  # Quoted cells are malformed under any other delimiter.
        for line, cells in rows:
            yield line, [cell.lower() for cell in cells]


def _why_no_header(text: str) -> str:
    """A line that names more than half of the sizes of a kind was meant as its header."""
    near = [
        (named, line, kind)
        for kind, delimiter in product(_KINDS, _DELIMITERS)
        for line, cells in _as_headers(_rows(text, delimiter))
        if 2 * len(named := set(kind.required) & set(cells)) > len(kind.required)
    ]
    if near:
        named, line, kind = max(near, key=lambda each: len(each[0]))
        missing = " or ".join(f"`{column}`" for column in kind.required if column not in named)
        return f"line {line} has no column {missing}. Give the header all of `{','.join(kind.required)}`."
    return (
        "no line names the columns m, n and k. Make line 1 a header such as `name,class,m,n,k`, "
        f"or `{','.join(GroupedShape.required)}` for groups, or `{','.join(MoeShape.required)}` for experts, "
        f"or `{','.join(AttentionShape.required)},causal` for attention."
    )


def _shape(kind: type[Shape], header: list[str], row: Row) -> Shape:
    line, cells = row
    if any(cells[len(header) :]):
        raise ValueError(
            f"line {line} has {len(cells)} cells, but the header has {len(header)}. "
            "Quote names that hold the delimiter, and write sizes without separators."
        )
    values = dict(zip(header, cells, strict=False))
    if any(cell.lower() == "total" for cell in cells):
        raise ValueError(f"line {line} looks like a spreadsheet's totals. Delete it, or give the shape another name.")
    sizes = [_size(values.get(column, ""), column, line) for column in kind.required]
    name = values.get("name") or "x".join(map(str, sizes))
    try:
        return kind.of(name, values.get("class", "").lower() or "all", sizes, values)
    except ValueError as error:
        raise ValueError(f"line {line}: {error}") from error


def _require_at_most(column: str, value: int, most: int) -> None:
    if value > most:
        raise ValueError(f"`{column}` is {value}, but must be at most {most}. Lower it.")


def _size(text: str, column: str, line: int) -> int:
    # 4096.0 and 4096,00 are whole numbers in any locale, while 4.000 is 4 in some and 4000 in others.
    match = re.fullmatch(r"\+?0*([1-9][0-9]{0,11})([.,]00?)?", text)
    if not match:
        raise ValueError(
            f'line {line}: `{column}` is "{text}", but must be a positive whole number in plain digits, such as 4096.'
        )
    return int(match[1])
