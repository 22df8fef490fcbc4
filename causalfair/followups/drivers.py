"""Which inputs carry the effect on a group, and what would be left if each one were accepted.

Shapley values are linear, so people's contributions average to each input's part of the group's
mean effect. Their fitting error comes from the engine's variants, on the same random numbers.
"""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Bools, Floats, Ints
from causalfair.counterfactuals.attribution import Game, Input, inputs_of, measure_of
from causalfair.counterfactuals.counts import Calibration, changed_decisions
from causalfair.counterfactuals.effects import effects_on
from causalfair.counterfactuals.fingerprint import Fingerprint, fingerprint
from causalfair.counterfactuals.groups import MIN_GROUP_ROWS
from causalfair.counterfactuals.question import Question
from causalfair.counterfactuals.result import CounterfactualResult
from causalfair.counterfactuals.variants import (
    Subsample,
    Trial,
    encoded_inputs,
    margin,
    variants_of,
)
from causalfair.counterfactuals.wording import accepted_paths
from causalfair.engines.intervention import Resolving
from causalfair.followups.shared import most_harmed
from causalfair.inputs.errors import InputError, collected_warnings
from causalfair.inputs.labels import flat_index, spoken
from causalfair.inputs.notes import Note
from causalfair.metrics.clustering import sum_by_cluster
from causalfair.metrics.group_wording import listed
from causalfair.report import plots
from causalfair.report.document import Bar, Bars, Document, Result, Section
from causalfair.report.numbers import cell, people

_COUNTERFACTUALS = 4096  # of the group's people, whose effects are shared out
_VARIANT_COUNTERFACTUALS = 512
_VARIANTS = 12
_ORDERS = 2  # of the inputs, for each counterfactual
_FEWEST_COALITIONS = 8
_COUNTED_ROWS, _COUNTED_DRAWS = 4000, 2**15  # for each path that is accepted
_DRAWN_INPUTS = 12
_ROUNDING = 1e-9  # a sum this small beside its terms is zero


class Shares(NamedTuple):
    """A group's mean effect, shared out among the inputs."""

    table: pd.DataFrame  # the first columns of `Drivers.summary`, largest first
    leaders: tuple[Hashable, ...]  # the largest, and those that chance could put above it
    label: Hashable  # the row of the label
    subject: str  # as in "the mean effect on the score of people in group B"
    favours: bool  # the mean effect is to the group's advantage

    @property
    def sentence(self) -> str:
        """Say which input carries most, as far as the intervals can tell."""
        table = self.table
        if not table["effect"].any():
            return f"No input carries any of {self.subject}."
        if not self.leaders:
            text = f"The shares of {self.subject} cannot be told, as it could be zero."
            clear = table[table["effect_low"] * table["effect_high"] > 0]
            for way, names in clear.groupby(np.where(clear["effect"] > 0, "higher", "lower")):
                through = listed([self.called(name) for name in names.index])
                text += f" In the other group it would be {way} through {through}."
            return text
        opening = f"Of {self.subject}{', which is in their favour' if self.favours else ''},"
        if len(self.leaders) > 1:
            names = listed([self.called(name) for name in self.leaders])
            return f"{opening} the data cannot tell which of {names} carries most."
        share, low, high = map(_percent, table.iloc[0][["share", "share_low", "share_high"]])
        text = f"{opening} {self.called(table.index[0])} carries the largest part: {share}"
        return f"{text}." if low == high else f"{text} (95% interval {low} to {high})."

    def called(self, name: Hashable) -> str:
        """Name an input for a reader."""
        return f"{spoken(name)} itself" if name == self.label else spoken(name)

    def bars(self, count: int) -> Bars | None:
        """Chart the `count` largest shares in either direction, if there are shares to tell."""
        if not self.leaders:
            return None
        moving = self.table[self.table["share"] != 0]
        shown = moving[moving["share"].abs().rank(ascending=False, method="first") <= count]
        bars = []
        for name, row in shown.iterrows():
            share, low, high = row[["share", "share_low", "share_high"]]
            ends = " to ".join(dict.fromkeys(map(_percent, (low, high))))
            detail = "" if ends == _percent(share) else ends
            bars.append(Bar(self.called(name), _percent(share), detail, share, low, high))
        caption = ""
        if rest := len(moving) - len(shown):
            others = "One more input carries" if rest == 1 else f"{rest:,} more inputs carry"
            caption = f"{others} {_percent(1 - shown['share'].sum())}."
        if (shown["share"] < 0).any():
            caption += " A negative share works the other way."
        return Bars(bars, caption.strip())


