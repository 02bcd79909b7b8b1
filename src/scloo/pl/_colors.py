"""Colors of methods and stability. For accessibility, methods also have markers and clusters have text labels."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import cycle

import matplotlib as mpl
import numpy as np
from matplotlib.colors import ListedColormap

from scloo._utils.types import Floats

# The colorblind-safe Okabe-Ito palette, with gray instead of yellow, which has low contrast on white.
BLUE = "#0072B2"
VERMILION = "#D55E00"
# Ordered to differ from the start of Scanpy's palette, because methods and clusters appear in the same figure.
_METHOD_COLORS = ("#000000", "#CC79A7", "#56B4E9", "#E69F00", "#009E73", BLUE, VERMILION, "#999999")
# Nine markers and eight colors yield 72 distinct combinations.
_METHOD_MARKERS = "os^DvpXPd"
_LUMA_WEIGHTS = (0.299, 0.587, 0.114)  # ITU-R BT.601


def get_method_styles(methods: Iterable[str]) -> dict[str, dict[str, str]]:
    """Return a color and a marker for each distinct method."""
    styles = zip(dict.fromkeys(methods), cycle(_METHOD_COLORS), cycle(_METHOD_MARKERS))
    return {method: {"color": color, "marker": marker} for method, color, marker in styles}


def make_stability_colormap() -> ListedColormap:
    """Return viridis without its yellow end, where most stability values lie and contrast on white is low."""
    return ListedColormap(mpl.colormaps["viridis"](np.linspace(0, 0.88, 256))).with_extremes(bad="0.8")  # type: ignore[return-value]


def get_text_color(background: Floats) -> str:
    """Return black or white, whichever contrasts more with the RGB(A) color `background`."""
    return "black" if np.dot(background[:3], _LUMA_WEIGHTS) > 0.5 else "white"
