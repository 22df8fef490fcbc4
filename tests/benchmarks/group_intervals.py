"""How often the 95% intervals of `group_fairness` hold the truth, and how often a real gap fails.

python -m tests.benchmarks.group_intervals
"""

from tests.metrics import clustered
from tests.metrics.coverage import coverage, power

RUNS = 1000
CASES = [
    *(
        (population, sizes, False)
        for population in ("equal", "unequal", "rare", "deciles", "salaries")
        for sizes in ((30, 30), (300, 30), (3000, 3000))
    ),
    *(("unequal", (n, n), True) for n in (30, 1000)),
    *(("eight equal", (n,) * 8, False) for n in (30, 3000)),
]
CLUSTERED = [  # the kind of cluster, how many, and the shift between the groups
    ("copies", 300, 0),
    ("jittered", 300, 0.5),
    ("households", 300, 0),
    ("households", 20, 0.5),
    ("branches", 8, 0),
    ("branches", 60, 0.5),
    ("partial branches", 8, 0.5),
    ("partial branches", 40, 0),
]


def with_clusters():
    for kind, n_clusters, shift in CLUSTERED:
        found, rejected = clustered.coverage(kind, n_clusters, RUNS // 2, shift)
        print(f"\n{n_clusters} {kind}, shift {shift}: p <= 0.05 in {rejected:.1%}")
        print(f"mean {found.mean():.3f}; lowest\n{found.nsmallest(3).to_string()}", flush=True)


def main():
    for rate in (0.1, 0.45, 0.8):
        print(f"{rate} against {rate + 0.1:g} fails {power(rate, RUNS):.1%} of the time")
    for population, sizes, weighted in CASES:
        found = coverage(population, sizes, RUNS, weighted)
        print(f"\n{population} {sizes}{' weighted' * weighted}: mean {found.mean():.3f}; lowest")
        print(found.nsmallest(3).to_string())
        print(found["criteria"].nsmallest(1).to_string(), flush=True)
    with_clusters()


if __name__ == "__main__":
    main()
