"""A model's counterfactual harm, as an audit counts it, and its change from another model's."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Floats, Ints
from causalfair.counterfactuals.grounds import Grounds
from causalfair.counterfactuals.individuals import answer, chances_to_count, variants_for_people
from causalfair.counterfactuals.question import Question
from causalfair.counterfactuals.result import CounterfactualResult, prepare
from causalfair.counterfactuals.variants import margin, variants_of
from causalfair.inputs.errors import listing
from causalfair.inputs.notes import Note
from causalfair.scorecard.uncertainty import ENDS, Measurement, Sampling

_EFFECT = "counterfactual_effect"
_LIKE_NOTES = 2  # of one kind, from different models, that are quoted
# By measure, the counts of an audit's `expected` that it adds up.
_COUNTS = {"counterfactual_harm": ["harmed"], "counterfactual_flips": ["harmed", "favored"]}


@dataclass(frozen=True, eq=False)
class Harm:
    """One model's audit, as figures by person that average to the audit's own.

    Attributes
    ----------
    people : DataFrame
        By position, a column for each measure; NaN where a row was not audited, or has no
        comparison. Chances of a flip are scaled so that each group's add up to its expected count.
    shifts : dict
        By measure: how far its mean moves in each variant of the fit. All models that share an
        engine get the same variants, so shifts can be paired.
    margins : dict
        For the counts: how far the audit's interval reaches below and above.
    taken_off : dict
        For the counts: what the audit put down to fitting error.
    comparisons : dict
        By group, the one that it is compared with.
    """

    people: pd.DataFrame
    shifts: dict[str, Floats]
    margins: dict[str, Floats]
    taken_off: dict[str, float]
    comparisons: dict[Hashable, Hashable]
    notes: tuple[Note, ...]

    @classmethod
    def of(cls, question: Question, *, flags: bool) -> Self:
        """Audit a model. With `flags`, the share flagged as ``harmed`` is a measure too."""
        question, grounds = prepare(question)
        # Flags are most of an audit's cost, so those that are thrown away get a single variant.
        variants = variants_for_people(question, grounds) if flags else []
        if grounds is not None and not flags:
            variants = variants_of(question, 1)
        answers = answer(question, grounds, variants)
        result = CounterfactualResult(question, grounds, answers)
        expected, weights, target = result.expected, question.weights, question.targets()
        group = pd.factorize(question.groups.of_row, sort=True)[0]
        sizes = np.bincount(group, weights)
        compared = np.bincount(group, weights * (target >= 0)) / (weights[target >= 0].sum() or 1)

        people, margins, taken_off, n_people = {}, {}, {}, np.bincount(group)
        chances = chances_to_count(question, answers)
        for (name, counts), chance in zip(_COUNTS.items(), chances, strict=True):
            if not question.rule.decides:
                break
            columns = ([count + end for count in counts] for end in ENDS)
            share, *ends = (expected[each].to_numpy().sum(axis=1) / n_people for each in columns)
            raw = np.bincount(group, weights * chance) / sizes
            scale = np.divide(chance, raw[group], out=np.ones(len(group)), where=raw[group] > 0)
            people[name] = share[group] * scale
            margins[name] = np.nan_to_num(np.abs(ends - share)) @ compared
            taken_off[name] = float(np.nan_to_num(raw - share) @ compared)
        if flags and question.settings.can_flag:
            people["harmed"] = answers["harmed"].to_numpy(dtype=float, na_value=np.nan)
        people[_EFFECT] = answers["effect"].abs().to_numpy()
        shifts = {} if grounds is None else _shifts(question, grounds)
        comparisons = expected["comparison_group"].dropna().to_dict()
        return cls(pd.DataFrame(people), shifts, margins, taken_off, comparisons, result.notes)

    def placed(self, rows: Ints, n_rows: int) -> Self:
        """Put the audited people at `rows` of a longer table."""
        return replace(self, people=self.people.set_axis(rows).reindex(range(n_rows)))

    def level(self, name: str, sampling: Sampling) -> Measurement:
        """Estimate a measure, allowing for the sample and for fitting error."""
        value, low, _ = sampling.mean(self.people[name], unseen=name != _EFFECT)
        fitting = self.margins.get(name, np.full(2, _fitting_margin(self._shifts_of(name))))
        below, above = np.hypot(value - low, fitting)
        most = np.inf if name == _EFFECT else 1.0
        return Measurement(value, *np.clip([value - below, value + above], 0, most))

    def change(self, name: str, old: Self, sampling: Sampling, *, unseen: bool) -> Measurement:
        """Estimate the change in a measure, on the same people, draws and variants."""
        value = self.level(name, sampling).value - old.level(name, sampling).value
        paired = self.people[name] - old.people[name]
        mean, low, _ = sampling.mean(paired, unseen=unseen and name != _EFFECT)
        shifts = [a - b for a, b in zip(self._shifts_of(name), old._shifts_of(name), strict=False)]
        reach = float(np.hypot(mean - low, _fitting_margin(np.array(shifts))))
        # What an audit takes off depends on whether it finds evidence, so it may differ between
        # like models by chance. The interval holds the change both with and without it.
        raw = value + self.taken_off.get(name, 0.0) - old.taken_off.get(name, 0.0)
        return Measurement(value, min(value, raw) - reach, max(value, raw) + reach)

    def _shifts_of(self, name: str) -> Floats:
        return self.shifts.get(name, np.empty(0))


def _fitting_margin(shifts: Floats) -> float:
    """Give half of a 95% interval. It is taken about the fit, so that the variants' bias counts."""
    return float(margin(np.sqrt(np.mean(shifts**2)), len(shifts))) if len(shifts) else 0.0


