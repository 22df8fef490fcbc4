"""Simulated populations whose true counterfactuals are known."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special, stats

from causalfair._utils.arrays import Bools, Floats
from causalfair.datasets.dataset import Dataset
from causalfair.graph import CausalGraph
from causalfair.inputs.errors import InputError, InputTypeError
from causalfair.inputs.settings import check_count, check_number, read_seed
from causalfair.report.document import Document, Section

_CREDIT = "Simulated by causalfair. No row is a real person."

_EDUCATION = ["basic", "secondary", "college", "graduate"]
_SECTORS = ["industry", "services", "public", "technology"]
_LENDING_EDGES = """
    group -> {education sector income savings late_payments}
    age -> {education income savings late_payments}
    education -> {sector income}
    sector -> income
    income -> {savings late_payments repaid}
    {savings late_payments} -> repaid
"""

_BIASED_EDGES = "group -> {test_score referrals qualified}; {test_score experience} -> qualified"
_SHARE_OF_B = 0.4


def make_lending(n_rows: int = 5000, *, random_state: int | None = 0) -> Dataset:
    """Simulate loan applicants of groups "A" and "B", where B is disadvantaged.

    The features are ordinal (education), unordered (sector), skewed (income), zero-inflated
    (savings) and a count (late payments). Repayment depends on the group only through them.

    Parameters
    ----------
    n_rows : int
    random_state : int or None

    Returns
    -------
    Dataset
        Its ``counterfactuals["A"]`` and ``counterfactuals["B"]`` hold the same people, with the
        same noise, in each group.
    """
    check_count("n_rows", n_rows, 1)
    rng = np.random.default_rng(read_seed(random_state))
    in_b, age = rng.random(n_rows) < 0.4, rng.integers(21, 70, n_rows)
    ranks, gumbel = rng.random((5, n_rows)), rng.gumbel(size=(n_rows, len(_SECTORS)))

    def population(membership: Bools) -> pd.DataFrame:
        return _applicants(membership, age.astype(float), ranks, gumbel)

    return Dataset(
        name="Simulated lending",
        data=population(in_b),
        graph=CausalGraph(_LENDING_EDGES, sensitive="group", outcome="repaid"),
        favorable="high",
        credit=_CREDIT,
        counterfactuals={name: population(np.full(n_rows, name == "B")) for name in ("A", "B")},
    )


def _applicants(in_b: Bools, age: Floats, ranks: Floats, gumbel: Floats) -> pd.DataFrame:
    """Compute the applicants' columns from their group, their age and their noise."""
    b, decades = in_b.astype(float), (age - 45) / 10
    aptitude = special.logit(ranks[0]) - 0.7 * b - 0.15 * decades
    education = np.searchsorted([-1.6, 0.2, 1.9], aptitude)
    pull = [
        0.6 - 0.4 * education,
        0.3 + 0.6 * b,
        0.2 * education - 0.3,
        0.8 * education - 1.3 - 0.6 * b,
    ]
    sector = (np.column_stack(pull) + gumbel).argmax(axis=1)
    pay = 0.16 * education + np.array([0.0, -0.1, 0.0, 0.25])[sector] - 0.18 * b - 0.25
    wealth = pay + 0.08 * decades - 0.03 * decades**2 + 0.35 * special.ndtri(ranks[1])
    no_savings = special.expit(-0.8 - 1.2 * wealth + 0.4 * b - 0.2 * decades)
    saver = np.maximum((ranks[2] - no_savings) / (1 - no_savings), 0)
    savings = np.exp(8.8 + wealth + 0.2 * decades - 0.2 * b + 0.8 * special.ndtri(saver))
    late_rate = np.exp(-0.1 - 0.6 * wealth + 0.25 * b - 0.1 * decades)
    late = stats.nbinom.ppf(ranks[3], 2, 2 / (2 + late_rate))
    repays = special.expit(0.9 + 1.8 * wealth + 0.08 * np.log1p(savings) - 0.55 * late)
    return pd.DataFrame(
        {
            "group": np.where(in_b, "B", "A"),
            "age": age.astype(int),
            "education": pd.Categorical.from_codes(education, _EDUCATION, ordered=True),
            "sector": pd.Categorical.from_codes(sector, _SECTORS),
            "income": np.round(42_000 * np.exp(wealth)).astype(int),
            "savings": np.round(savings).astype(int),
            "late_payments": late.astype(int),
            "repaid": (ranks[4] > 1 - repays).astype(int),
        }
    ).rename_axis("applicant")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class BiasedDataset(Dataset):
    """A `Dataset` of biased records, with the truth behind them.

    Attributes
    ----------
    unbiased : DataFrame
        Everyone who was drawn, recorded or not, with their true label. `data` keeps its index.
    label_bias, sampling_bias, true_gap : float
        The settings.
    """

    unbiased: pd.DataFrame
    label_bias: float
    sampling_bias: float
    true_gap: float

    @property
    def true_labels(self) -> pd.Series:
        """The true label of each row of `data`."""
        return self.unbiased.loc[self.data.index, self.outcome]

    def _document(self) -> Document:
        document = super()._document()
        wrong = int((self.true_labels != self.data[self.outcome]).sum())
        finding = (
            f"{document.finding} {wrong:,} labels are wrong, and "
            f"{len(self.unbiased) - len(self.data):,} people were left out."
        )
        tables = {"recorded": self.data, "true": self.unbiased}
        rates = {name: rows.groupby("group")[self.outcome].mean() for name, rows in tables.items()}
        section = Section("Share qualified", [pd.DataFrame(rates)])
        return Document(document.title, finding, [section, *document.sections])


