"""Builds the tree and the layout of generated prompts, one part at a time for all requests at once."""

import numpy as np

from sim.workload.layout import Layout
from sim.workload.tree import NO_STRAND, Ints, PrefixTree


class PromptBuilder:
    def __init__(self, requests: int) -> None:
        self.tree = PrefixTree([], [])
        self.strand = np.full(requests, NO_STRAND)
        self.tokens = np.zeros(requests, np.int64)
        self._block_tokens: list[Ints] = []
        self._block_kinds: list[Ints] = []
        self._slices: list[tuple[Ints, Ints]] = []

    def add_blocks(self, tokens: Ints, kinds: Ints) -> int:
        """Put blocks into the pool, and return where they begin."""
        first = sum(map(len, self._block_tokens))
        self._block_tokens.append(tokens)
        self._block_kinds.append(kinds)
        return first

    def add_slice(self, first: Ints, count: Ints) -> None:
        self._slices.append((first, count))

    def append(self, content: Ints, tokens: Ints) -> None:
        """Lengthen every path. Those that are equal so far and have equal `content` stay together."""
        growing = np.flatnonzero(tokens)
        parent, start = self.strand[growing], self.tokens[growing]
        first, group = _groups(parent, start, content[growing])
        undivided = len(growing) == len(tokens) and parent.min() != NO_STRAND
        if not (undivided and len(first) == len(np.unique(parent))):
            self.strand[growing] = len(self.tree.parent) + group
            self.tree.parent += parent[first].tolist()
            self.tree.start += start[first].tolist()
        self.tokens = self.tokens + tokens

    def layout(self) -> Layout:
        first, count = zip(*self._slices, strict=True)
        return Layout(
            np.concatenate(self._block_tokens), np.concatenate(self._block_kinds), np.stack(first), np.stack(count)
        )


def _groups(*keys: Ints) -> tuple[Ints, Ints]:
    """Group the rows whose keys are all equal. Returns one row of each group, and each row's group."""
    order = np.lexsort(keys)
    opens = np.zeros(len(order), bool)
    opens[:1] = True
    for key in keys:
        opens[1:] |= np.diff(key[order]) != 0
    group = np.empty(len(order), np.int64)
    group[order] = np.cumsum(opens) - 1
    return order[opens], group
