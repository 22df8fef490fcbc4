"""Training data enlarged with each person as a network imagines them in the other groups."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from causalfair._utils.arrays import Bools, Ints, first_of_each
from causalfair.inputs.errors import InputError
from causalfair.inputs.settings import check_count
from causalfair.mitigation import neural
from causalfair.mitigation.base import Sampler, Sensitive
from causalfair.mitigation.before.codec import Codec, Layout
from causalfair.mitigation.limits import read_weight

_MAX_ROWS = 10_000_000
# The weight of reconstruction. At 1, the decoder's noise explains a standardised column as cheaply
# as the code does, and everyone is imagined as their new group's average member.
_LIKENESS = 10.0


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
        Whether `estimator` is given the group too. With False, no prediction reads it.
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
        use_sensitive: bool = True,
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
    layout: Layout

    def losses(self, model: Any, adversary: Any, batch: neural.Batch) -> tuple[Any, Any]:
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
