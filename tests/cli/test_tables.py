"""Files as people save them give the clean file's table, or a message that names the cause."""

import gzip
import random
import sys
from collections import Counter

import pandas as pd
import pytest

import causalfair as cf
from causalfair.cli.arguments import parser
from causalfair.cli.tables import Wanted, read_table
from causalfair.inputs.errors import collected_warnings

COLUMNS = ["town", "net pay", "garage", "score", "repaid"]


@pytest.fixture
def read(tmp_path):
    def table(content, *flags, name="data.csv", columns=COLUMNS):
        if content is not None:
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        command = ["check", str(tmp_path / name), "--graph", "", "--sensitive", "", *flags]
        found = read_table(parser().parse_args(command), Wanted(columns))
        table.notes = {note.kind: note for note in found.notes}
        return found.data

    return table


def same(found, applicants):
    pd.testing.assert_frame_equal(found, applicants[COLUMNS], check_dtype=False, check_exact=True)


def csv(table, **options):
    return table.to_csv(index=False, lineterminator="\n", **options)


SAME = {
    "clean": csv,
    "byte-order mark": lambda t: "\ufeff" + csv(t[COLUMNS], quoting=1),
    "CRLF": lambda t: csv(t).replace("\n", "\r\n"),
    "semicolons and decimal commas": lambda t: csv(t, sep=";", decimal=","),
    "tabs": lambda t: csv(t, sep="\t"),
    "empty rows": lambda t: "\n" + csv(t).replace("\n0007", "\n\n,,,,,\n0007") + ",,,,,\n\n",
    "spaces": lambda t: csv(t.assign(town=t.town.mask(t.index < 9, " " + t.town + " "))),
    "thousands": lambda t: csv(t.assign(**{"net pay": t["net pay"].map("{:,}".format)})),
    "capital truth": lambda t: csv(t).replace("True", "TRUE"),
    "spaces between fields": lambda t: csv(t, sep=" "),
    "Excel's sep line": lambda t: "sep=;\n" + csv(t, sep=";"),
    "capitals in the header": lambda t: csv(t.rename(columns=str.upper)),
    "an underscore for a space": lambda t: csv(t).replace("net pay", "Net_Pay"),
    "wide letters in the header": lambda t: csv(t).replace("town", "\uff54own"),
    "commas in a name, among semicolons": lambda t: csv(t, sep=";", decimal=",").replace(
        "id", "a, b, c, d, e, f, g", 1
    ),
    "a comma in a name, among tabs": lambda t: csv(t, sep="\t").replace("id", "id, old", 1),
    "a long unused cell": lambda t: csv(t).replace("\n0007", "\n" + "x" * 200_000),
    "equal twins": lambda t: csv(t[[*t, "score"]]),
    "unequal twins that are unused": lambda t: csv(t.assign(x=1)).replace(",x\n", ",id\n"),
    "a label in two Unicode forms": lambda t: csv(t).replace("Köln", "Ko\u0308ln", 3),
    "a trailing separator": lambda t: csv(t).replace("\n", ",\n"),
    "a title": lambda t: "Loans, 2025\n\n" + csv(t, sep=";"),
    "a final dot": lambda t: csv(t).replace("Köln", "Köln.", 3),
    "a wide letter": lambda t: csv(t).replace("Köln", "\uff2böln", 3),
    "case": lambda t: csv(t).replace("Köln", "KÖLN", 3),
    "a title with the columns' names": lambda t: "score by town\n# repaid\n" + csv(t, sep=" "),
    "a padded title": lambda t: "Loans,,,,,\nExported,2026-03-31,,,,\n,,,,,\n" + csv(t),
    "a row of units": lambda t: csv(t).replace("repaid\n", "repaid\n,,EUR,,-,\n"),
    "notes below": lambda t: csv(t) + "\nSource: payroll,,,,,\nConfidential\n",
    "decomposed accents": lambda t: csv(t).replace("ö", "o\u0308"),
    "a NUL after a label": lambda t: csv(t).replace("Köln", "Köln\0", 1),
    "a code fence": lambda t: f"```csv\n{csv(t)}```\n",
}
MENDED = {
    "cp1252": (lambda t: csv(t).encode("cp1252"), ["--encoding", "cp1252"]),
    "utf-16": (lambda t: csv(t, sep="\t").encode("utf-16"), ["--encoding", "utf-16"]),
    "another separator": (lambda t: csv(t, sep="~"), ["--sep", "~"]),
    "a person above the header": (lambda t: "1,a,2,b,3,c\n" + csv(t), ["--skip-rows", "1"]),
}


