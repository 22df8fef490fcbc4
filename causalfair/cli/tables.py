"""Reading the columns that a command needs from a user's file.

The file is split into rows of text, and the people are found among its title, headers, totals and
remarks. `cells` then reads the texts as values. Parquet has types of its own, and its own module.
"""

import csv
import re
import sys
import unicodedata
import zipfile
from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

import pandas as pd
from pandas.io.common import get_handle

from causalfair.cli import parquet
from causalfair.cli.cells import Conventions, interpret, read_numeral
from causalfair.inputs.errors import InputError, listing
from causalfair.inputs.labels import GAP_MARKS
from causalfair.inputs.notes import Note, warned
from causalfair.inputs.tables import require_columns

Row = tuple[int, list[str]]  # with its line number

MAX_LINES = 10_000_000
MAX_CHARACTERS = 1_000_000_000
MAX_LINE_LENGTH = 10_000_000
MAX_SHEET_CELLS = 50_000_000
MAX_PARQUET_ROWS = 50_000_000  # without Dask
_TITLE_LINES = 50
_TOTAL = re.compile(r"(?i)((grand |sub-?)?total[es]?|sum|summe|gesamt|average|合计|合計):?")
_STATISTICAL = {
    **dict.fromkeys((".sav", ".zsav"), pd.read_spss),
    ".dta": pd.read_stata,
    ".sas7bdat": partial(pd.read_sas, encoding="infer"),
    ".xpt": partial(pd.read_sas, encoding="latin-1"),
}


@dataclass(frozen=True)
class Wanted:
    """The columns that a command needs, as the user and the model write them."""

    names: Sequence[str]
    inputs: Sequence[str] = ()
    spell: Callable[[str], str] = str  # how the model's library rewrites a name
    counted: Sequence[str] = ()  # groups, decisions and outcomes, among which "NA" is no label
    mergeable: Sequence[str] = ()  # labels of the model's, which knows one spelling of each
    complete: Mapping[str, str] = field(default_factory=dict)  # what to do about a gap in these


@dataclass(frozen=True)
class Table:
    data: Any  # a pandas or Dask frame
    names: Mapping[str, str]  # the data's name for each one that was asked for
    notes: list[Note]
    texts: pd.DataFrame | None = None  # the cells as typed, where the file has no types


def read_table(
    options: Namespace, wanted: Wanted, label: str | None = None, lazy: bool = False
) -> Table:
    """Read the wanted columns of `options.data`, indexed by the column `label`."""
    path = options.data
    if not (path.is_file() or path.is_dir()):
        raise InputError(f"There is no file {str(path)!r}.")
    if path.suffix.lower() in (".xls", ".xlsb", ".ods"):
        raise InputError(f"Save {path.name!r} as xlsx or CSV: {path.suffix} files are not read.")
    values = [*wanted.names, *options.categorical, *wanted.inputs]
    needed = list(dict.fromkeys(values if label is None else [*values, label]))
    stored = path.is_dir() or parquet.is_parquet(path)
    if stored:
        dataset = parquet.open_dataset(path)
        _check_size(path, 0 if lazy else dataset.count_rows(), MAX_PARQUET_ROWS, "rows")
        header, separator = dataset.schema.names, ""
    elif lazy:
        raise InputError(f"Dask reads Parquet here, which {path.name!r} is not.")
    else:
        rows, separator = _read_rows(options, needed)
        rows = ((line, row) for line, row in rows if "".join(row).strip())
        header, notes = (options.names, []) if options.names else _read_header(rows, needed)
    _check_present(needed, header)
    names = _agree(wanted, needed, header)
    columns = {names[name]: column for name, column in _locate(names, header).items()}
    kept = {names[name]: columns[names[name]] for name in values}
    conventions = Conventions(
        options,
        separator,
        labelled={names[name] for name in options.categorical},
        exact={names[name] for name in options.categorical if name not in wanted.mergeable},
        counted={names[name] for name in wanted.counted},
        inputs={names[name] for name in wanted.inputs},
        missing=_marks(options.missing, columns, header),
    )
    if stored:
        index = None if label is None else columns[names[label]]
        data, notes = parquet.read_dataset(dataset, kept, conventions, index, lazy)
        if label is not None and not lazy:
            _check_unique(data.index)
        return Table(data, names, notes)

    cells, skipped = _read_people(rows, header, columns)
    if cells.empty:
        raise InputError(f"{path.name!r} has a header and no rows.")
    data, read = interpret(cells[list(kept)], conventions)
    for name, advice in wanted.complete.items():
        _check_filled(data[names[name]].isna(), cells[names[name]], advice)
    labels = pd.RangeIndex(len(data)) if label is None else pd.Index(cells[names[label]])
    if label is not None:
        _check_filled(labels == "", cells[names[label]], "Each row needs its own label.")
        _check_unique(labels)
    return Table(data.set_axis(labels), names, [*notes, *skipped, *read], cells.set_axis(labels))


