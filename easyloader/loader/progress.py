"""Where a loader is: its epoch, the place in its latest loop, and a state to resume from."""

import weakref
from collections.abc import Iterator
from functools import cached_property
from types import SimpleNamespace
from typing import Any

import torch

from easyloader.loader.chance import Chance
from easyloader.loader.fingerprint import fingerprint
from easyloader.loader.samplers import OwnSampler
from easyloader.loader.sampling import Sampling
from easyloader.loader.schedules import Schedule, Streamed
from easyloader.order.seeds import draw_key

STATE_VERSION = 1

State = dict[str, Any]


class Progress:
    """Counts epochs. Frameworks set them on the sampler, so its count is used where it has one."""

    def __init__(self, sampler: Any) -> None:
        self._sampler = sampler
        self._steered = hasattr(sampler, "set_epoch") and isinstance(
            getattr(sampler, "epoch", None), int
        )
        self._clock = sampler if self._steered else SimpleNamespace(epoch=0)
        #: How far a resumed run is ahead of a framework that counts from 0 again.
        self._lead = 0
        self.pending: State | None = None
        self.latest: Cursor | None = None
        #: Whether persistent workers have their seed, which torch draws only once.
        self.workers_seeded = False

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "latest": None, "workers_seeded": False}

    def _tell(self, epoch: int) -> None:
        self._lead = 0
        if hasattr(self._sampler, "set_epoch"):
            self._sampler.set_epoch(epoch)
        if not self._steered:
            self._clock.epoch = epoch

    def set_epoch(self, epoch: int) -> None:
        if self.latest is not None:
            self.latest.settle()
            self.latest.left = True
        if self.pending is not None and self.pending["epoch"] != epoch:
            self.pending = None
        self._tell(epoch)

    def load(self, state: State) -> None:
        self.pending, self.latest = state, None
        self.workers_seeded = state["workers_seeded"]
        if not self._steered and state["spent"]:  # Nothing will come to say that it is over.
            self.pending = self._blank(state["epoch"] + 1)
        if self._steered:
            self._tell(self.pending["epoch"])
        else:
            self._clock.epoch = self.pending["epoch"]

    def next_epoch(self, counts: bool) -> tuple[int, State | None]:
        """The epoch of a loop that is beginning, and the state that it is to resume from."""
        told, pending, self.pending = self._clock.epoch, self.pending, None
        if pending is not None and told <= pending["epoch"]:
            self._lead = pending["epoch"] - told
        else:
            pending = None
        if not self._steered or (counts and isinstance(self._clock, OwnSampler)):
            self._clock.epoch = told + 1
        return told + self._lead, pending if pending and pending["draws"] is not None else None

    def _blank(self, epoch: int) -> State:
        return {
            "version": STATE_VERSION,
            "epoch": int(epoch),
            "batch": 0,
            "spent": False,
            "draws": None,
            "checksum": None,
            "workers_seeded": self.workers_seeded,
        }

    def state(self) -> State:
        cursor = self.latest
        if self.pending is not None:
            return dict(self.pending)
        if cursor is None or cursor.left:
            return self._blank(self._clock.epoch + self._lead)
        schedule = cursor.begin()
        spent = schedule.count is not None and cursor.position >= schedule.count
        if cursor.sampling.table.fields is None:
            return self._blank(self._clock.epoch + self._lead if spent else cursor.epoch)
        return self._blank(cursor.epoch) | {
            "batch": cursor.position,
            "spent": spent,
            "draws": cursor.chance.record(),
            "checksum": schedule.checksum(cursor.position)
            if isinstance(schedule, Streamed)
            else None,
        }


class Cursor:
    """One loop's epoch and its place there. It draws from generators just when torch would.

    The epoch is settled at the first batch, since frameworks set it after calling ``iter``.
    """

    def __init__(self, loader: Any, sampling: Sampling, progress: Progress) -> None:
        self.sampling, self._progress = sampling, weakref.proxy(progress)
        self._generator, self._persistent = loader.generator, loader.persistent_workers
        #: How many batches torch would have asked the sampler for before delivering one.
        self.lookahead: int = loader.num_workers * (loader.prefetch_factor or 0)
        self.epoch = self.position = 0
        #: Whether the loop has ended, or the loader has been set to another epoch.
        self.left = False
        self.chance = Chance()
        #: A generator that will draw the seed of this loop's worker processes.
        self.worker_seeds = torch.Generator()
        self._items: Iterator[Any] = iter(())
        self._schedule: Schedule | None = None
        self._settled = False
        self._resumed: State | None = None
        # A resumed loop must not repeat draws, and only its first batch shows if it is one.
        self._deferred = progress.pending is not None
        if not self._deferred:
            self._open()

    def _open(self) -> None:
        """What torch does within ``iter``."""
        sampling, progress, chance = self.sampling, self._progress, self.chance
        streams = not sampling.is_planned and sampling.recipe is None
        seeds = not (self._persistent and progress.workers_seeded) and not chance.replays
        progress.workers_seeded = self._persistent
        asks_twice = streams and seeds and self.lookahead
        if asks_twice:
            iter(sampling.index_sampler)
        elif streams:
            self._ask_sampler()
        if self.lookahead:
            self.worker_seeds.set_state((self._generator or torch.default_generator).get_state())
        if seeds:
            draw_key(self._generator)
        if asks_twice:
            self._ask_sampler()

    def _ask_sampler(self) -> None:
        sampling = self.sampling
        self._items = self.chance.using(sampling.generator, lambda: iter(sampling.index_sampler))

    def settle(self) -> None:
        """Fix the loop's epoch, and the place that it resumes from."""
        if self._settled:
            return
        self._settled = True
        self.epoch, self._resumed = self._progress.next_epoch(self.sampling.recipe is not None)
        if self._resumed is not None:
            self.chance, self.position = Chance(self._resumed["draws"]), self._resumed["batch"]
        if self._deferred:
            self._open()

    def begin(self) -> Schedule:
        self.settle()
        return self._schedule or self._make_schedule()

    def head_start(self) -> Schedule | None:
        """With workers torch draws its first batches within ``iter``; so can any epoch that is
        the same whatever its number."""
        if not self.lookahead or self._deferred or self.sampling.depends_on_epoch:
            return None
        return self._make_schedule()

    def _make_schedule(self) -> Schedule:
        sampling = self.sampling
        if sampling.is_planned:
            self._schedule = planned = sampling.planned(self.epoch, self.chance)
            planned.asked_for(self.position + self.lookahead, already=self.chance.replays)
            return planned
        self._schedule = streamed = sampling.streamed(self.epoch, self._items)
        self.chance.using(sampling.generator, lambda: streamed.start_at(self.position))
        if self._resumed is not None:
            streamed.verify(self.position, self._resumed["checksum"])
        return streamed

    @cached_property
    def fingerprint(self) -> dict[str, Any]:
        return fingerprint(self.sampling)
