"""Choosing a column's parametric mechanism, or honouring the user's choice."""

from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import partial
from typing import cast

import numpy as np
from sklearn.base import is_classifier

from causalfair.inputs.columns import Kind
from causalfair.inputs.errors import ConvergenceError, InputTypeError
from causalfair.inputs.kinds import KIND_NAMES
from causalfair.inputs.settings import check_choice
from causalfair.mechanisms import supplied
from causalfair.mechanisms.base import Constant, ContinuousRank, Description, GumbelMax, Mechanism
from causalfair.mechanisms.cases import Probabilities, Sample
from causalfair.mechanisms.families.cumulative_link import fit_cumulative
from causalfair.mechanisms.families.multinomial import fit_multinomial
from causalfair.mechanisms.families.negative_binomial import could_be_count, fit_negative_binomial
from causalfair.mechanisms.families.point_masses import Hurdle, could_be_censored, fit_censored
from causalfair.mechanisms.flexible.continuous import fit_continuous
from causalfair.mechanisms.flexible.levels import fit_levels
from causalfair.mechanisms.reuse import reused
from causalfair.mechanisms.supplied import Custom


def read_choice(name: Hashable, choice: object) -> tuple[Kind | None, bool]:
    """Check a user's choice; return the kind that it forces, and whether it gives floats."""
    if choice is None or isinstance(choice, supplied.FittedClassifier | Mechanism):
        return None, False
    if isinstance(choice, str):
        check_choice(f"mechanisms[{name!r}]", choice, ["linear", *KIND_NAMES])
        return KIND_NAMES.get(choice), choice == "linear"
    if not isinstance(choice, type):
        if isinstance(choice, supplied.KnownEquation) or supplied.is_invertible(choice):
            return None, True
        if hasattr(choice, "get_params") and hasattr(choice, "predict"):
            return None, not is_classifier(choice)
    raise InputTypeError(
        f"The mechanism for {name!r} must be 'linear', a column kind, a scikit-learn estimator, "
        f"a `KnownEquation` or an instance of `extend.Mechanism`; got {choice!r}."
    )


def fit_mechanism(sample: Sample, choice: object, seed: int) -> Mechanism:
    """Fit the mechanism that the user chose for a column, or else the best automatic one."""
    if isinstance(choice, Mechanism):
        return Custom(choice, sample)
    if isinstance(choice, supplied.KnownEquation):
        return supplied.fit_known(choice, sample)
    if isinstance(choice, supplied.FittedClassifier):
        return choice.mechanism(sample)
    if supplied.is_invertible(choice):
        return supplied.fit_invertible(choice, sample)
    if choice is not None and not isinstance(choice, str):
        return supplied.fit_estimator(choice, sample, seed)
    if choice == "linear":
        return supplied.fit_linear(sample)
    try:
        return _automatic(sample)
    except ConvergenceError as error:
        raise ConvergenceError(
            f"No mechanism could be fitted for {sample.column.name!r}. {error} Look for extreme "
            f"values, or choose one, as in `mechanisms={{{sample.column.name!r}: 'linear'}}`."
        ) from error


@reused
def _automatic(sample: Sample) -> Mechanism:
    """Fit the families that suit the column's kind, and return the best."""
    column = sample.column
    if np.ptp(sample.y) == 0:
        return Constant()
    if column.kind is Kind.UNORDERED:
        return fit_levels(sample, partial(_fit_unordered, n_levels=len(column.values)))
    if column.kind is Kind.CONTINUOUS:
        law, description = fit_continuous(sample)
        return ContinuousRank(law, column, description)
    if column.kind is Kind.POINT_MASS:
        hurdle = Hurdle(sample, _fit_segments, fit_continuous)
        return _better(hurdle, fit_censored, sample) if could_be_censored(column) else hurdle
    return fit_levels(sample, _fit_ordered)


def _fit_unordered(sample: Sample, n_levels: int) -> Mechanism:
    return GumbelMax(*fit_multinomial(sample, n_levels), n_levels)


def _fit_ordered(sample: Sample) -> Mechanism:
    """Fit a cumulative link and, for counts, a negative binomial; return the better."""
    free = fit_cumulative(sample)
    return _better(free, fit_negative_binomial, sample) if could_be_count(sample.column) else free


def _better(
    flexible: Mechanism, fit: Callable[[Sample, float], Mechanism], sample: Sample
) -> Mechanism:
    """Fit a rigid family, and return it if its AIC is lower than the flexible one's.

    BIC's higher price on parameters would let a rigid family win that fits badly.
    """
    with suppress(ConvergenceError):
        rigid = fit(sample, flexible.description.aic)
        if rigid.description.aic < flexible.description.aic:
            return rigid
    return flexible


def _fit_segments(sample: Sample, n_segments: int) -> tuple[Probabilities, Description]:
    """Fit the chances of a hurdle's segments."""
    family = fit_cumulative if n_segments == 2 else partial(_fit_unordered, n_levels=n_segments)
    fit = fit_levels(sample, family)
    law = fit.probabilities if isinstance(fit, GumbelMax) else cast(Probabilities, fit)
    return law, fit.description
