"""How strong an unrecorded common cause of the group and the decisions must be to erase a finding.

A cause's strength is two shares of what the recorded confounders leave unexplained: in the group,
and in the decisions. The bias that it can make follows Cinelli and Hazlett (2020). It is written
here in the general form of Chernozhukov et al., which also holds with weights and for any contrast.
"""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from causalfair._utils.arrays import Floats
from causalfair._utils.threads import one_thread
from causalfair.counterfactuals.effects import label_effects
from causalfair.counterfactuals.grounds import reference_rows
from causalfair.counterfactuals.groups import MIN_GROUP_ROWS
from causalfair.counterfactuals.question import Question
from causalfair.counterfactuals.result import CounterfactualResult
from causalfair.counterfactuals.variants import Trial, variants_of
from causalfair.counterfactuals.verdict import ALPHA, GroupComparison, moving_causes
from causalfair.engines.intervention import Intervention
from causalfair.followups.shared import most_harmed
from causalfair.inputs.errors import ConvergenceError, InputError, collected_warnings
from causalfair.inputs.labels import spoken
from causalfair.mechanisms.supplied import KnownEquation
from causalfair.report import plots
from causalfair.report.numbers import cell
from causalfair.stats.adjustment import AdjustedMeans, Adjustment, Confounder

_MOST_BENCHMARKS = 10  # each costs a regression
_DRAWN_BENCHMARKS = 3
_NEARLY_ALL = 0.999
_SHARES = ["of_group", "of_outcome"]


class Estimate(NamedTuple):
    """An effect that was adjusted for the recorded confounders alone."""

    value: float
    error: float
    freedom: float
    scale: float  # of its bias; in a plain regression, the error times the root of the freedom

    def bias(self, of_group: float, of_outcome: float) -> float:
        """Give the most that a hidden cause of some strength can have added or taken away."""
        return float(self.scale * np.sqrt(of_group * of_outcome / (1 - of_group)))

    def limits(self, of_group: float, of_outcome: float) -> tuple[float, float]:
        """Give the 95% interval, widened by that bias in both directions."""
        # With clusters, explaining more of the outcome need not make the error any smaller.
        growth = np.sqrt(max((1 - of_outcome) / (1 - of_group), 1))
        reach = float(self.bias(of_group, of_outcome) + growth * self.margin)
        return self.value - reach, self.value + reach

    @property
    def margin(self) -> float:
        """Half the 95% interval, had one more column been adjusted for."""
        freedom = max(self.freedom - 1, 1)
        return float(stats.t.isf(ALPHA / 2, freedom) * self.error * np.sqrt(1 + 1 / freedom))

    def robustness(self, *, beyond_chance: bool = False) -> float:
        """Find the least share, in both, that brings the value or else its interval to zero."""
        margin = self.margin if beyond_chance else 0.0
        if abs(self.value) <= margin:
            return 0.0
        if not self.scale:
            return 1.0
        size, critical = abs(self.value) / self.scale, margin / self.scale
        if size * critical > 1:  # widening the interval then does more than moving it
            return (size**2 - critical**2) / (1 + size**2)
        return float(2 / (1 + np.sqrt(1 + 4 / (size - critical) ** 2)))


def as_strong_as(of_group: float, of_outcome: float) -> tuple[float, float]:
    """Bound the shares of a hidden cause that is as strong as a confounder with these shares.

    They are larger than the confounder's, since they are shares of what is left after it.
    """
    if of_group >= 0.5:
        return _NEARLY_ALL, 1.0
    group = of_group / (1 - of_group)
    outcome = (1 + group) / (1 - group) * of_outcome / max(1 - of_outcome, 1e-12)
    return min(group, _NEARLY_ALL), min(outcome, 1.0)


