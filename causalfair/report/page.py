"""A document as a page that needs no other file, for a screen of any size and for paper."""

import base64
import hashlib
import io
import json
import re
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.resources import files
from itertools import compress
from math import ceil
from typing import Any, NamedTuple, Self
from xml.etree import ElementTree

import numpy as np
import pandas as pd

from causalfair._utils.progress import progress
from causalfair.inputs.labels import spoken
from causalfair.report.document import Section, cells, has_content, shortened, template

_SCRIPTS = ("page.js", "people.js")

_TABLE_ROWS = 500
_TABLE_COLUMNS = 7  # beside the labels; more do not fit across a sheet of paper
_LIST_ITEMS = 100
_CELL_LETTERS = 2000
_SENTENCE_LETTERS = 5000
_FIGURE = re.compile(r"[-–\d.,%]+")
_cut = partial(shortened, mark="… (cut short)")

NARROW, WIDE = 3.8, 6.8  # inches; the first fits a phone without shrinking its letters
_PIXELS_PER_INCH = 96
_LEAST_AXES_INCHES = (1.5, 0.5)
# Matplotlib measures with this font any letter that its own lacks, and warns unless it is named.
_ANY_LETTER = "Last Resort High-Efficiency"
# Matplotlib's settings are global. Two threads would each restore what the other had set.
_SETTINGS_LOCK = threading.Lock()

LIST_BYTES = 20_000_000
EXPLANATION_BYTES = 20_000_000
OTHER_ID_BYTES = 6_000_000
_WITHOUT_SCRIPT = 25


@dataclass(frozen=True)
class Linked:
    """A sentence that ends in a link to the section with that heading."""

    text: str
    heading: str


class Table(NamedTuple):
    header: list[str]
    rows: list[list[str]]
    numeric: list[bool]
    n_labels: int


def prepared(parts: Iterable[Any]) -> list[tuple[str, Any]]:
    """Each with its kind. Beside those of a `Section`, a mapping is a list of terms."""
    found: list[tuple[str, Any]] = []
    for part in filter(has_content, parts):
        if isinstance(part, str):
            found.append(("paragraph", _cut(part, _SENTENCE_LETTERS)))
        elif isinstance(part, list):
            items = prepared(part[:_LIST_ITEMS])
            found += [("list", items), *_left_out(len(part), _LIST_ITEMS)]
        elif isinstance(part, Mapping):
            found.append(("terms", {k: _cut(v, _SENTENCE_LETTERS) for k, v in part.items()}))
        elif isinstance(part, pd.DataFrame):
            found += [("table", table) for table in _tables(part.head(_TABLE_ROWS))]
            found += _left_out(len(part), _TABLE_ROWS)
        elif isinstance(part, Section):
            if inner := prepared(part.parts):
                found.append(("section", Section(part.heading, inner)))
        else:
            found.append((type(part).__name__.lower(), part))
    return found


def _tables(frame: pd.DataFrame) -> list[Table]:
    """A wide table in several pieces, each with the labels of the rows."""
    header, rows, numeric = cells(frame)
    header, *rows = ([_cut(text, _CELL_LETTERS) for text in row] for row in [header, *rows])
    depth, width, tables = frame.index.nlevels, frame.shape[1], []
    header[:depth] = [name or "name" for name in header[:depth]]
    for i in range(depth, len(header)):
        numeric[i] |= all(_FIGURE.fullmatch(row[i]) for row in rows)
    for piece in np.array_split(np.arange(width), max(ceil(width / _TABLE_COLUMNS), 1)):
        kept = [True] * depth + [i in piece for i in range(width)]
        own_header, *own_rows = (list(compress(row, kept)) for row in [header, *rows])
        tables.append(Table(own_header, own_rows, list(compress(numeric, kept)), depth))
    return tables


def _left_out(size: int, limit: int) -> list[tuple[str, Any]]:
    text = f"These are the first {limit} of {size:,}. The analyst's JSON export has all."
    return [("paragraph", text)] if size > limit else []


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


