"""The summary and the progress bar."""

from collections.abc import Iterator
from contextlib import contextmanager

from rich import box
from rich.console import Console
from rich.progress import MofNCompleteColumn
from rich.progress import Progress as Bar
from rich.table import Column, Table

from sim.report import wording
from sim.studies.run import Progress, RunResult
from sim.studies.sweep import SweepResult

MAX_ROWS = 40


def show(result: RunResult | SweepResult) -> None:
    # Without markup, brackets in users' names stay text.
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 200
    console.print(wording.headline(result))
    for headings, rows in wording.tables(result):
        columns = [Column(heading, justify="right", overflow="fold") for heading in headings or ["", ""]]
        columns[0].justify = "left"
        table = Table(*columns, show_header=bool(headings), box=box.SIMPLE_HEAD)
        for row in rows[:MAX_ROWS]:
            table.add_row(*row)
        console.print(table)
        if len(rows) > MAX_ROWS:
            console.print(f"{len(rows) - MAX_ROWS:,} more rows are in the result folder.")
    for note in wording.notes(result):
        console.print(f"- {note}", style="dim", soft_wrap=True)
    if result.out is not None:
        console.print(f"\nResults: {result.out}", soft_wrap=True)
        if (page := result.out / "report.html").exists():
            console.print(f"Curves:  {page}", soft_wrap=True)


@contextmanager
def progress_bar() -> Iterator[Progress]:
    console = Console(stderr=True)
    columns = *Bar.get_default_columns(), MofNCompleteColumn()
    with Bar(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("Simulating", total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total if total > 1 else None)
