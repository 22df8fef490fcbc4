"""What the models of LightGBM, XGBoost and CatBoost learnt of their columns, and what they return.

For each library, `*_names` lists the model's columns, `*_inputs` says how it learnt them, and
`*_output` says what it returns. `supported.Library` describes their arguments.
"""

import json
import re
import tempfile
import unicodedata
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from scipy.special import softmax

from causalfair.inputs.errors import InputError, listing
from causalfair.inputs.libraries.intake import (
    Input,
    as_text,
    distinct_cells,
    match_labels,
    paddings,
    told_apart,
    unnamed,
)
from causalfair.inputs.libraries.output import Cut, Output, binary_output, plain_output
from causalfair.inputs.libraries.wrappers import lineage
from causalfair.inputs.tables import holds_numbers

Columns: TypeAlias = Sequence[Hashable]
Rows: TypeAlias = Callable[[], pd.DataFrame | None]


def _numbers(name: Hashable, categorical: bool = False) -> Input:
    return Input(name, "numbers", categorical, strict=True)


def _raw_scores(model: object, objective: str, call: str) -> InputError:
    return InputError(
        f"With the objective {objective!r}, this {type(model).__name__}'s `predict_proba` gives "
        f"raw scores. Pass a function such as `lambda rows: model.predict(rows[columns], {call})`, "
        "and a `threshold` on that scale."
    )


# LightGBM

_BINARY, _MULTICLASS = ("binary", "cross_entropy"), ("multiclass", "multiclassova")


def lightgbm_names(model: Any) -> list[str]:
    names: list[str] = getattr(model, "booster_", model).feature_name()
    if names == [f"Column_{i}" for i in range(len(names))]:
        raise unnamed(model)
    return names


def lightgbm_spelling(column: Hashable) -> str:
    return str(column).replace(" ", "_")


def lightgbm_inputs(model: Any, columns: Columns, rows: Rows) -> list[Input]:
    booster = getattr(model, "booster_", model)
    ranges = dict(zip(columns, lightgbm_ranges(booster), strict=True))
    unordered = [name for name, (categorical, _) in ranges.items() if categorical]
    trained = booster.pandas_categorical or []
    if trained and (table := rows()) is not None:
        owners = _owners(trained, ranges, table)
    elif len(trained) in (0, len(unordered)):
        owners = unordered[: len(trained)]
    else:
        return [Input(name, "text") for name in unordered]
    levels = dict(zip(owners, trained, strict=True))
    complete = _complete_in_training(booster) if levels else set()
    return [
        # A category that was ordered in training is split like a number.
        Input(
            name, "category", name in unordered, tuple(levels[name]), takes_gaps=i not in complete
        )
        if name in levels
        else _numbers(name, name in unordered)
        for i, name in enumerate(columns)
    ]


def lightgbm_output(model: Any, last: Any) -> Output:
    header = _header(getattr(last, "booster_", last))
    objective = header.get("objective", "custom").split()[0]
    if hasattr(last, "booster_"):
        if hasattr(last, "predict_proba") and objective not in (*_BINARY, *_MULTICLASS):
            raise _raw_scores(last, objective, "raw_score=True")
        return plain_output(model)
    if objective in _BINARY:
        return binary_output(model.predict)
    if objective in _MULTICLASS:
        return Output(chances=model.predict, classes=range(int(header["num_class"])))
    return Output(model.predict, remark="raw scores" if objective == "custom" else "")


def lightgbm_ranges(booster: Any) -> list[tuple[bool, list[float]]]:
    """For each column, say whether it is categorical, and list its codes or its two extremes.

    The list is empty for a column that no split could use.
    """
    ranges = []
    for info in _header(booster)["feature_infos"].split():
        values = [] if info == "none" else list(map(float, info.strip("[]").split(":")))
        ranges.append((bool(values) and not info.startswith("["), values))
    return ranges


