"""A weight gives the estimates of repeated rows, and copies give the intervals of single ones."""

from contextlib import nullcontext

import numpy as np
import pytest
from sklearn.base import clone

import causalfair as cf
from tests.benchmarks import decomposition_intervals
from tests.support import LINEAR, linear_table

ROWS = linear_table(400).reset_index(drop=True)
WEIGHTS = np.where(ROWS["a"] > 0.5, 3, np.arange(400) % 2)


def model(rows):
    return rows["a"] + rows["b"] ** 2 + (rows["s"] == "v")


def audited(rows, **options):
    engine = cf.StructuralModel(LINEAR, mechanisms={"a": "linear", "b": "linear"})
    return cf.audit(model, rows, engine, threshold=2, evidence=False, n_draws=16, **options)


def repeated(times):
    return ROWS.loc[ROWS.index.repeat(times)].reset_index(names="person")


@pytest.fixture(scope="module")
def weighted_and_repeated():
    return audited(ROWS, sample_weight=WEIGHTS), audited(repeated(WEIGHTS), cluster=False)


@pytest.fixture(scope="module")
def single_and_copied():
    return audited(ROWS), audited(repeated(4), cluster="person")


@pytest.mark.parametrize(
    "figures",
    [
        lambda report: report.decompose().summary()["estimate"],
        lambda report: report.conditional_effect("a").curves[["value", "mutatis_mutandis"]],
        lambda report: report.compare(clone(report.engine)).summary()["mean_absolute_effect"],
    ],
)
def test_weights_give_the_estimates_of_repeated_rows(weighted_and_repeated, figures):
    np.testing.assert_allclose(*map(figures, weighted_and_repeated), rtol=0.01, atol=1e-9)


def test_a_recorded_outcome_and_the_outside_part_are_weighted():
    graph = cf.CausalGraph("z -> {s a}; s -> {a b}; a -> b", sensitive="s")
    engine = cf.StructuralModel(graph, mechanisms={"a": "linear", "b": "linear"})
    for scored in ("b", lambda rows: rows["a"] + rows["y"]):
        with pytest.warns(cf.AuditWarning) if callable(scored) else nullcontext():
            weighted, plain = (
                cf.decompose(scored, rows, engine, reference="u", group="v", n_boot=0, **options)
                for rows, options in (
                    (ROWS, {"sample_weight": WEIGHTS}),
                    (repeated(WEIGHTS), {"cluster": False}),
                )
            )
        estimates = (each.summary()["estimate"] for each in (weighted, plain))
        np.testing.assert_allclose(*estimates, atol=0.02)


def test_departures_are_averaged_by_weight(weighted_and_repeated):
    tables = (each.sensitivity(strengths=[0.5]).summary() for each in weighted_and_repeated)
    np.testing.assert_allclose(*(table["mean_change"] for table in tables), rtol=0.05, atol=1e-6)


def test_a_placebo_fits_and_averages_by_weight():
    graph = cf.CausalGraph("s -> a", sensitive="s")
    engine = cf.StructuralModel(graph, mechanisms={"a": "linear"})
    found = cf.placebo("a", ROWS, engine, sample_weight=WEIGHTS)
    rows = found.individuals.assign(w=WEIGHTS[found.individuals.index])
    means = [np.average(half["score"], weights=half["w"]) for _, half in rows.groupby("group")]
    assert found.mean_absolute_effect == pytest.approx(np.ptp(means))


def test_neighbours_count_by_weight(weighted_and_repeated):
    found = weighted_and_repeated[0].situation_test()
    for label in (np.argmin(WEIGHTS), found.individuals["difference"].idxmax()):
        for side in ("own", "other"):
            near = found.neighbors(label).loc[side]
            assert len(near) == 15
            rate = np.average(near["favored"], weights=WEIGHTS[near.index])
            assert found.individuals.loc[label, f"{side}_rate"] == pytest.approx(rate)


def test_copies_do_not_narrow_a_curve_or_a_total(single_and_copied):
    curves = (each.conditional_effect("a").curves.iloc[:, -6:] for each in single_and_copied)
    np.testing.assert_allclose(*curves, atol=1e-6)
    totals = (each.decompose().summary().loc[["total", "direct"]] for each in single_and_copied)
    np.testing.assert_allclose(*totals)


def test_a_placebo_keeps_a_cluster_in_one_half(single_and_copied):
    halves = single_and_copied[1].placebo().individuals["group"]
    assert halves.groupby(halves.index // 4).nunique().max() == 1


def test_copies_are_no_further_neighbours(single_and_copied):
    single, copied = (
        report.situation_test(to="v", n_neighbors=k).individuals.dropna(subset="difference_low")
        for report, k in zip(single_and_copied, (10, 40), strict=True)
    )
    widths = [
        (rows["difference_high"] - rows["difference_low"]).mean() for rows in (single, copied)
    ]
    assert widths[1] == pytest.approx(widths[0], rel=0.1)


@pytest.mark.slow
@pytest.mark.parametrize("design", ["survey", "households"])
def test_a_decompositions_intervals_cover(design):
    covered = decomposition_intervals.measure("spread", design, runs=12, n_boot=8)
    assert covered.filter(like="covers").mean() >= 0.85
