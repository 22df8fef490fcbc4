"""A text file or a workbook as rows of typed cells."""

import bz2
import csv
import gzip
import lzma
import re
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any
from zipfile import BadZipFile

import pandas as pd

from causalfair.cli.tables.header import absent
from causalfair.inputs.errors import InputError, listing

Rows = Iterator[tuple[int, list[str]]]  # with their line numbers

_OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_SEPARATORS = ",;\t|"
_SAMPLE_ROWS = 20
_LONGEST_CELL = 2**31 - 1


def sheet_rows(options: Namespace, names: list[str]) -> Rows:
    """Of the sheet that was named, or else of the only one that has the columns `names`."""
    try:
        sheets = pd.read_excel(
            options.data, None, engine="openpyxl", header=None, dtype=object, keep_default_na=False
        )
    except (BadZipFile, KeyError):
        raise InputError(
            f"{options.data.name!r} is no xlsx workbook: it may be cut short, locked by a "
            "password, or of another format. Save it again as xlsx or CSV."
        ) from None
    filled = [title for title, sheet in sheets.items() if not sheet.empty]
    tops = {title: sheets[title].head(_SAMPLE_ROWS).to_numpy().ravel() for title in filled}
    fit = [t for t in filled if not absent(names, [str(c).strip() for c in tops[t]])] or filled
    chosen = fit[0] if options.sheet is None and len(fit) == 1 else options.sheet
    if chosen not in filled:
        raise InputError(f"Choose a sheet with --sheet. Those that hold data: {listing(filled)}.")
    rows = (
        [_typed(cell, options.decimal or ".") for cell in row]
        for row in sheets[chosen].fillna("#N/A").to_numpy().tolist()  # a formula's error
    )
    return islice(enumerate(rows, start=1), options.skip_rows, None)


def _typed(cell: object, mark: str) -> str:
    """A stored number must read back the same, whichever mark the typed ones use."""
    if not isinstance(cell, float):
        return str(cell)
    return re.sub(r"(\.\d{3})$", r"\g<1>0", str(cell)).replace(".", mark)


def text_rows(options: Namespace, names: list[str]) -> tuple[Rows, str]:
    """The rows, and the separator: the one under which the header has most of `names`."""
    opener = _OPENERS.get(options.data.suffix.lower(), open)
    try:
        with opener(options.data, "rt", encoding=options.encoding, newline="") as file:
            lines = [line.removeprefix("\ufeff") for line in islice(file, options.skip_rows, None)]
    except (UnicodeError, LookupError) as error:
        raise InputError(
            f"{options.data.name!r} cannot be read as {options.encoding} text ({error}). Name its "
            "encoding with --encoding: files from Windows are often cp1252 or utf-16."
        ) from None
    separator, above = options.sep, options.skip_rows
    if lines and (declared := re.fullmatch(r'"?sep=([^"\r\n])"?\s*', lines[0])):  # Excel's
        separator, lines, above = separator or declared[1], lines[1:], above + 1
    if separator is None:
        separator = max(_SEPARATORS + " ", key=lambda s: _fit(lines, s, names, options.names))
    return _split(lines, separator, above), separator


def _fit(lines: list[str], separator: str, names: list[str], header: list[str] | None) -> Any:
    rows = []
    with suppress(InputError):
        filled = (row for _, row in _split(lines, separator, 0) if "".join(row).strip())
        for row in islice(filled, _SAMPLE_ROWS):
            rows.append([cell.strip() for cell in row])
    if not rows:
        return ()
    if header is not None:
        return (sum(len(row) - (not row[-1]) <= len(header) <= len(row) for row in rows),)
    even = len(rows[0]) > 1 and all(len(row) == len(rows[0]) for row in rows)
    if separator == " " and not even:  # a title has spaces too
        return ()
    return -len(absent(names, rows[0])), even, separator != " ", len(rows[0])


def _split(lines: list[str], separator: str, above: int) -> Rows:
    csv.field_size_limit(_LONGEST_CELL)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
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
