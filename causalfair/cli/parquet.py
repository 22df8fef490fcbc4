"""Reading a Parquet file or a folder of them, in memory or as a Dask frame."""

import re
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
from pandas.api.types import infer_dtype

from causalfair.cli.cells import Conventions, gap_note
from causalfair.inputs.errors import InputError
from causalfair.inputs.notes import Note
from causalfair.inputs.quantities import as_labels
from causalfair.inputs.tables import holds_numbers

SUFFIXES = (".parquet", ".pq", ".parq")
_PART_ROWS = 500_000

# Of one part: its dtypes as an empty frame, how often each label occurs, and its gaps by column.
Survey = tuple[pd.DataFrame, dict[str, dict[Hashable, int]], pd.Series]


def open_dataset(path: Path) -> Any:
    """Open a file or a folder as an Arrow dataset. Subfolders such as `year=2024` give a column."""
    path = path.resolve()
    files = list(map(str, _files(path) if path.is_dir() else [path]))
    if not files:
        raise InputError(f"The folder {path.name!r} holds no Parquet files.")
    layout = {"partitioning": "hive", "partition_base_dir": str(path)} if path.is_dir() else {}
    try:
        found = ds.dataset(files, format="parquet", **layout)
        # Left to itself, Arrow holds every file to the first one's types.
        schemas = [found.schema, *(part.physical_schema for part in found.get_fragments())]
        schema = pa.unify_schemas(schemas, promote_options="permissive")
        return ds.dataset(files, schema, format="parquet", **layout)
    except pa.ArrowException as error:
        raise InputError(f"{path.name!r} cannot be read as Parquet: {error}") from None


def _files(folder: Path) -> list[Path]:
    """List the Parquet files by their numbers, without the marks and logs that writers leave."""
    if (folder / "_delta_log").is_dir():
        raise InputError(
            f"{folder.name!r} is a Delta table, whose files include rows that were replaced or "
            "deleted. Export it as plain Parquet."
        )
    files = [
        file
        for file in folder.rglob("*")
        if file.is_file()
        and is_parquet(file)
        and not any(part[0] in "._" and "=" not in part for part in file.relative_to(folder).parts)
    ]
    return sorted(files, key=lambda file: re.sub(r"\d+", lambda n: n[0].zfill(20), str(file)))


def is_parquet(file: Path) -> bool:
    """Recognise Parquet, also under a name such as `loans.parquet.gzip`, or `000000_0`."""
    if file.suffix.lower() in SUFFIXES:
        return True
    with file.open("rb") as opened:
        return opened.read(5) == b"PAR1\x15"  # the last byte opens the first page


def read_dataset(
    dataset: Any,
    columns: Mapping[str, str],
    conventions: Conventions,
    label: str | None,
    lazy: bool,
) -> tuple[Any, list[Note]]:
    """Read `columns`, which gives the stored name for each of ours, indexed by `label`."""
    if not dataset.count_rows():
        raise InputError("The Parquet data has no rows.")
    schema = dataset.schema
    described = [] if lazy else (schema.pandas_metadata or {}).get("index_columns", [])
    index = [name for name in (*described, label) if isinstance(name, str)]
    names = list(dict.fromkeys([*columns.values(), *index]))

    def read(source: Any, start: int = 0) -> pd.DataFrame:
        table = source.to_table(columns=names, **({"schema": schema} if lazy else {}))
        stored = table.to_pandas(ignore_metadata=True)
        rows = pd.DataFrame({n: _with_gaps(n, stored[c], conventions) for n, c in columns.items()})
        if label is not None:
            return rows.set_axis(pd.Index(stored[label]))
        own = rows.index + start if lazy else table.select(index).to_pandas().index
        return rows.set_axis(own) if own.is_unique and len(own) == len(rows) else rows

    if not lazy:
        rows = read(dataset)
        finish, notes = _plan([_survey(rows, conventions)], conventions)
        return finish(rows), notes

    import dask
    from dask import dataframe

    parts = [part for file in dataset.get_fragments() for part in _parts(file)]
    starts = [0, *accumulate(part.count_rows() for part in parts[:-1])]
    surveys = dask.compute(*map(dask.delayed(lambda p: _survey(read(p), conventions)), parts))
    finish, notes = _plan(surveys, conventions)
    meta = finish(surveys[0][0])
    return dataframe.from_map(lambda p, at: finish(read(p, at)), parts, starts, meta=meta), notes


def _parts(file: Any) -> list[Any]:
    """Split a file into runs of whole row groups."""
    runs: dict[int, list[int]] = {}
    groups = [group for group in file.row_groups if group.num_rows]
    for group, end in zip(groups, accumulate(group.num_rows for group in groups), strict=True):
        runs.setdefault((end - 1) // _PART_ROWS, []).append(group.id)
    return [file.subset(row_group_ids=run) for run in runs.values()]


def _with_gaps(name: str, values: pd.Series, conventions: Conventions) -> pd.Series:
    if infer_dtype(values) == "string":
        values = values.str.strip()
    if holds_numbers(values):
        codes = pd.to_numeric(pd.Series(conventions.missing[name]), errors="coerce").dropna()
        gaps = values.isin(codes.astype(values.dtype if values.dtype.kind == "f" else float))
    elif conventions.missing[name] or name in conventions.counted:
        texts = {str(label): label for label in values.dropna().unique()}
        gaps = values.isin([texts[text] for text in conventions.gaps_among(name, texts)])
    else:
        return values
    return values.mask(gaps) if gaps.any() else values


def _survey(rows: pd.DataFrame, conventions: Conventions) -> Survey:
    labels = {
        name: values.value_counts(sort=False).to_dict()
        for name, values in rows.items()
        if name in conventions.labelled or infer_dtype(values) in ("string", "categorical")
    }
    return rows.iloc[:0], labels, rows.isna().sum()


def _plan(surveys: Sequence[Survey], conventions: Conventions) -> tuple[Any, list[Note]]:
    """Settle spellings and dtypes from all parts, and give the function that applies them."""
    empties, labels, gaps = zip(*surveys, strict=True)
    spellings, dtypes, notes = {}, dict(pd.concat(empties).dtypes), []  # a gap makes floats
    for name, held in empties[0].dtypes.items():
        counts: Counter[Any] = Counter()
        for part in labels:
            counts.update(part.get(name, {}))
        spellings[name], merged = conventions.merged(name, pd.Series(+counts, dtype=int))
        levels = [label for label in counts if label not in spellings[name]]
        if isinstance(held, pd.CategoricalDtype):
            dtypes[name] = pd.CategoricalDtype(levels, held.ordered)
        elif name in conventions.labelled:
            whole = all(isinstance(x, float) and x.is_integer() for x in levels)
            dtypes[name] = pd.CategoricalDtype(sorted(map(int, levels) if whole else levels))
        notes += merged
        if n_gaps := int(sum(part[name] for part in gaps)):
            notes.append(gap_note(name, n_gaps))

    def finish(rows: pd.DataFrame) -> pd.DataFrame:
        rows = rows.copy(deep=False)
        for name, dtype in dtypes.items():
            if spellings[name] or isinstance(dtype, pd.CategoricalDtype):
                rows[name] = rows[name].astype(object).replace(spellings[name])
            values = rows[name].astype(dtype)
            rows[name] = as_labels(values) if name in conventions.labelled else values
        return rows

    return finish, notes
