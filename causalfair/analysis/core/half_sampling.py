"""How much results owe to the particular training rows.

Refits use random halves, drawn without replacement. A fit to half the rows strays from the full
fit as far as that strays from the truth. Unlike a resample, a half repeats no row: repeats pass
for structure where terms are chosen by BIC or a forest is tuned out of bag.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy import stats

from causalfair._utils.arrays import Bools, Floats, Ints, distinct_rows
from causalfair._utils.progress import progress
from causalfair.analysis.core.effects import effects_by_group
from causalfair.analysis.core.flags import at_target, judge
from causalfair.analysis.core.question import Question
from causalfair.engines.base import CounterfactualEngine


def training_groups(engine: CounterfactualEngine) -> Ints:
    return distinct_rows(engine.training_rows(engine.graph.sensitive))[1]


def subsample(strata: Ints, share: float, rng: np.random.Generator) -> Bools:
    """A random share of each stratum, and at least one row of it."""
    chosen = np.zeros(len(strata), dtype=bool)
    for stratum in np.unique(strata):
        members = np.flatnonzero(strata == stratum)
        size = max(1, int(share * len(members) + rng.random()))
        chosen[rng.permutation(members)[:size]] = True
    return chosen


def margin(error: Floats | float, freedom: float) -> Floats:
    """Half of a 95% interval. Student's t holds the level however few refits gave the error."""
    return np.asarray(stats.t.ppf(0.975, freedom) * error)


def refits(engine: CounterfactualEngine, count: int) -> Iterator[CounterfactualEngine]:
    strata = training_groups(engine)
    for i in range(count):
        half = subsample(strata, 0.5, np.random.default_rng([engine.seed_, i]))
        yield engine.refitted(np.flatnonzero(half))


def bootstrap(question: Question, target: Ints, effect: Floats) -> tuple[Floats, Floats, Floats]:
    """A 95% interval for each effect, and the share of refits that flag the row.

    The model stays as it is.
    """
    n_boot, (squares, flagged) = question.settings.n_boot, np.zeros((2, len(target)))
    with progress(n_boot, "Refitting", "refit") as bar:
        for engine in question.refits or refits(question.engine, n_boot):
            again = replace(question, engine=engine)
            table = effects_by_group(again, question.candidates())
            # Around the full fit, not the refits' own mean, so that their bias counts too.
            squares += (at_target(table.mean, target) - effect) ** 2
            flagged += judge(again, table).flagged
            bar.update()
    reach = margin(np.sqrt(squares / n_boot), n_boot)
    low, high = effect - reach, effect + reach
    if question.scorer.probabilities or question.scorer.positive is not None:
        low = np.maximum(low, np.minimum(-question.scores, effect))
        high = np.minimum(high, np.maximum(1 - question.scores, effect))
    return low, high, flagged / n_boot
