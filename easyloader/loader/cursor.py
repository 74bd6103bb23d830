"""One loop's epoch, and how far the loop has come in it.

A cursor draws from torch's generators at the moments that torch would, which ``compat.draws`` lists
as a timeline. It is kept apart from the loop, which holds threads and workers, so that the loader
can still give its state and IDs after a loop has been dropped.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import torch

from easyloader.compat.draws import Draws
from easyloader.loader.epoch import Epoch, Planned, Streamed
from easyloader.loader.fingerprint import Facts, fingerprint, saved_ordering
from easyloader.loader.progress import Place, Progress
from easyloader.loader.sampling import Sampling
from easyloader.loader.state import State
from easyloader.order.seeds import draw_key
from easyloader.order.shares import Leg


class Cursor:
    def __init__(self, loader: Any, sampling: Sampling, progress: Progress) -> None:
        self.sampling, self.ordering = sampling, sampling.ordering
        self.place, self._progress = Place(), progress
        self._generator, self._persistent = loader.generator, loader.persistent_workers
        #: How many batches torch would have asked the sampler for before delivering one.
        self.lookahead: int = loader.num_workers * (loader.prefetch_factor or 0)
        #: A generator that will draw the seed of this loop's worker processes.
        self.worker_seeds = torch.Generator()
        self._number: int | None = None
        self._draws, self._legs = Draws(), list[Leg]()
        self._items: Iterator[Any] = iter(())
        self._epoch: Epoch | None = None
        self._resumed: State | None = None
        # A resumed loop must not draw again, and whether it resumes is not known until ``settle``.
        self._is_deferred = progress.resumable is not None
        if not self._is_deferred:
            self._draw_as_iter_does()

    def _draw_as_iter_does(self) -> None:
        """Steps 1 to 3 of the timeline."""
        sampling, progress = self.sampling, self._progress
        seeds = not (self._persistent and progress.workers_seeded) and not self._draws.replays
        progress.workers_seeded = self._persistent
        asks_twice = seeds and self.lookahead > 0
        if self.ordering is None and asks_twice:
            iter(sampling.index_sampler)
        elif self.ordering is None:
            self._ask_sampler()
        if self.lookahead:
            self.worker_seeds.set_state((self._generator or torch.default_generator).get_state())
        if seeds:
            draw_key(self._generator)
        if self.ordering is None and asks_twice:
            self._ask_sampler()

    def _ask_sampler(self) -> None:
        sampling = self.sampling
        self._items = self._draws.using(sampling.generator, lambda: iter(sampling.index_sampler))

    def settle(self) -> int:
        """Fix the epoch's number, and the place that it resumes from.

        This waits for the first batch, since frameworks set the epoch after calling ``iter``.
        """
        if self._number is None:
            self._number, resumed = self._progress.begin_epoch(
                self.place, self.ordering is not None
            )
            if resumed is not None:
                self._resumed, self.place.position = resumed, resumed.batch
                self._draws = Draws(resumed.draws)
                self.ordering = saved_ordering(resumed.loader, self.ordering)
            if self._is_deferred:
                self._draw_as_iter_does()
        return self._number

    def begin(self) -> Epoch:
        """The loop's epoch, which is made at the first call."""
        number = self.settle()
        return self._epoch or self._make_epoch(number)

    def head_start(self) -> Epoch | None:
        """The epoch, if it is to be made within ``iter``, as torch does when it has workers.

        That is not possible for a seeded order, which needs the epoch's number from ``settle``.
        """
        is_seeded = self.ordering is not None and self.ordering.seed is not None
        return None if not self.lookahead or self._is_deferred or is_seeded else self._make_epoch(0)

    def _make_epoch(self, number: int) -> Epoch:
        """Step 4 of the timeline."""
        sampling, draws = self.sampling, self._draws
        if self.ordering is not None:
            planned, self._legs = sampling.planned(self.ordering, number, draws, self._resumed)
            planned.asked_for(self.place.position + self.lookahead, already=draws.replays)
            self._epoch = planned
            return planned
        self._epoch = streamed = sampling.streamed(self._items)
        draws.using(sampling.generator, lambda: streamed.start_at(self.place.position))
        if self._resumed is not None:
            streamed.verify(self.place.position, self._resumed.checksum)
        return streamed

    @cached_property
    def _fingerprint(self) -> Facts:
        return fingerprint(self.sampling, self.ordering)

    def state(self) -> State:
        """The place after the last batch that was delivered."""
        epoch, legs = self.begin(), []
        if isinstance(epoch, Planned) and self.ordering is not None:
            shard = self.ordering.shard
            legs = [
                *self._legs,
                Leg(shard.world_size, shard.balance, epoch.start_of(self.place.position)),
            ]
        state = State(
            self.settle(),
            draws=self._draws.record(),
            batch=self.place.position,
            spent=epoch.count is not None and self.place.position >= epoch.count,
            legs=legs,
            checksum=epoch.checksum(self.place.position) if isinstance(epoch, Streamed) else None,
            loader=self._fingerprint,
        )
        return self._progress.with_counts(state)
