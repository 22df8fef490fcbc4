"""A Parquet file or a folder of them, in memory or as a Dask frame."""

import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds

from causalfair.cli.tables.cells import Conventions, gap_note, marked, usual_spellings
from causalfair.inputs.errors import InputError
from causalfair.inputs.notes import Note
from causalfair.inputs.tables import holds_numbers

SUFFIXES = (".parquet", ".pq", ".parq")
_PART_ROWS = 500_000


def open_dataset(path: Path) -> Any:
    """Subfolders such as `year=2024` give a column."""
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
    """In the order of their numbers, without the marks and logs that writers leave beside them."""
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
    """Also under a name such as `loans.parquet.gzip`, or `000000_0`."""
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
    """`columns` gives the stored name for each of ours; the stored `label` labels the rows."""
    if not dataset.count_rows():
        raise InputError("The Parquet data has no rows.")
    reader = _Reader(dataset.schema, columns, conventions, label)
    if not lazy:
        rows = reader.stored(dataset, keep_index=label is None)
        reader, notes = reader.planned([reader.survey(rows)])
        return reader.finished(rows), notes

    import dask
    from dask import dataframe

    parts = [part for file in dataset.get_fragments() for part in _parts(file)]
    surveys = dask.compute(*(dask.delayed(reader.survey_part)(part) for part in parts))
    reader, notes = reader.planned(surveys)
    starts = [0, *accumulate(part.count_rows() for part in parts[:-1])]
    meta = reader.finished(surveys[0].empty)
    return dataframe.from_map(reader.read_part, parts, starts, meta=meta), notes


def _parts(file: Any) -> list[Any]:
    runs: dict[int, list[int]] = {}
    groups = [group for group in file.row_groups if group.num_rows]
    for group, end in zip(groups, accumulate(group.num_rows for group in groups), strict=True):
        runs.setdefault((end - 1) // _PART_ROWS, []).append(group.id)
    return [file.subset(row_group_ids=run) for run in runs.values()]


@dataclass(frozen=True)
class _Survey:
    """What one part holds. How a column is read must not depend on the part."""

    empty: pd.DataFrame
    labels: dict[str, pd.Series]  # how often each occurs
    gaps: pd.Series


@dataclass(frozen=True)
class _Reader:
    schema: Any
    columns: Mapping[str, str]
    conventions: Conventions
    label: str | None
    spellings: Mapping[str, Mapping[Hashable, Hashable]] = field(default_factory=dict)
    dtypes: Mapping[str, Any] = field(default_factory=dict)

    def stored(self, source: Any, keep_index: bool = False) -> pd.DataFrame:
        """With `keep_index`, an index that pandas stored labels the rows, unless it repeats."""
        described = (self.schema.pandas_metadata or {}).get("index_columns", []) * keep_index
        index = [n for n in (*described, self.label) if isinstance(n, str)]
        names = list(dict.fromkeys([*self.columns.values(), *index]))
        settings = {} if isinstance(source, ds.Dataset) else {"schema": self.schema}
        table = source.to_table(columns=names, **settings)
        stored = table.to_pandas(ignore_metadata=True)
        marks = self.conventions.missing
        rows = pd.DataFrame(
            {name: _without_marks(stored[own], marks[name]) for name, own in self.columns.items()}
        )
        if self.label is not None:
            return rows.set_axis(pd.Index(stored[self.label]))
        own = table.select(index).to_pandas().index if keep_index else rows.index
        return rows.set_axis(own) if own.is_unique and len(own) == len(rows) else rows

    def survey_part(self, part: Any) -> _Survey:
        return self.survey(self.stored(part))

    def read_part(self, part: Any, start: int) -> pd.DataFrame:
        rows = self.stored(part)
        return self.finished(rows.set_axis(rows.index + start) if self.label is None else rows)

    def survey(self, rows: pd.DataFrame) -> _Survey:
        labels = {
            name: values.value_counts(sort=False)
            for name, values in rows.items()
            if name in self.conventions.categorical or _holds_labels(values)
        }
        return _Survey(rows.iloc[:0], labels, rows.isna().sum())

    def planned(self, surveys: Sequence[_Survey]) -> tuple["_Reader", list[Note]]:
        spellings, dtypes, notes = {}, {}, []
        for name in self.columns:
            held = [survey.empty[name].dtype for survey in surveys]
            counts: dict[Any, int] = {}
            for survey in surveys:
                for label, count in survey.labels.get(name, {}).items():
                    counts[label] = counts.get(label, 0) + count
            used = pd.Series({label: n for label, n in counts.items() if n}, dtype=int)
            spellings[name] = usual_spellings(name, used, self.conventions.ignore_case)
            levels = [label for label in counts if label not in spellings[name]]
            if isinstance(held[0], pd.CategoricalDtype):
                dtypes[name] = pd.CategoricalDtype(levels, held[0].ordered)
            elif name in self.conventions.categorical:
                whole = all(isinstance(x, float) and x.is_integer() for x in levels)
                dtypes[name] = pd.CategoricalDtype(sorted(map(int, levels) if whole else levels))
            elif len(set(held)) > 1:  # a gap turns whole numbers into floats
                dtypes[name] = pd.concat([survey.empty[name] for survey in surveys]).dtype
            if gaps := sum(survey.gaps[name] for survey in surveys):
                notes.append(gap_note(name, int(gaps), []))
        return replace(self, spellings=spellings, dtypes=dtypes), notes

    def finished(self, rows: pd.DataFrame) -> pd.DataFrame:
        rows = rows.copy(deep=False)
        for name, usual in self.spellings.items():
            if usual:
                rows[name] = rows[name].astype(object).replace(usual)
        for name, dtype in self.dtypes.items():
            categories = isinstance(dtype, pd.CategoricalDtype)
            rows[name] = (rows[name].astype(object) if categories else rows[name]).astype(dtype)
        return rows


def _holds_labels(values: pd.Series) -> bool:
    return pd.api.types.infer_dtype(values) in ("string", "categorical")


def _without_marks(values: pd.Series, marks: list[str]) -> pd.Series:
    if pd.api.types.infer_dtype(values) == "string":
        values = values.str.strip()
    if not marks:
        return values
    if holds_numbers(values):
        codes = pd.to_numeric(pd.Series(marks), errors="coerce").dropna()
        gaps = values.isin(codes.astype(values.dtype if values.dtype.kind == "f" else float))
    else:
        texts = {str(label): label for label in values.dropna().unique()}
        gaps = values.isin([texts[text] for text in marked(texts, marks)])
    return values.mask(gaps) if gaps.any() else values
