"""One standard normal trait behind several columns, each also linear in its parents."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import linalg, optimize, special

from causalfair._utils.arrays import Floats
from causalfair.inputs.errors import ConvergenceError
from causalfair.mechanisms.regression.basis import Design, cross_product
from causalfair.mitigation.causal.families import Family

_NODES, _WEIGHTS = special.roots_hermitenorm(9)
_PRECISION = 0.25  # of a weak prior, which keeps rare levels and a lone column's loading finite
_LOG_SCALES = (-3.0, 3.0)
_FLAT = 3e-3  # the slope per row at which a search counts as finished


@dataclass(frozen=True)
class Evidence:
    """One column's values, and the design matrix of its parents, intercept first."""

    family: Family
    y: Floats
    design: Design


@dataclass(frozen=True)
class Parameters:
    coefficients: Floats
    loading: Floats
    log_scale: float


def trait_means(evidence: Sequence[Evidence], parameters: Sequence[Parameters]) -> Floats:
    """Each row's posterior mean."""
    nodes, weights, _ = _posterior(evidence, parameters)
    return np.asarray((nodes * weights).sum(axis=0))


def fit_factor(evidence: Sequence[Evidence]) -> list[Parameters]:
    """Maximise the marginal likelihood. The trait rises with the first column."""
    axes, n_rows = [_Axes(each) for each in evidence], len(evidence[0].y)
    ends = np.cumsum([own.size for own in axes])

    def unpack(vector: Floats) -> list[Parameters]:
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
    return [Parameters(own.coefficients, sign * own.loading, own.log_scale) for own in fitted]


class _Axes:
    """One column's parameters on axes of equal curvature; rare levels would stall a search."""

    def __init__(self, each: Evidence) -> None:
        n_rows, family = len(each.y), each.family
        moments = cross_product(each.design, np.ones(n_rows), each.design) / n_rows
        variances, self.rotation = np.linalg.eigh(linalg.block_diag(moments, 1.0))
        curvature = np.outer(np.maximum(variances, 0), family.information) + _PRECISION / n_rows
        self.steps, self.size = curvature**-0.5, curvature.size + 1
        self.start = np.zeros(curvature.shape)
        self.start[0] = family.start
        self.start[-1] = 0.5 / np.sqrt(np.maximum(family.information, 1))

    def parameters(self, vector: Floats) -> Parameters:
        table = self.start + self.rotation @ (self.steps * vector[:-1].reshape(self.steps.shape))
        return Parameters(table[:-1], table[-1], vector[-1])

    def slope(self, in_table: Floats, in_scale: float) -> Floats:
        return np.append(self.steps * (self.rotation.T @ in_table), in_scale)


def _posterior(
    evidence: Sequence[Evidence], parameters: Sequence[Parameters]
) -> tuple[Floats, Floats, float]:
    """Gauss–Hermite nodes about each row's mode, their weights, and the log-likelihood."""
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


def _slope(each: Evidence, own: Parameters, nodes: Floats, weights: Floats) -> tuple[Floats, float]:
    """By Fisher's identity: the posterior mean of the slope that a known trait would give."""
    offset = each.design @ own.coefficients
    by_row, by_loading, by_scale = np.zeros_like(offset), np.zeros_like(own.loading), 0.0
    for trait, weight in zip(nodes, weights, strict=True):
        eta = offset + np.outer(trait, own.loading)
        _, in_eta, in_scale = each.family.terms(each.y, eta, own.log_scale)
        by_row += weight[:, None] * in_eta
        by_loading += (weight * trait) @ in_eta
        by_scale += float(weight @ in_scale)
    return np.vstack([each.design.T @ by_row, by_loading]), by_scale
