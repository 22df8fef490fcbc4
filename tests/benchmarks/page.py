"""How large is a page with 20,000 flagged people, and how fast does it filter?

Run with ``python -m tests.benchmarks.page``. It needs chromium on the path.
"""

import shutil
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from playwright.sync_api import sync_playwright

import causalfair as cf

ROWS, REPEATS = 44_000, 5
ACTIONS = {
    "filter by group": ("filter0", "1"),
    "search for an id": ("search", "case-0001234"),
    "search for part of one": ("search", "123"),
    "sort by score": ("order", "3 1"),
}
# Reading the table's height makes the browser lay it out.
ACT = """([name, value]) => {
  const form = document.getElementById("filters");
  form.reset();
  form.elements[name].value = value;
  form.dispatchEvent(new Event("input"));
  return document.getElementById("people").offsetHeight;
}"""


def main():
    rng, group = np.random.default_rng(0), np.arange(ROWS) % 2
    data = pd.DataFrame({"s": group, "x": 1.3 * group + rng.normal(size=ROWS)})
    data.index = [f"case-{i:07d}" for i in range(ROWS)]
    engine = cf.StructuralModel(cf.CausalGraph("s -> x", sensitive="s"), mechanisms={"x": "linear"})
    report = cf.audit(lambda d: d.x, data, engine, threshold=0.65)
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        path, start = Path(folder, "page.html"), time.process_time()
        report.to_html(path)
        print(f"{len(report.flagged):,} of {ROWS:,} flagged: {path.stat().st_size / 1e6:.1f} MB,")
        print(f"written in {time.process_time() - start:.1f} s of processor time")
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        session = page.context.new_cdp_session(page)
        session.send("Performance.enable", {"timeDomain": "threadTicks"})

        def busy():
            metrics = session.send("Performance.getMetrics")["metrics"]
            return 1000 * next(each["value"] for each in metrics if each["name"] == "TaskDuration")

        page.goto(path.as_uri())
        print(f"open: {busy():.0f} ms of the page's thread")
        for name, action in ACTIONS.items():
            before = busy()
            for _ in range(REPEATS):
                page.evaluate(ACT, action)
            print(f"{name}: {(busy() - before) / REPEATS:.0f} ms")


if __name__ == "__main__":
    main()
