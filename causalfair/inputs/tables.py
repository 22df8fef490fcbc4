"""Checks on tables and on the vectors that go with them."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any, Protocol

import numpy as np
import pandas as pd
from pandas.api import types

from causalfair._utils.arrays import Ints
from causalfair.inputs.errors import InputError, InputTypeError, listing, suggestion, warn
from causalfair.inputs.labels import GAP_MARKS, gap_marks_among
from causalfair.inputs.notes import Note, warned
from causalfair.inputs.quantities import is_labels, read_quantity

_TIMES = ("date", "datetime", "time", "timedelta")
# The arguments that hold decisions, outcomes or groups, in which a mark such as "NA" is a gap.
_COUNTED = ("scores", "y", "y_true", "sensitive_features")


class Partitioned(Protocol):
    """A Dask frame, for type checkers."""

    def __dask_graph__(self) -> Any: ...


def is_partitioned(value: object) -> bool:
    """Whether it is a Dask frame or series, without importing Dask."""
    return hasattr(type(value), "__dask_graph__") and hasattr(type(value), "map_partitions")


def as_pandas(value: Any) -> Any:
    """Convert a Polars or Arrow table or column to pandas, and leave anything else as it is."""
    if is_partitioned(value):
        raise InputTypeError(
            "Dask tables are taken only by an engine's `fit` and `counterfactual`, and by "
            "`counterfactual_fairness`, `group_fairness` and `audit`. Here, pass a sample in "
            "memory, such as `data.sample(frac=0.01).compute()`."
        )
    return value.to_pandas() if hasattr(type(value), "to_pandas") else value


def check_frame(data: object, name: str = "data") -> pd.DataFrame:
    data = as_pandas(data)
    if not isinstance(data, pd.DataFrame):
        raise InputTypeError(
            f"`{name}` must be a pandas, Polars or Arrow table, not {type(data).__name__}."
        )
    if len(data) == 0:
        raise InputError(f"`{name}` has no rows.")
    if data.columns.has_duplicates:
        repeated = data.columns[data.columns.duplicated()].unique()
        raise InputError(f"`{name}` repeats the column {listing(repeated)}. Rename or drop one.")
    return data


def require_columns(data: pd.DataFrame, names: Iterable[Hashable], role: str) -> None:
    wanted = list(names)
    absent = [name for name in wanted if name not in data.columns]
    if not absent:
        return
    spare = [name for name in data.columns if name not in wanted]
    message = " ".join(
        f"{role} {name!r} is not a column of the data.{suggestion(name, spare)}"
        for name in absent[:5]
    )
    if any(absent[0] in str(name).split()[:-1] + str(name).split()[1:] for name in spare):
        message += " In DOT text, put double quotes around a name that holds spaces."
    raise InputError(f"{message} The columns are {listing(data.columns, 30)}.")


def holds_numbers(values: pd.Series) -> bool:
    """Whether a column is numeric, also where it is stored as objects. Booleans are labels."""
    if types.is_object_dtype(values):
        return types.infer_dtype(values) in {
            "integer",
            "floating",
            "mixed-integer-float",
            "decimal",
        }
    return bool(types.is_any_real_numeric_dtype(values))


def with_gaps(values: Any, source: str) -> tuple[Any, list[Note]]:
    """Turn the usual marks, such as "NA", into gaps, and warn of it. Dask is changed lazily."""
    if is_labels(values):
        return values, []
    if is_partitioned(values):  # whether "-" stands beside "+" cannot be seen from here
        return values.mask(values.isin(sorted(GAP_MARKS - {"-"}))), []
    if holds_numbers(values) or not (marks := gap_marks_among(values.unique())):
        return values, []
    marked = values.isin(marks)
    text = (
        f"{source} holds {listing(marks)} in {marked.sum():,} of {len(values):,} rows, which is "
        "read as a gap. If it is a label, rename it."
    )
    if isinstance(values.dtype, pd.CategoricalDtype):
        return values.cat.remove_categories(marks), [warned(text, "gap_marks")]
    return values.mask(marked).infer_objects(), [warned(text, "gap_marks")]


def check_complete(
    columns: Iterable[tuple[Hashable, pd.Series]], repeats: Ints | None = None
) -> None:
    """Refuse missing and infinite values. `repeats` says how many rows each one stands for."""

    def count(bad: pd.Series) -> int:
        return int(bad.sum() if repeats is None else repeats[bad.to_numpy()].sum())

    faults = []
    for name, values in columns:
        absent = values.isna()
        if missing := count(absent):
            faults.append(f"{name!r} has {missing:,} missing")
        if holds_numbers(values):
            numbers = (values.mask(absent, 0) if missing else values).astype(float)
            if infinite := count(np.isinf(numbers)):
                faults.append(f"{name!r} has {infinite:,} infinite")
    if faults:
        raise InputError(
            f"Some values cannot be used: {'; '.join(faults)}. No row is dropped for you: "
            "drop those rows, impute the values, or make 'missing' a category."
        )


def check_finite(columns: Iterable[tuple[Hashable, pd.Series]]) -> None:
    """Refuse infinite values in columns that may have gaps."""
    check_complete((name, values.dropna()) for name, values in columns)


def check_plain_values(name: Hashable, values: pd.Series) -> None:
    """Refuse sparse columns, and dates, which would otherwise pass for unordered labels."""
    if isinstance(values.dtype, pd.SparseDtype):
        raise InputTypeError(f"Column {name!r} is sparse. Convert it with `.sparse.to_dense()`.")
    held = types.infer_dtype(values) if types.is_object_dtype(values) else values.dtype
    if values.dtype.kind in "mMc" or isinstance(held, pd.PeriodDtype) or str(held) in _TIMES:
        raise InputTypeError(
            f"Column {name!r} has dtype {held}. Convert it to a number, such as days "
            "since a start date, or to a category."
        )


def check_unique_index(index: pd.Index) -> None:
    if index.has_duplicates:
        raise InputError(
            f"The index repeats labels ({listing(index[index.duplicated()].unique(), 3)}), and "
            "results are looked up by label. Call `reset_index(drop=True)` first."
        )


def align(
    required: Mapping[str, Any], optional: Mapping[str, Any] | None = None
) -> dict[str, pd.DataFrame]:
    """Turn vectors and tables into frames on one index. pandas inputs must already share it."""
    inputs = {
        **required,
        **{n: value for n, value in (optional or {}).items() if value is not None},
    }
    frames = {name: _as_frame(name, value) for name, value in inputs.items()}
    if len({len(frame) for frame in frames.values()}) > 1:
        sizes = ", ".join(f"`{name}` has {len(frame):,}" for name, frame in frames.items())
        raise InputError(f"The inputs differ in length: {sizes} rows.")
    labelled = [name for name in frames if isinstance(inputs[name], pd.Series | pd.DataFrame)]
    if not labelled:
        return frames
    index = frames[labelled[0]].index
    for name in labelled[1:]:
        if not frames[name].index.equals(index):
            raise InputError(
                f"`{name}` and `{labelled[0]}` have different indexes, so their rows may be "
                "different people. Align them with `.loc` or `.reindex`, or pass `.to_numpy()` "
                "to pair them by position."
            )
    return {name: frame.set_axis(index) for name, frame in frames.items()}


def only_column(frame: pd.DataFrame, name: str, repeats: Ints | None = None) -> pd.Series:
    if frame.shape[1] != 1:
        raise InputError(
            f"`{name}` must hold one value per row, not {frame.shape[1]}. "
            "From `predict_proba`, pass the column of the positive class."
        )
    check_complete([(name, frame.iloc[:, 0])], repeats)
    return frame.iloc[:, 0]


def _as_frame(name: str, value: Any) -> pd.DataFrame:
    """Read the argument `name` as a frame, with marks as gaps if it holds classes or groups."""
    if not types.is_list_like(value := as_pandas(value)):
        raise InputTypeError(f"`{name}` must hold one value per row; got {value!r}.")
    frame = check_frame(pd.DataFrame(value), name)
    if name not in _COUNTED:
        return frame
    frame = frame.copy(deep=False)
    for column in (column for column, dtype in frame.dtypes.items() if dtype.kind in "OU"):
        values = frame[column]
        quantity = None if name == "sensitive_features" else read_quantity(values, dates=False)
        if quantity is not None:
            frame[column] = quantity.numbers(values)
            if quantity.strays:
                warn(f"In `{name}`, these are read as gaps: {listing(quantity.strays)}.")
        else:
            frame[column] = with_gaps(values, f"`{name}`")[0]
    return frame
