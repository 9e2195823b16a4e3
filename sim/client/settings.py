"""The `caching` settings: what the application does about the cache."""

from typing import Annotated, Literal

from msgspec import Meta, field

from sim.schema import Count, Duration, Section, Tokens

MIN_PING_INTERVAL_S = 1


class CachingSettings(Section, frozen=True):
    mode: Literal["default", "explicit", "ideal", "none"]
    breakpoints: str | tuple[str, ...] | None
    max_pings: Annotated[int, Meta(ge=0, le=100_000)]
    ping_output_tokens: Tokens | None
    stagger: bool
    long_classes: tuple[str, ...]
    ping_classes: tuple[str, ...]
    isolate_tenants: bool
    key: Literal["logged", "none", "session", "tenant"] | Count
    ttl_s: Duration | None = field(name="ttl")
    header_ttl_s: Duration | None = field(name="header_ttl")
    ping_every_s: Duration | None = field(name="ping_every")
    prewarm_s: Duration | None = field(name="prewarm")

    def __post_init__(self) -> None:
        if self.ping_every_s is not None and self.ping_every_s < MIN_PING_INTERVAL_S:
            raise ValueError("caching.ping_every must be at least 1s; null turns pings off")