def _header(booster: Any) -> dict[str, str]:
    """Read the start of the saved form. Unlike `params`, it is the same after loading."""
    lines = booster.model_to_string(num_iteration=1).split("\n\n")[0].split("\n")
    return dict(line.split("=", 1) for line in lines if "=" in line)


def _complete_in_training(booster: Any) -> set[int]:
    """Find the positions of the columns whose splits record that they had no gaps."""
    text = booster.model_to_string()
    features, kinds = (
        map(int, " ".join(re.findall(f"\n{key}=(.*)", text)).split())
        for key in ("split_feature", "decision_type")
    )
    # The third and fourth bit of a split's type say what counts as missing.
    return {feature for feature, kind in zip(features, kinds, strict=True) if not kind & 0b1100}


def _owners(
    trained: list[list[Any]], ranges: dict[Hashable, tuple[bool, list[float]]], table: pd.DataFrame
) -> list[Hashable]:
    """Find the column of each list of categories. LightGBM keeps their order, but no names.

    The lists are dealt out from the left and from the right, to ever more candidates. Where both
    ways agree, there is no other.
    """
    columns = list(ranges)
    stored = [n for n in columns if not (holds_numbers(table[n]) or table[n].dtype.kind == "b")]
    splits_by_label = [n for n in columns if n in stored or ranges[n][0]]

    def fits(name: Hashable, levels: list[Any]) -> bool:
        if max(ranges[name][1], default=0) >= len(levels):
            return False
        if ranges[name][0] and len(splits_by_label) == len(trained):
            return True
        known = list(match_labels(distinct_cells(table[name]), levels))
        return bool(2 * table[name].isin(known).sum() >= table[name].count())

    def dealt(names: list[Hashable], lists: list[list[Any]]) -> list[Hashable]:
        remaining = iter(names)
        return [next((n for n in remaining if fits(n, levels)), None) for levels in lists]

    for names in (stored, splits_by_label, columns):
        owners = dealt(names, trained)
        if None not in owners and owners == dealt(names[::-1], trained[::-1])[::-1]:
            return owners
    raise InputError(
        f"The model was trained on {len(trained)} columns of dtype category, and it is unclear "
        f"which: the data suggests {listing(splits_by_label) or 'none'}. Give that dtype to those "
        "columns and to no others, and write their labels as in its training data."
    )


# XGBoost

_CHANCES = ("binary:logistic", "binary:hinge", "reg:logistic", "multi:softprob", "multi:softmax")


def xgboost_names(model: Any) -> list[str]:
    if (names := _booster(model).feature_names) is None:
        raise unnamed(model)
    return list(names)


def xgboost_spelling(column: Hashable) -> str:
    return " ".join(map(str, column)) if isinstance(column, tuple) else str(column)


def xgboost_inputs(model: Any, columns: Columns, rows: Rows) -> list[Input]:
    booster = _booster(model)
    kinds = zip(columns, booster.feature_types or (), strict=False)
    coded = [name for name, kind in kinds if kind == "c"]
    stored = {}
    if coded and hasattr(booster, "get_categories"):
        pairs = zip(columns, booster.get_categories(export_to_arrow=True).to_arrow(), strict=False)
        stored = {name: levels for name, (_, levels) in pairs if levels is not None}
    if blind := [name for name in coded if name not in stored]:
        raise InputError(
            f"The model did not store the categories of {listing(blind)}, so their codes may "
            "differ from those in training. Pass a function that codes them as in training and "
            "predicts. XGBoost stores categories from version 3.1, but not in a sliced booster."
        )
    return [
        _xgboost_category(name, stored[name], rows) if name in stored else _numbers(name)
        for name in columns
    ]


