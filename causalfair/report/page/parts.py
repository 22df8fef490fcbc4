"""The parts of a page, as its templates take them."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import compress
from math import ceil
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from causalfair.report.document import Section, cells, has_content, shortened

_TABLE_ROWS = 500
_TABLE_COLUMNS = 7  # beside the labels; more do not fit across a sheet of paper
_LIST_ITEMS = 100
_CELL_LETTERS = 2000
_SENTENCE_LETTERS = 5000
_FIGURE = re.compile(r"[-–\d.,%]+")
_cut = partial(shortened, mark="… (cut short)")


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