def _shifts(question: Question, grounds: Grounds) -> dict[str, Floats]:
    """Average over everyone what the audit's variants do to each group at its comparison."""
    assert question.comparison is not None
    groups = np.flatnonzero(question.comparison >= 0)
    at = groups, question.comparison[groups]
    sizes = np.bincount(question.groups.of_row, question.weights, len(question.groups))[groups]
    shares, trial = sizes / (sizes.sum() or 1.0), grounds.trial
    of_scores = (trial.scores.shifts * grounds.scores.calibration.factor)[..., *at] @ shares
    found = {_EFFECT: of_scores.sum(axis=1)}
    if trial.decisions is not None:
        sides = (trial.decisions.shifts * grounds.main.calibration.factor)[..., *at] @ shares
        found |= {name: sides[:, : len(counts)].sum(axis=1) for name, counts in _COUNTS.items()}
    return found


def harm_notes(harms: Mapping[Any, Harm]) -> list[Note]:
    """Gather the notes of several models' audits, and say whom each group was compared with."""
    notes, own = [], dict[str, list[tuple[Hashable, Note]]]()
    compared: dict[Hashable, dict[str, None]] = {}
    for name, harm in harms.items():
        for group, other in harm.comparisons.items():
            compared.setdefault(group, {})[repr(other)] = None
        for note in harm.notes:
            if all(note in each.notes for each in harms.values()):
                notes.append(note)
            else:
                own.setdefault(note.kind, []).append((name, note))
    for kind, found in own.items():
        for name, note in found[:_LIKE_NOTES]:
            notes.append(Note(f"{name}: {note}", kind, note.severity))
        if len(found) > _LIKE_NOTES:
            text = f"The like holds for {listing((name for name, _ in found[_LIKE_NOTES:]), 3)}."
            notes.append(Note(text, kind, note.severity))
    pairs = "; ".join(f"{group!r} with {' or '.join(each)}" for group, each in compared.items())
    text = f"As in an audit, the counterfactual figures compare each group with one other: {pairs}."
    if any(len(each) > 1 for each in compared.values()):
        text += " Each model has its own audit's choice; `to` gives them all the same."
        notes.append(Note(text, "comparison_groups", "caution"))
    elif compared:
        notes.append(Note(text, "comparison_groups"))
    if any(not harm.shifts for harm in harms.values()):
        text = (
            "With `evidence=False` the counterfactual figures include fitting error, and their "
            "intervals are too narrow."
        )
        notes.append(Note(text, "evidence_off", "caution"))
    return list(dict.fromkeys(notes))
