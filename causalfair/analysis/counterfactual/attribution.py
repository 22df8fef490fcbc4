"""Sharing people's effects out among the columns that change."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Bools, Floats, Ints, distinct
from causalfair.analysis.core.effects import as_the_model_sees, effects_on, rescored
from causalfair.analysis.core.question import Question
from causalfair.analysis.core.shapley import shapley
from causalfair.analysis.counterfactual.explanation import Explanation
from causalfair.inputs.bands import as_typed
from causalfair.inputs.errors import InputError, listing, plain
from causalfair.inputs.labels import flat_index, group_label
from causalfair.inputs.notes import Note

_EXACT_INPUTS = 10
_EXACT_PARENTS = 7  # each coalition of these is a run of the engine
_BATCH = 50  # a run of the engine costs little more for these than for one person


def explain(
    question: Question,
    individuals: pd.DataFrame,
    scores: pd.DataFrame,
    labels: Sequence[Hashable],
    to: Hashable | None = None,
) -> Iterator[Explanation]:
    """An explanation for each label, in order."""
    asked, chosen = (question.groups, -1) if to is None else question.groups.including(to)
    audited, question = asked is question.groups, replace(question, groups=asked)
    for start in range(0, len(labels), _BATCH):
        some = labels[start : start + _BATCH]
        rows = np.array([locate(question, label) for label in some])
        groups = np.array(
            [_target(question, individuals, row) if to is None else chosen for row in rows]
        )
        first, kinds = distinct([groups, question.draws_for(rows)], len(rows))
        batches = [_Batch(question, rows[kinds == k], g) for k, g in enumerate(groups[first])]
        for label, row, group, kind in zip(some, rows, groups, kinds, strict=True):
            found = batches[kind].explain(label, row)
            if audited and not np.isclose(
                found.counterfactual_score, scores.iloc[row, group], 1e-5, 1e-9
            ):
                raise InputError(
                    "The model has changed since this result was computed. Audit it again."
                )
            choices = question.targets[question.groups.of_row[row]].sum()
            named = to is not None or question.settings.to is not None
            yield replace(found, chosen="named" if named else "only" if choices == 1 else "best")


def locate(question: Question, label: Hashable) -> int:
    """The position of a person's row."""
    (row,) = question.data.index.to_flat_index().get_indexer(flat_index([label]))
    if row < 0:
        raise InputError(
            f"{plain(label)!r} is not a label of the data's index, which starts "
            f"{listing(question.data.index[:3])}. Pass a label, not a position."
        )
    return int(row)


def _target(question: Question, individuals: pd.DataFrame, row: int) -> int:
    if (to := individuals["counterfactual_group"].iloc[row]) is None:
        label = plain(individuals.index[row])
        raise InputError(f"Row {label!r} has no default target group. Pass `to`.")
    return question.groups.named(to)


