"""Plots, drawn without pyplot so that they need no display and leave the user's figures alone."""

import io
from collections.abc import Mapping
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure

_DPI = 120
# Dollar signs in users' names must not start a formula.
STYLE: Any = {
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "pdf.fonttype": 42,  # Conferences refuse the default, Type 3.
}


def image_rows_png(rows: Mapping[str, np.ndarray], title: str) -> bytes:
    """Strips of images, all of one shape, each with its label on the left."""
    strips = list(rows.values())
    height, width = strips[0].shape[:2]
    with mpl.rc_context(STYLE):
        figure = Figure(figsize=(width / _DPI, len(strips) * height / _DPI))
        axes = figure.add_axes((0, 0, 1, 1), title=title, xticks=[], frame_on=False)
        axes.imshow(np.vstack(strips))
        axes.set_yticks(height * (np.arange(len(strips)) + 0.5), list(rows), fontsize=8)
        axes.tick_params(length=0)
        return figure_bytes(figure)


def figure_bytes(figure: Figure, kind: str = "png") -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format=kind, dpi=_DPI, bbox_inches="tight")
    return buffer.getvalue()
