"""From an audit's sums and its engine's replicates to expected counts and evidence."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Floats, Ints, distinct_rows
from causalfair.analysis.core.adaptive_draws import first_draws
from causalfair.analysis.core.question import Question, as_batch
from causalfair.analysis.core.settings import Settings
from causalfair.analysis.evidence.changes import (
    Changes,
    Replication,
    draw_cost,
    replicate,
    rows_per_group,
)
from causalfair.analysis.evidence.confirmation import Screen, noise_flagged
from causalfair.analysis.evidence.expected import (
    Estimates,
    changed_decisions,
    comparison_groups,
    expected_table,
    mean_gains,
)
from causalfair.analysis.evidence.result import Assessment, Evidence
from causalfair.analysis.evidence.significance import ALPHA, large_enough, p_values
from causalfair.analysis.evidence.subsample import Subsample
from causalfair.engines.base import CounterfactualEngine
from causalfair.inputs.errors import ConvergenceError, InputError, collected_warnings

_FEWEST_REPLICATES = 4
_SCREEN_DRAWS = 2**21  # over all replicates, were every distinct training row flagged
_SCREEN_REPLICATES = (8, 16)
_SCREEN_DRAWS_PER_ROW = (8, 32)


class Sums(NamedTuple):
    """Over all audited rows, by own group and, in the last axis, other group. They add up."""

    sizes: Ints
    at_stake: Floats  # the people who could gain the favourable decision, and who could lose it
    flips: Floats  # the expected gains and losses of it
    gains: Floats  # the effects, counted so that more is better
    weights: Floats  # the sizes, or the sums of the weights by which the others are summed

    @classmethod
    def of(
        cls,
        settings: Settings,
        count: int,
        group: Ints,
        scores: Floats,
        changes: Floats,
        flips: Floats,
        weights: Floats | None,
    ) -> Self:
        """Of `count` groups. `changes` and `flips` may stop at the last that rows are sent to."""
        effects: Floats = changes / settings.unit(scores)[:, None]
        effects, flips = (np.pad(t, ((0, 0), (0, count - t.shape[1]))) for t in (effects, flips))
        threshold, high = settings.threshold, settings.favorable == "high"
        refused = (scores > (np.nan if threshold is None else threshold)) != high

        def by_group(table: Floats) -> Floats:
            table = table if weights is None else table * weights[:, None]
            return np.column_stack([np.bincount(group, each, count) for each in table.T])

        sides = np.array([refused, ~refused], dtype=float)[..., None]
        return cls(
            np.bincount(group, minlength=count),
            np.array([by_group(side) for side in sides]),
            np.array([by_group(side * flips) for side in sides]),
            by_group(effects) * (1 if high else -1),
            np.bincount(group, weights, count) * 1.0,
        )

    def per_person(self, table: Floats) -> Floats:
        return np.asarray(table / np.where(self.weights > 0, self.weights, 1)[:, None])

    @property
    def people(self) -> Floats:
        """The rows, shared out among the groups by weight."""
        return np.asarray(self.weights * (self.sizes.sum() / self.weights.sum()))


@dataclass(frozen=True, eq=False)
class FitError:
    """What is known of an engine's error before a batch is read."""

    replicates: Sequence[CounterfactualEngine]
    reference: Replication
    p_values: Floats
    screen: Screen

    @classmethod
    def of(cls, question: Question) -> Self | None:
        """None where the user has turned it off."""
        if not question.settings.evidence:
            return None
        engine = question.engine
        replicates = engine.replicates(engine.nodes_in(question.data, question.inputs))
        if len(replicates) < _FEWEST_REPLICATES:
            raise ConvergenceError(
                f"Only {len(replicates)} refits of the engine converged, too few to measure its "
                "error. Pass `evidence=False` to audit without that."
            )
        with collected_warnings():  # the audit itself issues those of the engine
            reference = _on_training(question, replicates)
        sizes, asked = reference.subsample.sizes, reference.asked
        found, by_score = (
            p_values(question, c, asked, sizes) for c in (reference.measure, reference.scores)
        )
        room = _SCREEN_DRAWS / draw_cost(question) / len(distinct_rows(engine.training_rows())[0])
        count = int(np.clip(room / _SCREEN_DRAWS_PER_ROW[0], *_SCREEN_REPLICATES))
        n_draws = int(np.clip(2 ** np.floor(np.log2(room / count)), *_SCREEN_DRAWS_PER_ROW))
        screen = Screen(replicates[:count], found < ALPHA, by_score < ALPHA, n_draws)
        return cls(replicates, reference, found, screen)