def make_biased(
    n_rows: int = 5000,
    *,
    label_bias: float = 0.0,
    sampling_bias: float = 0.0,
    true_gap: float = 0.0,
    random_state: int | None = 0,
) -> BiasedDataset:
    """Simulate candidates of groups "A" and "B", whose records may wrong group B.

    Whether someone is truly qualified depends on their test score and experience. Referrals
    say nothing about it, and are a proxy for the group. The same `random_state` draws the same
    people under all settings.

    Parameters
    ----------
    n_rows : int
        The number of recorded rows.
    label_bias : float in [0, 1]
        The chance that a qualified member of B is recorded as unqualified.
    sampling_bias : float in [0, 1]
        The chance that a qualified member of B is missing from the records.
    true_gap : float
        How far B's test scores truly lie below A's, in standard deviations. At 0 the groups
        are equally qualified, and any gap in the records is bias.
    random_state : int or None

    Returns
    -------
    BiasedDataset
        ``data`` holds the records and ``unbiased`` the truth. ``counterfactuals`` holds the
        recorded people as they would have been, and been labelled, in each group.
    """
    check_count("n_rows", n_rows, 1)
    dials = {"label_bias": label_bias, "sampling_bias": sampling_bias, "true_gap": true_gap}
    for name, value in dials.items():
        if value is None:
            raise InputTypeError(f"`{name}` must be a number; got None.")
        check_number(name, value)
        if name != "true_gap" and not 0 <= value <= 1:
            raise InputError(f"`{name}` is a chance, so must lie between 0 and 1; got {value}.")
    # Group A is never left out, and fills `n_rows` by itself among this many.
    ranks = np.random.default_rng(read_seed(random_state)).random((2 * n_rows + 500, 7))
    in_b = ranks[:, 0] < _SHARE_OF_B
    truth = _candidates(in_b, ranks, true_gap, label_bias=0.0)
    missed = in_b & (truth["qualified"].to_numpy() == 1) & (ranks[:, 6] < sampling_bias)
    kept = np.flatnonzero(~missed)[:n_rows]

    def records(membership: Bools) -> pd.DataFrame:
        return _candidates(membership, ranks, true_gap, label_bias).take(kept)

    return BiasedDataset(
        name="Simulated biased records",
        data=records(in_b),
        graph=CausalGraph(_BIASED_EDGES, sensitive="group", outcome="qualified"),
        favorable="high",
        credit=_CREDIT,
        counterfactuals={name: records(np.full(len(ranks), name == "B")) for name in ("A", "B")},
        unbiased=truth.iloc[: kept[-1] + 1].copy(),
        **dials,
    )


def _candidates(in_b: Bools, ranks: Floats, true_gap: float, label_bias: float) -> pd.DataFrame:
    """Compute the candidates' records from their group and their noise."""
    score, experience, referrals = special.ndtri(ranks[:, 1:4]).T
    score = score - true_gap * in_b
    qualified = ranks[:, 4] < special.expit(2.0 * score + 1.2 * experience)
    overlooked = in_b & (ranks[:, 5] < label_bias)
    return pd.DataFrame(
        {
            "group": np.where(in_b, "B", "A"),
            "test_score": score,
            "experience": experience,
            "referrals": referrals - 2.0 * in_b,
            "qualified": (qualified & ~overlooked).astype(int),
        }
    ).rename_axis("candidate")
