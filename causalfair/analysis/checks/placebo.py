"""The noise floor: an audit between two random halves of one group."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from causalfair.counterfactuals.groups import MIN_TARGET_ROWS, Destinations, Groups
from causalfair.counterfactuals.options import Options, Settings
from causalfair.counterfactuals.question import DistinctRows, Question, ask
from causalfair.counterfactuals.result import evaluate
from causalfair.inputs.errors import InputError, listing
from causalfair.inputs.labels import spoken
from causalfair.inputs.notes import Note
from causalfair.inputs.settings import Favorable, read_seed
from causalfair.inputs.tables import check_frame
from causalfair.mechanisms.supplied import KnownEquation
from causalfair.report import plots
from causalfair.report.document import Document, Result, Section, people

_HALVES = np.array(["first half", "second half"])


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
        Their share of the group; NaN without a threshold or tolerance.
    """

    individuals: pd.DataFrame
    flagged: pd.DataFrame
    flag_rate: float
    mean_absolute_effect: float
    group: Hashable
    n_rows: int
    settings: Settings
    notes: tuple[Note, ...]

    def summary(self) -> pd.DataFrame:
        """Quantiles of the absolute effect that noise gives: a guide to a `tolerance`."""
        sizes = self.individuals["effect"].abs().quantile([0.5, 0.9, 0.95, 0.99, 1.0])
        return sizes.rename_axis("quantile").to_frame("absolute_effect")

    def plot(self, ax: Any = None) -> Any:
        """Draw the spread of the effects in each half, and return the Axes."""
        return plots.effect_boxes(dict(list(self.individuals.groupby("group")["effect"])), ax)

    def _document(self) -> Document:
        finding = (
            f"Between two random halves of group {spoken(self.group)}, noise alone moves scores "
            f"by {self.settings.effect_text(self.mean_absolute_effect)} on average"
        )
        if self.settings.can_flag:
            finding += (
                f" and flags {len(self.flagged):,} of {people(self.n_rows)} ({self.flag_rate:.1%})."
            )
        else:
            finding += ". Pass `threshold` or `tolerance` to count flags."
        sections = [
            Section("Size of the noise", [self.settings.shown(self.summary())]),
            Section("Notes", [list(self.notes)]),
        ]
        return Document("Placebo audit", finding, sections, self.plot, publishable=True)


def placebo(
    model: Any,
    data: pd.DataFrame,
    engine: Any,
    *,
    group: Hashable | None = None,
    threshold: float | None = None,
    tolerance: float | None = None,
    relative: bool = False,
    pos_label: Hashable | None = None,
    favorable: Favorable = "high",
    resolving: Iterable[Any] = (),
    n_draws: int = 256,
    random_state: int | None = 0,
) -> PlaceboResult:
    """Split one group at random, and audit the halves against each other.

    A copy of the engine is fitted with the halves as its groups. The model goes on seeing
    everyone's real group, so each flag is noise from the engine.

    Parameters
    ----------
    model, data, engine, threshold, tolerance, pos_label, favorable, resolving, n_draws
        As in `counterfactual_fairness`.
    relative : bool
        Effects and `tolerance` are shares of the person's own score.
    group : group label, optional
        The group to split; by default the largest. Noise is greater in smaller groups.
    random_state : int or None
        Seeds the split.

    Returns
    -------
    PlaceboResult
    """
    options = Options(
        threshold=threshold,
        tolerance=tolerance,
        relative=relative,
        pos_label=pos_label,
        favorable=favorable,
        resolving=resolving,
        n_draws=n_draws,
        evidence=False,
    )
    real = ask(model, check_frame(data), engine, options)
    real.engine._refuse_weights("Unlike `audit`, this analysis")
    if quantities := real.engine.graph.continuous:
        raise InputError(
            f"A placebo splits a group, and {listing(quantities)} is continuous. An audit's "
            "`evidence.noise_flagged` says how many people fitting error alone would flag."
        )
    sizes = np.bincount(real.groups.of_row, minlength=len(real.groups))
    chosen = int(sizes.argmax()) if group is None else real.groups.named(group)
    if sizes[chosen] < 2 * MIN_TARGET_ROWS:
        raise InputError(
            f"Group {real.groups.labels[chosen]!r} has {sizes[chosen]} rows; a placebo needs "
            f"{2 * MIN_TARGET_ROWS}. Choose a larger group, or pass more rows."
        )
    result = evaluate(_between_halves(real, chosen, read_seed(random_state)))
    rows = result.individuals
    return PlaceboResult(
        individuals=rows,
        flagged=result.flagged,
        flag_rate=len(result.flagged) / len(rows) if real.settings.can_flag else np.nan,
        mean_absolute_effect=float(rows["effect"].abs().mean()),
        group=real.groups.labels[chosen],
        n_rows=len(rows),
        settings=real.settings,
        notes=(
            Note(f"A {favorable} score is favourable.", "favorable"),
            Note(
                f"Each half has about {len(rows) // 2:,} rows. An audit that involves a smaller "
                "group has more noise than this.",
                "method",
            ),
            *result.notes,
        ),
    )


def _between_halves(real: Question, group: int, seed: int) -> Question:
    rows = np.flatnonzero(real.groups.of_row == group)
    half = np.random.default_rng(seed).permutation(len(rows)) % 2
    data, engine, notes = real.data.take(rows), clone(real.engine), []
    shown = {name: data[name].array[:1] for name in real.groups.columns}
    for name in real.groups.columns:
        data[name] = _HALVES[half]
    choices = getattr(engine, "mechanisms", None) or {}
    if any(isinstance(choice, KnownEquation) for choice in choices.values()):
        fitted = {n: "linear" if isinstance(c, KnownEquation) else c for n, c in choices.items()}
        engine.set_params(mechanisms=fitted)
        text = "Known equations speak of the real groups, so linear fits replaced them."
        notes.append(Note(text, "refitted"))
    engine.fit(data)
    everyone = np.arange(len(rows))
    groups = Groups.read(engine, data, real.groups.columns)
    return replace(
        real.take(rows),
        data=data,
        engine=engine,
        scorer=replace(real.scorer, constants=shown),
        groups=groups,
        destinations=Destinations.of_groups(groups),
        distinct=DistinctRows(everyone, everyone, real.distinct.rest[rows]),
        notes=tuple(notes),
    )
