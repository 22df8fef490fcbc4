"""Tables with a known graph, in which the columns that it parts are hard to tell apart."""

import numpy as np
import pandas as pd
from scipy.special import expit

import causalfair as cf

FORK = cf.CausalGraph("{z w} -> {s a b}; z -> w; s -> {a b}", sensitive="s")


def fork(law):
    """`a` and `b` have the same law given their parents, so any misfit is shared by both."""

    def sample(n, rng):
        z = rng.normal(size=n)
        w = 0.3 * z + rng.normal(size=n)
        s = (rng.random(n) < expit(z)).astype(int)
        return pd.DataFrame({"z": z, "w": w, "s": s} | {k: law(z, w, s, rng) for k in "ab"})

    return FORK, sample


def _noise(rng, like):
    return rng.normal(size=len(like))


def _label(utilities, rng):
    utilities = np.column_stack(utilities)
    return (utilities + rng.gumbel(size=utilities.shape)).argmax(axis=1).astype(str)


def _wide(n, rng):
    z = rng.normal(size=(n, 6))
    mean = z[:, 0] * z[:, 1] + np.sin(2 * z[:, 2]) + np.abs(z[:, 3] + z[:, 4]) + z[:, 5]
    columns = {k: mean + np.exp(0.4 * z[:, 0]) * rng.normal(size=n) for k in "ab"}
    return pd.DataFrame(z, columns=list("sghijk")).assign(s=z[:, 0] > 0, f=z[:, 0], **columns)


def _many_levels(n, rng):
    level = rng.choice(150, n, p=(p := 1 / np.arange(3, 153)) / p.sum())
    shift, w = rng.normal(size=150)[level], rng.normal(size=n)
    s = rng.random(n) < expit(shift)
    columns = {k: shift * (1 + s) + w + np.exp(shift / 2) * rng.normal(size=n) for k in "ab"}
    return pd.DataFrame({"z": level.astype(str), "w": w, "s": s, **columns})


FORKS = {
    "nearly exact": fork(lambda z, w, s, r: np.exp(0.5 * (z + w)) + s + 0.05 * _noise(r, z)),
    "waves": fork(lambda z, w, s, r: np.sin(6 * z) + s * np.cos(3 * w) + 0.3 * _noise(r, z)),
    "product": fork(lambda z, w, s, r: z * w * (2 * s - 1) + 0.4 * _noise(r, z)),
    "steps": fork(lambda z, w, s, r: 3 * (z > 0.4) + 2 * (z * w > 0.3) + 0.5 * _noise(r, z)),
    "spread": fork(lambda z, w, s, r: np.exp(z - 0.7 * s + 0.5 * np.abs(w)) * _noise(r, z)),
    "heavy tails": fork(lambda z, w, s, r: z**2 + s + (1 + w**2) * r.standard_t(1.5, len(z))),
    "skewed": fork(lambda z, w, s, r: np.exp(z + np.sin(2 * w) + (0.3 + 0.6 * s) * _noise(r, z))),
    "counts": fork(lambda z, w, s, r: r.poisson(np.exp(0.7 * z + np.cos(2 * w) * s))),
    "zeros": fork(lambda z, w, s, r: np.maximum(z * w + s - 1 + _noise(r, z), 0) ** 2),
    "rare": fork(lambda z, w, s, r: r.random(len(z)) < expit(z + np.abs(w) - 6)),
    "yes or no": fork(lambda z, w, s, r: r.random(len(z)) < expit(z + w - s - 1)),
    "yes in steps": fork(
        lambda z, w, s, r: r.random(len(z)) < expit(4 * (z > 0.4) + 3 * (z * w > 0.3) - 3)
    ),
    "labels": fork(lambda z, w, s, r: _label([z * w, 2 * np.sin(2 * z), w - s, z - 5, 0 * z], r)),
    "many levels": (FORK, _many_levels),
    "seven parents": (
        cf.CausalGraph("f -> s; {f s g h i j k} -> {a b}", sensitive="s"),
        _wide,
    ),
}
