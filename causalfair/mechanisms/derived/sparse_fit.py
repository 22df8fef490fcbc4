"""Which few columns add up, or multiply up, to another."""

from collections.abc import Iterator, Sequence

import numpy as np

from causalfair._utils.arrays import Floats, distinct_rows, spread_sample
from causalfair.inputs.encoding.columns import Column
from causalfair.mechanisms.derived.arithmetic import fit_arithmetic, is_number, magnitudes, numbers
from causalfair.mechanisms.derived.formula import Formula

_ROWS = 1500
_FEWEST_ROWS = 20
_LEFT = 0.02  # the share of a column's variance that rounding may leave unexplained
_MOST_TERMS = 16
_TRIES = 4


def arithmetic_relations(columns: Sequence[Column], rows: Floats) -> list[list[Formula]]:
    """Each relation among numeric columns, solved for every column that it can be solved for."""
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
    table = numbers(columns, rows[spread_sample(len(rows), _ROWS)], through_gaps)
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
    """The columns of zeros and ones that are 1 wherever the target is not 0."""
    binary = np.isin(table, (0, 1)).all(axis=0) & (table[np.abs(table[:, target]) > 0] == 1).all(0)
    return [[i] for i in np.flatnonzero(binary).tolist() if i != target]


def _supports(values: Floats) -> Iterator[tuple[int, list[int]]]:
    """The columns that the others fit closely. Sources are known wherever their result is."""
    known = ~np.isnan(values)
    first, pattern = distinct_rows(known.T.astype(float))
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
            while len(barred) <= _TRIES and (sets := list(_forward(moments, target, barred))):
                yield from ((int(at[target]), at[chosen].tolist()) for chosen in sets)
                barred.append(sets[0][0])


def _forward(moments: Floats, target: int, barred: list[int]) -> Iterator[list[int]]:
    """Ever larger sets that fit the target closely, each without the columns that became idle."""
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
