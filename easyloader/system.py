"""Every call that only some operating systems have.

Each function here works everywhere. It checks whether the call exists, and not which system this
is. Where the call is missing, it takes a slower way or, if it is only a hint, does nothing.
"""

import errno
import importlib
import io
import math
import mmap
import os
import shutil
import signal
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any


def _optional(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        return None


fcntl, msvcrt, resource = map(_optional, ("fcntl", "msvcrt", "resource"))

#: Windows refuses to cut a file short while it is mapped, so a copy from a mapping is always safe.
MAPPINGS_KEEP_THEIR_FILE = os.name == "nt"

_CGROUPS = Path("/sys/fs/cgroup")
#: Launchers that say how many ranks share a machine: torchrun, Open MPI and Slurm.
_LOCAL_RANKS = ("LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "SLURM_NTASKS_PER_NODE")
#: Lightning gives only the total over all machines, so one is assumed to have at most this many.
_MOST_LOCAL_RANKS = 8
#: The kernel acts on only the start of a long range of advice, up to a limit between these two. So
#: advice is given at every step, for the longer length.
_ADVICE_STEP, _LONGEST_ADVICE = 1 << 17, 1 << 19
#: macOS and Windows refuse to read or write 2 GiB at once.
_LONGEST_TRANSFER = 1 << 30
#: The limit of Windows' C runtime, and a guess where a system states none.
_USUAL_DESCRIPTORS = 8192
_NETWORK_DISKS = (
    "9p", "afs", "beegfs", "ceph", "cifs", "fuse.", "glusterfs", "gpfs", "lustre", "nfs", "panfs",
    "smb", "wekafs",
)  # fmt: skip
#: Without positional calls, threads take turns at a descriptor's position.
_POSITION_LOCKS = [threading.Lock() for _ in range(64)]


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
    if not hasattr(os, "register_at_fork"):
        return
    if before is not None:
        os.register_at_fork(before=before)
    if in_child is not None:
        os.register_at_fork(after_in_child=in_child)


def most_descriptors() -> int:
    most = os.sysconf("SC_OPEN_MAX") if hasattr(os, "sysconf") else -1
    return most if most > 0 else _USUAL_DESCRIPTORS


def user_id() -> int:
    """This user's number, as in a file's ``st_uid``. On Windows it is always 0."""
    return os.geteuid() if hasattr(os, "geteuid") else 0


def open_to_read(path: str) -> int:
    return os.open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0))


def open_private(path: str) -> int:
    """Open or make a file that only this user may read and write."""
    flags = os.O_RDWR | os.O_CREAT | getattr(os, "O_BINARY", 0) | getattr(os, "O_NOFOLLOW", 0)
    descriptor = os.open(path, flags, 0o600)
    if hasattr(os, "geteuid") and os.fstat(descriptor).st_uid != os.geteuid():
        os.close(descriptor)
        raise PermissionError(errno.EACCES, "It belongs to another user", path)
    return descriptor


def _at_position(descriptor: int, address: int, act: Callable[[io.FileIO], Any]) -> Any:
    lock = _POSITION_LOCKS[descriptor % len(_POSITION_LOCKS)]
    with lock, io.FileIO(descriptor, "r+", closefd=False) as file:
        file.seek(address)
        return act(file)


def _read_some(descriptor: int, buffer: memoryview, address: int) -> int:
    if hasattr(os, "preadv"):
        return os.preadv(descriptor, [buffer], address)
    if hasattr(os, "pread"):
        data = os.pread(descriptor, len(buffer), address)
        buffer[: len(data)] = data
        return len(data)
    return _at_position(descriptor, address, lambda file: file.readinto(buffer))


def read_at(descriptor: int, buffer: memoryview, address: int) -> int:
    """Fill a buffer from a place in a file. The count is short only where the file ends."""
    filled = 0
    while filled < len(buffer):
        count = _read_some(
            descriptor, buffer[filled : filled + _LONGEST_TRANSFER], address + filled
        )
        if not count:
            break
        filled += count
    return filled


def _write_some(descriptor: int, data: memoryview, address: int) -> int:
    if hasattr(os, "pwrite"):
        return os.pwrite(descriptor, data, address)
    return _at_position(descriptor, address, lambda file: file.write(data))


def write_at(descriptor: int, data: bytes | memoryview, address: int) -> None:
    rest = memoryview(data)
    while rest:
        count = _write_some(descriptor, rest[:_LONGEST_TRANSFER], address)
        rest, address = rest[count:], address + count


def sync_data(descriptor: int) -> None:
    getattr(os, "fdatasync", os.fsync)(descriptor)


