"""What a fitted engine remembers of its last audit, so that another threshold is quick to try.

The scores of the counterfactuals do not depend on where they are cut. They are kept with the
engine, are never stored with it, and serve only the same model on the same table.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from causalfair.counterfactuals.question import Question

_MOST_ROWS = 100_000  # the scores of more would take much memory


class _Audit(NamedTuple):
    model: Any
    question: Question


def remembering(question: Question, model: Any) -> Question:
    """Give a question the memory of the last audit if that was alike, and else a new one."""
    if question.table is not None or question.rule.class_levels or len(question.data) > _MOST_ROWS:
        return question
    cache = question.engine._replicates
    last: _Audit | None = cache.get("last audit")
    if last is not None and last.model is model and _only_limits_differ(last.question, question):
        return replace(question, memory=last.question.memory)
    question = replace(question, memory={})
    # Without its engine, which would hold the cache that holds it and so never be freed at once.
    cache["last audit"] = _Audit(model, replace(question, engine=None))  # type: ignore[arg-type]
    return question


def _only_limits_differ(first: Question, second: Question) -> bool:
    """Say whether two questions send the same rows to the same places, and score them alike."""

    def asked(question: Question) -> tuple[Any, ...]:
        settings = replace(question.settings, threshold=None, tolerance=None)
        apart = question.clusters is None
        return settings, question.resolving, question.destinations.goals, apart

    return (
        asked(first) == asked(second)
        and np.array_equal(first.scores, second.scores)  # a model may be refitted in place
        and np.array_equal(first.groups.of_row, second.groups.of_row)
        and np.array_equal(first.weights, second.weights)
        and first.data.equals(second.data)
    )
