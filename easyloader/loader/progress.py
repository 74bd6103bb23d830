"""Where a loader is: its epoch, the place in its latest loop, and a state to resume from."""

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
        self._tell(epoch)
        if self.pending is not None and self.pending["epoch"] != epoch:
            self.pending = None
        if self.latest is not None and self.latest.has_begun:
            self.latest.left = True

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
        self.sampling, self._progress = sampling, progress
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
        self.resumes = progress.pending is not None
        if not self.resumes:
            self._open()

    def _open(self) -> None:
        """What torch does within ``iter``."""
        sampling, progress = self.sampling, self._progress
        streams = not sampling.is_planned and sampling.recipe is None

        def ask_sampler() -> Iterator[Any]:
            if self.lookahead and is_new:  # torch asks twice, with the seed drawn in between.
                iter(sampling.index_sampler)
                seed_workers()
                return iter(sampling.index_sampler)
            items = iter(sampling.index_sampler)
            seed_workers()
            return items

        def seed_workers() -> None:
            if self.lookahead:
                self.worker_seeds.set_state(
                    (self._generator or torch.default_generator).get_state()
                )
            if is_new and not self.chance.replays:
                draw_key(self._generator)

        is_new = not (self._persistent and progress.workers_seeded)
        progress.workers_seeded = self._persistent
        if streams:
            self._items = self.chance.using(sampling.generator, ask_sampler)
        else:
            seed_workers()

    @property
    def has_begun(self) -> bool:
        return self._schedule is not None

    def begin(self) -> Schedule:
        if self._schedule is not None:
            return self._schedule
        sampling = self.sampling
        self.epoch, state = self._progress.next_epoch(counts=sampling.recipe is not None)
        if self.resumes:
            if state is not None:
                self.chance, self.position = Chance(state["draws"]), state["batch"]
            self._open()
        if sampling.is_planned:
            self._schedule = sampling.planned(self.epoch, self.chance)
            return self._schedule
        schedule = sampling.streamed(self.epoch, self._items)

        def draw_up_to_position() -> None:
            schedule.skip(self.position)
            if not self.position:
                schedule.indices(0)

        self.chance.using(sampling.generator, draw_up_to_position)
        if state is not None:
            schedule.verify(self.position, state["checksum"])
        self._schedule = schedule
        return schedule

    @cached_property
    def fingerprint(self) -> dict[str, Any]:
        return fingerprint(self.sampling)
