"""Reading the columns that a command needs from a user's file."""

from argparse import Namespace
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from causalfair.cli.tables import parquet
from causalfair.cli.tables.cells import Conventions, interpret
from causalfair.cli.tables.header import Wanted, agree, locate
from causalfair.cli.tables.records import check_present, read_header, read_records
from causalfair.cli.tables.rows import sheet_rows, text_rows
from causalfair.inputs.errors import InputError, listing
from causalfair.inputs.notes import Note
from causalfair.inputs.tables import is_partitioned


@dataclass(frozen=True)
class Table:
    data: Any  # a pandas or Dask frame
    names: Mapping[str, str]  # the data's name for each one that was asked for
    notes: list[Note]


def read_table(
    options: Namespace,
    wanted: Wanted,
    complete: Mapping[str, str] | None = None,
    label: str | None = None,
    lazy: bool = False,
) -> Table:
    """The wanted columns, indexed by `label`. `complete` says why a column may have no gap."""
    path: Path = options.data
    if not (path.is_file() or path.is_dir()):
        raise InputError(f"There is no file {str(path)!r}.")
    if path.suffix.lower() in (".xls", ".ods"):
        raise InputError(f"Save {path.name!r} as xlsx or CSV: {path.suffix} files are not read.")
    request = _Request(options, wanted, label)
    if path.is_dir() or parquet.is_parquet(path):
        return _stored(request, lazy)
    if lazy:
        raise InputError(f"Dask reads Parquet here, which {path.name!r} is not.")
    return _typed(request, complete or {})


def distinct(data: Any, name: str) -> list[Any]:
    values = data[name].dropna().drop_duplicates()
    return list((values.compute() if is_partitioned(values) else values).tolist())


class _Request:
    """What the flags ask of a file, once `fit` has been given its header."""

    def __init__(self, options: Namespace, wanted: Wanted, label: str | None) -> None:
        self.options, self.label = options, label
        names = [*wanted.names, *options.categorical]
        self.values = Wanted(names, wanted.inputs, wanted.spell)
        self.wanted = Wanted(names + [label] * (label is not None), wanted.inputs, wanted.spell)

    def fit(self, header: Sequence[str], separator: str = "") -> None:
        options, self.names = self.options, agree(self.wanted, header)
        located = locate(self.names, header)
        self.columns = {self.names[name]: column for name, column in located.items()}
        self.kept = list(dict.fromkeys(self.names[name] for name in self.values.all))
        self.index = None if self.label is None else self.names[self.label]
        self.conventions = Conventions(
            options.decimal,
            separator,
            [self.names[name] for name in options.categorical],
            options.ignore_case,
            _marks(options.missing, self.columns, header),
            options.percent,
            {self.names[name] for name in self.wanted.inputs},
        )


def _marks(
    flags: list[str], columns: Mapping[str, str], header: Sequence[str]
) -> dict[str, list[str]]:
    """Each column's marks for a gap. A flag is `MARK` for all columns, or `COL=MARK` for one."""
    found: dict[str, list[str]] = {name: [] for name in columns}
    for flag in flags:
        owner, _, mark = flag.rpartition("=")
        if owner:
            check_present([owner], header)
        for name, column in columns.items():
            if not owner or locate([owner], header)[owner] == column:
                found[name].append((mark if owner else flag).strip())
    return found


def _stored(request: _Request, lazy: bool) -> Table:
    dataset = parquet.open_dataset(request.options.data)
    check_present(request.wanted.all, dataset.schema.names)
    request.fit(dataset.schema.names)
    values = {name: request.columns[name] for name in request.kept}
    label = None if request.index is None else request.columns[request.index]
    data, notes = parquet.read_dataset(dataset, values, request.conventions, label, lazy)
    if label is not None and not lazy:
        _check_labels(data.index)
    return Table(data, request.names, notes)


def _typed(request: _Request, complete: Mapping[str, str]) -> Table:
    options, needed = request.options, request.wanted.all
    workbook = options.data.suffix.lower() in (".xlsx", ".xlsm")
    rows, separator = (sheet_rows(options, needed), "") if workbook else text_rows(options, needed)
    filled = ((line, row) for line, row in rows if "".join(row).strip())
    header = options.names or read_header(filled, needed, options.data.name)
    check_present(needed, header)
    request.fit(header, separator)
    cells, notes = read_records(
        filled, header, request.columns, options.data.name, bool(options.names)
    )
    data, read = interpret(cells[request.kept], request.conventions)
    for name, advice in complete.items():
        _check_filled(data[request.names[name]].isna(), cells[request.names[name]], advice)
    if request.index is None:
        return Table(data.reset_index(drop=True), request.names, notes + read)
    labels = cells[request.index]
    _check_filled(labels == "", labels, "Each row needs its own label.")
    _check_labels(pd.Index(labels))
    return Table(data.set_axis(pd.Index(labels)), request.names, notes + read)


def _check_filled(gaps: pd.Series, cells: pd.Series, advice: str) -> None:
    if len(found := cells[gaps]):
        state = f"has the gap {found.iloc[0]!r}" if found.iloc[0] else "is empty"
        raise InputError(
            f"Line {found.index[0]}: column {cells.name!r} {state} ({len(found):,} such rows in "
            f"all). {advice}"
        )


def _check_labels(labels: pd.Index) -> None:
    if labels.has_duplicates:
        repeated = listing(labels[labels.duplicated()].unique(), 3)
        raise InputError(f"--id {labels.name!r} repeats {repeated}. Each row needs its own label.")
