"""The finding in words. Its first sentence must be true for someone who reads no other."""

from dataclasses import dataclass
from math import ceil
from typing import Any

import numpy as np
import pandas as pd

from causalfair.analysis.core.groups import MIN_GROUP_ROWS, MIN_TARGET_ROWS
from causalfair.analysis.core.question import Question
from causalfair.analysis.counterfactual.cautions import passed_over
from causalfair.analysis.evidence.result import Assessment, Evidence
from causalfair.analysis.evidence.significance import large_enough
from causalfair.inputs.labels import spoken
from causalfair.inputs.notes import of_kind
from causalfair.report.document import people

_NAMED_GROUPS = 3
_TO_FLAG = "Pass `threshold` or `tolerance` to flag anyone."


def headline(question: Question, totals: pd.DataFrame, assessment: Assessment | None) -> str:
    """`totals` holds the sums of the individuals' figures, with a row for each group present."""
    if not totals["moved"].any():
        return "Nobody can be judged: no other group is large enough. Pass `to`."
    counts = totals.sum()
    if assessment is None or assessment.evidence is None:
        return _unchecked(question, counts)
    groups, compared = question.groups, assessment.expected["comparison_group"]
    table = assessment.expected.reset_index(drop=True).assign(
        label=[groups.within(groups.labels[group]) for group in totals.index],
        other=[None if pd.isna(label) is True else groups.within(label) for label in compared],
        against=[None if pd.isna(label) is True else groups.called(label) for label in compared],
        small=~large_enough(question)[totals.index],
    )
    if question.settings.weighted:  # in the unit of `harm_ruled_out`, and spoken of as shares
        counted = table.filter(regex="^(n$|harmed|favored)").columns
        table[counted] = table[counted].mul(table["weight"] * counts["n"] / table["n"], axis=0)
    asked = table[table["comparison_group"].notna() & (table["label"] != table["other"])]
    if asked.empty:
        return f"Nobody can be judged: everyone is already {table['label'].iloc[0]}."
    if np.isnan(assessment.evidence.p_value):
        return f"Nobody can be judged: a comparison needs two groups of {MIN_GROUP_ROWS} rows."
    words = _Headline(question, asked, assessment.evidence)
    lead = words.scores() if question.settings.threshold is None else words.decisions()
    if counts["confirmed"] > 0 and not assessment.evidence.found:  # by the tolerance alone
        return " ".join([words.beyond_tolerance(counts), *lead])
    return " ".join([*lead, words.individuals(counts)])


