"""Choosing the terms of an equation by BIC."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import combinations
from typing import Protocol, Self, TypeAlias, TypeVar

import numpy as np

from causalfair._utils.arrays import Floats
from causalfair.inputs.errors import ConvergenceError
from causalfair.mechanisms.regression.basis import Basis, Factor, Term

# A fit has several predictors (location, scale, ...), each with its own terms.
Terms: TypeAlias = dict[str, tuple[Term, ...]]

SEARCH_ROWS = 12_000
_MAX_STEPS = 16
_MAX_WIDTH = 48  # columns that one step may add
_MOST_FACTORS = 4
_TRIES = 3
_TERMS_AT_ONCE = 64


class Regression(Protocol):
    """A fitted equation that can be refitted with other terms."""

    basis: Basis
    terms: Terms
    n_rows: float
    bic: float
    per_column: int  # parameters that one design column costs

    def refit(self, terms: Terms) -> Self: ...

    def screen(self, predictor: str, offers: list[tuple[Term, ...]]) -> list[float]:
        """A quick estimate of the deviance that each offer of new terms would remove."""

    def wald_statistics(self) -> dict[tuple[str, Term], float]:
        """A quick estimate of the deviance that each term removes, where there is one."""

    def steps(self) -> list[list[Term]]:
        """Jumps that the residuals suggest."""


R = TypeVar("R", bound=Regression)


def select_terms(fit: R, closed: tuple[str, ...] = ()) -> R:
    """Add terms, to all but the `closed` predictors, while BIC falls; then drop idle ones."""
    for propose in (lambda current: _promising_additions(current, closed), _promising_removals):
        for _ in range(_MAX_STEPS):
            better = _first_improvement(fit, propose(fit))
            if better is None:
                break
            fit = better
    return fit


def _first_improvement(fit: R, proposals: list[Terms]) -> R | None:
    for terms in proposals:
        with suppress(ConvergenceError):  # a candidate that cannot be fitted is not chosen
            candidate = fit.refit(terms)
            if candidate.bic < fit.bic:
                return candidate
    return None


def _promising_additions(fit: Regression, closed: tuple[str, ...]) -> list[Terms]:
    ranked, widest = [], min(_MAX_WIDTH, fit.n_rows / 20)
    for predictor, present in fit.terms.items():
        offered = [] if predictor in closed else list(_offers(fit.basis, present, predictor))
        offered += fit.steps() if predictor == "location" else []
        unique = dict.fromkeys(tuple(t for t in offer if t not in present) for offer in offered)
        offers = [new for new in unique if 0 < sum(map(fit.basis.width, new)) <= widest]
        for new, gain in zip(offers, fit.screen(predictor, offers) if offers else [], strict=True):
            price = sum(map(fit.basis.price, new)) * fit.per_column * np.log(fit.n_rows)
            if gain > 0.8 * price:
                ranked.append((gain - price, fit.terms | {predictor: present + new}))
    return _best_first(ranked)


def _offers(basis: Basis, present: tuple[Term, ...], predictor: str) -> Iterator[list[Term]]:
    mains = basis.main_terms()
    yield from ([term] for term in mains)
    if predictor not in ("location", "scale"):
        yield [()]
        return
    flexibilities = (1, 2, 3, 4, 6, 9, 12) if predictor == "location" else (1, 3)
    for parent in range(len(basis.parents)):
        yield from ([term] for term in basis.simple_bends(parent))
        yield from (basis.spline(parent, flexibility) for flexibility in flexibilities)
    for (factor,) in mains:
        others = [t for t in present if 0 < len(t) < 3 and all(f[0] != factor[0] for f in t)]
        yield from ([_times(term, factor)] for term in others)
        for parent in set(range(len(basis.parents))) - {factor.parent}:
            yield [_times(t, factor) for t in others if len(t) == 1 and t[0].parent == parent]
            if predictor == "location" and basis.parents[factor.parent].sensitive:
                for flexibility in (1, 2, 4):
                    spline = basis.spline(parent, flexibility)
                    yield spline + [_times(term, factor) for term in spline]
    bends = [term for term in present if len(term) == 1 and term[0].shape != "main"]
    for (left,), (right,) in combinations(bends, 2):
        if left.parent != right.parent:
            yield [_times((left,), right)]
    # Adding one factor at a time never reaches a product whose parts do nothing alone.
    factors = [factor for (factor,) in mains if factor.parent in basis.interacting]
    for size in range(2, _MOST_FACTORS + 1):
        yield from ([term] for term in combinations(factors, size))


def _times(term: Term, factor: Factor) -> Term:
    return tuple(sorted((*term, factor)))


def _promising_removals(fit: Regression) -> list[Terms]:
    loss, ranked = fit.wald_statistics(), []
    for predictor, present in fit.terms.items():
        for term in present:
            price = fit.basis.price(term) * fit.per_column * np.log(fit.n_rows)
            expected = loss.get((predictor, term), np.inf)
            if expected < price and _removable(term, present, predictor):
                rest = tuple(other for other in present if other != term)
                ranked.append((price - expected, fit.terms | {predictor: rest}))
    return _best_first(ranked)


def _removable(term: Term, present: tuple[Term, ...], predictor: str) -> bool:
    """No parent ever leaves the location, and a spline loses its roughest curve first."""
    if not term:
        return predictor not in ("location", "scale")
    if any(set(term) < set(other) for other in present):
        return False
    if predictor == "location" and len(term) == 1 and term[0].shape in ("main", "log"):
        return all((Factor(term[0].parent, shape),) in present for shape in ("main", "log"))
    rougher = tuple(f._replace(at=f.at + 1) if f.shape == "curve" else f for f in term)
    return rougher == term or rougher not in present


def _best_first(ranked: list[tuple[float, Terms]]) -> list[Terms]:
    # Rounded, so that equivalent offers are taken in their order and not by rounding error.
    return [terms for _, terms in sorted(ranked, key=lambda entry: -round(entry[0], 3))[:_TRIES]]


def for_each_term(
    basis: Basis,
    offers: list[tuple[Term, ...]],
    columns: Callable[[Term], Floats],
    function: Callable[[Floats], Floats],
) -> dict[Term, Floats]:
    """A column-wise function of every offered term, applied to many at once for speed."""
    terms = list(dict.fromkeys(term for offer in offers for term in offer))
    results: dict[Term, Floats] = {}
    for start in range(0, len(terms), _TERMS_AT_ONCE):
        batch = terms[start : start + _TERMS_AT_ONCE]
        values = function(np.vstack([columns(term).T for term in batch]).T)
        edges = np.cumsum([basis.width(term) for term in batch])
        results |= dict(zip(batch, np.split(values, edges[:-1], axis=1), strict=True))
    return results


def nested(offers: list[tuple[Term, ...]]) -> dict[tuple[Term, ...], list[tuple[Term, ...]]]:
    """The offers, each under the longest that begins with it and so holds its moments too."""
    longest = {
        offer[:end]: offer for offer in sorted(offers, key=len) for end in range(1, len(offer) + 1)
    }
    groups: dict[tuple[Term, ...], list[tuple[Term, ...]]] = {}
    for offer in offers:
        groups.setdefault(longest[offer], []).append(offer)
    return groups


def carry_over(
    basis: Basis, old: tuple[Term, ...], new: tuple[Term, ...], values: Floats
) -> Floats:
    """Coefficients of the `old` terms as a start for the `new` ones."""
    edges = np.cumsum([basis.width(term) for term in old], dtype=int)
    known = dict(zip(old, np.split(values, edges), strict=False))
    rest = values.shape[1:]
    parts = [known.get(term, np.zeros((basis.width(term), *rest))) for term in new]
    return np.concatenate([np.zeros((0, *rest)), *parts])
