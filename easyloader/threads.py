"""Running independent tasks on every core, with threads that last only as long as the tasks."""

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import TypeAlias

Task: TypeAlias = Callable[[], None]

_MOST_THREADS = 16
_this_thread = threading.local()
#: Work that background threads have yet to finish, and for which they need the cores.
unfinished: set[object] = set()


class _OpenMp:
    """torch's threads do not survive a fork, and a child that calls on them hangs."""

    def __init__(self) -> None:
        #: Whether this library may have started them, and whether this process is a fork.
        self.started = self.forked = False
        os.register_at_fork(after_in_child=self._in_child)

    def _in_child(self) -> None:
        self.forked = True
        if self.started:
            sys.modules["torch"].set_num_threads(1)


openmp = _OpenMp()


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _MOST_THREADS)


def give_up_when(event: threading.Event) -> None:
    """From now on, this thread's ``run_all`` stops between tasks once the event is set."""
    _this_thread.unwanted = event


def run_all(tasks: Sequence[Task], threads: int) -> None:
    """Run the tasks on this thread and helpers. The first failure cancels those not yet begun."""
    waiting, unwanted = deque(tasks), getattr(_this_thread, "unwanted", None)

    def work() -> None:
        try:
            while unwanted is None or not unwanted.is_set():
                try:
                    task = waiting.popleft()
                except IndexError:
                    return
                task()
            raise CancelledError
        finally:
            waiting.clear()

    helpers = min(threads, len(tasks)) - 1
    if helpers < 1:
        work()
        return
    with ThreadPoolExecutor(helpers, "easyloader-decode") as pool:
        futures = [pool.submit(work) for _ in range(helpers)]
        work()
        for future in futures:
            future.result()
