"""Running independent tasks on every core, with threads that last only as long as the tasks."""

import os
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeAlias

Task: TypeAlias = Callable[[], None]

_MOST_THREADS = 16


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _MOST_THREADS)


def run_all(tasks: Sequence[Task], threads: int) -> None:
    """Run the tasks on this thread and helpers. The first failure cancels those not yet begun."""
    waiting = deque(tasks)

    def work() -> None:
        try:
            while True:
                try:
                    task = waiting.popleft()
                except IndexError:
                    return
                task()
        finally:
            waiting.clear()

    helpers = min(threads, len(tasks)) - 1
    if helpers < 1:
        return work()
    with ThreadPoolExecutor(helpers, "easyloader-decode") as pool:
        futures = [pool.submit(work) for _ in range(helpers)]
        work()
        for future in futures:
            future.result()
