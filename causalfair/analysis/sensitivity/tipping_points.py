"""From effects under other assumptions to what it takes to overturn each verdict."""

from collections.abc import Hashable
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Bools, Floats, Ints
from causalfair.analysis.sensitivity.result import Sensitivity
from causalfair.counterfactuals.effects import exceeds_limits
from causalfair.counterfactuals.individuals import marked, maybe_flags, target_labels
from causalfair.counterfactuals.question import Question
from causalfair.inputs.labels import flat_index
from causalfair.inputs.notes import Note


class Audited(NamedTuple):
    """What the audit itself says of each row."""

    target: Ints
    effect: Floats
    flip: Floats
    flagged: Bools
    set_aside: Bools  # past a limit by the fitted equations, but not flagged
    defined: Bools

    @classmethod
    def of(cls, answers: pd.DataFrame) -> Self:
        """Read an audit's answers."""
        flagged, defined = marked(answers, "flagged"), answers["flagged"].notna().to_numpy()
        target, effect, likely = (answers[n].to_numpy() for n in ("_target", "effect", "_likely"))
        return cls(
            target,
            effect,
            answers["flip_probability"].to_numpy(),
            flagged,
            likely & ~flagged,
            defined,
        )


def tabulate(
    question: Question,
    audit: Audited,
    found: dict[str, dict[Any, Floats]],
    bounds: dict[Hashable, pd.DataFrame],
    skipped: dict[str, str],
    notes: list[Note],
) -> Sensitivity:
    """`found` holds the effects and flip probabilities of each case, by kind and setting."""
    index, settings = question.data.index, question.settings

    def is_flagged(effect: Floats, flip: Floats) -> Bools:
        return exceeds_limits(settings, effect, flip) & ~audit.set_aside

    # For each case: its least and greatest effects, and whose verdict it overturns.
    cases: dict[tuple[str, Any], tuple[Floats, Floats, Bools]] = {}
    effects, flags = {}, {}
    for kind, answers in found.items():
        verdicts = {setting: is_flagged(*answer) for setting, answer in answers.items()}
        effects[kind] = pd.DataFrame({setting: a[0] for setting, a in answers.items()}, index)
        flags[kind] = pd.DataFrame(
            {setting: maybe_flags(v, audit.defined) for setting, v in verdicts.items()}, index
        )
        for setting, (effect, _) in answers.items():
            cases[kind, setting] = effect, effect, verdicts[setting] != audit.flagged
    for name, table in bounds.items():
        low, high, flip_low, flip_high = table.to_numpy().T
        always = is_flagged(np.clip(0, low, high), flip_low)
        ever = is_flagged(np.maximum(-low, high), flip_high)
        cases["coupling", name] = low, high, np.where(audit.flagged, ~always, ever)

    ends = [audit.effect, *(end for case in cases.values() for end in case[:2])]
    columns = {
        "group": flat_index(question.groups.labels)[question.groups.of_row],
        "score": question.scores,
        "counterfactual_group": target_labels(question, audit.target),
        "effect": audit.effect,
        "flagged": maybe_flags(audit.flagged, audit.defined),
        "effect_min": np.min(ends, axis=0),
        "effect_max": np.max(ends, axis=0),
    }
    robust = np.ones(len(index), dtype=bool)
    for kind in ("confounding", "rank", "rival", "coupling"):
        overturns = {setting: case[2] for (k, setting), case in cases.items() if k == kind}
        known, any_does = audit.defined & bool(overturns), np.zeros(len(index), dtype=bool)
        any_does |= np.any(list(overturns.values()), axis=0)
        robust &= ~any_does
        if kind in ("rival", "coupling"):
            columns[f"{kind}_overturns"] = maybe_flags(any_does, known)
        else:
            needed = [np.where(does, abs(strength), np.inf) for strength, does in overturns.items()]
            least = np.min(needed, axis=0, initial=np.inf)
            columns[f"{kind}_to_overturn"] = np.where(known, least, np.nan)
    columns["robust"] = maybe_flags(robust, audit.defined & bool(cases))
    return Sensitivity(
        individuals=pd.DataFrame(columns, index),
        effects=effects,
        flags=flags,
        bounds=bounds,
        skipped=skipped,
        settings=settings,
        engine=question.engine,
        n_rows=len(index),
        notes=(*notes, *question.notes),
        _table=_summary(audit, cases),
    )


def _summary(
    audit: Audited, cases: dict[tuple[str, Any], tuple[Floats, Floats, Bools]]
) -> pd.DataFrame:
    rows = [
        (
            pd.Series(np.maximum(high - audit.effect, audit.effect - low)).mean(),
            (overturned & audit.flagged).sum(),
            (overturned & ~audit.flagged).sum(),
        )
        for low, high, overturned in cases.values()
    ]
    levels = [pd.Index([key[i] for key in cases], dtype=object) for i in (0, 1)]
    index = pd.MultiIndex.from_arrays(levels, names=["departure", "case"])
    table = pd.DataFrame(rows, index, ["mean_change", "flags_lost", "flags_gained"])
    return table if audit.defined.any() else table.assign(flags_lost=np.nan, flags_gained=np.nan)
