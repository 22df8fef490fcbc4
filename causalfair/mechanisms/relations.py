"""Finding the exact relations in a table: arithmetic, functions of one column, and dummy sets."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from scipy import special

from causalfair._utils.arrays import Bools, Floats, distinct, distinct_rows, spread_sample
from causalfair.inputs.columns import Column, Kind, gaps_as_nan, on_code
from causalfair.mechanisms.formulas import (
    MEASURED,
    TRANSFORMS,
    Arithmetic,
    Expression,
    Formula,
    LookupTable,
    agree,
    numbers,
)

_SEARCH_ROWS = 1500
_FEWEST_ROWS = 20
_LEFT = 0.02  # the share of a column's variance that rounding may leave unexplained
_MOST_TERMS = 16
_TRIES = 4

_DIGITS = (1, 2, 3, 4, 6, 9, 15)
_FEW_VALUES = 20  # with no more, a column that rounds another is a set of bands
_TRIAL_ROWS = 200

_SCREEN_ROWS = 600
_BEYOND_CHANCE = 30.0  # minus the log of the chance that unrelated columns would agree so
_ROWS_PER_LEVEL = 5

# The rows that two unrelated flags would share, beyond which sharing none is no accident.
_SHARED_ROWS = 15.0
_SHARED_ROWS_IF_NAMED = 3.0


def arithmetic_relations(columns: Sequence[Column], rows: Floats) -> list[list[Formula]]:
    """Find sums and products among numeric columns, each solved for every column possible."""
    at = [i for i, column in enumerate(columns) if is_number(column)]
    if len(at) < 2:
        return []
    columns, rows = [columns[i] for i in at], rows[:, at]
    found = _relations(columns, rows, through_gaps=False)
    if any(column.gaps for column in columns):
        found = _relations(columns, rows, through_gaps=True) | found
    return [found[key] for key in sorted(found, key=len)]


def _relations(
    columns: Sequence[Column], rows: Floats, through_gaps: bool
) -> dict[frozenset[int], list[Formula]]:
    """Find the exact sums and products, by the set of columns that each involves."""
    table = numbers(columns, rows[spread_sample(len(rows), _SEARCH_ROWS)], through_gaps)
    logs = np.column_stack([magnitudes(v, None) for v in table.T])

    def solved(target: int, members: Sequence[int], product: bool) -> Formula | None:
        others = [i for i in members if i != target]
        sources, y, x = [columns[i] for i in others], rows[:, target], rows[:, others]
        if columns[target].levels or (through_gaps and not any(each.gaps for each in sources)):
            return None
        return fit_arithmetic(
            columns[target], sources, y, x, product=product, through_gaps=through_gaps
        )

    found: dict[frozenset[int], list[Formula]] = {}
    for product, values in ((False, table), (True, logs)):
        for target, support in _supports(values):
            for more in [[], *(_switches(table, target) if product else [])]:
                members = sorted({target, *support, *more})
                if (key := frozenset(members)) not in found and solved(target, members, product):
                    found[key] = list(filter(None, (solved(i, members, product) for i in members)))
    return found


def _switches(table: Floats, target: int) -> list[list[int]]:
    """Find the columns of zeros and ones that are 1 wherever the target is not 0."""
    binary = np.isin(table, (0, 1)).all(axis=0) & (table[np.abs(table[:, target]) > 0] == 1).all(0)
    return [[i] for i in np.flatnonzero(binary).tolist() if i != target]


def _supports(values: Floats) -> Iterator[tuple[int, list[int]]]:
    """Yield each column that a few others fit closely by least squares, with those others.

    Columns are grouped by the rows that they are known in, since the sources of a value are known
    wherever it is.
    """
    known = ~np.isnan(values)
    first, pattern = distinct(
        [np.array([each.tobytes() for each in known.T], object)], len(known.T)
    )
    for index, rows in enumerate(known.T[first]):
        if rows.sum() < _FEWEST_ROWS:
            continue
        # A few rows without a source are allowed for, as where 0 stands for an undefined ratio.
        usable = known[rows].mean(axis=0) >= 0.9
        if (whole := rows & known[:, usable].all(axis=1)).sum() < rows.sum() / 2:
            usable, whole = known[rows].all(axis=0), rows
        at = np.flatnonzero(usable & (np.ptp(values[whole], axis=0) > 0))
        if len(at) < 2:
            continue
        part = values[whole][:, at]
        moments = np.corrcoef(part / np.abs(part).max(axis=0), rowvar=False)
        left = 1 / np.diag(np.linalg.inv(moments + 1e-9 * np.eye(len(at))))
        for target in np.flatnonzero((left < _LEFT) & (pattern[at] == index)).tolist():
            # A near copy of the target would hide the columns that both come from.
            barred = [target]
            while len(barred) <= _TRIES and (
                sets := list(_forward_selection(moments, target, barred))
            ):
                yield from ((int(at[target]), at[chosen].tolist()) for chosen in sets)
                barred.append(sets[0][0])


def _forward_selection(moments: Floats, target: int, barred: list[int]) -> Iterator[list[int]]:
    """Yield ever larger sets of columns that fit the target closely, less any that became idle."""
    rest, chosen = moments.copy(), []
    for _ in range(min(_MOST_TERMS, len(moments) - 1)):
        gains = rest[target] ** 2 / np.maximum(np.diag(rest), 1e-12) * (np.diag(rest) > 1e-10)
        gains[barred] = 0
        best, before = int(gains.round(12).argmax()), rest[target, target]
        # Past a close fit, a true source still removes much of what is left, and chance little.
        if gains[best] <= (0.2 if before < _LEFT else 1e-4) * before or before < 1e-13:
            return
        chosen.append(best)
        rest -= np.outer(rest[best], rest[best]) / rest[best, best]
        if (left := max(rest[target, target], 1e-13)) < _LEFT:
            inverse = np.linalg.pinv(moments[np.ix_(chosen, chosen)], hermitian=True)
            losses = (inverse @ moments[chosen, target]) ** 2 / np.diag(inverse)
            if kept := [i for i, loss in zip(chosen, losses, strict=True) if loss > 0.2 * left]:
                yield kept


def is_number(column: Column) -> bool:
    return not column.levels or set(column.levels) == {0, 1}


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
    """Find the simplest formula of this form that gives the column in every row, if any does."""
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


def _holds(terms: Expression, column: Column, y: Floats, x: Floats) -> bool:
    """Whether an expression gives the column in every row, and one value where it is undefined."""
    values = terms(x, column)
    undefined = np.isnan(values)
    close = agree(values, y, column)
    if terms.rounding == "round":  # a half may have been rounded either way
        close |= np.abs(replace(terms, rounding="")(x, column) - y) <= (0.5 + 1e-6) * column.step
    return bool((close | undefined).all() and len(np.unique(y[undefined])) <= 1)


def _sums(y: Floats, x: Floats, transform: str, column: Column) -> Iterator[Expression]:
    """Yield candidate sums: the least-squares fit, with its numbers rounded ever more finely."""
    with np.errstate(all="ignore"):
        x = TRANSFORMS[transform](x) if transform else x
    if (line := _line(y, x)) is None:
        return
    slopes, y, x = line
    for weights in dict.fromkeys(zip(*map(_plain_values, slopes), strict=True)):
        rest = float(np.mean(y - x @ weights))
        for constant in dict.fromkeys([0.0, *_plain_values(rest)]):
            yield Expression(weights, constant, transform=transform)


def _products(y: Floats, x: Floats, transform: str, column: Column) -> Iterator[Expression]:
    """Yield candidate products, with powers in halves from a fit to the logarithms."""
    # A column of zeros and ones has no logarithm to speak of, and can only be a factor.
    switches = np.array([set(np.unique(v[~np.isnan(v)])) == {0, 1} for v in x.T])
    if (line := _line(magnitudes(y, column), magnitudes(x[:, ~switches], None))) is None:
        return
    powers = np.ones(len(switches))
    powers[~switches] = np.round(2 * line[0]) / 2
    if not powers.all():
        return
    terms = Expression(tuple(powers.tolist()), 1.0, product=True)
    unit = terms(x, column)
    if (known := np.abs(unit * y) > 0).any():
        factor = float(np.median(y[known] / unit[known]))
        yield from (replace(terms, constant=c) for c in dict.fromkeys(_plain_values(factor)))


def magnitudes(values: Floats, column: Column | None) -> Floats:
    """Take logarithms of the sizes; NaN at zero, and where a column's rounding swamps them."""
    size = np.abs(values)
    coarse = 0.0 if column is None else min(5 * column.step, float(np.nanmedian(size)) / 2)
    return np.asarray(np.log(np.where(size > coarse, size, np.nan)))


