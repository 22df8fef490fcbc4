"""Makes, stores and opens every kind of object. `test_released.py` stores and loads with it.

    python -P release_probe.py TASK FOLDER

Each task leaves its answer in FOLDER/TASK.pickle. Every release must be able to run this file, so
names that came after the first are used only where `hasattr` finds them.
"""

import inspect
import json
import pickle
import pickletools
import sys
import traceback
from contextlib import suppress
from numbers import Real
from pathlib import Path

import numpy as np
import pandas as pd

import causalfair as cf

WORDING = {"finding", "notes", "skipped", "warnings"}
# The releases stored code of ours in these. It mentions its module, and does not import it.
WITH_BYTECODE = {"gcm mechanism", "audit of a correction"}
# These store a plan for a Dask table, which then runs by the rules of the version that opens it.
COMPUTED_AGAIN = {"lazy result", "audit with Dask"}
FEATURES = ["group", "age", "sector", "income", "late_payments"]


def public_things():
    for module in (cf, cf.datasets, cf.metrics, cf.mitigation):
        for name in module.__all__:
            yield f"{module.__name__}.{name}", getattr(module, name)


def members(kind):
    names = {*dir(kind), *getattr(kind, "__dataclass_fields__", ())}
    return sorted(name for name in names if not name.startswith("_"))


def lending():
    return cf.datasets.make_lending(500)


def engines(data, graph):
    from dowhy import gcm
    from sklearn.linear_model import LinearRegression, LogisticRegression

    def structural(**mechanisms):
        return cf.StructuralModel(graph, mechanisms=mechanisms)

    def gain(parents):
        return np.where(parents["group"] == "A", 1.25, 1.0)

    scaled = cf.KnownEquation(
        lambda parents, noise: noise * gain(parents), lambda parents, value: value / gain(parents)
    )
    hidden = "group -> income -> savings; group -> late_payments; income <-> savings"
    unfitted = {
        "structural": structural(),
        "linear": structural(income="linear"),
        "estimators": structural(income=LinearRegression(), sector=LogisticRegression()),
        "additive equation": structural(income=cf.KnownEquation(lambda p: 8000 * gain(p))),
        "inverted equation": structural(income=scaled),
        "gcm mechanism": structural(
            income=gcm.AdditiveNoiseModel(gcm.ml.create_linear_regressor())
        ),
        "hidden cause": cf.StructuralModel(cf.CausalGraph(hidden, sensitive="group")),
        "sequential": cf.SequentialTransport(graph),
        **{m: cf.OptimalTransport(graph, method=m) for m in ("exact", "entropic", "gaussian")},
    }
    fitted = {name: engine.fit(data) for name, engine in unfitted.items()}
    model = fitted["structural"].to_dowhy()
    back = cf.StructuralModel.from_dowhy(model, sensitive="group", outcome="repaid").fit(data)
    return fitted | {"to dowhy": model, "from dowhy": back}


