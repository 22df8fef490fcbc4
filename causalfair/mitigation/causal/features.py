"""The three levels of fair features of Kusner, Loftus, Russell and Silva."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, Self

import numpy as np
import pandas as pd
from scipy import linalg, optimize, special
from sklearn.base import TransformerMixin
from sklearn.utils.validation import check_is_fitted

from causalfair._utils.arrays import Floats, sort_rows, spread_sample
from causalfair._utils.threads import one_thread
from causalfair.graph import CausalGraph
from causalfair.graph.dag import require_directed
from causalfair.inputs.columns import Column, Kind, Schema, filled, filled_columns
from causalfair.inputs.errors import ConvergenceError, InputError, InputTypeError, listing
from causalfair.inputs.kinds import describe_column, row_signature
from causalfair.inputs.settings import check_choice, check_count
from causalfair.inputs.tables import (
    align,
    check_complete,
    check_finite,
    check_frame,
    only_column,
    require_columns,
)
from causalfair.mechanisms.families.negative_binomial import could_be_count
from causalfair.mechanisms.regression.basis import Basis, Design, cross_product
from causalfair.mechanisms.regression.likelihood import least_squares
from causalfair.mitigation.base import Correction

_NODES, _WEIGHTS = special.roots_hermitenorm(9)
_PRECISION = 0.25  # of a weak prior, which keeps rare levels and a lone column's loading finite
_LOG_SCALES = (-3.0, 3.0)
_FLAT = 3e-3  # the slope per row at which a search counts as finished

_MAX_FACTOR_ROWS = 20_000


class Family(Protocol):
    """How one observed column depends on a linear predictor, in the factor model."""

    # For each part of the linear predictor, were it constant: its value, and one row's information.
    start: Floats
    information: Floats

    def terms(self, y: Floats, eta: Floats, log_scale: float) -> tuple[Floats, Floats, Floats]:
        """Compute, by row, the log-likelihood and its slopes in `eta` and in `log_scale`."""

    def curvature(self, eta: Floats, log_scale: float, loading: Floats) -> Floats:
        """Compute, by row, minus the log-likelihood's second derivative along `loading`."""


class Normal:
    """A normal law for a standardised column."""

    def __init__(self, column: Column) -> None:
        self.start: Floats = np.zeros(1)
        self.information: Floats = np.ones(1)
        self.mean, self.scale = column.mean, column.scale

    def terms(self, y: Floats, eta: Floats, log_scale: float) -> tuple[Floats, Floats, Floats]:
        z = ((y - self.mean) / self.scale - eta[:, 0]) / np.exp(log_scale)
        return -(z**2) / 2 - log_scale, z[:, None] / np.exp(log_scale), z**2 - 1

    def curvature(self, eta: Floats, log_scale: float, loading: Floats) -> Floats:
        return np.full(len(eta), (loading[0] / np.exp(log_scale)) ** 2)


class Poisson:
    """A Poisson law with a log link."""

    def __init__(self, column: Column) -> None:
        self.information: Floats = np.array([column.mean or 1.0])
        self.start: Floats = np.log(self.information)

    def terms(self, y: Floats, eta: Floats, log_scale: float) -> tuple[Floats, Floats, Floats]:
        rate = self._rate(eta)
        saturated = special.xlogy(y, y) - y
        return y * eta[:, 0] - rate - saturated, (y - rate)[:, None], np.zeros(len(y))

    def curvature(self, eta: Floats, log_scale: float, loading: Floats) -> Floats:
        return np.asarray(self._rate(eta) * loading[0] ** 2)

    def _rate(self, eta: Floats) -> Floats:
        return np.exp(np.minimum(eta[:, 0], 50))


