"""Corrections that rewrite rows with an autoencoder that is trained to hide the group."""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.spatial.distance import pdist
from scipy.special import expit
from sklearn.base import TransformerMixin

from causalfair._utils.arrays import Bools, Floats, Ints, first_of_each
from causalfair.inputs.errors import InputError
from causalfair.inputs.one_hot import as_numbers, is_numeric
from causalfair.inputs.settings import check_count
from causalfair.inputs.tables import check_complete
from causalfair.mitigation import neural
from causalfair.mitigation.base import (
    Classifier,
    Constraint,
    Mitigator,
    Sampler,
    Sensitive,
    parity_rows,
    read_weight,
)
from causalfair.mitigation.encoding import FeatureEncoder, check_width

Layout: TypeAlias = tuple[tuple[int, int, bool], ...]  # each column's start, stop and "is labels"

_FOURIER_FEATURES = 200
_BANDWIDTH_ROWS = 1000

_MAX_ROWS = 10_000_000
# The weight of reconstruction. At 1, the decoder's noise explains a standardised column as cheaply
# as the code does, and everyone is imagined as their new group's average member.
_LIKENESS = 10.0


class Codec:
    """Turns a table into a matrix for a network, and a network's output into a valid table.

    Numbers are standardised, or scaled to [0, 1]. Labels and two-valued columns are one-hot.
    """

    def __init__(self, table: pd.DataFrame, *, unit_range: bool = False) -> None:
        check_complete(table.items())
        self.dtypes = table.dtypes.to_dict()
        self.ranges: dict[Hashable, tuple[float, float]] = {}
        self.midpoints: dict[Hashable, float] = {}
        self.whole: set[Hashable] = set()
        for name, values in table.items():
            if is_numeric(values):
                numbers = np.unique(as_numbers(name, values))
                if len(numbers) <= 2:
                    self.midpoints[name] = numbers.mean()
                    continue
                self.ranges[name] = (numbers[0], numbers[-1])
                if (numbers % 1 == 0).all():
                    self.whole.add(name)
        self.encoder = FeatureEncoder().fit(self._with_labels(table))
        check_width(self.encoder)
        if unit_range:
            self.encoder.scaling_ = {n: (low, high - low) for n, (low, high) in self.ranges.items()}
        matrix, blocks = self.encode(table), self.encoder.blocks_
        # A training value for each level, which keeps the column's dtype.
        self.examples = {
            name: table[name].array.take(matrix[:, blocks[name]].argmax(axis=0))
            for name in self.encoder.levels_
        }
        self.layout: Layout = tuple(
            (b.start, b.stop, n in self.examples) for n, b in blocks.items()
        )

    def encode(self, table: pd.DataFrame) -> Floats:
        check_complete(table.items())
        return self.encoder.transform(self._with_labels(table))

    def decode(self, matrix: Floats, like: pd.DataFrame) -> pd.DataFrame:
        """Copy `like` with decoded features: the likeliest labels, and numbers in range."""
        table = like.copy()
        for name, block in self.encoder.blocks_.items():
            values: Any
            if name in self.examples:
                values = self.examples[name].take(matrix[:, block].argmax(axis=1))
            else:
                centre, scale = self.encoder.scaling_[name]
                values = np.clip(centre + scale * matrix[:, block.start], *self.ranges[name])
                values = values.round() if name in self.whole else values
            table[name] = pd.Series(values, index=like.index).astype(self.dtypes[name])
        return table

    def _with_labels(self, table: pd.DataFrame) -> pd.DataFrame:
        """Turn two-valued numeric columns into labels."""
        table = table.copy()
        for name, midpoint in self.midpoints.items():
            table[name] = np.where(as_numbers(name, table[name]) > midpoint, "high", "low")
        return table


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
        positive = _LabelReader(self.sensitive, self.pos_label)._learn(X, y)[2]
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