@pytest.mark.parametrize("form", SAME)
def test_forms_that_need_no_flag(read, applicants, form):
    same(read(SAME[form](applicants)), applicants)


@pytest.mark.parametrize("form", MENDED)
def test_the_message_names_the_flag_that_mends_it(read, applicants, form):
    write, flags = MENDED[form]
    with pytest.raises(cf.InputError, match=flags[0]):
        read(write(applicants))
    same(read(write(applicants), *flags), applicants)


def test_other_formats(read, applicants, tmp_path):
    applicants.to_parquet(tmp_path / "a.parquet")
    applicants.to_excel(tmp_path / "a.xlsx", index=False)
    same(read(None, name="a.parquet"), applicants)
    same(read((tmp_path / "a.parquet").read_bytes(), name="a.parquet.gzip"), applicants)
    same(read(None, name="a.xlsx"), applicants)
    same(read(None, "--decimal", ",", name="a.xlsx"), applicants)
    same(read(gzip.compress(csv(applicants).encode()), name="a.csv.gz"), applicants)


def test_a_workbooks_typed_numbers_are_not_guessed_and_its_notes_sheet_is_passed(read, tmp_path):
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        pd.DataFrame({"Read me": ["Loans"]}).to_excel(book, sheet_name="notes", index=False)
        pd.DataFrame({"a": [3.376, 866], "b": ["3.376", "866"]}).to_excel(book, index=False)
    assert read(None, name="a.xlsx", columns=["a"]).a.tolist() == [3.376, 866]
    with pytest.raises(cf.InputError, match="column 'b' could be"):
        read(None, name="a.xlsx", columns=["a", "b"])
    with pytest.raises(cf.InputError, match="no xlsx workbook"):
        read("a,b\n1,2\n", name="a.xlsx")


def test_a_workbook_with_two_sheets_and_a_title(read, applicants, tmp_path):
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        applicants.head().to_excel(book, sheet_name="old", index=False)
        applicants.to_excel(book, sheet_name="new", index=False, startrow=3)
        book.sheets["new"]["A2"] = "Loans"
    with pytest.raises(cf.InputError, match="--sheet"):
        read(None, name="a.xlsx")
    same(read(None, "--sheet", "new", name="a.xlsx"), applicants)
    assert "line 4" in read.notes["title"]


@pytest.mark.parametrize("content", ['a,b\n"1,234",x\n7,x\n', "a;b\n1,234;x\n7;x\n"])
def test_a_number_with_two_readings_is_not_guessed(read, content):
    with pytest.raises(cf.InputError, match=r"Line 2: '1,234'.*--decimal"):
        read(content, columns=["a"])
    assert read(content, "--decimal", ".", columns=["a"]).a.tolist() == [1234, 7]
    assert read(content, "--decimal", ",", columns=["a"]).a.tolist() == [1.234, 7]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a;b\n1.234;x\n7;x\n", "--decimal"),
        ("a,b\n12.500,x\n866,x\n", "--decimal"),
        ("a,b\n1,x\n2,x\nabout 3,x\n", r"Line 4.*'about 3'.*--missing.*--categorical"),
        ("a,b\n12%,x\n0.13,x\n", "Line 3.*one unit"),
        ("a,b\n$12,x\n€13,x\n", "Line 3.*one unit"),
        ("a\n950\n" + "".join(f"{i}k\n" for i in range(1, 20)), "Line 3.*one unit"),
        ("a,b\n$3.499,x\n$3.599,x\n", "--decimal"),
        ("a;b\n1,799 €;x\n1,899 €;x\n", "--decimal"),
        ("a,b\n1,x\n2,x\n3,x\ninf,x\n", "Line 5.*'inf'"),
        ("a,b\n,x\n,y\n", "no values"),
        ("a\nearly 2024\n2024-01-05\n2024-01-06\n", "Line 2.*dates"),
        ("a,b\n2024-01-05,x\n2024-02-30,x\n", "Line 3.*dates.*'2024-02-30'"),
        ("a,b\n1,x\n2,5,x\n", "Line 3 has 3 fields"),
        ("a,b\n1,x\n2\n", "Line 3 has 1 fields"),
        ('a,b\n1,"x\n2,y\n', "Line 2.*quotes"),
        ("a,a\n1,1\n1,2\n", "twice, and on line 3"),
        ("A,\uff41\n1,2\n", "could be any of"),
        ("30, f, yes\n31, m, no\n", "no header.*--names"),
        ("a,b\n", "no rows"),
        ("", "empty"),
    ],
)
def test_what_cannot_be_read_is_named(read, content, message):
    with pytest.raises(cf.InputError, match=message):
        read(content, columns=["a"])