@dataclass(frozen=True, eq=False)
class Robustness:
    """What an unrecorded common cause could do to the effect on an audit's most harmed group.

    Attributes
    ----------
    group, comparison_group : labels
    about : {"decisions", "scores"}
    effect : float
        The share of the group that is harmed less the share that is favoured, or else the mean
        effect on its scores. It is the gap between the two groups, given the confounders.
    by_label : float
        The part of it that the label makes by itself, which no hidden cause can bias.
    robustness_value : float
        The share of the unexplained variation, in both the group and the decisions, that a hidden
        cause must explain to bring the effect to zero. It is 1 where none can erase the finding.
    evidence_robustness_value : float
        The share at which zero enters the effect's 95% interval.
    confounders : DataFrame
        By recorded confounder, the strongest first: its own shares ``of_group`` and ``of_outcome``,
        and the effect's range from ``low`` to ``high`` under a hidden cause that is as strong.
    """

    group: Hashable
    comparison_group: Hashable
    about: Literal["decisions", "scores"]
    effect: float
    by_label: float
    robustness_value: float
    evidence_robustness_value: float
    confounders: pd.DataFrame
    _estimate: Estimate  # in logarithms, if effects are relative
    _rest: Estimate  # the same, less the label's part
    _engine_value: float  # the engine's estimate for the group's own people
    _spread: float  # of the comparison's outcomes over that of all, and at least 1
    _relative: bool
    _cause: str  # the sensitive columns
    _changed: str  # "decisions", "scores" or a recorded column
    _place: str  # as in "in group B"
    _found: bool  # the audit has evidence, or did not look for any
    _by_equations: bool  # the effect is the engine's, as no gap in the data equals it

    @property
    def sentence(self) -> str:
        """The robustness value in one plain sentence."""
        cause = f"unrecorded common cause of {self._cause} and the {self._changed}"
        if not self._found:
            return f"There is no finding for an {cause} to erase, though one could hide an effect."
        if self.robustness_value == 1:
            if not self._estimate.scale and not self.by_label:
                return f"No {cause} can erase this finding, since no equation was fitted for it."
            why = "since the label alone makes a difference"
            if not (self._rest.scale and self._rest.robustness(beyond_chance=True)):
                return f"No {cause} can erase this finding, {why}."
            return (
                f"No {cause} can erase the whole finding, {why}, but one that explains "
                f"{_percent(self._rest.robustness())} of the unexplained variation in both could "
                "erase all that passes through other columns."
            )
        if not self.evidence_robustness_value:
            return (
                f"The net effect on people {self._place} is within chance, so it is not shown that "
                f"the finding would survive even a weak {cause}."
            )
        return (
            f"An {cause} could erase the effect on people {self._place} if it explained "
            f"{_percent(self.robustness_value)} of the unexplained variation in both."
        )

    @property
    def _at_stake(self) -> Estimate:
        """The effect or, where the label's part stands in any case, the rest of it."""
        return self._rest if self.robustness_value == 1 else self._estimate

    def adjusted_range(self, of_group: float, of_outcome: float) -> tuple[float, float]:
        """Give the effect's 95% range under a hidden cause with these shares, in any direction.

        The gap leans on the people who have counterparts, and the effect on the whole group can
        differ from it. So the range reaches as far from the engine's estimate of that, too. And as
        only the comparison's outcomes stand in for unseen ones, the bias grows with their spread.
        """
        low, high = self._limits(self._estimate, of_group, of_outcome)
        if self._relative:
            return float(np.expm1(low)), float(np.expm1(min(high, 700)))
        return low, high

    def _limits(
        self, estimate: Estimate, of_group: float, of_outcome: float
    ) -> tuple[float, float]:
        scaled = estimate._replace(scale=self._spread * estimate.scale)
        low, high = scaled.limits(of_group, of_outcome)
        shift = self._engine_value - self._estimate.value
        return low + min(shift, 0), high + max(shift, 0)

    def _against_confounders(self) -> str:
        """Set the robustness value against the strongest recorded confounder."""
        estimate = self._at_stake
        if not (self._found and estimate.scale and estimate.robustness(beyond_chance=True)):
            return ""
        if self.confounders.empty:
            return "No confounder is recorded, so every common cause is such a hidden one."
        name, shares = self.confounders.index[0], self.confounders[_SHARES].iloc[0]
        low, high = self._limits(estimate, *as_strong_as(*shares))
        verdict = "would not erase it"
        if estimate.bias(*as_strong_as(*shares)) >= abs(estimate.value):
            verdict = "could erase it"
        elif low <= 0 <= high:
            verdict = "could leave it within chance"
        return (
            f"The strongest recorded confounder, {spoken(name)}, explains "
            f"{_percent(shares.iloc[0])} in {self._cause} and {_percent(shares.iloc[1])} in the "
            f"{self._changed}; a hidden cause as strong {verdict}."
        )

    def _parts(self) -> list[Any]:
        """Describe the effect, how it was estimated, and the recorded confounders."""
        text = "{:.1%}".format if self._relative or self.about == "decisions" else cell
        low, high = self.adjusted_range(0, 0)
        what = "the mean effect on the score"
        if self.about == "decisions":
            what = "the share harmed less the share favoured"
        points = [
            f"For people {self._place}, compared with {spoken(self.comparison_group)}, {what} is "
            f"{text(self.effect)} (95% range {text(low)} to {text(high)}).",
            "That is the gap between them, given the confounders. Its range also covers the "
            "engine's estimate.",
        ]
        if self._by_equations:
            points[1] = (
                "That is the engine's estimate, since accepted paths, known equations or declared "
                "hidden causes make it differ from the plain gap. The bias is then approximate."
            )
        if self.by_label:
            points.append(f"The label alone would make it {text(self.by_label)}.")
        if 0 < self.evidence_robustness_value < 1:
            share = _percent(self.evidence_robustness_value)
            points.append(f"A hidden cause of {share} could already leave it within chance.")
        table = pd.DataFrame(
            {
                f"explains of {self._cause}": self.confounders["of_group"].map(_percent),
                f"of the {self._changed}": self.confounders["of_outcome"].map(_percent),
                "effect, with a hidden cause as strong": [
                    f"{text(row.low)} to {text(row.high)}" for row in self.confounders.itertuples()
                ],
            }
        )
        return [" ".join(points), table]

    def _plot(self, ax: Any) -> Any:
        """Shade the strengths that could erase what is at stake, and mark the confounders."""
        estimate = self._at_stake
        what = "the effect" if estimate is self._estimate else "all but the label's part"
        value, ax = estimate.robustness(), plots.axes(ax)
        marks = self.confounders[_SHARES].head(_DRAWN_BENCHMARKS)
        points = {name: as_strong_as(*shares) for name, shares in marks.iterrows()}
        top = min(max(2.2 * value, 1.2 * np.max([*points.values()], initial=0), 0.02), 1.0)
        shares = np.linspace(0, top, 401)[1:-1]

        def border(size: float) -> Floats:
            return np.asarray((size / estimate.scale) ** 2 * (1 - shares) / shares).clip(max=top)

        erased = border(abs(estimate.value))
        doubtful = border(max(abs(estimate.value) - estimate.margin, 0))
        colour = plots.COLOURS[1]
        legend = {
            f"could erase {what}": ax.fill_between(shares, erased, top, fc=colour, alpha=0.4),
            "could leave it within chance": ax.fill_between(
                shares, doubtful, erased, fc=colour, alpha=0.15
            ),
            f"{_percent(value)} of both": ax.scatter(value, value, c="black", zorder=3),
        }
        for (name, point), marker in zip(points.items(), "s^D", strict=False):
            legend[f"as strong as {spoken(name)}"] = ax.scatter(
                *point, c=plots.COLOURS[0], marker=marker, zorder=3, clip_on=False
            )
        ax.set(xlim=(0, top), ylim=(0, top))
        for axis in (ax.xaxis, ax.yaxis):
            axis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
        return plots.finish(
            ax,
            f"share of {self._cause} that a hidden cause explains",
            f"share of the {self._changed} that it explains",
            legend,
        )


