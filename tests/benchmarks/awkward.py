"""The time and the error of fitting awkward equations, on three columns of 20,000 rows.

    python -m tests.benchmarks.awkward [--seeds 3] [NAME ...]

A group `s` moves `x`, and both move `y`. The errors are those of new people's effects on `y`, as
shares of the true effects' size. The time is the processor's, for the whole fit. It
uses only the public interface, so a release can run it too.
"""

import argparse
import time

import numpy as np
import pandas as pd
from scipy import special, stats
from threadpoolctl import threadpool_limits

import causalfair as cf

GRAPH = cf.CausalGraph([("s", "x"), ("s", "y"), ("x", "y")], sensitive="s")


def rank(u):
    return special.ndtr(u)


def humps(u, count=2, width=0.3):
    """Turn normal noise into `count` humps, a unit apart. It rises with `u` but for a few rows."""
    which, within = np.divmod(count * rank(u), 1)
    return which - (count - 1) / 2 + width / 2 * special.ndtri(within.clip(1e-9))


def signed_square(x, u):
    return np.sign(u) * x**2 * (1 + (u / 2) ** 2) / 4


def normal(s, e):
    return e + 0.8 * s


def two_humps(s, e):
    return 5 * humps(e, width=0.4) + 0.8 * s


def skewed(s, e):
    return np.exp(0.6 * e + 0.4 * s)


EQUATIONS = {  # x from the group and a normal noise; y from both and another
    "signed square": (two_humps, lambda s, x, u: signed_square(x, u)),
    "signed square, shifted": (normal, lambda s, x, u: s + signed_square(x + 1, u)),
    "signed gap": (two_humps, lambda s, x, u: 0.1 * np.sign(u) * (x**2 + 4 * s) + u / 4),
    "three humps": (normal, lambda s, x, u: s + np.sin(x) + 2 * humps(u, 3)),
    "humps that part": (normal, lambda s, x, u: x + (1 + s + np.abs(x)) * humps(u)),
    "humps that trade": (normal, lambda s, x, u: x / 2 + 3 * (u + x / 2 + s / 2 > 0.5) + u / 3),
    "humps of logs": (skewed, lambda s, x, u: x * np.exp(s / 3 + humps(u))),
    "uniform fan": (skewed, lambda s, x, u: (x + s) * rank(u)),
    "sharp edge": (normal, lambda s, x, u: x**2 + (1 + s) * stats.expon.ppf(rank(u))),
    "Cauchy": (normal, lambda s, x, u: 2 * np.tanh(x) + s + 0.3 * stats.cauchy.ppf(rank(u))),
    "fast wave": (normal, lambda s, x, u: np.sin((3 + 2 * s) * x) + u / 4),
    "saw": (normal, lambda s, x, u: (x + s / 2) % 1.5 + u / 6),
    "stairs": (two_humps, lambda s, x, u: np.floor(x) * (1 + s / 2) + u / 3),
    "kink": (two_humps, lambda s, x, u: np.abs(x - 2 * s) + u * (0.1 + np.abs(x) / 5)),
    "cube": (normal, lambda s, x, u: (x + s / 2 + 0.6 * u) ** 3),
    "saturating": (two_humps, lambda s, x, u: np.tanh(x / 2 + s / 2 + u / 2)),
    "waving spread": (normal, lambda s, x, u: s + u * np.exp(np.sin(3 * x + 2 * s))),
    "larger of two": (normal, lambda s, x, u: np.maximum(x + s, 1.5 * u) + u / 20),
    "nearly exact": (skewed, lambda s, x, u: np.sqrt(x) * (1 + s) + np.cos(2 * x) + u / 200),
    "zeros and a wave": (normal, lambda s, x, u: np.maximum(np.sin(2 * x + s) + u, 0) ** 2),
    "waving count": (
        two_humps,
        lambda s, x, u: stats.poisson.ppf(rank(u), np.exp(2 + np.sin(x * (1 + s)))),
    ),
}


def people(name, n_rows, seed, group=None):
    rng = np.random.default_rng(seed)
    (e, u), s = rng.normal(size=(2, n_rows)), rng.integers(2, size=n_rows)
    s = s if group is None else np.full(n_rows, group)
    first, second = EQUATIONS[name]
    x = first(s, e)
    return pd.DataFrame({"s": s, "x": x, "y": second(s, x, u)})


def measure(name, seed, n_rows=20_000):
    """Fit one equation; return the seconds, the two errors and the engine."""
    train, start = people(name, n_rows, seed), time.process_time()
    engine = cf.StructuralModel(GRAPH).fit(train)
    seconds = time.process_time() - start
    seen, truth = (people(name, 10_000, seed + 1000, group) for group in (0, 1))
    inside = seen.y.between(*train.y.quantile([0.002, 0.998]))  # or a few outliers decide it all
    errors, effects = engine.counterfactual(seen, 1).y - truth.y, truth.y - seen.y
    errors, effects = errors[inside], effects[inside]
    root_mean_square = np.sqrt((errors**2).mean() / (effects**2).mean())
    return seconds, errors.abs().mean() / effects.abs().mean(), root_mean_square, engine


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("names", nargs="*", default=list(EQUATIONS))
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    print(f"{'':24}slowest fit, s   mean error    RMS error")
    for name in arguments.names:
        with threadpool_limits(1):
            runs = [measure(name, seed)[:3] for seed in range(arguments.seeds)]
        seconds, mean, rms = np.transpose(runs)
        print(f"{name:24}{seconds.max():14.1f}{mean.mean():13.4f}{rms.mean():13.4f}", flush=True)


if __name__ == "__main__":
    main()