def require_room(path: str, descriptor: int, growth: int, written: int) -> None:
    """Raise the ``OSError`` that a write would, if there is no room for it.

    The file must be able to get ``growth`` bytes longer, and to take ``written`` bytes of disk. The
    two differ where the write fills a hole in a sparse file.
    """
    size = os.fstat(descriptor).st_size
    if resource is not None and 0 <= resource.getrlimit(resource.RLIMIT_FSIZE)[0] < size + growth:
        raise OSError(errno.EFBIG, os.strerror(errno.EFBIG), path)
    with suppress(FileNotFoundError):  # It has been moved.
        usage = shutil.disk_usage(os.path.dirname(path))
        if usage.total and usage.free < max(growth, written):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), path)
    if hasattr(os, "posix_fallocate"):  # Only asking for the room reveals a quota.
        try:
            os.posix_fallocate(descriptor, size, written)
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise OSError(error.errno, error.strerror, path) from None
        finally:
            os.ftruncate(descriptor, size)


def map_file(descriptor: int, length: int = 0) -> mmap.mmap | None:
    """A read-only mapping; None if the file system has none, or the address space is too small."""
    try:
        return mmap.mmap(descriptor, length, access=mmap.ACCESS_READ)
    except (OSError, OverflowError, ValueError):
        return None


@cache
def _is_network_device(device: int) -> bool:
    with suppress(OSError):
        for line in Path("/proc/self/mountinfo").read_text(errors="replace").splitlines():
            if line.split()[2] == f"{os.major(device)}:{os.minor(device)}":
                return line.partition(" - ")[2].startswith(_NETWORK_DISKS)
    return False


def is_on_network(path: str) -> bool:
    """Whether a file is on a disk that answers slowly, but to many requests at once."""
    if hasattr(os, "major"):
        return _is_network_device(os.stat(path).st_dev)
    return os.path.realpath(path).startswith("\\\\")  # A drive letter resolves to its share.


def lock_shared(descriptor: int) -> None:
    """Take the lock that HDF5's readers take, if it can be had."""
    if fcntl is not None:
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)


def unlock(descriptor: int) -> None:
    if fcntl is not None:
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_UN)


def _set_byte_lock(descriptor: int, address: int, locked: bool) -> None:
    if fcntl is not None:
        fcntl.lockf(
            descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB if locked else fcntl.LOCK_UN, 1, address
        )
    elif msvcrt is not None:
        mode = msvcrt.LK_NBLCK if locked else msvcrt.LK_UNLCK
        _at_position(descriptor, address, lambda _: msvcrt.locking(descriptor, mode, 1))


def lock_byte(descriptor: int, address: int) -> bool:
    """Try to lock a byte; False if another process holds it. The lock ends with its process."""
    try:
        _set_byte_lock(descriptor, address, True)
    except OSError as error:  # Any other error means that this disk has no locks.
        return error.errno not in (errno.EACCES, errno.EAGAIN)
    return True


def unlock_byte(descriptor: int, address: int) -> None:
    with suppress(OSError):
        _set_byte_lock(descriptor, address, False)


def take_lease(descriptor: int) -> bool:
    """Make whoever opens the file for writing wait. It needs Linux, and the file's owner."""
    if not hasattr(fcntl, "F_SETLEASE"):
        return False
    try:
        # A writer makes the kernel send SIGIO, which is fatal, so ask for a signal that is ignored.
        # The kernel resets this whenever a lease ends.
        fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except OSError:
        return False
    return True


def end_lease(descriptor: int) -> None:
    with suppress(OSError):
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_UNLCK)


def ending_signals() -> list[int]:
    """The signals that ask a program to end, and that it has not been told to ignore."""
    names = "SIGTERM", "SIGHUP", "SIGBREAK"
    present = [getattr(signal, name) for name in names if hasattr(signal, name)]
    return [number for number in present if signal.getsignal(number) != signal.SIG_IGN]


def disk_activity() -> tuple[int, int]:
    """Counters that move whenever this process waits for a disk, if the system has them."""
    if resource is None:
        return 0, 0
    usage = resource.getrusage(resource.RUSAGE_SELF)
    return usage.ru_majflt, usage.ru_inblock


def is_cached(descriptor: int, address: int) -> bool:
    """Whether a byte can be read without the disk. True where that cannot be told."""
    if not hasattr(resource, "RUSAGE_THREAD"):
        return True
    before = resource.getrusage(resource.RUSAGE_THREAD).ru_inblock
    read_at(descriptor, memoryview(bytearray(1)), address)
    return resource.getrusage(resource.RUSAGE_THREAD).ru_inblock == before


def will_need(descriptor: int, start: int, stop: int) -> None:
    """Have the kernel start reading a range of bytes in the background."""
    if hasattr(os, "posix_fadvise"):
        for address in range(start, stop, _ADVICE_STEP):
            size = min(stop - address, _LONGEST_ADVICE)
            os.posix_fadvise(descriptor, address, size, os.POSIX_FADV_WILLNEED)


def drop_pages(path: str | os.PathLike[str]) -> bool:
    """Remove one file from the page cache, and say whether it is now out of it."""
    if not hasattr(os, "posix_fadvise"):
        return False
    with open(path, "rb") as file:
        sync_data(file.fileno())  # Pages that are not yet written would stay.
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_RANDOM)  # The probe reads one page.
        return not is_cached(file.fileno(), max(os.path.getsize(path) - 1, 0) // 2)
