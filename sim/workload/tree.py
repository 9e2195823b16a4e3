"""The prefix tree of all prompts, cut into strands.

A strand is an unbranched stretch of tokens that forks from its parent at a fixed offset. So a prefix of any length is
just a strand and an end, and walking it takes a step per strand, not per token or block. Offsets always count from
the start of the prompt.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.signedinteger[Any]]
Floats = NDArray[np.float64]

NO_STRAND = -1


@dataclass
class PrefixTree:
    parent: list[int]
    start: list[int]

    def runs(self, strand: int, end: int) -> Iterator[tuple[int, int, int]]:
        """The (strand, start, end) stretches that make up the first `end` tokens on the way to `strand`, last first."""
        while end:
            start = self.start[strand]
            if start < end:
                yield strand, start, end
                end = start
            strand = self.parent[strand]

    def strand_at(self, strand: int, end: int) -> int:
        """The strand that holds the last of the first `end` tokens on the way to `strand`."""
        while self.start[strand] >= end:
            strand = self.parent[strand]
        return strand

    def add(self, parent: int, start: int) -> int:
        self.parent.append(parent)
        self.start.append(start)
        return len(self.parent) - 1

    def copy(self) -> "PrefixTree":
        return PrefixTree(self.parent.copy(), self.start.copy())


class Coverage:
    """The part of a tree that some prompts have covered so far."""

    def __init__(self, tree: PrefixTree) -> None:
        self._tree, self._parent, self._start = tree, tree.parent, tree.start
        self._reach: dict[int, int] = {}

    def covered(self, strand: int, end: int) -> int:
        runs = self._tree.runs(strand, end)
        return next((min(self._reach[run], stop) for run, _, stop in runs if run in self._reach), 0)

    def add(self, strand: int, end: int) -> int:
        """Cover a prefix, and return how many of its tokens were covered already."""
        reach = self._reach
        while end:
            start = self._start[strand]
            if start < end:
                covered = reach.get(strand, 0)
                if covered >= end:
                    return end
                reach[strand] = end
                if covered:
                    return covered
                end = start
            strand = self._parent[strand]
        return 0


def depths(counts: Ints) -> Ints:
    """For groups of these sizes laid end to end, each item's position in its group."""
    return np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)


def running_sums(values: Ints, counts: Ints) -> Ints:
    """Cumulative sums that start afresh in each group."""
    totals = np.zeros(len(values) + 1, np.int64)
    np.cumsum(values, out=totals[1:])
    totals[1:] -= np.repeat(totals[np.cumsum(counts) - counts], counts)
    return totals[1:]


def number_together(size: int, *columns: Ints) -> Ints:
    """Numbers from 0 for `size` rows, equal where all the columns are. Their codes begin at -1."""
    numbers = np.zeros(size, np.int64)
    for codes in columns:
        if codes.min() != codes.max():
            numbers = np.unique(numbers * (codes.max() + 2) + codes + 1, return_inverse=True)[1]
    return numbers


def number_prefixes(ids: Ints, counts: Ints) -> Ints:
    """Give two blocks one node number when their ids, and all the ids before them, are equal.

    `ids` holds the prompts end to end, and `counts` their lengths. Prefixes are compared by a 64-bit hash.
    """
    hashes = _scramble(_scramble(ids) + depths(counts))
    return np.unique(running_sums(hashes, counts), return_inverse=True)[1]


def _scramble(values: Ints) -> Ints:
    """SplitMix64's mixing function."""
    bits = values.view(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1):
        bits ^= bits >> np.uint64(shift)
        bits *= np.uint64(factor)
    return bits.view(np.int64)


def cut_strands(nodes: Ints, starts: Ints, counts: Ints, named_tokens: Ints, tokens: Ints) -> tuple[PrefixTree, Ints]:
    """Cut a tree into heavy paths, and return it with the strand on which each request ends.

    `nodes` and `starts` give each block's node and first token. Of a request's `tokens`, answer included, the first
    `named_tokens` lie in its blocks; the rest are its own.
    """
    visits = np.bincount(nodes)
    size = len(visits)
    ends = np.cumsum(counts)
    named = counts > 0
    before = np.roll(nodes, 1)
    before[(ends - counts)[named]] = size  # One node past the last stands for the root.
    parent_node, node_start = np.empty(size, np.int64), np.empty(size, np.int64)
    parent_node[nodes], node_start[nodes] = before, starts

    # A node continues its parent's strand if it is the child that most requests pass through.
    rank = visits * size + np.arange(size)
    best_rank = np.zeros(size + 1, np.int64)
    np.maximum.at(best_rank, parent_node, rank)
    is_head = (rank != best_rank[parent_node]) | (parent_node == size)
    heads = np.flatnonzero(is_head)
    at_head = is_head[nodes]
    node_strand = np.full(size + 1, NO_STRAND)
    node_strand[nodes] = (np.cumsum(is_head) - 1)[nodes[at_head]][np.cumsum(at_head) - 1]

    # A request's own tokens extend its last strand if nobody else goes there, and fork from it otherwise.
    last_node = np.full(len(counts), size)
    last_node[named] = nodes[ends[named] - 1]
    leaves = node_strand[last_node]
    forks = (np.append(visits, 0)[last_node] != 1) & (tokens > named_tokens)
    tree = PrefixTree(
        parent=np.concatenate([node_strand[parent_node[heads]], leaves[forks]]).tolist(),
        start=np.concatenate([node_start[heads], named_tokens[forks]]).tolist(),
    )
    leaves[forks] = len(heads) + np.arange(forks.sum())
    return tree, leaves
