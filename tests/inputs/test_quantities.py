"""Dates, and numbers that are stored as categories or text, give the audit of plain numbers."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import causalfair as cf
from causalfair.inputs.quantities import as_labels, date_readings, read_quantity

GRAPH = cf.CausalGraph("sex -> x; age -> x", sensitive="sex")
DAY_ZERO = pd.Timestamp("1899-12-30")


@pytest.fixture(scope="module")
def staff():
    rng = np.random.default_rng(0)
    sex, age = rng.choice(["F", "M"], 200), rng.integers(20, 65, 200)
    x = (40_000 + 400 * (sex == "M") + 10 * age + rng.normal(0, 300, 200)).round()
    return pd.DataFrame({"sex": sex, "age": age, "x": x})


def days(x):
    return DAY_ZERO + pd.to_timedelta(x, "D")


def refused(x):
    return x.astype(object).fillna("Refused")


# How a column of numbers is stored, and how a model would read it back.
FORMS = {
    "category": (lambda x: x.astype("category"), lambda x: x.astype(float)),
    "integer category": (lambda x: x.astype(int).astype("category"), lambda x: x.astype(float)),
    "ordered": (lambda x: x.astype("category").cat.as_ordered(), lambda x: x.astype(float)),
    "datetime": (days, lambda x: (x - DAY_ZERO).dt.days),
    "date": (lambda x: days(x).dt.date, lambda x: (pd.to_datetime(x) - DAY_ZERO).dt.days),
    "Arrow date": (
        lambda x: days(x).astype(pd.ArrowDtype(pa.date32())),
        lambda x: (x.astype("M8[s]") - DAY_ZERO).dt.days,
    ),
    "time zone": (
        lambda x: days(x).dt.tz_localize("Europe/Berlin"),
        lambda x: (x.dt.tz_localize(None) - DAY_ZERO).dt.days,
    ),
    "text date": (
        lambda x: days(x).dt.strftime("%d.%m.%Y"),
        lambda x: (pd.to_datetime(x, format="%d.%m.%Y") - DAY_ZERO).dt.days,
    ),
    "period": (
        lambda x: days(x).dt.to_period("D"),
        lambda x: (x.dt.to_timestamp() - DAY_ZERO).dt.days,
    ),
    "duration": (lambda x: pd.to_timedelta(x, "D"), lambda x: x.dt.days),
}
STRAYS = {
    "objects": refused,
    "text": lambda x: refused(x).astype(str),
    "categories": lambda x: refused(x).astype("category"),
}


def moved(data):
    return cf.StructuralModel(GRAPH).fit(data).counterfactual(data, "M")["x"]


@pytest.fixture(scope="module")
def expected(staff):
    return moved(staff)


@pytest.mark.parametrize("form", FORMS)
def test_counterfactuals_are_those_of_the_numbers_in_the_columns_own_form(staff, expected, form):
    store, read = FORMS[form]
    found = moved(staff.assign(x=store(staff.x)))
    assert str(found.dtype) == str(store(staff.x).dtype)
    assert read(found).tolist() == expected.tolist() != staff.x.tolist()


@pytest.mark.parametrize("form", STRAYS)
def test_a_stray_text_is_a_gap_and_reaches_the_model_as_that_text(staff, form):
    gapped = staff.assign(x=staff.x.mask(staff.index % np.where(staff.sex == "M", 4, 15) == 0))
    stored = gapped.assign(x=STRAYS[form](gapped.x))
    engine = cf.StructuralModel(GRAPH).fit(stored)
    found = engine.sample(stored, "M", n_draws=8)["x"]
    plain = cf.StructuralModel(GRAPH).fit(gapped).sample(gapped, "M", n_draws=8)["x"]
    assert found.astype(object).tolist() == STRAYS[form](plain).astype(object).tolist()
    assert (found == "Refused").sum() > 8 * gapped.x.isna().sum()
    assert "gaps: 'Refused'" in "".join(engine._fit_notes(["x"]))


@pytest.mark.parametrize("form", ["%Y-%m", "%b-%Y", "%m/%Y", "%Y-%m-15"])
def test_months_stay_months(staff, form):
    months = pd.Series(pd.period_range("2000-01", periods=200, freq="M"))
    x = months[((staff.x - staff.x.min()) // 20).astype(int)].reset_index(drop=True)
    found = moved(staff.assign(x=x.dt.strftime(form)))
    plain = moved(staff.assign(x=12 * x.dt.year + x.dt.month - 1))
    assert found.tolist() == months[plain - 12 * 2000].dt.strftime(form).tolist()


@pytest.mark.slow
@pytest.mark.parametrize("form", ["category", "datetime"])
@pytest.mark.parametrize("library", [pd.DataFrame, pl.from_pandas, dd.from_pandas])
def test_an_audit_gives_the_result_of_the_numbers(staff, form, library):
    def audit(data, read):
        def model(rows):
            return read(rows["x"]).astype(float) + read(rows["age"]).astype(float)

        options = {"sensitive": "sex", "confounders": ["age"], "evidence": False, "n_draws": 8}
        return cf.audit(model, data, threshold=80_700, **options)

    store, read = FORMS[form]
    plain = staff.assign(age=staff.age + 40_000.0)
    stored = plain.assign(x=store(plain.x), age=store(plain.age))
    if library is pl.from_pandas and form == "category":  # its categories are always text
        stored[["x", "age"]] = plain[["x", "age"]].astype(str).astype("category")
    found, wanted = audit(library(stored), read), audit(plain, lambda x: x)
    assert len(found.flagged) == len(wanted.flagged) > 20
    assert found.lipschitz.constant == pytest.approx(wanted.lipschitz.constant)


@pytest.mark.parametrize(
    "values",
    [
        pd.Series([1, 2, 3, 4], dtype="category"),
        as_labels(pd.Series(range(50))),
        pd.Series([str(10_000 + i) for i in range(50)]),
        pd.Series([*(f"0{i}" for i in range(100, 150)), "Unknown"]),
        pd.Series(["0", "1", "2", "3", "4-5", "6+"]),
        pd.Series(["0", "1", "2", ">2"]),
        pd.Series(["1", "2", "3", "a", "b", "c"]),
        pd.Series(["1-5", "6-10", "10-12"]),
        pd.Series(["May", "June", "July"]),
    ],
)
def test_codes_stay_labels(values):
    assert read_quantity(values) is None


@pytest.mark.parametrize("top", ["64 or older", "64+", "≥64", "over 64", "64 years and over"])
def test_a_top_code_is_its_number_and_is_written_back(top):
    values = pd.Series([*map(str, range(40, 64)), top])
    quantity = read_quantity(values)
    assert quantity.numbers(values).tolist() == list(range(40, 65))
    assert quantity.cells(pd.Series([64.0, 41.0])).tolist() == [top, "41"]


def test_the_order_of_day_and_month_is_asked_only_where_it_is_unclear():
    assert list(date_readings(["01/02/2024", "13/02/2024"])) == ["%d/%m/%Y"]
    assert list(date_readings(["1/2/2024", "2/13/2024"])) == ["%m/%d/%Y"]
    assert date_readings(["31-Jan-55"])["%d-%b-%y"].dt.year.tolist() == [1955]
    with pytest.raises(cf.InputError, match="day or the month"):
        read_quantity(pd.Series(["01/02/2024", "03/02/2024", "04/05/2024"]))


def test_a_date_that_has_not_come_is_a_gap():
    values = pd.Series(["2020-01-05", "2020-01-06", "2020-01-09", "9999-12-31"])
    assert read_quantity(values).numbers(values).diff().fillna(0).tolist() == [0, 1, 3, 0]


def test_a_date_can_be_set_and_effects_are_shown_over_dates(staff):
    data, day = staff.assign(x=days(staff.x)), pd.Timestamp("2011-01-01")
    report = cf.audit(lambda rows: rows["x"].dt.year, data, GRAPH, evidence=False, n_draws=8)
    assert (report.engine.intervene(data, {"x": day})["x"] == day).all()
    values = cf.conditional_effect(report, "x").curves["value"]
    assert values.between(data.x.min(), data.x.max()).all()