class _Batch:
    """Some people who are sent to the same group, with the same number of draws."""

    def __init__(self, question: Question, rows: Ints, group: int) -> None:
        self.question, self.rows, self.group = question, rows, group
        self.simulation = simulation = question.simulation(rows, group)
        self.effects = cache(self._effects)
        typical = simulation.frame(np.arange(len(rows)), simulation.typical(), simulation.nodes)
        self.typical = typical.astype(object)
        self.factual = simulation.data[simulation.nodes].astype(object)
        self.chances = np.zeros(simulation.factual.shape)
        self.states = [(values[None], np.ones(1)) for values in simulation.factual]
        for block in simulation.blocks(int(question.draws_for(rows)[0])):
            (owner, seen), weights = as_the_model_sees(simulation, block), block.weights()
            for person in block.rows:
                own = owner == person
                differs = block.values[own] != simulation.factual[person]
                self.chances[person] = weights[own] @ differs
                self.states[person] = seen[own], weights[own]

    def explain(self, label: Hashable, row: int) -> Explanation:
        question, schema = self.question, self.simulation.schema
        person = int(np.flatnonzero(self.rows == row)[0])
        chances = dict(zip(schema.names, self.chances[person], strict=True))
        changing = [name for name in self.simulation.nodes if chances[name] > 0]
        if question.scorer.recorded is None:
            players = [name for name in changing if name in question.scorer.columns]
            limit, (shares, exact) = _EXACT_INPUTS, self._shares_of_inputs(person, players)
        else:
            players = [name for name in changing if name in question.features()]
            limit, (shares, exact) = _EXACT_PARENTS, self._shares_of_parents(person, players)
        contributions = pd.Series(
            dict.fromkeys(question.features(), 0.0) | dict(zip(players, shares, strict=True)),
            dtype=float,
            name="contribution",
        ).rename_axis("column")
        changes = pd.DataFrame(
            {
                "factual": self.factual[changing].iloc[person],
                "counterfactual": self.typical[changing].iloc[person],
                "change_probability": [chances[name] for name in changing],
            }
        )
        sampled = (
            f"{len(players)} columns change, and shares are exact up to {limit}. These come "
            "from sampled orders, and still sum to the effect."
        )
        score, (effect, _, flip) = question.scores[row], self.effects(())[:, person]
        unit = question.unit[row]
        group, other = self._labels(person)
        return Explanation(
            label=plain(label),
            group=group,
            counterfactual_group=other,
            score=float(score),
            counterfactual_score=float(score + unit * effect),
            effect=float(effect),
            flip_probability=float(flip),
            threshold=question.settings.threshold,
            favorable=question.settings.favorable,
            contributions=(contributions / unit).sort_values(key=lambda c: -c.abs(), kind="stable"),
            changes=changes.rename_axis("column"),
            notes=() if exact else (Note(sampled, "sampled"),),
            relative=question.settings.relative,
            quantities=question.groups.quantities,
        )

    def _labels(self, person: int) -> list[Hashable]:
        """Where a person is and is sent: in a continuous attribute, a value and not a band."""
        groups = self.question.groups
        if not groups.quantities:
            return [groups.labels[groups.of_row[self.rows[person]]], groups.labels[self.group]]
        rows = (table[list(groups.columns)].iloc[person] for table in (self.factual, self.typical))
        return [group_label([as_typed(v) if isinstance(v, float) else v for v in r]) for r in rows]

    def _effects(self, held: tuple[Hashable, ...]) -> Floats:
        """With the edges from `held` into the recorded score closed."""
        question = self.question
        resolving = question.resolving.plus(edges=[(n, question.scorer.recorded) for n in held])
        return effects_on(question, self.rows, self.group, resolving)

    def _shares_of_inputs(self, person: int, players: list[Hashable]) -> tuple[Floats, bool]:
        question, simulation = self.question, self.simulation
        (values, weights), at = self.states[person], simulation.schema.positions(players)

        def worth(members: Bools) -> Floats:
            mixed = np.tile(simulation.factual[person], (len(members), len(values), 1))
            mixed[..., at] = np.where(members[:, None], values[:, at], mixed[..., at])
            mixed = mixed.reshape(-1, values.shape[1])
            scores = rescored(question, simulation, self.rows, np.full(len(mixed), person), mixed)
            changes: Floats = scores - question.scores[self.rows[person]]
            return changes.reshape(len(members), -1) @ weights

        return shapley(len(players), worth, 2**_EXACT_INPUTS)

    def _shares_of_parents(self, person: int, players: list[Hashable]) -> tuple[Floats, bool]:
        """A recorded score has no model to call, so its parents' edges are opened one by one."""

        def worth_of(members: Bools) -> float:
            held = tuple(name for name, member in zip(players, members, strict=True) if not member)
            return float(self.effects(held)[0, person] * self.question.unit[self.rows[person]])

        return shapley(
            len(players), lambda rows: np.array(list(map(worth_of, rows))), 2**_EXACT_PARENTS
        )
