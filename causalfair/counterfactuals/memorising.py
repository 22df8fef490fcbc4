"""Whether a model knows the audited rows by heart."""

from functools import partial

import numpy as np

from causalfair._utils.arrays import row_order, spread_sample
from causalfair.counterfactuals.question import Question

_ROWS = (200, 3000)  # the fewest that can tell, and the most that are tried
_NUDGE = 0.06  # of the ranks
_LOST_SPREAD = 0.08  # the share of the scores' variance
_SURE = 4.0  # standard errors


def has_memorised(question: Question) -> bool:
    """Say whether the model is much surer of these very rows than of rows that are nearly the same.

    Each numeric input is exchanged among people of nearly the same rank in it. That hardly changes
    the spread of a model's scores on new rows. On rows whose labels it has learnt, it draws the
    scores back to the middle, as every counterfactual would.
    """
    return question.recall(("memorised", question.scores.tobytes()), partial(_is_surer, question))


def _is_surer(question: Question) -> bool:
    engine, data = question.engine, question.data
    ordered = {c.name for c in engine.schema_.columns if not c.levels and not c.derived}
    names = [name for name in question.inputs if name in ordered]
    if question.scorer.recorded is not None or not names or len(data) < _ROWS[0]:
        return False
    values = np.column_stack([engine.schema_[name].encode(data[name]) for name in names])
    rows = row_order(values.T, len(data))[spread_sample(len(data), _ROWS[1])]
    nudged, rng = data.take(rows), np.random.default_rng(engine.seed_)
    for name, own in zip(names, values[rows].T, strict=True):
        order, donors = np.lexsort([rng.random(len(rows)), own]), np.empty(len(rows), dtype=int)
        donors[order] = order[
            np.argsort(np.linspace(0, 1, len(rows)) + _NUDGE * rng.normal(size=len(rows)))
        ]
        nudged[name] = nudged[name].array.take(donors)
    try:
        scores = np.array([question.scores[rows], question.scorer(nudged)])
    except ValueError:  # the model refuses a combination that no real row has
        return False
    squares = (scores - scores.mean(axis=1, keepdims=True)) ** 2
    lost = squares[0] - squares[1]
    return bool(
        lost.mean() > max(_LOST_SPREAD * squares[0].mean(), _SURE * lost.std() / len(rows) ** 0.5)
    )
