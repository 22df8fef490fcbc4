"""What the regressions of statsmodels and glum learnt of their columns, and what they return.

Either may have been fitted from a formula, by patsy or formulaic. `supported.Library` describes the
arguments of `*_names`, `*_inputs` and `*_output`.
"""

import ast
import re
from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from causalfair.inputs.errors import InputError
from causalfair.inputs.libraries.intake import Input, unnamed
from causalfair.inputs.libraries.output import Output, binary_output
from causalfair.inputs.libraries.wrappers import lineage

# statsmodels

# Those whose `predict` gives one value from the row alone. Others need a second table, as the
# zero-inflated do, or give a column for each class, or forecast a series.
_KNOWN = {
    *("OLS", "WLS", "GLS", "RLM", "QuantReg", "MixedLM", "GLM", "GEE", "BetaModel"),
    *("Logit", "Probit", "Poisson", "GeneralizedPoisson", "NegativeBinomial", "NegativeBinomialP"),
}


def statsmodels_names(results: Any) -> list[Any]:
    if has_formula(results):
        return _formula_names(results)
    held = results.model.data
    if not isinstance(held.orig_exog, pd.DataFrame | pd.Series):
        raise InputError(
            f"This {type(results.model).__name__} does not know its columns by name. Fit it from "
            "a formula, or on a DataFrame without `remove_data`; or pass a function."
        )
    return list(pd.DataFrame(held.orig_exog))  # `exog_names` may also name a dispersion


def statsmodels_constants(results: Any) -> tuple[tuple[int, Hashable, float], ...]:
    """Give the position, name and value of the intercept's column, if there is one."""
    if has_formula(results) or (position := results.model.data.const_idx) is None:
        return ()
    name = statsmodels_names(results)[position]
    return ((int(position), name, float(results.model.exog[0, position])),)


def statsmodels_inputs(results: Any, columns: Sequence[Hashable], rows: object) -> list[Input]:
    if has_formula(results):
        return _formula_inputs(results, columns)
    return [Input(name, "numbers", categorical=False, strict=True) for name in columns]


def statsmodels_output(results: Any, last: Any) -> Output:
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
    return results.predict(rows if has_formula(results) else rows.astype(float))


def _was_given(model: Any, name: str) -> bool:
    """Whether the model was fitted with an offset or an exposure, as `name` says."""
    if (values := getattr(model, name, None)) is not None:
        return bool(np.any(values))  # an exposure is stored as its logarithm
    if hasattr(model, f"_has_{name}"):
        return bool(getattr(model, f"_has_{name}"))
    return model.exog is None and name in vars(model)  # `remove_data` left None in its place


def _check_coded_target(model: Any) -> None:
    """Refuse a target of labels: a formula counts the first label as the success."""
    names = model.endog_names
    if isinstance(names, list) and all(re.fullmatch(r".+\[.*\]", str(name)) for name in names):
        raise InputError(
            f"This model predicts the probability of {names[0]}, the first of its target's "
            "labels. Fit it on a target of 0 and 1, or pass a function: "
            f"`lambda rows: 1 - results.predict(rows)` is the probability of {names[-1]}."
        )


# glum


def glum_names(model: Any) -> list[Any]:
    if has_formula(model):
        return _formula_names(model)
    if not (hasattr(model, "has_missing_category_") or hasattr(model, "feature_dtypes_")):
        raise unnamed(model)
    # `feature_names_` has an entry for each category, and `predict` goes by position.
    return list(dict.fromkeys(model.term_names_))


def glum_inputs(model: Any, columns: Sequence[Hashable], rows: object) -> list[Input]:
    takes_gaps = model.cat_missing_method != "fail"
    if has_formula(model):
        return [replace(each, takes_gaps=takes_gaps) for each in _formula_inputs(model, columns)]
    if hasattr(model, "categorical_levels_"):
        levels = dict(model.categorical_levels_)
    else:
        dtypes = model.feature_dtypes_.items()
        levels = {name: dtype.categories for name, dtype in dtypes if dtype == "category"}
    return [
        Input(column, "category", labels=tuple(levels[name]), strict=True, takes_gaps=takes_gaps)
        if name in levels
        else Input(column, "numbers", categorical=False, strict=True)
        for column, name in zip(columns, glum_names(model), strict=True)
    ]


