"""The commands and their flags. It imports no library, so that --help is immediate."""

import argparse
import csv
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from causalfair._version import __version__

ENGINES = ("structural", "sequential", "exact", "entropic", "gaussian")
SECTIONS = ("decomposition", "sensitivity", "engines", "placebo")

_ARGUMENT = re.compile(
    r"`(sensitive|outcome|threshold|tolerance|pos_label|favorable|resolving|reference|to|bound"
    r"|n_draws|n_boot|random_state|alpha|confounders|continuous|bands|relative|unknown|min_share"
    r"|sample_weight|uncertain|grades|top_k|within)(?:=([^`]*))?`"
)
_RENAMED = {"random_state": "seed", "confounders": "confounder", "sample_weight": "weight"}
_WHOLE = {"`continuous=True`": "--continuous COL", "`relative=True`": "--relative"}


class UsageError(ValueError):
    """The flags cannot be parsed."""


@dataclass(frozen=True)
class Limit:
    """A number of people, or a percentage of those judged."""

    amount: float
    percent: bool

    def passed_by(self, count: float, judged: int) -> bool:
        return 100 * count > self.amount * judged if self.percent else count > self.amount

    def __str__(self) -> str:
        return f"{self.amount:g}%" if self.percent else f"{self.amount:,.0f}"


class _Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        # A shortened flag would stop working once a later release adds one like it.
        super().__init__(allow_abbrev=False, **settings)

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See `{self.prog} --help`.")


def parser() -> argparse.ArgumentParser:
    top = _Parser(prog="causalfair", description="Causal and counterfactual fairness audits.")
    top.add_argument("--version", action="version", version=f"causalfair {__version__}")
    commands = top.add_subparsers(dest="command", required=True)

    audit = commands.add_parser("audit", help="audit a model, or a column of recorded scores")
    audit.add_argument(
        "data",
        type=Path,
        metavar="DATA",
        help="a CSV, TSV, xlsx, SPSS, Stata, SAS or Parquet file, or a Parquet folder",
    )
    _add_graph(audit, required=False)
    _add_audit(audit)
    _add_outputs(audit.add_argument_group("outputs").add_argument)
    _add_page(audit.add_argument_group("the page that --out writes").add_argument)
    _add_reading(audit.add_argument_group("reading DATA").add_argument)

    check = commands.add_parser("check", help="describe a graph, and test it against data")
    check.add_argument("data", type=Path, metavar="DATA", nargs="?", help="as in audit; optional")
    _add_graph(check, required=True)
    check.add_argument("--alpha", type=float, default=0.05, help="the level, over all tests (0.05)")
    _add_reading(check.add_argument_group("reading DATA").add_argument)

    demo = commands.add_parser("demo", help="audit a model on a simulated lending population")
    demo.add_argument("--out", type=Path, metavar="FILE", help="also write the report as a page")
    return top


def _add_graph(command: argparse.ArgumentParser, required: bool) -> None:
    add = command.add_argument
    add(
        "--graph",
        required=required,
        metavar="TEXT_OR_FILE",
        help="DOT ('a -> b'), DAGitty, GML, Tetrad or Mermaid",
    )
    add("--sensitive", required=True, action="append", metavar="COL", help="repeat it for several")
    add(
        "--continuous",
        action="append",
        default=[],
        metavar="COL",
        help="a sensitive column that is a quantity",
    )
    add("--outcome", metavar="COL", help="what the model predicts")
    add("--seed", type=int, default=0, metavar="N", help="for everything random (0)")


def _add_audit(command: argparse.ArgumentParser) -> None:
    source = command.add_mutually_exclusive_group(required=True)
    source.add_argument("--score", metavar="COL", help="a column of recorded scores or decisions")
    source.add_argument(
        "--model", type=Path, metavar="FILE", help="saved by skops, LightGBM, XGBoost or CatBoost"
    )
    add = command.add_argument
    add(
        "--confounder",
        action="append",
        default=[],
        metavar="COL",
        help="without --graph: not affected by the group",
    )
    add(
        "--uncertain",
        action="append",
        default=[],
        metavar="COL",
        help="without --graph: may be a confounder or a mediator; both are tried",
    )
    add("--trust", action="append", default=[], metavar="TYPE", help="a type that skops may load")
    add("--allow-pickle", action="store_true", help="load a pickle or joblib file, which runs code")
    add("--keep-codes", action="store_true", help="a saved booster learnt -999 as a number")
    add(
        "--threshold",
        type=_threshold,
        metavar="T",
        help="a decision is score > T; or 'median'; or several, as in 0.8,0.93, for grades",
    )
    add("--grades", type=_names, metavar="C,B,A", help="the classes or bands, worst first")
    add("--top-k", type=_top_k, metavar="N", help="a shortlist of the best N, or N%%")
    add("--within", action="append", default=[], metavar="COL", help="each has its own shortlist")
    add("--tolerance", type=float, metavar="T", help="also flag effects larger than T")
    add(
        "--engine", choices=ENGINES, default=ENGINES[0], help="the last three are optimal transport"
    )
    add(
        "--favorable", choices=("high", "low"), default="high", help="the score that is good (high)"
    )
    add("--relative", action="store_true", help="effects and T are shares of a person's score")
    add(
        "--unknown",
        choices=("raise", "exclude"),
        default="raise",
        help="rows without a group or a recorded score (raise)",
    )
    add("--weight", "--sample-weight", metavar="COL", help="survey weights or exposures")
    together = command.add_mutually_exclusive_group().add_argument
    together("--cluster", metavar="COL", help="the id of rows that belong together (detected)")
    together("--no-cluster", action="store_true", help="take all rows as independent")
    add("--pos-label", metavar="LABEL", help="the positive class")
    add("--to", action="append", metavar="GROUP", help="send all there; one for each --sensitive")
    add("--reference", action="append", metavar="GROUP", help="for group measures, like --to")
    bands = command.add_mutually_exclusive_group().add_argument
    bands("--bands", type=_numbers, metavar="25,40,60", help="where bands of --continuous start")
    bands("--n-bands", type=int, metavar="N", help="or how many there are, of about equal size")
    add(
        "--min-share",
        type=float,
        default=0.0,
        metavar="S",
        help="smaller groups are left out of the four-fifths rule (0)",
    )
    add("--resolving", action="append", default=[], metavar="COL", help="accept it, or 'a -> b'")
    add("--bound", type=float, metavar="L", help="the Lipschitz bound")
    add("--n-draws", type=int, default=256, metavar="N", help="draws for each person (256)")
    add("--n-boot", type=int, default=0, metavar="N", help="above 0, intervals by person (0)")
    add("--id", metavar="COL", help="labels the rows; by default they count from 0")
    add("--dask", action="store_true", help="read Parquet in parts, for data beyond memory")
    add("--scheduler", metavar="ADDRESS", help="the same, on the workers of this Dask scheduler")


