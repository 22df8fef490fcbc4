"""The libraries whose models do not follow scikit-learn's conventions. None is a dependency."""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from causalfair.inputs.libraries import boosters, regressions
from causalfair.inputs.libraries.intake import Input
from causalfair.inputs.libraries.output import Output
from causalfair.inputs.libraries.wrappers import lineage


class Library(NamedTuple):
    """How to read the models of one library.

    Attributes
    ----------
    names
        ``names(model)`` lists the model's columns, as `spell` writes the name of each.
    inputs
        ``inputs(model, columns, rows)`` says how it learnt them. `columns` are our names for them,
        and ``rows()`` returns the table that it is given, or None if that is not at hand.
    output
        ``output(model, last)`` says what `model` returns, which is or ends in the library's `last`.
    """

    names: Callable[[Any], list[Any]]
    inputs: Callable[[Any, boosters.Columns, boosters.Rows], list[Input]]
    output: Callable[[Any, Any], Output]
    spell: Callable[[Hashable], str] = str


_LIBRARIES = {
    "catboost": Library(
        boosters.catboost_names, boosters.catboost_inputs, boosters.catboost_output
    ),
    "glum": Library(regressions.glum_names, regressions.glum_inputs, regressions.glum_output),
    "lightgbm": Library(
        boosters.lightgbm_names,
        boosters.lightgbm_inputs,
        boosters.lightgbm_output,
        boosters.lightgbm_spelling,
    ),
    "statsmodels": Library(
        regressions.statsmodels_names,
        regressions.statsmodels_inputs,
        regressions.statsmodels_output,
    ),
    "xgboost": Library(
        boosters.xgboost_names,
        boosters.xgboost_inputs,
        boosters.xgboost_output,
        boosters.xgboost_spelling,
    ),
}


def library_of(model: object) -> Library | None:
    return next((library for name, library in _LIBRARIES.items() if lineage(model, name)), None)
