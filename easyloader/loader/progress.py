"""A loader's count of epochs, and the state that its next loop is to resume from.

Frameworks call ``set_epoch`` on the sampler and never on the loader, so where the sampler has an
epoch, that is the count.
"""

from dataclasses import replace
from types import SimpleNamespace
from typing import Any

from easyloader.loader.samplers import OwnSampler
from easyloader.loader.state import State


class Progress:
    def __init__(self, sampler: Any) -> None:
        self.sampler = sampler
        has_epoch = isinstance(getattr(sampler, "epoch", None), int)
        self._is_steered = has_epoch and hasattr(sampler, "set_epoch")
        self._clock = sampler if self._is_steered else SimpleNamespace(epoch=0)
        #: How far a resumed run is ahead of a framework that counts from 0 again.
        self._lead = 0
        self.pending: State | None = None
        #: Whether persistent workers have their seed, which torch draws only once.
        self.workers_seeded = False

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "workers_seeded": False}

    @property
    def upcoming(self) -> int:
        """The epoch of the next loop."""
        return int(self._clock.epoch + self._lead)

    def set_epoch(self, epoch: int) -> None:
        if self.pending is not None and self.pending.epoch != epoch:
            self.pending = None
        self._lead = 0
        if hasattr(self.sampler, "set_epoch"):
            self.sampler.set_epoch(epoch)
        if not self._is_steered:
            self._clock.epoch = epoch

    def load(self, state: State) -> None:
        self.workers_seeded = state.workers_seeded
        if state.spent and not self._is_steered:  # Nothing will come to say that it is over.
            state = State(state.epoch + 1, state.workers_seeded, loader=state.loader)
        self.pending = state
        if self._is_steered:
            self.set_epoch(state.epoch)
        else:
            self._clock.epoch = state.epoch

    def begin_epoch(self, counts: bool) -> tuple[int, State | None]:
        """The epoch of a loop that is beginning, and the state that it is to resume from.

        Our own sampler is moved on only if the loop ``counts``, by not iterating over it.
        """
        told, pending, self.pending = self._clock.epoch, self.pending, None
        if pending is not None and told <= pending.epoch:
            self._lead = pending.epoch - told
        else:
            pending = None
        if not self._is_steered or (counts and isinstance(self._clock, OwnSampler)):
            self._clock.epoch = told + 1 + (0 if pending is None else pending.taken)
        return told + self._lead, pending if pending and pending.draws is not None else None

    def blank(self) -> State:
        """The state between two loops."""
        return State(self.upcoming, self.workers_seeded)

    def stamped(self, state: State) -> State:
        """A running loop's state, with what the loader has counted beside it."""
        taken = max(self.upcoming - state.epoch - 1, 0)
        return replace(state, workers_seeded=self.workers_seeded, taken=taken)
