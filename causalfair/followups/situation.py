"""Situation testing: are people like this one treated as well in another group?"""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Bools, Ints
from causalfair._utils.weights import some
from causalfair.counterfactuals.fingerprint import ENGINE, FLAGS, Fingerprint, fingerprint
from causalfair.counterfactuals.question import Question, ask_again, equation_notes
from causalfair.followups.neighbors import DISTANT, NeighborSearch
from causalfair.inputs.errors import InputError, listing
from causalfair.inputs.groups import named_columns
from causalfair.inputs.labels import flat_index
from causalfair.inputs.notes import Note, of_kind, without
from causalfair.inputs.settings import (
    Favorable,
    check_confidence,
    check_count,
    check_number,
    check_switch,
)
from causalfair.metrics.distance import Metric, fit_distance
from causalfair.metrics.gap_states import fitted_marks
from causalfair.metrics.intervals import critical_value
from causalfair.metrics.neighbors import PointCloud, beside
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
    threshold: float | None  # None where no one cut decides
    tolerance: float
    favorable: Favorable
    resolving: tuple[Hashable, ...]
    confidence: float
    n_rows: int
    notes: tuple[Note, ...]
    _search: NeighborSearch
    _fingerprint: Fingerprint | None = None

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
        """Give counts and weighted means for each group tested; ``n`` includes ``withheld``."""
        rows = self.individuals.reset_index(drop=True).dropna(subset="difference")

        def mean(values: pd.Series) -> float:
            weights = some(self._search.weights, values.index)
            return float(np.average(values, weights=weights))

        table = rows.groupby("group", sort=False).agg(
            other_group=("other_group", "first"),
            n=("difference", "size"),
            flagged=("flagged", "sum"),
            harmed=("harmed", "sum"),
            difference=("difference", mean),
            own_distance=("own_distance", mean),
            other_distance=("other_distance", mean),
            withheld=("difference_low", lambda limits: limits.isna().sum()),
        )
        table = table.astype({"flagged": int, "harmed": int, "withheld": int})
        return table.sort_values("n", ascending=False, kind="stable")

    def neighbors(self, label: Hashable) -> pd.DataFrame:
        """List the people that one person's test rests on.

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
        rule = "" if self.threshold is None else f"; the threshold is {self.threshold:g}"
        notes = [
            f"A {self.favorable} value is favourable{rule}.",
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


def situation_test_of(
    question: Question,
    *,
    counterfactual: bool,
    to: Any,
    features: Any,
    n_neighbors: int,
    metric: Metric,
    tolerance: float,
    confidence: float,
) -> SituationResult:
    """Compare each person's neighbours in two groups; see `AuditReport.situation_test`."""
    check_switch("counterfactual", counterfactual)
    check_confidence(confidence)
    check_count("n_neighbors", n_neighbors, 1)
    check_number("tolerance", tolerance, minimum=0)
    answers = fingerprint(question, FLAGS if counterfactual else (*FLAGS, *ENGINE, "resolving"))
    if to is not None:
        question = ask_again(question, to=to, bands=None, check_equations=False)
    engine, groups, settings = question.engine, question.groups, question.settings
    if groups.bands:
        raise InputError(
            f"The situation test compares groups, and {listing(groups.bands)} is continuous. Cut "
            "it into bands with `pd.cut`, and declare those as the sensitive column."
        )
    if not question.rule.decides:
        raise InputError("A situation test counts decisions. Pass `threshold`.")
    other, notes = _other_groups(question, n_neighbors)
    favoured = question.levels == question.rule.best
    if question.rule.grades or question.rule.shortlist:
        text = f"Favoured here means {question.rule.at_least(question.rule.best)}."
        notes.append(Note(text, "method"))
    if favoured.all() or not favoured.any():
        notes.append(Note("Everyone gets the same decision.", "threshold", "caution"))

    table = question.data[_features(question, features)].copy()
    # A counterfactual may gain a gap that no row of this table has.
    marks = {c.name: fitted_marks(c) for c in engine.schema_.columns} if counterfactual else None
    distance = fit_distance(table, metric, groups=pd.factorize(groups.of_row)[0], marks=marks)
    cloud = PointCloud.of(table, distance)
    cloud.check_size("Use a sample.")
    centres, moved = cloud.points[cloud.point], {}
    notes += [*question.reading_notes, *question.scorer.notes, *distance.notes]
    if counterfactual:
        scorer = replace(question.scorer, recorded=None)
        notes += without(question.notes, "small_groups", "weights")
        notes += equation_notes(engine, scorer, question.data, list(table))
        notes += [Note(text, "assumption") for text in engine.assumptions()]
        for target in np.unique(other[other >= 0]).tolist():
            moved[target] = _counterfactuals(question, other == target, target, list(table))
            centres[other == target] = distance.embed(moved[target], allow_unseen=True)
    if settings.weighted:
        notes.append(Note("Neighbours and means are weighted; counts are of rows.", "weights"))

    weights = question.weights if settings.weighted else None
    search = NeighborSearch(table, moved, cloud, centres, groups.of_row, other, weights)
    z = critical_value(confidence)
    columns = {
        "group": flat_index(groups.labels)[groups.of_row],
        "score": question.scores,
        "favored": favoured,
        "other_group": flat_index([*groups.labels, None]).astype(object)[other],
        **search.rates(favoured * 1.0, question.cluster_codes, n_neighbors, z),
    }
    individuals = _with_verdicts(pd.DataFrame(columns, table.index), tolerance or 0.0)
    return SituationResult(
        individuals=individuals,
        counterfactual=counterfactual,
        features=tuple(table),
        metric=distance.name,
        n_neighbors=int(n_neighbors),
        threshold=None if isinstance(settings.threshold, tuple) else settings.threshold,
        tolerance=tolerance or 0.0,
        favorable=settings.favorable,
        resolving=settings.resolving if counterfactual else (),
        confidence=confidence,
        n_rows=len(table),
        notes=tuple(dict.fromkeys([*_withheld(individuals), *_poor_matches(individuals), *notes])),
        _search=search,
        _fingerprint=answers,
    )


