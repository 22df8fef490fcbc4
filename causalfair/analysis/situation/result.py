"""What `situation_test` returns."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import pandas as pd

from causalfair.analysis.situation.neighbors import Search
from causalfair.inputs.errors import InputError, listing
from causalfair.inputs.labels import flat_index
from causalfair.inputs.notes import Note, of_kind
from causalfair.inputs.settings import Favorable
from causalfair.metrics.neighbors import beside
from causalfair.report import plots
from causalfair.report.document import Document, Personal, Result, Section, people

_SHOWN = ["group", "own_rate", "other_rate", "difference_low", "difference_high", "harmed"]


@dataclass(frozen=True, eq=False, repr=False)
class SituationResult(Result):
    """The result of `situation_test`.

    Attributes
    ----------
    individuals : DataFrame
        On the data's index: ``group``, ``score``, ``favored`` (the person's own decision) and
        ``other_group``; the shares of favourable decisions among the neighbours, ``own_rate`` and
        ``other_rate``; their ``difference`` (other less own), ``difference_low`` and
        ``difference_high``; the mean ``own_distance`` and ``other_distance``; ``flagged`` and
        ``harmed``. Figures are missing for those who were not tested. The limits allow for the
        neighbours' features; they and the verdicts are missing where the other group has too few
        people like the person.
    counterfactual : bool
        Whether the other group's neighbours surround the counterfactual.
    """

    individuals: pd.DataFrame
    counterfactual: bool
    features: tuple[Hashable, ...]
    metric: str
    n_neighbors: int
    threshold: float
    tolerance: float
    favorable: Favorable
    resolving: tuple[Hashable, ...]
    confidence: float
    n_rows: int
    notes: tuple[Note, ...]
    _search: Search

    @property
    def flagged(self) -> pd.DataFrame:
        """The flagged rows: the harmed first, then by how far the interval is from zero."""
        rows = self.individuals[self.individuals["flagged"]]
        margin = rows["difference_low"].clip(lower=0) - rows["difference_high"].clip(upper=0)
        keys = pd.DataFrame({"harmed": rows["harmed"], "margin": margin}).reset_index(drop=True)
        return rows.take(keys.sort_values([*keys], ascending=False, kind="stable").index)

    @property
    def finding(self) -> str:
        """The result in plain words."""
        counts = self.summary()[["n", "flagged", "harmed", "withheld"]].sum()
        tested, flagged, harmed, withheld = counts
        why = "the other group has too few people like them"
        if withheld == tested:
            return f"None of the {people(tested)} tested could be judged: {why}."
        rest = f"; another {withheld:,} could not be judged, since {why}" if withheld else ""
        verb = "judged" if withheld else "tested"
        around = "their counterfactual's" if self.counterfactual else "their"
        return (
            f"For {flagged:,} of {people(tested - withheld)} {verb}, "
            "their neighbours in their own group and "
            f"{around} neighbours in the other get clearly different decisions{rest}. "
            "Harmed, that is refused where the other group's neighbours do better: "
            f"{people(harmed)}."
        )

    def summary(self) -> pd.DataFrame:
        """Counts and mean figures for each group that was tested; ``n`` includes ``withheld``."""
        rows = self.individuals.dropna(subset="difference").reset_index(drop=True)
        table = rows.groupby("group", sort=False).agg(
            other_group=("other_group", "first"),
            n=("difference", "size"),
            flagged=("flagged", "sum"),
            harmed=("harmed", "sum"),
            difference=("difference", "mean"),
            own_distance=("own_distance", "mean"),
            other_distance=("other_distance", "mean"),
            withheld=("difference_low", lambda limits: limits.isna().sum()),
        )
        table = table.astype({"flagged": int, "harmed": int, "withheld": int})
        return table.sort_values("n", ascending=False, kind="stable")

    def neighbors(self, label: Hashable) -> pd.DataFrame:
        """The people that one person's test rests on.

        Returns
        -------
        DataFrame indexed by (``side``, ``row``): the ``"person"``, their ``"own"`` neighbours,
        their ``"counterfactual"`` if there is one, and the ``"other"`` neighbours. The columns
        are ``score``, ``favored``, ``distance``, ``weight`` and the features.
        """
        labels = self.individuals.index.to_flat_index()
        row = int(labels.get_indexer(flat_index([label]))[0])
        if row < 0:
            raise InputError(f"No row has the label {label!r}. Labels are {listing(labels, 3)}.")
        if self._search.other[row] < 0:
            reasons = " ".join(of_kind(self.notes, "not_tested"))
            raise InputError(f"Row {label!r} was not tested. {reasons}".strip())
        sides: dict[str, Any] = {"person": ([row], 0.0, 0.0)}
        sides |= self._search.neighbors(row, self.n_neighbors)
        parts, shown = {}, self.individuals[["score", "favored"]].astype({"favored": "boolean"})
        for side, (rows, distance, weight) in sides.items():
            part = shown.take(rows)
            part = part.assign(distance=distance, weight=weight).set_axis(labels[rows])
            features = self._search.features.take(rows)
            parts[side] = beside(part, features)
        if self.counterfactual:
            moved = self._search.counterfactual(row)
            unscored = shown[:0].set_axis(labels[:0]).reindex(labels[[row]])
            unscored = unscored.assign(distance=0.0, weight=0.0)
            parts["counterfactual"] = beside(unscored, moved)
            parts["other"] = parts.pop("other")
        return pd.concat(parts, names=["side", "row"])

    def plot(self, ax: Any = None) -> Any:
        """Draw each person's two rates against each other, and return the Axes."""
        rows = self.individuals.dropna(subset="difference")
        rates, flagged, harmed = rows[["own_rate", "other_rate"]], rows["flagged"], rows["harmed"]
        rest = "not flagged, or not judged" if flagged.isna().any() else "not flagged"
        points = {
            rest: rates[~flagged.fillna(False)],
            "flagged, not harmed": rates[flagged & ~harmed],
            "harmed": rates[harmed],
        }
        x, y = (f"share favoured among neighbours, {side} group" for side in ("own", "other"))
        return plots.against_diagonal(points, x, y, ax)

    def _document(self) -> Document:
        notes = [
            f"A {self.favorable} score is favourable; the threshold is {self.threshold:g}.",
            f"{self.n_neighbors} neighbours a side, by the {self.metric} distance on "
            f"{listing(self.features, 30)}.",
            f"Each interval holds at {100 * self.confidence:g}% on its own, so chance may flag up "
            f"to {100 * (1 - self.confidence):.3g}% of people. Where neighbours are distant, their "
            "features may explain a difference.",
            *self.notes,
        ]
        sections = [
            Section("By group", [self.summary()]),
            Section("Clearest cases", [Personal(self.flagged[_SHOWN].head(10))]),
            Section("Notes", [notes]),
        ]
        title = "Counterfactual situation test" if self.counterfactual else "Situation test"
        return Document(title, self.finding, sections, Personal(self.plot), publishable=True)