def _percent(share: float) -> str:
    return f"{share:.0%}" if 0.095 <= share < 0.995 else f"{share:.1%}"


def robustness(result: CounterfactualResult) -> tuple[float, str]:
    """Give an audit's robustness value and one sentence on it, at the cost of one regression."""
    try:
        found = hidden_cause_of(result, benchmarks=False)
    except (InputError, ConvergenceError) as error:
        return np.nan, f"An unrecorded common cause was not examined. {error}"
    return found.robustness_value, found.sentence


def hidden_cause_of(result: CounterfactualResult, *, benchmarks: bool = True) -> Robustness:
    """Examine the most harmed group, on the rows on which the audit weighs its evidence."""
    group, evidence = most_harmed(result), result.evidence
    with collected_warnings():  # the audit has issued them
        question, clusters = reference_rows(result._in_memory)
    assert question.comparison is not None
    pair, engine = (group, int(question.comparison[group])), question.engine
    in_decisions = question.rule.decides and (evidence is None or evidence.about == "decisions")
    regression = _Regression(
        GroupComparison(question, clusters, question.scores), pair, in_decisions
    )
    fitted = [
        name
        for name in moving_causes(question)
        if name not in engine._structure.derived
        and not isinstance(engine._chosen_mechanism(name), KnownEquation)
    ]
    with one_thread():
        whole = regression.fit()
        table = _confounders(regression, whole, benchmarks and bool(fitted))
    estimate = whole.estimate if fitted else whole.estimate._replace(scale=0.0)
    by_equations = not (regression.comparison.is_direct and fitted)
    by_engine = _by_engine(result, question, pair, in_decisions, with_error=by_equations)
    if by_equations:
        estimate = by_engine._replace(scale=estimate.scale)
    if np.isnan(estimate.value):
        raise InputError("The two groups do not overlap in the confounders.")

    # The regressions count a gain as positive, but an effect on scores keeps the score's sign.
    sign, relative = (
        (1, False) if in_decisions else (question.rule.sign, question.settings.relative)
    )
    estimate, by_label = estimate._replace(value=sign * estimate.value), sign * regression.by_label
    label = None if result._grounds is None else result._grounds.label
    certain = regression.label_matters and (label is None or not label.offset[pair])
    shown = np.expm1 if relative else float
    found = Robustness(
        group=question.groups.labels[group],
        comparison_group=question.destinations.labels[pair[1]],
        about="decisions" if in_decisions else "scores",
        effect=float(shown(estimate.value)),
        by_label=float(shown(by_label)),
        robustness_value=1.0 if certain else estimate.robustness(),
        evidence_robustness_value=1.0 if certain else estimate.robustness(beyond_chance=True),
        confounders=table,
        _estimate=estimate,
        _rest=estimate._replace(value=estimate.value - by_label),
        _engine_value=sign * by_engine.value,
        _spread=whole.spread,
        _relative=relative,
        _cause=" and ".join(map(str, question.groups.columns)),
        _changed="decisions" if in_decisions else question.settings.measures,
        _place=question.groups.within(question.groups.labels[group]),
        _found=evidence is None or evidence.found,
        _by_equations=by_equations,
    )
    ranges = [found.adjusted_range(*as_strong_as(*shares)) for shares in table.to_numpy()]
    table = table.assign(low=[low for low, _ in ranges], high=[high for _, high in ranges])
    return replace(found, confounders=table)