def _marks(
    flags: list[str], columns: Mapping[str, str], header: Sequence[str]
) -> dict[str, list[str]]:
    """List each column's marks for a gap. A flag is `MARK` for all columns, or `COL=MARK`."""
    found: dict[str, list[str]] = {name: [] for name in columns}
    for flag in flags:
        owner, _, mark = flag.rpartition("=")
        if owner:
            _check_present([owner], header)
        for name, column in columns.items():
            if not owner or _locate([owner], header)[owner] == column:
                found[name].append((mark if owner else flag).strip())
    return found


def _check_filled(gaps: Any, cells: pd.Series, advice: str) -> None:
    if len(found := cells[gaps]):
        state = f"has the gap {found.iloc[0]!r}" if found.iloc[0] else "is empty"
        other = f" If it is a label, pass --categorical {cells.name!r}." if found.iloc[0] else ""
        raise InputError(
            f"Line {found.index[0]}: column {cells.name!r} {state} ({len(found):,} such rows in "
            f"all). {advice}{other}"
        )


def _check_unique(labels: pd.Index) -> None:
    if labels.has_duplicates:
        repeated = listing(labels[labels.duplicated()].unique(), 3)
        raise InputError(f"--id {labels.name!r} repeats {repeated}. Each row needs its own label.")


