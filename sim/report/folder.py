"""The result folder. Nothing that is in it already is ever replaced."""

import json
from datetime import datetime
from importlib.metadata import version
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl
import yaml

from sim.errors import InputError
from sim.report import wording
from sim.studies.run import RunResult
from sim.studies.sweep import SweepResult

FORMAT = 1
RESULT_FILES = (
    *("config.yaml", "summary.json", "requests.parquet", "sweep.csv", "replications.csv", "breakdown.csv"),
    *("assumptions.txt", "curves.png", "report.html", "multirun.yaml"),
)


def new_folder() -> Path:
    stamp = f"{datetime.now():%Y-%m-%d_%H-%M-%S}"
    for attempt in count():
        folder = Path("results", f"{stamp}_{attempt}" if attempt else stamp)
        try:
            folder.mkdir(parents=True)
            break
        except OSError as error:
            if not folder.exists():
                raise InputError(f"Cannot make {folder}: {error.strerror}. Set out to another folder.") from None
    return folder


def check_free(out: Path) -> None:
    if (nearest := next(path for path in (out, *out.parents) if path.exists())).is_file():
        raise InputError(f"Setting out: {nearest} is a file. Name a new folder.")
    if taken := [name for name in RESULT_FILES if (out / name).exists()]:
        raise InputError(f"Setting out: {out} holds other results ({taken[0]}). Name a new folder.")


def save(result: RunResult | SweepResult, out: Path) -> None:
    """Write all files aside and then move them in, so that a failure leaves no half of a result."""
    try:
        out.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".unfinished-", dir=out) as staging:
            _write(result, Path(staging))
            check_free(out)
            for file in Path(staging).iterdir():
                file.rename(out / file.name)
    except OSError as error:
        raise InputError(f"Cannot write to {out}: {error.strerror or error}. Set out to another folder.") from None
    result.out = out


def _write(result: RunResult | SweepResult, folder: Path) -> None:
    config = yaml.safe_dump(result.config | {"out": None}, sort_keys=False, allow_unicode=True)
    config = f"# prefixsim {version('prefixsim')}, result format {FORMAT}\n{config}"
    (folder / "config.yaml").write_text(config, "utf-8")
    (folder / "assumptions.txt").write_text("".join(f"{note}\n" for note in wording.notes(result)), "utf-8")
    _write_csv(result.replications, folder / "replications.csv")
    if not result.breakdown.is_empty():
        _write_csv(result.breakdown, folder / "breakdown.csv")
    if isinstance(result, RunResult):
        result.requests.write_parquet(folder / "requests.parquet")
        (folder / "summary.json").write_text(json.dumps(result.summary, indent=2) + "\n")
    else:
        _write_csv(result.table, folder / "sweep.csv")
    if result.config.get("report", True):
        from sim.report.figures import curves_png  # Matplotlib takes half a second to import.
        from sim.report.page import page_html

        curves = curves_png(result)
        (folder / "curves.png").write_bytes(curves)
        (folder / "report.html").write_text(page_html(result, curves, config), "utf-8")


def _write_csv(table: pl.DataFrame, path: Path) -> None:
    """A leading apostrophe keeps a spreadsheet from running text as a formula."""
    table.with_columns(pl.col(pl.String).str.replace(r"^([=+\-@\t\r])", "'$1")).write_csv(path)
