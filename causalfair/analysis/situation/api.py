"""Situation testing: are people like this one treated as well in another group?"""

from collections.abc import Hashable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Ints, spread_sample
from causalfair.analysis.recorded_rows import with_records
from causalfair.analysis.situation.neighbors import DISTANT, Search
from causalfair.analysis.situation.result import SituationResult
from causalfair.counterfactuals.choosing_engine import fitted_engine
from causalfair.counterfactuals.graph_coverage import check_coverage
from causalfair.engines.base import CounterfactualEngine
from causalfair.engines.intervention import Resolving, read_target
from causalfair.inputs.errors import InputError, listing
from causalfair.inputs.groups import named_columns, read_groups
from causalfair.inputs.labels import find_group, flat_index, group_label
from causalfair.inputs.models import Scorer, check_own_threshold, default_threshold, make_scorer
from causalfair.inputs.notes import Note
from causalfair.inputs.settings import (
    Favorable,
    check_confidence,
    check_count,
    check_favorable,
    check_number,
)
from causalfair.inputs.tables import check_frame, check_unique_index
from causalfair.metrics.distance import Metric, fit_distance
from causalfair.metrics.gap_states import fitted_marks
from causalfair.metrics.intervals import critical_value
from causalfair.metrics.neighbors import PointCloud

_PROBE_ROWS = 5000


def situation_test(
    model: Any,
    data: pd.DataFrame,
    engine: Any = None,
    *,
    sensitive: Any = None,
    to: Any = None,
    features: Any = None,
    n_neighbors: int = 15,
    metric: Metric = "gower",
    threshold: float | None = None,
    tolerance: float = 0.0,
    pos_label: Hashable | None = None,
    favorable: Favorable = "high",
    resolving: Iterable[Any] = (),
    confidence: float = 0.95,
) -> SituationResult:
    """Compare the decisions for a person's neighbours in their own group and in another.

    Without an engine both sets surround the person, so only direct discrimination shows. With
    one, the second set surrounds the person's counterfactual (Álvarez and Ruggieri).

    Each interval is widened by the difference that the neighbours' features would explain. A
    person with nobody like them in the other group gets neither an interval nor a verdict.

    Parameters
    ----------
    model, data, threshold, pos_label, favorable, resolving
        As in `counterfactual_fairness`. A column of recorded decisions need not be in the graph.
        Rows that lack one are set aside and counted.
    engine : engine or CausalGraph, optional
    sensitive : column or list of columns
        Needed without an engine.
    to : group label, optional
        The group to compare with; its own members are then not tested. By default each person
        is compared with the largest other group.
    features : list of columns, optional
        What makes two people similar. By default the model's inputs, or a recorded column's
        parents in the graph, less the sensitive columns.
    n_neighbors : int
        In each group. People tied for the last places share them.
    metric : str or callable
        As in `lipschitz_fairness`.
    tolerance : float
        A person is flagged if the whole interval lies further than this from zero.
    confidence : float
        The level of each person's interval.

    Returns
    -------
    SituationResult
    """
    check_favorable(favorable)
    check_confidence(confidence)
    check_count("n_neighbors", n_neighbors, 1)
    check_number("threshold", threshold)
    check_number("tolerance", tolerance, minimum=0)
    data = check_frame(data)
    check_unique_index(data.index)
    engine = None if engine is None else fitted_engine(engine, data)
    if engine is not None:
        engine._refuse_weights("Unlike `audit`, this analysis")
    data, set_aside = with_records([model], data, engine)
    names, to = _comparison(data, engine, sensitive, to)
    if engine is None and resolving:
        raise InputError("`resolving` needs an engine: without one, every column is accepted.")
    accepted = Resolving() if engine is None else Resolving.read(resolving, engine.graph)
    group, labels = read_groups(data[names], f"The sensitive column {listing(names)}")
    other, notes = _other_groups(group, labels, to, n_neighbors, listing(names))

    probe = data.take(spread_sample(len(data), _PROBE_ROWS))
    scorer = make_scorer(model, data, probe, pos_label, threshold)
    scores = scorer(data)
    if threshold is None:
        threshold = default_threshold(scorer, scores, probe)
        notes += check_own_threshold(model, scorer, probe)
    if threshold is None:
        raise InputError("A situation test counts decisions. Pass `threshold`.")
    favoured = (scores > threshold) == (favorable == "high")
    if favoured.all() or not favoured.any():
        text = f"At a threshold of {threshold:g}, everyone gets the same decision."
        notes.append(Note(text, "threshold", "caution"))

    table = data[_features(features, data, scorer, engine, names)].copy()
    # A counterfactual may gain a gap that no row of this table has.
    marks = {c.name: fitted_marks(c) for c in engine.schema_.columns} if engine else None
    distance = fit_distance(table, metric, groups=group, marks=marks)
    cloud = PointCloud.of(table, distance)
    cloud.check_size("Use a sample.")
    centres, moved = cloud.points[cloud.point], {}
    if engine is not None:
        notes += check_coverage(replace(scorer, recorded=None), [*table], data, engine.graph)
        for target in np.unique(other[other >= 0]):
            label: Any = labels[target]
            change = dict(zip(names, label if len(names) > 1 else [label], strict=True))
            rows = other == target
            moved[int(target)] = _counterfactuals(engine, data[rows], change, accepted, [*table])
            centres[rows] = distance.embed(moved[int(target)], allow_unseen=True)
    search = Search(table, moved, cloud, centres, group, other)
    figures = search.rates(favoured.astype(float), n_neighbors, critical_value(confidence))
    individuals = pd.DataFrame(
        {
            "group": flat_index(labels)[group],
            "score": scores,
            "favored": favoured,
            "other_group": flat_index([*labels, None]).astype(object)[other],
        },
        index=data.index,
    )
    individuals = _with_verdicts(individuals.assign(**figures), tolerance or 0.0)
    notes += _withheld(individuals) + _poor_matches(individuals)
    assumed = [Note(text, "assumption") for text in (engine.assumptions() if engine else ())]
    return SituationResult(
        individuals=individuals,
        counterfactual=engine is not None,
        features=tuple(table),
        metric=distance.name,
        n_neighbors=int(n_neighbors),
        threshold=threshold,
        tolerance=tolerance or 0.0,
        favorable=favorable,
        resolving=accepted.as_tuple(),
        confidence=confidence,
        n_rows=len(data),
        notes=(*set_aside, *notes, *distance.notes, *assumed),
        _search=search,
    )


