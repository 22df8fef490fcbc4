import threading
from concurrent.futures import ThreadPoolExecutor

import matplotlib

from causalfair.report.plots import Picture


def test_drawing_in_two_threads_leaves_matplotlibs_settings_as_they_were():
    """Left to overlap, the second would save the first one's settings, and restore them last."""
    first_in, second_in, first_out = (threading.Event() for _ in range(3))

    def first(ax):
        first_in.set()
        second_in.wait(0.3)
        return ax

    def second(ax):
        second_in.set()
        first_out.wait(5)
        return ax

    with matplotlib.rc_context({"font.size": 23}), ThreadPoolExecutor(2) as pool:
        one = pool.submit(Picture.draw, first, "", 3, 3)
        first_in.wait(30)
        other = pool.submit(Picture.draw, second, "", 3, 3)
        one.result()
        first_out.set()
        other.result()
        assert matplotlib.rcParams["font.size"] == 23