def _xgboost_category(name: Hashable, levels: Any, rows: Rows) -> Input:
    """Read one column's categories from the Arrow array that XGBoost exports.

    From pandas, XGBoost stores UTF-8 bytes beside offsets that count characters, and cuts the
    bytes off at the last offset. From Polars, the offsets count bytes. The table shows which.
    """
    category = partial(Input, name, "category", strict=True, takes_gaps=True)
    if levels.type != "string":
        return category(labels=tuple(levels.to_pylist()))
    offsets = np.frombuffer(levels.buffers()[1], np.int32)[: len(levels) + 1].tolist()
    raw = levels.buffers()[2].to_pybytes()[: offsets[-1]]
    if raw.isascii():
        return category(labels=tuple(levels.to_pylist()))
    # Only categories of these lengths, which start with the same bytes, get the same codes again.
    text = max((raw + tail * 3 for tail in (b"\x9f", b"\xa0")), key=lambda b: len(_decoded(b)))
    padded = _decoded(text) + "".join(chr(0x4E00 + i % 20_000) for i in range(len(raw)))
    aliases = tuple(padded[start:end] for start, end in pairwise(offsets))
    if (table := rows()) is None:
        return category(labels=aliases)
    cells = [cell for cell in distinct_cells(table[name]) if isinstance(cell, str)]
    by_bytes = [_decoded(raw[start:end]) for start, end in pairwise(offsets)]
    by_characters, doubt = _restored(raw, offsets, aliases, table[name])
    if len(match_labels(cells, by_bytes)) > len(match_labels(cells, by_characters)):
        return category(labels=tuple(by_bytes), aliases=aliases)
    return category(labels=tuple(by_characters), doubt=doubt)


def _decoded(raw: bytes) -> str:
    return raw.decode("utf-8", errors="ignore")


def _restored(
    raw: bytes, offsets: list[int], stand_ins: Sequence[str], values: pd.Series
) -> tuple[list[str], str]:
    """Complete the categories that were cut off with the table's labels of the same lengths.

    Where several fit, they are taken in the order of the table's dtype, or else sorted, as pandas
    would have. The second result then says so.
    """
    whole = sum(end <= len(_decoded(raw)) for end in offsets[1:])
    labels = list(stand_ins[:whole])
    start = raw[len("".join(labels).encode()) :]
    typed = isinstance(values.dtype, pd.CategoricalDtype)
    cells = values.cat.categories.tolist() if typed else sorted(distinct_cells(values), key=str)
    known = match_labels(cells, labels)
    spare = [cell for cell in cells if cell not in known and isinstance(cell, str)]
    guessed = []
    for stand_in in stand_ins[whole:]:
        fitting = [c for c in spare if len(c) == len(stand_in) and c.encode().startswith(start)]
        labels.append(fitting[0] if fitting else stand_in)
        spare, start = [cell for cell in spare if cell != labels[-1]], b""
        if len(fitting) > 1:
            guessed += fitting
    if not guessed:
        return labels, ""
    return labels, (
        f"XGBoost did not store the last categories of {values.name!r}. They are taken to have "
        f"stood in the order {listing(dict.fromkeys(guessed), 5)} in training."
    )


def xgboost_output(model: Any, last: Any) -> Output:
    booster = _booster(last)
    learner = json.loads(booster.save_config())["learner"]
    objective = learner["objective"]["name"]
    if booster is not last:
        if hasattr(last, "predict_proba") and objective not in _CHANCES:
            raise _raw_scores(last, objective, "output_margin=True")
        return plain_output(model)
    if learner["gradient_booster"]["name"] != "gblinear":
        _check_rounds(booster)
    if objective == "binary:logistic":
        return binary_output(partial(_predict, booster))
    if objective.startswith("multi:"):
        count = int(learner["learner_model_param"]["num_class"])
        return Output(chances=partial(_class_chances, booster), classes=range(count))
    if objective == "binary:hinge":
        return Output(partial(_predict, booster), classes=[0, 1])
    remark = "raw scores" if objective == "binary:logitraw" else ""
    return Output(partial(_predict, booster), remark=remark)


def _booster(model: Any) -> Any:
    return model.get_booster() if hasattr(model, "get_booster") else model


