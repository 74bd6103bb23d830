"""Working ahead of a loop, on threads that are borrowed from the pool until the loop ends."""

import atexit
import os
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import suppress
from contextvars import Context
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, TypeAlias, TypeVar

from easyloader.threads import PATIENCE_SECONDS, Flag, Pool, abandoned

Job = TypeVar("Job")
Result = TypeVar("Result")
#: Will hold a result and None, or None and an error.
Outcome: TypeAlias = SimpleQueue[tuple[Any, BaseException | None]]


class TimedOut(RuntimeError):
    """A batch did not come within the loader's ``timeout``."""


def _do(closed: Flag, outcome: Outcome, function: Callable[..., Any], *arguments: Any) -> None:
    try:
        if closed.is_set:
            raise CancelledError
        result = function(*arguments), None
    except BaseException as error:
        result = None, error  # type: ignore[assignment]
    outcome.put(result)
    del result, outcome  # An error's traceback keeps this frame.


def _serve(jobs: SimpleQueue[Any], closed: Flag, stopped: SimpleQueue[None]) -> None:
    abandoned.set(closed)
    while (job := jobs.get()) is not None:
        _do(closed, *job)
        del job
    jobs.put(None)  # For the next thread.
    stopped.put(None)


class Prefetcher:
    """Runs jobs in the background, so many at a time, and gives their results in order.

    Once it is closed, or in a forked child, which lacks its threads, the caller does the work.
    """

    def __init__(self, threads: int, timeout: float = 0) -> None:
        self._most, self._timeout, self._pid = threads, timeout, os.getpid()
        self._pool: Pool | None = Pool.shared()
        self._jobs: SimpleQueue[Any] = SimpleQueue()
        self._stopped: SimpleQueue[None] = SimpleQueue()
        self._running, self._closed = 0, Flag()
        _all.add(self)

    @property
    def _is_open(self) -> bool:
        return not self._closed.is_set and self._pid == os.getpid()

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Outcome | None:
        pool = self._pool
        if pool is not None and self._is_open and self._running < self._most:
            serve = partial(Context().run, _serve, self._jobs, self._closed, self._stopped)
            self._running += pool.submit(serve)
        if not self._is_open or not self._running:
            return None
        outcome: Outcome = SimpleQueue()
        self._jobs.put((outcome, function, *arguments))
        return outcome

    def _collect(
        self, function: Callable[[Job], Result], job: Job, outcome: Outcome | None
    ) -> tuple[Job, Result]:
        if outcome is None or not self._is_open:
            return job, function(job)
        try:
            result, error = outcome.get(timeout=self._timeout or None)
        except Empty:
            self.close(wait=False)
            raise TimedOut(f"DataLoader timed out after {self._timeout} seconds") from None
        if error is None:
            return job, result
        if self._closed.is_set:
            return job, function(job)
        try:
            raise error
        finally:
            del error  # Else it and this frame would keep each other, and the loop's files.

    def map(
        self, function: Callable[[Job], Result], jobs: Iterable[Job], depth: int
    ) -> Iterator[tuple[Job, Result]]:
        """Each job with its result, in order, with ``depth`` more begun."""
        waiting: deque[tuple[Job, Outcome | None]] = deque()
        for job in jobs:
            waiting.append((job, self.submit(function, job)))
            if len(waiting) > depth:
                yield self._collect(function, *waiting.popleft())
        while waiting:
            yield self._collect(function, *waiting.popleft())

    def close(self, wait: bool = True) -> None:
        """Drop the jobs that have not begun, and give the threads back."""
        self._closed.is_set = True
        pool, self._pool = self._pool, None
        running, self._running = self._running, 0
        self._jobs.put(None)
        if not running or self._pid != os.getpid():  # ``os`` is gone if Python is shutting down.
            return
        if not wait and pool is not None:
            # The pool would wait for a job that is stuck, so a thread of its own lets it go.
            pool.submit(partial(_outlast, pool, self._stopped))
        elif abandoned.get() is not self._closed:  # The garbage collector may close it from a job.
            with suppress(Empty):
                for _ in range(running):
                    self._stopped.get(timeout=PATIENCE_SECONDS)


def _outlast(pool: Pool, stopped: SimpleQueue[None]) -> None:
    stopped.get()


_all: weakref.WeakSet[Prefetcher] = weakref.WeakSet()


@atexit.register
def _close_all() -> None:
    """No thread may be inside HDF5 or a codec while the interpreter is taken down."""
    for prefetcher in list(_all):
        prefetcher.close()
