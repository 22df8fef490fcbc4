"""A simulated lending population whose true counterfactuals are known."""

import numpy as np
import pandas as pd
from scipy import special, stats

from causalfair._utils.arrays import Bools, Floats
from causalfair.datasets.dataset import Dataset
from causalfair.graph import CausalGraph
from causalfair.inputs.settings import check_count, read_seed

_EDUCATION = ["basic", "secondary", "college", "graduate"]
_SECTORS = ["industry", "services", "public", "technology"]
_EDGES = """
    group -> {education sector income savings late_payments}
    age -> {education income savings late_payments}
    education -> {sector income}
    sector -> income
    income -> {savings late_payments repaid}
    {savings late_payments} -> repaid
"""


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
        return _population(membership, age.astype(float), ranks, gumbel)

    return Dataset(
        name="Simulated lending",
        data=population(in_b),
        graph=CausalGraph(_EDGES, sensitive="group", outcome="repaid"),
        favorable="high",
        credit="Simulated by causalfair. No row is a real person.",
        counterfactuals={name: population(np.full(n_rows, name == "B")) for name in ("A", "B")},
    )


def _population(in_b: Bools, age: Floats, ranks: Floats, gumbel: Floats) -> pd.DataFrame:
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