def _line(y: Floats, x: Floats) -> tuple[Floats, Floats, Floats] | None:
    """Fit least squares to the finite rows; return the slopes and those rows, or None if poor."""
    known = np.isfinite(y) & (np.abs(x) < 1e100).all(axis=1)
    y, x = y[known], x[known]
    if len(y) < 10 + 2 * x.shape[1] or not x.size or not (spread := x.std(axis=0)).all():
        return None
    standard = (x - x.mean(axis=0)) / spread
    slopes = np.linalg.lstsq(standard, y - y.mean())[0]
    return (slopes / spread, y, x) if np.var(y - standard @ slopes) < 0.02 * y.var() else None


def _plain_values(value: float) -> list[float]:
    """Round a value to ever more digits, also by way of its reciprocal, so that 1/12 is found."""
    if not value:
        return [0.0] * 2 * len(_DIGITS)
    return [
        each
        for digits in _DIGITS
        for near in [(float(f"{value:.{digits}g}"), 1 / float(f"{1 / value:.{digits}g}"))]
        for each in (near[0], min(near, key=lambda plain: abs(plain - value)))
    ]


def one_source_relations(columns: Sequence[Column], rows: Floats) -> list[list[Formula]]:
    """Find the pairs in which one column fixes the other, in one or both directions."""
    few = rows[spread_sample(len(rows), _SCREEN_ROWS)]
    n_distinct = max((len(column.values) for column in columns), default=0)
    if any(len(c.values) == n_distinct and c.kind not in MEASURED for c in columns):
        n_distinct = len(distinct_rows(rows)[0])  # otherwise that lower bound decides as well
    found: dict[frozenset[int], list[Formula]] = {}
    for i, source in enumerate(columns):
        # Repeated rows make any column that tells them apart seem to fix the rest.
        by_level = len(source.values) * _ROWS_PER_LEVEL <= len(rows) and (
            len(source.values) < max(n_distinct, 13) and source.kind not in MEASURED
        )
        for j in np.flatnonzero(_fixed_by(source, few[:, i], few, columns, by_level)).tolist():
            y, x = rows[:, [j]], rows[:, i]
            if j != i and _fixed_by(source, x, y, [columns[j]], by_level, surely=True)[0]:
                formula = next(_formulas(columns[j], source, y[:, 0], x))
                found.setdefault(frozenset((i, j)), []).append(formula)
    return sorted(found.values(), key=lambda formulas: -len(formulas))


