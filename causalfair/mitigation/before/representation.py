"""Features translated, within their own columns, so that they say less about the group."""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.spatial.distance import pdist
from sklearn.base import TransformerMixin

from causalfair._utils.arrays import Floats
from causalfair.inputs.settings import check_count
from causalfair.mitigation import neural
from causalfair.mitigation.base import Classifier, Constraint, Mitigator, Sensitive, parity_rows
from causalfair.mitigation.before.codec import Codec, Layout
from causalfair.mitigation.limits import read_weight

_FOURIER_FEATURES = 200
_BANDWIDTH_ROWS = 1000


class FairRepresentation(TransformerMixin, Mitigator):  # type: ignore[misc]
    """Translate rows so that they still predict the label, but hide the group (Quadrianto et al.).

    The output has the same columns, dtypes and categories, so each change can be read. Dependence
    is measured by the Hilbert-Schmidt independence criterion (HSIC). Fitting needs the ``neural``
    extra; transforming does not.

    Parameters
    ----------
    sensitive : column name or list of them
    constraint : {"demographic_parity", "equal_opportunity", "equalized_odds"}
        Dependence is measured over all rows, the positive rows (as published), or each label's.
    strength : float
        The weight of the dependence.
    fidelity : float
        The weight of the squared distance from the original row.
    residual_weight : float
        The reward, relative to `strength`, for what is removed being dependent on the group.
    keep_sensitive : bool
        Whether the output holds the sensitive columns. A model that sees them can undo the work.
    n_hidden : int
    n_epochs : int, optional
        By default 30, and up to 200 on small tables.
    batch_size : int
    learning_rate : float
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
        strength: float = 100.0,
        fidelity: float = 0.1,
        residual_weight: float = 0.1,
        keep_sensitive: bool = False,
        n_hidden: int = 40,
        n_epochs: int | None = None,
        batch_size: int = 512,
        learning_rate: float = 3e-3,
        pos_label: Hashable | None = None,
        random_state: int | None = 0,
    ) -> None:
        self.sensitive = sensitive
        self.constraint = constraint
        self.strength = strength
        self.fidelity = fidelity
        self.residual_weight = residual_weight
        self.keep_sensitive = keep_sensitive
        self.n_hidden = n_hidden
        self.n_epochs = n_epochs
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.pos_label = pos_label
        self.random_state = random_state

    def fit(self, X: pd.DataFrame, y: Any) -> Self:
        """Train the autoencoder, with a linear classifier on its output."""
        check_count("n_hidden", self.n_hidden, 1, 10_000)
        strength = read_weight("strength", self.strength)
        weights = {n: read_weight(n, getattr(self, n)) for n in ("fidelity", "residual_weight")}
        schedule = neural.Schedule(self.n_epochs, self.batch_size, self.learning_rate, 30)
        X = self._learn_columns(X)
        groups = self._learn_groups(X)
        positive = _Reader(self.sensitive, self.pos_label)._learn(X, y)[2]
        self._codec = Codec(self._features(X))
        features, rng = self._codec.encode(self._features(X)), np.random.default_rng(self._seed)
        width = features.shape[1]
        model = {
            "translator": neural.network(rng, width, self.n_hidden, width),
            "head": neural.network(rng, width, 1),
        }
        rows = {
            "x": features,
            "y": positive,
            "group": np.eye(len(self.groups_))[groups],
            "sets": np.column_stack(parity_rows(self.constraint, positive)),
        }
        ranges = {"low": features.min(axis=0), "high": features.max(axis=0)}
        self.layers_ = neural.train(
            _Translation(self._codec.layout),
            model,
            {},
            rows,
            strength=strength,
            schedule=schedule,
            rng=rng,
            constants=weights | ranges | _fourier_basis(features, rng),
        )["translator"]
        return self

    def transform(self, X: pd.DataFrame) -> pd.DataFrame:
        """The translated rows."""
        X = self._read(X)
        if self.keep_sensitive:
            self._groups(X)
        features = self._codec.encode(self._features(X))
        result = self._codec.decode(neural.forward(self.layers_, features), X)
        return result if self.keep_sensitive else self._features(result)

    def _reads_sensitive(self) -> bool:
        return bool(self.keep_sensitive)

    def get_feature_names_out(self, input_features: Any = None) -> NDArray[Any]:
        """The columns of the output."""
        dropped = [] if self.keep_sensitive else self._sensitive_names
        return np.array([n for n in self.feature_names_in_ if n not in dropped], dtype=object)


class _Reader(Classifier):
    """Checks labels as the classifiers do."""

    def __init__(self, sensitive: Sensitive, pos_label: Hashable | None) -> None:
        self.sensitive, self.pos_label = sensitive, pos_label


def _fourier_basis(features: Floats, rng: np.random.Generator) -> dict[str, Floats]:
    distances = pdist(features[rng.permutation(len(features))[:_BANDWIDTH_ROWS]])
    bandwidth = np.median(distances[distances > 0]) if distances.any() else 1.0
    return {
        "frequencies": rng.normal(size=(features.shape[1], _FOURIER_FEATURES)) / bandwidth,
        "phases": rng.uniform(0, 2 * np.pi, _FOURIER_FEATURES),
    }


def hsic(points: Any, one_hot: Any, sets: Any) -> Any:
    """HSIC of points and groups under Gaussian kernels, summed over the sets of rows."""
    lengths = (points**2).sum(axis=1)
    kernel = neural.require_jax().numpy.exp(2 * points @ points.T - lengths[:, None] - lengths)
    total = 0.0
    for rows in sets.T:
        count = rows.sum().clip(2)
        centred = rows[:, None] * (one_hot - rows @ one_hot / rows.sum().clip(1))
        total += (centred * (kernel @ centred)).sum() / (count - 1) ** 2
    # The groups' kernel is 1 within a group and exp(-1/2) between two; centring leaves this.
    return (1 - math.exp(-0.5)) * total


@dataclass(frozen=True)
class _Translation(neural.Game):
    layout: Layout

    def losses(self, model: Any, adversary: Any, batch: neural.Batch) -> tuple[Any, Any]:
        jax, x = neural.require_jax(), batch["x"]
        output, parts = neural.forward(model["translator"], x), []
        for start, stop, labels in self.layout:
            part = output[:, start:stop]
            if labels:  # the value of a hard choice, with the gradient of a soft one
                soft = jax.nn.softmax(part)
                hard = jax.nn.one_hot(part.argmax(axis=1), stop - start)
                part = soft + jax.lax.stop_gradient(hard - soft)
            else:  # likewise clipped to the training range, as `transform` will be
                clipped = part.clip(batch["low"][start], batch["high"][start])
                part += jax.lax.stop_gradient(clipped - part)
            parts.append(part)
        new = jax.numpy.hstack(parts)
        error = neural.binary_loss(neural.forward(model["head"], new)[:, 0], batch["y"]).mean()
        change = ((x - new) ** 2).sum(axis=1).mean()

        def waves(rows: Any) -> Any:
            angles = rows @ batch["frequencies"] + batch["phases"]
            return math.sqrt(2 / _FOURIER_FEATURES) * jax.numpy.cos(angles)

        kept = hsic(waves(new), batch["group"], batch["sets"])
        removed = hsic(waves(x) - waves(new), batch["group"], batch["sets"])
        return error + batch["fidelity"] * change, batch["residual_weight"] * removed - kept
