"""Counterfactual fairness: would this person have been scored otherwise in another group?"""

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
import pandas as pd

from causalfair.analysis.bootstrap import bootstrap
from causalfair.analysis.counterfactual_result import CounterfactualResult
from causalfair.analysis.effects import settle
from causalfair.analysis.question import Question, pose
from causalfair.analysis.verdicts import judge
from causalfair.engines.support import outside_support
from causalfair.inputs.arrays import Bools, Ints
from causalfair.inputs.labels import flat_index, group_index
from causalfair.inputs.settings import Favorable
from causalfair.report.document import people


def counterfactual_fairness(
    model: Any,
    data: pd.DataFrame,
    engine: Any,
    *,
    to: Any = None,
    threshold: float | None = None,
    tolerance: float | None = None,
    pos_label: Hashable | None = None,
    favorable: Favorable = "high",
    resolving: Iterable[Any] = (),
    n_draws: int = 256,
    n_boot: int = 0,
) -> CounterfactualResult:
    """Score everyone as they would have been in each group, and flag those it matters to.

    Parameters
    ----------
    model : fitted estimator, callable or str
        A scikit-learn estimator or pipeline fitted on a DataFrame; a function from a frame to
        scores; or the name of a graph column that holds recorded scores or decisions.
    data : DataFrame
        The people to audit. The index must not repeat.
    engine : engine or CausalGraph
        If it is not fitted, a copy is fitted on `data`. A graph gets a `StructuralModel`.
    to : group label, or ``{column: label}``, optional
        Where to send everyone. By default each row goes to the other group in which its
        decision is likeliest to flip, among groups with at least 50 training rows.
    threshold : float, optional
        A decision is ``score > threshold``. By default 0.5 for ``predict_proba`` and for
        scores that are all 0 or 1; otherwise there is none.
    tolerance : float, optional
        Also flag rows whose absolute effect exceeds this.
    pos_label : label, optional
        The class that the score speaks for; needed unless the labels are 0/1, -1/1 or boolean.
    favorable : {"high", "low"}
        Which score is good for the person.
    resolving : list of columns or of ``(cause, effect)`` edges
        Those whose dependence on the sensitive column is accepted: they pass on their factual
        values. The edge ``(x, outcome)`` means that the model sees the factual ``x``.
    n_draws : int
        The most draws per row, where discrete columns make a counterfactual a distribution. A row
        whose verdict is clear after a quarter of them, and at least 64, gets no more.
    n_boot : int
        Refits of the engine, each on a random half of its training rows, for 95% intervals on
        the effects and the stability of the flags. Twenty are enough for the intervals.

    Returns
    -------
    CounterfactualResult
    """
    return answer(
        pose(
            model,
            data,
            engine,
            to=to,
            threshold=threshold,
            tolerance=tolerance,
            pos_label=pos_label,
            favorable=favorable,
            resolving=resolving,
            n_draws=n_draws,
            n_boot=n_boot,
        )
    )


def answer(question: Question) -> CounterfactualResult:
    index, settings, notes = question.data.index, question.settings, list(question.notes)
    question, effects = settle(question, range(len(question.labels)))
    verdicts = judge(question, effects)
    labels, has_target = flat_index(question.labels), verdicts.target >= 0
    columns = {
        "group": labels[question.group],
        "score": question.scores,
        "counterfactual_group": target_labels(question, verdicts.target),
        "counterfactual_score": question.scores + verdicts.effect,
        "effect": verdicts.effect,
        "flip_probability": verdicts.flip,
        "flagged": maybe_flags(verdicts.flagged, verdicts.defined),
        "harmed": maybe_flags(verdicts.harmed, verdicts.defined),
        "borderline": maybe_flags(verdicts.borderline, verdicts.defined),
        "extrapolated": _extrapolated(question, verdicts.target),
    }
    if settings.n_boot:
        low, high, share = bootstrap(question, verdicts.target, verdicts.effect)
        columns["effect_low"], columns["effect_high"] = low, high
        columns["flag_stability"] = np.where(verdicts.defined, share, np.nan)
    if not has_target.all():
        notes.append(
            f"{(~has_target).sum():,} rows have no other group large enough to be a default "
            "target, so their effects and flags are missing. Pass `to`."
        )
    if extrapolated := int(columns["extrapolated"].sum()):
        notes.append(
            f"For {people(extrapolated)}, the counterfactual resembles nobody in the other group "
            "(`extrapolated`), so the verdict is less sure. Values never leave the training "
            "range, which can hide an effect."
        )
    scores = pd.DataFrame(
        question.scores[:, None] + effects.mean,
        index=index,
        columns=group_index(question.labels, question.sensitive),
    )
    return CounterfactualResult(pd.DataFrame(columns, index=index), scores, tuple(notes), question)


def target_labels(question: Question, target: Ints) -> pd.Index:
    if (target >= 0).all():
        return flat_index(question.labels)[target]
    return pd.Index([*question.labels, None], dtype=object, tupleize_cols=False)[target]


def maybe_flags(values: Bools, defined: Bools) -> Any:
    return values if defined.all() else pd.arrays.BooleanArray(values, ~defined)


def _extrapolated(question: Question, target: Ints) -> Bools:
    target = target[question.first]
    outside = np.zeros(len(target), dtype=bool)
    for group in np.unique(target[target >= 0]):
        rows = target == group
        outside[rows] = outside_support(question.simulation(question.first[rows], group))
    return outside[question.twin]
