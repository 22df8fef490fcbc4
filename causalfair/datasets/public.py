"""Law school, COMPAS, Adult and German credit: finding, checking and reading their files."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from pandas.api.types import is_list_like
from platformdirs import user_cache_path

from causalfair.datasets.dataset import Dataset
from causalfair.graph import CausalGraph
from causalfair.inputs.errors import InputError
from causalfair.inputs.settings import check_choice
from causalfair.inputs.tables import require_columns

_FOLDER_VARIABLE = "CAUSALFAIR_DATA"

_ORIGIN = "https://raw.githubusercontent.com/"
_BLOCK = "The graph assumes no order among the mediators."
_ETHICML = (
    f"{_ORIGIN}wearepal/EthicML/629a6c4e2342fceaa1167a49f46149f3e7c18ba2/ethicml/data/csvs/raw/"
)


@dataclass(frozen=True)
class PublicFile:
    """A published file: where it is, and how to tell that a copy is the right one."""

    url: str
    sha256: str
    n_rows: int
    values_digest: str  # of the columns that are read, so that a re-saved copy has the same one

    @property
    def name(self) -> str:
        return self.url.rsplit("/", 1)[1]

    def read(self, dtypes: dict[str, Any], **options: Any) -> pd.DataFrame:
        """Read the named columns, and refuse a file that is not the published table."""
        path = self._locate()
        remedy = f"Replace it with the file from {self.url}."
        try:
            table = pd.read_csv(
                path, dtype=dtypes, skipinitialspace=True, keep_default_na=False, **options
            )
            require_columns(table, dtypes, "The field")
            table = table[list(dtypes)]
        except ValueError as error:
            cause = str(error).strip().rstrip(".")
            raise InputError(
                f"Cannot read {path} as the published table: {cause}. {remedy}"
            ) from error
        if len(table) != self.n_rows:
            raise InputError(f"{path} has {len(table):,} rows, not {self.n_rows:,}. {remedy}")
        if digest(table) != self.values_digest and _sha256(path.read_bytes()) != self.sha256:
            raise InputError(
                f"{path} differs from the published table in a value, a label's spelling or the "
                f"order of its rows. {remedy}"
            )
        return table

    def _locate(self) -> Path:
        """Find the user's own copy or the cached one, or else download the file."""
        folder = os.environ.get(_FOLDER_VARIABLE)
        # A user's own copy may be trimmed or re-saved, and pooch would overwrite it.
        if folder and (own := Path(folder).expanduser() / self.name).is_file():
            return own
        cache = Path(folder).expanduser() if folder else user_cache_path("causalfair")
        if (kept := cache / self.name).is_file() and _sha256(kept.read_bytes()) == self.sha256:
            return kept
        import pooch  # only to download: in a notebook without ipywidgets, importing it warns

        try:
            return Path(pooch.retrieve(self.url, f"sha256:{self.sha256}", self.name, cache))
        except OSError as error:
            raise OSError(
                f"Cannot download {self.url} into {cache}. Fetch it by hand, and set "
                f"{_FOLDER_VARIABLE} to the folder that holds {self.name}."
            ) from error


def digest(table: pd.DataFrame) -> str:
    """Hash a table's values, in a form that survives saving the file anew."""
    text = table.to_csv(index=False, lineterminator="\n", float_format="%.6g")
    return _sha256(text.encode())[:16]


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


