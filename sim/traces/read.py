"""Finds the traces among some paths, and recognises their format by content."""

from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

import msgspec

from sim.errors import InputError
from sim.traces import mooncake, native
from sim.traces.lines import Lines, numbered_lines
from sim.traces.settings import TraceSettings
from sim.workload.traffic import Traffic

READERS = native, mooncake
TRACE_SUFFIXES = {".jsonl", ".ndjson"}


def read_trace(settings: TraceSettings) -> Traffic:
    """Read all the files as one trace."""
    found: dict[Path, tuple[Path, ModuleType]] = {}
    notes = []
    for path, named in _files(settings.paths):
        try:
            found.setdefault(path.resolve(), (path, _recognise(path)))
        except InputError:
            # A damaged trace must not pass for one of a folder's unrelated files.
            if named or TRACE_SUFFIXES.intersection(path.suffixes):
                raise
            notes.append(f"Skipped {path}, which is not a trace.")
    if not found:
        raise InputError(f"{', '.join(settings.paths)}: holds no native or Mooncake trace.")
    (first, reader), *others = found.values()
    for path, other in others:
        if other is not reader:
            raise InputError(f"{first} and {path} are in different formats. Run them apart.")
    if others:
        notes.append(f"The {len(found)} files are one trace: they share a clock, and equal ids are equal content.")
    traffic: Traffic = reader.read(Lines([path for path, _ in found.values()]), settings)
    traffic.notes.extend(notes)
    return traffic


def _files(paths: tuple[str, ...]) -> Iterator[tuple[Path, bool]]:
    """Each file, and whether the user named it or only its folder."""
    for path in map(Path, paths):
        if path.is_dir():
            for file in sorted(path.rglob("*")):
                if file.is_file() and not any(part.startswith(".") for part in file.relative_to(path).parts):
                    yield file, False
        elif path.exists() and not path.is_file():
            raise InputError(f"{path}: a pipe or device cannot be read again to repeat the run. Save it to a file.")
        else:
            yield path, True


def _recognise(path: Path) -> ModuleType:
    for number, line in numbered_lines(path):
        try:
            keys = msgspec.json.decode(line, type=dict[str, msgspec.Raw]).keys()
        except (msgspec.DecodeError, RecursionError) as error:
            raise InputError(f"{path}, line {number}: not a JSON object ({error}). Put one request a line.") from None
        for reader in READERS:
            if len(reader.KEYS & keys) * 2 >= len(reader.KEYS):
                return reader
        raise InputError(
            f"{path}, line {number}: not a known trace format. A native line looks like {native.EXAMPLE} "
            f"and a Mooncake line like {mooncake.EXAMPLE}"
        )
    raise InputError(f"{path}: holds no requests.")
