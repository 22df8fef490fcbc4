"""Rewriting terms that were fitted in standardised parents in the parents' own units."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import reduce
from itertools import product
from typing import Any, TypeAlias

import numpy as np

from causalfair._utils.arrays import Floats
from causalfair.inputs.encoding.columns import Column, Kind
from causalfair.mechanisms.regression.basis import Basis, Factor, Term

# A sum of products of named quantities. The empty product is the intercept.
Form: TypeAlias = dict[tuple[str, ...], float]


def forms(basis: Basis, terms: Iterable[Term]) -> list[Form]:
    """One for each column of the design."""
    return [times(each) for term in terms for each in product(*(_factor(basis, f) for f in term))]


def times(factors: Iterable[Form]) -> Form:
    def both(left: Form, right: Form) -> Form:
        result: Form = defaultdict(float)
        for (a, x), (b, y) in product(left.items(), right.items()):
            result[tuple(sorted(a + b))] += x * y
        return dict(result)

    return reduce(both, factors, {(): 1.0})


def indicator(column: Column, code: float) -> Form:
    """Of one label, in terms of those that are not the reference."""
    first = reference(column)
    if code != first:
        return {(f"{column.name}[{column.levels[int(code)]}]",): 1.0}
    others = (indicator(column, other) for other in column.values if other != first)
    return {(): 1.0} | {name: -1.0 for other in others for name in other}


def reference(column: Column) -> int:
    """The commonest label; of two numbers or truth values, the lower."""
    numbers = len(column.levels) == 2 and all(isinstance(v, int | float) for v in column.levels)
    return int(np.argmin(np.array(column.levels))) if numbers else 0


def as_matrix(columns: Sequence[Form]) -> tuple[list[str], Floats]:
    """The products' names, and the map from the design's coefficients to theirs."""
    products = sorted(dict.fromkeys(name for form in columns for name in form), key=len)
    matrix, row = np.zeros((len(products), len(columns))), {p: i for i, p in enumerate(products)}
    for k, form in enumerate(columns):
        matrix[[row[name] for name in form], k] = list(form.values())
    return list(map(_name, products)), matrix


def _name(names: tuple[str, ...]) -> str:
    powers = (f"{n}^{names.count(n)}" if names.count(n) > 1 else n for n in dict.fromkeys(names))
    return ":".join(powers) or "intercept"


def _factor(basis: Basis, factor: Factor) -> list[Form]:
    column = basis.parents[factor.parent]
    if column.unordered:
        return [indicator(column, code) for code in column.values[1:]]
    shapes, name = basis.shapes(factor.parent), str(column.name)

    def standard(form: Form, mean: Any, scale: float) -> Form:
        return {key: value / scale for key, value in (form | {(): form.get((), 0) - mean}).items()}

    if column.kind is Kind.BINARY:
        return [standard(indicator(column, 1), shapes.mean, shapes.scale)]
    name = f"level({name})" if column.levels else name
    main = standard({(name,): 1.0}, shapes.mean, shapes.scale)
    if factor.shape == "main":
        return [main]
    if factor.shape == "square":
        return [standard(times([main, main]), 1, 1)]
    if factor.shape == "log":
        shifted = f"{name} + {shapes.offset:.6g}" if shapes.offset else name
        return [standard({(f"log({shifted})",): 1.0}, shapes.log_mean, shapes.log_scale)]
    names = {
        "mass": f"({name} at {', '.join(f'{mass:g}' for mass in column.masses)})",
        "step": f"({name} > {factor.at:.6g})",
        "curve": f"spline({name})[{int(factor.at) + 1}]",
    }
    return [{(names[factor.shape],): 1.0}]