def _percent(share: float) -> str:
    return f"{round(share, 2) + 0.0:.0%}"


@dataclass(frozen=True, eq=False, repr=False)
class Drivers(Result):
    """The result of `AuditReport.drivers`.

    Attributes
    ----------
    group, comparison_group : labels
    leader : input or None
        The input with the largest share; None where the intervals cannot tell it from another.
    harmed, mean_effect : float
        The audit's figures for the group, as in `expected`.
    harmed_on_all_paths, mean_effect_on_all_paths : float
        The same, had `resolving` accepted nothing.
    """

    group: Hashable
    comparison_group: Hashable
    leader: Hashable | None
    harmed: float
    mean_effect: float
    harmed_on_all_paths: float
    mean_effect_on_all_paths: float
    notes: tuple[Note, ...]
    _table: pd.DataFrame
    _finding: str
    _shown: pd.DataFrame
    _n_rows: int
    _fingerprint: Fingerprint | None = None

    def summary(self) -> pd.DataFrame:
        """Give a row for each input, largest first. The label is one, and so is a set of dummies.

        ``effect`` is the input's part of the group's mean effect, and ``share`` that over the
        whole. Both have 95% intervals in ``_low`` and ``_high``; a share's is infinite where the
        whole could be zero. ``still_harmed`` and ``remaining_effect`` are what the audit would give
        for ``harmed`` and ``mean_effect`` with that input added to `resolving`.
        """
        return self._table.copy()

    def plot(self, ax: Any = None) -> Any:
        """Draw the largest parts of the mean effect with their intervals, and return the Axes."""
        table = self._table[["effect", "effect_low", "effect_high"]]
        largest = table["effect"].abs().rank(ascending=False, method="first") <= _DRAWN_INPUTS
        ax = plots.intervals(table[largest], "part of the mean effect, with its 95% interval", ax)
        ax.axvline(0, color=plots.GREY, linewidth=0.8)
        return ax

    def _document(self) -> Document:
        meaning = (
            "An input is credited with what its own change does, and not with what it passes on to "
            "another input. Accepting it also stops what it passes on. In brackets: 95% intervals, "
            "which do not allow for a wrong graph."
        )
        sections = [Section("By input", [self._shown, meaning]), Section("Notes", [[*self.notes]])]
        return Document("Drivers", self._finding, sections, self.plot, self._n_rows > 1)


class Harm(NamedTuple):
    """A group's mean effect, and how many of it are harmed."""

    mean_effect: float
    harmed: float


