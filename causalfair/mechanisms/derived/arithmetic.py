"""Sums, differences, products, ratios and the usual transforms, recognised from their values."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from causalfair._utils.arrays import Floats, spread_sample
from causalfair.inputs.encoding.columns import Column
from causalfair.inputs.encoding.gaps import gaps_as_nan
from causalfair.mechanisms.derived.formula import Formula, agree

TRANSFORMS: dict[str, Callable[[Floats], Floats]] = {
    "log": np.log,
    "log1p": np.log1p,
    "log10": np.log10,
    "log2": np.log2,
    "sqrt": np.sqrt,
    "exp": np.exp,
    "arcsinh": np.arcsinh,
}
_DIGITS = (1, 2, 3, 4, 6, 9, 15)
_FEW_VALUES = 20  # with no more, a column that rounds another is a set of bands
_TRIAL_ROWS = 200


@dataclass(frozen=True)
class Terms:
    """``constant`` plus a weighted sum of the sources, or times a product of their powers."""

    weights: tuple[float, ...]
    constant: float
    product: bool = False
    transform: str = ""
    rounding: Literal["", "round", "floor"] = ""
    through_gaps: bool = False  # see `numbers`

    def __call__(self, x: Floats, column: Column) -> Floats:
        """NaN where it is undefined."""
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
        names = [f"{self.transform}({name})" if self.transform else name for name in names]
        pairs = sorted(zip(self.weights, names, strict=True), key=lambda pair: pair[0] < 0)
        if self.product:
            parts = [
                f"{'*' if w > 0 else '/'} {name}" + f"^{abs(w):g}" * (abs(w) != 1)
                for w, name in pairs
            ]
            text = " ".join([f"{self.constant:.6g}", *parts]).removeprefix("1 * ")
        else:
            parts = [
                f"{'+' if w > 0 else '-'} " + f"{abs(w):.6g} * " * (abs(w) != 1) + name
                for w, name in pairs
            ]
            constant = f" {'+' if self.constant > 0 else '-'} {abs(self.constant):.6g}"
            text = " ".join(parts).removeprefix("+ ") + constant * bool(self.constant)
        return text + ", rounded" * bool(self.rounding)


class Arithmetic(Formula):
    """`otherwise` is the column's value where the terms are undefined, as at a source's gap."""

    def __init__(
        self, column: Column, sources: Sequence[Column], terms: Terms, otherwise: float | None
    ) -> None:
        family = "ratio or product" if terms.product else "sum or difference"
        names = [str(source.name) for source in sources]
        super().__init__(column, sources, family if names[1:] else "transform", terms.text(names))
        self.terms, self.otherwise = terms, otherwise

    def __call__(self, x: Floats) -> Floats:
        values = self.terms(numbers(self.sources, x, self.terms.through_gaps), self.column)
        fallback = self.column.mean if self.otherwise is None else self.otherwise
        return np.where(np.isnan(values), fallback, values)


def is_number(column: Column) -> bool:
    return not column.levels or set(column.levels) == {0, 1}


def numbers(columns: Sequence[Column], x: Floats, through_gaps: bool = False) -> Floats:
    """Encoded rows as the numbers that they stand for, with NaN at gaps.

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


def fit_arithmetic(
    column: Column,
    sources: Sequence[Column],
    y: Floats,
    x: Floats,
    *,
    product: bool = False,
    transform: str = "",
    through_gaps: bool = False,
) -> Arithmetic | None:
    """The plainest formula of this form that gives the column in every row, if there is one."""
    x, trial = numbers(sources, x, through_gaps), spread_sample(len(y), _TRIAL_ROWS)
    rounds = column.step and (len(sources) > 1 or len(column.values) > _FEW_VALUES)
    estimates = (_products if product else _sums)(gaps_as_nan(column, y), x, transform, column)
    for terms in estimates:
        for rounding in ("", "round", "floor") if rounds else ("",):
            each = replace(terms, rounding=rounding, through_gaps=through_gaps)
            if _holds(each, column, y[trial], x[trial]) and _holds(each, column, y, x):
                undefined = y[np.isnan(each(x, column))]
                otherwise = float(undefined[0]) if len(undefined) else None
                return Arithmetic(column, sources, each, otherwise)
    return None


def _holds(terms: Terms, column: Column, y: Floats, x: Floats) -> bool:
    values = terms(x, column)
    undefined = np.isnan(values)
    close = agree(values, y, column)
    if terms.rounding == "round":  # a half may have been rounded either way
        close |= np.abs(replace(terms, rounding="")(x, column) - y) <= (0.5 + 1e-6) * column.step
    return bool((close | undefined).all() and len(np.unique(y[undefined])) <= 1)


def _sums(y: Floats, x: Floats, transform: str, column: Column) -> Iterator[Terms]:
    with np.errstate(all="ignore"):
        x = TRANSFORMS[transform](x) if transform else x
    if (line := _line(y, x)) is None:
        return
    slopes, y, x = line
    for weights in dict.fromkeys(zip(*map(_plain_values, slopes), strict=True)):
        rest = float(np.mean(y - x @ weights))
        for constant in dict.fromkeys([0.0, *_plain_values(rest)]):
            yield Terms(weights, constant, transform=transform)


def _products(y: Floats, x: Floats, transform: str, column: Column) -> Iterator[Terms]:
    # A column of zeros and ones has no logarithm to speak of, and can only be a factor.
    switches = np.array([set(np.unique(v[~np.isnan(v)])) == {0, 1} for v in x.T])
    if (line := _line(magnitudes(y, column), magnitudes(x[:, ~switches], None))) is None:
        return
    powers = np.ones(len(switches))
    powers[~switches] = np.round(2 * line[0]) / 2
    if not powers.all():
        return
    terms = Terms(tuple(powers.tolist()), 1.0, product=True)
    unit = terms(x, column)
    if (known := np.abs(unit * y) > 0).any():
        factor = float(np.median(y[known] / unit[known]))
        yield from (replace(terms, constant=c) for c in dict.fromkeys(_plain_values(factor)))


def magnitudes(values: Floats, column: Column | None) -> Floats:
    """Logarithms of the sizes; NaN at zero, and where a column's rounding swamps them."""
    size = np.abs(values)
    coarse = 0.0 if column is None else min(5 * column.step, float(np.nanmedian(size)) / 2)
    return np.asarray(np.log(np.where(size > coarse, size, np.nan)))


def _line(y: Floats, x: Floats) -> tuple[Floats, Floats, Floats] | None:
    """Least-squares slopes, and the rows where all is finite; None where they fit badly."""
    known = np.isfinite(y) & (np.abs(x) < 1e100).all(axis=1)
    y, x = y[known], x[known]
    if len(y) < 10 + 2 * x.shape[1] or not x.size or not (spread := x.std(axis=0)).all():
        return None
    standard = (x - x.mean(axis=0)) / spread
    slopes = np.linalg.lstsq(standard, y - y.mean())[0]
    return (slopes / spread, y, x) if np.var(y - standard @ slopes) < 0.02 * y.var() else None


def _plain_values(value: float) -> list[float]:
    """The value and its reciprocal to ever more digits, since a twelfth is as plain as twelve."""
    if not value:
        return [0.0] * 2 * len(_DIGITS)
    return [
        each
        for digits in _DIGITS
        for near in [(float(f"{value:.{digits}g}"), 1 / float(f"{1 / value:.{digits}g}"))]
        for each in (near[0], min(near, key=lambda plain: abs(plain - value)))
    ]
