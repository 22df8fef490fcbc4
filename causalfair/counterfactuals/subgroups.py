"""Where an audit's harm is concentrated.

Rules are found on one half of the rows, and tested and measured on the other.
"""

from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy import stats

from causalfair._utils.arrays import Bools, Floats, Ints, distinct, subsample
from causalfair.counterfactuals.evidence import Evidence
from causalfair.counterfactuals.fingerprint import Fingerprint, fingerprint
from causalfair.counterfactuals.question import Question
from causalfair.counterfactuals.subgroup_search import (
    Binned,
    Rule,
    RuleSearch,
    binned,
    stratum_means,
)
from causalfair.inputs.errors import listing
from causalfair.inputs.notes import Note, of_kind
from causalfair.inputs.one_hot import is_quantity
from causalfair.inputs.quantities import with_amounts
from causalfair.inputs.settings import Favorable, check_count, check_share, read_seed
from causalfair.inputs.tables import check_plain_values
from causalfair.metrics.clustering import ClusteredRows
from causalfair.metrics.intervals import Proportion, critical_value
from causalfair.report.document import Document, Result, Section, cell, people

_MOST_LABELS = 100  # more, in a column that nothing reads, may be people's names
_MOST_CONDITIONS = 5
COLUMNS = ["n", "share", "harm", "harm_low", "harm_high", "harm_elsewhere"]
FEWEST_ROWS = 15  # of a subgroup, in each half
_MOST_SEARCHED = 30_000
_LEVEL = 0.05
_EVEN = 1 / 3  # standard deviation over mean; for a share, that is nine in ten harmed


@dataclass(frozen=True, eq=False, repr=False)
class Subgroups(Result):
    """The result of an audit's `subgroups`.

    Attributes
    ----------
    rules : DataFrame
        By rule, the clearest first; empty where nothing stands out. ``n`` and ``share`` count all
        who meet the rule. Their ``harm``, and everyone else's in ``harm_elsewhere``, come from rows
        that the search did not see. The 95% intervals in ``harm_low`` and ``harm_high`` hold
        together. They cover the spread between people, and not the engine's error.
    members : DataFrame
        On the data's index, a column for each rule: who meets it. Rules may overlap.
    measure : {"harmed", "loss", "relative_loss"}
        Harm is the share of people who are flagged as ``harmed``. Where the audit has no flags,
        it is the mean of how much better their score would be in the other group.
    columns : tuple
        The columns that were searched.
    n_searched, n_estimated : int
        The rows on which rules were found, and those on which they were tested and measured.
    """

    rules: pd.DataFrame
    members: pd.DataFrame
    measure: Literal["harmed", "loss", "relative_loss"]
    columns: tuple[Hashable, ...]
    n_searched: int
    n_estimated: int
    favorable: Favorable
    random_state: int
    notes: tuple[Note, ...]
    _fingerprint: Fingerprint | None = None

    @property
    def finding(self) -> str:
        """The result in plain words."""
        if reasons := of_kind(self.notes, "undefined"):
            return f"No subgroup stands out. {reasons[0]}"
        by_group = of_kind(self.notes, "harm_by_group")
        if self.rules.empty and by_group:
            return (
                f"{by_group[0]} No subgroup stands out within a group: no short rule on the other "
                "columns marks out people who are clearly harmed more than the rest of theirs."
            )
        if self.rules.empty:
            return (
                f"No subgroup stands out: no short rule on {listing(self.columns, 6)} marks out "
                "people who are clearly harmed more. That does not show that nobody is harmed."
            )
        rule, row = self.rules.index[0], self.rules.iloc[0]
        harm, low, high, others = map(self._amount, row.iloc[2:])
        found = (
            f"{harm} are harmed (95% interval {low} to {high}), against {others} of"
            if self.measure == "harmed"
            else f"people would be better off by {harm} on average in another group (95% interval "
            f"{low} to {high}), against {others} for"
        )
        concentrated = (
            f"Harm is concentrated where {rule}. That is {people(int(row['n']))}, or "
            f"{row['share']:.1%} of all. Among them, {found} everyone else."
        )
        return " ".join([*by_group, concentrated])

    def _amount(self, value: float) -> str:
        return cell(value) if self.measure == "loss" else f"{value:.1%}"

    def _parts(self, limit: int | None = None) -> list[Any]:
        """Show the first rules as a table, and say how they were found. No person shows."""
        rules, show = self.rules.iloc[:limit], self._amount
        if rules.empty:
            return []
        table = {
            "people": rules["n"],
            "harmed" if self.measure == "harmed" else "mean loss": rules["harm"].map(show),
            "95% interval": [f"{show(a)} to {show(b)}" for a, b in rules.iloc[:, 3:5].to_numpy()],
            "everyone else": rules["harm_elsewhere"].map(show),
        }
        return [
            pd.DataFrame(table),
            f"The rules were found on {self.n_searched:,} rows, and tested and measured on "
            f"{self.n_estimated:,} others. They may overlap. They say where harm is, not what "
            "causes it.",
        ]

    def _document(self) -> Document:
        notes = [note for note in self.notes if note.kind not in ("undefined", "harm_by_group")]
        parts = self._parts()
        if parts:  # a table in a terminal would cut a long rule short
            numbers = pd.RangeIndex(1, len(self.rules) + 1, name="rule")
            rules = [f"Rule {i}: {rule}" for i, rule in zip(numbers, self.rules.index, strict=True)]
            parts = [rules, parts[0].set_axis(numbers), *parts[1:]]
        sections = [Section("Rules", parts), Section("Notes", [notes])]
        return Document("Harmed subgroups", self.finding, sections, publishable=True)


