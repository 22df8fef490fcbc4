"""Recorded amounts, such as pay and prices: the gaps between groups, and who falls furthest short.

Nothing here uses a fitted equation. The figures come from the verdict's regression, as those of a
pay audit do, so that without confounders the adjusted gap is the raw one.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from causalfair._utils.arrays import Bools, Floats, Ints
from causalfair._utils.threads import one_thread
from causalfair.counterfactuals.counts import Estimates
from causalfair.counterfactuals.grounds import Grounds, sorted_rows
from causalfair.counterfactuals.groups import MIN_GROUP_ROWS
from causalfair.counterfactuals.question import Question
from causalfair.counterfactuals.variants import margin
from causalfair.counterfactuals.verdict import GroupComparison
from causalfair.inputs.labels import flat_index
from causalfair.inputs.notes import Note
from causalfair.report.document import Personal, Section
from causalfair.report.numbers import amount, percent
from causalfair.stats.adjustment import AdjustedMeans, Adjustment

_SAME_SHARE = 0.25  # how far nine in ten people's shares may lie from their group's median
_SHOWN = 10


def has_gaps(question: Question) -> bool:
    """Say whether a question is about a recorded amount in groups that are compared whole."""
    return question.settings.of_amounts and not question.groups.bands


def _has_shares(question: Question) -> bool:
    """Say whether the amount is always above zero, so that it makes sense to take shares of it."""
    return bool(question.engine.schema_[question.scorer.recorded].values[0] > 0)


def adjusted_gains(question: Question, sizes: Ints, means: Floats) -> Estimates:
    """Estimate each pair's mean effect by its adjusted gap; NaN where that is not the effect.

    `sizes` and `means` are the groups' over all audited rows, of which the question may hold a
    sample. The sample then gives only what the confounders take off the raw gap.
    """
    groups, sign = question.groups, question.rule.sign
    enough = sizes >= groups.training_sizes.clip(2, MIN_GROUP_ROWS)
    unknown = Estimates.unchecked(np.full((len(groups), len(groups)), np.nan))
    if enough.sum() < 2:
        return unknown
    rows, clusters = sorted_rows(
        replace(question, settings=replace(question.settings, relative=False))
    )
    with one_thread():
        comparison = GroupComparison(rows, clusters, rows.scores)
        if not comparison.is_direct or (gap := comparison.verdict().scores) is None:
            return unknown
    sums, totals = (
        np.bincount(rows.groups.of_row, w, len(groups))
        for w in (rows.weights * rows.scores, rows.weights)
    )
    unseen = sign * (means - sums / np.maximum(totals, 1e-300))
    value = np.where(np.outer(enough, enough), gap.size + unseen - unseen[:, None], np.nan)
    reach = margin(gap.error, gap.freedom)
    unit = np.where(enough, question.settings.unit(means), 1)[:, None]
    return Estimates(value / unit, (value - reach) / unit, (value + reach) / unit, unknown.errors)


def gaps_table(question: Question, totals: pd.DataFrame, expected: pd.DataFrame) -> pd.DataFrame:
    """Lay out each group's raw and adjusted gap to its comparison, and the cost of closing it."""
    assert question.comparison is not None
    by_group = totals["score"] / totals["weight_n"]
    own = by_group.to_numpy()
    effects = expected.filter(like="mean_effect").to_numpy().T * question.settings.unit(own)
    gaps = {"raw_gap": by_group.reindex(question.comparison[totals.index]).to_numpy() - own}
    gaps |= dict(zip(_with_ends("adjusted_gap"), effects, strict=True))
    table = expected[["n", "comparison_group"]].assign(mean=own, **gaps)
    for name, gap in gaps.items():  # of what the group would have without the gap
        base = own + (gap if name == "raw_gap" else effects[0])
        usable = (base > 0) & (question.engine.schema_[question.scorer.recorded].values[0] >= 0)
        table[name.replace("gap", "share")] = gap / np.where(usable, base, np.nan)
    value, *ends = (question.rule.sign * effects).clip(0) * expected["n"].to_numpy() + 0.0
    table[_with_ends("cost")] = np.column_stack([value, *np.sort(ends, axis=0)])
    return table


