"""Every call that only some operating systems have."""

import fcntl
import math
import mmap
import os
import resource
import signal
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

_CGROUPS = Path("/sys/fs/cgroup")
#: Launchers that say how many ranks share a machine: torchrun, Open MPI and Slurm.
_LOCAL_RANKS = ("LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "SLURM_NTASKS_PER_NODE")
#: Lightning gives only the ranks of all machines, of which one seldom has more than this.
_MOST_LOCAL_RANKS = 8
#: The kernel cuts advice down to a limit that lies between these, so long pieces overlap.
_ADVICE_STEP, _LONGEST_ADVICE = 1 << 17, 1 << 19


@cache
def _cpu_quota() -> float:
    """The cores' worth of time that this process's control group, or any above it, may use."""
    folders, quotas = [_CGROUPS, _CGROUPS / "cpu"], [math.inf]
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            own = Path(line.split(":", 2)[2].lstrip("/"))
            folders += [root / group for root in folders[:2] for group in (own, *own.parents)]
    for folder in folders:
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with suppress(OSError, ValueError):  # No limit is written as "max" or as -1.
                text = " ".join((folder / name).read_text() for name in names)
                allowed, period = map(int, text.split())
                if allowed > 0:
                    quotas.append(allowed / period)
    return min(quotas)


def _local_ranks() -> int:
    for name in _LOCAL_RANKS:
        if os.environ.get(name, "").isdecimal():
            return max(1, int(os.environ[name]))
    if "LOCAL_RANK" in os.environ and os.environ.get("WORLD_SIZE", "").isdecimal():
        return max(1, min(int(os.environ["WORLD_SIZE"]), _MOST_LOCAL_RANKS))
    return 1


def available_cores() -> int:
    """This process's share of the cores, given its affinity, its container and the other ranks."""
    machine = os.cpu_count() or 1
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else machine
    return min(allowed, math.ceil(min(machine, _cpu_quota()) / _local_ranks()))


def on_fork(
    *, before: Callable[[], object] | None = None, in_child: Callable[[], object] | None = None
) -> None:
    if before is not None:
        os.register_at_fork(before=before)
    if in_child is not None:
        os.register_at_fork(after_in_child=in_child)


def most_descriptors() -> int:
    return os.sysconf("SC_OPEN_MAX")


def read_at(descriptor: int, buffer: memoryview, address: int) -> int:
    """Fill a buffer from a place in a file. The count is short only where the file ends."""
    filled = os.preadv(descriptor, [buffer], address)
    while filled < len(buffer):
        count = os.preadv(descriptor, [buffer[filled:]], address + filled)
        if not count:
            break
        filled += count
    return filled


def map_file(descriptor: int) -> mmap.mmap:
    return mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ)


def lock_shared(descriptor: int) -> None:
    """Take the lock that HDF5's readers take, if it can be had."""
    with suppress(OSError):
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)


def unlock(descriptor: int) -> None:
    with suppress(OSError):
        fcntl.flock(descriptor, fcntl.LOCK_UN)


def take_lease(descriptor: int) -> bool:
    """Make whoever opens the file for writing wait. It needs Linux, and the file's owner."""
    try:
        # The kernel signals the holder, by default fatally, and forgets this choice every time.
        fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except (AttributeError, OSError):
        return False
    return True


def end_lease(descriptor: int) -> None:
    with suppress(AttributeError, OSError):
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_UNLCK)


def disk_activity() -> tuple[int, int]:
    """Counters that move whenever this process waits for a disk."""
    usage = resource.getrusage(resource.RUSAGE_SELF)
    return usage.ru_majflt, usage.ru_inblock


def is_cached(descriptor: int, address: int) -> bool:
    """Whether a byte can be read without the disk."""
    who = getattr(resource, "RUSAGE_THREAD", resource.RUSAGE_SELF)
    before = resource.getrusage(who).ru_inblock
    os.pread(descriptor, 1, address)
    return resource.getrusage(who).ru_inblock == before


def will_need(descriptor: int, start: int, stop: int) -> None:
    """Have the kernel start reading a range of bytes in the background."""
    if hasattr(os, "posix_fadvise"):
        for address in range(start, stop, _ADVICE_STEP):
            size = min(stop - address, _LONGEST_ADVICE)
            os.posix_fadvise(descriptor, address, size, os.POSIX_FADV_WILLNEED)