class Categorical:
    """A multinomial logit against the commonest level."""

    def __init__(self, column: Column) -> None:
        shares, self.others = column.counts / column.counts.sum(), column.values[1:]
        self.start: Floats = np.log(shares[1:] / shares[0])
        self.information: Floats = (shares * (1 - shares))[1:]

    def terms(self, y: Floats, eta: Floats, log_scale: float) -> tuple[Floats, Floats, Floats]:
        observed = np.equal.outer(y, self.others)
        chances, log_total = self._chances(eta)
        return (eta * observed).sum(axis=1) - log_total, observed - chances, np.zeros(len(y))

    def curvature(self, eta: Floats, log_scale: float, loading: Floats) -> Floats:
        chances = self._chances(eta)[0]
        return chances @ loading**2 - (chances @ loading) ** 2

    def _chances(self, eta: Floats) -> tuple[Floats, Floats]:
        """Compute the chances of all levels but the commonest, and the log of the normaliser."""
        top = eta.max(axis=1, initial=0, keepdims=True)
        odds = np.exp(eta - top)
        total = np.exp(-top) + odds.sum(axis=1, keepdims=True)
        return odds / total, (top + np.log(total))[:, 0]


def choose_family(column: Column, choice: str | None) -> Family:
    """Check the user's choice of family for a column, or choose one by its kind."""
    if choice is not None:
        check_choice(f"families[{column.name!r}]", choice, ("normal", "poisson"))
    if column.kind in (Kind.BINARY, Kind.UNORDERED):
        if choice is not None:
            raise InputError(f"{column.name!r} is {column.kind}; leave it out of `families`.")
        return Categorical(column)
    whole = column.values[0] >= 0 and not (column.values % 1).any()
    if choice == "poisson" and not whole:
        raise InputError(f"{column.name!r} cannot be Poisson: it holds values that are no counts.")
    if choice == "poisson" or (choice is None and whole and could_be_count(column)):
        return Poisson(column)
    return Normal(column)


@dataclass(frozen=True)
class ObservedColumn:
    """One column's values, and the design matrix of its parents, intercept first."""

    family: Family
    y: Floats
    design: Design


@dataclass(frozen=True)
class FactorParameters:
    """One column's coefficients on its parents, its loading on the trait, and its log scale."""

    coefficients: Floats
    loading: Floats
    log_scale: float


def trait_means(
    evidence: Sequence[ObservedColumn], parameters: Sequence[FactorParameters]
) -> Floats:
    """Compute each row's posterior mean of the trait."""
    nodes, weights, _ = _posterior(evidence, parameters)
    return np.asarray((nodes * weights).sum(axis=0))


def fit_factor(evidence: Sequence[ObservedColumn]) -> list[FactorParameters]:
    """Fit one standard normal trait behind several columns, each also linear in its parents.

    It maximises the marginal likelihood. The trait's sign is chosen to rise with the first column.
    """
    axes, n_rows = [_Axes(each) for each in evidence], len(evidence[0].y)
    ends = np.cumsum([own.size for own in axes])

    def unpack(vector: Floats) -> list[FactorParameters]:
        parts = np.split(vector, ends[:-1])
        return [own.parameters(part) for own, part in zip(axes, parts, strict=True)]

    def loss(vector: Floats) -> tuple[float, Floats]:
        parameters, slopes = unpack(vector), []
        nodes, weights, value = _posterior(evidence, parameters)
        for each, own, frame in zip(evidence, parameters, axes, strict=True):
            in_table, in_scale = _slope(each, own, nodes, weights)
            away = np.vstack([own.coefficients, own.loading]) - frame.start
            value -= _PRECISION * (away**2).sum() / 2
            slopes.append(frame.slope(in_table - _PRECISION * away, in_scale))
        return -value / n_rows, -np.concatenate(slopes) / n_rows

    bounds = np.tile([-np.inf, np.inf], (ends[-1], 1))
    bounds[ends - 1] = _LOG_SCALES
    options = {"maxiter": 500, "maxcor": 40, "ftol": 1e-10, "gtol": _FLAT / 30}
    found = optimize.minimize(
        loss, np.zeros(ends[-1]), jac=True, method="L-BFGS-B", bounds=bounds, options=options
    )
    if not np.abs(found.x - np.clip(found.x - found.jac, *bounds.T)).max() < _FLAT:
        raise ConvergenceError(
            "The latent variable's fit did not converge. Look for extreme values, pass "
            "`families={column: 'normal'}` for large counts, or use `level=3`."
        )
    fitted = unpack(found.x)
    sign = -1.0 if fitted[0].loading.sum() < 0 else 1.0
    return [FactorParameters(own.coefficients, sign * own.loading, own.log_scale) for own in fitted]