class _LabelReader(Classifier):
    """Checks labels as the classifiers do."""

    def __init__(self, sensitive: Sensitive, pos_label: Hashable | None) -> None:
        self.sensitive, self.pos_label = sensitive, pos_label


def _fourier_basis(features: Floats, rng: np.random.Generator) -> dict[str, Floats]:
    """Draw random Fourier features for a Gaussian kernel as wide as the median distance."""
    distances = pdist(features[rng.permutation(len(features))[:_BANDWIDTH_ROWS]])
    bandwidth = np.median(distances[distances > 0]) if distances.any() else 1.0
    return {
        "frequencies": rng.normal(size=(features.shape[1], _FOURIER_FEATURES)) / bandwidth,
        "phases": rng.uniform(0, 2 * np.pi, _FOURIER_FEATURES),
    }


def hsic(points: Any, one_hot: Any, sets: Any) -> Any:
    """Compute the HSIC of points and groups under Gaussian kernels, summed over sets of rows."""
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
    """The losses of `FairRepresentation`. Its rival is a kernel statistic, with no weights."""

    layout: Layout

    def losses(self, model: Any, adversary: Any, batch: neural.Batch) -> tuple[Any, Any]:
        """Return the error plus the distance moved, and the dependence removed less that kept."""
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


class ImaginedExamples(Sampler):
    """Add each person as imagined in every other group, with an imagined label (Thomas et al.).

    A variational autoencoder learns a code for the features that hides the group, and decodes it
    with another group. Every version of a person appears once with their label and once with a
    label imagined for another group, so all groups get exactly the same base rate. These are
    not causal counterfactuals: for those, use an engine. Fitting needs the ``neural`` extra.

    `fit_resample` returns ``2 * n_groups`` rows per person, the originals first, on a new index.

    Parameters
    ----------
    estimator : classifier, optional
        What `fit` trains on the enlarged data. The default is a logistic regression.
    sensitive : column name or list of them
    strength : float
        The weight of the adversaries that keep the group out of the codes.
    n_latent, n_hidden : int
        The widths of the code and of the hidden layers.
    n_epochs : int, optional
        By default 30, and up to 200 on small tables.
    batch_size : int
    learning_rate : float
    use_sensitive : bool
        Whether `estimator` is given the group too. By default, no prediction reads it.
    pos_label : label, optional
        Needed unless the labels are 0 and 1, -1 and 1, or truth values.
    random_state : int or None

    Attributes
    ----------
    sample_indices_ : ndarray
        For each new row, the position of the person it comes from.
    estimator_ : classifier
    """

    def __init__(
        self,
        estimator: Any = None,
        *,
        sensitive: Sensitive,
        strength: float = 1.0,
        n_latent: int = 16,
        n_hidden: int = 64,
        n_epochs: int | None = None,
        batch_size: int = 256,
        learning_rate: float = 1e-3,
        use_sensitive: bool = False,
        pos_label: Hashable | None = None,
        random_state: int | None = 0,
    ) -> None:
        self.estimator = estimator
        self.sensitive = sensitive
        self.strength = strength
        self.n_latent = n_latent
        self.n_hidden = n_hidden
        self.n_epochs = n_epochs
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.use_sensitive = use_sensitive
        self.pos_label = pos_label
        self.random_state = random_state

    def _resample(
        self, X: pd.DataFrame, groups: Ints, positive: Bools
    ) -> tuple[pd.DataFrame, Bools]:
        """Train the autoencoder, and stack each person's versions under both labels."""
        n_groups, rng = len(self.groups_), np.random.default_rng(self._seed)
        if 2 * n_groups * len(X) > _MAX_ROWS:
            raise InputError(
                f"{len(X):,} rows in {n_groups} groups would become {2 * n_groups * len(X):,}; "
                f"the limit is {_MAX_ROWS:,}. Merge groups, or use a sample."
            )
        codec, one_hot = Codec(self._features(X)), np.eye(n_groups)
        features = codec.encode(self._features(X))
        model = self._train({"x": features, "y": positive, "group": one_hot[groups]}, codec, rng)

        code = neural.forward(model["encoder"], np.hstack([features, one_hot[groups]]))
        code = code[:, : self.n_latent]
        versions, members = [X], X.take(first_of_each(groups))
        for shift in range(1, n_groups):
            other = (groups + shift) % n_groups
            decoded = neural.forward(model["decoder"], np.hstack([code, one_hot[other]]))
            versions.append(codec.decode(decoded, members.take(other)))
        other = (groups + rng.integers(1, n_groups, len(X))) % n_groups
        merit = expit(neural.forward(model["merit"], features))
        logits = neural.forward(model["labeller"], np.hstack([merit, one_hot[other]]))[:, 0]
        imagined = rng.random(len(X)) < expit(logits)

        self.sample_indices_ = np.tile(np.arange(len(X)), 2 * n_groups)
        labels = np.concatenate([positive] * n_groups + [imagined] * n_groups)
        return pd.concat(versions * 2, ignore_index=True), labels

    def _train(self, rows: neural.Batch, codec: Codec, rng: np.random.Generator) -> Any:
        """Train the four networks against adversaries that guess the group from code and merit."""
        check_count("n_latent", self.n_latent, 1, 1000)
        check_count("n_hidden", self.n_hidden, 1, 10_000)
        width, n_groups = rows["x"].shape[1], len(self.groups_)

        def network(n_in: int, n_out: int) -> neural.Network:
            return neural.network(rng, n_in, self.n_hidden, n_out)

        model = {
            # It sees the group: it could not otherwise take the group's part out of a row.
            "encoder": network(width + n_groups, 2 * self.n_latent),
            "merit": network(width, 1),
            "decoder": network(self.n_latent + n_groups, width),
            "labeller": network(1 + n_groups, 1),
        }
        return neural.train(
            _Imagination(codec.layout),
            model,
            {"code": network(self.n_latent, n_groups), "merit": network(1, n_groups)},
            rows,
            strength=read_weight("strength", self.strength),
            schedule=neural.Schedule(self.n_epochs, self.batch_size, self.learning_rate, 30),
            rng=rng,
            noise_width=self.n_latent,
        )


