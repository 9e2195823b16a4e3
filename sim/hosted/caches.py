"""What a provider's cache does with a call, and the two caches that bound every real one."""

from typing import Protocol

import numpy as np

from sim.client.call import Call
from sim.workload.tree import Coverage, Ints, PrefixTree


class PromptCache(Protocol):
    def read(self, call: Call) -> None:
        """At the call's start: set what it reads, and why it misses the rest of its repeated tokens."""

    def write(self, call: Call) -> None:
        """Once its `first_token_s` is known: store what it writes."""


class NoCache:
    def read(self, call: Call) -> None:
        call.miss_unmarked_tokens = call.repeated_tokens

    def write(self, call: Call) -> None:
        pass


class IdealCache(NoCache):
    """Reads all that was ever sent. What it writes depends on the future, so the bill works that out afterwards."""

    def read(self, call: Call) -> None:
        call.read_tokens = call.repeated_tokens


def ideal_writes(tree: PrefixTree, strands: Ints, input_tokens: Ints, read_tokens: Ints) -> Ints:
    """For calls in the order of sending: the tokens that each sent first, and a later one read."""
    later = Coverage(tree)
    sent_later = [
        later.add(*prompt) for prompt in zip(strands[::-1].tolist(), input_tokens[::-1].tolist(), strict=True)
    ]
    return (np.array(sent_later[::-1], np.int64) - read_tokens).clip(0)
