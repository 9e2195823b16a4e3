"""The requests of one model and tenant, which are all that can share a cache."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from sim.workload.traffic import NONE
from sim.workload.tree import Floats, Ints

SHORT_TTL_S, LONG_TTL_S = {"claude": 300.0, "gpt": 1800.0}, {"claude": 3600.0, "gpt": 43_200.0}
SURE_BEST_EFFORT_S = 300.0
"""Every best-effort cache keeps a prefix this long, so a miss within it is not put down to time."""
BEST_EFFORT_SLACK_TOKENS = 2176
"""The coarsest interval of storing, and a step of reporting."""


@dataclass(frozen=True)
class Stream:
    """Columns, in the order of sending."""

    sent_s: Floats
    response_s: Floats
    session: Ints
    total: Ints
    read: Ints
    cached: Ints
    """How much of the prompt was in the cache afterwards."""
    long_cached: Ints
    """How much of that for the longer lifetime, or NONE if the request does not show it."""
    output: Ints
    compacted: np.typing.NDArray[np.bool_]
    short_ttl_s: float
    long_ttl_s: float
    slack_tokens: int
    """How far a read can fall short of what was cached, and still be a full hit. 0 where writes are logged."""

    @classmethod
    def of(cls, rows: pl.DataFrame, family: str | None) -> "Stream":
        """`family` is that of a model with priced writes; other caches are best-effort."""
        total, read, write = (rows[f"{name}_tokens"].to_numpy() for name in ("input", "read", "write"))
        long_write = rows["long_write_tokens"].fill_null(NONE).to_numpy()
        long_cached = np.where((write == 0) | (long_write == NONE), NONE, (read + long_write) * (long_write > 0))
        return cls(
            sent_s=rows["sent_s"].to_numpy(),
            response_s=rows["response_s"].to_numpy(),
            session=rows["session_code"].to_numpy(),
            total=total,
            read=read,
            cached=read + write if family else total,
            long_cached=long_cached,
            output=rows["output_tokens"].to_numpy(),
            compacted=rows["compacted"].to_numpy(),
            short_ttl_s=SHORT_TTL_S[family] if family else SURE_BEST_EFFORT_S,
            long_ttl_s=LONG_TTL_S[family] if family else SURE_BEST_EFFORT_S,
            slack_tokens=0 if family else BEST_EFFORT_SLACK_TOKENS,
        )

    def __len__(self) -> int:
        return len(self.total)
