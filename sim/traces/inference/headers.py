"""The prefixes that sessions share, and which of them a cold request had."""

from bisect import bisect_right
from collections import defaultdict
from dataclasses import dataclass, field
from math import inf

from sim.traces.inference.stream import Stream
from sim.workload.tree import NO_STRAND, PrefixTree

UNKNOWN_TTFT_S = 10.0
"""A miss this soon after a header's first write is taken for a race, if the log has no response times."""


@dataclass(eq=False)
class Header:
    tokens: int
    strand: int
    within: "Header | None" = None
    """The shorter header that it begins with."""
    used_s: float = -inf
    ttl_s: float = 0.0
    writer: int | None = None
    """The request that wrote it, until another has read it."""
    chain: "list[Header]" = field(default_factory=list)
    """Itself and those within, longest first."""

    def is_live(self, now_s: float) -> bool:
        return now_s < self.used_s + self.ttl_s


class Headers:
    def __init__(self, stream: Stream, lengths: set[int], tree: PrefixTree) -> None:
        self._stream, self._tree = stream, tree
        self.root = Header(0, NO_STRAND)
        self.known = {0: self.root}
        self._reads_s: defaultdict[int, list[float]] = defaultdict(list)
        for sent_s, read in zip(stream.sent_s.tolist(), stream.read.tolist(), strict=True):
            if read in lengths:
                self._reads_s[read].append(sent_s)

    def get(self, tokens: int, within: Header) -> Header:
        if (header := self.known.get(tokens)) is None:
            header = self.known[tokens] = Header(tokens, self._tree.add(within.strand, within.tokens), within)
            header.chain = [header, *within.chain]
        return header

    def fits(self, header: Header, read: Header, request: int, now_s: float) -> bool:
        """Whether a request that read only `read` can have had `header`: if that had been readable, it would show."""
        if read is not self.root and read not in header.chain:
            return False
        beyond = (each for each in header.chain if each.tokens > read.tokens)
        return bool(self._stream.slack_tokens) or all(
            not each.is_live(now_s) or self.races(each, now_s) for each in beyond
        )

    def races(self, header: Header, now_s: float) -> bool:
        if header.writer is None:
            return False
        response_s = self._stream.response_s[header.writer]
        return bool(now_s < self._stream.sent_s[header.writer] + (response_s if response_s > 0 else UNKNOWN_TTFT_S))

    def guess(self, read: Header, request: int, own_next: int, ttl_s: float) -> Header:
        """The header of a request that opens a conversation, beyond the one that it read.

        In order: the one that its conversation reads later, one that somebody reads while this request's write is
        live, and the one that was last in use.
        """
        now_s, cached = float(self._stream.sent_s[request]), int(self._stream.cached[request])
        ranked: list[tuple[int, float, int]] = []
        for tokens, reads_s in self._reads_s.items():
            if read.tokens < tokens <= cached:
                index = bisect_right(reads_s, now_s)
                wait_s = reads_s[index] - now_s if index < len(reads_s) else inf
                header = self.known.get(tokens)
                if header is None or self.fits(header, read, request, now_s):
                    if tokens == own_next or wait_s < ttl_s:
                        ranked.append((tokens != own_next, wait_s, tokens))
                    elif read is self.root:
                        ranked.append((2, min(wait_s, now_s - header.used_s if header else inf), tokens))
        return self.get(min(ranked)[2], read) if ranked else read
