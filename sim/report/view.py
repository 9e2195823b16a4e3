"""What any result looks like, so that the terminal, the folder and the page need not know the commands."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from sim.compose import Config

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Table:
    headings: list[str]
    rows: list[list[str]]
    text_columns: int = 1
    """That many columns on the left hold words, and the others figures."""


@dataclass(frozen=True)
class View:
    command: str
    headline: str
    tables: list[Table]
    notes: list[str]
    config: Config
    files: dict[str, pl.DataFrame | dict[str, Any] | Callable[[Path], None] | None]
    """By name, whose suffix gives the format: .parquet, .csv, .json or .yaml. A function writes its own."""
    draw: "Callable[[Figure], None]"
