"""What is settled before a batch is read: between which groups there is evidence, and of what.

It is measured on the engine's training rows wherever the model can score them. So a fitted engine
compares each group with the same other one, and flags the same people, in any batch. Tables are by
group and destination; an axis of two before those holds gains, and then losses.
"""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Bools, Floats, Ints, row_order, spread_by_group
from causalfair._utils.threads import one_thread
from causalfair.counterfactuals.bounds import GroupBounds, group_bounds
from causalfair.counterfactuals.counts import (
    Calibration,
    Estimates,
    changed_decisions,
    choose_comparisons,
    mean_gains,
)
from causalfair.counterfactuals.effects import Effects, label_effects
from causalfair.counterfactuals.form_doubts import FormDoubts, form_doubts
from causalfair.counterfactuals.memorising import has_memorised
from causalfair.counterfactuals.question import Question, as_batch
from causalfair.counterfactuals.variants import (
    Changes,
    Trial,
    encoded_inputs,
    variants_of,
)
from causalfair.counterfactuals.verdict import (
    ALPHA,
    Gap,
    GroupComparison,
    Test,
    Verdict,
    adjusted_test,
    moving_causes,
    testable,
)
from causalfair.inputs.errors import collected_warnings
from causalfair.mechanisms.supplied import KnownEquation

_REFERENCE_ROWS = 200_000
_SURELY = 0.001  # the level at which a difference between groups is beyond doubt


class Support(NamedTuple):
    """The evidence about one measure: decisions, or scores."""

    test: Test
    sides: Bools  # the directions in which a change is shown
    calibration: Calibration


class Label(NamedTuple):
    """What swapping the label alone does, where the model reads it."""

    decisions: Floats  # the shares that gain and that lose
    scores: Floats  # the mean gains and losses
    offset: Bools  # it works against what passes through other columns, so proves no effect
    alone: Bools  # nothing else is shown to add to it, so its own effect is the best estimate


@dataclass(frozen=True, eq=False)
class Grounds:
    """The evidence on which every flag and count of an audit rests."""

    trial: Trial
    verdict: Verdict
    decisions: Support | None
    scores: Support
    label: Label | None
    exact: bool  # nothing that the model reads is moved by a fit
    doubts: dict[int, FormDoubts] = field(default_factory=dict)  # by group
    bounds: dict[int, GroupBounds] = field(default_factory=dict)  # by group

    @property
    def main(self) -> Support:
        """The evidence about decisions, or about scores if there are none."""
        return self.decisions or self.scores

    def counts(
        self, question: Question, changes: Changes, n_draws: int, label: Floats
    ) -> Estimates:
        """Estimate gains and losses of decisions, from the fit's and from the label's own."""
        if self.exact:
            return Estimates(changes.fit, changes.fit, changes.fit, changes.shifts)
        support = self.main
        real = support.test.pairs < ALPHA
        found = changed_decisions(question, changes, support.calibration, real, n_draws)
        value, low, high, shown = found.value, found.low, found.high, support.sides
        if self.label is not None:
            alone = self.label.alone & (label.sum(axis=0) > 0)
            reach = support.calibration.reach(changes.net_error)
            shown = np.where(alone, label > 0, shown | ((label > 0) & ~self.label.offset))
            value, low = np.where(alone, label, value), np.where(alone, label - reach, low)
            high = np.where(alone, np.maximum(label + reach, high), high)
        # Evidence of harm means that someone is harmed, however unsure their number is.
        sizes = np.bincount(question.groups.of_row, minlength=len(question.groups))
        someone = np.minimum(value, 1 / np.maximum(sizes, 1)[:, None])
        return Estimates(value, np.where(shown, np.maximum(low, someone), 0), high, found.errors)


def ground(question: Question) -> tuple[Question, Grounds | None]:
    """Choose each group's comparison and, unless `evidence` is False, weigh the evidence."""
    adequate = question.adequate
    if not question.settings.evidence and adequate.sum(axis=1).max() <= 1:
        only = np.where(adequate.any(axis=1), adequate.argmax(axis=1), -1)
        return replace(question, comparison=only), None
    with collected_warnings():  # the audit itself issues those of the engine
        reference, clusters = reference_rows(replace(question, comparison=None))
        if question.settings.evidence:
            grounds, comparison = _weigh(reference, clusters)
            return replace(question, comparison=comparison), grounds
    trial = Trial.run(reference, adequate & ~question.stays, [])
    nets = [each.net for each in (trial.scores, trial.decisions) if each is not None]
    chosen = choose_comparisons(question, nets, Estimates.unchecked(nets[0]), adequate & False)
    return replace(question, comparison=chosen), None


