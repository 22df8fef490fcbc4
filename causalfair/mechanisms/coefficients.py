"""The coefficients of a parametric equation, with their errors, in the parents' own units."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache, partial, reduce
from itertools import product
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from scipy import linalg

from causalfair._utils.arrays import Floats
from causalfair.inputs.columns import Column, Dummies, Kind
from causalfair.inputs.errors import InputError
from causalfair.mechanisms.base import ContinuousRank, DiscreteRank, GumbelMax
from causalfair.mechanisms.cases import Sample
from causalfair.mechanisms.families.cumulative_link import LINKS, CumulativeLink
from causalfair.mechanisms.families.location_scale import LocationScaleLaw
from causalfair.mechanisms.families.multinomial import MultinomialLaw
from causalfair.mechanisms.families.negative_binomial import CountLaw
from causalfair.mechanisms.families.point_masses import Censored, Hurdle
from causalfair.mechanisms.flexible.levels import LearnedLevels
from causalfair.mechanisms.gaps import Filled, WithGaps, parts, without_gaps
from causalfair.mechanisms.regression.basis import Basis, Factor, Term, cross_product
from causalfair.mechanisms.regression.likelihood import Equations, LikelihoodFit
from causalfair.mechanisms.supplied import Additive

# A sum of products of named quantities. The empty product is the intercept.
Form: TypeAlias = dict[tuple[str, ...], float]

_MOST_COEFFICIENTS = 3000

_ONE: Form = {(): 1.0}


def forms(basis: Basis, terms: Iterable[Term]) -> list[Form]:
    """Rewrite each column of a design as a sum of products of the parents in their own units."""
    return [times(each) for term in terms for each in product(*(_factor(basis, f) for f in term))]


def times(factors: Iterable[Form]) -> Form:
    """Multiply forms out into one."""

    def both(left: Form, right: Form) -> Form:
        result: Form = defaultdict(float)
        for (a, x), (b, y) in product(left.items(), right.items()):
            result[tuple(sorted(a + b))] += x * y
        return dict(result)

    return reduce(both, factors, {(): 1.0})


def indicator(column: Column, code: float) -> Form:
    """Write the indicator of one label in terms of the labels that are not the reference."""
    first = reference(column)
    if code != first:
        return {(f"{column.name}[{column.levels[int(code)]}]",): 1.0}
    others = (indicator(column, other) for other in column.values if other != first)
    return {(): 1.0} | {name: -1.0 for other in others for name in other}


def reference(column: Column) -> int:
    """Choose the reference label: the commonest or, of two numbers or truth values, the lower."""
    numbers = len(column.levels) == 2 and all(isinstance(v, int | float) for v in column.levels)
    return int(np.argmin(np.array(column.levels))) if numbers else 0


def as_matrix(columns: Sequence[Form]) -> tuple[list[str], Floats]:
    """Return the products' names, and the matrix that maps the design's coefficients to theirs."""
    products = sorted(dict.fromkeys(name for form in columns for name in form), key=len)
    matrix, row = np.zeros((len(products), len(columns))), {p: i for i, p in enumerate(products)}
    for k, form in enumerate(columns):
        matrix[[row[name] for name in form], k] = list(form.values())
    return list(map(_name, products)), matrix


def _name(names: tuple[str, ...]) -> str:
    powers = (f"{n}^{names.count(n)}" if names.count(n) > 1 else n for n in dict.fromkeys(names))
    return ":".join(powers) or "intercept"


def _factor(basis: Basis, factor: Factor) -> list[Form]:
    """Rewrite one standardised factor in its parent's units; a form for each of its columns."""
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
    form: Form = {(names[factor.shape],): 1.0}
    return [standard(form, shapes.mass_share, 1) if factor.shape == "mass" else form]


