"""Programs written for the release still run, and what it stored still loads."""

import ast
import io
import json
import os
import pickle
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests import release_probe as probe

ROOT = Path(__file__).parents[1]
RELEASE = "d13880a4090a7991a9c936ac3081fa9fd0d361b9"


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    """A folder that holds the released package."""
    command = ["git", "archive", "--format=zip", RELEASE, "causalfair"]
    try:
        archive = subprocess.run(command, cwd=ROOT, capture_output=True, check=True).stdout
    except (FileNotFoundError, subprocess.CalledProcessError):
        pytest.skip(f"needs git, and a clone whose history holds {RELEASE[:7]}")
    folder = tmp_path_factory.mktemp("release")
    zipfile.ZipFile(io.BytesIO(archive)).extractall(folder)
    return folder


def ask(code, task, folder):
    """Runs a task of the probe in a new process, on the package in `code`."""
    done = subprocess.run(
        [sys.executable, "-P", probe.__file__, task, folder],
        env=os.environ | {"PYTHONPATH": str(code), "MPLBACKEND": "Agg", "OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert Path(done.stdout.splitlines()[-1]).is_relative_to(code)
    return pickle.loads((folder / f"{task}.pickle").read_bytes())


def broken_calls(old, new):
    for path, before in old.items():
        if path not in new:
            yield f"{path} is gone"
        elif before is not None:
            yield from (f"{path} {fault}" for fault in broken_parameters(before, new[path] or {}))


def broken_parameters(old, new):
    for name, (position, keyword, default) in old.items():
        if name not in new:
            yield f"lost {name}"
            continue
        position_now, keyword_now, default_now = new[name]
        if position not in (None, position_now) or keyword > keyword_now:
            yield f"takes {name} in another way"
        if default not in (probe.REQUIRED, default_now):
            yield f"has another default for {name}"
    for name in new.keys() - old.keys():
        if new[name][2] == probe.REQUIRED:
            yield f"now requires {name}"


def test_every_public_name_signature_default_and_flag_is_kept(release, tmp_path):
    old = ask(release, "interface", tmp_path)
    assert old["causalfair.audit"]["n_draws"] == (None, True, "256")
    assert old["causalfair audit"]["--n-draws"] == (None, False, "256")
    assert list(broken_calls(old, probe.interface())) == []


@pytest.mark.parametrize(
    ("later", "faults"),
    [
        (lambda a, b=1, c=2, d=3: 0, []),
        (lambda a=0, b=1, *, d=3, c=2: 0, []),
        (lambda a, b=1: 0, ["lost c"]),
        (lambda a, b=2, *, c=2: 0, ["has another default for b"]),
        (lambda a, b=1, *, c: 0, ["has another default for c"]),
        (lambda a, d=3, b=1, *, c=2: 0, ["takes b in another way"]),
        (lambda a, *, b=1, c=2: 0, ["takes b in another way"]),
        (lambda a, /, b=1, *, c=2: 0, ["takes a in another way"]),
        (lambda a, b=1, *, c=2, d: 0, ["now requires d"]),
    ],
)
def test_only_a_change_that_breaks_a_call_is_a_fault(later, faults):
    old = probe.parameters(lambda a, b=1, *, c=2: 0)
    assert list(broken_parameters(old, probe.parameters(later))) == faults


# The only functions that a pickle names: in a model's scorer, and in the tasks of a Dask frame.
STORED_FUNCTIONS = {"_class_probability", "_in_runs", "_moved", "_answers", "_part", "_boxed"}


def definitions(code):
    for path in sorted(code.rglob("*.py")):
        module = ".".join(path.relative_to(code).with_suffix("").parts).removesuffix(".__init__")
        for node in ast.parse(path.read_bytes()).body:
            if isinstance(node, ast.ClassDef) or getattr(node, "name", "") in STORED_FUNCTIONS:
                yield module, node.name


def test_every_class_and_stored_function_is_found_by_its_former_path(release, tmp_path):
    """Pickles name private ones too. A name that moves needs a row in `former_paths.py`."""
    # The page's parts lived only while it was drawn, so no pickle holds one.
    names = [each for each in definitions(release) if each[0] != "causalfair.report.page"]
    assert ("causalfair.metrics.consistency", "ConsistencyResult") in names
    (tmp_path / "definitions.json").write_text(json.dumps(names))
    faults = ask(ROOT, "look_up", tmp_path)
    assert not faults, "\n".join(faults)


def test_json_format_one_keeps_its_keys(release, tmp_path):
    (old_format, old), (new_format, new) = ask(release, "layout", tmp_path), probe.layout()
    assert old_format == new_format == 1
    assert {"json.lipschitz.constant", "json.counterfactual.individuals.columns.harmed"} <= old
    assert old - new == set()


@pytest.mark.slow
def test_every_kind_of_stored_object_loads_prints_and_gives_the_same_numbers(release, tmp_path):
    pytest.importorskip("jax", reason="needs the `neural` extra")
    stored = ask(release, "store", tmp_path)
    assert [name for name, found in stored["answers"].items() if not found] == []
    faults = ask(ROOT, "load", tmp_path)
    assert not faults, "\n".join(faults)
