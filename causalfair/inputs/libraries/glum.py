"""glum's generalised linear models."""

from typing import Any

import pandas as pd

from causalfair.inputs.libraries.formulas import formula_intake
from causalfair.inputs.libraries.intake import Intake, find_columns, require_numbers, unnamed
from causalfair.inputs.libraries.output import Output, binary_output
from causalfair.inputs.libraries.wrappers import lineage


def intake(model: Any, data: pd.DataFrame) -> Intake:
    if (spec := getattr(model, "X_model_spec_", None)) is not None:
        return formula_intake(spec, set(map(str, spec.required_variables)), data)
    if not (hasattr(model, "feature_dtypes_") or hasattr(model, "has_missing_category_")):
        raise unnamed(model)
    # `feature_names_` has an entry for each category, and `predict` goes by position.
    columns = find_columns(dict.fromkeys(model.term_names_), data)
    levels = {name: held for name, held in _levels(model).items() if name in columns}
    require_numbers(data, (name for name in columns if name not in levels))
    return Intake(columns, categories=levels, allowed=levels)


def output(model: Any, last: Any) -> Output:
    if "BinomialDistribution" in lineage(last.family_instance, "glum"):
        return binary_output(model.predict)
    return Output(model.predict)


def _levels(model: Any) -> dict[Any, list[Any]]:
    if hasattr(model, "categorical_levels_"):
        return dict(model.categorical_levels_)
    dtypes = model.feature_dtypes_.items()
    return {name: list(d.categories) for name, d in dtypes if isinstance(d, pd.CategoricalDtype)}
