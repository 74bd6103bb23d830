"""Running independent tasks on every core, with threads that last only as long as the tasks."""

import os
import sys
import threading
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from typing import Any, TypeAlias

Task: TypeAlias = Callable[[], None]

_MOST_THREADS = 16
_this_thread = threading.local()
#: Work that background threads have yet to finish, and for which they need the cores.
unfinished: weakref.WeakSet[Any] = weakref.WeakSet()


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


class Flag:
    """An ``Event`` that nothing waits for, and so has no lock for Ctrl-C to leave held."""

    is_set = False


def give_up_when(flag: Flag) -> None:
    """From now on, this thread's ``run_all`` stops between tasks once the flag is set."""
    _this_thread.unwanted = flag


def started(
    name: str, count: int, work: Callable[..., None], *given: Any
) -> list[threading.Thread]:
    """As many of these threads as can be had.

    They are daemons, since one whose start is interrupted may never run, and so never end.
    """
    threads = []
    with suppress(RuntimeError):  # The system has no more, or the main thread has ended.
        for _ in range(count):
            thread = threading.Thread(target=work, name=name, args=given, daemon=True)
            thread.start()
            threads.append(thread)
    return threads


def run_all(tasks: Sequence[Task], threads: int) -> None:
    """Run the tasks on this thread and helpers. The first failure cancels those not yet begun."""
    waiting, unwanted = deque(tasks), getattr(_this_thread, "unwanted", None)
    failures: list[BaseException] = []

    def work() -> None:
        try:
            while unwanted is None or not unwanted.is_set:
                try:
                    task = waiting.popleft()
                except IndexError:
                    return
                task()
            raise CancelledError
        except BaseException as error:
            failures.append(error)
            waiting.clear()

    count, helpers = min(threads, len(tasks)) - 1, []
    try:
        helpers = started("easyloader-decode", count, work) if count > 0 else []
        work()
    finally:
        waiting.clear()
        for helper in helpers:
            helper.join()
    if failures:
        failures.sort(key=lambda error: isinstance(error, Exception))  # Ctrl-C comes first.
        try:
            raise failures[0]
        finally:
            failures.clear()
