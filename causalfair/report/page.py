"""A document as a page that needs no other file, and whose size has a limit."""

import base64
import hashlib
import io
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from importlib.resources import files
from typing import Any, Self

import numpy as np
import pandas as pd

from causalfair._utils.progress import progress
from causalfair.report.document import (
    Document,
    cells,
    for_template,
    has_content,
    shortened,
    template,
)

_PEOPLE_BYTES = 2_500_000
_TABLE_ROWS = 100
_LIST_ITEMS = 100
_CELL_LETTERS = 120
_SENTENCE_LETTERS = 2000
_LEAST_AXES_INCHES = (1.5, 0.5)
# Matplotlib measures with this font any letter that its own lacks, and warns unless it is named.
_ANY_LETTER = "Last Resort High-Efficiency"
_cut = partial(shortened, mark="… (cut short)")


@dataclass(frozen=True)
class Drawing:
    svg: str  # already escaped


@dataclass(frozen=True)
class Picture:
    source: str
    caption: str

    @classmethod
    def draw(cls, plot: Callable[[Any], Any], caption: str, height: float = 4.2) -> Self:
        """Off screen. Text stays text, so the reader's fonts show any script."""
        from matplotlib import rc_context, style
        from matplotlib.figure import Figure

        settings: Any = {"svg.fonttype": "none", "svg.hashsalt": "causalfair"}
        settings["font.family"] = ["sans-serif", _ANY_LETTER]
        with style.context("default"), rc_context(settings):
            figure, output = Figure((6.4, height), layout="constrained"), io.BytesIO()
            plot(figure.add_subplot()).spines[["top", "right"]].set_visible(False)
            _make_room(figure)
            figure.savefig(output, format="svg", dpi=130, metadata={"Date": None})
        svg = output.getvalue().replace(f", '{_ANY_LETTER}'".encode(), b"")
        return cls(f"data:image/svg+xml;base64,{base64.b64encode(svg).decode()}", caption)


def _make_room(figure: Any) -> None:
    """Enlarge a figure whose labels would leave the axes no space, and so defeat the layout."""
    ax = figure.axes[0]
    if (legend := ax.get_legend()) and legend.get_bbox_to_anchor().bounds == ax.bbox.bounds:
        legend.set_in_layout(False)  # it lies within the axes, so shrinking them cannot help
    labels = (ax.get_tightbbox(for_layout_only=True).size - ax.bbox.size) / figure.dpi
    figure.set_size_inches(np.maximum(figure.get_size_inches(), labels + _LEAST_AXES_INCHES))


@dataclass(frozen=True)
class People:
    """A table whose rows open."""

    header: list[str]
    numeric: list[bool]
    rows: list[str] = field(default_factory=list)

    @classmethod
    def within_limit(cls, frame: pd.DataFrame, details: Iterable[list[Any]]) -> Self:
        """As many of the first rows as fit."""
        header, rows, numeric = cells(frame)
        people, size = cls(header, numeric), 0
        with progress(len(frame), "Explaining", "person") as bar:
            records = frame.itertuples(index=False, name=None)
            for texts, values, parts in zip(rows, records, details, strict=True):
                row = template("person.html").render(
                    texts=[_cut(text, _CELL_LETTERS) for text in texts],
                    numeric=numeric,
                    values=values,
                    parts=_prepared(parts),
                )
                if (size := size + len(row.encode())) > _PEOPLE_BYTES:
                    break
                people.rows.append(row)
                bar.update()
        return people


def to_page(document: Document) -> str:
    script = (files("causalfair.report") / "templates" / "page.js").read_text(encoding="utf-8")
    page: str = template("page.html").render(
        document=replace(document, finding=_cut(document.finding, _SENTENCE_LETTERS)),
        sections=[(section.heading, _prepared(section.parts)) for section in document.filled()],
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    return page


def _prepared(parts: list[Any]) -> list[tuple[str, Any]]:
    prepared: list[tuple[str, Any]] = []
    for part in filter(has_content, parts):
        if isinstance(part, Drawing | Picture | People):
            prepared.append((type(part).__name__.lower(), part))
        elif isinstance(part, str):
            prepared.append(for_template(_cut(part, _SENTENCE_LETTERS)))
        elif isinstance(part, list):
            items = [_cut(item, _SENTENCE_LETTERS) for item in part[:_LIST_ITEMS]]
            prepared += [for_template(items), *_left_out(len(part), _LIST_ITEMS)]
        else:
            header, rows, numeric = cells(part.head(_TABLE_ROWS))
            header, *rows = ([_cut(text, _CELL_LETTERS) for text in row] for row in [header, *rows])
            prepared += [("table", (header, rows, numeric)), *_left_out(len(part), _TABLE_ROWS)]
    return prepared


def _left_out(size: int, limit: int) -> list[tuple[str, Any]]:
    return [for_template(f"These are the first {limit} of {size:,}.")] if size > limit else []
