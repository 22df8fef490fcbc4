"""The coefficients of each parametric family."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg

from causalfair._utils.arrays import Floats
from causalfair.inputs.encoding.columns import Column
from causalfair.inputs.encoding.dummies import Dummies
from causalfair.inputs.errors import InputError
from causalfair.mechanisms.coefficients.units import (
    Form,
    as_matrix,
    forms,
    indicator,
    reference,
    times,
)
from causalfair.mechanisms.core.cases import Sample
from causalfair.mechanisms.core.coupling import ContinuousRank, DiscreteRank, GumbelMax
from causalfair.mechanisms.families.cumulative_link import CumulativeLink
from causalfair.mechanisms.families.hurdle import Hurdle
from causalfair.mechanisms.families.links import LINKS
from causalfair.mechanisms.families.location_scale import LocationScaleLaw
from causalfair.mechanisms.families.multinomial import MultinomialLaw
from causalfair.mechanisms.families.negative_binomial import CountLaw
from causalfair.mechanisms.families.tobit import Censored
from causalfair.mechanisms.flexible.learned import LearnedLevels
from causalfair.mechanisms.gaps import Filled, WithGaps, parts, without_gaps
from causalfair.mechanisms.regression.basis import cross_product
from causalfair.mechanisms.regression.likelihood import Equations, LikelihoodFit
from causalfair.mechanisms.supplied import Additive

_MOST_COEFFICIENTS = 3000


class _Estimates(NamedTuple):
    """A sum of coefficients times their forms."""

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


class Part(NamedTuple):
    """One linear predictor. Its errors take a refit, so they wait until they are asked for."""

    scale: str
    estimates: Callable[[], _Estimates]


def table(found: Sequence[Part]) -> pd.DataFrame:
    frames = [part.estimates().frame().assign(scale=part.scale) for part in found]
    return pd.concat(frames).rename_axis("term")


def parts_of(fitted: object, sample: Sample) -> list[Part]:
    """Of a mechanism or its law; none where it is not parametric."""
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
            return [Part(str(sample.column.name), partial(_least_squares, fitted.predict, sample))]
    return next((read(fitted, sample) for kind, read in _READERS if isinstance(fitted, kind)), [])


def _least_squares(line: Equations, sample: Sample) -> _Estimates:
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
    """The estimates of a maximum-likelihood fit, by predictor."""

    def __init__(self, own: Equations, refit: Callable[[], tuple[LikelihoodFit, Any]]) -> None:
        self.own, self.refit = own, cache(refit)

    def __call__(self, name: str, cuts: Sequence[Form] = ()) -> _Estimates:
        """With `cuts`, which are the forms that the cut points multiply."""
        fit, squares = self.refit()
        at = np.r_[: len(cuts), fit.place(name)].astype(np.intp)
        values = np.r_[fit.cuts[: len(cuts)], self.own.coefficients[name]]
        columns = [*cuts, *forms(self.own.basis, self.own.terms[name])]
        return _Estimates(columns, values, fit.covariance(squares)[np.ix_(at, at)])


def _location_scale(law: LocationScaleLaw, sample: Sample) -> list[Part]:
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

    spread = Part(
        f"log spread of {text}", lambda: read("scale").plus([_ONE], np.log(standard.unit))
    )
    shapes = [key for key, terms in list(law.equations.terms.items())[2:] if terms]
    shape = [Part(f"{key} of the noise", partial(read, key)) for key in shapes]
    return [Part(text, location), spread, *shape]


def _censored(fitted: Censored, sample: Sample) -> list[Part]:
    column, read = fitted.column, _Predictors(fitted.equations, partial(fitted.refitted, sample))
    text = f"{column.name} before censoring"
    return [
        Part(text, lambda: read("location").scaled(column.scale).plus([_ONE], column.mean)),
        Part(f"log spread of {text}", lambda: read("scale").plus([_ONE], np.log(column.scale))),
    ]


def _counts(law: CountLaw, sample: Sample) -> list[Part]:
    column, read = sample.column, _Predictors(law.equations, partial(law.refitted, sample))
    return [
        Part(
            f"log mean of {column.name}", lambda: read("location").plus([_ONE], np.log(column.step))
        ),
        Part(f"log dispersion of {column.name}", partial(read, "scale")),
    ]


def _cumulative(fitted: CumulativeLink, sample: Sample) -> list[Part]:
    column, read = sample.column, _Predictors(fitted.equations, partial(fitted.refitted, sample))
    if len(fitted.levels) == 2:
        flip = reference(column) if len(column.levels) == 2 else 0
        link = fitted.link if flip else LINKS[fitted.link].mirror
        chance = "log-odds" if link == "logit" else f"{link} of the chance"
        text = f"{chance} that {_is(column, fitted.levels[1 - flip])}"
        return [Part(text, lambda: read("location", [{(): -1.0}]).scaled(-1 if flip else 1))]
    text = f"latent {column.name} (cumulative {fitted.link})"
    found = [Part(text, partial(_latent, fitted, read, sample))]
    if fitted.equations.terms["scale"]:
        found.append(Part(f"log spread of {text}", partial(read, "scale")))
    return found


def _latent(fitted: CumulativeLink, read: _Predictors, sample: Sample) -> _Estimates:
    """Its level is free, so it has no intercept. Own cut points count by their mean shift."""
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


def _multinomial(law: MultinomialLaw, sample: Sample) -> list[Part]:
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
        Part(
            f"log-odds that {_is(column, k)} rather than {_label(column, 0)}", partial(contrast, k)
        )
        for k in range(1, n_levels)
    ]


def _hurdle(fitted: Hurdle, sample: Sample) -> list[Part]:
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


_ONE: Form = {(): 1.0}
_READERS: tuple[tuple[type, Callable[[Any, Sample], list[Part]]], ...] = (
    (LocationScaleLaw, _location_scale),
    (Censored, _censored),
    (CountLaw, _counts),
    (CumulativeLink, _cumulative),
    (MultinomialLaw, _multinomial),
    (Hurdle, _hurdle),
)