def _withheld(individuals: pd.DataFrame) -> list[Note]:
    """Count the people who get no verdict."""
    tested = individuals.dropna(subset="difference")
    if not (count := tested["difference_low"].isna().sum()):
        return []
    text = (
        f"For {count:,} of the {len(tested):,} tested, the interval and the verdict are withheld: "
        "the other group has too few people like them, so a difference in decisions cannot be told "
        "from one in features. They are not cleared."
    )
    return [Note(text, "withheld", "caution")]


def _poor_matches(individuals: pd.DataFrame) -> list[Note]:
    """Count the flagged whose two sets may differ in more than their group, as one is distant."""
    flagged = individuals[individuals["flagged"]]
    distant = (flagged["other_distance"] > DISTANT * flagged["own_distance"]).sum()
    if not distant:
        return []
    text = (
        f"For {distant:,} of the {len(flagged):,} flagged, the other group's neighbours are over "
        f"{DISTANT:g} times as far away as their own. Check these with `neighbors`."
    )
    return [Note(text, "distant_neighbors", "caution")]


def _other_groups(question: Question, k: int) -> tuple[Ints, list[Note]]:
    """Give each row the group that it is compared with, or -1.

    That is the audit's comparison or, where none was chosen, the largest other group.
    """
    groups, to, notes = question.groups, question.settings.to, []
    own = np.arange(len(groups))
    sizes = np.bincount(groups.of_row[question.weights > 0], minlength=len(groups))
    first, second = np.argsort(-sizes, kind="stable")[:2]
    other = np.where(own == first, second, first)
    if to is not None:
        other[:] = groups.named(to)
        text = f"People of group {listing([to])} are the comparison, and were not tested."
        notes.append(Note(text, "not_tested"))
    elif question.comparison is not None:
        other = np.where(question.comparison >= 0, question.comparison, other)
    few = (sizes <= k) & (np.isin(own, groups.of_row) | np.isin(own, other))
    other[(other == own) | few | few[other]] = -1
    small = listing((groups.labels[g] for g in own[few]), 30)
    if (other[groups.of_row] < 0).all():
        raise InputError(
            f"Both groups of a comparison need more than `n_neighbors={k}` rows, unlike {small}. "
            "Lower it, or use more data."
        )
    if small:
        text = f"Groups with at most {k} rows were not tested: {small}."
        notes.append(Note(text, "not_tested", "caution"))
    return other[groups.of_row], notes


def _features(question: Question, features: Any) -> list[Hashable]:
    """Read the columns that make two people similar; by default, what the model goes by."""
    sensitive, recorded = question.groups.columns, question.scorer.recorded
    if features is not None:
        names = named_columns(question.data, features, "features")
        question.require(names, "In `features`,")
        if barred := [name for name in names if name in (*sensitive, recorded)]:
            raise InputError(
                f"`features` holds {listing(barred)}, but people cannot be matched on the group "
                "or on the decision under test. Leave it out."
            )
        return names
    known = recorded is None or recorded in question.engine.graph.nodes
    if known and (names := [name for name in question.features() if name not in sensitive]):
        return names
    raise InputError(
        f"Nothing says which columns make two people similar for {question.scorer.name}. Pass "
        "`features`."
    )


def _counterfactuals(
    question: Question, chosen: Bools, target: int, features: list[Hashable]
) -> pd.DataFrame:
    """Give some rows' typical features in another group, as the model would see them."""
    engine, accepted = question.engine, question.resolving
    columns = dict.fromkeys([*features, *engine._nodes_in(question.data, features)])
    rows, goal = question.data.loc[chosen, list(columns)], question.destinations.goals[target]
    moved = engine.counterfactual(rows, goal, resolving=accepted.as_tuple())
    held = accepted.into(engine.graph.outcome) | accepted.into(question.scorer.recorded)
    for name in held.intersection(features):
        moved[name] = rows[name]
    return moved[features]


def _with_verdicts(rows: pd.DataFrame, tolerance: float) -> pd.DataFrame:
    """Flag those whose whole interval lies beyond the tolerance."""
    worse, better = rows["difference_low"] > tolerance, rows["difference_high"] < -tolerance
    verdicts = pd.DataFrame({"flagged": worse | better, "harmed": worse & ~rows["favored"]})
    return rows.join(verdicts.astype("boolean").mask(rows["difference_low"].isna(), axis=0))
