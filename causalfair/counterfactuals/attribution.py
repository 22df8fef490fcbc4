"""Sharing people's effects out among the columns that change."""

from collections.abc import Hashable, Iterator
from dataclasses import replace
from functools import cache
from typing import Literal

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Bools, Floats, Ints, distinct
from causalfair.counterfactuals.effects import Effects, as_the_model_sees, effects_on, rescore
from causalfair.counterfactuals.explanation import Explanation
from causalfair.counterfactuals.individuals import Standing
from causalfair.counterfactuals.question import Question
from causalfair.counterfactuals.shapley import shapley
from causalfair.inputs.bands import as_typed
from causalfair.inputs.errors import InputError, listing, plain
from causalfair.inputs.labels import flat_index, group_label
from causalfair.inputs.notes import Note

_EXACT_INPUTS = 10
_EXACT_PARENTS = 7  # each coalition of these is a run of the engine
_BATCH = 50  # a run of the engine costs little more for these than for one person


def explain(
    question: Question, answers: pd.DataFrame, rows: Ints, to: Hashable | None = None
) -> Iterator[Explanation]:
    """Explain each of some rows, in order, at its own comparison or at `to`."""
    own, audited = answers["_target"].to_numpy(), question.destinations
    targets = own
    if to is not None:
        destinations, chosen = audited.including(to, question.engine)
        question, targets = replace(question, destinations=destinations), np.full(len(own), chosen)
    elif (own[rows] < 0).any():
        label = plain(answers.index[rows[own[rows].argmin()]])
        raise InputError(f"Row {label!r} has no default target group. Pass `to`.")
    was_audited = question.destinations is audited
    for start in range(0, len(rows), _BATCH):
        some = rows[start : start + _BATCH]
        first, kinds = distinct([targets[some], question.draws_for(some)], len(some))
        batches = [
            _Batch(question, some[kinds == k], targets[some[i]]) for k, i in enumerate(first)
        ]
        for row, kind in zip(some, kinds, strict=True):
            found = batches[kind].explain(answers.index[row], row)
            if was_audited and not np.isclose(
                found.counterfactual_score, answers[f"_score {targets[row]}"].iloc[row], 1e-5, 1e-9
            ):
                raise InputError(
                    "The model has changed since this result was computed. Audit it again."
                )
            yield replace(
                found,
                chosen=_why_chosen(question, row, named=to is not None),
                standing=Standing(answers["_standing"].iloc[row]).name.lower(),
                assumption="" if question.graphs is None else question.graphs.assumption,
                tested=bool(was_audited and targets[row] == own[row]),
                label_decides=bool(was_audited and answers[f"_label {targets[row]}"].iloc[row]),
            )


def _why_chosen(question: Question, row: int, *, named: bool) -> Literal["named", "only", "group"]:
    if named or question.settings.to is not None:
        return "named"
    return "only" if (~question.stays[question.groups.of_row[row]]).sum() == 1 else "group"


def _ranks(question: Question, row: int, moved: float) -> tuple[int, int, int] | None:
    """Give a person's rank on a shortlist, that of a `moved` score, and their pool's places."""
    if (shortlist := question.rule.shortlist) is None:
        return None
    pool = shortlist.pools_of(question.data.take([row]))
    merits = question.rule.sign * np.array([question.scores[row], moved])
    own, other = shortlist.ranks(pool, merits, merits[:1]).tolist()
    return own, other, int(shortlist.places[pool[0]])


def _measure(question: Question) -> str:
    """Name what a person's expected score is, also where it only codes their decision."""
    scorer = question.scorer
    if scorer.grades:
        return "grade"
    if scorer.recorded is None or not question.gives_labels:
        return question.settings.measure
    return f"chance of {scorer.recorded} being {1 if scorer.positive is None else scorer.positive}"


def locate(question: Question, label: Hashable) -> Ints:
    """Find the positions of the rows that have a label."""
    rows = question.data.index.to_flat_index().get_indexer_for(flat_index([label]))
    if rows[0] < 0:
        raise InputError(
            f"{plain(label)!r} is not a label of the data's index, which starts "
            f"{listing(question.data.index[:3])}. Pass a label, not a position."
        )
    return np.asarray(rows)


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
        score, effects = question.scores[row], self.effects(())
        effect, flip = effects.mean[person], effects.flip[person]
        unit, rule = question.unit[row], question.rule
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
            has_favorable=bool(question.levels[row] == question.rule.best)
            if question.rule.decides
            else None,
            recorded=question.settings.recorded,
            grade=rule.grades[int(question.levels[row])] if rule.grades else None,
            gains=bool(effects.gain[person] >= effects.loss[person]) if rule.decides else None,
            ranks=_ranks(question, row, score + unit * effect),
            _measure=_measure(question),
            _coded=bool(question.scorer.grades)
            or (question.gives_labels and question.settings.recorded is not None),
        )

    def _labels(self, person: int) -> list[Hashable]:
        """Say where a person is and is sent: in a continuous attribute, a value and not a band."""
        groups = self.question.groups
        if not groups.quantities:
            return [groups.labels[groups.of_row[self.rows[person]]], groups.labels[self.group]]
        rows = (table[list(groups.columns)].iloc[person] for table in (self.factual, self.typical))
        return [group_label([as_typed(v) if isinstance(v, float) else v for v in r]) for r in rows]

    def _effects(self, held: tuple[Hashable, ...]) -> Effects:
        """Find the effects with the edges from `held` into the recorded score closed."""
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
            scores = rescore(
                question, simulation, self.rows, np.full(len(mixed), person), mixed
            ).scores
            changes: Floats = scores - question.scores[self.rows[person]]
            return changes.reshape(len(members), -1) @ weights

        return shapley(len(players), worth, 2**_EXACT_INPUTS)

    def _shares_of_parents(self, person: int, players: list[Hashable]) -> tuple[Floats, bool]:
        """Share out the effect on a recorded score, by opening its parents' edges one by one."""

        def worth_of(members: Bools) -> float:
            held = tuple(name for name, member in zip(players, members, strict=True) if not member)
            return float(self.effects(held).mean[person] * self.question.unit[self.rows[person]])

        return shapley(
            len(players), lambda rows: np.array(list(map(worth_of, rows))), 2**_EXACT_PARENTS
        )
