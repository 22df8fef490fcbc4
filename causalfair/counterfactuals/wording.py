"""A counterfactual result in words: the finding, the cautions beside it, and its tables."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import chain, compress
from math import ceil
from typing import Any

import numpy as np
import pandas as pd

from causalfair.counterfactuals.amounts import adjustment_in_words, gaps_parts, gaps_table, has_gaps
from causalfair.counterfactuals.effects import first_draws
from causalfair.counterfactuals.evidence import Assessment, Evidence
from causalfair.counterfactuals.explanation import favorable_score
from causalfair.counterfactuals.groups import MIN_GROUP_ROWS, MIN_TARGET_ROWS
from causalfair.counterfactuals.question import Question
from causalfair.graph import GraphCheck
from causalfair.graph.display import in_brief
from causalfair.inputs.errors import listing
from causalfair.inputs.labels import spoken
from causalfair.inputs.notes import Note, of_kind
from causalfair.metrics.group_wording import listed
from causalfair.report.numbers import amount, cell, people, percent, significant

MOST_WORDS = 60

_TO_FLAG = "Pass `threshold` or `tolerance` to flag anyone."
_OFTEN = 0.05
_MANY_ROWS = 50
_BESIDE_THE_FINDING = (
    "threshold",
    "classes_without_order",
    "pools",
    "proxy_outside_graph",
    "broken_relation",
    "memorised",
    "model_inputs",
    "assumed_graph",
    "unknown_group",
    "set_aside",
    "weights_differ",
    "poor_fit",
    "out_of_range",
    "stored",
)
MEMORISED = Note(
    "The model seems to know these rows by heart, as one that was trained on them can. Any change "
    "then moves a score back towards the average, so the counts and the list mislead. Audit rows "
    "that were held out.",
    "memorised",
    "warning",
)


def finding(question: Question, totals: pd.DataFrame, assessment: Assessment | None) -> str:
    """Write the finding. Its first sentence must be true for someone who reads no other.

    `totals` holds the sums of the individuals' figures, with a row for each group present.
    """
    if not totals["moved"].any():
        return "Nobody can be judged: no other group is large enough. Pass `to`."
    if assessment is None or assessment.evidence is None:
        return _unchecked(question, totals.sum())
    groups, compared = question.groups, assessment.expected["comparison_group"]
    table = assessment.expected.reset_index(drop=True).assign(
        label=[groups.labels[group] for group in totals.index],
        place=[groups.within(groups.labels[group]) for group in totals.index],
        refuted=[group in assessment.refuted for group in totals.index],
        other=[None if pd.isna(label) is True else groups.within(label) for label in compared],
    )
    if has_gaps(question):
        gaps = gaps_table(question, totals, assessment.expected).reset_index(drop=True)
        table = table.join(gaps.drop(columns=["n", "comparison_group"]))
    asked = table[table["other"].notna() & (table["place"] != table["other"])]
    if asked.empty:
        return f"Nobody can be judged: everyone is already {table['place'].iloc[0]}."
    if np.isnan(assessment.evidence.p_value):
        return (
            f"Nobody can be judged: a comparison needs two groups of {MIN_GROUP_ROWS} rows that "
            "overlap in the confounders."
        )
    return _Finding(question, asked, assessment.evidence, totals.sum()).text()


def claim(question: Question, changed: str) -> str:
    """Say that the group changes something, and along which paths that was asked."""
    cause = " or ".join(map(str, question.groups.columns))
    if question.groups.quantities and question.settings.to is not None:
        cause = f"having {question.groups.called(question.settings.to)}"
    text = f"{cause} changes {changed}"
    if accepted_paths(question):
        text += " beyond the accepted paths"
    if of_kind(question.notes, "proxy_outside_graph"):
        text += " through the columns in the graph"
    return text


def accepted_paths(question: Question) -> str:
    """Name the columns and edges that `resolving` accepts; nothing if there are none."""
    graphs, outcome = question.graphs, question.engine.graph.outcome

    def named(path: Any) -> str:
        if not isinstance(path, tuple):
            return spoken(path)
        if path[1] == outcome and question.scorer.recorded is None:
            return f"the model's use of {spoken(path[0])}"
        return " → ".join(map(spoken, path))

    paths = question.settings.resolving if graphs is None else graphs.accepted(question)
    return listed(list(map(named, paths))) if paths else ""


@dataclass(frozen=True)
class _Finding:
    """The sentences of a finding whose evidence was weighed."""

    question: Question
    table: pd.DataFrame  # the expected figures of the groups that were sent somewhere
    evidence: Evidence
    counts: pd.Series

    def text(self) -> str:
        """Join the sentences that must be said, and as many more as there is room for."""
        opening, more = f"There is evidence that {self._claim()}", list[str]()
        minor: list[Sequence[str]] = []  # they yield to the list; each has its forms, longest first
        if self.evidence.n_found:
            graphs = self.question.graphs
            lead, *more = graphs.sentences(self.question, self._claim())
            if not more and self.question.settings.decides:
                minor = [self._on_ranks(graphs.floor(self.question, self.table))]
        elif has_gaps(self.question):
            lead, *more = self._gaps()
        elif not self.evidence.found:
            lead = f"No evidence was found that {self._claim()}, and {self._ruled_out()}."
        elif self.evidence.about == "decisions":
            (who, *more), minor = self._decisions()
            lead = f"{opening}{who}."
        elif self.question.settings.decides:
            lead, more = (
                f"{opening}: {self._past_tolerance()}.",
                ["No change in decisions is shown."],
            )
        else:
            lead = f"{opening}: {self._scores()}."
        if self.question.graphs is not None and not self.evidence.n_found:
            lead = f"All graphs agree: {lead[0].lower()}{lead[1:]}"
        accepted = accepted_paths(self.question)
        minor.append([f"Accepted: {accepted}."] if accepted else [])
        order = [lead, *more, *chain.from_iterable(minor), self._label(), self._flagged()]
        kept = [lead, self._label()]
        for forms in [*([each] for each in [*more, self._flagged()]), *minor]:
            room = MOST_WORDS - len(" ".join(kept).split())
            kept.append(next((form for form in forms if len(form.split()) <= room), ""))
        return " ".join(sentence for sentence in order if sentence and sentence in kept)

    def _claim(self) -> str:
        question, about = self.question, self.evidence.about
        changed, recorded = f"this model's {about}", question.settings.recorded
        if recorded is not None:
            changed = f"the recorded {recorded}"
            if question.gives_labels:
                changed = f"the decisions recorded in {recorded!r}"
            elif about == "decisions":
                changed = f"the decisions on {recorded}"
        return claim(question, changed)

    def _decisions(self) -> tuple[list[str], list[Sequence[str]]]:
        """End the first sentence with who is harmed most; add further ones, and the minor ones."""
        if harmed := self._shown("harmed"):
            first, *others = harmed
            count = self._between(first) if first.refuted else self._count(first, "harmed")
            ending = (
                f": {count} are harmed, as they would have had {self.question.rule.gain} "
                f"{first.other}"
            )
            sentences = [ending, *self._class_order()]
            if first.refuted:
                sentences.append(
                    "The fitted equations contradict those bounds, so no estimate is given."
                )
            return sentences, [self._floor(first), self._others(others)]
        bound = self._ruled_out()
        if favoured := self._shown("favored"):
            ending = (
                f": {self._count(favoured[0], 'favored')} are favoured, compared with "
                f"{self.question.groups.called(favoured[0].comparison_group)}"
            )
            return [ending, f"{bound[0].upper()}{bound[1:]}."], []
        return [f", but not of who is harmed here; {bound}"], []

    def _class_order(self) -> list[str]:
        """Say what is assumed of several classes that were given no order."""
        if not of_kind(self.question.notes, "classes_without_order"):
            return []
        end = "best" if self.question.rule.sign > 0 else "worst"
        return [f"That takes {self.question.settings.pos_label!r} for the {end} class."]

    def _gaps(self) -> list[str]:
        """Give a recorded amount's verdict and gaps, and then further sentences.

        They are of the group whose gap costs most, among those with a clear one if any.
        """
        question, table = self.question, self.table
        large = table["n"] >= min(MIN_GROUP_ROWS, table["n"].max())
        clear = large & (table["cost_low"] > 0)
        row = next(table.iloc[np.lexsort([table["cost"], large, clear])[-1:]].itertuples())
        verdict = f"There is evidence that {self._claim()}."
        if not self.evidence.found:
            verdict = f"No evidence was found that {self._claim()}, which does not rule it out."
        sign = 1 if row.adjusted_gap >= 0 else -1

        def size(gap: float, share: float) -> str:
            part = "" if np.isnan(share) else f" ({percent(abs(share))})"
            return f"{amount(abs(gap))}{part} {'lower' if gap >= 0 else 'higher'}"

        def between(name: str, write: Any) -> str:
            ends = sorted(sign * getattr(row, f"adjusted_{name}_{end}") for end in ("low", "high"))
            return " to ".join(map(write, ends))

        interval = f"95% interval {between('gap', amount)}"
        if not np.isnan(row.adjusted_share):
            interval += f", or {between('share', percent)}"
        adjusted, how = size(row.adjusted_gap, row.adjusted_share), adjustment_in_words(question)
        gaps = f"{adjusted} {row.place} than {row.other} {how}".strip()
        if not np.isnan(row.raw_gap):
            gaps = f"{size(row.raw_gap, row.raw_share)} {row.place} than {row.other}"
            same = np.isclose(row.raw_gap, row.adjusted_gap)
            gaps += (
                ", with nothing adjusted"
                if same and not how
                else f", and {adjusted} {how or 'by the equations'}"
            )
        opening = "The mean" if question.graphs is None else "Under one possible graph, the mean"
        sentences = [f"{verdict} {opening} is {gaps} ({interval})."]
        if row.cost > 0:
            sentences.append(f"Closing that gap would cost {amount(row.cost)}.")
        if clear.any() and not self.evidence.found:
            sentences.append("With several tests made, it may be chance.")
        elif clear.sum() > 1:
            sentences.append(f"Gaps are clear for {clear.sum()} groups.")
        return sentences

    def _amount(self, row: Any, count: float) -> str:
        return share_text(count / row.n) if self.question.settings.weighted else f"{count:,.0f}"

    def _between(self, row: Any) -> str:
        ends = " to ".join(self._amount(row, end) for end in (row.at_least, row.at_most))
        if self.question.settings.weighted:
            return f"by weight, {ends} of people {row.place}"
        return f"{ends} of the {people(row.n)} {row.place}"

    def _floor(self, row: Any) -> list[str]:
        """Say what the estimate assumes, and how many are harmed without that."""
        floor = getattr(row, "at_least", np.nan)  # results of 0.1 have none
        if row.refuted or row.harmed_high - row.harmed_low < 0.5 or self.evidence.label_decides:
            return []
        return self._on_ranks(self._amount(row, floor) if floor >= 0.5 else "")

    def _on_ranks(self, least: str) -> list[str]:
        """Word that assumption and the `least` harm without it, if any: in full, and in brief."""
        rank = "standing" if self.question.rule.shortlist else "rank"  # not that on the list
        if not least:
            return [f"That assumes that people keep their {rank}.", f"That assumes kept {rank}s."]
        return [
            f"That assumes people keep their {rank}; if not, still at least {least}.",
            f"However {rank}s change, at least {least} are harmed.",
        ]

    def _past_tolerance(self) -> str:
        flagged, harmed = self.counts[["flagged", "harmed"]].fillna(0).astype(int)
        tolerance = self.question.settings.tolerance_text
        return (
            f"those of {people(flagged)} would differ by over {tolerance}, and {harmed:,} of them "
            "are harmed"
        )

    def _shown(self, name: str) -> list[Any]:
        """List the groups whose count is surely above zero: if any, those where it prevails."""
        table = self.table[self.table[f"{name}_low"] > 0]
        on_balance = table[table[name] >= table[["harmed", "favored"]].max(axis=1)]
        table = table if on_balance.empty else on_balance
        size = table[name] / table["n"] * table.get("weight", table["n"])
        return list(table.loc[size.sort_values(ascending=False, kind="stable").index].itertuples())

    def _others(self, rows: list[Any]) -> list[str]:
        if not rows:
            return []
        where = rows[0].place if len(rows) == 1 else f"in {len(rows)} other groups"
        if self.question.settings.weighted:
            return [f"Some {where} are harmed too."]
        return [f"About {sum(row.harmed for row in rows):,.0f} {where} are harmed too."]

    def _count(self, row: Any, name: str) -> str:
        value, low, high = (getattr(row, name + end) for end in ("", "_low", "_high"))
        share = share_text(value / row.n)
        if self.question.settings.weighted:
            ends = f" (95% interval {share_text(low / row.n)} to {share_text(high / row.n)})"
            return f"by weight, {share} of people {row.place}{ends if high > low else ''}"
        if high - low < 0.5:
            return f"{value:,.0f} of the {people(row.n)} {row.place} ({share})"
        return (
            f"about {value:,.0f} of the {people(row.n)} {row.place} ({share}; 95% interval "
            f"{low:,.0f} to {high:,.0f} people)"
        )

    def _scores(self) -> str:
        """Say whose mean score would change most, harm first."""
        settings, table = self.question.settings, self.table
        large = table["n"] >= min(MIN_GROUP_ROWS, table["n"].max())
        clear = table[large & (table["mean_effect_low"] * table["mean_effect_high"] > 0)]
        if clear.empty:
            return "single people's would change, with no clear change in any group's mean"
        harm, text = clear["mean_effect"] * self.question.rule.sign, settings.effect_text
        row = clear.loc[harm.idxmax() if harm.max() > 0 else harm.idxmin()]
        low, high = sorted(abs(row[f"mean_effect_{end}"]) for end in ("low", "high"))
        who = "by weight, people" if settings.weighted else f"the {people(row['n'])}"
        would = "would score" if settings.recorded is None else f"would have a {settings.measure}"
        return (
            f"{who} {row['place']} {would} {text(abs(row['mean_effect']))} "
            f"{'higher' if row['mean_effect'] > 0 else 'lower'} on average {row['other']} (95% "
            f"interval {text(low)} to {text(high)}), and a {settings.favorable} "
            f"{settings.measure} is favourable"
        )

    def _label(self) -> str:
        """Say what the label does by itself, if anything."""
        if not (count := self.evidence.label_decides):
            return ""
        does = "decides for" if self.question.settings.decides else "changes the score of"
        sentence = f"The model reads the label, which alone {does} {people(count)}"
        offsets = ", offsetting other inputs" if self.evidence.label_offsets else ""
        return f"{sentence}{offsets}."

    def _flagged(self) -> str:
        settings = self.question.settings
        flagged, harmed = self.counts[["flagged", "harmed"]].fillna(0).astype(int)
        if not settings.can_flag:
            return "" if has_gaps(self.question) else _TO_FLAG
        if not self.evidence.found:
            under = " under all of them" if self.evidence.n_found else ""
            return "" if flagged else f"Nobody is flagged{under}."
        if not flagged:
            return "No single person can be named."
        if not (settings.decides or settings.of_amounts):
            return f"For {people(flagged)}, the score differs by over {settings.tolerance_text}."
        if settings.decides and self.evidence.about == "scores":
            return ""
        favored = flagged - harmed
        if self.evidence.n_graphs > 1:
            return f"Under every graph, {harmed:,} are listed as harmed, {favored:,} as favoured."
        if len(self.table) > 2:  # after one group's count, a longer list must not read as its own
            return f"In all, {harmed:,} are listed as harmed, {favored:,} as favoured."
        return f"The list names {harmed:,} as harmed and {favored:,} as favoured."

    def _ruled_out(self) -> str:
        """Give the upper bound on harm, with what it assumes and which groups it covers."""
        settings, bound = self.question.settings, self.evidence.harm_ruled_out
        ending = f"is ruled out {self._scope()}, if the graph and its equations are right"
        if not settings.decides:
            size = settings.effect_text(max(bound, 0.0))
            return f"a mean harm of more than {size} to any group's {settings.measures} {ending}"
        total = int(self.table["n"].sum())
        everyone = "the people" if settings.weighted else f"the {people(total)}"
        if settings.weighted:
            total = self.table["weight"].sum() * self.counts["n"]
        if settings.to is not None and not self.question.groups.quantities:
            everyone += f" outside group {spoken(settings.to)}"
        if bound > total - (0 if settings.weighted else 1):
            return f"harm to {everyone} cannot be ruled out"
        count = ceil(bound - 1e-9)
        many = f"more than {count:,} of {everyone} ({share_text(count / total)})"
        if not count:
            many = f"any of {everyone}"
        elif settings.weighted:
            many = f"more than {ceil(1000 * bound / total) / 1000:.1%} of {everyone}, by weight,"
        harm = "harm to" if settings.tolerance is None else "a lost decision for"
        return f"{harm} {many} {ending}"

    def _scope(self) -> str:
        """Name the comparisons that a bound covers."""
        question, to = self.question, self.question.settings.to
        if to is not None:
            return f"against {question.groups.called(to)}"
        if question.groups.bands:
            ranges = (
                f"{name} {min(values):g} to {max(values):g}"  # type: ignore[type-var]
                for name in question.groups.bands
                for values in [question.destinations.values(name)]
            )
            return f"against the values tried ({' and '.join(ranges)})"
        if _passed_over(question) or not question.adequate.any(axis=0).all():
            return f"against groups of {MIN_TARGET_ROWS} rows or more"
        return "between the two groups" if len(question.groups) == 2 else "against every group"


def share_text(share: float) -> str:
    """Write a share in percent, with a decimal only where it is small."""
    if share == 0:
        return "0%"
    return f"{share:.0%}" if share >= 0.095 else f"{share:.1%}" if share >= 0.001 else "under 0.1%"


def _unchecked(question: Question, counts: pd.Series) -> str:
    """Write the finding of an audit that weighed no evidence."""
    settings, sensitive = question.settings, " and ".join(map(str, question.groups.columns))
    other = "different" if settings.to is None else spoken(settings.to)
    had, asked = f"had their {sensitive} been {other}", counts["weight_asked"] or 1
    opening = "Fitting error was not measured, so this may be noise:"
    if question.graphs is not None:
        lead = f"{opening} {question.graphs.extent(question)}."
    elif not settings.decides:
        size = settings.effect_text(counts["size"] / asked)
        lead = f"{opening} people's {settings.measures} would differ by {size} on average {had}."
    elif settings.weighted:
        share = share_text(counts["flips"] / asked)
        lead = f"{opening} by weight, {share} of people would have had a different decision {had}."
    else:
        lead = (
            f"{opening} about {counts['flips']:,.0f} of {people(int(counts['asked']))} would have "
            f"had a different decision {had}."
        )
    if not settings.can_flag:
        return f"{lead} {_TO_FLAG}"
    ways = ["a different decision"] if settings.decides else []
    if settings.tolerance is not None:
        ways.append(f"a {settings.measure} that differs by over {settings.tolerance_text}")
    return (
        f"{lead} Flagged for {' or '.join(ways)}: {people(int(counts['flagged']))}, of whom "
        f"{counts['harmed']:,.0f} would have been better off."
    )


def cautions(question: Question, totals: pd.DataFrame, check: GraphCheck | None) -> list[Note]:
    """List what could overturn the finding."""
    notes = of_kind(question.notes, *_BESIDE_THE_FINDING)
    if not of_kind(notes, "proxy_outside_graph"):
        notes += of_kind(question.notes, "input_outside_graph")
    settings, sums = question.settings, totals.sum()
    one_sided = sums["n"] in (sums["favorable"], sums["lowest"]) and not sums["flips"]
    if settings.decides and one_sided and sums["n"] >= _MANY_ROWS:
        rule = "By the model's own rule" if settings.recorded is None else "In the records"
        if settings.top_k is not None:
            rule = "With so many places, or ties"
        elif settings.threshold is not None:
            rule = f"At a threshold of {listing(question.rule.cuts)}"
        text = f"{rule}, everyone gets the same decision in every group."
        notes.append(Note(text, "threshold", "warning"))
    if check is not None and check.rejected:
        failed, tried = check.tests["violated"].sum(), check.tests["p_value"].count()
        text = (
            "The data contradict the causal graph that this rests on "
            f"({failed:,} of {tried:,} {'test' if tried == 1 else 'tests'} failed)."
        )
        if settings.weighted:
            text += " That check ignores the weights, so the way of sampling may be the cause."
        notes.append(Note(text, "graph_rejected", "warning"))
    share = sums["extrapolated"] / max(sums["asked"], 1)
    if share > _OFTEN:
        text = f"For {share:.0%} of people the counterfactual is extrapolated beyond the data."
        notes.append(Note(text, "extrapolation", "warning"))
    if unjudged := int(sums["n"] - sums["moved"]):
        text = f"{people(unjudged)} could not be judged, as no other group is large enough."
        notes.append(Note(text, "no_target", "warning"))
    return notes + _small_groups(question, totals)


def _passed_over(question: Question) -> list[Hashable]:
    """List the groups that could be tested, but are too small for others to be compared with."""
    if question.settings.to is not None or question.groups.bands:
        return []
    unused = ~question.adequate.any(axis=0) & (question.groups.training_sizes >= MIN_GROUP_ROWS)
    unused[question.candidates()] = False
    return list(compress(question.groups.labels, unused))


def _small_groups(question: Question, totals: pd.DataFrame) -> list[Note]:
    groups, destinations, texts = question.groups, question.destinations, []
    rows = "rows" if question.engine.weights_ is None else "effective rows"
    used = question.adequate[totals.index].any(axis=0)
    if question.comparison is not None:
        used = np.isin(np.arange(len(destinations)), question.comparison[totals.index])
    if (small := used & (destinations.training_sizes < MIN_TARGET_ROWS)).any():
        texts.append(
            f"The comparison with group {listing(compress(destinations.labels, small), 3)} rests "
            f"on only {destinations.training_sizes[small].min()} {rows}."
        )
    if others := _passed_over(question):
        texts.append(
            f"Groups of under {MIN_TARGET_ROWS} {rows} are too small to compare others with: "
            f"{listing(others, 3)}. Such a comparison could show more harm."
        )
    tiny = [groups.labels[g] for g in totals.index if groups.training_sizes[g] < MIN_GROUP_ROWS]
    if tiny := [label for label in tiny if label not in compress(destinations.labels, small)]:
        texts.append(
            f"Groups of under {MIN_GROUP_ROWS} {rows} are too small to judge, except by what the "
            f"label alone does: {listing(tiny, 3)}."
        )
    return [Note(text, "small_groups", "warning") for text in texts]


def counted_notes(totals: pd.DataFrame) -> list[Note]:
    """Count the people who have no comparison, and those whose counterfactual is extrapolated."""
    sums, notes = totals[["n", "moved", "extrapolated"]].sum(), []
    if without_target := int(sums["n"] - sums["moved"]):
        text = (
            f"{without_target:,} rows have no other group large enough to be a default "
            "target, so their effects and flags are missing. Pass `to`."
        )
        notes.append(Note(text, "no_target", "caution"))
    if extrapolated := int(sums["extrapolated"]):
        text = (
            f"For {people(extrapolated)}, the counterfactual resembles nobody in the other group "
            "(`extrapolated`), so the verdict is less sure. A fitted column never leaves its "
            "training range, which can hide an effect."
        )
        notes.append(Note(text, "extrapolation", "caution"))
    return notes


def expected_in_words(
    question: Question, totals: pd.DataFrame, assessment: Assessment
) -> list[Any]:
    """Show the expected counts, or else the mean effects, and then the evidence."""
    settings, evidence = question.settings, assessment.evidence
    if has_gaps(question):
        table, meaning = gaps_parts(question, gaps_table(question, totals, assessment.expected))
    else:
        table, meaning = _expected_parts(question, assessment.expected)
        if evidence is not None:
            meaning += " In brackets: 95% intervals."
    if evidence is None:
        return [table, meaning]
    found = evidence._document(f"the {settings.measures}").finding
    return [
        table,
        f"{meaning} An interval that includes zero is no evidence.",
        " ".join([str(found), *evidence._method()]),
    ]


def _expected_parts(question: Question, expected: pd.DataFrame) -> tuple[pd.DataFrame, str]:
    """Lay out the expected figures as text, and say what they mean."""
    settings, counts = question.settings, question.settings.decides
    names = (
        {"harmed": "harmed", "favored": "favoured"} if counts else {"mean_effect": "mean effect"}
    )
    table = expected[["n", "comparison_group"]].set_axis(["people", "compared with"], axis=1)
    shown = "{:,.0f}".format if counts else settings.effect_text
    if settings.weighted:
        table = table.rename(columns={"people": "rows"})
        table.insert(1, "share of weight", expected["weight"].map("{:.1%}".format))
        if counts:
            expected = expected.filter(regex="^(harmed|favored|at_)").div(expected["n"], axis=0)
            shown = "{:.1%}".format

    def with_interval(value: float, low: float, high: float) -> str:
        if np.isnan(value):
            return cell(value)
        return (
            shown(value)
            if np.isnan(low)
            else f"{shown(value)} ({shown(low)}\xa0to\xa0{shown(high)})"
        )

    for name, heading in names.items():
        rows = expected[[name, f"{name}_low", f"{name}_high"]].to_numpy().tolist()
        table[heading] = [with_interval(*row) for row in rows]
    bounded = counts and "at_least" in expected and expected["at_least"].notna().any()
    if bounded:
        table["bounds on harmed"] = [
            cell(least) if np.isnan(least) else f"{shown(least)}\xa0to\xa0{shown(most)}"
            for least, most in expected[["at_least", "at_most"]].to_numpy().tolist()
        ]
    if counts:
        meaning = (
            f"Harmed people would have had {question.rule.gain} in the other group, and favoured "
            f"people {'a worse one' if question.rule.grades else 'would have lost it'}. The "
            f"{'shares, which are weighted,' if settings.weighted else 'counts'} add up each "
            "person's chance of that, so they include people who cannot be named."
        )
    else:
        meaning = f"The effect is the {settings.measure} in the other group less the real one"
        meaning += ", as a share of the real one." if settings.relative else "."
        if settings.weighted:
            meaning += " The means are weighted."
    if bounded:
        rank = "standing among people like them" if question.rule.shortlist else "rank"
        meaning += f" They assume that people keep their {rank}; the bounds do not."
    return table, meaning


def favorable_in_words(question: Question) -> str:
    """Say what the favourable decision is, or which grades there are; nothing without decisions."""
    settings, rule, scorer = question.settings, question.rule, question.scorer
    if rule.shortlist:
        top_k, end = settings.top_k or 0, "highest" if rule.sign > 0 else "lowest"
        size = f"{top_k:,}" if top_k >= 1 else f"{significant(100 * top_k)}%"
        pools = f" in each {' and '.join(map(str, rule.within))}" if rule.within else ""
        return (
            f"a place among the {size} with the {end} {settings.measure}{pools}, or a tie for one"
        )
    if rule.grades:
        text = f"a better grade, where from worst to best they are {listing(rule.grades, 30)}"
        if question.gives_labels or settings.threshold is None:
            return text
        return f"{text}; the {settings.measure} is cut at {', '.join(map(significant, rule.cuts))}"
    if scorer.recorded is not None and question.gives_labels:
        label = 1 if scorer.positive is None else scorer.positive
        return f"{scorer.recorded} is {'' if rule.sign > 0 else 'not '}{label!r}"
    if settings.own_decisions:
        predicts = "predicts" if rule.sign > 0 else "does not predict"
        return f"the model {predicts} {settings.pos_label!r}"
    if not rule.cuts:
        return ""
    return favorable_score(settings.favorable, rule.cuts[0], settings.measure)


def assumptions(question: Question) -> list[str]:
    """List what the counterfactuals rest on, and how they were made."""
    settings, engine = question.settings, question.engine
    positive = "" if settings.pos_label is None else f", for class {settings.pos_label!r}"
    source = f"The score comes from {question.scorer.name}{positive}."
    if settings.recorded is not None:
        source = f"The audit is of {question.scorer.name}."
    if settings.recorded is None or not question.gives_labels:
        source += f" A {settings.favorable} {settings.measure} is favourable."
    if favorable := favorable_in_words(question):
        source += f" The favourable decision: {favorable}."
    points = [
        source,
        "This graph is assumed to be right, and to leave out no common cause: "
        f"{in_brief(engine.graph if question.graphs is None else question.graphs.graph)}",
        *engine.assumptions(),
    ]
    if settings.relative:
        points.append(f"Effects and the tolerance are shares of a person's {settings.measure}.")
    if settings.resolving:
        points.append(f"Accepted as fair, and so held: {listing(settings.resolving, 30)}.")
    few, most = first_draws(question), settings.n_draws
    staged = f" ({few} where the verdict was clear)" if few < most else ""
    points.append(
        f"{type(engine).__name__} was fitted on {engine.n_training_rows:,} rows, and gave up "
        f"to {most} draws per person{staged}."
    )
    if settings.n_boot:
        points.append(
            "Each person's 95% interval comes from variants of the fit. It covers the engine's "
            "sampling error, and no error in the graph or in these assumptions."
        )
    return points