@dataclass(frozen=True)
class Column:
    heading: str
    values: pd.Series
    show: Callable[[float], str] | None = None  # for numbers; other values are levels
    choices: Sequence[str] = ()  # all levels, for a column that has a filter


@dataclass(frozen=True)
class People:
    data: dict[str, Any]  # for the script
    explanations: list[str]  # of the first people, as HTML
    first_rows: list[tuple[str, Any]]

    @classmethod
    def within_limits(
        cls,
        columns: Sequence[Column],
        explained: tuple[int, Iterable[list[Any]]],
        others: pd.Index | None,
        n_audited: int,
    ) -> Self:
        """The first column holds the group. `others` are the ids of all who are not in the list."""
        index = columns[0].values.index
        ids, encoded = _ids(index), [_encoded(column) for column in columns]
        by_row = [ids, *(c[key] for c in encoded for key in ("values", "texts") if key in c)]
        sizes = np.cumsum([_size(row) for row in zip(*by_row, strict=True)])
        count = int(np.searchsorted(sizes, LIST_BYTES, side="right"))
        for values in by_row:
            del values[count:]
        other_ids = None if others is None else _ids(others)
        data = {
            "idHeading": "id" if index.name is None else str(index.name),
            "ids": ids,
            "columns": encoded,
            "others": other_ids if _size(other_ids) <= OTHER_ID_BYTES else None,
            "flagged": len(index),
            "audited": n_audited,
        }
        first = {c.heading: c.values.head(_WITHOUT_SCRIPT).map(c.show or str) for c in columns}
        table = pd.DataFrame({heading: list(texts) for heading, texts in first.items()})
        table.index = pd.Index(_ids(index[:_WITHOUT_SCRIPT]), name=data["idHeading"])
        return cls(data, _explanations(min(explained[0], count), explained[1]), prepared([table]))

    @property
    def n_listed(self) -> int:
        return len(self.data["ids"])


def _ids(index: pd.Index) -> list[str]:
    return [spoken(label) for label in index]


def _size(value: Any) -> int:
    """In the page, where each of four letters takes six bytes."""
    text = json.dumps(value, separators=(",", ":"))
    return len(text) + 5 * sum(map(text.count, "<>&'"))


def _encoded(column: Column) -> dict[str, Any]:
    if column.show is not None:
        numbers = column.values.astype(float).tolist()
        values = [value if np.isfinite(value) else None for value in numbers]
        return {"heading": column.heading, "values": values, "texts": [*map(column.show, numbers)]}
    levels = list(dict.fromkeys([*column.choices, *column.values]))
    codes = pd.Index(levels).get_indexer(column.values).tolist()
    filtered = bool(column.choices)
    return {"heading": column.heading, "values": codes, "levels": levels, "filter": filtered}


def _explanations(count: int, details: Iterable[list[Any]]) -> list[str]:
    found, size, show = [], 0, template("page_parts.html").module.show
    with progress(count, "Explaining", "person") as bar:
        for _, parts in zip(range(count), details, strict=False):
            html = str(show(prepared(parts)))
            if (size := size + len(html.encode())) > EXPLANATION_BYTES:
                break
            found.append(html)
            bar.update()
    return found


@dataclass(frozen=True)
class Page:
    title: str
    facts: dict[str, str]
    findings: list[Section]  # these and `doubts` make the first screen
    doubts: Section
    first_step: Linked
    sections: list[Section]

    def to_html(self) -> str:
        folder = files("causalfair.report") / "templates"
        script = "\n".join((folder / name).read_text(encoding="utf-8") for name in _SCRIPTS)
        sections = [section for _, section in prepared(self.sections)]
        html: str = template("page.html").render(
            title=self.title,
            facts=self.facts,
            findings=prepared(self.findings),
            doubts=prepared([self.doubts]),
            first_step=prepared([self.first_step]),
            sections=sections,
            script=script,
            script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        )
        return html
