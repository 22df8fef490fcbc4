"""Mechanisms of derived columns, which are computed from others and have no noise of their own."""

from abc import abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy.interpolate import PchipInterpolator

from causalfair._utils.arrays import Bools, Floats, on_distinct, spread_sample
from causalfair._utils.pickling import Portable
from causalfair.inputs.columns import Column, Kind, decode, gaps_as_nan
from causalfair.inputs.errors import InputError, InputTypeError, listing
from causalfair.inputs.quantities import unmarked
from causalfair.inputs.tables import require_columns
from causalfair.mechanisms.base import Description, Mechanism
from causalfair.mechanisms.cases import Cases, Draws, Sample

TRANSFORMS: dict[str, Callable[[Floats], Floats]] = {
    "log": np.log,
    "log1p": np.log1p,
    "log10": np.log10,
    "log2": np.log2,
    "sqrt": np.sqrt,
    "exp": np.exp,
    "arcsinh": np.arcsinh,
}

MEASURED = (Kind.CONTINUOUS, Kind.POINT_MASS)

Derived = Mapping[Hashable, Callable[[pd.DataFrame], Any]]

_PROBE_ROWS = 500


class Formula(Mechanism):
    """The mechanism of a derived column. `text` says what it equals, in words or symbols."""

    random = False

    def __init__(self, column: Column, sources: Sequence[Column], family: str, text: str) -> None:
        self.column, self.sources = column, tuple(sources)
        self.description = Description(f"derived: {family}", f"{column.name} = {text}")

    @abstractmethod
    def __call__(self, x: Floats) -> Floats:
        """Compute the encoded values from rows of the sources."""

    @property
    def source_names(self) -> tuple[Hashable, ...]:
        return tuple(source.name for source in self.sources)

    def move(self, cases: Cases, draws: Draws) -> Floats:
        """Compute each value from its changed sources."""
        moved = on_distinct(self, cases.changed)
        # A value that is stored less exactly than it is computed must not seem to change.
        stays = moved == on_distinct(self, cases.seen)
        return np.where(stays, cases.values, moved)[draws.case]

    def replicates(self, sample: Sample, count: int, rng: np.random.Generator) -> list[Mechanism]:
        return [self] * count


def agree(computed: Floats, stored: Floats, column: Column) -> Bools:
    """Test, by row, whether two values differ by no more than single precision loses."""
    return np.asarray(np.abs(computed - stored) <= 1e-6 * (np.abs(stored) + column.scale))


