"""Derived columns whose function the user gives."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Floats, spread_sample
from causalfair._utils.pickling import Portable
from causalfair.inputs.encoding.columns import Column
from causalfair.inputs.encoding.schema import decode
from causalfair.inputs.errors import InputError, InputTypeError, listing
from causalfair.inputs.quantities import unmarked
from causalfair.inputs.tables import require_columns
from causalfair.mechanisms.derived.formula import Formula, agree

Derived = Mapping[Hashable, Callable[[pd.DataFrame], Any]]

_PROBE_ROWS = 500


@dataclass(frozen=True)
class Declaration:
    function: Portable
    dtypes: dict[Hashable, Any]  # of the columns that it reads

    def __call__(self, rows: pd.DataFrame) -> pd.Series:
        with np.errstate(all="ignore"):
            values = self.function(rows)
        if np.shape(values) != (len(rows),):
            raise InputError("A function in `derived` must return one value for each row.")
        return pd.Series(values).reset_index(drop=True)


def read_declarations(derived: Derived | None, data: pd.DataFrame) -> dict[Hashable, Declaration]:
    """Each function, with the columns that it cannot do without."""
    if derived is None:
        return {}
    if not isinstance(derived, Mapping) or not all(map(callable, derived.values())):
        raise InputTypeError(
            "`derived` must be a dict from column to function, as in "
            "`{'ratio': lambda d: d.debt / d.income}`."
        )
    require_columns(data, derived, "In `derived`,")
    rows = unmarked(data.take(spread_sample(len(data), _PROBE_ROWS)).reset_index(drop=True))
    return {
        name: _declared(name, each, rows.drop(columns=[name])) for name, each in derived.items()
    }


def _declared(name: Hashable, function: Callable[..., Any], rows: pd.DataFrame) -> Declaration:
    probe = Declaration(Portable(function), {})
    try:
        values = probe(rows.copy())
    except (AttributeError, KeyError) as error:
        raise InputError(
            f"The function for {name!r} in `derived` reads a column that the data lack, or "
            f"{name!r} itself: {error}"
        ) from error

    def needs(other: Hashable) -> bool:
        try:
            return not probe(rows.drop(columns=[other])).equals(values)
        except (AttributeError, KeyError, NameError):
            return True

    if not (sources := list(filter(needs, rows.columns))):
        raise InputError(f"The function for {name!r} in `derived` reads no column.")
    return Declaration(probe.function, dict(rows.dtypes[sources]))


class DeclaredFormula(Formula):
    def __init__(
        self, declaration: Declaration, column: Column, sources: Sequence[Column], rows: Floats
    ) -> None:
        """`rows` are the training values of the sources, and last of the column itself."""
        names = ", ".join(str(source.name) for source in sources)
        super().__init__(column, sources, "declared", f"your function of {names}")
        self.declaration, self.rounded = declaration, False
        if agree(self(rows[:, :-1]), rows[:, -1], column).all():
            return
        computed, self.rounded = self(rows[:, :-1]), bool(column.step) and not column.levels
        slack = (0.5 + 1e-6) * column.step * self.rounded
        if wrong := int((np.abs(computed - rows[:, -1]) > slack).sum()):
            raise InputError(
                f"The function for {column.name!r} in `derived` does not give the column's own "
                f"value in {wrong:,} of {len(rows):,} rows. Correct the function or the column."
            )

    def __call__(self, x: Floats) -> Floats:
        table = decode(self.sources, x)
        for name, dtype in self.declaration.dtypes.items():
            if isinstance(dtype, pd.CategoricalDtype) or not table[name].hasnans:
                table[name] = _as_stored(table[name], dtype)
        values = self.column.encode(self.declaration(table))
        if not np.isfinite(values).all():
            raise InputError(
                f"The function for {self.column.name!r} in `derived` gives infinite values for "
                f"some {listing(self.source_names)}. It must be defined for every combination."
            )
        if not self.rounded:
            return values
        rounded = self.column.on_grid(np.round(values / self.column.step))
        return np.where(self.column.gap_state(values) > 0, values, rounded)


def _as_stored(values: pd.Series, dtype: Any) -> pd.Series:
    """The function was written for the table's dtypes. No value is cut to fit one."""
    stored = values.astype(dtype)
    return stored if stored.astype(values.dtype).equals(values) else values