class _Estimates(NamedTuple):
    """Coefficients and their covariance, with the form that each multiplies."""

    forms: list[Form]
    values: Floats
    covariance: Floats

    def scaled(self, factor: float) -> "_Estimates":
        return _Estimates(self.forms, factor * self.values, factor**2 * self.covariance)

    def plus(self, known: list[Form], values: Any) -> "_Estimates":
        covariance = np.pad(self.covariance, (0, len(known)))
        return _Estimates(self.forms + known, np.r_[self.values, values], covariance)

    def frame(self) -> pd.DataFrame:
        names, matrix = as_matrix(self.forms)
        errors = np.sqrt((matrix @ self.covariance * matrix).sum(axis=1).clip(0))
        return pd.DataFrame({"estimate": matrix @ self.values, "std_error": errors}, index=names)


class LinearPredictor(NamedTuple):
    """One linear predictor of an equation.

    Its standard errors take a refit, so `estimates` computes them only when it is called.
    """

    scale: str
    estimates: Callable[[], _Estimates]


def table(found: Sequence[LinearPredictor]) -> pd.DataFrame:
    """Stack the predictors' coefficients and standard errors into one frame."""
    frames = [part.estimates().frame().assign(scale=part.scale) for part in found]
    return pd.concat(frames).rename_axis("term")


def parts_of(fitted: object, sample: Sample) -> list[LinearPredictor]:
    """List the linear predictors of a mechanism or its law; none if it is not parametric."""
    match fitted:
        case Filled():
            return parts_of(fitted.mechanism, without_gaps(sample))
        case WithGaps():
            states, recorded = parts(sample)
            value = parts_of(fitted.value, recorded)
            return value and value + parts_of(fitted.state, states)
        case LearnedLevels() if not fitted.indexes.members:
            return parts_of(fitted.mechanism, sample)
        case ContinuousRank():
            return parts_of(fitted.law, sample)
        case DiscreteRank() | GumbelMax():
            return parts_of(fitted.probabilities, sample)
        case Additive() if isinstance(fitted.predict, Equations):
            return [
                LinearPredictor(
                    str(sample.column.name), partial(_least_squares, fitted.predict, sample)
                )
            ]
    return next((read(fitted, sample) for kind, read in _READERS if isinstance(fitted, kind)), [])


def _least_squares(line: Equations, sample: Sample) -> _Estimates:
    """Read a least-squares line, with classical errors or, under weights, the sandwich's."""
    terms, weights = line.terms["location"], sample.effective_weights
    design, squares = line.basis.design(terms, sample.x), (sample.y - line(sample.x)[0]) ** 2
    moments = cross_product(design, weights, design)
    if np.linalg.matrix_rank(moments, rtol=1e-12, hermitian=True) < len(moments):
        raise InputError(
            f"The parents of {sample.column.name!r} are collinear, so no coefficient is "
            "identified. Leave out one that the others determine."
        )
    inverse, spare = np.linalg.inv(moments), max(len(sample) - len(moments), 1)
    covariance = inverse * squares.sum() / spare
    if sample.weights is not None:
        covariance = inverse @ cross_product(design, weights**2 * squares, design) @ inverse
    return _Estimates(forms(line.basis, terms), line.coefficients["location"], covariance)


class _Predictors:
    """Reads the estimates of a maximum-likelihood fit, by predictor."""

    def __init__(self, own: Equations, refit: Callable[[], tuple[LikelihoodFit, Any]]) -> None:
        self.own, self.refit = own, cache(refit)

    def __call__(self, name: str, cuts: Sequence[Form] = ()) -> _Estimates:
        """Read one predictor, with the cut points if `cuts` gives the forms they multiply."""
        fit, squares = self.refit()
        at = np.r_[: len(cuts), fit.place(name)].astype(np.intp)
        values = np.r_[fit.cuts[: len(cuts)], self.own.coefficients[name]]
        columns = [*cuts, *forms(self.own.basis, self.own.terms[name])]
        return _Estimates(columns, values, fit.covariance(squares)[np.ix_(at, at)])