@dataclass(frozen=True, eq=False)
class Harm:
    """Each row's harm. A row of no weight is in neither half."""

    values: Floats
    weights: Floats
    strata: Ints  # harm that differs only between these is no finding
    clusters: Ints  # the rows of each stay in one half
    is_rate: bool


def harmed_subgroups(
    question: Question,
    individuals: pd.DataFrame,
    evidence: Evidence | None,
    columns: Sequence[Hashable] | None,
    *,
    max_conditions: int,
    max_rules: int,
    min_share: float,
    random_state: int | None,
) -> Subgroups:
    """Search an audit's individuals for rules; `CounterfactualResult.subgroups` has the rest."""
    check_count("max_conditions", max_conditions, 1, _MOST_CONDITIONS)
    check_count("max_rules", max_rules, 1)
    check_share("min_share", min_share)
    seed, sensitive = read_seed(random_state), question.groups.columns
    data = with_amounts(question.data, but=sensitive)
    columns, notes = _default_columns(question, data) if columns is None else (list(columns), [])
    for name in columns:
        check_plain_values(name, data[name])

    settings = question.settings
    values = individuals["harmed" if settings.can_flag else "effect"].astype("Float64")
    known, sign = values.notna().to_numpy(), 1 if settings.can_flag else question.rule.sign
    group = question.groups.of_row
    harm = Harm(
        sign * values.to_numpy(dtype=float, na_value=0.0),
        known * question.weights / question.weights.max(),
        np.zeros_like(group) if set(sensitive).isdisjoint(columns) else group,
        question.cluster_codes,
        settings.can_flag,
    )
    notes += of_kind(question.reading_notes, "sampled", "clusters")
    if not known.all():
        text = f"{(~known).sum():,} rows have no verdict, and are in no figure."
        notes.append(Note(text, "no_target", "caution"))
    if settings.weighted:
        notes.append(Note("Shares and harm are weighted; `n` counts rows.", "weighted"))
    if evidence is None:
        text = "The audit did not measure fitting error, so some of this harm may be noise."
        notes.append(Note(text, "evidence_off", "caution"))

    if reason := _reason_not_to_search(harm, evidence, set(columns) - set(sensitive)):
        notes.append(Note(reason, "undefined"))
        rules = pd.DataFrame([], pd.Index([], name="rule"), COLUMNS, dtype=float)
        members, sizes = pd.DataFrame(index=individuals.index), (0, 0)
    else:
        rules, members, sizes = concentrations(
            data[columns],
            harm,
            sensitive,
            max_conditions=max_conditions,
            max_rules=max_rules,
            min_share=min_share,
            seed=seed,
        )
        # A rule must beat its members' own groups, so none can show that a whole group is harmed.
        notes += _most_harmed_group(question, harm, above=rules["harm"].max() if len(rules) else 0)
    return Subgroups(
        rules,
        members,
        "harmed" if settings.can_flag else "relative_loss" if settings.relative else "loss",
        tuple(columns),
        *sizes,
        settings.favorable,
        seed,
        tuple(notes),
        fingerprint(question),
    )


