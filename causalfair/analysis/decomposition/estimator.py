"""The parts of a gap, and how they vary between samples."""

from collections.abc import Hashable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from causalfair._utils.arrays import (
    Bools,
    Floats,
    Ints,
    distinct,
    distinct_rows,
    sort_rows,
    subsample,
)
from causalfair._utils.progress import progress
from causalfair.analysis.decomposition.confounding import carried
from causalfair.analysis.decomposition.omissions import Omissions
from causalfair.analysis.decomposition.outcome_regression import RecordedOutcome, decided
from causalfair.counterfactuals.effects import rescore
from causalfair.counterfactuals.question import Question
from causalfair.counterfactuals.shapley import mean_shapley
from causalfair.engines.base import CounterfactualEngine
from causalfair.engines.simulation import Block
from causalfair.inputs.errors import ConvergenceError

PARTS = ("total", "direct", "indirect", "spurious", "outside")
_DRAWS = 2**17  # over all distinct rows
_REFIT_DRAWS = 2**13
_DRAWS_PER_ROW = (4, 4096)
_SHAPLEY_SCORES = 2**16
_REFIT_ROWS = 2000
_REFIT_GROUP_ROWS = 200


@dataclass(frozen=True, eq=False)
class Gap:
    """One model's gap between two groups, given as positions in the question's labels."""

    question: Question
    reference: int
    group: int
    threshold: float | None
    omissions: Omissions

    @property
    def target(self) -> int:
        """Where the reference group is sent: `group`, or the values that its members have."""
        return self.question.candidates()[0]

    @property
    def scores(self) -> Floats:
        return decided(self.question.scores, self.threshold)

    @property
    def mediators(self) -> list[Hashable]:
        """The columns that move and that the score goes by."""
        question = self.question
        moving = set(question.engine.graph.descendants(*question.groups.columns))
        read = moving.intersection(question.features()).difference(question.groups.columns)
        return [name for name in question.engine.graph.nodes if name in read]

    def split(self, rows: Ints, draws: int = _DRAWS) -> tuple[Floats, Floats]:
        """`PARTS` and each mediator's share among `rows`; and the direct change of each person."""
        question, group = self.question, self.question.groups.of_row[rows]
        kinds, kind = np.unique(
            question.distinct.twin[rows[group == self.reference]], return_inverse=True
        )
        people, shares = question.distinct.first[kinds], np.bincount(kind) / len(kind)
        recorded = question.scorer.recorded
        held = question.resolving.plus(columns=[] if recorded is None else [recorded])
        simulation = question.simulation(people, self.target, held)
        schema, factual = simulation.schema, simulation.factual
        outcome = None if recorded is None else RecordedOutcome(question, self.threshold)

        def score(own: Ints, values: Floats) -> Floats:
            if outcome is not None:
                return outcome(factual[own], values)
            return decided(
                rescore(question, simulation, people, own, values).scores, self.threshold
            )

        relabelled, everyone = factual.copy(), np.arange(len(people))
        relabelled[:, schema.positions(simulation.target)] = simulation.goals
        start, at = score(everyone, relabelled), schema.positions(self.mediators)

        def worth(block: Block, states: Ints, members: Bools) -> Floats:
            own, gains = block.rows[block.owner[states]], np.zeros(len(states))
            mixed = relabelled[own]
            mixed[:, at] = np.where(members, block.values[:, at][states], mixed[:, at])
            if (moved := (mixed != relabelled[own]).any(axis=1)).any():
                gains[moved] = score(own[moved], mixed[moved]) - start[own[moved]]
            return gains

        through = np.zeros(len(at))
        n_draws = int(np.clip(2 ** int(np.log2(draws / len(people) + 1)), *_DRAWS_PER_ROW))
        for block in simulation.blocks(n_draws) if at else ():
            weights = block.weights() * shares[block.rows[block.owner]]
            through += mean_shapley(len(at), weights, partial(worth, block), _SHAPLEY_SCORES)
        changes, scores = (start - score(everyone, factual))[kind], self.scores[rows]
        total = scores[group == self.group].mean() - scores[group == self.reference].mean()
        direct, indirect = changes.mean(), through.sum()
        spurious = rest = total - direct - indirect
        if self.omissions:
            pair = np.isin(group, [self.reference, self.group])
            spurious = carried(question, rows[pair], group[pair] == self.group, scores[pair])
        return np.r_[total, direct, indirect, spurious, rest - spurious, through], changes


def refit_share(gap: Gap) -> float:
    """Half the rows; fewer of a large table, so that intervals cost little more than one fit."""
    question, pair = gap.question, [gap.reference, gap.group]
    audited = np.bincount(question.groups.of_row, minlength=len(question.groups))
    smallest = min(*audited[pair], *question.groups.training_sizes[pair])
    return float(
        min(0.5, max(_REFIT_ROWS / question.engine.n_training_rows, _REFIT_GROUP_ROWS / smallest))
    )


def replicates(gaps: list[Gap], n_boot: int) -> list[Floats]:
    """For each gap, a row per refit, scaled to vary as the whole estimate would between samples.

    A refit that does not converge is left out.
    """
    share, found = refit_share(gaps[0]), []
    with progress(n_boot, "Refitting", "refit") as bar:
        for training, rows in _subsamples([gap.question for gap in gaps], share, n_boot):
            with suppress(ConvergenceError):
                engine = gaps[0].question.engine._refitted(training)
                found.append([_under(gap, engine).split(rows, _REFIT_DRAWS)[0] for gap in gaps])
            bar.update()
    return [
        np.sqrt(share / (1 - share))
        * np.reshape([each[i] for each in found], (len(found), len(PARTS) + len(gap.mediators)))
        for i, gap in enumerate(gaps)
    ]


def _under(gap: Gap, engine: CounterfactualEngine) -> Gap:
    return replace(gap, question=replace(gap.question, engine=engine))


def _subsamples(
    questions: list[Question], share: float, n_boot: int
) -> Iterator[tuple[Ints, Ints]]:
    """Training rows and audited rows. Someone who is in both tables leaves or stays in both."""
    engine, data = questions[0].engine, questions[0].data
    names = engine._nodes_in(data, [name for each in questions for name in each.inputs])
    at, n_training = engine.schema_.positions(names), engine.n_training_rows
    rows = np.vstack([engine.training_rows(names), engine.schema_.encode(data, names)[:, at]])
    audited, key = np.arange(len(rows)) >= n_training, distinct_rows(rows)[1]
    occurrence = pd.Series(key).groupby([key, audited]).cumcount().to_numpy()
    if not np.array_equal(sort_rows(rows[audited]), sort_rows(rows[~audited])):
        # In different tables, only values that are unique identify a person.
        repeated = np.isin(key, key[occurrence > 0])
        occurrence = np.where(repeated, np.arange(len(rows)), 0)
    # Numbered by their values, so that the order of the rows changes no interval.
    person = np.unique(np.column_stack([rows, occurrence]), axis=0, return_inverse=True)[1].ravel()
    tables = np.bincount(person, 1 + audited)
    groups = np.empty(len(tables), dtype=int)
    own = questions[0].groups
    keys = [rows[:, names.index(name)] for name in engine.graph.grouped]
    if own.quantities:
        keys.append(np.r_[own.on(engine._training_table(own.columns)).of_row, own.of_row])
    groups[person] = distinct_rows(np.column_stack(keys))[1]
    strata = distinct([groups, tables], len(tables))[1]
    for i in range(n_boot):
        chosen = subsample(strata, share, np.random.default_rng([engine.seed_, i]))[person]
        yield np.flatnonzero(chosen[~audited]), np.flatnonzero(chosen[audited])