@dataclass(frozen=True)
class _Headline:
    question: Question
    table: pd.DataFrame  # the expected figures of the groups that were sent to another
    evidence: Evidence

    def decisions(self) -> list[str]:
        total, ruled_out = int(self.table["n"].sum()), self._ruled_out()
        if not self.evidence.found:
            return [f"No evidence was found that {self._claim()}, and {ruled_out}."]
        opening = f"There is evidence that {self._claim()}"
        harmed, favoured = self._clear("harmed"), self._clear("favored")
        weighted = self.question.settings.weighted
        if harmed:
            first, *others = harmed
            sentences = [
                f"{opening}: {self._count(first, 'harmed')} are harmed, in that they would have "
                f"had the favourable decision {first.other}.",
                *(
                    f"So are{',' * weighted} {self._count(row, 'harmed')}, compared with "
                    f"{row.against}."
                    for row in others
                ),
            ]
        elif favoured:
            sentences = [
                f"{opening}: {self._count(favoured[0], 'favored')} are favoured, in that they "
                f"would have lost the favourable decision {favoured[0].other}.",
                f"{ruled_out[0].upper()}{ruled_out[1:]}.",
            ]
        else:
            return [f"{opening}, but not of who is harmed here; {ruled_out}."]
        gains, losses = (round(self.table[name].sum()) for name in ("harmed", "favored"))
        one_target = self.table["other"].nunique() == 1 or len(self.question.groups) == 2
        if weighted:
            up, down = self.table[["harmed", "favored"]].sum() / self.table["n"].sum()
            if one_target:
                sentences.append(
                    f"In all, by weight, decisions would change for {_share(up + down)}: "
                    f"{_share(up)} harmed and {_share(down)} favoured."
                )
            elif harmed:
                sentences.append(f"In all groups, by weight, {_share(up)} are harmed.")
        elif one_target:
            sentences.append(
                f"In all, about {gains + losses:,} of {total:,} decisions would change: {gains:,} "
                f"harmed and {losses:,} favoured."
            )
        elif harmed:  # to add those favoured against yet other groups would mean nothing
            sentences.append(f"In all groups, about {gains:,} of {total:,} people are harmed.")
        return sentences

    def scores(self) -> list[str]:
        favorable, text = self.question.settings.favorable, self.question.settings.effect_text
        if not self.evidence.found:
            bound = text(max(self.evidence.harm_ruled_out, 0.0))
            return [
                f"No evidence was found that {self._claim()}, and a mean harm of more than {bound} "
                f"to any group's scores is ruled out{self._where_tried()}."
            ]
        opening, table = f"There is evidence that {self._claim()}", self.table[~self.table["small"]]
        clear = table[table["mean_effect_low"] * table["mean_effect_high"] > 0]
        if clear.empty:
            return [
                f"{opening}: some would rise and some would fall, with no clear change in any "
                "group's mean."
            ]
        harm = clear["mean_effect"] * (1 if favorable == "high" else -1)
        row = clear.loc[harm.idxmax() if harm.max() > 0 else harm.idxmin()]
        low, high = sorted(abs(row[f"mean_effect_{end}"]) for end in ("low", "high"))
        weighted = self.question.settings.weighted
        who = "by weight, people" if weighted else f"the {people(row['n'])}"
        return [
            f"{opening}: {who} {row['label']} would score "
            f"{text(abs(row['mean_effect']))} {'higher' if row['mean_effect'] > 0 else 'lower'} on "
            f"average {row['other']} (95% interval {text(low)} to {text(high)}), and a "
            f"{favorable} score is favourable."
        ]

    def individuals(self, counts: pd.Series) -> str:
        settings, evidence = self.question.settings, self.evidence
        if not settings.can_flag:
            return _TO_FLAG
        flagged, confirmed, harmed = (
            int(counts[n]) for n in ("flagged", "confirmed", "confirmed_harmed")
        )
        changes = evidence.found and settings.threshold is not None
        if not flagged:
            thin = ", as each person's own decision is likelier to stay than to change"
            return f"No individual is flagged or confirmed{thin * changes}."
        listed = f"{people(flagged)} flagged as likely to have had {_ways(self.question)}"
        if settings.to is None and len(self.question.groups) > 2:
            groups = self.question.groups
            names = " or ".join(map(str, groups.quantities))
            listed += f" with some other {names}" if names else " in some other group"
        if confirmed:
            return (
                f"Of the {listed}, {confirmed:,} {'is' if confirmed == 1 else 'are'} confirmed, "
                f"{harmed:,} of them harmed."
            )
        noise = round(evidence.noise_flagged)
        by_noise = f"; fitting error alone would flag about {noise:,}" * bool(noise)
        return f"Of the {listed}, none is confirmed{by_noise}."

    def beyond_tolerance(self, counts: pd.Series) -> str:
        return (
            f"There is evidence that {self._claim('scores')}: those of "
            f"{people(int(counts['confirmed']))} are confirmed to differ by over "
            f"{self.question.settings.tolerance_text}, and {counts['confirmed_harmed']:,.0f} of "
            "them are harmed."
        )

    def _ruled_out(self) -> str:
        total, bound = int(self.table["n"].sum()), ceil(self.evidence.harm_ruled_out - 1e-9)
        settings, everyone = self.question.settings, self._everyone()
        share = self.evidence.harm_ruled_out / self.table["n"].sum()
        if share >= 1 if settings.weighted else bound >= total:
            return f"harm to {everyone} cannot be ruled out"
        many = (
            f"more than {bound:,} of {everyone} ({_share(bound / total)})"
            if bound
            else f"any of {everyone}"
        )
        if settings.weighted and bound:
            many = f"more than {ceil(1000 * share) / 1000:.1%} of {everyone}, by weight,"
        harm = "harm to" if settings.tolerance is None else "a lost decision for"
        against = f" against groups of {MIN_TARGET_ROWS} rows or more" * bool(
            passed_over(self.question)
        )
        return f"{harm} {many} is ruled out{against}{self._where_tried()}"

    def _where_tried(self) -> str:
        tried = self.question.groups.tried if self.question.settings.to is None else ""
        return f" against the values tried ({tried})" * bool(tried)

    def _claim(self, about: str | None = None) -> str:
        question, about = self.question, about or self.evidence.about
        whose = "this model's" if question.scorer.recorded is None else "the recorded"
        claim = f"{' or '.join(map(str, question.groups.columns))} changes {whose} {about}"
        if question.groups.quantities and question.settings.to is not None:
            claim = f"having {question.groups.called(question.settings.to)} changes {whose} {about}"
        if question.settings.resolving:
            claim += " beyond the accepted paths"
        if of_kind(question.notes, "proxy_outside_graph"):
            claim += " through the columns in the graph, which may not be all that it affects"
        return claim

    def _everyone(self) -> str:
        to = self.question.settings.to
        weighted = self.question.settings.weighted
        everyone = "the people" if weighted else f"the {people(int(self.table['n'].sum()))}"
        named = to is not None and not self.question.groups.quantities
        return everyone + (f" outside group {spoken(to)}" if named else "")

    def _count(self, row: Any, name: str) -> str:
        if not self.question.settings.weighted:
            return _count(row, name)
        value, low, high = (getattr(row, name + end) / row.n for end in ("", "_low", "_high"))
        interval = f" (95% interval {_share(low)} to {_share(high)})" * (high > low)
        return f"by weight, {_share(value)} of people {row.label}{interval}"

    def _clear(self, name: str) -> list[Any]:
        """The groups whose count is surely above zero. Those that lose on balance come first."""
        table = self.table[(self.table[f"{name}_low"] > 0) & ~self.table["small"]]
        on_balance = table[table[name] >= table[["harmed", "favored"]].max(axis=1)]
        table = table if on_balance.empty else on_balance
        return list(table.nlargest(_NAMED_GROUPS, name).itertuples())


