"""One description of a result, rendered as text or as HTML."""

import textwrap
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence, Sized
from dataclasses import dataclass
from functools import cache, cached_property, partial
from inspect import getmembers_static
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from causalfair.inputs.errors import InputError
from causalfair.report.export import JSON_FORMAT, Exported, to_json, write_whole
from causalfair.report.numbers import cell as cell
from causalfair.report.numbers import p_text
from causalfair.report.numbers import people as people
from causalfair.storage.formats import Stored

_WIDTH = 100
_TEXT_CELL = 70
_P_VALUES = ("p_value", "p_adjusted")
_fill = partial(textwrap.fill, width=_WIDTH, break_on_hyphens=False)


@dataclass(frozen=True)
class Personal:
    """Marks a part that shows one person's id or values, such as a row, or a dot for each person.

    A copy for publishing leaves the part out, and has `instead` in its place if that is given.
    """

    part: Any
    instead: Any = None


@dataclass(frozen=True)
class Section:
    """Parts are paragraphs (str), bullet lists (list of str), tables, or `Personal` ones."""

    heading: str
    parts: list[Any]


@dataclass(frozen=True)
class Document:
    """What a result shows.

    Attributes
    ----------
    figure : function of an Axes, optional
        What to draw when the result is included in a page.
    publishable : bool
        Declares that whatever is personal in it is marked `Personal`. Any other document is
        refused by a page for publishing, so that forgetting to declare reveals nobody.
    """

    title: str
    finding: str | Personal
    sections: Sequence[Section | Personal]
    figure: Callable[[Any], Any] | Personal | None = None
    publishable: bool = False

    def to_text(self, individuals: bool = True) -> str:
        lines = [self.title, "=" * len(self.title), _as_text(shown(self.finding, individuals))]
        for section in shown(self.sections, individuals):
            lines += ["", section.heading, "-" * len(section.heading)]
            lines.append("\n\n".join(map(_as_text, section.parts)))
        return "\n".join(lines)

    def to_html(self) -> str:
        sections = [(s.heading, list(map(for_template, s.parts))) for s in shown(self.sections)]
        html: str = template("document.html").render(
            title=self.title, finding=shown(self.finding), sections=sections
        )
        return html


def shown(part: Any, individuals: bool = True) -> Any:
    """Resolve each `Personal` within a part, and drop whatever is then empty."""
    if isinstance(part, Personal):
        return shown(part.part if individuals else part.instead, individuals)
    if isinstance(part, Section):
        parts = shown(part.parts, individuals)
        return Section(part.heading, parts) if parts else None
    if isinstance(part, list):
        items = (shown(item, individuals) for item in part)
        return [item for item in items if item is not None and has_content(item)]
    return part


def has_content(part: Any) -> bool:
    return not isinstance(part, Sized) or len(part) > 0


class Result(Stored, Exported, ABC):
    """Shows itself in a terminal and in Jupyter."""

    @abstractmethod
    def _document(self) -> Document: ...

    @property
    def finding(self) -> str:
        """The result in plain words."""
        finding: str = shown(self._document().finding)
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
        return self._document().to_text()

    def _repr_html_(self) -> str:
        return self._document().to_html()


def written(text: str, path: str | PathLike[str] | None) -> str:
    if path is not None:
        write_whole({Path(path).expanduser(): text})
    return text


def cells(frame: pd.DataFrame) -> tuple[list[str], list[list[str]], list[bool]]:
    """The header, the rows, and which columns hold numbers. Labels are shown as they are."""
    depth = frame.index.nlevels
    shown = [p_text if name in _P_VALUES else cell for name in frame.columns]
    index = [labels if depth > 1 else (labels,) for labels in frame.index]
    header = ["" if name is None else str(name) for name in frame.index.names]
    header += [cell(name) if isinstance(name, tuple) else str(name) for name in frame.columns]
    rows = [
        [cell(label) if isinstance(label, tuple) else str(label) for label in labels]
        + [show(value) for show, value in zip(shown, values, strict=True)]
        for labels, values in zip(index, frame.astype(object).to_numpy(), strict=True)
    ]
    numeric = [dtype.kind in "iuf" for dtype in frame.dtypes]
    return header, rows, [False] * depth + numeric


def _as_text(part: Any) -> str:
    if isinstance(part, str):
        return _fill(part)
    if isinstance(part, list):
        return "\n".join(_fill(item, initial_indent="- ", subsequent_indent="  ") for item in part)
    header, rows, numeric = cells(part)
    table = [
        [shortened(printable(text), _TEXT_CELL, "...") for text in row] for row in [header, *rows]
    ]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return "\n".join(
        "  ".join(
            text.rjust(width) if right else text.ljust(width)
            for text, width, right in zip(row, widths, numeric, strict=True)
        ).rstrip()
        for row in table
    )


def printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else " " for letter in text)


def shortened(text: str, limit: int, mark: str) -> str:
    return text if len(text) <= limit else text[: limit - len(mark)] + mark


def for_template(part: Any) -> tuple[str, Any]:
    if isinstance(part, pd.DataFrame):
        return "table", cells(part)
    return ("paragraph" if isinstance(part, str) else "list"), part


@cache
def template(name: str) -> Any:
    import jinja2

    loader = jinja2.PackageLoader("causalfair.report")
    environment = jinja2.Environment(
        loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.filters["anchor"] = lambda heading: "-".join(heading.lower().split())
    return environment.get_template(name)
