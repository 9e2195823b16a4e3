"""Log-normal sizes and waits that resemble observed ones."""

from collections.abc import Callable
from functools import cache
from statistics import NormalDist

import numpy as np
from numpy.typing import ArrayLike

from sim.workload.draws import MAX_SIGMAS
from sim.workload.tree import Floats

LONG_WAIT_S = 300
MAX_SIGMA = 5
QUANTILES = 20_000


def fit_size(values: ArrayLike) -> tuple[float, float]:
    """The median and sigma that give the values' median and mean, since the bill follows the mean."""
    sizes = np.asarray(values, float)
    median = max(float(np.median(sizes)), 1)
    return median, solve(lambda sigma: median * spread(sigma).mean(), sizes.mean(), 0, MAX_SIGMA)


def fit_wait(values: ArrayLike) -> tuple[float, float]:
    """The median and sigma that give the values' median and share above five minutes, which decides what expires."""
    waits_s, normal = np.asarray(values, float), NormalDist()
    median_s = max(float(np.median(waits_s)), 1)
    late = max(float(np.mean(waits_s > LONG_WAIT_S)), normal.cdf(-MAX_SIGMAS))
    if late > 0.4:  # Near a half, or with all waits late, that share says nothing about the spread.
        return median_s, float(np.log(waits_s.clip(1)).std())
    return median_s, float(np.log(LONG_WAIT_S / median_s)) / -normal.inv_cdf(late)


def spread(sigma: float) -> Floats:
    """Evenly spaced quantiles of the draws around a median of 1."""
    return np.exp(sigma * _normal_quantiles())


def solve(rising: Callable[[float], float], target: float, low: float, high: float) -> float:
    """Where a rising function meets its target, or else the nearer end."""
    from scipy.optimize import brentq  # It is slow to import.

    if rising(low) >= target:
        return low
    if rising(high) <= target:
        return high
    return float(brentq(lambda value: rising(value) - target, low, high, rtol=1e-5))


@cache
def _normal_quantiles() -> Floats:
    quantile = NormalDist().inv_cdf
    return np.clip([quantile((rank + 0.5) / QUANTILES) for rank in range(QUANTILES)], -MAX_SIGMAS, MAX_SIGMAS)