def _folded(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def _loosely(name: str) -> str:
    return re.sub("[_-]", " ", _folded(name))


_LIKENESSES = (str, partial(unicodedata.normalize, "NFC"), _folded, _loosely)


def fitting(names: Iterable[str], header: Sequence[str]) -> dict[str, list[str]]:
    """List for each name the header's names that come closest to it. There may be none."""
    found: dict[str, list[str]] = {name: [] for name in names}
    for likeness in _LIKENESSES:
        if all(found.values()):
            break
        by_form: dict[str, list[str]] = {}
        for column in dict.fromkeys(header):
            by_form.setdefault(likeness(column), []).append(column)
        found = {name: fits or by_form.get(likeness(name), []) for name, fits in found.items()}
    return found


def _absent(names: Iterable[str], header: Sequence[str]) -> list[str]:
    return [name for name, fits in fitting(names, header).items() if not fits]


def _check_present(names: Iterable[str], header: Sequence[str]) -> None:
    require_columns(pd.DataFrame(columns=header), _absent(names, header), "The name")


def _locate(names: Iterable[str], header: Sequence[str]) -> dict[str, str]:
    """Give the header's name for each of `names`, none of which is absent."""
    found = fitting(names, header)
    for name, fits in found.items():
        if len(fits) > 1:
            raise InputError(f"{name!r} could be any of the columns {listing(fits)}. Name one.")
    return {name: fits[0] for name, fits in found.items()}


def _agree(wanted: Wanted, names: list[str], header: Sequence[str]) -> dict[str, str]:
    """Choose one name for each of the columns `names`: the user's, if the model takes it."""
    located = _locate(names, header)
    chosen: dict[str, str] = {}
    check_distinct("The model", {name: located[name] for name in wanted.inputs})
    for name in names:
        chosen.setdefault(located[name], name)
    for name in wanted.inputs:
        column = located[name]
        own = [other for other in wanted.names if located[other] == column]
        chosen[column] = next((n for n in (*own, column) if wanted.spell(n) == name), name)
    return {name: chosen[column] for name, column in located.items()}


def check_distinct(owner: str, columns: dict[str, str]) -> None:
    """Refuse two of a model's or a graph's names that lead to one column."""
    first: dict[str, str] = {}
    for name, column in columns.items():
        if first.setdefault(column, name) != name:
            raise InputError(
                f"{owner} has both {first[column]!r} and {name!r}, and one column of the data "
                "fits both."
            )


def _read_rows(options: Namespace, names: list[str]) -> tuple[Iterator[Row], str]:
    """Give the file's rows, and their separator if it is text."""
    if (suffix := options.data.suffix.lower()) in (".xlsx", ".xlsm"):
        stored = _sheet(options, names)
    elif suffix in _STATISTICAL:
        try:
            table = _STATISTICAL[suffix](options.data)
        except ImportError:
            raise InputError("SPSS files need a package: `pip install pyreadstat`.") from None
        stored = chain([table.columns], table.astype(object).where(table.notna(), None).to_numpy())
    else:
        return _text_rows(options, names)
    typed = ([_as_text(cell, options.decimal or ".") for cell in row] for row in stored)
    return islice(enumerate(typed, start=1), options.skip_rows, None), ""


def _check_size(path: Path, size: int, limit: int, what: str) -> None:
    """Refuse a file that is past a limit."""
    if size > limit:
        raise InputError(
            f"{path.name!r} has over {limit:,} {what}, which is the limit. Audit a sample, or "
            "use Parquet with --dask."
        )


def _sheet(options: Namespace, names: list[str]) -> Iterator[Sequence[Any]]:
    """Stream the sheet that was named, or else the only one that has the columns `names`."""
    from openpyxl import load_workbook

    path = options.data
    with path.open("rb") as file:
        try:
            unpacked = sum(part.file_size for part in zipfile.ZipFile(file).infolist())
            _check_size(path, unpacked, MAX_CHARACTERS, "characters")
            book = load_workbook(file, read_only=True, data_only=True)
        except (zipfile.BadZipFile, KeyError):
            raise InputError(
                f"{path.name!r} is no xlsx workbook: it may be cut short, locked by a password, "
                "or of another format. Save it again as xlsx or CSV."
            ) from None
        tops = {}
        for sheet in book.worksheets:
            sheet.reset_dimensions()  # else one stray cell pads every row out to its column
            tops[sheet.title] = list(islice(sheet.values, _TITLE_LINES + options.skip_rows))
        words = {t: [str(c).strip() for c in chain(*top) if c] for t, top in tops.items()}
        filled = [title for title in tops if words[title]]
        fit = [title for title in filled if not _absent(names, words[title])] or filled
        chosen = fit[0] if options.sheet is None and len(fit) == 1 else options.sheet
        if chosen not in filled:
            raise InputError(f"Choose a sheet with --sheet. These hold data: {listing(filled)}.")
        width = max(i + 1 for row in tops[chosen] for i, c in enumerate(row) if c is not None)
        n_cells = 0
        for row in book[chosen].values:
            n_cells += max(len(row), width) if row else 1
            _check_size(path, n_cells, MAX_SHEET_CELLS, "cells in a sheet")
            yield [*row[:width], *[None] * (width - len(row))] if row else []


def _as_text(cell: object, decimal: str) -> str:
    """Write a stored cell so that it reads back the same, whichever decimal mark others use."""
    if isinstance(cell, float):
        return re.sub(r"(\.\d{3})$", r"\g<1>0", str(cell)).replace(".", decimal)
    return "" if cell is None else str(cell)


def _lines(options: Namespace) -> Iterator[str]:
    """Stream a text file's lines, once a quick pass has shown that it is within the limits."""
    path, settings = options.data, {"encoding": options.encoding, "compression": "infer"}
    try:
        with get_handle(path, "r", **settings) as file:
            n_lines = n_characters = 0
            while piece := file.handle.read(MAX_LINE_LENGTH):
                breaks = max(piece.count("\n"), piece.count("\r"))
                n_lines, n_characters = n_lines + breaks, n_characters + len(piece)
                _check_size(path, n_lines, MAX_LINES, "lines")
                _check_size(path, n_characters, MAX_CHARACTERS, "characters")
                unbroken = 0 if breaks else len(piece) + 1
                _check_size(path, unbroken, MAX_LINE_LENGTH, "characters in one line")
        with get_handle(path, "r", **settings) as file:
            # Exports that were joined have a byte-order mark before each header.
            yield from (line.removeprefix("\ufeff") for line in file.handle)
    except (UnicodeError, LookupError) as error:
        raise InputError(
            f"{path.name!r} cannot be read as {options.encoding} text ({error}). Name its "
            "encoding with --encoding: files from Windows are often cp1252 or utf-16."
        ) from None


def _text_rows(options: Namespace, names: list[str]) -> tuple[Iterator[Row], str]:
    """Split a text file at the separator under which a line near the top has most of `names`."""

    def fit(separator: str) -> tuple[int, ...]:
        rows = [[cell.strip() for cell in row] for row in _fields(top, separator)]
        if header := options.names:
            return (sum(len(row) - (row[-1:] == [""]) <= len(header) <= len(row) for row in rows),)
        return max(((-len(_absent(names, r)), separator != " ", len(r)) for r in rows), default=())

    lines = islice(_lines(options), options.skip_rows, None)
    top = list(islice(lines, _TITLE_LINES))
    separator = options.sep or max(",;\t| ", key=fit)
    return _numbered(_fields(chain(top, lines), separator, True), options.skip_rows), separator


def _fields(lines: Any, separator: str, strict: bool = False) -> Any:
    csv.field_size_limit(MAX_CHARACTERS)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _numbered(reader: Any, above: int) -> Iterator[Row]:
    start = above + 1
    try:
        for row in reader:
            yield start, row
            start = above + reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"Line {start} cannot be split into fields ({error}). Check its quotes, --sep and "
            "--skip-rows."
        ) from None


