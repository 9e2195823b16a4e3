"""Settles, as a request is sent, which other requests it can share a prefix with."""

from collections.abc import Callable, Hashable

from sim.client.call import Call, Done
from sim.client.versions import Versions
from sim.workload.traffic import Traffic
from sim.workload.tree import NO_STRAND, Coverage, Ints


class Identities:
    """Copies the traffic's strands for each version of a prompt, and those again for each scope, such as a tenant on
    a model. Caches then need only compare strands."""

    def __init__(self, traffic: Traffic, scopes: list[Ints], versions: Versions | None) -> None:
        """`scopes` has, for each model, each request's scope."""
        self.tree = traffic.tree.copy()
        self._content: memoryview = traffic.strand.data
        self._scoped = len(scopes) > 1 or scopes[0].min() != scopes[0].max()
        self._scopes = [(each * len(scopes) + model).data for model, each in enumerate(scopes) if self._scoped]
        self._versions = versions
        self.varies = self._scoped or versions is not None
        self._copies: dict[tuple[int, Hashable], int] = {}
        self._originals: dict[int, tuple[int, Hashable]] = {}
        self._sent = Coverage(self.tree)
        self.on_sent: Done | None = None
        """Is told of each call as a back end accepts it."""

    def assign(self, call: Call) -> None:
        strand = self._content[call.request]
        if self._versions is not None:
            strand = self._copy(strand, self._versions.at_sending(call))
        if self._scoped:
            scope = self._scopes[call.model][call.request]
            strand = self._copies.get((strand, scope)) or self._copy(strand, lambda _: scope)
        call.strand = strand

    def note_sent(self, call: Call) -> None:
        """Record how much of the prompt was sent before: as it is, in another scope, and in another version."""
        strand, tokens = call.strand, call.input_tokens
        call.known_tokens = call.repeated_tokens = self._sent.add(strand, tokens)
        if self._scoped:
            strand = self._originals[strand][0]
            call.known_tokens = self._sent.add(strand, tokens)
        if self._versions is not None:
            strand, versions = self._originals[strand]
            call.edited_tokens = self._sent.add(strand, tokens)
            self._versions.name_edit(call, strand, versions)
        if self.on_sent is not None:
            self.on_sent(call)

    def _copy(self, strand: int, variant: Callable[[int], Hashable]) -> int:
        """The copy of a path, where `variant` tells which copy of each strand is meant."""
        missing = []
        copy = NO_STRAND
        while strand != NO_STRAND and (copy := self._copies.get(key := (strand, variant(strand)), NO_STRAND)) < 0:
            missing.append(key)
            strand = self.tree.parent[strand]
        for key in reversed(missing):
            copy = self._copies[key] = self.tree.add(copy, self.tree.start[key[0]])
            self._originals[copy] = key
        return copy
