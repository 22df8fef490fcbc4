import pickle

import numpy as np
import pandas as pd
import pytest

import causalfair as cf
from tests.metrics.test_group_peers import simulated

PLOTS = ["plot", "plot_roc", "plot_thresholds", "plot_calibration", "plot_scores"]


def measured(rename=None, k=3, **settings):
    y, scores, groups = simulated(k=k)
    labels = groups.g if rename is None else groups.g.map(rename)
    return cf.group_fairness(y, scores, sensitive_features=labels, reference=None, **settings)


@pytest.mark.parametrize("metric", ["selection_rate", "tpr", "fpr", "ppv"])
def test_a_point_on_a_curve_is_the_result_at_that_threshold(metric):
    curve = measured().threshold_curve(metric, thresholds=[0.3, 0.6])
    expected = measured(threshold=0.6).by_group[curve.columns]
    np.testing.assert_allclose(curve.xs(0.6, level="threshold"), expected)


@pytest.mark.parametrize("common", [True, False])
def test_disparate_impact_against_a_common_or_an_own_threshold(common):
    result = measured(favorable="low")
    curve = result.threshold_curve("disparate_impact", thresholds=[0.4], common=common)
    cuts = dict.fromkeys(range(3), 0.4) | ({} if common else {result.reference: 0.5})
    there = measured(favorable="low", threshold=cuts, simultaneous=False).disparities
    np.testing.assert_allclose(curve, there.loc["favorable_rate"].filter(like="ratio"))


def test_the_hull_is_concave_and_no_point_lies_above_it():
    curve = measured().roc_curve().loc[0]
    hull = curve[curve["on_hull"]].drop_duplicates("fpr", keep="last")
    assert (np.diff(np.diff(hull["tpr"]) / np.diff(hull["fpr"])) < 0).all()
    assert (curve["tpr"] <= np.interp(curve["fpr"], hull["fpr"], hull["tpr"]) + 1e-9).all()
    assert 2 < len(hull) < len(curve)


def test_the_iso_accuracy_line_is_that_of_the_best_threshold():
    result = measured()
    lines = result.plot_roc(groups=[0], iso_accuracy=True).lines
    (line,) = (each for each in lines if hasattr(each, "get_slope"))
    positive = result.by_group.loc[0, "base_rate"]
    best = result.threshold_curve("accuracy").loc[0, "accuracy"].max()
    assert line.get_slope() == pytest.approx((1 - positive) / positive)
    assert positive * line.get_xy1()[1] + 1 - positive == pytest.approx(best)


@pytest.mark.parametrize("plot", PLOTS)
def test_figures_are_labelled_and_keep_users_text(plot):
    result = pickle.loads(pickle.dumps(measured({0: "$5 to $\\x", 1: "_b", 2: "chance"})))
    ax = getattr(result, plot)()
    ax.figure.canvas.draw()
    texts = [*ax.get_yticklabels(), *(ax.get_legend().get_texts() if ax.get_legend() else ())]
    assert {r"\$5 to \$\x", "_b", "chance"} <= {text.get_text() for text in texts}
    assert ax.get_xlabel()


def test_a_group_keeps_its_colour_and_a_figure_says_when_groups_are_left_out():
    result = measured(k=9)
    second = result.by_group["n"].sort_values(ascending=False, kind="stable").index[1]
    everyone, alone = result.plot_roc(), result.plot_calibration(groups=[second])
    colours = [[key.get_color() for key in ax.get_legend().get_lines()] for ax in (everyone, alone)]
    assert colours[0][1] == colours[1][0]
    assert (everyone.get_title(), alone.get_title()) == ("The largest groups, of 9", "")


@pytest.mark.parametrize("scores", [[0.5] * 8, [0, 1] * 4, np.arange(8) / 8])
@pytest.mark.parametrize("plot", PLOTS[1:])
def test_intersections_and_degenerate_scores_are_drawn(plot, scores):
    groups = pd.DataFrame({"a": list("ppppqqqq"), "b": list("xxyyxxyy")})
    result = cf.group_fairness([0, 1] * 3 + [1, 1], scores, sensitive_features=groups)
    ax = getattr(result, plot)(groups=("p", "x"))
    texts = [*ax.get_yticklabels(), *ax.get_legend().get_texts()]
    assert "p / x" in [text.get_text() for text in texts]


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda r: r.roc_curve(), "y_true"),
        (lambda r: r.plot_calibration(), "y_true"),
        (lambda r: r.threshold_curve("tpr"), "selection_rate"),
        (lambda r: r.threshold_curve(thresholds=["a"]), "numbers"),
        (lambda r: r.plot(metric="mean_scores"), "mean_score"),
        (lambda r: r.plot_scores(groups=["c"]), "groups are 'a', 'b'"),
    ],
)
def test_a_curve_that_the_inputs_do_not_give(ask, message):
    with pytest.raises(cf.InputError, match=message):
        ask(cf.group_fairness(None, [0.2, 0.7], sensitive_features=["a", "b"]))
