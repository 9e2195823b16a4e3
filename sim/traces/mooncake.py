"""Mooncake traces: times, lengths, and a hash for each block of a fixed size."""

from array import array
from typing import Annotated

import msgspec
import numpy as np
from msgspec import Meta

from sim.errors import InputError
from sim.schema import MAX_SECONDS, MAX_TOKENS, Tokens
from sim.traces.lines import Lines
from sim.traces.settings import TraceSettings
from sim.workload.traffic import NONE, Labels, Traffic
from sim.workload.tree import Ints, cut_strands, depths, number_prefixes

KEYS = {"timestamp", "input_length", "output_length", "hash_ids"}
EXAMPLE = '{"timestamp": 0, "input_length": 600, "output_length": 50, "hash_ids": [0, 1]}'


class Record(msgspec.Struct, gc=False):
    timestamp: Annotated[float, Meta(ge=0, le=MAX_SECONDS * 1000)]
    input_length: Annotated[int, Meta(ge=1, le=MAX_TOKENS)]
    output_length: Tokens
    hash_ids: list[int]
    session_id: str | int | None = None


def read(lines: Lines, settings: TraceSettings) -> Traffic:
    if settings.replay == "closed_loop":
        raise InputError("Setting trace.replay: a Mooncake trace has no response times, so it only replays open_loop.")
    ids, rows, sessions = array("q"), [], []
    for record in lines.decode(Record, EXAMPLE):
        try:
            ids.fromlist(record.hash_ids)
        except OverflowError:
            ids.extend((value + 2**63) % 2**64 - 2**63 for value in record.hash_ids)  # Unsigned or wider hashes.
        rows.append((record.timestamp, record.input_length, record.output_length, len(record.hash_ids)))
        sessions.append(record.session_id)
    columns = np.array(rows).T
    input_tokens, output_tokens, counts = (column.astype(np.int64) for column in columns[1:])
    block_tokens = settings.block_tokens
    _check_block_size(lines, input_tokens, counts, block_tokens)

    tree, strands = cut_strands(
        nodes=number_prefixes(np.frombuffer(ids, np.int64), counts),
        starts=depths(counts) * block_tokens,
        counts=counts,
        named_tokens=np.minimum(counts * block_tokens, input_tokens),
        tokens=input_tokens + output_tokens,
    )
    return Traffic(
        tree=tree,
        strand=strands,
        input_tokens=input_tokens,
        output_tokens=output_tokens,
        after=np.full(len(rows), NONE),
        delay_s=columns[0] / 1000,
        session=Labels.of(sessions),
        edited_tokens=np.zeros(len(rows), np.int64),
        hash_block_tokens=block_tokens,
        origin=lines.origin,
    )


def _check_block_size(lines: Lines, input_tokens: Ints, counts: Ints, block_tokens: int) -> None:
    """Every whole block needs a hash. The partial one at the end may have one."""

    def misfits(size: int) -> Ints:
        return np.flatnonzero((counts != input_tokens // size) & (counts != -(-input_tokens // size)))

    if len(wrong := misfits(block_tokens)):
        first = int(wrong[0])
        fitting = next((2**power for power in range(16) if not len(misfits(2**power))), None)
        mend = f"Set trace.block_tokens={fitting}." if fitting else "Mend the line, or set trace.block_tokens."
        raise InputError(
            f"{lines.origin(first)}: {counts[first]} hash_ids do not fit an input_length of {input_tokens[first]} "
            f"at {block_tokens} tokens a hash. {mend}"
        )