def _fixed_by(
    source: Column,
    x: Floats,
    table: Floats,
    columns: Sequence[Column],
    by_level: bool,
    surely: bool = False,
) -> Bools:
    """Test which of `table`'s columns are a function of `x`.

    With `surely`, `table` has one column, and the agreement must also be beyond chance.
    """
    order = np.argsort(x, kind="stable")
    x, table = x[order], table[order]
    steps, recorded = np.diff(table, axis=0), source.gap_state(x[:-1]) == 0
    is_function = ~steps[np.diff(x) == 0].any(axis=0)
    steps, sizes = steps[recorded], np.array([len(c.values) + len(c.gaps) for c in columns])
    measured = np.array([column.kind in MEASURED for column in columns])
    monotone = (steps >= 0).all(axis=0) | (steps <= 0).all(axis=0)
    runs = (steps != 0).sum(axis=0) + 1  # a level may recur, as in the dummy of a middle band
    ordered = np.where(measured, monotone, runs <= 2 * sizes) & (not source.unordered)
    fixed = is_function & (ordered | by_level)
    if not surely or not fixed[0]:
        return np.asarray(fixed)
    counts = np.unique(table, return_counts=True)[1]
    entropy = special.entr(counts / len(x)).sum()
    orders = np.log(2) if measured[0] else special.gammaln(len(counts) + 1)
    orders += 0 if measured[0] else max(runs[0] - len(counts), 0) * np.log(len(x) * len(counts))
    by_order = special.gammaln(len(x) + 1) - special.gammaln(counts + 1).sum() - orders
    by_repeats = (len(x) - len(np.unique(x))) * entropy
    return np.array([max(by_order * ordered[0], by_repeats * by_level) > _BEYOND_CHANCE])


def _formulas(column: Column, source: Column, y: Floats, x: Floats) -> Iterator[Formula]:
    """Yield formulas for a function of one column: any arithmetic ones, then a lookup table."""
    if not (column.levels or source.levels):
        for transform in ("", *TRANSFORMS):
            if formula := fit_arithmetic(column, [source], y, x[:, None], transform=transform):
                yield formula
    knots, first = np.unique(x, return_index=True)
    yield LookupTable(column, source, knots, y[first])


def dummy_sets(columns: Sequence[Column], rows: Floats) -> list[list[int]]:
    """Find sets of two-valued columns of which at most one is ever on, as lists of positions.

    A shared prefix in their names helps, but is not needed.
    """
    at = [i for i, c in enumerate(columns) if c.kind is Kind.BINARY and not c.gaps]
    on = (rows[:, at] == [on_code(columns[i]) for i in at]).astype(np.float32)
    shared = on.T @ on
    sizes = np.diag(shared).astype(float)
    named: dict[str, list[int]] = {}
    for k, i in enumerate(at):
        for end in re.finditer(r"[_=:.\[ ]", name := str(columns[i].name)):
            named.setdefault(name[: end.end()], []).append(k)

    def expected(members: list[int]) -> float:
        if sizes[members].sum() == len(rows):
            return np.inf
        return float(sizes[members].sum() ** 2 - sizes[members] @ sizes[members]) / 2 / len(rows)

    sets, free = [], set(range(len(at)))
    for prefix in sorted(named, key=lambda prefix: (len(prefix), prefix)):
        members = named[prefix]
        exclusive = shared[np.ix_(members, members)].sum() == sizes[members].sum()
        if exclusive and free >= set(members) and expected(members) > _SHARED_ROWS_IF_NAMED:
            sets.append(members)
            free -= set(members)
    for first in (by_size := np.argsort(-sizes, kind="stable").tolist()):
        if first not in free:
            continue
        members = [first]
        for other in by_size:
            if other in free and not shared[other, members].any():
                gain = expected([*members, other]) - expected(members)
                if gain > _SHARED_ROWS:
                    members.append(other)
        if members[1:]:
            sets.append(members)
            free -= set(members)
    return [[at[k] for k in sorted(members)] for members in sets]
