"""What the catalogue says of a hosted model and its provider."""

from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta

from sim.errors import InputError, NotApplicableError
from sim.hosted.settings import CachingSettings, PriceSettings
from sim.schema import Amount, Count, Duration, Section, Tokens, spell


class Lifetime(Section, frozen=True):
    ttl: Duration
    write_price: str
    """The name of its price in genai-prices."""
    write_multiplier: Amount = 1


class Provider(Section, frozen=True):
    price_source: str
    lifetimes: Annotated[tuple[Lifetime, ...], Meta(min_length=1, max_length=2)]
    """The default first, then a longer one."""
    max_breakpoints: Count
    lookback: Count
    merge_tool_runs: bool


class HostedModel(Section, frozen=True):
    provider: str
    price_id: str
    minimum_tokens: Tokens


@dataclass(frozen=True)
class Offer:
    """A model as one run buys it."""

    name: str
    model: HostedModel
    provider: Provider
    lifetimes: tuple[Lifetime, ...]

    @classmethod
    def of(
        cls, name: str, model: HostedModel, provider: Provider, caching: CachingSettings, prices: PriceSettings
    ) -> "Offer":
        lifetimes = provider.lifetimes
        if caching.ttl_s is None:
            if prices.write_multiplier is not None:
                raise InputError("Setting prices.write_multiplier: it prices caching.ttl, so set that too.")
        elif caching.ttl_s not in [lifetime.ttl for lifetime in lifetimes]:
            if prices.write_multiplier is None:
                raise NotApplicableError(f"Setting caching.ttl: {not_sold(name, provider, caching.ttl_s)}")
            lifetimes = (Lifetime(caching.ttl_s, "input_mtok", prices.write_multiplier),)
        return cls(name, model, provider, lifetimes)


def not_sold(name: str, provider: Provider, ttl_s: float) -> str:
    sold = " and ".join(spell(lifetime.ttl) for lifetime in provider.lifetimes)
    return (
        f"{name} sells lifetimes of {sold}, not {spell(ttl_s)}. To study one that is not sold, set caching.ttl to it, "
        "and prices.write_multiplier to its write price as a multiple of the input price."
    )