def _check_rounds(booster: Any) -> None:
    """Refuse a booster that stopped early: it uses all rounds, but estimators stop at the best."""
    best, rounds = booster.attr("best_iteration"), booster.num_boosted_rounds()
    if best is not None and int(best) + 1 < rounds:
        raise InputError(
            f"This Booster stopped early: it has {rounds} rounds, and was best after "
            f"{int(best) + 1}. If only those are used, pass a function that predicts with "
            f"`iteration_range=(0, {int(best) + 1})`. If all are, call "
            "`booster.set_attr(best_iteration=None)` first."
        )


def _predict(booster: Any, rows: pd.DataFrame, margins: bool = False) -> Any:
    from xgboost import DMatrix

    return booster.predict(DMatrix(rows, enable_categorical=True), output_margin=margins)


def _class_chances(booster: Any, rows: pd.DataFrame) -> Any:
    """Compute the chances from the margins, since `multi:softmax` predicts a class's number."""
    return softmax(_predict(booster, rows, margins=True), axis=1)


# CatBoost. It keeps only a hash of each label's text, so its labels cannot be listed. Instead we
# ask whether it knows the table's labels, and the usual other spellings of those that it does not.

_GAP_TEXTS = ("nan", "None", "<NA>", "", "NA", "N/A", "NaN", "null", "NULL", "?")
_MOST_RESPELLED = 3000
_MOST_PROBED = 60
_PROBE_ROWS = 5
_HASH_FACTOR = 0x4906BA494954CB65  # as in the Python code that CatBoost exports


def catboost_names(model: Any) -> list[str]:
    names: list[str] = model.feature_names_
    if names == [str(i) for i in range(len(names))] or not all(names):
        raise unnamed(model)
    return names


def catboost_inputs(model: Any, columns: Columns, rows: Rows) -> list[Input]:
    labelled = model.get_cat_feature_indices()
    free = {*model.get_text_feature_indices(), *model.get_embedding_feature_indices()}
    numbers = [_numbers(n) for i, n in enumerate(columns) if i not in free and i not in labelled]
    if not labelled or (table := rows()) is None:
        return numbers + [Input(columns[i], "text") for i in labelled]
    # CatBoost cannot export a model with text or embedding features.
    tables, in_splits = ({}, set()) if free else _catboost_statistics(model)
    probe = table.head(_PROBE_ROWS).copy()
    for each in numbers:
        probe[each.name] = each.settled(table[each.name]).write(probe[each.name])
    for position in labelled:
        probe[columns[position]] = [as_text(cell) for cell in probe[columns[position]].tolist()]
    found = []
    for position in labelled:
        name = columns[position]
        texts = [as_text(cell) for cell in table[name].value_counts().loc[lambda n: n > 0].index]
        if position in tables:
            labels = _known_spellings(texts, partial(_counted, tables[position]), _MOST_RESPELLED)
        else:
            known = partial(told_apart, partial(_catboost_margins, model), probe, name)
            labels = _known_spellings(texts, known, _MOST_PROBED)
            # A label that no split uses is scored like a new one, and yet may have been seen.
            if labels or position not in in_splits or len(texts) < 2:
                matched = match_labels(texts, labels)
                labels += [text for text in texts if text not in matched]
        found.append(Input(name, "text", labels=tuple(labels)))
    return numbers + found


def _known_spellings(
    texts: list[str], known: Callable[[list[str]], list[str]], limit: int
) -> list[str]:
    """List the texts that `known` keeps, or else their other spellings, and words for a gap."""
    exact = dict.fromkeys(known(texts))
    others = [text for text in texts if text not in exact][:limit]
    spellings = [spelling for text in others for spelling in _spellings(text)]
    # The command line must notice a twin that only its spaces tell apart.
    spellings += [padded for text in list(exact)[:limit] for padded in (f" {text}", f"{text} ")]
    return list(exact | dict.fromkeys(known(list(dict.fromkeys([*spellings, *_GAP_TEXTS])))))


