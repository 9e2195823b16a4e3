"""report.html: one file that needs nothing else."""

from base64 import b64encode

from jinja2 import Environment, PackageLoader

from sim.report import wording
from sim.studies.run import RunResult
from sim.studies.sweep import SweepResult


def page_html(result: RunResult | SweepResult, curves_png: bytes, config_yaml: str) -> str:
    environment = Environment(loader=PackageLoader("sim.report", "."), autoescape=True, trim_blocks=True)
    return environment.get_template("page.html.jinja").render(
        command="run" if isinstance(result, RunResult) else "sweep",
        headline=wording.headline(result),
        curves=b64encode(curves_png).decode(),
        tables=wording.tables(result),
        notes=wording.notes(result),
        config=config_yaml,
    )
