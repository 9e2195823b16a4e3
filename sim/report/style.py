"""What all figures share."""

from collections.abc import Callable
from io import BytesIO
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Okabe and Ito's palette, with markers and dashes, so that lines differ in print and for colour-blind readers.
COLOURS = "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"
MARKERS = "osD^vPX*"
STYLE = {
    "text.parse_math": False,  # Users' names may hold dollar signs.
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.alpha": 0.3,
    "legend.frameon": False,
}
PERCENT = "{x:.0%}"


def png(draw: "Callable[[Figure], None]") -> bytes:
    import matplotlib  # It takes half a second to import.
    from matplotlib.figure import Figure

    with matplotlib.rc_context(STYLE):  # type: ignore[arg-type]
        figure, image = Figure((11, 3.8), layout="constrained"), BytesIO()
        draw(figure)
        figure.savefig(image, format="png", dpi=130)
    return image.getvalue()
