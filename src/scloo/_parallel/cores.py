"""The worker budget of a call, and dispatch of its tasks to threads or worker processes."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from contextvars import ContextVar
from typing import TypeVar

import joblib

from scloo._parallel.threads import map_threads, use_threads
from scloo._parallel.workers import count_workers, get_dask_client, map_workers, resolve_n_jobs
from scloo._utils import size_thresholds

T = TypeVar("T")
R = TypeVar("R")

# The maximum number of concurrent tasks, and whether the user set it explicitly.
_worker_budget: ContextVar[tuple[int, bool]] = ContextVar("worker_budget", default=(1, False))


@contextmanager
def use_cores(n_jobs: int | None, *, max_workers: int | None = None) -> Iterator[None]:
    """Set the worker and thread budgets from `n_jobs`. `max_workers` is the number of tasks that fit in memory."""
    n_workers = count_workers(n_jobs)
    token = _worker_budget.set(
        (max_workers or n_workers, resolve_n_jobs(n_jobs) is not None or get_dask_client() is not None)
    )
    try:
        # A Dask cluster may have more workers than this process has cores.
        with use_threads(min(n_workers, int(joblib.cpu_count()))):
            yield
    finally:
        _worker_budget.reset(token)


def get_max_workers() -> int:
    """Return the maximum number of concurrent tasks."""
    return _worker_budget.get()[0]


def map_tasks(
    job: Callable[[T], R], tasks: Sequence[T], *, n_cells: int, use_threading: bool, unit: str | None = None
) -> Generator[R]:
    """Yield `job(task)` in task order, from threads or worker processes.

    `use_threading` states that `job` releases the GIL. Other jobs run in processes if the user requested workers, or if
    the tasks, of about `n_cells` cells each, outweigh the start-up cost. `unit` enables a progress bar and names its
    unit.
    """
    n_workers, is_explicit = _worker_budget.get()
    if n_workers == 1 or (use_threading and get_dask_client() is None):
        results = map_threads(job, tasks, n_workers)
    elif is_explicit or n_cells * len(tasks) >= size_thresholds.MIN_CELLS_WORKER_PROCESSES:
        results = map_workers(job, tasks, n_workers)
    else:
        results = map_threads(job, tasks, 1)
    return _wrap_with_progress_bar(results, len(tasks), unit) if unit else results


def _wrap_with_progress_bar(results: Generator[R], total: int, unit: str) -> Generator[R]:
    from tqdm.auto import tqdm

    def count_result(result: R) -> R:
        bar.update()
        return result

    # Results arrive in bursts, so the remaining time is estimated from the mean rate (`smoothing=0`).
    with closing(results), tqdm(total=total, unit=unit, smoothing=0, leave=False) as bar:
        yield from map(count_result, results)
