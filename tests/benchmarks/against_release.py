"""Time default audits beside a release, in one run, by medians of three.

    python -m tests.benchmarks.against_release COMMIT [WORKLOAD ...]

Each audit runs in a process of its own, and the two versions take turns.
"""

import io
import json
import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import pandas as pd

from tests.benchmarks import workloads

ROOT = Path(__file__).parents[2]
REPEATS = 3
FOR_SCALING = ("lending-10k", "lending-100k", "wide-10", "wide-100")  # the release is not run


def run(source, name, *flags):
    command = [sys.executable, "-P", workloads.__file__, name, *flags]
    done = subprocess.run(
        command, env=os.environ | {"PYTHONPATH": str(source)}, stdout=subprocess.PIPE, check=True
    )
    return json.loads(done.stdout)


def compare(release, name):
    runs = {"now": [], "release": []}
    flags = ["--no-evidence"] if name == "census" else []
    for _ in range(REPEATS):
        runs["now"].append(run(ROOT, name))
        if name not in FOR_SCALING:
            runs["release"].append(run(release, name, *flags))
    table = pd.DataFrame({version: pd.DataFrame(each).median() for version, each in runs.items()})
    return table.assign(ratio=table["now"] / table["release"])


def main(commit, *names):
    archive = subprocess.check_output(["git", "archive", commit, "causalfair"], cwd=ROOT)
    with tempfile.TemporaryDirectory() as release:
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(release, filter="data")
        for name in names or workloads.CASES:
            print(name, compare(release, name).round(2), sep="\n", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
