"""Dated prices from genai-prices, looked up once for each period and then applied to columns."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import numpy as np
from genai_prices.data_snapshot import get_snapshot
from genai_prices.types import ModelInfo, ModelPrice, TieredPrices

from sim.errors import InputError
from sim.hosted.rules import Offer
from sim.workload.tree import Floats, Ints

PERIOD_S = 1800
"""Prices change on the hour or the half hour, UTC."""
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


@dataclass(frozen=True)
class Rates:
    """US dollars a token, for each request."""

    input: Floats
    read: Floats
    write: Floats
    long_write: Floats
    output: Floats


def listing(offer: Offer) -> ModelInfo:
    try:
        return get_snapshot().find_provider_model(offer.model.price_id, None, offer.provider.price_source, None)[1]
    except LookupError:
        raise InputError(
            f"genai-prices has no price for {offer.name}. Mend price_id in model/{offer.name}.yaml, or upgrade it."
        ) from None


def rates(offer: Offer, start: datetime, time_s: Floats, input_tokens: Ints) -> Rates:
    periods, period = np.unique((start.timestamp() + time_s) // PERIOD_S, return_inverse=True)
    listed = listing(offer)
    in_force = [listed.get_prices(EPOCH + timedelta(seconds=index * PERIOD_S)) for index in periods.tolist()]
    identities = np.array([id(prices) for prices in in_force])[period]

    def column(name: str, multiplier: float = 1) -> Floats:
        usd_per_mtok = np.empty(len(time_s))
        for identity, prices in {id(prices): prices for prices in in_force}.items():
            rows = identities == identity
            usd_per_mtok[rows] = _usd_per_mtok(offer, prices, name, input_tokens[rows])
        return usd_per_mtok * multiplier / 1e6

    short, long = offer.lifetimes[0], offer.lifetimes[-1]
    return Rates(
        input=column("input_mtok"),
        read=column("cache_read_mtok"),
        write=column(short.write_price, short.write_multiplier),
        long_write=column(long.write_price, long.write_multiplier),
        output=column("output_mtok"),
    )


def _usd_per_mtok(offer: Offer, prices: ModelPrice, name: str, input_tokens: Ints) -> Floats | float:
    """A long prompt reprices the whole request."""
    price = getattr(prices, name, None)
    if price is None:
        raise InputError(f"genai-prices has no {name} price for {offer.name}.")
    if not isinstance(price, TieredPrices):
        return float(price)
    tier = np.searchsorted([tier.start for tier in price.tiers], input_tokens)
    return np.array([price.base, *(tier.price for tier in price.tiers)], np.float64)[tier]
