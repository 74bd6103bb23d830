"""Threads that work ahead of a loop and end with it."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, TypeVar

from easyloader.threads import give_up_when, unfinished

Job = TypeVar("Job")
Result = TypeVar("Result")

#: Closing may happen in the garbage collector, on a thread that holds a lock that the reader needs.
_PATIENCE_SECONDS = 10.0


class TimedOut(RuntimeError):
    """A batch did not come within the loader's ``timeout``."""


def _enrol(started: list[threading.Thread], closed: threading.Event) -> None:
    started.append(threading.current_thread())
    give_up_when(closed)


class Ahead:
    """Once closed, or in a forked child, which lacks its threads, the caller does the work."""

    def __init__(self, threads: int, timeout: float = 0) -> None:
        self._timeout, self._pid = timeout, os.getpid()
        self._started: list[threading.Thread] = []
        self._closed = threading.Event()
        self._pool: ThreadPoolExecutor | None = ThreadPoolExecutor(
            threads, "easyloader-read", _enrol, (self._started, self._closed)
        )

    def submit(self, function: Callable[..., Result], *arguments: Any) -> Future[Result] | None:
        pool = self._pool
        if pool is None or self._pid != os.getpid():
            return None
        try:
            future = pool.submit(function, *arguments)
        except RuntimeError:  # Closed meanwhile, or the main thread has ended.
            return None
        unfinished.add(future)
        future.add_done_callback(unfinished.discard)
        return future

    def _collect(
        self, function: Callable[[Job], Result], job: Job, future: Future[Result] | None
    ) -> tuple[Job, Result]:
        if future is None or self._pid != os.getpid() or self._closed.is_set():
            return job, function(job)
        if self._timeout and not wait([future], self._timeout).done:
            self.close(patience=0)
            raise TimedOut(f"DataLoader timed out after {self._timeout} seconds")
        return job, future.result()

    def map(
        self, function: Callable[[Job], Result], jobs: Iterable[Job], depth: int
    ) -> Iterator[tuple[Job, Result]]:
        """Each job with its result, in order, with ``depth`` more begun."""
        waiting: deque[tuple[Job, Future[Result] | None]] = deque()
        for job in jobs:
            waiting.append((job, self.submit(function, job)))
            if len(waiting) > depth:
                yield self._collect(function, *waiting.popleft())
        while waiting:
            yield self._collect(function, *waiting.popleft())

    def close(self, patience: float = _PATIENCE_SECONDS) -> None:
        pool, self._pool = self._pool, None
        if pool is not None and self._pid == os.getpid():
            self._closed.set()
            pool.shutdown(wait=False, cancel_futures=True)
            for thread in self._started:
                if thread is not threading.current_thread():
                    thread.join(patience)
