import threading

import pytest
from joblib import cpu_count
from threadpoolctl import threadpool_info, threadpool_limits

from causalfair._utils.threads import in_parallel, n_threads, one_thread

two_cores = pytest.mark.skipif(cpu_count() < 2, reason="needs two cores")


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


@two_cores
def test_outputs_keep_their_order_and_threads_really_overlap():
    both = threading.Barrier(2, timeout=30)
    with threadpool_limits(2):
        found = list(in_parallel(lambda i: (both.wait(), i)[1], range(20)))
    assert found == list(range(20))


def test_the_users_limit_on_threads_is_kept():
    with threadpool_limits(1):
        used = set(in_parallel(lambda _: threading.get_ident(), range(20)))
    assert used == {threading.get_ident()}


@two_cores
def test_an_error_reaches_the_caller_and_the_limit_is_lifted():
    with threadpool_limits(2):
        with pytest.raises(ZeroDivisionError):
            list(in_parallel(lambda i: 1 / i, [2, 1, 0, 3]))
        assert blas_threads() == {2}


@two_cores
def test_limits_that_end_out_of_order_are_lifted_by_the_last():
    with threadpool_limits(2):
        first, second = one_thread(), one_thread()
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        assert blas_threads() == {1}
        second.__exit__(None, None, None)
        assert blas_threads() == {2}


@two_cores
def test_a_worker_starts_no_threads_of_its_own():
    with threadpool_limits(2):
        assert set(in_parallel(lambda _: n_threads(), range(4))) == {1}
        assert n_threads() == 2
