"""The places on a shortlist that each group holds, and would hold if nobody's group mattered.

Everyone is sent to one group and ranked anew, draw by draw. That differs from the count of the
harmed, for which one person changes while the others stay: here a place won is also a place lost.
"""

from functools import partial

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Floats, Ints
from causalfair.counterfactuals.effects import outputs_by_draw
from causalfair.counterfactuals.question import Question
from causalfair.counterfactuals.variants import Variants, margin, variants_of
from causalfair.inputs.errors import collected_warnings
from causalfair.inputs.labels import flat_index
from causalfair.inputs.partitions import gather
from causalfair.report.document import Section

UNKNOWN = "(unknown)"

_SCORES = 2**20  # that are drawn in all, unless the table is too large for that
_VARIANTS = (6, 24)
_MOST_DRAWS = 64


def places_table(question: Question, examples: Question) -> pd.DataFrame:
    """Count each group's places and exposure. `examples` can ask about a Dask table's parts."""
    shortlist, groups = question.rule.shortlist, question.groups
    assert shortlist is not None
    to = max(question.candidates() or [0], key=question.destinations.prevalence.__getitem__)
    count = len(shortlist.merits)
    wanted = int(np.clip(8 * _SCORES // count, *_VARIANTS))
    tried = variants_of(question, wanted) if question.settings.evidence else []
    n_draws = 2 ** int(np.log2(np.clip(_SCORES / (count * (1 + len(tried))), 1, _MOST_DRAWS)))
    if question.table is None:
        parts = [_drawn(to, n_draws, tried, question)]
    else:
        parts = gather(partial(_drawn_of_rows, to, n_draws, tried, examples), question.table)
    # People of unknown group cannot be sent anywhere, so they keep their scores.
    others = ~shortlist.audited
    kept = np.tile(shortlist.merits[others], (len(parts[0][2]), 1))
    parts.append((np.full(others.sum(), len(groups)), shortlist.pools[others], kept))
    group, pools, merits = (np.concatenate(each, axis=-1) for each in zip(*parts, strict=True))

    def by_group(ranked: Floats) -> Floats:
        shares = shortlist.shares(pools, ranked)
        return np.array([np.bincount(group, each, len(groups) + 1) for each in shares])

    sizes, real = np.bincount(group, minlength=len(groups) + 1), by_group(merits[0])
    drawn = np.array(list(map(by_group, merits[1:])))
    fit, *varied = drawn.reshape(-1, n_draws, *real.shape).mean(axis=1)
    reach = np.full(len(sizes), np.nan)
    if varied:
        reach = margin(np.sqrt(np.mean([(v - fit)[0] ** 2 for v in varied], axis=0)), len(varied))
    columns = {
        "n": sizes,
        "everyone_in": [question.destinations.labels[to]] * len(sizes),
        "places": real[0],
        "counterfactual_places": fit[0],
        "counterfactual_places_low": np.maximum(fit[0] - reach, 0),
        "counterfactual_places_high": np.minimum(fit[0] + reach, sizes.clip(max=shortlist.length)),
        "exposure": real[1] / np.maximum(sizes, 1),
        "counterfactual_exposure": fit[1] / np.maximum(sizes, 1),
    }
    return pd.DataFrame(columns, flat_index([*groups.labels, UNKNOWN]).rename("group"))[sizes > 0]


def _drawn(
    to: int, n_draws: int, variants: Variants, question: Question
) -> tuple[Ints, Ints, Floats]:
    """Give each row's group and pool, and its merits: the real one, and by engine and draw."""
    assert question.rule.shortlist is not None
    rows = np.arange(len(question.data))
    with collected_warnings():  # the audit itself issues those of the engine
        drawn = outputs_by_draw(question, rows, np.full(len(rows), to), n_draws, variants).scores
    merits = question.rule.sign * np.vstack([question.scores, *drawn])
    return question.groups.of_row, question.rule.shortlist.pools_of(question.data), merits


def _drawn_of_rows(
    to: int, n_draws: int, variants: Variants, examples: Question, rows: pd.DataFrame
) -> tuple[Ints, Ints, Floats]:
    return _drawn(to, n_draws, variants, examples.on(rows))


def places_section(table: pd.DataFrame, question: Question) -> Section:
    """Show the places and the exposure."""
    figures = table.filter(like="counterfactual_places").to_numpy().tolist()
    shown = {
        "people": table["n"],
        "places": table["places"].round().astype(int),
        "if group did not matter": [
            f"{value:,.0f}" if np.isnan(low) else f"{value:,.0f} ({low:,.0f}\xa0to\xa0{high:,.0f})"
            for value, low, high in figures
        ],
        "exposure": table["exposure"],
        "exposure then": table["counterfactual_exposure"],
    }
    meaning = (
        f"The list has {table['places'].sum():,.0f} places. To see who would hold them if nobody’s "
        f"group mattered, everyone is ranked as they would be "
        f"{question.groups.within(table['everyone_in'].iloc[0])}. A group can gain fewer places "
        "than it has people harmed, as those would then compete with each other. Exposure is "
        "how near the top a group is on average: first place counts 1, third 0.5, and fifteenth "
        "0.25. People who tie share their places."
    )
    if question.settings.evidence:
        meaning += " In brackets: 95% intervals. One that includes the real places shows no change."
    return Section("Places on the list", [pd.DataFrame(shown), meaning])