class _Axes:
    """Puts one column's parameters on axes of equal curvature, or rare levels stall a search."""

    def __init__(self, each: ObservedColumn) -> None:
        n_rows, family = len(each.y), each.family
        moments = cross_product(each.design, np.ones(n_rows), each.design) / n_rows
        variances, self.rotation = np.linalg.eigh(linalg.block_diag(moments, 1.0))
        curvature = np.outer(np.maximum(variances, 0), family.information) + _PRECISION / n_rows
        self.steps, self.size = curvature**-0.5, curvature.size + 1
        self.start = np.zeros(curvature.shape)
        self.start[0] = family.start
        self.start[-1] = 0.5 / np.sqrt(np.maximum(family.information, 1))

    def parameters(self, vector: Floats) -> FactorParameters:
        table = self.start + self.rotation @ (self.steps * vector[:-1].reshape(self.steps.shape))
        return FactorParameters(table[:-1], table[-1], vector[-1])

    def slope(self, in_table: Floats, in_scale: float) -> Floats:
        return np.append(self.steps * (self.rotation.T @ in_table), in_scale)


def _posterior(
    evidence: Sequence[ObservedColumn], parameters: Sequence[FactorParameters]
) -> tuple[Floats, Floats, float]:
    """Integrate over the trait by Gauss–Hermite quadrature around each row's mode.

    Returns the nodes, their posterior weights, and the marginal log-likelihood.
    """
    parts = [(e, p, e.design @ p.coefficients) for e, p in zip(evidence, parameters, strict=True)]
    mode, step, reach = np.zeros((3, len(evidence[0].y))) + np.array([[0], [0], [1]])
    for _ in range(200):
        slope, bend = -mode, np.ones(len(mode))
        for each, own, offset in parts:
            eta = offset + np.outer(mode, own.loading)
            slope = slope + each.family.terms(each.y, eta, own.log_scale)[1] @ own.loading
            bend = bend + each.family.curvature(eta, own.log_scale, own.loading)
        # Newton's steps can overshoot for ever on a logit, so a reversal shortens the next.
        reach = np.where(slope * step < 0, np.abs(step) / 2, 2 * reach)
        step = np.clip(slope / bend, -reach, reach)
        mode = mode + step
        if np.abs(slope / bend).max() < 1e-10:
            break
    nodes = mode + _NODES[:, None] / np.sqrt(bend)
    logs = (np.log(_WEIGHTS) + _NODES**2 / 2)[:, None] - nodes**2 / 2 - np.log(bend) / 2
    for log, trait in zip(logs, nodes, strict=True):
        for each, own, offset in parts:
            eta = offset + np.outer(trait, own.loading)
            log += each.family.terms(each.y, eta, own.log_scale)[0]
    totals = special.logsumexp(logs, axis=0)
    return nodes, np.exp(logs - totals), float(totals.sum())


