"""The noise floor: an audit between two random halves of one group."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from causalfair._utils.arrays import Floats, Ints
from causalfair.counterfactuals.fingerprint import Fingerprint, fingerprint
from causalfair.counterfactuals.groups import MIN_TARGET_ROWS, Destinations, Groups
from causalfair.counterfactuals.options import Settings
from causalfair.counterfactuals.question import DistinctRows, Question, table_to_fit
from causalfair.counterfactuals.result import evaluate
from causalfair.followups.shared import some_rows
from causalfair.inputs.errors import InputError, listing
from causalfair.inputs.labels import spoken
from causalfair.inputs.notes import Note
from causalfair.inputs.settings import read_seed
from causalfair.mechanisms.supplied import KnownEquation
from causalfair.report import plots
from causalfair.report.document import Document, Result, Section, people

_HALVES = np.array(["first half", "second half"])
_FEWEST_CLUSTERS = 10
_QUANTILES = [0.5, 0.9, 0.95, 0.99, 1.0]


@dataclass(frozen=True, eq=False, repr=False)
class PlaceboResult(Result):
    """The result of `placebo`. Every true effect is zero, so all that it shows is noise.

    Attributes
    ----------
    individuals : DataFrame
        As in `CounterfactualResult`, for the group's rows; ``group`` is the half.
    flagged : DataFrame
        The rows that noise alone flags, worst first.
    flag_rate : float
        Their share of the group, by weight; NaN without a threshold or tolerance.
    """

    individuals: pd.DataFrame
    flagged: pd.DataFrame
    flag_rate: float
    mean_absolute_effect: float
    group: Hashable
    n_rows: int
    settings: Settings
    notes: tuple[Note, ...]
    _weights: Floats | None = None
    _fingerprint: Fingerprint | None = None

    def summary(self) -> pd.DataFrame:
        """Give quantiles of the absolute effect that noise makes: a guide to a `tolerance`."""
        sizes = self.individuals["effect"].abs()
        method: Any = "linear" if self._weights is None else "inverted_cdf"
        found = np.quantile(sizes, _QUANTILES, weights=self._weights, method=method)
        return pd.DataFrame({"absolute_effect": found}, pd.Index(_QUANTILES, name="quantile"))

    def plot(self, ax: Any = None) -> Any:
        """Draw the spread of the effects in each half, and return the Axes."""
        return plots.effect_boxes(dict(list(self.individuals.groupby("group")["effect"])), ax)

    def _document(self) -> Document:
        finding = (
            f"Between two random halves of group {spoken(self.group)}, noise alone moves "
            f"{self.settings.measures} by "
            f"{self.settings.effect_text(self.mean_absolute_effect)} on average"
        )
        if self.settings.can_flag:
            share = f"{self.flag_rate:.1%}{' by weight' if self.settings.weighted else ''}"
            finding += f" and flags {len(self.flagged):,} of {people(self.n_rows)} ({share})."
        else:
            finding += ". Pass `threshold` or `tolerance` to count flags."
        sections = [
            Section("Size of the noise", [self.settings.shown(self.summary())]),
            Section("Notes", [list(self.notes)]),
        ]
        return Document("Placebo audit", finding, sections, self.plot, publishable=True)


def placebo_of(question: Question, group: Any, random_state: int | None) -> PlaceboResult:
    """Audit two random halves of a group against each other; see `AuditReport.placebo`."""
    groups = question.groups
    if groups.bands:
        raise InputError(
            f"A placebo splits a group, and {listing(groups.bands)} is continuous. An audit's "
            "`evidence.noise_flagged` says how many people fitting error alone would flag."
        )
    counted = question.weights > 0
    sizes = np.bincount(groups.of_row[counted], minlength=len(groups))
    chosen = int(sizes.argmax()) if group is None else groups.named(group)
    if sizes[chosen] < 2 * MIN_TARGET_ROWS:
        raise InputError(
            f"Group {groups.labels[chosen]!r} has {sizes[chosen]} rows; a placebo needs "
            f"{2 * MIN_TARGET_ROWS}. Choose a larger group, or pass more rows."
        )
    members = np.flatnonzero(counted & (groups.of_row == chosen))
    half = _halves(question, members, read_seed(random_state))
    settings = replace(question.settings, to=None, evidence=False, n_boot=0)
    real = replace(some_rows(question, members), settings=settings, comparison=None, draws=None)
    result = evaluate(_between_halves(real, half))
    totals = result._totals.sum()
    text = (
        f"Each half has about {len(members) // 2:,} rows. An audit that involves a smaller group "
        "has more noise than this."
    )
    return PlaceboResult(
        individuals=result.individuals,
        flagged=result.flagged,
        flag_rate=float(totals["weight_flagged"] / totals["weight_n"])
        if settings.can_flag
        else np.nan,
        mean_absolute_effect=float(totals["size"] / totals["weight_n"]),
        group=groups.labels[chosen],
        n_rows=len(members),
        settings=settings,
        notes=(
            Note(f"A {settings.favorable} {settings.measure} is favourable.", "favorable"),
            Note(text, "method"),
            *question.reading_notes,
            *result.notes,
        ),
        _weights=real.weights if settings.weighted else None,
        _fingerprint=fingerprint(question, without=["to"]),
    )


def _halves(question: Question, members: Ints, seed: int) -> Ints:
    """Put a group's rows in halves as people fall in groups: in whole clusters, if most do."""
    codes = question.cluster_codes
    mixed = pd.Series(question.groups.of_row).groupby(codes).transform("nunique").to_numpy() > 1
    unit = pd.factorize(members if mixed[members].mean() > 0.5 else codes[members])[0]
    if (count := unit.max() + 1) < _FEWEST_CLUSTERS:
        raise InputError(f"This group has {count} clusters; a placebo needs {_FEWEST_CLUSTERS}.")
    return np.asarray(np.random.default_rng(seed).permutation(count)[unit] % 2)


def _between_halves(real: Question, half: Ints) -> Question:
    """Fit a copy of the engine with the halves as its groups. The model still sees the real one."""
    data, engine, notes = real.data.copy(), clone(real.engine), []
    shown = {name: data[name].array[:1] for name in real.groups.columns}
    for name in real.groups.columns:
        data[name] = _HALVES[half]
    choices = getattr(engine, "mechanisms", None) or {}
    if any(isinstance(choice, KnownEquation) for choice in choices.values()):
        fitted = {n: "linear" if isinstance(c, KnownEquation) else c for n, c in choices.items()}
        engine.set_params(mechanisms=fitted)
        text = "Known equations speak of the real groups, so linear fits replaced them."
        notes.append(Note(text, "refitted"))
    weights = real.weights if real.settings.weighted else None
    rows = table_to_fit([real.scorer.recorded], data, real.scorer.grades)
    engine.fit(rows, weights, cluster=real.clusters or False)
    everyone = np.arange(len(data))
    groups = Groups.read(engine, data, real.groups.columns)
    return replace(
        real,
        data=data,
        engine=engine,
        scorer=replace(real.scorer, constants=shown),
        groups=groups,
        destinations=Destinations.of_groups(groups),
        distinct=DistinctRows(everyone, everyone, real.distinct.rest),
        notes=tuple(notes),
    )
