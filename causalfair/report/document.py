"""One description of a result, as a tree of parts, and its rendering as text and as HTML.

A part is one of these:

- a `str`, for a paragraph, or a `Linked` one;
- a `list` of paragraphs, for bullets;
- a `dict`, for terms and their meanings;
- a DataFrame, a `Table`, a `Figure`, `Bars` or a `Section`;
- any of these within `Personal` or `Deferred`.

Parts that are empty or None are left out. `page.py` renders the same tree as a whole page.
"""

import re
import textwrap
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence, Sized
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from inspect import getmembers_static
from math import isnan, nan
from os import PathLike
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from causalfair.inputs.errors import InputError
from causalfair.inputs.labels import spoken
from causalfair.inputs.notes import Note, of_kind
from causalfair.report.export import JSON_FORMAT, Exported, to_json, written
from causalfair.report.numbers import cell as cell
from causalfair.report.numbers import p_text
from causalfair.report.numbers import people as people
from causalfair.report.plots import Picture
from causalfair.storage.formats import Stored

_TEXT_WIDTH = 100
_TEXT_CELL = 70
_HTML_CELL = 2000
_HTML_SENTENCE = 5000
_WIDEST_INTERVAL = 1.6  # times the largest estimate
_P_VALUES = ("p_value", "p_adjusted")
_WRITTEN_NUMBER = re.compile(r"[-–\d.,%]+")
_fill = partial(textwrap.fill, width=_TEXT_WIDTH, break_on_hyphens=False)


@dataclass(frozen=True)
class Section:
    """Some parts under a heading."""

    heading: str
    parts: Sequence[Any]


@dataclass(frozen=True)
class Linked:
    """A paragraph that ends in a link to the section with that heading."""

    text: str
    heading: str


@dataclass(frozen=True)
class Figure:
    """A picture and its caption. Text leaves it out.

    Attributes
    ----------
    drawing : function or str
        A function that draws on an Axes and returns it, or else finished SVG.
    height, width : float
        In inches. The default width fits a phone without shrinking the letters.
    """

    drawing: Callable[[Any], Any] | str
    caption: str
    height: float = 3.6
    width: float = 3.8


@dataclass(frozen=True)
class Table:
    """A table whose cells are already text. The first `n_labels` cells of a row name it."""

    header: list[str]
    rows: list[list[str]]
    of_numbers: list[bool]  # by column: it holds numbers, even where they are written as words
    n_labels: int = 1

    @classmethod
    def of(cls, frame: pd.DataFrame) -> Self:
        """Write out a frame's cells. Labels are shown as they are."""
        depth = frame.index.nlevels
        formats = [p_text if name in _P_VALUES else cell for name in frame.columns]
        header = ["" if name is None else spoken(name) for name in frame.index.names]
        rows = [
            [spoken(each) for each in (labels if depth > 1 else [labels])]
            + [write(value) for write, value in zip(formats, values, strict=True)]
            for labels, values in zip(frame.index, frame.astype(object).to_numpy(), strict=True)
        ]
        of_numbers = [False] * depth + [dtype.kind in "iuf" for dtype in frame.dtypes]
        return cls([*header, *map(spoken, frame.columns)], rows, of_numbers, depth)

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def numeric(self) -> list[bool]:
        """By column, whether it is aligned to the right."""
        return [
            i >= self.n_labels
            and (known or all(_WRITTEN_NUMBER.fullmatch(row[i]) for row in self.rows))
            for i, known in enumerate(self.of_numbers)
        ]

    def head(self, count: int) -> Self:
        """Keep the first rows."""
        return replace(self, rows=self.rows[:count])

    def map(self, change: Callable[[str], str]) -> Self:
        """Change every cell, also those of the header."""
        header, *rows = (list(map(change, row)) for row in (self.header, *self.rows))
        return replace(self, header=header, rows=rows)


class Bar(NamedTuple):
    """A row of `Bars`. Its texts say all that its drawing does; NaN is not drawn."""

    label: str
    text: str
    detail: str
    value: float
    low: float
    high: float
    floor: float = nan
    remark: str = ""  # under the label

    @property
    def is_clear(self) -> bool:
        """Whether the interval leaves out zero."""
        return self.low * self.high > 0


