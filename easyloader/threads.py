"""The library's one pool of threads, and sharing a read among them.

The pool lives for as long as something refers to it, which a loop or a single large read does.
Between those there are no threads, so a fork inherits none and nothing has to be shut down.

Threads share only ``SimpleQueue`` and ``deque`` objects. ``ThreadPoolExecutor`` and ``Event`` have
locks written in Python, which Ctrl-C can leave held, and the program then hangs as it exits.
"""

import os
import sys
import threading
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from contextvars import ContextVar, copy_context
from functools import partial
from queue import SimpleQueue
from typing import TypeAlias

from easyloader import system
from easyloader.tuning import PIECE_BYTES

Task: TypeAlias = Callable[[], object]

#: More threads than this spend their time waiting for the GIL.
_MOST_THREADS = 32
#: How long to wait for a thread to stop. The wait may be made by the garbage collector, on a thread
#: that holds a lock which the other needs, so it must not be endless.
PATIENCE_SECONDS = 10.0


class Flag:
    """An ``Event`` that nothing waits for, and that so needs no lock."""

    is_set = False


#: On a thread that reads ahead of a loop, a flag that is set once the loop has been left.
abandoned: ContextVar[Flag | None] = ContextVar("abandoned", default=None)
#: How many threads share the work that this one is doing.
_sharers: ContextVar[int] = ContextVar("sharers", default=1)


def usable_cores() -> int:
    """The threads worth running in this process, which may be one of several workers."""
    data = sys.modules.get("torch.utils.data")
    worker = data and data.get_worker_info()
    cores = system.available_cores() // (worker.num_workers if worker else 1)
    return max(1, min(cores, _MOST_THREADS))


def _serve(tasks: SimpleQueue[Task | None], idle: deque[None]) -> None:
    while (task := tasks.get()) is not None:
        task()
        del task
        idle.append(None)
    tasks.put(None)  # For the next thread.


def _stop(tasks: SimpleQueue[Task | None], threads: list[threading.Thread], pid: int) -> None:
    if pid == os.getpid():
        tasks.put(None)
        for thread in threads:
            if thread is not threading.current_thread():
                thread.join(PATIENCE_SECONDS)


class Pool:
    """Threads that are started as they are needed, and stopped when the pool is let go."""

    _current: Callable[[], "Pool | None"] = staticmethod(lambda: None)

    def __init__(self) -> None:
        self.cores, self._pid = usable_cores(), os.getpid()
        self._tasks: SimpleQueue[Task | None] = SimpleQueue()
        #: An item for each thread that has nothing to do.
        self._idle: deque[None] = deque()
        self._threads: list[threading.Thread] = []
        weakref.finalize(self, _stop, self._tasks, self._threads, self._pid).atexit = False

    @classmethod
    def shared(cls) -> "Pool":
        pool = cls._current()
        if pool is None or pool._pid != os.getpid():
            pool = cls()
            cls._current = weakref.ref(pool)
        return pool

    @property
    def backlog(self) -> int:
        """How many tasks are submitted but not begun, as happens when the cores are busy."""
        return self._tasks.qsize()

    def submit(self, task: Task) -> bool:
        """Run a task, which must not raise, on a thread of its own. False if none can be had."""
        try:
            self._idle.pop()
        except IndexError:
            # A daemon, since a thread whose start is interrupted may never run, and so never end.
            arguments = self._tasks, self._idle
            thread = threading.Thread(target=_serve, name="easyloader", args=arguments, daemon=True)
            try:
                thread.start()
            except RuntimeError:  # The system has no more, or the main thread has ended.
                return False
            self._threads.append(thread)
        self._tasks.put(task)
        return True


class _Sharing:
    """Tasks that a caller and its helpers take in turn.

    A helper takes a ticket before its first task. The caller takes those that are left when it has
    finished, so it never waits for a helper that a busy machine has not yet run.
    """

    def __init__(self, tasks: Sequence[Task], helpers: int) -> None:
        self.waiting, self.helpers = deque(tasks), helpers
        self.failures: list[BaseException] = []
        self._tickets = deque(range(helpers))
        self._finished: SimpleQueue[None] = SimpleQueue()

    def work(self) -> None:
        flag = abandoned.get()
        try:
            while flag is None or not flag.is_set:
                try:
                    task = self.waiting.popleft()
                except IndexError:
                    return
                task()
            raise CancelledError
        except BaseException as error:
            self.failures.append(error)
            self.waiting.clear()

    def help(self) -> None:
        with suppress(IndexError):
            self._tickets.pop()
            self.work()
            self._finished.put(None)

    def wait(self) -> None:
        self.waiting.clear()
        with suppress(IndexError):
            while True:
                self._tickets.pop()
                self.helpers -= 1
        for _ in range(self.helpers):
            self._finished.get()


def run_all(tasks: Sequence[Task], threads: int | None = None) -> None:
    """Run tasks on this thread and the pool's, by default one a core. A failure stops the rest."""
    pool = Pool.shared() if len(tasks) > 1 and threads != 1 else None
    sharing = _Sharing(tasks, 0 if pool is None else min(threads or pool.cores, len(tasks)) - 1)
    token = _sharers.set(_sharers.get() * (sharing.helpers + 1))
    try:
        if pool is not None:
            for _ in range(sharing.helpers - pool.backlog):
                pool.submit(partial(copy_context().run, sharing.help))
        sharing.work()
    finally:
        sharing.wait()
        _sharers.reset(token)
    if failures := sharing.failures:
        failures.sort(key=lambda error: isinstance(error, Exception))  # Ctrl-C comes first.
        try:
            raise failures[0]
        finally:
            failures.clear()


def run_waiting(tasks: Sequence[Task], in_flight: int) -> None:
    """Run tasks that mostly wait, with ``in_flight`` at once over all callers that share a job."""
    run_all(tasks, max(1, in_flight // _sharers.get()))


def in_pieces(work: Callable[[slice], object], rows: int, row_bytes: int) -> None:
    """Call a function on slices of so many rows, on several threads if they are large enough."""
    pieces = min(rows, rows * row_bytes // PIECE_BYTES)
    if pieces < 2:
        work(slice(None))
    else:
        step = -(-rows // pieces)
        run_all([partial(work, slice(start, start + step)) for start in range(0, rows, step)])