def _read_header(rows: Iterator[Row], names: list[str]) -> tuple[list[str], list[Note]]:
    """Take `rows` up to the first that holds all `names`. Those above it are a title."""
    above: list[Row] = []
    for line, row in islice(rows, _TITLE_LINES):
        if _absent(names, header := [name.strip() for name in row]):
            above.append((line, header))
            continue
        for other, cells in above:
            if sum(map(bool, cells)) >= sum(map(bool, header)) and any(map(read_numeral, cells)):
                raise InputError(
                    f"The header is on line {line}, below what looks like a person on line "
                    f"{other}. Move it to the top, or pass --skip-rows {line - 1}."
                )
        text = f"The header is on line {line}. What stands above it is skipped as a title."
        return header, [Note(text, "title")] if above else []
    if not above:
        raise InputError("The file is empty.")
    line, closest = min(above, key=lambda row: len(_absent(names, row[1])))
    if len(_absent(names, closest)) < len(names):
        _check_present(names, closest)
    raise InputError(
        f"Line {line} names none of the columns {listing(names, 5)}: it holds "
        f"{listing((name[:40] for name in closest), 12)}. If the file has no header, name its "
        "columns with --names a,b,c. Otherwise check --sep, --skip-rows and --encoding."
    )


def _read_people(
    rows: Iterator[Row], header: list[str], columns: Mapping[str, str]
) -> tuple[pd.DataFrame, list[Note]]:
    """Gather stripped texts, indexed by line. `columns` gives the header's name for each of ours.

    Totals and remarks are skipped where they end an export, unless a person has the same word.
    """
    layout = _Layout(header, list(columns.values()))
    kept: dict[int, list[str]] = {}
    doubtful: list[Row] = []  # totals or remarks, unless people follow them
    totals: dict[int, list[str]] = {}  # those that people do follow
    skipped = []
    for line, row in chain(rows, [(0, header)]):  # the last export ends like the others
        if not line or layout.is_header(row):
            for other, cells in doubtful:
                if _first_word(cells) in chain(*kept.values(), *totals.values()):
                    kept[other] = layout.cells(other, cells)
                else:
                    skipped.append(other)
            layout, doubtful = _Layout([name.strip() for name in row], layout.names), []
            skipped += [line] if line else []
        elif kept and len(doubtful) < _TITLE_LINES and layout.is_total_or_remark(row):
            doubtful.append((line, row))
        else:
            for other, cells in (*doubtful, (line, row)):
                kept[other] = layout.cells(other, cells)
            totals |= {n: cells for n, cells in doubtful if _TOTAL.fullmatch(_first_word(cells))}
            doubtful = []
    table = pd.DataFrame(list(kept.values()), list(kept), list(columns), dtype=object)
    if _starts_with_units(table):
        skipped, table = [table.index[0], *skipped], table.iloc[1:]
    notes = []
    if skipped:
        text = f"Lines skipped as headers, units, totals or remarks: {listing(skipped, 5)}."
        notes.append(Note(text, "skipped_lines", "caution"))
    if totals and all("" in row[: layout.width] for row in totals.values()):
        text = f"Lines that look like subtotals, but are read as people: {listing(totals, 5)}."
        notes.append(warned(f"{text} Remove any totals.", "totals"))
    return table, notes


