"""A list of people that the browser filters, as far as it fits in a page."""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from causalfair._utils.progress import progress
from causalfair.inputs.labels import spoken
from causalfair.report.document import template
from causalfair.report.page.parts import prepared

LIST_BYTES = 20_000_000
EXPLANATION_BYTES = 20_000_000
OTHER_ID_BYTES = 6_000_000
_WITHOUT_SCRIPT = 25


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
