"""Each row's own figures, which are the same in any batch, and their sums, which add up.

The *answers* are one table by row: the public columns of `individuals`, and then columns whose
names start with an underscore, from which all sums are made.
"""

from collections.abc import Hashable
from enum import IntEnum
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Bools, Floats, Ints, distinct
from causalfair.counterfactuals.amounts import list_order
from causalfair.counterfactuals.effects import (
    Effects,
    better_off,
    borderline,
    exceeds_limits,
    label_effects,
    settle,
)
from causalfair.counterfactuals.grounds import Grounds
from causalfair.counterfactuals.question import Question
from causalfair.counterfactuals.transitions import grade_chances
from causalfair.counterfactuals.variants import (
    PersonBudget,
    PersonErrors,
    Variants,
    margin,
    variants_of,
)
from causalfair.counterfactuals.verdict import ALPHA
from causalfair.inputs.labels import flat_index

STABLE = 0.9  # the chance with which a flag must hold in a variant of the fit


class Standing(IntEnum):
    """Why a person is flagged or not."""

    UNTESTED = 0  # nobody can be flagged, or fitting error was not measured
    FLAGGED = 1
    UNLIKELY = 2  # even by the fitted equations, they pass no limit
    UNSUPPORTED = 3  # there is no evidence of such a change for people like them
    UNSTABLE = 4  # fitting error could undo it
    DISPUTED = 5  # another of the possible graphs does not flag them


def variants_for_people(question: Question, grounds: Grounds | None) -> Variants:
    """Get the variants on which flags are tried, and from which `n_boot` takes its intervals."""
    if not question.settings.n_boot:
        if question.counts_only or grounds is None or not question.settings.can_flag:
            return []
        if not (grounds.main.sides.any() or grounds.scores.test.overall < ALPHA):
            return []
    return variants_of(
        question, PersonBudget.of(question, None if grounds is None else grounds.trial).n_variants
    )


def answer(question: Question, grounds: Grounds | None, variants: Variants) -> pd.DataFrame:
    """Work out the answers for a question's rows, whose comparisons are chosen."""
    settings, target = question.settings, question.targets()
    tested_on = None if question.counts_only else grounds
    everywhere = range(len(question.destinations))
    question, effects, even = settle(question, everywhere, _least_flip(question, grounds))
    own = effects.at(target)
    swapped = None if grounds is None or grounds.label is None else label_effects(question)
    standing, errors = judge(question, own, tested_on, variants, swapped)
    if question.graphs is not None:
        standing[_disputed(question, standing, better_off(question, own))] = Standing.DISPUTED
    flagged, defined = standing == Standing.FLAGGED, (target >= 0) & settings.can_flag
    columns = {
        "group": flat_index(question.groups.labels)[question.groups.of_row],
        "score": question.scores,
        "counterfactual_group": target_labels(question, target),
        "counterfactual_score": question.scores + question.unit * own.mean,
        "effect": own.mean,
        "flip_probability": own.flip,
        "flagged": maybe_flags(flagged, defined),
        "harmed": maybe_flags(flagged & better_off(question, own), defined),
        "borderline": maybe_flags(borderline(question, own), defined),
        "extrapolated": _extrapolated(question, np.where(question.counts_only, -1, target)),
    }
    if settings.n_boot:
        columns["effect_low"], columns["effect_high"] = _interval(question, own, errors)
        stability = np.maximum(*errors.stability(own, settings.tolerance))
        columns["flag_stability"] = np.where(defined, stability, np.nan)
    columns |= _of_the_rule(question, target, own) | list_order(question, grounds, own.mean)
    label = _label_signs(question, swapped)
    by_label = (label > 0).any(axis=1) | (label[np.arange(len(target)), target] < 0)
    columns |= {
        "_group": question.groups.of_row,
        "_target": target,
        "_level": question.levels,
        "_weight": question.weights,
        "_draws": question.draws,
        "_standing": standing,
        "_likely": exceeds_limits(settings, own.mean, own.flip) & (standing != Standing.DISPUTED),
        "_by_label": by_label,
    }
    scores = question.scores[:, None] + question.unit[:, None] * effects.mean
    for name, table in {
        "score": scores,
        "gain": even.gain,
        "loss": even.loss,
        "label": label,
    }.items():
        columns |= {f"_{name} {i}": each for i, each in enumerate(table.T)}
    return pd.DataFrame(columns, index=question.data.index)


