"""What the pools of a fleet hold and have held, by strand."""

from collections import defaultdict


class Directory:
    """Sets of workers and of blocks are the bits of an integer."""

    def __init__(self) -> None:
        self.holders: defaultdict[int, int] = defaultdict(int)
        self.written: defaultdict[int, int] = defaultdict(int)
        """The furthest block that was ever resident."""
        self.expired: dict[int, int] = {}
        """The blocks whose latest loss was to their lifetime, not to eviction."""

    def note_expired(self, strand: int, start: int, end: int) -> None:
        self.expired[strand] = self.expired.get(strand, 0) | (1 << end) - (1 << start)

    def note_evicted(self, strand: int, start: int, end: int) -> None:
        self.expired[strand] &= ~((1 << end) - (1 << start))

    def count_expired(self, strand: int, start: int, end: int) -> int:
        return (self.expired.get(strand, 0) & (1 << end) - (1 << start)).bit_count()


def members(workers: int) -> list[int]:
    """The workers in a set."""
    found = []
    while workers:
        found.append(workers.bit_length() - 1)
        workers ^= 1 << found[-1]
    return found