def _count(row: Any, name: str) -> str:
    value, low, high = (getattr(row, name + end) for end in ("", "_low", "_high"))
    if high - low < 0.5:
        return f"{value:,.0f} of the {people(row.n)} {row.label} ({_share(value / row.n)})"
    return (
        f"about {value:,.0f} of the {people(row.n)} {row.label} ({_share(value / row.n)}; "
        f"95% interval {low:,.0f} to {high:,.0f} people)"
    )


def _share(share: float) -> str:
    if share == 0:
        return "0%"
    return f"{share:.0%}" if share >= 0.095 else f"{share:.1%}" if share >= 0.001 else "under 0.1%"


def _ways(question: Question) -> str:
    settings = question.settings
    ways = [] if settings.threshold is None else ["a different decision"]
    if settings.tolerance is not None:
        ways.append(f"a score that differs by over {settings.tolerance_text}")
    return " or ".join(ways)


def _unchecked(question: Question, counts: pd.Series) -> str:
    settings, sensitive = question.settings, " and ".join(map(str, question.groups.columns))
    had = (
        f"had their {sensitive} been {'different' if settings.to is None else spoken(settings.to)}"
    )
    opening = "Fitting error was not measured, so this may be noise:"
    asked = counts["weight_asked"] or 1
    if settings.threshold is None:
        size = settings.effect_text(counts["size"] / asked)
        lead = f"{opening} people's scores would differ by {size} on average {had}."
    elif settings.weighted:
        share = _share(counts["flips"] / asked)
        lead = f"{opening} by weight, {share} of people would have had a different decision {had}."
    else:
        lead = (
            f"{opening} about {counts['flips']:,.0f} of {people(int(counts['asked']))} would have "
            f"had a different decision {had}."
        )
    if not settings.can_flag:
        return f"{lead} {_TO_FLAG}"
    return (
        f"{lead} Flagged for {_ways(question)}: {people(int(counts['flagged']))}, of whom "
        f"{counts['harmed']:,.0f} would have been better off."
    )