def _most_harmed_group(question: Question, harm: Harm, above: float) -> list[Note]:
    """Describe the most harmed group, if its harm is over `above` and clearly over the others'."""
    rows = np.flatnonzero(harm.weights > 0)
    values, weights, group = harm.values[rows], harm.weights[rows], question.groups.of_row[rows]
    means, large = stratum_means(values, weights, group), np.bincount(group)[group] >= FEWEST_ROWS
    worst = np.argmax(np.where(large, means, -np.inf))
    inside, mean = group == group[worst], means[worst]
    p_value = _p_value(replace(harm, strata=np.zeros_like(harm.strata)), rows, inside)
    if mean <= above or p_value >= _LEVEL / len(question.groups):
        return []
    others = np.average(values[~inside], weights=weights[~inside])
    spread = np.sqrt(np.average((values[inside] - mean) ** 2, weights=weights[inside]))
    label = question.groups.labels[group[worst]]
    if spread <= _EVEN * mean:
        opening = f"Harm is spread evenly over {question.groups.called(label)}"
    else:
        opening = f"Harm is greatest {question.groups.within(label)}"
    if not harm.is_rate:
        write = question.settings.effect_text
        figures = (
            f"the score would be better by {write(mean)} on average, against {write(others)} for"
        )
    elif question.settings.weighted:
        figures = f"by weight, {mean:.1%} are flagged as harmed, against {others:.1%} of"
    else:
        count = f"{values[inside].sum():,.0f} of its {people(int(inside.sum()))} ({mean:.1%})"
        figures = f"{count} are flagged as harmed, against {others:.1%} of"
    return [Note(f"{opening}: {figures} everyone else.", "harm_by_group")]


def _reason_not_to_search(harm: Harm, evidence: Evidence | None, others: set[Hashable]) -> str:
    """Say why a search would be pointless; nothing, if it would not."""
    counted = harm.weights > 0
    if evidence is not None and evidence.n_found and not evidence.found:
        return "Only some of the possible graphs show harm, so none was sought. Audit one of them."
    if not others:
        return "There is no column to search but the sensitive ones."
    if counted.sum() < 4 * FEWEST_ROWS:
        return f"A search needs {4 * FEWEST_ROWS} rows with a verdict."
    if not (harm.values[counted] > 0).any():
        return "The audit marks nobody as harmed."
    if evidence is not None and not evidence.found:
        return "The audit found no evidence of harm beyond fitting error, so none was sought."
    return ""


def _default_columns(question: Question, data: pd.DataFrame) -> tuple[list[Hashable], list[Note]]:
    """List the columns that describe people: not the outcome, the score, names or dates."""
    graph, kept, unusable = question.engine.graph, list[Hashable](), list[Hashable]()
    for name, values in data.items():
        if name in (graph.outcome, question.scorer.recorded, question.weight_column):
            continue
        try:
            check_plain_values(name, values)
            few = is_quantity(values) or name in graph.nodes or values.nunique() <= _MOST_LABELS
        except TypeError:  # also that of cells which cannot be compared
            few = False
        (kept if few else unusable).append(name)
    text = f"Not searched, as dates or text of many values: {listing(unusable)}."
    return kept, [Note(text, "columns_left_out")] if unusable else []