def test_codes_can_be_declared_labels(read):
    table = read("a,b\n3,1\n1,2\n2,3+\n", "--categorical", "a", "--categorical", "b", columns=[])
    assert table.a.cat.categories.tolist() == [1, 2, 3]
    assert table.b.tolist() == ["1", "2", "3+"]


@pytest.mark.parametrize(
    "codes",
    [
        ["01", "1", "001"],
        ["1.1", "1.10", "2"],
        ["1E5", "7", "NA"],
        [f"{10**17 + i}" for i in range(3)],
    ],
)
def test_declared_codes_stay_as_typed(read, codes):
    assert read("\n".join(["a", *codes]), "--categorical", "A", columns=["a"]).a.tolist() == codes


def test_codes_that_merge_as_numbers_are_not_merged_in_silence(read):
    with pytest.warns(cf.AuditWarning, match="'01' as 1.*--categorical"):
        assert read("a\n01\n1\n2\n", columns=["a"]).a.tolist() == [1, 1, 2]


@pytest.mark.parametrize(
    "second",
    [
        csv,
        lambda t: "\ufeff" + csv(t, quoting=1),
        lambda t: csv(t.rename(columns=str.title)),
        lambda t: csv(t.iloc[:, ::-1].assign(extra=1)),
    ],
)
def test_a_second_header_is_skipped_with_a_note(read, applicants, second):
    same(read(csv(applicants[:100]) + second(applicants[100:])), applicants)
    assert "102" in read.notes["skipped_lines"]


def test_rows_that_only_resemble_a_header_or_totals_are_kept(read):
    assert len(read("0,1\n0,1\n1,0\n", columns=["0", "1"])) == 2
    assert len(read("cover,b\ntotal,1\ncover,2\ntotal,3\n", columns=["cover", "b"])) == 3
    assert not read.notes


def test_a_last_row_of_totals_is_skipped_with_a_note(read, applicants):
    same(read(csv(applicants[COLUMNS]) + "Total,400000.5,,200.1,\n"), applicants)
    assert "242" in read.notes["skipped_lines"]
    export = "a,b\nf,1\nm,2\nTotal,3\n"
    assert read(export * 2, columns=[*"ab"]).b.tolist() == [1, 2, 1, 2]


def test_subtotals_are_warned_of(read):
    with pytest.warns(cf.AuditWarning, match="read as people: 3"):
        read("a,b,c\nf,1,x\nSubtotal,1,\nm,2,y\n", columns=[*"ab"])


@pytest.mark.parametrize("numbers", [[0, 1] * 20, [1, 2, 3]])
def test_a_stray_word_among_numbers_is_a_gap_with_a_caution(read, numbers):
    table = read("\n".join(map(str, ["a", *numbers, "Refused"])), columns=["a"])
    assert table.a.fillna(-1).tolist() == [*numbers, -1]
    assert read.notes["gaps_read"] == "Column 'a' has 1 gap ('Refused')."
    assert read.notes["gaps_read"].severity == "caution"


@pytest.mark.parametrize(
    ("cell", "number"),
    [("64 or older", 64), ("25+", 25), (">= 70", 70), ("Under 18", 18), ("1,000.5 and up", 1000.5)],
)
def test_a_top_or_bottom_code_is_its_number_with_a_note(read, cell, number):
    assert read(f"a\tb\n20\tx\n21\tx\n{cell}\tx\n", columns=["a"]).a.tolist() == [20, 21, number]
    assert f"{cell!r} as {number}" in read.notes["open_end"]


