"""Checking that a saved state belongs to the loader that it is loaded into.

A state holds a *fingerprint*: a dict of facts about the data and its order. Loading compares those
with the loader's own, apart from the ones that a resume is allowed to change.
"""

import zlib
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
import torch

from easyloader.columns.base import Kind
from easyloader.dataset.table import Table
from easyloader.loader.ordering import Ordering
from easyloader.loader.sampling import Sampling
from easyloader.order.orders import Order
from easyloader.order.seeds import world

Facts: TypeAlias = dict[str, Any]

#: Orders that a state describes in full, so that it can resume under any other of them.
_DESCRIBED = ("plan", "randperm", "strided")
#: What may differ between the ranks of one run, all of which may be given rank 0's state.
_OWN_TO_A_RANK = {"rows", "order", "values", "weights"}
_BATCHING = {"batch_size", "drop_last", "world_size"}
_GRAINS = {"grain_size", "shuffle_window", "leading grains"}
#: What users know a fact as, where that is not its name.
_TERMS = {
    "rows": "the number of rows",
    "seed": "shuffle_seed or the sampler's seed",
    "world_size": "the number of ranks",
    "shuffle_window": 'shuffle_window, or the window that memory_budget sets under "auto"',
    "leading grains": 'the grains that an epoch starts with under "auto"',
    "samples": "the sampler's length",
}
#: How errors describe the facts that are checksums, whose values are not worth showing.
_CHECKSUMS = {
    "order": "which rows it has, or their order",
    "values": "the values of its rows",
    "weights": "its weights or balance",
}


def _order_sum(order: Order) -> int:
    """A checksum of an order's rows, which does not depend on how the order stores them."""
    if not len(order):
        return 0
    starts, stops = order.runs(0, len(order))
    apart = starts[1:] != stops[:-1]
    return zlib.crc32(
        np.append(starts[np.append(True, apart)], stops[np.append(apart, True)]).tobytes()
    )


def _value_sum(value: Any, total: int) -> int:
    """Add some rows' values to a running checksum."""
    if isinstance(value, torch.Tensor):
        value = value.cpu().reshape(-1).view(torch.uint8).numpy()
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return zlib.crc32(value.tobytes(), total)
    if isinstance(value, np.ndarray | tuple):
        for item in value.ravel().tolist() if isinstance(value, np.ndarray) else value:
            total = _value_sum(item, total)
        return total
    if isinstance(value, str | bytes | int):
        return zlib.crc32(ascii(str(value)).encode(), total)
    return total


def _data_facts(table: Table, ordering: Ordering | None) -> Facts:
    """The number of rows and, for a sliced table, checksums of its order and of three rows."""
    length = len(table.order)
    if table.has_own_code or not table.is_sliced:
        return {"rows": length}
    in_source_order = table.order.sorted()
    probed = in_source_order.at(np.array([0, length // 2, length - 1] if length else [], np.int64))
    columns = [one for one in (*table.columns, table.ids) if one.spec.kind is not Kind.OTHER]
    # A seeded plan starts from source order, so the dataset's own order makes no difference to it.
    is_seeded = ordering is not None and ordering.method == "plan" and ordering.seed is not None
    return {
        "rows": length,
        "order": _order_sum(in_source_order if is_seeded else table.order),
        "values": _value_sum(tuple(column.take(probed) for column in columns), 0),
    }


def _order_facts(ordering: Ordering) -> Facts:
    table, options = ordering.table, ordering.options
    window = ordering.window if options.shuffle else None
    leads = window is not None and table.auto_window is not None and table.grid.size > 1
    totals = None if options.weights is None else options.weights.totals(table.order)
    given = options.seed if options.seed is not None else table.shuffle_seed
    return {
        "method": ordering.method,
        "seed": ordering.seed,
        "shuffle": options.is_random,
        "shuffle_seed": given if options.is_random and ordering.sampler is None else None,
        "grain_size": table.grid.size,
        "shuffle_window": window and window.rows,
        "leading grains": table.auto_window.lead if leads and table.auto_window else None,
        "weights": None if totals is None else zlib.crc32(totals.tobytes()),
        "epoch_size": options.epoch_size,
        "samples": len(ordering) if ordering.method == "sampler" else None,
    }


def fingerprint(sampling: Sampling, ordering: Ordering | None) -> Facts:
    """The facts that a state saves.

    ``ordering`` is the one that made the epoch, which after a resume may not be the loader's own.
    """
    sampler, batches = sampling.sampler, sampling.index_sampler
    facts = {
        "rank": world()[0],
        **_data_facts(sampling.table, ordering),
        "batch_size": getattr(batches, "batch_size", None),
        "drop_last": getattr(batches, "drop_last", None),
        "sampler": type(sampler).__name__,
        "world_size": getattr(sampler, "num_replicas", 1),
        "seed": getattr(sampler, "seed", None),
    }
    if ordering is not None:
        facts |= _order_facts(ordering)
        if ordering.method in _DESCRIBED:
            facts["world_size"] = ordering.shard.world_size
    return {name: one if isinstance(one, int | str) else None for name, one in facts.items()}


def saved_ordering(saved: Facts, ordering: Ordering | None) -> Ordering | None:
    """The ordering that made a saved epoch, for the ranks that there are now."""
    if (
        ordering is None
        or ordering.method not in _DESCRIBED
        or saved.get("method") not in _DESCRIBED
    ):
        return ordering
    return replace(ordering, method=saved["method"], seed=saved["seed"])


def batches_differ(saved: Facts, current: Facts) -> bool:
    """Whether the batch size, ``drop_last`` or the number of ranks has changed."""
    return any(saved.get(name, current[name]) != current[name] for name in _BATCHING)


def require_same(saved: Facts, sampling: Sampling, has_begun: bool) -> Facts:
    """Raise unless a state with the saved facts can resume here. Returns the current facts."""
    ordering = sampling.ordering
    current = fingerprint(sampling, saved_ordering(saved, ordering))
    if not has_begun and "order" not in current:
        return current  # Between epochs, the user's own code may have any rows.
    ignored = {"rank", "method"}
    if saved.get("rank") != current["rank"]:
        ignored |= _OWN_TO_A_RANK
    if ordering is not None or not has_begun:
        ignored |= _BATCHING
    if ordering is not None and ordering.method == "sampler" and has_begun:
        ignored -= {"world_size"}
    if ordering is not None and ordering.method in _DESCRIBED:
        current["seed"] = ordering.seed
        if saved.get("method") in _DESCRIBED:
            ignored.add("sampler")
    elif saved.get("method") in _DESCRIBED:
        saved = {"sampler": "one of easyloader's", **saved}
    if ordering is not None and ordering.sampler is not None and saved.get("method") != "plan":
        ignored |= _GRAINS
    if None in (saved.get("seed"), current["seed"]) or saved.get("shuffle_seed") is not None:
        ignored.add("seed")  # Ranks are given a seed where one process needs none.
    differences = [
        _CHECKSUMS.get(name) or f"{_TERMS.get(name, name)} ({value!r}, now {current[name]!r})"
        for name, value in saved.items()
        if name in current.keys() - ignored and value != current[name]
    ]
    if differences:
        raise ValueError(f"this state is from a loader that differs in {'; '.join(differences)}")
    return current