def results(data, graph, fitted):
    import dask.dataframe as dd
    from sklearn.linear_model import LogisticRegression

    engine, few = fitted["structural"], {"n_draws": 16}
    numbers, y, groups = data[["income", "late_payments"]], data["repaid"], data["group"]
    model = LogisticRegression().fit(numbers, y)
    scores, by_group = model.predict_proba(numbers)[:, 1], {"sensitive_features": groups}
    report = cf.audit(model, data, engine, bound=0.3, **few)
    small = cf.CausalGraph("{group age} -> {income late_payments}", sensitive="group")
    parts, gap = dd.from_pandas(data, npartitions=2), {"reference": "A", "group": "B", "n_boot": 2}
    return {
        "graph": graph,
        "graph check": graph.check(data),
        "falsification": small.falsify(data, max_rows=60, n_permutations=20),
        "identification": graph.identify(),
        "equation": fitted["inverted equation"].mechanisms["income"],
        "biased data": cf.datasets.make_biased(200, label_bias=0.3),
        "audit": report,
        "audit of a lambda": cf.audit(lambda d: d["income"] > 35_000, data, engine, **few),
        "audit of a column": cf.audit("repaid", data, engine, **few),
        "audit by transport": cf.audit(model, data, fitted["exact"], resolving=["sector"], **few),
        "audit with Dask": cf.audit(model, parts, engine, **few),
        "lazy counterfactual": engine.counterfactual(parts, "A"),
        "lazy result": cf.counterfactual_fairness(model, parts, engine, **few),
        "refitted": cf.counterfactual_fairness(model, data, small, n_boot=2, **few),
        "explanation": report.explain(report.flagged.index[0]),
        "curves": cf.conditional_effect(report, "age"),
        "diagnosis": engine.diagnose(data, "A"),
        "placebo": cf.placebo(model, data, small, **few),
        "comparison": cf.compare(model, data, [engine, fitted["gaussian"]], **few),
        "decomposition": cf.decompose(model, data, engine, baseline="repaid", **gap),
        "sensitivity": cf.sensitivity(
            model, data.head(60), engine, strengths=[0.4], rivals=[fitted["sequential"]], **few
        ),
        "situation test": cf.situation_test(model, data, engine),
        "plain situation test": cf.situation_test(model, data, sensitive="group"),
        "tradeoff": cf.tradeoff(
            cf.mitigation.PrejudiceRemover(sensitive="group"), data[FEATURES], y, cv=2
        ),
        "group": cf.group_fairness(y, scores, strata=data["sector"], tolerance=0.1, **by_group),
        "scorer": cf.fairness_scorer("equalized_odds", sensitive="group"),
        "lipschitz": cf.lipschitz_fairness(scores, numbers, bound=0.3),
        "consistency": cf.metrics.consistency(scores, numbers),
        "dependence": cf.metrics.dependence(scores, given=y, n_permutations=19, **by_group),
        "reconstruction": cf.metrics.non_reconstruction(scores, n_permutations=19, **by_group),
        "proxies": cf.proxies(data, sensitive="group", features=["income", "sector"]),
        "unawareness": cf.unawareness(model, data, sensitive="group"),
        "noisy groups": cf.mitigation.noisy_group_bound(
            y, scores > 0.5, flip_rates=0.1, **by_group
        ),
    }


def corrections(data):
    from sklearn.linear_model import LogisticRegression

    X, y, methods = data[FEATURES], data["repaid"], cf.mitigation
    graph = cf.CausalGraph("{group age} -> {sector income late_payments}", sensitive="group")
    special = {
        "CausalFeatures": {"graph": graph},
        "CounterfactualAdapter": {"engine": graph, "to": "A"},
        "CounterfactuallyFair": {"estimator": LogisticRegression(), "engine": graph, "n_draws": 4},
        "LipschitzSmoother": {"bound": 0.1, "sensitive": "group"},
        "OptimizedPreprocessing": {"sensitive": "group", "columns": ["income", "sector"]},
    }
    unfitted = {
        name: method(**special.get(name, {"sensitive": "group"}))
        for name in methods.__all__
        if hasattr(method := getattr(methods, name), "fit") and name != "Alternative"
    }
    for method in unfitted.values():
        if "n_epochs" in method.get_params():
            method.set_params(n_epochs=2)
    unfitted["latent features"] = methods.CausalFeatures(graph, level=2)
    return {name: method.fit(X, y) for name, method in unfitted.items()}


def untidy(data):
    """The table with gaps, and with columns that are computed from others."""
    return data.assign(
        savings=data["savings"].mask(data.index % 9 == 0),
        per_year=data["income"] / data["age"],
        bracket=np.digitize(data["income"], [25_000, 40_000]),
        doubled=2 * data["income"] + 1,
        **pd.get_dummies(data["sector"], prefix="in", dtype=int),
    ).drop(columns="sector")


def flexible_engine():
    """An engine with learned equations, which only a large table with a sharp pattern gets."""
    rng = np.random.default_rng(0)
    group, (a, b, noise) = rng.choice(["A", "B"], 3000), rng.normal(size=(3, 3000))
    wave = np.sin(3 * (a + b)) + (group == "A")
    columns = {
        "savings": wave + 0.1 * noise + 0.8 * rng.choice([-1, 1], 3000) * (a > b),
        "late_payments": (wave + 0.3 * rng.normal(size=3000) > 0.5).astype(int),
    }
    data = pd.DataFrame({"group": group, "age": a, "income": b, **columns})
    graph = cf.CausalGraph("{group age income} -> {savings late_payments}", sensitive="group")
    return cf.StructuralModel(graph).fit(data), data


