"""Threads that work ahead of a loop and end with it.

Ctrl-C can leave one of ``ThreadPoolExecutor``'s locks held, and the program then hangs as it exits.
``SimpleQueue`` cannot be interrupted halfway, so these threads share nothing else.
"""

import atexit
import os
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from queue import Empty, SimpleQueue
from typing import Any, TypeAlias, TypeVar

from easyloader.threads import Flag, give_up_when, started, unfinished

Job = TypeVar("Job")
Result = TypeVar("Result")
#: Will hold a result and None, or None and an error.
Outcome: TypeAlias = SimpleQueue[tuple[Any, BaseException | None]]

#: Closing may happen in the garbage collector, on a thread that holds a lock that the reader needs.
_PATIENCE_SECONDS = 10.0


class TimedOut(RuntimeError):
    """A batch did not come within the loader's ``timeout``."""


def _do(closed: Flag, outcome: Outcome, function: Callable[..., Any], *arguments: Any) -> None:
    try:
        if closed.is_set:
            raise CancelledError
        result = function(*arguments), None
    except BaseException as error:
        result = None, error  # type: ignore[assignment]
    unfinished.discard(outcome)
    outcome.put(result)
    del result, outcome  # An error's traceback keeps this frame.


def _serve(jobs: SimpleQueue[Any], closed: Flag) -> None:
    give_up_when(closed)
    while (job := jobs.get()) is not None:
        _do(closed, *job)
        del job
    jobs.put(None)  # For the next thread.


class Prefetcher:
    """Once closed, or in a forked child, which lacks its threads, the caller does the work."""

    def __init__(self, threads: int, timeout: float = 0) -> None:
        self._most, self._timeout, self._pid = threads, timeout, os.getpid()
        self._jobs: SimpleQueue[Any] = SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._closed = Flag()
        _all.add(self)

    @property
    def _is_open(self) -> bool:
        return not self._closed.is_set and self._pid == os.getpid()

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Outcome | None:
        if self._is_open and len(self._threads) < self._most:
            self._threads += started("easyloader-read", 1, _serve, self._jobs, self._closed)
        if not self._is_open or not self._threads:
            return None
        outcome: Outcome = SimpleQueue()
        unfinished.add(outcome)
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
            self.close(patience=0)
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

    def close(self, patience: float = _PATIENCE_SECONDS) -> None:
        self._closed.is_set = True
        if self._pid == os.getpid():
            self._jobs.put(None)
            threads, self._threads = self._threads, []
            for thread in threads:
                if thread is not threading.current_thread():
                    thread.join(patience)


_all: weakref.WeakSet[Prefetcher] = weakref.WeakSet()


@atexit.register
def _close_all() -> None:
    """No thread may be inside HDF5 or a codec while the interpreter is taken down."""
    for ahead in list(_all):
        ahead.close()