def _with_ends(name: str) -> list[str]:
    return [name, f"{name}_low", f"{name}_high"]


def shortfalls_table(question: Question, gaps: pd.DataFrame) -> pd.DataFrame:
    """Set each member of a worse-off group against people like them in its comparison group.

    Amounts above zero are regressed as logarithms, so that a shortfall is a share.
    """
    assert question.comparison is not None
    groups, scores, sign = question.groups, question.scores, question.rule.sign
    in_shares = bool((scores > 0).all())
    response = (np.log(scores) if in_shares else scores)[:, None]
    with one_thread():
        comparison = GroupComparison(question, question.cluster_codes, scores)
        given = comparison.with_accepted(), groups.of_row, response, question.weights
        fit = AdjustedMeans(
            Adjustment(*given, comparison.clusters), groups.of_row, len(groups), response
        )
    target = question.targets()
    typical = (response - fit.residuals - fit.means[groups.of_row] + fit.means[target])[:, 0]
    typical = np.exp(typical) if in_shares else typical
    shortfall, labels = sign * (typical - scores), flat_index(groups.labels)
    columns = {
        "group": labels[groups.of_row],
        "amount": scores,
        "comparison_group": labels[target],
        "comparable_amount": typical,
        "shortfall": shortfall,
        "share": shortfall / typical if in_shares else np.nan,
    }
    table = pd.DataFrame(columns, question.data.index)
    worse_off = labels.isin(gaps.index[(gaps["cost"] > 0) & gaps["raw_gap"].notna()])
    table = table[worse_off[groups.of_row] & (shortfall > 0)]
    return table.sort_values("share" if in_shares else "shortfall", ascending=False, kind="stable")


def list_order(question: Question, grounds: Grounds | None, effects: Floats) -> dict[str, Floats]:
    """Give the keys by which flagged people are ordered, if their effects' sizes should not be.

    An effect on an amount mostly grows with the amount, so the best paid would seem the worst
    treated. The order is therefore by share, in steps of a factor of two about the group's usual
    share, and within a step by who is worst off. Unless the data show that the shares differ, a
    whole group is one step, as the equations' shares would differ by fitting error alone.
    """
    if not (question.settings.of_amounts and _has_shares(question)):
        return {}
    size, groups, engine = np.zeros(len(effects)), question.groups, question.engine
    if grounds is not None:
        usual = np.abs(grounds.trial.scores.net)
        if not question.settings.relative:
            trained = groups.on(engine._training_table(groups.columns)).of_row
            means = pd.Series(engine.training_rows([question.scorer.recorded])[:, 0]).groupby(
                trained
            )
            usual = usual / means.mean().reindex(range(len(groups))).to_numpy()[:, None]
        usual = np.fmax(usual[groups.of_row, question.targets()], 1e-12)
        shares = np.abs(effects) * question.unit / np.fmax(question.scores, 1e-300)
        steps = np.log2(np.fmax(shares, 1e-12) / usual).round()
        size = usual * 2 ** np.where(_same_share(question, grounds)[groups.of_row], 0, steps)
    return {"_size": size, "_need": -question.rule.sign * question.scores}


def _same_share(question: Question, grounds: Grounds | None) -> Bools:
    """Mark the groups whose gap may be the same share for everyone, by the verdict's test."""
    if grounds is None or (same := grounds.verdict.same_share) is None:
        return np.zeros(len(question.groups), dtype=bool)
    return np.asarray(same[np.arange(len(same)), question.comparison])


