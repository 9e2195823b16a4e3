"""Equal content is shared only within one scope: a tenant and a model."""

from sim.workload.tree import NO_STRAND, PrefixTree


class Identities:
    """Grows a copy of the tree for each scope, as its requests are sent. Caches then need only compare strands."""

    def __init__(self, content: PrefixTree) -> None:
        self.tree = content.copy()
        self._copies: dict[tuple[int, int], int] = {}

    def strand(self, strand: int, scope: int) -> int:
        """The strand that stands for `strand` in `scope`."""
        missing = []
        copy = NO_STRAND
        while strand != NO_STRAND and (copy := self._copies.get((strand, scope), NO_STRAND)) == NO_STRAND:
            missing.append(strand)
            strand = self.tree.parent[strand]
        for strand in reversed(missing):
            copy = self._copies[strand, scope] = self.tree.add(copy, self.tree.start[strand])
        return copy
