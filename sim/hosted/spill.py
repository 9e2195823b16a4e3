"""A machine serves only so many requests for one prefix and key; some of the rest go to cold ones."""

from collections import defaultdict, deque

from sim.client.call import Call
from sim.workload.tree import Floats, PrefixTree

ROUTING_TOKENS = 256
"""The opening tokens that pick the machine. The key is part of a strand's identity already."""


class Spill:
    def __init__(self, tree: PrefixTree, per_minute: float, share: float, lots: Floats) -> None:
        self._tree, self._per_minute, self._share = tree, per_minute, share
        self._lots: memoryview = lots.data
        self._served_s: defaultdict[tuple[int, int], deque[float]] = defaultdict(deque)

    def spills(self, call: Call) -> bool:
        opening = self._tree.strand_at(call.strand, min(call.input_tokens, ROUTING_TOKENS))
        served_s = self._served_s[opening, call.worker]
        while served_s and served_s[0] <= call.start_s - 60:
            served_s.popleft()
        if len(served_s) < self._per_minute:
            served_s.append(call.start_s)
            return False
        return bool(self._lots[call.lot] < self._share)
