"""torch's DataLoader, with batches sliced wherever the dataset allows."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any, Literal, TypeVar

import torch
from torch.utils.data import (
    DataLoader,
    DistributedSampler,
    Sampler,
    default_collate,
    default_convert,
)

from easyloader.columns.base import Array
from easyloader.dataset.table import Table
from easyloader.errors import whole_number
from easyloader.loader.collation import Collation
from easyloader.loader.delivery import Delivery
from easyloader.loader.fingerprint import fingerprint, require_same
from easyloader.loader.lightning import shard_predictions
from easyloader.loader.loop import Loop
from easyloader.loader.progress import STATE_VERSION, Cursor, Progress, State
from easyloader.loader.samplers import OwnSampler, Recipe, own_sampler
from easyloader.loader.sampling import Sampling, sampler_of
from easyloader.loader.tables import table_of
from easyloader.loader.weights import Weights
from easyloader.order.plan import Shard
from easyloader.order.seeds import Seed, settle, world

Batch = TypeVar("Batch", covariant=True)


class EasyDataLoader(DataLoader[Batch]):
    """A ``torch.utils.data.DataLoader`` that slices whole batches.

    It slices any :class:`~easyloader.EasyDataset` and ``TensorDataset``, and ``Subset``,
    ``ConcatDataset`` and ``StackDataset`` of those; torch reads any other dataset. The arguments
    up to ``in_order`` are torch's, and with only those it gives torch's batches.

    Args:
        num_workers: Threads where only this library's reads run; torch's worker processes where
            ``collate_fn``, ``transform``, ``worker_init_fn`` or a dataset's own code does.
        shuffle_seed: Makes each epoch's order a function of this seed and the epoch alone. By
            default, the dataset's.
        shuffle_window: After grains are shuffled, shuffle rows within windows of this many. With
            ``grain_size="auto"``, the default is what the memory budget holds.
        return_ids: Yield ``(batch, ids)``.
        transform: Called once on each batch, before it moves to ``device``.
        pad_value: Pad each ragged field with this, giving :class:`Padded`.
        weights: A column's name or a weight for each row, by which ``len(dataset)`` rows are drawn
            each epoch, with replacement.
        device: Where batches arrive. IDs stay on the CPU.
        output: ``"numpy"`` yields arrays.
        distributed: Give each rank of ``torch.distributed`` its own whole grains.
        rank: With ``world_size``, shard without ``torch.distributed``.
        world_size: The number of ranks.
        even_batches: When sharding, repeat rows so that all ranks take the same number of steps.
            False gives each row exactly once.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Sampler[Any] | Iterable[Any] | None = None,
        batch_sampler: Sampler[list[Any]] | Iterable[list[Any]] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], None] | None = None,
        multiprocessing_context: Any = None,
        generator: torch.Generator | None = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
        shuffle_seed: Seed | None = None,
        shuffle_window: int | None = None,
        return_ids: bool = False,
        transform: Callable[[Any], Any] | None = None,
        pad_value: complex | None = None,
        weights: Any = None,
        device: torch.device | str | int | None = None,
        output: Literal["torch", "numpy"] = "torch",
        distributed: bool = False,
        rank: int | None = None,
        world_size: int | None = None,
        even_batches: bool = True,
    ) -> None:
        # Lightning rebuilds a loader from its attributes, so each option is one under its own name.
        self.shuffle_seed, self.shuffle_window = settle(shuffle_seed), shuffle_window
        self.return_ids, self.transform, self.pad_value = return_ids, transform, pad_value
        self.device, self.output = None if device is None else torch.device(device), output
        self.distributed = distributed or rank is not None or world_size is not None
        self.rank, self.world_size, self.even_batches = rank, world_size, even_batches
        self.weights = weights
        table = table_of(dataset)
        self._check_options(table)
        if table is not None and weights is not None and not isinstance(weights, Weights):
            self.weights = Weights(weights, dataset, table.order)
        if sampler is None and batch_sampler is None and self._is_ours(table):
            recipe = replace(self._recipe(), shuffle=bool(shuffle), shard=None)
            sampler, shuffle = own_sampler(dataset, recipe, generator), None
        if batch_sampler is not None:
            shard_predictions(batch_sampler, self._recipe().shard)
        super().__init__(
            dataset, batch_size, shuffle, sampler, batch_sampler, num_workers, collate_fn,
            pin_memory, drop_last, timeout, worker_init_fn, multiprocessing_context, generator,
            prefetch_factor=prefetch_factor, persistent_workers=persistent_workers,
            pin_memory_device=pin_memory_device, in_order=in_order,
        )  # fmt: skip
        self._progress = Progress(sampler_of(self))
        self._check_sampler(table)
        collation = self._collation()
        if table is not None:
            table = self._as_read(table)
            collation.check(table)
            collation = replace(collation, trusts_blocks=table.fields is not None)
        # Accelerate keeps only the dataset, the batch sampler and this.
        shapes_batches = transform or return_ids or pad_value is not None or output != "torch"
        if shapes_batches or (table and table.resources and collation.collate_fn is None):
            self.collate_fn = collation

    def _check_options(self, table: Table | None) -> None:
        if self.output not in ("torch", "numpy"):
            raise ValueError(f'output must be "torch" or "numpy", not {self.output!r}')
        if self.output == "numpy" and self.device is not None:
            raise ValueError('device needs tensors, which output="numpy" does not give')
        if self.transform is not None and not callable(self.transform):
            raise TypeError(f"transform must be callable, not {self.transform!r}")
        if self.shuffle_window is not None:
            self.shuffle_window = whole_number("shuffle_window", self.shuffle_window)
        if (self.rank is None) != (self.world_size is None):
            raise ValueError("rank and world_size must be given together")
        if self.world_size is not None:
            self.world_size = whole_number("world_size", self.world_size)
            self.rank = whole_number("rank", self.rank, minimum=0)
            if self.rank >= self.world_size:
                raise ValueError(
                    f"rank must be below world_size {self.world_size}, not {self.rank}"
                )
        needs_rows = [*self._order_options(), *["pad_value"] * (self.pad_value is not None)]
        if table is None and (needs_rows or self.return_ids):
            raise ValueError(
                f"{(needs_rows or ['return_ids'])[0]} needs a map-style dataset that has a length"
            )

    def _order_options(self) -> list[str]:
        given = [
            name
            for name in ("weights", "shuffle_window", "shuffle_seed")
            if getattr(self, name) is not None
        ]
        return given + ["distributed"] * self.distributed

    def _check_sampler(self, table: Table | None) -> None:
        """Refuse options that the user's sampler would leave without effect."""
        sampler, given = sampler_of(self), self._order_options()
        if table is None or not given or self._sampling(table).recipe is not None:
            return
        if isinstance(sampler, OwnSampler):
            idle = ["distributed"] * (self.distributed and not sampler.recipe.shard)
        else:
            idle = [
                name
                for name in given
                if name != "distributed" or not isinstance(sampler, DistributedSampler)
            ]
        if idle:
            raise ValueError(
                f"{idle[0]} cannot be combined with a sampler that sets the order itself"
            )

    def _is_ours(self, table: Table | None) -> bool:
        """Whether there is anything to do that torch's own loop would not."""
        if table is None:
            return False
        sliced = table.fields is not None or table.resources
        return bool(sliced or self._order_options() or self.return_ids)

    def _recipe(self) -> Recipe:
        shard = None
        if self.distributed:  # Looked up late: a loader may be built before its process group.
            rank, size = self.rank, self.world_size
            if rank is None or size is None:
                rank, size = world()
            shard = Shard(rank, size, "repeat" if self.even_batches else "none")
        return Recipe(False, self.shuffle_seed, self.shuffle_window, self.weights, shard)

    def _collation(self) -> Collation:
        collate_fn: Any = self.collate_fn
        batched = self.batch_sampler is not None
        if isinstance(collate_fn, Collation):
            collate_fn = collate_fn.collate_fn
        if collate_fn is (default_collate if batched else default_convert):
            collate_fn = None
        return Collation(
            collate_fn, self.transform, self.pad_value, self.output, self.return_ids, batched
        )

    def _as_read(self, table: Table) -> Table:
        """Without batches there is nothing to slice: the sampler's items index the dataset."""
        return table if self.batch_sampler is not None else table.unsliced()

    def _sampling(self, table: Table) -> Sampling:
        return Sampling.of(self, self._as_read(table), self._recipe())

    def _current_sampling(self, *, keep_tensors: bool = False) -> Sampling | None:
        table = table_of(self.dataset, keep_tensors=keep_tensors)
        return self._sampling(table) if table is not None and self._is_ours(table) else None

    def __len__(self) -> int:
        shards = self.distributed or type(sampler_of(self)) is DistributedSampler
        sampling = self._current_sampling() if shards else None
        return super().__len__() if sampling is None else len(sampling)

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        collation = self._collation()
        in_workers = self.num_workers > 0 and bool(
            collation.collate_fn or self.transform or self.worker_init_fn
        )
        sampling = self._current_sampling(
            keep_tensors=in_workers or collation.collate_fn is not None
        )
        if sampling is None:
            self._progress.pending = None
            delivery = Delivery.of(self.device, pin=False)
            return super().__iter__() if delivery is None else map(delivery, super().__iter__())
        if self.timeout and not self.num_workers:
            raise AssertionError("timeout needs num_workers above 0")  # The type that torch raises.
        if self.num_workers and not self.prefetch_factor:
            raise AssertionError("prefetch_factor must be above 0 when there are workers")
        table = sampling.table
        in_torch = (
            table.fields is None
            or in_workers
            or (self.num_workers > 0 and table.process is not None)
        )
        self._progress.latest = cursor = Cursor(self, sampling, self._progress)
        return Loop(self, cursor, collation, in_torch)

    def _latest_rows(self) -> tuple[Table, Array]:
        if (cursor := self._progress.latest) is not None:
            return cursor.sampling.table, cursor.begin().all_rows()
        if (sampling := self._current_sampling()) is None:
            raise AttributeError("torch reads this dataset, so its rows are not tracked")
        return sampling.table, sampling.table.order.rows()

    @property
    def index(self) -> Array:
        """The latest loop's source positions, in delivery order; at first, the dataset's."""
        return _read_only(self._latest_rows()[1])

    @property
    def ids(self) -> Array:
        """The IDs of the latest loop's rows, in delivery order; at first, the dataset's."""
        table, rows = self._latest_rows()
        return _read_only(table.ids.take(rows))

    def set_epoch(self, epoch: int) -> None:
        """Pick the next loop's epoch. Without this, each loop moves on by one."""
        self._progress.set_epoch(whole_number("epoch", epoch, minimum=0))

    def _fingerprint(self, cursor: Cursor | None) -> dict[str, Any]:
        sampling = self._current_sampling() if cursor is None else cursor.sampling
        if sampling is None or sampling.table.fields is None:
            return {}
        return fingerprint(sampling) if cursor is None else cursor.fingerprint

    def state_dict(self) -> State:
        """The place after the last batch delivered, as small, plain data."""
        cursor = self._progress.latest
        state = self._progress.state()
        return state | {
            "loader": dict(self._fingerprint(None if cursor is None or cursor.left else cursor))
        }

    def load_state_dict(self, state_dict: State) -> None:
        """Have the next loop resume from a state, without reading the batches before it."""
        if (
            not isinstance(state_dict, dict)
            or state_dict.get("version") != STATE_VERSION
            or "loader" not in state_dict
        ):
            raise ValueError(
                f"this is not a state of version {STATE_VERSION} from an easyloader loader"
            )
        require_same(state_dict["loader"], self._fingerprint(None))
        self._progress.load(dict(state_dict))


def _read_only(array: Array) -> Array:
    array.flags.writeable = False
    return array
