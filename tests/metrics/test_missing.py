"""Unknown groups and missing outcomes, against the same data with those rows dropped by hand."""

import numpy as np
import pandas as pd
import pytest

import causalfair as cf

OF_EVERYONE = "^(n$|selection_rate|favorable_rate|mean_score(_low|_high)?$)"


@pytest.fixture(scope="module")
def people():
    rng, n = np.random.default_rng(0), 600
    score = rng.random(n).round(2)
    columns = {"g": rng.choice(list("abc"), n), "h": rng.choice(list("xy"), n), "score": score}
    columns |= {"y": rng.random(n) < score, "w": rng.lognormal(size=n), "gap": rng.random(n) < 0.2}
    return pd.DataFrame(columns)


def measure(rows, y, groups="g", **options):
    return cf.group_fairness(y, rows.score, sensitive_features=rows[groups], **options)


@pytest.mark.parametrize("groups", ["g", ["g", "h"]])
def test_unknown_groups_are_set_aside_and_counted(people, groups):
    holed, kept = people.assign(g=people.g.mask(people.gap)), people[~people.gap]
    with pytest.raises(cf.InputError, match=f"{people.gap.sum()} missing.*unknown='exclude'"):
        measure(holed, holed.y, groups)
    found = measure(holed, holed.y, groups, unknown="exclude", sample_weight=holed.w)
    by_hand = measure(kept, kept.y, groups, sample_weight=kept.w)
    pd.testing.assert_frame_equal(found.by_group, by_hand.by_group)
    assert (found.n_rows, found.n_unknown, by_hand.n_unknown) == (len(kept), people.gap.sum(), 0)
    assert "unknown_group" in {note.kind for note in found.notes}


@pytest.mark.parametrize("dtype", [float, object, "boolean", "Int64", "category"])
def test_rows_without_an_outcome_count_in_decisions_only(people, dtype):
    kept = people[~people.gap]
    found = measure(people, people.y.astype(dtype).mask(people.gap), sample_weight=people.w)
    everyone = measure(people, None, sample_weight=people.w).by_group
    known = measure(kept, kept.y, sample_weight=kept.w)
    errors = known.by_group.drop(columns=known.by_group.filter(regex=OF_EVERYONE).columns)
    pd.testing.assert_frame_equal(found.by_group[everyone.columns], everyone)
    pd.testing.assert_frame_equal(found.by_group[errors.columns], errors)
    pd.testing.assert_frame_equal(found.calibration_curve(), known.calibration_curve())
    assert (found.n_rows, found.n_missing_outcome) == (len(people), people.gap.sum())
    assert "missing_outcome" in {note.kind for note in found.notes}


def test_a_missing_quantity(people):
    found = measure(people, people.w.mask(people.gap | (people.g == "c")), threshold=None)
    errors = (people.score - people.w)[~people.gap].groupby(people.g).mean()
    np.testing.assert_allclose(found.by_group["mean_error"], [*errors[:2], np.nan])


def test_a_group_with_no_known_outcome_has_no_error_rates(people):
    found = measure(people, people.y.mask(people.g == "c"))
    assert found.by_group.loc["c", ["tpr", "accuracy", "mcc", "auc", "base_rate"]].isna().all()
    assert any("group c, as none of its outcomes is known" in note for note in found.notes)
    assert set(found.calibration_curve().index.get_level_values("group")) == {"a", "b"}


def test_nothing_known(people):
    found = measure(people, np.full(len(people), np.nan))
    assert found.n_missing_outcome == len(people)
    assert "tpr" not in found.by_group
    with pytest.raises(cf.InputError, match="missing in every row"):
        measure(people.assign(g=None), None, unknown="exclude")
    with pytest.raises(cf.InputError, match="`unknown` must be one of"):
        measure(people, None, unknown="drop")