def since_the_second_release(data, graph, fitted):
    """What the first release could not make. An engine of another table comes with that table."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import FixedThresholdClassifier

    engine, few = fitted["structural"], {"n_draws": 16}
    numbers, y = data[["income", "late_payments"]], data["repaid"]
    model = LogisticRegression().fit(numbers, y)
    tuned = FixedThresholdClassifier(LogisticRegression(), threshold=0.7).fit(numbers, y)
    small = cf.CausalGraph("{group age} -> {income late_payments}", sensitive="group")
    narrow = data[["group", "age", "income", "late_payments"]]
    weighted = cf.audit(tuned, narrow, small, sample_weight=1 + data.index % 3, **few)
    by_age = cf.audit(model, narrow, sensitive="age", continuous=True, bands=[30, 45], **few)
    found = cf.find_alternatives(LogisticRegression(), data[FEATURES], y, sensitive="group")
    smoothed = cf.mitigation.WassersteinBarycenter(sensitive="group").fit(data[FEATURES], y)
    chance = np.where(data["group"] == "A", 0.8, 0.1)
    return {
        "flexible": flexible_engine(),
        "weighted audit": weighted,
        "audit by age": by_age,
        "curve": by_age.curve(),
        "audit of an untidy table": cf.audit(
            lambda d: d["savings"].fillna(0) + d["per_year"] + d["doubled"] > 80_000,
            untidy(data),
            sensitive="group",
            confounders=["age"],
            outcome="repaid",
            derived={"per_year": lambda d: d["income"] / d["age"]},
            **few,
        ),
        "subgroups": cf.audit(lambda d: d["income"] > 35_000, data, engine, **few).subgroups(),
        "model comparison": cf.compare_models({"a": model, "b": tuned}, data, engine, **few),
        "audit of a correction": cf.audit(smoothed, data, engine, **few),
        "alternatives": found,
        "alternative": found.best(max_loss=0.05),
        "probable groups": cf.group_fairness(
            None, y, group_probabilities=pd.DataFrame({"A": chance, "B": 1 - chance})
        ),
    }


def asked(thing, data):
    """What a stored object computes anew, from the state that it keeps to itself."""
    from dowhy import gcm

    rows, X = data.head(40), data.filter(FEATURES).head(40)
    if hasattr(thing, "dask"):
        yield "rows", thing
    elif isinstance(thing, gcm.InvertibleStructuralCausalModel):
        gcm.util.general.set_random_seed(0)
        yield "samples", gcm.counterfactual_samples(thing, {"group": lambda _: "A"}, rows)
    elif isinstance(thing, cf.CounterfactualEngine):
        yield "typical", thing.counterfactual(rows, "A")
        yield "draws", thing.sample(rows, "B", n_draws=4)
        yield "summary", thing.summary().select_dtypes("number")
        found = cf.counterfactual_fairness(lambda d: d["savings"], rows, thing, n_draws=8)
        yield "effects", found.scores
    elif hasattr(thing, "fit"):
        for name in ("predict", "predict_proba", "transform"):
            if hasattr(thing, name):
                yield name, pd.DataFrame(getattr(thing, name)(X))
    elif isinstance(thing, cf.CausalGraph):
        yield "edges", pd.DataFrame(thing.edges)
    elif isinstance(thing, cf.KnownEquation):
        engine = cf.StructuralModel(lending().graph, mechanisms={"income": thing})
        yield "typical", engine.fit(data).counterfactual(rows, "A")
    elif callable(thing):
        model = cf.mitigation.CovarianceClassifier(sensitive="group")
        yield "score", thing(model.fit(data[FEATURES], data["repaid"]), X, rows["repaid"])
    else:
        for name in ("summary", "worst_pairs", "roc_curve", "threshold_curve"):
            if hasattr(thing, name):
                yield name, getattr(thing, name)()
        if hasattr(thing, "explain") and len(thing.flagged):
            yield "explanation", thing.explain(thing.flagged.index[0])
        if hasattr(thing, "neighbors"):
            yield "neighbors", thing.neighbors(data.index[0])
        if type(thing) is cf.CounterfactualResult:
            yield "curves", cf.conditional_effect(thing, "age")


def figures(value, path):
    """Every public number and table in a value, and in the results within it."""
    if hasattr(value, "dask"):
        value = value.compute()
    if isinstance(value, pd.DataFrame | pd.Series | np.ndarray):
        yield path, pd.DataFrame(value)
    elif isinstance(value, Real | np.bool_):
        yield path, pd.DataFrame([float(value)])
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from figures(item, f"{path}[{key!r}]")
    elif hasattr(type(value), "finding"):
        for name in members(type(value)):
            if name not in WORDING:
                with suppress(cf.InputError):  # a later figure, which a stored result lacks
                    yield from figures(getattr(value, name), f"{path}.{name}")


def answers(name, thing, data):
    if isinstance(thing, tuple):
        thing, data = thing
    assert repr(thing)
    if hasattr(thing, "finding"):
        assert thing.finding
        assert thing._repr_html_()
    if isinstance(thing, cf.AuditReport):
        assert "<html" in thing.to_html(max_people=1)
        assert thing.to_csv()
    fitted = {key: value for key, value in vars(thing).items() if key.endswith("_")}
    tables = {key: v for key, v in fitted.items() if isinstance(v, pd.DataFrame | pd.Series)}
    return dict(figures(tables | dict(asked(thing, data)), name)) | dict(figures(thing, name))


def json_keys(content, path="json"):
    """A table's columns count as keys."""
    for key, value in content.items():
        yield f"{path}.{key}"
        if key == "columns":
            yield from (f"{path}.columns.{name}" for name in value)
        elif isinstance(value, dict):
            yield from json_keys(value, f"{path}.{key}")