def concentrations(
    features: pd.DataFrame,
    harm: Harm,
    sensitive: Collection[Hashable],
    *,
    max_conditions: int,
    max_rules: int,
    min_share: float,
    seed: int,
) -> tuple[pd.DataFrame, pd.DataFrame, tuple[int, int]]:
    """Find the rules that hold up. Returns their figures, their members, and the halves' sizes."""
    everyone, usable = np.arange(len(features)), np.flatnonzero(harm.weights > 0)
    share = min(0.5, _MOST_SEARCHED / len(usable))
    leaders, cluster = distinct([harm.clusters[usable]], len(usable))
    searched = subsample(harm.strata[usable[leaders]], share, np.random.default_rng(seed))[cluster]
    first, second = usable[searched], usable[~searched]
    columns = [binned(name, values) for name, values in features.items()]
    least = max(min_share, FEWEST_ROWS / len(first)) * harm.weights[first].sum()
    proposals = _proposals(columns, harm, first, sensitive, max_conditions, least)
    rules = [rule for _, rule in zip(range(max_rules), proposals, strict=False)]

    members, left = {}, second
    for rule in rules:
        inside = rule.holds(left)
        if _p_value(harm, left, inside) < _LEVEL / len(rules):
            conditions = sorted(
                rule.conditions,
                key=lambda c: (c.column.name not in sensitive, columns.index(c.column)),
            )
            text = " and ".join(column.in_words(allowed) for column, allowed, _ in conditions)
            # A later rule must show harm of its own, and not an earlier one's.
            members[text], left = rule.holds(everyone), left[~inside]
    z = critical_value(1 - _LEVEL, max(len(members), 1))
    table = pd.DataFrame(
        [_figures(harm, second, inside, z) for inside in members.values()],
        pd.Index(list(members), name="rule"),
        COLUMNS,
    )
    return table, pd.DataFrame(members, features.index), (len(first), len(second))


def _proposals(
    columns: list[Binned],
    harm: Harm,
    rows: Ints,
    sensitive: Collection[Hashable],
    max_conditions: int,
    least: float,
) -> Iterator[Rule]:
    """Propose rules, each among the people whom the earlier ones leave out."""
    while len(rows) >= 2 * FEWEST_ROWS:
        search = RuleSearch(columns, rows, harm.values, harm.weights, harm.strata, least)
        if not (rule := search.best(max_conditions)).conditions:
            return
        # Differences between groups earn no score, so the group that bears the harm is named now.
        for column in (each for each in columns if each.name in sensitive and not rule.uses(each)):
            inside = rows[rule.holds(rows)]
            within = RuleSearch([column], inside, harm.values, harm.weights, 0 * harm.strata, least)
            rule = Rule((*rule.conditions, *within.best(1).conditions))
        yield rule
        rows = rows[~rule.holds(rows)]


def _p_value(harm: Harm, rows: Ints, inside: Bools) -> float:
    """Test for more harm inside a rule (Mantel and Haenszel), by the larger of two variances."""
    if inside.sum() < FEWEST_ROWS:
        return 1.0
    values, weights, strata = harm.values[rows], harm.weights[rows], harm.strata[rows]
    residual = values - stratum_means(values, weights, strata)
    contrast = weights * (inside - stratum_means(inside * 1.0, weights, strata))
    pooled = stratum_means(residual**2, weights, strata)
    by_cluster = np.bincount(harm.clusters[rows], contrast * residual)
    variance = max(contrast**2 @ pooled, by_cluster @ by_cluster)
    freedom = len(np.unique(harm.clusters[rows[inside]])) - 1
    if not variance or not freedom:
        return 1.0
    return float(stats.t.sf(by_cluster.sum() / np.sqrt(variance), freedom))


def _figures(harm: Harm, rows: Ints, inside: Bools, z: float) -> list[float]:
    """Measure a rule on some rows, in the order of `COLUMNS`."""
    own, others = rows[inside[rows]], rows[~inside[rows]]
    values, weights = harm.values[own], harm.weights[own] / harm.weights[own].sum()
    mean, size = float(np.average(values, weights=harm.weights[own])), 1 / (weights @ weights)
    variance = weights**2 @ (values - mean) ** 2
    clustered = ClusteredRows(weights, weights**2, harm.clusters[own])
    if harm.is_rate:
        # Where the harmed weigh more than the others, they are worth fewer rows still.
        size = min(size, mean * (1 - mean) / variance) if 0 < mean < 1 else size
        low, high = Proportion(mean, size, clustered.design(values)).interval(z)
    else:
        reach = clustered.margin(values, z)
        low, high = mean - reach, mean + reach
    share = harm.weights[inside].sum() / harm.weights.sum()
    elsewhere = float(np.average(harm.values[others], weights=harm.weights[others]))
    return [int((inside & (harm.weights > 0)).sum()), share, mean, low, high, elsewhere]
