import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from scloo._parallel.threads import map_threads, use_threads


def wait_at_barrier(n_tasks):
    """Block until `n_tasks` tasks run concurrently, and return their sorted arrival indices."""
    barrier = threading.Barrier(n_tasks, timeout=60)
    return sorted(map_threads(lambda _: barrier.wait(), range(n_tasks)))


def test_map_threads_is_serial_by_default():
    assert set(map_threads(lambda _: threading.get_ident(), range(4))) == {threading.get_ident()}


def test_map_threads_preserves_order():
    second_is_done = threading.Event()

    def run_task(index):
        second_is_done.set() if index else second_is_done.wait(60)
        return index

    with use_threads(2):
        assert list(map_threads(run_task, range(2))) == [0, 1]


@pytest.mark.parametrize(("max_threads", "threads_per_task"), [(1, 6), (2, 3), (None, 2)])
def test_nested_calls_share_thread_budget(max_threads, threads_per_task):
    with use_threads(6):
        assert (
            list(map_threads(lambda _: wait_at_barrier(threads_per_task), range(3), max_threads))
            == [list(range(threads_per_task))] * 3
        )


def test_nested_calls_are_serial_when_budget_is_used():
    barrier = threading.Barrier(2, timeout=60)

    def run_task(_):
        thread_ids = set(map_threads(lambda _: threading.get_ident(), range(4)))
        barrier.wait()
        return thread_ids == {threading.get_ident()}

    with use_threads(2):
        assert list(map_threads(run_task, range(2))) == [True, True]


def test_exception_propagates():
    with use_threads(2), pytest.raises(ZeroDivisionError):
        list(map_threads(lambda x: 1 / x, [1, 0, 2]))


def test_native_thread_limits_are_applied_and_restored():
    import sklearn.cluster  # noqa: F401  (loads OpenMP)

    def get_thread_counts(_=None):
        return {library["num_threads"] for library in threadpool_info()}

    def collect_thread_counts():
        with use_threads(2):
            return get_thread_counts().union(*map_threads(get_thread_counts, range(4)))

    def collect_with_raised_limit():
        threadpool_limits(3, "openmp")
        return collect_thread_counts()

    with threadpool_limits(2):
        with use_threads(1), ThreadPoolExecutor(1) as pool:
            assert pool.submit(collect_with_raised_limit).result() == collect_thread_counts() == {1}
        assert get_thread_counts() == {2}