def _withheld(individuals: pd.DataFrame) -> list[Note]:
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
    """Where groups overlap little, the two sets differ in more than their group."""
    flagged = individuals[individuals["flagged"]]
    distant = (flagged["other_distance"] > DISTANT * flagged["own_distance"]).sum()
    if not distant:
        return []
    text = (
        f"For {distant:,} of the {len(flagged):,} flagged, the other group's neighbours are over "
        f"{DISTANT:g} times as far away as their own. Check these with `neighbors`."
    )
    return [Note(text, "distant_neighbors", "caution")]


def _comparison(
    data: pd.DataFrame, engine: CounterfactualEngine | None, sensitive: Any, to: Any
) -> tuple[list[Hashable], Any]:
    """The columns that define the groups, and `to` as a label."""
    if engine is None:
        if sensitive is None:
            raise InputError("Without an engine, name the column of groups: pass `sensitive`.")
        names = named_columns(data, sensitive, "sensitive")
        if isinstance(to, dict) and set(to) == set(names):
            to = group_label([to[name] for name in names])
        return names, to
    if quantities := engine.graph.continuous:
        raise InputError(
            f"The situation test compares groups, and {listing(quantities)} is continuous. Cut it "
            "into bands with `pd.cut`, and declare those as the sensitive column."
        )
    names = named_columns(data, list(engine.graph.sensitive), "sensitive")
    if sensitive is not None and set(named_columns(data, sensitive, "sensitive")) != set(names):
        raise InputError(f"`sensitive` differs from the graph's ({listing(names)}). Leave it out.")
    if to is None:
        return names, None
    target = read_target(to, engine.graph, engine.schema_)
    return list(target), group_label(list(target.values()))


def _other_groups(
    group: Ints, labels: list[Hashable], to: Any, k: int, where: str
) -> tuple[Ints, list[Note]]:
    """The group that each row is compared with, or -1."""
    sizes, notes = np.bincount(group), []
    first, second = np.argsort(-sizes, kind="stable")[:2]
    if to is None:
        other = np.where(np.arange(len(labels)) == first, second, first)
    else:
        other = np.full(len(labels), find_group(to, labels, where))
        other[other[0]] = -1
        text = f"People of group {listing([to])} are the comparison, and were not tested."
        notes.append(Note(text, "not_tested"))
    other[(sizes <= k) | (sizes[other] <= k)] = -1
    small = listing((label for label, n in zip(labels, sizes, strict=True) if n <= k), 30)
    if (other < 0).all():
        raise InputError(
            f"Both groups of a comparison need more than `n_neighbors={k}` rows, unlike {small}. "
            "Lower it, or use more data."
        )
    if small:
        text = f"Groups with at most {k} rows were not tested: {small}."
        notes.append(Note(text, "not_tested", "caution"))
    return other[group], notes


def _features(
    features: Any,
    data: pd.DataFrame,
    scorer: Scorer,
    engine: CounterfactualEngine | None,
    sensitive: list[Hashable],
) -> list[Hashable]:
    if features is not None:
        names = named_columns(data, features, "features")
        if barred := [name for name in names if name in (*sensitive, scorer.recorded)]:
            raise InputError(
                f"`features` holds {listing(barred)}, but people cannot be matched on the group "
                "or on the decision under test. Leave it out."
            )
        return names
    inputs = scorer.inputs or ()
    if scorer.recorded is not None:
        known = engine is not None and scorer.recorded in engine.graph.nodes
        inputs = engine.graph.parents(scorer.recorded) if engine and known else ()
    if names := [name for name in inputs if name not in sensitive]:
        return named_columns(data, names, "features")
    raise InputError(
        f"Nothing says which columns make two people similar for {scorer.name}. Pass `features`."
    )


def _counterfactuals(
    engine: CounterfactualEngine,
    rows: pd.DataFrame,
    to: dict[Hashable, Hashable],
    accepted: Resolving,
    features: list[Hashable],
) -> pd.DataFrame:
    rows = rows[list(dict.fromkeys([*features, *engine._nodes_in(rows, features)]))]
    moved = engine.counterfactual(rows, to, resolving=accepted.as_tuple())
    for name in accepted.into(engine.graph.outcome).intersection(features):
        moved[name] = rows[name]
    return moved[features]


def _with_verdicts(rows: pd.DataFrame, tolerance: float) -> pd.DataFrame:
    worse, better = rows["difference_low"] > tolerance, rows["difference_high"] < -tolerance
    verdicts = pd.DataFrame({"flagged": worse | better, "harmed": worse & ~rows["favored"]})
    return rows.join(verdicts.astype("boolean").mask(rows["difference_low"].isna(), axis=0))
