"""JSON Lines files, plain or gzipped, read with the line that each record came from."""

import gzip
import zlib
from array import array
from bisect import bisect_right
from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar

import msgspec

from sim.errors import InputError
from sim.workload.traffic import MAX_REQUESTS

T = TypeVar("T")

GZIP_MAGIC = b"\x1f\x8b"
MAX_LINE_CHARACTERS = 64 * 2**20


def numbered_lines(path: Path) -> Iterator[tuple[int, str]]:
    """The lines that are not blank."""
    try:
        with path.open("rb") as raw:
            opener = gzip.open if raw.read(2) == GZIP_MAGIC else open
        with opener(path, "rt", encoding="utf-8-sig") as text:
            for number, line in enumerate(iter(lambda: text.readline(MAX_LINE_CHARACTERS), ""), start=1):
                if len(line) == MAX_LINE_CHARACTERS:
                    raise InputError(f"{path}, line {number}: longer than the limit of 64 MiB. Put one request a line.")
                if not line.isspace():
                    yield number, line
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text. Save it as UTF-8.") from None
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise InputError(f"{path}: the gzip data is damaged or cut short. Copy or compress it again.") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None


class Lines:
    """The records of some files, which remembers where each was."""

    def __init__(self, paths: list[Path]) -> None:
        self._paths = paths
        self._first_records: list[int] = []
        self._numbers = array("q")

    def decode(self, schema: type[T], example: str) -> Iterator[T]:
        decode = msgspec.json.Decoder(schema, strict=False).decode  # Data frames write 512 as 512.0.
        for path in self._paths:
            self._first_records.append(len(self._numbers))
            for number, line in numbered_lines(path):
                self._numbers.append(number)
                if len(self._numbers) > MAX_REQUESTS:
                    raise InputError(f"{path}, line {number}: over the limit of {MAX_REQUESTS:,} requests. Split it.")
                try:
                    record = decode(line)
                except (msgspec.DecodeError, RecursionError) as error:
                    problem = str(error).replace("`$.", "`")
                    raise InputError(f"{path}, line {number}: {problem}. A line looks like {example}") from None
                yield record

    def origin(self, record: int) -> str:
        return f"{self._paths[bisect_right(self._first_records, record) - 1]}, line {self._numbers[record]}"
