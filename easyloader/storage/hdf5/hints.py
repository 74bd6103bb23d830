"""Asking the kernel for bytes ahead of time, when it does not have them already."""

import os
import resource

import numpy as np

from easyloader.order.grid import Ints, expand
from easyloader.storage.hdf5.pages import PAGE_BYTES, read_pages

_PROBES = 8
#: Huge pages add little to a run of this length.
_LONG_RUN_BYTES = 6 * PAGE_BYTES
_THIS_THREAD = getattr(resource, "RUSAGE_THREAD", resource.RUSAGE_SELF)
#: A gap that is cheaper to read than to skip.
_GAP_BYTES = 1 << 14
#: The kernel cuts a hint down to a limit that lies between these, so long hints overlap.
_HINT_BYTES, _LONGEST_HINT = 1 << 17, 1 << 19


def is_cached(descriptor: int, address: int) -> bool:
    """Whether a byte could be read without the disk."""
    before = resource.getrusage(_THIS_THREAD).ru_inblock
    os.pread(descriptor, 1, address)
    return resource.getrusage(_THIS_THREAD).ru_inblock == before


def will_need(descriptor: int, starts: Ints, stops: Ints, may_wait: bool = False) -> None:
    """Start reading these byte ranges in the background, unless a few probes find them cached.

    With ``may_wait``, the caller is in the background itself, and long runs are read at once.
    """
    if not len(starts) or not hasattr(os, "posix_fadvise"):
        return
    probes = (stops[:: -(-len(stops) // _PROBES)] - 1).tolist()
    if all(is_cached(descriptor, address) for address in probes):
        return
    ascending = np.argsort(starts)
    starts, stops = starts[ascending], np.maximum.accumulate(stops[ascending])
    apart = starts[1:] > stops[:-1] + _GAP_BYTES
    starts, stops = starts[np.append(True, apart)], stops[np.append(apart, True)]
    if may_wait and (stops - starts).min() >= _LONG_RUN_BYTES:
        firsts = starts // PAGE_BYTES
        if read_pages(descriptor, expand(firsts, (stops - 1) // PAGE_BYTES + 1 - firsts)):
            return
    counts = -(-(stops - starts) // _HINT_BYTES)
    pieces = np.repeat(starts, counts) + expand(np.zeros_like(counts), counts) * _HINT_BYTES
    sizes = np.minimum(np.repeat(stops, counts) - pieces, _LONGEST_HINT)
    for address, size in zip(pieces.tolist(), sizes.tolist(), strict=True):
        os.posix_fadvise(descriptor, address, size, os.POSIX_FADV_WILLNEED)