def _add_outputs(add: Any) -> None:
    add("--out", type=Path, metavar="FILE", help="the report as a page")
    add("--json", type=Path, metavar="FILE", help="every figure")
    add("--flagged", type=Path, metavar="FILE", help="the flagged people as CSV")
    add("--no-individuals", action="store_true", help="keep rows off the screen, page and JSON")
    add(
        "--max-harmed",
        type=_limit,
        metavar="N",
        help="exit 1 on evidence of harm to over N people, or to over N%% of a group",
    )
    add("--by", metavar="COL", help="also audit each period or segment, and say what changed")
    add("--no-evidence", action="store_true", help="save time by not measuring fitting error")


def _add_page(add: Any) -> None:
    add("--title", metavar="TEXT", help="the heading (Fairness audit)")
    add("--model-name", metavar="TEXT", help="what to call the model")
    add("--data-name", metavar="TEXT", help="what to call the data")
    add("--decision", metavar="TEXT", help="the favourable decision, such as 'approved'")
    add("--date", metavar="TEXT", help="the date to show (today)")
    add("--include", action="append", default=[], choices=SECTIONS, help="a further section")


def _add_reading(add: Any) -> None:
    add("--encoding", default="utf-8", metavar="NAME", help="such as cp1252 or utf-16 (utf-8)")
    add("--sep", type=_separator, metavar="CHAR", help="between fields; a character, or 'tab'")
    add("--decimal", choices=(".", ","), metavar="CHAR", help="the decimal mark: '.' or ','")
    add("--skip-rows", type=_count, default=0, metavar="N", help="lines to leave unread at the top")
    add("--names", type=_names, metavar="A,B,C", help="the columns of a file without a header")
    add(
        "--missing",
        action="append",
        default=[],
        metavar="[COL=]MARK",
        help="a gap, such as ? or -999",
    )
    add("--percent", choices=("fraction", "points"), help="12%% is 0.12 (fraction), or 12")
    add("--sheet", metavar="NAME", help="of a workbook that has several")
    add(
        "--categorical",
        action="append",
        default=[],
        metavar="COL",
        help="holds labels or codes, as typed",
    )
    add("--date-order", choices=("day-first", "month-first"), help="of dates such as 01/02/2026")


def _limit(text: str) -> Limit:
    if not re.fullmatch(r"\d+|\d*\.?\d+ ?%", text):
        raise argparse.ArgumentTypeError(f"{text!r} is neither a count nor a percentage such as 5%")
    return Limit(float(text.rstrip("%")), text.endswith("%"))


def _separator(text: str) -> str:
    if len(separator := "\t" if text in ("tab", r"\t") else text) != 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not one character")
    return separator


def _names(text: str) -> list[str]:
    rows = csv.reader([" ".join(text.splitlines())], skipinitialspace=True)
    if not any(names := [name.strip() for name in next(rows)]):
        raise argparse.ArgumentTypeError("give the names with commas between them")
    return names


def _numbers(text: str) -> list[float]:
    try:
        return [float(part) for part in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a list such as 25,40,60") from None


def _threshold(text: str) -> Any:
    if text == "median":
        return text
    try:
        cuts = [float(part) for part in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is no number, list, or 'median'") from None
    if re.fullmatch(r"-?\d+,\d+", text):  # 0,5 or 50,000 would silently make two cuts
        raise argparse.ArgumentTypeError(
            f"{text!r} could be one number or two. Write one without a comma, or two as "
            f"{text.replace(',', '.0,')}"
        )
    return cuts if len(cuts) > 1 else cuts[0]


def _top_k(text: str) -> float:
    if not re.fullmatch(r"\d+|\d*\.\d+|\d*\.?\d+ ?%", text):
        raise argparse.ArgumentTypeError(f"{text!r} is neither a count nor a share such as 10%")
    return int(text) if text.isdecimal() else float(text.rstrip("%")) / (100 if "%" in text else 1)


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of 0 or more")
    return int(text)


def as_flags(message: str) -> str:
    """Rewrite a message of the library, so that it names flags in place of Python arguments."""

    def flag(match: re.Match[str]) -> str:
        name, value = _RENAMED.get(match[1], match[1].replace("_", "-")), match[2] or ""
        if name in ("bands", "unknown"):
            value = re.sub(r"""[][ '"]""", "", value)
        return _WHOLE.get(match[0], f"--{name} {value}".strip())

    return _ARGUMENT.sub(flag, message)
