"""Reads a table of GEMM shapes, as a spreadsheet or an editor saves it."""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from tilery import _core
from tilery._bench.variants import SUITE_VARIANTS
from tilery._errors import InvalidArgument

SUITES = Path(_core.__file__).with_name("suites")

_SIZES = ("m", "n", "k")
_COLUMNS = ("name", "class", *_SIZES)
_DELIMITERS = ",;\t"
_SPACES_AND_CONTROLS = re.compile(r"[\s\x00-\x1f\x7f-\x9f]+")  # A terminal would obey the controls.

Row = tuple[int, list[str]]  # A line number and its cells.


@dataclass(frozen=True)
class Shape:
    name: str
    group: str  # The column `class`, in lower case.
    m: int
    n: int
    k: int

    @property
    def flops(self) -> int:
        return 2 * self.m * self.n * self.k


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
    header, rows = _find_table(text)
    shapes = [_shape(header, row) for row in rows if any(row[1])]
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


def _find_table(text: str) -> tuple[list[str], Iterator[Row]]:
    """The header is the first line that names all the sizes, and so it also settles the delimiter."""
    for delimiter in _DELIMITERS:
        rows = _rows(text, delimiter)
        lowered = ((line, [cell.lower() for cell in cells]) for line, cells in rows)
        try:
            line, header = next(row for row in lowered if set(_SIZES) <= set(row[1]))
        except (StopIteration, ValueError):  # Quoted cells are malformed under any other delimiter.
            continue
        for column in _COLUMNS:
            if header.count(column) > 1:
                raise ValueError(f"line {line} names the column `{column}` twice. Keep one.")
        return header, rows
    raise ValueError("no line names the columns m, n and k. Make line 1 a header such as `name,class,m,n,k`.")


def _shape(header: list[str], row: Row) -> Shape:
    line, cells = row
    if any(cells[len(header) :]):
        raise ValueError(
            f"line {line} has {len(cells)} cells, but the header has {len(header)}. "
            "Quote names that hold the delimiter, and write sizes without separators."
        )
    values = dict(zip(header, cells, strict=False))
    if any(cell.lower() == "total" for cell in cells):
        raise ValueError(f"line {line} looks like a spreadsheet's totals. Delete it, or give the shape another name.")
    m, n, k = (_size(values.get(column, ""), column, line) for column in _SIZES)
    return Shape(values.get("name") or f"{m}x{n}x{k}", values.get("class", "").lower() or "all", m, n, k)


def _size(text: str, column: str, line: int) -> int:
    # 4096.0 and 4096,00 are whole numbers in any locale, while 4.000 is 4 in some and 4000 in others.
    match = re.fullmatch(r"\+?0*([1-9][0-9]{0,11})([.,]00?)?", text)
    if not match:
        raise ValueError(
            f'line {line}: `{column}` is "{text}", but must be a positive whole number in plain digits, such as 4096.'
        )
    return int(match[1])
