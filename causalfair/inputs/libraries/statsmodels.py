"""The results of statsmodels' regressions, fitted from a formula or on a frame."""

import re
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from causalfair.inputs.errors import InputError
from causalfair.inputs.libraries.formulas import formula_intake
from causalfair.inputs.libraries.intake import Intake, find_columns, require_numbers
from causalfair.inputs.libraries.output import Output, binary_output
from causalfair.inputs.libraries.wrappers import lineage

# Those whose `predict` gives one value from the row alone. Others need a second table, as the
# zero-inflated do, or give a column for each class, or forecast a series.
_KNOWN = {
    *("OLS", "WLS", "GLS", "RLM", "QuantReg", "MixedLM", "GLM", "GEE", "BetaModel"),
    *("Logit", "Probit", "Poisson", "GeneralizedPoisson", "NegativeBinomial", "NegativeBinomialP"),
}


def intake(results: Any, data: pd.DataFrame) -> Intake:
    model = results.model
    held = model.data
    if hasattr(model, "formula"):
        spec = getattr(held, "model_spec", None) or held.design_info
        frame = getattr(held, "frame", None)
        return formula_intake(spec, set(data if frame is None else frame), data)
    if not isinstance(held.orig_exog, pd.DataFrame | pd.Series):
        raise InputError(
            f"This {type(model).__name__} does not know its columns by name. Fit it from a "
            "formula, or on a DataFrame without `remove_data`; or pass a function."
        )
    names = list(pd.DataFrame(held.orig_exog))  # `exog_names` may also name a dispersion
    constants = tuple(
        (i, name, float(model.exog[0, i]))
        for i, name in enumerate(names)
        if i == held.const_idx and (name == "const" or name not in data)
    )
    columns = find_columns((n for n in names if n not in [c[1] for c in constants]), data)
    require_numbers(data, columns)
    return Intake(columns, constants=constants)


def output(results: Any, last: Any) -> Output:
    if "Model" in lineage(last, "statsmodels") or not hasattr(last, "model"):
        raise InputError(f"This {type(last).__name__} is not fitted. Pass what `fit()` returns.")
    model = last.model
    kind = type(model).__name__
    if kind not in _KNOWN:
        raise InputError(
            f"It is unclear what score a statsmodels {kind} gives a row. Pass a function that "
            "calls `predict` and returns one number for each row."
        )
    if _was_given(model, "offset"):
        raise InputError(
            f"This {kind} was fitted with an offset, which `predict` leaves out unless it is "
            "given again. Pass a function such as "
            "`lambda rows: results.predict(rows, offset=np.log(rows['years']))`, or "
            "`lambda rows: results.predict(rows)` to audit the score without it."
        )
    predict = partial(_predict, results)
    found = Output(predict)
    family = lineage(getattr(model, "family", None), "statsmodels")
    if kind in ("Logit", "Probit") or "Binomial" in family:
        _check_coded_target(model)
        found = binary_output(predict)
    remarks = [kind]
    if _was_given(model, "exposure"):
        remarks.append("per unit of exposure")
    if kind == "MixedLM":
        remarks.append("fixed effects only")
    return replace(found, remark=", ".join(remarks))


def _predict(results: Any, rows: pd.DataFrame) -> Any:
    # Without a formula the frame becomes one array: of objects, if it holds truth values.
    return results.predict(rows if hasattr(results.model, "formula") else rows.astype(float))


def _was_given(model: Any, name: str) -> bool:
    if (values := getattr(model, name, None)) is not None:
        return bool(np.any(values))  # an exposure is stored as its logarithm
    if hasattr(model, f"_has_{name}"):
        return bool(getattr(model, f"_has_{name}"))
    return model.exog is None and name in vars(model)  # `remove_data` left None in its place


def _check_coded_target(model: Any) -> None:
    """A formula makes two columns of a target of labels, and the first counts as the success."""
    names = model.endog_names
    if isinstance(names, list) and all(re.fullmatch(r".+\[.*\]", str(name)) for name in names):
        raise InputError(
            f"This model predicts the probability of {names[0]}, the first of its target's "
            "labels. Fit it on a target of 0 and 1, or pass a function: "
            f"`lambda rows: 1 - results.predict(rows)` is the probability of {names[-1]}."
        )