@dataclass(frozen=True, eq=False)
class Pair:
    """One group of an audit, on its way to its comparison."""

    result: CounterfactualResult
    question: Question
    group: int
    destination: int

    @classmethod
    def of(cls, result: CounterfactualResult, label: Any = None) -> Self:
        """Find a group by its label, or else the most harmed one."""
        question = result._asked()
        if result._assessment is None or question.comparison is None:
            raise InputError("This result was stored by an earlier release. Audit again.")
        group = most_harmed(result) if label is None else question.groups.named(label)
        name, destination = question.groups.labels[group], int(question.comparison[group])
        if not question.weights[question.groups.of_row == group].any():
            raise InputError(f"Nobody in these data is in group {name!r}.")
        if destination < 0 or question.stays[group, destination]:
            raise InputError(f"The audit compares {name!r} with no other group. Pass it `to`.")
        return cls(result, question, group, destination)

    @property
    def expected(self) -> pd.Series:
        """The group's row of the audit's `expected`."""
        return self.result.expected.iloc[self.result._totals.index.get_loc(self.group)]

    @property
    def place(self) -> str:
        """Where its people are, as in "in group B"."""
        return self.question.groups.within(self.question.groups.labels[self.group])

    def shares(self) -> Shares:
        """Share out the group's mean effect, and find which inputs could be the largest."""
        question, inputs = self.question, inputs_of(self.question)
        with collected_warnings():  # the audit has issued those of the engine
            effects, errors, freedom = self._contributions(inputs)

        def reach(deviations: Floats) -> Floats:
            return margin(np.linalg.norm(deviations, axis=0), freedom)

        total = effects.sum()
        if abs(total) <= _ROUNDING * np.abs(effects).sum():
            total = np.nan
        low, high = _ratio_limits(effects, total, errors * margin(1, freedom))
        columns = {"share": effects / total + 0.0, "share_low": low, "share_high": high}
        columns |= {"effect": effects, "effect_low": effects - reach(errors)}
        columns |= {"effect_high": effects + reach(errors)}
        table = pd.DataFrame(columns, flat_index([each.name for each in inputs]).rename("input"))
        along = effects * (question.rule.sign if np.isnan(total) else np.sign(total))
        order = np.argsort(-along, kind="stable")
        behind = along[order[0]] - along - _ROUNDING * along[order[0]]
        leading: Bools = (behind <= reach(errors - errors[:, order[:1]])) & np.isfinite(low)
        return Shares(
            table.iloc[order],
            tuple(table.index[order][leading[order]]),
            inputs[0].name,
            f"the mean effect on the {measure_of(question)} of people {self.place}",
            favours=bool(question.rule.sign * total < 0),
        )

    def _contributions(self, inputs: list[Input]) -> tuple[Floats, Floats, int]:
        """Give each input's mean contribution, errors, and the freedom of those.

        The errors are rows of deviations whose squares add up to the variance, also that of any
        sum or difference of inputs. Some come from the variants, and the rest from the people.
        """
        question = self.question

        def contributions(game: Game) -> Floats:
            budget = np.maximum(_ORDERS * game.differs.sum(axis=1), _FEWEST_COALITIONS)
            return game.shares(budget) @ game.members(inputs)

        rows, few = self._drawn(_COUNTERFACTUALS, _VARIANT_COUNTERFACTUALS)
        game = Game(question, rows, question.simulation(rows, self.destination).apart(), 1)
        table = game.by_row(contributions(game))
        effects = table.mean(axis=0)
        clusters = pd.factorize(question.cluster_codes[rows])[0]
        of_people = sum_by_cluster(table - effects, clusters) / len(rows)

        own, variants = question.simulation(few, self.destination).apart(), variants_of(question)
        runs = [own.by(partial(v.steps, nodes=own.nodes)) for v in variants[:_VARIANTS]]
        game = Game(question, few, own, 1, runs)
        fit, *others = game.by_run(contributions(game))
        of_fit = (np.array(others) - fit) / np.sqrt(len(others))
        if (grounds := self.result._grounds) is not None:  # its gaps may show a larger error
            of_fit *= max(grounds.scores.calibration.factor[self.group, self.destination], 1)
        return effects, np.vstack([of_fit, of_people]), len(others)

    def _drawn(self, *counts: int) -> list[Ints]:
        """Draw so many of the group's rows in proportion to weight, whatever the table's order."""
        question = self.question
        rows = np.flatnonzero(question.groups.of_row == self.group)
        keys = [question.weights[rows], *encoded_inputs(question.take(rows)).T[::-1]]
        rows = rows[np.lexsort(keys)]
        ends = question.weights[rows].cumsum()
        return [rows[ends.searchsorted((np.arange(n) + 0.5) / n * ends[-1])] for n in counts]

    def harms(self, accepted: list[Resolving]) -> list[Harm]:
        """Give the audit's figures had it accepted other paths; NaN if its engine refuses those.

        They are measured on a sample, and then set against the audit's own on that sample.
        """
        audited, sample = self.expected, Subsample.of(self.question, _COUNTED_ROWS)
        with collected_warnings():
            base, found = self._measured(self.question.resolving, sample), []
            for resolving in accepted:
                try:
                    other = self._measured(resolving, sample)
                except InputError:
                    other = Harm(np.nan, np.nan)
                effect, harmed = map(_anchored, audited[list(Harm._fields)], base, other)
                found.append(Harm(effect, float(np.clip(harmed, 0, audited["n"]))))
        return found

    def _measured(self, resolving: Resolving, sample: Subsample) -> Harm:
        """Estimate the figures under `resolving`, less the flips that fitting error adds."""
        own, pair = sample.group == self.group, (self.group, self.destination)
        n_draws = 2 ** int(np.log2(min(_COUNTED_DRAWS / own.sum(), 1024)))
        settings = replace(self.question.settings, n_draws=n_draws)
        question = replace(self.question, resolving=resolving, settings=settings, draws=None)
        effects, shares = effects_on(question, sample.rows[own], pair[1]), sample.shares[own]
        flips = np.array([effects.gain, effects.loss]) @ shares
        if question.rule.decides and flips.all() and self.result._grounds is not None:
            asked, question = np.zeros_like(question.stays), replace(question, brief=True)
            asked[pair] = True
            changes = Trial.run(question, asked, variants_of(question), sure=True).decisions
            assert changes is not None
            changes.fit[:, *pair] = flips
            calibration = Calibration.of(changes, None, clustered=False)
            flips = changed_decisions(question, changes, calibration, asked, n_draws).value[
                :, *pair
            ]
        return Harm(float(effects.mean @ shares), float(flips[0] * self.expected["n"]))

    def accepting(self, each: Input) -> Resolving:
        """Add an input to the accepted paths. Of the label, that is only its direct use."""
        question = self.question
        if not each.is_label:
            return question.resolving.plus(columns=each.columns)
        recorded = question.scorer.recorded
        reader = question.engine.graph.outcome if recorded is None else recorded
        return question.resolving.plus(edges=[(name, reader) for name in each.columns])

    def in_words(self, harm: Harm) -> str:
        """Write how many are harmed or, without decisions, the mean effect."""
        settings = self.question.settings
        if not settings.decides:
            return settings.effect_text(harm.mean_effect)
        if np.isnan(harm.harmed):
            return cell(harm.harmed)
        if settings.weighted:
            return f"{harm.harmed / self.expected['n']:.1%}"
        return f"{harm.harmed:,.0f}"

    def with_and_without(self, on_all_paths: Harm) -> str:
        """Name the accepted paths, and give the harm with and without them."""
        audited, settings = self.expected, self.question.settings
        left, whole = map(self.in_words, (Harm(*audited[list(Harm._fields)]), on_all_paths))
        opening = f"Accepted as fair: {accepted_paths(self.question)}."
        if not settings.decides:
            return (
                f"{opening} The mean effect on people {self.place} is {left} with those paths left "
                f"out, and {whole} with them counted."
            )
        who = "people, by weight," if settings.weighted else f"the {people(audited['n'])}"
        return (
            f"{opening} Of {who} {self.place}, an estimated {left} are harmed with those paths "
            f"left out, and {whole} with them counted."
        )