def _least_flip(question: Question, grounds: Grounds | None) -> float:
    """Give the flip probability that a flag needs: over one half, if it must outlast variants."""
    if grounds is None or grounds.exact or grounds.label is not None:
        return 0.5
    return PersonBudget.of(question, grounds.trial).least_flip(STABLE)


def _of_the_rule(question: Question, target: Ints, own: Effects) -> dict[str, Any]:
    """Give the columns that only a shortlist has, or only grades."""
    rule = question.rule
    if (shortlist := rule.shortlist) is not None:
        pools, real = shortlist.pools_of(question.data), rule.sign * question.scores
        moved = real + rule.sign * question.unit * np.nan_to_num(own.mean)
        return {
            "rank": shortlist.ranks(pools, real, real),
            "counterfactual_rank": pd.arrays.IntegerArray(
                shortlist.ranks(pools, moved, real), target < 0
            ),
        }
    if not rule.grades:
        return {}
    chances, order = grade_chances(question, target, own.flip), flat_index(rule.grades)
    codes = {
        "grade": question.levels.astype(int),
        "counterfactual_grade": np.where(target >= 0, chances.argmax(axis=1), -1),
    }
    columns = {name: pd.Categorical.from_codes(each, order, True) for name, each in codes.items()}
    return columns | {f"_grade {level}": each for level, each in enumerate(chances.T)}


def judge(
    question: Question,
    own: Effects,
    grounds: Grounds | None,
    variants: Variants,
    swapped: Effects | None,
) -> tuple[Ints, PersonErrors]:
    """Decide who is flagged, given each row's effects at its target, and those of the label alone.

    A flag needs evidence of a change in that direction for the person's group and region. It must
    hold in nine of ten variants of the fit, and without the shifts that may be chance. Where the
    label alone decides, no fit is in doubt.
    """
    settings, target, group = question.settings, question.targets(), question.groups.of_row
    likely = exceeds_limits(settings, own.mean, own.flip)
    if grounds is None or not settings.can_flag:
        errors = _person_errors(question, grounds, (target >= 0) & bool(settings.n_boot), variants)
        return np.where(likely, Standing.FLAGGED, Standing.UNTESTED).astype(np.int8), errors

    by_decision, by_score = _supported(question, own, grounds)
    certain = likely & grounds.exact
    if grounds.label is not None and swapped is not None:
        label = swapped.at(target)
        by_label = exceeds_limits(settings, label.mean, label.flip)
        certain |= likely & by_label & ~grounds.label.offset[group, target]
    tried = (target >= 0) if settings.n_boot else likely & (by_decision | by_score) & ~certain
    errors = _person_errors(question, grounds, tried, variants)
    holds = errors.stability(own, settings.tolerance)
    stable = likely & ((by_decision & (holds[0] >= STABLE)) | (by_score & (holds[1] >= STABLE)))
    if grounds.label is not None:
        stable &= ~grounds.label.alone[group, target]
    for each, doubts in grounds.doubts.items():
        if len(rows := np.flatnonzero(stable & ~certain & (group == each))):
            stable[rows] = doubts.hold_without_weak(question, rows, target[rows[0]])
    supported = by_decision | by_score | grounds.exact
    standing = np.select(
        [stable | certain, ~supported, likely],
        [Standing.FLAGGED, Standing.UNSUPPORTED, Standing.UNSTABLE],
        Standing.UNLIKELY,
    )
    return standing.astype(np.int8), errors


def _disputed(question: Question, standing: Ints, harmed: Bools) -> Bools:
    """Mark the flagged whom another of the possible graphs does not flag in the same direction."""
    flagged = standing == Standing.FLAGGED
    agreed = flagged.copy()
    for rival, grounds in question.graphs.rivals:
        if not len(rows := np.flatnonzero(agreed)):
            break
        asked = rival.on(question.data.take(rows))
        asked, effects, _ = settle(asked, asked.candidates(), _least_flip(asked, grounds))
        own, variants = effects.at(asked.targets()), variants_for_people(asked, grounds)
        swapped = None if grounds is None or grounds.label is None else label_effects(asked)
        theirs = judge(asked, own, grounds, variants, swapped)[0]
        agreed[rows] = (theirs == Standing.FLAGGED) & (better_off(asked, own) == harmed[rows])
    return np.asarray(flagged & ~agreed)


