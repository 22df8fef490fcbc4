"""Small networks, and the one loop that trains them all.

JAX is needed only to train. Weights come back as NumPy arrays, and `forward` takes either kind.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np

from causalfair._utils.arrays import Ints
from causalfair.inputs.errors import ConvergenceError, InputError
from causalfair.inputs.settings import check_count, check_number

Network: TypeAlias = list[tuple[Any, Any]]  # each layer's matrix and intercept
Batch: TypeAlias = Mapping[str, Any]

_ADVERSARY_SPEED = 10  # an adversary that lags behind is fooled, and nothing is removed
_ENOUGH_STEPS = 2000
_MOST_EPOCHS = 200


def require_jax() -> Any:
    """Import and return `jax`, or explain how to install it and optax."""
    try:
        import jax
        import optax  # noqa: F401
    except ImportError as error:
        raise ImportError(
            "Fitting this method needs JAX and optax. Install them with "
            "`pip install 'causalfair[neural]'`."
        ) from error
    return jax


def network(rng: np.random.Generator, *widths: int) -> Network:
    """Create layers between the given widths, with Glorot's starting values."""
    return [
        (rng.uniform(-1, 1, (a, b)) * math.sqrt(6 / (a + b)), np.zeros(b))
        for a, b in pairwise(widths)
    ]


def relu(values: Any) -> Any:
    return values * (values > 0)


def forward(layers: Network, rows: Any) -> Any:
    """Run a network, with ReLU between layers and a linear output."""
    for matrix, intercept in layers[:-1]:
        rows = relu(rows @ matrix + intercept)
    return rows @ layers[-1][0] + layers[-1][1]


def binary_loss(logits: Any, labels: Any) -> Any:
    """Compute each row's cross-entropy."""
    return require_jax().nn.softplus(logits) - labels * logits


def class_loss(logits: Any, one_hot: Any) -> Any:
    """Compute each row's cross-entropy among several classes."""
    return -(require_jax().nn.log_softmax(logits) * one_hot).sum(axis=1)


@dataclass(frozen=True)
class Game(ABC):
    """What a model and its adversary minimise. Equal games share one compiled step."""

    @abstractmethod
    def losses(self, model: Any, adversary: Any, batch: Batch) -> tuple[Any, Any]:
        """Return the model's own loss, and the adversary's, which the model tries to raise."""

    def direction(self, own: Any, rival: Any, strength: Any) -> Any:
        """Combine the two losses' gradients for one tensor into what the optimiser is given."""
        return own - strength * rival


@dataclass(frozen=True)
class Schedule:
    """How long and how fast to train."""

    n_epochs: int | None
    batch_size: int
    learning_rate: float
    usual_epochs: int = 20

    def __post_init__(self) -> None:
        if self.n_epochs is not None:
            check_count("n_epochs", self.n_epochs, 1)
        check_count("batch_size", self.batch_size, 2)
        check_number("learning_rate", self.learning_rate)
        if self.learning_rate is None or self.learning_rate <= 0:
            raise InputError(f"`learning_rate` must be above 0; got {self.learning_rate}.")

    def n_steps(self, n_rows: int) -> int:
        """Count the training steps. By default a small table gets more epochs, to see enough."""
        per_epoch = math.ceil(n_rows / self.batch_size)
        needed = min(_MOST_EPOCHS, math.ceil(_ENOUGH_STEPS / per_epoch))
        return per_epoch * (self.n_epochs or max(self.usual_epochs, needed))

    def batches(self, n_rows: int, rng: np.random.Generator) -> Iterator[Ints]:
        """Yield shuffled batches of one size, since each new size would be compiled anew."""
        waiting = np.empty(0, dtype=np.intp)
        for _ in range(self.n_steps(n_rows)):
            while len(waiting) < self.batch_size:
                waiting = np.concatenate([waiting, rng.permutation(n_rows)])
            yield waiting[: self.batch_size]
            waiting = waiting[self.batch_size :]


def train(
    game: Game,
    model: Any,
    adversary: Any,
    rows: Batch,
    *,
    strength: float,
    schedule: Schedule,
    rng: np.random.Generator,
    constants: Batch | None = None,
    noise_width: int = 0,
) -> Any:
    """Alternate Adam steps of the adversary and the model, and return the model's weights.

    A batch holds a sample of each array in `rows`, all `constants`, and fresh normal ``noise``.
    """
    jax = require_jax()
    import optax

    def single(tree: Any) -> Any:
        return jax.tree.map(lambda values: np.asarray(values, dtype=np.float32), tree)

    rows, fixed, step = single(dict(rows)), single(dict(constants or {})), _compiled_step(game)
    n_rows = len(next(iter(rows.values())))
    n_steps = schedule.n_steps(n_rows)

    def player(weights: Any) -> tuple[Any, Any]:
        # As `optax.scale_by_adam().init`, which would compile a program for each shape.
        zeros = jax.tree.map(np.zeros_like, single(weights))
        return single(weights), optax.ScaleByAdamState(np.zeros((), np.int32), zeros, zeros)

    state = jax.device_put((player(model), player(adversary)))
    for done, chosen in enumerate(schedule.batches(n_rows, rng)):
        batch = {name: values[chosen] for name, values in rows.items()} | fixed
        batch["noise"] = rng.standard_normal((len(chosen), noise_width), dtype=np.float32)
        # The rate falls to zero over the second half, or the two players would keep circling.
        rate = schedule.learning_rate * min(1, 2 * (1 - done / n_steps))
        state = step(state, batch, np.float32(strength), np.float32(rate))
    weights = jax.tree.map(lambda values: np.array(values, dtype=float), state[0][0])
    if not all(np.isfinite(values).all() for values in jax.tree.leaves(weights)):
        raise ConvergenceError("Training diverged. Lower `learning_rate` or `strength`.")
    return weights


@cache
def _compiled_step(game: Game) -> Any:
    """Compile one round of a game: an Adam step of the adversary, and then of the model."""
    jax = require_jax()
    import optax

    adam = optax.scale_by_adam()

    def descend(player: tuple[Any, Any], gradient: Any, rate: Any) -> tuple[Any, Any]:
        change, moments = adam.update(gradient, player[1])
        return jax.tree.map(lambda old, step: old - rate * step, player[0], change), moments

    def step(state: Any, batch: Batch, strength: Any, rate: Any) -> Any:
        model, adversary = state
        gradient = jax.grad(lambda weights: game.losses(model[0], weights, batch)[1])(adversary[0])
        adversary = descend(adversary, gradient, _ADVERSARY_SPEED * rate)
        own = jax.grad(lambda weights: game.losses(weights, adversary[0], batch)[0])(model[0])
        rival = jax.grad(lambda weights: game.losses(weights, adversary[0], batch)[1])(model[0])
        gradient = jax.tree.map(lambda g, a: game.direction(g, a, strength), own, rival)
        return descend(model, gradient, rate), adversary

    return jax.jit(step)