def _anchored(audited: float, base: float, other: float) -> float:
    """Move the audit's figure as a sample's moves from `base` to `other`. Zero stays zero."""
    if base and 0 <= other / base <= 1:
        return float(audited * other / base + 0.0)
    return float(audited + other - base)


def _ratio_limits(parts: Floats, total: float, errors: Floats) -> tuple[Floats, Floats]:
    """Give Fieller's interval for each part over the total, from errors scaled to its level.

    It holds the ratios r for which part - r * total could be zero, and so has no ends where the
    total could.
    """
    of_total = errors.sum(axis=1)
    square = total**2 - of_total @ of_total
    if not square > 0:
        return np.full(len(parts), -np.inf), np.full(len(parts), np.inf)
    middle = (parts * total - of_total @ errors) / square
    half = np.sqrt(np.maximum(middle**2 - (parts**2 - (errors**2).sum(axis=0)) / square, 0))
    return np.minimum(middle - half, parts / total), np.maximum(middle + half, parts / total)


def accepted_harm(result: CounterfactualResult) -> str:
    """Name an audit's accepted paths, if any, and what they do to its most harmed group."""
    if not (paths := accepted_paths(result._question)):
        return ""
    try:
        pair = Pair.of(result)
    except InputError:  # nobody is compared, or the model has changed since
        return f"Accepted as fair: {paths}."
    if not result.settings.resolving:  # they exist only under another of the possible graphs
        return f"Accepted as fair: {paths}."
    return pair.with_and_without(*pair.harms([Resolving()]))