@pytest.mark.parametrize(
    "form", ["%Y-%m-%d", "%d.%m.%Y", "%m/%d/%Y", "%d %b %Y", "%d/%m/%y %H:%M", "%Y-%m", "%b-%Y"]
)
def test_dates_are_dates(read, form):
    dates = pd.Series(pd.to_datetime(["2026-03-31", "2025-01-02", None, "2019-12-01"]))
    found = read(csv(pd.DataFrame({"a": dates.dt.strftime(form), "b": "x"})), columns=["a"]).a
    expected = dates if "%d" in form else dates.dt.to_period("M").dt.to_timestamp()
    pd.testing.assert_series_equal(found, expected, check_names=False, check_dtype=False)


def test_day_or_month_first_is_asked_where_both_fit(read):
    content = "a\n01/01/2026\n01/02/2026\n"
    with pytest.raises(cf.InputError, match=r"Line 3.*01 February or 02 January.*--date-order"):
        read(content, columns=["a"])
    assert read(content, "--date-order", "day-first", columns=["a"]).a.dt.month.tolist() == [1, 2]
    assert read(content, "--date-order", "month-first", columns=["a"]).a.dt.day.tolist() == [1, 2]


def test_merged_labels_are_named_and_can_be_kept_apart(read):
    assert read("a\nF\nf\nF\n", columns=["a"]).a.tolist() == ["F", "F", "F"]
    assert "reads 'f' as 'F'" in read.notes["spellings"]
    assert read("a\nF\nf\nF\n", "--categorical", "a", columns=[]).a.tolist() == ["F", "f", "F"]


def test_files_of_statistical_programs(read, tmp_path, monkeypatch):
    import pyreadstat

    table = pd.DataFrame({"sex": [1.0, 2, 1, 2], "pay": [1.234, 7, -9, 8], "job": [*"abab"]})
    labels = {"sex": {1: "F", 2: "M"}, "pay": {-9: "Refused"}}
    pyreadstat.write_sav(table, tmp_path / "a.sav", variable_value_labels=labels)
    table.to_stata(tmp_path / "a.dta", value_labels=labels, write_index=False)
    pyreadstat.write_xport(table, tmp_path / "a.xpt", file_format_version=5)
    for name in ("a.sav", "a.dta"):
        found = read(None, name=name, columns=[*table]).fillna({"pay": 0})
        assert found.to_dict("list") == {
            "sex": [*"FMFM"],
            "pay": [1.234, 7, 0, 8],
            "job": [*"abab"],
        }
    found = read(None, name="a.xpt", columns=[*table])
    pd.testing.assert_frame_equal(found, table, check_dtype=False)
    monkeypatch.setitem(sys.modules, "pyreadstat", None)
    with pytest.raises(cf.InputError, match="pip install pyreadstat"):
        read(None, name="a.sav")


@pytest.mark.parametrize("sheet", ["people", "other"])
def test_a_stray_cell_in_a_sheets_last_corner_is_passed(read, applicants, tmp_path, sheet):
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        applicants.to_excel(book, sheet_name="people", index=False)
        book.book.create_sheet("other")["A1"] = "Notes"
        book.book[sheet]["XFD1048576"] = "x"
    same(read(None, name="a.xlsx"), applicants)


@pytest.mark.parametrize(
    ("piece", "message"), [(b"1,2\n", "10,000,000 lines"), (b"1,2,", "characters in one line")]
)
def test_a_small_file_that_unpacks_past_a_limit_is_refused(read, piece, message):
    content = gzip.compress(b"a,b\n") + gzip.compress(piece * 1_000_000) * 80
    with pytest.raises(cf.InputError, match=message):
        read(content, name="a.csv.gz", columns=["a"])


def test_marks_are_gaps_among_numbers_and_labels_among_labels(read):
    table = read(
        "a,b,c\nNA,NA,true\n2,EU,N/A\n#N/A,,false\nnull,None,true\n,EU,true\n", columns=[*"abc"]
    )
    assert table.a.fillna(-1).tolist() == [-1, 2, -1, -1, -1]
    assert table.b.fillna("gap").tolist() == ["NA", "EU", "gap", "None", "EU"]
    assert table.c.isna().tolist() == [False, True, False, False, False]
    read("a\n1\nNA\nNA\n", columns=["a"])
    assert read.notes["gaps_read"] == "Column 'a' has 2 gaps ('NA')."


