"""Writes any traffic as a trace without text, in the order of sending."""

import gzip
from collections.abc import Iterable, Iterator
from math import isnan
from pathlib import Path

import msgspec
import numpy as np

from sim.errors import InputError
from sim.traces import native
from sim.workload.layout import KINDS, USER
from sim.workload.traffic import NONE, Labels, Traffic
from sim.workload.tree import Floats, Ints, PrefixTree

AsSent = tuple[PrefixTree, Ints]
"""A tree with strands for each tenant and version of a prompt, and each request's strand in it."""


def write_native(traffic: Traffic, sent_s: Floats, path: Path, as_sent: AsSent | None = None) -> None:
    """The breakpoints are `traffic.markers`, so traffic that has none is written with none."""
    _write(path, _native_records(traffic, sent_s, Prefixes(traffic, as_sent)))


def write_mooncake(
    traffic: Traffic, sent_s: Floats, block_tokens: int, path: Path, as_sent: AsSent | None = None
) -> None:
    """The format has no tenants or models: only `as_sent` keeps their prefixes apart."""
    _write(path, _mooncake_records(traffic, sent_s, block_tokens, Prefixes(traffic, as_sent)))


class Prefixes:
    """Numbers prefixes by their place in the tree, which needs no table of those seen so far."""

    def __init__(self, traffic: Traffic, as_sent: AsSent | None) -> None:
        if as_sent is None and any(traffic.changes):
            raise ValueError("The prompts change as they are sent, so the export needs their strands as sent.")
        self._tree, self._strands = as_sent or (traffic.tree, traffic.strand)

    def runs(self, request: int, tokens: int) -> Iterator[tuple[int, int, int]]:
        return self._tree.runs(int(self._strands[request]), tokens)

    def ids(self, request: int, ends: Ints, places: Ints) -> list[int]:
        """An id for each of the `ends`, equal where the strand that holds it and its number in `places` are equal."""
        strands, _, stops = np.array(list(self.runs(request, int(ends[-1])))[::-1]).T
        holders = np.where(ends > 0, strands[np.searchsorted(stops, ends)], 0)
        ids: list[int] = (places * len(self._tree.parent) + holders).tolist()
        return ids


def _mooncake_records(traffic: Traffic, sent_s: Floats, block_tokens: int, prefixes: Prefixes) -> Iterator[object]:
    for request in np.argsort(sent_s, kind="stable").tolist():
        ends = _even_ends(int(traffic.input_tokens[request]), block_tokens)
        session = _number(traffic.session, request)
        yield {
            "timestamp": round(sent_s[request] * 1000),
            "input_length": int(ends[-1]),
            "output_length": int(traffic.output_tokens[request]),
            "hash_ids": prefixes.ids(request, ends, np.arange(len(ends))),
            **({} if session is None else {"session_id": str(session)}),
        }


def _native_records(traffic: Traffic, sent_s: Floats, prefixes: Prefixes) -> Iterator[native.Record]:
    furthest: dict[int, tuple[int, int]] = {}  # How far any prompt reaches on each strand, and whose it is.
    for request, tokens in enumerate(traffic.input_tokens.tolist()):
        for strand, _, end in prefixes.runs(request, tokens):
            furthest[strand] = max(furthest.get(strand, (0, 0)), (end, request))

    def answer(request: int, blocks: int) -> list[str | int]:
        """The ids under which another prompt repeats it."""
        tokens = int(traffic.input_tokens[request])
        for strand, _, end in prefixes.runs(request, tokens + int(traffic.output_tokens[request])):
            reach, other = furthest.get(strand, (0, 0))
            if (shared := min(reach, end)) > tokens:
                ends = _blocks(traffic, other)[0]
                return [*prefixes.ids(other, ends, ends)[blocks : np.searchsorted(ends, shared) + 1]]
        return []

    for request in np.argsort(sent_s, kind="stable").tolist():
        ends, kinds = _blocks(traffic, request)
        columns = prefixes.ids(request, ends, ends), np.diff(ends, prepend=0).tolist(), kinds.tolist()
        prompt = [native.Block(name, tokens, KINDS[kind]) for name, tokens, kind in zip(*columns, strict=True)]
        if (markers := traffic.markers) is not None:
            for index in range(*np.searchsorted(markers.request, [request, request + 1])):
                prompt[markers.blocks[index] - 1].ttl = float(markers.ttl_s[index])
        output_ids = answer(request, len(prompt))
        yield native.Record(
            time_s=float(sent_s[request]),
            prompt=prompt,
            output_tokens=int(traffic.output_tokens[request]),
            output_id=output_ids[0] if len(output_ids) == 1 else output_ids or None,
            model=_name(traffic.model, request),
            traffic_class=_name(traffic.traffic_class, request),
            version=_name(traffic.version, request),
            tenant=_number(traffic.tenant, request),
            session=_number(traffic.session, request),
            workspace=_number(traffic.workspace, request),
            cache_key=_number(traffic.cache_key, request),
            ttft_s=_recorded(traffic.ttft_s, request),
            response_s=_recorded(traffic.response_s, request),
        )


def _blocks(traffic: Traffic, request: int) -> tuple[Ints, Ints]:
    """Where each block of a prompt ends, and its kind."""
    if (layout := traffic.layout) is None:
        ends = _even_ends(int(traffic.input_tokens[request]), traffic.hash_block_tokens)
        return ends, np.full(len(ends), USER)
    slices = zip(layout.first[:, request], layout.count[:, request], strict=True)
    pooled = np.concatenate([np.arange(first, first + count) for first, count in slices])
    return np.cumsum(layout.tokens[pooled]), layout.kinds[pooled]


def _even_ends(tokens: int, block_tokens: int) -> Ints:
    return np.append(np.arange(block_tokens, tokens, block_tokens), tokens)


def _number(labels: Labels, request: int) -> int | None:
    """In place of a name that could tell who sent it."""
    return None if labels.codes[request] == NONE else int(labels.codes[request])


def _name(labels: Labels, request: int) -> str | None:
    return None if labels.codes[request] == NONE else labels.names[labels.codes[request]]


def _recorded(times_s: Floats | None, request: int) -> float | None:
    return None if times_s is None or isnan(times_s[request]) else float(times_s[request])


def _write(path: Path, records: Iterable[object]) -> None:
    try:
        with gzip.open(path, "xb") if path.suffix == ".gz" else path.open("xb") as file:
            for record in records:
                file.write(msgspec.json.encode(record) + b"\n")
    except FileExistsError:
        raise InputError(f"{path}: exists already. Remove it, or choose another name.") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None
