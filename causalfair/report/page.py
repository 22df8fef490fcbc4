"""A document as a page that needs no other file, for a screen of any size and for paper."""

import base64
import hashlib
import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from importlib.resources import files
from math import ceil
from typing import Any, Self

import numpy as np
import pandas as pd

from causalfair._utils.progress import progress
from causalfair.inputs.labels import spoken
from causalfair.report.document import Document, Section, Table, template

LIST_BYTES = 30_000_000
EXPLANATION_BYTES = 20_000_000
OTHER_ID_BYTES = 6_000_000

_SCRIPTS = ("page.js", "people.js")
_TABLE_ROWS = 500
_TABLE_COLUMNS = 7  # beside the labels; more do not fit across a sheet of paper
_LIST_ITEMS = 100
_ROWS_WITHOUT_SCRIPT = 25


def to_page(document: Document, individuals: bool) -> str:
    """Render a document as a whole page, with or without its personal parts."""
    shown = document.shown(individuals)
    fitted = replace(
        shown, sections=_fitted(shown.sections), first_screen=_fitted(shown.first_screen)
    )
    folder = files("causalfair.report") / "templates"
    script = "\n".join((folder / name).read_text(encoding="utf-8") for name in _SCRIPTS)
    script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    html: str = template("page.html").render(
        document=fitted, script=script, script_hash=script_hash
    )
    return html


def _fitted(parts: Iterable[Any]) -> list[Any]:
    """Cut long lists and tables short, and split wide tables into pieces that fit on paper."""
    fitted: list[Any] = []
    for part in parts:
        if isinstance(part, Section):
            fitted.append(Section(part.heading, _fitted(part.parts)))
        elif isinstance(part, list):
            fitted += [part[:_LIST_ITEMS], *_left_out(len(part), _LIST_ITEMS)]
        elif isinstance(part, Table):
            fitted += [part.head(_TABLE_ROWS), *_left_out(len(part), _TABLE_ROWS)]
        elif isinstance(part, pd.DataFrame) and (
            len(part) > _TABLE_ROWS or part.shape[1] > _TABLE_COLUMNS
        ):
            width = part.shape[1]
            pieces = np.array_split(np.arange(width), max(ceil(width / _TABLE_COLUMNS), 1))
            fitted += [part.iloc[:_TABLE_ROWS, piece] for piece in pieces]
            fitted += _left_out(len(part), _TABLE_ROWS)
        else:
            fitted.append(part)
    return fitted


def _left_out(size: int, limit: int) -> list[str]:
    text = f"These are the first {limit} of {size:,}. The analyst's JSON export has all."
    return [text] if size > limit else []


@dataclass(frozen=True)
class Column:
    """A column of the list of people."""

    heading: str
    values: pd.Series
    show: Callable[[float], str] | None = None  # for numbers; other values are levels
    choices: Sequence[str] = ()  # all levels, for a column that has a filter


@dataclass(frozen=True)
class People:
    """A part that only a page shows: a list of people that the browser searches and filters."""

    data: dict[str, Any]  # for the script
    explanations: list[str]  # of the first people, as HTML
    first_rows: list[Any]  # the parts to show where scripts are switched off
    not_flagged: str  # what to tell a reader who looks up anyone else

    @classmethod
    def within_limits(
        cls,
        columns: Sequence[Column],
        reasons: list[str],
        explained: tuple[int, Iterable[list[Any]]],
        others: pd.Index | None,
        n_audited: int,
        not_flagged: str,
    ) -> Self:
        """Pack as many people and explanations as fit in a page.

        Parameters
        ----------
        columns : list of Column
            The first holds the group.
        reasons : list of str
            Each person's main reasons, in words.
        explained : tuple
            How many people have an explanation, and the parts of each.
        others : Index or None
            The ids of all who are not in the list.
        """
        index = columns[0].values.index
        ids, encoded = _ids(index), [_encoded(column) for column in columns]
        by_row = [
            ids,
            reasons,
            *(c[key] for c in encoded for key in ("values", "texts") if key in c),
        ]
        sizes = np.cumsum([_size(row) for row in zip(*by_row, strict=True)])
        count = int(np.searchsorted(sizes, LIST_BYTES, side="right"))
        for values in by_row:
            del values[count:]
        other_ids = None if others is None else _ids(others)
        data = {
            "idHeading": "id" if index.name is None else str(index.name),
            "ids": ids,
            "reasons": reasons,
            "columns": encoded,
            "others": other_ids if _size(other_ids) <= OTHER_ID_BYTES else None,
            "flagged": len(index),
            "audited": n_audited,
        }
        table = pd.DataFrame(
            {
                c.heading: [*map(c.show or str, c.values.head(_ROWS_WITHOUT_SCRIPT))]
                for c in columns
            },
            pd.Index(_ids(index[:_ROWS_WITHOUT_SCRIPT]), name=data["idHeading"]),
        )
        explanations = _explanations(min(explained[0], count), explained[1])
        return cls(data, explanations, _fitted([table]), not_flagged)

    @property
    def n_listed(self) -> int:
        return len(self.data["ids"])


def _ids(index: pd.Index) -> list[str]:
    return [spoken(label) for label in index]


def _size(value: Any) -> int:
    """Count the bytes of a value as JSON in the page, where `<>&'` take six each."""
    text = json.dumps(value, separators=(",", ":"))
    return len(text) + 5 * sum(map(text.count, "<>&'"))


def _encoded(column: Column) -> dict[str, Any]:
    """Give the script a column: numbers with their texts, or codes with their levels."""
    if column.show is not None:
        numbers = column.values.astype(float).tolist()
        values = [value if np.isfinite(value) else None for value in numbers]
        return {"heading": column.heading, "values": values, "texts": [*map(column.show, numbers)]}
    levels = list(dict.fromkeys([*column.choices, *column.values]))
    codes = pd.Index(levels).get_indexer(column.values).tolist()
    filtered = bool(column.choices)
    return {"heading": column.heading, "values": codes, "levels": levels, "filter": filtered}


def _explanations(count: int, details: Iterable[list[Any]]) -> list[str]:
    """Render up to `count` explanations, for as long as they fit."""
    found, size, show = [], 0, template("parts.html").module.show
    with progress(count, "Explaining", "person") as bar:
        for _, parts in zip(range(count), details, strict=False):
            html = str(show(_fitted(parts)))
            if (size := size + len(html.encode())) > EXPLANATION_BYTES:
                break
            found.append(html)
            bar.update()
    return found