@dataclass(frozen=True)
class Expression:
    """``constant`` plus a weighted sum of the sources, or times a product of their powers."""

    weights: tuple[float, ...]
    constant: float
    product: bool = False
    transform: str = ""
    rounding: Literal["", "round", "floor"] = ""
    through_gaps: bool = False  # see `numbers`

    def __call__(self, x: Floats, column: Column) -> Floats:
        """Evaluate on rows of numbers; NaN where the result is undefined."""
        with np.errstate(all="ignore"):
            x = TRANSFORMS[self.transform](x) if self.transform else x
            if self.product:
                above, below = (
                    np.prod(x ** np.maximum(sign * np.array(self.weights), 0), axis=1)
                    for sign in (1, -1)
                )
                values = self.constant * (above / below)
            else:
                values = (x * self.weights).sum(axis=1) + self.constant
        values = np.where(np.isfinite(values), values, np.nan)
        if not self.rounding:
            return values
        steps = values / column.step
        return column.on_grid(np.round(steps) if self.rounding == "round" else (steps + 1e-9) // 1)

    def text(self, names: Sequence[str]) -> str:
        """Write the expression out, with these names for the sources."""
        names = [f"{self.transform}({name})" if self.transform else name for name in names]
        pairs = sorted(zip(self.weights, names, strict=True), key=lambda pair: pair[0] < 0)
        text = self._product_text(pairs) if self.product else self._sum_text(pairs)
        return f"{text}, rounded" if self.rounding else text

    def _product_text(self, pairs: list[tuple[float, str]]) -> str:
        parts = [f"{self.constant:.6g}"]
        for power, name in pairs:
            parts.append("*" if power > 0 else "/")
            parts.append(name if abs(power) == 1 else f"{name}^{abs(power):g}")
        return " ".join(parts).removeprefix("1 * ")

    def _sum_text(self, pairs: list[tuple[float, str]]) -> str:
        parts = []
        for weight, name in pairs:
            parts.append("+" if weight > 0 else "-")
            parts.append(name if abs(weight) == 1 else f"{abs(weight):.6g} * {name}")
        if self.constant:
            parts += ["+" if self.constant > 0 else "-", f"{abs(self.constant):.6g}"]
        return " ".join(parts).removeprefix("+ ")


class Arithmetic(Formula):
    """A column that is an arithmetic expression of others.

    `otherwise` is its value where the expression is undefined, as at a source's gap.
    """

    def __init__(
        self, column: Column, sources: Sequence[Column], terms: Expression, otherwise: float | None
    ) -> None:
        family = "ratio or product" if terms.product else "sum or difference"
        names = [str(source.name) for source in sources]
        super().__init__(column, sources, family if names[1:] else "transform", terms.text(names))
        self.terms, self.otherwise = terms, otherwise

    def __call__(self, x: Floats) -> Floats:
        values = self.terms(numbers(self.sources, x, self.terms.through_gaps), self.column)
        fallback = self.column.mean if self.otherwise is None else self.otherwise
        return np.where(np.isnan(values), fallback, values)


def numbers(columns: Sequence[Column], x: Floats, through_gaps: bool = False) -> Floats:
    """Decode rows into the numbers that they stand for, with NaN at gaps.

    `through_gaps` reads them as a careless formula does: a missing value as 0, a code as itself.
    """
    parts = []
    for column, encoded in zip(columns, x.T, strict=True):
        values = gaps_as_nan(column, encoded)
        values = 1 - values if column.levels and column.levels[0] == 1 else values
        if through_gaps and column.gaps:
            marks = np.nan_to_num([0.0, *column.gaps])[column.gap_state(encoded)]
            values = np.where(np.isnan(values), marks, values)
        parts.append(values)
    return np.column_stack(parts)


class LookupTable(Formula):
    """A function of one column, read off the training values.

    It is constant between cuts or, for two measured columns, a monotone curve through them.
    """

    def __init__(self, column: Column, source: Column, knots: Floats, heights: Floats) -> None:
        recorded = source.gap_state(knots) == 0
        self.at_gaps = dict(zip(knots[~recorded], heights[~recorded], strict=True))
        knots, heights = knots[recorded], heights[recorded]
        changes = np.flatnonzero(np.diff(heights))
        smooth = column.kind in MEASURED and source.kind in MEASURED
        coarser = "grouping" if source.unordered else "bands"
        family = "transform" if smooth else "copy" if len(set(heights)) == len(knots) else coarser
        words = {"transform": "a monotone function of", "bands": "bands of"}
        super().__init__(
            column, [source], family, f"{words.get(family, f'a {family} of')} {source.name}"
        )
        self.curve = PchipInterpolator(knots, heights) if smooth else None
        self.heights = heights[np.r_[0, changes + 1]]
        self.cuts = np.zeros(0) if smooth else _cuts(knots[changes], knots[changes + 1])

    def __call__(self, x: Floats) -> Floats:
        """Look up each source value."""
        if self.curve is None:
            values = self.heights[np.searchsorted(self.cuts, x[:, 0], side="right")]
        else:
            values = self.curve(np.clip(x[:, 0], *self.curve.x[[0, -1]]))
            values = self.column.make_valid(values, np.full(len(x), self.column.values[0]))
        for gap, height in self.at_gaps.items():
            values[x[:, 0] == gap] = height
        return np.asarray(values)


def _cuts(below: Floats, above: Floats) -> Floats:
    """Place each band's start at the roundest number between it and the band below."""
    cuts = np.array([_roundest(*ends) for ends in zip(below, above, strict=True)])
    # A cut that the data show to belong to the lower band says how the others are closed.
    lower = (cuts == below) | ((cuts == below).sum() > (cuts == above).sum()) & (cuts < above)
    return np.where(lower, np.nextafter(cuts, np.inf), cuts)


def _roundest(low: float, high: float) -> float:
    """Find the number between `low` and `high` that has the fewest significant digits."""
    largest = int(np.ceil(np.log10(max(abs(low), abs(high)))))
    for power in range(largest, largest - 16, -1):
        for unit in (10.0**power, 10.0**power / 2):
            if low <= (value := round(round((low + high) / 2 / unit) * unit, 1 - power)) <= high:
                return value
    return high


@dataclass(frozen=True)
class Declaration:
    """A user's function for a derived column, and the columns that it reads."""

    function: Portable
    dtypes: dict[Hashable, Any]  # of the columns that it reads

    def __call__(self, rows: pd.DataFrame) -> pd.Series:
        """Call the function, and check that it gives a value for each row."""
        with np.errstate(all="ignore"):
            values = self.function(rows)
        if np.shape(values) != (len(rows),):
            raise InputError("A function in `derived` must return one value for each row.")
        return pd.Series(values).reset_index(drop=True)


def read_declarations(derived: Derived | None, data: pd.DataFrame) -> dict[Hashable, Declaration]:
    """Check the user's `derived`, and find the columns that each function reads."""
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
    """Find the columns that a function reads, by leaving each out in turn."""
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
    """A derived column whose function the user gave. It must reproduce the training values."""

    def __init__(
        self, declaration: Declaration, column: Column, sources: Sequence[Column], rows: Floats
    ) -> None:
        """Check the function on `rows`: the training values of the sources, then the column's."""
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
        """Decode the sources, call the user's function, and round as the column is rounded."""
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
    """Convert to the table's dtype, for which the function was written, unless a value changes."""
    stored = values.astype(dtype)
    return stored if stored.astype(values.dtype).equals(values) else values
