"""Logistic regressions that are penalised by a measure of their dependence on the group."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from numpy.polynomial import legendre
from scipy import special

from causalfair._utils.arrays import Bools, Floats, Ints
from causalfair.inputs.errors import InputError, listing
from causalfair.inputs.settings import check_choice, check_count, check_switch
from causalfair.inputs.tables import holds_numbers
from causalfair.mitigation import neural
from causalfair.mitigation.base import Constraint, Sensitive, parity_rows, read_weight
from causalfair.mitigation.during import dependence
from causalfair.mitigation.during.logistic import RIDGE, EncodedClassifier, Logistic, cross_entropy

_WITNESS_UNITS = 16
_SCHEDULE = neural.Schedule(n_epochs=None, batch_size=1024, learning_rate=3e-3)

_WHITENING_RIDGE = 1e-6
_GRID = np.linspace(0, 1, 21)
_BANDWIDTH = 0.1


class PrejudiceRemover(EncodedClassifier):
    """A logistic model, penalised by the mutual information of decision and group.

    This is the method of Kamishima et al. It aims at demographic parity.

    Parameters
    ----------
    sensitive : column name or list of them
    strength : float
        The weight of the penalty. At 0, it is a plain logistic regression.
    use_sensitive : bool
        Whether each group has its own model, as in the paper. By default no prediction reads it.
    pos_label : label, optional
        Needed unless the labels are 0 and 1, -1 and 1, or truth values.

    Attributes
    ----------
    coef_, intercept_ : ndarray
        A row for each of ``groups_``, or one for all: the log odds of the positive class, in the
        columns of ``encoder_.get_feature_names_out()``.
    """

    def __init__(
        self,
        *,
        sensitive: Sensitive,
        strength: float = 5.0,
        use_sensitive: bool = False,
        pos_label: Hashable | None = None,
    ) -> None:
        self.sensitive = sensitive
        self.strength = strength
        self.use_sensitive = use_sensitive
        self.pos_label = pos_label

    def fit(self, X: pd.DataFrame, y: Any) -> Self:
        """Fit all groups' weights together."""
        strength = read_weight("strength", self.strength)
        check_switch("use_sensitive", self.use_sensitive)
        X, groups, positive = self._learn(X, y)

        def loss(logits: Floats) -> tuple[float, Floats]:
            error, slope = cross_entropy(logits, positive)
            penalty, push = prejudice(logits, groups)
            return error + strength * penalty, slope + strength * push

        problem = Logistic(self._learn_matrix(X), blocks=groups if self.use_sensitive else None)
        self._keep(problem, problem.minimise(loss))
        return self

    def _logits(self, X: pd.DataFrame) -> Floats:
        if not self.use_sensitive:
            return super()._logits(X)
        groups = self._groups(X)
        logits: Floats = np.einsum("ij,ij->i", self._matrix(X), self.coef_[groups])
        return logits + self.intercept_[groups]


