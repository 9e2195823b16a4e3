"""The settings of a hosted back end."""

from typing import Literal

from msgspec import field

from sim.schema import Amount, Duration, Section


class CachingSettings(Section, frozen=True):
    mode: Literal["default", "explicit", "ideal", "none"]
    breakpoints: str | tuple[str, ...] | None
    ttl_s: Duration | None = field(name="ttl")


class PriceSettings(Section, frozen=True):
    write_multiplier: Amount | None


class LatencySettings(Section, frozen=True):
    base_s: Amount
    prefill_token_s: Amount
    read_token_s: Amount
    output_token_s: Amount