def drivers_of(result: CounterfactualResult, group: Any) -> Drivers:
    """Share out the effect on a group; see `AuditReport.drivers`."""
    pair = Pair.of(result, group)
    question, shares, settings = pair.question, pair.shares(), result.settings
    audited = Harm(*map(float, pair.expected[list(Harm._fields)]))
    moved = set(question.engine.graph.descendants(*question.groups.columns))
    moved.update(question.groups.columns)
    moving = [each for each in inputs_of(question) if moved.intersection(each.columns)]
    paths = [*map(pair.accepting, moving), *([Resolving()] if settings.resolving else [])]
    harms = pair.harms(paths)
    on_all_paths = harms.pop() if settings.resolving else audited
    by_input = dict(zip([each.name for each in moving], harms, strict=True))
    left = [by_input.get(name, audited) for name in shares.table.index]
    table = shares.table.assign(
        still_harmed=[each.harmed for each in left],
        remaining_effect=[each.mean_effect for each in left],
    )
    notes = list(question.reading_notes)
    if table["remaining_effect"].hasnans:
        text = "A dash marks a path that this engine cannot accept by itself."
        notes.append(Note(text, "undefined", "caution"))
    if pair.expected["n"] < MIN_GROUP_ROWS:
        text = f"A group of under {MIN_GROUP_ROWS} rows is too small to judge."
        notes.append(Note(text, "small_groups", "warning"))
    sentences = [shares.sentence]
    if (evidence := result.evidence) and not (evidence.found or evidence.n_found):
        sentences.insert(0, "The audit found no evidence of an effect, so this may be noise.")
    if len(shares.leaders) == 1 and not np.isnan(left[0].mean_effect):
        what = "the estimate of those harmed" if settings.decides else "the mean effect"
        sentences.append(
            f"If that path were accepted, {what} would go from {pair.in_words(audited)} to "
            f"{pair.in_words(left[0])}."
        )
    if settings.resolving:
        sentences.append(pair.with_and_without(on_all_paths))
    return Drivers(
        group=question.groups.labels[pair.group],
        comparison_group=question.destinations.labels[pair.destination],
        leader=shares.leaders[0] if len(shares.leaders) == 1 else None,
        harmed=audited.harmed,
        mean_effect=audited.mean_effect,
        harmed_on_all_paths=on_all_paths.harmed,
        mean_effect_on_all_paths=on_all_paths.mean_effect,
        notes=tuple(notes),
        _table=table,
        _finding=" ".join(sentences),
        _shown=_shown(pair, shares, left),
        _n_rows=int(pair.expected["n"]),
        _fingerprint=fingerprint(question),
    )


def _shown(pair: Pair, shares: Shares, left: list[Harm]) -> pd.DataFrame:
    """Write the table for a reader."""
    settings, columns = pair.question.settings, {}
    figures = {"share": _percent} if shares.leaders else {}
    for name, write in (figures | {"effect": settings.effect_text}).items():
        rows = shares.table[[name, f"{name}_low", f"{name}_high"]].map(write).to_numpy()
        columns[name] = [
            value if low == high else f"{value} ({low}\xa0to\xa0{high})"
            for value, low, high in rows
        ]
    heading = "still harmed, if accepted" if settings.decides else "effect left, if accepted"
    columns[heading] = list(map(pair.in_words, left))
    return pd.DataFrame(columns, pd.Index(map(shares.called, shares.table.index), name="input"))