def reference_rows(question: Question) -> tuple[Question, Ints]:
    """Put the question to the rows on which evidence is weighed, and number their clusters.

    They are the engine's own, unless the model cannot score those, or only the batch says which
    rows belong together or compete for a shortlist.
    """
    engine, groups = question.engine, question.groups
    own_clusters = question.clusters is not None and engine._clusters is None
    needs_batch = own_clusters or question.rule.shortlist is not None
    if set(question.inputs) <= set(engine.graph.nodes) and not needs_batch:
        trained = groups.on(engine._training_table(groups.columns))
        rows = spread_by_group(trained.of_row, _REFERENCE_ROWS)
        weights = np.ones(len(rows)) if engine.weights_ is None else engine.weights_[rows]
        codes = rows if engine._clusters is None or question.independent else engine._clusters[rows]
        with suppress(ValueError, LookupError):  # the model may not know all their categories
            reference = replace(question, weight_column=None).on(
                as_batch(engine, question.data, rows)
            )
            return replace(reference, weights=weights), pd.factorize(codes)[0]
    return sorted_rows(question)


def sorted_rows(question: Question) -> tuple[Question, Ints]:
    """Sort a question's rows by their values, thin them if many, and number their clusters."""
    order = row_order([*encoded_inputs(question).T, question.weights], len(question.data))
    order = order[question.weights[order] > 0]
    rows = order[spread_by_group(question.groups.of_row[order], _REFERENCE_ROWS)]
    codes = rows if question.clusters is None else question.clusters.codes[rows]
    return question.take(rows), pd.factorize(codes)[0]


def _weigh(reference: Question, clusters: Ints) -> tuple[Grounds, Ints]:
    """Combine the verdict, the label's own effect and the engine's trial."""
    engine, swapped = reference.engine, label_effects(reference)
    fitted = set(moving_causes(reference)).difference(engine._structure.derived)
    exact = all(isinstance(engine._chosen_mechanism(node), KnownEquation) for node in fitted)
    asked, blind = reference.adequate & ~reference.stays, reference.scores
    if swapped is not None:
        by_decision, by_score = _label_means(reference, swapped)
        asked |= (by_decision if reference.rule.decides else by_score)[0] > 0
        usual = np.where(np.isnan(swapped.mean[0]), -np.inf, reference.destinations.prevalence)
        blind = blind + reference.unit * swapped.mean[:, usual.argmax()]
    comparison = GroupComparison(reference, clusters, blind)
    with one_thread():
        verdict = Verdict(None, None, None) if exact else comparison.verdict()
    gap = verdict.decisions if reference.rule.decides else verdict.scores
    sure = gap is not None and bool((gap.test.pairs[asked] < _SURELY).all())
    trial = Trial.run(reference, asked, variants_of(reference), sure=sure)

    clustered, memorised = comparison.clusters.max() + 1 < len(clusters), has_memorised(reference)
    pairs = trial.asked if exact else testable(reference) & trial.asked

    def support(changes: Changes, gap: Gap | None) -> Support:
        test, sides = (
            _exactly(changes, pairs)
            if exact
            else _tested(changes, gap, verdict.inputs, pairs, memorised)
        )
        return Support(
            test,
            sides,
            Calibration.of(changes, gap, clustered=clustered),
        )

    label = None if swapped is None else _label(reference, swapped, trial, verdict.inputs)
    decisions = None if trial.decisions is None else support(trial.decisions, verdict.decisions)
    grounds = Grounds(
        trial, verdict, decisions, support(trial.scores, verdict.scores), label, exact
    )
    if not (exact or memorised):
        grounds = _with_minor_sides(reference, grounds)
    chosen = _comparisons(reference, grounds)
    if not (moving_causes(reference) and reference.settings.can_flag):
        return grounds, chosen
    compared = [(group, int(to)) for group, to in enumerate(chosen) if to >= 0]
    real = (grounds.main.test.pairs < ALPHA) | (grounds.scores.test.pairs < ALPHA)
    with one_thread():
        doubts = form_doubts(comparison, trial, [p for p in compared if real[p] and not exact])
        sharp = grounds.main.sides[0] | (not reference.brief)
        bounds = {
            group: found
            for group, to in compared
            if (found := group_bounds(comparison, group, to, sharp=sharp[group, to]))
        }
    return replace(grounds, doubts=doubts, bounds=bounds), chosen


def _exactly(changes: Changes, pairs: Bools) -> tuple[Test, Bools]:
    """Take any change for evidence, since no fit is involved."""
    p_values = np.where(changes.fit.sum(axis=0) > 0, 0.0, 1.0)
    return adjusted_test(np.where(pairs, p_values, np.nan)), changes.fit > 0


