"""How much each person's effect owes to the particular training rows."""

from dataclasses import replace

import numpy as np
from scipy import stats

from causalfair._utils.arrays import Floats, Ints
from causalfair._utils.progress import progress
from causalfair.analysis.core.effects import effects_by_group
from causalfair.analysis.core.flags import at_target, judge
from causalfair.analysis.core.question import Question


def margin(error: Floats | float, freedom: float) -> Floats:
    """Half of a 95% interval. Student's t holds the level however few refits gave the error."""
    return np.asarray(stats.t.ppf(0.975, freedom) * error)


def bootstrap(question: Question, target: Ints, effect: Floats) -> tuple[Floats, Floats, Floats]:
    """A 95% interval for each effect, and the share of refits that flag the row.

    The model stays as it is.
    """
    n_boot, (squares, flagged) = question.settings.n_boot, np.zeros((2, len(target)))
    with progress(n_boot, "Refitting", "refit") as bar:
        for engine in question.refits or map(question.engine.half_refit, range(n_boot)):
            again = replace(question, engine=engine)
            table = effects_by_group(again, question.candidates())
            # Around the full fit, not the refits' own mean, so that their bias counts too.
            squares += (at_target(table.mean, target) - effect) ** 2
            flagged += judge(again, table).flagged
            bar.update()
    reach = margin(np.sqrt(squares / n_boot), n_boot)
    low, high = effect - reach, effect + reach
    if question.scorer.probabilities or question.scorer.positive is not None:
        low = np.maximum(low, np.minimum(-question.scores / question.unit, effect))
        high = np.minimum(high, np.maximum((1 - question.scores) / question.unit, effect))
    return low, high, flagged / n_boot