class HGRClassifier(EncodedClassifier):
    """Logistic regression penalised by the Hirschfeld-Gebelein-Rényi maximal correlation.

    That is the largest correlation between any function of the score and any function of the
    sensitive column. It is 0 only under independence. The column is no input of the model.

    Parameters
    ----------
    sensitive : column name or list of them
    constraint : {"demographic_parity", "equal_opportunity", "equalized_odds"}
        Dependence is measured over all rows, the positive rows, or each label's rows.
    strength : float
        The weight of the squared correlations in the loss.
    method : {"polynomial", "density", "network"}
        How the functions are found: among polynomials; from a kernel estimate of the joint
        density, whose chi-square bounds the squared correlation (Mary et al.); or as networks
        (Grari et al.), which needs the ``neural`` extra.
    degree : int
        Of the polynomials. At 1 the penalty is on Pearson's correlation.
    continuous : bool
        Whether the sensitive column is a quantity, such as age, and not a set of groups.
    pos_label : label, optional
        Needed unless the labels are 0 and 1, -1 and 1, or truth values.
    random_state : int or None
        Only the networks are random.

    Attributes
    ----------
    coef_, intercept_ : ndarray
        The log odds of the positive class, in the columns of ``encoder_.get_feature_names_out()``.
    correlations_ : ndarray
        The polynomial estimate on the training data, in each set of rows (positives first).
    """

    def __init__(
        self,
        *,
        sensitive: Sensitive,
        constraint: Constraint = "demographic_parity",
        strength: float = 5.0,
        method: Literal["polynomial", "density", "network"] = "polynomial",
        degree: int = 4,
        continuous: bool = False,
        pos_label: Hashable | None = None,
        random_state: int | None = 0,
    ) -> None:
        self.sensitive = sensitive
        self.constraint = constraint
        self.strength = strength
        self.method = method
        self.degree = degree
        self.continuous = continuous
        self.pos_label = pos_label
        self.random_state = random_state

    def fit(self, X: pd.DataFrame, y: Any) -> Self:
        """Fit from the plain regression, to a local minimum of the penalised loss."""
        strength = read_weight("strength", self.strength)
        check_choice("method", self.method, ("polynomial", "density", "network"))
        check_count("degree", self.degree, 1, 10)
        if self.continuous:
            X = self._learn_columns(X)
            positive, ranks = self._learn_labels(X, y), self._ranks(X)
            basis, cells = dependence.polynomials(ranks, self.degree), dependence.soft_bins(ranks)
        else:
            X, groups, positive = self._learn(X, y)
            basis = cells = np.eye(len(self.groups_))[groups]
        sets = parity_rows(self.constraint, positive)
        hgr = [
            partial(dependence.squared_hgr, basis=dependence.whitened(basis[r]), degree=self.degree)
            for r in sets
        ]
        densities = [partial(dependence.chi_square, memberships=cells[rows]) for rows in sets]
        penalties = densities if self.method == "density" else hgr

        def loss(logits: Floats) -> tuple[float, Floats]:
            value, slope = cross_entropy(logits, positive)
            for rows, penalty in zip(sets, penalties, strict=True):
                size, push = penalty(logits[rows])
                value += strength * size
                slope[rows] += strength * push
            return value, slope

        features = self._learn_matrix(X)
        problem = Logistic(features)
        point = problem.minimise(partial(cross_entropy, labels=positive))
        self._keep(problem, point if self.method == "network" else problem.minimise(loss, point))
        if self.method == "network":
            self._train_against_networks(features, positive, basis, sets, strength)
        logits = features @ self.coef_[0] + self.intercept_[0]
        self.correlations_ = np.sqrt([f(logits[r])[0] for r, f in zip(sets, hgr, strict=True)])
        return self

    def _ranks(self, X: pd.DataFrame) -> Floats:
        """Return the mid-ranks of a continuous sensitive column, between 0 and 1."""
        part = self._sensitive_part(X)
        values = part.iloc[:, 0]
        if part.shape[1] > 1 or not holds_numbers(values) or values.nunique() < 2:
            raise InputError(
                "`continuous=True` needs one sensitive column of numbers that vary; got "
                f"{listing(part.columns)}. For groups, leave it out."
            )
        ranks: Floats = (values.astype(float).rank().to_numpy() - 0.5) / len(values)
        return ranks

    def _train_against_networks(
        self, features: Floats, positive: Bools, basis: Floats, sets: list[Bools], strength: float
    ) -> None:
        """Train the coefficients further, against networks that seek the maximal correlation."""
        rng = np.random.default_rng(self._seed)
        witnesses = [
            [neural.network(rng, width, _WITNESS_UNITS, 1) for width in (1, basis.shape[1])]
            for _ in sets
        ]
        rows = {"x": features, "y": positive, "basis": basis, "sets": np.column_stack(sets)}
        start = [(self.coef_.T, self.intercept_)]
        [(weights, self.intercept_)] = neural.train(
            _MaximalCorrelation(),
            start,
            witnesses,
            rows,
            strength=strength,
            schedule=_SCHEDULE,
            rng=rng,
        )
        self.coef_ = weights.T


