"""The columns and categories that a fitted formula, of patsy or formulaic, relies on."""

import ast
import re
from collections.abc import Collection, Hashable, Iterator, Sequence
from typing import Any

import pandas as pd

from causalfair.inputs.errors import InputError
from causalfair.inputs.libraries.intake import Intake, find_columns, require_numbers


def formula_intake(spec: Any, trained: Collection[Hashable], data: pd.DataFrame) -> Intake:
    """`trained` tells the names of columns from those of functions and modules."""
    factors = [(_parsed(code, trained), levels) for code, levels in _factors(spec)]
    names = dict.fromkeys(name for tree, _ in factors for name in _names(tree, trained))
    if not names:
        raise InputError(
            "The model's formula names no column. Write `y ~ age`, not `y ~ table.age`, and fit "
            "it with `data=table`."
        )
    columns = dict(zip(names, find_columns(names, data), strict=True))
    categories, allowed = {}, {}
    for tree, levels in factors:
        wrapped = _argument(tree, "C")
        if (name := _name(wrapped or tree, trained)) is None:
            continue
        column = columns[name]
        if levels is not None:
            allowed[column] = levels  # formulaic would score a new label as the baseline
            if wrapped is None and data[column].dtype.kind != "b":
                categories[column] = levels  # and would multiply integer labels in
        elif wrapped is None:
            require_numbers(data, [column])
    return Intake(tuple(columns.values()), categories, allowed, formula=True)


def _factors(spec: Any) -> Iterator[tuple[str, Sequence[Any] | None]]:
    """Each factor's code, and its categories if it has any."""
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
    """As Python, with every quoted name in the form `Q("name")`."""
    code = f"Q({code!r})" if code in trained else code
    return ast.parse(re.sub("`([^`]*)`", lambda name: f"Q({name[1]!r})", code), mode="eval").body


def _argument(tree: ast.AST, function: str) -> ast.AST | None:
    if isinstance(tree, ast.Call) and getattr(tree.func, "id", None) == function and tree.args:
        return tree.args[0]
    return None


def _name(tree: ast.AST, trained: Collection[Hashable]) -> str | None:
    """The column that an expression is, if it is no more than one."""
    if isinstance(quoted := _argument(tree, "Q"), ast.Constant):
        return str(quoted.value)
    return tree.id if isinstance(tree, ast.Name) and tree.id in trained else None


def _names(tree: ast.AST, trained: Collection[Hashable]) -> Iterator[str]:
    called = [node.func for node in ast.walk(tree) if isinstance(node, ast.Call)]
    for node in ast.walk(tree):
        if node not in called and (name := _name(node, trained)) is not None:
            yield name
