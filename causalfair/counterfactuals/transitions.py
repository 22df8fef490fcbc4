"""Which grade people would have had: each row's chances, and the moves of each group."""

from itertools import product

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Floats, Ints, distinct, slices
from causalfair.counterfactuals.effects import first_draws, outputs_by_draw
from causalfair.counterfactuals.question import Question
from causalfair.inputs.labels import flat_index, spoken
from causalfair.report.document import Section


def grade_chances(question: Question, target: Ints, flip: Floats) -> Floats:
    """Give, by row and level, the chance of that grade at the row's target.

    Only the rows whose chance of a `flip` is above zero are drawn again.
    """
    levels, n_draws = np.arange(question.rule.best + 1), first_draws(question)
    chances = np.equal.outer(question.levels, levels) * 1.0
    movers = np.flatnonzero(flip > 0)
    first, twin = distinct([question.distinct.twin[movers]], len(movers))
    rows, found = movers[first], np.empty((len(first), len(levels)))
    for part in slices(len(rows), n_draws):
        drawn = outputs_by_draw(question, rows[part], target[rows[part]], n_draws).levels[0]
        found[part] = np.equal.outer(drawn, levels).mean(axis=0)
    chances[movers] = found[twin]
    return np.asarray(chances)


def transitions(question: Question, moves: Floats, expected: pd.DataFrame) -> pd.DataFrame:
    """Tabulate the moves of the groups in `expected`, so that they add up to its counts.

    `moves` holds weighted sums by group, real level and counterfactual level.
    """
    names, tables = flat_index(question.rule.names), []
    for own, row in zip(moves[moves.any(axis=(1, 2))], expected.itertuples(), strict=True):
        own = own * row.n / own.sum()
        own = _with_upward_total(own, row.harmed)
        own = _with_upward_total(own[::-1, ::-1], row.favored)[::-1, ::-1]
        tables.append(own + 0 * row.harmed)  # missing for a group that has no comparison
    pairs = list(product(expected.index, names))
    levels = [flat_index(each) for each in zip(*pairs, strict=True)]
    index = pd.MultiIndex.from_arrays(levels, names=["group", "grade"])
    return pd.DataFrame(np.vstack(tables), index, names.rename("counterfactual_grade"))


def _with_upward_total(table: Floats, total: float) -> Floats:
    """Make the moves to a better grade add up to `total`, and keep each real grade's size.

    Too many are thinned evenly. Too few are made up from those who stay, by one grade.
    """
    upward, staying = np.triu(table, 1), table.diagonal()[:-1]
    if upward.sum() > total:
        change = upward * (total / upward.sum() - 1)
    else:
        change = np.diag(staying * min((total - upward.sum()) / max(staying.sum(), 1e-300), 1), 1)
    return np.asarray(table + change - np.diag(change.sum(axis=1)))


def transitions_section(table: pd.DataFrame) -> Section:
    """Show the moves between grades."""
    meaning = (
        "Each row holds the people of a group who have one grade, spread over the grades that "
        "they would have had in the comparison group. Grades go from worst to best, so moves to "
        "the right add up to the harmed, and moves to the left to the favoured. These are rounded "
        "estimates."
    )
    shown = (
        table.dropna().round().astype(int).rename(columns=lambda name: f"would be {spoken(name)}")
    )
    return Section("Moves between grades", [shown.rename_axis(["group", "real grade"]), meaning])