def order_notes(question: Question, grounds: Grounds | None, flagged: pd.DataFrame) -> list[Note]:
    """Say how a list of recorded amounts is ordered, and whether all effects are the same share."""
    if "_size" not in flagged or (harmed := flagged[flagged["harmed"].fillna(False)]).empty:
        return []
    name, end = question.settings.measure, "lowest" if question.rule.sign > 0 else "highest"
    shares = (harmed["counterfactual_score"] / harmed["score"] - 1).abs()
    medians = shares.groupby(pd.factorize(harmed["group"])[0]).transform("median")
    text = (
        f"The list goes by the effect as a share of each person’s {name}. Among similar shares, "
        f"the {end} {name} comes first."
    )
    listed = list(map(question.groups.named, harmed["group"].unique()))
    are_close = (shares / medians - 1).abs().quantile(0.9) <= _SAME_SHARE
    if are_close or _same_share(question, grounds)[listed].all():
        text = (
            f"As far as the data show, the effect is about the same share of everyone’s {name} "
            "within a group. So a larger effect in the list does not mean worse treatment, and the "
            f"{end} {name} comes first."
        )
    return [Note(text, "list_order")]


def adjustment_in_words(question: Question) -> str:
    """Say what an adjusted gap allows for; nothing if it is the raw gap."""
    if question.settings.resolving:
        return "beyond the accepted paths"
    graph = question.engine.graph
    moved = {*question.groups.columns, *graph.descendants(*question.groups.columns)}
    if graph.confounded or set(graph.ancestors(question.scorer.recorded)) - moved:
        return "after allowing for confounders"
    return ""


def gaps_parts(question: Question, gaps: pd.DataFrame) -> tuple[pd.DataFrame, str]:
    """Lay out the gaps as text, and say what they mean."""

    def with_share(gap: float, share: float) -> str:
        return amount(gap) if np.isnan(share) else f"{amount(gap)} ({percent(share)})"

    def interval(name: str) -> list[str]:
        ends = gaps[_with_ends(name)[1:]].to_numpy()
        return ["–" if np.isnan(a) else f"{amount(a)}\xa0to\xa0{amount(b)}" for a, b in ends]

    name = question.settings.measure
    table = {
        "people": gaps["n"],
        f"mean {name}": gaps["mean"].map(amount),
        "compared with": gaps["comparison_group"],
        "raw gap": list(map(with_share, gaps["raw_gap"], gaps["raw_share"])),
        "adjusted gap": list(map(with_share, gaps["adjusted_gap"], gaps["adjusted_share"])),
        "95% interval": interval("adjusted_gap"),
        "cost to close": gaps["cost"].map(amount),
        "its interval": interval("cost"),
    }
    adjusted = adjustment_in_words(question)
    meaning = (
        f"A gap is the other group’s {name} less this one’s, and its percentage is of what this "
        "group would have without it. "
        + (f"The adjusted gap is what is left {adjusted}." if adjusted else "Nothing is adjusted.")
        + " The cost is that gap times the group’s people, for the period that the amounts cover."
    )
    if question.settings.weighted:
        meaning += " The means are weighted, and the people are rows."
    return pd.DataFrame(table), meaning


def shortfalls_section(question: Question, table: pd.DataFrame) -> Personal:
    """Show who falls furthest short of comparable people."""
    name, worst = question.settings.measure, table.head(_SHOWN)
    shown = {
        "group": worst["group"],
        f"their {name}": worst["amount"].map(amount),
        "compared with": worst["comparison_group"],
        "typical there": worst["comparable_amount"].map(amount),
        "difference": worst["shortfall"].map(amount),
        "as a share": worst["share"].map(percent),
    }
    like = "people like them" if adjustment_in_words(question) else "everyone"
    meaning = (
        f"These people’s {name} is furthest {'below' if question.rule.sign > 0 else 'above'} what "
        f"is typical of {like} in the other group. The difference includes whatever the table "
        "does not record, so it shows whose case to look at first, and not what their group cost "
        "them."
    )
    parts = [meaning, pd.DataFrame(shown)] if len(table) else []
    return Personal(Section("Furthest from comparable people", parts))
