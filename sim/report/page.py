"""report.html: one file that needs nothing else."""

from base64 import b64encode

from jinja2 import Environment, PackageLoader

from sim.report.view import View


def page_html(view: View, curves_png: bytes, config_yaml: str) -> str:
    environment = Environment(loader=PackageLoader("sim.report", "."), autoescape=True, trim_blocks=True)
    template = environment.get_template("page.html.jinja")
    return template.render(view=view, curves=b64encode(curves_png).decode(), config=config_yaml)