def _location_scale(law: LocationScaleLaw, sample: Sample) -> list[LinearPredictor]:
    """List the predictors of a location-scale law: location, log spread and any shapes."""
    standard, name = law.standard, sample.column.name
    read, scale = _Predictors(law.equations, partial(law.refitted, sample)), standard.scale
    floor = f"{name} {'-' if scale.floor > 0 else '+'} {abs(scale.floor):.6g}"
    text = {
        "raw": str(name),
        "logit": f"logit({name} between {scale.floor:.6g} and {scale.ceiling:.6g})",
        "learned": f"an increasing curve of {name}, on which the noise has a spread of about 1",
    }.get(scale.name, f"{scale.name}({floor if scale.floor else name})")

    def location() -> _Estimates:
        line = forms(standard.line.basis, standard.line.terms["location"])
        found = read("location").scaled(standard.unit)
        return found.plus(line, standard.line.coefficients["location"])

    spread = LinearPredictor(
        f"log spread of {text}", lambda: read("scale").plus([_ONE], np.log(standard.unit))
    )
    shapes = [key for key, terms in list(law.equations.terms.items())[2:] if terms]
    shape = [LinearPredictor(f"{key} of the noise", partial(read, key)) for key in shapes]
    return [LinearPredictor(text, location), spread, *shape]


def _censored(fitted: Censored, sample: Sample) -> list[LinearPredictor]:
    """List the predictors of a Tobit model: the latent location and its log spread."""
    column, read = fitted.column, _Predictors(fitted.equations, partial(fitted.refitted, sample))
    text = f"{column.name} before censoring"
    return [
        LinearPredictor(
            text, lambda: read("location").scaled(column.scale).plus([_ONE], column.mean)
        ),
        LinearPredictor(
            f"log spread of {text}", lambda: read("scale").plus([_ONE], np.log(column.scale))
        ),
    ]


def _counts(law: CountLaw, sample: Sample) -> list[LinearPredictor]:
    """List the predictors of a negative binomial: log mean and log dispersion."""
    column, read = sample.column, _Predictors(law.equations, partial(law.refitted, sample))
    return [
        LinearPredictor(
            f"log mean of {column.name}", lambda: read("location").plus([_ONE], np.log(column.step))
        ),
        LinearPredictor(f"log dispersion of {column.name}", partial(read, "scale")),
    ]


def _cumulative(fitted: CumulativeLink, sample: Sample) -> list[LinearPredictor]:
    """List the predictors of a cumulative link. With two levels, it is the chance of one."""
    column, read = sample.column, _Predictors(fitted.equations, partial(fitted.refitted, sample))
    if len(fitted.levels) == 2:
        flip = reference(column) if len(column.levels) == 2 else 0
        link = fitted.link if flip else LINKS[fitted.link].mirror
        chance = "log-odds" if link == "logit" else f"{link} of the chance"
        text = f"{chance} that {_is(column, fitted.levels[1 - flip])}"
        return [
            LinearPredictor(text, lambda: read("location", [{(): -1.0}]).scaled(-1 if flip else 1))
        ]
    text = f"latent {column.name} (cumulative {fitted.link})"
    found = [LinearPredictor(text, partial(_latent, fitted, read, sample))]
    if fitted.equations.terms["scale"]:
        found.append(LinearPredictor(f"log spread of {text}", partial(read, "scale")))
    return found


def _latent(fitted: CumulativeLink, read: _Predictors, sample: Sample) -> _Estimates:
    """Read the latent location of a cumulative link.

    The cut points absorb its intercept. Where groups have their own cut points, their mean shift
    counts as part of the group's coefficient.
    """
    finite, groups = np.isfinite(fitted.edges), fitted.groups
    counts = np.bincount(np.searchsorted(fitted.levels, sample.y), sample.effective_weights)
    shown = np.diff(np.where(finite, fitted.edges, np.sign(fitted.edges) * 1e300)) > 0
    has_cut = shown & finite[:, :-1]  # by set and level: the cut below that level
    shares = counts * has_cut.all(axis=0)
    shares = shares / (shares.sum() or 1)
    members = [
        times(
            indicator(sample.parents[i], code)
            for i, code in zip(groups.positions, key, strict=True)
        )
        for key in groups.keys[1 : len(fitted.edges)]
    ]
    cuts = []
    for cut_set, level in zip(*np.nonzero(has_cut), strict=True):
        form: Form = {}
        for member in members[cut_set - 1 : cut_set] if cut_set else members:
            for name, value in member.items():
                form[name] = form.get(name, 0.0) + value * shares[level] * (-1 if cut_set else 1)
        cuts.append(form)
    found = read("location", cuts)
    return found._replace(forms=[{k: v for k, v in form.items() if k} for form in found.forms])