_LAW = PublicFile(
    f"{_ORIGIN}lucasdelara/PI-Fair/88d8b83e82cf17ce57f64a8b930d98537f5c4168/law_data.csv",
    "095fbb4641b0f767feb664388b877a4544ad5a731630623b375e74b5fdbfa715",
    21_791,
    "283940aab9e1b6f6",
)
_COMPAS = PublicFile(
    f"{_ORIGIN}propublica/compas-analysis/bafff5da3f2e45eca6c2d5055faad269defd135a/"
    "compas-scores-two-years.csv",
    "c451db85908b2f7fef1d83203bedf6b71ecda0d5af468d82ae62178f91d0cc7d",
    7_214,
    "83f6f8f9f455602a",
)
_ADULT_TRAIN = PublicFile(
    f"{_ETHICML}adult.data",
    "5b00264637dbfec36bdeaab5676b0b309ff9eb788d63554ca0a249491c86603d",
    32_561,
    "3b8a6abd697a6623",
)
_ADULT_TEST = PublicFile(
    f"{_ETHICML}adult.test",
    "a2a9044bc167a35b2361efbabec64e89d69ce82d9790d2980119aac5fd7e9c05",
    16_281,
    "7043cd91a29b9730",
)
_GERMAN = PublicFile(
    "https://archive.ics.uci.edu/ml/machine-learning-databases/statlog/german/german.data",
    "b21f3d81db8071257d5ff1deaeba1fd4303b62712e6fcc9715c7a86202cb5871",
    1_000,
    "04b743e046e07dbd",
)


def load_law_school(*, sensitive: str | Sequence[str] = "race") -> Dataset:
    """21,791 law students: grades (UGPA), entrance test (LSAT) and first-year average (ZFYA).

    The file comes from the folder in ``CAUSALFAIR_DATA``, or is downloaded once and checked.

    Parameters
    ----------
    sensitive : "race", "sex" or a list of both

    Returns
    -------
    Dataset
    """
    dtypes = {"race": "category", "sex": int, "LSAT": float, "UGPA": float}
    data = _LAW.read(dtypes | {"region_first": "category", "ZFYA": float, "first_pf": float})
    data["sex"] = pd.Categorical.from_codes(data["sex"] - 1, ["Female", "Male"])
    data["first_pf"] = data["first_pf"].astype(int)
    edges = "{race sex} -> {UGPA LSAT ZFYA}; UGPA -> {LSAT ZFYA}; LSAT -> ZFYA"
    return Dataset(
        "Law school",
        data,
        _graph(edges, sensitive, ("race", "sex"), "ZFYA"),
        "high",
        "Collected by the Law School Admission Council (Wightman 1998). The graph joins those of "
        "Kusner et al. (2017) and of Fernandes Machado, Charpentier and Gallic.",
    )


def load_compas(*, sensitive: str | Sequence[str] = "race") -> Dataset:
    """7,214 defendants, their COMPAS ``decile_score``, and whether they were charged again.

    The file comes from the folder in ``CAUSALFAIR_DATA``, or is downloaded once and checked.
    Names and dates in the original are not returned.

    Parameters
    ----------
    sensitive : "race", "sex" or a list of both

    Returns
    -------
    Dataset
    """
    juvenile = ["juv_fel_count", "juv_misd_count", "juv_other_count"]
    dtypes: dict[str, Any] = {"race": "category", "sex": "category", "age": int}
    dtypes |= dict.fromkeys([*juvenile, "priors_count"], int) | {"c_charge_degree": "category"}
    data = _COMPAS.read(dtypes | {"decile_score": int, "two_year_recid": int})
    edges = f"""
        {{race sex age}} -> {{{" ".join(juvenile)}}}
        {{race sex age {" ".join(juvenile)}}} -> {{priors_count c_charge_degree two_year_recid}}
        priors_count -> {{c_charge_degree two_year_recid}}
        c_charge_degree -> two_year_recid
    """
    return Dataset(
        "COMPAS",
        data,
        _graph(edges, sensitive, ("race", "sex"), "two_year_recid"),
        "low",
        "Collected by ProPublica (2016) from Broward County records. The graph is fairadapt's.",
    )