def store(_folder):
    made = lending()
    data, graph = made.data, made.graph
    fitted = engines(data, graph)
    things = {"data": made} | fitted | results(data, graph, fitted) | corrections(data)
    if hasattr(cf, "find_alternatives"):
        things |= since_the_second_release(data, graph, fitted)
    wanted = {
        thing
        for _, thing in public_things()
        if inspect.isclass(thing) and not issubclass(thing, Exception | str)
    }
    left_out = [k for k in wanted if not any(isinstance(thing, k) for thing in things.values())]
    assert left_out == []
    pickles = {name: pickle.dumps(thing) for name, thing in things.items()}
    expected = {name: answers(name, thing, data) for name, thing in things.items()}
    assert [name for name, found in expected.items() if not found] == []
    return {
        "data": data,
        "pickles": pickles,
        "answers": expected,
        "keys": set(json_keys(json.loads(things["audit"].to_json()))),
    }


def differences(expected, found):
    """A later version may add figures and columns."""
    for path, table in expected.items():
        # An outcome's equation is fitted when first needed, so by the solver of the later version.
        atol = 1e-7 if "fit" in table.columns else 1e-9
        try:
            pd.testing.assert_frame_equal(found[path][table.columns], table, rtol=1e-9, atol=atol)
        except (KeyError, AssertionError) as error:
            yield f"{path}: {error!r:.300}"


def without_flags(figures):
    """The figures that do not depend on the rule by which people are flagged."""
    ruled = ["confirmed", "flagged", "harmed", "flag_rate"]
    return {
        path: table.drop(columns=ruled, errors="ignore")
        for path, table in figures.items()
        if path.endswith((".individuals", ".scores", "['summary']", ".n_rows")) or ".group" in path
    }


def module_paths(content):
    """The modules of ours that a pickle names, also in nested bytes, other than the stable one."""
    if content.count(b"causalfair.") == content.count(b"causalfair.storage"):
        return set()
    found = set()
    for _, argument, _ in pickletools.genops(content):
        if isinstance(argument, str) and argument.startswith("causalfair."):
            found.add(argument)
        elif isinstance(argument, bytes) and argument.startswith(b"\x80"):
            with suppress(ValueError):  # an array's bytes may start as a pickle does
                found |= module_paths(argument)
    return found - {"causalfair.storage"}


def load(folder):
    """What goes wrong with the objects that `store` left, once opened and stored again."""
    import matplotlib.pyplot as plt

    stored, faults = pickle.loads((folder / "store.pickle").read_bytes()), []
    for name, content in stored["pickles"].items():
        try:
            again = pickle.dumps(pickle.loads(content))
            if name not in WITH_BYTECODE and (modules := module_paths(again)):
                faults.append(f"{name} is stored again under {sorted(modules)}")
            thing = pickle.loads(again)
            expected = stored["answers"][name]
            if name in COMPUTED_AGAIN:
                expected = without_flags(expected)
            faults += differences(expected, answers(name, thing, stored["data"]))
            if hasattr(thing, "finding") and hasattr(thing, "plot"):
                thing.plot()
                plt.close("all")
            if name == "audit":
                lost = stored["keys"] - set(json_keys(json.loads(thing.to_json())))
                faults += [f"{key} is lost" for key in sorted(lost)]
        except Exception:
            faults.append(f"{name}: {traceback.format_exc(limit=-2)}")
    return faults


if __name__ == "__main__":
    task, folder = sys.argv[1], Path(sys.argv[2])
    answer = {f.__name__: f for f in (store, load)}[task](folder)
    (folder / f"{task}.pickle").write_bytes(pickle.dumps(answer))
    print(cf.__file__)