def _spellings(text: str) -> Iterator[str]:
    """Yield the usual ways in which another program would have stored a label."""
    bare = text.strip()
    forms = [bare, bare.lower(), bare.upper(), bare.title(), bare.capitalize()]
    forms += [unicodedata.normalize("NFC", bare), unicodedata.normalize("NFD", bare)]
    whole = bare.removesuffix(".0")
    if whole.isdecimal():
        number = str(int(whole))
        forms += [f"{number}.0", *(number.zfill(width) for width in range(1, 13))]
    for truth in (("0", "False"), ("1", "True")):
        if whole.capitalize() in truth:
            forms += truth
    for form in dict.fromkeys(forms):
        yield from (form, f" {form}", f"{form} ", f" {form} ")
    yield from paddings(bare)


def _catboost_statistics(model: Any) -> tuple[dict[int, set[int]], set[int]]:
    """Read the keys of each column's target statistics, and which columns have one-hot splits.

    Columns go by their position. Such a table has a key for every label seen in training.
    """
    saved = _catboost_json(model)
    features = saved["features_info"].get("categorical_features", [])
    positions = {each["feature_index"]: each["flat_feature_index"] for each in features}
    tables = {}
    for description, table in saved.get("ctr_data", {}).items():
        first, *others = json.loads(description)["identifier"]
        if not others and first["combination_element"] == "cat_feature_value":
            keys = table["hash_map"][:: table["hash_stride"]]
            tables[positions[first["cat_feature_index"]]] = set(map(int, keys))
    return tables, {each["flat_feature_index"] for each in features if each.get("values")}


def _catboost_json(model: Any, pool: Any = None) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.json")
        model.save_model(str(path), "json", pool=pool)
        return json.loads(path.read_bytes())


def _counted(keys: set[int], texts: list[str]) -> list[str]:
    """Keep the texts that have a key in a table of target statistics."""
    from catboost import CatBoostRegressor, Pool

    if not texts:
        return []
    # CatBoost reveals its hashes only when it exports a model beside data of the same columns.
    toy = CatBoostRegressor(1, verbose=0, allow_writing_files=False, thread_count=1)
    toy.fit([["a"], ["b"]], [0, 1], cat_features=[0])
    exported = _catboost_json(toy, Pool([[text] for text in texts], cat_features=[0]))
    hashes = {
        each["value"]: each["hash"] for each in exported["features_info"]["cat_features_hash"]
    }
    signed = {text: (value ^ 2**31) - 2**31 for text, value in hashes.items()}
    return [t for t in texts if t in signed and _HASH_FACTOR**2 * signed[t] % 2**64 in keys]


def _catboost_margins(model: Any, rows: pd.DataFrame) -> Any:
    named = rows.set_axis(model.feature_names_, axis=1)
    return model.predict(named, prediction_type="RawFormulaVal")


def catboost_output(model: Any, last: Any) -> Output:
    if not last.is_fitted():
        raise InputError(f"This {type(last).__name__} is not fitted. Call `fit` first.")
    loss = last.get_all_params().get("loss_function", "").split(":")[0]
    if loss in ("MultiLogloss", "MultiCrossEntropy"):
        raise InputError(
            f"This {type(last).__name__} predicts several targets. Pass a function that returns "
            "the score for one."
        )
    found, kinds = plain_output(model), lineage(last, "catboost")
    if not kinds & {"CatBoostClassifier", "CatBoostRegressor", "CatBoostRanker"}:
        # Its `predict` gives raw values, where the estimators give probabilities and means.
        if found.classes:
            chances = partial(model.predict, prediction_type="Probability")
            found = Output(chances=chances, classes=found.classes, remark="its probability")
        elif loss in ("Poisson", "Tweedie"):
            found = Output(partial(model.predict, prediction_type="Exponent"), remark="its mean")
    if "CatBoostClassifier" in kinds and len(found.classes) == 2:
        value = last.get_probability_threshold()
        if value != 0.5:
            return replace(found, cut=Cut(value, found.classes[1], inclusive=False))
    return found