def assess(question: Question, sums: Sums, error: FitError | None) -> Assessment:
    """The expected counts and the evidence. The question's rows may be a sample of those summed."""
    if (empty := (sums.sizes > 0) & (sums.weights == 0)).any():
        label = question.groups.labels[empty.argmax()]
        raise InputError(f"Group {label!r} has no weight. Drop its rows.")
    decisions = Estimates.unchecked(sums.per_person(sums.flips))
    gains, real = Estimates.unchecked(sums.per_person(sums.gains)), np.zeros((1, 1), dtype=bool)
    if error is None:
        compared = comparison_groups(question, gains, real)
        return Assessment(_expected(question, sums, compared, decisions, gains), None)

    subsample, run = Subsample.of_data(question, rows_per_group(question)), error.reference
    with collected_warnings():
        if not subsample.same_as(run.subsample):
            run = replicate(question, subsample, error.replicates)
        noise = noise_flagged(question, error.replicates, sums.sizes)
    n_draws, changes = first_draws(question), run.decisions
    # A table of few distinct rows was drawn whole, and more often than in the audit itself.
    if run.n_draws > n_draws and subsample.copies.sum() == sums.sizes.sum():
        n_draws = run.n_draws
    elif changes is not None:
        changes = _with_fit(changes, decisions.value * run.asked)
    found = np.minimum(
        p_values(question, changes or run.scores, run.asked, sums.sizes), error.p_values
    )
    real, gains = found < ALPHA, mean_gains(run.scores, gains.value)
    if changes is not None:
        decisions = changed_decisions(
            question, changes, real, n_draws, sums.per_person(sums.at_stake)
        )
    harm = gains if changes is None else decisions.side(0)
    worst = np.where(run.asked, harm.high, 0).max(axis=1)
    judged = large_enough(question)
    p_value = float(found.min()) if run.asked[judged][:, judged].any() else np.nan
    evidence = Evidence(
        found=p_value < ALPHA,
        p_value=p_value,
        noise_flagged=noise,
        harm_ruled_out=float(worst.max() if changes is None else worst @ sums.people),
        about="scores" if changes is None else "decisions",
        n_replicates=len(error.replicates),
    )
    compared = comparison_groups(question, harm, real)
    return Assessment(_expected(question, sums, compared, decisions, gains), evidence)


def _expected(question: Question, sums: Sums, compared: Ints, *found: Estimates) -> pd.DataFrame:
    table = expected_table(question, sums.sizes, compared, *found)
    if question.settings.weighted:
        table.insert(1, "weight", sums.weights[sums.sizes > 0] / sums.weights.sum())
    return table


def _with_fit(changes: Changes, fit: Floats) -> Changes:
    """A flip is its own square."""
    return replace(changes, fit=fit, square=fit.sum(axis=0))


def _on_training(question: Question, replicates: Sequence[CounterfactualEngine]) -> Replication:
    """On the engine's own rows if the model can score them, so that no batch sways a verdict."""
    per_group = rows_per_group(question)
    if set(question.inputs) <= set(question.engine.graph.nodes):
        subsample = Subsample.of_training(question, per_group)
        rows = as_batch(question.engine, question.data, subsample.rows)
        with suppress(ValueError, LookupError):  # the model may not know all their categories
            return replicate(
                question.on(rows), replace(subsample, rows=np.arange(len(rows))), replicates
            )
    return replicate(question, Subsample.of_data(question, per_group), replicates)
