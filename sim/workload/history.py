"""How much of its session's past each request carries."""

from dataclasses import dataclass

import numpy as np

from sim.workload.layout import ASSISTANT, TOOL_RESULT, TOOL_USE, USER
from sim.workload.settings import Compaction
from sim.workload.tree import Ints, depths
from sim.workload.turns import Turns

SUMMARY_INSTRUCTION_TOKENS = 200


@dataclass(frozen=True)
class History:
    """The messages of all sessions in a row: request `i` says message `2i`, and is answered with message `2i + 1`."""

    turns: Turns
    first_message: Ints
    """Where each request's history begins."""

    @classmethod
    def of(cls, turns: Turns, compaction: Compaction | None) -> "History":
        opening = turns.opens_session()
        at, kept = (opening[:0], opening[:0]) if compaction is None else _compactions(turns, compaction)
        if compaction is None or compaction.method == "prune":
            kept = 2 * kept
        else:
            turns = _insert_summaries(turns, at, compaction.keep_tokens)
            opening, at = turns.opens_session(), at + np.arange(1, len(at) + 1)
            kept = 2 * at - 1
        first_message = np.zeros(len(turns), np.int64)
        first_message[opening], first_message[at] = 2 * opening, kept
        return cls(turns, np.maximum.accumulate(first_message))

    def blocks(self) -> tuple[Ints, Ints, Ints]:
        """Each block's tokens and kind, and each message's first block, with one more for the end."""
        turns = self.turns
        tokens = np.stack([turns.said_tokens, turns.answer_tokens], axis=1).ravel()
        counts = np.stack([np.maximum(turns.results, 1), turns.calls + 1], axis=1).ravel()
        said_kinds = np.where(turns.results > 0, TOOL_RESULT, USER)
        kinds = np.repeat(np.stack([said_kinds, np.full(len(turns), TOOL_USE)], axis=1, dtype=np.int8).ravel(), counts)
        first_block = np.concatenate([[0], np.cumsum(counts)])
        kinds[first_block[1:-1:2]] = ASSISTANT
        # A message's tokens are split evenly over its blocks.
        block_tokens = depths(counts)
        block_tokens += np.repeat(tokens, counts)
        block_tokens //= np.repeat(counts, counts)
        return block_tokens, kinds, first_block


def _compactions(turns: Turns, compaction: Compaction) -> tuple[Ints, Ints]:
    """The requests that find their history too long, and for each, the first turn that is kept."""
    before = np.concatenate([[0], np.cumsum(turns.said_tokens + turns.answer_tokens)])
    kept = turns.opens_session()
    stop = np.append(kept[1:], len(turns))
    summary_tokens = 0
    found = []
    while len(kept):
        at = np.searchsorted(before, before[kept] + compaction.at_tokens - summary_tokens, side="right")
        at, stop = at[at < stop], stop[at < stop]
        if compaction.method == "prune":
            kept = np.searchsorted(before, before[at] - compaction.keep_tokens)
        else:
            kept, summary_tokens = at, compaction.keep_tokens
        found.append(np.stack([at, kept]))
    at, kept = np.concatenate(found, axis=1)
    return np.sort(at), np.sort(kept)


def _insert_summaries(turns: Turns, before: Ints, summary_tokens: int) -> Turns:
    """A summary is the answer to a request of its own, which the next one follows at once."""
    nothing = np.zeros(len(before), np.int64)
    summaries = Turns(
        session=turns.session[before],
        wait_s=turns.wait_s[before],
        said_tokens=nothing + SUMMARY_INSTRUCTION_TOKENS,
        results=nothing,
        answer_tokens=nothing + summary_tokens,
        calls=nothing,
    )
    longer = turns.insert(before, summaries)
    longer.wait_s[before + np.arange(1, len(before) + 1)] = 0
    return longer
