"""Which idle blocks a full pool gives up first."""

from collections import OrderedDict
from typing import Protocol

import msgspec


class Piece(msgspec.Struct, eq=False, gc=False):
    """Blocks `start` to `end` of a strand, which fell idle together. The pool trims it from its far end."""

    strand: int
    start: int
    end: int
    beyond: "Piece | None"
    """The idle piece that follows on the same strand, which is always older."""
    copies: int = 0
    """Second copies of blocks, which nobody can hit. They go after the piece's own."""


class Eviction(Protocol):
    def add(self, piece: Piece) -> None:
        """A piece has fallen idle. Those of one request come tail first."""

    def remove(self, piece: Piece) -> None:
        """A piece is gone, or in use again."""

    def victim(self) -> Piece:
        """The piece to trim next. Nothing resident may continue it."""


class LeastRecentlyUsed:
    """vLLM's order: by the time of release, and a prompt's tail before its head."""

    def __init__(self) -> None:
        self._queue: OrderedDict[Piece, None] = OrderedDict()

    def add(self, piece: Piece) -> None:
        self._queue[piece] = None

    def remove(self, piece: Piece) -> None:
        del self._queue[piece]

    def victim(self) -> Piece:
        return next(iter(self._queue))
