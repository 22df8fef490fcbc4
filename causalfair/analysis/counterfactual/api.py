"""Counterfactual fairness: would this person have been scored otherwise in another group?"""

from collections.abc import Hashable, Iterable
from typing import Any, Literal, Unpack, overload

import pandas as pd

from causalfair.analysis.core.exclusion import of_known_groups
from causalfair.analysis.core.question import pose
from causalfair.analysis.core.settings import Options
from causalfair.analysis.counterfactual.dask_result import LazyCounterfactualResult
from causalfair.analysis.counterfactual.dask_run import evaluate_lazily, pose_briefly
from causalfair.analysis.counterfactual.evaluate import evaluate
from causalfair.analysis.counterfactual.result import CounterfactualResult
from causalfair.inputs.bands import Cuts
from causalfair.inputs.settings import Favorable
from causalfair.inputs.tables import Partitioned, is_partitioned


# pandas is untyped for mypy, so to it the first form covers the others. Editors see three.
@overload
def counterfactual_fairness(
    model: Any, data: pd.DataFrame, engine: Any, **options: Unpack[Options]
) -> CounterfactualResult: ...


@overload
def counterfactual_fairness(  # type: ignore[overload-cannot-match]
    model: Any, data: Partitioned, engine: Any, **options: Unpack[Options]
) -> LazyCounterfactualResult: ...


@overload
def counterfactual_fairness(  # type: ignore[overload-cannot-match]
    model: Any, data: Any, engine: Any, **options: Unpack[Options]
) -> CounterfactualResult: ...


def counterfactual_fairness(
    model: Any,
    data: Any,
    engine: Any,
    *,
    to: Any = None,
    threshold: float | None = None,
    tolerance: float | None = None,
    relative: bool = False,
    sample_weight: Any = None,
    unknown: Literal["raise", "exclude"] = "raise",
    pos_label: Hashable | None = None,
    favorable: Favorable = "high",
    resolving: Iterable[Any] = (),
    n_draws: int = 256,
    n_boot: int = 0,
    evidence: bool = True,
    bands: Cuts = None,
) -> CounterfactualResult | LazyCounterfactualResult:
    """Score everyone as they would have been in each group, and flag those it matters to.

    Parameters
    ----------
    model : fitted estimator, callable or str
        An estimator, pipeline, booster or statsmodels result fitted on a DataFrame; a function from
        a frame to scores; or the name of a graph column that holds recorded scores or decisions.
    data : DataFrame
        The people to audit. The index must not repeat, except in a Dask frame.
    engine : engine or CausalGraph
        If it is not fitted, a copy is fitted on `data`. A graph gets a `StructuralModel`.
    to : group label, or ``{column: label}``, optional
        Where to send everyone. By default each row goes to the other group in which its
        decision is likeliest to flip, among groups with at least 50 training rows; where there
        is none, to the largest that has 10. For a continuous attribute, it is a number or a
        function such as ``lambda age: age - 20``; by default each row is tried across the range.
    threshold : float, optional
        A decision is ``score > threshold``. By default the model's own, or else 0.5 for
        probabilities and for scores that are all 0 or 1; otherwise there is none.
    tolerance : float, optional
        Also flag rows whose absolute effect exceeds this.
    relative : bool
        Effects and `tolerance` are shares of the person's own score, as suits prices and pay: 0.05
        is 5%. Scores must be above zero. `threshold` stays in their units.
    sample_weight : array or column name, optional
        Survey weights or exposures, in any unit, for the fit and for every share and mean. Flags
        still count rows. An engine that is already fitted stays as it is. For Dask, a name.
    unknown : {"raise", "exclude"}
        What to do with rows whose group is missing. Excluded ones are counted in ``n_unknown``.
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
    evidence : bool
        Measure the engine's fitting error, for the result's `evidence`, for the intervals of its
        `expected` counts and for who is ``confirmed``. False saves time, and leaves noise in.
    bands : int, list of numbers, or dict of them by column, optional
        How a continuous attribute is cut into groups for the counts: a number of bands, or the
        values at which a new one starts. By default, up to five of about equal size.

    Returns
    -------
    CounterfactualResult
        For a Dask frame, a `LazyCounterfactualResult`.
    """
    given: Options = {
        "to": to,
        "threshold": threshold,
        "tolerance": tolerance,
        "relative": relative,
        "sample_weight": sample_weight,
        "unknown": unknown,
        "pos_label": pos_label,
        "favorable": favorable,
        "resolving": resolving,
        "n_draws": n_draws,
        "n_boot": n_boot,
        "evidence": evidence,
        "bands": bands,
    }
    data, options = of_known_groups([model], data, engine, given)
    if is_partitioned(data):
        question, sampled = pose_briefly(model, data, engine, **options)
        return evaluate_lazily(question, data, sampled)
    return evaluate(pose(model, data, engine, **options))