@dataclass(frozen=True)
class _Imagination(neural.Game):
    """The losses of `ImaginedExamples`."""

    layout: Layout

    def losses(self, model: Any, adversary: Any, batch: neural.Batch) -> tuple[Any, Any]:
        """Return the autoencoder's variational loss, and the adversaries' error at the group."""
        jax = neural.require_jax()
        x, group, join = batch["x"], batch["group"], jax.numpy.hstack
        encoded = neural.forward(model["encoder"], join([x, group]))
        mean, log_variance = jax.numpy.split(encoded, 2, axis=1)
        log_variance = log_variance.clip(-10, 10)  # an outlier must not overflow
        variance = jax.numpy.exp(log_variance)
        code = mean + variance**0.5 * batch["noise"]
        merit = jax.nn.sigmoid(neural.forward(model["merit"], x))
        decoded = neural.forward(model["decoder"], join([code, group]))
        logits = neural.forward(model["labeller"], join([merit, group]))[:, 0]

        loss = neural.binary_loss(logits, batch["y"])
        loss += (mean**2 + variance - 1 - log_variance).sum(axis=1) / 2
        numbers = np.array([start for start, _, labels in self.layout if not labels], dtype=int)
        loss += _LIKENESS * ((decoded - x)[:, numbers] ** 2).sum(axis=1) / 2
        for start, stop, labels in self.layout:
            if labels:
                loss += _LIKENESS * neural.class_loss(decoded[:, start:stop], x[:, start:stop])
        guesses = sum(
            neural.class_loss(neural.forward(adversary[name], seen), group).mean()
            for name, seen in (("code", code), ("merit", merit))
        )
        return loss.mean(), guesses
