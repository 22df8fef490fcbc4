"""How much of a gap can survive a correction that was fitted on noisy group labels."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import fisher_exact

from causalfair._utils.arrays import Bools, Floats, Ints
from causalfair.inputs.decisions import read_predictions
from causalfair.inputs.errors import InputError, listing, warn
from causalfair.inputs.labels import find_group, group_codes
from causalfair.inputs.notes import Note
from causalfair.inputs.settings import check_share
from causalfair.inputs.tables import align, only_column
from causalfair.report.document import Document, Result, Section
from causalfair.report.plots import COLOURS, axes, finish

_NAMES = {"tpr": "True positive rate", "fpr": "False positive rate"}

_RATES = ("fpr", "tpr")
_DRAWS = 4000
_SWEEP = np.arange(50) / 100
_LEVEL = 0.01


@dataclass(frozen=True, eq=False, repr=False)
class NoisyGroupBound(Result):
    """The gaps that may be left between the true groups.

    Attributes
    ----------
    by_rate : DataFrame
        For "tpr" and "fpr": ``noisy_gap``, between the recorded groups; ``gap_before``, between
        the true ones; ``factor``, the largest share of it that survives; ``bound``, their
        product; ``bound_high``, its upper limit; and the ``reason`` where there is no bound.
    sweep : DataFrame
        The bounds, were both groups' flip rates equal to the index. NaN where the sizes of the
        noisy groups rule that rate out.
    warnings : tuple of Note
    """

    by_rate: pd.DataFrame
    sweep: pd.DataFrame
    warnings: tuple[Note, ...]
    n_rows: int
    n_audited: int
    confidence: float

    @property
    def bound(self) -> float:
        """The bound on the equalized odds gap: the larger of the two, or NaN if one is missing."""
        return float(self.by_rate["bound"].max(skipna=False))

    def plot(self, ax: Any = None) -> Any:
        """The bounds against the flip rate that is assumed. Returns the axes."""
        ax = axes(ax)
        lines = {
            name: ax.plot(self.sweep.index, self.sweep[rate], style, color=colour)[0]
            for (rate, name), colour, style in zip(
                _NAMES.items(), COLOURS, ("-", "--"), strict=False
            )
        }
        ax.set_xlim(0, 0.5)
        ax.set_ylim(bottom=0)
        return finish(ax, "Share of each group recorded wrongly", "Largest gap left", lines)

    def _document(self) -> Document:
        finding = "There is no bound on the equalized odds gap."
        if not pd.isna(self.bound):
            finding = (
                f"After the correction, the true groups' equalized odds gap is at most "
                f"{self.bound:.3f} (upper {self.confidence:.0%} limit "
                f"{self.by_rate['bound_high'].max():.3f}). Before, it is "
                f"{self.by_rate['gap_before'].max():.3f}."
            )
        if self.warnings:
            finding += " See the warnings."
        source = f"{self.n_audited:,} audited rows" if self.n_audited else "the given flip rates"
        assumptions = [
            f"Based on {self.n_rows:,} rows and {source}.",
            "The correction is fitted on decisions with the noisy groups, and applied with the "
            "true ones. Its own sampling error comes on top of the bound.",
            "Given the label and the true group, decisions are independent of the noisy group. "
            "A group that was predicted from the model's own features usually breaks this.",
        ]
        sections = [
            Section("Warnings", [list(self.warnings)]),
            Section("Gaps", [self.by_rate.drop(columns="reason")]),
            Section("Assumptions", [assumptions]),
        ]
        return Document(
            "Equalized odds with noisy groups", finding, sections, self.plot, publishable=True
        )


def noisy_group_bound(
    y_true: Any,
    y_pred: Any,
    *,
    sensitive_features: Any,
    flip_rates: float | Mapping[Hashable, float] | None = None,
    true_groups: Any = None,
    pos_label: Hashable | None = None,
    confidence: float = 0.95,
) -> NoisyGroupBound:
    """Bound the true gaps left by equalized odds that was fitted on noisy groups (Awasthi et al.).

    It covers ``EqualizedOdds(response_method="predict")``, fitted with the noisy groups and
    applied with the true ones. It assumes that, given the label and the true group, the model's
    decision is independent of the noisy group.

    Parameters
    ----------
    y_true : array-like
    y_pred : array-like
        The uncorrected model's decisions.
    sensitive_features : array-like
        The noisy group of each row. There must be two groups.
    flip_rates : float or dict, optional
        The probability that a member of a true group is recorded in the other: one number, one
        by group, or one by (group, label).
    true_groups : array-like, optional
        In place of `flip_rates`: the true group for a random sample of rows, missing elsewhere.
        It also lets the independence be tested.
    pos_label : label, optional
    confidence : float
        Of the bound's upper limit.

    Returns
    -------
    NoisyGroupBound
    """
    if (flip_rates is None) == (true_groups is None):
        raise InputError("Pass either `flip_rates` or `true_groups`, and not both.")
    check_share("confidence", confidence, ends=False)
    inputs = {"y_true": y_true, "y_pred": y_pred, "sensitive_features": sensitive_features}
    frames = align(inputs, {"true_groups": true_groups})
    truth, predicted, recorded = (only_column(frames[name], name) for name in inputs)
    positive, decisions = read_predictions(truth, predicted, pos_label, None)
    assert positive is not None
    if not np.isin(decisions, (0, 1)).all():
        raise InputError("`y_pred` must hold decisions, not scores. Pass `model.predict(X)`.")
    noisy, names = group_codes(recorded.to_frame())
    if len(names) != 2:
        raise InputError(f"The bound holds for two groups, but there are: {listing(names)}.")
    true = None if true_groups is None else _read_audit(frames["true_groups"], names)

    rng, notes = np.random.default_rng(0), []
    rows, sweep = {}, {}
    for rate, members in zip(_RATES, (~positive, positive), strict=True):
        if len(np.unique(noisy[members])) < 2:
            raise InputError("Each group needs rows of both labels. Use more data.")
        seen = _Observed.of(noisy[members], decisions[members] == 1, rng)
        if true is None:
            wrong = seen.wrong_shares(_read_flips(flip_rates, names, truth[members].iloc[0]))
        else:
            wrong = _audited_shares(noisy[members], true[members], rng)
        rows[rate] = seen.bound(wrong, confidence)
        swept = [seen.bound(seen.wrong_shares(np.full(2, flip)), confidence) for flip in _SWEEP]
        sweep[rate] = [row["bound"] for row in swept]
        if rows[rate]["reason"]:
            notes.append(
                Note(
                    f"There is no bound on the {rate.upper()} gap. {rows[rate]['reason']}",
                    "undefined",
                    "warning",
                )
            )
    if true is not None and (p := _independence(positive, true, noisy, decisions == 1)) < _LEVEL:
        notes.append(
            Note(
                f"Given the label and the true group, decisions still depend on the noisy group "
                f"(p = {p:.1g}). The bound assumes that they do not, so it may not hold.",
                "failed_assumption",
                "warning",
            )
        )
    for note in notes:
        warn(note)
    return NoisyGroupBound(
        by_rate=pd.DataFrame.from_dict(rows, orient="index").rename_axis("rate").iloc[::-1],
        sweep=pd.DataFrame(sweep, pd.Index(_SWEEP, name="flip_rate")).iloc[:, ::-1],
        warnings=tuple(notes),
        n_rows=len(truth),
        n_audited=0 if true is None else int((true >= 0).sum()),
        confidence=confidence,
    )


def _shares(hits: Any, totals: Any, rng: np.random.Generator) -> Floats:
    """Estimate shares in the first row, and draw from their Jeffreys posteriors in the rest."""
    draws = rng.beta(hits + 0.5, totals - hits + 0.5, (_DRAWS, len(hits)))
    return np.vstack([hits / totals, draws])


@dataclass(frozen=True)
class _Observed:
    """Within one label: each noisy group's share of the rows, and its acceptance rate."""

    shares: Floats
    accepted: Floats

    @classmethod
    def of(cls, noisy: Ints, accepted: Bools, rng: np.random.Generator) -> "_Observed":
        sizes = np.bincount(noisy)
        second = _shares(sizes[1:], len(noisy), rng)
        rates = _shares(np.bincount(noisy, accepted), sizes, rng)
        return cls(np.hstack([1 - second, second]), rates)

    def wrong_shares(self, flips: Floats) -> Floats:
        """Compute the share of each noisy group that truly belongs to the other."""
        if flips.sum() >= 1:
            return np.full(self.shares.shape, 0.5)
        true_shares = (self.shares - flips[::-1]) / (1 - flips.sum())
        if true_shares[0].min() <= 0:
            return np.full(self.shares.shape, np.nan)
        return np.asarray((true_shares.clip(0, 1) * flips)[:, ::-1] / self.shares).clip(0, 1)

    def bound(self, wrong: Floats, confidence: float) -> dict[str, Any]:
        """Compute one rate's bound, with its upper limit or the reason why there is none.

        With `factor` the sum of the wrong shares, noise multiplies the true gap by ``1 - factor``,
        so the true gap can be recovered.
        """
        factor, gap = wrong.sum(axis=1), np.abs(self.accepted[:, 1] - self.accepted[:, 0])
        true_gap = np.minimum(gap / np.maximum(1 - factor, 1e-12), 1)
        bound = np.minimum(factor, 1) * true_gap
        figures = {
            "factor": factor[0],
            "gap_before": true_gap[0],
            "bound": bound[0],
            "bound_high": max(bound[0], np.quantile(bound[1:], confidence)),
        }
        reason = ""
        if np.isnan(factor[0]):
            reason = "The flip rates would put more people in a noisy group than it holds."
        elif factor[0] >= 1 - 1e-12:
            reason = "The noisy groups are no better than chance: the flip rates sum to 1 or more."
        if reason:
            figures = dict.fromkeys(figures, np.nan)
        return {"noisy_gap": gap[0], **figures, "reason": reason}


