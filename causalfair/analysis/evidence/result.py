"""Whether an audit shows more than its own fitting error."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from causalfair.analysis.core.settings import Settings
from causalfair.report.document import Document, Result, Section, cell, people


@dataclass(frozen=True, eq=False, repr=False)
class Evidence(Result):
    """A test of whether the group changes a model's decisions at all, given the confounders.

    Attributes
    ----------
    found : bool
        Whether `p_value` is below 0.05. False does not show that the model is fair.
    p_value : float
        How often fitting error alone makes changes as large. It allows for the number of groups,
        and for changes that cancel in the mean. NaN if no two groups could be compared.
    noise_flagged : float
        About how many people would be flagged if the group affected nothing. NaN without a
        threshold or a tolerance.
    harm_ruled_out : float
        An upper 95% bound on the people harmed, against any group that they could be sent to.
        Without a threshold, on any group's mean loss of score: a share, if effects are relative.
        With weights, it is the weighted share of those harmed times the number of rows.
    about : {"decisions", "scores"}
        Without a threshold, the test is about scores.
    n_replicates : int
        How many variants of the fit measured its error.
    """

    found: bool
    p_value: float
    noise_flagged: float
    harm_ruled_out: float
    about: Literal["decisions", "scores"]
    n_replicates: int

    def _document(self) -> Document:
        if np.isnan(self.p_value):
            return Document("Evidence", "No two groups are large enough to compare.", [])
        finding = (
            f"{'There is' if self.found else 'There is no'} evidence that the group changes the "
            f"{self.about} by more than fitting error does ({p_in_words(self.p_value)})."
        )
        if not self.found:
            finding += " That does not show that it changes none."
        return Document("Evidence", finding, [Section("Method", [self._method()])])

    def _method(self) -> list[str]:
        points = [
            f"Fitting error was measured on {self.n_replicates} variants of the fit. The test and "
            "the intervals allow for it, but not for a wrong graph or a wrong form of equation."
        ]
        if not np.isnan(self.noise_flagged):
            points.append(
                f"Fitting error alone would flag about {people(round(self.noise_flagged))}."
            )
        return points


class Assessment(NamedTuple):
    expected: pd.DataFrame
    evidence: Evidence | None


def p_in_words(p_value: float) -> str:
    if p_value < 0.001:
        return "p < 0.001"
    return f"p = {p_value:.3f}" if p_value < 0.1 else f"p = {p_value:.2f}"


def expected_in_words(assessment: Assessment, settings: Settings) -> list[Any]:
    """The parts of a document that show the expected counts, or else the mean effects."""
    (expected, evidence), counts = assessment, settings.threshold is not None
    names = (
        {"harmed": "harmed", "favored": "favoured"} if counts else {"mean_effect": "mean effect"}
    )
    table = expected[["n", "comparison_group"]].set_axis(["people", "compared with"], axis=1)
    shown = "{:,.0f}".format if counts else settings.effect_text
    if settings.weighted:
        table = table.rename(columns={"people": "rows"})
        table.insert(1, "share of weight", expected["weight"].map("{:.1%}".format))
        if counts:
            expected = expected.filter(regex="^(harmed|favored)").div(expected["n"], axis=0)
            shown = "{:.1%}".format
    for name, heading in names.items():
        table[heading] = [
            cell(value)
            if np.isnan(value)
            else shown(value) + f" ({shown(low)}\xa0to\xa0{shown(high)})" * (not np.isnan(low))
            for value, low, high in expected[[name, f"{name}_low", f"{name}_high"]]
            .to_numpy()
            .tolist()
        ]
    meaning = (
        "Harmed people would have had the favourable decision in the other group, and favoured "
        "people would have lost it. The "
        f"{'shares, which are weighted,' if settings.weighted else 'counts'} add up each person's "
        "chance of that, so they include people who cannot be named."
        if counts
        else "The effect is the score in the other group less the real one"
        f"{', as a share of the real one' * settings.relative}."
    )
    meaning += " The means are weighted." * (settings.weighted and not counts)
    if evidence is None:
        return [table, meaning]
    return [
        table,
        f"{meaning} In brackets: 95% intervals.",
        " ".join([evidence.finding, *evidence._method()]),
    ]