@dataclass(frozen=True)
class Bars:
    """A chart of estimates with intervals. It is plain HTML, so it fits any screen and theme."""

    bars: Sequence[Bar]
    caption: str

    def placed(self) -> list[tuple[Bar, dict[str, tuple[float, float]]]]:
        """Give each bar's marks their start and width, in percent of the chart.

        A very wide interval runs off the chart, so that it does not squeeze the other bars.
        """
        ends = pd.Series([0, *(x for bar in self.bars for x in (bar.low, bar.high, bar.value))])
        reach = _WIDEST_INTERVAL * pd.Series([bar.value for bar in self.bars]).abs().max()
        if any(bar.is_clear for bar in self.bars) and reach > 0:
            ends = ends.clip(-reach, reach)
        least, most = ends.min(), ends.max()

        def span(*values: float) -> tuple[float, float]:
            start, end = (np.clip(sorted(values), least, most) - least) / (most - least or 1)
            return round(100 * start, 1), round(100 * (end - start), 1)

        placed = []
        for bar in self.bars:
            marks = {"zero": (0, 0), "estimate": (0, bar.value), "interval": (bar.low, bar.high)}
            marks["floor"] = bar.floor, bar.floor
            placed.append((bar, {k: span(*x) for k, x in marks.items() if not isnan(sum(x))}))
        return placed


@dataclass(frozen=True)
class Personal:
    """Marks a part that shows one person's id or values, such as a row, or a dot for each person.

    A copy for publishing leaves the part out, and has `instead` in its place if that is given.
    """

    part: Any
    instead: Any = None


def without_singles(table: pd.DataFrame) -> Personal:
    """Mark as personal the rows of a table whose column ``n`` counts one person."""
    return Personal(table, instead=table[table["n"] != 1])


@dataclass(frozen=True)
class Deferred:
    """A part that is costly to make, and so is made only if it is shown."""

    make: Callable[[], Any]


@dataclass(frozen=True)
class Document:
    """What a result shows.

    Attributes
    ----------
    figure : function of an Axes, optional
        What to draw when the result is included in a page.
    publishable : bool
        Declares that whatever is personal in it is marked `Personal`. Any other document is
        refused for publishing, so that forgetting to declare reveals nobody.
    facts : dict
        What stands under the title, such as the model and the date.
    first_screen : list of Section
        What follows the finding, two abreast on a wide screen. A notebook then folds the other
        sections away.
    """

    title: str
    finding: str | Linked | Personal
    sections: Sequence[Section | Personal]
    figure: Callable[[Any], Any] | Personal | None = None
    publishable: bool = False
    facts: Mapping[str, str] = field(default_factory=dict)
    first_screen: Sequence[Section] = ()

    def shown(self, individuals: bool = True) -> "Document":
        """Make the copy to render: with all that is personal, or with none of it."""
        if not (individuals or self.publishable):
            raise InputError(
                "With `individuals=False`, a result cannot be included that is about one person, "
                "or has figures for a group of one."
            )
        return Document(
            self.title,
            resolved(self.finding, individuals),
            resolved(list(self.sections), individuals),
            resolved(self.figure, individuals),
            self.publishable,
            self.facts,
            resolved(list(self.first_screen), individuals),
        )

    def to_text(self, individuals: bool = True) -> str:
        """Render for a terminal."""
        shown = self.shown(individuals)
        opening = _as_text(resolved([shown.facts, shown.finding], individuals))
        sections = _as_text([*shown.first_screen, *shown.sections])
        return f"{self.title}\n{'=' * len(self.title)}\n{opening}\n\n{sections}".rstrip()

    def to_html(self) -> str:
        """Render for a notebook."""
        html: str = template("notebook.html").render(document=self.shown())
        return html


def resolved(part: Any, individuals: bool) -> Any:
    """Replace each `Personal` and `Deferred` within a part, and drop whatever is then empty."""
    if isinstance(part, Personal):
        return resolved(part.part if individuals else part.instead, individuals)
    if isinstance(part, Deferred):
        return resolved(part.make(), individuals)
    if isinstance(part, Note) and not individuals:
        return part.published()
    if isinstance(part, Section):
        parts = resolved(list(part.parts), individuals)
        return Section(part.heading, parts) if parts else None
    if isinstance(part, list):
        items = list(filter(_has_content, (resolved(item, individuals) for item in part)))
        # Notes of one kind can become the same sentence.
        return list(dict.fromkeys(items)) if all(isinstance(i, Note) for i in items) else items
    return part


def _has_content(part: Any) -> bool:
    return len(part) > 0 if isinstance(part, Sized) else part is not None


