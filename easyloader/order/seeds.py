"""From what users give as a seed to random numbers that every process agrees on."""

import hashlib
import os
import random
from contextlib import nullcontext
from functools import cache
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np
import torch
from threadpoolctl import ThreadpoolController

from easyloader.order.grid import Ints

Seed: TypeAlias = (
    int | str | tuple[Any, ...] | random.Random | np.random.Generator | np.random.RandomState
)

#: From this many values torch fills a tensor on all of its threads.
_PARALLEL_COUNT = 1 << 14


def _canonical(seed: Any) -> Any:
    if isinstance(seed, Integral):
        return int(seed)
    if isinstance(seed, str):
        return str(seed)
    if isinstance(seed, tuple):
        return tuple(map(_canonical, seed))
    if isinstance(seed, random.Random):
        return seed.getrandbits(128)
    if isinstance(seed, np.random.Generator | np.random.RandomState):
        return seed.bytes(16)
    raise TypeError(
        "a seed must be an int, a str, a tuple of those, a random.Random, or a NumPy Generator or "
        f"RandomState, not {seed!r}"
    )


def key_of(*seeds: Seed) -> int:
    """A 63-bit *key*, from which one random choice is made, out of a seed and its purpose.

    Unlike ``hash``, it is the same in every process. Unlike ``seed + epoch``, it does not make one
    run's second epoch the same as another run's first.
    """
    digest = hashlib.blake2b(ascii(_canonical(seeds)).encode(), digest_size=8).digest()
    return int.from_bytes(digest) >> 1


def settle(seed: Seed | None) -> int | None:
    """A seed as an int. A generator is drawn from once, here, so the seed stays the same later."""
    if seed is None:
        return None
    return int(seed) if isinstance(seed, Integral) else key_of(seed)


def draw_key(generator: torch.Generator | None = None) -> int:
    """A key from a torch generator, drawn just as torch's loader and sampler draw their seeds."""
    return int(torch.empty((), dtype=torch.int64, device="cpu").random_(generator=generator))


def world() -> tuple[int, int]:
    """This process's rank and the number of ranks."""
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank(), torch.distributed.get_world_size()
    return int(os.environ.get("RANK", "0")), int(os.environ.get("WORLD_SIZE", "1"))


def is_distributed() -> bool:
    return world()[1] > 1 or (
        torch.distributed.is_available() and torch.distributed.is_initialized()
    )


@cache
def _openmp() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="openmp")


def permutation(count: int, source: int | torch.Generator) -> Ints:
    """The permutation that ``torch.randperm`` gives, from a key or a generator."""
    generator = torch.Generator().manual_seed(source) if isinstance(source, int) else source
    dtype = torch.int32 if count < 2**31 else torch.int64  # The same values in half the time.
    # torch would number the array on OpenMP's threads. Those then spin for milliseconds, and
    # in a forked child, which lacks them, it hangs.
    is_parallel = count > _PARALLEL_COUNT and torch.get_num_threads() > 1
    with _openmp().limit(limits=1) if is_parallel else nullcontext():
        return torch.randperm(count, generator=generator, dtype=dtype, device="cpu").numpy()
