"""Figures that travel inside a page."""

import base64
import io
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self
from xml.etree import ElementTree

import numpy as np

NARROW, WIDE = 3.8, 6.8  # inches; the first fits a phone without shrinking its letters
_PIXELS_PER_INCH = 96
_LEAST_AXES_INCHES = (1.5, 0.5)
# Matplotlib measures with this font any letter that its own lacks, and warns unless it is named.
_ANY_LETTER = "Last Resort High-Efficiency"
# Matplotlib's settings are global. Two threads would each restore what the other had set.
_SETTINGS_LOCK = threading.Lock()


@dataclass(frozen=True)
class Picture:
    source: str
    caption: str
    width: int  # in pixels

    @classmethod
    def draw(
        cls, plot: Callable[[Any], Any], caption: str, height: float = 3.6, width: float = NARROW
    ) -> Self:
        """Draw off screen. Text stays text, so the reader's fonts show any script."""
        from matplotlib import rc_context, style
        from matplotlib.figure import Figure

        settings: Any = {"svg.fonttype": "none", "svg.hashsalt": "causalfair"}
        settings |= {"font.family": ["sans-serif", _ANY_LETTER], "font.size": 10.5}
        with _SETTINGS_LOCK, style.context("default"), rc_context(settings):
            figure, output = Figure((width, height), layout="constrained"), io.BytesIO()
            plot(figure.add_subplot()).spines[["top", "right"]].set_visible(False)
            _make_room(figure)
            figure.savefig(output, format="svg", dpi=200, metadata={"Date": None})
        svg = output.getvalue().replace(f", '{_ANY_LETTER}'".encode(), b"")
        return cls(_source(svg), caption, round(figure.get_figwidth() * _PIXELS_PER_INCH))

    @classmethod
    def of_svg(cls, svg: str, caption: str) -> Self:
        return cls(_source(svg.encode()), caption, int(ElementTree.fromstring(svg).attrib["width"]))


def _source(svg: bytes) -> str:
    return f"data:image/svg+xml;base64,{base64.b64encode(svg).decode()}"


def _make_room(figure: Any) -> None:
    """Enlarge a figure whose labels would leave the axes no space, and so defeat the layout."""
    ax = figure.axes[0]
    if (legend := ax.get_legend()) and legend.get_bbox_to_anchor().bounds == ax.bbox.bounds:
        legend.set_in_layout(False)  # it lies within the axes, so shrinking them cannot help
    labels = (ax.get_tightbbox(for_layout_only=True).size - ax.bbox.size) / figure.dpi
    figure.set_size_inches(np.maximum(figure.get_size_inches(), labels + _LEAST_AXES_INCHES))