def _multinomial(law: MultinomialLaw, sample: Sample) -> list[LinearPredictor]:
    """List the log-odds of each level against the commonest."""
    column, (width, n_levels) = sample.column, law.coefficients.shape

    @cache
    def covariance() -> Floats:
        if law.coefficients.size > _MOST_COEFFICIENTS:
            raise InputError(
                f"The equation of {column.name!r} has {law.coefficients.size:,} coefficients; the "
                f"limit for their errors is {_MOST_COEFFICIENTS:,}. Merge rare categories."
            )
        design, p = law.basis.design(law.terms, sample.x), law(sample.x)[:, 1:].T
        weights = sample.effective_weights

        def blocks(left: Floats, right: Floats, by: Floats) -> Floats:
            return np.block(
                [[cross_product(design, by * a * b, design) for b in right] for a in left]
            )

        own = linalg.block_diag(*(cross_product(design, weights * each, design) for each in p))
        ridge = np.tile(law.basis.ridge(law.terms), n_levels - 1) / 2  # a contrast has two priors
        inverse = np.linalg.inv(own - blocks(p, p, weights) + np.diag(ridge))
        if sample.weights is None:
            return np.asarray(inverse)
        residuals = (sample.y == np.arange(1, n_levels)[:, None]) - p
        return np.asarray(inverse @ blocks(residuals, residuals, weights**2) @ inverse)

    def contrast(level: int) -> _Estimates:
        at, values = slice((level - 1) * width, level * width), law.coefficients
        return _Estimates(
            forms(law.basis, law.terms), values[:, level] - values[:, 0], covariance()[at, at]
        )

    return [
        LinearPredictor(
            f"log-odds that {_is(column, k)} rather than {_label(column, 0)}", partial(contrast, k)
        )
        for k in range(1, n_levels)
    ]


def _hurdle(fitted: Hurdle, sample: Sample) -> list[LinearPredictor]:
    """List the predictors of a hurdle's segments, and then of the law within each."""
    segment, name = fitted.segment(sample.y), sample.column.name
    labels = tuple(
        f"{low:g}" if low == high else f"between {low:g} and {high:g}"
        for low, high in zip(fitted.low, fitted.high, strict=True)
    )
    which = replace(sample, column=replace(sample.column, levels=labels), y=segment * 1.0)
    found = [parts_of(fitted.probabilities, which)]
    for s, law in fitted.laws.items():
        within = parts_of(law, sample.take(segment == s))
        found.append([p._replace(scale=f"{p.scale}, where {name} is {labels[s]}") for p in within])
    return [part for each in found for part in each] if all(found) else []


def _label(column: Column, code: float) -> str:
    if len(column.levels) <= code or not column.levels:
        return f"{code:g}"
    return "missing" if (label := column.levels[int(code)]) is None else str(label)


def _is(column: Column, code: float) -> str:
    return (
        f"{'the dummy' if isinstance(column, Dummies) else column.name} is {_label(column, code)}"
    )


_READERS: tuple[tuple[type, Callable[[Any, Sample], list[LinearPredictor]]], ...] = (
    (LocationScaleLaw, _location_scale),
    (Censored, _censored),
    (CountLaw, _counts),
    (CumulativeLink, _cumulative),
    (MultinomialLaw, _multinomial),
    (Hurdle, _hurdle),
)
