"""Our time and peak memory beside a peer's, with a check that the answers agree.

    python -m tests.benchmarks.speed [NAME ...]

It needs CAUSALFAIR_DATA and CAUSALFAIR_WORLDS, and exits with 1 if any answers disagree. Each side
has a process of its own, and first runs on a few rows, so that imports and compiling are not timed.
"""

import resource
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

from tests.benchmarks import peers, sizes

RACES = peers.RACES | sizes.RACES


def with_peak(side):
    seconds, answer = side()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return seconds, peak / (1e6 if sys.platform == "darwin" else 1e3), answer


def run(side):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(with_peak, side).result()


def short(number):
    return f"{float(f'{number:.3g}'):,.10g}"


def row(race):
    seconds, peak, ours = run(race.ours)
    if race.peer is None:
        beside, (agree, check) = "| | |", race.check(ours)
    else:
        their_seconds, their_peak, theirs = run(race.peer)
        share = f"{peak / their_peak:.2f}" if race.has_peak else ""
        beside = f"{race.against} | {short(their_seconds / seconds)} | {share} |"
        agree, check = race.check(ours, theirs)
    verdict = check if agree else f"**Disagree:** {check}"
    memory = f"{peak:,.0f}" if race.has_peak else ""
    return agree, f"| {race.work} | {short(seconds)} | {memory} | {beside} {verdict} |"


def main():
    if unknown := set(sys.argv[1:]) - set(RACES):
        sys.exit(f"No benchmark is called {unknown.pop()}. They are: {', '.join(RACES)}.")
    print("| Work | Seconds | Peak MB | Against | Its time / ours | Our memory / its | Answers |")
    print("|---|--:|--:|---|--:|--:|---|")
    agreed = []
    for name in sys.argv[1:] or RACES:
        agree, text = row(RACES[name])
        agreed.append(agree)
        print(text, flush=True)
    sys.exit(not all(agreed))


if __name__ == "__main__":
    main()