def _tested(
    changes: Changes, gap: Gap | None, inputs: Test | None, pairs: Bools, memorised: bool
) -> tuple[Test, Bools]:
    """Test each pair by its gap, or by the engine where the inputs are shown to differ.

    The two ways share the level, so neither the equations nor their variants can raise it.
    """
    by_net, by_total = changes.p_values()
    engine = adjusted_test(np.where(pairs, 2 * np.minimum(by_net, by_total), np.nan))
    ways = 1 if gap is None else 2
    p_values, overall = engine
    if inputs is not None:
        p_values = np.maximum(p_values, ways * inputs.pairs)
        overall = float(np.maximum(overall, ways * inputs.overall))
    # On rows that a model knows by heart, any move is a step back to the average.
    leads = np.sign(changes.net) * ((p_values < ALPHA) & (by_net < ALPHA) & (not memorised))
    if gap is not None:
        direct = ways * gap.test.pairs
        leads = np.where(direct < ALPHA, np.sign(gap.size), leads)
        if memorised:
            leads = np.where(p_values < ALPHA, np.sign(gap.size), leads)
        p_values = np.minimum(p_values, direct)
        overall = float(np.fmin(overall, ways * gap.test.overall))
    return Test(np.minimum(p_values, 1), float(np.minimum(overall, 1))), np.array(
        [leads > 0, leads < 0]
    )


def _with_minor_sides(reference: Question, grounds: Grounds) -> Grounds:
    """Add the changes that run against a pair's net change, where there surely are some."""
    if (support := grounds.decisions) is None or (changes := grounds.trial.decisions) is None:
        return grounds
    real, n_draws = support.test.pairs < ALPHA, grounds.trial.n_draws
    found = changed_decisions(reference, changes, support.calibration, real, n_draws)
    sides = support.sides | (found.low > 0)
    # Where effects cancel, evidence of changes with none of a net one means changes both ways.
    sides |= real & ~sides.any(axis=0) & (found.value > 0)
    return replace(grounds, decisions=support._replace(sides=sides))


def _label_means(reference: Question, swapped: Effects) -> tuple[Floats, Floats]:
    """Average the label's gains and losses by group: of decisions, and of scores."""
    group, weights, count = reference.groups.of_row, reference.weights, len(reference.groups)
    totals = np.maximum(np.bincount(group, weights, count), 1e-300)
    gains = reference.rule.sign * swapped.mean

    def means(table: Floats) -> Floats:
        sums = [np.bincount(group, weights * each, count) for each in np.nan_to_num(table).T]
        return np.column_stack(sums) / totals[:, None]

    sides = [(swapped.gain, swapped.loss), (gains.clip(0), (-gains).clip(0))]
    by_decision, by_score = (np.array([means(each) for each in pair]) for pair in sides)
    return by_decision, by_score


def _label(reference: Question, swapped: Effects, trial: Trial, inputs: Test | None) -> Label:
    """Tell where the label is an effect of its own, and where it only offsets other columns.

    By chance, the fit's error can seem to offset it. So an offset is believed only if the inputs
    surely differ by group, or if it is all but perfect, as in a model corrected with this engine.
    """
    sample, shape = trial.subsample, trial.asked.shape
    own = np.nan_to_num(reference.rule.sign * swapped.mean[sample.rows]) * trial.asked[sample.group]
    total = trial.scores.by_row

    def sums(table: Floats) -> Floats:
        weighted = (table * sample.weights[:, None]).T
        return np.column_stack([np.bincount(sample.group, each, shape[0]) for each in weighted])

    against = sums((total - own) * own) < 0
    left = sums(np.abs(total)).sum() / sums(np.abs(own)).sum() if own.any() else 1.0
    differ = Test(np.ones(shape), 1.0) if inputs is None else inputs
    corrected = left < 0.001 or (left < 0.5 and differ.overall < _SURELY)
    offset = corrected | (against & (differ.pairs < _SURELY))
    by_decision, by_score = _label_means(reference, swapped)
    alone = ~offset & (by_score.sum(axis=0) > 0) & (against | (differ.pairs >= ALPHA))
    return Label(by_decision, by_score, offset, alone)


def _comparisons(reference: Question, grounds: Grounds) -> Ints:
    """Choose each group's comparison by the harm that is shown on the reference rows."""
    trial, label = grounds.trial, grounds.label
    nets = {"scores": trial.scores.net}
    if trial.decisions is None:
        harm = mean_gains(trial.scores, grounds.scores.calibration, trial.scores.net)
        shown = grounds.scores.sides[0]
        if label is not None:
            shown = shown | (~label.offset & (label.scores[0] > label.scores[1]))
    else:
        nets["decisions"] = trial.decisions.net
        own = np.zeros(trial.decisions.fit.shape) if label is None else label.decisions
        harm = grounds.counts(reference, trial.decisions, trial.n_draws, own).side(0)
        shown = harm.low > 0
    if label is not None:
        for name, net in nets.items():
            gains, losses = getattr(label, name)
            nets[name] = np.where(label.alone, gains - losses, net)
    return choose_comparisons(reference, list(nets.values()), harm, shown & trial.asked)