def _slope(
    each: ObservedColumn, own: FactorParameters, nodes: Floats, weights: Floats
) -> tuple[Floats, float]:
    """Compute the marginal log-likelihood's gradient in one column's parameters.

    By Fisher's identity, it is the posterior mean of the gradient that a known trait would give.
    """
    offset = each.design @ own.coefficients
    by_row, by_loading, by_scale = np.zeros_like(offset), np.zeros_like(own.loading), 0.0
    for trait, weight in zip(nodes, weights, strict=True):
        eta = offset + np.outer(trait, own.loading)
        _, in_eta, in_scale = each.family.terms(each.y, eta, own.log_scale)
        by_row += weight[:, None] * in_eta
        by_loading += (weight * trait) @ in_eta
        by_scale += float(weight @ in_scale)
    return np.vstack([each.design.T @ by_row, by_loading]), by_scale


class CausalFeatures(TransformerMixin, Correction):  # type: ignore[misc]
    """Replaces a table by features that do not depend on the sensitive column.

    Every level keeps the graph's non-descendants of the sensitive column as they are. The
    sensitive column, the outcome and columns outside the graph are never returned.

    Parameters
    ----------
    graph : CausalGraph
    level : {1, 2, 3}
        1 adds nothing. 2 adds ``latent``: the posterior mean of one normal trait behind the
        descendants, learnt with the outcome if `fit` gets one, and inferred without it.
        3 adds each descendant's residual from additive least squares on its parents.
    families : dict, optional
        For level 2, ``"normal"`` or ``"poisson"`` by column. By default small counts are
        Poisson, other numbers are normal, and categories follow a logit.
    """

    def __init__(
        self,
        graph: CausalGraph,
        *,
        level: int = 3,
        families: Mapping[Hashable, str] | None = None,
    ) -> None:
        self.graph = graph
        self.level = level
        self.families = families

    def fit(self, X: pd.DataFrame, y: Any = None) -> Self:
        """Learn from a table that holds the graph's nodes; only level 2 uses `y`."""
        self._check_settings()
        X, graph = check_frame(X, "X"), self.graph
        inputs = self._inputs()
        require_columns(X, inputs, "The graph's node")
        data = X[inputs]
        if self.level == 2 and y is not None and graph.outcome is not None:
            data = data.copy()
            data[graph.outcome] = only_column(align({"X": X, "y": y})["y"], "y")
        self._check_gaps(data)
        tie_break = row_signature(data[inputs])
        self._schema = Schema(
            describe_column(name, values, tie_break, sensitive=name in graph.grouped)
            for name, values in data.items()
        )
        rows = sort_rows(self._schema.encode(data, self._schema.names))
        explained = [*self._mediators(), *self._schema.names[len(inputs) :]]
        self._bases = {
            name: Basis(
                filled_columns(self._schema.select(graph.parents(name))), self._parents(name, rows)
            )
            for name in (explained if self.level > 1 else [])
        }
        with one_thread():
            if self.level == 2:
                self._fit_trait(rows[spread_sample(len(rows), _MAX_FACTOR_ROWS)])
            elif self.level == 3:
                self._fit_lines(rows)
        self._record_columns(X)
        return self

    def transform(self, X: pd.DataFrame) -> pd.DataFrame:
        """The fair features, on the index of `X`."""
        check_is_fitted(self)
        X = check_frame(X, "X")
        if self.level == 1:
            require_columns(X, self._kept(), "The graph's node")
            return X[self._kept()].copy()
        rows = self._schema.encode(X, self._inputs())
        if self.level == 2:
            evidence = [self._evidence(name, rows) for name in self._mediators()]
            added = {"latent": trait_means(evidence, self._parameters[: len(evidence)])}
        else:
            added = {
                label: values - self._lines[label](self._parents(name, rows)).ravel()
                for name in self._mediators()
                for label, values in self._targets(name, rows).items()
            }
        return X[self._kept()].assign(**added)

    def get_feature_names_out(self, input_features: Any = None) -> Any:
        """The columns that `transform` returns."""
        check_is_fitted(self)
        added = [] if self.level == 1 else ["latent"] if self.level == 2 else list(self._lines)
        return np.array([*self._kept(), *added], dtype=object)

    def _reads_sensitive(self) -> bool:
        return self.level > 1

    def _check_settings(self) -> None:
        """Refuse a level, graph or `families` that do not go together."""
        graph = self.graph
        if not isinstance(graph, CausalGraph):
            raise InputTypeError(f"`graph` must be a CausalGraph, not {type(graph).__name__}.")
        require_directed(graph, type(self).__name__)
        check_count("level", self.level, 1, 3)
        if self.level == 1 and not self._kept():
            raise InputError(
                "Level 1 keeps only columns that do not descend from the sensitive one, and the "
                "graph has none. Use `level=2` or `level=3`."
            )
        if self.level > 1 and not self._mediators():
            raise InputError("No feature descends from the sensitive column. Use `level=1`.")
        if self.level > 1 and graph.outcome is not None and graph.children(graph.outcome):
            raise InputError(
                f"{listing(graph.children(graph.outcome))} depends on the outcome, which is "
                "unknown at prediction. Leave it out of the graph."
            )
        if unknown := set(self.families or {}) - {*self._mediators(), graph.outcome}:
            raise InputError(
                f"`families` names {listing(unknown)}, but the columns with an equation are "
                f"{listing(self._mediators())} and the outcome."
            )

    def _check_gaps(self, data: pd.DataFrame) -> None:
        """Refuse missing values in the sensitive columns and their descendants."""
        if gaps := [name for name in self._mediators() if name in data and data[name].isna().any()]:
            raise InputError(
                f"{listing(gaps)} has missing values and descends from the sensitive column. Who "
                "has a gap may depend on the group too, and no residual takes that out. Use "
                "`CounterfactuallyFair` or `CounterfactualAdapter`, which move the gaps."
            )
        check_finite(data.items())
        check_complete((name, data[name]) for name in self.graph.sensitive if name in data)

    def _inputs(self) -> list[Hashable]:
        if self.level == 1:
            return self._kept()
        return [node for node in self.graph.nodes if node != self.graph.outcome]

    def _mediators(self) -> list[Hashable]:
        graph = self.graph
        descendants = graph.descendants(*graph.sensitive)
        return [node for node in descendants if node not in (*graph.sensitive, graph.outcome)]

    def _kept(self) -> list[Hashable]:
        graph = self.graph
        others = {*graph.sensitive, *self._mediators(), graph.outcome}
        return [node for node in graph.nodes if node not in others]

    def _parents(self, name: Hashable, rows: Floats) -> Floats:
        parents = self.graph.parents(name)
        return filled(self._schema.select(parents), rows[:, self._schema.positions(parents)])

    def _own(self, name: Hashable, rows: Floats) -> tuple[Column, Floats]:
        return self._schema[name], rows[:, self._schema.names.index(name)]

    def _targets(self, name: Hashable, rows: Floats) -> dict[str, Floats]:
        """Return what to regress for a column: itself, or an indicator of each rarer level."""
        column, values = self._own(name, rows)
        if column.kind not in (Kind.BINARY, Kind.UNORDERED):
            return {f"{name}_residual": values}
        others = list(enumerate(column.levels))[1:]
        return {f"{name}={level}_residual": (values == code) * 1.0 for code, level in others}

    def _fit_lines(self, rows: Floats) -> None:
        """Fit level 3's least squares of each descendant on its parents."""
        self._lines = {
            label: least_squares(basis, self._parents(name, rows), values)
            for name, basis in self._bases.items()
            for label, values in self._targets(name, rows).items()
        }

    def _evidence(self, name: Hashable, rows: Floats) -> ObservedColumn:
        """Gather a column's family, values and design for the factor model."""
        (column, values), basis = self._own(name, rows), self._bases[name]
        design = basis.design(((), *basis.main_terms()), self._parents(name, rows))
        return ObservedColumn(
            choose_family(column, (self.families or {}).get(name)), values, design
        )

    def _fit_trait(self, rows: Floats) -> None:
        self._parameters = fit_factor([self._evidence(name, rows) for name in self._bases])