def _first_word(row: list[str]) -> str:
    return next(filter(None, map(str.strip, row)))


def _starts_with_units(table: pd.DataFrame) -> bool:
    """Whether the first row has words above all numbers, and shares no label with a person."""
    if min(table.shape) < 2:
        return False
    first, rest = table.iloc[0], table.iloc[1:]
    above_numbers = [first[name] for name in table if read_numeral(rest[name].iloc[0])]
    if not above_numbers or not all(above_numbers) or re.search(r"\d", "".join(above_numbers)):
        return False
    return all(text in GAP_MARKS or text not in rest[name].array for name, text in first.items())


class _Layout:
    """Where the columns `names` are, under one header. A second export may order them otherwise."""

    def __init__(self, header: list[str], names: list[str]) -> None:
        self.header, self.names = header, names
        places = [
            [i for i, name in enumerate(header) if name == column]
            for column in _locate(names, header).values()
        ]
        self.positions = [first for first, *_ in places]
        self.twins = [(first, other) for first, *others in places for other in others]
        self.width = max((i + 1 for i, name in enumerate(header) if name), default=0)
        # Numbered columns are left out, since a row of data may hold the same numbers.
        words = [name for name in header if name and not read_numeral(name)]
        self.words = {form for name in words for form in (name.casefold(), _folded(name))}

    def is_header(self, row: list[str]) -> bool:
        if not any(row[i].strip().casefold() in self.words for i in self.positions if i < len(row)):
            return False
        return not _absent(self.names, [cell.strip() for cell in row])

    def is_total_or_remark(self, row: list[str]) -> bool:
        """Recognise a row named Total, or one text alone, which a spreadsheet may have padded."""
        alone = len(row) - row.count("") == 1 and (self.width > 2 or len(row) < self.width)
        word = _first_word(row)
        return bool(_TOTAL.fullmatch(word)) or (alone and not read_numeral(word))

    def cells(self, line: int, row: list[str]) -> list[str]:
        """Pick a person's cells. Equal texts share their memory."""
        if len(row) < self.width or "".join(row[len(self.header) :]).strip():
            raise InputError(
                f"Line {line} has {len(row)} fields, for {len(self.header)} columns. Quote values "
                "that hold the separator, or check --sep, --skip-rows and --names."
            )
        for first, other in self.twins:
            if row[first].strip().removesuffix(".0") != row[other].strip().removesuffix(".0"):
                raise InputError(
                    f"The header names {self.header[first]!r} twice, and on line {line} the two "
                    "differ. Rename or remove one."
                )
        return [sys.intern(row[i].rstrip("\0").strip()) for i in self.positions]