def _supported(question: Question, own: Effects, grounds: Grounds) -> tuple[Bools, Bools]:
    """Mark the rows for which there is evidence of such a change: in decisions, and in scores."""
    group, target = question.groups.of_row, question.targets()
    side, possible = np.where(better_off(question, own), 0, 1), target >= 0
    for each, doubts in grounds.doubts.items():
        if len(rows := np.flatnonzero(group == each)):
            possible[rows] = doubts.borne_out(question, rows, side[rows])
    by_score = possible & (grounds.scores.test.pairs[group, target] < ALPHA)
    by_decision = np.zeros(len(group), dtype=bool)
    if grounds.decisions is not None:
        by_decision = possible & grounds.decisions.sides[side, group, target]
    return by_decision, by_score & (question.settings.tolerance is not None)


def _person_errors(
    question: Question, grounds: Grounds | None, tried: Bools, variants: Variants
) -> PersonErrors:
    """Try some rows under the variants, equal ones once. The others get no error."""
    budget = PersonBudget.of(question, None if grounds is None else grounds.trial)
    rows = np.flatnonzero(tried & budget.groups[question.groups.of_row])
    first, twin = distinct([question.distinct.twin[rows]], len(rows))
    found = PersonErrors.of(
        question, rows[first], question.targets()[rows[first]], variants, budget.n_draws
    )
    return found.spread_over(rows, twin, len(question.data))


def _interval(question: Question, own: Effects, errors: PersonErrors) -> tuple[Floats, Floats]:
    """Give each effect a 95% interval for fitting error, within what a probability allows."""
    reach = margin(errors.effect_error, errors.count)
    low, high = own.mean - reach, own.mean + reach
    if question.scorer.probabilities or question.scorer.positive is not None:
        low = np.maximum(low, np.minimum(-question.scores / question.unit, own.mean))
        high = np.minimum(high, np.maximum((1 - question.scores) / question.unit, own.mean))
    return low, high


def _label_signs(question: Question, swapped: Effects | None) -> Ints:
    """Give, by row and destination, 1 where the label alone would help, and -1 where hurt."""
    if swapped is None:
        return np.zeros((len(question.data), len(question.destinations)), dtype=np.int8)
    decides = question.rule.decides
    gains = swapped.gain - swapped.loss if decides else question.rule.sign * swapped.mean
    return np.asarray(np.sign(np.nan_to_num(gains)), dtype=np.int8)


def _extrapolated(question: Question, target: Ints) -> Bools:
    """Mark the rows whose counterfactual is unlike anyone at their target."""
    return question.recall(("outside", target.tobytes()), partial(_outside, question, target))


def _outside(question: Question, target: Ints) -> Bools:
    target = target[question.distinct.first]
    outside = np.zeros(len(target), dtype=bool)
    for destination in np.unique(target[target >= 0]):
        rows = target == destination
        simulation = question.simulation(question.distinct.first[rows], destination)
        outside[rows] = question.engine._outside_support(simulation)
    return outside[question.distinct.twin]


def target_labels(question: Question, target: Ints) -> pd.Index:
    """Label destinations by their positions; -1 becomes None."""
    labels: list[Hashable] = question.destinations.labels
    if (target >= 0).all():
        return flat_index(labels)[target]
    return pd.Index([*labels, None], dtype=object, tupleize_cols=False)[target]


def maybe_flags(values: Bools, defined: Bools) -> Any:
    """Make flags missing where they are not defined."""
    return values if defined.all() else pd.arrays.BooleanArray(values, ~defined)


def marked(individuals: pd.DataFrame, column: str) -> Bools:
    """Read a column of flags, a missing one as False."""
    return np.asarray(individuals[column].fillna(False), dtype=bool)


def worst_first(flagged: pd.DataFrame) -> Ints:
    """Order rows: the harmed first, then by the chance of a flip and the size of the effect."""
    # Single precision, since the last bits of equal effects differ between batches.
    keys = [flagged["effect"].abs().astype(np.float32), flagged["flip_probability"].fillna(0)]
    if "_size" in flagged:  # see `list_order`
        keys = [flagged["_need"], flagged["_size"]]
    return np.lexsort([-np.asarray(key, dtype=float) for key in [*keys, marked(flagged, "harmed")]])


def public_columns(answers: Any) -> list[str]:
    """List the columns of the answers that `individuals` shows."""
    return [name for name in answers.columns if not name.startswith("_")]


def marks(answers: Any) -> list[str]:
    """List the public columns that mark people, such as ``flagged``."""
    labels = ("group", "counterfactual_group")
    return [n for n in public_columns(answers) if answers.dtypes[n].kind == "b" and n not in labels]