class _Fit(NamedTuple):
    """A regression's estimate, and the weighted squares that it leaves unexplained."""

    estimate: Estimate
    in_group: Floats  # for each of `_Regression.traits`
    in_outcome: float
    spread: float  # see `Robustness`


class _Regression:
    """The gap between a group and its comparison.

    It is fitted to those two groups alone or, for a continuous attribute, to everyone. A hidden
    cause's shares are of the variation among the same rows.
    """

    def __init__(self, comparison: GroupComparison, pair: tuple[int, int], in_decisions: bool):
        question, groups = comparison.question, comparison.question.groups
        contrast, members = comparison.cells.pairs[pair], groups.of_row == pair[0]
        side = np.sign(contrast[comparison.cells.of_row])
        if min((side < 0).sum(), (side > 0).sum()) < MIN_GROUP_ROWS:
            raise InputError(f"That needs two groups of {MIN_GROUP_ROWS} rows.")
        self.comparison = comparison
        self.rows = rows = np.arange(len(side)) if groups.bands else np.flatnonzero(side)
        cells, self.cell = np.unique(comparison.cells.of_row[rows], return_inverse=True)
        self.contrast, self.group = contrast[cells], pd.factorize(groups.of_row[rows], sort=True)[0]
        amounts = [question.data[name].to_numpy(dtype=float) for name in groups.bands]
        self.traits = np.column_stack([side, *amounts])[rows]
        # The label's own part is exact, so a hidden cause acts on what the model does without it.
        outcome = comparison.outcomes[:, 0 if in_decisions else 1]
        change = _label_changes(question, pair[1], in_decisions)
        self.outcomes = np.column_stack([outcome, outcome + change])[rows]
        self.label_matters = bool(change[members].any())
        self.by_label = float(np.average(change[members], weights=question.weights[members]))
        self.columns = {
            name: [
                Confounder(each.values[rows], each.unordered)
                for each in comparison._as_confounders([name])
            ]
            for name in (*comparison.confounder_names, *_accepted_columns(question))
        }

    def fit(self, without: Hashable | None = None) -> _Fit:
        """Regress on all the columns, or on all but one."""
        columns = [each for name, own in self.columns.items() if name != without for each in own]
        weights = self.comparison.question.weights[self.rows]
        clusters = pd.factorize(self.comparison.clusters[self.rows])[0]
        adjustment = Adjustment(columns, self.group, self.outcomes[:, :1], weights, clusters)
        means = AdjustedMeans(adjustment, self.cell, len(self.contrast), self.outcomes)
        found, weights = means.contrasts(self.contrast[None]), adjustment.weights
        in_outcome = float(weights @ means.residuals[:, 1] ** 2)
        pulls = means._pulls @ self.contrast  # each row's weight in the gap
        estimate = Estimate(
            float(found.estimates[0, 0]),
            float(found.cautious_errors[0, 0]),
            float(found.freedom[0]),
            float(np.sqrt(in_outcome * (pulls**2 / weights).sum())),
        )
        other = self.traits[:, 0] > 0
        variance = np.average(means.residuals[other, 1] ** 2, weights=weights[other])
        spread = float(np.sqrt(max(variance * len(weights) / max(in_outcome, 1e-300), 1)))
        return _Fit(estimate, weights @ adjustment.residuals(self.traits) ** 2, in_outcome, spread)

    def association(self, name: Hashable) -> float:
        """Rate how much one column by itself goes with both the group and the outcome."""
        values, unordered = self.columns[name][0]
        bins = values if unordered else stats.rankdata(values) * 8 // len(values)
        table = pd.DataFrame({"side": self.traits[:, 0], "outcome": self.outcomes[:, 1]})
        return float(table.groupby(bins).transform("mean").var().prod())