def test_the_user_adds_marks_for_all_columns_or_for_one(read):
    content = "a,b,c\n?,?,9\n-999.0,x,1\n9,y,-999\n"
    table = read(
        content, "--missing", "?", "--missing", "-999", "--missing", "C=9", columns=[*"abc"]
    )
    assert table.isna().to_numpy().tolist() == [[1, 1, 1], [1, 0, 0], [0, 0, 1]]


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["$43,000", "$950", "0"], [43000, 950, 0]),
        (["-$1,200.50", "($30.00)", "$-4", "$(5)"], [-1200.5, -30, -4, -5]),
        (["43.000 €", "950 €"], [43000, 950]),
        (["1.234,50\xa0€", "-3,00\xa0€"], [1234.5, -3]),
        (["£1,000", "£12.5"], [1000, 12.5]),
        (["₹12,34,567", "₹5"], [1234567, 5]),
        (["CHF 1'200.50", "CHF 3"], [1200.5, 3]),
        (["R$ 1.200,50", "R$ 3"], [1200.5, 3]),
        (["1 200 kr", "3 kr"], [1200, 3]),
        (["43,000 USD", "7 USD"], [43000, 7]),
        (["￥1,200", "￥３"], [1200, 3]),  # noqa: RUF001
        (["12%", "7.3 %", "0"], [0.12, 0.073, 0]),
        ([f"{i} kg" for i in range(50, 70)], list(range(50, 70))),
    ],
)
def test_units_are_read_with_a_note(read, cells, numbers):
    assert read(csv(pd.DataFrame({"a": cells, "b": "x"})), columns=["a"]).a.tolist() == numbers
    assert "is read as numbers" in read.notes["unit"]


def test_percentages_can_be_points(read):
    assert read("a\n12%\n7.5%\n", "--percent", "points", columns=["a"]).a.tolist() == [12, 7.5]


@pytest.mark.parametrize(
    "cells",
    [
        ["36 months", "60 months"],
        ["1st", "2nd", "3rd"],
        ["0", "1", "2", "3", "4-5", "6+"],
        [f"{i}{x}" for i in range(9) for x in "ABC"],
    ],
)
def test_labels_that_start_with_a_number_stay_labels(read, cells):
    assert read(csv(pd.DataFrame({"a": cells})), columns=["a"]).a.tolist() == cells


def test_other_columns_settle_the_decimal_mark(read):
    assert read("a\tb\n1,234\t0.5\n", columns=[*"ab"]).a.tolist() == [1234]
    assert read("a\tb\n1.234\t0,5\n", columns=[*"ab"]).a.tolist() == [1234]


@pytest.mark.parametrize("separator", [", ", ";", " "])
def test_a_file_without_a_header_takes_names(read, separator):
    content = "30|f|yes\n41|m|no\n".replace("|", separator)
    table = read(content, "--names", "age, sex,ok", name="adult.data", columns=["sex", "age"])
    assert table.to_numpy().tolist() == [["f", 30], ["m", 41]]
    with pytest.raises(cf.InputError, match=r"for 4 columns.*--names"):
        read(content, "--names", "age,sex,ok,more", columns=["sex"])


def test_an_exact_name_comes_before_a_like_one(read):
    assert read("Sex,sex\n1,2\n", columns=["sex"]).sex.tolist() == [2]
    assert read("a\u0302ge,ÂGE\n1,2\n", columns=["âge"]).âge.tolist() == [1]


@pytest.mark.slow
def test_random_edits_give_a_table_or_an_error_of_one_line(read):
    rng, outcomes = random.Random(0), Counter()
    valid = 'a,b,c\nf,"$1,200.50",12%\nm,$30,NA\nf,$4,3%\na,b,c\nm,($5),1%\nTotal,$9,\n'
    for _ in range(300):
        letters = list(valid)
        for _ in range(rng.randint(1, 3)):
            letters[rng.randrange(len(letters))] = rng.choice(["", "e999", *'",;\t\n\r\0 .-($%0é'])
        try:
            with collected_warnings():
                outcomes[len(read("".join(letters), columns=[*"abc"])) > 0] += 1
        except cf.InputError as error:
            outcomes["\n" in str(error) and "several lines"] += 1
    assert set(outcomes) == {True, False}
