"""Seeded random numbers, and the distributions that settings can name."""

from dataclasses import dataclass
from typing import Generic, TypeVar
from zlib import crc32

import msgspec
import numpy as np
from numpy.random import Generator

from sim.schema import MAX_SECONDS, MAX_TOKENS, Amount, Duration, Section, convert
from sim.workload.tree import Floats, Ints

Unit = TypeVar("Unit", bound=float)


@dataclass(frozen=True)
class Streams:
    """A generator for each purpose, so that changing one setting leaves the draws of all the others alone."""

    key: tuple[int, ...]

    def branch(self, name: str) -> "Streams":
        return Streams((*self.key, crc32(name.encode())))

    def generator(self, name: str) -> Generator:
        return np.random.default_rng(self.branch(name).key)


class LogNormal(Section, Generic[Unit], frozen=True):
    median: Unit
    sigma: Amount = 0
    max: Unit | None = None

    def draw(self, rng: Generator, count: int) -> Floats:
        values = float(self.median) * np.exp(np.minimum(self.sigma * rng.standard_normal(count), 50))
        return np.minimum(values, MAX_SECONDS if self.max is None else self.max)


def _read_shape(value: object, schema: type[LogNormal[Unit]]) -> LogNormal[Unit]:
    try:
        return convert(value if isinstance(value, dict) else {"median": value}, schema)
    except msgspec.ValidationError as error:
        raise ValueError(
            f"{str(error).replace(' - at `$.', ' for `')}; give a value or {{median, sigma, max}}"
        ) from None


class Size:
    """A whole number: fixed, or log-normal."""

    def __init__(self, value: object) -> None:
        self.shape = _read_shape(value, LogNormal[Amount])

    def draw(self, rng: Generator, count: int, least: int = 1) -> Ints:
        return np.clip(np.rint(self.shape.draw(rng, count)), least, MAX_TOKENS).astype(np.int64)


class Wait:
    """A duration: fixed, or log-normal."""

    def __init__(self, value: object) -> None:
        self.shape = _read_shape(value, LogNormal[Duration])

    def draw(self, rng: Generator, count: int) -> Floats:
        return self.shape.draw(rng, count)
