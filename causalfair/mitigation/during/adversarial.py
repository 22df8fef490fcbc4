"""A network trained so that an adversary cannot tell the group from it."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Floats
from causalfair.inputs.settings import check_choice, check_count
from causalfair.mitigation import neural
from causalfair.mitigation.base import Constraint, Sensitive, parity_rows, read_weight
from causalfair.mitigation.during.logistic import RIDGE, EncodedClassifier


class AdversarialClassifier(EncodedClassifier):
    """A network with one hidden layer, trained against an adversary that guesses the group.

    The group is no input of the network. Fitting needs the ``neural`` extra; predicting does
    not. Results vary with the seed, so check the fit on held-out rows.

    Parameters
    ----------
    sensitive : column name or list of them
    constraint : {"demographic_parity", "equal_opportunity", "equalized_odds"}
    strength : float, optional
        The weight of the adversary's loss. By default 1, or 0.1 for "projection" under the
        constraints on error rates.
    method : {"projection", "representation"}
        With "projection" the adversary sees the score, and no step may help it (Zhang et al.).
        With "representation" it sees the hidden layer (Beutel et al.).
    n_hidden : int
    n_epochs : int, optional
        By default 20, and up to 200 on small tables.
    batch_size : int
    learning_rate : float
        Adam's. The adversary's is ten times this.
    pos_label : label, optional
        Needed unless the labels are 0 and 1, -1 and 1, or truth values.
    random_state : int or None

    Attributes
    ----------
    layers_ : list of (ndarray, ndarray)
        Each layer's weights and intercepts.
    """

    def __init__(
        self,
        *,
        sensitive: Sensitive,
        constraint: Constraint = "demographic_parity",
        strength: float | None = None,
        method: Literal["projection", "representation"] = "projection",
        n_hidden: int = 64,
        n_epochs: int | None = None,
        batch_size: int = 256,
        learning_rate: float = 1e-3,
        pos_label: Hashable | None = None,
        random_state: int | None = 0,
    ) -> None:
        self.sensitive = sensitive
        self.constraint = constraint
        self.strength = strength
        self.method = method
        self.n_hidden = n_hidden
        self.n_epochs = n_epochs
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.pos_label = pos_label
        self.random_state = random_state

    def fit(self, X: pd.DataFrame, y: Any) -> Self:
        """Train the network and its adversary in turns."""
        check_choice("method", self.method, ("projection", "representation"))
        check_count("n_hidden", self.n_hidden, 1, 10_000)
        schedule = neural.Schedule(self.n_epochs, self.batch_size, self.learning_rate)
        gentle = self.method == "projection" and self.constraint != "demographic_parity"
        usual = 0.1 if gentle else 1.0
        strength = usual if self.strength is None else read_weight("strength", self.strength)
        X, groups, positive = self._learn(X, y)
        features, sets = self._learn_matrix(X), parity_rows(self.constraint, positive)
        rng, n_groups = np.random.default_rng(self._seed), len(self.groups_)
        model = neural.network(rng, features.shape[1], self.n_hidden, 1)
        # Adversaries start from no opinion. There is one for each set of rows.
        width = 1 if self.method == "projection" else self.n_hidden
        heads = [[(np.zeros((width, n_groups)), np.zeros(n_groups))] for _ in sets]
        rows = {
            "x": features,
            "y": positive,
            "group": np.eye(n_groups)[groups],
            "sets": np.column_stack(sets),
        }
        self.layers_ = neural.train(
            Projection() if self.method == "projection" else SharedRepresentation(),
            model,
            {"heads": heads, "sharpness": np.ones(())},
            rows,
            strength=strength,
            schedule=schedule,
            rng=rng,
        )
        return self

    def _logits(self, X: pd.DataFrame) -> Floats:
        logits: Floats = neural.forward(self.layers_, self._matrix(X))[:, 0]
        return logits


@dataclass(frozen=True)
class SharedRepresentation(neural.Game):
    """The game of Beutel et al., in which the adversary sees the hidden layer."""

    def losses(self, model: Any, adversary: Any, batch: neural.Batch) -> tuple[Any, Any]:
        """Return the network's penalised error, and the adversaries' error at the group."""
        hidden = neural.relu(neural.forward(model[:1], batch["x"]))
        logits = neural.forward(model[1:], hidden)
        error = neural.binary_loss(logits[:, 0], batch["y"]).mean()
        ridge = RIDGE * sum((matrix**2).sum() for matrix, _ in model) / 2
        seen = self.evidence(hidden, logits, adversary)
        guesses = sum(
            rows @ neural.class_loss(neural.forward(head, seen), batch["group"])
            for head, rows in zip(adversary["heads"], batch["sets"].T, strict=True)
        )
        return error + ridge, guesses / batch["sets"].sum().clip(1)

    def evidence(self, hidden: Any, logits: Any, adversary: Any) -> Any:
        """Return what the adversary sees."""
        return hidden


@dataclass(frozen=True)
class Projection(SharedRepresentation):
    """The game of Zhang et al.: the adversary sees the score, and no step may help it."""

    def evidence(self, hidden: Any, logits: Any, adversary: Any) -> Any:
        return neural.require_jax().nn.sigmoid((1 + abs(adversary["sharpness"])) * logits)

    def direction(self, own: Any, rival: Any, strength: Any) -> Any:
        overlap = (own * rival).sum() / ((rival**2).sum() + 1e-12)
        return own - (overlap + strength) * rival