def load_adult(*, full: bool = False) -> Dataset:
    """48,842 census respondents, and whether their ``income`` was over $50,000.

    Both files come from the folder in ``CAUSALFAIR_DATA``, or are downloaded once and checked.
    The training file's 32,561 rows come first. No row is dropped.

    Parameters
    ----------
    full : bool
        By default a ``?`` becomes the category ``"Unknown"``, and the graph is the usual one, of
        eight columns and the outcome. If True, a ``?`` is a missing value, and the graph has
        every column but the survey weight ``fnlwgt``, with the mediators in no known order.

    Returns
    -------
    Dataset
        With sex as the sensitive column.
    """
    dtypes: dict[str, Any] = {
        "age": int,
        "workclass": str,
        "fnlwgt": int,
        "education": str,
        "education_num": int,
        "marital_status": str,
        "occupation": str,
        "relationship": str,
        "race": str,
        "sex": str,
        "capital_gain": int,
        "capital_loss": int,
        "hours_per_week": int,
        "native_country": str,
        "income": str,
    }
    parts = [f.read(dtypes, names=list(dtypes), comment="|") for f in (_ADULT_TRAIN, _ADULT_TEST)]
    data = pd.concat(parts, ignore_index=True)
    data["income"] = data["income"].str.startswith(">50K").astype(int)
    for name in (name for name, dtype in dtypes.items() if dtype is str and name != "income"):
        data[name] = data[name].mask(data[name] == "?", None if full else "Unknown")
        data[name] = data[name].astype("category")
    credit = "Extracted from the 1994 US Census by Becker and Kohavi."
    if full:
        graph = _block_graph(data.drop(columns="fnlwgt"), ["age", "race", "native_country"])
        return Dataset("Adult", data, graph, "high", f"{credit} {_BLOCK}")
    work = "workclass hours_per_week occupation capital_gain"
    edges = f"""
        {{sex age native_country}} -> {{marital_status education_num {work} income}}
        marital_status -> {{education_num {work} income}}
        education_num -> {{{work} income}}
        {{{work}}} -> income
    """
    return Dataset(
        "Adult",
        data,
        CausalGraph(edges, sensitive="sex", outcome="income"),
        "high",
        f"{credit} The graph is fairadapt's, with capital gain added.",
    )


def load_german_credit() -> Dataset:
    """1,000 loans from a German bank, and whether each was repaid as agreed (``good_credit``).

    The file comes from the folder in ``CAUSALFAIR_DATA``, or is downloaded once and checked.
    Categories keep their published codes, such as ``"A11"``, because the code book has known
    errors (Groemping 2019). ``sex`` replaces the field "personal status and sex", read as the
    literature reads it. That reading is one of the errors: use the table to try methods, and
    draw no conclusion from it about women and men.

    Returns
    -------
    Dataset
        With sex as the sensitive column, and the mediators in no known order.
    """
    fields = """
        checking_account duration credit_history purpose amount savings employment
        installment_rate personal_status other_debtors residence property age other_plans housing
        existing_credits job dependents telephone foreign_worker good_credit
    """
    numbers = "duration amount installment_rate residence age existing_credits dependents"
    dtypes: dict[str, Any] = dict.fromkeys(fields.split(), "category")
    dtypes |= dict.fromkeys([*numbers.split(), "good_credit"], int)
    data = _GERMAN.read(dtypes, names=list(dtypes), sep=" ")
    male = ~data.pop("personal_status").isin(["A92", "A95"])
    data.insert(0, "sex", pd.Categorical.from_codes(male.astype(int), ["Female", "Male"]))
    data["good_credit"] = (data["good_credit"] == 1).astype(int)
    return Dataset(
        "German credit",
        data,
        _block_graph(data, ["age", "foreign_worker"]),
        "high",
        "Given to the UCI repository by Hans Hofmann (1994), under CC BY 4.0. Its code book has "
        f"known errors, so draw no conclusion from it about women and men. {_BLOCK}",
    )


def _block_graph(data: pd.DataFrame, confounders: list[str]) -> CausalGraph:
    """Build a graph in which sex may cause all but the confounders; the outcome comes last."""
    *inputs, outcome = data.columns
    mediators = frozenset(inputs) - {"sex", *confounders}
    return CausalGraph.from_roles(
        sensitive="sex", mediators=[mediators], confounders=confounders, outcome=outcome
    )


def _graph(edges: str, sensitive: Any, allowed: tuple[str, ...], outcome: str) -> CausalGraph:
    for name in sensitive if is_list_like(sensitive) else [sensitive]:
        check_choice("sensitive", name, allowed)
    return CausalGraph(edges, sensitive=sensitive, outcome=outcome)
