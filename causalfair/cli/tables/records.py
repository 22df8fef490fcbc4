"""Which of a file's rows are people, and which are headers, titles or totals."""

import re
from collections.abc import Collection, Mapping, Sequence
from itertools import islice

import pandas as pd

from causalfair.cli.tables.header import absent, folded, locate
from causalfair.cli.tables.numerals import read_numeral
from causalfair.cli.tables.rows import Rows
from causalfair.inputs.errors import InputError, listing
from causalfair.inputs.notes import Note, warned
from causalfair.inputs.tables import require_columns

_TITLE_LINES = 50
_TOTAL = re.compile(r"(?i)\s*((grand |sub-?)?total[es]?|sum|summe|gesamt|average|合计|合計):?\s*")


def read_header(rows: Rows, names: list[str], file: str) -> list[str]:
    """Takes the first of `rows`, which must hold all `names`."""
    first = next(rows, None)
    if first is None:
        raise InputError(f"{file!r} is empty.")
    header = [name.strip() for name in first[1]]
    if not (lacking := absent(names, header)):
        return header
    for line, row in islice(rows, _TITLE_LINES):
        words = re.split(r"[,;\t|]", row[0]) if len(row) == 1 else row
        if not absent(names, [word.strip(' "') for word in words]):
            raise InputError(
                f"The header is on line {line}, below a title. Pass --skip-rows {line - 1}."
            )
    if len(lacking) == len(names):
        raise InputError(
            f"Line {first[0]} names none of the columns {listing(names, 5)}: it holds "
            f"{listing((name[:40] for name in header), 12)}. If the file has no header, name its "
            "columns with --names a,b,c. Otherwise check --sep, --skip-rows and --encoding."
        )
    check_present(names, header)
    return header


def check_present(names: list[str], header: Sequence[str]) -> None:
    require_columns(pd.DataFrame(columns=header), absent(names, header), "The name")


def read_records(
    rows: Rows, header: list[str], columns: Mapping[str, str], file: str, named: bool
) -> tuple[pd.DataFrame, list[Note]]:
    """Stripped texts, indexed by line. `columns` gives the header's name for each of ours."""
    layout = _Layout(header, columns, named)
    kept: dict[int, list[str]] = {}
    repeats, ends, totals, last = [], set(), {}, []
    for line, row in rows:
        if layout.is_header(row):
            layout = _Layout([name.strip() for name in row], columns, named=False)
            repeats.append(line)
            ends.add(next(reversed(kept), None))
            continue
        kept[line], last = layout.cells(line, row), row
        if _TOTAL.fullmatch(row[0] or next(filter(None, row))):
            totals[line] = row
    notes = []
    if repeats:
        notes.append(
            Note(
                f"A repeated header is skipped on {_lines(repeats)}.", "repeated_header", "caution"
            )
        )
    if kept and next(reversed(kept)) not in totals:
        _refuse_footnote(kept, last)
    if totals and set(totals) <= {*ends, next(reversed(kept))}:  # each ends an export
        kept = {line: cells for line, cells in kept.items() if line not in totals}
        notes.append(Note(f"Totals are skipped on {_lines(totals)}.", "totals", "caution"))
    elif totals and all("" in row[: layout.width] for row in totals.values()):
        text = f"What is on {_lines(totals)} looks like subtotals, but is read as people."
        notes.append(warned(f"{text} Remove any totals.", "totals"))
    if not kept:
        raise InputError(f"{file!r} has a header and no rows.")
    return pd.DataFrame(list(kept.values()), list(kept), list(columns), dtype=object), notes


def _lines(numbers: Collection[int]) -> str:
    return f"line{'s' * (len(numbers) > 1)} {listing(numbers, 5)}"


class _Layout:
    """Where the columns are, under one header. A second export may order them otherwise."""

    def __init__(self, header: list[str], columns: Mapping[str, str], named: bool) -> None:
        self.header, self.named, self.names = header, named, list(columns.values())
        places = [
            [i for i, name in enumerate(header) if name == column]
            for column in locate(self.names, header).values()
        ]
        self.positions = [first for first, *_ in places]
        self.twins = [(first, other) for first, *others in places for other in others]
        self.width = max((i + 1 for i, name in enumerate(header) if name), default=0)
        # Numbered columns are left out, since a row of data may hold the same numbers.
        words = [name for name in header if name and not read_numeral(name)]
        self.words = {form for name in words for form in (name.casefold(), folded(name))}

    def is_header(self, row: list[str]) -> bool:
        if not any(row[i].strip().casefold() in self.words for i in self.positions if i < len(row)):
            return False
        return not absent(self.names, [cell.strip() for cell in row])

    def cells(self, line: int, row: list[str]) -> list[str]:
        if len(row) < self.width or "".join(row[len(self.header) :]).strip():
            source = "--names" if self.named else "the header"
            raise InputError(
                f"Line {line} has {len(row)} fields, and {source} has {len(self.header)}. Quote "
                "values that hold the separator, remove notes below the table, or check --sep and "
                "--skip-rows."
            )
        for first, other in self.twins:
            if not _equal(row[first].strip(), row[other].strip()):
                raise InputError(
                    f"The header names {self.header[first]!r} twice, and on line {line} the two "
                    "differ. Rename or remove one."
                )
        return [row[i].strip() for i in self.positions]


def _equal(one: str, other: str) -> bool:
    return one == other or f"{one}.0" == other or one == f"{other}.0"


def _refuse_footnote(kept: dict[int, list[str]], last: list[str]) -> None:
    """A spreadsheet pads a remark below the table, which would pass for a person with gaps."""
    filled = [cell.strip() for cell in last if cell.strip()]
    if len(last) < 3 or len(filled) > 1 or read_numeral(filled[0]):
        return
    if sum(filled[0] in cells for cells in kept.values()) == 1:
        raise InputError(
            f"Line {next(reversed(kept))} holds only {filled[0][:60]!r}. Remove notes below the "
            "table."
        )