def _read_flips(flip_rates: Any, names: list[Hashable], label: Hashable) -> Floats:
    """Read each group's flip rate among the rows with this label."""
    flips = []
    for name in names:
        flip = flip_rates
        if isinstance(flip_rates, Mapping):
            flip = flip_rates.get((name, label), flip_rates.get(name))
            if flip is None:
                raise InputError(f"`flip_rates` has no rate for group {name!r}.")
        check_share("flip_rates", flip)
        flips.append(flip)
    return np.array(flips, dtype=float)


def _read_audit(frame: pd.DataFrame, names: list[Hashable]) -> Ints:
    """Read each row's true group, or -1 where it is unknown."""
    if frame.shape[1] != 1:
        raise InputError(f"`true_groups` must hold one value per row, not {frame.shape[1]}.")
    codes, seen = pd.factorize(frame.iloc[:, 0])
    positions = [find_group(label, names, "`sensitive_features`") for label in seen]
    return np.asarray(np.take([*positions, -1], codes))


def _audited_shares(noisy: Ints, true: Ints, rng: np.random.Generator) -> Floats:
    """Estimate, from the audited rows, the share of each noisy group that is recorded wrongly."""
    audited = true >= 0
    sizes = np.bincount(noisy[audited], minlength=2)
    if not sizes.all():
        raise InputError("`true_groups` must cover rows of both labels in each noisy group.")
    return _shares(np.bincount(noisy[audited], (noisy != true)[audited]), sizes, rng)


def _independence(positive: Bools, true: Ints, noisy: Ints, accepted: Bools) -> float:
    """Test whether decisions depend on the noisy group, given the label and the true group.

    It is Fisher's test in each of the four cells, with Bonferroni's correction.
    """
    tables = np.zeros((2, 2, 2, 2), dtype=int)
    cells = np.array([positive, true, noisy, accepted])[:, true >= 0]
    np.add.at(tables, tuple(cells), 1)
    return float(min(1, 4 * min(fisher_exact(t).pvalue for t in tables.reshape(4, 2, 2))))