def glum_output(model: Any, last: Any) -> Output:
    if "BinomialDistribution" in lineage(last.family_instance, "glum"):
        return binary_output(model.predict)
    return Output(model.predict)


# Formulas


def has_formula(model: Any) -> bool:
    """Whether a model of statsmodels or glum was fitted from a formula."""
    if lineage(model, "statsmodels"):
        return hasattr(model.model, "formula")
    return getattr(model, "X_model_spec_", None) is not None


def _formula(model: Any) -> tuple[list[tuple[ast.AST, Sequence[Any] | None]], set[Hashable]]:
    """Parse each factor, with its categories if it has any, and name the training columns.

    Those names tell a column from a function or a module.
    """
    if lineage(model, "statsmodels"):
        held = model.model.data
        spec, trained = getattr(held, "model_spec", None) or held.design_info, set(held.frame)
    else:
        spec = model.X_model_spec_
        trained = set(map(str, spec.required_variables))
    return [(_parsed(code, trained), levels) for code, levels in _factors(spec)], trained


def _formula_names(model: Any) -> list[str]:
    factors, trained = _formula(model)
    names = dict.fromkeys(name for tree, _ in factors for name in _names(tree, trained))
    if not names:
        raise InputError(
            "The model's formula names no column. Write `y ~ age`, not `y ~ table.age`, and fit "
            "it with `data=table`."
        )
    return list(names)


def _formula_inputs(model: Any, columns: Sequence[Hashable]) -> list[Input]:
    factors, trained = _formula(model)
    column_of = dict(zip(_formula_names(model), columns, strict=True))
    inputs = []
    for tree, levels in factors:
        wrapped = _argument(tree, "C")
        if (name := _name(wrapped or tree, trained)) is None:
            if levels is None:  # an expression such as `np.log(pay)`
                used = (column_of[each] for each in _names(tree, trained))
                inputs += [Input(column, "numbers", categorical=False) for column in used]
        elif levels is None:
            inputs.append(Input(column_of[name], "numbers", categorical=False, strict=not wrapped))
        else:
            # formulaic would score a new label as the baseline, and multiply bare integers in.
            learnt = Input(column_of[name], "labels", labels=tuple(levels), strict=True)
            typed = wrapped is None and not all(isinstance(x, bool | np.bool_) for x in levels)
            inputs.append(replace(learnt, form="category") if typed else learnt)
    return inputs


def _factors(spec: Any) -> Iterator[tuple[str, Sequence[Any] | None]]:
    """Yield each factor's code, and its categories if it has any."""
    if hasattr(spec, "factor_infos"):
        for term in spec.terms:
            for factor in term.factors:
                levels = spec.factor_infos[factor].categories
                yield factor.code, None if levels is None else list(levels)
        return
    for term in spec.terms:
        for factor in term.factors:
            levels = spec.encoder_state.get(factor.expr, (None, {}))[1].get("categories")
            yield factor.expr, None if levels is None else list(levels)


def _parsed(code: str, trained: Collection[Hashable]) -> ast.AST:
    """Parse a factor as Python, with every quoted name in the form `Q("name")`."""
    code = f"Q({code!r})" if code in trained else code
    return ast.parse(re.sub("`([^`]*)`", lambda name: f"Q({name[1]!r})", code), mode="eval").body


def _argument(tree: ast.AST, function: str) -> ast.AST | None:
    """Return the first argument of an expression that calls `function`."""
    if isinstance(tree, ast.Call) and getattr(tree.func, "id", None) == function and tree.args:
        return tree.args[0]
    return None


def _name(tree: ast.AST, trained: Collection[Hashable]) -> str | None:
    """Name the column that an expression is, if it is no more than one."""
    if isinstance(quoted := _argument(tree, "Q"), ast.Constant):
        return str(quoted.value)
    return tree.id if isinstance(tree, ast.Name) and tree.id in trained else None


def _names(tree: ast.AST, trained: Collection[Hashable]) -> Iterator[str]:
    """Yield the columns that an expression uses."""
    called = [node.func for node in ast.walk(tree) if isinstance(node, ast.Call)]
    for node in ast.walk(tree):
        if node not in called and (name := _name(node, trained)) is not None:
            yield name
