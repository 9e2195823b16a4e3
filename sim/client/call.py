"""A request on its way, and what the back end made of it."""

from collections.abc import Callable
from typing import Protocol

import msgspec


class Call(msgspec.Struct, gc=False):
    """All fields are numbers, so that the ledger can store a call as one row."""

    request: int
    model: int
    strand: int
    """The end of its path in the client's tree, where other tenants and models have strands of their own."""
    input_tokens: int
    output_tokens: int
    arrival_s: float
    repeated_tokens: int
    """How much of the prompt had been sent before, under this tenant and model."""
    known_tokens: int
    """How much had been sent before under any."""

    # The back end fills in the rest. Each repeated token that it does not read gets one cause.
    first_token_s: float = 0.0
    finish_s: float = 0.0
    worker: int = -1
    preemptions: int = 0
    read_tokens: int = 0
    write_tokens: int = 0
    long_write_tokens: int = 0
    """The part of `write_tokens` that is kept for the provider's longer lifetime."""
    miss_below_minimum_tokens: int = 0
    miss_racing_tokens: int = 0
    miss_unmarked_tokens: int = 0
    miss_routed_tokens: int = 0
    miss_expired_tokens: int = 0
    miss_evicted_tokens: int = 0


Done = Callable[[Call], None]


class BackEnd(Protocol):
    def submit(self, call: Call) -> None:
        """Serve a call that starts now, and hand it to the client's `done` once its `finish_s` is known."""
