"""Logistic regression penalised by any dependence of its score on the sensitive column."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Bools, Floats
from causalfair.inputs.errors import InputError, listing
from causalfair.inputs.settings import check_choice, check_count
from causalfair.inputs.tables import holds_numbers
from causalfair.mitigation import neural
from causalfair.mitigation.base import Constraint, Sensitive, parity_rows
from causalfair.mitigation.during import dependence
from causalfair.mitigation.during.base import EncodedClassifier
from causalfair.mitigation.during.logistic import RIDGE, Logistic, cross_entropy
from causalfair.mitigation.limits import read_weight

_WITNESS_UNITS = 16
_SCHEDULE = neural.Schedule(n_epochs=None, batch_size=1024, learning_rate=3e-3)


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
    def losses(self, model: Any, adversary: Any, batch: neural.Batch) -> tuple[Any, Any]:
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
