"""Nested thread pools that share one thread budget. No result may depend on the number of threads."""

from __future__ import annotations

import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

T = TypeVar("T")
R = TypeVar("R")


class _TaskCancelled(BaseException):
    """Aborts a cancelled task, as after Ctrl-C. Not an `Exception`, so it is never handled as a method failure."""


@dataclass
class _ThreadBudget:
    """The state of one `map_threads` call; at the root, where `parent` is `None`, that of `use_threads`."""

    n_threads: int
    pending_tasks: set[int] = field(default_factory=set)
    parent: _ThreadBudget | None = None
    threadpool_controller: Any = None  # controls the BLAS and OpenMP thread pools
    is_cancelled: bool = False

    def get_threads_per_task(self) -> int:
        """Return the number of threads that each task may use. It grows as fewer tasks remain pending."""
        if self.parent is None:
            return self.n_threads
        return max(1, self.parent.get_threads_per_task() // max(1, min(self.n_threads, len(self.pending_tasks))))


_thread_budget: ContextVar[_ThreadBudget | None] = ContextVar("thread_budget", default=None)


def raise_if_cancelled() -> None:
    """Abort the current task if an enclosing `map_threads` was cancelled. Only the main thread receives Ctrl-C."""
    budget = _thread_budget.get()
    while budget:
        if budget.is_cancelled:
            raise _TaskCancelled
        budget = budget.parent


def map_threads(function: Callable[[T], R], items: Iterable[T], max_threads: int | None = None) -> Generator[R]:
    """Yield `function(item)` in order, on at most `max_threads` threads. Outside `use_threads`, run serially."""
    items = list(items)
    budget = _thread_budget.get() or _ThreadBudget(1)
    n_threads = min(budget.get_threads_per_task(), max_threads or len(items), len(items))
    if n_threads < 2:
        for item in items:
            raise_if_cancelled()
            yield function(item)
        return
    child_budget = _ThreadBudget(n_threads, set(range(len(items))), budget, budget.threadpool_controller)

    def initialize_thread() -> None:
        _thread_budget.set(child_budget)
        # OpenMP, and any BLAS that is built on it, keeps its limit per thread.
        child_budget.threadpool_controller.limit(limits=1)

    def run_task(index: int) -> R:
        raise_if_cancelled()
        result = function(items[index])
        child_budget.pending_tasks.remove(index)
        return result

    with ThreadPoolExecutor(n_threads, initializer=initialize_thread) as pool:
        try:
            yield from pool.map(run_task, range(len(items)))
        finally:
            child_budget.is_cancelled = True


class _NativeThreadLimiter:
    """A reentrant limit of BLAS and OpenMP to one thread, so that rounding never depends on `n_jobs`."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._depth = 0
        self._original_limits: Any = None

    @contextmanager
    def __call__(self) -> Iterator[Any]:
        controller = ThreadpoolController()
        # The OpenMP limit is per thread. Most BLAS limits are process-wide, so the last caller to exit restores them.
        with controller.select(user_api="openmp").limit(limits=1):
            with self._lock:
                limits = controller.select(user_api="blas").limit(limits=1)
                if self._depth == 0:
                    self._original_limits = limits
                self._depth += 1
            try:
                yield controller
            finally:
                with self._lock:
                    self._depth -= 1
                    if self._depth == 0:
                        self._original_limits.restore_original_limits()


_limit_native_threads = _NativeThreadLimiter()


@contextmanager
def use_threads(n_threads: int) -> Iterator[None]:
    """Set the budget of `map_threads` to `n_threads`, and limit BLAS and OpenMP to one thread."""
    with _limit_native_threads() as controller:
        token = _thread_budget.set(_ThreadBudget(n_threads, threadpool_controller=controller))
        try:
            yield
        finally:
            _thread_budget.reset(token)
