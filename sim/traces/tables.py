"""The rows of CSV, Parquet and JSON files, as dictionaries."""

import csv
import io
from collections.abc import Callable, Iterator
from itertools import islice, product
from pathlib import Path
from typing import Any

import polars as pl

from sim.errors import InputError
from sim.traces.lines import CUT_OFF, MAX_LINE_BYTES, Lines, opened

Row = dict[str, Any]
IsHeader = Callable[[list[str]], bool]

PARQUET_MAGIC = b"PAR1"
HEAD_BYTES = 2**16
TITLE_LINES = 20
PARQUET_ROWS = 20_000


def is_json(path: Path) -> bool:
    return _head(path).decode("utf-8-sig", "replace").lstrip()[:1] in ("", "{", "[")


def has_header(path: Path, is_header: IsHeader) -> bool:
    """Whether this is a Parquet or CSV file with the wanted columns."""
    if _head(path).startswith(PARQUET_MAGIC):
        return is_header(list(next(_parquet_rows(path, 1), (0, {}))[1]))
    return _find_header(path, is_header) is not None


def rows(path: Path, lines: Lines, is_header: IsHeader, example: str) -> Iterator[Row]:
    if is_json(path):
        return (row for record in lines.decode_file(path, Row, example) for row in unwrap(record))
    if _head(path).startswith(PARQUET_MAGIC):
        return lines.track(path, "row", _parquet_rows(path, PARQUET_ROWS))
    return lines.track(path, "line", _csv_rows(path, lines, is_header))


def unwrap(record: Row) -> list[Row]:
    """An API hands out a page of rows under `data`."""
    page = record.get("data")
    return page if page and isinstance(page, list) and all(isinstance(row, dict) for row in page) else [record]


def _head(path: Path) -> bytes:
    with opened(path) as file:
        return file.read(HEAD_BYTES)


def _parquet_rows(path: Path, batch: int) -> Iterator[tuple[int, Row]]:
    try:
        batches = pl.scan_parquet(path, glob=False).collect_batches(chunk_size=batch)
        yield from enumerate((row for table in batches for row in table.iter_rows(named=True)), start=1)
    except pl.exceptions.PolarsError:
        raise InputError(f"{path}: the Parquet data is damaged, cut short or gzipped. Write it again.") from None


def _find_header(path: Path, is_header: IsHeader) -> tuple[int, str] | None:
    """How many lines come before the header, and its delimiter."""
    with opened(path) as file:
        head = list(islice(io.StringIO(file.read(HEAD_BYTES).decode("utf-8-sig", "replace"), None), TITLE_LINES))
    for (skipped, line), delimiter in product(enumerate(head), ",;\t|"):
        if is_header(next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))):
            return skipped, delimiter
    return None


def _csv_rows(path: Path, lines: Lines, is_header: IsHeader) -> Iterator[tuple[int, Row]]:
    skipped, delimiter = _find_header(path, is_header) or (0, ",")
    csv.field_size_limit(MAX_LINE_BYTES)  # A cell may hold a whole prompt.
    line = ""
    with opened(path) as file, io.TextIOWrapper(file, "utf-8-sig") as text:  # type: ignore[type-var]
        source = ((line := each) for each in islice(text, skipped, None))
        reader = csv.reader(source, delimiter=delimiter, skipinitialspace=True)
        header = next(reader)
        if len(set(named := list(filter(None, header)))) < len(named):
            raise InputError(f"{path}, line {skipped + 1}: two columns have one name. Rename one.")
        for cells in reader:
            number = skipped + reader.line_num
            if not any(map(str.strip, cells)) or cells == header:
                continue
            if len(cells) < len(header) and not line.endswith("\n"):
                lines.tally[CUT_OFF] += 1
            elif any(header[len(cells) :]) or any(cells[len(header) :]):
                raise InputError(f"{path}, line {number}: {len(cells)} cells, but the header has {len(header)}.")
            else:
                yield number, dict(zip(header, cells, strict=False))
