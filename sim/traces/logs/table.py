"""Usage logs with a row for each request, in JSON, CSV or Parquet. LiteLLM's spend logs are among them."""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from sim.errors import InputError
from sim.traces import tables
from sim.traces.lines import Lines
from sim.traces.logs.counters import INPUTS, Counters
from sim.traces.logs.fields import Fields, Found
from sim.traces.logs.usage import UsageLog, collect
from sim.traces.settings import TraceSettings
from sim.traces.times import Times

EXAMPLE = '{"timestamp": "2026-12-07T09:30:00Z", "model": "m", "usage": {"input_tokens": 9, "output_tokens": 5}}'


def recognises(record: tables.Row, fields: Fields) -> bool:
    try:
        found = fields.find(tables.unwrap(record)[0])
    except ValueError:
        return False
    return "time" in found and not found.keys().isdisjoint(INPUTS)


def is_header(fields: Fields, names: list[str]) -> bool:
    """Usage may be nested in a cell, where the header does not show it."""
    found = fields.find(dict.fromkeys(names, 1))
    return "time" in found and (not found.keys().isdisjoint(INPUTS) or any(map(fields.holds_usage, names)))


def read(lines: Lines, settings: TraceSettings) -> UsageLog:
    fields, counters = Fields(settings.columns), Counters(lines, Times(lines, settings))
    seen: set[str] = set()

    def records(path: Path) -> Iterator[tuple[int, Found]]:
        for row in tables.rows(path, lines, partial(is_header, fields), EXAMPLE):
            try:
                found = fields.find(row)
            except ValueError as error:
                raise InputError(f"{lines.origin(lines.latest)}: {error}.") from None
            seen.update(found)
            yield lines.latest, found

    for path in lines.paths:
        counters.add_file(records(path))
    for field in sorted(settings.columns.keys() - seen):
        raise InputError(f"Setting trace.columns.{field}: no row has a value under '{settings.columns[field]}'.")
    requests = counters.requests()
    if not seen >= {"spend", "class"}:
        return collect(requests, lines, "usage log")
    turns = Counter(request.session for request in requests)
    for request in requests:
        if turns[request.session] == 1:  # LiteLLM makes up a session for each request that names none.
            request.session = None
    return collect(requests, lines, "LiteLLM spend log")