def _label_changes(question: Question, destination: int, in_decisions: bool) -> Floats:
    """Give what each row would gain from a destination's label alone."""
    if (swapped := label_effects(question)) is None:
        return np.zeros(len(question.data))
    if in_decisions:
        return np.asarray((swapped.gain - swapped.loss)[:, destination])
    change = swapped.mean[:, destination]
    return question.rule.sign * (np.log1p(change) if question.settings.relative else change)


def _accepted_columns(question: Question) -> list[Hashable]:
    """List the causes of the score that the group would move, were they not accepted."""
    graph, changed = question.engine.graph, question.groups.columns
    read = [name for name in question.inputs if name in graph.nodes]
    feeding = {*read, *graph.ancestors(*read)}
    moved = Intervention(graph, changed, question.resolving).affected()
    return [n for n in Intervention(graph, changed).affected() if n in feeding and n not in moved]


def _confounders(regression: _Regression, whole: _Fit, wanted: bool) -> pd.DataFrame:
    """Find what each confounder explains beyond the others, and put the strongest first."""
    names = regression.comparison.confounder_names if wanted else []
    if len(names) > _MOST_BENCHMARKS:
        names = sorted(names, key=regression.association, reverse=True)[:_MOST_BENCHMARKS]
    shares = [
        (_explained(whole.in_group, fit.in_group), _explained(whole.in_outcome, fit.in_outcome))
        for fit in map(regression.fit, names)
    ]
    order = np.argsort([-whole.estimate.bias(*as_strong_as(*s)) for s in shares], kind="stable")
    index = pd.Index(names, name="confounder", tupleize_cols=False)
    return pd.DataFrame(shares, index, _SHARES, dtype=float).iloc[order]


def _explained(left: Floats | float, left_without: Floats | float) -> float:
    """Give the share of a sum of squares that a column explains; of several sums, the largest."""
    return float(np.max((left_without - left) / np.maximum(left_without, 1e-300), initial=0))


def _by_engine(
    result: CounterfactualResult,
    question: Question,
    pair: tuple[int, int],
    in_decisions: bool,
    with_error: bool,
) -> Estimate:
    """Give the engine's net effect on a pair, and its fitting error if that is asked for."""
    if result._grounds is not None and result._grounds.trial.asked[pair]:
        trial = result._grounds.trial
    else:
        asked = np.zeros_like(question.stays)
        asked[pair] = True
        trial = Trial.run(question, asked, variants_of(question) if with_error else [])
    changes = trial.decisions if in_decisions else trial.scores
    assert changes is not None
    value, sign = float(changes.net[pair]), question.rule.sign
    if question.settings.relative and not in_decisions:
        value = sign * float(np.log1p(sign * value))
    error = float(changes.net_error[pair]) if with_error else np.nan
    return Estimate(value, error, len(changes.errors), np.nan)