class Result(Stored, Exported, ABC):
    """Shows itself in a terminal and in Jupyter."""

    @abstractmethod
    def _document(self) -> Document:
        """Describe the result, for every way of showing it."""

    @property
    def finding(self) -> str:
        """The result in plain words."""
        finding: str = resolved(self._displayed().finding, individuals=True)
        return finding

    def to_json(self, path: str | PathLike[str] | None = None) -> str:
        """Every public attribute, and the summary, as strict JSON; undefined figures are null.

        Parameters
        ----------
        path : path, optional
            Where to write the text too.
        """
        heading = {"format": JSON_FORMAT, "result": type(self).__name__}
        return written(to_json(heading | self._content()), path)

    def _content(self) -> dict[str, Any]:
        computed = getmembers_static(
            type(self), lambda m: isinstance(m, property | cached_property)
        )
        content = {}
        for name in ("finding", *vars(self), *dict(computed)):
            if not name.startswith("_"):
                try:
                    content[name] = getattr(self, name)
                except InputError:  # it says that this result has no such figure
                    content[name] = None
        return content | ({"summary": self.summary()} if hasattr(self, "summary") else {})

    def __repr__(self) -> str:
        return self._displayed().to_text()

    def _repr_html_(self) -> str:
        return self._displayed().to_html()

    def _displayed(self) -> Document:
        """Describe the result, and open with the graph that it assumes if others are possible."""
        document = self._document()
        if not (premises := of_kind(getattr(self, "notes", ()), "one_graph")):
            return document

        def premised(text: Any) -> Any:
            if isinstance(text, Personal):
                return Personal(premised(text.part), premised(text.instead))
            return text and f"{premises[0]} {text}"

        return replace(document, finding=premised(document.finding))


def printable(text: str) -> str:
    """Replace control characters, which a terminal would obey, with spaces."""
    return "".join(letter if letter.isprintable() else " " for letter in text)


def _shortened(text: str, limit: int, mark: str = "… (cut short)") -> str:
    return text if len(text) <= limit else text[: limit - len(mark)] + mark


def _as_text(parts: Sequence[Any]) -> str:
    """Render parts for a terminal, with a blank line between them."""
    blocks = []
    for part in parts:
        if isinstance(part, Section):
            blocks.append(f"{part.heading}\n{'-' * len(part.heading)}\n{_as_text(part.parts)}")
        elif isinstance(part, str | Linked):
            blocks.append(_fill(_sentence(part)))
        elif isinstance(part, list):
            bullet = partial(_fill, initial_indent="- ", subsequent_indent="  ")
            blocks.append("\n".join(bullet(_sentence(item)) for item in part))
        elif isinstance(part, Mapping):
            blocks.append("\n".join(_fill(f"{term}: {meaning}") for term, meaning in part.items()))
        elif isinstance(part, pd.DataFrame):
            blocks.append(_table_as_text(Table.of(part)))
        elif isinstance(part, Table):
            blocks.append(_table_as_text(part))
        elif isinstance(part, Bars):
            blocks.append(_as_text([[f"{bar.label}: {bar.text}" for bar in part.bars]]))
    return "\n\n".join(blocks)


def _sentence(part: str | Linked) -> str:
    return f"{part.text} See “{part.heading}”." if isinstance(part, Linked) else part


def _table_as_text(table: Table) -> str:
    """Align a table in columns, with numbers to the right."""
    table = table.map(lambda text: _shortened(printable(text), _TEXT_CELL, "..."))
    lines = [table.header, *table.rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join(
        "  ".join(
            text.rjust(width) if right else text.ljust(width)
            for text, width, right in zip(line, widths, table.numeric, strict=True)
        ).rstrip()
        for line in lines
    )


def _for_template(part: Any) -> tuple[str, Any]:
    """Name the branch of `parts.html` that renders a part, and give it what that branch reads."""
    if isinstance(part, str):
        return "paragraph", _shortened(part, _HTML_SENTENCE)
    if isinstance(part, Mapping):
        return "terms", {term: _shortened(text, _HTML_SENTENCE) for term, text in part.items()}
    if isinstance(part, pd.DataFrame):
        part = Table.of(part)
    if isinstance(part, Table):
        return "table", part.map(partial(_shortened, limit=_HTML_CELL))
    if isinstance(part, Figure):
        if isinstance(part.drawing, str):
            return "picture", Picture.of_svg(part.drawing, part.caption)
        try:
            return "picture", Picture.draw(part.drawing, part.caption, part.height, part.width)
        except InputError:  # the plot says that it has nothing to draw
            return "nothing", None
    return type(part).__name__.lower(), part


@cache
def template(name: str) -> Any:
    """Load one of the HTML templates, which escape all that they are given."""
    import jinja2

    loader = jinja2.PackageLoader("causalfair.report")
    environment = jinja2.Environment(
        loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.filters["anchor"] = lambda heading: "-".join(heading.lower().split())
    environment.filters["for_template"] = _for_template
    return environment.get_template(name)
