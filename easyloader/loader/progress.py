"""A loader's count of epochs, and the saved state that its next loop is to resume from.

Frameworks call ``set_epoch`` on the sampler and never on the loader, so if the sampler has an
``epoch``, that attribute is the count.

A loaded state goes to the first loop that asks for a batch. That loop may be only a peek, as in
``next(iter(loader))``, but a training loop that is left after one batch looks just the same, and
must be followed by a new epoch. So the next loop gets the state again only if something shows that
it is meant to run the saved epoch: the epoch was set back, or the loop was opened before the peek.
"""

import itertools
from dataclasses import dataclass, field, replace
from types import SimpleNamespace
from typing import Any

from easyloader.loader.samplers import OwnSampler
from easyloader.loader.state import State


@dataclass(slots=True)
class Place:
    """How far one loop has come."""

    #: The number of the next batch.
    position: int = 0
    #: Whether the loop has ended, or the loader has been set to another epoch.
    is_over: bool = False
    #: Tells which of two loops was opened first.
    serial: int = field(default_factory=itertools.count().__next__)


class Progress:
    def __init__(self, sampler: Any) -> None:
        self.sampler = sampler
        has_epoch = isinstance(getattr(sampler, "epoch", None), int)
        self._sampler_counts = has_epoch and hasattr(sampler, "set_epoch")
        self._counter = sampler if self._sampler_counts else SimpleNamespace(epoch=0)
        #: What to add to the count, for a framework that starts a resumed run at epoch 0 again.
        self._offset = 0
        #: A state that was loaded, and that no loop has taken yet.
        self.pending: State | None = None
        #: The state that the latest loop resumed from, and that loop's place.
        self._resumed: tuple[State, Place] | None = None
        #: Whether persistent workers have their seed, which torch draws only once.
        self.workers_seeded = False

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "workers_seeded": False, "_resumed": None}

    @property
    def upcoming(self) -> int:
        """The epoch of the next loop."""
        return int(self._counter.epoch + self._offset)

    @property
    def resumable(self) -> State | None:
        """The loaded state, unless a loop has gone further into it than a peek would."""
        if self._resumed is None:
            return self.pending
        state, place = self._resumed
        return state if place.position <= state.batch + 1 and not place.is_over else None

    def set_epoch(self, epoch: int) -> None:
        """Pick the next loop's epoch, and drop a loaded state that is from another."""
        state = self.resumable
        self.pending = state if state is not None and state.epoch == epoch else None
        self._resumed, self._offset = None, 0
        if hasattr(self.sampler, "set_epoch"):
            self.sampler.set_epoch(epoch)
        if not self._sampler_counts:
            self._counter.epoch = epoch

    def load(self, state: State) -> None:
        self.workers_seeded = state.workers_seeded
        if state.spent and not self._sampler_counts:
            # A framework cannot tell this sampler that the epoch is over, so move on now.
            state = State(state.epoch + 1, state.workers_seeded, loader=state.loader)
        self.pending, self._resumed = state, None
        if self._sampler_counts:
            self.set_epoch(state.epoch)
        else:
            self._counter.epoch = state.epoch

    def begin_epoch(self, place: Place, is_planned: bool) -> tuple[int, State | None]:
        """The epoch of a loop that is beginning, and the mid-epoch state that it resumes from.

        A loop ``is_planned`` if it works out its order without iterating over the sampler.
        """
        is_first = self.pending is not None
        state = self.pending or self._state_after_peek(place)
        count, self.pending, self._resumed = self._counter.epoch, None, None
        if state is not None and count <= state.epoch:
            self._offset = state.epoch - count
        else:
            state = None
        # Our sampler moves its own count on if the loop iterates over it.
        bypasses_own_sampler = isinstance(self._counter, OwnSampler) and is_planned
        if not self._sampler_counts or bypasses_own_sampler:
            self._counter.epoch = count + 1 + (0 if state is None else state.taken)
        if state is None or state.draws is None:
            return count + self._offset, None
        if is_first:
            self._resumed = state, place
        return state.epoch, state

    def _state_after_peek(self, place: Place) -> State | None:
        """The state that a peek took, if this loop is meant to run the saved epoch."""
        if self._resumed is None or (state := self.resumable) is None:
            return None
        _, peek = self._resumed
        if not self._sampler_counts and place.serial < peek.serial:
            self._counter.epoch = state.epoch
        return state if self.upcoming == state.epoch else None

    def state_between_loops(self) -> State:
        return State(self.upcoming, self.workers_seeded)

    def with_counts(self, state: State) -> State:
        """A running loop's state, completed with what only the loader knows."""
        taken = max(self.upcoming - state.epoch - 1, 0)
        return replace(state, workers_seeded=self.workers_seeded, taken=taken)
