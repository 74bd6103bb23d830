"""The draws that torch's loader makes from its generators, and a record from which to repeat them.

A drop-in must leave the generators as torch does, also between batches, or dropout would differ.
torch draws at these moments:

1. ``iter(loader)`` calls ``iter(sampler)``, which may itself draw.
2. It draws the workers' base seed, even with no workers; with persistent ones, only the first time.
3. With workers, it calls ``iter(sampler)`` again, and at once asks for ``prefetch_factor`` batches
   for each worker. Without, it asks for each batch when that is due.
4. A random sampler shuffles when it is first asked. It draws a seed for that from the global
   generator or, given a generator, shuffles with that one.
5. ``RandomSampler`` with a generator shuffles once more as it runs out.

``loader.cursor`` follows this timeline. A resumed loop replays steps 1 and 4 from the record
without moving any generator, since the run that saved the state has made those draws.
"""

import base64
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np
import torch

from easyloader.order.seeds import draw_key

Result = TypeVar("Result")


@contextmanager
def _undisturbed(generator: torch.Generator) -> Iterator[None]:
    state = generator.get_state()
    try:
        yield
    finally:
        generator.set_state(state)


class Draws:
    """Makes an epoch's random draws and records them.

    Given an earlier record, it replays that instead, and leaves every generator as it was.
    """

    def __init__(self, record: list[Any] | None = None) -> None:
        self.replays = record is not None
        self._draws: list[Any] = list(record or ())
        self._unused = iter(record or ())

    def key(self, generator: torch.Generator | None) -> int:
        """Draw a seed from the generator, or from the global one."""
        if self.replays:
            return int(next(self._unused))
        self._draws.append(draw_key(generator))
        return int(self._draws[-1])

    def using(self, generator: torch.Generator | None, draw: Callable[[], Result]) -> Result:
        """Call a function that may draw from a generator, recording that generator's state."""
        generator = generator or torch.default_generator
        if not self.replays:
            before = generator.get_state()
            result = draw()
            self._draws.append(None if torch.equal(before, generator.get_state()) else before)
            return result
        with _undisturbed(generator):
            if (text := next(self._unused)) is not None:
                state = zlib.decompressobj().decompress(base64.b64decode(text), 1 << 16)
                generator.set_state(torch.from_numpy(np.frombuffer(state, np.uint8).copy()))
            return draw()

    def record(self) -> list[Any]:
        """The draws as plain data."""
        return [
            base64.b64encode(zlib.compress(draw.numpy().tobytes())).decode()
            if isinstance(draw, torch.Tensor)
            else draw
            for draw in self._draws
        ]
