"""Counterfactual fairness: would this person have been scored otherwise in another group?"""

from typing import Any

from causalfair.counterfactuals.options import Options
from causalfair.counterfactuals.over_graphs import audit_result
from causalfair.counterfactuals.result import CounterfactualResult


def counterfactual_fairness(
    model: Any, data: Any, engine: Any = None, **options: Any
) -> CounterfactualResult:
    """Score everyone as they would have been in each group, and flag those it matters to.

    This is `audit` without its group measures and its Lipschitz check.

    Parameters
    ----------
    model, data
        As in `audit`.
    engine : engine or CausalGraph, optional
        If it is not fitted, a copy is fitted on `data`. A graph gets a `StructuralModel`.
    **options
        Those of `audit`, such as `threshold`, `to`, or `sensitive` in place of a graph.

    Returns
    -------
    CounterfactualResult
        For a Dask frame, a `LazyCounterfactualResult`.
    """
    return audit_result(model, data, engine, Options.read(options), lazily=True)[1]
