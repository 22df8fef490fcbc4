"""New pickles name only the stable module, and every stable or former name resolves."""

import copy
import inspect
import io
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import cloudpickle
import dask.dataframe as dd
import joblib
import numpy as np
import pytest
import skops.io
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression

import causalfair as cf
from causalfair import storage
from causalfair.storage.former_paths import FORMER_PATHS
from causalfair.storage.imports import former_names, resolve
from causalfair.storage.names import NAMES, RETIRED
from tests.release_probe import module_paths, public_things, untidy

PACKAGE = Path(cf.__file__).parent
SMALL = cf.CausalGraph("{group age} -> {income late_payments}", sensitive="group")


class OwnEngine(cf.StructuralModel):
    pass


@pytest.fixture(scope="module")
def data():
    return cf.datasets.make_lending(200).data


def find(module, name):
    return pickle.Unpickler(io.BytesIO()).find_class(module, name)


def test_every_stable_name_resolves_to_what_is_stored_under_it():
    stale = {}
    for name, place in NAMES.items():
        try:
            thing = resolve(name)
        except (ImportError, AttributeError):
            stale[name] = place
        else:
            if (thing.__module__, thing.__qualname__) != ("causalfair.storage", name):
                stale[name] = place
    assert stale == {}, "edit these rows of storage/names.py"
    assert not RETIRED & NAMES.keys()


def test_a_row_names_the_module_that_defines_the_thing():
    for name, place in NAMES.items():
        module, own_name = place.split(":")
        source = inspect.getsource(sys.modules[f"causalfair.{module}"]) if resolve(name) else ""
        assert f"class {own_name}" in source or f"def {own_name}(" in source, place


def test_every_former_path_leads_to_its_stable_name():
    for module in FORMER_PATHS:
        for former, stable in former_names(module).items():
            assert find(f"causalfair.{module}", former) is resolve(stable), (module, former)
    assert inspect.isfunction(cf.metrics.consistency)  # a former module had its name


def test_every_public_class_has_a_stable_name():
    things = [thing for _, thing in public_things()] + list(vars(cf.extend).values())
    classes = [c for c in things if inspect.isclass(c) and not issubclass(c, Exception)]
    assert [c for c in classes if c.__module__ != "causalfair.storage"] == []


def test_new_pickles_name_no_module_but_the_stable_one(data):
    X, y = data[["group", "income", "late_payments"]], data["repaid"]
    corrected = cf.mitigation.WassersteinBarycenter(sensitive="group").fit(X, y)
    report = cf.audit(corrected, data, SMALL, n_draws=4)
    parts = dd.from_pandas(data, npartitions=2)
    model = LogisticRegression().fit(X[["income"]], y)
    lazy = cf.counterfactual_fairness(model, parts, report.engine, n_draws=4)
    table = untidy(data)[["group", "age", "income", "savings", "doubled"]]
    graph = cf.CausalGraph("group -> income -> {savings doubled}", sensitive="group")
    things = [report, lazy, lazy.scores, report.engine.counterfactual(parts, "A")]
    things += [cf.StructuralModel(graph).fit(table), cf.OptimalTransport(SMALL).fit(data)]
    for dumps in (pickle.dumps, cloudpickle.dumps):
        assert module_paths(dumps(things)) == set(), "add rows to storage/names.py"


def test_the_search_for_module_paths_looks_into_nested_bytes():
    nested = pickle.dumps([cloudpickle.dumps(cf.audit), np.full(3, 128, np.uint8).tobytes()])
    assert module_paths(nested) == {cf.audit.__module__}


def test_a_subclass_of_the_users_keeps_its_own_path():
    assert OwnEngine.__module__ == __name__
    assert type(pickle.loads(pickle.dumps(OwnEngine(SMALL)))) is OwnEngine


def test_an_estimator_survives_every_way_of_copying(data, tmp_path):
    X, y = data[["group", "income"]], data["repaid"]
    model = cf.mitigation.PrejudiceRemover(sensitive="group").fit(X, y)
    joblib.dump(model, tmp_path / "model")
    saved = skops.io.dumps(model)
    copies = [
        copy.copy(model),
        copy.deepcopy(model),
        clone(model).fit(X, y),
        joblib.load(tmp_path / "model"),
        skops.io.loads(saved, trusted=skops.io.get_untrusted_types(data=saved)),
    ]
    for each in copies:
        np.testing.assert_array_equal(each.predict_proba(X), model.predict_proba(X))


def test_an_unknown_stable_name_suggests_an_upgrade():
    with pytest.raises(AttributeError, match="upgrade causalfair"):
        storage.Unheard  # noqa: B018


# In each layout, `Old` of the former module `a.b` is now `New`. `a.b` is a function in the second.
@pytest.mark.parametrize(
    ("files", "home"),
    [
        (["c.py"], "c"),
        (["a.py"], "a"),
        (["a/__init__.py", "a/b.py", "c.py"], "c"),
        (["a/__init__.py", "a/b/__init__.py", "a/b/c.py"], "a.b.c"),
        (["a/__pycache__/b.pyc", "c.py"], "c"),
    ],
)
def test_a_former_path_opens_in_any_layout(files, home, tmp_path):
    root = tmp_path / "causalfair"
    shutil.copytree(PACKAGE / "storage", root / "storage", ignore=lambda *_: ["__pycache__"])
    texts = dict.fromkeys(files, "") | {
        "__init__.py": "from causalfair.storage.imports import install; install()",
        "storage/names.py": f"NAMES, RETIRED = {{'Stable': '{home}:New'}}, set()",
        "storage/former_paths.py": "FORMER_PATHS = {'a.b': ['Old as Stable']}",
        home.replace(".", "/") + ".py": "class New: pass\ndef b(): return 1",
    }
    for path, text in texts.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(text)
    program = f"""
import pickle
found = pickle.loads(b"ccausalfair.a.b\\nOld\\n.")
from causalfair.{home} import New, b
assert found is New and b() == 1
assert pickle.dumps(New, 0).startswith(b"ccausalfair.storage\\nStable\\n")
"""
    command = [sys.executable, "-S", "-E", "-c", program]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
