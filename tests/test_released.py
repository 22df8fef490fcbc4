"""What each release stored still opens, and gives the same numbers."""

import hashlib
import io
import os
import pickle
import subprocess
import sys
import zipfile
from importlib.metadata import distributions
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PROBE = ROOT / "tests" / "release_probe.py"
RELEASES = ["d13880a4090a7991a9c936ac3081fa9fd0d361b9", "39b8061055f936135137a8b1c6e76dd1b98b0344"]


def unpack(release, folder):
    command = ["git", "archive", "--format=zip", release, "causalfair"]
    try:
        archive = subprocess.run(command, cwd=ROOT, capture_output=True, check=True).stdout
    except (FileNotFoundError, subprocess.CalledProcessError):
        pytest.skip(f"needs git, and a clone whose history holds {release[:7]}")
    zipfile.ZipFile(io.BytesIO(archive)).extractall(folder)


def ask(code, task, folder):
    """Runs a task of the probe in a new process, on the package in `code`."""
    done = subprocess.run(
        [sys.executable, "-P", PROBE, task, folder],
        env=os.environ | {"PYTHONPATH": str(code), "MPLBACKEND": "Agg", "OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert Path(done.stdout.splitlines()[-1]).is_relative_to(code)


def fingerprint():
    """All that a release's stored objects depend on, besides the release."""
    libraries = sorted(f"{each.name} {each.version}" for each in distributions())
    return hashlib.sha256(f"{sys.version}{libraries}".encode() + PROBE.read_bytes()).hexdigest()


@pytest.mark.slow
@pytest.mark.parametrize("release", RELEASES, ids=lambda release: release[:7])
def test_every_kind_of_stored_object_loads_prints_and_gives_the_same_numbers(
    release, cache, tmp_path
):
    pytest.importorskip("jax", reason="needs the `neural` extra")
    folder = cache.mkdir(f"stored-{release[:7]}-{fingerprint()[:12]}")
    if not (folder / "store.pickle").exists():
        unpack(release, tmp_path)
        ask(tmp_path, "store", folder)
    ask(ROOT, "load", folder)
    faults = pickle.loads((folder / "load.pickle").read_bytes())
    assert not faults, "\n".join(faults)