@dataclass(frozen=True)
class _MaximalCorrelation(neural.Game):
    """The game in which one network of the score and one of the group seek to correlate."""

    def losses(self, model: Any, adversary: Any, batch: neural.Batch) -> tuple[Any, Any]:
        """Return the model's penalised error, and minus the networks' squared correlations."""
        logits = neural.forward(model, batch["x"])[:, 0]
        error = neural.binary_loss(logits, batch["y"]).mean()
        centred = 2 * neural.require_jax().nn.sigmoid(logits)[:, None] - 1
        total = 0.0
        for (of_score, of_group), rows in zip(adversary, batch["sets"].T, strict=True):
            shares = rows / rows.sum().clip(1)
            f = _standardised(neural.forward(of_score, centred)[:, 0], shares)
            g = _standardised(neural.forward(of_group, batch["basis"])[:, 0], shares)
            total += (shares @ (f * g)) ** 2
        return error + RIDGE * (model[0][0] ** 2).sum() / 2, -total


def _standardised(values: Any, shares: Any) -> Any:
    centred = values - shares @ values
    return centred / (shares @ centred**2 + 1e-6) ** 0.5


def prejudice(logits: Floats, groups: Ints) -> tuple[float, Floats]:
    """Compute the mutual information of group and decision, and its gradient in the logits.

    The decision is taken to be drawn with the model's chance.
    """
    chances, sizes = special.expit(logits), np.bincount(groups)
    own = np.clip(np.bincount(groups, chances) / sizes, 1e-12, 1 - 1e-12)
    overall = sizes @ own / len(logits)
    divergence = special.rel_entr(own, overall) + special.rel_entr(1 - own, 1 - overall)
    slope = (special.logit(own) - special.logit(overall))[groups] * chances * (1 - chances)
    return float(sizes @ divergence / len(logits)), slope / len(logits)


def polynomials(shares: Floats, degree: int) -> Floats:
    """Evaluate Legendre polynomials of degrees 1 and up, at values between 0 and 1."""
    return np.asarray(legendre.legvander(2 * shares - 1, degree)[:, 1:])


def soft_bins(shares: Floats) -> Floats:
    """Spread each value between 0 and 1 over a grid, by a Gaussian kernel."""
    return np.asarray(special.softmax(-0.5 * ((shares[:, None] - _GRID) / _BANDWIDTH) ** 2, axis=1))


def _inverse_root(centred: Floats) -> Floats:
    variances, axes = np.linalg.eigh(centred.T @ centred / len(centred))
    return np.asarray(axes / np.sqrt(np.maximum(variances, 0) + _WHITENING_RIDGE))


def whitened(basis: Floats) -> Floats:
    """Centre a basis of functions, and make them uncorrelated with variance 1."""
    centred = basis - basis.mean(axis=0)
    return np.asarray(centred @ _inverse_root(centred))


def squared_hgr(logits: Floats, basis: Floats, degree: int) -> tuple[float, Floats]:
    """Estimate the squared maximal correlation, and its gradient in the logits.

    It is the largest squared correlation of a polynomial in the chance with a `whitened` basis.
    """
    chances = special.expit(logits)
    powers = polynomials(chances, degree)
    powers -= powers.mean(axis=0)
    root = _inverse_root(powers)
    left, correlations, right = np.linalg.svd(root.T @ (powers.T @ basis) / len(logits))
    coefficients, rho = root @ left[:, 0], correlations[0]
    # At a maximum, the best pair of functions may be held fixed while differentiating.
    steepness = 2 * legendre.legval(2 * chances - 1, legendre.legder(np.r_[0, coefficients]))
    slope = 2 * rho * (basis @ right[0] - rho * powers @ coefficients) * steepness
    return float(rho**2), slope * chances * (1 - chances) / len(logits)


def chi_square(logits: Floats, memberships: Floats) -> tuple[float, Floats]:
    """Compute Pearson's divergence from independence, and its gradient in the logits.

    It is between the group and the chance, which is spread over a grid.
    """
    chances = special.expit(logits)
    bins = soft_bins(chances)
    joint = bins.T @ memberships / len(logits)
    by_bin = joint.sum(axis=1, keepdims=True)
    lift = joint / (by_bin * joint.sum(axis=0))
    terms = (joint * lift).sum(axis=1, keepdims=True)
    by_cell = 2 * lift - terms / by_bin
    moves = bins * (_GRID - (bins @ _GRID)[:, None]) / _BANDWIDTH**2
    slope = (moves * (memberships @ by_cell.T)).sum(axis=1)
    return float(terms.sum() - 1), slope * chances * (1 - chances) / len(logits)