def by_destination(answers: pd.DataFrame, name: str, count: int) -> Floats:
    """Read a figure that the answers hold for each destination."""
    return np.asarray(answers[[f"_{name} {i}" for i in range(count)]], dtype=float)


def chances_to_count(question: Question, answers: pd.DataFrame) -> tuple[Floats, Floats]:
    """Give each row's chance of a gain, and of any flip, from the draws that everyone had."""
    target, count = answers["_target"].to_numpy(), len(question.destinations)
    tables = np.array([by_destination(answers, name, count) for name in ("gain", "loss")])
    gain, loss = np.where(target >= 0, tables[:, np.arange(len(target)), target], np.nan)
    flip = np.maximum(gain, loss)  # results that 0.1 stored have neither
    return gain, np.where(np.isnan(flip), answers["flip_probability"], flip)


def totals(question: Question, answers: pd.DataFrame) -> pd.DataFrame:
    """Sum each group's figures at its own comparison. A sum of nothing is missing.

    Scores, effects and flips are weighted. Counts are of rows, and by weight under ``weight_``.
    """
    effect, weights = answers["effect"], answers["_weight"].to_numpy()
    group, target = answers["_group"].to_numpy(), answers["_target"].to_numpy()
    terms = answers[["score", "effect", *marks(answers)]].assign(
        n=1,
        favorable=answers["_level"] == question.rule.best,
        lowest=answers["_level"] == 0,
        size=effect.abs(),
        flips=chances_to_count(question, answers)[1],
        moved=effect.notna(),
        asked=effect.notna() & ~question.stays[group, target],
        judged=answers["flagged"].notna(),
        set_aside=answers["_likely"] & ~marked(answers, "flagged"),
        by_label=answers["_by_label"],
    )
    for name in ("n", "moved", "asked", "judged", "flagged"):
        terms[f"weight_{name}"] = terms[name] * weights
    for name in ("score", "effect", "size", "flips"):
        terms[name] *= weights
    return terms.groupby(group).sum(min_count=1)


class Sums(NamedTuple):
    """Weighted sums by group and destination. An axis of two holds gains, and then losses."""

    sizes: Ints  # rows
    weights: Floats
    at_stake: Floats  # the people who could get a better decision, and a worse one
    flips: Floats
    by_label: Floats  # those to whom the label alone makes the difference
    gains: Floats  # the effects, counted so that more is better
    scores: Floats  # by group alone
    moves: Floats  # by group, real level, and level at the group's comparison

    @classmethod
    def of(cls, question: Question, answers: pd.DataFrame) -> Self:
        """Sum some answers to a question."""
        group, weights, levels, scores = (
            answers[name].to_numpy() for name in ("_group", "_weight", "_level", "score")
        )
        count = len(question.groups)
        moved, gain, loss, label = (
            by_destination(answers, name, len(question.destinations))
            for name in ("score", "gain", "loss", "label")
        )

        def sums(*tables: Floats | Bools) -> Floats:
            return np.array(
                [[np.bincount(group, weights * each, count) for each in t.T] for t in tables]
            ).swapaxes(1, 2)

        effects = (moved - scores[:, None]) / question.settings.unit(scores)[:, None]
        moves = np.zeros((count, question.rule.best + 1, question.rule.best + 1))
        real = np.nan_to_num(levels).astype(int)
        if question.rule.grades:
            chances = by_destination(answers, "grade", len(question.rule.grades))
            np.add.at(moves, (group, real), weights[:, None] * chances)
        else:  # with two levels, the counts of harmed and favoured say who moves where
            np.add.at(moves, (group, real, real), weights)
        return cls(
            np.bincount(group, minlength=count),
            np.bincount(group, weights, count) * 1.0,
            sums(levels[:, None] < question.rule.best, levels[:, None] > 0),
            sums(gain, loss),
            sums(label > 0, label < 0),
            sums(question.rule.sign * effects)[0],
            np.bincount(group, weights * scores, count) * 1.0,
            moves,
        )

    def per_person(self, table: Floats) -> Floats:
        """Turn sums into means."""
        return np.asarray(table / np.where(self.weights > 0, self.weights, 1)[:, None])

    @property
    def people(self) -> Floats:
        """The rows, shared out among the groups by weight."""
        return np.asarray(self.weights * (self.sizes.sum() / self.weights.sum()))
